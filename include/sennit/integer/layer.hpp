#pragma once

#include <memory>

#include <sennit/integer/depthwise.hpp>
#include <sennit/integer/kernels.hpp>
#include <sennit/integer/mec.hpp>
#include <sennit/simd/extensions.hpp>

namespace sennit::detail {

/// How a layer of codes is computed. It fixes the order of the packed weights, and never a result.
struct IntegerMethod {
  const IntegerKernels* kernels;
  bool is_depthwise;

  /// Returns a plan, which must be given a size before anything else.
  [[nodiscard]] std::unique_ptr<IntegerPlan> make_plan() const {
    if (is_depthwise) return std::unique_ptr<IntegerPlan>{new IntegerDepthwise{*kernels}};
    return std::unique_ptr<IntegerPlan>{new IntegerMec{*kernels}};
  }
};

inline IntegerMethod choose_integer_method(ThisBuild build, Isa isa, const Conv2dShape& layer,
                                           bool has_weight_zeros) {
  const bool is_depthwise = IntegerDepthwise::suits(layer);
  const bool vnni = extensions().vnni(isa) && !(is_depthwise && has_weight_zeros);
  return {&integer_kernels(build, isa, vnni), is_depthwise};
}

}  // namespace sennit::detail
