// Kernel text: the micro-kernel, for every format of weights and both kinds of panel. A tile starts
// its sums, adds the products of each run, and goes through the epilogue.

#include <sennit/gemm/lane_products.inl>

/// The vectors across a fitted panel. Six rows of that many sums, one row of B and one value of A
/// fill the register file.
inline constexpr int panel_vectors = registers / 8;
inline constexpr int64_t panel_columns = panel_vectors * lanes;
inline constexpr int64_t uniform_panel_columns = vectors_per_panel * lanes;

/// The columns of the widest tile, and so the row stride of a tile that is spilled to memory.
inline constexpr int64_t spill_step = 5 * lanes;
inline constexpr int64_t spill_offsets[narrow_tile_rows] = {0,
                                                            spill_step,
                                                            2 * spill_step,
                                                            3 * spill_step,
                                                            4 * spill_step,
                                                            5 * spill_step,
                                                            6 * spill_step,
                                                            7 * spill_step};
alignas(Vec) inline constexpr float no_bias[spill_step] = {};

/// Tiles of equal height, one below the other, by panels of equal width.
struct TileGrid {
  Range rows;
  int64_t height;
  Range columns;
};

/// A vector of integers whose arithmetic wraps around.
using WordVec = std::uint32_t __attribute__((vector_size(sizeof(Vec))));

SENNIT_INLINE void add_sums(Vec& sums, Vec more) { sums += more; }
SENNIT_INLINE void add_sums(IntVec& sums, IntVec more) {
  sums =
      reinterpret_cast<IntVec>(reinterpret_cast<WordVec>(sums) + reinterpret_cast<WordVec>(more));
}

/// Adds the outer products of one run to a tile of a fitted panel.
template <class Format, int Height, int Vectors>
SENNIT_INLINE void add_fitted_run(typename Format::Sum (&sums)[Height][Vectors],
                                  const Word* const (&a)[Height], const Run& run, const Word* panel,
                                  PrefetchWalk& walk) {
  constexpr int64_t width = Vectors * lanes;
  constexpr int shift = weights_per_word(Format::format) / 2;
  const Word* b = panel + (run.depth >> shift) * width;
  int64_t k = run.offset;
  constexpr int64_t step = Format::parts;
  const int64_t end = k + ((run.length + shift) >> shift) * step;
  if constexpr (Height * Vectors <= 4) {
    // Four sums or fewer would wait on each other, so every other k goes to a second set.
    typename Format::Sum odd[Height][Vectors] = {};
    for (; k + step < end; k += 2 * step, b += 2 * width) {
      // A row or two wait for their weights, which stream 5% faster with this help (Zen 5).
      SENNIT_UNROLL
      for (int64_t i = 0; Vectors == panel_vectors && i < 2 * width; i += 16)
        prefetch_near(b, 2048 + i);
      add_outer_product<Format>(sums, a, k, b, b);
      add_outer_product<Format>(odd, a, k + step, b + width, b);
    }
    if (k < end) add_outer_product<Format>(sums, a, k, b, b);
    SENNIT_UNROLL
    for (int i = 0; i < Height * Vectors; ++i)
      add_sums(sums[i / Vectors][i % Vectors], odd[i / Vectors][i % Vectors]);
  } else if constexpr (multiplies_by_lane<Format, Height, Vectors>()) {
    add_steps_by_lane<Format, width>(sums, a, k, step, b, b + (end - k) / step * width, panel,
                                     walk);
  } else if (Vectors == 1 && (end - k <= 16 || walk.step == 0)) {
    // A tile this narrow is bound by its loads, of which a prefetch is one. The hardware's own
    // keeps up with runs as short as a cache line (Zen 4).
    do {
      add_outer_product<Format>(sums, a, k, b, b);
      b += width;
      k += step;
    } while (k != end);
  } else {
    do {
      add_outer_product<Format>(sums, a, k, b, b);
      prefetch(walk.address);
      walk.address += walk.step;
      b += width;
      k += step;
    } while (k != end);
  }
}

