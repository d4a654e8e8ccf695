// Kernel text: attention's masks and running softmax, and a lone query's pass over keys and values.

namespace attention_rows {

/// Returns minus infinity for those keys from `key` on that are outside `bounds`, and else zero.
SENNIT_INLINE Vec penalty_at(Range bounds, int64_t key) {
  const IntVec inside = lanes_below(bounds.end - key) & ~lanes_below(bounds.begin - key);
  return from_bits(~inside & bits_of(broadcast(hidden_logit)));
}

/// The keys that `seen_keys` looks at in one go.
inline constexpr int64_t keys_per_look = 2 * lanes;

/// Returns the lanes whose bias is above a negative floor, or is NaN. Among negative numbers, a
/// larger magnitude has larger bits.
SENNIT_INLINE IntVec is_above(Vec bias, float floor) {
  return (bits_of(bias) < bits_of(broadcast(floor))) |
         (bits_of(bias) > bits_of(broadcast(hidden_logit)));
}

SENNIT_INLINE bool sees_any(const QueryRow& query, int64_t first, int64_t end) {
  IntVec seen{};
  if (first >= query.bounds.begin && first + keys_per_look <= query.bounds.end) {
    SENNIT_UNROLL
    for (int64_t i = 0; i < keys_per_look; i += lanes)
      seen |= is_above(load(query.bias + first + i), query.floor);
  } else {
    for (int64_t key = first; key < end && key < first + keys_per_look; key += lanes) {
      const Vec bias = load_next(query.bias + key, end - key) + penalty_at(query.bounds, key);
      seen |= is_above(bias, query.floor) & lanes_below(end - key);
    }
  }
  return largest_lane(from_bits(seen & bits_of(broadcast(1)))) > 0;
}

inline Range seen_keys(const QueryRow& given, Range keys) {
  if (given.bounds.begin <= keys.begin && given.bounds.end >= keys.end &&
      given.bias[keys.begin] > given.floor && given.bias[keys.end - 1] > given.floor)
    return keys;
  QueryRow query = given;
  if (query.bounds.end > keys.end) query.bounds.end = keys.end;
  int64_t first = keys.begin;
  while (first < keys.end && !sees_any(query, first, keys.end)) first += keys_per_look;
  if (first >= keys.end) return {keys.end, keys.end};
  int64_t last = first + (keys.end - 1 - first) / keys_per_look * keys_per_look;
  while (last > first && !sees_any(query, last, keys.end)) last -= keys_per_look;
  return {first, last + keys_per_look < keys.end ? last + keys_per_look : keys.end};
}

/// Turns one query's products into logits, and sets the padding to minus infinity. Masks are added
/// and not selected, so a hidden NaN stays.
[[gnu::noinline]] inline void make_logits(float* row, const QueryRow& query,
                                          const ScoreBlock& block) {
  const Range keys = block.keys;
  const int64_t count = keys.end - keys.begin;
  const int64_t whole = count & -lanes;
  const float scale = block.scale;
  const float softcap = block.softcap;
  for (int64_t i = 0; i < count; i += lanes) {
    const Vec scores = load(row + i) * scale;
    store(row + i, softcap > 0 ? tanh_of(scores * (1 / softcap)) * softcap : scores);
  }
  for (int64_t i = 0; query.kept != nullptr && i < count; i += lanes)
    store(row + i,
          load_next(query.kept + keys.begin + i, count - i) != Vec{} ? load(row + i) : Vec{});
  if (query.bias != nullptr) {
    const float* bias = query.bias + keys.begin;
    for (int64_t i = 0; i < whole; i += lanes) store(row + i, load(row + i) + load(bias + i));
    if (whole < count)
      store(row + whole, load(row + whole) + load_next(bias + whole, count - whole));
  }
  const Range bounds{query.bounds.begin - keys.begin, query.bounds.end - keys.begin};
  int64_t i = 0;
  for (; i < count && i < bounds.begin; i += lanes)
    store(row + i, load(row + i) + penalty_at(bounds, i));
  if (i < bounds.end) i = bounds.end & -lanes;
  for (; i < count; i += lanes) store(row + i, load(row + i) + penalty_at(bounds, i));
  if (whole < count)
    store(row + whole, lanes_below(count - whole) ? load(row + whole) : broadcast(hidden_logit));
}

/// `make_logits` for a query with at most a bias, in one pass. Returns the largest logit.
template <bool HasBias>
SENNIT_INLINE float make_plain_logits(float* row, const float* bias, int64_t count, Vec scale) {
  Vec tops[2]{broadcast(hidden_logit), broadcast(hidden_logit)};
  int64_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    SENNIT_UNROLL
    for (int64_t v = 0; v < 2; ++v) {
      Vec logits = in_register(load(row + i + v * lanes) * scale);
      if constexpr (HasBias) logits += load(bias + i + v * lanes);
      store(row + i + v * lanes, logits);
      tops[v] = at_least(tops[v], logits);
    }
  }
  for (; i < count; i += lanes) {
    Vec logits = in_register(load(row + i) * scale);
    if constexpr (HasBias) logits += load_next(bias + i, count - i);
    logits = lanes_below(count - i) ? logits : broadcast(hidden_logit);
    store(row + i, logits);
    tops[0] = at_least(tops[0], logits);
  }
  return largest_lane(at_least(tops[0], tops[1]));
}

