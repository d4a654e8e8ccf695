// Kernel text: a product of float rows and bf16 weights. A few rows at a time are rounded into L1,
// each value at its own depth, and the micro-kernel takes their pairs as it takes floats. So no
// plan needs a second copy of its input, or knows that the rows were rounded.

/// Writes `count` values as bf16, and then up to a vector of zeros.
template <class Format>
SENNIT_INLINE void round_run(const float* from, int64_t count, std::uint16_t* to) {
  for (; count >= 2 * lanes; count -= 2 * lanes, from += 2 * lanes, to += 2 * lanes) {
    const Vec pairs = to_bf16(load(from), load(from + lanes));
    __builtin_memcpy(to, &pairs, sizeof(pairs));
  }
  if (count == 0) return;
  const Vec pairs = count > lanes
                        ? to_bf16(load(from), load(from + lanes, first_lanes(count - lanes)))
                        : to_bf16(load(from, first_lanes(count)), Vec{});
  __builtin_memcpy(to, &pairs, sizeof(pairs));
}

/// Rounds some rows of A into `words`, `stride` apart.
template <class Format>
SENNIT_INLINE void round_rows(const Product& product, Range rows, Word* words, int64_t stride) {
  for (int64_t r = rows.begin; r < rows.end; ++r, words += stride) {
    const float* from = as_floats(product.a.base + product.a.offsets[r]);
    auto* to = reinterpret_cast<std::uint16_t*>(words);
    for (const Run* run = product.runs; run != product.runs_end; ++run)
      round_run<Format>(from + run->offset, run->length, to + run->depth);
  }
}

template <class Format>
void multiply_rounded(const Product& product) {
  constexpr int64_t most_rows = 48;
  constexpr int64_t most_words = 16 * max_block_words;
  alignas(Vec) Word words[most_words + lanes];
  int64_t offsets[most_rows];

  // Runs whose words touch become one. A word that is only half covered needs a zero.
  Run runs[max_block_words / 2 + 1];
  Run* runs_end = runs;
  bool has_halves = false;
  std::int32_t end = 0;
  for (const Run* run = product.runs; run != product.runs_end; ++run) {
    has_halves = has_halves || (run->depth != end && (run->depth | end) % 2 != 0);
    if (runs_end == runs || run->depth / 2 > (end + 1) / 2)
      *runs_end++ = {run->depth / 2, run->depth / 2 * 2, 0};
    end = run->depth + run->length;
    runs_end[-1].length = end - runs_end[-1].depth;
  }
  has_halves = has_halves || end % 2 != 0;

  const int64_t depth_words = ceil_div(product.b_depth, 2);
  const int64_t row_words = round_up(depth_words, lanes);
  const int64_t vectors = ceil_div(product.columns, lanes);
  const int64_t height =
      tallest_tile(vectors > panel_vectors + 1 ? panel_vectors : vectors, panel_vectors);
  const int64_t fitting = most_words / row_words < most_rows ? most_words / row_words : most_rows;
  const int64_t share = even_part(product.rows, fitting - fitting % height);
  const int64_t size = height == tile_rows ? share : round_up(share, height);
  for (int64_t r = 0; r < size; ++r) offsets[r] = r * row_words;
  if (has_halves) __builtin_memset(words, 0, to_size(size * row_words) * sizeof(Word));

  Product part = product;
  part.a = {words, offsets};
  part.runs = runs;
  part.runs_end = runs_end;
  PrefetchWalk walk = walk_for(product, depth_words);
  for (int64_t first = 0; first < product.rows; first += size) {
    part.rows = product.rows - first < size ? product.rows - first : size;
    part.c.offsets = product.c.offsets + first;
    if (product.addend.base != nullptr) part.addend.offsets = product.addend.offsets + first;
    round_rows<Format>(product, {first, first + part.rows}, words, row_words);
    multiply_words(tile_kernels<Format>, part, walk);
  }
}

template <class Format, bool Fast>
inline constexpr GemmKernels rounded_gemm_table =
    bf16_table(&multiply_rounded<Format>, Fast ? 0.5 : 1, 1);
