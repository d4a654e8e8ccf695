// Kernel text: products of floats by weights whose blocks each have a scale and a zero point,
//
//     sum over blocks of scale * (sum a w - zero * sum a).
//
// The codes w are unsigned, and are taken out of their words in registers.

/// Codes of `Bits` bits that meet floats. A code is masked but not shifted down, which saves an
/// instruction: its activation has been divided by the same power of two.
template <int Bits>
struct FloatBlocks : FloatWeights {
  static constexpr int parts = 32 / Bits;
  static constexpr int step_depth = parts;
  static constexpr int scratch_registers = 6;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* /*group*/,
                                   bool /*reloads*/) {
    const IntVec words = part < parts / 2 ? bits_of(load(b)) : bits_of(load(b)) >> 16;
    return to_floats(words & ((1 << Bits) - 1) << (part * Bits % 16));
  }

  /// Writes one block of a row, which has `count` values left, and then its sum.
  SENNIT_INLINE static void stage(const float* from, int64_t count, int64_t block, Word* to,
                                  float* facts) {
    Vec sums{};
    for (int64_t i = 0; i < block; i += lanes) {
      const Vec values = i < count ? load_next(from + i, count - i) : Vec{};
      const IntVec shifts = (own_numbers() + static_cast<std::int32_t>(i % 8)) * Bits & 15;
      store(to + i, values * power_of_two(-shifts));
      sums += values;
    }
    facts[0] = sum_of_lanes(sums);
  }

  SENNIT_INLINE static Vec block_total(Vec sums, Vec zeros, Vec scales, const float* facts,
                                       Vec total) {
    return multiply_add(multiply_add(zeros, broadcast(-facts[0]), sums), scales, total);
  }
};

/// Codes of 4 bits that meet activations of 8 bits, whose blocks have scales too. These sums are
/// exact, and every target gives the same bits.
template <bool Vnni>
struct ByteBlocks {
  using Sum = IntVec;
  static constexpr WeightFormat format = WeightFormat::i4;
  static constexpr int parts = 2;
  static constexpr int step_depth = 8;
  static constexpr bool is_vnni = Vnni;
  static constexpr bool has_lane_form = false;
  static constexpr int scratch_registers = 1;

  SENNIT_INLINE static Vec weights(const Word* b, int part, const Word* /*group*/,
                                   bool /*reloads*/) {
    return from_bits(bits_of(load(b)) >> 4 * part & 0x0f0f0f0f);
  }

  SENNIT_INLINE static Sum add_product(Sum sum, Vec a, Vec b) {
    if constexpr (Vnni) {
      return vnni_products(sum, b, a);
    } else {
      return add_byte_products(sum, a, b);
    }
  }

  /// Writes one block of a row, and then its sum and its scale. A NaN or an infinity makes the
  /// scale NaN. Of each eight values, those at even places come first, as the weights' parts do.
  SENNIT_INLINE static void stage(const float* from, int64_t count, int64_t block, Word* to,
                                  float* facts) {
    count = count < block ? count : block;
    IntVec tops{};
    for (int64_t i = 0; i < count; i += lanes) {
      const IntVec bits = bits_of(magnitude(load_next(from + i, count - i)));
      tops = bits > tops ? bits : tops;
    }
    SENNIT_UNROLL
    for (int bit = 0; bit < lane_bits; ++bit) {
      const IntVec other = bits_of(exchanged(from_bits(tops), bit));
      tops = other > tops ? other : tops;
    }
    const IntVec is_usual =
        tops >= 0x04000000 && tops < 0x7f800000;  // from 2^-119, so 127 / top is finite
    const Vec inverse = is_usual ? 127.0F / from_bits(tops) : Vec{};
    auto* bytes = reinterpret_cast<std::byte*>(to);
    Vec sums{};
    for (int64_t i = 0; i < block; i += lanes) {
      const IntVec codes =
          i < count ? nearest_integers(load_next(from + i, count - i) * inverse) & is_usual
                    : IntVec{};
      store_low_bytes(bytes + i, codes);
      sums += to_floats(codes);
    }
    for (int64_t i = 0; i < block; i += 8) {
      std::uint64_t eight = 0;
      __builtin_memcpy(&eight, bytes + i, 8);
      std::uint64_t swapped = (eight ^ eight >> 8U) & 0x0000ff000000ff00U;
      eight ^= swapped | swapped << 8U;
      swapped = (eight ^ eight >> 16U) & 0x00000000ffff0000U;
      eight ^= swapped | swapped << 16U;
      __builtin_memcpy(bytes + i, &eight, 8);
    }
    facts[0] = sum_of_lanes(sums);
    const Vec steps = tops < 0x7f800000 ? from_bits(tops) / 127.0F : not_numbers();
    facts[1] = steps[0];
  }

  /// The product of a whole zero point and a sum is exact, so fusing it changes nothing.
  SENNIT_INLINE static Vec block_total(IntVec sums, Vec zeros, Vec scales, const float* facts,
                                       Vec total) {
    const Vec exact = multiply_add(zeros, broadcast(-facts[0]), to_floats(sums));
    return total + in_register(exact * scales * facts[1]);
  }
};

