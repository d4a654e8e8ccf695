#pragma once

#include <algorithm>
#include <cstdint>

#include <sennit/cuda/rnn/plan.cuh>
#include <sennit/cuda/rnn/tape.cuh>

namespace sennit::detail::gpu {

/// A chunk, and what the host knows of it.
struct ChunkWork {
  int index;
  Chunk chunk;
  int rows;
  Record record;
};

/// One layer in one direction, during one call: what going forward and going backward share.
struct Pass {
  Resources& resources;
  const RecurrentPlan& plan;
  const PassScratch& scratch;
  const Extent& extent;
  const Schedule& schedule;
  const TapeData* tape;
  int64_t index;
  ConstGrid input;

  [[nodiscard]] cudaStream_t stream() const { return resources.stream(); }
  [[nodiscard]] const Geometry& geometry() const { return plan.geometry; }
  [[nodiscard]] const Widths& widths() const { return plan.geometry.widths; }
  [[nodiscard]] const PackedPass& packed() const { return plan.packed.passes[to_size(index)]; }
  [[nodiscard]] std::optional<MemoryReuse> reuse() const {
    return tape != nullptr ? std::optional{tape->reuse} : std::nullopt;
  }
  [[nodiscard]] bool reverse() const { return is_reverse(geometry().shape, index); }
  /// This pass's first feature in its layer's output.
  [[nodiscard]] int64_t first_output() const {
    return index % geometry().shape.directions() * widths().state_size;
  }
  [[nodiscard]] int64_t carry_floats() const { return wide(extent.batch, widths().carry_step); }

  [[nodiscard]] ChunkWork chunk(int number) const {
    const int begin = number * extent.chunk_steps;
    const int end = least(begin + extent.chunk_steps, extent.longest());
    return {number,
            {schedule, begin, end, reverse()},
            extent.rows(begin, end),
            tape != nullptr ? tape->layout.record(index, begin, scratch.record) : scratch.record};
  }

  /// Copies this pass's state from the caller's `values` into `carry`, or back if `outward`. A null
  /// `values` reads as zeros, and is not written.
  void move_state(float* values, float* carry, bool outward) const {
    if (outward && values == nullptr) return;
    for_each(stream(), extent.batch, widths().carry_step,
             MoveState{widths(), schedule.order, carry, values, index * extent.batch,
                       geometry().passes() * extent.batch, outward});
  }

  /// The bytes from one row of the input to the next if the products can read the input where it
  /// is, and otherwise 0. To be read in place, the input must hold operands, in the steps' order,
  /// and need no padding.
  [[nodiscard]] int64_t in_place_row_bytes() const {
    const int64_t row_bytes = extent.batch == 1 ? input.frame_bytes : input.sequence_bytes;
    const bool in_order = !extent.ragged && !geometry().cell.segmented && !reverse() &&
                          input.frame_bytes == extent.batch * row_bytes;
    const bool holds_operands = input.format == operand_format(geometry().format) &&
                                packed().inputs == packed().forward.input.depth;
    const bool aligned =
        row_bytes % 16 == 0 && reinterpret_cast<std::uintptr_t>(input.data) % 16 == 0;
    const bool fits =
        row_bytes >= geometry().bytes_of_operands(packed().inputs) && row_bytes <= max_count;
    return in_order && holds_operands && aligned && fits ? row_bytes : 0;
  }

  /// Returns a chunk's input as operands. They are valid after `gather`.
  [[nodiscard]] Rows input_rows(const ChunkWork& work) const {
    if (const int64_t row_bytes = in_place_row_bytes(); row_bytes > 0) {
      // Nothing writes to rows that are read in place.
      return {const_cast<std::byte*>(input.data) + work.chunk.begin * input.frame_bytes, row_bytes};
    }
    return {scratch.inputs.data, geometry().bytes_of_operands(packed().forward.input.depth)};
  }

  void gather(const ChunkWork& work) const {
    if (in_place_row_bytes() > 0) return;
    const Rows rows = input_rows(work);
    plan.kernels.gather(stream(), work.rows, rows.row_bytes / 16,
                        {work.chunk, input, packed().inputs, rows});
  }

  /// Enqueues `sums = operands weights^T` for all rows of a chunk.
  void multiply(const PlainProduct& product, const ChunkWork& work, const Rows& operands,
                const Matrix& weights, float* sums, int sums_step) const {
    const int* first_rows = schedule.first_rows;
    product.multiply(resources, {operands, weights, sums, sums_step, work.rows,
                                 extent.exact ? nullptr : first_rows + work.chunk.begin,
                                 extent.exact ? nullptr : first_rows + work.chunk.end});
  }

  /// Enqueues the product of a chunk's input and the input weights. It must follow `gather`.
  void multiply_input(const ChunkWork& work) const {
    multiply(plan.kernels.product, work, input_rows(work), packed().forward.input, scratch.sums,
             widths().sums_step);
  }

  [[nodiscard]] Steps forward_steps(const ChunkWork& work, const Grid& output) const {
    const auto [main, extra] = forward_matrices(packed());
    const Record& record = work.record;
    const bool relays = geometry().cell.late_gates > 0;
    return {.chunk = work.chunk,
            .widths = widths(),
            .backward = false,
            .has_extra = geometry().has_extra(),
            .main = {main, widths().width, relays ? record.extras : record.outputs},
            .extra = {extra, widths().state_width, relays ? record.outputs : record.extras},
            .parameters = packed().parameters(plan.packed.constants),
            .record = record,
            .carry = scratch.carry,
            .products = scratch.products,
            .sums = scratch.sums,
            .output = output};
  }

  /// Gives a chunk's first step its operands, from the carry.
  void start_chunk(const Steps& steps) const {
    plan.kernels.start_chunk(stream(), extent.batch, widths().state_width, steps);
  }
};

}  // namespace sennit::detail::gpu
