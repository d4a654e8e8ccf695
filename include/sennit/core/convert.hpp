#pragma once

// Conversions between the types of a tensor's values.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <sennit/core/data_type.hpp>

namespace sennit::detail {

template <class T>
concept HalfFloat = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

/// Rounds to the neighbouring float whose last bit is odd, unless the value is a float. Rounding
/// that again, to 16 bits, gives what one rounding of `value` would.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const auto back = static_cast<double>(nearest);
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  if (bits % 2 == 1 || !(back < value || back > value)) return nearest;
  return std::bit_cast<float>((back > value) == (value > 0) ? bits - 1 : bits + 1);
}

/// Casts a number. A floating-point value beyond an integer type's range saturates, and NaN gives
/// 0. An integer wraps around.
template <class To, class From>
To convert(From value) {
  if constexpr (HalfFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (HalfFloat<To>) {
    return To{round_to_odd(static_cast<double>(value))};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    constexpr auto end = 2 * static_cast<From>(To{1} << (Limits::digits - 1));
    if (value >= end) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : To{0};
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number
  }
}

/// Reads `count` values of a tensor, `step` apart, as `double`, `int64_t` or `uint64_t`.
template <class Wide>
[[gnu::noinline]] void widen_values(DataType type, const std::byte* tensor, int64_t offset,
                                    int64_t step, int64_t count, Wide* to) {
  with_type(type, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i)
      to[i] = convert<Wide>(reinterpret_cast<const T*>(tensor)[offset + i * step]);
  });
}

/// Writes `count` values into a tensor, `step` apart, each converted to the tensor's type.
template <class Wide>
[[gnu::noinline]] void narrow_values(const Wide* from, int64_t count, DataType type,
                                     std::byte* tensor, int64_t offset, int64_t step) {
  with_type(type, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i)
      reinterpret_cast<T*>(tensor)[offset + i * step] = convert<T>(from[i]);
  });
}

}  // namespace sennit::detail
