#pragma once

// ONNX's `Conv`, and the rule's parts that a transposed convolution and the gradients share.

#include <vector>

#include <sennit/ops/conv_depth.hpp>
#include <sennit/ops/convolution.hpp>
#include <sennit/ops/fusions/padding.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/ops/patches.hpp>
#include <sennit/ops/patterns/depth_first.hpp>
#include <sennit/ops/patterns/pointwise.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

struct ConvSettings {
  int64_t groups = 1;
  WeightFormat format = WeightFormat::f32;
  bool is_gradient = false;
};

/// The sizes of a convolution's step, whatever its types.
struct ConvStep {
  Conv2dShape layer;  ///< The fields but the batch, the image's size and the padding.
  Extents output;
  StepDetails details;
};

inline ConvStep conv_step(const Extents& input, const Shape& kernel, const WindowAxis& y,
                          const WindowAxis& across, int64_t groups) {
  const Conv2dShape layer{.channels = input[1].pinned(),
                          .filters = kernel[0],
                          .kernel = {y.taps, across.taps},
                          .stride = {y.stride, across.stride},
                          .dilation = {y.dilation, across.dilation},
                          .groups = groups};
  const Extents pads{y.before, across.before, y.after, across.after};
  check_shape(conv_shape_for(layer, input.current(), pads.current()));
  // The check above has seen only the present sizes. These guards keep the plan to sizes that pass.
  for (const Extent& count : joined(pads, {y.room(), across.room()})) static_cast<void>(count >= 0);
  const Extents output{input[0], kernel[0], y.room() / y.stride + 1,
                       across.room() / across.stride + 1};
  const double depth = static_cast<double>(size_of(std::span{kernel}.subspan(1)));
  return {layer, output, {{2 * depth, size_of(output)}, pads}};
}

/// Emits a convolution of an NCHW input by OIHW weights.
inline Id convolve(Emitter& emitter, Id x, Id weights, const WindowAxis& y,
                   const WindowAxis& across, const ConvSettings& settings) {
  const auto [layer, output, details] =
      conv_step(emitter.shape(x), emitter.shape(weights).pinned(), y, across, settings.groups);
  // The best algorithm depends on the number of pixels, until there are enough for every tile.
  // A plan for 4096 or more serves all from 1024 up, and a smaller one a factor of 4 either way.
  const Extent pixels = output[0] * output[2] * output[3];
  if (y.taps * across.taps > 1 && (pixels.current() < 4096 || pixels < 1024)) pixels.keep_near(4);
  return emitter.emit(Convolution{layer, settings.format, settings.is_gradient}, {x, weights},
                      {DataType::float32, output}, details);
}

/// Returns `x` with four axes. A tensor with one spatial axis becomes an image of one row.
inline Id as_image(Emitter& emitter, Id x) {
  const Extents s = emitter.shape(x);
  return s.size() == 4 ? x : emitter.reshape(x, {s[0], s[1], 1, s[2]});
}

/// The window along an axis that is only there to make an image.
inline WindowAxis unit_window(Extent inputs = 1) { return {inputs, 1, 1, 1, 0, 0}; }

/// Checks that the weights suit the input, which has as many axes, and returns the window along
/// each spatial axis.
inline std::vector<WindowAxis> conv_windows(const Site& site, Id x, Id weights, bool transposed) {
  const Shape kernel = site.shape(weights).pinned();
  const int64_t channels = site.extent(x, 1).pinned();
  const int64_t groups = Site::require_count("group", site.integer("group", 1), 1);
  if (kernel[0] % groups != 0 || channels % groups != 0 ||
      (transposed ? kernel[0] != channels : kernel[1] != channels / groups)) {
    fail({"the weights have shape ",
          {kernel},
          ", but the input has ",
          channels,
          " channels in ",
          groups,
          " groups."});
  }
  return windows_over(site, site.shape(x).from(2), {kernel.begin() + 2, kernel.end()}, transposed);
}

