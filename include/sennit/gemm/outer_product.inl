// Kernel text: the one micro-kernel's step, an outer product added to a tile of sums in registers.

/// A cursor that prefetches memory that is needed next, one small step per step of the kernel. The
/// hardware's prefetcher is idle while a block is reused from the cache, and memory would be idle
/// with it.
struct PrefetchWalk {
  std::uintptr_t address;
  std::uintptr_t step;
};

SENNIT_INLINE Vec load(const Word* from) { return load(as_floats(from)); }
SENNIT_INLINE void store(Word* to, Vec words) { store(as_floats(to), words); }

/// How the kernel multiplies one format of weights. Both operands come as 32-bit words, which hold
/// a float or several narrower numbers. formats.inl has the others.
struct FloatWeights {
  using Sum = Vec;
  static constexpr WeightFormat format = WeightFormat::f32;
  /// The words of A that meet one word of B.
  static constexpr int parts = 1;
  /// True if `add_product` is `vnni_products`.
  static constexpr bool is_vnni = false;
  /// True if `add_product` also takes one lane of a vector for `a`, on a target that has those.
  static constexpr bool has_lane_form = true;
  /// The registers that such a product needs beside its operands, for constants and conversions.
  static constexpr int scratch_registers = 0;

  /// Loads one part of a vector of B. `group` points to these columns' multipliers, which only
  /// 4-bit weights have. `reloads` says that no register is free to keep them from the part before.
  SENNIT_INLINE static Vec weights(const Word* b, int /*part*/, const Word* /*group*/,
                                   bool /*reloads*/) {
    return load(b);
  }
  SENNIT_INLINE static Sum add_product(Sum sum, auto a, Vec b) { return multiply_add(a, b, sum); }
};

/// The format in which each word of both operands holds two steps of depth in bf16.
struct Bf16Pairs : FloatWeights {
  static constexpr WeightFormat format = WeightFormat::bf16;
  static constexpr bool has_lane_form = false;

  SENNIT_INLINE static Sum add_product(Sum sum, Vec a, Vec b) { return bf16_products(sum, a, b); }
};

/// A format of signed bytes, multiplied by Arm's `sdot`.
template <class Format>
struct SdotBytes : Format {
  static constexpr bool has_lane_form = true;

  SENNIT_INLINE static IntVec add_product(IntVec sum, auto a, Vec b) {
    return sdot_products(sum, a, b);
  }
};

/// `SdotBytes`, or the format as it is on a target that can have no `sdot`.
template <class Format>
using WithSdot = std::conditional_t<target_isa == Isa::neon, SdotBytes<Format>, Format>;

/// Returns the row of a panel of 4-bit weights that has the multipliers for word `k` of A.
SENNIT_INLINE const Word* group_row(const Word* panel, int64_t k, int64_t width) {
  return panel + (2 + (k >> 4)) * width;  // 16 words of A to a group
}

/// True if both operands have the same format of words, so that one kernel stages either.
template <class Format>
inline constexpr bool can_stage = Format::parts == 1 && !is_integer(Format::format);

/// `sums[r] += a[r][k] * b` for one row of B.
template <class Format, int Height, int Vectors>
SENNIT_INLINE void add_outer_product(typename Format::Sum (&sums)[Height][Vectors],
                                     const Word* const (&a)[Height], int64_t k, const Word* b,
                                     const Word* group) {
  SENNIT_UNROLL
  for (int part = 0; part < Format::parts; ++part) {
    if (part > 0 && Height > 2) b = opaque(b);  // no register is free to keep the words
    Vec weights[Vectors];
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      weights[v] =
          Format::weights(b + v * lanes, part, group + v * lanes,
                          part > 0 && (registers < 32 || target_isa == Isa::neon) && Height > 3);
      // With registers to spare, GCC would still load the weights again for each of a few rows.
      if (Height == 2 || Height == 3) weights[v] = in_register(weights[v]);
    }
    SENNIT_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vec value = broadcast(as_floats(a[r])[k + part]);
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Format::add_product(sums[r][v], value, weights[v]);
      }
    }
    if constexpr (Height > 2 && Height < tile_rows && Format::parts == 1 &&
                  Format::format != WeightFormat::f32) {
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) keep_register(weights[v]);
    }
  }
}
