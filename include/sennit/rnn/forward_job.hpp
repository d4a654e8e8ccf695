#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <sennit/core/carver.hpp>
#include <sennit/core/float_mode.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/rnn/forward_pass.hpp>
#include <sennit/rnn/open_segments.hpp>
#include <sennit/rnn/split.hpp>
#include <sennit/rnn/tape.hpp>

namespace sennit::detail {

/// The arguments of one run, after their checks. The state and the tape may be null.
struct ForwardCall {
  Sequences sequences;
  FrameGrid<const float> input;
  FrameGrid<float> output;
  StateData* state;
  TapeData* tape;
};

/// Returns `data` as the tensor between two layers.
inline FrameGrid<float> inner_grid(float* data, const RecurrentShape& shape, int64_t batch) {
  return {data, batch * shape.outputs(), shape.outputs()};
}

struct ForwardScratch {
  Schedule schedule;
  float* states;
  float* sums;
  /// The outputs of the layers below the last, which use the two buffers in turn.
  std::array<float*, 2> outputs{};

  /// In training, the tape has the schedule and the layers' outputs.
  ForwardScratch(Carver& memory, const RecurrentGeometry& geometry, int64_t steps, int64_t batch,
                 bool training)
      : schedule(training ? Schedule{} : Schedule{memory, steps, batch, geometry.cell.segmented}),
        states(memory.take(2 * state_rows(geometry, batch) * geometry.state_step)),
        sums(memory.take(most_chunk_rows(steps, batch, training) * geometry.sums_step)) {
    for (int64_t i = 0; !training && i < std::min<int64_t>(geometry.shape.layers - 1, 2); ++i) {
      outputs[to_size(i)] = memory.take(steps * batch * geometry.shape.outputs());
    }
  }

 private:
  static int64_t state_rows(const RecurrentGeometry& geometry, int64_t batch) {
    return std::max(batch,
                    PassSplit::most_at_once(geometry) * std::min(batch, PassSplit::most_batch));
  }
};

inline Workspace forward_workspace(const RecurrentPlan& plan, int64_t steps, int64_t batch,
                                   bool training) {
  Carver counter;
  static_cast<void>(ForwardScratch{counter, plan.geometry, steps, batch, training});
  return {counter.bytes(), plan.worker_bytes(most_chunk_rows(steps, batch, training))};
}

/// The job of a forward run. Each pass in turn has a phase that loads the state, the phases of its
/// chunks, and a phase that stores the state. Under a `PassSplit`, a phase has a tile for each of
/// the passes that run at once.
class ForwardJob final : public Job {
 public:
  ForwardJob(const RecurrentPlan& plan, const ForwardCall& call, const Schedule& schedule,
             const ForwardScratch& scratch, int64_t workers)
      : plan_(plan),
        call_(call),
        schedule_(schedule),
        scratch_(scratch),
        split_(plan, schedule, workers, call.tape != nullptr),
        chunk_phases_(ForwardPass::phases(plan.geometry, split_)),
        pass_phases_(2 + split_.chunks * chunk_phases_),
        edge_tiles_(std::min(split_.parts, schedule.batch())) {
    const PassSplit by_pass{plan, schedule, split_};
    if (call.tape != nullptr || by_pass.at_once == 1) return;
    at_once_ = by_pass.at_once;
    split_.by_unit = false;
    split_.parts = 1;
    split_.chunk_steps = by_pass.chunk_steps;
    split_.chunks = ceil_div(split_.steps, split_.chunk_steps);
  }

  [[nodiscard]] int64_t phases() const override {
    if (at_once_ == 1) return plan_.geometry.passes() * pass_phases_;
    return is_wavefront() ? split_.chunks + at_once_ - 1 : plan_.geometry.shape.layers;
  }

  [[nodiscard]] double cost() const override {
    return split_.parts * at_once_ > 1 ? split_.cost : 0;
  }

  [[nodiscard]] int64_t tiles(int64_t phase) const override {
    if (at_once_ > 1) return at_once_;
    const int64_t inner = phase % pass_phases_ - 1;
    if (inner < 0 || inner == pass_phases_ - 2) return edge_tiles_;
    return ForwardPass::tiles(plan_.geometry, schedule_, split_,
                              split_.chunk(inner / chunk_phases_), inner % chunk_phases_);
  }

  void run(int64_t phase, int64_t tile, Worker& worker) const override {
    if (at_once_ > 1) return run_pass(phase, tile, worker.scratch);
    const int64_t inner = phase % pass_phases_ - 1;
    const bool edge = inner < 0 || inner == pass_phases_ - 2;
    const ForwardPass pass = make_pass(phase / pass_phases_, edge ? 0 : inner / chunk_phases_);
    if (!edge) return pass.run(split_, inner % chunk_phases_, tile, worker.scratch);
    const Range ranks = Part{tile, edge_tiles_}.of(schedule_.batch());
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      inner < 0 ? begin(pass, rank, worker.scratch) : end(pass, rank);
    }
  }

 private:
  [[nodiscard]] bool is_wavefront() const { return plan_.geometry.shape.directions() == 1; }

