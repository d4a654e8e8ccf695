#pragma once

#include <concepts>
#include <cstdint>

#include <sennit/core/half.hpp>
#include <sennit/core/kernel_choices.hpp>

namespace sennit {

/// 8-bit weights with a scale for each output. Each row of activations is rounded to 8 bits too,
/// with a scale of its own, and the products are summed exactly.
using i8 = std::int8_t;

/// 4-bit weights in groups of 64, each group with a scale of its own: 4.5 bits a weight. They are
/// expanded in registers, and multiplied as `i8` is.
struct i4 {};

/// How a layer stores its weights. Its inputs, outputs, biases and sums stay `float`.
template <class P>
concept WeightPrecision = std::same_as<P, float> || std::same_as<P, bf16> || std::same_as<P, f16> ||
                          std::same_as<P, i8> || std::same_as<P, i4>;

namespace detail {

enum class WeightFormat { f32, bf16, f16, i8, i4 };

constexpr WeightFormat format_for(Precision precision) {
  switch (precision) {
    case Precision::bfloat16: return WeightFormat::bf16;
    case Precision::float16: return WeightFormat::f16;
    case Precision::int8: return WeightFormat::i8;
    case Precision::int4: return WeightFormat::i4;
    default: return WeightFormat::f32;
  }
}

template <WeightPrecision P>
inline constexpr WeightFormat format_of = std::same_as<P, float>  ? WeightFormat::f32
                                          : std::same_as<P, bf16> ? WeightFormat::bf16
                                          : std::same_as<P, f16>  ? WeightFormat::f16
                                          : std::same_as<P, i8>   ? WeightFormat::i8
                                                                  : WeightFormat::i4;

constexpr bool is_integer(WeightFormat format) {
  return format == WeightFormat::i8 || format == WeightFormat::i4;
}

/// Returns the number of weights in a 32-bit word.
constexpr std::int64_t weights_per_word(WeightFormat format) {
  if (format == WeightFormat::f32) return 1;
  return format == WeightFormat::i4 ? 8 : format == WeightFormat::i8 ? 4 : 2;
}

/// The number of weights in a 4-bit group, and the number of words that they take.
inline constexpr std::int64_t group_weights = 64;
inline constexpr std::int64_t group_words = group_weights / 8;

}  // namespace detail
}  // namespace sennit