/// Makes one query's logits, and returns the largest. It may overlook a NaN.
SENNIT_INLINE float top_of_logits(float* row, const QueryRow& query, const ScoreBlock& block) {
  const int64_t count = block.keys.end - block.keys.begin;
  if (block.softcap > 0 || query.kept != nullptr || query.bounds.begin > block.keys.begin ||
      query.bounds.end < block.keys.end) {
    make_logits(row, query, block);
    return largest_of(row, count);
  }
  const Vec scale = broadcast(block.scale);
  if (query.bias == nullptr) return make_plain_logits<false>(row, nullptr, count, scale);
  return make_plain_logits<true>(row, query.bias + block.keys.begin, count, scale);
}

/// Returns exp(logit - top) for `logit <= top`. At the bound of -88 that is exactly zero. While
/// `top` is minus infinity nothing is subtracted, so a hidden key's weight is zero then too.
SENNIT_INLINE Vec weight_of(Vec logit, Vec shift) {
  return bounded_exp_plus(at_least(logit - shift, broadcast(-88)), 0);
}
SENNIT_INLINE Vec shift_for(float top) {
  return bits_of(broadcast(top)) == bits_of(broadcast(hidden_logit)) ? Vec{} : broadcast(top);
}

SENNIT_INLINE Vec store_weights(float* to, Vec weights, Vec scale) {
  weights *= scale;
  store(to, weights);
  return weights;
}

/// Takes the rows in two loops, so that no row's exponentials wait for its maximum.
inline void weigh(const ScoreBlock& given) {
  const ScoreBlock block = given;
  const int64_t count = block.keys.end - block.keys.begin;
  for (int64_t r = 0; r < block.rows; ++r) {
    float* row = block.scores + r * block.score_step;
    QueryRow& query = block.state.queries[r];
    const float earlier = query.top;
    const float top = top_of_logits(row, query, given);
    query.top = top > earlier ? top : earlier;
    if (block.opens) continue;
    const Vec factor = weight_of(broadcast(earlier), shift_for(query.top));
    float* total = block.state.totals + r * lanes;
    float* sums = block.state.sums + r * block.sum_step;
    store(total, load(total) * factor);
    for (int64_t i = 0; i < block.sum_step; i += lanes) store(sums + i, load(sums + i) * factor);
  }
  const Vec scale = broadcast(block.weight_scale);
  for (int64_t r = 0; r < block.rows; ++r) {
    float* row = block.scores + r * block.score_step;
    const Vec shift = shift_for(block.state.queries[r].top);
    float* totals = block.state.totals + r * lanes;
    Vec total{};
    int64_t i = 0;
    for (; i + lanes < count; i += 2 * lanes) {
      const Vec first = weight_of(load(row + i), shift);
      const Vec second = weight_of(load(row + i + lanes), shift);
      total += store_weights(row + i, first, scale) + store_weights(row + i + lanes, second, scale);
    }
    if (i < count) total += store_weights(row + i, weight_of(load(row + i), shift), scale);
    store(totals, block.opens ? total : load(totals) + total);
  }
}

