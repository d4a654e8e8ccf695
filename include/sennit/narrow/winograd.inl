// Kernel text: Winograd's F(4 x 4, 3 x 3) in integers, which is exact. winograd.hpp has the bounds.

/// Two signed 16-bit values to a word in both operands.
template <bool Vnni>
struct ShortPairs : FloatWeights {
  using Sum = IntVec;
  static constexpr WeightFormat format = WeightFormat::bf16;  // only for its two values to a word
  static constexpr int scratch_registers = 1;

  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) {
    if constexpr (Vnni) {
      return vnni_short_products(sum, a, b);
    } else {
      return add_short_products(sum, a, b);
    }
  }
};

/// Applies the input's transform to six values in place.
SENNIT_INLINE void to_points(ShortVec (&d)[6]) {
  const ShortVec even = d[4] - d[2] * 4;
  const ShortVec odd = d[3] - d[1] * 4;
  const ShortVec outer_even = d[4] - d[2];
  const ShortVec outer_odd = d[3] - d[1];
  d[0] = (d[0] - d[2]) * 4 + outer_even;
  d[5] = d[5] - d[3] - outer_odd * 4;
  d[1] = even + odd;
  d[2] = even - odd;
  d[3] = outer_even + outer_odd * 2;
  d[4] = outer_even - outer_odd * 2;
}

/// Applies the output's transform to six points, and leaves the results in the first four.
SENNIT_INLINE void from_points(WordVec (&m)[6]) {
  const WordVec inner_sum = m[1] + m[2];
  const WordVec inner_difference = m[1] - m[2];
  const WordVec outer_sum = m[3] + m[4];
  const WordVec outer_difference = m[3] - m[4];
  m[0] += inner_sum + outer_sum;
  m[1] = inner_difference + outer_difference * 2;
  m[2] = inner_sum + outer_sum * 4;
  m[3] = inner_difference + outer_difference * 8 + m[5] * 2;
}

inline void transform_codes(const WinogradPatch& given, Word* to, int64_t point_step) {
  const WinogradPatch patch = given;  // a copy, which the stores cannot alias
  const auto zero = reinterpret_cast<ShortVec>(in_all_lanes(patch.input_zero * 0x10001));
  const bool is_inside = patch.rows.size() == 6 && patch.columns.size() == 6;
  for (int64_t channel = 0; channel < patch.channels; channel += 2 * lanes, to += lanes) {
    const int64_t left = patch.channels - channel;
    ShortVec columns[6][6];
    for (int64_t x = 0; x < 6; ++x) {
      const int64_t top = patch.offset + x * patch.pixel_step + channel;
      ShortVec column[6];
      if (is_inside && left >= 2 * lanes) {
        SENNIT_UNROLL
        for (int y = 0; y < 6; ++y)
          column[y] = load_as_shorts(patch.input + (top + y * patch.row_step)) - zero;
      } else {
        SENNIT_UNROLL
        for (int y = 0; y < 6; ++y) {
          CodeVec spare;
          const bool is_live = x >= patch.columns.begin && x < patch.columns.end &&
                               y >= patch.rows.begin && y < patch.rows.end;
          column[y] = is_live ? load_as_shorts(readable(patch.input + (top + y * patch.row_step),
                                                        left, 2 * lanes, spare)) -
                                    zero
                              : ShortVec{};
        }
      }
      to_points(column);
      SENNIT_UNROLL
      for (int y = 0; y < 6; ++y) columns[y][x] = column[y];
    }
    for (int64_t y = 0; y < 6; ++y) {
      ShortVec row[6];
      SENNIT_UNROLL
      for (int x = 0; x < 6; ++x) row[x] = columns[y][x];
      to_points(row);
      SENNIT_UNROLL
      for (int x = 0; x < 6; ++x)
        store(to + (6 * y + x) * point_step, reinterpret_cast<Vec>(row[x]));
    }
  }
}

/// Writes one vector of a tile's 4 x 4 sums, as rows of `width` pixels. Later rows overwrite what
/// lies past that width.
SENNIT_INLINE void restore_sums(const Word* points, int64_t point_step, WordVec least,
                                WordVec start, int64_t width, float* sums) {
  constexpr std::uint32_t inverse_of_9 = 0x38e38e39;
  WordVec rows[4][6];
  SENNIT_UNROLL
  for (int x = 0; x < 6; ++x) {
    WordVec column[6];
    SENNIT_UNROLL
    for (int y = 0; y < 6; ++y)
      column[y] = reinterpret_cast<WordVec>(load(points + (6 * y + x) * point_step));
    from_points(column);
    SENNIT_UNROLL
    for (int y = 0; y < 4; ++y) rows[y][x] = column[y];
  }
  SENNIT_UNROLL
  for (int y = 0; y < 4; ++y) {
    from_points(rows[y]);
    SENNIT_UNROLL
    for (int x = 0; x < 4; ++x) {
      const WordVec above_least = (rows[y][x] * opaque(inverse_of_9) - least) >> 6;
      store(sums + (y * width + x) * spill_step, reinterpret_cast<Vec>(above_least + start));
    }
  }
}

inline void restore_tiles(const WinogradSums& given, const FilterStrip& strip,
                          const OutputRows& to) {
  const WinogradSums tiles = given;  // a copy, which the stores cannot alias
  alignas(Vec) float sums[(16 * WinogradSums::most_tiles + 4) * spill_step];
  const int64_t vectors = ceil_div(strip.columns, lanes);
  for (int64_t v = 0; v < vectors; ++v) {
    const auto negative = reinterpret_cast<WordVec>(load(strip.weights + v * lanes));
    const auto all = reinterpret_cast<WordVec>(load(strip.weights + (vectors + v) * lanes));
    const WordVec least = negative * 255 - all * static_cast<std::uint32_t>(tiles.input_zero);
    const WordVec start = least + filter_words(to.filters.sum_bias, strip, v);
    float* next = sums + v * lanes;
    for (int64_t i = 0; i < tiles.count; ++i) {
      restore_sums(tiles.points + i * codes_per_vector + v * lanes, tiles.point_step, least << 6,
                   start, tiles.sizes[i].width, next);
      next += tiles.sizes[i].height * tiles.sizes[i].width * spill_step;
    }
  }
  finish_strip(sums, strip, to);
}
