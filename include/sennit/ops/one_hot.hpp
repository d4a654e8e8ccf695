#pragma once

// Operators that mark one place in each row.

#include <sennit/ops/arg_extreme.hpp>
#include <sennit/ops/range.hpp>
#include <sennit/ops/scatter.hpp>

namespace sennit::detail::rules {

/// Returns a tensor that is `off` but for the place along `axis` that each index names, which gets
/// its value from `marks`. `indices` has the extent 1 there, and the result has `depth`.
inline Id mark_places(Emitter& emitter, Id indices, std::size_t axis, Extent depth, Id off,
                      Id marks) {
  Extents shape = emitter.shape(indices);
  shape[axis] = depth;
  const Id blank = emitter.broadcast(off, shape);
  return scatter_at(emitter, blank, address_elements(emitter, blank, indices, axis),
                    emitter.broadcast(marks, emitter.shape(indices)));
}

inline void one_hot(Site& site) {
  using enum Function;
  site.require_scalar(1);
  const Extent depth = is_float(site.type(site.number_input(1)))
                           ? convert<int64_t>(site.known_scalar<double>(1))
                           : site.extents(1)[0];
  Site::require_count("depth", depth, 1);
  site.require_shape(2, {2});
  const auto number = [&](Extent value, DataType type = DataType::int64) {
    return site.integers({value}, {type, {}});
  };
  Id x = site.number_input(0);
  // A uint64 beyond the range of int64 must not turn into a negative index.
  if (site.type(x) == DataType::uint64) x = map(site, minimum, x, number(depth, DataType::uint64));
  const Extents from = site.shape(x);
  const std::size_t axis = Site::axis(site.integer("axis", -1), from.size() + 1);
  x = site.reshape(cast_to(site, x, DataType::int64),
                   joined(joined(from.part(0, axis), {1}), from.from(axis)));
  // An index out of range marks the nearest place with the value `off`.
  const Id nearest = map(site, minimum, map(site, maximum, x, number(-depth)), number(depth - 1));
  const Id off = site.slice(site.in(2), 0, 0, 1);
  const Id marks = map(
      site, {where},
      {map(site, {equal}, {x, nearest}, DataType::boolean), site.slice(site.in(2), 0, 1, 1), off},
      site.type(off));
  site.give(mark_places(site, nearest, axis, depth, off, marks));
}

/// With `sennit.flatten` the rule works over all axes from `axis` on, as before opset 13.
inline void hardmax(Site& site) {
  Id x = site.real_input(0);
  const Extents shape = site.shape(x);
  std::size_t axis = Site::axis(site.integer("axis", -1), shape.size());
  if (site.size(x) == 0) return site.give(x);
  if (site.flag("sennit.flatten")) x = as_table(site, x, std::exchange(axis, 1));
  const Id best =
      site.emit(ArgExtreme{{axis, true, false}}, {x},
                {DataType::int64, with_axes_reduced(site.shape(x), {axis})}, {{1, site.size(x)}});
  const Id marked = mark_places(site, best, axis, site.extent(x, axis),
                                site.scalar(0, site.type(x)), site.scalar(1, site.type(x)));
  site.give(site.reshape(marked, shape));
}

inline void eye_like(Site& site) {
  site.require_rank(0, 2, 2);
  const Id x = site.in(0);
  const Id diagonal = diagonal_numbers(site, site.extent(x, 0), site.extent(x, 1));
  site.give(map(site, {Function::equal},
                {diagonal, site.scalar(site.integer("k", 0), DataType::int64)},
                dtype_attribute(site, site.type(x))));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator OneHot{.name = "OneHot",
                                 .rule = rules::one_hot,
                                 .inputs = 3,
                                 .attributes = {{"axis"}},
                                 .takes_halves = true};
inline constexpr Operator Hardmax{
    .name = "Hardmax", .rule = rules::hardmax, .attributes = {{"axis"}, {"sennit.flatten"}}};
inline constexpr Operator EyeLike{.name = "EyeLike",
                                  .rule = rules::eye_like,
                                  .attributes = {{"dtype"}, {"k"}},
                                  .takes_halves = true};

}  // namespace sennit::detail::operators
