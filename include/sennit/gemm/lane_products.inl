// Kernel text: the micro-kernel's steps on a target that multiplies by one lane of a vector, which
// is NEON. One load of a row of A then serves four words of depth. Tiles and packed weights are
// those of the other targets, and each sum of floats is added up in the same order.

template <int Index>
struct Lane;

/// Returns the registers that are left when `rows` rows of A, one vector of weights and a tile's
/// `sums` are held.
template <class Format>
constexpr int free_registers(int sums, int rows) {
  return registers - sums - rows - 1 - Format::scratch_registers;
}

/// The rows of A that are held at once. The tallest tiles may have to take them in two halves.
template <class Format, int Height, int Vectors>
inline constexpr int held_rows =
    Height == narrow_tile_rows && free_registers<Format>(Height * Vectors, Height) < 0 ? Height / 2
                                                                                       : Height;

/// True if a tile of this size is computed by `add_steps_by_lane`.
template <class Format, int Height, int Vectors>
constexpr bool multiplies_by_lane() {
  if constexpr (target_isa == Isa::neon) {
    return Format::has_lane_form &&
           free_registers<Format>(Height * Vectors, held_rows<Format, Height, Vectors>) >= 0;
  } else {
    return false;
  }
}

/// True if a tile takes its rows in pairs, for i8mm's product of matrices. Its operands must be
/// interleaved first, which fewer than four rows do not repay.
template <class Format, int Height, int Vectors>
constexpr bool multiplies_by_pairs() {
  if constexpr (multiplies_by_lane<Format, Height, Vectors>()) {
    return Format::is_vnni && Format::parts == 1 && Height >= 4 && Height % 2 == 0 &&
           Height * Vectors > 4;
  } else {
    return false;
  }
}

/// Loads the weights of vector `v` that meet word `word` of A. Rows of B are `Width` words apart.
template <class Format, int64_t Width, int Height>
SENNIT_INLINE Vec lane_weights(const Word* b, const Word* group, int word, int v) {
  const int part = word % Format::parts;
  // In a tall tile no register is free to keep what an earlier word has loaded.
  if (Height > 2 && part > 0) b = opaque(b);
  if (Height > 2 && word > 0 && Format::format == WeightFormat::i4) asm volatile("" : "+r"(group));
  return Format::weights(b + word / Format::parts * Width + v * lanes, part, group + v * lanes,
                         false);
}

/// The operands of `add_lanes`.
template <int Held>
struct LaneOperands {
  const Word* const* a;  ///< The first of the rows that are held.
  int64_t k;
  const Word* b;
  const Word* group;
  Vec rows[Held];
  /// The next weights, if there is a register to load them early. That keeps a core that runs in
  /// order from waiting for each load.
  Vec ahead;
};

/// Adds the products of A's words from `Index` up to `Words`, to the sums from row `top` on.
template <class Format, int64_t Width, int Words, int Index, int Height, int Vectors, int Held>
SENNIT_INLINE void add_lanes(typename Format::Sum (&sums)[Height][Vectors], int top,
                             LaneOperands<Held>& at) {
  constexpr bool loads_early = free_registers<Format>(Height * Vectors, Held) > 0;
  if constexpr (Index % lanes == 0) {
    SENNIT_UNROLL
    for (int r = 0; r < Held; ++r)
      at.rows[r] = load_words(at.a[r] + at.k + Index, Words < lanes ? Words : lanes);
  }
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const int next = Index * Vectors + v + 1;
    const Vec weights = loads_early && next > 1
                            ? at.ahead
                            : lane_weights<Format, Width, Height>(at.b, at.group, Index, v);
    if (loads_early && next < Words * Vectors)
      at.ahead =
          lane_weights<Format, Width, Height>(at.b, at.group, next / Vectors, next % Vectors);
    SENNIT_UNROLL
    for (int r = 0; r < Held; ++r)
      sums[top + r][v] =
          Format::add_product(sums[top + r][v], Lane<Index % lanes>{at.rows[r]}, weights);
  }
  if constexpr (Index + 1 < Words) add_lanes<Format, Width, Words, Index + 1>(sums, top, at);
}

