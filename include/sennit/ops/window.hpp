#pragma once

// The step of which poolings, resizing and local sums are made; see math/axis_taps.hpp.

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/ops/exact_window.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/ops/window_kernel.hpp>

namespace sennit::detail {

struct Windowed final : Primitive {
  static constexpr std::string_view kind = "window";
  Window window;               ///< The taps for the shapes that were planned.
  std::vector<TapRule> rules;  ///< See `WindowOperation`.

  explicit Windowed(Window taps, std::vector<TapRule> for_other_shapes = {})
      : Primitive(kind), window(std::move(taps)), rules(std::move(for_other_shapes)) {}

  bool identify(Key& key) const override {
    key.add(window.kind, window.empty, window.axes.size());
    for (const AxisTaps& taps : window.axes) {
      key.add(taps.axis, taps.stride, taps.offsets, taps.weights, taps.stretches.size());
      for (const TapStretch& one : taps.stretches)
        key.add(one.end, one.origin, one.first_tap, one.end_tap, one.divisor);
    }
    return true;
  }

  void lay_out(LayoutSite& site) const override {
    const bool is_image =
        site.shape(0).size() == 4 && window.axes[0].axis >= 2 && site.shape(0)[1] >= 4;
    const Dims order = is_image ? Dims{0, 2, 3, 1} : site.leading_order();
    for (std::size_t i = 0; i < site.inputs(); ++i) {
      if (window.kind == WindowKind::chosen) {
        site.read_dense(i, order);
      } else if (is_image) {
        site.read_rows(i, order);
      }
    }
    site.write(order);
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return make_operation<WindowOperation>(
        op_kernels(ThisBuild{}, site.cpu.isa).window[static_cast<int>(window.kind)], window, rules);
  }
};

/// A window along one axis.
struct AxisWindow {
  std::size_t axis;
  Extent outputs;
  TapRule rule;
  Extent before = 0;
  Extent after = 0;
};

/// Returns a window on float32 values whose taps are given as a table. The input's extent must be
/// pinned.
inline AxisWindow fixed_window(const AxisTaps& table) {
  return {table.axis, table.outputs(),
          [table](const TapSizes& /*sizes*/, AxisTaps& taps) { taps = table; }};
}

/// Applies a window to values that are not float32, with one step for each axis.
inline Id apply_exact_window(Emitter& emitter, Id x, const std::vector<AxisWindow>& axes,
                             WindowKind kind, float empty) {
  const DataType type = emitter.type(x);
  if (value_bytes(type) < 8) x = cast_to(emitter, x, DataType::int64);
  for (const auto& [axis, outputs, rule, before, after] : axes) {
    Extents to = emitter.shape(x);
    to[axis] = outputs;
    x = emitter.emit(ExactWindow{axis, rule, kind, empty}, {x}, {emitter.type(x), to},
                     {{1, size_of(to)}, {before, after}});
  }
  return cast_to(emitter, x, type);
}

/// Applies a window along any number of axes, with one step for every two. `empty` is the result
/// where there is no tap.
inline Id apply_window(Emitter& emitter, Id x, const std::vector<AxisWindow>& axes,
                       WindowKind kind = WindowKind::sum, float empty = 0) {
  if (emitter.type(x) != DataType::float32)
    return apply_exact_window(emitter, x, axes, kind, empty);
  for (std::size_t first = 0; first < axes.size(); first += 2) {
    Windowed step{{{}, kind, empty}};
    Extents to = emitter.shape(x);
    StepDetails details{{1}};
    for (std::size_t i = first; i < std::min(first + 2, axes.size()); ++i) {
      const auto& [axis, outputs, rule, before, after] = axes[i];
      AxisTaps& taps = step.window.axes.emplace_back(AxisTaps{axis});
      rule({to[axis].current(), outputs.current(), before.current(), after.current()}, taps);
      step.rules.push_back(rule);
      details.arguments = joined(details.arguments, {before, after});
      details.flops.each *=
          taps.count() / static_cast<double>(std::max<int64_t>(outputs.current(), 1));
      to[axis] = outputs;
    }
    details.flops.count = size_of(to);
    x = emitter.emit(std::move(step), {x}, {DataType::float32, to}, details);
  }
  return x;
}

}  // namespace sennit::detail
