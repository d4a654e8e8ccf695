// Kernel text: rounded_product.inl's product on the matrix unit. A panel of B is already in the
// order that the unit reads, and its depth is padded to whole slices of 16 words.

/// Rounded rows of A, and the slices of depth in which they have values.
struct AmxRows {
  const Word* words;
  int64_t stride;
  bool is_tall;          ///< True if the rows take two tile registers.
  std::uint32_t slices;  ///< A bit for each slice that has values.
};

/// Sums up to 32 rows by 32 columns of a panel, which is `width` wide as the sums' rows are.
/// Registers 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B.
SENNIT_INLINE void multiply_square(const AmxRows& a, const Word* b, int64_t width, bool is_wide,
                                   float* sums, PrefetchWalk& walk) {
  amx::clear<0>();
  amx::clear<1>();
  amx::clear<2>();
  amx::clear<3>();
  for (std::uint32_t slices = a.slices; slices != 0; slices &= slices - 1) {
    const int64_t word = __builtin_ctz(slices) * amx::side;
    amx::load<4>(a.words + word, a.stride);
    amx::stream<6>(b + word * width, width);
    amx::add_product<0, 4, 6>();
    if (is_wide) {
      amx::stream<7>(b + word * width + amx::side, width);
      amx::add_product<1, 4, 7>();
    }
    if (a.is_tall) {
      amx::load<5>(a.words + amx::side * a.stride + word, a.stride);
      amx::add_product<2, 5, 6>();
      if (is_wide) amx::add_product<3, 5, 7>();
    }
    for (const auto end = walk.address + walk.step; walk.address < end;
         walk.address += cache_line_bytes)
      prefetch(walk.address);
  }
  amx::store<0>(sums, width);
  if (is_wide) amx::store<1>(sums + amx::side, width);
  if (a.is_tall) amx::store<2>(sums + amx::side * width, width);
  if (a.is_tall && is_wide) amx::store<3>(sums + amx::side * (width + 1), width);
}

/// Adds the bias and the addend to a panel's sums, applies the activation, and stores them in C.
SENNIT_INLINE void finish_panel(const float* sums, int64_t width, const Product& product,
                                Range rows, int64_t column) {
  const int64_t count = product.columns - column < width ? product.columns - column : width;
  const Product copy = product;  // a copy, which the stores cannot alias
  for (int64_t r = rows.begin; r < rows.end; ++r, sums += width) {
    const float* addend = copy.addend.base;
    if (addend != nullptr) addend += copy.addend.offsets[r] + column;
    float* to = copy.c.base + copy.c.offsets[r] + column;
    for (int64_t i = 0; i < count; i += lanes) {
      const Vec bias = copy.bias != nullptr ? load(copy.bias + column + i) : Vec{};
      finish(load(sums + i) + bias, addend != nullptr ? addend + i : nullptr, to + i,
             count - i < lanes ? count - i : lanes, copy.activation);
    }
  }
}

template <class Format>
void multiply_on_amx(const Product& product) {
  constexpr int64_t height = 2 * amx::side;
  constexpr int64_t slice_depth = 2 * amx::side;
  static_assert(max_block_words < 32 * amx::side, "AmxRows has a bit for each slice");
  alignas(Vec) Word words[height * (max_block_words + amx::side) + lanes];
  alignas(Vec) float sums[height * (panel_columns + lanes)];

  // An odd number of cache lines spreads the rows over the sets of L1.
  const int64_t depth_slices = ceil_div(product.b_depth, slice_depth);
  AmxRows a{words, (depth_slices | 1) * amx::side, false, 0};
  bool has_gaps = false;  // true if runs leave gaps that round_run's own zeros do not fill
  for (const Run* run = product.runs; run != product.runs_end; ++run) {
    has_gaps = has_gaps || run->depth % slice_depth != 0;
    const int64_t end = run->depth + run->length;
    a.slices |= (1U << ceil_div(end, slice_depth)) - (1U << (run->depth / slice_depth));
  }
  if (has_gaps) {
    const int64_t used = product.rows < height ? product.rows : height;
    __builtin_memset(words, 0, to_size(used * a.stride) * sizeof(Word));
  }

  const int64_t padded_columns = round_up(product.columns, lanes);
  const int64_t odd = odd_panel_vectors(padded_columns / lanes, panel_vectors) * lanes;
  const int64_t steps = ceil_div(product.rows, height) * ceil_div(padded_columns, 2 * amx::side) *
                        __builtin_popcount(a.slices);
  // Prefetching more than 32 cache lines in a step would hold up the matrix unit's own loads.
  const int64_t lines = ceil_div(product.upcoming.words, lanes * (steps > 0 ? steps : 1));
  PrefetchWalk walk{address_of(product.upcoming.base, product.upcoming.offset),
                    static_cast<std::uintptr_t>((lines < 32 ? lines : 32) * cache_line_bytes)};

  amx::acquire();
  for (int64_t first = 0; first < product.rows; first += height) {
    const Range rows{first, product.rows - first < height ? product.rows : first + height};
    a.is_tall = rows.size() > amx::side;
    round_rows<Format>(product, rows, words, a.stride);
    for (int64_t column = 0, width = 0; column < product.columns; column += width) {
      width = column + odd == padded_columns ? odd : panel_columns;
      const Word* panel = product.b + column * product.b_step;
      for (int64_t left = 0; left < width; left += 2 * amx::side)
        multiply_square(a, panel + left, width, width - left > amx::side, sums + left, walk);
      finish_panel(sums, width, product, rows, column);
    }
  }
  amx::release();
}

template <class Format>
inline constexpr GemmKernels amx_gemm_table = bf16_table(&multiply_on_amx<Format>, 1, amx::side);
