#pragma once

// Operators that make tensors, or change only a shape.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include <sennit/plan/run_value.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail::rules {

inline void identity(Site& site) { site.give(site.in(0)); }
inline void pass_on(HostCall& call) { call.outputs = std::move(call.inputs); }

inline void reshape(Site& site) {
  const Extents from = site.shape(site.in(0));
  Extents to = site.extents(1);
  require_rank_limit(to.size());
  for (std::size_t axis = 0; axis < to.size() && !site.flag("allowzero"); ++axis) {
    if (to[axis] == 0) to[axis] = from[Site::axis(static_cast<int64_t>(axis), from.size())];
  }
  for (Extent& open : to) {
    if (open != -1) continue;
    open = 1;
    const Extent rest = size_of(to);
    open = rest > 0 && size_of(from) % rest == 0 ? size_of(from) / rest : -1;
    if (open < 0) fail({"a tensor of shape ", from, " cannot take the shape ", to, "."});
  }
  site.give(site.reshape(site.in(0), to));
}

inline void flatten(Site& site) {
  const Extents from = site.shape(site.in(0));
  const int64_t given = site.integer("axis", 1);
  const std::size_t axis = given == std::ssize(from) ? from.size() : Site::axis(given, from.size());
  site.give(site.reshape(site.in(0), {size_of(from.part(0, axis)), size_of(from.from(axis))}));
}

inline void squeeze(Site& site) {
  const Extents from = site.shape(site.in(0));
  const Axes axes = Site::axes(site.list("axes", 1).pinned(), from.size());
  Extents to;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (contains(axes, axis) && from[axis] != 1)
      fail({"axis ", axis, " of ", from, " is to be squeezed, but is not 1."});
    if (axes.empty() ? from[axis] != 1 : !contains(axes, axis)) to.push_back(from[axis]);
  }
  site.give(site.reshape(site.in(0), to));
}

inline void unsqueeze(Site& site) {
  const Extents from = site.shape(site.in(0));
  const Shape given = site.required_list("axes", 1).pinned();
  require_rank_limit(from.size() + given.size());
  Extents to(from.size() + given.size(), 1);
  const Axes axes = Site::axes(given, to.size());
  for (std::size_t axis = 0, next = 0; axis < to.size(); ++axis) {
    if (!contains(axes, axis)) to[axis] = from[next++];
  }
  site.give(site.reshape(site.in(0), to));
}

inline void shape_of(Site& site) {
  const Extents shape = site.shape(site.in(0));
  const auto bound = [&](const char* name, int64_t otherwise) {
    const int64_t value = site.integer(name, otherwise);
    return to_size(
        std::clamp<int64_t>(value < 0 ? value + std::ssize(shape) : value, 0, std::ssize(shape)));
  };
  const std::size_t start = bound("start", 0);
  site.give(site.integers(shape.part(start, std::max(start, bound("end", INT32_MAX)))));
}

inline void size_of_input(Site& site) {
  site.give(site.integers({site.size(site.in(0))}, {DataType::int64, {}}));
}

/// Returns a tensor among a node's attributes as a constant. It is not copied, since the graph
/// outlives its plans.
inline Id attribute_constant(Site& site, const Tensor& tensor) {
  Constant* constant =
      site.program().store->intern(Key{}.add('a', &tensor), {tensor.type(), tensor.shape()});
  constant->kept = {std::shared_ptr<const Tensor>{}, &tensor};
  return site.program().add(constant);
}

inline void constant(Site& site) {
  const Attributes& all = site.node().attributes;
  if (std::distance(all.begin(), all.end()) != 1) fail({"it must have exactly one value."});
  if (site.given("value")) return site.give(attribute_constant(site, all.get<Tensor>("value")));
  if (site.given("value_int"))
    return site.give(site.scalar(site.integer("value_int"), DataType::int64));
  if (site.given("value_ints")) return site.give(site.integers(all.get<Shape>("value_ints")));
  if (site.given("value_float")) return site.give(site.scalar(site.number("value_float", 0)));
  const auto& values = all.get<std::vector<float>>("value_floats");
  site.give(site.constant(Tensor{values, {std::ssize(values)}}));
}

inline void constant_of_shape(Site& site) {
  const Id value = site.given("value")
                       ? attribute_constant(site, site.node().attributes.get<Tensor>("value"))
                       : site.scalar(0);
  site.give(site.broadcast(site.reshape(value, {}), site.extents(0)));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Identity{
    .name = "Identity", .rule = rules::identity, .run = rules::pass_on};
inline constexpr Operator SennitStopGradient{
    .name = "sennit.StopGradient", .rule = rules::identity, .note = "What `stop_gradient` adds"};
inline constexpr Operator Reshape{.name = "Reshape",
                                  .rule = rules::reshape,
                                  .inputs = 2,
                                  .attributes = {{"allowzero", &zero_or_one}}};
inline constexpr Operator Flatten{
    .name = "Flatten", .rule = rules::flatten, .attributes = {{"axis"}}};
inline constexpr Operator Squeeze{
    .name = "Squeeze", .rule = rules::squeeze, .inputs = 2, .attributes = {{"axes"}}};
inline constexpr Operator Unsqueeze{
    .name = "Unsqueeze", .rule = rules::unsqueeze, .inputs = 2, .attributes = {{"axes"}}};
inline constexpr Operator Shape{
    .name = "Shape", .rule = rules::shape_of, .attributes = {{"start"}, {"end"}}};
inline constexpr Operator Size{.name = "Size", .rule = rules::size_of_input};
inline constexpr Operator Constant{
    .name = "Constant",
    .rule = rules::constant,
    .inputs = 0,
    .attributes = {{"value"}, {"value_int"}, {"value_ints"}, {"value_float"}, {"value_floats"}}};
inline constexpr Operator ConstantOfShape{
    .name = "ConstantOfShape", .rule = rules::constant_of_shape, .attributes = {{"value"}}};

}  // namespace sennit::detail::operators
