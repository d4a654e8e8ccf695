#pragma once

// The gradients of convolutions, products, recurrences and users' operators. Those of the weights
// come first, so that the layer's input dies before its gradient is made.

#include <vector>

#include <sennit/ops/conv_transpose.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/prepared.hpp>
#include <sennit/train/gradients/site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail::gradients {

/// Returns the filter gradient of a depthwise convolution. A group of one channel is too small for
/// a matrix product, so each tap is a sum of products, vectorised over the channels.
inline Id depthwise_filter_gradient(GradientSite& site, const ConvGeometry& geometry) {
  std::vector<Id> taps;
  for (int64_t tap = 0; tap < geometry.y.taps * geometry.x.taps; ++tap) {
    Id x = site.in(0);
    Id dy = site.gradient();
    for (const std::size_t index : {2U, 3U}) {
      const ConvAxis& axis = index == 2 ? geometry.y : geometry.x;
      const int64_t first =
          axis.input_at(0, index == 2 ? tap / geometry.x.taps : tap % geometry.x.taps);
      const Range live = axis.inside(first, axis.stride, axis.outputs);
      x = site.slice(x, index, first + live.begin * axis.stride, live.size(), axis.stride);
      dy = site.slice(dy, index, live.begin, live.size());
    }
    taps.push_back(site.size(x) > 0
                       ? sum_of_products(site, x, dy, {0, 2, 3})
                       : site.filled(0, {DataType::float32, {1, geometry.groups, 1, 1}}));
  }
  return site.concat(taps, 2);
}

inline void rule(GradientSite& site, const Convolution& conv) {
  const Conv2dShape shape =
      conv_shape_for(conv.layer, site.shape(site.in(0)).pinned(), site.step.arguments.pinned());
  const ConvGeometry geometry = check_shape(shape);
  site.pass(1, [&] {
    if (geometry.groups >= 4 && geometry.group_channels * geometry.group_filters == 1)
      return depthwise_filter_gradient(site, geometry);
    return site.emit(FilterGradient{shape, conv.format}, {site.in(0), site.gradient()},
                     {DataType::float32, site.shape(site.in(1))}, site.costing(1));
  });
  site.pass(0, [&] {
    std::vector<rules::WindowAxis> axes;
    for (const ConvAxis& axis : {geometry.y, geometry.x}) {
      const int64_t past_the_end = axis.input_at(axis.outputs - 1, axis.taps - 1) + 1 - axis.inputs;
      axes.push_back(
          {axis.outputs, axis.taps, axis.stride, axis.dilation, axis.padding, past_the_end});
    }
    return rules::convolve_transposed(site, site.gradient(), site.in(1), axes,
                                      {geometry.groups, conv.format, true});
  });
}

inline void rule(GradientSite& site, const MatrixProduct& product) {
  const Id a = site.in(0);
  const Id b = site.in(1);
  const Id dy = site.gradient();
  const auto turned = [&](Id x) {
    return site.permute(x, site.rank(x) == 2 ? Shape{1, 0} : Shape{0, 2, 1});
  };
  site.pass(1, [&] {
    // Compute b's gradient in the order in which b lies in memory, which a transposition changes.
    const bool is_turned =
        site.producer(b) != nullptr && site.producer(b)->is<Permute>() &&
        site.producer(b)->as<Permute>()->axes.back() != static_cast<int64_t>(site.rank(b)) - 1;
    const bool by_columns = product.transposed != is_turned;
    const Id db = rules::multiply_matrices(site, turned(by_columns ? dy : a), by_columns ? a : dy,
                                           false, product.format);
    return is_turned ? turned(db) : db;
  });
  site.pass(0, [&] {
    return rules::multiply_matrices(site, dy, b, !product.transposed, product.format);
  });
}

inline void rule(GradientSite& site, const Recurrence& recurrence) {
  const Id x = site.in(Recurrence::x);
  std::vector<Id> inputs{x, site.record()};
  for (std::size_t i = 0; i < site.step.outputs.size(); ++i) inputs.push_back(site.gradient(i));
  std::vector<Id> sources(site.step.inputs.begin() + Recurrence::w, site.step.inputs.end());
  sources.erase(sources.begin() + RecurrenceGradient::weights);  // the lengths
  if (site.varies(x)) sources.push_back(x);
  std::vector<SlotType> types;
  types.reserve(sources.size());
  for (const Id source : sources) {
    // A frozen or missing tensor gets an empty gradient, which is then not computed.
    types.push_back({DataType::float32, site.varies(source) ? site.shape(source) : Extents{0}});
  }
  const std::vector<Id> results = site.emit_many(RecurrenceGradient{recurrence, site.varies(x)},
                                                 inputs, types, site.costing(2));
  for (std::size_t i = 0; i < sources.size(); ++i) site.add_to(sources[i], results[i]);
}

inline void rule(GradientSite& site, const Prepared& forward) {
  if (!forward.prepared->gradient) refuse_gradient();
  std::vector<Id> inputs = site.step.inputs;
  inputs.insert(inputs.end(), site.step.outputs.begin(), site.step.outputs.end());
  for (std::size_t i = 0; i < site.step.outputs.size(); ++i) {
    const Id gradient = site.gradient(i);
    inputs.push_back(gradient != no_id
                         ? gradient
                         : site.filled(0, {DataType::float32, site.shape(site.step.outputs[i])}));
  }
  std::vector<SlotType> types;
  types.reserve(site.step.inputs.size());
  for (const Id input : site.step.inputs) types.push_back({DataType::float32, site.shape(input)});
  Prepared backward = forward;
  backward.is_gradient = true;
  const std::vector<Id> results = site.emit_many(backward, inputs, types, site.costing(2));
  for (std::size_t i = 0; i < results.size(); ++i) site.add_to(site.in(i), results[i]);
}

}  // namespace sennit::detail::gradients
