#pragma once

// Removes the steps whose results do not change from run to run, and those that nothing reads.

#include <vector>

#include <sennit/plan/program.hpp>
#include <sennit/plan/views.hpp>

namespace sennit::detail {

/// Removes the steps whose outputs nothing reads.
inline void remove_dead_steps(Program& program) {
  std::vector<std::size_t> readers = program.count_readers();
  for (std::size_t index = program.steps.size(); index-- > 0;) {
    Step& step = program.steps[index];
    bool is_read = false;
    for (const Id id : step.outputs) is_read = is_read || readers[id] > 0;
    if (is_read) continue;
    step.outputs.clear();
    for (const Id id : step.inputs) {
      if (id != no_id) --readers[id];
    }
  }
  program.erase_removed_steps();
}

/// Removes the steps on constants, so that their results are stored with the plan. A broadcast
/// stays a view of its few values, unless a kernel packs it. Results that a run reads are computed
/// here, all in one go; weights wait until they are packed.
///
/// If `all` is false, only those go that must: impure steps that have decided a shape.
inline void fold_constants(Program& program, bool all) {
  enum class Use { none, read, packed };
  std::vector<Use> uses(program.slots.size(), Use::none);
  std::vector<Constant*> wanted;
  for (const Id id : program.outputs) uses[id] = Use::read;
  for (std::size_t index = program.steps.size(); index-- > 0;) {
    Step& step = program.steps[index];
    const bool is_constant = program.slots[step.outputs[0]].constant != nullptr;
    const bool stays_a_view = step.is<Broadcast>() && uses[step.outputs[0]] == Use::read;
    if (is_constant && !stays_a_view && (all || !step.primitive->is_pure())) {
      for (const Id id : std::exchange(step.outputs, {})) {
        if (uses[id] == Use::read) wanted.push_back(program.slots[id].constant);
      }
      continue;
    }
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != no_id && uses[step.inputs[i]] != Use::packed)
        uses[step.inputs[i]] = step.primitive->packs(i) ? Use::packed : Use::read;
    }
  }
  program.erase_removed_steps();
  program.store->compute(wanted);
}

}  // namespace sennit::detail