/// Adds the outer products of the whole block to a tile of a uniform panel, strictly in their
/// order.
template <class Format, int Height, int Vectors>
SENNIT_INLINE void add_uniform_block(typename Format::Sum (&sums)[Height][Vectors],
                                     const Word* const (&a)[Height], const Word* panel,
                                     const Product& product, PrefetchWalk& walk) {
  constexpr int64_t width = uniform_panel_columns;
  constexpr auto per_word = to_size(weights_per_word(Format::format));
  const Word* b = panel + header_rows(Format::format, product.b_depth) * width;
  const Word* end = b + (to_size(product.b_depth) + per_word - 1) / per_word * width;
  const int64_t a_step = can_stage<Format> ? product.a_step : Format::parts;
  if constexpr (multiplies_by_lane<Format, Height, Vectors>()) {
    add_steps_by_lane<Format, width>(sums, a, 0, a_step, b, end, panel, walk);
  } else {
    for (int64_t k = 0; b != end;
         b += width, k = opaque(k + a_step)) {  // or GCC gives each row a pointer to step
      const Word* group = b;
      if constexpr (Format::format == WeightFormat::i4) group = group_row(panel, k, width);
      add_outer_product<Format>(sums, a, k, b, group);
      if constexpr (Height > 2) {
        prefetch(walk.address);
        walk.address += walk.step;
      }
    }
  }
}

/// `finish_tile` with no addend. The function's constants stay in registers.
template <Function F>
SENNIT_INLINE void activate_tile(const float* sums, int64_t count, const Rows<float> c, Range rows,
                                 float alpha = 0, float beta = 0) {
  for (int64_t r = rows.begin; r < rows.end; ++r, sums += spill_step) {
    float* to = c.base + c.offsets[r];
    for (int64_t i = 0; i < count; i += lanes) {
      const Vec value = activated<F>(load(sums + i), alpha, beta);
      count - i >= lanes ? store(to + i, value) : store_first(to + i, value, count - i);
    }
  }
}

/// Runs the epilogue of a tile `width` wide that has been spilled to `sums`.
[[gnu::noinline]] inline void finish_tile(const float* sums, int64_t width, const Product& product,
                                          Range rows, int64_t column) {
  const int64_t count = product.columns - column < width ? product.columns - column : width;
  const ActivationRule activation = product.activation;  // a copy, which the stores cannot alias
  if (has_every_kernel && product.addend.base == nullptr) {
    const Rows<float> c{product.c.base + column, product.c.offsets};
    if (activation.kind == ActivationRule::Kind::gelu)
      return activate_tile<Function::gelu>(sums, count, c, rows);
    if (activation.kind == ActivationRule::Kind::silu)
      return activate_tile<Function::silu>(sums, count, c, rows);
    if (activation.kind == ActivationRule::Kind::hard_swish) {
      return activate_tile<Function::hard_swish>(sums, count, c, rows, ActivationRule::swish_slope,
                                                 ActivationRule::swish_offset);
    }
  }
  for (int64_t r = rows.begin; r < rows.end; ++r, sums += spill_step) {
    const float* addend = product.addend.base;
    if (addend != nullptr) addend += product.addend.offsets[r] + column;
    finish_values(sums, addend, product.c.base + product.c.offsets[r] + column, count, activation);
  }
}

/// The parts of the epilogue that one kernel does in registers. A tile that needs any other is
/// spilled to `finish_tile`. Each part costs compile time, so the kernels of rare heights have
/// none.
struct Fusion {
  bool addend;
  bool clamp;
  bool partial_vector;
};

template <Panels Kind, int Height, int Vectors>
constexpr Fusion fusion_of() {
  if (Kind == Panels::uniform) return {true, false, false};
  const bool usual =
      Height >= tallest_tile(Vectors, panel_vectors) - (Vectors == panel_vectors ? 1 : 0);
  return {usual, usual, masks_are_free || (has_every_kernel && usual && Vectors == 1)};
}

