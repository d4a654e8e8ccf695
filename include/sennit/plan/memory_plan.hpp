#pragma once

// Gives every intermediate value of one device an offset in one buffer, the *arena*.
//
// The problem. Values that are not needed at the same time should share memory. But "the same time"
// depends on the order of the steps, and an executor may run them in any order that their
// dependencies allow, or in parallel. Sharing must be safe in all those orders, and should not
// force independent branches to run one after the other.
//
// The algorithm.
//
// 1. `find_blocks` gives a *block* to each slot that owns memory (see plan/layout.hpp), apart from
//    inputs, constants and outputs. The block lives from its first write to its last use, through
//    any view, in the serial order. A step that can work in place takes over the block of an input
//    that dies there.
// 2. `place_tightly` (plan/arena.hpp) picks offsets so that blocks whose lifetimes overlap share
//    no byte. If that would take too long, `place_in_turn` does it.
// 3. If steps may run in parallel, `keep_branches_apart` places the blocks again, and now lets two
//    share memory only if the data flow already orders their steps. It may give up.
// 4. `wait_for_earlier_blocks` adds the dependencies that make the sharing safe.
// 5. The offsets are kept only as an order, an `ArenaOrder`. Other shapes stretch the arena: each
//    block grows or shrinks, and pushes those above it up. Blocks that shared no byte then still
//    share none, so the same dependencies keep the sharing safe.
//
// The invariants. Safety rests on steps 1, 2, 4 and 5; step 3 is only for speed.
//
// - Blocks that share a byte have disjoint lifetimes in the serial order.
// - Each writer of a block waits for all users of the blocks that last lay in its bytes. Those
//   waited for the blocks before them in turn, so older blocks need no dependency of their own.
// - A step that overwrites its input waits for all earlier users of that block.
// - Each added dependency is on an earlier step, so the serial order stays valid.
//
// An example. Take the steps 0: a = f(x), 1: b = g(a), 2: c = h(x) and 3: y = b + c, where g cannot
// work in place. The block a lives for steps 0 to 1, and c for 2 to 3. A serial plan may put c
// where a was, and step 2 then waits for steps 0 and 1, though it reads nothing of theirs. A
// parallel plan gives c memory of its own, so that step 2 can run beside them.

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/plan/arena.hpp>
#include <sennit/plan/arena_order.hpp>
#include <sennit/plan/layout.hpp>
#include <sennit/plan/step_order.hpp>

namespace sennit::detail {

struct MemorySettings {
  bool on_device;
  bool reuse;  ///< If false, no two values share a byte.
  /// Plan for parallel steps. Only a hint: every order that the dependencies allow is safe.
  bool side_by_side;
};

struct MemoryPlan {
  ArenaOrder arena;
  /// For each slot that owns memory in the arena, the boundary at which it starts, or else `no_id`.
  std::vector<std::size_t> starts;
};

class MemoryPass {
 public:
  MemoryPlan run(const Program& program, const Layout& layout, const MemorySettings& settings,
                 Lists& waits) {
    blocks_.assign(program.slots.size(), no_id);
    if (settings.side_by_side && waits.size() <= Ancestry::most_steps) ancestry_.emplace(waits);
    find_blocks(program, layout, settings, waits);
    if (!place_tightly(lifetimes_)) place_in_turn(lifetimes_);
    if (ancestry_) keep_branches_apart(*ancestry_);
    MemoryPlan plan{order_of_blocks(lifetimes_, sizes_), blocks_};
    wait_for_earlier_blocks(plan.arena, waits);
    for (std::size_t& start : plan.starts) {
      if (start != no_id) start = plan.arena.blocks[start].start;
    }
    return plan;
  }

