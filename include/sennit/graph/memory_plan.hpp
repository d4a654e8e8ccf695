#pragma once

// Puts all values that steps make into one arena, for steps that run in their order.

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/graph/layout.hpp>

namespace sennit::detail {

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
                             std::vector<std::vector<std::size_t>> meets) {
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
/// front. False if so many meet that this would not take linear time.
inline bool place_tightly(std::vector<Lifetime>& all) {
  std::vector<std::vector<std::size_t>> meets(all.size());
  std::vector<std::size_t> alive;
  std::size_t budget = 64 * all.size() + 1'000'000;
  for (std::size_t i = 0; i < all.size(); ++i) {
    std::erase_if(alive, [&](std::size_t other) { return all[other].last < all[i].first; });
    if (alive.size() > budget) return false;
    budget -= alive.size();
    meets[i] = alive;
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

class MemoryPlan {
 public:
  /// Without `reuse`, no two values share a byte.
  MemoryPlan(const Program& program, const Layout& layout, bool reuse)
      : blocks_(program.slots.size(), no_id) {
    std::vector<bool> is_outside(program.slots.size());
    for (const Id id : program.outputs) is_outside[layout.owners[id]] = true;
    std::vector<std::size_t> last_use(program.slots.size());
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
      for (const auto* ids : {&program.steps[index].inputs, &program.steps[index].outputs}) {
        for (const Id id : *ids) {
          if (id != no_id) last_use[layout.owners[id]] = reuse ? index : program.steps.size();
        }
      }
    }
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
      const Step& step = program.steps[index];
      for (const Id id : step.outputs) {
        const Id owner = layout.owners[id];
        if (step.is_view() || is_outside[owner] || blocks_[owner] != no_id) continue;
        std::size_t& block = blocks_[owner];
        if (owner == id) block = overwritten_block(program, layout, index);
        if (block == no_id) {
          block = lifetimes_.size();
          lifetimes_.push_back(
              {round_up(program.slots[owner].bytes(), cache_line_bytes), index, index});
        }
        lifetimes_[block].last = last_use[owner];
      }
    }
    if (!place_tightly(lifetimes_)) place_in_turn(lifetimes_);
  }

  /// Of an owner; negative if it is not in the arena.
  [[nodiscard]] int64_t offset(Id owner) const {
    return blocks_[owner] != no_id ? lifetimes_[blocks_[owner]].offset : -1;
  }

  [[nodiscard]] int64_t arena_bytes() const {
    int64_t end = 0;
    for (const Lifetime& one : lifetimes_) end = std::max(end, one.offset + one.bytes);
    return end;
  }

  [[nodiscard]] int64_t live_bytes() const { return most_live_bytes(lifetimes_); }

 private:
  /// That of an input which dies at this step, and of which each value is read just before the same
  /// place is written.
  [[nodiscard]] std::size_t overwritten_block(const Program& program, const Layout& layout,
                                              std::size_t index) const {
    const Step& step = program.steps[index];
    const Slot& result = program.slots[step.outputs[0]];
    const bool is_layer = step.is<Convolution>() || step.is<MatrixProduct>();
    for (std::size_t i = is_layer ? 2 : 0; (is_layer || step.is<Map>()) && i < step.inputs.size();
         ++i) {
      const Id id = step.inputs[i];
      const Id owner = layout.owners[id];
      const std::size_t block = blocks_[owner];
      if (block == no_id || lifetimes_[block].last != index || !(result == program.slots[id]) ||
          program.slots[owner].bytes() != result.bytes() ||
          !same_strides(result.shape, layout.places[id].strides,
                        layout.places[step.outputs[0]].strides)) {
        continue;
      }
      const auto sharers =
          std::ranges::count(step.inputs, owner, [&](Id other) { return layout.owners[other]; });
      if (sharers == (is_layer ? 1 : std::ranges::count(step.inputs, id))) return block;
    }
    return no_id;
  }

  std::vector<std::size_t> blocks_;  ///< Of each owner.
  std::vector<Lifetime> lifetimes_;
};

}  // namespace sennit::detail
