#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/panel_reader.hpp>
#include <sennit/conv/winograd_points.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// Packs U = G g G' for every filter, channel and phase. A row of the packed matrices is one
/// (vertical phase, horizontal phase, channel).
inline void pack_winograd_weights(const WinogradKernels& kernels, const WinogradScheme& scheme,
                                  const PackedLayout& layout, PanelReader weights, Word* packed) {
  const WinogradAxis& y = scheme.y;
  const WinogradAxis& x = scheme.x;
  const WeightTransform g_y = weight_transform(y.points(), y.taps());
  const WeightTransform g_x = weight_transform(x.points(), x.taps());
  const auto live_taps = [](const WinogradAxis& axis, int64_t first) {
    return std::min<int64_t>(axis.taps(), ceil_div(axis.conv().taps - first, axis.tap_step()));
  };
  constexpr int64_t step = WeightPass::tap_floats;
  static_assert(step >= PackedLayout::widest_panel);
  alignas(cache_line_bytes) std::array<float, max_points * max_points * step> tile{};

  for (int64_t filter = 0; filter < layout.groups * layout.columns;) {
    const PackedLayout::Panel panel = layout.panel_at(filter);
    const int64_t point_step = layout.depth_words * panel.strip_width;
    weights.open(filter);
    for (int64_t row = 0; row < layout.depth; ++row) {
      const int64_t phase = row / scheme.group_channels;
      const int64_t top = y.first_tap(phase / x.phases());
      const int64_t left = x.first_tap(phase % x.phases());
      const WeightPass pass{{g_y, y.points(), live_taps(y, top)},
                            {g_x, x.points(), live_taps(x, left)},
                            panel.columns,
                            tile.data()};
      for (int64_t i = 0; i < pass.y.taps; ++i) {
        for (int64_t j = 0; j < pass.x.taps; ++j) {
          weights.copy(top + i * y.tap_step(), left + j * x.tap_step(), row % scheme.group_channels,
                       tile.data() + (i * pass.x.taps + j) * step);
        }
      }
      kernels.transform_weights(pass);
      Word* to = packed + layout.offset_of(panel, row);
      for (int64_t point = 0; point < layout.layers; ++point, to += point_step) {
        for (int64_t i = 0; i < panel.width; i += 16) prefetch(to, 2 * panel.width + i);
        layout.put(tile.data() + point * step, panel.columns, row, to);
      }
    }
    filter += panel.columns;
  }
}

}  // namespace sennit::detail
