#pragma once

// Between an image and the matrix of its patches (im2col and col2im), in any number of dimensions.
// Convolutions that MEC's kernels do not take, such as those in float64, are products with it.

#include <algorithm>
#include <vector>

#include <sennit/ops/reduce.hpp>
#include <sennit/ops/window.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

/// Takes [batch, channels, pixels...] to [batch, channels * taps, positions]. Padding gives zeros.
inline Id unfold_patches(Emitter& emitter, Id x, const std::vector<WindowAxis>& axes) {
  const Extents shape = emitter.shape(x);
  std::vector<AxisWindow> windows;
  Extents split{shape[0] * shape[1]};
  Shape order(2 * axes.size() + 1);
  Extent taps = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const WindowAxis& axis = axes[i];
    const auto rule = [count = axis.taps, stride = axis.stride, dilation = axis.dilation](
                          const TapSizes& sizes, AxisTaps& table) {
      AxisTaps::require_few(static_cast<double>(sizes.outputs));
      const int64_t positions = sizes.outputs / count;
      for (int64_t j = 0; j < sizes.outputs; ++j, table.end_output()) {
        const int64_t pixel = j / positions * dilation + j % positions * stride - sizes.before;
        if (pixel >= 0 && pixel < sizes.inputs) table.add(pixel, 1);
      }
    };
    windows.push_back({i + 2, axis.taps * axis.positions(), rule, axis.before});
    split = joined(split, {axis.taps, axis.positions()});
    order[1 + i] = static_cast<int64_t>(1 + 2 * i);
    order[1 + axes.size() + i] = static_cast<int64_t>(2 + 2 * i);
    taps = taps * axis.taps;
  }
  x = emitter.permute(emitter.reshape(apply_window(emitter, x, windows), split), order);
  return emitter.reshape(x, {shape[0], shape[1] * taps, size_of(window_positions(axes))});
}

/// Adds up overlapping patches: the transpose of `unfold_patches`. `axes` describes the image that
/// results, and `positions` is the number of patches along each axis.
inline Id fold_patches(Emitter& emitter, Id patches, Extent channels,
                       const std::vector<WindowAxis>& axes, const Extents& positions) {
  std::vector<AxisWindow> windows;
  Extents split{emitter.extent(patches, 0), channels};
  Extents merged{split[0]};
  Shape order{0};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const WindowAxis& axis = axes[i];
    const auto rule = [count = axis.taps, stride = axis.stride, dilation = axis.dilation,
                       reach = axis.reach()](const TapSizes& sizes, AxisTaps& table) {
      AxisTaps::require_few(static_cast<double>(sizes.outputs));
      const int64_t places = sizes.inputs / count;
      for (int64_t pixel = 0; pixel < sizes.outputs; ++pixel, table.end_output()) {
        const int64_t at = pixel + sizes.before;
        for (int64_t place = std::min(at / stride, places - 1);
             place >= 0 && at - place * stride < reach; --place) {
          const int64_t distance = at - place * stride;
          if (distance % dilation == 0) table.add(distance / dilation * places + place, 1);
        }
      }
    };
    windows.push_back({i + 2, axis.inputs, rule, axis.before});
    split.emplace_back(axis.taps);
    merged.push_back(axis.taps * positions[i]);
    order.push_back(static_cast<int64_t>(2 + i));
    order.push_back(static_cast<int64_t>(2 + axes.size() + i));
  }
  // The one copy that pairs each axis's taps with its positions also makes the channels contiguous.
  order.push_back(1);
  const Id paired = emitter.permute(emitter.reshape(patches, joined(split, positions)), order);
  return apply_window(emitter,
                      channels_first(emitter, emitter.reshape(paired, joined(merged, {channels}))),
                      windows);
}

/// Emits a convolution as sums of products with the patches.
inline Id convolve_patches(Emitter& emitter, Id x, Id weights, const std::vector<WindowAxis>& axes,
                           int64_t groups) {
  const Extent batch = emitter.extent(x, 0);
  const Extents kernel = emitter.shape(weights);
  const Extent depth = size_of(kernel.from(1));
  const Extents positions = window_positions(axes);
  const Id patches = emitter.reshape(unfold_patches(emitter, x, axes),
                                     {batch, groups, 1, depth, size_of(positions)});
  weights = emitter.reshape(weights, {groups, kernel[0] / groups, depth, 1});
  return emitter.reshape(sum_of_products(emitter, patches, weights, {3}),
                         joined({batch, kernel[0]}, positions));
}

/// Emits a transposed convolution as a patch for each input pixel, and their sum. The pads of
/// `axes` say how much is cut from the whole result.
inline Id spread_patches(Emitter& emitter, Id x, Id weights, std::vector<WindowAxis> axes,
                         int64_t groups) {
  const Extents shape = emitter.shape(x);
  const Extents kernel = emitter.shape(weights);
  const Extent channels = shape[1] / groups;
  const Id patches = sum_of_products(
      emitter, emitter.reshape(x, {shape[0], groups, channels, 1, size_of(shape.from(2))}),
      emitter.reshape(weights, {groups, channels, size_of(kernel.from(1)), 1}), {2});
  for (WindowAxis& axis : axes) axis.inputs = axis.transposed_outputs(axis.stride);
  return fold_patches(emitter, patches, groups * kernel[1], axes, shape.from(2));
}

}  // namespace sennit::detail::rules
