#pragma once

// Patterns that move element-wise steps into the epilogue of the quantised layer before them.

#include <memory>
#include <optional>
#include <utility>

#include <sennit/ops/fusions/epilogues.hpp>
#include <sennit/ops/patterns/quantised_operands.hpp>
#include <sennit/ops/quantised/integer_sums.hpp>

namespace sennit::detail::patterns {

/// A copy of the quantised layer that makes one input of the step in `site`, to be changed and
/// emitted in that step's place.
class LayerCopy {
 public:
  using enum QuantisedLayer::Input;
  using Output = QuantisedLayer::Output;

  /// Returns the layer if nothing else reads its result. A reshape may lie between the two.
  static std::optional<LayerCopy> before(PatternSite& site, std::size_t side, Output output) {
    const Id value = site.step.inputs[side];
    const Step* step = site.sole_producer(value);
    if (step != nullptr && step->is<Reshape>()) step = site.sole_producer(step->inputs[0]);
    const auto* layer = step != nullptr ? step->as<QuantisedLayer>() : nullptr;
    if (layer == nullptr || layer->output != output ||
        !may_assume_equal(site.shape(value), site.shape(site.out())))
      return {};
    return LayerCopy{site, *step};
  }

  [[nodiscard]] const Step& step() const { return step_; }
  [[nodiscard]] QuantisedLayer& layer() const { return *layer_; }
  [[nodiscard]] Id& input(QuantisedLayer::Input index) { return step_.inputs[index]; }
  [[nodiscard]] bool has(QuantisedLayer::Input index) const { return step_.inputs[index] != no_id; }

  /// Returns the layer if it is an `IntegerLayer`, or else null.
  [[nodiscard]] IntegerLayer* integer_layer() const {
    return step_.is<IntegerLayer>() ? static_cast<IntegerLayer*>(layer_) : nullptr;
  }

  /// Returns a tensor as a list with a value for each filter, or `no_id` if it varies along
  /// another axis of the result.
  [[nodiscard]] Id by_filter(Id values) const {
    const bool fits =
        site_->size(values) == 1 ||
        (shape_.size() != 3 && fusions::lies_along_channels(site_->program().slots[values],
                                                            site_->shape(site_->out()), shape_));
    return fits ? for_each_filter(*site_, values, filters_in(shape_)) : no_id;
  }

  /// Makes `other` the residual, and returns true, if it has the result's shape.
  bool set_residual(Id other) {
    if (has(residual) || shape_.size() == 3 ||
        !may_assume_equal(site_->shape(other), site_->shape(site_->out())))
      return false;
    input(residual) = site_->reshape(other, shape_);
    return true;
  }

  Id emit() {
    step_.flops.add(site_->step.flops);
    const Id result = Emitter{site_->program(), step_.origin}.emit(
        step_.primitive, step_.inputs, {site_->type(site_->out()), shape_},
        {step_.flops, step_.arguments});
    return site_->reshape(result, site_->shape(site_->out()));
  }

 private:
  LayerCopy(PatternSite& site, const Step& step)
      : site_(&site),
        step_(step),
        layer_(step.as<QuantisedLayer>()->clone()),
        shape_(site.shape(step.outputs[0])) {
    step_.primitive = SharedPrimitive{layer_};
  }

