// Kernel text: exact products of codes on the micro-kernel, with the packing and the staging that
// they need. For an input a with the zero point p, and weights w with the zero point q,
//
//     sum (a - p) (w - q) = sum a w - p sum (w - q) - q sum a.
//
// The micro-kernel gives the first term. The second starts its sums, and the third is zero for most
// weights. All three are taken over the live taps alone, and modulo 2^32.

/// Four codes to a word in both operands, for VNNI.
struct ByteCodes {
  using Sum = IntVec;
  static constexpr WeightFormat format = WeightFormat::i8;
  static constexpr int parts = 1;
  static constexpr bool is_vnni = true;
  static constexpr bool has_lane_form = true;
  static constexpr int scratch_registers = 0;
  /// What `add_product` takes off each code of the input before it multiplies.
  static constexpr int input_shift = 0;

  SENNIT_INLINE static Vec weights(const Word* b, int /*part*/, const Word* /*group*/,
                                   bool /*reloads*/) {
    return load(b);
  }

  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) { return vnni_products(sum, a, b); }
};

/// `ByteCodes` for Arm's `sdot`, which takes only signed bytes. The input's codes are shifted by
/// 128 in registers, and 128 times the sum of the weights is added to the sums' start.
struct ShiftedCodes : ByteCodes {
  static constexpr bool is_vnni = false;
  static constexpr int scratch_registers = 1;
  static constexpr int input_shift = 128;

  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) {
    return sdot_products(sum, signed_bytes(a), b);
  }
};

/// Codes that are widened to 16 bits: the input's ahead of time, and the weights' in registers. The
/// instruction that multiplies bytes would saturate at 255 x 127 x 2. A word of weights holds its
/// channels in the order 0, 2, 1, 3, so that shifts part them into the pairs that the input has.
struct WidenedCodes {
  using Sum = IntVec;
  static constexpr WeightFormat format = WeightFormat::i8;
  static constexpr int parts = 2;
  static constexpr bool is_vnni = false;
  static constexpr bool has_lane_form = true;
  static constexpr int scratch_registers = 1;
  static constexpr int input_shift = 0;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* /*group*/,
                                   bool /*reloads*/) {
    using Unsigned = std::uint16_t __attribute__((vector_size(sizeof(Vec))));
    const auto pairs = reinterpret_cast<Unsigned>(load(b));
    return reinterpret_cast<Vec>(reinterpret_cast<ShortVec>(part == 0 ? pairs << 8 : pairs) >> 8);
  }

  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) {
    return add_short_products(sum, a, b);
  }
};

/// Returns a word of the input or of the weights whose codes are all 1 more than `shift`.
template <class Format>
SENNIT_INLINE Vec unit_codes(std::uint32_t shift = 0) {
  const std::uint32_t ones = Format::parts == 1 ? 0x01010101 : 0x00010001;
  return from_bits(in_all_lanes(static_cast<std::int32_t>(ones * (1 + shift))));
}

/// Loads one weight of each of `columns` filters, as signed codes.
SENNIT_INLINE CodeVec load_weights(const NarrowWeights& weights, const Code* from,
                                   int64_t columns) {
  Code gathered[codes_per_vector]{};
  for (int64_t i = 0; weights.filter_step != 1 && i < columns; ++i)
    gathered[i] = from[i * weights.filter_step];
  const CodeVec codes =
      weights.filter_step == 1 ? load_codes(from, columns) : load_codes(gathered, codes_per_vector);
  return weights.is_signed ? codes : codes ^ 0x80;
}

template <class Format>
void pack_strip(const NarrowWeights& weights, const StripShape& shape, int64_t columns, Word* to) {
  const int64_t vectors = ceil_div(columns, lanes);
  const int64_t steps = shape.steps();
  int64_t step = 0;
  for (int64_t tap = 0; tap < shape.taps.height * shape.taps.width; ++tap) {
    const Code* from = weights.data + tap / shape.taps.width * weights.row_step +
                       tap % shape.taps.width * weights.column_step;
    IntVec sums[4]{};
    for (int64_t channel = 0; channel < shape.channels; channel += 4, ++step) {
      CodeVec rows[4]{};
      for (int64_t i = 0; i < 4 && channel + i < shape.channels; ++i) {
        rows[Format::parts == 1 ? i : i / 2 + i % 2 * 2] =
            load_weights(weights, from + (channel + i) * weights.channel_step, columns);
      }
      interleave_codes(rows);
      for (int64_t v = 0; v < vectors; ++v) {
        const int64_t first = v / panel_vectors * panel_vectors;
        const int64_t width = vectors - first < panel_vectors ? vectors - first : panel_vectors;
        Word* words = to + (first * steps + step * width + v - first) * lanes;
        store(words, reinterpret_cast<Vec>(rows[v]));
        for (int part = 0; part < Format::parts; ++part)
          sums[v] = Format::add_product(sums[v], unit_codes<Format>(Format::input_shift),
                                        Format::weights(words, part, words, false));
      }
    }
    for (int64_t v = 0; v < vectors; ++v)
      store(to + ((steps + tap) * vectors + v) * lanes, from_bits(sums[v]));
  }
}

