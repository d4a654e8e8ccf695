#pragma once

// Fusions of element-wise steps with each other.

#include <vector>

#include <sennit/ops/fusions/affine.hpp>

namespace sennit::detail::fusions {

/// Returns the function of an element-wise step that gives floats and has `inputs` inputs, or else
/// null.
inline const Map* float_map(const Editor& editor, const Step& step, std::size_t inputs) {
  const bool fits =
      step.inputs.size() == inputs && editor.slot(step.outputs[0]).type == DataType::float32;
  return fits ? map_of(&step) : nullptr;
}

/// Fuses x * sigmoid(x) into SiLU, and x * hard_sigmoid(x) into hard swish.
inline void fuse_gate(Editor& editor, Step& step) {
  const Map* product = float_map(editor, step, 2);
  if (product == nullptr || product->function != Function::multiply) return;
  for (std::size_t side = 0; side < 2; ++side) {
    Step* gate = editor.sole_producer(step.inputs[side]);
    const Map* map = map_of(gate);
    if (map == nullptr || gate->inputs[0] != step.inputs[1 - side] ||
        (map->function != Function::sigmoid && map->function != Function::hard_sigmoid))
      continue;
    const Function fused =
        map->function == Function::sigmoid ? Function::silu : Function::hard_swish;
    step.primitive = Elementwise{{fused, map->alpha, map->beta}};
    step.flops.add(gate->flops);
    editor.set_inputs(step, gate->inputs);
    return editor.remove(*gate);
  }
}

inline bool is_unclamped_multiply_add(const Map* map) {
  return map != nullptr && map->function == Function::multiply_add && !is_finite(map->alpha) &&
         !is_finite(map->beta);
}

/// Fuses a clamp into the multiply-add before it, such as the one that ends a batch norm in
/// training.
inline void fuse_clamp(Editor& editor, Step& step) {
  const Map* clamp = float_map(editor, step, 1);
  if (clamp == nullptr || clamp->function != Function::clamp) return;
  Step* producer = editor.sole_producer(step.inputs[0]);
  if (!is_unclamped_multiply_add(map_of(producer))) return;
  producer->primitive = Elementwise{{Function::multiply_add, clamp->alpha, clamp->beta}};
  editor.merge(*producer, step);
}

/// If the step scales or shifts its input 0, an image, by channel, merges that into `affine` and
/// returns true.
inline bool fold_step(const Editor& editor, const Step& step, Affine& affine) {
  const Map* map = map_of(&step);
  if (map == nullptr || step.inputs.size() < 2) return false;
  const Slot& x = editor.slot(step.inputs[0]);
  const Slot& y = editor.slot(step.outputs[0]);
  if (x.type != DataType::float32 || y.type != x.type || x.shape.size() != 4 ||
      !may_assume_equal(x.shape, y.shape))
    return false;
  const auto fold = [&](Function function, std::size_t input) {
    return fold_affine(affine, function, by_channel(editor, step.inputs[input], x.shape, x.shape));
  };
  if (map->function == Function::multiply_add)
    return is_unclamped_multiply_add(map) && fold(Function::multiply, 1) && fold(Function::add, 2);
  // Outside a layer, which rounds anyway, a division stays one: 21 / 7 must be exactly 3.
  return map->function != Function::divide && fold(map->function, 1);
}

/// Adds a constant with a value for each channel of an image. An empty list stands for `otherwise`.
inline Id channel_constant(Editor& editor, std::vector<float> values, float otherwise) {
  if (values.empty()) values.push_back(otherwise);
  if (std::count(values.begin(), values.end(), values[0]) == std::ssize(values)) values.resize(1);
  return editor.add_constant({values, {std::ssize(values), 1, 1}});
}

/// A batch norm and a clamp that follow no layer would take four passes over an image. This makes
/// one multiply-add of `second` and the scale or shift before it.
inline void merge_affine_steps(Editor& editor, Step& second) {
  const Map* map =
      second.inputs.size() <= 2 ? float_map(editor, second, second.inputs.size()) : nullptr;
  Step* first = map != nullptr ? editor.sole_producer(second.inputs[0]) : nullptr;
  Affine affine;
  if (first == nullptr || !fold_step(editor, *first, affine)) return;
  Map merged{Function::multiply_add, -infinity, infinity};
  if (map->function == Function::clamp) {
    merged = {Function::multiply_add, map->alpha, map->beta};
  } else {
    // So far the result may be exact: a shift may have taken an offset off the data. Merging would
    // lose that, so it is left to a batch norm, whose shift and scale come from one node and whose
    // result is large enough for the error not to matter.
    const bool may_be_exact = largest_magnitude(affine.bias) > 0 && are_round_numbers(affine.scale);
    if ((may_be_exact && first->origin != second.origin) || !fold_step(editor, second, affine))
      return;
    first->flops.add(second.flops);
  }
  first->primitive = Elementwise{merged};
  editor.set_inputs(*first, {first->inputs[0], channel_constant(editor, affine.scale, 1),
                             channel_constant(editor, affine.bias, 0)});
  editor.merge(*first, second);
}

inline constexpr Rewrite gate_into_activation{"gate into activation", fuse_gate};
inline constexpr Rewrite clamp_into_multiply_add{"clamp into multiply-add", fuse_clamp};
inline constexpr Rewrite affine_into_multiply_add{"affine into multiply-add", merge_affine_steps};

}  // namespace sennit::detail::fusions
