#pragma once

// What the ways to compute a layer of codes or of bf16 have in common.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <sennit/core/runner.hpp>
#include <sennit/gemm/aligned_array.hpp>
#include <sennit/narrow/kernel_table.hpp>

namespace sennit::detail {

/// The deepest sum of products of codes that cannot overflow 32 bits.
inline constexpr int64_t max_exact_depth = INT32_MAX / (255 * 255);

/// Returns a batch of products of [rows, depth] by [depth, columns] as a convolution.
inline ConvGeometry product_geometry(int64_t batch, int64_t rows, int64_t depth, int64_t columns) {
  return {1, {1, 1, 1, 1, 1, 0}, {rows, rows, 1, 1, 1, 0}, batch, depth, columns};
}

/// The distances between an image's values.
struct PixelSteps {
  int64_t image = 0;
  int64_t row = 0;
  int64_t pixel = 0;
  int64_t group = 0;
  int64_t channel = 1;  ///< Only an input may have any other than 1.

  [[nodiscard]] PixelSteps times(int64_t factor) const {
    return {image * factor, row * factor, pixel * factor, group * factor, channel * factor};
  }

  [[nodiscard]] int64_t at(int64_t n, int64_t y, int64_t x) const {
    return n * image + y * row + x * pixel;
  }
};

/// The tensors of one run.
struct NarrowOperands {
  const Code* input = nullptr;
  std::int32_t input_zero = 0;
  std::byte* output = nullptr;
  const std::byte* residual = nullptr;
  PixelSteps input_steps{};  ///< These count bytes, and the others values.
  PixelSteps output_steps{};
  PixelSteps residual_steps{};  ///< The step between its groups must be the output's.
  FilterValues filters{};
  /// True if `filters` has values for one group, which serve all.
  bool groups_share_filters = false;
  NarrowEpilogue epilogue{};
};

/// The weights of all groups.
struct GroupedWeights {
  NarrowWeights first;
  int64_t group_step;
  /// Each filter's zero point, as that of a signed code, or null for zeros.
  const std::int32_t* zeros;
};

/// The offsets of a tile's pixels in the output and in the residual.
class PixelOffsets {
 public:
  using List = std::array<int64_t, max_narrow_rows + 3>;

  /// Adds `count` pixels of one row, from (n, y, x) on.
  void add(const NarrowOperands& operands, int64_t n, int64_t y, int64_t x, int64_t count) {
    fill(output_.data() + rows_, operands.output_steps.at(n, y, x), operands.output_steps.pixel,
         count);
    if (operands.residual != nullptr)
      fill(residual_.data() + rows_, operands.residual_steps.at(n, y, x),
           operands.residual_steps.pixel, count);
    rows_ += count;
  }

  [[nodiscard]] int64_t rows() const { return rows_; }

  /// Returns the pixels, in a form that points into this object.
  [[nodiscard]] OutputRows of(const NarrowOperands& operands) const {
    return {rows_,
            {operands.output, output_.data()},
            {operands.residual, residual_.data()},
            operands.filters,
            operands.epilogue};
  }

  /// Writes up to three more offsets than `count`, which lets it use vectors.
  static void fill(int64_t* offsets, int64_t first, int64_t step, int64_t count) {
    using Two = int64_t __attribute__((vector_size(16)));
    Two low{first, first + step};
    Two high = low + 2 * step;
    for (int64_t i = 0; i < count; i += 4, low += 4 * step, high += 4 * step) {
      std::memcpy(offsets + i, &low, sizeof(Two));
      std::memcpy(offsets + i + 2, &high, sizeof(Two));
    }
  }

 private:
  int64_t rows_ = 0;
  List output_;
  List residual_;
};

/// A way to compute a layer. The packed weights depend only on the layer's channels and taps.
class NarrowPlan {
 public:
  NarrowPlan() = default;
  NarrowPlan(const NarrowPlan&) = delete;
  NarrowPlan& operator=(const NarrowPlan&) = delete;
  virtual ~NarrowPlan() = default;

  /// Prepares for images of another size. It allocates nothing for a size that it has had.
  virtual void resize(const ConvGeometry& geometry) = 0;
  [[nodiscard]] virtual int64_t packed_words() const = 0;
  virtual void pack(Runner& runner, const GroupedWeights& weights, Word* packed) const = 0;
  [[nodiscard]] virtual Workspace workspace() const = 0;
  virtual void run(Runner& runner, const Word* packed, const NarrowOperands& operands) const = 0;
};

/// Returns the time of `values` results of this depth, in the units of `Job::cost`.
inline double narrow_cost(const NarrowKernels& kernels, int64_t values, int64_t depth) {
  constexpr int64_t epilogue_steps = 6;
  return static_cast<double>(values) / static_cast<double>(kernels.lanes) *
         static_cast<double>(ceil_div(depth, kernels.per_word()) + epilogue_steps);
}

}  // namespace sennit::detail
