// Kernel text: elementary functions with no branch, good to 1e-6 of their value or better. A NaN
// comes through each. No step overflows or relies on the order of a sum, so they also hold under
// -ffast-math.

SENNIT_INLINE IntVec bits_of(Vec value) { return reinterpret_cast<IntVec>(value); }
SENNIT_INLINE Vec from_bits(IntVec bits) { return reinterpret_cast<Vec>(bits); }
/// Broadcasts an integer. This is a function because nvcc 13 crashes where it can fold
/// `IntVec{} + constant`.
SENNIT_INLINE IntVec in_all_lanes(std::int32_t value) { return IntVec{} + value; }
SENNIT_INLINE Vec to_floats(IntVec value) { return __builtin_convertvector(value, Vec); }
SENNIT_INLINE Vec magnitude(Vec value) { return from_bits(bits_of(value) & INT32_MAX); }

SENNIT_INLINE Vec infinities() { return from_bits(in_all_lanes(0x7f800000)); }
SENNIT_INLINE Vec not_numbers() { return from_bits(in_all_lanes(0x7fc00000)); }
SENNIT_INLINE IntVec holds_nan(Vec x) { return bits_of(magnitude(x)) > 0x7f800000; }
SENNIT_INLINE IntVec holds_infinity(Vec x) { return bits_of(magnitude(x)) == 0x7f800000; }
/// Rounds toward zero. The values must be in the range of int32.
SENNIT_INLINE IntVec to_integers(Vec value) { return __builtin_convertvector(value, IntVec); }

SENNIT_INLINE Vec with_sign_of(Vec value, Vec sign) {
  return from_bits((bits_of(value) & INT32_MAX) | (bits_of(sign) & INT32_MIN));
}

/// Returns 2^n, for n from -126 to 127.
SENNIT_INLINE Vec power_of_two(IntVec n) { return from_bits(((n + 127) & 0xff) << 23); }

/// Returns whether a comparison was true in any lane.
SENNIT_INLINE bool any_lane(IntVec truth) {
  std::uint64_t words[lanes / 2];
  __builtin_memcpy(words, &truth, sizeof(words));
  std::uint64_t any = 0;
  SENNIT_UNROLL
  for (const std::uint64_t word : words) any |= word;
  return any != 0;
}

/// A float64 for each lane. It fills two registers, so no function may take or return it. Make it
/// from a `Vec`: GCC 12 crashes at -O0 on the conversion from an `IntVec` of 16 lanes.
using LaneDoubles = double __attribute__((vector_size(2 * sizeof(Vec))));

/// Returns c[0] + c[1] x + c[2] x^2 + ... The odd and the even terms after the first are summed
/// apart, which halves the chain of dependent instructions.
template <int Count>
SENNIT_INLINE Vec polynomial(Vec x, const float (&c)[Count]) {
  const Vec square = x * x;
  Vec sums[2];
  sums[(Count - 1) % 2] = broadcast(c[Count - 1]);
  sums[Count % 2] = broadcast(c[Count - 2]);
  SENNIT_UNROLL
  for (int i = Count - 3; i > 0; --i)
    sums[i % 2] = multiply_add(sums[i % 2], square, broadcast(c[i]));
  return multiply_add(multiply_add(sums[0], x, sums[1]), x, broadcast(c[0]));
}

/// `smaller_of` and `larger_of` return a NaN that is in either operand, and `a` in a tie. `at_most`
/// and `at_least` pass on a NaN only in `a`, so one in `b` is selected here.
SENNIT_INLINE Vec smaller_of(Vec a, Vec b) { return holds_nan(b) ? b : at_most(a, b); }
SENNIT_INLINE Vec larger_of(Vec a, Vec b) { return holds_nan(b) ? b : at_least(a, b); }

/// Rounds `a * b` to the nearest integer, which must be below 2^22: adding 1.5 * 2^23 leaves it in
/// the low bits.
SENNIT_INLINE IntVec rounded_product(Vec a, Vec b) {
  return (bits_of(multiply_add(a, b, broadcast(0x1.8p23F))) & 0x7fffff) - 0x400000;
}

/// exp(r) - 1 for |r| <= ln(2) / 2, with a relative error of 4.5e-7, by a minimax fit of (exp(r) -
/// 1 - r) / r^2.
SENNIT_INLINE Vec small_expm1(Vec r) {
  const Vec square = r * r;
  const Vec low = multiply_add(r, broadcast(0.166668316F), broadcast(0.499994003F));
  const Vec high = multiply_add(r, broadcast(0.00833808053F), broadcast(0.0418729769F));
  return multiply_add(multiply_add(high, square, low), square, r);
}

/// exp(x) over all of float's range: from zero through the subnormal numbers to infinity. Cells and
/// epilogues take `exp_plus` below, which is quicker.
SENNIT_INLINE Vec exp_of(Vec x) {
  // Below -104 the result rounds to zero. That zero is selected and not computed, since an
  // underflow stalls some CPUs and a mask of minus infinity has many.
  const IntVec vanishes = x < broadcast(-104);
  x = vanishes ? Vec{} : at_most(x, broadcast(89));
  // x = n ln 2 + r. The first part of ln 2 has so few bits that its product is exact.
  const IntVec n = rounded_product(x, broadcast(1.44269504F));
  const Vec r = multiply_add(to_floats(n), broadcast(2.12194440e-4F),
                             in_register(multiply_add(to_floats(n), broadcast(-0.693359375F), x)));
  // 2^n may not be a normal number, so it is split into two factors that are.
  const IntVec half = n >> 1;
  const Vec first = power_of_two(half);
  const Vec second = power_of_two(n - half);
  return vanishes ? Vec{} : in_register(multiply_add(small_expm1(r), first, first)) * second;
}

