// Kernel text: the energies of small rectangles of pixels, by which Winograd finds outliers.

SENNIT_INLINE float sum_of_lanes(Vec value) {
  using Four = float __attribute__((vector_size(16)));
  Four parts[lanes / 4];
  __builtin_memcpy(parts, &value, sizeof(value));
  SENNIT_UNROLL
  for (int i = 1; i < lanes / 4; ++i) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

/// Adds `importance[i] * from[i]^2` for `length` values of each of `rows` rows.
SENNIT_INLINE Vec add_energy(Vec total, const float* from, int64_t rows, int64_t row_step,
                             const float* importance, int64_t length) {
  int64_t i = 0;
  for (; i + 2 * lanes <= length; i += 2 * lanes) {
    Vec squares[2] = {};
    for (int64_t row = 0; row < rows; ++row) {
      SENNIT_UNROLL
      for (int v = 0; v < 2; ++v) {
        const Vec value = in_register(load(from + row * row_step + i + v * lanes));
        squares[v] = multiply_add(value, value, squares[v]);
      }
    }
    total +=
        multiply_add(squares[0], load(importance + i), squares[1] * load(importance + i + lanes));
  }
  for (; i < length; i += lanes) {
    const Mask mask = first_lanes(length - i < lanes ? length - i : lanes);
    Vec squares{};
    for (int64_t row = 0; row < rows; ++row) {
      const Vec value = load(from + row * row_step + i, mask);
      squares = multiply_add(value, value, squares);
    }
    total = multiply_add(squares, load(importance + i, mask), total);
  }
  return total;
}

/// The pixels of cell `index` that exist.
SENNIT_INLINE Range cell_at(const CellAxis& axis, int64_t index) {
  const int64_t begin = axis.first + index * axis.pitch;
  const int64_t end = begin + axis.size;
  return {begin > 0 ? begin : 0, end < axis.pixels ? end : axis.pixels};
}

inline EnergyRange cell_energies(const CellGrid& grid) {
  // The bits of an energy sort as its value does, and those of a NaN sort last.
  std::uint32_t least = UINT32_MAX;
  std::uint32_t most = 0;
  const bool pixels_touch = grid.x.step == grid.channels;
  for (int64_t i = 0; i < grid.y.cells; ++i) {
    const Range rows = cell_at(grid.y, i);
    for (int64_t j = 0; j < grid.x.cells; ++j) {
      const Range columns = cell_at(grid.x, j);
      const int64_t together = pixels_touch ? columns.end - columns.begin : 1;
      Vec total{};
      for (int64_t x = columns.begin; x < columns.end && rows.begin < rows.end; x += together) {
        total = add_energy(total, grid.pixels + rows.begin * grid.y.step + x * grid.x.step,
                           rows.end - rows.begin, grid.y.step, grid.importance,
                           together * grid.channels);
      }
      const auto bits = __builtin_bit_cast(std::uint32_t, sum_of_lanes(total));
      least = bits < least ? bits : least;
      most = bits > most ? bits : most;
    }
  }
  return {__builtin_bit_cast(float, least), __builtin_bit_cast(float, most)};
}