inline float largest_magnitude(const TokenRows& given) {
  const TokenRows rows = given;
  IntVec top{};
  for (int64_t r = 0; r < rows.count; ++r) {
    const float* row = rows.first + r * rows.step;
    for (int64_t i = 0; i < rows.width; i += lanes) {
      prefetch(row, 8 * rows.step + i);
      const IntVec bits = bits_of(magnitude(load_next(row + i, rows.width - i)));
      top = bits > top ? bits : top;
    }
  }
  return largest_lane(top > bits_of(infinities()) ? infinities() : from_bits(top));
}

inline float largest_value(const float* values, int64_t count) { return largest_of(values, count); }

/// Transposes a square of `lanes` vectors, by exchanging ever larger blocks across its diagonal.
SENNIT_INLINE void transpose_square(Vec (&square)[lanes]) {
  SENNIT_UNROLL
  for (int bit = 0; bit < lane_bits; ++bit) {
    const IntVec is_upper = (own_numbers() & in_all_lanes(1 << bit)) != IntVec{};
    SENNIT_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if ((i & (1 << bit)) != 0) continue;
      Vec& low = square[i];
      Vec& high = square[i + (1 << bit)];
      const Vec crossing = exchanged(is_upper ? low : high, bit);
      low = is_upper ? crossing : low;
      high = is_upper ? high : crossing;
    }
  }
}

inline void transpose_rows(const TokenRows& given, float* to, int64_t to_step) {
  const TokenRows rows = given;
  for (int64_t first = 0; first < rows.count; first += lanes) {
    const int64_t last = rows.count - 1 - first;
    for (int64_t column = 0; column < rows.width; column += lanes) {
      const int64_t left = rows.width - column < lanes ? rows.width - column : lanes;
      const float* from = rows.first + first * rows.step + column;
      Vec square[lanes];
      SENNIT_UNROLL
      for (int64_t r = 0; r < lanes; ++r) {
        square[r] = load_next(from, left);
        prefetch(from, lanes * rows.step);
        from = opaque(r < last ? from + rows.step : from);
      }
      transpose_square(square);
      float* next = to + column * to_step + first;
      SENNIT_UNROLL
      for (int64_t c = 0; c < lanes; ++c) {
        if (c < left) store(next + c * to_step, square[c]);
      }
    }
  }
}

/// Returns whether the total of a query's weights, which is never negative, is above zero.
SENNIT_INLINE bool is_defined(float total) {
  return __builtin_bit_cast(std::uint32_t, total) - 1 < 0x7f800000U;
}

inline bool divide_row(const float* sums, const float* totals, int64_t count, float* to) {
  const float total = sum_of_lanes(load(totals));
  const Vec share = broadcast(1 / total);
  for (int64_t i = 0; i < count; i += lanes) store_next(to + i, load(sums + i) * share, count - i);
  return is_defined(total);
}

/// With the weights p and their gradients g, a logit's gradient is p (g - sum(p g)).
inline void differentiate_row(const ScoreGradients& given) {
  const ScoreGradients row = given;
  const float total = sum_of_lanes(load(row.totals));
  const int64_t counted = row.clears_undefined && !is_defined(total) ? 0 : row.count;
  const Vec share = broadcast(1 / total);
  Vec products{};
  for (int64_t i = 0; i < row.count; i += lanes) {
    const IntVec counts = lanes_below(counted - i);
    const Vec weights = counts ? load(row.weights + i) * share : Vec{};
    const Vec gradients = counts ? load(row.gradients + i) : Vec{};
    store(row.weights + i, weights);
    store(row.gradients + i, gradients);
    products = multiply_add(weights, gradients, products);
  }
  const float mean = sum_of_lanes(products);
  for (int64_t i = 0; i < row.count; i += lanes) {
    Vec gradients = load(row.weights + i) * (load(row.gradients + i) - mean);
    if (row.bias_gradients != nullptr) store_next(row.bias_gradients + i, gradients, row.count - i);
    if (row.kept != nullptr)
      gradients = load_next(row.kept + i, row.count - i) != Vec{} ? gradients : Vec{};
    store(row.gradients + i, gradients * row.scale);
  }
}

