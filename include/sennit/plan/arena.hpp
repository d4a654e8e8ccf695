#pragma once

// Places blocks of memory in an arena, so that no two blocks that conflict share a byte. Two blocks
// conflict, or "meet", if they may be live at the same time.

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/sizes.hpp>
#include <sennit/core/sort_indices.hpp>
#include <sennit/core/tensor.hpp>

namespace sennit::detail {

/// Adjacency lists: for each step or block, the indices of some others.
using Lists = std::vector<std::vector<std::size_t>>;

/// A block of memory that is live from step `first` to step `last`, inclusive, in serial order.
struct Lifetime {
  int64_t bytes;
  std::size_t first;
  std::size_t last;
  int64_t offset = -1;
};

/// Returns the most bytes that are live at once, which is a lower bound on the arena's size.
inline int64_t most_live_bytes(const std::vector<Lifetime>& all) {
  Shape changes;
  for (const Lifetime& one : all) {
    changes.resize(std::max(changes.size(), one.last + 2));
    changes[one.first] += one.bytes;
    changes[one.last + 1] -= one.bytes;
  }
  int64_t now = 0;
  int64_t most = 0;
  for (const int64_t change : changes) {
    now += change;
    most = std::max(most, now);
  }
  return most;
}

/// Sets the blocks' offsets in the given order, each in the tightest gap between the placed blocks
/// that it conflicts with (best fit). `meets` lists each block's conflicts. Returns the arena's
/// size.
inline int64_t place_in_gaps(std::vector<Lifetime>& all, std::span<const std::size_t> order,
                             const Lists& meets) {
  for (Lifetime& one : all) one.offset = -1;
  int64_t arena = 0;
  std::vector<std::size_t> placed;
  for (const std::size_t i : order) {
    placed.clear();
    for (const std::size_t other : meets[i]) {
      if (all[other].offset >= 0) placed.push_back(other);
    }
    sort_indices(placed, [&](std::size_t other) { return all[other].offset; });
    int64_t end = 0;
    int64_t tightest = INT64_MAX;
    for (const std::size_t other : placed) {
      if (const int64_t gap = all[other].offset - end; gap >= all[i].bytes && gap < tightest) {
        tightest = gap;
        all[i].offset = end;
      }
      end = std::max(end, all[other].offset + all[other].bytes);
    }
    if (all[i].offset < 0) all[i].offset = end;
    arena = std::max(arena, all[i].offset + all[i].bytes);
  }
  return arena;
}

/// Sets the blocks' offsets by the best of three orders: the largest first, which is usually
/// perfect; the longest-lived first; and by first use, by which `all` must be sorted. Each order is
/// tried again with the blocks that lay too high moved to its front. `meets` may list further
/// conflicts, beside those of overlapping lifetimes. Returns false, and places nothing, if there
/// are too many conflicts to handle in linear time.
inline bool place_tightly(std::vector<Lifetime>& all, Lists meets = {}) {
  meets.resize(all.size());
  std::vector<std::size_t> alive;
  std::size_t budget = 64 * all.size() + 1'000'000;
  for (std::size_t i = 0; i < all.size(); ++i) {
    std::erase_if(alive, [&](std::size_t other) { return all[other].last < all[i].first; });
    if (alive.size() > budget) return false;
    budget -= alive.size();
    meets[i].insert(meets[i].end(), alive.begin(), alive.end());
    for (const std::size_t other : alive) meets[other].push_back(i);
    alive.push_back(i);
  }
  std::vector<std::size_t> by_birth = indices_below(all.size());
  std::vector by_size = by_birth;
  sort_indices(by_size, [&](std::size_t i) { return -all[i].bytes; });
  std::vector by_life = by_size;
  sort_indices(by_life,
               [&](std::size_t i) { return -static_cast<int64_t>(all[i].last - all[i].first); });
  int64_t smallest = INT64_MAX;
  std::vector<Lifetime> trial = all;
  const int64_t enough = most_live_bytes(all) + most_live_bytes(all) / 32;
  for (int round = 0; round < 8; ++round) {
    for (auto* order : {&by_size, &by_life, &by_birth}) {
      const int64_t arena = place_in_gaps(trial, *order, meets);
      if (arena < smallest) all = trial;
      if (arena <= enough) return true;
      smallest = std::min(smallest, arena);
      sort_indices(*order,
                   [&](std::size_t i) { return trial[i].offset + trial[i].bytes <= enough; });
    }
  }
  return true;
}

/// The fast fallback for `place_tightly`: each block takes the place of a dead block of the same
/// size, or else a new place at the arena's end.
inline void place_in_turn(std::vector<Lifetime>& all) {
  // Blocks of one size take turns in a queue of places, in which the first to be free is ahead.
  std::vector<std::size_t> births = indices_below(all.size());
  std::vector<std::size_t> deaths = births;
  sort_indices(deaths, [&](std::size_t i) { return all[i].last; });
  for (auto* order : {&births, &deaths})
    sort_indices(*order, [&](std::size_t i) { return all[i].bytes; });
  int64_t end = 0;
  std::size_t freed = 0;
  for (const std::size_t i : births) {
    Lifetime& one = all[i];
    while (all[deaths[freed]].bytes < one.bytes) ++freed;
    const bool reuses = all[deaths[freed]].last < one.first;
    one.offset = reuses ? all[deaths[freed++]].offset : std::exchange(end, end + one.bytes);
  }
}

inline int64_t arena_bytes_of(const std::vector<Lifetime>& all) {
  int64_t end = 0;
  for (const Lifetime& one : all) end = std::max(end, one.offset + one.bytes);
  return end;
}

}  // namespace sennit::detail
