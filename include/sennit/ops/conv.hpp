#pragma once

// ONNX's `Conv`, and the rule's parts that a transposed convolution and the gradients share.

#include <string>
#include <vector>

#include <sennit/ops/convolution.hpp>
#include <sennit/ops/fusions/padding.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

struct ConvSettings {
  int64_t groups = 1;
  WeightFormat format = WeightFormat::f32;
  bool is_gradient = false;
};

/// Emits a convolution of an NCHW input by OIHW weights.
inline Id convolve(Emitter& emitter, Id x, Id weights, const WindowAxis& y,
                   const WindowAxis& across, const ConvSettings& settings) {
  const Extents input = emitter.shape(x);
  const Shape kernel = emitter.shape(weights).pinned();
  const Convolution conv{{.channels = input[1].pinned(),
                          .filters = kernel[0],
                          .kernel = {y.taps, across.taps},
                          .stride = {y.stride, across.stride},
                          .dilation = {y.dilation, across.dilation},
                          .groups = settings.groups},
                         settings.format,
                         settings.is_gradient};
  const Extents pads{y.before, across.before, y.after, across.after};
  if (kernel[1] != check_shape(conv.shape_for(input.current(), pads.current())).group_channels) {
    fail({"the weights have shape ",
          {kernel},
          ", but the input has ",
          input[1],
          " channels in ",
          settings.groups,
          " groups."});
  }
  // The check above has seen only the present sizes. These guards keep the plan to sizes that pass.
  for (const Extent& count : joined(pads, {y.room(), across.room()})) static_cast<void>(count >= 0);
  const Extents output{input[0], kernel[0], y.room() / y.stride + 1,
                       across.room() / across.stride + 1};
  // The best algorithm depends on the number of pixels, until there are enough for every tile.
  // A plan for 4096 or more serves all from 1024 up, and a smaller one a factor of 4 either way.
  const Extent pixels = output[0] * output[2] * output[3];
  if (y.taps * across.taps > 1 && (pixels.current() < 4096 || pixels < 1024)) pixels.keep_near(4);
  const double depth = static_cast<double>(size_of(std::span{kernel}.subspan(1)));
  return emitter.emit(conv, {x, weights}, {DataType::float32, output},
                      {{2 * depth, size_of(output)}, pads});
}

/// Returns `x` with four axes. A tensor with one spatial axis becomes an image of one row.
inline Id as_image(Emitter& emitter, Id x) {
  const Extents s = emitter.shape(x);
  return s.size() == 4 ? x : emitter.reshape(x, {s[0], s[1], 1, s[2]});
}

inline std::vector<WindowAxis> image_axes(Site& site, bool transposed) {
  site.require_rank(0, 3, 4);
  site.require_rank(1, site.rank(site.float_input(0)), site.rank(site.in(0)));
  const Shape weights = site.shape(site.float_input(1)).pinned();
  std::vector<WindowAxis> axes =
      window_axes(site, {weights.begin() + 2, weights.end()}, transposed);
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 1, 1, 1, 0, 0});
  return axes;
}

/// Adds the bias, and gives the output the input's rank.
inline void finish_image(Site& site, Id y) {
  const Extents s = site.shape(y);
  if (site.has(2))
    y = map(site, Function::add, y, along_channels(site, site.float_input(2, {s[1]}), 4));
  site.give(site.rank(site.in(0)) == 4 ? y : site.reshape(y, {s[0], s[1], s[3]}));
}

inline void conv(Site& site) {
  const std::vector<WindowAxis> axes = image_axes(site, false);
  finish_image(site, convolve(site, as_image(site, site.in(0)), as_image(site, site.in(1)), axes[0],
                              axes[1], {site.integer("group", 1)}));
}

inline std::string too_many_dimensions(const GraphNode& node) {
  for (const Attribute& attribute : node.attributes) {
    const auto* extents = std::get_if<Shape>(&attribute.value);
    if (attribute.name == "kernel_shape" && extents != nullptr && extents->size() > 2)
      return std::to_string(extents->size()) + " dimensions";
  }
  return "";
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Conv{.name = "Conv",
                               .rule = rules::conv,
                               .inputs = 3,
                               .attributes = extended(window_attributes, {{"group"}}),
                               .objection = rules::too_many_dimensions,
                               .rewrite = &fusions::zeros_into_padding,
                               .note = "1-D and 2-D"};

}  // namespace sennit::detail::operators
