#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include <sennit/conv/depthwise.hpp>
#include <sennit/conv/depthwise_choice.hpp>
#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/mec.hpp>
#include <sennit/conv/options.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/conv/winograd.hpp>
#include <sennit/conv/winograd_choice.hpp>
#include <sennit/core/error.hpp>

// The searches of Winograd and depthwise are marked cold, which compiles them for size. MEC's path
// through `plan_conv` is not: GCC takes all that follows a certain call of cold code for cold too,
// and would find that in a user's function that makes a layer and then runs it.

namespace sennit::detail {

inline ConvGeometry with_batch(ConvGeometry geometry, int64_t batch) {
  geometry.batch = batch;
  return geometry;
}

/// Makes a plan as `std::make_unique` would, without compiling a smart pointer for each algorithm.
template <class Plan, class... Arguments>
[[gnu::noinline]] std::unique_ptr<ConvPlan> new_plan(const Arguments&... arguments) {
  return std::unique_ptr<ConvPlan>{new Plan{arguments...}};
}

struct CostedAlgorithm {
  ConvAlgorithm algorithm;
  double cost;
  std::optional<WinogradChoice> winograd{};  ///< Winograd's best scheme, if that is the algorithm.
};

/// Returns the cheapest algorithm that `wanted` allows. It compares on one image, so that the
/// choice, and with it the workspace, is the same for every batch.
[[gnu::noinline]] inline CostedAlgorithm cheapest_algorithm(const ConvKernels& kernels,
                                                            const ConvGeometry& geometry,
                                                            ConvAlgorithm wanted,
                                                            const WinogradLimits& limits) {
  const ConvGeometry image = with_batch(geometry, 1);
  const ConvKernels& products = kernels.for_columns(image.group_filters);
  const bool any = wanted == ConvAlgorithm::automatic;
  CostedAlgorithm best{wanted, std::numeric_limits<double>::max()};
  if (any || wanted == ConvAlgorithm::mec)
    best = {ConvAlgorithm::mec, MecPlan{{ConvAlgorithm::mec, &products}, image}.cost()};
  if (any && image.groups > 1 && kernels.depthwise_staged != nullptr) {
    const int64_t vectors = DepthwiseLayout::count_vectors(image, kernels.gemm.lanes);
    const auto scheme = DepthwisePlanner{kernels, image, vectors}.cheapest(limits.bytes);
    if (scheme && scheme->cost < best.cost) best = {ConvAlgorithm::depthwise, scheme->cost};
  }
  if (any || wanted == ConvAlgorithm::winograd) {
    const auto winograd = cheapest_winograd(products, image, limits);
    if (winograd && winograd->cost < best.cost)
      best = {ConvAlgorithm::winograd, winograd->cost, winograd};
  }
  return best;
}

[[noreturn]] inline void refuse_cap(ConvAlgorithm algorithm, int64_t max_bytes) {
  fail({"Conv2d: max_workspace_bytes is ", max_bytes, ", but ", to_string(algorithm),
        " needs more for this shape; raise it, or let the algorithm be automatic."});
}

[[gnu::cold]] inline std::unique_ptr<ConvPlan> plan_depthwise(const ConvKernels& kernels,
                                                              const ConvGeometry& geometry,
                                                              int64_t max_bytes) {
  const int64_t vectors = DepthwiseLayout::count_vectors(geometry, kernels.gemm.lanes);
  const auto scheme = DepthwisePlanner{kernels, geometry, vectors}.cheapest(max_bytes);
  if (!scheme) refuse_cap(ConvAlgorithm::depthwise, max_bytes);
  const ConvPacking packing{.algorithm = ConvAlgorithm::depthwise,
                            .kernels = &kernels,
                            .by_tap = scheme->kernel == kernels.depthwise_by_pixel};
  return new_plan<DepthwisePlan>(packing, geometry, *scheme);
}

/// Plans a Winograd convolution, given the best scheme for one `image`. Its workspace is the larger
/// of what one image and a typical batch would like. The tiles for the real batch are then chosen
/// to fit in it.
[[gnu::cold]] inline std::unique_ptr<ConvPlan> plan_winograd(
    const ConvKernels& kernels, const ConvGeometry& geometry,
    const std::optional<WinogradChoice>& image, const WinogradLimits& limits) {
  constexpr int64_t typical_batch = 8;
  const auto typical = cheapest_winograd(kernels, with_batch(geometry, typical_batch), limits);
  if (!image || !typical) refuse_cap(ConvAlgorithm::winograd, limits.bytes);
  const int64_t bytes =
      std::max(image->scheme.workspace_bytes(), typical->scheme.workspace_bytes());
  const auto choice = geometry.batch == 1 ? image
                      : geometry.batch == typical_batch
                          ? typical
                          : cheapest_winograd(kernels, geometry, {bytes, limits.accuracy});
  if (!choice) refuse_cap(ConvAlgorithm::winograd, limits.bytes);
  const auto transform = [](const WinogradAxis& axis) {
    return ConvPacking::Transform{axis.points(), axis.taps(),
                                  axis.taps() > 1 ? axis.tap_step() : 0};
  };
  const ConvPacking packing{ConvAlgorithm::winograd, &kernels, transform(choice->scheme.y),
                            transform(choice->scheme.x), limits.accuracy.confines_outliers};
  return new_plan<WinogradPlan>(packing, geometry, *choice, bytes);
}

/// Returns the best plan for `geometry` that reads weights packed as `packing`, which must come
/// from a plan of the same layer and suit the geometry. For the geometry that `plan_conv` planned
/// without a cap on the workspace, it gives the same bits at no more cost. Its workspace is what
/// this batch needs.
[[gnu::noinline]] inline std::unique_ptr<ConvPlan> plan_conv_as(const ConvPacking& packing,
                                                                const ConvGeometry& geometry) {
  ConvPlan::require_suitable(packing, geometry);
  if (packing.algorithm == ConvAlgorithm::winograd) {
    const WinogradChoice choice = cheapest_winograd_as(packing, geometry);
    return new_plan<WinogradPlan>(packing, geometry, choice, choice.scheme.workspace_bytes());
  }
  if (packing.algorithm == ConvAlgorithm::depthwise) {
    const int64_t vectors = DepthwiseLayout::count_vectors(geometry, packing.kernels->gemm.lanes);
    const DepthwiseScheme scheme = cheapest_depthwise_as(packing, geometry, vectors);
    return new_plan<DepthwisePlan>(packing, geometry, scheme);
  }
  return new_plan<MecPlan>(packing, geometry);
}

/// Whether all weights are finite in bf16. The bf16 kernels multiply whole words and slices of the
/// depth, with zeros for the taps that a product leaves out, and zero times infinity is NaN.
inline bool suit_bf16(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float weight) { return is_finite(bf16{weight}); });
}

