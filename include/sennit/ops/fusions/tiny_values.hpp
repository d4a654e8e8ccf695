#pragma once

#include <vector>

#include <sennit/ops/map.hpp>
#include <sennit/plan/rewriting.hpp>

namespace sennit::detail::fusions {

/// Returns, for each slot, whether a subnormal value there could give a result far from that of a
/// zero: it reaches a logarithm, a root or a divisor, through steps that leave it tiny. The step
/// that makes such a value must not be fused into a layer, which would flush it.
inline std::vector<bool> where_tiny_values_matter(const Editor& editor) {
  using enum Function;
  const Program& program = editor.program();
  std::vector<bool> matters(program.slots.size());
  const auto is_below_one = [&](Id exponent) {
    const Slot& slot = editor.slot(exponent);
    return !slot.is_stored() || slot.type != DataType::float32 || slot.size() != 1 ||
           editor.values(exponent).values()[0] < 1;
  };
  for (std::size_t index = program.steps.size(); index-- > 0;) {
    const Step& step = program.steps[index];
    if (step.outputs.empty()) continue;
    bool stays_tiny = step.is_view() || step.is<Concat>();
    if (const Map* map = map_of(&step)) {
      const Function function = map->function;
      if (function == log || function == sqrt ||
          (function == power && is_below_one(step.inputs[1])))
        matters[step.inputs[0]] = true;
      if (function == divide) matters[step.inputs[1]] = true;
      stays_tiny = keeps_tiny_values(function);
    }
    if (!stays_tiny || !matters[step.outputs[0]]) continue;
    for (const Id input : step.inputs) matters[input] = true;
  }
  return matters;
}

}  // namespace sennit::detail::fusions
