// Kernel text: Winograd's transform of the weights, in double precision.

using Doubles = double __attribute__((vector_size(sizeof(Vec))));
using HalfVec = float __attribute__((vector_size(sizeof(Vec) / 2)));

/// The vectors of doubles that are summed together, and the filters in them.
inline constexpr int weight_vectors = 8;
inline constexpr int64_t weight_batch = weight_vectors * lanes / 2;

/// Writes the sum over `count` terms of `factors[i] * terms[i]`, for a batch of filters.
/// Each product is rounded, so that every target packs the same bits.
[[gnu::noinline]] inline void combine_weights(const double* factors, const Doubles* terms,
                                              int64_t count, Doubles* to) {
  Doubles sums[weight_vectors] = {};
  for (int64_t i = 0; i < count; ++i, terms += weight_vectors) {
    if (factors[i] == 0) continue;  // as a third of G is
    SENNIT_UNROLL
    for (int v = 0; v < weight_vectors; ++v) {
      const Vec product = in_register(reinterpret_cast<Vec>(factors[i] * terms[v]));
      sums[v] += reinterpret_cast<Doubles>(product);
    }
  }
  SENNIT_UNROLL
  for (int v = 0; v < weight_vectors; ++v) to[v] = sums[v];
}

inline void transform_weights(const WeightPass& pass) {
  Doubles taps[(max_points - 1) * (max_points - 1)][weight_vectors];
  Doubles half[max_points][weight_vectors];  // a column of g G'
  Doubles point[weight_vectors];
  for (int64_t first = 0; first < pass.filters; first += weight_batch) {
    for (int64_t tap = 0; tap < pass.y.taps * pass.x.taps; ++tap) {
      const auto* from =
          reinterpret_cast<const HalfVec*>(pass.tile + tap * pass.tap_floats + first);
      for (int v = 0; v < weight_vectors; ++v)
        taps[tap][v] = __builtin_convertvector(from[v], Doubles);
    }
    for (int64_t q = 0; q < pass.x.points; ++q) {
      for (int64_t i = 0; i < pass.y.taps; ++i)
        combine_weights(pass.x.g[to_size(q)].data(), taps[i * pass.x.taps], pass.x.taps, half[i]);
      for (int64_t p = 0; p < pass.y.points; ++p) {
        combine_weights(pass.y.g[to_size(p)].data(), half[0], pass.y.taps, point);
        auto* to = reinterpret_cast<HalfVec*>(pass.tile +
                                              (p * pass.x.points + q) * pass.tap_floats + first);
        for (int v = 0; v < weight_vectors; ++v) to[v] = __builtin_convertvector(point[v], HalfVec);
      }
    }
  }
}
