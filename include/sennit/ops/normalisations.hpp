#pragma once

#include <vector>

#include <sennit/ops/reduce.hpp>

namespace sennit::detail::rules {

struct Standardised {
  Id values;
  Id mean;
  Id inverse_deviation;
};

inline Id inverse_deviation(Site& site, Id variance) {
  using enum Function;
  const DataType type = site.type(variance);
  return map(site, divide, site.scalar(1, type),
             map(site, {sqrt},
                 map(site, add, variance, site.scalar(site.number("epsilon", 1e-5F), type))));
}

/// Normalises `x` to zero mean and unit variance along `axes`. It takes two passes, so that a large
/// mean costs the variance no precision. The first pass's mean is rounded to float, so the second
/// also measures what is left of it.
inline Standardised standardise(Site& site, Id x, const Axes& axes) {
  using enum Function;
  const Id centre = reduce_axes(site, Reduction::mean, x, axes);
  const Id centred = map(site, subtract, x, centre);
  const Id rest = reduce_axes(site, Reduction::mean, centred, axes);
  const Id minus_rest = scaled(site, rest, -1);
  const Id squares = sum_of_products(site, centred, centred, axes, Reduction::mean);
  const Id scale = inverse_deviation(
      site, map(site, {multiply_add, 0, infinity}, {rest, minus_rest, squares}, site.type(x)));
  const Id y = multiply_and_add(site, centred, scale, map(site, multiply, minus_rest, scale));
  // dx = (dy - mean(dy) - y mean(dy y)) / deviation
  site.set_gradient(
      y, {{x}, [=](Emitter& e, Id dy) {
            const Id along = sum_of_products(e, dy, y, axes, Reduction::mean);
            const Id rest_of_dy = map(e, subtract, dy, reduce_axes(e, Reduction::mean, dy, axes));
            return std::vector{
                map(e, multiply, multiply_and_add(e, y, scaled(e, along, -1), rest_of_dy), scale)};
          }});
  return {y, centre, scale};
}

inline Id scale_and_shift(Site& site, Id x, Id scale, Id shift) {
  const std::size_t rank = site.rank(x);
  return map(site, Function::add,
             map(site, Function::multiply, x, along_channels(site, scale, rank)),
             along_channels(site, shift, rank));
}

inline void batch_norm(Site& site) {
  site.require_rank(0, 1);
  const Extents shape = site.shape(site.real_input(0));
  const Id x = shape.size() > 1 ? site.in(0) : site.reshape(site.in(0), {shape[0], 1});
  const Extents channels{site.extent(x, 1)};
  const Id scale = map(site, Function::multiply, site.real_input(1, channels),
                       inverse_deviation(site, site.real_input(4, channels)));
  const Id centred = map(site, Function::subtract, x,
                         along_channels(site, site.real_input(3, channels), site.rank(x)));
  site.give(
      site.reshape(scale_and_shift(site, centred, scale, site.real_input(2, channels)), shape));
}

inline void group_norm(Site& site) {
  site.require_rank(0, 2);
  const Extents shape = site.shape(site.real_input(0));
  const int64_t groups = Site::require_count("num_groups", site.integer("num_groups"), 1);
  const Extent size = shape[1] / groups;
  const Id grouped = site.reshape(site.in(0), joined({shape[0], groups, size}, shape.from(2)));
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const auto per_channel = [&](std::size_t index) {
    if (site.shape(site.in(index)) != Extents{groups}) return site.real_input(index, {shape[1]});
    return site.broadcast(site.reshape(site.real_input(index), {groups, 1}), {groups, size});
  };
  const Id values = standardise(site, grouped, axes_from(2, shape.size() + 1)).values;
  site.give(scale_and_shift(site, site.reshape(values, shape), per_channel(1), per_channel(2)));
}

inline void layer_norm(Site& site) {
  const Id x = site.real_input(0);
  const Standardised result = standardise(
      site, x, axes_from(Site::axis(site.integer("axis", -1), site.rank(x)), site.rank(x)));
  const Id scaled = map(site, Function::multiply, result.values, site.in(1));
  site.give(site.broadcast(site.has(2) ? map(site, Function::add, scaled, site.in(2)) : scaled,
                           site.shape(x)));
  site.give(result.mean);
  site.give(result.inverse_deviation);
}

inline void instance_norm(Site& site) {
  site.require_rank(0, 3);
  const Id x = site.real_input(0);
  const Extents channels{site.extent(x, 1)};
  site.give(scale_and_shift(site, standardise(site, x, axes_from(2, site.rank(x))).values,
                            site.real_input(1, channels), site.real_input(2, channels)));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator BatchNormalization{
    .name = "BatchNormalization",
    .rule = rules::batch_norm,
    .inputs = 5,
    .attributes = {
        {"epsilon"}, {"momentum"}, {"spatial", &only_one}, {"training_mode", &only_zero}}};
inline constexpr Operator InstanceNormalization{.name = "InstanceNormalization",
                                                .rule = rules::instance_norm,
                                                .inputs = 3,
                                                .attributes = {{"epsilon"}}};
inline constexpr Operator GroupNormalization{
    .name = "GroupNormalization",
    .rule = rules::group_norm,
    .inputs = 3,
    .attributes = {{"epsilon"}, {"num_groups"}, {"stash_type", &only_one}}};
inline constexpr Operator LayerNormalization{
    .name = "LayerNormalization",
    .rule = rules::layer_norm,
    .inputs = 3,
    .outputs = 3,
    .attributes = {{"axis"}, {"epsilon"}, {"stash_type", &only_one}}};

}  // namespace sennit::detail::operators
