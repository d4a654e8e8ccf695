#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packed_matrix.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/staging.hpp>
#include <sennit/gemm/tiling.hpp>

namespace sennit::detail {

using BlockOffsets = std::array<int64_t, max_block_rows>;

/// Packed weights, wherever they are kept. The bias may be null.
struct PackedView {
  const PackedLayout& layout;
  const Word* words;
  const float* bias;

  PackedView(const PackedLayout& shape, const Word* packed)
      : layout(shape), words(packed), bias() {}
  PackedView(const PackedMatrix& matrix)
      : layout(matrix.layout()), words(matrix.words()), bias(matrix.bias()) {}
};

/// A part of a product, while it is still in the cache.
struct ProductPiece {
  Range panels;
  /// The first panel of the next piece; for the last piece, its own first panel.
  int64_t next_panel;
  const float* sums;
  int64_t row_step;
};

/// Multiplies a block of up to `max_block_rows` rows by weights in uniform panels.
class RowBlockProduct {
 public:
  /// Returns the scratch bytes for `rows` rows of up to `depth` values, with pieces in multiples of
  /// `strip_panels`.
  static int64_t scratch_bytes(const GemmKernels& kernels, int64_t rows, int64_t depth,
                               int64_t strip_panels) {
    rows = std::min(rows, max_block_rows);
    const int64_t panels = round_up(deep_piece_panels, strip_panels);
    const int64_t piece = std::max(piece_floats, rows * panels * kernels.panel_columns) + rows * 16;
    const int64_t converted =
        kernels.format == WeightFormat::f32 ? 0 : rows * spread_step(depth + 16);
    return (piece + converted) * int64_t{sizeof(float)};
  }

  /// Takes rows of floats, and converts them into `scratch` if the kernels cannot read them.
  RowBlockProduct(const PackedView& b, int64_t rows, Rows<const float> a, std::byte* scratch)
      : RowBlockProduct(b, rows, {as_words(a.base), a.offsets}, 1, scratch) {
    const GemmKernels& kernels = *b.layout.kernels;
    if (kernels.a_words != kernels.per_word || (b.layout.depth & (kernels.per_word - 1)) != 0)
      convert(a);
  }

  /// Takes rows that have been staged, whose words are `a_step` apart.
  RowBlockProduct(const PackedView& b, int64_t rows, Rows<const Word> a, int64_t a_step,
                  std::byte* scratch)
      : b_(b), rows_(rows), a_(a), a_step_(a_step), scratch_(reinterpret_cast<float*>(scratch)) {}

  /// Writes the columns of `panels`, with their padding, to rows that start at column 0.
  void write(Range panels, Rows<float> c) const {
    fill(panels, {c, b_.layout.padded_columns}, false);
  }

  /// Like `write`, but writes nothing past the matrix's last column, and adds to `c` if `adds`.
  void write_exactly(Range panels, Rows<float> c, bool adds, bool backwards = false) const {
    fill(panels, {c, b_.layout.columns, {adds ? c.base : nullptr, c.offsets}}, backwards);
  }

  /// Computes `c = activation(product + addend)` for the columns of `panels` that exist. The rows
  /// of both start at column 0, and the addend may be null or `c`.
  void store(Range panels, Rows<float> c, Rows<const float> addend,
             const ActivationRule& activation = {}) const {
    fill(panels, {c, b_.layout.columns, addend, activation}, false);
  }

  /// Hands the columns of `panels` to `finish(ProductPiece)`, some strips at a time. Taking the
  /// pieces `backwards` in every other pass begins with the weights that are still in the cache.
  template <class Finish>
  void for_each_piece(Range panels, int64_t strip_panels, bool backwards,
                      const Finish& finish) const {
    const int64_t width = b_.layout.panel_columns;
    int64_t size = panels.size();
    if (rows_ * size * width > piece_floats || size * b_.layout.panel_words() > piece_weights) {
      const bool deep = rows_ > tile_rows && b_.layout.depth > b_.layout.block_depth;
      size = std::max(fitting_panels(strip_panels),
                      round_up(deep ? deep_piece_panels : 1, strip_panels));
    }
    BlockOffsets offsets;  // NOLINT(*-member-init): written before it is read
    const int64_t row_step = size * width + 16;
    for (int64_t r = 0; r < rows_; ++r) offsets[to_size(r)] = r * row_step;

    for_each_batch(panels, size, backwards, [&, this](Range piece, int64_t next) {
      multiply(piece, {{scratch_, offsets.data()}, piece.size() * width}, 0, next, false);
      finish(ProductPiece{piece, next, scratch_, row_step});
    });
  }

 private:
  /// The most sums in a piece, which should stay in L1 beside the operands.
  static constexpr int64_t piece_floats = 2048;
  /// The most words of weights in a piece. They should be a small part of L2, or going backwards
  /// would gain nothing.
  static constexpr int64_t piece_weights = 32 << 10;
  /// The number of panels that share each block of A when there are several blocks of depth.
  static constexpr int64_t deep_piece_panels = 4;

