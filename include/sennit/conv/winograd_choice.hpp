#pragma once

// The cost rule that picks Winograd's tile sizes and block size.

#include <algorithm>
#include <optional>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/conv/winograd_axis.hpp>
#include <sennit/conv/winograd_points.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// Returns the transform to consider for one axis after `last`, or one of no points after them all.
/// They start with the identity. Then comes each size of tile, with the taps in the fewest phases
/// that it allows, and in a few more, which leaves the tile more outputs.
[[gnu::cold, gnu::noinline]] inline ConvPacking::Transform next_transform(
    const ConvKernels& kernels, const ConvAxis& axis, ConvPacking::Transform last) {
  const int64_t tap_step = LatticeTiling{axis, 1}.tap_step();
  const int64_t dense = ceil_div(axis.taps, tap_step);
  // In bf16 F(2, 3) already doubles the error of a direct sum, and F(4, 3) makes it tenfold.
  const int most_points = kernels.gemm.per_word == 1 ? max_points : 4;
  for (int taps = std::max(last.taps, 2); taps < most_points; ++taps) {
    if (even_part(dense, taps) != taps) continue;
    for (int points = (taps == last.taps ? last.points : taps) + 1; points <= most_points;
         ++points) {
      if (kernels.winograd.transforms[to_size(points)].forward != nullptr)
        return {points, taps, tap_step};
    }
  }
  return {.points = 0};
}

inline double winograd_cost(const GemmKernels& kernels, const ConvGeometry& geometry,
                            const WinogradScheme& scheme) {
  const int64_t tiles = geometry.batch * scheme.image_tiles();
  const int64_t blocks = scheme.blocks(tiles);
  const int64_t depth = scheme.depth();
  const int64_t filters = geometry.group_filters;
  const double points = real(scheme.points());
  const double filter_vectors = real(ceil_div(filters, kernels.lanes));
  const double strips = real(ceil_div(filters, scheme.strip_columns));

  // The transforms of one tile. Phases that lie side by side in the input share vectors.
  const bool adjacent = geometry.groups == 1 && geometry.x.dilation == 1;
  const int64_t together = adjacent ? std::min(scheme.x.phases(), scheme.x.tap_step()) : 1;
  const double segments = real(scheme.y.phases() * ceil_div(scheme.x.phases(), together));
  const double segment_vectors = real(ceil_div(together * geometry.group_channels, kernels.lanes));
  const double transforms = segments * (14 * points * segment_vectors + 250) +
                            8.5 * points * filter_vectors + 100 * strips +
                            (filters % kernels.lanes != 0 ? 20 * points : 0);

  // The products of one block.
  const double products = points * (product_cost(kernels, ceil_div(tiles, blocks), depth,
                                                 round_up(filters, kernels.lanes)) +
                                    strips * product_call_cost);
  const double weights =
      points * real(depth) * filter_vectors * real(kernels.lanes / kernels.per_word);

  // How much of the weights, and of V and M, has left L2 by the time that it is used again.
  const double scratch = real(scheme.v_floats() + scheme.m_floats());
  const double reread = share_beyond_l2(scratch + weights) * reread_cost(weights);
  const double spills =
      share_beyond_l2(scratch + std::min(weights, scratch)) * 0.3 * points * real(depth + filters);

  // Few tiles leave workers idle, and that is worth a little on one worker too.
  const double imbalance = 1 + 0.2 / (real(geometry.groups * blocks) * strips);

  return imbalance * real(geometry.groups) *
         (real(tiles) * (transforms + spills) + overlapped(products, first_read_cost(weights)) +
          real(blocks - 1) * overlapped(products, reread));
}

struct WinogradChoice {
  WinogradScheme scheme;
  double cost;
};

/// How accurate Winograd must be.
struct WinogradAccuracy {
  /// The most points of a tile, along both axes together. The rounding error grows with them.
  /// With 0, Winograd is not used.
  int tile_points = max_points * max_points;
  /// Whether tiles are screened for outliers. It is false for a gradient, which only matters as a
  /// whole and is often zero over whole windows.
  bool confines_outliers = true;
};

struct WinogradLimits {
  int64_t bytes;  ///< The most workspace that a worker may take.
  WinogradAccuracy accuracy;
};

/// Tries each size of block with the transforms of `scheme`, and replaces `best` with any that is
/// cheaper and takes at most `max_bytes` of workspace.
[[gnu::cold, gnu::noinline]] inline void try_block_sizes(const GemmKernels& kernels,
                                                         const ConvGeometry& geometry,
                                                         WinogradScheme scheme, int64_t max_bytes,
                                                         std::optional<WinogradChoice>& best) {
  const int64_t tiles = geometry.batch * scheme.image_tiles();
  for (const int64_t limit : {1, 6, 12, 18, 24, 36, 48}) {
    scheme.block_tiles = std::min(tiles, limit);
    if (scheme.workspace_bytes() > max_bytes) break;
    const double cost = winograd_cost(kernels, geometry, scheme);
    if (!best || cost < best->cost) best = {scheme, cost};
    if (limit >= tiles) break;
  }
}

[[gnu::cold, gnu::noinline]] inline int64_t winograd_strip_columns(const GemmKernels& kernels,
                                                                   const ConvGeometry& geometry) {
  return PackedLayout{
      kernels, {.columns = geometry.group_filters}, WinogradScheme::usual_strip_columns}
      .widest_strip();
}

/// Returns the cheapest scheme within the limits, if any is.
[[gnu::cold, gnu::noinline]] inline std::optional<WinogradChoice> cheapest_winograd(
    const ConvKernels& kernels, const ConvGeometry& geometry, const WinogradLimits& limits) {
  const int64_t strip_columns = winograd_strip_columns(kernels.gemm, geometry);
  std::optional<WinogradChoice> best;
  for (ConvPacking::Transform y; y.points > 0; y = next_transform(kernels, geometry.y, y)) {
    const WinogradAxis rows{geometry.y, y.points, y.taps};
    for (ConvPacking::Transform x; x.points > 0; x = next_transform(kernels, geometry.x, x)) {
      if (y.points * x.points > limits.accuracy.tile_points) continue;
      try_block_sizes(
          kernels.gemm, geometry,
          {rows, {geometry.x, x.points, x.taps}, geometry.group_channels, strip_columns, 1},
          limits.bytes, best);
    }
  }
  return best;
}

/// Returns the cheapest scheme that has the transforms of `packing`.
[[gnu::cold, gnu::noinline]] inline WinogradChoice cheapest_winograd_as(
    const ConvPacking& packing, const ConvGeometry& geometry) {
  const GemmKernels& kernels = packing.kernels->gemm;
  const WinogradScheme scheme{{geometry.y, packing.y.points, packing.y.taps},
                              {geometry.x, packing.x.points, packing.x.taps},
                              geometry.group_channels,
                              winograd_strip_columns(kernels, geometry),
                              1};
  std::optional<WinogradChoice> best;
  try_block_sizes(kernels, geometry, scheme, no_workspace_cap, best);
  return *best;  // without a cap, the first size fits
}

}  // namespace sennit::detail
