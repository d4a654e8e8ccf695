// Kernel text: rounding to integers, and remainders.

/// Rounds toward zero. Every float from 2^23 on is an integer already.
SENNIT_INLINE Vec truncated(Vec x) {
  const IntVec is_small = bits_of(magnitude(x)) < 0x4b000000;
  return is_small ? with_sign_of(to_floats(to_integers(is_small ? x : Vec{})), x) : x;
}

SENNIT_INLINE Vec floor_of(Vec x) {
  const Vec whole = truncated(x);
  return whole > x ? whole - 1.0F : whole;
}

SENNIT_INLINE Vec ceil_of(Vec x) {
  const Vec whole = truncated(x);
  return whole < x ? whole + 1.0F : whole;
}

/// Rounds a tie to the even integer, whatever the rounding mode.
SENNIT_INLINE Vec round_of(Vec x) {
  const IntVec is_small = bits_of(magnitude(x)) < 0x4b000000;
  const Vec size = is_small ? magnitude(x) : Vec{};
  const IntVec whole = to_integers(size);
  // Adding 1 to the bits of an odd number's fraction lifts a tie above one half.
  const IntVec fraction = bits_of(size - to_floats(whole)) + (whole & 1);
  return is_small ? with_sign_of(to_floats(fraction > 0x3f000000 ? whole + 1 : whole), x) : x;
}

/// Returns the rest of `x / y` with the sign of `x`.
SENNIT_INLINE Vec remainder_of(Vec x, Vec y) {
  const Vec divisor = magnitude(y);
  // The rounded quotient is right or one too large, and its product is exact in float64.
  const Vec quotient = truncated(magnitude(x) / divisor);
  const Vec rest = __builtin_convertvector(__builtin_convertvector(magnitude(x), LaneDoubles) -
                                               __builtin_convertvector(quotient, LaneDoubles) *
                                                   __builtin_convertvector(divisor, LaneDoubles),
                                           Vec);
  Vec result = with_sign_of(rest < Vec{} ? rest + divisor : rest, x);
  // Quotients from 2^23 on and infinite divisors are rare, and go to the C library.
  const IntVec is_rare = bits_of(magnitude(holds_infinity(y) ? y : quotient)) >= 0x4b000000;
  if (!any_lane(is_rare)) return result;
  for (int lane = 0; lane < lanes; ++lane) {
    if (is_rare[lane] != 0) result[lane] = __builtin_fmodf(x[lane], y[lane]);
  }
  return result;
}

/// Returns the rest of `x / y` with the sign of `y`, which a rest of zero has too.
SENNIT_INLINE Vec modulo_of(Vec x, Vec y) {
  const Vec rest = remainder_of(x, y);
  const Vec moved = (bits_of(rest) ^ bits_of(y)) < 0 ? rest + y : rest;
  return with_sign_of(rest == Vec{} ? rest : moved, y);
}