  /// Runs one chunk of a layer in a wavefront, or else the whole of one direction. `place` counts
  /// the passes that run at once.
  void run_pass(int64_t phase, int64_t place, std::byte* scratch) const {
    const Range chunks =
        is_wavefront() ? Range{phase - place, phase - place + 1} : Range{0, split_.chunks};
    if (chunks.begin < 0 || chunks.end > split_.chunks) return;
    const int64_t batch = schedule_.batch();
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      ForwardPass pass = make_pass(is_wavefront() ? place : 2 * phase + place, chunk);
      pass.store.scratch += place * 2 * batch * plan_.geometry.state_step;
      pass.store.sums += place * split_.chunk_steps * batch * plan_.geometry.sums_step;
      for (int64_t rank = 0; chunk == 0 && rank < batch; ++rank) begin(pass, rank, scratch);
      pass.run(split_, 0, 0, scratch);
      for (int64_t rank = 0; chunk + 1 == split_.chunks && rank < batch; ++rank) end(pass, rank);
    }
  }

  [[nodiscard]] FrameGrid<float> output_of(int64_t layer) const {
    const RecurrentShape& shape = plan_.geometry.shape;
    if (layer == shape.layers - 1) return call_.output;
    float* data = call_.tape != nullptr ? call_.tape->layout.output(layer)
                                        : scratch_.outputs[to_size(layer % 2)];
    return inner_grid(data, shape, schedule_.batch());
  }

  [[nodiscard]] ForwardPass make_pass(int64_t index, int64_t chunk) const {
    RowStore store{.scratch = scratch_.states, .sums = scratch_.sums};
    if (const TapeData* tape = call_.tape) {
      store.states = tape->reuse == MemoryReuse::checkpoints ? RowStore::States::checkpoints
                                                             : RowStore::States::all;
      store.kept = tape->layout.states(index);
      store.saves = store.keeps_sums = tape->reuse == MemoryReuse::keep_all;
      if (store.keeps_sums) store.sums = tape->layout.sums(index);
    }
    const RecurrentShape& shape = plan_.geometry.shape;
    const int64_t layer = index / shape.directions();
    return {{plan_, schedule_, index, split_.chunk_steps, split_.chunk(chunk), store,
             layer == 0 ? call_.input : output_of(layer - 1).as_const()},
            output_of(layer).from(index % shape.directions() * shape.state_size()),
            call_.state != nullptr && !call_.state->segments.empty() ? call_.state : nullptr};
  }

  void begin(const ForwardPass& pass, int64_t rank, std::byte* scratch) const {
    load_state(plan_.geometry, call_.state, pass.index, schedule_.sequence(rank),
               pass.states(0, rank));
    if (pass.open != nullptr) continue_segment(pass, rank, scratch);
  }

  void end(const ForwardPass& pass, int64_t rank) const {
    const RecurrentShape& shape = plan_.geometry.shape;
    const int64_t sequence = schedule_.sequence(rank);
    if (call_.state != nullptr) {
      store_state(plan_.geometry, pass.states(schedule_.steps(sequence), rank), *call_.state,
                  pass.index, sequence);
    }
    if (pass.open != nullptr) keep_segment_start(pass, rank);
    if (pass.index / shape.directions() < shape.layers - 1) return;
    for (int64_t frame = schedule_.length(sequence); frame < schedule_.frames(); ++frame) {
      std::fill_n(pass.output.at(frame, sequence), shape.state_size(), 0.0F);
    }
  }

  const RecurrentPlan& plan_;
  const ForwardCall& call_;
  Schedule schedule_;
  ForwardScratch scratch_;
  Split split_;
  int64_t chunk_phases_;
  int64_t pass_phases_;
  int64_t edge_tiles_;
  int64_t at_once_ = 1;
};

/// Runs a checked forward call. Everything that can fail does so before the first tile runs.
[[gnu::noinline]] inline RecurrentReport run_forward(Runner& runner, const RecurrentPlan& plan,
                                                     const ForwardCall& call) {
  const RecurrentGeometry& geometry = plan.geometry;
  const int64_t steps = call.sequences.steps;
  const int64_t batch = call.sequences.batch;
  TapeData* tape = call.tape;
  RecurrentReport report;
  runner.run(forward_workspace(plan, steps, batch, tape != nullptr),
             [&](std::byte* shared, const auto& execute) {
               Carver memory{shared};
               ForwardScratch scratch{memory, geometry, steps, batch, tape != nullptr};
               if (tape != nullptr) tape->hold_schedule(geometry, steps, batch);
               Schedule& schedule = tape != nullptr ? tape->schedule : scratch.schedule;
               schedule.set_lengths(call.sequences.lengths);
               if (geometry.cell.segmented) {
                 const KernelFloatMode mode;
                 // Training starts a segment: a gradient could not reach the sums of an earlier
                 // run.
                 schedule.cut(plan.gate, call.input, geometry.shape.inputs, call.state,
                              tape == nullptr ? plan.stamp : 0);
               }
               schedule.rank();
               if (tape != nullptr) tape->hold_values(geometry, steps, batch, schedule.rows());

               execute(ForwardJob{plan, call, schedule, scratch, runner.workers()});
               if (call.state != nullptr && !call.state->segments.empty())
                 advance_segments(schedule, call.input, plan.stamp, *call.state);
               if (tape != nullptr) tape->stamp = plan.stamp;
               report = schedule.report();
             });
  return report;
}

}  // namespace sennit::detail
