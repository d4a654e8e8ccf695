// Kernel text: conversions between floats and 8-bit codes, and element-wise work on codes. No
// product is fused with a sum, since not every target could do the same.

inline constexpr int64_t codes_per_vector = 4 * lanes;

SENNIT_INLINE IntVec load_integers(const void* from) {
  IntVec value;
  __builtin_memcpy(&value, from, sizeof(value));
  return value;
}

/// Returns a vector's bytes. nvcc 13 rejects this cast in a template, if its operand is dependent.
SENNIT_INLINE CodeVec bytes_in(Vec value) { return reinterpret_cast<CodeVec>(value); }

/// Loads the next vector of a row that has `left` codes left. The other bytes are zero.
SENNIT_INLINE CodeVec load_codes(const Code* from, int64_t left) {
  if (left >= codes_per_vector) return reinterpret_cast<CodeVec>(load_integers(from));
  if ((address_of(from, 0) | static_cast<std::uintptr_t>(left)) % 4 == 0)
    return reinterpret_cast<CodeVec>(
        load(reinterpret_cast<const float*>(from), first_lanes(left / 4)));
  CodeVec codes{};
  // The remainder changes nothing, but shows GCC that the size is never a negative number.
  __builtin_memcpy(&codes, from, to_size(left) % sizeof(codes));
  return codes;
}

/// Stores the next vector of a row that has `left` codes left.
SENNIT_INLINE void store_codes(Code* to, CodeVec codes, int64_t left) {
  if (left >= codes_per_vector) {
    __builtin_memcpy(to, &codes, sizeof(codes));
    return;
  }
  // A masked store would hold up the loads of the rows that follow.
  const CodeVec spilled[1]{codes};
  const auto* from = reinterpret_cast<const Code*>(spilled);
  SENNIT_UNROLL
  for (int64_t piece = codes_per_vector / 2; piece > 0; piece /= 2) {
    if ((left & piece) == 0) continue;
    __builtin_memcpy(to, from, to_size(piece));
    if ((left & (piece - 1)) == 0) return;
    to += piece;
    from += piece;
  }
}

/// Returns `from`, or a copy in `spare` if fewer than `wanted` codes are left there.
SENNIT_INLINE const Code* readable(const Code* from, int64_t left, int64_t wanted, CodeVec& spare) {
  if (left >= wanted) return from;
  spare = load_codes(from, left);
  return reinterpret_cast<const Code*>(&spare);
}

/// A `Coding` in vectors.
struct Coder {
  Vec scale;
  Vec zero;
  Vec bottom;  ///< The lowest code less the zero point.
  Vec top;
  ShortVec short_zero;
  CodeVec low;
};

SENNIT_INLINE Coder coder_of(const Coding& coding) {
  return {
      broadcast(coding.scale),
      to_floats(in_all_lanes(coding.zero)),
      to_floats(in_all_lanes(coding.low - coding.zero)),
      to_floats(in_all_lanes(coding.high - coding.zero)),
      reinterpret_cast<ShortVec>(in_all_lanes(coding.zero * 0x10001)),
      reinterpret_cast<CodeVec>(WordVec{} + static_cast<std::uint32_t>(coding.low) * 0x01010101U)};
}

SENNIT_INLINE Vec decoded(const Coder& coder, const Code* from) {
  return in_register((to_floats(load_bytes(from)) - coder.zero) * coder.scale);
}

/// Returns the codes of values that have been divided by the scale. A NaN gives the lowest code.
template <int Vectors>
SENNIT_INLINE CodeVec encoded(const Coder& coder, const Vec (&values)[Vectors]) {
  IntVec rounded[4];
  SENNIT_UNROLL
  for (int v = 0; v < 4; ++v)
    rounded[v] = v < Vectors ? nearest_integers(at_most(values[v % Vectors], coder.top))
                             : rounded[v - Vectors];
  const CodeVec codes = to_codes(rounded[0], rounded[1], rounded[2], rounded[3], coder.short_zero);
  return codes > coder.low ? codes : coder.low;
}

inline void quantise(const Block<2>& block, Code* to, const float* from, const Coding& coding) {
  const Coder coder = coder_of(coding);
  const int64_t columns = block.columns;
  for (int64_t row = 0; row < block.rows;
       ++row, to += block.row_steps[0], from += block.row_steps[1]) {
    for (int64_t i = 0; i < columns; i += codes_per_vector) {
      Vec values[4];
      SENNIT_UNROLL
      for (int v = 0; v < 4; ++v) {
        const int64_t at = i + v * lanes;
        values[v] = at < columns ? load_next(from + at, columns - at) / coder.scale : Vec{};
      }
      store_codes(to + i, encoded(coder, values), columns - i);
    }
  }
}

inline void dequantise(const Block<2>& block, float* to, const Code* from, const Coding& coding) {
  const Coder coder = coder_of(coding);
  const int64_t columns = block.columns;
  CodeVec spare;
  for (int64_t row = 0; row < block.rows;
       ++row, to += block.row_steps[0], from += block.row_steps[1]) {
    for (int64_t i = 0; i < columns; i += lanes)
      store_next(to + i, decoded(coder, readable(from + i, columns - i, lanes, spare)),
                 columns - i);
  }
}

inline void translate(const Block<2>& block, Code* to, const Code* from, const Code* table) {
  const int64_t columns = block.columns;
  for (int64_t row = 0; row < block.rows;
       ++row, to += block.row_steps[0], from += block.row_steps[1]) {
    for (int64_t i = 0; i < columns; i += codes_per_vector)
      store_codes(to + i, look_up(table, load_codes(from + i, columns - i)), columns - i);
  }
}

