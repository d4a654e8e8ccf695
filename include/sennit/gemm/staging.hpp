#pragma once

// Packing for matrices that change from run to run, in the kernels' own vectors. Each function here
// needs a layout whose kernels can `stage`.

#include <algorithm>
#include <array>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/simd/transpose.hpp>

namespace sennit::detail {

/// Returns a row stride of at least `floats` floats that is an odd number of cache lines, which
/// spreads a column over all sets of the cache.
constexpr int64_t spread_step(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

constexpr int64_t plane_floats(int64_t rows, int64_t lanes) { return spread_step(rows * lanes); }

/// Writes `count` rows, from the start of the word that holds row `first`.
inline void stage_rows(const PackedLayout& layout, int64_t first, const float* from,
                       int64_t row_step, int64_t count, Word* words) {
  layout.kernels->stage({from, row_step, count, layout.columns,
                         words + (first >> layout.word_shift) * layout.panel_columns,
                         layout.panel_columns, layout.panel_words()});
}

/// Writes `count` columns of one panel from column `first`. Each column is contiguous in `from`.
inline void stage_columns(const PackedLayout& layout, int64_t first, const float* from,
                          int64_t column_step, int64_t count, Word* words) {
  const int64_t width = layout.panel_columns;
  Word* to = words + first / width * layout.panel_words() + first % width;
  if (layout.kernels->format == WeightFormat::f32)
    return transpose(from, column_step, count, layout.depth, as_floats(to), width);
  constexpr int64_t most_columns = 16;
  constexpr int64_t most_steps = 128;
  std::array<Word, most_columns * most_steps> pairs;  // NOLINT(*-member-init): written first
  for (int64_t left = 0; left < count; left += most_columns) {
    const int64_t some = std::min(most_columns, count - left);
    for (int64_t top = 0; top < layout.depth; top += 2 * most_steps) {
      const int64_t values = std::min(2 * most_steps, layout.depth - top);
      for (int64_t i = 0; i < some; ++i)
        layout.kernels->convert(from + (left + i) * column_step + top, values,
                                &pairs[to_size(i * most_steps)]);
      transpose(as_floats(pairs.data()), most_steps, some, ceil_div(values, 2),
                as_floats(to + top / 2 * width + left), width);
    }
  }
}

/// Writes the whole matrix, of which either the rows or the columns are contiguous.
inline void stage_matrix(const PackedLayout& layout, const float* from, int64_t row_step,
                         int64_t column_step, Word* words) {
  if (column_step == 1) return stage_rows(layout, 0, from, row_step, layout.depth, words);
  for (int64_t first = 0; first < layout.columns; first += layout.panel_columns) {
    stage_columns(layout, first, from + first * column_step, column_step,
                  std::min(layout.panel_columns, layout.columns - first), words);
  }
}

}  // namespace sennit::detail
