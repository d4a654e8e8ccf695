// Kernel text: the row kernel's sums for narrow groups, with kernels that are 1 or 3 wide.

/// What a position in the padding reads.
inline constexpr float padding_channels[most_row_group_channels + lanes] = {};

/// For groups that fill whole vectors of the input. It loads each position once, and each lane then
/// picks its group's channels in turn.
template <int Taps, int Pitch, int Columns>
SENNIT_INLINE void add_permuted_rows(Vec (&sums)[Columns], Vec (&second_sums)[Columns],
                                     const DepthwiseTile& tile, const RowWindow& window,
                                     const FilterVector& vector, const float* weights) {
  constexpr int positions = (Columns - 1) * Pitch + Taps;
  const Mask mask = first_lanes(vector.filters);
  const int64_t channel_floats = tile.y.taps * Taps * lanes;
  int64_t row = window.first_offset + vector.first_channel;
  for (int64_t i = window.rows; i > 0; --i, row += window.row_step, weights += Taps * lanes) {
    Vec values[positions];
    int64_t offset = row;
    SENNIT_UNROLL
    for (int j = 0; j < positions; ++j) {
      if (j > 0) offset = opaque(offset + window.column_step);
      values[j] = Vec{};
      if ((opaque(window.live_columns) >> j & 1U) == 0) [[unlikely]]
        continue;
      const float* from = window.input + offset;
      values[j] = in_register(masks_are_free ? load(from, mask) : load(from));
    }
    IntVec channels = own_numbers() & static_cast<std::int32_t>(-tile.group_channels);
    const float* own = weights;
    for (int64_t c = tile.group_channels; c > 0; --c, channels += 1, own += channel_floats) {
      const Indices indices = load_indices(reinterpret_cast<const std::int32_t*>(&channels));
      Vec weight[Taps];
      SENNIT_UNROLL
      for (int t = 0; t < Taps; ++t) weight[t] = in_register(load(own + t * lanes));
      SENNIT_UNROLL
      for (int j = 0; j < positions; ++j)
        add_position<Pitch>(sums, second_sums, j, permute(values[j], indices), weight);
    }
  }
}

/// For any groups. It loads each position again for each channel of a group. If the vector's
/// filters are of `OneGroup`, that load is a broadcast, and needs no permutation.
template <int Taps, int Pitch, bool OneGroup, int Columns>
SENNIT_INLINE void add_loaded_rows(Vec (&sums)[Columns], Vec (&second_sums)[Columns],
                                   const DepthwiseTile& tile, const RowWindow& window,
                                   const FilterVector& vector, const float* weights) {
  constexpr int positions = (Columns - 1) * Pitch + Taps;
  const Mask mask = first_lanes(vector.channel_span);
  const Indices indices = load_indices(vector.channel_of_lane.data());
  const int64_t channel_floats = tile.y.taps * Taps * lanes;
  const int64_t channels = tile.group_channels;
  int64_t row = window.first_offset + vector.first_channel;
  for (int64_t i = window.rows; i > 0; --i, row += window.row_step, weights += Taps * lanes) {
    const float* from[positions];
    SENNIT_UNROLL
    for (int j = 0; j < positions; ++j) {
      const bool is_live = (window.live_columns >> j & 1U) != 0;
      from[j] = is_live ? window.input + (row + j * window.column_step) : padding_channels;
    }
    const float* own = weights;
    for (int64_t c = 0; c < channels; c = opaque(c + 1), own += channel_floats) {
      Vec weight[Taps];
      SENNIT_UNROLL
      for (int t = 0; t < Taps; ++t) weight[t] = in_register(load(own + t * lanes));
      SENNIT_UNROLL
      for (int j = 0; j < positions; ++j) {
        const Vec value =
            OneGroup ? broadcast(from[j][c]) : permute(load(from[j] + c, mask), indices);
        add_position<Pitch>(sums, second_sums, j, in_register(value), weight);
      }
    }
  }
}

struct GroupRows {
  template <int Taps, int Pitch, int Columns>
  SENNIT_INLINE static void add_rows(Vec (&sums)[Columns], const DepthwiseTile& tile,
                                     const RowWindow& window, const FilterVector& vector,
                                     const float* weights) {
    // One set of sums barely hides the latency of a multiply-add, so where the registers allow it
    // there are two.
    constexpr bool splits = registers == 32 && Taps > 1;
    Vec spare[Columns] = {};
    auto& second_sums = splits ? spare : sums;
    if (vector.channel_span == 1) {
      add_loaded_rows<Taps, Pitch, true>(sums, second_sums, tile, window, vector, weights);
    } else if (tile.groups_fill_vectors) {
      // A strided row's values fill the registers that the second sums would need.
      add_permuted_rows<Taps, Pitch>(sums, Pitch == 1 ? second_sums : sums, tile, window, vector,
                                     weights);
    } else {
      add_loaded_rows<Taps, Pitch, false>(sums, second_sums, tile, window, vector, weights);
    }
    SENNIT_UNROLL
    for (int i = 0; splits && i < Columns; ++i) sums[i] += spare[i];
  }

  template <int Columns>
  SENNIT_INLINE static void add(Vec (&sums)[Columns], const DepthwiseTile& tile,
                                const RowWindow& window, const FilterVector& vector,
                                const float* weights) {
    if (tile.x.taps == 1) {
      add_rows<1, 1>(sums, tile, window, vector, weights);
    } else if (tile.x.pitch == 1) {
      add_rows<3, 1>(sums, tile, window, vector, weights);
    } else {
      add_rows<3, 2>(sums, tile, window, vector, weights);
    }
  }
};
