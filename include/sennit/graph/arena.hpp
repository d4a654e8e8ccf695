#pragma once

// Places blocks in an arena, so that none that meet share a byte.

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// For each of some things, a list of others.
using Lists = std::vector<std::vector<std::size_t>>;

/// From one step to another, in their serial order.
struct Lifetime {
  int64_t bytes;
  std::size_t first;
  std::size_t last;
  int64_t offset = -1;
};

/// The most that is alive at once, which no arena can go below.
inline int64_t most_live_bytes(const std::vector<Lifetime>& all) {
  std::map<std::size_t, int64_t> changes;
  for (const Lifetime& one : all) {
    changes[one.first] += one.bytes;
    changes[one.last + 1] -= one.bytes;
  }
  int64_t now = 0;
  int64_t most = 0;
  for (const auto& [step, change] : changes) most = std::max(most, now += change);
  return most;
}

/// Sets the offsets in this order, each in the tightest gap among those that it meets, and gives
/// the arena's size.
inline int64_t place_in_gaps(std::vector<Lifetime>& all, std::span<const std::size_t> order,
                             Lists meets) {
  for (Lifetime& one : all) one.offset = -1;
  int64_t arena = 0;
  for (const std::size_t i : order) {
    std::erase_if(meets[i], [&](std::size_t other) { return all[other].offset < 0; });
    std::ranges::sort(meets[i], {}, [&](std::size_t other) { return all[other].offset; });
    int64_t end = 0;
    int64_t tightest = INT64_MAX;
    for (const std::size_t other : meets[i]) {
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

/// The best of three orders: the largest first, which is usually perfect; the longest-lived first;
/// and by birth, which they must come in. Each is tried again with the blocks that lay too high in
/// front. False if so many meet that this would not take linear time. `meets` may list more that
/// do, beside those whose lifetimes overlap.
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
  std::vector<std::size_t> by_birth(all.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::vector by_size = by_birth;
  std::ranges::stable_sort(by_size, std::greater{}, [&](std::size_t i) { return all[i].bytes; });
  std::vector by_life = by_size;
  std::ranges::stable_sort(by_life, std::greater{},
                           [&](std::size_t i) { return all[i].last - all[i].first; });
  int64_t smallest = INT64_MAX;
  std::vector<Lifetime> trial = all;
  const int64_t enough = most_live_bytes(all) + most_live_bytes(all) / 32;
  for (int round = 0; round < 8; ++round) {
    for (auto* order : {&by_size, &by_life, &by_birth}) {
      const int64_t arena = place_in_gaps(trial, *order, meets);
      if (arena < smallest) all = trial;
      if (arena <= enough) return true;
      smallest = std::min(smallest, arena);
      std::ranges::stable_partition(
          *order, [&](std::size_t i) { return trial[i].offset + trial[i].bytes > enough; });
    }
  }
  return true;
}

/// Each takes the place of a dead one of its size, or a new one.
inline void place_in_turn(std::vector<Lifetime>& all) {
  std::map<int64_t, std::multimap<std::size_t, int64_t>> by_size;
  int64_t end = 0;
  for (Lifetime& one : all) {
    auto& places = by_size[one.bytes];
    const bool reuses = !places.empty() && places.begin()->first < one.first;
    one.offset =
        reuses ? places.extract(places.begin()).mapped() : std::exchange(end, end + one.bytes);
    places.emplace(one.last, one.offset);
  }
}

inline int64_t arena_bytes_of(const std::vector<Lifetime>& all) {
  int64_t end = 0;
  for (const Lifetime& one : all) end = std::max(end, one.offset + one.bytes);
  return end;
}

}  // namespace sennit::detail
