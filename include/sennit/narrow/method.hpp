#pragma once

// Chooses how a narrow layer is computed.

#include <cstdint>
#include <memory>

#include <sennit/narrow/depthwise.hpp>
#include <sennit/narrow/kernels.hpp>
#include <sennit/narrow/mec.hpp>
#include <sennit/narrow/winograd.hpp>
#include <sennit/simd/amx.hpp>
#include <sennit/simd/extensions.hpp>

namespace sennit::detail {

/// A method fixes the order of the packed weights, and never a result. It suits any size of image.
struct NarrowMethod {
  const NarrowKernels* kernels;
  ConvAlgorithm algorithm;

  /// Returns a plan, which must be given a size before anything else.
  [[nodiscard]] std::unique_ptr<NarrowPlan> make_plan() const {
    using Owner = std::unique_ptr<NarrowPlan>;
    if (algorithm == ConvAlgorithm::depthwise) return Owner{new NarrowDepthwise{*kernels}};
    if (algorithm == ConvAlgorithm::winograd) return Owner{new IntegerWinograd{*kernels}};
    return Owner{new NarrowMec{*kernels}};
  }
};

inline CodeProducts best_code_products(Isa isa) {
  if (!extensions().vnni(isa))
    return extensions().sdot(isa) ? CodeProducts::sdot : CodeProducts::widened;
#ifdef __x86_64__
  if (isa == Isa::avx512 && extensions().amx_int8 && amx::is_permitted()) return CodeProducts::amx;
#endif
  return CodeProducts::vnni;
}

inline bool uses_amx_for_bf16() {
#ifdef __x86_64__
  return extensions().amx_bf16 && amx::is_permitted();
#else
  return false;
#endif
}

/// What the choice of a method depends on.
struct NarrowProblem {
  Conv2dShape shape;  ///< For a matrix product, the default.
  bool has_weight_zeros;
  const NarrowWeights* weights;  ///< Null unless they are constant.
};

/// Returns the `wanted` algorithm if it can compute the layer, and otherwise the cheapest.
inline NarrowMethod choose_integer_method(ThisBuild build, Isa isa, ConvAlgorithm wanted,
                                          const NarrowProblem& problem) {
  const NarrowKernels& kernels = integer_kernels(build, isa, best_code_products(isa));
  if (wanted == ConvAlgorithm::mec) return {&kernels, wanted};
  if (NarrowDepthwise::suits(problem.shape))
    return {
        problem.has_weight_zeros ? &integer_kernels(build, isa, CodeProducts::widened) : &kernels,
        ConvAlgorithm::depthwise};
  const ConvGeometry geometry = check_shape(problem.shape);
  if (problem.weights == nullptr || problem.has_weight_zeros ||
      !IntegerWinograd::suits(problem.shape))
    return {&kernels, ConvAlgorithm::mec};
  // Winograd's weights take eight times the memory, so a small gain is not worth it.
  const double direct =
      narrow_cost(kernels, size_of(geometry.output_shape()), 9 * geometry.group_channels);
  const bool pays = wanted == ConvAlgorithm::winograd ||
                    (!kernels.has_matrix_unit && kernels.winograd.can_pay &&
                     1.25 * IntegerWinograd::cost_of(kernels, geometry) < direct);
  return {&kernels, pays && IntegerWinograd::is_exact(geometry, *problem.weights)
                        ? ConvAlgorithm::winograd
                        : ConvAlgorithm::mec};
}

}  // namespace sennit::detail
