#pragma once

// The element-wise functions on one value at a time. simd/function_table.hpp lists them, and
// math/kernels.inl has those of float32 in vectors.

#include <cstdint>
#include <type_traits>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/math/scalar_math.hpp>
#include <sennit/simd/function_table.hpp>

namespace sennit::detail {

/// A function with its settings.
struct Map {
  Function function;
  float alpha = 0;
  float beta = 0;
};

/// Applies a function that is the same for integers and for floating-point numbers: one with
/// `Trait::selects`. It is always inlined, so that a constant `map` leaves only its own formula.
template <class T>
[[gnu::always_inline]] inline T apply_either(const Map& map, T x, T y, T z) {
  T result{};
  if (!scalar::try_functions(FunctionsWith<Trait::selects>{}, map.function, x, y, z, T{}, T{},
                             result))
    refuse_function(map.function, std::is_integral_v<T> ? "for integers" : "for every type");
  return result;
}

inline double apply(const Map& map, double x, double y, double z) {
  double result = 0;
  if (!scalar::try_functions(FunctionsWith<Trait::floating>{}, map.function, x, y, z,
                             static_cast<double>(map.alpha), static_cast<double>(map.beta), result))
    refuse_function(map.function, "for floating-point numbers");
  return result;
}

/// Applies a function to integers. Sums and products wrap around.
inline int64_t apply(const Map& map, int64_t x, int64_t y, int64_t z) {
  using enum Function;
  const auto a = static_cast<std::uint64_t>(x);
  const auto b = static_cast<std::uint64_t>(y);
  if ((map.function == divide || map.function == modulo || map.function == remainder) && y == 0) {
    fail({"an integer is divided by zero."});
  }
  switch (map.function) {
    case add: return static_cast<int64_t>(a + b);
    case subtract: return static_cast<int64_t>(a - b);
    case multiply: return static_cast<int64_t>(a * b);
    case prelu: return x < 0 ? static_cast<int64_t>(a * b) : x;
    case divide: return y == -1 ? static_cast<int64_t>(-a) : x / y;
    case remainder: return y == -1 ? 0 : x % y;
    case modulo: return y == -1 ? 0 : x % y != 0 && (x < 0) != (y < 0) ? x % y + y : x % y;
    case negate: return static_cast<int64_t>(-a);
    case abs: return x < 0 ? static_cast<int64_t>(-a) : x;
    case bitwise_and: return x & y;
    case bitwise_or: return x | y;
    case bitwise_xor: return x ^ y;
    case shift_left: return b < 64 ? static_cast<int64_t>(a << b) : 0;
    case shift_right: return x >> (b < 64 ? b : 63);
    case power: {
      if (y < 0 && x == 0) fail({"an integer zero is raised to a negative power."});
      if (y < 0) return x == 1 ? 1 : x == -1 ? 1 - 2 * (y & 1) : 0;
      std::uint64_t result = 1;
      for (std::uint64_t base = a, left = b; left > 0; left /= 2, base *= base)
        result *= left % 2 == 1 ? base : 1;
      return static_cast<int64_t>(result);
    }
    default: return apply_either(map, x, y, z);
  }
}

/// Applies a function to unsigned integers. Most give the same bits as on signed ones. The exponent
/// of a power counts as signed.
inline std::uint64_t apply(const Map& map, std::uint64_t x, std::uint64_t y, std::uint64_t z) {
  using enum Function;
  const Function function = map.function;
  if (function == abs || function == prelu) return x;
  if (function == divide && y != 0) return x / y;
  if ((function == modulo || function == remainder) && y != 0) return x % y;
  if (function == shift_right) return y < 64 ? x >> y : 0;
  if (function == power && static_cast<int64_t>(y) < 0 && x > 1) return 0;
  if (function == sign) return x != 0 ? 1 : 0;
  if (has_trait(function, Trait::selects)) return apply_either(map, x, y, z);
  return static_cast<std::uint64_t>(
      apply(map, static_cast<int64_t>(x), static_cast<int64_t>(y), static_cast<int64_t>(z)));
}

}  // namespace sennit::detail
