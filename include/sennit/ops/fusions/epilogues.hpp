#pragma once

// Fusions of an element-wise step into the layer before it: a scale or a shift by channel (and so a
// batch norm), a residual, an activation. A value that anything else reads stays.

#include <optional>
#include <vector>

#include <sennit/ops/fusions/elementwise.hpp>
#include <sennit/ops/fusions/tiny_values.hpp>

namespace sennit::detail::fusions {

/// A layer whose result only one element-wise step reads.
struct LayerBefore {
  Step& step;
  Step& last;    ///< The layer's step again, or the reshape that lies between the two.
  Extents sums;  ///< The shape of the layer's own output.

  [[nodiscard]] bool has_residual() const { return step.inputs.size() == 3; }

  void absorb(Editor& editor, Step& reader) const {
    step.flops.add(reader.flops);
    editor.merge(last, reader);
  }
};

/// Returns the layer that makes input `side` of an element-wise step, if the step could become a
/// part of its epilogue.
inline std::optional<LayerBefore> layer_before(Editor& editor, const Step& step, std::size_t side) {
  const Id value = step.inputs[side];
  Step* last = editor.sole_producer(value);
  Step* producer =
      last != nullptr && last->is<Reshape>() ? editor.sole_producer(last->inputs[0]) : last;
  const Layer* layer = producer != nullptr ? producer->as<Layer>() : nullptr;
  if (layer == nullptr || layer->activation != Activation::none ||
      !may_assume_equal(editor.slot(value).shape, editor.slot(step.outputs[0]).shape))
    return {};
  const Extents& sums = editor.slot(producer->outputs[0]).shape;
  if (sums.size() == 3) return {};  // a batch of products
  if (editor.marks.empty()) editor.marks = where_tiny_values_matter(editor);
  if (editor.marks[step.outputs[0]]) return {};
  return LayerBefore{*producer, *last, sums};
}

inline bool is_addition(const Editor& editor, const Step& step) {
  const Map* map = float_map(editor, step, 2);
  return map != nullptr && map->function == Function::add;
}

inline void add_residual(Editor& editor, Step& layer, Id residual) {
  editor.set_inputs(layer, {layer.inputs[0], layer.inputs[1], residual});
}

/// Makes a bias that is an input of the program, as in training, the layer's residual.
inline void fuse_bias_input(Editor& editor, Step& step) {
  if (!is_addition(editor, step)) return;
  for (std::size_t side = 0; side < 2; ++side) {
    const std::optional<LayerBefore> layer = layer_before(editor, step, side);
    if (!layer || layer->has_residual()) continue;
    Id bias = step.inputs[1 - side];
    const Step* view = editor.program().producer(bias);
    if (view != nullptr && view->is<Reshape>()) bias = view->inputs[0];
    if (editor.slot(bias).step != no_id || editor.slot(bias).constant != nullptr ||
        !lies_along_channels(editor.slot(step.inputs[1 - side]),
                             editor.slot(step.inputs[side]).shape, layer->sums))
      continue;
    Extents column(layer->sums.size() - 1, 1);
    column[0] = layer->sums[1];
    bias = editor.add_view_of_input(Reshape{}, bias, column);
    add_residual(editor, layer->step, editor.add_view_of_input(Broadcast{}, bias, layer->sums));
    return layer->absorb(editor, step);
  }
}

/// Returns whether stored weights are all round numbers. The answer is kept, so that a later plan
/// need not read them.
inline bool are_round_weights(const Editor& editor, Id weights) {
  Constant* constant = editor.slot(weights).constant;
  // A transpose has its source's values, and need not be computed for this.
  while (constant->recipe && (constant->recipe->primitive.as<Permute>() != nullptr ||
                              constant->recipe->primitive.as<Reshape>() != nullptr))
    constant = constant->recipe->inputs[0].constant;
  WeightStore& store = editor.store();
  return *store.remember<bool>(Key{}.add('o', constant->serial), [&] {
    return are_round_numbers(store.values(*constant)->values());
  });
}

/// Merges a scale or a shift by a constant for each channel into the layer's weights and bias.
inline void fuse_affine(Editor& editor, Step& step) {
  const Map* map = float_map(editor, step, 2);
  if (map == nullptr) return;
  const bool commutes = map->function == Function::add || map->function == Function::multiply;
  for (std::size_t side = 0; side < (commutes ? 2U : 1U); ++side) {
    const std::optional<LayerBefore> layer = layer_before(editor, step, side);
    if (!layer || layer->has_residual() || !editor.slot(layer->step.inputs[1]).is_stored() ||
        layer->sums[1].varies())
      continue;
    Affine affine = *layer->step.as<Layer>();
    const std::vector<float> values = by_channel(editor, step.inputs[1 - side],
                                                 editor.slot(step.inputs[side]).shape, layer->sums);
    if (!fold_affine(affine, map->function, values) ||
        are_round_weights(editor, layer->step.inputs[1]))
      continue;
    static_cast<Affine&>(edit_layer(layer->step)) = std::move(affine);
    return layer->absorb(editor, step);
  }
}

/// Makes the other term of a sum the layer's residual. The layer moves to where that term exists.
inline void fuse_residual(Editor& editor, Step& step) {
  if (!is_addition(editor, step)) return;
  for (std::size_t side = 0; side < 2; ++side) {
    const std::optional<LayerBefore> layer = layer_before(editor, step, side);
    const Id other = step.inputs[1 - side];
    if (!layer || layer->has_residual() || &layer->last != &layer->step ||
        !may_assume_equal(editor.slot(other).shape, layer->sums))
      continue;
    // The later of two layers takes the sum, so that the earlier one need not move.
    if (editor.slot(other).step > editor.slot(step.inputs[side]).step) {
      const Step* rival = editor.sole_producer(other);
      if (rival != nullptr && rival->is<Layer>() &&
          rival->as<Layer>()->activation == Activation::none)
        continue;
    }
    add_residual(editor, layer->step, other);
    layer->step.flops.add(step.flops);
    return editor.merge_at_later(layer->step, step);
  }
}

/// Returns the epilogue that computes a function, or `none` if there is none.
inline Activation activation_for(const Map& map) {
  if (map.function == Function::clamp && !is_nan(map.alpha) && !is_nan(map.beta) &&
      map.alpha <= map.beta && !is_subnormal(map.alpha) && !is_subnormal(map.beta)) {
    return Activation::clamp(map.alpha, map.beta);
  }
  if (map.function == Function::leaky_relu && is_finite(map.alpha)) {
    return Activation::leaky_relu(map.alpha);
  }
  if (map.function == Function::silu) return Activation::silu;
  if (map.function == Function::gelu) return Activation::gelu;
  if (map.function == Function::gelu_tanh) return Activation::gelu_tanh;
  if (map.function == Function::hard_swish && map.alpha == 1.0F / 6 && map.beta == 0.5F) {
    return Activation::hard_swish;
  }
  return Activation::none;
}

inline void fuse_activation(Editor& editor, Step& step) {
  const Map* map = float_map(editor, step, 1);
  const Activation activation = map != nullptr ? activation_for(*map) : Activation::none;
  if (activation == Activation::none) return;
  if (const std::optional<LayerBefore> layer = layer_before(editor, step, 0)) {
    edit_layer(layer->step).activation = activation;
    layer->absorb(editor, step);
  }
}

inline constexpr Rewrite bias_input_into_layer{"bias input into layer", fuse_bias_input};
inline constexpr Rewrite affine_into_layer{"affine into layer", fuse_affine};
inline constexpr Rewrite residual_into_layer{"residual into layer", fuse_residual};
inline constexpr Rewrite activation_into_layer{"activation into layer", fuse_activation};

}  // namespace sennit::detail::fusions
