#pragma once

// Puts one step in the place of its decomposition, where a rule has offered both.

#include <algorithm>
#include <cstddef>
#include <vector>

#include <sennit/plan/program.hpp>

namespace sennit::detail {

/// Lets each of `Program::fused_steps` that `is_wanted` give its output, unless a gradient or
/// another output needs one of the decomposition's inner values. The decomposition's steps are then
/// dead, and remain to be removed.
inline void use_fused_steps(Program& program, bool (*is_wanted)(const Step& fused)) {
  std::vector<bool> is_needed(program.slots.size());
  const auto needed = [&](Id id) -> bool { return is_needed[id]; };
  for (const Id id : program.outputs) is_needed[id] = true;
  for (std::size_t index = program.steps.size(); index-- > 0;) {
    Step& step = program.steps[index];
    if (std::none_of(step.outputs.begin(), step.outputs.end(), needed)) continue;
    const Id output = step.outputs[0];
    if (const auto found = program.fused_steps.find(output); found != program.fused_steps.end()) {
      bool stays = program.slots[output].constant != nullptr || !is_wanted(found->second.step);
      for (Id id = found->second.first_inner; id < output; ++id) stays = stays || needed(id);
      if (!stays) step = found->second.step;
    }
    for (const Id id : step.inputs) {
      if (id != no_id) is_needed[id] = true;
    }
  }
}

}  // namespace sennit::detail
