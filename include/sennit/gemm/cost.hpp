#pragma once

// The terms of the cost rules. Their unit is the time of one vector multiply-add at the peak rate,
// in which the same figures suit each vector width. They were fitted on Zen 3.

#include <algorithm>
#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/tiling.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

constexpr double real(int64_t count) { return static_cast<double>(count); }

/// Returns the share, from 0 to 1, that misses L2 of a reused working set of `floats` values.
inline double share_beyond_l2(double floats) {
  return std::clamp(floats * sizeof(float) / real(caches().l2_bytes) - 0.75, 0.0, 1.0);
}

/// `product_cost` on a matrix unit, which is bound by its loads (Sapphire Rapids). It has too
/// little arithmetic to hide the rounding of A or the writing of C.
inline double matrix_unit_cost(const GemmKernels& kernels, int64_t rows, int64_t depth,
                               int64_t columns) {
  const int64_t side = kernels.slice_words;
  const int64_t vectors = ceil_div(columns, side);
  const int64_t slices = ceil_div(depth, 2 * side);
  const int64_t strips = ceil_div(columns, strip_columns_for(kernels, depth));
  const int64_t loads = 30 * ceil_div(rows, side) + 50 * ceil_div(rows, 2 * side);
  // The unit starts and drains for each 32 rows.
  const double rounding =
      real(rows) * real(8 * slices + 10) + 700 * real(ceil_div(rows, 2 * side) + 1);
  const double writing = real(rows) * (8 + 20 * share_beyond_l2(real(rows) * real(columns)));
  return real(vectors) * (real(slices) * real(loads) + writing) + real(strips) * rounding;
}

/// Returns the cost of multiplying `rows` x `depth` by `depth` x `columns`, with both operands in
/// the cache.
[[gnu::noinline]] inline double product_cost(const GemmKernels& kernels, int64_t rows,
                                             int64_t depth, int64_t columns) {
  if (kernels.slice_words > 1) return matrix_unit_cost(kernels, rows, depth, columns);
  const int64_t panel_vectors = kernels.panel_columns / kernels.lanes;
  const auto panel_cost = [&](int64_t vectors) {
    const int64_t tiles = ceil_div(rows, tallest_tile(vectors, panel_vectors));
    const int64_t height = kernel_height(ceil_div(rows, tiles), vectors, panel_vectors);
    // Five to seven sums cannot hide the latency of a multiply-add, and fewer wait for their loads.
    const int64_t sums = height * vectors;
    const int64_t step = tiles > 1 && sums >= 8
                             ? rows * vectors
                             : tiles * (sums <= 4 ? 5 : std::max<int64_t>(sums, 8));
    // A panel of one vector is bound by its loads too: it loads a value of A for each multiply-add.
    const double loads = vectors == 1 ? 1.5 * real(rows) : 0;
    return (kernels.depth_cost * real(depth) + 2) * std::max(real(step), loads) + 24 * real(tiles);
  };
  const int64_t vectors = ceil_div(columns, kernels.lanes);
  const int64_t odd = odd_panel_vectors(vectors, panel_vectors);
  const int64_t whole_panels = (vectors - odd) / panel_vectors;
  // A partial vector is stored in pieces: from registers if it is the only one, or else by a spill.
  const bool has_pieces = !kernels.masks_are_free && columns % kernels.lanes != 0;
  const double partial_stores = has_pieces ? (vectors == 1 ? 6 : 24) * real(rows) : 0;
  // Each strip rounds the rows for itself.
  const double rounding =
      kernels.per_word == 1 ? 0 : real(rows * ceil_div(columns, 64)) * (0.15 * real(depth) + 10);
  return rounding + real(whole_panels) * panel_cost(panel_vectors) +
         (odd > 0 ? panel_cost(odd) : 0) + partial_stores;
}

/// Returns the joint cost of arithmetic and the reading of its weights, which overlap, though not
/// perfectly.
inline double overlapped(double first, double second) {
  return std::max(first, second) + 0.3 * std::min(first, second);
}

/// The cost of a call from a plan into the micro-kernel and back.
inline constexpr double product_call_cost = 300;

/// Returns the cost of reading weights for the first time in a run. Timed alone, a layer finds them
/// in L3, and inside a model in memory; the rate lies between the two.
inline double first_read_cost(double floats) { return 1.3 * floats; }

/// Returns the cost of reading weights again from beyond L2.
inline double reread_cost(double floats) { return 0.7 * floats; }

}  // namespace sennit::detail
