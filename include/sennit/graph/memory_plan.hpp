#pragma once

// Puts all values that the steps of one device make into one arena.
//
// Lifetimes in the serial order do not make sharing safe in any other. So a block's writers also
// wait for all users of the blocks that lay there before it. That alone would chain independent
// branches together, so where steps may run side by side, only blocks share memory whose steps
// already are in order.

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/graph/arena.hpp>
#include <sennit/graph/layout.hpp>
#include <sennit/graph/step_order.hpp>

namespace sennit::detail {

class MemoryPlan {
 public:
  struct Settings {
    bool on_device;
    bool reuse;         ///< Without it, no two values share a byte.
    bool side_by_side;  ///< Only a wish: every order that `waits` allows is safe.
  };

  /// `waits` has the steps that each step reads from, and gets those that it must wait for besides.
  MemoryPlan(const Program& program, const Layout& layout, const Settings& settings, Lists& waits)
      : blocks_(program.slots.size(), no_id) {
    if (settings.side_by_side && waits.size() <= Ancestry::most_steps) ancestry_.emplace(waits);
    find_blocks(program, layout, settings, waits);
    if (!place_tightly(lifetimes_)) place_in_turn(lifetimes_);
    if (ancestry_) keep_branches_apart(*ancestry_);
    ancestry_.reset();
    wait_for_earlier_blocks(waits);
  }

  /// Of an owner; negative if it is not in the arena.
  [[nodiscard]] int64_t offset(Id owner) const {
    return blocks_[owner] != no_id ? lifetimes_[blocks_[owner]].offset : -1;
  }

  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_of(lifetimes_); }
  [[nodiscard]] int64_t live_bytes() const { return most_live_bytes(lifetimes_); }

 private:
  void find_blocks(const Program& program, const Layout& layout, const Settings& settings,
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
      for (const Id id : step.is_view() ? std::vector<Id>{} : step.outputs) {
        const Id owner = layout.owners[id];
        if (is_outside[owner] || program.slots[id].on_device != settings.on_device) continue;
        std::size_t& block = blocks_[owner];
        const bool overwrites = owner == id && id == step.outputs[0] && block == no_id &&
                                (block = overwritten_block(program, layout, index)) != no_id;
        if (overwrites) append(waits[index], std::exchange(users_[block], {}));
        if (block == no_id) {
          block = lifetimes_.size();
          lifetimes_.push_back(
              {round_up(program.slots[owner].bytes(), cache_line_bytes), index, index});
          users_.emplace_back();
          writers_.emplace_back();
        }
        lifetimes_[block].last = last_use[owner];
        if (!overwrites) writers_[block].push_back(index);
        users_[block].push_back(index);
      }
      for (const Id id : step.inputs) {
        if (id != no_id && blocks_[layout.owners[id]] != no_id)
          users_[blocks_[layout.owners[id]]].push_back(index);
      }
    }
  }

  /// That of an input which dies at this step, and of which each value is read just before the same
  /// place is written.
  [[nodiscard]] std::size_t overwritten_block(const Program& program, const Layout& layout,
                                              std::size_t index) const {
    const Step& step = program.steps[index];
    const Slot& result = program.slots[step.outputs[0]];
    const bool is_layer = step.is<Convolution>() || step.is<MatrixProduct>();
    const bool in_place = is_layer || step.is<Map>() || step.is<SoftmaxLoss>();
    for (std::size_t i = is_layer ? 2 : 0; in_place && i < step.inputs.size(); ++i) {
      const Id id = step.inputs[i];
      const Id owner = layout.owners[id];
      const std::size_t block = blocks_[owner];
      if (block == no_id || lifetimes_[block].last != index || !(result == program.slots[id]) ||
          program.slots[owner].bytes() != result.bytes() ||
          !same_strides(result.shape, layout.places[id].strides,
                        layout.places[step.outputs[0]].strides)) {
        continue;
      }
      if (ancestry_ && !ancestry_->after_all(users_[block])[index]) continue;
      const auto sharers =
          std::ranges::count(step.inputs, owner, [&](Id other) { return layout.owners[other]; });
      if (sharers == (is_layer ? 1 : std::ranges::count(step.inputs, id))) return block;
    }
    return no_id;
  }

  /// Unless that would take more than linear time, or far more memory.
  void keep_branches_apart(const Ancestry& ancestry) {
    Lists meets(lifetimes_.size());
    std::size_t pairs = 0;
    for (std::size_t a = 0; a < meets.size(); ++a) {
      const Ancestry::Set later = ancestry.after_all(users_[a]);
      for (std::size_t b = a + 1; b < meets.size(); ++b) {
        if (lifetimes_[b].first <= lifetimes_[a].last ||
            std::ranges::all_of(writers_[b], [&](std::size_t step) { return later[step]; }))
          continue;
        if (++pairs > 100'000) return;
        meets[a].push_back(b);
        meets[b].push_back(a);
      }
    }
    std::vector<Lifetime> apart = lifetimes_;
    if (pairs > 0 && place_tightly(apart, std::move(meets)) &&
        arena_bytes_of(apart) <= 2 * arena_bytes() + (64 << 20))
      lifetimes_ = std::move(apart);
  }

  void wait_for_earlier_blocks(Lists& waits) const {
    std::map<int64_t, std::size_t> last_at{{0, no_id}};  // from each offset to the next
    const auto cut = [&](int64_t offset) {
      return last_at.emplace(offset, std::prev(last_at.upper_bound(offset))->second).first;
    };
    for (std::size_t block = 0; block < lifetimes_.size(); ++block) {
      const Lifetime& one = lifetimes_[block];
      if (one.bytes == 0) continue;
      const auto end = cut(one.offset + one.bytes);
      for (auto part = cut(one.offset); part != end; part = last_at.erase(part)) {
        if (part->second == no_id) continue;
        for (const std::size_t writer : writers_[block])
          append(waits[writer], users_[part->second]);
      }
      last_at[one.offset] = block;
    }
  }

  std::optional<Ancestry> ancestry_;  ///< While it plans for steps side by side.
  std::vector<std::size_t> blocks_;   ///< Of each owner.
  std::vector<Lifetime> lifetimes_;
  Lists users_;    ///< Of each block: all others come before one of these.
  Lists writers_;  ///< All its users come after one of these.
};

}  // namespace sennit::detail
