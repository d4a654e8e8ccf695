#pragma once

// Caffe's layers that slide a window: Convolution, Deconvolution, Pooling and LRN.

#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <sennit/formats/caffe_site.hpp>

namespace sennit::detail::caffe {

/// Returns a value for each of `axes` spatial axes: from a field such as `kernel_size`, given once
/// or for each axis, or from two fields such as `kernel_h` and `kernel_w`.
inline Shape per_axis(const TextField& p, const std::string& all, const std::string& each,
                      int64_t otherwise, std::size_t axes) {
  Shape values = p.list<int64_t>(all);
  if (p.find(each + "_h") != nullptr || p.find(each + "_w") != nullptr) {
    if (!values.empty()) fail({all, " is given, and so is ", each, "_h or ", each, "_w."});
    values = {p.get(each + "_h", otherwise), p.get(each + "_w", otherwise)};
  }
  if (values.size() > 1 && values.size() != axes)
    fail({all, " has ", values.size(), " values, but there are ", axes, " spatial axes."});
  values.resize(axes, values.empty() ? otherwise : int64_t{values[0]});
  return values;
}

inline Attributes window_of(const TextField& p, std::size_t axes) {
  const Shape before = per_axis(p, "pad", "pad", 0, axes);
  Shape pads = before;
  pads.insert(pads.end(), before.begin(), before.end());
  return {{"kernel_shape", per_axis(p, "kernel_size", "kernel", 0, axes)},
          {"strides", per_axis(p, "stride", "stride", 1, axes)},
          {"pads", pads}};
}

/// Returns the number of a convolution's spatial axes, which are those after its channels' `axis`.
/// If the bottom's rank is not known, the stored filters or the settings tell it.
inline std::size_t spatial_axes(const LayerSite& site, const TextField& p, int64_t axis,
                                const Tensor* filters) {
  if (axis < 0) return to_size(-axis - 1);
  if (site.rank) return to_size(*site.rank - axis - 1);
  if (filters != nullptr && filters->shape().size() >= 2) return filters->shape().size() - 2;
  for (const char* name : {"kernel_size", "stride", "pad", "dilation"}) {
    if (p.all(name).size() > 1) return p.all(name).size();
  }
  return 2;
}

/// Adds a convolution for each bottom. They all have the same weights.
inline std::vector<Value> convolutions(LayerSite& site, bool transposed) {
  const TextField& p = site.settings("convolution_param");
  if (site.bottoms.empty()) fail({"it has no bottom."});
  const int64_t axis = site.axis(p, 1);
  const int64_t outputs = count_of(p, "num_output", 0);
  const auto groups = p.get<int64_t>("group", 1);
  Tensor stored = site.has_weights() ? site.next_blob() : Tensor{};
  const std::size_t axes = spatial_axes(site, p, axis, site.has_weights() ? &stored : nullptr);
  require_rank_limit(axes + 2);

  Attributes attributes = axes > 0 ? window_of(p, axes) : Attributes{};
  attributes.set({"group", groups});
  if (axes > 0) attributes.set({"dilations", per_axis(p, "dilation", "dilation", 1, axes)});
  // With no spatial axis there is no window, and the layer runs on a signal of one sample.
  if (axes == 0) {
    for (const char* name : {"kernel_size", "stride", "pad", "dilation"})
      static_cast<void>(p.find(name));
  }
  const Shape kernel = attributes.get("kernel_shape", Shape{});
  if (groups < 1 || outputs % groups != 0 || (axes > 0 && std::ranges::min(kernel) < 1))
    fail({"the kernel must be at least 1, and group must divide num_output."});

  Shape shape = transposed ? Shape{-1, outputs / groups} : Shape{outputs, -1};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  Attributes if_missing = transposed ? Attributes{} : Attributes{{"groups", groups}};
  if (axis != 1) if_missing.set({"axis", axis});
  Value filters = site.has_weights() ? site.learned(site.shaped(std::move(stored), shape))
                                     : site.weights(shape, if_missing);
  if (axes == 0) filters = site.reshape(filters, {site.list({0, 0, 1})});
  const Value bias = p.get("bias_term", true) ? site.weights({outputs}) : Value{};

  const bool is_plain = axis == 1 && axes > 0;
  std::vector<Value> tops;
  for (const Value x : site.bottoms) {
    std::vector<Value> inputs{x, filters};
    if (bias) inputs.push_back(bias);
    if (!is_plain) {  // all axes before the channels are the batch
      inputs[0] = site.reshape(
          x, {site.list({-1}), site.extents_from(x, axis), site.list(Shape(axes == 0 ? 1 : 0, 1))});
    }
    Value y = site.add(transposed ? "ConvTranspose" : "Conv", inputs, attributes);
    if (!is_plain) {
      y = site.reshape(y, {site.extents_before(x, axis),
                           site.add("Shape", {y}, {{"start", 1}, {"end", axes + 2}})});
    }
    tops.push_back(y);
  }
  return tops;
}

/// Adds a max pooling and its mask, which has the place of each maximum within its channel.
inline std::vector<Value> maxima_and_mask(LayerSite& site, const Attributes& window,
                                          bool is_global) {
  const Value x = site.only();
  std::vector<Value> tops;
  if (is_global) {
    const Value planes = site.reshape(x, {site.list({0, 0, -1, 1})});
    tops = {site.add("GlobalMaxPool", {x}), site.add("ArgMax", {planes}, {{"axis", 2}})};
  } else {
    tops = site.add_many(2, "MaxPool", {x}, window);
    const Value pixels = site.add("ReduceProd", {site.extents_from(x, 2)});
    tops[1] = site.add("Mod", {tops[1], pixels}, {{"fmod", 1}});
  }
  tops[1] = site.as_floats(tops[1]);
  return tops;
}

inline std::vector<Value> pooling(LayerSite& site) {
  const TextField& p = site.settings("pooling_param");
  for (const char* name : {"kernel_size", "stride", "pad"}) {
    if (p.list<int64_t>(name).size() > 1)
      fail({name, " is given twice, but a pooling has one; use the fields that end in _h and _w."});
  }
  enum : int64_t { largest, mean, stochastic };
  const int64_t method = choice_of(p, "pool", largest, {"MAX", "AVE", "STOCHASTIC"});
  const bool rounds_up = choice_of(p, "round_mode", 0, {"CEIL", "FLOOR"}) == 0;
  const bool is_global = p.get("global_pooling", false);
  Attributes attributes = window_of(p, 2);
  if (p.get("ceil_mode", true) && rounds_up) attributes.set({"sennit.ceil_mode", 2});
  if (method != largest) attributes.set({"count_include_pad", 1});
  if (is_global && (attributes.get<Shape>("kernel_shape") != Shape{0, 0} ||
                    attributes.get<Shape>("strides") != Shape{1, 1} ||
                    attributes.get<Shape>("pads") != Shape(4, 0)))
    fail({"with global_pooling there must be no kernel, no pad, and a stride of 1."});
  if (method == largest && site.tops == 2) return maxima_and_mask(site, attributes, is_global);
  const auto pooled = [&](Value x) {
    if (is_global) return site.add(method == largest ? "GlobalMaxPool" : "GlobalAveragePool", {x});
    return site.add(method == largest ? "MaxPool" : "AveragePool", {x}, attributes);
  };
  const Value x = site.only();
  if (method != stochastic) return {pooled(x)};
  // In the phase TEST, stochastic pooling is the mean with each value as its own weight.
  const Value squares = pooled(site.add("Mul", {x, x}));
  return {site.add("Div", {squares, site.plus(pooled(x), std::numeric_limits<float>::min())})};
}

inline Value local_response(LayerSite& site) {
  const TextField& p = site.settings("lrn_param");
  const int64_t size = count_of(p, "local_size", 5);
  if (size % 2 == 0) fail({"local_size is ", size, ", but must be odd."});
  const float alpha = p.get("alpha", 1.0F);
  const float beta = p.get("beta", 0.75F);
  const float k = p.get("k", 1.0F);
  const Value x = site.only();
  if (choice_of(p, "norm_region", 0, {"ACROSS_CHANNELS", "WITHIN_CHANNEL"}) == 0)
    return site.add("LRN", {x}, {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", k}});
  // Within a channel, Caffe takes 1 for k.
  const Value means = site.add(
      "AveragePool", {site.add("Mul", {x, x})},
      {{"kernel_shape", Shape(2, size)}, {"pads", Shape(4, size / 2)}, {"count_include_pad", 1}});
  const Value base = site.plus(site.times(means, alpha), 1);
  return site.add("Mul", {x, site.add("Pow", {base, site.scalar(-beta)})});
}

}  // namespace sennit::detail::caffe
