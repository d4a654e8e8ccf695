#pragma once

// Conversions between the types of a tensor's values.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <sennit/core/data_type.hpp>

namespace sennit::detail {

/// Casts a number. A floating-point value beyond an integer type's range saturates, and NaN gives
/// 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    constexpr auto lowest = static_cast<From>(std::numeric_limits<To>::min());
    if (value >= -lowest) return std::numeric_limits<To>::max();
    return value > lowest ? static_cast<To>(value) : value < 0 ? std::numeric_limits<To>::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

/// Reads `count` values of a tensor, `step` apart, as `double` or `int64_t`.
template <class Wide>
void widen_values(DataType type, const std::byte* tensor, int64_t offset, int64_t step,
                  int64_t count, Wide* to) {
  with_type(type, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i)
      to[i] = convert<Wide>(reinterpret_cast<const T*>(tensor)[offset + i * step]);
  });
}

/// Writes `count` values into a tensor, `step` apart, each converted to the tensor's type.
template <class Wide>
void narrow_values(const Wide* from, int64_t count, DataType type, std::byte* tensor,
                   int64_t offset, int64_t step) {
  with_type(type, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i)
      reinterpret_cast<T*>(tensor)[offset + i * step] = convert<T>(from[i]);
  });
}

}  // namespace sennit::detail
