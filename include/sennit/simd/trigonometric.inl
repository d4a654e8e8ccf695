// Kernel text: the trigonometric functions and their inverses. docs/models.md has their errors.

/// Returns the sine, the cosine or the tangent.
template <Function F>
SENNIT_INLINE Vec function_of_angle(Vec x) {
  // x = n pi / 2 + r. The difference cancels, so it is taken in float64. The first part of pi / 2
  // has so few bits that its product is exact.
  const IntVec n = rounded_product(x, broadcast(0.636619772F));
  const auto quarters = __builtin_convertvector(to_floats(n), LaneDoubles);
  const Vec r = __builtin_convertvector(
      (__builtin_convertvector(x, LaneDoubles) - quarters * 0x1.921fb544p0) -
          quarters * 6.077100506506192e-11,
      Vec);
  const Vec square = r * r;
  // Taylor's series: sin(r) / r = 1 - r^2 / (2 * 3) (1 - r^2 / (4 * 5) (...)), and cos(r) likewise.
  Vec sine = broadcast(1);
  Vec cosine = broadcast(1);
  SENNIT_UNROLL
  for (int k = 8; k > 0; k -= 2) {
    sine = multiply_add(square * (-1.0F / static_cast<float>(k * (k + 1))), sine, broadcast(1));
    cosine = multiply_add(square * (-1.0F / static_cast<float>(k * (k - 1))), cosine, broadcast(1));
  }
  sine *= r;
  const IntVec quadrant = F == Function::cos ? n + 1 : n;
  Vec result = (quadrant & 1) == 0 ? sine : cosine;
  if constexpr (F == Function::tan) {
    result /= (quadrant & 1) == 0 ? cosine : -sine;
  } else {
    result = (quadrant & 2) == 0 ? result : -result;
  }

  // Beyond 2^20 that product is no longer exact. Such angles are rare, and go to the C library.
  const IntVec is_large = bits_of(magnitude(x)) > 0x49800000;
  if (!any_lane(is_large)) return result;
  for (int lane = 0; lane < lanes; ++lane) {
    if (is_large[lane] == 0) continue;
    const auto angle = static_cast<double>(x[lane]);
    result[lane] = static_cast<float>(F == Function::sin   ? std::sin(angle)
                                      : F == Function::cos ? std::cos(angle)
                                                           : std::tan(angle));
  }
  return result;
}

SENNIT_INLINE Vec sin_of(Vec x) { return function_of_angle<Function::sin>(x); }
SENNIT_INLINE Vec cos_of(Vec x) { return function_of_angle<Function::cos>(x); }
SENNIT_INLINE Vec tan_of(Vec x) { return function_of_angle<Function::tan>(x); }

/// Returns pi / 2 - angle, with the part of pi / 2 that a float lacks.
SENNIT_INLINE Vec complement_of(Vec angle) {
  return 1.57079637F - in_register(angle + 4.371139e-8F);
}

/// Returns asin(|x|) where |x| is up to 1/2, and elsewhere acos(|x|) = 2 asin(sqrt((1 - |x|) / 2)).
/// The polynomial is a minimax fit of (asin(s) - s) / s^3.
SENNIT_INLINE Vec smaller_arc(Vec x) {
  const IntVec is_large = magnitude(x) > broadcast(0.5F);
  const Vec square = is_large ? (1.0F - magnitude(x)) * 0.5F : x * x;
  const Vec s = is_large ? sqrt_of(square) : magnitude(x);
  const Vec series =
      polynomial(square, {0.16666752F, 0.0749531F, 0.04546902F, 0.024185503F, 0.042157013F});
  const Vec arc = multiply_add(series * square, s, s);
  return is_large ? arc + arc : arc;
}

SENNIT_INLINE Vec asin_of(Vec x) {
  const Vec arc = smaller_arc(x);
  return with_sign_of(magnitude(x) > broadcast(0.5F) ? complement_of(arc) : arc, x);
}

SENNIT_INLINE Vec acos_of(Vec x) {
  const Vec arc = smaller_arc(x);
  const Vec outer = x < Vec{} ? complement_of(arc * 0.5F) * 2.0F : arc;
  return magnitude(x) > broadcast(0.5F) ? outer : complement_of(with_sign_of(arc, x));
}

/// The polynomial is a minimax fit of (atan(s) - s) / s^3 for s up to 1.
SENNIT_INLINE Vec atan_of(Vec x) {
  const IntVec is_large = magnitude(x) > broadcast(1);
  const Vec s = is_large ? 1.0F / magnitude(x) : magnitude(x);
  const Vec series = polynomial(s * s, {-0.33333153F, 0.19993769F, -0.14211024F, 0.10665893F,
                                        -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F});
  const Vec arc = multiply_add(series * (s * s), s, s);
  return with_sign_of(is_large ? complement_of(arc) : arc, x);
}
