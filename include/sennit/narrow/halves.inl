// Kernel text: layers on bf16 tensors, for the plans of this folder. Both operands hold two values
// to a word, and the sums are float32. Only targets that have `bf16_products` instantiate it.

/// Loads the next vector of a row that has `left` bf16 values left, each into the low half of a
/// lane.
SENNIT_INLINE IntVec load_halves(const Code* from, int64_t left) {
  CodeVec spare;
  return load_shorts(readable(from, 2 * left, 2 * lanes, spare));
}

template <class Format>
void pack_halves(const NarrowWeights& weights, const StripShape& shape, int64_t columns, Word* to) {
  const int64_t width = round_up(columns, lanes);
  __builtin_memset(to, 0, to_size(shape.column_words() * width) * sizeof(Word));
  for (int64_t y = 0; y < shape.taps.height; ++y) {
    for (int64_t x = 0; x < shape.taps.width; ++x, to += shape.tap_steps() * width) {
      for (int64_t channel = 0; channel < shape.channels; ++channel) {
        Word* row = to + channel / 2 * width;
        for (int64_t i = 0; i < columns; ++i)
          row[i].bits |= weights.half_at(i, channel, y, x) << (channel % 2 * 16);
      }
    }
  }
}

template <class Format>
void stage_halves(const StagedPixels& row) {
  for (int64_t pixel = 0; pixel < row.pixels; ++pixel) {
    Word* to = row.to + pixel * row.to_step;
    to[(row.channels - 1) / 2] = {};
    for (int64_t i = 0; i < row.channels; ++i)
      __builtin_memcpy(reinterpret_cast<Code*>(to) + 2 * i,
                       row.from + pixel * row.pixel_step + i * row.channel_step, 2);
  }
}

template <int Vectors>
SENNIT_INLINE void store_halves(Code* to, const Vec (&values)[Vectors], int64_t columns) {
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; v += 2)
    store_codes(to + 2 * v * lanes, bytes_in(to_bf16(values[v], values[(v + 1) % Vectors])),
                2 * (columns - v * lanes));
}

/// Applies an activation that is no clamp to the sums in place, and stores them.
template <int Vectors>
SENNIT_INLINE void activate_halves(float* sums, const FilterStrip& strip, const OutputRows& to) {
  const bool gives_floats = to.epilogue.output == NarrowEpilogue::Output::floats;
  const Rows<float> floats{
      gives_floats ? reinterpret_cast<float*>(to.output.base) + strip.offset : sums,
      gives_floats ? to.output.offsets : sum_offsets.rows};
  finish_tile(sums, Vectors * lanes,
              {.columns = strip.columns, .c = floats, .activation = to.epilogue.activation},
              {0, to.rows}, 0);
  for (int64_t row = 0; !gives_floats && row < to.rows; ++row) {
    Vec values[Vectors];
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) values[v] = load(sums + row * spill_step + v * lanes);
    store_halves(
        reinterpret_cast<Code*>(to.output.base) + 2 * (strip.offset + to.output.offsets[row]),
        values, strip.columns);
  }
}

