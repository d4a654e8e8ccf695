#pragma once

// What patterns ask about values that have been dequantised.

#include <optional>
#include <vector>

#include <sennit/ops/patterns/operands.hpp>
#include <sennit/ops/quantised/coded_tensor.hpp>

namespace sennit::detail::patterns {

/// Emits a step again with another first input, whose type its output gets.
inline Id repeat_on(Emitter& emitter, Step step, Id x) {
  const Extents shape = emitter.shape(step.outputs[0]);
  if (step.is<Reshape>()) return emitter.reshape(x, shape);
  step.inputs[0] = x;
  return emitter.emit(step.primitive, step.inputs, {emitter.type(x), shape},
                      {step.flops, step.arguments});
}

/// Takes a quantised tensor through a view, and returns false if its scales cannot follow.
inline bool follow_view(PatternSite& site, const Step& view, CodedTensor& x) {
  if (!x.sharing.is_whole()) {
    if (const auto* permute = view.as<Permute>()) {
      const Shape& axes = permute->axes;
      x.sharing.axis = to_size(std::find(axes.begin(), axes.end(), x.sharing.axis) - axes.begin());
      if (x.sharing.kind == Sharing::Kind::blocks) {
        x.scale = site.permute(x.scale, axes);
        x.zero = site.permute(x.zero, axes);
      }
    } else if (!view.is<Reshape>() || x.sharing.kind != Sharing::Kind::axis ||
               x.sharing.axis != 0 || site.rank(view.outputs[0]) == 0 ||
               site.extent(view.outputs[0], 0) != site.extent(x.codes, 0)) {
      return false;
    }
  }
  x.codes = repeat_on(site, view, x.codes);
  return true;
}

/// Returns the quantised tensor that `id` is the dequantised form of. Views that lie between the
/// two are emitted again on the codes.
inline std::optional<CodedTensor> coded_source(PatternSite& site, Id id) {
  std::vector<Step> views;
  const Step* step = site.program().producer(id);
  for (; step != nullptr && step->is_view() && views.size() < 8;
       step = site.program().producer(step->inputs[0]))
    views.push_back(*step);
  if (step == nullptr || !step->is<Dequantise>()) return {};
  CodedTensor x{step->inputs[0], step->inputs[1], step->inputs[2], step->as<Dequantise>()->sharing};
  for (; !views.empty(); views.pop_back()) {
    if (!follow_view(site, views.back(), x)) return {};
  }
  return x;
}

/// Returns the coding of a scale and a zero point, if both are constant and the scale is positive.
inline std::optional<Coding> constant_coding(const PatternSite& site, Id scale, Id zero) {
  const std::optional<double> factor = site.number(scale);
  const std::vector<double> zeros = constant_numbers(site, zero);
  if (!factor || *factor <= 0 || zeros.size() != 1) return {};
  return Coding{static_cast<float>(*factor), static_cast<std::int32_t>(zeros[0])};
}

/// Uint8 codes with a constant coding.
struct FixedCodes {
  Id codes;
  Coding coding;
};

inline std::optional<FixedCodes> fixed_source(PatternSite& site, Id id) {
  const std::optional<CodedTensor> source = coded_source(site, id);
  if (!source || !source->sharing.is_whole() || !is_byte(site.type(source->codes))) return {};
  const CodedTensor x = as_unsigned(site, *source);
  const std::optional<Coding> coding = constant_coding(site, x.scale, x.zero);
  return coding ? std::optional{FixedCodes{x.codes, *coding}} : std::nullopt;
}

inline Id dequantise(Emitter& emitter, const FixedCodes& x) {
  return detail::dequantise(emitter, {x.codes, emitter.scalar(x.coding.scale),
                                      emitter.scalar(x.coding.zero, DataType::int32)});
}

inline Id quantise(Emitter& emitter, Id x, const Coding& coding) {
  return detail::quantise(
      emitter, x,
      {no_id, emitter.scalar(coding.scale), emitter.scalar(coding.zero, DataType::int32)},
      {DataType::uint8, {coding.low, coding.high}});
}

/// Returns the constant coding of the step in `site`, if that quantises to uint8.
inline std::optional<Coding> target_coding(const PatternSite& site) {
  const auto* step = site.step.as<Quantise>();
  if (step == nullptr || step->sharing.kind != Sharing::Kind::bytes) return {};
  const std::optional<Coding> coding =
      constant_coding(site, site.step.inputs[1], site.step.inputs[2]);
  return coding ? std::optional{Coding{coding->scale, coding->zero, step->bounds.low,
                                       step->bounds.high}}
                : std::nullopt;
}

}  // namespace sennit::detail::patterns
