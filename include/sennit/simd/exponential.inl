// Kernel text: the functions that are made of exponentials and logarithms, over all of float's
// range. docs/models.md has their errors. The polynomials are minimax fits of the result's error,
// unless a comment names a series.

/// The number 2^exponent (1 + rest), where |rest| is below 0.42.
struct Exponential {
  IntVec exponent;
  Vec rest;
};

/// Returns exp(high + low), for |high| up to 128. `low` is a correction of less than 0.11, which
/// would be rounded away if it were added to `high`.
SENNIT_INLINE Exponential split_exp(Vec high, Vec low) {
  const IntVec n = rounded_product(high + low, broadcast(1.44269504F));
  // The first part of ln 2 has so few bits that its product is exact.
  const Vec r = in_register(multiply_add(to_floats(n), broadcast(-0.693359375F), high)) +
                multiply_add(to_floats(n), broadcast(2.12194440e-4F), low);
  const Vec series =
      polynomial(r, {0.49999997F, 0.16666542F, 0.041667428F, 0.0083668735F, 0.0013872194F});
  return {n, multiply_add(series, r * r, r)};
}

/// Returns 2^64 exp(high + low), for a sum from -128 to 40. The factor keeps the result normal, so
/// that it loses no bits in further products. `lowered` removes the factor.
SENNIT_INLINE Vec raised_exp(Vec high, Vec low) {
  const Exponential value = split_exp(high, low);
  const Vec power = power_of_two(value.exponent + 64);
  return multiply_add(value.rest, power, power);
}
SENNIT_INLINE Vec lowered(Vec value) { return in_register(value) * 0x1p-64F; }

SENNIT_INLINE Vec expm1_of(Vec x) {
  const Exponential value = split_exp(at_most(at_least(x, broadcast(-20)), broadcast(89)), Vec{});
  // Half of the result is computed first, since 2^128 is not a float.
  const Vec power = power_of_two(value.exponent - 1);
  const Vec half = in_register(multiply_add(value.rest, power, in_register(power - 0.5F)));
  return magnitude(x) < broadcast(0x1p-25F) ? x : half + half;
}

/// The number 2^exponent fraction, where the fraction is from sqrt(1/2) to sqrt(2).
struct Factors {
  Vec exponent;
  Vec fraction;
};

/// Splits |x|, which may be subnormal. The exponent of zero is minus infinity, and that of infinity
/// or NaN is the value itself.
SENNIT_INLINE Factors split_magnitude(Vec x) {
  const IntVec size = bits_of(magnitude(x));
  // The bits of a subnormal number are that number times 2^149.
  const IntVec bits = size < 0x800000 ? bits_of(to_floats(size)) : size;
  const IntVec shift = (bits - 0x3f3504f3) >> 23;
  const Vec exponent = to_floats(size < 0x800000 ? shift - 149 : shift);
  const Vec unless_zero = size < 0x7f800000 ? exponent : magnitude(x);
  return {size == 0 ? -infinities() : unless_zero,
          from_bits(((bits - 0x3f3504f3) & 0x7fffff) + 0x3f3504f3)};
}

/// Returns ln(x) + correction, where the correction is finite and at most about 2^-23.
SENNIT_INLINE Vec log_plus(Vec x, Vec correction) {
  const Factors parts = split_magnitude(x);
  const Vec f = in_register(parts.fraction - 1.0F);
  const Vec series = polynomial(f, {-0.5F, 0.3333333F, -0.25000823F, 0.2000125F, -0.16623317F,
                                    0.14201263F, -0.13160148F, 0.12764892F, -0.07638549F});
  // Both parts of ln 2 are positive, so that an infinite exponent comes through.
  const Vec small = multiply_add(
      series, f * f, multiply_add(parts.exponent, broadcast(1.42860682e-6F), correction));
  const Vec value =
      multiply_add(parts.exponent, broadcast(0.693145752F), in_register(in_register(small) + f));
  return x < Vec{} ? not_numbers() : value;
}

SENNIT_INLINE Vec full_log_of(Vec x) { return log_plus(x, Vec{}); }

SENNIT_INLINE Vec log1p_of(Vec x) {
  const Vec sum = in_register(x + 1.0F);
  // What the sum has rounded away adds its share of the sum to the logarithm.
  const Vec lost = sum < broadcast(0x1p24F) ? x - in_register(sum - 1.0F) : Vec{};
  const Vec value = log_plus(sum, lost / at_least(sum, broadcast(0x1p-24F)));
  return with_sign_of(value, x);
}

