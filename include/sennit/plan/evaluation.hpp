#pragma once

// Computes constants from their recipes, as one small plan that runs on the calling thread.

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/plan/binding.hpp>
#include <sennit/plan/compile.hpp>
#include <sennit/plan/emitter.hpp>

namespace sennit::detail {

/// Runs a program that has no inputs.
inline std::vector<Tensor> run_once(Program program, const CpuSettings& cpu) {
  const Plan plan = compile(std::move(program), {.cpu = cpu, .frees_weights = false});
  Binding binding{plan};
  binding.bind({});
  std::vector<Tensor> outputs;
  for (const TensorType& type : binding.outputs()) outputs.emplace_back(type.type, type.shape);
  Buffer arena;
  binding.set_arena(arena.hold(binding.arena_bytes()));
  binding.set_addresses([](std::size_t /*input*/) -> const std::byte* { return nullptr; },
                        [&](std::size_t i) { return outputs[i].bytes().data(); });
  Context context;
  const KernelFloatMode mode{Subnormals::kept};
  for (std::size_t step = 0; step < plan.calls.size(); ++step) binding.run_step(context, step);
  return outputs;
}

/// Returns the constants without values that `wanted` are or depend on: one for each recipe, in an
/// order in which they can be computed. `slots` gets an entry for each output of those recipes.
inline std::vector<Constant*> find_missing(std::span<Constant* const> wanted,
                                           std::map<std::size_t, Id>& slots) {
  std::vector<Constant*> found;
  for (std::vector<Constant*> open(wanted.begin(), wanted.end()); !open.empty();) {
    Constant* constant = open.back();
    open.pop_back();
    if (constant == nullptr || !constant->recipe || constant->at_hand() ||
        slots.contains(constant->serial))
      continue;
    for (const Constant* output : constant->recipe->outputs)
      slots.try_emplace(output->serial, no_id);
    for (const Recipe::Input& input : constant->recipe->inputs) open.push_back(input.constant);
    found.push_back(constant);
  }
  std::vector<std::size_t> order = indices_below(found.size());
  sort_indices(order, [&](std::size_t i) { return found[i]->serial; });
  std::vector<Constant*> sorted(found.size());
  for (std::size_t i = 0; i < order.size(); ++i) sorted[i] = found[order[i]];
  return sorted;
}

/// Gives values to those of `wanted` that have a recipe and none yet.
inline void compute_constants(std::span<Constant* const> wanted, WeightStore& store,
                              const CpuSettings& cpu) {
  std::map<std::size_t, Id> slots;  // by the constants' serial numbers
  const std::vector<Constant*> missing = find_missing(wanted, slots);
  if (missing.empty()) return;
  Program program{&store};
  std::vector<Constant*> results;
  std::vector<bool> is_result;
  const auto keep = [&](Constant* constant) {
    const auto slot = slots.find(constant->serial);
    is_result.resize(program.slots.size());
    if (slot == slots.end() || is_result[slot->second] || constant->at_hand()) return;
    store.allow(tensor_bytes(constant->type.type, constant->type.shape));
    is_result[slot->second] = true;
    program.outputs.push_back(slot->second);
    results.push_back(constant);
  };
  for (const Constant* constant : missing) {
    const Recipe& recipe = *constant->recipe;
    Step step{recipe.primitive, {}, {}, recipe.origin, {}, recipe.arguments};
    for (const auto& [input, shape] : recipe.inputs) {
      if (input == nullptr) {
        step.inputs.push_back(no_id);
      } else if (const auto slot = slots.find(input->serial); slot != slots.end()) {
        step.inputs.push_back(slot->second);
        if (shape == input->type.shape) continue;
        step.inputs.back() = program.add(Slot{{input->type.type, shape}});
        program.add(Step{Reshape{}, {slot->second}, {step.inputs.back()}, recipe.origin});
      } else {
        step.inputs.push_back(program.add(Slot{{input->type.type, shape}, input}));
      }
    }
    for (Constant* output : recipe.outputs) {
      step.outputs.push_back(program.add(Slot{{output->type.type, output->type.shape}}));
      slots[output->serial] = step.outputs.back();
      // Small values are kept too, or each link of a chain would compute all those before it. An
      // impure step must never run again.
      if (size_of(output->type.shape) <= max_known_values || !recipe.primitive->is_pure())
        keep(output);
    }
    program.add(std::move(step));
  }
  for (Constant* constant : wanted) keep(constant);
  std::vector<Tensor> values = run_once(std::move(program), cpu);
  for (std::size_t i = 0; i < results.size(); ++i) store.keep(*results[i], std::move(values[i]));
}

}  // namespace sennit::detail