/// Runs the epilogue of the tile at `rows` and `column`, `in_registers` or else from a spilled
/// copy.
template <Panels Kind, int Height, int Vectors>
SENNIT_INLINE void store_tile(Vec (&sums)[Height][Vectors], const Product& product, Range rows,
                              int64_t column, bool in_registers) {
  constexpr Fusion fused = fusion_of<Kind, Height, Vectors>();
  constexpr int last = Vectors - 1;
  alignas(Vec) float spilled[Height * spill_step];
  Rows<float> c{spilled, spill_offsets};
  int64_t last_lanes = lanes;
  if (in_registers) [[likely]] {
    c = {product.c.base + column, product.c.offsets + rows.begin};
    const int64_t left = product.columns - column - last * lanes;
    if (fused.partial_vector && left < lanes) last_lanes = left;
    if constexpr (fused.addend) {
      if (product.addend.base != nullptr) {
        const int64_t* offsets = product.addend.offsets + rows.begin;
        const float* addend = product.addend.base + column;
        const Mask mask = first_lanes(last_lanes);
        SENNIT_UNROLL
        for (int r = 0; r < Height; ++r) {
          const float* from = opaque(addend + offsets[r]);
          SENNIT_UNROLL
          for (int v = 0; v < last; ++v) sums[r][v] += load(from + v * lanes);
          sums[r][last] +=
              fused.partial_vector ? load(from + last * lanes, mask) : load(from + last * lanes);
        }
      }
    }
    if constexpr (fused.clamp) {
      if (product.activation.kind == ActivationRule::Kind::clamp) {
        const Vec low = broadcast(product.activation.low);
        const Vec high = broadcast(product.activation.high);
        SENNIT_UNROLL
        for (int i = 0; i < Height * Vectors; ++i) {
          Vec& sum = sums[i / Vectors][i % Vectors];
          sum = at_most(at_least(sum, low), high);
        }
      }
    }
  }
  SENNIT_UNROLL
  for (int r = 0; r < Height; ++r) {
    float* to = opaque(c.base + c.offsets[r]);
    SENNIT_UNROLL
    for (int v = 0; v < (fused.partial_vector ? last : Vectors); ++v)
      store(to + v * lanes, sums[r][v]);
    if constexpr (fused.partial_vector) store_first(to + last * lanes, sums[r][last], last_lanes);
  }
  if (!in_registers) finish_tile(spilled, Vectors * lanes, product, rows, column);
}

/// Turns a tile's integer sums into floats, by their columns' and rows' scales, and adds the bias.
template <int Height, int Vectors>
SENNIT_INLINE void scale_sums(const IntVec (&sums)[Height][Vectors], const Word* column_scales,
                              const float* row_scales, const float* bias,
                              Vec (&values)[Height][Vectors]) {
  SENNIT_UNROLL
  for (int r = 0; r < Height; ++r) {
    const Vec row_scale = broadcast(row_scales[r]);
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec scaled = in_register(to_floats(sums[r][v]) * load(column_scales + v * lanes));
      values[r][v] = multiply_add(scaled, row_scale, load(bias + v * lanes));
    }
  }
}

/// Stores a tile of exact sums as they are, in whole vectors.
template <int Height, int Vectors>
SENNIT_INLINE void store_sums(const IntVec (&sums)[Height][Vectors], const Rows<float> c,
                              Range rows, int64_t column) {
  SENNIT_UNROLL
  for (int r = 0; r < Height; ++r) {
    if (r > 0 && r == rows.size()) break;
    float* to = opaque(c.base + c.offsets[rows.begin + r] + column);
    SENNIT_UNROLL
    for (int v = 0; v < Vectors; ++v) store(to + v * lanes, from_bits(sums[r][v]));
  }
}

/// Starts to fetch a tile's part of C and of the addend.
[[gnu::noinline]] inline void prefetch_tile(const Product& product, Range rows, Range columns) {
  const bool has_addend = product.addend.base != nullptr && product.addend.base != product.c.base;
  const int64_t width = columns.end - columns.begin;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    prefetch_floats(product.c.base, product.c.offsets[r] + columns.begin, width);
    if (has_addend)
      prefetch_floats(product.addend.base, product.addend.offsets[r] + columns.begin, width);
  }
}

