#pragma once

#include <algorithm>
#include <string>

#include <sennit/ops/borders.hpp>
#include <sennit/ops/gather.hpp>

namespace sennit::detail::rules {

/// Pads `x` along one axis with the scalar `fill`. Negative amounts crop.
inline Id pad_with(Emitter& emitter, Id x, std::size_t axis, Extent before, Extent after, Id fill) {
  Extents shape = emitter.shape(x);
  const Extent extent = shape[axis];
  const Extent total = before + extent + after;
  if ((before.varies() || after.varies()) && before >= 0 && after >= 0 &&
      emitter.type(fill) == emitter.type(x)) {
    shape[axis] = total;
    return emitter.emit(Borders{axis}, {x, fill}, {emitter.type(x), shape}, {{}, {before, after}});
  }
  if (before == 0 && after == 0) return x;
  if (total < 0)
    fail({"the pads ", before, " and ", after, " take more than the ", extent, " values of axis ",
          axis, "."});
  const auto inside = [&](Extent index) { return std::min(std::max<Extent>(index, 0), total); };
  const Extent front = inside(before);
  const Extent kept = inside(before + extent) - front;
  const auto border = [&](Extent count) {
    shape[axis] = count;
    return emitter.broadcast(fill, shape);
  };
  return emitter.concat(
      {border(front), emitter.slice(x, axis, front - before, kept), border(total - front - kept)},
      axis);
}

/// Pads `x` along one axis with its own values, by amounts that are shorter than the axis. Each
/// border is then a view.
inline Id pad_by_views(Emitter& emitter, Id x, std::size_t axis, Extent before, Extent after,
                       const std::string& mode) {
  const Extent extent = emitter.extent(x, axis);
  const auto border = [&](Extent count, bool is_front) {
    if (mode == "wrap") return emitter.slice(x, axis, is_front ? extent - count : 0, count);
    if (mode == "reflect") return emitter.slice(x, axis, is_front ? count : extent - 2, count, -1);
    Extents shape = emitter.shape(x);
    shape[axis] = count;
    return emitter.broadcast(emitter.slice(x, axis, is_front ? 0 : extent - 1, 1), shape);
  };
  return emitter.concat({border(before, true), x, border(after, false)}, axis);
}

/// Pads `x` along one axis with its own values, by amounts of any size.
inline Id pad_by_indices(Emitter& emitter, Id x, std::size_t axis, int64_t before, int64_t after,
                         const std::string& mode) {
  const int64_t extent = emitter.extent(x, axis).pinned();
  if (extent == 0 || std::max(before, after) > 1 << 26)
    fail(extent == 0 ? ErrorCode::invalid_argument : ErrorCode::limit_exceeded,
         {"an empty axis, or more than 2^26 values, cannot be padded in mode ", mode, "."});
  const int64_t period = mode == "wrap" ? extent : std::max<int64_t>(2 * extent - 2, 1);
  Shape sources;
  for (int64_t at = -before; at < extent + after; ++at) {
    const int64_t phase = (at % period + period) % period;
    sources.push_back(mode == "edge"   ? std::clamp<int64_t>(at, 0, extent - 1)
                      : phase < extent ? phase
                                       : period - phase);
  }
  return gather_along(emitter, x, emitter.constant({sources, {std::ssize(sources)}}), axis, true);
}

inline void pad(Site& site) {
  Id x = site.in(0);
  const Extents pads = site.required_list("pads", 1);
  const Axes axes =
      Site::axes(site.has(3) ? site.known<int64_t>(3) : iota(site.rank(x)), site.rank(x));
  if (pads.size() != 2 * axes.size())
    fail({"pads is ", pads, ", but must have ", 2 * axes.size(), " values."});
  const std::string mode = site.text("mode", "constant");
  const Id fill = site.has(2) && site.size(site.in(2)) > 0
                      ? site.reshape(site.in(2), {})
                      : site.scalar(site.number("value", 0), site.type(x));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Extent before = Site::require_count("pads", pads[i], -INT32_MAX);
    Extent after = Site::require_count("pads", pads[axes.size() + i], -INT32_MAX);
    if (mode == "constant") {
      x = pad_with(site, x, axes[i], before, after, fill);
      continue;
    }
    x = pad_with(site, x, axes[i], std::min<Extent>(0, before), std::min<Extent>(0, after), fill);
    if (before <= 0 && after <= 0) continue;
    before = std::max<Extent>(before, 0);
    after = std::max<Extent>(after, 0);
    const Extent extent = site.extent(x, axes[i]);
    x = before < extent && after < extent
            ? pad_by_views(site, x, axes[i], before, after, mode)
            : pad_by_indices(site, x, axes[i], before.pinned(), after.pinned(), mode);
  }
  site.give(x);
}

inline void center_crop_pad(Site& site) {
  Id x = site.in(0);
  const Axes axes =
      Site::axes(site.node().attributes.get("axes", iota(site.rank(x))), site.rank(x));
  site.require_shape(1, {axes.size()});
  const Extents wanted = site.extents(1);
  const Id zero = site.scalar(0, site.type(x));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Extent extent = site.extent(x, axes[i]);
    const Extent count = Site::require_count("shape", wanted[i], 0);
    if (count <= extent) {
      x = site.slice(x, axes[i], (extent - count) / 2, count);
    } else {
      const Extent before = (count - extent) / 2;
      x = pad_with(site, x, axes[i], before, count - extent - before, zero);
    }
  }
  site.give(x);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices pad_modes{.texts = {"constant", "reflect", "edge", "wrap"}};

inline constexpr Operator Pad{.name = "Pad",
                              .rule = rules::pad,
                              .inputs = 4,
                              .attributes = {{"mode", &pad_modes}, {"pads"}, {"value"}}};
inline constexpr Operator CenterCropPad{
    .name = "CenterCropPad", .rule = rules::center_crop_pad, .inputs = 2, .attributes = {{"axes"}}};

}  // namespace sennit::detail::operators
