#pragma once

// Chooses how a layer of codes is computed.

#include <cstdint>
#include <memory>

#include <sennit/integer/depthwise.hpp>
#include <sennit/integer/kernels.hpp>
#include <sennit/integer/mec.hpp>
#include <sennit/integer/winograd.hpp>
#include <sennit/simd/amx.hpp>
#include <sennit/simd/extensions.hpp>

namespace sennit::detail {

/// A method fixes the order of the packed weights, and never a result. It suits any size of image.
struct IntegerMethod {
  const IntegerKernels* kernels;
  ConvAlgorithm algorithm;

  /// Returns a plan, which must be given a size before anything else.
  [[nodiscard]] std::unique_ptr<IntegerPlan> make_plan() const {
    using Owner = std::unique_ptr<IntegerPlan>;
    if (algorithm == ConvAlgorithm::depthwise) return Owner{new IntegerDepthwise{*kernels}};
    if (algorithm == ConvAlgorithm::winograd) return Owner{new IntegerWinograd{*kernels}};
    return Owner{new IntegerMec{*kernels}};
  }
};

inline CodeProducts best_code_products(Isa isa) {
  if (!extensions().vnni(isa)) return CodeProducts::widened;
#ifdef __x86_64__
  if (isa == Isa::avx512 && extensions().amx_int8 && amx::is_permitted()) return CodeProducts::amx;
#endif
  return CodeProducts::vnni;
}

/// What the choice of a method depends on.
struct IntegerProblem {
  Conv2dShape shape;  ///< For a matrix product, the default.
  bool has_weight_zeros;
  const WeightCodes* weights;  ///< Null unless they are constant.
};

/// Returns the `wanted` algorithm if it can compute the layer, and otherwise the cheapest.
inline IntegerMethod choose_integer_method(ThisBuild build, Isa isa, ConvAlgorithm wanted,
                                           const IntegerProblem& problem) {
  const IntegerKernels& kernels = integer_kernels(build, isa, best_code_products(isa));
  if (wanted == ConvAlgorithm::mec) return {&kernels, wanted};
  if (IntegerDepthwise::suits(problem.shape))
    return {
        problem.has_weight_zeros ? &integer_kernels(build, isa, CodeProducts::widened) : &kernels,
        ConvAlgorithm::depthwise};
  const ConvGeometry geometry = check_shape(problem.shape);
  if (problem.weights == nullptr || problem.has_weight_zeros ||
      !IntegerWinograd::suits(problem.shape))
    return {&kernels, ConvAlgorithm::mec};
  // Winograd's weights take eight times the memory, so a small gain is not worth it.
  const double direct =
      integer_cost(kernels, size_of(geometry.output_shape()), 9 * geometry.group_channels);
  const bool pays =
      wanted == ConvAlgorithm::winograd ||
      (!kernels.has_matrix_unit && 1.25 * IntegerWinograd::cost_of(kernels, geometry) < direct);
  return {&kernels, pays && IntegerWinograd::is_exact(geometry, *problem.weights)
                        ? ConvAlgorithm::winograd
                        : ConvAlgorithm::mec};
}

}  // namespace sennit::detail