  /// Returns the panels in a piece: as many whole strips as fit, and at least one strip.
  [[nodiscard]] int64_t fitting_panels(int64_t strip_panels) const {
    const int64_t most = std::min(piece_floats / (rows_ * b_.layout.panel_columns),
                                  piece_weights / (b_.layout.panel_words() + 1));
    return std::max<int64_t>(most / strip_panels, 1) * strip_panels;
  }

  /// Cuts `panels` into batches of `size`, and calls `visit(batch, next_panel)` for each.
  template <class Visit>
  static void for_each_batch(Range panels, int64_t size, bool backwards, const Visit& visit) {
    const int64_t step = backwards ? -size : size;
    const auto inside = [&](int64_t panel) { return panel >= panels.begin && panel < panels.end; };
    int64_t first = panels.begin;
    if (backwards && size < panels.size()) first += (panels.size() - 1) / size * size;
    for (; inside(first); first += step) {
      visit(Range{first, std::min(first + size, panels.end)},
            inside(first + step) ? first + step : first);
    }
  }

  /// Where a product goes. `columns` counts those that are written, from the start of the rows.
  struct Destination {
    Rows<float> c;
    int64_t columns;
    Rows<const float> addend{};
    ActivationRule activation{};
  };

  /// Multiplies the rows by `panels`, some at a time. The rows of `whole` start at column 0.
  [[gnu::noinline]] void fill(Range panels, const Destination& whole, bool backwards) const {
    const bool at_once = !backwards && b_.layout.depth <= b_.layout.block_depth;
    const int64_t batch = at_once             ? panels.size()
                          : rows_ > tile_rows ? deep_piece_panels
                                              : fitting_panels(1);
    for_each_batch(panels, batch, backwards, [&, this](Range some, int64_t next) {
      multiply(some, whole, some.begin * b_.layout.panel_columns, next, true);
    });
  }

  /// Multiplies the rows by `panels`, a block of depth at a time. They begin at column
  /// `first` of `to`. The first block adds the bias and the addend, and the last one activates.
  [[gnu::noinline]] void multiply(Range panels, const Destination& to, int64_t first,
                                  int64_t next_panel, bool is_far) const {
    const PackedLayout& layout = b_.layout;
    const int64_t skipped = panels.begin * layout.panel_columns;
    Product
        product;  // Given initialisers, GCC would first clear it all, which a small product feels.
    product.rows = rows_;
    product.columns = std::min(to.columns - first, panels.size() * layout.panel_columns);
    product.a = a_;
    product.a_step = a_step_;
    product.a_scales = scales_.data();
    product.b = b_.words + skipped * layout.depth_words;
    product.b_step = layout.depth_words;
    product.c = {to.c.base + first, to.c.offsets};
    product.c_is_far = is_far;
    if (b_.bias != nullptr) product.bias = b_.bias + skipped;
    if (to.addend.base != nullptr) product.addend = {to.addend.base + first, to.addend.offsets};

    int64_t left = layout.depth;
    for (; left > layout.block_depth; left -= layout.block_depth) {
      product.b_depth = layout.block_depth;
      product.upcoming.base = product.b + layout.block_words * layout.panel_columns;
      layout.kernels->multiply(product);
      product.a.base += layout.steps(layout.block_depth) * layout.kernels->a_words * a_step_;
      product.b = product.upcoming.base;
      product.bias = nullptr;
      product.addend = {product.c.base, product.c.offsets};
      product.c_is_far = false;
    }
    product.b_depth = left;
    product.activation = to.activation;
    product.upcoming.base = b_.words + next_panel * layout.panel_words();
    layout.kernels->multiply(product);
  }

  [[gnu::noinline]] void convert(Rows<const float> a) {
    const PackedLayout& layout = b_.layout;
    const int64_t row_step = spread_step(layout.steps(layout.depth) * layout.kernels->a_words + 14);
    auto* words = reinterpret_cast<Word*>(scratch_);
    for (int64_t r = 0; r < rows_; ++r) {
      offsets_[to_size(r)] = r * row_step;
      scales_[to_size(r)] =
          layout.kernels->convert(a.base + a.offsets[r], layout.depth, words + r * row_step);
    }
    a_ = {words, offsets_.data()};
    scratch_ += rows_ * row_step;
  }

  PackedView b_;
  int64_t rows_;
  Rows<const Word> a_;
  int64_t a_step_;
  float* scratch_;
  // These two arrays are written by `convert`, and read only after it.
  BlockOffsets offsets_;
  std::array<float, max_block_rows> scales_;
};

/// Returns the cost of multiplying `rows` rows by `panels` panels, in the unit of cost.hpp. A short
/// tile is bound by its loads.
inline double panel_cost(const PackedLayout& layout, int64_t rows, int64_t panels) {
  return static_cast<double>(std::max<int64_t>(rows, 3)) * static_cast<double>(panels) *
         static_cast<double>((layout.steps(layout.depth) * layout.kernels->a_words + 4) *
                             vectors_per_panel);
}

}  // namespace sennit::detail
