#pragma once

#include <bit>
#include <cstdint>

namespace sennit {

/// An IEEE 754 binary16 number: 11 significant bits, up to 65504.
///
/// A storage type: it widens to `float` exactly, and arithmetic is done there. Narrowing rounds to
/// nearest, ties to even, whatever the floating-point mode; overflow gives infinity.
class f16 {
 public:
  constexpr f16() = default;
  constexpr explicit f16(float value) : bits_(narrow(std::bit_cast<std::uint32_t>(value))) {}

  [[nodiscard]] static constexpr f16 from_bits(std::uint16_t bits) {
    f16 number;
    number.bits_ = bits;
    return number;
  }
  [[nodiscard]] constexpr std::uint16_t bits() const { return bits_; }

  constexpr operator float() const {
    const std::uint32_t sign = (bits_ & 0x8000U) << 16U;
    const std::uint32_t magnitude = bits_ & 0x7fffU;
    std::uint32_t wide = (magnitude << 13U) + bias_difference;
    if (magnitude >= infinity) wide += bias_difference;
    if (magnitude < 0x400U) {
      wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(sign | wide);
  }

 private:
  static constexpr std::uint32_t infinity = 0x7c00;
  static constexpr std::uint32_t bias_difference = (127U - 15U) << 23U;

  static constexpr std::uint32_t shift_rounded(std::uint32_t value, std::uint32_t shift) {
    return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1U)) >> shift;
  }

  static constexpr std::uint16_t narrow(std::uint32_t wide) {
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    const std::uint32_t exponent = magnitude >> 23U;
    std::uint32_t bits = 0;
    if (magnitude > 0x7f800000U) {
      bits = infinity | 0x200U | ((magnitude >> 13U) & 0x3ffU);  // a quiet NaN
    } else if (exponent >= 127 + 16) {
      bits = infinity;
    } else if (exponent >= 127 - 14) {
      bits = shift_rounded(magnitude - bias_difference, 13);  // a carry moves into the exponent
    } else if (exponent >= 127 - 25) {
      bits = shift_rounded((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);  // subnormal
    }
    return static_cast<std::uint16_t>(((wide >> 16U) & 0x8000U) | bits);
  }

  std::uint16_t bits_ = 0;
};

/// A bfloat16 number: `float`'s range with 8 significant bits. It converts as `f16` does.
class bf16 {
 public:
  constexpr bf16() = default;
  constexpr explicit bf16(float value) : bits_(narrow(std::bit_cast<std::uint32_t>(value))) {}

  [[nodiscard]] static constexpr bf16 from_bits(std::uint16_t bits) {
    bf16 number;
    number.bits_ = bits;
    return number;
  }
  [[nodiscard]] constexpr std::uint16_t bits() const { return bits_; }

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16U); }

 private:
  static constexpr std::uint16_t narrow(std::uint32_t wide) {
    // Rounding could carry a NaN into infinity or zero, so it is made quiet and cut off.
    const bool nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16U) & 1U);
    return static_cast<std::uint16_t>(rounded >> 16U);
  }

  std::uint16_t bits_ = 0;
};

}  // namespace sennit