template <class Format, int Vectors>
void finish_halves(float* sums, const FilterStrip& strip, const OutputRows& given) {
  const OutputRows to = given;  // a copy, which the stores cannot alias
  const int64_t columns = strip.columns;
  const int64_t first = strip.offset;
  const ActivationRule& activation = to.epilogue.activation;
  Vec scales[Vectors];
  Vec biases[Vectors];
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    scales[v] = filter_vector(to.filters.scale, strip, v, 1);
    biases[v] = filter_vector(to.filters.bias, strip, v);
  }
  for (int64_t row = 0; row < to.rows; ++row) {
    float* own = sums + row * spill_step;
    Vec values[Vectors];
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t left = v + 1 < Vectors ? lanes : columns - v * lanes;
      values[v] = multiply_add(load(own + v * lanes), scales[v], biases[v]);
      if (to.residual.base != nullptr) {
        const int64_t at = first + to.residual.offsets[row] + v * lanes;
        values[v] +=
            to.epilogue.has_float_residual
                ? load_next(reinterpret_cast<const float*>(to.residual.base) + at, left)
                : from_bits(
                      load_halves(reinterpret_cast<const Code*>(to.residual.base) + 2 * at, left)
                      << 16);
      }
      if (activation.kind == ActivationRule::Kind::clamp)
        values[v] =
            at_most(at_least(values[v], broadcast(activation.low)), broadcast(activation.high));
    }
    const int64_t at = first + to.output.offsets[row];
    if (activation.is_clamp_at_most() && to.epilogue.output == NarrowEpilogue::Output::halves) {
      store_halves(reinterpret_cast<Code*>(to.output.base) + 2 * at, values, columns);
      continue;
    }
    float* floats =
        activation.is_clamp_at_most() ? reinterpret_cast<float*>(to.output.base) + at : own;
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_next(floats + v * lanes, values[v], v + 1 < Vectors ? lanes : columns - v * lanes);
  }
  if (!activation.is_clamp_at_most()) activate_halves<Vectors>(sums, strip, given);
}

template <class Format, void (*Multiply)(const Product&)>
void multiply_halves(const NarrowWindows& windows, const FilterStrip& strip, const OutputRows& to) {
  using Finish = void (*)(float*, const FilterStrip&, const OutputRows&);
  static constexpr Finish by_width[4]{finish_halves<Format, 1>, finish_halves<Format, 2>,
                                      finish_halves<Format, 3>, finish_halves<Format, 4>};
  alignas(Vec) float sums[max_narrow_rows * spill_step];
  Multiply(strip_product(windows, strip, to.rows, no_bias, sums));
  by_width[(strip.columns - 1) / lanes](sums, strip, to);
}

/// Stages the input of one row of output as `stage_taps` does with widened codes.
template <int Vectors>
SENNIT_INLINE void stage_half_taps(const DepthwiseArea& area, int64_t row, int64_t columns,
                                   const CodeVec (&padding)[2]) {
  constexpr int64_t width = Vectors * lanes;
  const int64_t groups = ceil_div(area.y.taps, 4);
  const int64_t end = area.x.input_at(area.columns.end - 1, area.x.taps - 1) + 1;
  for (int64_t group = 0; group < groups; ++group) {
    const TapRows from = tap_rows(area, row, 4 * group, padding[0]);
    const bool has_fourth = 4 * group + 3 < area.y.taps;
    Word* to = area.scratch + 2 * group * width;
    for (int64_t x = area.x.input_at(area.columns.begin, 0); x < end;
         ++x, to += 2 * groups * width) {
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        IntVec rows[4]{};
        SENNIT_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (x >= 0 && x < area.x.inputs && (i < 3 || has_fourth))
            rows[i] = load_halves(from.first[i] + x * from.steps[i] + 2 * v * lanes,
                                  v + 1 < Vectors ? lanes : columns - v * lanes);
        }
        store(to + v * lanes, from_bits(rows[0] | rows[2] << 16));
        store(to + width + v * lanes, from_bits(rows[1] | rows[3] << 16));
      }
    }
  }
}

/// Three rows of one column of input, as the two planes that meet the weights.
struct HalfColumn {
  Vec outer;  ///< The first and the third row.
  Vec middle;
};

template <class Format>
SENNIT_INLINE Vec add_column(Vec sum, const HalfColumn& column, const HalfColumn& weights) {
  return Format::add_product(Format::add_product(sum, column.outer, weights.outer), column.middle,
                             weights.middle);
}

SENNIT_INLINE HalfColumn load_half_column(const TapRows& rows, int64_t x, int64_t inputs,
                                          int64_t offset) {
  if (static_cast<std::uint64_t>(x) >= static_cast<std::uint64_t>(inputs)) [[unlikely]]
    return HalfColumn{Vec{}, Vec{}};
  IntVec values[3];
  SENNIT_UNROLL
  for (int i = 0; i < 3; ++i)
    values[i] = load_halves(rows.first[i] + x * rows.steps[i] + offset, lanes);
  return {from_bits(values[0] | values[2] << 16), from_bits(values[1])};
}