template <class Format>
void stage_blocks(const BlockShape& shape, const float* from, Word* to) {
  const int64_t block_words = shape.block / Format::step_depth * Format::parts;
  const int64_t blocks = shape.blocks();
  float* facts = as_floats(to + blocks * block_words + BlockShape::slack_words);
  for (int64_t i = 0; i < blocks; ++i) {
    const int64_t left = shape.depth - i * shape.block;
    Format::stage(from + i * shape.block, left < shape.block ? left : shape.block, shape.block,
                  to + i * block_words, facts + 2 * i);
  }
}

/// Computes `Height` rows of one panel. Rows past the last repeat the first.
template <class Format, int Height>
void multiply_block_tile(const BlockPanel& panel, const Word* staged, int64_t rows, float* totals) {
  const BlockShape shape = panel.shape;
  const int64_t block_words = shape.block / Format::step_depth * Format::parts;
  const int64_t blocks = shape.blocks();
  const int64_t facts = blocks * block_words + BlockShape::slack_words;
  const Word* a[Height];
  SENNIT_UNROLL
  for (int r = 0; r < Height; ++r) a[r] = opaque(staged + (r < rows ? r : 0) * panel.staged_step);
  // A tall tile needs all registers for its sums, and the compiler leaves these in memory.
  Vec results[Height][panel_vectors]{};
  const Word* b = panel.weights;
  for (int64_t block = 0, k = 0; block < blocks; ++block) {
    const Word* scales = b;
    b += shape.header_rows() * panel_columns;
    typename Format::Sum sums[Height][panel_vectors]{};
    for (const int64_t end = k + block_words; k < end;
         k = opaque(k + Format::parts), b += panel_columns) {
      // A row or two wait for their weights. The headers take a share of the distance.
      SENNIT_UNROLL
      for (int64_t i = 0; i < panel_columns; i += 16) prefetch_near(b, 1024 + i);
      if constexpr (multiplies_by_lane<Format, Height, panel_vectors>()) {
        add_words<Format, panel_columns, Format::parts>(sums, a, k, b, b);
      } else {
        add_outer_product<Format>(sums, a, k, b, b);
      }
    }
    SENNIT_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      if (v * lanes % 16 == 0) prefetch_near(scales, 1024 + v * lanes);
      const Vec scale = load(scales + v * lanes);
      const Vec zero = shape.has_zeros ? load(scales + panel_columns + v * lanes)
                                       : broadcast(shape.usual_zero());
      SENNIT_UNROLL
      for (int r = 0; r < Height; ++r)
        results[r][v] = Format::block_total(sums[r][v], zero, scale,
                                            as_floats(a[r] + facts + 2 * block), results[r][v]);
    }
  }
  SENNIT_UNROLL
  for (int v = 0; v < panel_vectors; ++v) {
    const int64_t left = panel.columns - v * lanes;
    const Vec bias =
        panel.bias != nullptr && left > 0 ? load_next(panel.bias + v * lanes, left) : Vec{};
    SENNIT_UNROLL
    for (int r = 0; r < Height; ++r)
      store(totals + r * spill_step + v * lanes, results[r][v] + bias);
  }
}

template <class Format>
void multiply_blocks(const BlockPanel& panel, const Word* staged, const Product& results) {
  constexpr int tallest = registers > 16 ? 5 : 4;
  alignas(Vec) float totals[tallest * spill_step];
  for (int64_t row = 0; row < results.rows; row += tallest) {
    const int64_t rows = results.rows - row < tallest ? results.rows - row : tallest;
    const auto kernel = rows == 1 ? multiply_block_tile<Format, 1>
                                  : rows == 2 ? multiply_block_tile < Format,
               has_every_kernel ? 2 : tallest > : multiply_block_tile<Format, tallest>;
    kernel(panel, staged + row * panel.staged_step, rows, totals);
    finish_tile(totals, panel_columns, results, {row, row + rows}, panel.column);
  }
}

template <class Format>
inline constexpr BlockKernels block_table{panel_columns, Format::step_depth / Format::parts,
                                          stage_blocks<Format>, multiply_blocks<Format>};

constexpr const BlockKernels* block_table_for(BlockArithmetic arithmetic) {
  if (arithmetic == BlockArithmetic::floats_by_4_bits) return &block_table<FloatBlocks<4>>;
  if (arithmetic == BlockArithmetic::floats_by_8_bits) return &block_table<FloatBlocks<8>>;
  if (may_have_vnni && arithmetic == BlockArithmetic::vnni_by_4_bits)
    return &block_table<ByteBlocks<may_have_vnni>>;
  if (arithmetic == BlockArithmetic::sdot_by_4_bits)
    return &block_table<WithSdot<ByteBlocks<false>>>;
  return &block_table<ByteBlocks<false>>;
}
