// Kernel text: Winograd's transforms along one axis, a vector of channels at a time.
// winograd_points.hpp derives them.

template <int Points>
inline constexpr TransformTables transform_tables{Points};

/// Evaluates the monic polynomial `without[Row]` of `Degree`, with `d[First + 2 i]` in place of
/// z^i.
template <int Points, int Row, int Degree, int First>
SENNIT_INLINE Vec alternate_sum(const Vec (&d)[Points]) {
  constexpr std::array<float, 4> factors = transform_tables<Points>.without[Row];
  Vec sum = d[First + 2 * Degree];
  if constexpr (Degree > 2) sum = multiply_add(broadcast(factors[2]), d[First + 4], sum);
  if constexpr (Degree > 1) sum = multiply_add(broadcast(factors[1]), d[First + 2], sum);
  if constexpr (Degree > 0) sum = multiply_add(broadcast(factors[0]), d[First], sum);
  return sum;
}

/// Stores the transform's results for each pair of points from `Pair` on. The rows of B' for +a and
/// -a differ only in the sign of their odd part.
template <int Points, int Pair = 0>
SENNIT_INLINE void forward_pairs(const Vec (&d)[Points], float*& to, int64_t step) {
  constexpr int pairs = pairs_among(Points);
  if constexpr (Pair < pairs) {
    constexpr float point = transform_tables<Points>.powers[Pair][1];
    const Vec even = alternate_sum<Points, Pair, pairs - 1, 2>(d);
    const Vec odd = alternate_sum<Points, Pair, pairs - 1, 1>(d);
    store(to + step, multiply_add(broadcast(point), odd, even));
    to = opaque(to + 2 * step);
    store(to, multiply_add(broadcast(-point), odd, even));
    forward_pairs<Points, Pair + 1>(d, to, step);
  }
}

template <int Points>
float forward_transform(const TransformPass& given, Range live) {
  constexpr int pairs = pairs_among(Points);
  const TransformPass pass = given;  // a copy, which the stores cannot alias
  const int64_t last_whole = live.size() == Points ? pass.channels - lanes : -1;
  const unsigned live_bits = (1U << live.end) - (1U << live.begin);
  Vec energy{};

  for (int64_t line = 0; line < pass.lines; ++line) {
    for (int64_t channel = 0; channel < pass.channels; channel += lanes) {
      const float* from = pass.from + line * pass.from_steps.line + channel;
      float* to = opaque(pass.to + line * pass.to_steps.line + channel);
      Vec d[Points];
      if (channel <= last_whole) [[likely]] {
        SENNIT_UNROLL
        for (int i = 0; i < Points; ++i) {
          from = opaque(i > 0 ? from + pass.from_steps.point : from);
          d[i] = load(from);
          prefetch(from, pass.ahead);
        }
      } else {
        const int64_t left = pass.channels - channel;
        const Mask mask = first_lanes(left < lanes ? left : lanes);
        int64_t offset = 0;
        SENNIT_UNROLL
        for (int i = 0; i < Points; ++i) {
          d[i] = Vec{};
          if ((live_bits >> i & 1U) == 0) continue;
          d[i] = load(from + offset, mask);
          offset += pass.from_steps.point;
        }
      }
      if (pass.importance != nullptr) {
        Vec squares = d[0] * d[0];
        SENNIT_UNROLL
        for (int i = 1; i < Points; ++i) squares = multiply_add(d[i], d[i], squares);
        energy = multiply_add(squares, load(pass.importance + channel), energy);
      }
      store(to, alternate_sum<Points, pairs, pairs, 0>(d));
      forward_pairs(d, to, pass.to_steps.point);
      if constexpr (Points % 2 == 0) {
        store(to + pass.to_steps.point, alternate_sum<Points, pairs, pairs, 1>(d));
      }
    }
  }
  return pass.importance != nullptr ? sum_of_lanes(energy) : 0;
}

template <int Points>
void inverse_transform(const TransformPass& given, const InverseOutputs& outputs) {
  constexpr int pairs = pairs_among(Points);
  constexpr int most_outputs = Points > 1 ? Points - 1 : 1;
  const TransformPass pass = given;
  const auto [last, whole, bias, low, high] = outputs;
  const int64_t step = pass.from_steps.point;

  for (int64_t line = 0; line < pass.lines; ++line) {
    for (int64_t channel = 0; channel < pass.channels; channel += lanes) {
      const float* from = opaque(pass.from + line * pass.from_steps.line + channel);
      float* to = pass.to + line * pass.to_steps.line + channel;
      const Vec start = bias != nullptr ? load(bias + channel) : Vec{};
      Vec y = start + load(from);
      // Even powers of +a and -a are equal and odd ones opposite: [0] has sums, [1] differences.
      Vec folded[2][pairs + 1];
      SENNIT_UNROLL
      for (int p = 0; p < pairs; ++p) {
        const Vec plus = in_register(load(from + (2 * p + 1) * step));
        const Vec minus = in_register(load(from + (2 * p + 2) * step));
        folded[0][p] = plus + minus;
        folded[1][p] = plus - minus;
        y += folded[0][p];
      }
      SENNIT_UNROLL
      for (int j = 1; j < most_outputs; ++j) {
        if (j > last) break;
        store(to, at_most(at_least(y, broadcast(low)), broadcast(high)));
        prefetch(to, pass.ahead);
        to = opaque(to + pass.to_steps.point);
        y = start;
        SENNIT_UNROLL
        for (int p = 0; p < pairs; ++p) {
          const float power = transform_tables<Points>.powers[to_size(p)][to_size(j)];
          y = multiply_add(broadcast(power), folded[j % 2][p], y);
        }
      }
      if (Points % 2 == 0 && whole) y += load(from + (Points - 1) * step);
      store(to, at_most(at_least(y, broadcast(low)), broadcast(high)));
      prefetch(to, pass.ahead);
    }
  }
}

inline void transform_gradient(const TransformPass& given, const GradientTransform& transform,
                               int64_t values) {
  const TransformPass pass = given;
  const auto g = transform.g;
  const int64_t step = pass.to_steps.point;

  for (int64_t line = 0; line < pass.lines; ++line) {
    for (int64_t channel = 0; channel < pass.channels; channel += lanes) {
      const float* from = pass.from + line * pass.from_steps.line + channel;
      float* to = pass.to + line * pass.to_steps.line + channel;
      const int64_t left = pass.channels - channel;
      Vec d[GradientTransform::most_values] = {};
      Vec at_infinity{};
      SENNIT_UNROLL
      for (int i = 0; i < GradientTransform::most_values; ++i) {
        if (i == values) break;
        const float* value = from + i * pass.from_steps.point;
        d[i] = left >= lanes ? load(value) : load(value, first_lanes(left));
        prefetch(value, pass.ahead);
        at_infinity = multiply_add(broadcast(g.back()[to_size(i)]), d[i], at_infinity);
      }
      store(to, broadcast(g[0][0]) * d[0]);
      // The rows of G for +a and -a differ only in the sign of their odd part.
      SENNIT_UNROLL
      for (int point = 1; point + 1 < GradientTransform::points; point += 2) {
        const auto& row = g[to_size(point)];
        const Vec even = multiply_add(broadcast(row[2]), d[2], broadcast(row[0]) * d[0]);
        const Vec odd = multiply_add(broadcast(row[3]), d[3], broadcast(row[1]) * d[1]);
        store(to + point * step, even + odd);
        store(to + (point + 1) * step, even - odd);
      }
      store(to + (GradientTransform::points - 1) * step, at_infinity);
    }
  }
}
