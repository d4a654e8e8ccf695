#pragma once

// Operators that rearrange values. Most become views.

#include <algorithm>
#include <cstdlib>
#include <vector>

#include <sennit/ops/patterns/concatenations.hpp>
#include <sennit/ops/patterns/transposes.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail::rules {

inline void transpose(Site& site) {
  const std::size_t rank = site.rank(site.in(0));
  Shape reversed = iota(rank);
  std::reverse(reversed.begin(), reversed.end());
  Shape order = site.node().attributes.get("perm", reversed);
  if (site.flag("sennit.partial")) {
    for (const int64_t axis : iota(rank)) {
      if (std::find(order.begin(), order.end(), axis) == order.end()) order.push_back(axis);
    }
  }
  if (order.size() != rank) fail({"perm is ", {order}, ", but the tensor has ", rank, " axes."});
  const Axes axes = Site::axes(order, rank);
  site.give(site.permute(site.in(0), Shape(axes.begin(), axes.end())));
}

inline void slice(Site& site) {
  Id x = site.in(0);
  const Extents shape = site.shape(x);
  const Extents starts = site.required_list("starts", 1);
  const Extents ends = site.required_list("ends", 2);
  const bool has_axes = site.given("axes") || site.has(3);
  const Axes axes =
      Site::axes(has_axes ? site.list("axes", 3).pinned() : iota(starts.size()), shape.size());
  const Shape steps = site.has(4) ? site.known<int64_t>(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail({"starts, ends, axes and steps must have the same length."});
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Extent extent = shape[axes[i]];
    const int64_t step = std::clamp(steps[i], -max_values, max_values);
    if (step == 0) fail({"a step is 0."});
    const auto place = [&](Extent index, Extent least) {
      return std::min(step > 0 ? extent : extent - 1,
                      std::max(index < 0 ? index + extent : index, least));
    };
    const Extent start = place(starts[i], 0);
    const Extent distance = step > 0 ? place(ends[i], 0) - start : start - place(ends[i], -1);
    x = site.slice(x, axes[i], start, distance > 0 ? ceil_div(distance, std::abs(step)) : 0, step);
  }
  site.give(x);
}

inline void split(Site& site) {
  const Extents shape = site.shape(site.in(0));
  const std::size_t axis = Site::axis(site.integer("axis", 0), shape.size());
  const int64_t count = std::ssize(site.node().outputs);
  Extents sizes = site.list("split", 1);
  if (site.integer("num_outputs", count) != count || count == 0)
    fail({"num_outputs must be the number of outputs."});
  if (sizes.empty()) {
    const Extent size =
        site.given("num_outputs") ? ceil_div(shape[axis], count) : shape[axis] / count;
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::min(size, std::max<Extent>(shape[axis] - i * size, 0)));
  }
  Extent start = 0;
  for (const Extent& size : sizes) {
    if (size < 0 || size > shape[axis] - start) break;
    site.give(site.slice(site.in(0), axis, start, size));
    start += size;
  }
  if (start != shape[axis] || site.outputs().size() != sizes.size() || std::ssize(sizes) != count)
    fail({"axis ", axis, " of ", shape, " does not split into ", count, " parts of ", sizes, "."});
}

inline void concat(Site& site) {
  for (std::size_t i = 0; i < site.inputs().size(); ++i) site.require_rank(i, 1);
  site.give(site.concat(site.inputs(), Site::axis(site.integer("axis"), site.rank(site.in(0)))));
}

inline void expand(Site& site) {
  site.give(site.broadcast(site.in(0), broadcast_shapes(site.shape(site.in(0)), site.extents(1))));
}

inline void tile(Site& site) {
  Id x = site.in(0);
  Extents shape = site.shape(x);
  const Extents repeats = site.extents(1);
  if (repeats.size() != shape.size())
    fail({"repeats is ", repeats, ", but the tensor has ", shape.size(), " axes."});
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (Site::require_count("repeats", repeats[axis], 0) == 1) continue;
    Extents apart{size_of(shape.part(0, axis)), 1, size_of(shape.from(axis))};
    x = site.reshape(x, apart);
    apart[1] = repeats[axis];
    x = site.broadcast(x, apart);
    shape[axis] = size_of(Extents{shape[axis], repeats[axis]});
    x = site.reshape(x, shape);
  }
  site.give(x);
}

/// Reshapes [n, c, y, i, x, j] to [n, c, (y, i), (x, j)]. The result is made in NHWC, which is what
/// a convolution wants.
inline Id interleave(Emitter& emitter, Id x) {
  const Extents s = emitter.shape(x);
  return emitter.permute(emitter.reshape(emitter.permute(x, {0, 2, 3, 4, 5, 1}),
                                         {s[0], s[2] * s[3], s[4] * s[5], s[1]}),
                         {0, 3, 1, 2});
}

