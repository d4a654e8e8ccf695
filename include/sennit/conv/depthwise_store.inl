// Kernel text: the epilogue that the depthwise kernels share.

/// Runs the epilogue on `rows` x `columns` spilled sums from pixel (`y`, `x`), and skips those
/// outside the tile.
[[gnu::noinline]] inline void finish_pixels(const float* sums, int64_t rows, int64_t columns,
                                            const DepthwiseTile& tile, const FilterVector& vector,
                                            int64_t y, int64_t x) {
  const ActivationRule activation = tile.activation;
  const int64_t bottom = y + rows < tile.y.outputs ? y + rows : tile.y.outputs;
  const int64_t count = x + columns < tile.x.outputs ? columns : tile.x.outputs - x;
  for (; y < bottom; ++y, sums += columns * lanes) {
    float* to = tile.output.at(y, x) + vector.first_filter;
    const float* addend = tile.residual.first;
    if (addend != nullptr) addend = tile.residual.at(y, x) + vector.first_filter;
    for (int64_t i = 0; i < count; ++i) {
      finish(load(sums + i * lanes),
             addend != nullptr ? addend + i * tile.residual.column_step : addend,
             to + i * tile.output.column_step, vector.filters, activation);
    }
  }
}

/// Where a block of pixels goes. It is worked out once, for all vectors.
struct BlockOutput {
  const DepthwiseTile& tile;
  int64_t y;
  int64_t x;
  PixelGrid<float> pixels{tile.output.at(y, x), tile.output.row_step, tile.output.column_step};
  int64_t rows = tile.y.outputs - y;
  int64_t columns = tile.x.outputs - x;
  bool clamps = tile.activation.kind == ActivationRule::Kind::clamp;
  /// Mobile networks follow their depthwise layers with SiLU or hard swish.
  bool swishes = has_every_kernel && (tile.activation.kind == ActivationRule::Kind::silu ||
                                      tile.activation.kind == ActivationRule::Kind::hard_swish);
  /// The fewest filters that a vector must have to be finished in registers.
  int64_t least_filters =
      tile.residual.first != nullptr || !(tile.activation.is_clamp_at_most() || swishes)
          ? lanes + 1
          : (masks_are_free ? 1 : lanes);
};

/// Stores a block's sums, leaving out pixels past the tile's end. Their filters start at lane
/// `first_lane`, which is 0 where masks are free.
template <int Rows, int Columns>
SENNIT_INLINE void store_pixels(Vec (&sums)[Rows][Columns], const BlockOutput& block,
                                const FilterVector& vector, int64_t first_lane) {
  if (vector.filters < block.least_filters) [[unlikely]] {
    alignas(Vec) float spilled[(Rows * Columns + 1) * lanes];
    SENNIT_UNROLL
    for (int i = 0; i <= Rows * Columns; ++i) {
      store(spilled + i * lanes, sums[i / Columns % Rows][i % Columns]);
    }
    return finish_pixels(spilled + first_lane, Rows, Columns, block.tile, vector, block.y, block.x);
  }
  if (block.clamps) {
    const Vec low = broadcast(block.tile.activation.low);
    const Vec high = broadcast(block.tile.activation.high);
    SENNIT_UNROLL
    for (int i = 0; i < Rows * Columns; ++i) {
      Vec& sum = sums[i / Columns][i % Columns];
      sum = at_most(at_least(sum, low), high);
    }
  } else if (has_every_kernel && block.swishes) {
    if (block.tile.activation.kind == ActivationRule::Kind::silu) {
      SENNIT_UNROLL
      for (int i = 0; i < Rows * Columns; ++i)
        sums[i / Columns][i % Columns] = activated<Function::silu>(sums[i / Columns][i % Columns]);
    } else {
      SENNIT_UNROLL
      for (int i = 0; i < Rows * Columns; ++i) {
        Vec& sum = sums[i / Columns][i % Columns];
        sum = activated<Function::hard_swish>(sum, ActivationRule::swish_slope,
                                              ActivationRule::swish_offset);
      }
    }
  }
  const int64_t filters = masks_are_free ? vector.filters : lanes;
  float* row = block.pixels.first + vector.first_filter;
  SENNIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    if (r > 0 && r == block.rows) break;
    float* to = r == 0 ? row : row + block.pixels.row_step;
    SENNIT_UNROLL
    for (int c = 0; c < Columns; ++c) {
      if (c > 0 && c == block.columns) [[unlikely]]
        break;
      if (c > 0) to = opaque(to + block.pixels.column_step);
      store_first(to, sums[r][c], filters);
    }
  }
}
