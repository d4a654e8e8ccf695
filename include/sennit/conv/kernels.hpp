#pragma once

#include <array>
#include <cstdint>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/winograd_points.hpp>
#include <sennit/gemm/kernels.hpp>
#include <sennit/simd/target.hpp>

namespace SENNIT_KERNELS {
SENNIT_KERNEL_TABLE const ConvKernels& conv_kernels(ThisBuild build, Isa isa);
}

#if SENNIT_HAS_KERNEL_TEXT

#define SENNIT_KERNEL_TEXT <sennit/conv/kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {
SENNIT_KERNEL_TABLE const ConvKernels& conv_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, conv_table);
}
}  // namespace SENNIT_KERNELS

#endif