inline void depth_to_space(Site& site) {
  site.require_rank(0, 4, 4);
  const Extents s = site.shape(site.in(0));
  const int64_t block = Site::require_count("blocksize", site.integer("blocksize"), 1);
  const Extent channels = s[1] / (block * block);
  site.give(interleave(
      site, site.text("mode", "DCR") == "DCR"
                ? site.permute(site.reshape(site.in(0), {s[0], block, block, channels, s[2], s[3]}),
                               {0, 3, 4, 1, 5, 2})
                : site.permute(site.reshape(site.in(0), {s[0], channels, block, block, s[2], s[3]}),
                               {0, 1, 4, 2, 5, 3})));
}

inline void space_to_depth(Site& site) {
  site.require_rank(0, 4, 4);
  const Extents s = site.shape(site.in(0));
  const int64_t block = Site::require_count("blocksize", site.integer("blocksize"), 1);
  const Id apart = site.reshape(site.in(0), {s[0], s[1], s[2] / block, block, s[3] / block, block});
  const Shape order =
      site.text("mode", "DCR") == "DCR" ? Shape{0, 2, 4, 3, 5, 1} : Shape{0, 2, 4, 1, 3, 5};
  const Id pixels =
      site.reshape(site.permute(apart, order),
                   {s[0], s[2] / block, s[3] / block, size_of(Extents{block, block, s[1]})});
  site.give(site.permute(pixels, {0, 3, 1, 2}));
}

/// Caffe's Crop: cuts the first input to the second's shape, from `axis` on.
inline void crop(Site& site) {
  Id x = site.in(0);
  const Extents from = site.shape(x);
  site.require_rank(1, from.size(), from.size());
  const Extents to = site.shape(site.in(1));
  const std::size_t first = Site::axis(site.integer("axis", 2), from.size());
  Shape offsets = site.node().attributes.get("offsets", Shape{});
  if (offsets.size() <= 1)
    offsets.assign(from.size() - first, offsets.empty() ? 0 : int64_t{offsets[0]});
  if (offsets.size() != from.size() - first)
    fail({"there must be one offset, or one for each cropped axis."});
  for (std::size_t axis = first; axis < from.size(); ++axis) {
    const int64_t offset = offsets[axis - first];
    if (offset < 0 || offset > from[axis] - to[axis])
      fail({to, " at the offsets ", {offsets}, " does not lie in ", from, "."});
    x = site.slice(x, axis, offset, to[axis]);
  }
  site.give(x);
}

/// Appends axes of extent 1 to the second input, so that it broadcasts against the first from
/// `axis` on. Its extents must be the first's, unless `broadcast` is set.
inline void align(Site& site) {
  const Extents like = site.shape(site.in(0));
  Extents shape = site.shape(site.in(1));
  const bool is_exact = !site.flag("broadcast");
  if (!is_exact && (size_of(shape) == 1 || shape.size() == like.size()))
    return site.give(site.in(1));
  const std::size_t axis = Site::axis(site.integer("axis", 1), like.size());
  if (shape.empty()) return site.give(site.in(1));
  if (shape.size() > like.size() - axis ||
      (is_exact && shape != like.part(axis, axis + shape.size()))) {
    fail({"the shape ", shape, " does not match ", like, " from axis ", axis, "."});
  }
  shape.resize(like.size() - axis, 1);
  site.give(site.reshape(site.in(1), shape));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices depth_orders{.texts = {"DCR", "CRD"}};

inline constexpr Operator Transpose{.name = "Transpose",
                                    .rule = rules::transpose,
                                    .attributes = {{"perm"}, {"sennit.partial"}},
                                    .patterns = {&patterns::transposes}};
inline constexpr Operator Slice{.name = "Slice",
                                .rule = rules::slice,
                                .inputs = 5,
                                .attributes = {{"starts"}, {"ends"}, {"axes"}}};
inline constexpr Operator Split{.name = "Split",
                                .rule = rules::split,
                                .inputs = 2,
                                .outputs = Operator::many,
                                .attributes = {{"axis"}, {"split"}, {"num_outputs"}}};
inline constexpr Operator Concat{.name = "Concat",
                                 .rule = rules::concat,
                                 .inputs = Operator::many,
                                 .attributes = {{"axis"}},
                                 .patterns = {&patterns::growing_concatenation}};
inline constexpr Operator Expand{.name = "Expand", .rule = rules::expand, .inputs = 2};
inline constexpr Operator Tile{.name = "Tile", .rule = rules::tile, .inputs = 2};
inline constexpr Operator DepthToSpace{.name = "DepthToSpace",
                                       .rule = rules::depth_to_space,
                                       .attributes = {{"blocksize"}, {"mode", &depth_orders}}};
inline constexpr Operator SpaceToDepth{.name = "SpaceToDepth",
                                       .rule = rules::space_to_depth,
                                       .attributes = {{"blocksize"}, {"mode", &depth_orders}}};
inline constexpr Operator SennitCrop{.name = "sennit.Crop",
                                     .rule = rules::crop,
                                     .inputs = 2,
                                     .attributes = {{"axis"}, {"offsets"}},
                                     .note = "Caffe's Crop"};
inline constexpr Operator SennitAlign{
    .name = "sennit.Align",
    .rule = rules::align,
    .inputs = 2,
    .attributes = {{"axis"}, {"broadcast"}},
    .note = "Shapes input 1 to broadcast from an axis of input 0"};

}  // namespace sennit::detail::operators
