#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <sennit/cuda/rnn/band.cuh>
#include <sennit/cuda/rnn/pass.cuh>
#include <sennit/cuda/rnn/state.cuh>

namespace sennit::detail::gpu {

/// A run whose arguments have passed their checks.
struct ForwardCall {
  Extent extent;
  std::span<const std::int32_t> lengths;  ///< The lengths, on the host or on the device.
  ConstGrid input;
  Grid output{};
  float* state = nullptr;
  OpenSegments open{};
  TapeData* tape = nullptr;

  [[nodiscard]] std::optional<MemoryReuse> reuse() const {
    return tape != nullptr ? std::optional{tape->reuse} : std::nullopt;
  }
};

inline Extent checked_extent(const RecurrentPlan& plan, const cuda::Sequences& sequences) {
  const std::string_view name = plan.geometry.cell.name;
  plan.geometry.require_extent(sequences.steps, sequences.batch);
  const std::span<const std::int32_t> lengths = addresses(sequences.lengths);
  Sequences known{sequences.steps, sequences.batch};
  if (!lengths.empty() && plan.device.holds({name, "lengths"}, lengths.data())) {
    require_size({name, "lengths"}, lengths.size(), std::array{sequences.batch}, "[batch]");
    plan.device.require_holds({name, "lengths"}, lengths);
  } else {
    known.lengths = lengths;
    require_valid(name, known);
  }
  return {to_int(known.steps), to_int(known.batch), known.lengths, !lengths.empty(),
          !plan.geometry.cell.segmented && known.lengths.size() == lengths.size()};
}

inline ForwardCall checked_forward(const RecurrentPlan& plan, const cuda::Sequences& sequences,
                                   const cuda::Frames<const float>& input,
                                   const cuda::Frames<float>& output, cuda::RecurrentState* state,
                                   cuda::RecurrentTape* tape) {
  const Geometry& geometry = plan.geometry;
  const Extent extent = checked_extent(plan, sequences);
  std::span<float> values;
  OpenSegments open;
  if (state != nullptr) {
    const StateLayout layout =
        data_of(*state).checked("the state", plan.device, geometry, extent.batch);
    values = {layout.values, to_size(layout.count)};
    open = layout.open;
  }
  const CheckedFrames from = plan.checked("input", input, extent, geometry.shape.inputs);
  const CheckedFrames to = plan.checked("output", output, extent, geometry.shape.outputs());
  require_forward_apart(geometry.cell.name, from.footprint(), to.footprint(), values);
  return {extent,
          addresses(sequences.lengths),
          from.grid(),
          to.grid(),
          values.data(),
          open,
          tape != nullptr ? &data_of(*tape) : nullptr};
}

inline void make_schedule(Resources& resources, const RecurrentPlan& plan, const Scratch& scratch,
                          const Schedule& schedule, const ForwardCall& call) {
  cudaStream_t stream = resources.stream();
  const bool segmented = plan.geometry.cell.segmented;
  auto* tally = resources.slot<Tally>();
  if (!call.extent.ragged && !segmented) {
    return for_each(stream, schedule.frames + 1, schedule.batch, FillEvenly{schedule, tally});
  }
  set_lengths(stream, schedule, call.lengths, !call.extent.lengths.empty());
  if (segmented) {
    const Gate gate{schedule,
                    call.input,
                    to_int(plan.geometry.shape.inputs),
                    plan.gate.threshold,
                    to_int(plan.gate.max_duration),
                    scratch.segment_ends};
    for_each_warp(stream, wide(schedule.frames, schedule.batch), FindEnds{gate});
    // No gradient could reach an earlier run's sums, so training continues no segment.
    for_each_warp(stream, schedule.batch,
                  ListAnchors{gate, call.open, call.tape == nullptr ? plan.packed.stamp : nullptr});
  }
  rank(stream, scratch.temporaries, schedule, tally);
}

/// Runs one layer in one direction, chunk by chunk from the first.
class ForwardPass {
 public:
  ForwardPass(const Pass& pass, const ForwardCall& call, const Grid& layer_output)
      : pass_(pass),
        call_(call),
        output_(layer_output.from(pass.first_output())),
        open_(call.open) {
    const Widths& widths = pass.widths();
    if (open_.starts != nullptr)
      open_.starts += pass.index * pass.extent.batch * (widths.sums_step + widths.states_step);
  }