/// Returns |x|^y, unless |x| is 1 or y is 0. The logarithm is multiplied by y, and its error too,
/// so the work is done in float64. A power that is a float comes out exactly.
SENNIT_INLINE Vec power_of_magnitude(Vec x, Vec y) {
  const Factors parts = split_magnitude(x);
  const auto fraction = __builtin_convertvector(parts.fraction, LaneDoubles);
  // ln(fraction) = 2 atanh(s) = 2 (s + s^3 / 3 + s^5 / 5 + ...)
  const LaneDoubles s = (fraction - 1.0) / (fraction + 1.0);
  const LaneDoubles z = s * s;
  const LaneDoubles series =
      (1.0 + z * (1.0 / 3)) +
      z * z * ((1.0 / 5 + z * (1.0 / 7)) + z * z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13))));
  const LaneDoubles exponent =
      __builtin_convertvector(y, LaneDoubles) *
      (s * 2.8853900817779268 * series + __builtin_convertvector(parts.exponent, LaneDoubles));
  // The result is 2^exponent = 2^n exp(r), and exp(r) comes from Taylor's series.
  const Vec rough = __builtin_convertvector(exponent, Vec);
  const IntVec n = rounded_product(rough, broadcast(1));
  const LaneDoubles r =
      (exponent - __builtin_convertvector(to_floats(n), LaneDoubles)) * 0.6931471805599453;
  const LaneDoubles q = r * r;
  const LaneDoubles high =
      (1.0 / 24 + r * (1.0 / 120)) + q * ((1.0 / 720 + r * (1.0 / 5040)) + q * (1.0 / 40320));
  const Vec mantissa =
      __builtin_convertvector((1.0 + r) + q * (0.5 + r * (1.0 / 6)) + q * q * high, Vec);
  const Vec value = in_register(mantissa * power_of_two(n >> 1)) * power_of_two(n - (n >> 1));
  return rough > broadcast(129) ? infinities() : rough < broadcast(-151) ? Vec{} : value;
}

/// Returns x^y, with the special values of C's `pow`.
SENNIT_INLINE Vec power_of(Vec x, Vec y) {
  // A root is much quicker. It differs from the power only at minus zero and minus infinity.
  const Vec root = holds_infinity(x) ? infinities() : magnitude(sqrt_of(x));
  const IntVec is_root = y == broadcast(0.5F);
  if (!any_lane(~is_root)) return root;

  const Vec of_one = holds_nan(y) ? (x < Vec{} ? y : x) : broadcast(1);
  const Vec size = magnitude(x) == broadcast(1) ? of_one : power_of_magnitude(x, y);
  // Every float from 2^24 on is even. The lowest bit of an odd exponent lets the sign of x through.
  const Vec bounded = magnitude(y) < broadcast(0x1p24F) ? y : Vec{};
  const IntVec whole = to_integers(bounded);
  const Vec of_whole = from_bits(bits_of(size) | (bits_of(x) & -(whole & 1) & INT32_MIN));
  const Vec of_fraction = holds_infinity(x) ? size : x < Vec{} ? not_numbers() : size;
  const Vec value = to_floats(whole) == bounded ? of_whole : of_fraction;
  return is_root ? root : y == Vec{} ? broadcast(1) : value;
}

SENNIT_INLINE Vec erf_of(Vec x) {
  const Vec size = at_most(magnitude(x), broadcast(4));
  const Vec series = polynomial(size * size, {0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
                                              0.005187162F, -0.0007997853F, 7.806903e-05F});
  const Vec log_of_rest = polynomial(size - 1.0F, {-1.8496056F, -2.63896F, -0.8432181F,
                                                   -0.04104715F, 0.009046319F, -0.0011569681F});
  return with_sign_of(size < broadcast(1) ? multiply_add(series, size, size)
                                          : 1.0F - bounded_exp_plus(log_of_rest, 0),
                      x);
}

/// x P(x), where P is the normal distribution function. The tail P(-|x|) is computed as exp(-x^2 /
/// 2) times a rational function, so nothing cancels where x is negative.
SENNIT_INLINE Vec gelu_of(Vec x) {
  // Below -14.5 the result rounds to zero, and above 6 to x.
  x = at_least(x, broadcast(-14.5F));
  const Vec size = magnitude(at_most(x, broadcast(6)));
  // The square of the first 12 bits is exact.
  const Vec head = from_bits(bits_of(size) & ~0xfff);
  const Vec minus_half = head * -0.5F;
  const Vec bell = raised_exp(minus_half * head,
                              (size - head) * multiply_add(size, broadcast(-0.5F), minus_half));
  const Vec ratio =
      polynomial(size, {0.5F, 0.4375961F, 0.182691F, 0.0404421F, 0.004085645F}) /
      polynomial(size, {1.0F, 1.6730771F, 1.2003003F, 0.46802726F, 0.101379886F, 0.010241072F});
  const Vec tail = bell * ratio;
  return x < Vec{} ? lowered(x * tail) : x * (1.0F - lowered(tail));
}

