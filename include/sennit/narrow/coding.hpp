#pragma once

// A *code* is an integer that stands for the number `(code - zero) * scale`. The kernels take
// activations as unsigned codes of 8 bits, and weights as signed ones. A tensor of the other sign
// differs only in its top bit and its zero point.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <sennit/core/float_class.hpp>

namespace sennit::detail {

using Code = std::uint8_t;

/// What the codes of a tensor stand for, and the bounds to which new ones are clamped.
struct Coding {
  float scale = 1;
  std::int32_t zero = 0;
  std::int32_t low = 0;
  std::int32_t high = 255;

  bool operator==(const Coding&) const = default;
};

/// Returns `round(value / scale) + zero` within the bounds. A NaN gives the least code.
inline std::int32_t code_of(float value, const Coding& coding) {
  const float quotient = value / coding.scale;
  if (is_nan(quotient)) return coding.low;
  const double code = std::nearbyint(static_cast<double>(quotient)) + coding.zero;
  return static_cast<std::int32_t>(std::clamp<double>(code, coding.low, coding.high));
}

inline float value_of(double code, const Coding& coding) {
  return static_cast<float>(code - coding.zero) * coding.scale;
}

/// Returns the coding that gives each value the code which it would get after a clamp. The scale
/// must be positive.
inline Coding after_clamp(const Coding& coding, float low, float high) {
  return {coding.scale, coding.zero, code_of(low, coding), code_of(high, coding)};
}

}  // namespace sennit::detail