/// Like `conv_windows`, for a node whose first two inputs must be floats.
inline std::vector<WindowAxis> conv_axes(Site& site, bool transposed) {
  site.require_rank(0, 3);
  site.require_rank(1, site.rank(site.real_input(0)), site.rank(site.in(0)));
  site.require_same_type(site.in(0), site.in(1));
  return conv_windows(site, site.in(0), site.in(1), transposed);
}

/// Returns whether the node can run on MEC's kernels.
inline bool suits_mec(const Site& site) {
  return site.type(site.in(0)) == DataType::float32 && site.rank(site.in(0)) <= 5;
}

/// Adds the node's input `bias`, if it has one, along axis 1.
inline Id with_bias(Site& site, Id y, std::size_t bias = 2) {
  if (!site.has(bias)) return y;
  return map(site, Function::add, y,
             along_channels(site, site.real_input(bias, {site.extent(y, 1)}), site.rank(y)));
}

/// Adds the bias, and gives the output the input's rank.
inline void finish_conv(Site& site, Id y) {
  const Extents s = site.shape(y);
  y = with_bias(site, y);
  site.give(site.rank(site.in(0)) == s.size() ? y : site.reshape(y, {s[0], s[1], s[3]}));
}

/// Emits a 3-D convolution with its bias.
inline Id convolve_volume(Site& site, const std::vector<WindowAxis>& axes, int64_t groups) {
  const Id x = site.in(0);
  const Id weights = site.in(1);
  const Extents s = site.shape(x);
  const Extents k = site.shape(weights);
  const Extents positions = window_positions(axes);
  const auto is_unit = [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  };
  if (is_unit(axes[1]) && is_unit(axes[2])) {
    // A kernel that spans only the depth sees each plane as one row of an image.
    const Extent row = s[3] * s[4];
    const Id y = convolve(site, site.reshape(x, {s[0], s[1], s[2], row}),
                          site.reshape(weights, k.part(0, 4)), axes[0], unit_window(row), {groups});
    return site.reshape(with_bias(site, y), joined({s[0], k[0]}, positions));
  }
  const std::vector<Id> taps = planes_by_tap(site, x, axes[0]);
  const auto convolve_planes = [&](Id planes, Id filters, Extent channels) {
    return convolve(site, planes, site.reshape(filters, {k[0], channels, k[3], k[4]}), axes[1],
                    axes[2], {groups});
  };
  Id y = no_id;
  // Few channels make a product too shallow, and are cheap to copy. Depthwise layers keep their own
  // kernels.
  if (k[1] < 16 && (groups == 1 || k[1] > 1)) {
    y = with_bias(site, convolve_planes(taps_as_channels(site, taps, groups),
                                        site.permute(weights, {0, 2, 1, 3, 4}), k[2] * k[1]));
  } else {
    // Each sum becomes the residual of the next convolution.
    for (std::size_t tap = 0; tap < taps.size(); ++tap) {
      const Id term =
          convolve_planes(channels_first(site, taps[tap]), site.slice(weights, 2, tap, 1), k[1]);
      y = tap == 0 ? with_bias(site, term) : map(site, Function::add, y, term);
    }
  }
  return planes_as_volume(site, y, positions[0], s[0]);
}

inline void conv(Site& site) {
  const std::vector<WindowAxis> axes = conv_axes(site, false);
  const int64_t groups = site.integer("group", 1);
  if (!suits_mec(site))
    return finish_conv(site, convolve_patches(site, site.in(0), site.in(1), axes, groups));
  if (axes.size() == 3) return site.give(convolve_volume(site, axes, groups));
  finish_conv(site, convolve(site, as_image(site, site.in(0)), as_image(site, site.in(1)),
                             axes.size() == 2 ? axes[0] : unit_window(), axes.back(), {groups}));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Conv{.name = "Conv",
                               .rule = rules::conv,
                               .inputs = 3,
                               .attributes = extended(window_attributes, {{"group"}}),
                               .rewrite = &fusions::zeros_into_padding,
                               .patterns = {&patterns::stride_before_pointwise,
                                            &patterns::narrow_siblings, &patterns::depth_first},
                               .note = "Slow in float64, and in more than three dimensions",
                               .is_layer = true};

}  // namespace sennit::detail::operators