/// Returns a vector whose lane `i` is the sum of the lanes of `sums[i]`.
SENNIT_INLINE Vec add_across(Vec (&sums)[lanes]) {
  SENNIT_UNROLL
  for (int bit = 0; bit < lane_bits; ++bit) {
    const IntVec is_upper = (own_numbers() & in_all_lanes(1 << bit)) != IntVec{};
    SENNIT_UNROLL
    for (int64_t i = 0; i < lanes / 2; ++i) {
      if (i >= lanes >> (bit + 1)) continue;
      const Vec lower = sums[2 * i];
      const Vec upper = sums[2 * i + 1];
      sums[i] = (is_upper ? upper : lower) + exchanged(is_upper ? lower : upper, bit);
    }
  }
  return sums[0];
}

inline void score_in_place(const float* query, const TokenRows& given, float* scores) {
  const TokenRows keys = given;
  const int64_t whole = keys.width & -lanes;
  for (int64_t first = 0; first < keys.count; first += lanes) {
    const float* rows[lanes];
    SENNIT_UNROLL
    for (int64_t k = 0; k < lanes; ++k)
      rows[k] = keys.first + (first + k < keys.count ? first + k : first) * keys.step;
    Vec sums[lanes]{};
    for (int64_t i = 0; i < whole; i += lanes) {
      const Vec part = load(query + i);
      SENNIT_UNROLL
      for (int64_t k = 0; k < lanes; ++k) sums[k] = multiply_add(load(rows[k] + i), part, sums[k]);
      if (!keys.are_far || (i & 15) != 0) continue;
      SENNIT_UNROLL
      for (int64_t k = 0; k < lanes; ++k) prefetch(rows[k], 16 * keys.step + i);
    }
    if (whole < keys.width) {
      const Mask mask = first_lanes(keys.width - whole);
      const Vec part = load(query + whole, mask);
      SENNIT_UNROLL
      for (int64_t k = 0; k < lanes; ++k)
        sums[k] = multiply_add(load(rows[k] + whole, mask), part, sums[k]);
    }
    store(scores + first, add_across(sums));
  }
}

/// Adds `Vectors` vectors of the weighted values, from `column` on. A lone one may be partial.
template <int Vectors>
SENNIT_INLINE void add_vectors(const float* weights, const TokenRows& values, int64_t column,
                               float* sums) {
  Vec added[1][Vectors]{};
  const Word* const factors[1]{as_words(weights)};
  for (int64_t k = 0; k < values.count; ++k) {
    const float* row = values.first + k * values.step + column;
    if (values.are_far) {
      SENNIT_UNROLL
      for (int64_t i = 0; i < Vectors * lanes; i += 16) prefetch(row, 16 * values.step + i);
    }
    if constexpr (Vectors > 1) {
      add_outer_product<FloatWeights>(added, factors, k, as_words(row), as_words(row));
    } else {
      added[0][0] =
          multiply_add(load_next(row, values.width - column), broadcast(weights[k]), added[0][0]);
    }
  }
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v)
    store(sums + column + v * lanes, load(sums + column + v * lanes) + added[0][v]);
}

inline void add_in_place(const float* weights, const TokenRows& given, float* sums) {
  const TokenRows values = given;
  int64_t i = 0;
  for (; i + 8 * lanes <= values.width; i += 8 * lanes) add_vectors<8>(weights, values, i, sums);
  for (; i + 4 * lanes <= values.width; i += 4 * lanes) add_vectors<4>(weights, values, i, sums);
  for (; i + 2 * lanes <= values.width; i += 2 * lanes) add_vectors<2>(weights, values, i, sums);
  for (; i < values.width; i += lanes) add_vectors<1>(weights, values, i, sums);
}

inline constexpr AttentionKernels table{vectors_per_panel * lanes / (registers >= 32 ? 1 : 2),
                                        weigh,
                                        seen_keys,
                                        largest_magnitude,
                                        largest_value,
                                        transpose_rows,
                                        divide_row,
                                        score_in_place,
                                        add_in_place,
                                        differentiate_row};

}  // namespace attention_rows
