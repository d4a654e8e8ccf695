#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/aligned_array.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/weight_source.hpp>
#include <sennit/simd/hints.hpp>
#include <sennit/simd/transpose.hpp>

namespace sennit::detail {

/// A layer's weights and bias in the order that its kernels read them. The plan defines that order,
/// and plans that agree on it can share one of these.
struct PackedWeights {
  AlignedArray<Word> weights;
  AlignedArray<float> bias;
  AlignedArray<Word> outlier_guard{};  ///< Empty except for Winograd; see `OutlierGuard`.

  [[nodiscard]] int64_t bytes() const {
    return (std::ssize(weights) + std::ssize(bias) + std::ssize(outlier_guard)) *
           int64_t{sizeof(Word)};
  }
};

/// Returns the width of a strip for a plain product of this depth. A shallow product is bound by
/// its output, and writes that fastest in whole rows. A matrix unit multiplies 64 columns in the
/// time that each strip takes to round its rows.
constexpr int64_t strip_columns_for(const GemmKernels& kernels, int64_t depth) {
  return depth <= 64 ? 256 : kernels.slice_words > 1 ? 128 : 64;
}

/// Where each word of `groups` x `layers` matrices of `depth` x `columns` lies once packed for a
/// table of kernels:
///
///     [group][strip of columns][layer][block of depth][panel][header rows, then steps][column]
///
/// That is the order in which they are multiplied, so weights stream through memory once, front to
/// back. Layers are Winograd's points, and a step is the depth that one word holds. Columns are
/// padded with zeros: fitted panels to whole vectors, so that a group's last panel may differ in
/// width from the others; and uniform ones to whole panels, each of which is a strip.
struct PackedLayout {
  const GemmKernels* kernels = nullptr;
  int64_t groups = 1;
  int64_t layers = 1;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t panel_columns = 1;
  int64_t word_shift = 0;  ///< The base-2 logarithm of the values in a word.
  int64_t block_depth = 1;
  int64_t block_words = 0;  ///< The words down a column of a whole block, with its header rows.
  int64_t depth_words = 0;  ///< The words down a column of all blocks.
  int64_t padded_columns = 0;
  int64_t panels = 0;         ///< The panels in a group.
  int64_t strip_columns = 1;  ///< A last strip of fitted panels may be a vector wider, or narrower.
  int64_t strips_per_group = 0;

  struct Matrices {
    int64_t groups = 1;
    int64_t layers = 1;
    int64_t depth = 1;
    int64_t columns = 1;
  };

  PackedLayout() = default;

  /// Lays out one plain matrix.
  PackedLayout(const GemmKernels& table, int64_t rows, int64_t outputs)
      : PackedLayout(table, {.depth = rows, .columns = outputs}, strip_columns_for(table, rows)) {}

  [[gnu::noinline]] PackedLayout(const GemmKernels& table, const Matrices& matrices,
                                 int64_t usual_strip_columns)
      : kernels(&table),
        groups(matrices.groups),
        layers(matrices.layers),
        depth(matrices.depth),
        columns(matrices.columns),
        panel_columns(table.panel_columns),
        word_shift(std::countr_zero(to_size(table.per_word))) {
    const bool uniform = table.panels == Panels::uniform;
    // Blocks end on a 4-bit group, or on a matrix unit's slice.
    const int64_t block_steps =
        round_up(even_part(std::max<int64_t>(steps(depth), 1), max_block_words),
                 uniform ? group_words : table.slice_words);
    block_depth = block_steps << word_shift;
    block_words = words_down(block_depth);
    depth_words = words_above(depth - depth % block_depth) + words_down(depth % block_depth);
    uniform ? cut_uniform_panels() : cut_fitted_panels(usual_strip_columns);
  }

  /// Returns the steps that hold `values` of depth, padded with zeros to a matrix unit's slices.
  [[nodiscard]] int64_t steps(int64_t values) const {
    return (((values + kernels->per_word - 1) >> word_shift) + kernels->slice_words - 1) &
           -kernels->slice_words;
  }
  /// Returns the words down a column of a block of `values`, with its header rows.
  [[nodiscard]] int64_t words_down(int64_t values) const {
    return values > 0 ? header_rows(kernels->format, values) + steps(values) : 0;
  }
  /// Returns the words down a column of the blocks above row `top`, which must start a block.
  [[nodiscard]] int64_t words_above(int64_t top) const {
    return is_integer(kernels->format) ? top / block_depth * block_words : top >> word_shift;
  }