  PatternSite* site_;
  Step step_;
  QuantisedLayer* layer_;  ///< The step's primitive, which owns it.
  Extents shape_;
};

/// Adds a bias that was quantised with the scales of the sums to those sums, before they are
/// rounded.
inline Id add_integer_bias(PatternSite& site, LayerCopy& copy, Id term) {
  const std::optional<CodedTensor> bias = coded_source(site, term);
  if (!bias || site.type(bias->codes) != DataType::int32 ||
      bias->sharing.kind == Sharing::Kind::blocks || !is_filled_with(site, bias->zero, 0) ||
      !site.is_constant(bias->scale))
    return no_id;
  const std::vector<double> own = constant_numbers(site, bias->scale);
  const std::vector<double> scales =
      copy.has(QuantisedLayer::Input::scale)
          ? constant_numbers(site, copy.input(QuantisedLayer::Input::scale))
          : std::vector<double>{};
  bool agree = !scales.empty();
  for (std::size_t i = 0; i < scales.size(); ++i)
    agree = agree && is_near(own[i % own.size()], scales[i]);
  const Id result = agree ? start_from_bias(site, &copy.step(), bias->codes) : no_id;
  return result != no_id ? site.reshape(result, site.shape(site.out())) : no_id;
}

/// Takes the float32 function in `site` into the layer that makes its input `side`.
inline Id absorb_function(PatternSite& site, std::size_t side) {
  std::optional<LayerCopy> copy = LayerCopy::before(site, side, LayerCopy::Output::floats);
  if (!copy || copy->layer().activation != Activation::none) return no_id;
  if (site.step.inputs.size() == 1) {
    copy->layer().activation = fusions::activation_for(*map_of(&site.step));
    return copy->layer().activation != Activation::none ? copy->emit() : no_id;
  }
  const bool adds = applies(site, &site.step, Function::add);
  if (!adds && !applies(site, &site.step, Function::multiply)) return no_id;
  const Id other = site.step.inputs[1 - side];
  const bool is_bare = !copy->has(QuantisedLayer::Input::bias) &&
                       !copy->has(QuantisedLayer::Input::residual) &&
                       (adds || !copy->has(QuantisedLayer::Input::scale));
  const Id values = is_bare ? copy->by_filter(other) : no_id;
  // With one row, a residual looks like a bias. Both are added alike.
  if (values == no_id) return adds && copy->set_residual(other) ? copy->emit() : no_id;
  if (adds && copy->integer_layer() != nullptr) {
    if (const Id result = add_integer_bias(site, *copy, other); result != no_id) return result;
  }
  copy->input(adds ? QuantisedLayer::Input::bias : QuantisedLayer::Input::scale) = values;
  return copy->emit();
}

/// Lets a layer round its results to codes. Its scales take the division, as `QLinearConv` has it.
inline Id absorb_quantise(PatternSite& site, Coding coding) {
  std::optional<LayerCopy> copy = LayerCopy::before(site, 0, LayerCopy::Output::floats);
  IntegerLayer* layer = copy ? copy->integer_layer() : nullptr;
  if (layer == nullptr || copy->has(QuantisedLayer::Input::residual)) return no_id;
  const ActivationRule activation = rule_of(std::exchange(layer->activation, Activation::none));
  if (!activation.is_clamp_at_most()) return no_id;
  if (activation.kind == ActivationRule::Kind::clamp)
    coding = after_clamp(coding, activation.low, activation.high);
  if (!copy->has(QuantisedLayer::Input::scale))
    copy->input(QuantisedLayer::Input::scale) = copy->by_filter(site.scalar(1));
  for (const auto index : {QuantisedLayer::Input::scale, QuantisedLayer::Input::bias}) {
    if (copy->has(index) && coding.scale != 1)
      copy->input(index) =
          map(site, Function::divide, copy->input(index), site.scalar(coding.scale));
  }
  layer->output = LayerCopy::Output::codes;
  layer->addition.left = coding;
  return copy->emit();
}

/// Takes a table, or a sum with other codes, into the layer that makes input `side`.
inline Id absorb_code_step(PatternSite& site, std::size_t side) {
  std::optional<LayerCopy> copy = LayerCopy::before(site, side, LayerCopy::Output::codes);
  if (!copy) return no_id;
  IntegerLayer& layer = *copy->integer_layer();
  if (const auto* step = site.step.as<Translate>()) {
    // A change of sign mostly meets its opposite, and both go.
    if (site.type(site.out()) != DataType::uint8) return no_id;
    layer.table = composed(layer.table.value_or(flipping(0)), step->table);
    return copy->emit();
  }
  const CodeArithmetic& sum = site.step.as<CombineCodes>()->arithmetic;
  const Coding& own = side == 0 ? sum.left : sum.right;
  if (layer.table || sum.multiplies || own.zero != layer.addition.left.zero ||
      !copy->set_residual(site.step.inputs[1 - side]))
    return no_id;
  layer.addition.left.scale = own.scale;
  layer.addition.right = side == 0 ? sum.right : sum.left;
  layer.addition.result = sum.result;
  return copy->emit();
}

inline Id extend_epilogue(PatternSite& site) {
  if (const std::optional<Coding> coding = target_coding(site))
    return absorb_quantise(site, *coding);
  if (applies(site, &site.step, Function::cast)) {
    std::optional<LayerCopy> copy = LayerCopy::before(site, 0, LayerCopy::Output::sums);
    if (copy) copy->layer().output = LayerCopy::Output::floats;
    return copy ? copy->emit() : no_id;
  }
  const bool is_on_codes = site.step.is<Translate>() || site.step.is<CombineCodes>();
  const bool is_function =
      map_of(&site.step) != nullptr && site.type(site.out()) == DataType::float32;
  Id result = no_id;
  for (std::size_t side = 0;
       (is_on_codes || is_function) && result == no_id && side < site.step.inputs.size(); ++side)
    result = is_on_codes ? absorb_code_step(site, side) : absorb_function(site, side);
  return result;
}

inline constexpr Pattern quantised_epilogue{"quantised epilogue", Pattern::Phase::before_fusions,
                                            extend_epilogue};

}  // namespace sennit::detail::patterns
