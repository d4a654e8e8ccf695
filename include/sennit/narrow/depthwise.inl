// Kernel text: depthwise convolution of codes. The dot products of the CPU add up neighbouring
// bytes, which in an image are different channels. So the rows of input that a row of output reads
// are first interleaved, four at a time, and a 3 x 3 window then takes three instructions. Padding
// is staged as the input's zero point, which makes all pixels alike.

/// The pixels whose sums are in registers at once.
inline constexpr int depthwise_pixels = registers / 8;

/// The rows of input that a row of output reads, up to four. A row in the padding is read as one
/// pixel, again and again.
struct TapRows {
  const Code* first[4];
  int64_t steps[4];
};

/// Returns the rows from tap `first_tap` on. `padding` is a vector of the input's zero point.
SENNIT_INLINE TapRows tap_rows(const DepthwiseArea& area, int64_t row, int64_t first_tap,
                               const CodeVec& padding) {
  TapRows rows;  // NOLINT(*-member-init): written below
  SENNIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int64_t y = area.y.input_at(row, first_tap + i);
    const bool is_live = first_tap + i < area.y.taps && y >= 0 && y < area.y.inputs;
    rows.first[i] =
        is_live ? area.image + y * area.row_step : reinterpret_cast<const Code*>(&padding);
    rows.steps[i] = is_live ? area.pixel_step : 0;
  }
  return rows;
}

/// Stores one pixel's codes from four rows as `parts` planes of a strip.
template <class Format, int Vectors>
SENNIT_INLINE void put_taps(Word* to, CodeVec (&rows)[4]) {
  interleave_codes(rows);
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const auto words = reinterpret_cast<IntVec>(rows[v]);
    if constexpr (Format::parts == 1) {
      store(to + v * lanes, from_bits(words));
    } else {
      store(to + v * lanes, from_bits(words & 0x00ff00ff));
      store(to + (Vectors + v) * lanes, from_bits(words >> 8 & 0x00ff00ff));
    }
  }
}

/// Stages the input of one row of output as [pixel][four rows of taps][part][column].
template <class Format, int Vectors>
SENNIT_INLINE void stage_taps(const DepthwiseArea& area, int64_t row, int64_t columns,
                              const CodeVec& padding) {
  constexpr int64_t group_words = Format::parts * Vectors * lanes;
  const int64_t groups = ceil_div(area.y.taps, 4);
  const int64_t first = area.x.input_at(area.columns.begin, 0);
  const int64_t count = area.x.input_at(area.columns.end - 1, area.x.taps - 1) + 1 - first;
  for (int64_t group = 0; group < groups; ++group) {
    const TapRows from = tap_rows(area, row, 4 * group, padding);
    Word* to = area.scratch + group * group_words;
    for (int64_t x = first; x < first + count; ++x, to += groups * group_words) {
      if (x < 0 || x >= area.x.inputs) {
        const IntVec zeros =
            reinterpret_cast<IntVec>(padding) & (Format::parts == 1 ? -1 : 0x00ff00ff);
        SENNIT_UNROLL
        for (int64_t i = 0; i < group_words; i += lanes) store(to + i, from_bits(zeros));
        continue;
      }
      CodeVec rows[4];
      SENNIT_UNROLL
      for (int i = 0; i < 4; ++i) rows[i] = load_codes(from.first[i] + x * from.steps[i], columns);
      put_taps<Format, Vectors>(to, rows);
    }
  }
}

/// Returns a vector of sums with its bits unchanged. nvcc rejects the cast in a template.
SENNIT_INLINE Vec bits_of_sums(IntVec sums) { return from_bits(sums); }
SENNIT_INLINE Vec bits_of_sums(Vec sums) { return sums; }

/// Sums the windows of one staged row. It goes on to a whole number of `depthwise_pixels`.
template <class Format, int Vectors>
SENNIT_INLINE void sum_taps(const DepthwiseArea& area, int64_t parts, const Word* weights,
                            const typename Format::Sum (&starts)[Vectors], float* sums) {
  constexpr int64_t width = Vectors * lanes;
  const int64_t planes = ceil_div(area.y.taps, 4) * parts;
  const int64_t pixel_step = area.x.stride * planes * width;
  const int64_t tap_step = area.x.dilation * planes * width;
  const int64_t taps = area.x.taps;
  const Word* staged = area.scratch;
  for (int64_t left = area.columns.size(); left > 0; left -= depthwise_pixels) {
    typename Format::Sum tile[depthwise_pixels][Vectors];
    SENNIT_UNROLL
    for (int i = 0; i < depthwise_pixels * Vectors; ++i)
      tile[i / Vectors][i % Vectors] = starts[i % Vectors];
    const Word* b = weights;
    const Word* a = staged;
    // One loop over the planes of all taps keeps the sums in their registers.
    for (int64_t step = taps * planes, plane = planes; step > 0; --step, b += width, a += width) {
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec weight = in_register(load(b + v * lanes));
        SENNIT_UNROLL
        for (int p = 0; p < depthwise_pixels; ++p)
          tile[p][v] =
              Format::add_product(tile[p][v], load(a + p * pixel_step + v * lanes), weight);
      }
      if (--plane > 0) continue;
      plane = planes;
      a += tap_step - planes * width;
    }
    SENNIT_UNROLL
    for (int i = 0; i < depthwise_pixels * Vectors; ++i)
      store(sums + i / Vectors * spill_step + i % Vectors * lanes,
            bits_of_sums(tile[i / Vectors][i % Vectors]));
    sums += depthwise_pixels * spill_step;
    staged += depthwise_pixels * pixel_step;
  }
}

