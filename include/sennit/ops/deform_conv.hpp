#pragma once

// ONNX's `DeformConv`: the input is sampled where each tap lands, and the samples are multiplied by
// the weights.

#include <vector>

#include <sennit/ops/conv.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/range.hpp>
#include <sennit/ops/sampling.hpp>

namespace sennit::detail::rules {

/// Returns where each tap lands before its offset, as [positions, taps, axes].
inline Id regular_points(Emitter& emitter, const std::vector<WindowAxis>& axes, DataType type) {
  const std::size_t rank = axes.size();
  Extents whole = window_positions(axes);
  for (const WindowAxis& axis : axes) whole.emplace_back(axis.taps);
  const auto count_along = [&](std::size_t index, Extent start, int64_t step) {
    Extents shape(whole.size() + 1, 1);
    shape[index] = whole[index];
    return cast_to(
        emitter,
        emitter.emit(Sequence{}, {}, {DataType::int64, shape}, {.arguments = {start, step}}), type);
  };
  std::vector<Id> coordinates;
  for (std::size_t i = 0; i < rank; ++i) {
    const Id pixels = map(emitter, Function::add, count_along(i, -axes[i].before, axes[i].stride),
                          count_along(rank + i, 0, axes[i].dilation));
    coordinates.push_back(emitter.broadcast(pixels, joined(whole, {1})));
  }
  return emitter.reshape(emitter.concat(coordinates, whole.size()),
                         {size_of(whole.part(0, rank)), size_of(whole.from(rank)), rank});
}

/// Returns the masked samples, as [batch, positions, taps, offset groups, channels of one].
inline Id deformed_samples(Site& site, const std::vector<WindowAxis>& axes) {
  const Extents from = site.shape(site.in(0));
  const int64_t groups = Site::require_count("offset_group", site.integer("offset_group", 1), 1);
  if (from[1] % groups != 0)
    fail({"offset_group is ", groups, ", but must divide the ", from[1], " channels."});
  const Extent batch = from[0];
  const Extent channels = from[1] / groups;
  const Extent taps = size_of(site.shape(site.in(1)).from(2));
  const Extents positions = window_positions(axes);
  const Extent count = size_of(positions);
  // Takes an input with `values` for each group, tap and position to [images, positions, taps,
  // values].
  const auto by_position = [&](std::size_t input, Extent values) {
    const Id given = site.real_input(input, joined({batch, groups * taps * values}, positions));
    return site.permute(site.reshape(given, {batch * groups, taps, values, count}), {0, 3, 1, 2});
  };
  const std::size_t rank = axes.size();
  Id points = map(site, Function::add, by_position(2, rank),
                  regular_points(site, axes, site.type(site.in(0))));
  points =
      site.reshape(site.slice(points, 3, rank - 1, rank, -1), {batch * groups, count * taps, rank});
  const Id images = site.reshape(
      site.permute(site.reshape(site.in(0), {batch, groups, channels, size_of(from.from(2))}),
                   {0, 1, 3, 2}),
      joined(joined({batch * groups, 1}, from.from(2)), {channels}));
  Id samples =
      site.reshape(sample_at(site, images, points, {}), {batch * groups, count, taps, channels});
  if (site.has(4)) samples = map(site, Function::multiply, samples, by_position(4, 1));
  return site.permute(site.reshape(samples, {batch, groups, count, taps, channels}),
                      {0, 2, 3, 1, 4});
}

inline void deform_conv(Site& site) {
  site.require_rank(0, 3, 5);
  const std::vector<WindowAxis> axes = conv_axes(site, false);
  const int64_t groups = site.integer("group", 1);
  const Extents kernel = site.shape(site.in(1));
  const Extents places = joined({site.extent(site.in(0), 0)}, window_positions(axes));
  const Extent rows = size_of(places);
  const Extent taps = size_of(kernel.from(2));
  const Extents stack = groups > 1 ? Extents{groups} : Extents{};
  // Both operands have their depth in the order [tap][channel].
  const Id samples = site.permute(
      site.reshape(deformed_samples(site, axes), {rows, taps, groups, kernel[1]}), {2, 0, 1, 3});
  Id y = multiply_matrices(site, site.reshape(samples, joined(stack, {rows, taps * kernel[1]})),
                           site.reshape(channels_last(site, site.in(1)),
                                        joined(stack, {kernel[0] / groups, taps * kernel[1]})),
                           true);
  if (groups > 1) y = site.reshape(site.permute(y, {1, 0, 2}), {rows, kernel[0]});
  site.give(channels_first(site, site.reshape(with_bias(site, y, 3), joined(places, {kernel[0]}))));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator DeformConv{
    .name = "DeformConv",
    .rule = rules::deform_conv,
    .inputs = 5,
    .attributes =
        {{"kernel_shape"}, {"strides"}, {"dilations"}, {"pads"}, {"group"}, {"offset_group"}},
    .note = "1-D to 3-D",
    .is_layer = true};

}  // namespace sennit::detail::operators
