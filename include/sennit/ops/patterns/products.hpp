#pragma once

// Patterns that give matrix products more of their neighbours' work.

#include <algorithm>
#include <vector>

#include <sennit/ops/fusions/epilogues.hpp>
#include <sennit/ops/gated_product.hpp>
#include <sennit/ops/patterns/joined_layers.hpp>
#include <sennit/ops/patterns/operands.hpp>

namespace sennit::detail::patterns {

/// Returns whether `id` is a layer's result, at most scaled and shifted by constants, which nothing
/// else reads. A batch of products, which has three axes, has no epilogue.
inline bool comes_from_layer(const PatternSite& site, Id id) {
  const Step* step = site.sole_producer(id);
  for (int maps = 0; maps < 8 && map_of(step) != nullptr && step->inputs.size() == 2; ++maps) {
    const std::size_t side = site.is_constant(step->inputs[0]) ? 1 : 0;
    if (!site.is_constant(step->inputs[1 - side])) return false;
    step = site.sole_producer(step->inputs[side]);
  }
  return step != nullptr && step->is<Layer>() && site.rank(id) != 3;
}

/// A layer's result, after a reshape and then a transpose. Either may change nothing.
struct ViewedSums {
  Id sums;
  Extents reshaped;
  Shape axes;
};

inline ViewedSums look_through_views(const PatternSite& site, Id id) {
  Shape axes = iota(site.rank(id));
  if (const Step* view = site.sole_producer(id); view != nullptr && view->is<Permute>()) {
    axes = view->as<Permute>()->axes;
    id = view->inputs[0];
  }
  const Step* view = site.sole_producer(id);
  return {view != nullptr && view->is<Reshape>() ? view->inputs[0] : id, site.shape(id), axes};
}

/// Returns the step's other operand with the opposite views, or `no_id` if no epilogue could take
/// it. One can take a residual, a product's gate, and a constant for each channel or for all.
inline Id operand_at_layer(PatternSite& site, Id other, const ViewedSums& viewed) {
  const Extents sums = site.shape(viewed.sums);
  const bool is_whole = may_assume_equal(site.shape(other), site.shape(site.out()));
  const bool is_residual_or_gate =
      applies(site, &site.step, Function::add) ||
      (applies(site, &site.step, Function::multiply) && sums.size() == 2);
  if (is_whole ? !is_residual_or_gate : !site.is_constant(other)) return no_id;
  if (!is_whole && site.size(other) == 1) return site.reshape(other, {});
  Shape back(viewed.axes.size());
  for (std::size_t i = 0; i < back.size(); ++i)
    back[to_size(viewed.axes[i])] = static_cast<int64_t>(i);
  other = site.permute(with_rank(site, other, back.size()), back);
  if (is_whole) return site.reshape(other, sums);
  if (!fusions::lies_along_channels(site.program().slots[other], viewed.reshaped, sums))
    return no_id;
  return along_channels(site, other, sums.size());
}

/// Moves the function in `site` before the views of its input `side`, if an epilogue could then
/// take it.
inline Id apply_before_views(PatternSite& site, std::size_t side) {
  std::vector<Id> inputs = site.step.inputs;
  const ViewedSums viewed = look_through_views(site, inputs[side]);
  if (viewed.sums == inputs[side] || !comes_from_layer(site, viewed.sums) ||
      !may_assume_equal(site.shape(inputs[side]), site.shape(site.out())))
    return no_id;
  inputs[side] = viewed.sums;
  if (inputs.size() == 2) {
    inputs[1 - side] = operand_at_layer(site, inputs[1 - side], viewed);
    if (inputs[1 - side] == no_id) return no_id;
  }
  const Extents shape = site.shape(viewed.sums);
  const Id result =
      site.emit(site.step.primitive, inputs, {DataType::float32, shape}, {site.step.flops});
  return site.permute(site.reshape(result, viewed.reshaped), viewed.axes);
}

inline Id apply_at_layer(PatternSite& site) {
  using enum Function;
  const Map* map = map_of(&site.step);
  if (map == nullptr || site.type(site.out()) != DataType::float32 || site.size(site.out()) == 0)
    return no_id;
  const Function function = map->function;
  if (function != add && function != subtract && function != multiply && function != divide &&
      fusions::activation_for(*map) == Activation::none)
    return no_id;
  for (const Id input : site.step.inputs) {
    if (comes_from_layer(site, input)) return no_id;
  }
  // The later of two layers goes first, so that a gate comes to the product without an activation.
  Id result = no_id;
  for (std::size_t side = site.step.inputs.size(); side-- > 0 && result == no_id;)
    result = apply_before_views(site, side);
  return result;
}

/// Returns the product of a step, which may be null, if it has stored weights and no residual.
inline const MatrixProduct* dense_product(const PatternSite& site, const Step* step) {
  const MatrixProduct* product = step != nullptr ? step->as<MatrixProduct>() : nullptr;
  const bool fits = product != nullptr && step->inputs.size() == 2 &&
                    site.program().slots[step->inputs[1]].is_stored() &&
                    site.rank(step->inputs[1]) == 2;
  return fits ? product : nullptr;
}

/// Makes the other factor of a gated unit a part of the product's epilogue.
inline Id absorb_gate(PatternSite& site) {
  if (!applies(site, &site.step, Function::multiply)) return no_id;
  for (std::size_t side = 2; side-- > 0;) {
    const Step* step = site.sole_producer(site.step.inputs[side]);
    const MatrixProduct* product = dense_product(site, step);
    const Extents shape = site.shape(site.out());
    const Id gate = site.step.inputs[1 - side];
    if (product == nullptr || !may_assume_equal(site.shape(step->outputs[0]), shape) ||
        !may_assume_equal(site.shape(gate), shape))
      continue;
    Flops flops = step->flops;
    flops.add(site.step.flops);
    return Emitter{site.program(), step->origin}.emit(GatedProduct{*product},
                                                      {step->inputs[0], step->inputs[1], gate},
                                                      {DataType::float32, shape}, {flops});
  }
  return no_id;
}

/// Returns the step in `site`, and the products soon after it that differ only in their weights.
inline std::vector<Step> find_siblings(const PatternSite& site, const MatrixProduct& first) {
  const Id x = site.step.inputs[0];
  std::vector<Step> siblings{site.step};
  for (const Step& step : site.next_steps(48)) {
    const MatrixProduct* product = dense_product(site, &step);
    if (product != nullptr && product->transposed == first.transposed &&
        product->activation == first.activation &&
        step.keeps_float32() == site.step.keeps_float32() &&
        site.before_reshapes(step.inputs[0]) == site.before_reshapes(x) &&
        may_assume_equal(site.shape(step.inputs[0]), site.shape(x)))
      siblings.push_back(step);
  }
  return siblings;
}

/// Makes one product of those that give queries, keys and values from one input. Each of their
/// results becomes a slice.
inline Id join_siblings(PatternSite& site) {
  const MatrixProduct* first = dense_product(site, &site.step);
  if (first == nullptr) return no_id;
  const std::vector<Step> siblings = find_siblings(site, *first);
  if (siblings.size() < 3) return no_id;
  return join_layers(site, *first, siblings, first->transposed ? 0 : 1);
}

inline constexpr Pattern epilogue_before_views{"epilogue before views",
                                               Pattern::Phase::before_fusions, apply_at_layer};
inline constexpr Pattern gate_into_product{"gate into product", Pattern::Phase::after_fusions,
                                           absorb_gate};
inline constexpr Pattern sibling_products{"sibling products", Pattern::Phase::after_fusions,
                                          join_siblings};

}  // namespace sennit::detail::patterns
