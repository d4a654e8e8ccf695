#pragma once

// Joins element-wise steps into chains.

#include <algorithm>
#include <optional>
#include <vector>

#include <sennit/ops/chain.hpp>
#include <sennit/ops/patterns/operands.hpp>

namespace sennit::detail::patterns {

/// Returns whether a step, which may be null, is a chain or could be in one. Inside a chain, a bool
/// is the float 0 or 1.
inline bool is_chainable(const PatternSite& site, const Step* step) {
  const Map* map = map_of(step);
  if (map == nullptr) return step != nullptr && step->is<MapChain>();
  const auto fits = [&](Id id) {
    return site.type(id) == DataType::float32 || site.type(id) == DataType::boolean;
  };
  const bool gives_bool = site.type(step->outputs[0]) == DataType::boolean;
  return has_trait(map->function, Trait::floating) && fits(step->outputs[0]) &&
         std::all_of(step->inputs.begin(), step->inputs.end(), fits) &&
         !(gives_bool && map->function == Function::cast);
}

/// Builds one program of several steps, which are added in the order in which they run.
class ChainBuilder {
 public:
  MapProgram program;
  std::vector<Id> inputs;

  /// Returns false if the program has no room for the step.
  bool add(const Step& step) {
    std::array<std::size_t, MapProgram::most_inputs> operands{};
    for (std::size_t i = 0; i < step.inputs.size(); ++i) operands[i] = operand_for(step.inputs[i]);
    const std::size_t earlier = program.instructions.size();
    const MapProgram own = program_of(step);
    if (inputs.size() > MapProgram::most_inputs ||
        earlier + own.instructions.size() > MapProgram::most_instructions)
      return false;
    for (MapProgram::Instruction instruction : own.instructions) {
      for (std::size_t& operand : instruction.operands)
        operand = operand < MapProgram::first_result ? operands[operand] : operand + earlier;
      program.instructions.push_back(instruction);
    }
    results_.resize(program.instructions.size(), no_id);
    results_.back() = step.outputs[0];
    return true;
  }

 private:
  static MapProgram program_of(const Step& step) {
    if (const auto* chain = step.as<MapChain>()) return chain->program;
    const std::size_t count = step.inputs.size();
    return {{{*map_of(&step), {0, count > 1 ? 1U : 0U, count > 2 ? 2U : 0U}}}};
  }

  std::size_t operand_for(Id id) {
    const auto index_in = [id](const std::vector<Id>& ids) {
      return to_size(std::find(ids.begin(), ids.end(), id) - ids.begin());
    };
    if (index_in(results_) < results_.size()) return MapProgram::first_result + index_in(results_);
    if (index_in(inputs) == inputs.size()) inputs.push_back(id);
    return index_in(inputs);
  }

  std::vector<Id> results_;  ///< For each instruction, the slot that it stands for, or `no_id`.
};

/// Joins a step with one that makes an input for it alone. A smaller input stays apart, since the
/// chain would compute each of its values many times.
inline Id extend_chain(PatternSite& site) {
  if (!is_chainable(site, &site.step) || site.type(site.out()) != DataType::float32) return no_id;
  const std::vector<Id>& inputs = site.step.inputs;
  const auto is_float32 = [&](Id id) { return site.type(id) == DataType::float32; };
  for (const Id input : inputs) {
    const Step* earlier = site.producer(input);
    if (!is_chainable(site, earlier) ||
        site.readers(input) != to_size(std::count(inputs.begin(), inputs.end(), input)) ||
        !may_assume_equal(site.shape(input), site.shape(site.out())))
      continue;
    ChainBuilder chain;
    if (!chain.add(*earlier) || !chain.add(site.step) ||
        !std::all_of(chain.inputs.begin(), chain.inputs.end(), is_float32))
      continue;
    Flops flops = site.step.flops;
    flops.add(earlier->flops);
    return site.emit(MapChain{chain.program}, chain.inputs,
                     {DataType::float32, site.shape(site.out())}, {flops});
  }
  return no_id;
}

inline constexpr Pattern chain_of_maps{"chain of maps", Pattern::Phase::after_fusions,
                                       extend_chain};

}  // namespace sennit::detail::patterns
