#pragma once

// Reverse-mode differentiation, as a rewrite that appends steps to a program. It comes before the
// passes, so that they fuse, lay out and plan the forward and the backward steps together.

#include <algorithm>
#include <span>
#include <vector>

#include <sennit/train/gradients/attention.hpp>
#include <sennit/train/gradients/elementwise.hpp>
#include <sennit/train/gradients/indexing.hpp>
#include <sennit/train/gradients/layers.hpp>
#include <sennit/train/gradients/movement.hpp>

namespace sennit::detail {

/// Calls the gradient's rule if the step is one of these kinds, and returns whether it is.
template <class... Kinds>
bool apply_rule_of(GradientSite& site) {
  const auto apply_rule = [&](const auto* primitive) {
    if (primitive != nullptr) gradients::rule(site, *primitive);
    return primitive != nullptr;
  };
  return (apply_rule(site.step.as<Kinds>()) || ...);
}

/// Throws for a step that computes in another type than float32, in which all gradients are.
inline void require_float32(const GradientSite& site) {
  const Map* map = map_of(&site.step);
  if (site.step.is_view() || site.step.is<Concat>() ||
      (map != nullptr && map->function == Function::cast))
    return;
  for (const Id id : site.step.outputs) {
    if (!site.varies(id) || site.type(id) == DataType::float32) continue;
    fail(ErrorCode::unsupported,
         {"it computes in ", to_string(site.type(id)),
          ", but has a gradient only in float32; cast its inputs to float32."});
  }
}

inline void pass_back(GradientSite& site, const Program& program) {
  require_float32(site);
  if (const auto found = program.shortcuts.find(site.step.outputs.back());
      found != program.shortcuts.end()) {
    const auto& [inputs, rule] = found->second;
    const std::vector<Id> terms = rule(site, site.gradient(site.step.outputs.size() - 1));
    for (std::size_t i = 0; i < inputs.size(); ++i) site.add_to(inputs[i], terms[i]);
    return;
  }
  if (!apply_rule_of<Reshape, Broadcast, Permute, Slice, Concat, Gather, GatherValues, ScatterRows,
                     Cumulative, Elementwise, Reduce, Windowed, Convolution, MatrixProduct,
                     GroupedProduct, TiledAttention, Recurrence, Prepared>(site))
    refuse_gradient();
}

/// Gives the gradients of `seed * loss`, both single values, with respect to `parameters`.
inline std::vector<Id> differentiate(Program& program, Id loss, Id seed,
                                     std::span<const Id> parameters) {
  GradientSite::Flow flow{std::vector<bool>(program.slots.size()),
                          std::vector<Id>(program.slots.size(), no_id)};
  for (const Id id : parameters) flow.varies[id] = true;
  for (const Step& step : program.steps) {
    const auto shortcut = program.shortcuts.find(step.outputs.back());
    const bool stops = shortcut != program.shortcuts.end() && shortcut->second.inputs.empty();
    const bool varies = !stops && std::ranges::any_of(step.inputs, [&](Id id) {
      return id != no_id && flow.varies[id];
    });
    for (const Id id : step.outputs)
      flow.varies[id] = varies && is_float(program.slots[id].type) && program.slots[id].size() > 0;
  }
  if (!flow.varies[loss]) fail({"the loss depends on no parameter that is trained."});
  const std::size_t forward_steps = program.steps.size();
  Emitter emitter{program, nullptr};
  flow.gradients[loss] = emitter.reshape(seed, emitter.shape(loss));
  for (std::size_t index = forward_steps; index-- > 0;) {
    if (std::ranges::all_of(program.steps[index].outputs,
                            [&](Id id) { return flow.gradients[id] == no_id; }))
      continue;
    GradientSite site{program, index, flow};
    blaming(site.step.origin, [&] { pass_back(site, program); });
  }
  std::vector<Id> results;
  for (const Id id : parameters) {
    const Id gradient = flow.gradients[id];
    results.push_back(
        gradient != no_id ? gradient : emitter.filled(0, {DataType::float32, emitter.shape(id)}));
  }
  return results;
}

}  // namespace sennit::detail
