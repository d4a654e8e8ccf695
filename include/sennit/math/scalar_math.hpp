#pragma once

// The element-wise functions' formulas on plain numbers: doubles and integers on the CPU, and
// floats and integers in a GPU's maps. The primitives have the names of those in simd/math.hpp.

#include <cmath>
#include <numbers>

#include <sennit/core/anywhere.hpp>
#include <sennit/simd/function_table.hpp>

#pragma push_macro("SENNIT_INLINE")
#undef SENNIT_INLINE
#define SENNIT_INLINE [[gnu::always_inline]] SENNIT_ANYWHERE inline

namespace sennit::detail::scalar {

// clang-format off
template <class T> SENNIT_INLINE T magnitude(T x) { return std::fabs(x); }
template <class T> SENNIT_INLINE T at_least(T x, T low) { return x < low ? low : x; }
template <class T> SENNIT_INLINE T at_most(T x, T high) { return x > high ? high : x; }
template <class T> SENNIT_INLINE T floor_of(T x) { return std::floor(x); }
template <class T> SENNIT_INLINE T ceil_of(T x) { return std::ceil(x); }
template <class T> SENNIT_INLINE T remainder_of(T x, T y) { return std::fmod(x, y); }
template <class T> SENNIT_INLINE T power_of(T x, T y) { return std::pow(x, y); }
template <class T> SENNIT_INLINE T sqrt_of(T x) { return std::sqrt(x); }
template <class T> SENNIT_INLINE T exp_of(T x) { return std::exp(x); }
template <class T> SENNIT_INLINE T expm1_of(T x) { return std::expm1(x); }
template <class T> SENNIT_INLINE T full_log_of(T x) { return std::log(x); }
template <class T> SENNIT_INLINE T log1p_of(T x) { return std::log1p(x); }
template <class T> SENNIT_INLINE T erf_of(T x) { return std::erf(x); }
template <class T> SENNIT_INLINE T sin_of(T x) { return std::sin(x); }
template <class T> SENNIT_INLINE T cos_of(T x) { return std::cos(x); }
template <class T> SENNIT_INLINE T tan_of(T x) { return std::tan(x); }
template <class T> SENNIT_INLINE T asin_of(T x) { return std::asin(x); }
template <class T> SENNIT_INLINE T acos_of(T x) { return std::acos(x); }
template <class T> SENNIT_INLINE T atan_of(T x) { return std::atan(x); }
template <class T> SENNIT_INLINE T sinh_of(T x) { return std::sinh(x); }
template <class T> SENNIT_INLINE T cosh_of(T x) { return std::cosh(x); }
template <class T> SENNIT_INLINE T asinh_of(T x) { return std::asinh(x); }
// Every x below 1 has a NaN, but musl's `acosh`, which Emscripten uses, misses large negative ones.
template <class T> SENNIT_INLINE T acosh_of(T x) { return std::acosh(x < 0 ? T{0} : x); }
template <class T> SENNIT_INLINE T atanh_of(T x) { return std::atanh(x); }
template <class T> SENNIT_INLINE T tanh_of(T x) { return std::tanh(x); }
template <class T> SENNIT_INLINE T full_sigmoid_of(T x) { return 1 / (1 + std::exp(-x)); }
template <class T> SENNIT_INLINE T full_silu_of(T x) { return x / (1 + std::exp(-x)); }
template <class T> SENNIT_INLINE bool holds_nan(T x) { return std::isnan(x); }
template <class T> SENNIT_INLINE bool holds_infinity(T x) { return std::isinf(x); }
// clang-format on

/// `smaller_of` and `larger_of` return a NaN that is in either operand.
template <class T>
SENNIT_INLINE T smaller_of(T x, T y) {
  return x < y || x != x ? x : y;  // NOLINT(misc-redundant-expression): a NaN
}
template <class T>
SENNIT_INLINE T larger_of(T x, T y) {
  return x > y || x != x ? x : y;  // NOLINT(misc-redundant-expression): a NaN
}

/// Returns the rest of `x / y` with the sign of `y`, which a rest of zero has too.
template <class T>
SENNIT_INLINE T modulo_of(T x, T y) {
  const T rest = std::fmod(x, y);
  return rest == 0 ? std::copysign(rest, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/// Rounds a tie to the even integer, whatever the rounding mode.
template <class T>
SENNIT_INLINE T round_of(T x) {
  return std::isfinite(x) ? std::copysign(x - std::remainder(x, T{1}), x) : x;
}

template <class T>
SENNIT_INLINE T hard_sigmoid_of(T x, T slope, T offset) {
  return at_most(at_least(x * slope + offset, T{0}), T{1});
}

template <class T>
SENNIT_INLINE T full_softplus_of(T x) {
  return at_least(x, T{0}) + std::log1p(std::exp(-magnitude(x)));
}

SENNIT_INLINE double mish_of(double x) { return x * std::tanh(full_softplus_of(x)); }

// In each form of GELU, the bound makes minus infinity give zero.
SENNIT_INLINE double gelu_of(double x) {
  x = at_least(x, -40.0);
  return x * std::erfc(-x / std::numbers::sqrt2) / 2;
}
/// GELU in float32 runs on a GPU, where a product is much quicker than a quotient.
SENNIT_INLINE float gelu_of(float x) {
  x = at_least(x, -15.0F);
  return x * std::erfc(x * -0.70710678F) / 2;
}

/// (1 + tanh(u)) / 2 cancels where u is negative, so it is computed as sigmoid(2 u).
SENNIT_INLINE double gelu_tanh_of(double x) {
  x = at_least(x, -40.0);
  return x * full_sigmoid_of(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

#include <sennit/simd/formulas.inl>

/// If `function` is `F`, writes its value to `result` and returns true.
template <Function F, class T>
SENNIT_INLINE bool try_function(Function function, T x, T y, T z, T alpha, T beta, T& result) {
  if (function != F) return false;
  result = result_of<F>(x, y, z, alpha, beta);
  return true;
}

/// If `function` is in the list, writes its value to `result` and returns true. Compilers turn the
/// comparisons into a jump table.
template <Function... Listed, class T>
SENNIT_INLINE bool try_functions(FunctionList<Listed...> /*list*/, Function function, T x, T y, T z,
                                 T alpha, T beta, T& result) {
  return (try_function<Listed>(function, x, y, z, alpha, beta, result) || ...);
}

}  // namespace sennit::detail::scalar

#undef SENNIT_INLINE
#pragma pop_macro("SENNIT_INLINE")
