#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <sennit/ops/scratch_tiles.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Returns the determinant of a row-major n x n matrix, which it overwrites, by Gaussian
/// elimination with partial pivoting. A matrix that holds a NaN gives NaN.
inline double eliminate_for_determinant(double* matrix, int64_t n) {
  // The product's exponent is kept apart, so that only the result itself can overflow.
  double fraction = 1;
  int exponent = 0;
  for (int64_t k = 0; k < n; ++k) {
    double* top = matrix + k * n;
    double* best = top;
    for (int64_t row = k + 1; row < n; ++row) {
      if (std::abs(matrix[row * n + k]) > std::abs(best[k])) best = matrix + row * n;
    }
    if (best != top) std::swap_ranges(top + k, top + n, best + k);
    const double pivot = top[k];
    int shift = 0;
    fraction = std::frexp(fraction * (best != top ? -pivot : pivot), &shift);
    exponent += shift;
    for (int64_t row = k + 1; row < n; ++row) {
      double* below = matrix + row * n;
      const double factor = pivot != 0 ? below[k] / pivot : below[k];
      for (int64_t column = k + 1; column < n; ++column) below[column] -= factor * top[column];
    }
  }
  return std::ldexp(fraction, exponent);
}

/// The determinant of each matrix in a stack, computed in `double`.
struct Determinant final : Primitive {
  static constexpr std::string_view kind = "determinant";
  Determinant() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      const Strided& input = shapes.inputs[0];
      return Bound{input.type, size_of(shapes.outputs[0].shape), input.shape.back()};
    });
  }

 private:
  struct Bound {
    DataType type{};
    int64_t matrices = 0;
    int64_t n = 0;

    [[nodiscard]] Workspace workspace() const {
      return {.worker_bytes = n * n * int64_t{sizeof(double)}};
    }

    void run(Context& context, const Operands& operands) const {
      const int64_t tiles = std::clamp<int64_t>(matrices * n * n / 1024, 1, matrices);
      // The cost only decides whether the team joins in, so a bound on it does no harm.
      const int64_t work = matrices * n * n * std::min<int64_t>(2 * n + 20, 1024);
      run_tiles_with_scratch(
          context, tiles, work, workspace(), [&, this](int64_t tile, std::byte* own) {
            find(share(matrices, tiles, tile), operands, reinterpret_cast<double*>(own));
          });
    }

    void find(Range mine, const Operands& operands, double* matrix) const {
      for (int64_t i = mine.begin; i < mine.end; ++i) {
        widen_values(type, operands.addresses[0], i * n * n, 1, n * n, matrix);
        const double result = eliminate_for_determinant(matrix, n);
        narrow_values(&result, 1, type, operands.addresses[1], i, 1);
      }
    }
  };
};

namespace rules {

inline void determinant(Site& site) {
  site.require_rank(0, 2);
  const Id x = site.real_input(0);
  const Extents shape = site.shape(x);
  if (shape[shape.size() - 2] != shape.back())
    fail({"the input has shape ", shape, ", but its last two extents must be equal."});
  site.give(site.emit(Determinant{}, {x}, {site.type(x), shape.part(0, shape.size() - 2)},
                      {{2.0 / 3 * static_cast<double>(shape.back().current()), site.size(x)}}));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Det{.name = "Det", .rule = rules::determinant};

}  // namespace sennit::detail::operators
