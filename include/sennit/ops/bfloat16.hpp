#pragma once

#include <utility>

#include <sennit/conv/kernels.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/ops/half_tensors.hpp>
#include <sennit/plan/operator_set.hpp>

namespace sennit {

/// Returns the operators with the kernels that `Precision::bfloat16` needs.
template <class Build = detail::ThisBuild>
[[nodiscard]] OperatorSet with_bfloat16(const OperatorSet& operators) {
  using namespace detail;
  Library library = library_of(operators);
  library.use_bfloat16 = [](CpuSettings& cpu) {
    cpu.rounded = rounded_conv_kernels<WeightFormat::bf16>(Build{}, cpu.isa);
    if (cpu.rounded == nullptr) return;
    cpu.rounded_panels = &panel_kernels<WeightFormat::bf16>(Build{}, cpu.isa);
    cpu.narrow_tensors = keep_tensors_in_bf16;
  };
  return make_operator_set(std::move(library));
}

}  // namespace sennit