/// Writes up to a vector of codes as the format reads them. `left` is a multiple of 4.
template <class Format>
SENNIT_INLINE void put_codes(Word* to, CodeVec codes, int64_t left) {
  auto* bytes = reinterpret_cast<Code*>(to);
  if constexpr (Format::parts == 1) {
    store_codes(bytes, codes, left);
  } else {
    for (int64_t i = 0; i < codes_per_vector && i < left; i += 2 * lanes) {
      store_codes(
          bytes + 2 * i,
          reinterpret_cast<CodeVec>(load_as_shorts(reinterpret_cast<const Code*>(&codes) + i)),
          2 * (left - i));
    }
  }
}

/// Stages pixels of up to four channels, each of which is a plane, as a network's input has them.
template <class Format>
SENNIT_INLINE void stage_planes(const StagedPixels& row) {
  for (int64_t i = 0; i < row.pixels; i += codes_per_vector) {
    CodeVec planes[4]{};
    for (int64_t c = 0; c < row.channels; ++c)
      planes[c] = load_codes(row.from + c * row.channel_step + i, row.pixels - i);
    interleave_codes(planes);
    for (int64_t v = 0, at = i; v < 4 && at < row.pixels; ++v, at += lanes)
      put_codes<Format>(row.to + at * Format::parts, planes[v], 4 * (row.pixels - at));
  }
}

template <class Format>
void stage_pixels(const StagedPixels& given) {
  StagedPixels row = given;
  if (row.channels <= 4 && row.pixel_step == 1 && row.to_step == Format::parts)
    return stage_planes<Format>(row);
  if (row.channel_step == 1 && row.pixel_step == row.channels &&
      4 * row.to_step == row.channels * Format::parts) {
    row.channels *= row.pixels;
    row.pixels = 1;
  }
  using Staged = std::conditional_t<Format::parts == 1, Code, std::uint16_t>;
  const int64_t padded = round_up(row.channels, 4);
  for (int64_t pixel = 0; pixel < row.pixels; ++pixel) {
    const Code* from = row.from + pixel * row.pixel_step;
    Word* to = row.to + pixel * row.to_step;
    if (row.channel_step == 1 && row.channels >= 4) {
      for (int64_t i = 0; i < padded; i += codes_per_vector)
        put_codes<Format>(to + i / 4 * Format::parts, load_codes(from + i, row.channels - i),
                          padded - i);
      continue;
    }
    for (int64_t i = 0; i < padded; ++i) {
      const Staged code = i < row.channels ? from[i * row.channel_step] : Code{0};
      __builtin_memcpy(reinterpret_cast<Code*>(to) + i * Format::parts, &code, sizeof(code));
    }
  }
}

template <class Format>
void sum_windows(const NarrowWindows& windows, int64_t rows, std::int32_t* sums) {
  for (int64_t row = 0; row < rows; ++row) {
    IntVec parts{};
    for (const Run* run = windows.runs; run != windows.runs_end; ++run) {
      const float* from =
          as_floats(windows.input.base + (windows.input.offsets[row] + run->offset));
      const int64_t words = int64_t{run->length} / 4 * Format::parts;
      for (int64_t i = 0; i < words; i += lanes) {
        parts = Format::add_product(parts, load_next(from + i, words - i), unit_codes<Format>());
        if constexpr (Format::input_shift != 0) parts += 4 * Format::input_shift;
      }
    }
    std::uint32_t sum = 0;
    for (int lane = 0; lane < lanes; ++lane) sum += static_cast<std::uint32_t>(parts[lane]);
    sums[row] = static_cast<std::int32_t>(sum);
  }
}

