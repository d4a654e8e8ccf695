#pragma once

// The shapes of the micro-kernel's panels and tiles, on which packing, the cost rules and the
// kernels agree.

#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// How a kernel table cuts the columns of B into panels.
enum class Panels {
  /// Panels are as wide as the target's registers allow, and the last is fitted to the columns that
  /// are left. They are the fastest for constant weights, as in convolutions.
  fitted,
  /// All panels are `vectors_per_panel` wide, and each sum is added up in one order whatever the
  /// height of its tile. So any split of the rows or the columns gives the same bits.
  uniform
};

/// On every target a uniform panel is as wide as an LSTM's gates for one vector of units.
inline constexpr int64_t vectors_per_panel = 4;

/// The most words down a block of B. A longer sum is added up block by block, which bounds its
/// rounding error, and keeps a tile's rows of A in L1. It is a constant so that a result does not
/// depend on the caches.
inline constexpr int64_t max_block_words = 384;

/// The micro-kernel's tile is up to this many rows by one panel of columns.
inline constexpr int64_t tile_rows = 6;
/// The most rows in a tile of a narrower panel, which needs more because it is short of sums and
/// bound by its loads.
inline constexpr int64_t narrow_tile_rows = 8;

/// Returns the vectors in the last panel of a matrix that is `vectors` wide, or 0 if that panel is
/// as wide as the others. A single vector left over would have too few sums to keep the core busy,
/// so it joins the panel before it.
constexpr int64_t odd_panel_vectors(int64_t vectors, int64_t panel_vectors) {
  const int64_t rest = vectors % panel_vectors;
  return rest == 1 && vectors > 1 ? panel_vectors + 1 : rest;
}

/// Returns the most rows in a tile of a panel that is `vectors` wide. A panel wider than usual
/// leaves registers for fewer rows.
constexpr int tallest_tile(int64_t vectors, int64_t panel_vectors) {
  if (vectors < panel_vectors) return narrow_tile_rows;
  return static_cast<int>(vectors <= panel_vectors ? tile_rows
                                                   : (8 * panel_vectors - 1) / vectors - 1);
}

/// Returns the height of the kernel that serves a tile of `rows`. Each kernel costs compile time,
/// so only the usual width gets every height, and then only down to where latency, not arithmetic,
/// sets the pace.
constexpr int kernel_height(int64_t rows, int64_t vectors, int64_t panel_vectors) {
  const int64_t split = vectors <= 2 ? 2 : 1;
  const int64_t shortest = ceil_div(8, vectors);
  if (rows <= split) return static_cast<int>(split);
  if (vectors != panel_vectors) return tallest_tile(vectors, panel_vectors);
  return static_cast<int>(rows < shortest ? shortest : rows);
}

}  // namespace sennit::detail
