#pragma once

// The gradients of views, gathers, windows and reductions: each the transpose of its forward map.

#include <algorithm>
#include <vector>

#include <sennit/math/transposed_taps.hpp>
#include <sennit/ops/pad.hpp>
#include <sennit/ops/window.hpp>
#include <sennit/train/gradients/site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail::gradients {

inline void rule(GradientSite& site, const Reshape& /*view*/) {
  site.add_to(site.in(0), site.gradient());
}
inline void rule(GradientSite& site, const Broadcast& /*view*/) {
  site.add_to(site.in(0), site.gradient());
}

inline void rule(GradientSite& site, const Permute& permute) {
  Shape back(permute.axes.size());
  for (std::size_t axis = 0; axis < back.size(); ++axis)
    back[to_size(permute.axes[axis])] = static_cast<int64_t>(axis);
  site.add_to(site.in(0), site.permute(site.gradient(), back));
}

inline void rule(GradientSite& site, const Slice& slice) {
  const Extents whole = site.shape(site.in(0));
  const Id dy = site.gradient();
  const Extent start = site.step.arguments[0];
  const Extent count = site.extent(dy, slice.axis);
  if (slice.step == 1) {
    return site.add_to(
        site.in(0), rules::pad_with(site, dy, slice.axis, start, whole[slice.axis] - start - count,
                                    site.scalar(0)));
  }
  Shape places = iota(to_size(count.pinned()));
  for (int64_t& place : places) place = start.pinned() + place * slice.step;
  site.add_to(site.in(0), site.emit(ScatterAdd{slice.axis}, {dy, site.integers(places)},
                                    {DataType::float32, whole}));
}

inline void rule(GradientSite& site, const Concat& concat) {
  Extent start = 0;
  for (const Id part : site.step.inputs) {
    const Extent count = site.shape(part)[concat.axis];
    site.add_to(part, site.slice(site.gradient(), concat.axis, start, count));
    start += count;
  }
}

inline void rule(GradientSite& site, const Gather& gather) {
  site.add_to(site.in(0),
              site.emit(ScatterAdd{gather.axis}, {site.gradient(), site.in(1)},
                        {DataType::float32, site.shape(site.in(0))}, {{1, site.size(site.out())}}));
}

/// Sets the weights of a sliding window so that their sums number its taps.
inline void number_taps(Window& window) {
  int64_t step = 1;
  for (auto taps = window.axes.rbegin(); taps != window.axes.rend(); ++taps) {
    for (int64_t i = 0; i < std::ssize(taps->weights); ++i)
      taps->weights[to_size(i)] = static_cast<float>(i * step);
    step *= std::max<int64_t>(std::ssize(taps->weights), 1);
    if (step > 1 << 24)
      fail(ErrorCode::limit_exceeded, {"a window has more than the limit of 2^24 taps."});
  }
}

/// Each output's divisor along one axis, shaped to broadcast over a tensor of `rank` axes.
inline Id divisors_of(Emitter& emitter, const AxisTaps& taps, std::size_t rank) {
  std::vector<float> divisors;
  for (const TapStretch& stretch : taps.stretches)
    divisors.resize(to_size(stretch.end), stretch.divisor);
  Shape shape(rank, 1);
  shape[taps.axis] = taps.outputs();
  return emitter.constant({divisors, shape});
}

/// Passes the gradient back through a window. The gradient of a maximum goes to the first tap that
/// has it.
inline void rule(GradientSite& site, const Windowed& step) {
  Window window = step.window;
  const Id x = site.in(0);
  std::vector<Id> inputs{site.gradient()};
  if (window.kind == WindowKind::max) {
    number_taps(window);
    inputs.push_back(site.emit(Windowed{{window.axes, WindowKind::argmax}}, {x},
                               {DataType::float32, site.shape(site.out())}, site.costing(1)));
  }
  Window back{{}, window.kind == WindowKind::max ? WindowKind::chosen : WindowKind::sum};
  for (const AxisTaps& taps : window.axes) {
    AxisTaps& readers =
        back.axes.emplace_back(transposed(taps, site.extent(x, taps.axis).pinned()));
    const auto [least, most] = std::ranges::minmax(taps.stretches, {}, &TapStretch::divisor);
    if (least.divisor == most.divisor) {
      for (TapStretch& stretch : readers.stretches) stretch.divisor = most.divisor;
    } else {
      inputs[0] = map(site, Function::divide, inputs[0], divisors_of(site, taps, site.rank(x)));
    }
  }
  site.add_to(x, site.emit(Windowed{std::move(back)}, inputs, {DataType::float32, site.shape(x)},
                           site.costing(1)));
}

/// Passes the gradient back through a reduction. Equal maxima or minima share their gradient.
inline void rule(GradientSite& site, const Reduce& step) {
  using enum Function;
  const Reduction kind = step.reduction;
  const Id x = site.in(0);
  Id dy = site.gradient();
  if (kind == Reduction::product) refuse_gradient();
  if (kind == Reduction::mean)
    dy = map(site, divide, dy, site.scalar((site.size(x) / site.size(dy)).pinned()));
  if (site.step.inputs.size() == 2) {
    site.pass(0, [&] { return map(site, multiply, site.in(1), dy); });
    site.pass(1, [&] { return map(site, multiply, x, dy); });
  } else if (adds_up(kind)) {
    site.add_to(x, site.broadcast(dy, site.shape(x)));
  } else {
    const Id wins = map(site, equal, x, site.out());
    const Id count = reduce_axes(site, Reduction::sum, wins, site.broadcast_axes(site.out(), x));
    site.add_to(x, map(site, multiply, wins, map(site, divide, dy, count)));
  }
}

}  // namespace sennit::detail::gradients
