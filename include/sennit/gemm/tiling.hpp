#pragma once

#include <algorithm>
#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

/// The most rows in a job's tile, whose offsets lie on the stack.
inline constexpr int64_t max_block_rows = 192;

/// Returns `blocks`, or one more if that makes the job's tiles an even number, as teams' sizes
/// mostly are.
constexpr int64_t even_out(int64_t blocks, int64_t tiles_per_block) {
  return blocks > 1 ? blocks + blocks * tiles_per_block % 2 : blocks;
}

/// Cuts a product into a job's tiles: blocks of rows by batches of strips. The constants were
/// measured on Zen 3.
class ProductTiling {
 public:
  ProductTiling() = default;
  /// `a_floats` is the memory that A's rows cover together, which is less than `rows * depth` where
  /// they overlap.
  ProductTiling(const PackedLayout& layout, int64_t rows, int64_t a_floats)
      : strips_(layout.strips()),
        // Narrow groups come several to a tile, or finding the rows would cost as much as they do.
        strips_per_tile_(layout.groups > 1 ? ceil_div(64, layout.padded_columns) : 1),
        batches_(ceil_div(strips_, strips_per_tile_)),
        tile_rows_(register_tile_rows(layout)) {
    const int64_t half_l2 = caches().l2_bytes / 2 / int64_t{sizeof(float)};
    by_strips_ = layout.words() > std::max(a_floats * 3 / 2, half_l2 / 2);
    b_stays_ = !by_strips_ && layout.words() <= half_l2;
    a_stays_ = a_floats <= half_l2;

    // A block's rows are used by each strip in turn, and should stay in L2 meanwhile.
    const int64_t fitting = std::max<int64_t>(half_l2 / ceil_div(a_floats, rows), 48);
    // Workers finish within a tile of each other, so a product wants 32 or more, as long as each
    // still takes a few microseconds and uses its weights a few times.
    const int64_t row_cost =
        ceil_div(layout.words() / layout.kernels->lanes, batches_ * layout.kernels->slice_words);
    const int64_t fewest = std::max(5 * tile_rows, 2 * tile_rows_);
    const int64_t balanced =
        std::max({ceil_div(rows, ceil_div(32, batches_)), ceil_div(16'000, row_cost), fewest});
    block_rows_ = round_up(
        std::min({by_strips_ ? max_block_rows : fitting, balanced, max_block_rows}), tile_rows_);
  }

  /// Returns the number of blocks that `rows` rows are cut into.
  [[nodiscard]] int64_t blocks(int64_t rows) const {
    return even_out(ceil_div(rows, block_rows_), batches_);
  }

  /// Returns the rows of block `index`. Blocks are made of whole register tiles, unless they are
  /// few and the panel has a kernel for each height: equal sizes then matter more.
  [[nodiscard]] Range block(int64_t rows, int64_t index) const {
    const int64_t count = blocks(rows);
    if (count <= 8 && tile_rows_ == tile_rows) return share(rows, count, index);
    const Range tiles = share(ceil_div(rows, tile_rows_), count, index);
    return {tiles.begin * tile_rows_, std::min(tiles.end * tile_rows_, rows)};
  }

  struct Tile {
    int64_t block;
    Range strips;
  };

  [[nodiscard]] int64_t tiles(int64_t blocks) const { return blocks * batches_; }

  /// Returns tile `index`. Consecutive tiles share a part of the larger operand, so that only the
  /// smaller is read again.
  [[nodiscard]] Tile tile(int64_t blocks, int64_t index) const {
    const int64_t first = (by_strips_ ? index / blocks : index % batches_) * strips_per_tile_;
    return {by_strips_ ? index % blocks : index / batches_,
            {first, std::min(first + strips_per_tile_, strips_)}};
  }

  /// Returns what to prefetch during `tile`. Weights that stay in L2 need no help after the first
  /// block, so then each strip fetches its part of A's next block, taking that to follow this one
  /// in memory.
  [[nodiscard]] Upcoming upcoming(const Tile& tile, const Product& product) const {
    if (!b_stays_ || tile.block == 0) return {};
    const int64_t first = product.a.offsets[0];
    const int64_t last = product.a.offsets[product.rows - 1];
    const int64_t floats = a_stays_ || last < first ? 0 : (last - first) / strips_;
    return {product.a.base, last + tile.strips.begin * floats, floats};
  }

 private:
  static int64_t register_tile_rows(const PackedLayout& layout) {
    if (layout.kernels->slice_words > 1) return 2 * layout.kernels->slice_words;
    return layout.widest_strip() < layout.panel_columns ? narrow_tile_rows : tile_rows;
  }

  int64_t strips_ = 1;
  int64_t strips_per_tile_ = 1;
  int64_t batches_ = 1;
  int64_t tile_rows_ = 1;
  bool by_strips_ = false;
  bool b_stays_ = false;
  bool a_stays_ = false;
  int64_t block_rows_ = 1;
};

}  // namespace sennit::detail
