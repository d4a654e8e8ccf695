#pragma once

#include <vector>

#include <sennit/ops/patterns/norms.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail::rules {

struct Standardised {
  Id values;
  Id mean;
  Id inverse_deviation;
  Id variance;
};

/// The `epsilon` of ONNX's normalisations, where a node gives none.
inline constexpr float usual_epsilon = 1e-5F;

inline Id inverse_deviation(Site& site, Id variance, float default_epsilon = usual_epsilon) {
  using enum Function;
  const DataType type = site.type(variance);
  return map(
      site, divide, site.scalar(1, type),
      map(site, {sqrt},
          map(site, add, variance, site.scalar(site.number("epsilon", default_epsilon), type))));
}

/// Normalises `x` to zero mean and unit variance along `axes`. It takes two passes, so that a large
/// mean costs the variance no precision. The first pass's mean is rounded to float, so the second
/// also measures what is left of it.
inline Standardised standardise(Site& site, Id x, const Axes& axes,
                                float default_epsilon = usual_epsilon) {
  using enum Function;
  const Id centre = reduce_axes(site, Reduction::mean, x, axes);
  const Id centred = map(site, subtract, x, centre);
  const Id rest = reduce_axes(site, Reduction::mean, centred, axes);
  const Id minus_rest = scaled(site, rest, -1);
  const Id squares = sum_of_products(site, centred, centred, axes, Reduction::mean);
  const Id variance =
      map(site, {multiply_add, 0, infinity}, {rest, minus_rest, squares}, site.type(x));
  const Id scale = inverse_deviation(site, variance, default_epsilon);
  const Id y = multiply_and_add(site, centred, scale, map(site, multiply, minus_rest, scale));
  // dx = (dy - mean(dy) - y mean(dy y)) / deviation
  site.set_gradient(
      y, {{x}, [=](Emitter& e, Id dy) {
            const Id along = sum_of_products(e, dy, y, axes, Reduction::mean);
            const Id rest_of_dy = map(e, subtract, dy, reduce_axes(e, Reduction::mean, dy, axes));
            return std::vector{
                map(e, multiply, multiply_and_add(e, y, scaled(e, along, -1), rest_of_dy), scale)};
          }});
  return {y, centre, scale, variance};
}

/// Divides `x` by its root mean square along `axes`. It is `standardise` with the mean taken as 0.
inline Standardised divide_by_rms(Site& site, Id x, const Axes& axes, float default_epsilon) {
  const Id squares = sum_of_products(site, x, x, axes, Reduction::mean);
  const Id scale = inverse_deviation(site, squares, default_epsilon);
  return {map(site, Function::multiply, x, scale),
          site.filled(0, {site.type(x), site.shape(scale)}), scale, squares};
}

/// Emits LayerNorm if it `centres`, and else RMSNorm, without their scale and shift. The planner is
/// also offered one step, which it takes unless it needs the statistics.
inline Standardised normalise_rows(Site& site, Id x, const Axes& axes, bool centres,
                                   float default_epsilon = usual_epsilon) {
  const Id first_inner = site.program().slots.size();
  const Standardised result =
      (centres ? standardise : divide_by_rms)(site, x, axes, default_epsilon);
  if (const std::optional<std::size_t> axis = row_axis(site, x, axes)) {
    site.offer_fused(RowNorm{*axis, centres, site.number("epsilon", default_epsilon)},
                     {x, no_id, no_id}, first_inner, result.values, {5, site.size(x)});
  }
  return result;
}

/// Returns the type that the node's `stash_type` gives to the statistics.
inline DataType stash_type(const Site& site) {
  return type_from_onnx(site.integer("stash_type", 1)).value();
}

/// Returns `x` as float64 if `stash_type` asks for that. A narrower type lowers no precision.
inline Id with_stash_precision(Site& site, Id x) {
  return stash_type(site) == DataType::float64 ? cast_to(site, x, DataType::float64) : x;
}

/// Returns the axes from the node's `axis` on.
inline Axes normalised_axes(const Site& site) {
  const std::size_t rank = site.rank(site.in(0));
  return axes_from(Site::axis(site.integer("axis", -1), rank), rank);
}

inline Id scale_and_shift(Site& site, Id x, Id scale, Id shift) {
  const std::size_t rank = site.rank(x);
  return map(site, Function::add,
             map(site, Function::multiply, x, along_channels(site, scale, rank)),
             along_channels(site, shift, rank));
}

