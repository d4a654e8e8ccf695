#pragma once

#include <sennit/conv/kernels.hpp>
#include <sennit/plan/operator_set.hpp>

namespace sennit {

/// Returns the operators with the kernels that `Precision::bfloat16` needs.
template <class Build = detail::ThisBuild>
[[nodiscard]] OperatorSet with_bfloat16(OperatorSet operators) {
  operators.library.rounded_kernels = [](Isa isa) {
    return detail::rounded_conv_kernels<detail::WeightFormat::bf16>(Build{}, isa);
  };
  return operators;
}

}  // namespace sennit
