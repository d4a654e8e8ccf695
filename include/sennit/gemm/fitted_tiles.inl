// Kernel text: covers a product of fitted panels with the micro-kernel's tiles.

/// The kernels for panels of one width, by the number of rows less one.
struct HeightKernels {
  int64_t tallest;
  TileKernel by_height[narrow_tile_rows];
};

constexpr int compiled_height(int rows, int vectors) {
  const bool compiled = has_every_kernel || (rows <= 2 && vectors == panel_vectors);
  return compiled && rows <= tile_rows ? kernel_height(rows, vectors, panel_vectors)
                                       : tallest_tile(vectors, panel_vectors);
}

template <class Format, int Vectors, int... Rows>
inline constexpr HeightKernels height_kernels{
    tallest_tile(Vectors, panel_vectors),
    {&multiply_tiles<Format, Panels::fitted, compiled_height(Rows, Vectors), Vectors>...}};

template <class Format, int... Index>
inline constexpr HeightKernels kernels_by_width[] = {
    height_kernels<Format, Index + 1, 1, 2, 3, 4, 5, 6, 7, 8>...};

template <class Format, int... Index>
constexpr const HeightKernels* make_kernels(std::integer_sequence<int, Index...> /*widths*/) {
  return kernels_by_width<Format, Index...>;
}

template <class Format>
inline constexpr const HeightKernels* tile_kernels =
    make_kernels<Format>(std::make_integer_sequence<int, panel_vectors + 1>{});

/// Multiplies all rows by the panels in `columns`, which are `vectors` wide.
[[gnu::noinline]] inline void multiply_columns(const HeightKernels* by_width,
                                               const Product& product, Range columns,
                                               int64_t vectors, PrefetchWalk& walk) {
  const HeightKernels& kernels = by_width[vectors - 1];
  const int64_t tallest = kernels.tallest;
  const int64_t tiles = ceil_div(product.rows, tallest);
  // Only the usual width has a kernel for each height.
  const RowTiles rows =
      vectors == panel_vectors || tiles == 1
          ? RowTiles::even(product.rows, tiles)
          : RowTiles{tallest, product.rows / tallest * tallest, product.rows % tallest};
  rows.multiply(kernels.by_height, product, columns, walk);
}

/// Spreads the fetching of the product's upcoming memory over its steps.
SENNIT_INLINE PrefetchWalk walk_for(const Product& product, int64_t depth_words) {
  const int64_t vectors = ceil_div(product.columns, lanes);
  const int64_t last_vectors = odd_panel_vectors(vectors, panel_vectors);
  const int64_t panels = (vectors - last_vectors) / panel_vectors + (last_vectors > 0 ? 1 : 0);
  const int64_t steps = ceil_div(product.rows, tile_rows) * panels * depth_words;
  const int64_t step = ceil_div(product.upcoming.words * int64_t{sizeof(Word)}, steps);
  return {address_of(product.upcoming.base, product.upcoming.offset),
          static_cast<std::uintptr_t>(step < cache_line_bytes ? step : cache_line_bytes)};
}
