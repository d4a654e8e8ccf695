#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/plan/arena.hpp>
#include <sennit/plan/extent.hpp>

namespace sennit::detail {

/// Which of an arena's blocks lie above which, whatever their sizes. The offsets at which blocks
/// start or end are numbered from the bottom up, and called *boundaries*.
struct ArenaOrder {
  struct Block {
    Extent bytes;
    std::size_t start = 0;
    std::size_t end = 0;
    Lifetime life;
  };

  std::vector<Block> blocks{};
  std::vector<std::size_t> by_end{};  ///< The blocks in the order of their ends.
  std::size_t boundaries = 1;

  /// Gives each boundary the lowest offset that keeps the order and leaves each block its room, for
  /// the formulas' `values`. Returns the arena's size.
  int64_t stretch(std::span<const int64_t> values, std::span<int64_t> offsets) const {
    std::size_t next = 0;
    int64_t top = 0;
    for (std::size_t boundary = 0; boundary < boundaries; ++boundary) {
      offsets[boundary] = top;  // where an empty block starts
      for (; next < by_end.size() && blocks[by_end[next]].end == boundary; ++next) {
        const Block& block = blocks[by_end[next]];
        top = std::max(top,
                       offsets[block.start] + round_up(block.bytes.in(values), cache_line_bytes));
      }
      offsets[boundary] = top;
    }
    return top;
  }

  /// Returns the most bytes that are live at once in serial order, for the formulas' `values`.
  [[nodiscard]] int64_t live_bytes(std::span<const int64_t> values) const {
    std::vector<Lifetime> all;
    for (const Block& block : blocks) {
      all.push_back(block.life);
      all.back().bytes = round_up(block.bytes.in(values), cache_line_bytes);
    }
    return most_live_bytes(all);
  }
};

/// Returns the order of blocks that have been placed. `sizes` has the formulas of their bytes.
inline ArenaOrder order_of_blocks(const std::vector<Lifetime>& placed, const Extents& sizes) {
  ArenaOrder order;
  for (std::size_t i = 0; i < placed.size(); ++i)
    order.blocks.push_back({sizes[i], 0, 0, placed[i]});
  // Edge 2 i is the start of block i, and edge 2 i + 1 is its end.
  const auto offset_of = [&](std::size_t edge) {
    return placed[edge / 2].offset + (edge % 2 == 1 ? placed[edge / 2].bytes : 0);
  };
  std::vector<std::size_t> edges = indices_below(2 * placed.size());
  sort_indices(edges, offset_of);
  int64_t offset = 0;
  for (const std::size_t edge : edges) {
    if (std::exchange(offset, offset_of(edge)) != offset_of(edge)) ++order.boundaries;
    ArenaOrder::Block& block = order.blocks[edge / 2];
    (edge % 2 == 1 ? block.end : block.start) = order.boundaries - 1;
    if (edge % 2 == 1) order.by_end.push_back(edge / 2);
  }
  return order;
}

}  // namespace sennit::detail
