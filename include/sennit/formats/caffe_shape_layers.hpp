#pragma once

// Caffe's layers that rearrange values or reduce axes. The importer knows no extents, so `Shape`
// nodes supply them.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <sennit/formats/caffe_site.hpp>

namespace sennit::detail::caffe {

/// Returns the extents before `axis`, for a reshape of `x` itself, in which a 0 keeps an extent.
inline std::vector<Value> kept_then(LayerSite& site, Value x, int64_t axis, const Shape& next) {
  if (axis < 0) return {site.extents_before(x, axis), site.list(next)};
  Shape extents(to_size(axis), 0);
  extents.insert(extents.end(), next.begin(), next.end());
  return {site.list(extents)};
}

inline Value flatten(LayerSite& site) {
  const TextField& p = site.settings("flatten_param");
  const int64_t first = site.axis(p, 1);
  const int64_t last = site.axis(p, -1, "end_axis");
  if ((first < 0) == (last < 0) && last + 1 < first)
    fail({"end_axis is ", last, ", which lies before axis ", first, "."});
  std::vector<Value> parts = kept_then(site, site.only(), first, {-1});
  const bool reaches_end = last == site.rank.value_or(0) - 1;
  if (!reaches_end) parts.push_back(site.extents_after(site.only(), last));
  if (site.rank) {
    *site.rank -= last - first;
  } else if (reaches_end && first >= 0) {
    site.rank = first + 1;
  }
  return site.reshape(site.only(), parts);
}

/// Adds a Reshape, which replaces `num_axes` axes from `axis` on. Here an axis of -1 is the place
/// after the last axis.
inline Value reshape(LayerSite& site) {
  const TextField& p = site.settings("reshape_param");
  const Shape extents = p.message("shape").list<int64_t>("dim");
  const auto given = p.get<int64_t>("axis", 0);
  const auto count = p.get<int64_t>("num_axes", -1);
  const int64_t axes = site.rank.value_or(int64_t{max_rank});
  if (given < -axes - 1 || given > axes)
    fail({"axis is ", given, ", but must be from ", -axes - 1, " to ", axes, "."});
  const int64_t first = given < 0 ? given + 1 + axes : given;
  if (count < -1 || count > axes - first)
    fail({"num_axes is ", count, ", but must be from -1 to ", axes - first, "."});
  const Value x = site.only();
  // Without a rank, a negative axis counts back from the end, and so do the later ones.
  const int64_t origin = given < 0 && !site.rank ? axes : 0;
  std::vector<Value> parts = origin != 0 && first == axes
                                 ? std::vector{site.extents_from(x, 0), site.list(extents)}
                                 : kept_then(site, x, first - origin, extents);
  const int64_t end = count == -1 ? axes : first + count;
  if (end < axes) parts.push_back(site.extents_from(x, end - origin));
  const bool is_known = site.rank || (given >= 0 && count == -1);
  site.rank = is_known ? Rank{first + std::ssize(extents) + axes - end} : std::nullopt;
  return site.reshape(x, parts);
}

inline std::vector<Value> slice(LayerSite& site) {
  const TextField& p = site.settings("slice_param");
  const int64_t axis = p.get("slice_dim", p.get<int64_t>("axis", 1));
  Shape points = p.list<int64_t>("slice_point");
  if (points.empty()) return site.add_many(site.tops, "Split", {site.only()}, {{"axis", axis}});
  points.insert(points.begin(), 0);
  points.push_back(INT64_MAX);
  if (std::ranges::adjacent_find(points, std::greater_equal{}) != points.end())
    fail({"each slice_point must be above the one before."});
  std::vector<Value> parts;
  for (std::size_t i = 1; i < points.size(); ++i)
    parts.push_back(
        site.add("Slice", {site.only()},
                 {{"starts", {points[i - 1]}}, {"ends", {points[i]}}, {"axes", {axis}}}));
  return parts;
}

inline Value tile(LayerSite& site) {
  const TextField& p = site.settings("tile_param");
  const int64_t axis = site.axis(p, 1);
  const Value x = site.only();
  const Value rows = site.add("Flatten", {x}, {{"axis", axis}});
  const Value copies = site.add("Tile", {rows, site.list({1, count_of(p, "tiles", 0)})});
  return site.reshape(copies,
                      {site.extents_before(x, axis), site.list({-1}), site.extents_after(x, axis)});
}

/// Adds a Reduction, of all axes from `axis` on.
inline Value reduction(LayerSite& site) {
  const TextField& p = site.settings("reduction_param");
  const int64_t axis = site.axis(p, 0);
  const std::vector<const char*> ops{"ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceMean"};
  const int64_t operation = choice_of(p, "operation", 1, {"SUM", "ASUM", "SUMSQ", "MEAN"}, 1);
  const Value rows = site.add("Flatten", {site.only()}, {{"axis", axis}});
  const Value totals = site.add(ops[to_size(operation - 1)], {rows}, {{"axes", {1}}});
  site.rank = axis >= 0 ? Rank{axis} : std::nullopt;
  return site.reshape(site.times(totals, p.get("coeff", 1.0F)),
                      {site.extents_before(site.only(), axis)});
}

/// Adds an MVN: (x - mean) / (deviation + eps), over each channel or each sample. Its top always
/// has four axes.
inline Value mean_variance_norm(LayerSite& site) {
  const TextField& p = site.settings("mvn_param");
  const Value padded = site.add(
      "Concat", {site.extents_from(site.only(), 0), site.list(Shape(4, 1))}, {{"axis", 0}});
  const Value x = site.reshape(
      site.only(), {site.add("Slice", {padded}, {{"starts", {0}}, {"ends", {4}}, {"axes", {0}}})});
  const Shape axes = p.get("across_channels", false) ? Shape{1, 2, 3} : Shape{2, 3};
  const auto mean = [&](Value of) { return site.add("ReduceMean", {of}, {{"axes", axes}}); };
  const float epsilon = p.get("eps", 1e-9F);
  const Value centred = site.add("Sub", {x, mean(x)});
  site.rank = 4;
  if (!p.get("normalize_variance", true)) return centred;
  const Value deviation = site.add("Sqrt", {mean(site.add("Mul", {centred, centred}))});
  return site.add("Div", {centred, site.plus(deviation, epsilon)});
}

struct Largest {
  Value values;
  Value indices;  ///< As floats.
};

/// Finds the `count` largest values along `axis`, in falling order. Of equal values Caffe puts the
/// last one first, and `TopK` the first, so it gets the axis reversed.
inline Largest find_largest(LayerSite& site, Value x, int64_t axis, int64_t count) {
  if (count == 1) {
    const Value index = site.add("ArgMax", {x}, {{"axis", axis}, {"select_last_index", 1}});
    return {site.add("ReduceMax", {x}, {{"axes", {axis}}}), site.as_floats(index)};
  }
  const Value minus_one = site.list({-1});
  const Value reversed =
      site.add("Slice", {x, minus_one, site.list({INT64_MIN}), site.list({axis}), minus_one});
  const std::vector<Value> top =
      site.add_many(2, "TopK", {reversed, site.list({count})}, {{"axis", axis}});
  const Value extent = site.add("Gather", {site.extents_from(x, 0), site.list({axis})});
  const Value last = site.add("Add", {extent, minus_one});
  return {top[0], site.as_floats(site.add("Sub", {last, top[1]}))};
}

/// Adds an ArgMax. With an axis its top holds the indices or else the values. Without one it is
/// [samples, 1, top_k] of indices, or [samples, 2, top_k] with the values, and has at least the
/// bottom's rank.
inline Value arg_max(LayerSite& site) {
  const TextField& p = site.settings("argmax_param");
  const int64_t count = count_of(p, "top_k", 1);
  const bool gives_values = p.get("out_max_val", false);
  const Value x = site.only();
  if (p.find("axis") != nullptr) {
    const Largest largest = find_largest(site, x, site.axis(p, 0), count);
    return gives_values ? largest.values : largest.indices;
  }
  const Largest largest = find_largest(site, site.add("Flatten", {x}), 1, count);
  const Value rows = gives_values
                         ? site.add("Concat", {largest.indices, largest.values}, {{"axis", 1}})
                         : largest.indices;
  const Value ones = site.add("Min", {site.extents_from(x, 3), site.list({1})});
  if (site.rank) site.rank = std::max<int64_t>(*site.rank, 3);
  return site.reshape(rows, {site.list({0, gives_values ? 2 : 1, count}), ones});
}

}  // namespace sennit::detail::caffe
