#pragma once

// What a run takes from its context's workspace. Running, training forward and training backward
// each lay the same memory out afresh, so the gradients lie where the forward pass's buffers died.

#include <algorithm>
#include <cstdint>
#include <optional>

#include <sennit/cuda/core/algorithms.cuh>
#include <sennit/cuda/rnn/steps.cuh>

namespace sennit::detail::gpu {

/// A run, as far as its memory depends on it.
struct RunSize {
  int64_t steps;
  int64_t batch;
  std::optional<MemoryReuse> reuse{};  ///< The tape's policy; empty unless the run is for training.
  bool backward = false;
};

/// Which parts of a `Record` to allocate.
struct RecordParts {
  bool outputs;
  bool extras;
  bool states;
  bool sums;
};

inline Record take_record(Carver& memory, const Geometry& geometry, int64_t rows,
                          const RecordParts& parts) {
  const Widths& widths = geometry.widths;
  Record record;
  if (parts.outputs) record.outputs = geometry.take_rows(memory, rows, widths.state_width);
  if (parts.extras && geometry.has_extra())
    record.extras = geometry.take_rows(memory, rows, widths.width);
  if (parts.states) record.states = memory.take(rows * widths.states_step);
  if (parts.sums) record.sums = geometry.take_rows(memory, rows, widths.sums_step);
  return record;
}

/// What a policy keeps of every row.
inline RecordParts kept_parts(std::optional<MemoryReuse> reuse) {
  const bool all = reuse == MemoryReuse::keep_all;
  const bool states = all || reuse == MemoryReuse::recompute;
  return {states, all, states, all};
}

/// The memory of one of the passes in flight.
struct PassScratch {
  float* carry = nullptr;  ///< The current states of each rank.
  Rows inputs{};
  /// The input's products. Going backward they are dead once the record is whole, and the deltas
  /// take their place.
  float* sums = nullptr;
  float* products = nullptr;
  Record record{};  ///< The parts of the record that the tape does not keep.

  // The remaining buffers serve only the backward sweep.
  float* gradient_carry = nullptr;
  Rows deltas{};
  /// The input's gradient. It takes the place of the record's sums, if those are not on the tape.
  float* input_gradient = nullptr;
  Rows projected{};
  float* totals = nullptr;
  float* partials = nullptr;

  PassScratch() = default;
  PassScratch(Carver& memory, const Geometry& geometry, const RunSize& run) {
    const Widths& widths = geometry.widths;
    const auto& [steps, batch, reuse, backward] = run;
    const int64_t rows = geometry.chunk_rows(steps, batch, reuse);
    const bool steps_forward = !backward || reuse == MemoryReuse::checkpoints;
    const bool replays = backward && reuse == MemoryReuse::recompute;

    if (steps_forward) carry = memory.take(batch * widths.carry_step);
    inputs = geometry.take_rows(memory, rows, geometry.widest_input());
    const int64_t delta_bytes = geometry.bytes_of_operands(widths.sums_step);
    sums = memory.take(rows * (steps_forward || replays ? widths.sums_step : delta_bytes / 4));
    products = memory.take((replays ? rows : batch) * std::max(widths.columns, widths.slot));
    const RecordParts kept = kept_parts(reuse);
    const bool needs_states = backward || geometry.cell.segmented;
    record = take_record(memory, geometry, rows,
                         {!kept.outputs, !kept.extras, !kept.states && needs_states, false});
    if (!backward) return;

    gradient_carry = memory.take(batch * widths.carry_step);
    deltas = {reinterpret_cast<std::byte*>(sums), delta_bytes};
    input_gradient =
        memory.take(rows * std::max(geometry.widest_input(), kept.sums ? 0 : delta_bytes / 4));
    if (!kept.sums) record.sums = {reinterpret_cast<std::byte*>(input_gradient), delta_bytes};
    if (widths.projects) projected = geometry.take_rows(memory, rows, widths.state_width);
    totals = memory.take(batch * widths.totals_step);
    if (geometry.cell.late_gates > 0) partials = memory.take(batch * widths.sums_step);
  }
};

struct Scratch {
  Schedule schedule{};  ///< Empty if a tape holds the schedule.
  Temporaries temporaries{};
  int* segment_ends = nullptr;
  /// Alternating buffers for the outputs of the lower layers as operands, or their gradients in
  /// fp32. Two serve staggered layers too: a chunk has been read before the layer after the next
  /// overwrites it.
  Grid between[2];
  PassScratch passes[most_passes_in_flight];

  Scratch(Carver& memory, const Geometry& geometry, const RunSize& run) {
    const auto& [steps, batch, reuse, backward] = run;
    const bool segmented = geometry.cell.segmented;
    if (!reuse) schedule = {memory, steps, batch, segmented};
    if (!backward) {
      const int64_t bytes = Temporaries::bytes_for(batch);
      temporaries = {memory.take<char>(bytes), bytes};
      segment_ends = memory.take<int>(segmented ? steps * batch : 0);
    }
    const WeightFormat format = backward ? WeightFormat::f32 : operand_format(geometry.format);
    const int64_t outputs = geometry.shape.outputs();
    for (int64_t i = 0; (!reuse || backward) && i < std::min<int64_t>(geometry.shape.layers - 1, 2);
         ++i) {
      auto* values = memory.take<std::byte>(steps * batch * outputs * operand_bytes(format));
      between[i] = Grid::dense(values, batch, outputs, format);
    }
    for (int i = 0; i < geometry.passes_in_flight(batch); ++i) passes[i] = {memory, geometry, run};
  }
};

}  // namespace sennit::detail::gpu
