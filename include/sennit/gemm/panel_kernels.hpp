#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <sennit/core/aligned.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/simd/extensions.hpp>
#include <sennit/simd/target.hpp>

namespace SENNIT_KERNELS {
/// Returns the kernels of uniform panels for `Format` on `isa`. It is a template so that a program
/// compiles only the formats that it uses.
template <WeightFormat Format>
const GemmKernels& panel_kernels(ThisBuild build, Isa isa);
}  // namespace SENNIT_KERNELS

#if SENNIT_HAS_KERNEL_TEXT

#include <sennit/gemm/amx_tiles.hpp>
#include <sennit/gemm/micro_kernel.hpp>
#include <sennit/simd/math.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/panel_kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {
template <WeightFormat Format>
const GemmKernels& panel_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, choose_panel_kernels<Format>(extensions()));
}
}  // namespace SENNIT_KERNELS

#endif