  [[nodiscard]] int64_t words() const { return groups * padded_columns * layers * depth_words; }
  /// Returns the words from one uniform panel to the next.
  [[nodiscard]] int64_t panel_words() const { return depth_words * panel_columns; }
  /// Returns the words that packing fills before the first that it may skip, as it does padding.
  [[nodiscard]] int64_t filled_words() const {
    return padded_columns == columns && depth_words << word_shift == depth ? words() : 0;
  }
  [[nodiscard]] int64_t strips() const { return groups * strips_per_group; }

  [[nodiscard]] int64_t widest_strip() const {
    return std::max(strip(0).padded_columns, strip(strips_per_group - 1).padded_columns);
  }

  /// One strip of one group.
  struct Strip {
    int64_t group;
    int64_t first_column;  ///< The strip's first column within its group.
    int64_t columns;
    int64_t padded_columns;
    /// The offset of the strip's first layer, in words. Each layer takes
    /// `depth_words * padded_columns`.
    int64_t offset;
    /// The strip's offset in the packed bias, where each group is padded to whole vectors.
    int64_t bias_offset;
  };

  /// Returns strip `index`. Strips are numbered through all groups.
  [[nodiscard]] Strip strip(int64_t index) const {
    const int64_t group = index / strips_per_group;
    const int64_t place = index % strips_per_group;
    const int64_t first = place * strip_columns;
    const int64_t width = place + 1 < strips_per_group ? strip_columns : padded_columns - first;
    const int64_t before = group * padded_columns + first;
    return {group, first, std::min(width, columns - first), width, before * layers * depth_words,
            before};
  }

  /// The most columns in a panel on any target.
  static constexpr int64_t widest_panel = 80;

  /// One panel of one strip, through all blocks of depth.
  struct Panel {
    int64_t column;  ///< The panel's first column, numbered through all groups.
    int64_t columns;
    int64_t width;  ///< The columns with their padding.
    int64_t left;   ///< The columns of the strip that come before the panel.
    int64_t strip_width;
    int64_t strip_offset;
  };

  /// Returns the panel that starts at `column`, which is numbered through all groups.
  [[gnu::noinline]] [[nodiscard]] Panel panel_at(int64_t column) const {
    const int64_t place = std::min(column % columns / strip_columns, strips_per_group - 1);
    const Strip part = strip(column / columns * strips_per_group + place);
    const int64_t left = column % columns - part.first_column;
    const int64_t lanes = kernels->lanes;
    const int64_t odd =
        odd_panel_vectors(part.padded_columns / lanes, panel_columns / lanes) * lanes;
    const int64_t width = left + odd == part.padded_columns ? odd : panel_columns;
    return {column,     std::min(width, part.columns - left), width, left, part.padded_columns,
            part.offset};
  }

  /// Returns the offset of the words that hold `row` of `panel` in the first layer.
  [[gnu::noinline]] [[nodiscard]] int64_t offset_of(const Panel& panel, int64_t row) const {
    const int64_t top = row - row % block_depth;
    const int64_t values = std::min(block_depth, depth - top);
    return panel.strip_offset + words_above(top) * panel.strip_width +
           words_down(values) * panel.left +
           (header_rows(kernels->format, values) + ((row - top) >> word_shift)) * panel.width;
  }

  /// Returns memory for the weights and the bias, in which only the padding is set.
  [[gnu::noinline]] [[nodiscard]] PackedWeights allocate() const {
    return {AlignedArray<Word>(words(), filled_words()),
            AlignedArray<float>(groups * padded_columns)};
  }

  /// Stores `count` values of `row` in the words at `to`. In bf16 they fill half of each word.
  [[gnu::noinline]] void put(const float* values, int64_t count, int64_t row, Word* to) const {
    if (word_shift == 0) {
      std::memcpy(as_floats(to), values, to_size(count) * sizeof(float));
      return;
    }
    auto* halves = reinterpret_cast<std::byte*>(to) + row % 2 * 2;
    for (int64_t i = 0; i < count; ++i) {
      const std::uint16_t bits = bf16{values[i]}.bits();
      std::memcpy(halves + 4 * i, &bits, sizeof(bits));
    }
  }

