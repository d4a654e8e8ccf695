#pragma once

// Patterns among the 1x1 convolutions that read one tensor.

#include <algorithm>
#include <vector>

#include <sennit/ops/convolution.hpp>
#include <sennit/ops/patterns/joined_layers.hpp>
#include <sennit/plan/patterns.hpp>

namespace sennit::detail::patterns {

/// Returns the convolution of a step if it is 1x1, and has stored weights, no groups and no
/// padding.
inline const Convolution* plain_pointwise(const PatternSite& site, const Step& step) {
  const auto* conv = step.as<Convolution>();
  bool fits = conv != nullptr && conv->layer.kernel == Extent2d{} && conv->layer.groups == 1 &&
              !step.inputs.empty() && site.program().slots[step.inputs[1]].is_stored();
  for (const Extent& pad : step.arguments) fits = fits && pad == 0;
  return fits ? conv : nullptr;
}

/// Returns the step in `site`, and the plain pointwise convolutions soon after it that have its
/// input, its stride and no residual, and that `accepts`.
template <class Accepts>
std::vector<Step> pointwise_siblings(const PatternSite& site, const Accepts& accepts) {
  const Convolution* first = plain_pointwise(site, site.step);
  if (first == nullptr || !accepts(site.step, *first)) return {};
  std::vector<Step> siblings{site.step};
  for (const Step& step : site.next_steps(64)) {
    const Convolution* conv = plain_pointwise(site, step);
    if (conv != nullptr && step.inputs.size() == 2 &&
        site.current(step.inputs[0]) == site.step.inputs[0] && site.readers(step.outputs[0]) > 0 &&
        conv->layer.stride == first->layer.stride && accepts(step, *conv))
      siblings.push_back(step);
  }
  return siblings;
}

/// Makes one convolution of those that are each too narrow to fill the kernel's tile, as a
/// detector's heads are. Each of their results becomes a slice.
inline Id join_narrow_siblings(PatternSite& site) {
  const auto* first = site.step.as<Convolution>();
  const std::vector<Step> siblings =
      pointwise_siblings(site, [&](const Step& step, const Convolution& conv) {
        return conv.layer.filters <= 24 && step.inputs.size() == 2 &&
               conv.activation == first->activation &&
               step.keeps_float32() == site.step.keeps_float32();
      });
  if (siblings.size() < 2) return no_id;
  Convolution whole = *first;
  whole.layer.filters = 0;
  for (const Step& step : siblings) whole.layer.filters += step.as<Convolution>()->layer.filters;
  return join_layers(site, whole, siblings, 0);
}

/// Where only strided 1x1 layers read a convolution's result, as in the first ResNets, most of that
/// result is never used. The stride moves into the convolution.
inline Id move_stride_up(PatternSite& site) {
  const std::vector<Step> readers =
      pointwise_siblings(site, [](const Step& /*step*/, const Convolution& conv) {
        return conv.layer.stride != Extent2d{};
      });
  if (readers.empty() || readers.size() != site.readers(site.step.inputs[0])) return no_id;
  const Step* found = site.producer(site.step.inputs[0]);
  if (found == nullptr || !found->is<Convolution>() ||
      found->as<Convolution>()->layer.stride != Extent2d{})
    return no_id;

  const Step producer = *found;
  const Extent2d stride = site.step.as<Convolution>()->layer.stride;
  Extents shape = site.shape(site.out());
  shape[1] = site.extent(producer.outputs[0], 1);
  std::vector<Id> inputs = producer.inputs;
  if (inputs.size() == 3)
    inputs[2] = site.slice(site.slice(inputs[2], 2, 0, shape[2], stride.height), 3, 0, shape[3],
                           stride.width);
  const auto emit = [&](const Step& like, const Extent2d& new_stride, const std::vector<Id>& from,
                        const Extents& to) {
    Convolution conv = *like.as<Convolution>();
    conv.layer.stride = new_stride;
    return Emitter{site.program(), like.origin}.emit(
        conv, from, {DataType::float32, to}, {{like.flops.each, size_of(to)}, like.arguments});
  };
  const Id kept = emit(producer, stride, inputs, shape);
  std::vector<Id> results;
  results.reserve(readers.size());
  for (const Step& reader : readers) {
    const Extents own = site.shape(reader.outputs[0]);
    inputs = reader.inputs;
    inputs[0] = kept;
    results.push_back(emit(reader, {}, inputs, own));
  }
  for (std::size_t i = 1; i < readers.size(); ++i)
    site.replacements.emplace_back(readers[i].outputs[0], results[i]);
  return results[0];
}

inline constexpr Pattern stride_before_pointwise{"stride before pointwise",
                                                 Pattern::Phase::after_fusions, move_stride_up};
inline constexpr Pattern narrow_siblings{"narrow siblings", Pattern::Phase::after_fusions,
                                         join_narrow_siblings};

}  // namespace sennit::detail::patterns
