#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/core/carver.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/rnn/backward_pass.hpp>
#include <sennit/rnn/chunk_gradients.hpp>
#include <sennit/rnn/forward_job.hpp>
#include <sennit/rnn/tape.hpp>

namespace sennit::detail {

/// The arguments of one backward pass, after their checks. All but the input may be null or empty.
struct BackwardCall {
  FrameGrid<const float> input;
  FrameGrid<const float> output_gradient;
  FrameGrid<float> input_gradient;
  StateData* state_gradient;
  std::span<const RecurrentGradients> gradients;
  bool accumulates;
};

struct BackwardScratch {
  int64_t rows;
  float* carried;
  float* deltas;
  float* sums;
  float* states;
  ChunkGradients::Operands operands{};
  /// The gradients of the tensors between layers. Layers use the two buffers in turn.
  std::array<float*, 2> gradients{};

  BackwardScratch(Carver& memory, const RecurrentGeometry& geometry, int64_t steps, int64_t batch,
                  MemoryReuse reuse)
      : rows(most_chunk_rows(steps, batch, true)),
        carried(memory.take(batch * geometry.state_step)),
        deltas(memory.take(rows * geometry.deltas_step)),
        sums(memory.take(reuse != MemoryReuse::keep_all ? rows * geometry.sums_step : 0)),
        states(memory.take(reuse == MemoryReuse::checkpoints ? rows * geometry.state_step : 0)) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const int64_t columns =
          std::max(ChunkGradients::operand_columns(geometry, 0, i),
                   ChunkGradients::operand_columns(geometry, geometry.passes() - 1, i));
      operands[i] = memory.take<Word>(rows * round_up(columns, geometry.panel_columns()));
    }
    for (int64_t i = 0; i < std::min<int64_t>(geometry.shape.layers - 1, 2); ++i) {
      gradients[to_size(i)] = memory.take(steps * batch * geometry.shape.outputs());
    }
  }
};

inline Workspace backward_workspace(const RecurrentPlan& plan, int64_t steps, int64_t batch,
                                    MemoryReuse reuse) {
  Carver counter;
  static_cast<void>(BackwardScratch{counter, plan.geometry, steps, batch, reuse});
  const int64_t products = RowBlockProduct::scratch_bytes(*plan.gradient_kernels, max_block_rows,
                                                          plan.geometry.deltas_step, 1);
  return {counter.bytes(), std::max(plan.worker_bytes(max_block_rows), products) +
                               ChunkGradients::staging_bytes(most_chunk_rows(steps, batch, true),
                                                             plan.geometry.lanes)};
}

/// The job of a backward pass. It takes the passes from the last to the first, and each one's
/// chunks likewise. For each chunk it restores the sums, goes back through the steps, and adds to
/// the gradients.
class BackwardJob final : public Job {
 public:
  BackwardJob(const RecurrentPlan& plan, BackwardKernels kernels, const TapeData& tape,
              const BackwardCall& call, const BackwardScratch& scratch, int64_t workers)
      : plan_(plan),
        geometry_(plan.geometry),
        kernels_(kernels),
        tape_(tape),
        schedule_(tape.schedule),
        call_(call),
        scratch_(scratch),
        split_(plan, schedule_, workers, true),
        step_phases_(ForwardPass::phases(geometry_, split_)),
        restore_phases_(tape.reuse == MemoryReuse::checkpoints ? step_phases_
                        : tape.reuse == MemoryReuse::recompute ? 1
                                                               : 0),
        chunk_phases_(restore_phases_ + step_phases_ + 2),
        pass_phases_(2 + split_.chunks * chunk_phases_) {}

  [[nodiscard]] int64_t phases() const override { return geometry_.passes() * pass_phases_; }
  /// Returns 0, so that the job runs on one worker, if the split has one part: a single small
  /// sequence is nearly all serial steps.
  [[nodiscard]] double cost() const override { return split_.parts > 1 ? 2 * split_.cost : 0; }

  [[nodiscard]] int64_t tiles(int64_t phase) const override {
    const Place place = locate(phase);
    switch (place.work) {
      case Work::restore:
      case Work::steps:
        return ForwardPass::tiles(geometry_, schedule_, split_, place.chunk, place.phase);
      case Work::weights: return ChunkGradients::weight_tiles(geometry_, split_.workers);
      default: return split_.parts;
    }
  }

  void run(int64_t phase, int64_t tile, Worker& worker) const override {
    const Place place = locate(phase);
    const BackwardPass pass = make_pass(place);
    const Part part{tile, tiles(phase)};
    const ChunkGradients gradients{
        pass, scratch_.operands,
        call_.gradients.empty() ? RecurrentGradients{} : call_.gradients[to_size(place.pass)],
        call_.accumulates || place.chunk.end < split_.steps};
    const FrameGrid<float> input_gradient =
        gradient_below(place.pass / geometry_.shape.directions());
    // The last direction comes first, and writes what the other adds to.
    const bool opens_layer = (place.pass + 1) % geometry_.shape.directions() == 0;
    switch (place.work) {
      case Work::begin: return begin(pass, opens_layer ? input_gradient : FrameGrid<float>{}, part);
      case Work::restore: return restore(pass, place.phase, part, worker.scratch);
      case Work::steps: return pass.run(split_, place.phase, tile, worker.scratch);
      case Work::inputs:
        if (input_gradient.data != nullptr) {
          gradients.put_input(input_gradient, !opens_layer, split_.by_unit, part, worker.scratch);
        }
        return gradients.gather(part);
      case Work::weights: return gradients.add_weights(part, worker.scratch);
      case Work::end: return end(pass, part);
    }
  }