/// Turns the sums of each two rows into 2 x 2 matrices, or turns those back.
template <class Sum, int Height, int Vectors>
SENNIT_INLINE void pair_rows(Sum (&sums)[Height][Vectors]) {
  SENNIT_UNROLL
  for (int i = 0; i < Height / 2 * Vectors; ++i) {
    Sum& upper = sums[i / Vectors * 2][i % Vectors];
    Sum& lower = sums[i / Vectors * 2 + 1][i % Vectors];
    const Sum left = zip_halves(upper, lower, 0);
    lower = zip_halves(upper, lower, 1);
    upper = left;
  }
}

/// Adds one or two words of depth to sums that `pair_rows` has paired.
template <class Format, int64_t Width, int Words, int Height, int Vectors>
SENNIT_INLINE void add_pairs(IntVec (&sums)[Height][Vectors], const Word* const (&a)[Height],
                             int64_t k, const Word* b) {
  Vec rows[Height / 2];
  SENNIT_UNROLL
  for (int i = 0; i < Height / 2; ++i)
    rows[i] = zip_halves(load_words(a[2 * i] + k, Words), load_words(a[2 * i + 1] + k, Words), 0);
  SENNIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    // A lone word's weights are given twice, and the second time they meet zeros.
    const auto first = Format::weights(b + v * lanes, 0, b, false);
    const auto second = Format::weights(b + (Words - 1) * Width + v * lanes, 0, b, false);
    const Vec columns[2]{zip_words(first, second, 0), zip_words(first, second, 1)};
    SENNIT_UNROLL
    for (int r = 0; r < Height; ++r)
      sums[r][v] = add_matrix_product(sums[r][v], rows[r / 2], columns[r % 2]);
  }
}

/// `add_outer_product` for `Words` words of A, from word `k` on.
template <class Format, int64_t Width, int Words, int Height, int Vectors>
SENNIT_INLINE void add_words(typename Format::Sum (&sums)[Height][Vectors],
                             const Word* const (&a)[Height], int64_t k, const Word* b,
                             const Word* group) {
  if constexpr (multiplies_by_pairs<Format, Height, Vectors>()) {
    add_pairs<Format, Width, Words>(sums, a, k, b);
  } else {
    constexpr int held = held_rows<Format, Height, Vectors>;
    SENNIT_UNROLL
    for (int top = 0; top < Height; top += held) {
      LaneOperands<held> operands{a + top, k, top > 0 ? opaque(b) : b, group, {}, {}};
      add_lanes<Format, Width, Words, 0>(sums, top, operands);
    }
  }
}

/// `add_words` in a panel, with a prefetch for each step of depth.
template <class Format, int64_t Width, int Words, int Height, int Vectors>
SENNIT_INLINE void add_steps(typename Format::Sum (&sums)[Height][Vectors],
                             const Word* const (&a)[Height], int64_t k, const Word* b,
                             const Word* panel, PrefetchWalk& walk) {
  const Word* group = Format::format == WeightFormat::i4 ? group_row(panel, k, Width) : b;
  add_words<Format, Width, Words>(sums, a, k, b, group);
  SENNIT_UNROLL
  for (int step = 0; step < (Height > 2 ? Words / Format::parts : 0); ++step) {
    prefetch(walk.address);
    walk.address = opaque(walk.address + walk.step);
  }
}

/// Adds the outer products of the rows of B from `b` to `end`, in their order. The rows of A start
/// at word `k`, and their steps of depth are `a_step` words apart.
template <class Format, int64_t Width, int Height, int Vectors>
SENNIT_INLINE void add_steps_by_lane(typename Format::Sum (&sums)[Height][Vectors],
                                     const Word* const (&a)[Height], int64_t k, int64_t a_step,
                                     const Word* b, const Word* end, const Word* panel,
                                     PrefetchWalk& walk) {
  constexpr int words = multiplies_by_pairs<Format, Height, Vectors>() ? 2 : 4;
  constexpr int64_t stride = words / Format::parts * Width;
  if (a_step == Format::parts) {
    for (const Word* last = end - (end - b) % stride; b != last; b += stride, k += words)
      add_steps<Format, Width, words>(sums, a, k, b, panel, walk);
  }
  for (; b != end; b += Width, k += a_step)
    add_steps<Format, Width, Format::parts>(sums, a, k, b, panel, walk);
}
