#pragma once

// The types that files' values can be read as.

#include <bit>
#include <concepts>
#include <cstdint>
#include <utility>

namespace sennit::detail {

template <class T, class... Candidates>
concept OneOf = (std::same_as<T, Candidates> || ...);

template <class T>
concept FileValue = OneOf<T, float, double, std::int8_t, std::int16_t, std::int32_t, std::int64_t,
                          std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;

/// True if `value` is in the range of `To`. Rounding to a floating-point type is allowed.
template <class To, class From>
bool fits(From value) {
  if constexpr (std::integral<To>) {
    return std::in_range<To>(value);
  } else if constexpr (std::same_as<From, double> && std::same_as<To, float>) {
    constexpr std::uint64_t infinite = 0x7ff0'0000'0000'0000;
    constexpr std::uint64_t rounds_to_infinity = 0x47ef'ffff'f000'0000;
    const std::uint64_t magnitude = std::bit_cast<std::uint64_t>(value) << 1U >> 1U;
    return magnitude < rounds_to_infinity || magnitude >= infinite;
  } else {
    return true;
  }
}

}  // namespace sennit::detail