/// Normalises `x` by the batch's own statistics, and also gives the next running statistics.
inline void batch_norm_by_batch(Site& site, Id x) {
  const Extents channels{site.extent(x, 1)};
  Axes axes = axes_from(0, site.rank(x));
  axes.erase(axes.begin() + 1);
  const Standardised result = standardise(site, x, axes);
  const auto factor = [&](std::size_t input) {
    return cast_to(site, site.real_input(input, channels), site.type(x));
  };
  site.give(site.reshape(scale_and_shift(site, result.values, factor(1), factor(2)),
                         site.shape(site.in(0))));
  const auto momentum = static_cast<double>(site.number("momentum", 0.9F));
  const auto moved = [&](std::size_t input, Id measured) {
    const Id old = site.real_input(input, channels);
    measured = cast_to(site, site.reshape(measured, channels), site.type(old));
    return map(site, Function::add, scaled(site, old, momentum),
               scaled(site, measured, 1 - momentum));
  };
  site.give(moved(3, result.mean), 3);
  site.give(moved(4, result.variance), 4);
}

inline void batch_norm(Site& site) {
  site.require_rank(0, 1);
  const Extents shape = site.shape(site.real_input(0));
  const Id x = shape.size() > 1 ? site.in(0) : site.reshape(site.in(0), {shape[0], 1});
  // Before opset 14, training mode shows only in the outputs for the statistics.
  if (site.flag("training_mode", site.node().outputs.size() > 1))
    return batch_norm_by_batch(site, x);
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
  const Id values = cast_to(
      site,
      standardise(site, with_stash_precision(site, grouped), axes_from(2, shape.size() + 1)).values,
      site.type(grouped));
  site.give(scale_and_shift(site, site.reshape(values, shape), per_channel(1), per_channel(2)));
}

inline void layer_norm(Site& site) {
  const Id x = site.real_input(0);
  const Standardised result =
      normalise_rows(site, with_stash_precision(site, x), normalised_axes(site), true);
  const Id scaled =
      map(site, Function::multiply, cast_to(site, result.values, site.type(x)), site.in(1));
  site.give(site.broadcast(site.has(2) ? map(site, Function::add, scaled, site.in(2)) : scaled,
                           site.shape(x)));
  site.give_as_typed(cast_to(site, result.mean, stash_type(site)));
  site.give_as_typed(cast_to(site, result.inverse_deviation, stash_type(site)));
}

inline void rms_norm(Site& site) {
  const Id x = site.real_input(0);
  const Id scale = site.real_input(1);
  const Standardised result =
      normalise_rows(site, with_stash_precision(site, x), normalised_axes(site), false);
  site.give(site.broadcast(map(site, Function::multiply,
                               cast_to(site, result.values, site.type(scale)), scale),
                           site.shape(x)),
            1);
  site.give_as_typed(cast_to(site, result.inverse_deviation, stash_type(site)));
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

/// ONNX's codes for float32, float16, float64 and bfloat16.
inline constexpr Choices float_type_codes{.integers = {1, 10, 11, 16}};
inline constexpr AttributeSchemas layer_norm_attributes{
    {"axis"}, {"epsilon"}, {"stash_type", &float_type_codes}};

inline constexpr Operator BatchNormalization{
    .name = "BatchNormalization",
    .rule = rules::batch_norm,
    .inputs = 5,
    .outputs = 3,
    .attributes = {
        {"epsilon"}, {"momentum"}, {"spatial", &only_one}, {"training_mode", &zero_or_one}}};
inline constexpr Operator InstanceNormalization{.name = "InstanceNormalization",
                                                .rule = rules::instance_norm,
                                                .inputs = 3,
                                                .attributes = {{"epsilon"}}};
inline constexpr Operator GroupNormalization{
    .name = "GroupNormalization",
    .rule = rules::group_norm,
    .inputs = 3,
    .attributes = {{"epsilon"}, {"num_groups"}, {"stash_type", &float_type_codes}}};
inline constexpr Operator LayerNormalization{.name = "LayerNormalization",
                                             .rule = rules::layer_norm,
                                             .inputs = 3,
                                             .outputs = 3,
                                             .attributes = layer_norm_attributes,
                                             .patterns = {&patterns::affine_into_norm}};
inline constexpr Operator RMSNormalization{.name = "RMSNormalization",
                                           .rule = rules::rms_norm,
                                           .inputs = 2,
                                           .attributes = layer_norm_attributes,
                                           .patterns = {&patterns::affine_into_norm}};
inline constexpr Operator SimplifiedLayerNormalization{
    .name = "SimplifiedLayerNormalization",
    .rule = rules::rms_norm,
    .inputs = 2,
    .outputs = 2,
    .attributes = layer_norm_attributes,
    .patterns = {&patterns::affine_into_norm},
    .note = "ONNX Runtime's name for RMSNormalization"};

}  // namespace sennit::detail::operators
