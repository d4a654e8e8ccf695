// Kernel text: the energies of small rectangles of pixels, by which Winograd finds outliers.

/// Adds `importance[i] * from[i]^2` for `length` values.
SENNIT_INLINE Vec add_energy(Vec total, const float* from, const float* importance,
                             int64_t length) {
  int64_t i = 0;
  for (; i + lanes <= length; i += lanes) {
    const Vec value = in_register(load(from + i));
    total += value * value * load(importance + i);
  }
  if (i == length) return total;
  const Mask mask = first_lanes(length - i);
  const Vec value = load(from + i, mask);
  return total + value * value * load(importance + i, mask);
}

inline float least_energy(const Probes& probes) {
  float least = std::numeric_limits<float>::max();
  for (int64_t i = 0; i < probes.y.count; ++i) {
    for (int64_t j = 0; j < probes.x.count; ++j) {
      const float* from =
          probes.pixels + probes.y.offsets[to_size(i)] + probes.x.offsets[to_size(j)];
      const float energy = sum_of_lanes(add_energy(Vec{}, from, probes.importance, probes.length));
      least = energy < least ? energy : least;
    }
  }
  return least;
}

/// Returns the pixels of cell `index` that lie inside the image.
SENNIT_INLINE Range cell_at(const CellAxis& axis, int64_t index) {
  const int64_t begin = axis.first + index * axis.pitch;
  const int64_t end = begin + axis.size;
  return {begin > 0 ? begin : 0, end < axis.pixels ? end : axis.pixels};
}

inline EnergyRange cell_energies(const CellGrid& grid) {
  EnergyRange range{std::numeric_limits<float>::max(), 0};
  const bool pixels_touch = grid.x.step == grid.channels;
  for (int64_t i = 0; i < grid.y.cells; ++i) {
    const Range rows = cell_at(grid.y, i);
    for (int64_t j = 0; j < grid.x.cells; ++j) {
      const Range columns = cell_at(grid.x, j);
      const int64_t together = pixels_touch ? columns.end - columns.begin : 1;
      Vec total{};
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t x = columns.begin; x < columns.end; x += together) {
          total += add_energy(Vec{}, grid.pixels + y * grid.y.step + x * grid.x.step,
                              grid.importance, together * grid.channels);
        }
      }
      const float energy = sum_of_lanes(total);
      range = {energy < range.least ? energy : range.least,
               energy > range.most ? energy : range.most};
    }
  }
  return range;
}
