#pragma once

// Joins a depthwise convolution with the layers before and after it, where the tensors between them
// would not stay in the cache. A chain is right for every shape, so a plan may keep it for others.

#include <vector>

#include <sennit/ops/chained_convolutions.hpp>
#include <sennit/plan/patterns.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail::patterns {

/// Returns the convolution of a step, which may be null, if it can be a part of a chain. Its
/// weights must be few enough to stay in L2 beside the rows.
inline const Convolution* chainable(const PatternSite& site, const Step* step) {
  const Convolution* conv = step != nullptr ? step->as<Convolution>() : nullptr;
  const bool fits =
      conv != nullptr && streams_rows(conv->layer) &&
      site.program().slots[step->inputs[1]].is_stored() &&
      site.program().slots[step->inputs[1]].bytes().current() <= caches().l2_bytes / 8;
  return fits ? conv : nullptr;
}

/// Returns whether the tensor `inner` is worth keeping out of memory. It must be too large for L2.
/// Unless it is far too large, it must also be larger than `outer`, the chain's input or output
/// that would still pass through memory (Zen 5). Its rows must be enough to share among workers,
/// and wide enough for a product of their own.
inline bool is_worth_streaming(const PatternSite& site, Id inner, Id outer) {
  const Shape shape = site.shape(inner).current();
  const int64_t bytes = site.program().slots[inner].bytes().current();
  const bool expands = bytes >= 2 * site.program().slots[outer].bytes().current();
  const int64_t least_bytes = expands ? caches().l2_bytes / 2 : 4 * caches().l2_bytes;
  return bytes > least_bytes && shape[2] >= 16 && shape[3] >= 16;
}

/// Returns whether each row of a convolution's output needs only the same row of its input.
inline bool keeps_rows(const Step& step, const Conv2dShape& layer) {
  bool fits = layer.groups == 1 && layer.kernel == Extent2d{} && layer.stride.height == 1;
  for (const Extent& pad : step.arguments) fits = fits && pad == 0;
  return fits;
}

/// Adds the convolution in `site` to the convolution or the chain that gives its input.
inline Id join_convolutions(PatternSite& site) {
  const Convolution* last = chainable(site, &site.step);
  const Step* earlier = last != nullptr ? site.sole_producer(site.step.inputs[0]) : nullptr;
  if (earlier == nullptr) return no_id;
  const Convolution* first = chainable(site, earlier);
  const auto* chain = earlier->as<ChainedConvolutions>();
  if (first == nullptr && chain == nullptr) return no_id;
  ChainedConvolutions longer = chain != nullptr ? *chain : ChainedConvolutions{{*first}, 0};
  const bool has_residual = earlier->inputs.size() > longer.layers.size() + 1;
  const bool follows_depthwise = longer.layers.back().layer.groups > 1;
  const bool fits = follows_depthwise ? keeps_rows(site.step, last->layer)
                                      : chain == nullptr && last->layer.groups > 1;
  const Id outer = follows_depthwise ? site.out() : earlier->inputs[0];
  const bool gains = chain != nullptr ? site.extent(site.out(), 3).current() >= 16
                                      : is_worth_streaming(site, site.step.inputs[0], outer);
  if (has_residual || !fits || !gains) return no_id;

  if (!follows_depthwise) longer.middle = 1;
  longer.layers.push_back(*last);
  std::vector<Id> inputs = earlier->inputs;
  inputs.insert(inputs.end(), site.step.inputs.begin() + 1, site.step.inputs.end());
  Flops flops = site.step.flops;
  flops.add(earlier->flops);
  const Extents pads = joined(earlier->arguments, site.step.arguments);
  return site.emit(std::move(longer), inputs, {DataType::float32, site.shape(site.out())},
                   {flops, pads});
}

inline constexpr Pattern depth_first{"depth first", Pattern::Phase::after_layers,
                                     join_convolutions};

}  // namespace sennit::detail::patterns
