// Kernel text: depthwise convolution of a row of pixels at a time, reading the input where it lies.
// groups_by_row.inl adds narrow groups.

/// The input of one block of outputs, for the first vector.
struct RowWindow {
  const float* input;
  /// The offset of the block's first position in the first live row. It may lie in the padding.
  int64_t first_offset;
  int64_t row_step;
  int64_t column_step;
  int64_t rows;
  std::uint32_t live_columns;  ///< A bit for each position that has an input.
};

/// Adds position `j` of a row to the sums whose windows hold it. Windows are `Pitch` positions
/// apart. The products of tap 1 go to `second_sums`, which may be `sums` again.
template <int Pitch, int Columns, int Taps>
SENNIT_INLINE void add_position(Vec (&sums)[Columns], Vec (&second_sums)[Columns], int j, Vec value,
                                const Vec (&weights)[Taps]) {
  SENNIT_UNROLL
  for (int t = j % Pitch; t < Taps; t += Pitch) {
    const int p = (j - t) / Pitch;
    if (t > j || p >= Columns) continue;
    Vec& sum = t == 1 ? second_sums[p] : sums[p];
    sum = multiply_add(value, weights[t], sum);
  }
}

/// Adds the live rows of a kernel that is `Taps` wide, for one vector of filters.
template <int Taps, int Pitch>
SENNIT_INLINE void add_window_rows(Vec (&sums)[row_block_columns], const RowWindow& window,
                                   const FilterVector& vector, const float* weights) {
  const Mask mask = first_lanes(vector.filters);
  int64_t row = window.first_offset + vector.first_channel;
  for (int64_t i = window.rows; i > 0; --i, row += window.row_step, weights += Taps * lanes) {
    Vec weight[Taps];
    SENNIT_UNROLL
    for (int t = 0; t < Taps; ++t) weight[t] = in_register(load(weights + t * lanes));
    int64_t offset = row;
    SENNIT_UNROLL
    for (int j = 0; j < (row_block_columns - 1) * Pitch + Taps; ++j) {
      if (j > 0) offset = opaque(offset + window.column_step);
      if ((opaque(window.live_columns) >> j & 1U) == 0) [[unlikely]]
        continue;
      const float* from = window.input + offset;
      add_position<Pitch>(sums, sums, j,
                          in_register(masks_are_free ? load(from, mask) : load(from)), weight);
    }
  }
}

SENNIT_INLINE RowWindow row_window(const DepthwiseTile& tile, int64_t y, Range rows, int64_t x,
                                   int64_t columns) {
  RowWindow window{tile.input, 0, tile.y.tap_offset, tile.x.tap_offset, rows.size(), 0};
  const int64_t* offsets = tile.x.offsets + x * tile.x.pitch;
  for (int64_t j = (columns - 1) * tile.x.pitch + tile.x.taps; j-- > 0;) {
    if (offsets[j] == in_padding) continue;
    window.live_columns |= 1U << j;
    window.first_offset = offsets[j] - j * window.column_step;
  }
  if (window.rows > 0) window.first_offset += tile.y.offsets[y * tile.y.pitch + rows.begin];
  return window;
}

/// Fetches one vector's new input and its output for a later block. A block reads and writes a line
/// of each pixel in turn, which the hardware's prefetcher does not follow through memory. Within
/// L3 this only costs time (Zen 5).
template <int Columns>
SENNIT_INLINE void prefetch_next_block(const DepthwiseTile& tile, const RowWindow& window,
                                       const BlockOutput& block, const FilterVector& vector) {
  if (vector.first_filter % 16 >= lanes) return;  // the vector before it has the same cache line
  const int64_t positions = Columns * tile.x.pitch;
  const int64_t blocks_ahead = tile.vector_count * lanes > 64 ? 1 : 3;
  const int64_t first =
      window.first_offset + vector.first_channel +
      (blocks_ahead * positions + tile.x.taps - tile.x.pitch) * window.column_step;
  for (int64_t i = window.rows > tile.y.pitch ? window.rows - tile.y.pitch : 0; i < window.rows;
       ++i) {
    for (int64_t j = 0; j < positions; ++j)
      prefetch(window.input, first + i * window.row_step + j * window.column_step);
  }
  SENNIT_UNROLL
  for (int j = 0; j < Columns; ++j) {
    prefetch(block.pixels.first,
             vector.first_filter + (blocks_ahead * Columns + j) * block.pixels.column_step);
  }
}

/// Computes a tile in blocks of `Columns` pixels. `Layer::add` adds a block's products to its sums.
template <class Layer, int Columns>
void convolve_by_row(const DepthwiseTile& tile) {
  const int64_t vector_floats = tile.group_channels * tile.y.taps * tile.x.taps * lanes;
  // Each block fetches its share of the next tile's weights, in cache lines of 16 floats.
  const int64_t blocks = tile.y.outputs * ceil_div(tile.x.outputs, Columns);
  const int64_t lines_per_block =
      tile.upcoming_floats > 0 ? ceil_div(tile.upcoming_floats, 16 * blocks) : 0;
  int64_t upcoming = tile.vector_count * vector_floats;
  for (int64_t y = 0; y < tile.y.outputs; ++y) {
    const Range rows = tile.y.live_taps(y);
    for (int64_t x = 0; x < tile.x.outputs; x += Columns) {
      for (int64_t i = 0; i < lines_per_block; ++i, upcoming += 16)
        prefetch(tile.weights, upcoming);
      const BlockOutput block{tile, y, x};
      const RowWindow window = row_window(tile, y, rows, x, Columns);
      const float* weights = tile.weights + rows.begin * tile.x.taps * lanes;
      for (int64_t index = 0; index < tile.vector_count; ++index, weights += vector_floats) {
        const FilterVector& vector = tile.vectors[index];
        if (tile.far_from_core) prefetch_next_block<Columns>(tile, window, block, vector);
        Vec sums[1][Columns];
        SENNIT_UNROLL
        for (Vec& sum : sums[0]) sum = load(tile.bias + index * lanes);
        Layer::add(sums[0], tile, window, vector, weights);
        store_pixels(sums, block, vector, 0);
      }
    }
  }
}

/// A layer with one channel and one filter in each group, and a kernel that `has_row_kernel`.
/// Unless masks are free, its vectors must all be whole.
struct DepthwiseRows {
  SENNIT_INLINE static void add(Vec (&sums)[row_block_columns], const DepthwiseTile& tile,
                                const RowWindow& window, const FilterVector& vector,
                                const float* weights) {
    const int64_t taps = tile.x.taps;
    const bool is_strided = tile.x.pitch > 1;
    if (taps == 3) {
      is_strided ? add_window_rows<3, 2>(sums, window, vector, weights)
                 : add_window_rows<3, 1>(sums, window, vector, weights);
    } else if (taps == 1) {
      add_window_rows<1, 1>(sums, window, vector, weights);
    } else if (taps == 2) {
      is_strided ? add_window_rows<2, 2>(sums, window, vector, weights)
                 : add_window_rows<2, 1>(sums, window, vector, weights);
    } else if (registers < 32 || taps == 5) {  // 7 taps need 32 registers
      is_strided ? add_window_rows<5, 2>(sums, window, vector, weights)
                 : add_window_rows<5, 1>(sums, window, vector, weights);
    } else {
      add_window_rows<7, 1>(sums, window, vector, weights);
    }
  }
};
