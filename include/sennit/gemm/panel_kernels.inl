// Kernel text: covers a product of uniform panels with the micro-kernel's tiles, and makes the
// table of each format.

#include <sennit/gemm/formats.inl>

/// The most rows in a tile. Integer products need extra registers, so with 16 registers their tiles
/// are shorter. NEON holds a vector for each row too, and has none to spare for 4-bit weights.
template <class Format>
inline constexpr int tallest_panel_tile =
    registers < 32 && is_integer(Format::format)                    ? 4
    : target_isa == Isa::neon && Format::format == WeightFormat::i4 ? 5
                                                                    : tile_rows;

/// Returns the kernel for tiles of `Rows` rows. With 16 registers a tall tile takes half a panel.
template <class Format, int Rows>
constexpr TileKernel uniform_kernel() {
  constexpr int height = Rows < tallest_panel_tile<Format> ? Rows : tallest_panel_tile<Format>;
  constexpr bool whole = registers >= 32 || height <= (is_integer(Format::format) ? 1 : 2);
  return &multiply_tiles<Format, Panels::uniform, height, vectors_per_panel / (whole ? 1 : 2)>;
}

/// Takes all rows through one panel after the other, and prefetches the next panel meanwhile.
template <class Format>
void multiply_uniform(const Product& product) {
  static constexpr TileKernel by_height[] = {
      uniform_kernel<Format, 1>(), uniform_kernel<Format, 2>(), uniform_kernel<Format, 3>(),
      uniform_kernel<Format, 4>(), uniform_kernel<Format, 5>(), uniform_kernel<Format, 6>()};
  if (product.rows <= 2) {
    // So few rows read B as one stream, which the hardware's prefetcher follows.
    PrefetchWalk none{};
    return by_height[product.rows - 1](
        product, {{0, product.rows}, product.rows, {0, product.columns}}, none);
  }
  const int64_t tiles = ceil_div(product.rows, tallest_panel_tile<Format>);
  const RowTiles rows = RowTiles::even(product.rows, tiles);
  constexpr int64_t row_bytes = uniform_panel_columns / (registers >= 32 ? 1 : 2) * sizeof(Word);
  const int64_t step =
      tiles * cache_line_bytes <= row_bytes ? cache_line_bytes : ceil_div(row_bytes, tiles);

  for (int64_t column = 0; column < product.columns; column += uniform_panel_columns) {
    const int64_t next = column + uniform_panel_columns;
    const bool last = next >= product.columns;
    PrefetchWalk walk{last ? address_of(product.upcoming.base, product.upcoming.offset)
                           : address_of(product.b, next * product.b_step),
                      static_cast<std::uintptr_t>(step)};
    rows.multiply(by_height, product, {column, last ? product.columns : next}, walk);
  }
}

/// Loads the next vector of a row that has `left` values left. Lanes past the row's end are zero.
SENNIT_INLINE Vec load_some(const float* from, int64_t left) {
  if (left <= 0) return Vec{};  // a partial load takes at least one lane
  return left >= lanes ? load(from) : load(from, first_lanes(left));
}

template <class Format>
void stage_words(const Staging& given) {
  constexpr int64_t per_word = weights_per_word(Format::format);
  const Staging staging = given;
  for (int64_t row = 0; row < staging.rows; row += per_word) {
    const float* from = staging.from + row * staging.row_step;
    Word* group = staging.to + row / per_word * staging.group_columns;
    const bool has_pair = per_word == 2 && row + 1 < staging.rows;
    for (int64_t column = 0; column < staging.columns; group += staging.group_step) {
      for (int64_t i = 0; i < staging.group_columns; i += lanes, column += lanes) {
        const int64_t left = staging.columns - column;
        prefetch(from, 8 * staging.row_step + column);
        const Vec first = load_some(from + column, left);
        Vec second{};
        if (has_pair) {
          prefetch(from, 9 * staging.row_step + column);
          second = load_some(from + staging.row_step + column, left);
        }
        store(group + i, Format::words_of(first, second));
        if (staging.sums != nullptr)
          store(staging.sums + column, load(staging.sums + column) + first + second);
      }
    }
  }
}

template <class Format>
constexpr auto staging_kernel() -> void (*)(const Staging&) {
  if constexpr (can_stage<Format>) {
    return &stage_words<Format>;
  } else {
    return nullptr;
  }
}

template <class Format>
inline constexpr GemmKernels panel_table{.isa = target_isa,
                                         .lanes = lanes,
                                         .masks_are_free = masks_are_free,
                                         .panels = Panels::uniform,
                                         .panel_columns = uniform_panel_columns,
                                         .format = Format::format,
                                         .per_word = weights_per_word(Format::format),
                                         .a_words = Format::parts,
                                         .activation_zero = Format::activation_zero,
                                         .multiply = &multiply_uniform<Format>,
                                         .finish_row = &finish_row,
                                         .convert = &Format::convert,
                                         .stage = staging_kernel<Format>()};

#ifdef __x86_64__
#include <sennit/gemm/amx_panels.inl>
#endif

template <WeightFormat Format>
const GemmKernels& choose_panel_kernels(const Extensions& cpu) {
  if constexpr (Format == WeightFormat::f32) {
    return panel_table<F32Weights>;
  } else if constexpr (Format == WeightFormat::f16) {
    return panel_table<F16Weights>;
  } else if constexpr (Format == WeightFormat::bf16) {
    if constexpr (may_have_bf16) {
#ifdef __x86_64__
      if (cpu.bf16(target_isa) && cpu.amx_bf16 && amx::is_permitted())
        return amx_panel_table<DottedBf16Weights>;
#endif
      if (cpu.bf16(target_isa)) return panel_table<DottedBf16Weights>;
    }
    return panel_table<WidenedBf16Weights>;
  } else {
    if constexpr (may_have_vnni) {
      if (cpu.vnni(target_isa)) return panel_table<IntegerWeights<Format, true>>;
    }
    if constexpr (target_isa == Isa::neon) {
      if (cpu.sdot(target_isa)) return panel_table<WithSdot<IntegerWeights<Format, false>>>;
    }
    return panel_table<IntegerWeights<Format, false>>;
  }
}
