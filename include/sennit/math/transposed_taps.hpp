#pragma once

// The transpose of a table of taps, which passes a window's gradient back.

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include <sennit/math/axis_taps.hpp>

namespace sennit::detail {

/// Returns, for each input of a sliding window, the outputs that read it, with their taps' weights.
///
/// Under a stride an input meets only the taps of one *phase*, which lie `tap_step` apart. The
/// table has the phases one after the other.
inline AxisTaps transposed_sliding(const AxisTaps& taps, const ConvAxis& window) {
  const int64_t common = std::gcd(window.stride, window.dilation);
  const int64_t tap_step = window.stride / common;
  const int64_t output_step = window.dilation / common;
  struct Phase {
    int64_t last_tap;
    Range entries;
  };
  AxisTaps result{.axis = taps.axis, .stride = window.stride == 1 ? 1 : 0};
  std::map<int64_t, Phase> phases;  // by their place within a stride
  for (int64_t first = 0; first < std::min(window.taps, tap_step); ++first) {
    const int64_t count = ceil_div(window.taps - first, tap_step);
    const int64_t last = first + (count - 1) * tap_step;
    const int64_t entry = std::ssize(result.offsets);
    phases[first * window.dilation % window.stride] = {last, {entry, entry + count}};
    for (int64_t i = 0; i < count; ++i)
      result.add(i * output_step, static_cast<double>(taps.weights[to_size(last - i * tap_step)]));
  }
  const ConvAxis outputs{window.outputs, 1, 1, 1, 1, 0};
  for (int64_t input = 0; input < window.inputs; ++input) {
    const int64_t place = input + window.padding;
    const auto phase = phases.find(place % window.stride);
    if (phase == phases.end()) {
      result.extend(input + 1, 0, {});
      continue;
    }
    const auto& [last_tap, entries] = phase->second;
    const int64_t first_reader = (place - last_tap * window.dilation) / window.stride;
    const Range live = outputs.inside(first_reader, output_step, entries.size());
    result.extend(input + 1, first_reader - input * result.stride,
                  {entries.begin + live.begin, entries.begin + live.end});
  }
  return result;
}

/// Returns, for each of the `inputs` inputs, the outputs that read it. The divisors are left out.
inline AxisTaps transposed(const AxisTaps& taps, int64_t inputs) {
  if (taps.sliding) return transposed_sliding(taps, *taps.sliding);
  std::vector<std::vector<std::pair<int64_t, float>>> readers(to_size(inputs));
  for (int64_t output = 0; output < taps.outputs(); ++output) {
    const TapStretch& mine = taps.stretch_of(output);
    for (std::size_t j = to_size(mine.first_tap); j < to_size(mine.end_tap); ++j) {
      readers[to_size(mine.origin + output * taps.stride + taps.offsets[j])].emplace_back(
          output, taps.weights[j]);
    }
  }
  AxisTaps result{taps.axis};
  for (const auto& list : readers) {
    for (const auto& [output, weight] : list) result.add(output, static_cast<double>(weight));
    result.end_output();
  }
  return result;
}

}  // namespace sennit::detail
