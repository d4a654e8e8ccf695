#pragma once

#include <vector>

#include <sennit/ops/layer.hpp>
#include <sennit/plan/patterns.hpp>

namespace sennit::detail::patterns {

/// Emits `whole` in the place of `siblings`, which are layers on one input, and of which the step
/// in `site` is the first. Their weights are joined along `weights_axis`, and each of their results
/// becomes a slice. Returns the first one's.
template <class AnyLayer>
Id join_layers(PatternSite& site, AnyLayer whole, const std::vector<Step>& siblings,
               std::size_t weights_axis) {
  whole.scale.clear();
  whole.bias.clear();
  std::vector<Id> weights;
  Flops flops{0, site.step.flops.count};
  std::size_t columns = 0;
  for (const Step& sibling : siblings) {
    const auto count = to_size(site.extent(sibling.outputs[0], 1).pinned());
    const auto append = [&](std::vector<float>& all, const std::vector<float>& own, float neutral) {
      if (all.empty() && own.empty()) return;
      all.resize(columns, neutral);
      all.insert(all.end(), own.begin(), own.end());
      all.resize(columns + count, neutral);
    };
    append(whole.scale, sibling.as<Layer>()->scale, 1);
    append(whole.bias, sibling.as<Layer>()->bias, 0);
    weights.push_back(sibling.inputs[1]);
    flops.add(sibling.flops);
    columns += count;
  }
  Extents shape = site.shape(site.out());
  shape[1] = columns;
  const Id y = site.emit(whole, {site.step.inputs[0], site.concat(weights, weights_axis)},
                         {DataType::float32, shape}, {flops, site.step.arguments});
  const Extent own_columns = site.extent(site.out(), 1);
  Extent start = own_columns;
  for (std::size_t i = 1; i < siblings.size(); ++i) {
    const Extent count = site.extent(siblings[i].outputs[0], 1);
    site.replacements.emplace_back(siblings[i].outputs[0], site.slice(y, 1, start, count));
    start += count;
  }
  return site.slice(y, 1, 0, own_columns);
}

}  // namespace sennit::detail::patterns
