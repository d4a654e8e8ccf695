#pragma once

// Tasks for Thrust that move values between the caller's tensors and the engine's rows.

#include <cstdint>

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/rnn/steps.cuh>

namespace sennit::detail::gpu {

/// The arguments for gathering a chunk's frames, or its anchors, into rows of operands.
struct Gather {
  Chunk chunk;
  ConstGrid input;
  int inputs;
  Rows rows;
};

template <class T>
struct GatherPiece : Gather {
  SENNIT_DEVICE void operator()(int row, int piece) const {
    if (row >= chunk.rows()) return;
    const Segment segment = chunk.segment(chunk.place_of(row));
    const int first = least(piece * piece_values<T>, inputs);
    const ConstFrame frame = input.at(segment.anchor, segment.sequence);
    store(rows.row(row) + wide(piece, 16),
          frame.has_floats<T>()
              ? narrow_from<T>(reinterpret_cast<const float*>(frame.data) + first, inputs - first)
              : copied(reinterpret_cast<const std::uint16_t*>(frame.data) + first, inputs - first));
  }

 private:
  /// Loads up to 8 of `count` 16-bit values, with zeros after them.
  SENNIT_DEVICE static Piece copied(const std::uint16_t* from, int count) {
    if (count >= 8 && reinterpret_cast<std::uintptr_t>(from) % 16 == 0) return load<Piece>(from);
    Piece result{};
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) result.words[i / 2] |= std::uint32_t{from[i]} << (i % 2 * 16);
    }
    return result;
  }
};

/// Writes the operands of a chunk's first step, from the carry.
template <class T>
struct StartChunk {
  Steps steps;

  SENNIT_DEVICE void operator()(int rank, int unit) const {
    if (rank >= steps.ranks_at(steps.chunk.begin)) return;
    steps.record.outputs.publish<T>(rank, unit, steps.carried(rank, 0, unit));
  }
};

/// Zeroes the rows that the host counted and the device did not fill. A warp takes a row.
struct ClearSpareRows {
  Chunk chunk;
  Rows lists[5];

  SENNIT_DEVICE void operator()(int row, int lane) const {
    if (row < chunk.rows()) return;
    SENNIT_DEVICE_UNROLL
    for (const Rows& rows : lists) {
      for (int64_t byte = 16 * lane; rows.data != nullptr && byte < rows.row_bytes;
           byte += 16 * warp_lanes) {
        store(rows.row(row) + byte, Piece{});
      }
    }
  }
};

/// Scatters the gradients of a chunk's frames, or of its anchors, into `gradient`. A warp takes a
/// row.
struct Scatter {
  Chunk chunk;
  const float* rows;
  int row_step;
  Grid gradient;
  int inputs;
  bool adds;

  SENNIT_DEVICE void operator()(int row, int lane) const {
    if (row >= chunk.rows()) return;
    const Segment segment = chunk.segment(chunk.place_of(row));
    const Frame to = gradient.at(segment.anchor, segment.sequence);
    SENNIT_DEVICE_ROLLED
    for (int i = lane; i < inputs; i += warp_lanes) {
      to.set(i, rows[wide(row, row_step) + i] + (adds ? to.get(i) : 0.0F));
    }
  }
};

/// Zeroes the frames past each length, or all frames if `all`. A length out of range gives NaN
/// instead.
struct ClearFrames {
  Schedule schedule;
  Grid tensor;
  int features;
  bool all;

  SENNIT_DEVICE void operator()(int index, int lane) const {
    const int frame = index / schedule.batch;
    const int sequence = index % schedule.batch;
    const int length = schedule.lengths[sequence];
    if (!all && frame < length) return;
    SENNIT_DEVICE_ROLLED
    for (int i = lane; i < features; i += warp_lanes) {
      tensor.at(frame, sequence).set(i, length < 0 ? not_a_number() : 0.0F);
    }
  }
};

/// Copies one pass of a state, [state][pass][sequence][unit], into the carry, or back if `outward`.
/// A null state reads as zeros.
struct MoveState {
  Widths widths;
  const int* order;
  float* carry;
  float* values;
  int64_t first_row;  ///< This pass's first row in a state: `pass * batch`.
  int64_t rows;       ///< The rows of all passes: `passes * batch`.
  bool outward;

  SENNIT_DEVICE void operator()(int rank, int column) const {
    const int state = column / widths.slot;
    const int unit = column % widths.slot;
    const int size = state == 0 ? widths.state_size : widths.hidden;
    float& carried = carry[wide(rank, widths.carry_step) + column];
    if (values == nullptr || unit >= size) {
      carried = 0;
      return;
    }
    const int64_t before =
        state == 0 ? 0 : rows * (widths.state_size + (state - 1) * widths.hidden);
    float& value = values[before + (first_row + order[rank]) * size + unit];
    if (outward) {
      value = carried;
    } else {
      carried = value;
    }
  }
};

/// Adds to a bias's gradient, or the unit weights', the totals of all ranks.
struct AddTotals {
  Widths widths;
  const float* totals;
  int batch;
  float* gradient;

  SENNIT_DEVICE void operator()(int part, int unit) const {
    double sum = 0;
    for (int rank = 0; rank < batch; ++rank)
      sum +=
          static_cast<double>(totals[wide(rank, widths.totals_step) + part * widths.width + unit]);
    gradient[part * widths.hidden + unit] += static_cast<float>(sum);
  }
};

}  // namespace sennit::detail::gpu