/// Computes every tile of `grid`. Tiles are `Vectors` wide and `Height` high, or in fitted panels
/// at most that high. A uniform panel may be two tiles wide, and tiles of more than two rows take
/// only one such panel.
template <class Format, Panels Kind, int Height, int Vectors>
void multiply_tiles(const Product& product, const TileGrid& grid, PrefetchWalk& shared_walk) {
  constexpr bool uniform = Kind == Panels::uniform;
  constexpr bool integer = std::is_same_v<typename Format::Sum, IntVec>;
  constexpr int64_t width = Vectors * lanes;
  constexpr Fusion fused = fusion_of<Kind, Height, Vectors>();
  const int64_t height = uniform ? Height : grid.height;
  const bool fits = height == Height && (fused.addend || product.addend.base == nullptr) &&
                    (fused.clamp ? product.activation.is_clamp_at_most()
                                 : product.activation.kind == ActivationRule::Kind::none);
  const int64_t last_fused_column =
      fits ? product.columns - (fused.partial_vector ? 1 : width) : -1;
  PrefetchWalk walk = shared_walk;

  int64_t row = grid.rows.begin;
  do {
    const int64_t* offsets = product.a.offsets + row;
    const Word* a[Height];
    SENNIT_UNROLL
    for (int r = 0; r < Height; ++r) a[r] = opaque(product.a.base + offsets[r < height ? r : 0]);
    int64_t column = grid.columns.begin;
    do {
      // C and the addend have the main loop's time to arrive.
      if (product.c_is_far) prefetch_tile(product, {row, row + height}, {column, column + width});
      const int64_t within = uniform && width < uniform_panel_columns ? column & width : 0;
      const Word* panel = product.b + (column - within) * product.b_step + within;
      const float* bias = product.bias != nullptr ? product.bias + column : no_bias;
      const Word* start = integer && uniform ? panel + uniform_panel_columns : as_words(bias);
      typename Format::Sum sums[Height][Vectors];
      SENNIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const auto first = __builtin_bit_cast(typename Format::Sum, load(start + v * lanes));
        SENNIT_UNROLL
        for (int r = 0; r < Height; ++r) sums[r][v] = first;
      }
      if constexpr (multiplies_by_pairs<Format, Height, Vectors>()) pair_rows(sums);
      if constexpr (uniform) {
        add_uniform_block<Format>(sums, a, panel, product, walk);
      } else {
        for (const Run* run = product.runs; run != product.runs_end; ++run)
          add_fitted_run<Format>(sums, a, *run, panel, walk);
      }
      if constexpr (multiplies_by_pairs<Format, Height, Vectors>()) pair_rows(sums);
      if constexpr (integer && !uniform) {
        store_sums(sums, product.c, {row, row + height}, column);
      } else if constexpr (integer) {
        Vec values[Height][Vectors];
        scale_sums(sums, panel, product.a_scales + row, bias, values);
        store_tile<Kind>(values, product, {row, row + height}, column, column <= last_fused_column);
      } else {
        store_tile<Kind>(sums, product, {row, row + height}, column, column <= last_fused_column);
      }
      column += width;
    } while ((!uniform || Height <= 2 || width < uniform_panel_columns) &&
             column < grid.columns.end);
    row += height;
  } while (row < grid.rows.end);
  shared_walk.address = walk.address;
}

using TileKernel = void (*)(const Product&, const TileGrid&, PrefetchWalk&);

/// A product's rows as tiles of two heights: `height` above `split`, and `rest` from there on.
struct RowTiles {
  int64_t height;
  int64_t split;
  int64_t rest;

  /// Cuts `rows` into `tiles` of nearly equal height. A last tile of a row or two would be bound by
  /// its loads, and wait on its own sums.
  SENNIT_INLINE static RowTiles even(int64_t rows, int64_t tiles) {
    const int64_t height = tiles == 1 ? rows : ceil_div(rows, tiles);
    return {height, (rows - tiles * (height - 1)) * height, height - 1};
  }

  /// Multiplies all rows by `columns`. `by_height` has the kernels by their height less one.
  SENNIT_INLINE void multiply(const TileKernel* by_height, const Product& product, Range columns,
                              PrefetchWalk& walk) const {
    by_height[height - 1](product, {{0, split}, height, columns}, walk);
    if (split < product.rows)
      by_height[rest - 1](product, {{split, product.rows}, rest, columns}, walk);
  }
};