/// Returns a whole vector of an operand's codes, from column `i` of `columns` on.
SENNIT_INLINE const Code* operand_codes(const Code* row, bool repeats, int64_t i, int64_t columns,
                                        CodeVec& spare) {
  if (!repeats) return readable(row + i, columns - i, codes_per_vector, spare);
  if (i == 0) spare = CodeVec{} + *row;
  return reinterpret_cast<const Code*>(&spare);
}

inline void combine(const Block<3>& block, Code* to, const Code* left, const Code* right,
                    const CodeArithmetic& arithmetic) {
  const Coder coders[3]{coder_of(arithmetic.result), coder_of(arithmetic.left),
                        coder_of(arithmetic.right)};
  const bool multiplies = arithmetic.multiplies;
  const int64_t columns = block.columns;
  CodeVec spares[2]{};
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t i = 0; i < columns; i += codes_per_vector) {
      const Code* a = operand_codes(left, block.column_steps[1] == 0, i, columns, spares[0]);
      const Code* b = operand_codes(right, block.column_steps[2] == 0, i, columns, spares[1]);
      Vec values[4];
      SENNIT_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Vec x = decoded(coders[1], a + v * lanes);
        const Vec y = decoded(coders[2], b + v * lanes);
        values[v] = (multiplies ? x * y : x + y) / coders[0].scale;
      }
      store_codes(to + i, encoded(coders[0], values), columns - i);
    }
    to += block.row_steps[0];
    left += block.row_steps[1];
    right += block.row_steps[2];
  }
}

/// Returns, in each lane, the entry of eight that the lane's lowest three bits choose.
SENNIT_INLINE Vec one_of_eight(const float* entries, IntVec choices) {
  std::int32_t indices[lanes];
  choices &= 7;
  __builtin_memcpy(indices, &choices, sizeof(indices));
  if constexpr (lanes >= 8) return permute(load(entries), load_indices(indices));
  return Vec{entries[indices[0]], entries[indices[1]], entries[indices[2]], entries[indices[3]]};
}

inline void softmax_row(const Code* codes, int64_t count, const float* powers, float* to) {
  CodeVec tops{};
  for (int64_t i = 0; i < count; i += codes_per_vector) {
    const CodeVec next = load_codes(codes + i, count - i);
    tops = next > tops ? next : tops;
  }
  Vec widest{};
  SENNIT_UNROLL
  for (int byte = 0; byte < 4; ++byte)
    widest = at_least(widest, to_floats(reinterpret_cast<IntVec>(tops) >> 8 * byte & 0xff));
  const IntVec top = to_integers(broadcast(largest_lane(widest)));
  // Every target adds up 16 interleaved parts of 256 values, and then those parts in order.
  double total = 0;
  for (int64_t first = 0; first < count; first += 256) {
    alignas(Vec) float parts[16]{};
    for (int64_t i = first; i < count && i < first + 256; i += lanes) {
      CodeVec spare;
      const IntVec below = top - load_bytes(readable(codes + i, count - i, lanes, spare));
      const Vec power =
          in_register(one_of_eight(powers, below) * one_of_eight(powers + 16, below >> 3)) *
          one_of_eight(powers + 32, below >> 6);
      store_next(to + i, power, count - i);
      store(parts + i % 16,
            load(parts + i % 16) + in_register(lanes_below(count - i) ? power : Vec{}));
    }
    SENNIT_UNROLL
    for (int half = 8; half > 0; half /= 2) {
      SENNIT_UNROLL
      for (int i = 0; i < half; ++i) parts[i] += parts[i + half];
    }
    total += static_cast<double>(parts[0]);
  }
  const Vec factor = broadcast(static_cast<float>(1 / total));
  for (int64_t i = 0; i < count; i += lanes)
    store_next(to + i, load_next(to + i, count - i) * factor, count - i);
}

inline BitRange range_of(const float* values, int64_t count) {
  BitRange range;
  WordVec negative{};
  IntVec positive{};
  for (int64_t i = 0; i < count; i += lanes) {
    const IntVec bits = bits_of(load_next(values + i, count - i));
    negative =
        reinterpret_cast<WordVec>(bits) > negative ? reinterpret_cast<WordVec>(bits) : negative;
    positive = bits > positive ? bits : positive;
  }
  for (int lane = 0; lane < lanes; ++lane) {
    range.negative = negative[lane] > range.negative ? negative[lane] : range.negative;
    range.positive = positive[lane] > range.positive ? positive[lane] : range.positive;
  }
  return range;
}

inline void largest_codes(const WindowRow& given) {
  const WindowRow row = given;  // a copy, which the stores cannot alias
  const auto* input = reinterpret_cast<const Code*>(row.input);
  const int64_t channels = 4 * row.channels;
  const TapStretch* stretch = row.stretches;
  for (int64_t index = row.outputs.begin; index < row.outputs.end; ++index) {
    if (index == stretch->end) ++stretch;
    const int64_t origin = row.origin + stretch->origin + index * row.input_step;
    const Range taps{stretch->first_tap, stretch->end_tap};
    auto* to = reinterpret_cast<Code*>(row.output + index * row.output_step);
    for (int64_t channel = 0; channel < channels; channel += codes_per_vector) {
      CodeVec top{};
      for (int64_t i = 0; i < row.vertical.count; ++i) {
        const int64_t line = origin + row.vertical.offsets[i];
        for (int64_t j = taps.begin; j < taps.end; ++j) {
          const CodeVec codes =
              load_codes(input + (4 * (line + row.offsets[j]) + channel), channels - channel);
          top = codes > top ? codes : top;
        }
      }
      store_codes(to + channel, top, channels - channel);
    }
  }
}

inline constexpr CodeKernels code_table{quantise,    dequantise, translate,    combine,
                                        softmax_row, range_of,   largest_codes};