 private:
  void find_blocks(const Program& program, const Layout& layout, const MemorySettings& settings,
                   Lists& waits) {
    std::vector<bool> is_outside(program.slots.size());
    for (const Id id : program.outputs) is_outside[layout.owners[id]] = true;
    std::vector<std::size_t> last_use(program.slots.size());
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
      for (const auto* ids : {&program.steps[index].inputs, &program.steps[index].outputs}) {
        for (const Id id : *ids) {
          if (id != no_id)
            last_use[layout.owners[id]] = settings.reuse ? index : program.steps.size();
        }
      }
    }
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
      const Step& step = program.steps[index];
      for (const Id id : step.outputs) {
        const Id owner = layout.owners[id];
        if (step.is_view() || is_outside[owner] ||
            program.slots[id].on_device != settings.on_device)
          continue;
        std::size_t& block = blocks_[owner];
        const std::size_t taken = owner == id && id == step.outputs[0] && block == no_id
                                      ? overwritten_block(program, layout, index)
                                      : no_id;
        if (taken != no_id) {
          block = taken;
          append(waits[index], std::exchange(users_[block], {}));
        } else {
          if (block == no_id) block = add_block(program.slots[owner].bytes(), index);
          writers_[block].push_back(index);
        }
        lifetimes_[block].last = last_use[owner];
        users_[block].push_back(index);
      }
      for (const Id id : step.inputs) {
        if (id != no_id && blocks_[layout.owners[id]] != no_id)
          users_[blocks_[layout.owners[id]]].push_back(index);
      }
    }
  }

  std::size_t add_block(Extent bytes, std::size_t step) {
    sizes_.push_back(bytes);
    lifetimes_.push_back({round_up(bytes.current(), cache_line_bytes), step, step});
    users_.emplace_back();
    writers_.emplace_back();
    return lifetimes_.size() - 1;
  }

  /// Returns the block that step `index` can overwrite with its result, or `no_id`. It is the block
  /// of an input that dies at this step, and that the primitive allows to be overwritten.
  [[nodiscard]] std::size_t overwritten_block(const Program& program, const Layout& layout,
                                              std::size_t index) const {
    const Step& step = program.steps[index];
    const Slot& result = program.slots[step.outputs[0]];
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const Id id = step.inputs[i];
      if (id == no_id || !step.primitive->may_overwrite(i)) continue;
      const Id owner = layout.owners[id];
      const std::size_t block = blocks_[owner];
      if (block == no_id || lifetimes_[block].last != index) continue;
      if (ancestry_ && !ancestry_->after_all(users_[block])[index]) continue;
      // Another view of the same memory among the inputs could be read after it is overwritten.
      bool is_shared = false;
      for (std::size_t j = 0; j < step.inputs.size(); ++j) {
        const Id other = step.inputs[j];
        is_shared = is_shared || (other != no_id && layout.owners[other] == owner &&
                                  (other != id || !step.primitive->may_overwrite(j)));
      }
      if (!is_shared && result.type == program.slots[id].type &&
          may_assume_equal(result.shape, program.slots[id].shape) &&
          may_assume_equal(program.slots[owner].bytes(), result.bytes()) &&
          same_strides(result.shape, layout.places[id].strides,
                       layout.places[step.outputs[0]].strides))
        return block;
    }
    return no_id;
  }

  /// Gives parallel branches separate memory. Gives up past 100,000 pairs of blocks to separate, or
  /// if the arena would grow past twice its size plus 64 MiB.
  void keep_branches_apart(const Ancestry& ancestry) {
    Lists meets(lifetimes_.size());
    std::size_t pairs = 0;
    for (std::size_t a = 0; a < meets.size(); ++a) {
      const Ancestry::Set later = ancestry.after_all(users_[a]);
      for (std::size_t b = a + 1; b < meets.size(); ++b) {
        bool is_ordered = true;
        for (const std::size_t step : writers_[b]) is_ordered = is_ordered && later[step];
        if (is_ordered || lifetimes_[b].first <= lifetimes_[a].last) continue;
        if (++pairs > 100'000) return;
        meets[a].push_back(b);
        meets[b].push_back(a);
      }
    }
    std::vector<Lifetime> apart = lifetimes_;
    if (pairs > 0 && place_tightly(apart, std::move(meets)) &&
        arena_bytes_of(apart) <= 2 * arena_bytes_of(lifetimes_) + (64 << 20))
      lifetimes_ = std::move(apart);
  }

  /// Makes the writers of each block wait for all users of the blocks that last lay in its bytes.
  void wait_for_earlier_blocks(const ArenaOrder& arena, Lists& waits) const {
    // The latest block to lie between each of these boundaries and the next.
    std::map<std::size_t, std::size_t> last_at{{0, no_id}};
    const auto cut = [&](std::size_t boundary) {
      return last_at.try_emplace(boundary, std::prev(last_at.upper_bound(boundary))->second).first;
    };
    for (std::size_t block = 0; block < lifetimes_.size(); ++block) {
      if (lifetimes_[block].bytes == 0) continue;
      const auto end = cut(arena.blocks[block].end);
      for (auto part = cut(arena.blocks[block].start); part != end; part = last_at.erase(part)) {
        if (part->second == no_id) continue;
        for (const std::size_t writer : writers_[block])
          append(waits[writer], users_[part->second]);
      }
      last_at.try_emplace(arena.blocks[block].start, block);
    }
  }

  /// Set only when planning for parallel steps.
  std::optional<Ancestry> ancestry_;
  std::vector<std::size_t> blocks_;  ///< The block of each slot that owns arena memory, or `no_id`.
  std::vector<Lifetime> lifetimes_;
  Extents sizes_;  ///< Each block's bytes, before they are rounded up.
  /// For each block, the steps that use it. Users before an in-place write are left out, since that
  /// write waits for them.
  Lists users_;
  /// For each block, the steps that first write its parts. Every other user comes after one of
  /// them.
  Lists writers_;
};

/// On entry `waits` lists the producers of each step's inputs. The dependencies that the reuse of
/// memory needs are added to it.
inline MemoryPlan plan_memory(const Program& program, const Layout& layout,
                              const MemorySettings& settings, Lists& waits) {
  return MemoryPass{}.run(program, layout, settings, waits);
}

}  // namespace sennit::detail
