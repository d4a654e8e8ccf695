#pragma once

// A product whose operands both change from run to run, as in attention and in all of training.

#include <algorithm>
#include <cstddef>
#include <numeric>

#include <sennit/core/carver.hpp>
#include <sennit/core/job.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/panel_multiply.hpp>

namespace sennit::detail {

/// A batch of matrices.
template <class T>
struct Matrices {
  T* data = nullptr;
  int64_t batch_step = 0;
  int64_t row_step = 0;
  int64_t column_step = 1;

  [[nodiscard]] T* at(int64_t matrix, int64_t row, int64_t column) const {
    return data + matrix * batch_step + row * row_step + column * column_step;
  }
};

/// The operands of `c = activation(a b + addend)`. In `a` and `b` either rows or columns are
/// contiguous, and in `c` and `addend` rows are. The addend may be null or `c`.
struct GeneralProduct {
  int64_t count;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Matrices<const float> a;
  Matrices<const float> b;
  Matrices<float> c;
  Matrices<const float> addend{};
  ActivationRule activation{};
};

/// Computes a `GeneralProduct`. A tile packs a block of B into its worker's L2, and takes all its
/// rows through it. Tiles depend on the team, but the bits of uniform panels do not. The kernels
/// must be able to `stage`.
class GeneralProductJob final : public Job {
 public:
  GeneralProductJob(const GemmKernels& kernels, const GeneralProduct& product, int64_t workers)
      : kernels_(kernels),
        product_(product),
        block_depth_(round_up(
            even_part(product.depth, max_block_words * weights_per_word(kernels.format)), 2)),
        strip_columns_(round_up(even_part(product.columns, most_columns), kernels.panel_columns)),
        strips_(ceil_div(product.columns, strip_columns_)),
        bands_(product.count * strips_ >= 8 * workers
                   ? 1
                   : std::min(ceil_div(product.rows, 24),
                              workers / std::gcd(workers, product.count * strips_))) {}

  [[nodiscard]] int64_t tiles(int64_t /*phase*/) const override {
    return product_.count * strips_ * bands_;
  }

  [[nodiscard]] Workspace workspace() const override {
    Carver counter;
    static_cast<void>(carve(counter));
    return {.worker_bytes = counter.bytes()};
  }

  /// Returns the bytes that a worker needs for any product.
  static int64_t most_worker_bytes(const GemmKernels& kernels) {
    const int64_t depth = max_block_words * weights_per_word(kernels.format);
    const GeneralProduct largest{1, 1, depth, most_columns, {.column_step = 2}, {}, {}};
    return GeneralProductJob{kernels, largest, 1}.workspace().worker_bytes;
  }

  [[nodiscard]] double cost() const override {
    const PackedLayout whole{kernels_, product_.depth, product_.columns};
    return panel_cost(whole, product_.count * (product_.rows + 8), whole.panels);
  }

  void run(int64_t /*phase*/, int64_t tile, Worker& worker) const override {
    Carver memory{worker.scratch};
    const Scratch scratch = carve(memory);
    const int64_t matrix = tile / bands_ / strips_;
    const int64_t left = tile / bands_ % strips_ * strip_columns_;
    const Range band = share(product_.rows, bands_, tile % bands_);
    const int64_t height = round_up(even_part(band.size(), block_rows), tile_rows);
    for (int64_t top = 0; top < product_.depth; top += block_depth_) {
      const PackedLayout layout{kernels_, std::min(block_depth_, product_.depth - top),
                                std::min(strip_columns_, product_.columns - left)};
      stage_matrix(layout, product_.b.at(matrix, top, left), product_.b.row_step,
                   product_.b.column_step, scratch.b);
      if (has_bias())
        std::copy_n(product_.addend.at(matrix, 0, left), layout.columns, scratch.bias);
      for (int64_t row = band.begin; row < band.end; row += height)
        multiply(layout, {matrix, row, std::min(height, band.end - row), top, left}, scratch);
    }
  }

 private:
  static constexpr int64_t most_columns = 256;
  static constexpr int64_t block_rows = 96;

  struct Scratch {
    Word* b;
    float* bias;
    Word* planes;
    std::byte* rest;
  };

  struct Place {
    int64_t matrix;
    int64_t row;
    int64_t rows;
    int64_t top;  ///< The block's first index along the depth.
    int64_t column;
  };

  /// True if the addend repeats one row. That row is then used as a bias, which starts the sums in
  /// their registers.
  [[nodiscard]] bool has_bias() const {
    return product_.addend.data != nullptr && product_.addend.row_step == 0;
  }

  [[nodiscard]] Scratch carve(Carver& memory) const {
    const int64_t steps = block_depth_ / weights_per_word(kernels_.format);
    const int64_t planes = product_.a.column_step == 1 ? 0 : block_rows / kernels_.lanes;
    return {memory.take<Word>(steps * strip_columns_), memory.take(strip_columns_),
            memory.take<Word>(planes * plane_floats(steps, kernels_.lanes)),
            memory.take<std::byte>(
                RowBlockProduct::scratch_bytes(kernels_, block_rows, block_depth_, 1))};
  }

  void multiply(const PackedLayout& layout, const Place& place, const Scratch& scratch) const {
    const auto& [count, rows, depth, columns, a, b, c, addend, activation] = product_;
    const int64_t lanes = kernels_.lanes;
    const int64_t plane = plane_floats(layout.steps(layout.depth), lanes);
    const bool staged = a.column_step != 1;
    const float* first = a.at(place.matrix, place.row, place.top);
    if (staged)
      kernels_.stage(
          {first, a.column_step, layout.depth, place.rows, scratch.planes, lanes, plane});
    RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
    for (int64_t r = 0; r < place.rows; ++r) {
      offsets.input[to_size(r)] = staged ? r / lanes * plane + r % lanes : r * a.row_step;
      offsets.output[to_size(r)] = r * c.row_step;
      offsets.residual[to_size(r)] = r * addend.row_step;
    }
    const bool opens = place.top == 0;
    PackedView panels{layout, scratch.b};
    if (opens && has_bias()) panels.bias = scratch.bias;
    const int64_t* starts = offsets.input.data();
    const RowBlockProduct block =
        staged ? RowBlockProduct{panels, place.rows, {scratch.planes, starts}, lanes, scratch.rest}
               : RowBlockProduct{panels, place.rows, {first, starts}, scratch.rest};
    const Rows<float> to{c.at(place.matrix, place.row, place.column), offsets.output.data()};
    Rows<const float> start{opens ? nullptr : to.base, to.offsets};
    if (opens && addend.data != nullptr && !has_bias())
      start = {addend.at(place.matrix, place.row, place.column), offsets.residual.data()};
    block.store({0, layout.panels}, to, start,
                place.top + layout.depth == depth ? activation : ActivationRule{});
  }

  const GemmKernels& kernels_;
  GeneralProduct product_;
  int64_t block_depth_;
  int64_t strip_columns_;
  int64_t strips_;
  int64_t bands_;  ///< The number of bands that the rows are cut into.
};

}  // namespace sennit::detail
