#pragma once

// The operators that mean something else in training.

#include <sennit/ops/custom.hpp>
#include <sennit/ops/dropout.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/normalisations.hpp>
#include <sennit/ops/shapes.hpp>
#include <sennit/train/input_checks.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail::rules {

/// Lowers a batch norm that normalises by the batch's own statistics, and moves the running
/// statistics towards them.
///
/// With c the centred input, y = c a + b for each channel, and the gradient is dy a + c p + q. The
/// mean that is subtracted is rounded, so the mean that remains in c, `rest`, is measured too.
inline void training_batch_norm(Site& site) {
  using enum Function;
  site.require_rank(0, 2);
  const Id x = site.float_input(0);
  Axes axes = axes_from(0, site.rank(x));
  axes.erase(axes.begin() + 1);
  const Extents channels{site.extent(x, 1)};
  if (site.size(x) == 0) fail({"the batch is empty."});
  const auto count = static_cast<double>((site.size(x) / channels[0]).pinned());
  if (count == 1)
    fail({"in training it needs two values or more of each channel, but the batch has one."});

  const Id centre = reduce_axes(site, Reduction::mean, x, axes);
  const Id centred = map(site, subtract, x, centre);
  const Id rest = reduce_axes(site, Reduction::mean, centred, axes);
  const Id minus_rest = scaled(site, rest, -1);
  const Id variance =
      map(site, {multiply_add, 0, infinity},
          {rest, minus_rest, sum_of_products(site, centred, centred, axes, Reduction::mean)},
          DataType::float32);
  const Id inverse = inverse_deviation(site, variance);
  const auto per_channel = [&](std::size_t input) {
    return site.reshape(site.float_input(input, channels), site.shape(centre));
  };
  const Id a = map(site, multiply, per_channel(1), inverse);
  const Id y =
      multiply_and_add(site, centred, a, multiply_and_add(site, minus_rest, a, per_channel(2)));
  site.give(y);

  const float momentum = site.number("momentum", 0.9F);
  const auto move = [&](std::size_t input, Id value, double factor) {
    const Id old = site.update_of(site.float_input(input, channels));
    site.update_of(site.in(input)) = multiply_and_add(
        site, site.reshape(value, channels),
        site.scalar(factor * static_cast<double>(1 - momentum)), scaled(site, old, momentum));
  };
  move(3, map(site, add, centre, rest), 1);
  move(4, variance, count / (count - 1));

  site.set_gradient(
      y, {{x, site.in(1), site.in(2)}, [=](Emitter& e, Id dy) {
            const Id of_shift = reduce_axes(e, Reduction::sum, dy, axes);
            const Id of_scale = map(
                e, multiply,
                multiply_and_add(e, minus_rest, of_shift, sum_of_products(e, dy, centred, axes)),
                inverse);
            const Id share = scaled(e, a, -1 / count);
            const Id p = map(e, multiply, map(e, multiply, share, inverse), of_scale);
            const Id q = multiply_and_add(e, share, of_shift, map(e, multiply, p, minus_rest));
            return std::vector{multiply_and_add(e, dy, a, multiply_and_add(e, centred, p, q)),
                               of_scale, of_shift};
          }});
}

/// Lowers dropout for training. The mask depends on `key`, which changes in every run, and on a
/// stream number, which differs from node to node.
inline void training_dropout(Site& site, Id key) {
  const Id x = site.float_input(0);
  const auto ratio = static_cast<float>(dropout_ratio(site));
  if (ratio == 0 || site.size(x) == 0) return drop_nothing(site);
  // An image's mask is drawn in NHWC, which is most likely the image's own layout.
  const Extents s = site.shape(x);
  Id mask =
      site.emit(DropoutMask{ratio, static_cast<std::uint32_t>(site.node().outputs[0].id())}, {key},
                {DataType::float32, s.size() == 4 ? Extents{s[0], s[2], s[3], s[1]} : s},
                {{8, site.size(x)}});
  if (s.size() == 4) mask = site.permute(mask, {0, 3, 1, 2});
  site.give(map(site, Function::multiply, x, mask));
  if (site.node().outputs.size() > 1) site.give(cast_to(site, mask, DataType::boolean));
}

/// Copies a value by a step that passes no gradient back. A view would not do, since views merge.
inline void training_stop_gradient(Site& site) {
  if (!is_float(site.type(site.in(0)))) return identity(site);
  const DataType type = site.type(site.in(0));
  const Id copy = multiply_and_add(site, site.in(0), site.scalar(1, type), site.scalar(-0.0, type));
  site.set_gradient(copy, {});
  site.give(copy);
}

inline void checked_gather(Site& site, const InputChecks& checks) {
  const Id indices = site.in(1);
  const DataType type = site.type(indices);
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(site.in(0)));
  const Extent extent = site.extent(site.in(0), axis);
  if (site.is_constant(indices) || (type != DataType::int32 && type != DataType::int64) ||
      extent > INT32_MAX)
    return gather(site);
  site.give(gather_along(site, site.in(0),
                         site.emit(Custom{checks.indices}, {indices, site.integers({extent})},
                                   {DataType::int32, site.shape(indices)}),
                         axis, true));
}

}  // namespace sennit::detail::rules
