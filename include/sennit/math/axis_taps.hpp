#pragma once

// Pooling, resizing and local sums are one operation: along each of two axes, every output has a
// list of inputs and their weights, its *taps*.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/conv/regions.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/math/kernel_table.hpp>

namespace sennit::detail {

/// The taps of each output along one axis. Tap j of output o reads the input
///
///     origin of o's stretch + o * stride + offsets[j].
///
/// So a sliding window's table has one entry for each tap of its kernel, however long the axis is.
/// A resize lists each output's taps apart.
struct AxisTaps {
  static constexpr int64_t most_taps = int64_t{1} << 26;

  std::size_t axis = 0;
  int64_t stride = 0;
  std::vector<TapStretch> stretches{};
  std::vector<int64_t> offsets{};
  std::vector<float> weights{};
  std::optional<ConvAxis> sliding{};  ///< The window's geometry, if it is a sliding window.
  bool is_exact = false;              ///< True if `add` also keeps the weights in float64.
  std::vector<double> exact_weights{};

  /// Throws if `taps` is over the limit. Call it before filling the table.
  static void require_few(double taps) {
    if (taps > static_cast<double>(most_taps))
      fail(ErrorCode::limit_exceeded, {"an axis has more than the limit of 2^26 different taps."});
  }

  /// Empties the table, and keeps its memory.
  void clear() {
    stride = 0;
    stretches.clear();
    offsets.clear();
    weights.clear();
    exact_weights.clear();
    sliding.reset();
  }

  void add(int64_t offset, double weight) {
    require_few(static_cast<double>(offsets.size() + 1));
    offsets.push_back(offset);
    weights.push_back(static_cast<float>(weight));
    if (is_exact) exact_weights.push_back(weight);
  }

  /// Adds an output that has the taps which were added since the one before it.
  void end_output() {
    extend(outputs() + 1, 0,
           {stretches.empty() ? 0 : stretches.back().end_tap, std::ssize(offsets)});
  }

  /// Adds the outputs up to `end`, which share these entries of the table.
  void extend(int64_t end, int64_t origin, Range taps, int64_t divisor = 1) {
    const TapStretch next{end, origin, static_cast<std::int32_t>(taps.begin),
                          static_cast<std::int32_t>(taps.end), static_cast<float>(divisor)};
    if (!stretches.empty()) {
      TapStretch longer = stretches.back();
      longer.end = end;
      if (longer == next) stretches.pop_back();
    }
    stretches.push_back(next);
  }

  [[nodiscard]] int64_t outputs() const { return stretches.empty() ? 0 : stretches.back().end; }

  [[nodiscard]] const TapStretch& stretch_of(int64_t output) const {
    return *std::ranges::upper_bound(stretches, output, {}, &TapStretch::end);
  }

  /// Returns the total number of taps of all outputs.
  [[nodiscard]] double count() const {
    double total = 0;
    int64_t begin = 0;
    for (const TapStretch& stretch : stretches) {
      total += static_cast<double>(stretch.end - std::exchange(begin, stretch.end)) *
               (stretch.end_tap - stretch.first_tap);
    }
    return total;
  }
};

struct Window {
  std::vector<AxisTaps> axes;  ///< The taps along one or two axes.
  WindowKind kind = WindowKind::sum;
  float empty = 0;  ///< The result where there is no tap.
};

/// Fills an empty table with the taps of a sliding window, which all have one weight. If `counted`
/// is given, each sum is divided by the number of live taps that its output has there.
inline void add_sliding_taps(AxisTaps& taps, ConvAxis window, double weight,
                             const std::optional<ConvAxis>& counted = {}) {
  // Taps that only ever see padding get no entry.
  const int64_t unused = window.live_taps(window.outputs - 1).begin;
  window.taps = window.live_taps(0).end - unused;
  window.padding -= unused * window.dilation;
  AxisTaps::require_few(static_cast<double>(window.taps));
  taps.stride = window.stride;
  taps.sliding = window;
  for (int64_t tap = 0; tap < window.taps; ++tap) taps.add(tap * window.dilation, weight);
  for (int64_t begin = 0; begin < window.outputs; begin = taps.outputs()) {
    const int64_t end =
        std::min(stretch_from(window, begin).outputs.end,
                 counted ? stretch_from(*counted, begin).outputs.end : window.outputs);
    taps.extend(end, -window.padding, window.live_taps(begin),
                counted ? std::max<int64_t>(counted->live_taps(begin).size(), 1) : 1);
  }
}

}  // namespace sennit::detail
