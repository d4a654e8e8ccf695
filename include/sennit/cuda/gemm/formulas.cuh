#pragma once

// The element-wise functions' formulas for a GPU's cells and epilogues: the same source code as on
// the CPU, over plain floats. The primitives stand for those of simd/math.inl.

#include <cmath>

#include <sennit/cuda/gemm/operand.cuh>
#include <sennit/math/scalar_math.hpp>

namespace sennit::detail::gpu {

using Vec = float;

using scalar::at_least;
using scalar::at_most;
using scalar::magnitude;
using scalar::tanh_of;

SENNIT_DEVICE float broadcast(float value) { return value; }
SENNIT_DEVICE float in_register(float value) { return value; }

/// `smaller_of` and `larger_of` return a NaN that is in either operand, and `a` in a tie.
SENNIT_DEVICE float smaller_of(float a, float b) {
  return bit_copy<int>(magnitude(b)) > 0x7f800000 ? b : at_most(a, b);
}
SENNIT_DEVICE float larger_of(float a, float b) {
  return bit_copy<int>(magnitude(b)) > 0x7f800000 ? b : at_least(a, b);
}

/// Returns `exp(x) + offset`, with `x` clamped to [-88, 88]. `offset` is 0 or -1.
SENNIT_DEVICE float exp_plus(float x, float offset) {
  const float bounded = at_most(at_least(x, -88.0F), 88.0F);
  return offset < 0 ? expm1f(bounded) : expf(bounded);
}

SENNIT_DEVICE float sigmoid_of(float x) { return quick_reciprocal(1 + expf(-x)); }
SENNIT_DEVICE float silu_of(float x) { return x * sigmoid_of(x); }

SENNIT_DEVICE float quick_gelu_of(float x) { return scalar::gelu_of(x); }
/// The bound makes minus infinity give zero.
SENNIT_DEVICE float quick_gelu_tanh_of(float x) {
  x = at_least(x, -11.0F);
  return x * sigmoid_of(x * (x * x * 0.0713548163F + 1.59576912F));
}

/// This form drops a NaN, so it serves only hard swish, whose other factor keeps it.
SENNIT_DEVICE float hard_sigmoid_of(float x, float slope, float offset) {
  return fminf(fmaxf(x * slope + offset, 0), 1);
}

SENNIT_DEVICE float log_of(float x) {
  return x >= 0x1p-126F && x < INFINITY ? logf(x) : not_a_number();
}
SENNIT_DEVICE float softplus_of(float x) {
  return at_least(x, 0.0F) + log1pf(exp_plus(-magnitude(x), 0));
}

#pragma push_macro("SENNIT_INLINE")
#undef SENNIT_INLINE
#define SENNIT_INLINE SENNIT_DEVICE
#include <sennit/simd/formulas.inl>
#undef SENNIT_INLINE
#pragma pop_macro("SENNIT_INLINE")

}  // namespace sennit::detail::gpu