  void begin() const {
    pass_.move_state(call_.state, pass_.scratch.carry, false);
    if (open_.starts == nullptr) return;
    pass_.plan.kernels.continue_segments(pass_.stream(), pass_.extent.batch, pass_.widths().hidden,
                                         {pass_.forward_steps(pass_.chunk(0), output_), open_});
  }

  /// Enqueues all that a chunk's steps need, and returns their `Steps`.
  [[nodiscard]] Steps before_steps(int chunk) const {
    const ChunkWork work = pass_.chunk(chunk);
    if (pass_.reuse() == MemoryReuse::checkpoints) {
      copy(pass_.stream(), pass_.scratch.carry, call_.tape->layout.checkpoint(pass_.index, chunk),
           pass_.carry_floats());
    }
    pass_.gather(work);
    pass_.multiply_input(work);
    const Steps steps = pass_.forward_steps(work, output_);
    pass_.start_chunk(steps);
    return steps;
  }

  void after_steps(int chunk) const {
    const TaskLauncher<SegmentWork> expand_frames = pass_.plan.kernels.expand_frames;
    if (expand_frames == nullptr) return;
    const ChunkWork work = pass_.chunk(chunk);
    expand_frames(pass_.stream(), work.rows, pass_.widths().hidden,
                  {pass_.forward_steps(work, output_), open_});
  }

  void end() const { pass_.move_state(call_.state, pass_.scratch.carry, true); }

 private:
  Pass pass_;
  const ForwardCall& call_;
  Grid output_;
  OpenSegments open_;  ///< The open segments, with `starts` pointing at this pass's rows.
};

inline void run_forward(Resources& resources, const RecurrentPlan& plan, const StepPlan& steps,
                        const ForwardCall& call) {
  const Geometry& geometry = plan.geometry;
  const RecurrentShape& shape = geometry.shape;
  Extent extent = call.extent;
  extent.chunk_steps = plan.chunk_steps(steps, extent, call.reuse());
  TapeData* tape = call.tape;
  const RunSize size{extent.steps, extent.batch, call.reuse()};
  const auto scratch = lay_out<Scratch>(
      plan.reserve(resources, extent.batch, bytes_of<Scratch>(geometry, size), false), geometry,
      size);
  if (tape != nullptr) tape->hold(plan.device, resources.stream(), geometry, extent);
  const Schedule& schedule = tape != nullptr ? tape->layout.schedule() : scratch.schedule;
  make_schedule(resources, plan, scratch, schedule, call);

  const auto output_of = [&](int64_t layer) {
    if (layer + 1 == shape.layers) return call.output;
    return tape != nullptr ? tape->layout.output(layer) : scratch.between[layer % 2];
  };
  const int chunks = extent.chunks();
  for_each_band(geometry, plan.together(steps, extent.batch), [&](const Band& band) {
    const auto pass = [&](int member) {
      const int64_t index = band.first + member;
      const int64_t layer = index / shape.directions();
      return ForwardPass{{resources, plan, scratch.passes[member], extent, schedule, tape, index,
                          layer == 0 ? call.input : output_of(layer - 1).as_const()},
                         call,
                         output_of(layer)};
    };
    for (int member = 0; member < band.members; ++member) pass(member).begin();
    for (int number = 0; number < band.waves(chunks); ++number) {
      Wave wave;
      band.for_each_chunk(number, chunks, [&](int member, int chunk) {
        wave.add(pass(member).before_steps(chunk));
      });
      plan.forward.run(resources, steps, extent, wave.steps());
      band.for_each_chunk(number, chunks,
                          [&](int member, int chunk) { pass(member).after_steps(chunk); });
    }
    for (int member = 0; member < band.members; ++member) pass(member).end();
  });
  if (extent.ragged) {
    for_each(resources.stream(), wide(extent.steps, extent.batch), warp_lanes,
             ClearFrames{schedule, call.output, to_int(shape.outputs()), false});
  }
  if (call.open.segments != nullptr) {
    for_each(
        resources.stream(), extent.batch, shape.inputs,
        AdvanceSegments{schedule, call.input, to_int(shape.inputs), call.open, plan.packed.stamp});
  }
  if (tape == nullptr) return;
  tape->layer = plan.identity;
  tape->stamp = plan.stamp;
  tape->captured = is_capturing(resources.stream());
  for_each(resources.stream(), 1, SealTape{tape->seal_work(resources, plan.packed.stamp)});
}

}  // namespace sennit::detail::gpu