/// x sigmoid(u) for u = 2 sqrt(2 / pi) (x + 0.044715 x^3), which is GELU's form with a tanh.
SENNIT_INLINE Vec gelu_tanh_of(Vec x) {
  // Below -11 the result rounds to zero, and above 6 to x.
  x = at_least(x, broadcast(-11));
  // An absolute error of u is a relative error of the result, so u is computed in float64.
  const auto size = __builtin_convertvector(magnitude(at_most(x, broadcast(6))), LaneDoubles);
  const LaneDoubles exponent = size * (size * size * -0.07135481627260025 - 1.5957691216057308);
  const Vec high = in_register(__builtin_convertvector(exponent, Vec));
  const Vec small = raised_exp(
      high, __builtin_convertvector(exponent - __builtin_convertvector(high, LaneDoubles), Vec));
  const Vec ratio = x / multiply_add(small, broadcast(0x1p-64F), broadcast(1));
  return x < Vec{} ? lowered(ratio * small) : ratio;
}

/// ln(1 + exp(x)), which falls through the subnormal numbers to zero.
SENNIT_INLINE Vec full_softplus_of(Vec x) {
  const Vec small = lowered(raised_exp(at_least(-magnitude(x), broadcast(-110)), Vec{}));
  return at_least(x, Vec{}) + log1p_of(small);
}

/// x tanh(softplus(x)) = x e (e + 2) / (e (e + 2) + 2), where e = exp(x).
SENNIT_INLINE Vec mish_of(Vec x) {
  // Below -110 the result rounds to zero, and above 10 to x.
  x = at_least(x, broadcast(-110));
  const Vec raised = raised_exp(at_most(x, broadcast(10)), Vec{});
  const Vec product = raised * multiply_add(raised, broadcast(0x1p-64F), broadcast(2));
  const Vec ratio = product / multiply_add(product, broadcast(0x1p-64F), broadcast(2));
  return x > broadcast(10) ? x : lowered(x * ratio);
}

/// Returns exp(|x|) / 2, which is finite in places where exp(|x|) is not.
SENNIT_INLINE Vec half_exp_of_magnitude(Vec x) {
  const Exponential value = split_exp(at_most(magnitude(x), broadcast(89.5F)), Vec{});
  const Vec power = power_of_two(value.exponent - 2);
  return in_register(multiply_add(value.rest, power, power)) * 2.0F;
}

SENNIT_INLINE Vec cosh_of(Vec x) {
  const Vec half = half_exp_of_magnitude(x);
  return half + 0.25F / half;
}

SENNIT_INLINE Vec sinh_of(Vec x) {
  const Vec size = magnitude(x);
  const Vec half = half_exp_of_magnitude(x);
  // The difference cancels below 1, where Taylor's series takes its place.
  const Vec series =
      polynomial(x * x, {1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880, 1 / 39916800.0F});
  return with_sign_of(
      size < broadcast(1) ? multiply_add(series * (x * x), size, size) : half - 0.25F / half, x);
}

/// Returns ln(1 + excess), which must be ln(2 size) for a large size. The size stands in where its
/// square, and so the excess, could overflow.
SENNIT_INLINE Vec hyperbolic_area(Vec size, Vec excess) {
  const IntVec is_large = size > broadcast(0x1p30F);
  return log1p_of(is_large ? size : excess) + (is_large ? broadcast(0.693147181F) : Vec{});
}

SENNIT_INLINE Vec asinh_of(Vec x) {
  const Vec excess = magnitude(x) + x * x / (sqrt_of(multiply_add(x, x, broadcast(1))) + 1.0F);
  return with_sign_of(hyperbolic_area(magnitude(x), excess), x);
}

SENNIT_INLINE Vec acosh_of(Vec x) {
  const Vec t = in_register(x - 1.0F);
  const Vec value = hyperbolic_area(x, t + sqrt_of(multiply_add(t, t, t + t)));
  return x < broadcast(1) ? not_numbers() : value;
}

SENNIT_INLINE Vec atanh_of(Vec x) {
  const Vec size = magnitude(x);
  const Vec value = log1p_of((size + size) / (1.0F - size)) * 0.5F;
  return with_sign_of(size > broadcast(1) ? not_numbers() : value, x);
}
