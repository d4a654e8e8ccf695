#pragma once

#include <sennit/core/build.hpp>
#include <sennit/integer/kernel_table.hpp>

namespace SENNIT_KERNELS {
// The CPU must have the instructions that are asked for.
SENNIT_KERNEL_TABLE const IntegerKernels& integer_kernels(ThisBuild build, Isa isa,
                                                          CodeProducts products);
SENNIT_KERNEL_TABLE const BlockKernels& block_kernels(ThisBuild build, Isa isa,
                                                      BlockArithmetic arithmetic);
SENNIT_KERNEL_TABLE const CodeKernels& code_kernels(ThisBuild build, Isa isa);
}  // namespace SENNIT_KERNELS

#if SENNIT_HAS_KERNEL_TEXT

#include <type_traits>
#include <utility>

#include <sennit/gemm/fitted_tiles.hpp>
#include <sennit/simd/amx.hpp>
#include <sennit/simd/lanes.hpp>

#define SENNIT_KERNEL_TEXT <sennit/integer/kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

SENNIT_KERNEL_TABLE const IntegerKernels& integer_kernels(ThisBuild /*build*/, Isa isa,
                                                          CodeProducts products) {
  return *SENNIT_FOR_ISA(isa, integer_table_for(products));
}

SENNIT_KERNEL_TABLE const BlockKernels& block_kernels(ThisBuild /*build*/, Isa isa,
                                                      BlockArithmetic arithmetic) {
  return *SENNIT_FOR_ISA(isa, block_table_for(arithmetic));
}

SENNIT_KERNEL_TABLE const CodeKernels& code_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, code_table);
}

}  // namespace SENNIT_KERNELS

#endif
