#pragma once

// Tests for NaN and infinity that read a float's bits, since `-ffast-math` folds the usual tests
// away.

#include <bit>
#include <cstdint>

namespace sennit::detail {

constexpr bool is_nan(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7fffffffU) > 0x7f800000U;
}

constexpr bool is_finite(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7fffffffU) < 0x7f800000U;
}

}  // namespace sennit::detail