 private:
  enum class Work { begin, restore, steps, inputs, weights, end };

  struct Place {
    int64_t pass;
    Work work;
    Range chunk{};
    int64_t phase = 0;  ///< The phase within that kind of work.
  };

  [[nodiscard]] Place locate(int64_t phase) const {
    const int64_t pass = geometry_.passes() - 1 - phase / pass_phases_;
    const int64_t inner = phase % pass_phases_ - 1;
    if (inner < 0) return {pass, Work::begin};
    if (inner == pass_phases_ - 2) return {pass, Work::end};
    const Range chunk = split_.chunk(split_.chunks - 1 - inner / chunk_phases_);
    const int64_t step = inner % chunk_phases_ - restore_phases_;
    if (step < 0) return {pass, Work::restore, chunk, step + restore_phases_};
    if (step < step_phases_) return {pass, Work::steps, chunk, step};
    return {pass, step == step_phases_ ? Work::inputs : Work::weights, chunk};
  }

  /// Returns the gradient of a layer's input.
  [[nodiscard]] FrameGrid<float> gradient_below(int64_t layer) const {
    if (layer == 0) return call_.input_gradient;
    return inner_grid(scratch_.gradients[to_size((layer - 1) % 2)], geometry_.shape,
                      schedule_.batch());
  }

  [[nodiscard]] BackwardPass make_pass(const Place& place) const {
    const RecurrentShape& shape = geometry_.shape;
    const int64_t layer = place.pass / shape.directions();
    const bool kept = tape_.reuse == MemoryReuse::keep_all;
    const RowStore store{tape_.reuse == MemoryReuse::checkpoints ? RowStore::States::replayed
                                                                 : RowStore::States::all,
                         tape_.layout.states(place.pass),
                         scratch_.states,
                         kept ? tape_.layout.sums(place.pass) : scratch_.sums,
                         kept,
                         true};
    const FrameGrid<const float> input =
        layer == 0
            ? call_.input
            : inner_grid(tape_.layout.output(layer - 1), shape, schedule_.batch()).as_const();
    const FrameGrid<const float> above =
        layer == shape.layers - 1 ? call_.output_gradient : gradient_below(layer + 1).as_const();
    return {{plan_, schedule_, place.pass, split_.chunk_steps, place.chunk, store, input},
            kernels_,
            above.from(place.pass % shape.directions() * shape.state_size()),
            scratch_.carried,
            scratch_.deltas};
  }

  /// Loads the state's gradient, and clears the frames of `input_gradient` that are no step's
  /// anchor.
  void begin(const BackwardPass& pass, const FrameGrid<float>& input_gradient, Part part) const {
    const Range ranks = part.of(schedule_.batch());
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      const int64_t sequence = schedule_.sequence(rank);
      load_state(geometry_, call_.state_gradient, pass.index, sequence,
                 pass.carried + rank * geometry_.state_step);
      const int64_t first = geometry_.cell.segmented ? 0 : schedule_.length(sequence);
      for (int64_t frame = first; input_gradient.data != nullptr && frame < schedule_.frames();
           ++frame) {
        std::fill_n(input_gradient.at(frame, sequence), inputs_of_pass(geometry_.shape, pass.index),
                    0.0F);
      }
    }
  }

  void restore(const Pass& pass, int64_t phase, Part part, std::byte* scratch) const {
    if (tape_.reuse == MemoryReuse::checkpoints)
      return ForwardPass{pass}.run(split_, phase, part.index, scratch);
    const int64_t active = schedule_.active(pass.chunk.begin);
    recompute_sums(pass, (split_.by_unit ? Part{} : part).of(active),
                   split_.by_unit ? part : Part{}, scratch);
  }

  void end(const BackwardPass& pass, Part part) const {
    const Range ranks = part.of(schedule_.batch());
    for (int64_t rank = ranks.begin; call_.state_gradient != nullptr && rank < ranks.end; ++rank) {
      store_state(geometry_, pass.carried + rank * geometry_.state_step, *call_.state_gradient,
                  pass.index, schedule_.sequence(rank));
    }
  }

  const RecurrentPlan& plan_;
  const RecurrentGeometry& geometry_;
  BackwardKernels kernels_;
  const TapeData& tape_;
  const Schedule& schedule_;
  const BackwardCall& call_;
  BackwardScratch scratch_;
  Split split_;
  int64_t step_phases_;
  int64_t restore_phases_;
  int64_t chunk_phases_;
  int64_t pass_phases_;
};

[[gnu::noinline]] inline void run_backward(Runner& runner, const RecurrentPlan& plan,
                                           BackwardKernels kernels, const TapeData& tape,
                                           const BackwardCall& call) {
  const int64_t steps = tape.schedule.frames();
  const int64_t batch = tape.schedule.batch();
  runner.run(backward_workspace(plan, steps, batch, tape.reuse),
             [&](std::byte* shared, const auto& execute) {
               Carver memory{shared};
               execute(BackwardJob{plan,
                                   kernels,
                                   tape,
                                   call,
                                   {memory, plan.geometry, steps, batch, tape.reuse},
                                   runner.workers()});
             });
}

}  // namespace sennit::detail
