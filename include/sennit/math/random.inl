// Kernel text: random numbers, each of which is a function of a key and of its own place.

using WordVec = std::uint32_t __attribute__((vector_size(sizeof(Vec))));

/// Two random 32-bit words in each lane.
struct RandomWords {
  WordVec first;
  WordVec second;
};

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), of the counters from `place`
/// on. `place` must be a multiple of `lanes`.
SENNIT_INLINE RandomWords threefry(std::uint64_t key, int64_t place) {
  constexpr unsigned rotations[]{13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = static_cast<std::uint32_t>(key);
  const auto high = static_cast<std::uint32_t>(key >> 32U);
  const std::uint32_t keys[]{low, high, low ^ high ^ 0x1bd11bdaU};
  WordVec a{};
  for (int lane = 0; lane < lanes; ++lane) a[lane] = static_cast<std::uint32_t>(lane);
  a += static_cast<std::uint32_t>(place) + low;
  WordVec b = WordVec{} + (static_cast<std::uint32_t>(place >> 32) + high);
  SENNIT_UNROLL
  for (unsigned group = 0; group < 5; ++group) {
    SENNIT_UNROLL
    for (unsigned turn = 0; turn < 4; ++turn) {
      const unsigned rotation = rotations[group % 2 * 4 + turn];
      a += b;
      b = (b << rotation | b >> (32 - rotation)) ^ a;
    }
    a += keys[(group + 1) % 3];
    b += keys[(group + 2) % 3] + group + 1;
  }
  return {a, b};
}

/// The Box-Muller transform, sqrt(-2 ln u) sin(t), for u up to 1 and t from -pi / 2 to pi / 2.
SENNIT_INLINE Vec normal_from(const RandomWords& words) {
  const Vec u = to_floats(reinterpret_cast<IntVec>(words.first >> 1U | 1U)) * 0x1p-31F;
  const Vec square = at_least(log_of(u) * -2.0F, broadcast(0x1p-30F));
  const Vec radius = bounded_exp_plus(log_of(square) * 0.5F, 0);
  const Vec t = to_floats(reinterpret_cast<IntVec>(words.second)) * (1.57079633F * 0x1p-31F);
  // sin(t) / t = 1 - t^2 / (2 * 3) (1 - t^2 / (4 * 5) (...)), to 6e-8.
  Vec series = broadcast(1);
  SENNIT_UNROLL
  for (int n = 10; n > 0; n -= 2)
    series = multiply_add(t * t * (-1.0F / static_cast<float>(n * (n + 1))), series, broadcast(1));
  return radius * t * series;
}

inline void draw_values(Distribution distribution, std::uint64_t key, Range places, std::byte* to) {
  for (int64_t place = places.begin; place < places.end; place += lanes) {
    const RandomWords words = threefry(key, place);
    const int64_t count = places.end - place < lanes ? places.end - place : lanes;
    if (distribution == Distribution::wide_uniform) {
      for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t bits = int64_t{words.first[lane]} << 21 | words.second[lane] >> 11U;
        reinterpret_cast<double*>(to)[place + lane] = static_cast<double>(bits) * 0x1p-53;
      }
    } else {
      store_first(reinterpret_cast<float*>(to) + place,
                  distribution == Distribution::normal
                      ? normal_from(words)
                      : to_floats(reinterpret_cast<IntVec>(words.first >> 8U)) * 0x1p-24F,
                  count);
    }
  }
}
