#pragma once

// Relay's adaptive poolings, whose windows follow from the sizes of the input and the output.

#include <vector>

#include <sennit/ops/window.hpp>

namespace sennit::detail::rules {

/// Pools the last axes to `output_size`. Of m outputs on n inputs, output i takes the inputs from
/// floor(i n / m) up to ceil((i + 1) n / m).
inline void adaptive_pool(Site& site) {
  const Id x = site.real_input(0);
  const auto& sizes = site.node().attributes.get<Shape>("output_size");
  site.require_rank(0, sizes.size() + 2, sizes.size() + 2);
  const bool is_max = site.flag("max");
  const auto rule = [is_max](const TapSizes& axis, AxisTaps& taps) {
    AxisTaps::require_few(static_cast<double>(axis.outputs));
    for (int64_t i = 0; i < axis.outputs; ++i) {
      const int64_t begin = i * axis.inputs / axis.outputs;
      const int64_t end = ceil_div((i + 1) * axis.inputs, axis.outputs);
      const int64_t first_tap = std::ssize(taps.offsets);
      for (int64_t input = begin; input < end; ++input) taps.add(input, 1);
      taps.extend(i + 1, 0, {first_tap, first_tap + end - begin}, is_max ? 1 : end - begin);
    }
  };
  std::vector<AxisWindow> windows;
  for (const int64_t size : sizes) {
    const std::size_t axis = windows.size() + 2;
    Site::require_count("an extent of the input", site.extent(x, axis), 1);
    windows.push_back({axis, Site::require_count("output_size", size, 1), rule});
  }
  site.give(apply_window(site, x, windows, is_max ? WindowKind::max : WindowKind::sum));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator SennitAdaptivePool{.name = "sennit.AdaptivePool",
                                             .rule = rules::adaptive_pool,
                                             .attributes = {{"output_size"}, {"max", &zero_or_one}},
                                             .note = "Relay's adaptive poolings"};

}  // namespace sennit::detail::operators
