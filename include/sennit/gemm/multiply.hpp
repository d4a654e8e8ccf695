#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/product.hpp>

namespace sennit::detail {

/// Where a row of A has its values: a grid of runs of equal length, which meet rising rows of B.
/// A plain matrix has one run; a convolution's window has one per kernel row, or one per tap.
struct RunGrid {
  struct Axis {
    int64_t count = 1;
    int64_t offset_step = 0;
    int64_t depth_step = 0;
  };

  int64_t length = 0;
  int64_t first_depth = 0;
  Axis outer{};
  Axis inner{};
};

/// Multiplies by one layer of one strip of fitted panels, a block of depth at a time.
///
/// `product` gives the rows, the columns and the epilogue, and `b` the layer's packed values. The
/// first block adds the bias and the addend, later ones add to C, and the last one activates. Rows
/// of B that no run meets are skipped. Unless the product names upcoming memory, that is B's next
/// block. The call uses `product` up: it leaves only the sizes, A, C and the activation as they
/// were.
inline void multiply_strip(const PackedLayout& layout, const Word* b, const RunGrid& grid,
                           Product& product) {
  const GemmKernels& kernels = *layout.kernels;
  const int64_t width = round_up(product.columns, kernels.lanes);
  const ActivationRule activation = std::exchange(product.activation, {});
  std::array<Run, 2 * max_block_words> runs;  // NOLINT(*-member-init): written before it is read
  product.runs = runs.data();
  Run* runs_end = nullptr;
  Range block;
  const bool streams_b = product.upcoming.base == nullptr;

  const auto open_block = [&](int64_t depth) {
    block.begin = depth < layout.block_depth ? 0 : depth - depth % layout.block_depth;
    block.end = std::min(block.begin + layout.block_depth, layout.depth);
    const int64_t above = layout.words_above(block.begin);
    product.b = b + above * width;
    product.b_depth = block.size();
    product.b_step = layout.words_down(block.size());
    runs_end = runs.data();
    if (streams_b)
      product.upcoming = {b, (above + product.b_step) * width, layout.block_words * width};
  };
  const auto close_block = [&] {
    product.runs_end = runs_end;
    kernels.multiply(product);
  };

  open_block(grid.first_depth);
  for (int64_t i = 0; i < grid.outer.count; ++i) {
    for (int64_t j = 0; j < grid.inner.count; ++j) {
      int64_t offset = i * grid.outer.offset_step + j * grid.inner.offset_step;
      int64_t depth = grid.first_depth + i * grid.outer.depth_step + j * grid.inner.depth_step;
      for (const int64_t end = depth + grid.length; depth < end;) {
        if (depth >= block.end) {
          close_block();
          product.upcoming.words = 0;
          product.c_is_far = false;
          product.bias = nullptr;
          product.addend = {product.c.base, product.c.offsets};
          open_block(depth);
        }
        const int64_t length = std::min(end, block.end) - depth;
        *runs_end++ = {offset, static_cast<std::int32_t>(depth - block.begin),
                       static_cast<std::int32_t>(length)};
        offset += length;
        depth += length;
      }
    }
  }
  product.activation = activation;
  close_block();
  product.runs = product.runs_end = nullptr;
}

/// Calls `multiply_strip` for some strips of a layer's packed weights and bias, which may be null.
/// `rows` gives the product for the first column of the first group; A's rows move on by
/// `a_group_step` from group to group.
[[gnu::noinline]] inline void multiply_strips(const PackedLayout& layout, const Word* weights,
                                              const float* bias, Range strips, const RunGrid& grid,
                                              const Product& rows, int64_t a_group_step) {
  for (int64_t index = strips.begin; index < strips.end; ++index) {
    const PackedLayout::Strip strip = layout.strip(index);
    const int64_t column = strip.group * layout.columns + strip.first_column;
    Product product = rows;
    product.columns = strip.columns;
    product.a.base += strip.group * a_group_step;
    product.c.base += column;
    if (product.addend.base != nullptr) product.addend.base += column;
    if (bias != nullptr) product.bias = bias + strip.bias_offset;
    product.upcoming.offset += (index - strips.begin) * product.upcoming.words;
    multiply_strip(layout, weights + strip.offset, grid, product);
  }
}

}  // namespace sennit::detail
