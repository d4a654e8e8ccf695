// Kernel text: `multiply_panels` on the matrix unit, which reads the same panels. It takes 16 steps
// at once, so it may read past a panel's end, where it has zeros for the input. All bf16 weights
// are finite, so those products are zero too.

/// The steps of depth that are gathered at once, and the stride of the gathered rows. An odd number
/// of cache lines spreads those over the sets of L1.
inline constexpr int64_t amx_steps = 16 * amx::side;
inline constexpr int64_t amx_stride = amx_steps + amx::side;

/// Copies some steps of each row's runs, with zeros where no run is.
template <class Format>
SENNIT_INLINE void gather_steps(const Product& product, Range rows, Range steps, Word* to) {
  constexpr int64_t per_word = weights_per_word(Format::format);
  int64_t done = steps.begin;
  const auto bytes = static_cast<int64_t>(sizeof(Word));
  for (const Run* run = product.runs; done < steps.end; ++run) {
    const bool is_past = run == product.runs_end || run->depth / per_word >= steps.end;
    const int64_t begin = is_past                        ? steps.end
                          : run->depth / per_word > done ? run->depth / per_word
                                                         : done;
    const int64_t last = is_past ? steps.end : (run->depth + run->length) / per_word;
    const int64_t end = last < steps.end ? last : steps.end;
    if (end <= done) continue;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto* own = reinterpret_cast<Code*>(to + (row - rows.begin) * amx_stride);
      // A store may run on into the next part of the row, or into its slack.
      for (int64_t i = done; i < begin; i += lanes)
        store_codes(own + (i - steps.begin) * bytes, CodeVec{}, codes_per_vector);
      for (int64_t i = begin; i < end; i += lanes) {
        const Word* from =
            product.a.base + (product.a.offsets[row] + run->offset + i - run->depth / per_word);
        store_codes(own + (i - steps.begin) * bytes,
                    load_codes(reinterpret_cast<const Code*>(from), (end - i) * bytes),
                    codes_per_vector);
      }
    }
    done = end;
  }
}

template <class Format, int Sums, int A, int B>
SENNIT_INLINE void add_tile_product() {
  if constexpr (Format::format == WeightFormat::bf16) {
    amx::add_product<Sums, A, B>();
  } else {
    amx::add_code_product<Sums, A, B>();
  }
}

/// Adds the products of up to 32 gathered rows to 32 columns, or to 16 unless it `is_wide`. The
/// sums start from rows that are `start_stride` apart. Registers 0 to 3 hold them, 4 and 5 hold the
/// input, and 6 and 7 the weights.
template <class Format>
SENNIT_INLINE void add_square(const Word* a, bool is_tall, const Word* b, int64_t width,
                              bool is_wide, int64_t steps, const float* start, int64_t start_stride,
                              float* sums) {
  constexpr int64_t side = amx::side;
  amx::load<0>(start, start_stride);
  if (is_wide) amx::load<1>(start + side, start_stride);
  if (is_tall) amx::load<2>(start + side * start_stride, start_stride);
  if (is_tall && is_wide) amx::load<3>(start + side * (start_stride + 1), start_stride);
  for (int64_t step = 0; step < steps; step += side) {
    amx::load<4>(a + step, amx_stride);
    amx::stream<6>(b + step * width, width);
    add_tile_product<Format, 0, 4, 6>();
    if (is_wide) amx::stream<7>(b + step * width + side, width);
    if (is_wide) add_tile_product<Format, 1, 4, 7>();
    if (!is_tall) continue;
    amx::load<5>(a + side * amx_stride + step, amx_stride);
    add_tile_product<Format, 2, 5, 6>();
    if (is_wide) add_tile_product<Format, 3, 5, 7>();
  }
  amx::store<0>(sums, spill_step);
  if (is_wide) amx::store<1>(sums + side, spill_step);
  if (is_tall) amx::store<2>(sums + side * spill_step, spill_step);
  if (is_tall && is_wide) amx::store<3>(sums + side * (spill_step + 1), spill_step);
}

/// The product must be one panel wide, and C a buffer of sums with room for whole tiles of rows.
template <class Format>
void multiply_panel_on_amx(const Product& product) {
  constexpr int64_t height = 2 * amx::side;
  static_assert(max_narrow_rows % height == 0 && amx::side * 4 * amx::side <= amx_slack_words);
  // A few rows or steps would leave most of the unit idle.
  if (product.rows < amx::side / 2 || product.b_step < amx::side)
    return multiply_panels<Format>(product);
  alignas(Vec) Word words[height * amx_stride];
  const int64_t depth = round_up(product.b_step, amx::side);
  const int64_t width = product.columns;
  amx::acquire();
  for (int64_t first = 0; first < product.rows; first += height) {
    const Range rows{first, product.rows - first < height ? product.rows : first + height};
    for (int64_t top = 0; top < depth; top += amx_steps) {
      const Range steps{top, depth - top < amx_steps ? depth : top + amx_steps};
      gather_steps<Format>(product, rows, steps, words);
      for (int64_t left = 0; left < width; left += 2 * amx::side) {
        float* sums = product.c.base + first * spill_step + left;
        add_square<Format>(words, rows.size() > amx::side, product.b + top * width + left, width,
                           width - left > amx::side, steps.size(),
                           top == 0 ? product.bias + left : sums, top == 0 ? 0 : spill_step, sums);
      }
    }
  }
  amx::release();
}