/// `slide_window` for `Count` whole vectors of a strip that is `width` wide, from vector `first`
/// on.
template <class Format, int Count, int Stride>
SENNIT_INLINE void slide_half_window(const DepthwiseArea& area, const TapRows& rows,
                                     const Word* packed, int64_t width, int64_t first,
                                     float* sums) {
  HalfColumn weights[3][Count];
  SENNIT_UNROLL
  for (int i = 0; i < 3 * Count; ++i) {
    const Word* from = packed + i / Count * 2 * width + (first + i % Count) * lanes;
    weights[i / Count][i % Count] = {load(from), load(from + width)};
  }
  Vec after_one[Count]{};
  Vec after_two[Count]{};
  int64_t x = area.x.input_at(area.columns.begin, 0);
  for (int64_t done = Stride - 3; done < area.columns.size(); ++done, x += Stride) {
    SENNIT_UNROLL
    for (int v = 0; v < Count; ++v) {
      const int64_t at = (first + v) * lanes;
      if constexpr (Stride == 2)
        after_two[v] = add_column<Format>(
            after_one[v], load_half_column(rows, x - 1, area.x.inputs, 2 * at), weights[1][v]);
      const HalfColumn column = load_half_column(rows, x, area.x.inputs, 2 * at);
      store(sums + (done > 0 ? done : 0) * spill_step + at,
            add_column<Format>(after_two[v], column, weights[2][v]));
      if constexpr (Stride == 1)
        after_two[v] = add_column<Format>(after_one[v], column, weights[1][v]);
      after_one[v] = add_column<Format>(Vec{}, column, weights[0][v]);
    }
  }
}

template <class Format, int Vectors>
void depthwise_half_strip(const DepthwiseArea& given, const FilterStrip& strip,
                          const OutputRows& to) {
  const DepthwiseArea area = given;  // a copy, which the stores cannot alias
  alignas(Vec) float sums[(max_narrow_rows + depthwise_pixels) * spill_step];
  const Vec zeros[Vectors]{};
  const CodeVec padding[2]{};
  float* next = sums;
  for (int64_t row = area.rows.begin; row < area.rows.end;
       ++row, next += area.columns.size() * spill_step) {
    if (!can_slide(area) || strip.columns != Vectors * lanes) {
      stage_half_taps<Vectors>(area, row, strip.columns, padding);
      sum_taps<Format>(area, 2, strip.weights, zeros, next);
      continue;
    }
    constexpr int count = 2 - Vectors % 2;
    const TapRows rows = tap_rows(area, row, 0, padding[0]);
    for (int64_t v = 0; v < Vectors; v += count) {
      area.x.stride == 1
          ? slide_half_window<Format, count, 1>(area, rows, strip.weights, strip.columns, v, next)
          : slide_half_window<Format, count, 2>(area, rows, strip.weights, strip.columns, v, next);
    }
  }
  finish_halves<Format, Vectors>(sums, strip, to);
}

template <class Format>
void depthwise_halves(const DepthwiseArea& area, const FilterStrip& strip, const OutputRows& to) {
  using Kernel = void (*)(const DepthwiseArea&, const FilterStrip&, const OutputRows&);
  static constexpr Kernel by_width[4]{
      depthwise_half_strip<Format, 1>, depthwise_half_strip<Format, 2>,
      depthwise_half_strip<Format, 3>, depthwise_half_strip<Format, 4>};
  by_width[(strip.columns - 1) / lanes](area, strip, to);
}

/// A strip must be one panel wide.
template <class Format, bool OnAmx>
inline constexpr NarrowKernels half_table{
    .isa = target_isa,
    .lanes = lanes,
    .panel_columns = panel_columns,
    .value_bytes = 2,
    .parts = 1,
    .pack = pack_halves<Format>,
    .stage = stage_halves<Format>,
    .multiply = multiply_halves < Format,
    OnAmx ? multiply_panel_on_amx<Format> : multiply_panels < Format >>
    , .depthwise = depthwise_halves<Format>, .has_matrix_unit = OnAmx};
