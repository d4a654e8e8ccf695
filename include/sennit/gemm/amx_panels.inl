// Kernel text: a product of uniform panels in bf16, on the matrix unit. The panels are packed as
// for the vector kernel, so their depth is not padded to the unit's slices.

/// Copies `count` words to `to`, and pads them with zeros to `padded`.
SENNIT_INLINE void copy_padded(const Word* from, int64_t count, Word* to, int64_t padded) {
  __builtin_memcpy(to, from, to_size(count) * sizeof(Word));
  __builtin_memset(to + count, 0, to_size(padded - count) * sizeof(Word));
}

template <class Format>
void multiply_uniform_on_amx(const Product& product) {
  constexpr int64_t height = 2 * amx::side;
  constexpr int64_t width = uniform_panel_columns;
  const int64_t steps = ceil_div(product.b_depth, 2);
  // A shallow product does not repay configuring the unit. The choice must not depend on the rows
  // or the columns, since any split of those gives the same bits.
  if (steps < 2 * amx::side || product.a_step != 1) return multiply_uniform<Format>(product);

  alignas(Vec) Word words[height * (max_block_words + amx::side)];
  alignas(Vec) Word last_slice[amx::side * width];
  alignas(Vec) float sums[height * width];
  const int64_t slices = ceil_div(steps, amx::side);
  const int64_t whole_steps = steps / amx::side * amx::side;
  AmxRows a{words, (slices | 1) * amx::side, false, (1U << slices) - 1};
  PrefetchWalk none{};  // the panels are one stream, which the hardware's prefetcher follows

  amx::acquire();
  for (int64_t first = 0; first < product.rows; first += height) {
    const Range rows{first, product.rows - first < height ? product.rows : first + height};
    a.is_tall = rows.size() > amx::side;
    for (int64_t r = 0; r < rows.size(); ++r)
      copy_padded(product.a.base + product.a.offsets[first + r], steps, words + r * a.stride,
                  a.stride);
    for (int64_t column = 0; column < product.columns; column += width) {
      const AmxPanel panel{product.b + column * product.b_step, width, last_slice, whole_steps};
      if (whole_steps < steps) {
        copy_padded(panel.words + whole_steps * width, (steps - whole_steps) * width, last_slice,
                    amx::side * width);
      }
      for (int64_t left = 0; left < width; left += 2 * amx::side)
        multiply_square(a, panel, left, sums, none);
      finish_panel(sums, width, product, rows, column);
    }
  }
  amx::release();
}

template <class Format>
constexpr GemmKernels on_matrix_unit() {
  GemmKernels table = panel_table<Format>;
  table.multiply = &multiply_uniform_on_amx<Format>;
  return table;
}

template <class Format>
inline constexpr GemmKernels amx_panel_table = on_matrix_unit<Format>();
