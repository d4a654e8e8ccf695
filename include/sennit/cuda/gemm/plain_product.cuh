#pragma once

#include <cstddef>
#include <cstdint>

#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/gemm/tiled_product.cuh>

namespace sennit::detail::gpu {

/// The tiled product's problem for `sums = operands weights^T`. The number of columns must be even.
struct PlainProblem {
  static constexpr int granule_bytes = 16;
  static constexpr bool rows_overlap = false;

  Rows operands;
  Matrix matrix;
  float* sums;
  int sums_step;
  int count;
  /// If these are not null, the number of rows is `*end_row - *first_row`, which only the device
  /// knows.
  const int* first_row = nullptr;
  const int* end_row = nullptr;

  struct Place {
    int granule;
    bool wanted;
  };

  [[nodiscard]] SENNIT_DEVICE int rows() const { return count; }
  [[nodiscard]] SENNIT_DEVICE int columns() const { return matrix.rows; }
  [[nodiscard]] SENNIT_DEVICE static int groups() { return 1; }
  [[nodiscard]] SENNIT_DEVICE static int depth_parts() { return 1; }
  [[nodiscard]] SENNIT_DEVICE const Matrix& weights() const { return matrix; }

  [[nodiscard]] SENNIT_DEVICE const std::byte* cursor(int row, int /*group*/) const {
    return operands.row(least(row, count - 1));
  }
  [[nodiscard]] SENNIT_DEVICE static Place place(int granule, bool wanted) {
    return {granule, wanted};
  }
  [[nodiscard]] SENNIT_DEVICE static Source source(const std::byte* row, const Place& place) {
    return {row + wide(place.granule, granule_bytes), place.wanted};
  }
  [[nodiscard]] SENNIT_DEVICE static float bias(int /*column*/) { return -0.0F; }  // adds nothing

  SENNIT_DEVICE void finish(int row, const ProductTile& /*tile*/, const RowSums& mine) const {
    SENNIT_DEVICE_UNROLL
    for (int j = 0; j < RowSums::count; ++j) {
      float* to = sums + wide(row, sums_step) + mine.columns[j];
      const auto& values = mine.runs[j].values;
      const int left = columns() - mine.columns[j];
      if (left >= 4 && reinterpret_cast<std::uintptr_t>(to) % 16 == 0) {
        store(to, mine.runs[j]);
      } else {
        if (left >= 2) store(to, Floats<2>{{values[0], values[1]}});
        if (left >= 4) store(to + 2, Floats<2>{{values[2], values[3]}});
      }
    }
  }

  /// Returns a copy whose `count` is read from `first_row` and `end_row`, if they are given.
  [[nodiscard]] SENNIT_DEVICE PlainProblem resolved() const {
    PlainProblem known = *this;
    if (end_row != nullptr) known.count = *end_row - *first_row;
    return known;
  }
};

template <class P, int Columns>
struct TiledKernel<P, Columns, PlainProblem> : TiledProduct<P, Columns> {
  using Arguments = PlainProblem;
  SENNIT_DEVICE static void run(const PlainProblem& problem) {
    TiledKernel::multiply(problem.resolved());
  }
};

/// Enqueues the product of all `problem.count` rows by cuBLAS, which cannot read integer weights.
inline void multiply_with_blas(Resources& resources, WeightFormat format,
                               const PlainProblem& problem) {
  const Matrix& matrix = problem.matrix;
  const int bytes = operand_bytes(format);
  resources.blas().multiply(
      {.form = Gemm::Form::a_bt,
       .type = blas_type(format),
       .rows = problem.count,
       .columns = matrix.rows,
       .depth = matrix.depth,
       .a = {problem.operands.data, to_int(problem.operands.row_bytes / bytes)},
       .b = {matrix.values.data, to_int(matrix.values.row_bytes / bytes)},
       .c = {problem.sums, problem.sums_step}});
}

/// Plain products with weights of one precision.
struct PlainProduct {
  WeightFormat format;
  TiledKernels<PlainProblem> kernels;

  template <class P>
  static PlainProduct of() {
    return {format_of<P>, TiledKernels<PlainProblem>::of<P>()};
  }

  /// Enqueues the product. cuBLAS computes it, unless cuBLAS cannot read the weights or would
  /// multiply rows that are not there. Sums past the rows that the device knows of are left
  /// undefined.
  void multiply(Resources& resources, const PlainProblem& problem) const {
    const Matrix& matrix = problem.matrix;
    const bool fast = format != WeightFormat::f32 || has_fast_tf32(resources.device());
    if (is_integer(format) || (problem.end_row != nullptr && fast)) {
      kernels.launch(resources.device(), resources.stream(), problem.count, matrix.rows, 1,
                     problem);
      return;
    }
    multiply_with_blas(resources, format, problem);
  }
};

}  // namespace sennit::detail::gpu