/// Writes the values from which a strip's sums start, for a format whose `input_shift` is `Shift`.
template <std::uint32_t Shift>
SENNIT_INLINE void start_sums(const NarrowWindows& windows, const FilterStrip& strip,
                              const FilterValues& filters, float* starts) {
  const StripShape& shape = windows.shape;
  const int64_t vectors = ceil_div(strip.columns, lanes);
  const Word* tap_sums = strip.weights + shape.steps() * vectors * lanes;
  const auto depth =
      static_cast<std::uint32_t>(windows.y_taps.size() * windows.x_taps.size() * shape.channels);
  for (int64_t v = 0; v < vectors; ++v) {
    WordVec start = filter_words(filters.sum_bias, strip, v);
    if (Shift != 0 || windows.input_zero != 0) {
      WordVec sum = -(filter_words(filters.weight_zeros, strip, v) * depth);
      for (int64_t y = windows.y_taps.begin; y < windows.y_taps.end; ++y) {
        for (int64_t x = windows.x_taps.begin; x < windows.x_taps.end; ++x)
          sum += reinterpret_cast<WordVec>(
              load(tap_sums + ((y * shape.taps.width + x) * vectors + v) * lanes));
      }
      start -= sum * static_cast<std::uint32_t>(windows.input_zero);
      if constexpr (Shift != 0)
        start += (sum + filter_words(filters.weight_zeros, strip, v) * depth) * Shift;
    }
    store(starts + v * lanes, reinterpret_cast<Vec>(start));
  }
}

SENNIT_INLINE void subtract_weight_zeros(const NarrowWindows& windows, const FilterStrip& strip,
                                         const OutputRows& to, float* sums) {
  for (int64_t v = 0; v * lanes < strip.columns; ++v) {
    const WordVec zeros = filter_words(to.filters.weight_zeros, strip, v);
    for (int64_t row = 0; row < to.rows; ++row) {
      float* sum = sums + row * spill_step + v * lanes;
      store(sum,
            reinterpret_cast<Vec>(reinterpret_cast<WordVec>(load(sum)) -
                                  zeros * static_cast<std::uint32_t>(windows.window_sums[row])));
    }
  }
}

/// Computes a product whose panels are all as wide as usual, but for a narrower last one.
template <class Format>
void multiply_panels(const Product& product) {
  constexpr const HeightKernels* kernels =
      make_kernels<Format>(std::make_integer_sequence<int, panel_vectors>{});
  PrefetchWalk walk = walk_for(product, product.b_step);
  const int64_t whole = product.columns / panel_columns * panel_columns;
  for (int64_t column = 0; column < whole; column += panel_columns)
    multiply_columns(kernels, product, {column, column + panel_columns}, panel_vectors, walk);
  if (whole < product.columns)
    multiply_columns(kernels, product, {whole, product.columns}, (product.columns - whole) / lanes,
                     walk);
}

/// Returns the product of some windows by a strip, into a buffer of sums.
SENNIT_INLINE Product strip_product(const NarrowWindows& windows, const FilterStrip& strip,
                                    int64_t rows, const float* starts, float* sums) {
  const int64_t width = round_up(strip.columns, lanes);
  const int64_t steps = windows.shape.steps();
  // nvcc 13 crashes if this choice stands inside the braces below.
  Upcoming upcoming{strip.weights};
  if (strip.upcoming != nullptr) upcoming = {strip.upcoming, 0, steps * width};
  return {.rows = rows,
          .columns = width,
          .a = windows.input,
          .runs = windows.runs,
          .runs_end = windows.runs_end,
          .b = strip.weights,
          .b_depth = windows.shape.step_channels * steps,
          .b_step = steps,
          .c = {sums, sum_offsets.rows},
          .bias = starts,
          .upcoming = upcoming};
}

template <void (*Multiply)(const Product&), std::uint32_t Shift = 0>
void multiply_codes(const NarrowWindows& windows, const FilterStrip& strip, const OutputRows& to) {
  alignas(Vec) float sums[max_narrow_rows * spill_step];
  alignas(Vec) float starts[codes_per_vector];
  start_sums<Shift>(windows, strip, to.filters, starts);
  Multiply(strip_product(windows, strip, to.rows, starts, sums));
  if (to.filters.weight_zeros != nullptr) subtract_weight_zeros(windows, strip, to, sums);
  finish_strip(sums, strip, to);
}
