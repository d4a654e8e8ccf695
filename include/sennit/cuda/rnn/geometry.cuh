#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include <sennit/core/carver.hpp>
#include <sennit/cuda/gemm/operand.cuh>
#include <sennit/rnn/run_checks.hpp>

namespace sennit::detail::gpu {

/// A block takes up to 16 units of up to 16 sequences at a time, one for each of its threads.
inline constexpr int tile_size = 16;

/// The most layers or directions that advance together. Their arguments must fit one launch.
inline constexpr int most_passes_in_flight = 4;

/// Passes advance together only while they have at most this many sequences in all. More sequences
/// fill a device anyway, and each pass in flight takes scratch memory.
inline constexpr int most_sequences_in_flight = 256;

/// Above this batch, a step whose weights are not on chip may take cuBLAS or the tiled product,
/// which read them once for 128 sequences or more, and not for 16.
inline constexpr int most_streamed_batch = 32;

/// The sizes of the engine's rows, in values. A `_step` is the stride of a row. The rows hold:
///
///     sums     [gate][width]; a cell that reads them apart has its recurrent sums behind them
///     deltas   their gradients, in the same places
///     carry    [state][slot]: the states of a sequence now, or their gradients
struct Widths {
  int hidden;
  int width;  ///< `hidden`, padded.
  int state_size;
  int state_width;  ///< `state_size`, padded.
  int slot;         ///< The larger of the two widths.
  int columns;      ///< The padded units of all gates: `gates * width`.
  int recurrent_slot;
  int sums_step;
  int carry_step;
  int states_step;  ///< The stride of the fp32 states that a cell reads.
  /// The stride of the totals, which hold the deltas and then the gradients of the unit weights.
  int totals_step;
  bool projects;
};

/// A stack's sizes. They do not depend on the device.
struct Geometry {
  CellTraits cell;
  RecurrentShape shape;
  WeightFormat format;
  Widths widths{};

  Geometry(const CellTraits& traits, const RecurrentShape& layer, WeightFormat precision)
      : cell(traits), shape(layer), format(precision) {
    require_valid(cell, shape);
    checked_count({cell.name, "the number of values that a step has for a sequence"},
                  (2 * cell.gates + cell.states + cell.unit_weights) *
                          padded(std::max(shape.hidden, shape.outputs())) +
                      padded(shape.inputs));
    const int width = to_int(padded(shape.hidden));
    const int state_width = to_int(padded(shape.state_size()));
    const int columns = cell.gates * width;
    const int recurrent_slot = cell.sums_apart ? columns : 0;
    widths = {.hidden = to_int(shape.hidden),
              .width = width,
              .state_size = to_int(shape.state_size()),
              .state_width = state_width,
              .slot = std::max(width, state_width),
              .columns = columns,
              .recurrent_slot = recurrent_slot,
              .sums_step = recurrent_slot + columns,
              .carry_step = cell.states * std::max(width, state_width),
              .states_step = (cell.states - (cell.reads_output ? 0 : 1)) * width,
              .totals_step = recurrent_slot + columns + cell.unit_weights * width,
              .projects = shape.projection > 0};
  }

  static int64_t padded(int64_t count) { return round_up(count, depth_multiple); }

  [[nodiscard]] int64_t passes() const { return count_passes(shape); }
  [[nodiscard]] bool is_bidirectional() const { return shape.directions() == 2; }
  [[nodiscard]] int early_columns() const { return (cell.gates - cell.late_gates) * widths.width; }
  /// Whether a step has a second product.
  [[nodiscard]] bool has_extra() const { return cell.late_gates > 0 || widths.projects; }
  [[nodiscard]] int64_t widest_input() const {
    return padded(std::max(shape.inputs, shape.layers > 1 ? shape.outputs() : 0));
  }
  [[nodiscard]] int64_t bytes_of_operands(int64_t count) const {
    return count * operand_bytes(format);
  }

  [[nodiscard]] Rows take_rows(Carver& memory, int64_t rows, int64_t values) const {
    return {memory.take<std::byte>(rows * bytes_of_operands(values)), bytes_of_operands(values)};
  }

  /// How many passes may advance together: the two directions of a layer, or the layers of a stack
  /// that has one direction.
  [[nodiscard]] int passes_in_flight(int64_t batch) const {
    const int64_t independent = is_bidirectional() ? 2 : shape.layers;
    return to_int(std::clamp<int64_t>(most_sequences_in_flight / batch, 1,
                                      std::min<int64_t>(independent, most_passes_in_flight)));
  }

  /// The rows of a chunk, whose input products a pass computes at once. A chunk costs a few
  /// launches and a reload of the weights, so it is as long as 128 MiB of sums for all passes in
  /// flight allow.
  [[nodiscard]] int64_t usual_chunk_rows(int64_t batch) const {
    return std::clamp<int64_t>((32 << 20) / widths.sums_step, 512, 8192) / passes_in_flight(batch);
  }

  /// The steps of the longest chunk that the scratch memory holds.
  [[nodiscard]] int most_chunk_steps(int64_t steps, int64_t batch,
                                     std::optional<MemoryReuse> reuse) const {
    if (reuse == MemoryReuse::checkpoints) return ceil_sqrt(steps);
    return to_int(std::max<int64_t>(usual_chunk_rows(batch) / batch, 1));
  }

  /// A bound on the rows of a chunk, in this run and in every smaller one with as many passes in
  /// flight.
  [[nodiscard]] int64_t chunk_rows(int64_t steps, int64_t batch,
                                   std::optional<MemoryReuse> reuse) const {
    if (reuse == MemoryReuse::checkpoints) return ceil_sqrt(steps) * batch;
    return std::min(steps * batch, std::max(usual_chunk_rows(batch), batch));
  }

  /// The square root of `value`, rounded up, and at least 1.
  static int ceil_sqrt(int64_t value) {
    auto root = std::max(static_cast<int>(std::sqrt(static_cast<double>(value))), 1);
    while (wide(root, root) < value) ++root;
    return root;
  }

  /// The most frames that a run may have, counted as `(steps + 1) * batch`.
  [[nodiscard]] int64_t most_frames() const {
    return std::min(max_count, max_values / passes() /
                                   (widths.totals_step + widths.carry_step + widest_input()));
  }

  /// Refuses a run whose sizes could overflow.
  void require_extent(int64_t steps, int64_t batch) const {
    require_valid(cell.name, Sequences{steps, batch});
    if ((steps + 1) * batch <= most_frames()) return;
    fail({cell.name, ": steps is ", steps, " and batch is ", batch,
          ", but (steps + 1) * batch must be at most ", most_frames(), " on a GPU."});
  }
};

/// What the host knows of a run.
struct Extent {
  int steps = 0;
  int batch = 0;
  /// The lengths if the caller has them on the host; else empty.
  std::span<const std::int32_t> lengths{};
  bool ragged = false;  ///< True if the caller gave lengths.
  bool exact = true;    ///< If false, the counts below are only upper bounds.
  /// The steps in a chunk. The forward pass chooses the number, and the backward pass must keep it.
  int chunk_steps = 1;

  [[nodiscard]] int longest() const { return lengths.empty() ? steps : std::ranges::max(lengths); }

  [[nodiscard]] int chunks() const { return parts(longest(), chunk_steps); }

  /// The number of rows in the steps from `begin` to `end`.
  [[nodiscard]] int rows(int begin, int end) const {
    int count = lengths.empty() ? (end - begin) * batch : 0;
    for (const int length : lengths) count += std::clamp(length, begin, end) - begin;
    return count;
  }
};

}  // namespace sennit::detail::gpu