  /// Packs one layer in float32 or bf16 from `source`, which has the groups' columns side by side.
  [[gnu::noinline]] void pack(const WeightSource& source, Word* packed) const {
    for (int64_t column = 0; column < groups * columns;) {
      const Panel panel = panel_at(column);
      if (source.strides[3] != 1 && source.has_dense_columns()) {
        pack_by_columns(source, panel, packed);
      } else {
        pack_by_rows(source, panel, packed);
      }
      column += panel.columns;
    }
  }

  /// Packs one layer whose value at (row, column) is `matrix[row * row_step + column *
  /// column_step]`. Each column is multiplied by its `scale`, if any.
  void pack(const float* matrix, int64_t row_step, int64_t column_step, Word* packed,
            std::span<const float> scale = {}) const {
    pack({matrix, 1, 1, depth, {0, 0, row_step, column_step}, scale}, packed);
  }

  /// Packs the bias. An empty `bias` stands for zeros.
  [[gnu::noinline]] void pack_bias(std::span<const float> bias, PackedWeights& packed) const {
    for (int64_t i = 0; i < groups * columns; ++i) {
      packed.bias[to_size(i / columns * padded_columns + i % columns)] =
          bias.empty() ? 0.0F : bias[to_size(i)];
    }
  }

  bool operator==(const PackedLayout&) const = default;

 private:
  void cut_uniform_panels() {
    panels = strips_per_group = ceil_div(columns, panel_columns);
    strip_columns = panel_columns;
    padded_columns = panels * panel_columns;
  }

  void cut_fitted_panels(int64_t usual_strip_columns) {
    const int64_t lanes = kernels->lanes;
    padded_columns = round_up(columns, lanes);
    const int64_t without_last_vector = std::max(padded_columns - lanes, lanes);
    strip_columns = round_up(even_part(without_last_vector, usual_strip_columns), panel_columns);
    // A panel and a half are better as two equal ones: the half would be bound by its loads.
    if (2 * padded_columns == 3 * panel_columns && strip_columns == panel_columns &&
        panel_columns > 2 * lanes) {
      strip_columns = padded_columns / 2;
    }
    panels = ceil_div(without_last_vector, panel_columns);
    strips_per_group = ceil_div(without_last_vector, strip_columns);
  }

  void pack_by_rows(const WeightSource& source, const Panel& panel, Word* packed) const {
    std::array<float, widest_panel> spare;  // NOLINT(*-member-init): written before it is read
    int64_t row = 0;
    for (int64_t tap = 0; tap < source.taps(); ++tap) {
      const float* from = source.row(tap / source.width, tap % source.width, 0);
      for (int64_t i = 0; i < source.channels; ++i, ++row) {
        const int64_t at = i * source.strides[2];
        for (int64_t j = 0; j < panel.columns; j += 16)
          prefetch(from, at + 8 * source.strides[2] + (panel.column + j) * source.strides[3]);
        put(source.read(from + at, panel.column, panel.columns, spare.data()), panel.columns, row,
            packed + offset_of(panel, row));
      }
    }
  }

  /// Reads the source in the order of its memory, and transposes a few rows at a time in L1. The
  /// hardware's prefetcher cannot follow as many streams as a panel has columns.
  void pack_by_columns(const WeightSource& source, const Panel& panel, Word* packed) const {
    constexpr int64_t most_rows = 32;
    std::array<float, most_rows * widest_panel> rows;  // NOLINT(*-member-init): written first
    const int64_t step = source.strides[3];
    const float* from = source.data + panel.column * step;
    int64_t row = 0;
    for (int64_t done = 0; done < depth; done += most_rows) {
      const int64_t count = std::min(most_rows, depth - done);
      transpose(from + done, step, panel.columns, count, rows.data(), widest_panel);
      const int64_t ahead = done + count < depth ? done + count : panel.columns * step;
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t j = i; j < panel.columns; j += most_rows) {
          prefetch(from, ahead + j * step + 15);
          prefetch(from, ahead + j * step + 31);
        }
        float* values = rows.data() + i * widest_panel;
        put(source.scaled(values, panel.column, panel.columns, values), panel.columns, row,
            packed + offset_of(panel, row));
        // The next value in memory is the same channel's next tap, or the next channel's first.
        row += source.channels;
        if (row >= depth) row -= depth - 1;
      }
    }
  }
};

}  // namespace sennit::detail
