#pragma once

// Cuts strided tensors into blocks of rows, for the element-wise kernels and the reductions.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/core/sizes.hpp>
#include <sennit/core/strided.hpp>

namespace sennit::detail {

/// Converts a row-major index to a coordinate along each axis.
inline Shape place_in(std::span<const int64_t> shape, int64_t index) {
  Shape place(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    place[axis] = index % shape[axis];
  return place;
}

/// Some rows of values in each of `N` tensors.
template <std::size_t N>
struct Block {
  int64_t rows = 1;
  int64_t columns = 1;
  std::array<int64_t, N> offsets{};
  std::array<int64_t, N> row_steps{};
  std::array<int64_t, N> column_steps{};
};

/// Goes through `N` tensors of one shape in the first one's order, with as few axes as they allow.
template <std::size_t N>
class Walk {
 public:
  struct Axis {
    int64_t size = 1;
    std::array<int64_t, N> steps{};
  };

  Walk() = default;

  [[gnu::noinline]] Walk(const Dims& shape, const std::array<Dims, N>& strides) {
    for (const int64_t index : axis_order(shape, strides[0])) {
      Axis next{shape[to_size(index)]};
      if (next.size == 1) continue;
      bool joins = !axes_.empty();
      for (std::size_t i = 0; i < N; ++i) {
        next.steps[i] = strides[i][to_size(index)];
        joins = joins && axes_.back().steps[i] == next.steps[i] * next.size;
      }
      if (joins) {
        axes_.back() = {axes_.back().size * next.size, next.steps};
      } else {
        axes_.push_back(next);
      }
    }
    while (axes_.size() < 2) {
      axes_.push_back({});
      std::swap(axes_[0], axes_.back());
    }
    for (std::size_t axis = 0; axis + 2 < axes_.size(); ++axis) outer_ *= axes_[axis].size;
    cut(8192, 8192);
  }

  [[nodiscard]] std::span<const Axis> axes() const { return axes_; }
  [[nodiscard]] const Axis& columns() const { return axes_.back(); }
  [[nodiscard]] const Axis& rows() const { return axes_[axes_.size() - 2]; }
  [[nodiscard]] int64_t size() const { return outer_ * rows().size * columns().size; }

  /// Makes another of the outer axes the rows. Call `cut` afterwards.
  void take_as_rows(std::size_t axis) {
    outer_ = outer_ * rows().size / axes_[axis].size;
    std::swap(axes_[axis], axes_[axes_.size() - 2]);
  }

  /// Sets the most values in a block, and in one of its rows.
  void cut(int64_t values, int64_t most_columns) {
    block_columns_ = std::clamp<int64_t>(columns().size, 1, most_columns);
    block_rows_ = std::max<int64_t>(values / block_columns_, 1);
    across_ = ceil_div(columns().size, block_columns_);
    down_ = ceil_div(rows().size, block_rows_);
  }

  [[nodiscard]] int64_t blocks() const { return outer_ * down_ * across_; }

  [[nodiscard]] Block<N> block(int64_t index) const {
    // Small tensors have only block 0, and the divisions below would be most of their time.
    if (index == 0) {
      return {std::min(block_rows_, rows().size),
              std::min(block_columns_, columns().size),
              {},
              rows().steps,
              columns().steps};
    }
    const int64_t column = index % across_ * block_columns_;
    const int64_t row = index / across_ % down_ * block_rows_;
    Block<N> block{std::min(block_rows_, rows().size - row),
                   std::min(block_columns_, columns().size - column),
                   {},
                   rows().steps,
                   columns().steps};
    for (std::size_t i = 0; i < N; ++i)
      block.offsets[i] = row * block.row_steps[i] + column * block.column_steps[i];
    index /= across_ * down_;
    for (std::size_t axis = axes_.size() - 2; axis-- > 0; index /= axes_[axis].size) {
      for (std::size_t i = 0; i < N; ++i)
        block.offsets[i] += index % axes_[axis].size * axes_[axis].steps[i];
    }
    return block;
  }

 private:
  int64_t outer_ = 1;  ///< The product of the sizes of all axes but the last two.
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  int64_t across_ = 1;
  int64_t down_ = 1;
  InlineVector<Axis, max_rank> axes_;  ///< The merged axes, of which there are at least two.
};

}  // namespace sennit::detail
