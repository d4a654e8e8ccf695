// Kernel text: depthwise convolution of a row of pixels at a time, reading the input where it lies.
// It also takes narrow groups, where each lane picks its group's channels out of one loaded vector.
// Unless masks are free, the layer's vectors must all be whole.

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
/// apart.
template <int Taps, int Pitch>
SENNIT_INLINE void add_position(Vec (&sums)[row_block_columns], int j, Vec value,
                                const Vec (&weights)[Taps]) {
  SENNIT_UNROLL
  for (int t = j % Pitch; t < Taps; t += Pitch) {
    const int p = (j - t) / Pitch;
    if (t <= j && p < row_block_columns) sums[p] = multiply_add(value, weights[t], sums[p]);
  }
}

/// Adds the live rows of a kernel that is `Taps` wide, for one vector of filters.
template <int Taps, int Pitch, bool Grouped>
SENNIT_INLINE void add_window_rows(Vec (&sums)[row_block_columns], const DepthwiseTile& tile,
                                   const RowWindow& window, const FilterVector& vector,
                                   const float* weights) {
  constexpr int positions = (row_block_columns - 1) * Pitch + Taps;
  const Mask mask = first_lanes(vector.filters);
  int64_t row = window.first_offset + vector.first_channel;
  for (int64_t i = window.rows; i > 0; --i, row += window.row_step, weights += Taps * lanes) {
    Vec weight[Taps];
    SENNIT_UNROLL
    for (int t = 0; !Grouped && t < Taps; ++t) weight[t] = in_register(load(weights + t * lanes));
    [[maybe_unused]] Vec values[positions];
    int64_t offset = row;
    SENNIT_UNROLL
    for (int j = 0; j < positions; ++j) {
      if (j > 0) offset = opaque(offset + window.column_step);
      if constexpr (Grouped) values[j] = Vec{};
      if ((opaque(window.live_columns) >> j & 1U) == 0) [[unlikely]]
        continue;
      const float* from = window.input + offset;
      const Vec value = in_register(masks_are_free ? load(from, mask) : load(from));
      if constexpr (Grouped) {
        values[j] = value;
      } else {
        add_position<Taps, Pitch>(sums, j, value, weight);
      }
    }
    if constexpr (Grouped) {
      const int64_t channel_floats = tile.y.taps * Taps * lanes;
      IntVec channels = own_numbers() & static_cast<std::int32_t>(-tile.group_channels);
      const float* own = weights;
      for (int64_t c = tile.group_channels; c > 0; --c, channels += 1, own += channel_floats) {
        const Indices indices = load_indices(reinterpret_cast<const std::int32_t*>(&channels));
        SENNIT_UNROLL
        for (int t = 0; t < Taps; ++t) weight[t] = in_register(load(own + t * lanes));
        SENNIT_UNROLL
        for (int j = 0; j < positions; ++j)
          add_position<Taps, Pitch>(sums, j, permute(values[j], indices), weight);
      }
    }
  }
}

SENNIT_INLINE RowWindow row_window(const DepthwiseTile& tile, int64_t y, Range rows, int64_t x) {
  RowWindow window{tile.input, 0, tile.y.tap_offset, tile.x.tap_offset, rows.size(), 0};
  const int64_t* offsets = tile.x.offsets + x * tile.x.pitch;
  for (int64_t j = (row_block_columns - 1) * tile.x.pitch + tile.x.taps; j-- > 0;) {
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
SENNIT_INLINE void prefetch_next_block(const DepthwiseTile& tile, const RowWindow& window,
                                       const BlockOutput& block, const FilterVector& vector) {
  if (vector.first_filter % 16 >= lanes) return;  // the vector before it has the same cache line
  const int64_t positions = row_block_columns * tile.x.pitch;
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
  for (int j = 0; j < row_block_columns; ++j) {
    prefetch(block.pixels.first, vector.first_filter + (blocks_ahead * row_block_columns + j) *
                                                           block.pixels.column_step);
  }
}

/// Computes a tile a row of pixels at a time, for the kernel widths and pitches that
/// `has_row_kernel` allows.
template <bool Grouped>
void depthwise_by_row(const DepthwiseTile& tile) {
  const int64_t taps = tile.x.taps;
  const int64_t pitch = tile.x.pitch;
  const int64_t vector_floats = tile.group_channels * tile.y.taps * taps * lanes;
  for (int64_t y = 0; y < tile.y.outputs; ++y) {
    const Range rows = tile.y.live_taps(y);
    for (int64_t x = 0; x < tile.x.outputs; x += row_block_columns) {
      const BlockOutput block{tile, y, x};
      const RowWindow window = row_window(tile, y, rows, x);
      const float* weights = tile.weights + rows.begin * taps * lanes;
      for (int64_t index = 0; index < tile.vector_count; ++index, weights += vector_floats) {
        const FilterVector& vector = tile.vectors[index];
        if (tile.far_from_core) prefetch_next_block(tile, window, block, vector);
        Vec sums[1][row_block_columns];
        SENNIT_UNROLL
        for (Vec& sum : sums[0]) sum = load(tile.bias + index * lanes);
        if (taps == 1) {
          add_window_rows<1, 1, Grouped>(sums[0], tile, window, vector, weights);
        } else if (Grouped || taps == 3) {
          pitch == 1 ? add_window_rows<3, 1, Grouped>(sums[0], tile, window, vector, weights)
                     : add_window_rows<3, 2, Grouped>(sums[0], tile, window, vector, weights);
        } else if (registers < 32 || taps == 5) {  // 7 taps need 32 registers
          pitch == 1 ? add_window_rows<5, 1, false>(sums[0], tile, window, vector, weights)
                     : add_window_rows<5, 2, false>(sums[0], tile, window, vector, weights);
        } else {
          add_window_rows<7, 1, false>(sums[0], tile, window, vector, weights);
        }
        store_pixels(sums, block, vector, 0);
      }
    }
  }
}