/// sigmoid(x) over all of float's range: it falls through the subnormal numbers to zero.
SENNIT_INLINE Vec full_sigmoid_of(Vec x) {
  const Vec small = exp_of(-magnitude(x));
  return (x < Vec{} ? small : broadcast(1)) * reciprocal(small + 1.0F);
}

/// x sigmoid(x) over all of float's range. The bound makes minus infinity give zero.
SENNIT_INLINE Vec full_silu_of(Vec x) { return at_least(x, broadcast(-200)) * full_sigmoid_of(x); }

/// exp(x) + offset for x within +-88, with no loss where the offset is -1 and x is small.
SENNIT_INLINE Vec bounded_exp_plus(Vec x, float offset) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n, and leaves the exponent of 2^n in the low bits.
  constexpr float shift = 0x1.8p23F + 127;
  const Vec shifted = in_register(multiply_add(x, broadcast(1.44269504F), broadcast(shift)));
  const Vec power = from_bits(bits_of(shifted) << 23);
  const Vec r = multiply_add(in_register(shifted - shift), broadcast(-0.693147181F), x);
  const Vec rest = small_expm1(r);
  // Without a fused multiply-add, `power * rest` would be flushed to zero below exp(-78).
  if (offset == 0) return power * in_register(rest + 1.0F);
  return multiply_add(power, rest, in_register(power + offset));
}

/// exp(x) + offset for any x, which is first clamped to +-88, so the result is always finite.
SENNIT_INLINE Vec exp_plus(Vec x, float offset) {
  return bounded_exp_plus(at_most(at_least(x, broadcast(-88)), broadcast(88)), offset);
}

/// sigmoid(x) for code that flushes subnormal numbers. It never falls below exp(-88), which is
/// subnormal.
SENNIT_INLINE Vec sigmoid_of(Vec x) { return reciprocal(exp_plus(-x, 1)); }

/// x sigmoid(x). The sigmoid stops falling at -88, so the factor must too.
SENNIT_INLINE Vec silu_of(Vec x) { return at_least(x, broadcast(-88)) * sigmoid_of(x); }

inline constexpr float gelu_exponent[]{-4.77817628e-4F, 5.42284701e-3F, -0.0367559852F,
                                       -0.318183329F,   -0.797896862F,  -0.693147181F};

/// GELU as max(x, 0) - |x| P(-|x|), where P is the normal distribution function. The polynomial is
/// a minimax fit of ln P for the result's absolute error, which stays below 4e-7 min(|x|, 1), apart
/// from the last rounding. At the bound of 13 it makes P exactly zero.
SENNIT_INLINE Vec quick_gelu_of(Vec x) {
  const Vec size = at_most(magnitude(x), broadcast(13));
  Vec exponent = broadcast(1.65399465e-5F);
  SENNIT_UNROLL
  for (const float coefficient : gelu_exponent)
    exponent = multiply_add(exponent, size, broadcast(coefficient));
  return multiply_add(-size, bounded_exp_plus(exponent, 0), at_least(x, Vec{}));
}

/// GELU's form with a tanh, as x sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)).
SENNIT_INLINE Vec quick_gelu_tanh_of(Vec x) {
  x = at_least(x, broadcast(-11));
  return x * sigmoid_of(x * multiply_add(x * x, broadcast(0.0713548163F), broadcast(1.59576912F)));
}

SENNIT_INLINE Vec hard_sigmoid_of(Vec x, Vec slope, Vec offset) {
  return at_most(at_least(multiply_add(x, slope, offset), Vec{}), broadcast(1));
}

SENNIT_INLINE Vec tanh_of(Vec x) {
  // On the side where the exponential is below 1, the result cannot pass 1.
  const Vec minus_twice = from_bits(bits_of(x + x) | INT32_MIN);
  const Vec less_one = bounded_exp_plus(at_least(minus_twice, broadcast(-88)), -1);
  return with_sign_of(less_one * reciprocal(less_one + 2.0F), x);
}

/// ln(1 + x) for x from -0.3 to 1, as 2 atanh(x / (2 + x)).
SENNIT_INLINE Vec small_log1p(Vec x) {
  const Vec s = x * reciprocal(x + 2.0F);
  Vec series = broadcast(2.0F / 13);
  SENNIT_UNROLL
  for (int odd = 11; odd > 0; odd -= 2) {
    series = multiply_add(series, s * s, broadcast(2.0F / static_cast<float>(odd)));
  }
  return series * s;
}

/// ln(x). The result is NaN unless `x` is positive, normal and finite.
SENNIT_INLINE Vec log_of(Vec x) {
  const IntVec bits = bits_of(x);
  const IntVec exponent = ((bits & INT32_MAX) - 0x3f3504f3) >> 23;  // leaves sqrt(1/2) to sqrt(2)
  const Vec rest = from_bits((bits & INT32_MAX) - (exponent << 23)) - 1.0F;
  const Vec value = multiply_add(to_floats(exponent), broadcast(0.693147181F), small_log1p(rest));
  const Vec below_infinity = bits < 0x7f800000 ? value : not_numbers();
  return bits >= 0x800000 ? below_infinity : not_numbers();
}

/// ln(1 + exp(x)).
SENNIT_INLINE Vec softplus_of(Vec x) {
  return at_least(x, Vec{}) + small_log1p(exp_plus(-magnitude(x), 0));
}
