#pragma once

// Which device makes each value, and in which stage.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include <sennit/core/sort_indices.hpp>
#include <sennit/plan/copies.hpp>

namespace sennit::detail {

/// Puts the steps for which `suits` holds on the device, and adds a `Transfer` for each value that
/// the other side reads. Views stay with their tensors. Outputs end on the host, except for the
/// last `Program::device_outputs`.
inline void place_steps(Program& program, const std::function<bool(const Step&)>& suits) {
  std::vector<Id> twins(program.slots.size(), no_id);
  const auto twin_of = [&](Id id) {
    Slot twin = program.slots[id];
    twin.on_device = !twin.on_device;
    return program.add(std::move(twin));
  };
  program.number_steps();
  const std::vector<Step> steps = std::exchange(program.steps, {});
  const auto on = [&](bool device, Id id, const GraphNode* origin) {
    if (id == no_id || program.slots[id].on_device == device) return id;
    if (twins[id] != no_id) return twins[id];
    const Id twin = twin_of(id);
    twins[id] = twin;
    if (program.slots[id].is_stored()) return twin;
    const std::size_t producer = program.slots[id].step;
    if (producer != no_id && steps[producer].is_view() &&
        program.slots[steps[producer].inputs[0]].is_stored()) {
      Step view = steps[producer];
      view.inputs[0] = twin_of(view.inputs[0]);
      view.outputs[0] = twin;
      program.add(std::move(view));
    } else {
      program.add(Step{Transfer{}, {id}, {twin}, origin});
    }
    return twin;
  };
  for (Step step : steps) {
    const bool device = step.is_view() ? program.slots[step.inputs[0]].on_device : suits(step);
    for (Id& id : step.inputs) id = on(device, id, step.origin);
    for (const Id id : step.outputs) program.slots[id].on_device = device;
    program.add(std::move(step));
  }
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    Id& id = program.outputs[i];
    id = on(i + program.device_outputs >= program.outputs.size(), id, nullptr);
  }
}

/// Returns a step's stage. It must be at least `earliest`, the latest stage that produces one of
/// the step's inputs.
using StageRule = std::function<std::size_t(const Program&, const Step&, std::size_t earliest)>;

/// A `StageRule` that alternates between host and device as seldom as possible. The device's
/// kernels get the odd stages; the host's kernels and the transfers get the even ones.
inline std::size_t by_turns(const Program& program, const Step& step, std::size_t earliest) {
  const bool is_odd = program.slots[step.outputs[0]].on_device && !step.is<Transfer>();
  return step.is_view() || is_odd == (earliest % 2 == 1) ? earliest : earliest + 1;
}

inline void sort_by_stage(Program& program, const StageRule& choose) {
  std::vector<std::size_t> made_in(program.slots.size());
  for (Step& step : program.steps) {
    std::size_t earliest = 0;
    for (const Id id : step.inputs) earliest = std::max(earliest, id != no_id ? made_in[id] : 0);
    step.stage = choose(program, step, earliest);
    for (const Id id : step.outputs) made_in[id] = step.stage;
  }
  std::vector<Step> steps = std::exchange(program.steps, {});
  std::vector<std::size_t> order = indices_below(steps.size());
  sort_indices(order, [&](std::size_t i) { return steps[i].stage; });
  for (const std::size_t i : order) program.add(std::move(steps[i]));
}

}  // namespace sennit::detail
