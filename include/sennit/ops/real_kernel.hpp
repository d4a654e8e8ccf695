#pragma once

#include <memory>

#include <sennit/math/kernel_table.hpp>
#include <sennit/plan/kernel.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

template <class Kernel, class Rule>
std::unique_ptr<Operation> operation_with_rule(const KernelSite& site, const Rule& rule) {
  return operation_from(
      [rule, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](const StepShapes& shapes) {
        return Kernel{*kernels, rule, shapes};
      });
}

/// Returns the operation of a `Kernel<double>` if the step's first input is float64, and else that
/// of a `Kernel<float>`. Each is made from the vector kernels, `rule` and the step's shapes.
template <template <class> class Kernel, class Rule>
std::unique_ptr<Operation> real_operation(const KernelSite& site, const Rule& rule) {
  return site.inputs[0].type == DataType::float64 ? operation_with_rule<Kernel<double>>(site, rule)
                                                  : operation_with_rule<Kernel<float>>(site, rule);
}

}  // namespace sennit::detail
