// Kernel text: rounded_product.inl's product on the matrix unit. A panel of B is already in the
// order that the unit reads, and its depth is padded to whole slices of 16 words.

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
      const AmxPanel panel{product.b + column * product.b_step, width};
      for (int64_t left = 0; left < width; left += 2 * amx::side)
        multiply_square(a, panel, left, sums, walk);
      finish_panel(sums, width, product, rows, column);
    }
  }
  amx::release();
}

template <class Format>
inline constexpr GemmKernels amx_gemm_table = bf16_table(&multiply_on_amx<Format>, 1, amx::side);
