// Kernel text: the sine and the cosine, good to 1e-6 of their value or to 1e-9.

/// Returns sin(x + quarters pi / 2), where `quarters` is 0 or 1.
SENNIT_INLINE Vec shifted_sine(Vec x, int quarters) {
  // x = n pi / 2 + r. The difference cancels, so it is taken in float64.
  using Doubles = double __attribute__((vector_size(2 * sizeof(Vec))));
  const IntVec n = rounded_product(x, broadcast(0.636619772F));
  const Vec r =
      __builtin_convertvector(__builtin_convertvector(x, Doubles) -
                                  __builtin_convertvector(n, Doubles) * 1.5707963267948966,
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
  const IntVec quadrant = n + quarters;
  const Vec value = (quadrant & 1) == 0 ? r * sine : cosine;
  Vec result = (quadrant & 2) == 0 ? value : -value;

  // Beyond 2^20 one float64 is too short for pi. Such angles are rare, and go to the C library.
  const IntVec is_large = bits_of(magnitude(x)) > 0x49800000;
  std::uint64_t words[lanes / 2];
  __builtin_memcpy(words, &is_large, sizeof(words));
  std::uint64_t any = 0;
  SENNIT_UNROLL
  for (const std::uint64_t word : words) any |= word;
  for (int lane = 0; any != 0 && lane < lanes; ++lane) {
    const auto angle = static_cast<double>(x[lane]);
    if (is_large[lane] != 0)
      result[lane] = static_cast<float>(quarters == 0 ? std::sin(angle) : std::cos(angle));
  }
  return result;
}

SENNIT_INLINE Vec sin_of(Vec x) { return shifted_sine(x, 0); }
SENNIT_INLINE Vec cos_of(Vec x) { return shifted_sine(x, 1); }
