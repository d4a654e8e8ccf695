#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include <sennit/core/error.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/simd/function_table.hpp>

namespace sennit {

class Activation;

namespace detail {

/// An activation as the kernels read it.
struct ActivationRule {
  /// A kind is a function with `Trait::epilogue`, or none. Kinds have small numbers of their own,
  /// so that a kernel tests `is_clamp_at_most` with one comparison.
  enum class Kind { none, clamp, leaky_relu, silu, hard_swish, gelu, gelu_tanh };
  /// The number of those functions. Code that has a branch for each kind asserts it.
  static constexpr std::size_t functions = count_functions(Trait::epilogue);

  /// The settings of an epilogue's hard swish.
  static constexpr float swish_slope = 1.0F / 6;
  static constexpr float swish_offset = 0.5F;

  Kind kind = Kind::none;
  float low = 0;
  float high = 0;
  float slope = 0;

  /// True for no activation or a clamp. Kernels apply those to a whole tile of sums in registers,
  /// and the other kinds a vector at a time.
  [[nodiscard]] constexpr bool is_clamp_at_most() const {
    static_assert(Kind::none == Kind{0} && Kind::clamp == Kind{1}, "One comparison tests both.");
    return kind <= Kind::clamp;
  }

  constexpr bool operator==(const ActivationRule&) const = default;
};

/// Returns an activation in the form that the kernels read.
constexpr ActivationRule rule_of(const Activation& activation);

}  // namespace detail

/// What a layer applies to each output, after the bias and the residual, before it is stored.
/// A NaN stays a NaN.
class Activation {
 public:
  static const Activation none;
  static const Activation relu;        ///< max(x, 0)
  static const Activation silu;        ///< x sigmoid(x)
  static const Activation hard_swish;  ///< x min(max(x / 6 + 1 / 2, 0), 1)
  static const Activation gelu;        ///< x (1 + erf(x / sqrt(2))) / 2
  static const Activation gelu_tanh;   ///< x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2

  /// Returns the activation that gives x where it is positive, `slope * x` elsewhere.
  [[nodiscard]] static constexpr Activation leaky_relu(float slope) {
    if (!detail::is_finite(slope)) refuse_slope(slope);
    return Activation{{.kind = Kind::leaky_relu, .slope = slope}};
  }

  /// Returns the activation min(max(x, low), high). ReLU6 is `clamp(0, 6)`.
  [[nodiscard]] static constexpr Activation clamp(float low, float high) {
    if (detail::is_nan(low) || detail::is_nan(high) || low > high) refuse_bounds(low, high);
    return Activation{{.kind = Kind::clamp, .low = low, .high = high}};
  }

  /// Makes `Activation::none`.
  constexpr Activation() = default;

  constexpr bool operator==(const Activation&) const = default;

 private:
  friend constexpr detail::ActivationRule detail::rule_of(const Activation& activation);
  using Kind = detail::ActivationRule::Kind;

  constexpr explicit Activation(const detail::ActivationRule& rule) : rule_(rule) {}

  [[noreturn]] static void refuse_slope(float slope) {
    detail::fail({"Activation: the slope is ", std::to_string(slope), ", but must be finite."});
  }
  [[noreturn]] static void refuse_bounds(float low, float high) {
    detail::fail({"Activation: the bounds are ", std::to_string(low), " and ", std::to_string(high),
                  ", but must be numbers with low <= high."});
  }

  detail::ActivationRule rule_;
};

namespace detail {

constexpr ActivationRule rule_of(const Activation& activation) { return activation.rule_; }

}  // namespace detail

inline constexpr Activation Activation::none{};
inline constexpr Activation Activation::relu = clamp(0, std::numeric_limits<float>::infinity());
inline constexpr Activation Activation::silu{{.kind = Kind::silu}};
inline constexpr Activation Activation::hard_swish{{.kind = Kind::hard_swish}};
inline constexpr Activation Activation::gelu{{.kind = Kind::gelu}};
inline constexpr Activation Activation::gelu_tanh{{.kind = Kind::gelu_tanh}};

}  // namespace sennit
