#pragma once

// Quantised arithmetic by its definitions, in 64-bit integers.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "support/reference_conv.hpp"

namespace sennit::test {

using Integers = std::vector<std::int64_t>;

/// Returns the nearest integer, or the even one in a tie, plus `zero`, within the bounds.
inline std::int64_t nearest_code(float value, std::int64_t zero, std::int64_t low = 0,
                                 std::int64_t high = 255) {
  const double exact = std::clamp(static_cast<double>(value), -1e6, 1e6);
  const double below = std::floor(exact);
  const auto whole = static_cast<std::int64_t>(below);
  const bool rises = exact - below > 0.5 || (exact - below == 0.5 && whole % 2 != 0);
  return std::clamp(whole + (rises ? 1 : 0) + zero, low, high);
}

/// Returns the NHWC sums of an NHWC input by HWIO weights. Both have had their zero points taken
/// off.
inline Integers reference_integer_conv(const Conv2dShape& s, const Integers& input,
                                       const Integers& weights) {
  const auto [batch, height, width, filters] = reference_output_shape(s);
  const std::int64_t channels = s.channels / s.groups;
  Integers sums(static_cast<std::size_t>(batch * height * width * filters));
  for (std::int64_t pixel = 0; pixel < batch * height * width; ++pixel) {
    for (std::int64_t tap = 0; tap < s.kernel.height * s.kernel.width; ++tap) {
      const std::int64_t y = pixel / width % height * s.stride.height +
                             tap / s.kernel.width * s.dilation.height - s.padding.top;
      const std::int64_t x =
          pixel % width * s.stride.width + tap % s.kernel.width * s.dilation.width - s.padding.left;
      if (y < 0 || y >= s.height || x < 0 || x >= s.width) continue;
      const std::int64_t* values =
          input.data() + ((pixel / width / height * s.height + y) * s.width + x) * s.channels;
      const std::int64_t* taps = weights.data() + tap * channels * filters;
      std::int64_t* own = sums.data() + pixel * filters;
      for (std::int64_t f = 0; f < filters; ++f) {
        const std::int64_t* group = values + f / (filters / s.groups) * channels;
        for (std::int64_t c = 0; c < channels; ++c) own[f] += group[c] * taps[c * filters + f];
      }
    }
  }
  return sums;
}

}  // namespace sennit::test