/// Plans a convolution. It uses the bf16 kernels `rounded` if they are not null and are clearly
/// cheaper than `kernels`.
[[gnu::noinline]] inline std::unique_ptr<ConvPlan> plan_conv(
    const ConvKernels& kernels, const ConvKernels* rounded, const ConvGeometry& geometry,
    const Conv2dOptions& options, const WinogradAccuracy& accuracy = {}) {
  const int64_t max_bytes = options.max_workspace_bytes.value_or(no_workspace_cap);
  if (max_bytes < 0) {
    fail({"Conv2d: max_workspace_bytes is ", max_bytes, ", but must be at least 0."});
  }
  const WinogradLimits limits{max_bytes, accuracy};
  const ConvKernels* table = &kernels;
  CostedAlgorithm choice = cheapest_algorithm(kernels, geometry, options.algorithm, limits);
  if (rounded != nullptr) {
    const CostedAlgorithm other = cheapest_algorithm(*rounded, geometry, options.algorithm, limits);
    if (1.15 * other.cost < choice.cost) {
      table = rounded;
      choice = other;
    }
  }
  const ConvKernels& products = table->for_columns(geometry.group_filters);
  switch (choice.algorithm) {
    case ConvAlgorithm::mec:
      return new_plan<MecPlan>(ConvPacking{ConvAlgorithm::mec, &products}, geometry);
    case ConvAlgorithm::winograd: return plan_winograd(products, geometry, choice.winograd, limits);
    case ConvAlgorithm::depthwise: return plan_depthwise(kernels, geometry, max_bytes);
    default:
      fail({"Conv2d: algorithm is ", static_cast<int>(choice.algorithm),
            ", but must be a value of sennit::ConvAlgorithm."});
  }
}

}  // namespace sennit::detail
