// Kernel text: depthwise and narrow-group convolution from a staged copy of the tile's input.
//
// The copy has a plane for each vector of filters and each channel of a group, [row][column][lane],
// in which each lane holds what its filter reads. It pays for itself where a value meets many taps,
// where lanes must be permuted, and where pixels lie a multiple of the L1 cache's period apart.

/// Fills the planes of one vector whose lanes must be permuted, or that is partial.
[[gnu::noinline]] inline void stage_permuted(const DepthwiseTile& tile, const FilterVector& vector,
                                             float* planes) {
  const Mask mask = first_lanes(vector.channel_span);
  const Indices indices = load_indices(vector.channel_of_lane.data());
  const TileAxis x = tile.x;
  for (int64_t i = 0; i < tile.y.positions; ++i) {
    if (tile.y.offsets[i] == in_padding) continue;
    for (int64_t c = 0; c < tile.group_channels; ++c) {
      const float* row = tile.input + tile.y.offsets[i] + vector.first_channel + c;
      float* to = planes + c * tile.plane_floats + i * x.positions * lanes;
      for (int64_t j = 0; j < x.positions; ++j) {
        const int64_t column = x.offsets[j];
        store(to + j * lanes,
              column == in_padding ? Vec{} : permute(load(row + column, mask), indices));
      }
    }
  }
}

/// Fills the planes of `Count` whole vectors that are copies of the channels from `channel`.
template <int Count>
[[gnu::noinline]] void stage_copies(const DepthwiseTile& tile, int64_t channel, float* planes) {
  const TileAxis x = tile.x;
  const int64_t plane = tile.plane_floats;
  for (int64_t i = 0; i < tile.y.positions; ++i) {
    if (tile.y.offsets[i] == in_padding) continue;
    const float* row = tile.input + tile.y.offsets[i] + channel;
    float* to = planes + i * x.positions * lanes;
    for (int64_t j = 0; j < x.positions; ++j, to += lanes) {
      const int64_t column = x.offsets[j];
      SENNIT_UNROLL
      for (int v = 0; v < Count; ++v) {
        store(to + v * plane, column == in_padding ? Vec{} : load(row + column + v * lanes));
      }
    }
  }
}

/// Adds `Taps` taps to a row of sums, whose windows are `Pitch` vectors apart.
template <int Taps, int Pitch>
SENNIT_INLINE void add_taps(Vec (&sums)[staged_block_columns], const float* from,
                            const float* weights) {
  Vec weight[Taps];
  SENNIT_UNROLL
  for (int t = 0; t < Taps; ++t) weight[t] = load(weights + t * lanes);
  SENNIT_UNROLL
  for (int i = 0; i < (staged_block_columns - 1) * Pitch + Taps; ++i) {
    const Vec value = in_register(load(from + i * lanes));
    SENNIT_UNROLL
    for (int t = Taps - 1; t >= 0; --t) {
      const int p = (i - t) / Pitch;
      if (i >= t && (i - t) % Pitch == 0 && p < staged_block_columns) {
        sums[p] = multiply_add(value, weight[t], sums[p]);
      }
    }
  }
}

/// Adds a kernel row. Where windows overlap, each load serves three taps. `Pitch` 2 also
/// serves all other pitches, which come with no `threes`.
template <int Pitch>
SENNIT_INLINE void add_kernel_row(Vec (&sums)[staged_block_columns], const float* from,
                                  const float*& weights, int64_t threes, int64_t ones,
                                  int64_t pitch) {
  for (int64_t i = threes; i > 0; --i, from = opaque(from + 3 * lanes), weights += 3 * lanes) {
    add_taps<3, Pitch>(sums, from, weights);
  }
  for (int64_t i = ones; i > 0; --i, from = opaque(from + lanes), weights += lanes) {
    const Vec weight = load(weights);
    const float* value = from;
    SENNIT_UNROLL
    for (int p = 0; p < staged_block_columns; ++p) {
      if (p > 0) value = Pitch == 1 ? value + lanes : opaque(value + pitch * lanes);
      sums[p] = multiply_add(load(value), weight, sums[p]);
    }
  }
}

/// Computes the tile's pixels for the vectors in `range`, whose planes have been staged.
template <int Pitch>
[[gnu::noinline]] void convolve_planes(const DepthwiseTile& tile, Range range) {
  const int64_t depth = tile.group_channels;
  const int64_t row_floats = tile.x.positions * lanes;
  const int64_t kernel_row = tile.x.taps * lanes;
  const int64_t threes = Pitch == tile.x.pitch ? tile.x.taps / 3 : 0;
  const int64_t ones = tile.x.taps - 3 * threes;
  for (int64_t y = 0; y < tile.y.outputs; ++y) {
    const int64_t top = y * tile.y.pitch;
    const Range live = tile.y.live_taps(y);
    const int64_t plane_gap = tile.plane_floats - live.size() * row_floats;
    const int64_t weights_gap = (tile.y.taps - live.size()) * kernel_row;

    for (int64_t x = 0; x < tile.x.outputs; x += staged_block_columns) {
      const BlockOutput block{tile, y, x};
      const float* from = tile.stage + (top + live.begin) * row_floats + x * tile.x.pitch * lanes;
      const float* weights =
          tile.weights + (range.begin * depth * tile.y.taps + live.begin) * kernel_row;
      for (int64_t index = range.begin; index < range.end; ++index) {
        Vec sums[1][staged_block_columns];
        SENNIT_UNROLL
        for (Vec& sum : sums[0]) sum = load(tile.bias + index * lanes);
        for (int64_t c = depth; c > 0; --c, from += plane_gap, weights += weights_gap) {
          for (int64_t i = live.size(); i > 0; --i, from += row_floats) {
            add_kernel_row<Pitch>(sums[0], opaque(from), weights, threes, ones, tile.x.pitch);
            weights = opaque(weights);
          }
        }
        store_pixels(sums, block, tile.vectors[index], 0);
      }
    }
  }
}

inline void depthwise_staged(const DepthwiseTile& tile) {
  for (int64_t first = 0; first < tile.vector_count; first += tile.staged_vectors) {
    const int64_t left = tile.vector_count - first;
    const int64_t count = left < tile.staged_vectors ? left : tile.staged_vectors;
    for (int64_t v = 0; v < count;) {
      const FilterVector* vector = tile.vectors + first + v;
      float* planes = tile.stage + v * tile.group_channels * tile.plane_floats;
      if (lanes == 8 && tile.group_channels == 1 && v + 8 <= count &&
          vector[7].channel_span == lanes) {
        stage_copies<8>(tile, vector->first_channel, planes);
        v += 8;
      } else if (tile.group_channels == 1 && v + 4 <= count && vector[3].channel_span == lanes) {
        stage_copies<4>(tile, vector->first_channel, planes);
        v += 4;
      } else if (tile.group_channels == 1 && v + 2 <= count && vector[1].channel_span == lanes) {
        stage_copies<2>(tile, vector->first_channel, planes);
        v += 2;
      } else {
        stage_permuted(tile, *vector, planes);
        v += 1;
      }
    }
    (has_every_kernel && tile.x.pitch == 1 ? convolve_planes<1>
                                           : convolve_planes<2>)(tile, {first, first + count});
  }
}
