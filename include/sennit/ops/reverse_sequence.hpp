#pragma once

#include <sennit/ops/gather.hpp>
#include <sennit/ops/range.hpp>

namespace sennit::detail::rules {

/// Gathers along the time axis: step t of a sequence of length n reads step n - 1 - t if t < n.
inline void reverse_sequence(Site& site) {
  site.require_rank(0, 2);
  const Id x = site.in(0);
  const std::size_t batch = to_size(site.integer("batch_axis", 1));
  const std::size_t time = to_size(site.integer("time_axis", 0));
  if (batch == time) fail({"batch_axis and time_axis are both ", time, ", but must differ."});
  const Extents shape = site.shape(x);
  site.require_shape(1, {shape[batch]});
  const auto only = [&](std::size_t axis) {
    Extents extents(shape.size(), 1);
    extents[axis] = shape[axis];
    return extents;
  };
  const Id lengths = site.reshape(
      checked_below(site, site.index_input(1), shape[time] + 1, "a length"), only(batch));
  const Id steps = numbered_from_zero(site, only(time));
  const Id last = map(site, Function::subtract, lengths, site.scalar(1, DataType::int64));
  const Id sources = map(site, {Function::where},
                         {map(site, {Function::less}, {steps, lengths}, DataType::boolean),
                          map(site, Function::subtract, last, steps), steps},
                         DataType::int64);
  site.give(take_along_axis(site, x, site.broadcast(sources, shape), time));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator ReverseSequence{
    .name = "ReverseSequence",
    .rule = rules::reverse_sequence,
    .inputs = 2,
    .attributes = {{"batch_axis", &zero_or_one}, {"time_axis", &zero_or_one}}};

}  // namespace sennit::detail::operators
