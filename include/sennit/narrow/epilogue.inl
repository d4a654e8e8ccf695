// Kernel text: turns a strip's exact sums into results, as an `NarrowEpilogue` says. The sums wait
// in L1, so that one epilogue serves every kind of layer and every height of tile.

/// The offsets of the rows of a buffer of sums.
struct SumOffsets {
  int64_t rows[max_narrow_rows];
};

inline constexpr SumOffsets sum_offsets = [] {
  SumOffsets offsets{};
  for (int64_t row = 0; row < max_narrow_rows; ++row) offsets.rows[row] = row * spill_step;
  return offsets;
}();

/// Loads vector `v` of a strip's values for each filter, or `otherwise` if there are none.
SENNIT_INLINE Vec filter_vector(const void* values, const FilterStrip& strip, int64_t v,
                                float otherwise = 0) {
  if (values == nullptr) return broadcast(otherwise);
  const int64_t left = strip.columns - v * lanes;
  const Code* from = static_cast<const Code*>(values) + 4 * (strip.filter + v * lanes);
  return reinterpret_cast<Vec>(load_codes(from, 4 * left));
}

SENNIT_INLINE WordVec filter_words(const std::int32_t* values, const FilterStrip& strip,
                                   int64_t v) {
  return reinterpret_cast<WordVec>(filter_vector(values, strip, v));
}

template <int Vectors, bool HasResidual>
void finish_codes(const float* sums, const FilterStrip& strip, const OutputRows& to) {
  Vec scales[Vectors];
  Vec biases[Vectors];
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    scales[v] = filter_vector(to.filters.scale, strip, v, 1);
    biases[v] = filter_vector(to.filters.bias, strip, v);
  }
  // These are copies, which the stores cannot alias.
  const Coder own = coder_of(to.epilogue.addition.left);
  const Coder other = coder_of(to.epilogue.addition.right);
  const Coder total = coder_of(to.epilogue.addition.result);
  const Code* table = to.epilogue.table;
  const bool has_bias = to.filters.bias != nullptr;
  const int64_t columns = strip.columns;
  const Rows<Code> output{reinterpret_cast<Code*>(to.output.base) + strip.offset,
                          to.output.offsets};
  const Rows<const Code> residual{
      HasResidual ? reinterpret_cast<const Code*>(to.residual.base) + strip.offset : nullptr,
      to.residual.offsets};
  for (int64_t row = 0, rows = to.rows; row < rows; ++row, sums += spill_step) {
    Vec values[Vectors];
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      values[v] = in_register(to_floats(bits_of(load(sums + v * lanes))) * scales[v]);
    if (has_bias) {
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) values[v] += biases[v];
    }
    if constexpr (HasResidual) {
      CodeVec spare;
      const Code* from =
          readable(residual.base + residual.offsets[row], columns, Vectors * lanes, spare);
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec rounded =
            to_floats(nearest_integers(at_least(at_most(values[v], own.top), own.bottom)));
        values[v] =
            (in_register(rounded * own.scale) + decoded(other, from + v * lanes)) / total.scale;
      }
    }
    CodeVec codes = encoded(HasResidual ? total : own, values);
    if (table != nullptr) codes = look_up(table, codes);
    store_codes(output.base + output.offsets[row], codes, columns);
  }
}

/// `finish_codes` for whole vectors with no bias, residual or table, which shallow layers spend
/// half their time in. Narrow rows share a vector of codes.
template <int Vectors>
void finish_plain_codes(const float* sums, const FilterStrip& strip, const OutputRows& to) {
  constexpr int together = 4 / Vectors;
  Vec scales[Vectors];
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) scales[v] = filter_vector(to.filters.scale, strip, v, 1);
  const Coder coder = coder_of(to.epilogue.addition.left);
  const Rows<std::byte> output{to.output.base + strip.offset, to.output.offsets};
  for (int64_t row = 0, rows = to.rows; row < rows;
       row += together, sums += together * spill_step) {
    Vec values[4];
    SENNIT_UNROLL
    for (int i = 0; i < 4; ++i)
      values[i] = to_floats(bits_of(load(sums + i / Vectors * spill_step + i % Vectors * lanes))) *
                  scales[i % Vectors];
    const CodeVec codes[1]{encoded(coder, values)};
    SENNIT_UNROLL
    for (int i = 0; i < together; ++i) {
      if (i > 0 && row + i == rows) return;
      __builtin_memcpy(output.base + output.offsets[row + i],
                       reinterpret_cast<const Code*>(codes) + i * Vectors * lanes, Vectors * lanes);
    }
  }
}

inline void finish_floats(float* sums, const FilterStrip& strip, const OutputRows& to) {
  Product rest{.columns = strip.columns,
               .c = {reinterpret_cast<float*>(to.output.base) + strip.offset, to.output.offsets},
               .activation = to.epilogue.activation};
  if (to.residual.base != nullptr)
    rest.addend = {reinterpret_cast<const float*>(to.residual.base) + strip.offset,
                   to.residual.offsets};
  const int64_t vectors = ceil_div(strip.columns, lanes);
  for (int64_t v = 0; v < vectors; ++v) {
    const Vec scale = filter_vector(to.filters.scale, strip, v, 1);
    const Vec bias = filter_vector(to.filters.bias, strip, v, -0.0F);
    float* sum = sums + v * lanes;
    for (int64_t row = to.rows; row > 0; --row, sum += spill_step)
      store(sum, in_register(to_floats(bits_of(load(sum))) * scale) + bias);
  }
  finish_tile(sums, vectors * lanes, rest, {0, to.rows}, 0);
}

/// Stores the results of a strip whose sums lie `spill_step` apart, and have room for a multiple of
/// four rows. The sums are used up.
[[gnu::noinline]] inline void finish_strip(float* sums, const FilterStrip& strip,
                                           const OutputRows& to) {
  using Output = NarrowEpilogue::Output;
  using Finish = void (*)(const float*, const FilterStrip&, const OutputRows&);
  static constexpr Finish by_width[2][4]{
      {finish_codes<1, false>, finish_codes<2, false>, finish_codes<3, false>,
       finish_codes<4, false>},
      {finish_codes<1, true>, finish_codes<2, true>, finish_codes<3, true>, finish_codes<4, true>}};
  const bool is_plain =
      to.residual.base == nullptr && to.filters.bias == nullptr && to.epilogue.table == nullptr;
  if (to.epilogue.output == Output::codes && is_plain) {
    if (strip.columns == 4 * lanes) return finish_plain_codes<4>(sums, strip, to);
    if (strip.columns == 2 * lanes) return finish_plain_codes<2>(sums, strip, to);
    if (strip.columns == lanes) return finish_plain_codes<1>(sums, strip, to);
  }
  if (to.epilogue.output == Output::codes)
    return by_width[to.residual.base != nullptr ? 1 : 0][(strip.columns - 1) / lanes](sums, strip,
                                                                                      to);
  if (to.epilogue.output == Output::floats) return finish_floats(sums, strip, to);
  for (int64_t row = 0; row < to.rows; ++row) {
    __builtin_memcpy(to.output.base + 4 * (to.output.offsets[row] + strip.offset),
                     sums + row * spill_step, to_size(4 * strip.columns));
  }
}
