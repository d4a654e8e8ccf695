#pragma once

#include <limits>
#include <type_traits>
#include <utility>

#include <sennit/core/convert.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/simd/math.hpp>

#define SENNIT_KERNEL_TEXT <sennit/math/kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE const OpKernels& op_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, op_table);
}

}  // namespace SENNIT_KERNELS
