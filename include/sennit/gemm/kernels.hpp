#pragma once

#include <cstdint>
#include <utility>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/simd/target.hpp>

namespace SENNIT_KERNELS {
SENNIT_KERNEL_TABLE const GemmKernels& gemm_kernels(ThisBuild build, Isa isa);
}

#if SENNIT_HAS_KERNEL_TEXT

#include <sennit/gemm/amx_tiles.hpp>
#include <sennit/gemm/fitted_tiles.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {
SENNIT_KERNEL_TABLE const GemmKernels& gemm_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, gemm_table);
}
}  // namespace SENNIT_KERNELS

#endif