/// Loads and interleaves one column of three rows, or gives the padding.
template <bool IsWhole>
SENNIT_INLINE void load_column(const TapRows& rows, int64_t x, int64_t inputs, int64_t columns,
                               CodeVec padding, CodeVec (&taps)[4]) {
  SENNIT_UNROLL
  for (int i = 0; i < 4; ++i) taps[i] = padding;
  if (static_cast<std::uint64_t>(x) >= static_cast<std::uint64_t>(inputs)) [[unlikely]]
    return;
  SENNIT_UNROLL
  for (int i = 0; i < 3; ++i)
    taps[i] = load_codes(rows.first[i] + x * rows.steps[i], IsWhole ? codes_per_vector : columns);
  taps[3] = taps[2];  // it meets weights of zero
  interleave_codes(taps);
}

SENNIT_INLINE bool can_slide(const DepthwiseArea& area) {
  return area.y.taps <= 3 && area.x.taps == 3 && area.x.dilation == 1 && area.x.stride <= 2;
}

/// Sums one row of 3 x 3 windows with no staging. Each column of input is added to the sums of all
/// the windows that have it, while it is in registers.
template <class Format, int Vectors, int Stride, bool IsWhole>
SENNIT_INLINE void slide_window(const DepthwiseArea& area, const TapRows& rows,
                                const FilterStrip& strip, CodeVec padding,
                                const IntVec (&starts)[Vectors], float* sums) {
  Vec weights[3][Vectors];
  SENNIT_UNROLL
  for (int i = 0; i < 3 * Vectors; ++i)
    weights[i / Vectors][i % Vectors] = load(strip.weights + i * lanes);
  const int64_t columns = strip.columns;
  IntVec after_one[Vectors]{};  // the sums of a window that has had one column
  IntVec after_two[Vectors]{};
  CodeVec taps[4];
  // The first trips only fill the window.
  int64_t x = area.x.input_at(area.columns.begin, 0) + 1 - Stride;
  for (int64_t done = Stride - 3; done < area.columns.size(); ++done) {
    if constexpr (Stride == 2) {
      load_column<IsWhole>(rows, x++, area.x.inputs, columns, padding, taps);
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v)
        after_two[v] =
            Format::add_product(after_one[v], reinterpret_cast<Vec>(taps[v]), weights[1][v]);
    }
    load_column<IsWhole>(rows, x++, area.x.inputs, columns, padding, taps);
    float* to = sums + (done > 0 ? done : 0) * spill_step;
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const auto column = reinterpret_cast<Vec>(taps[v]);
      store(to + v * lanes, from_bits(Format::add_product(after_two[v], column, weights[2][v])));
      if constexpr (Stride == 1)
        after_two[v] = Format::add_product(after_one[v], column, weights[1][v]);
      after_one[v] = Format::add_product(starts[v], column, weights[0][v]);
    }
  }
}

template <class Format, int Vectors>
void depthwise_strip(const DepthwiseArea& given, const FilterStrip& strip, const OutputRows& to) {
  const DepthwiseArea area = given;  // a copy, which the stores cannot alias
  alignas(Vec) float sums[(max_narrow_rows + depthwise_pixels) * spill_step];
  const Word* weight_sums =
      strip.weights + area.x.taps * ceil_div(area.y.taps, 4) * Format::parts * Vectors * lanes;
  IntVec starts[Vectors];
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const WordVec offsets = reinterpret_cast<WordVec>(load(weight_sums + v * lanes)) *
                            static_cast<std::uint32_t>(area.input_zero - Format::input_shift);
    starts[v] = reinterpret_cast<IntVec>(filter_words(to.filters.sum_bias, strip, v) - offsets);
  }
  const CodeVec padding = CodeVec{} + static_cast<Code>(area.input_zero);
  float* next = sums;
  for (int64_t row = area.rows.begin; row < area.rows.end;
       ++row, next += area.columns.size() * spill_step) {
    if constexpr (Format::parts == 1) {
      if (can_slide(area)) {
        const TapRows rows = tap_rows(area, row, 0, padding);
        const bool is_whole = Vectors == 4 && strip.columns == codes_per_vector;
        if (is_whole && area.x.stride == 1) {
          slide_window<Format, Vectors, 1, true>(area, rows, strip, padding, starts, next);
        } else if (is_whole) {
          slide_window<Format, Vectors, 2, true>(area, rows, strip, padding, starts, next);
        } else if (area.x.stride == 1) {
          slide_window<Format, Vectors, 1, false>(area, rows, strip, padding, starts, next);
        } else {
          slide_window<Format, Vectors, 2, false>(area, rows, strip, padding, starts, next);
        }
        continue;
      }
    }
    stage_taps<Format, Vectors>(area, row, strip.columns, padding);
    sum_taps<Format>(area, Format::parts, strip.weights, starts, next);
  }
  finish_strip(sums, strip, to);
}

template <class Format>
void convolve_depthwise(const DepthwiseArea& area, const FilterStrip& strip, const OutputRows& to) {
  using Kernel = void (*)(const DepthwiseArea&, const FilterStrip&, const OutputRows&);
  static constexpr Kernel by_width[4]{depthwise_strip<Format, 1>, depthwise_strip<Format, 2>,
                                      depthwise_strip<Format, 3>, depthwise_strip<Format, 4>};
  by_width[(strip.columns - 1) / lanes](area, strip, to);
}
