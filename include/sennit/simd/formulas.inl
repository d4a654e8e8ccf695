// Kernel text: the formula of each function of simd/function_table.hpp.
//
// `V` is a number or a vector of numbers. The text is included beside each set of primitives, such
// as `at_least` and `exp_of`: a CPU target's (simd/math.hpp), those of plain numbers
// (math/scalar_math.hpp), and those of a GPU's layers (cuda/gemm/formulas.cuh). A set needs only
// the primitives of the functions that it is used for.

/// Returns 1 where the result of a comparison is true, and 0 elsewhere.
template <class V, class Truth>
SENNIT_INLINE V one_where(Truth truth) {
  return truth ? V{} + 1 : V{};
}

/// Returns `F` of the operands over the whole range of their type, subnormal numbers included. The
/// operands and settings that `F` lacks are ignored.
template <Function F, class V>
SENNIT_INLINE V result_of(V x, [[maybe_unused]] V y, [[maybe_unused]] V z, [[maybe_unused]] V alpha,
                          [[maybe_unused]] V beta) {
  using enum Function;
  // clang-format off
  if constexpr (F == cast) return x;
  else if constexpr (F == negate) return -x;
  else if constexpr (F == abs) return magnitude(x);
  // nvcc would warn of `x < 0` for an unsigned type.
  else if constexpr (F == sign) return x > V{} ? V{} + 1 : x == V{} ? x : x <= V{} ? V{} - 1 : x;
  else if constexpr (F == add) return x + y;
  else if constexpr (F == subtract) return x - y;
  else if constexpr (F == multiply) return x * y;
  else if constexpr (F == divide) return x / y;
  else if constexpr (F == multiply_add) return at_most(at_least(x * y + z, alpha), beta);
  else if constexpr (F == modulo) return modulo_of(x, y);
  else if constexpr (F == remainder) return remainder_of(x, y);
  else if constexpr (F == minimum) return smaller_of(x, y);
  else if constexpr (F == maximum) return larger_of(x, y);
  else if constexpr (F == floor) return floor_of(x);
  else if constexpr (F == ceil) return ceil_of(x);
  else if constexpr (F == round) return round_of(x);
  else if constexpr (F == power) return power_of(x, y);
  else if constexpr (F == sqrt) return sqrt_of(x);
  else if constexpr (F == exp) return exp_of(x);
  else if constexpr (F == expm1) return expm1_of(x);
  else if constexpr (F == log) return full_log_of(x);
  else if constexpr (F == log1p) return log1p_of(x);
  else if constexpr (F == erf) return erf_of(x);
  else if constexpr (F == sin) return sin_of(x);
  else if constexpr (F == cos) return cos_of(x);
  else if constexpr (F == tan) return tan_of(x);
  else if constexpr (F == asin) return asin_of(x);
  else if constexpr (F == acos) return acos_of(x);
  else if constexpr (F == atan) return atan_of(x);
  else if constexpr (F == sinh) return sinh_of(x);
  else if constexpr (F == cosh) return cosh_of(x);
  else if constexpr (F == asinh) return asinh_of(x);
  else if constexpr (F == acosh) return acosh_of(x);
  else if constexpr (F == atanh) return atanh_of(x);
  else if constexpr (F == clamp) return at_most(at_least(x, alpha), beta);
  else if constexpr (F == leaky_relu) return x < V{} ? x * alpha : x;
  else if constexpr (F == prelu) return x < V{} ? x * y : x;
  else if constexpr (F == threshold) return x > alpha ? x : V{};
  else if constexpr (F == shrink) return x < -alpha ? x + beta : x > alpha ? x - beta : V{};
  else if constexpr (F == sigmoid) return full_sigmoid_of(x);
  else if constexpr (F == tanh) return tanh_of(x);
  else if constexpr (F == silu) return full_silu_of(x);
  else if constexpr (F == hard_sigmoid) return hard_sigmoid_of(x, alpha, beta);
  else if constexpr (F == hard_swish) return x * hard_sigmoid_of(x, alpha, beta);
  else if constexpr (F == softplus) return full_softplus_of(x);
  else if constexpr (F == softsign) return x / (1 + magnitude(x));
  else if constexpr (F == elu) return x > V{} ? beta * x : beta * alpha * expm1_of(x);
  else if constexpr (F == celu) return x > V{} ? x : alpha * expm1_of(x / alpha);
  else if constexpr (F == gelu) return gelu_of(x);
  else if constexpr (F == gelu_tanh) return gelu_tanh_of(x);
  else if constexpr (F == mish) return mish_of(x);
  else if constexpr (F == gate) return y > alpha ? (y < beta ? x : V{}) : V{};
  else if constexpr (F == sigmoid_gradient) return x * y * (1 - y);
  else if constexpr (F == tanh_gradient) return x * (1 - y * y);
  else if constexpr (F == is_nan) return one_where<V>(holds_nan(x));
  else if constexpr (F == is_infinite)
    return one_where<V>(holds_infinity(x) && (x < V{} ? alpha : beta) != V{});
  else if constexpr (F == equal) return one_where<V>(x == y);
  else if constexpr (F == less) return one_where<V>(x < y);
  else if constexpr (F == less_or_equal) return one_where<V>(x <= y);
  else if constexpr (F == logical_and) return one_where<V>(x != V{} && y != V{});
  else if constexpr (F == logical_or) return one_where<V>(x != V{} || y != V{});
  else if constexpr (F == logical_xor) return one_where<V>((x != V{}) != (y != V{}));
  else if constexpr (F == logical_not) return one_where<V>(x == V{});
  else if constexpr (F == where) return x != V{} ? y : z;
  else static_assert(is_handled<F>, "This function has no formula.");
  // clang-format on
}

/// Returns `F` of the operands for cells and epilogues. They count subnormal numbers as zero, which
/// allows quicker exponentials and logarithms than `result_of` has.
template <Function F, class V>
SENNIT_INLINE V flushed_result_of(V x, V y, V alpha, V beta) {
  using enum Function;
  // clang-format off
  if constexpr (F == exp) return exp_plus(x, 0);
  else if constexpr (F == expm1) return exp_plus(x, -1);
  else if constexpr (F == log) return log_of(x);
  else if constexpr (F == sigmoid) return sigmoid_of(x);
  else if constexpr (F == silu) return silu_of(x);
  else if constexpr (F == gelu) return quick_gelu_of(x);
  else if constexpr (F == gelu_tanh) return quick_gelu_tanh_of(x);
  else if constexpr (F == softplus) return softplus_of(x);
  // A product is never fused with an addition, or two kernels of one cell might round differently.
  else if constexpr (F == multiply) return in_register(x * y);
  else return result_of<F>(x, y, y, alpha, beta);
  // clang-format on
}
