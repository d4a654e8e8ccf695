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

#ifdef __x86_64__
/// AVX2's kernels, as a part of the AVX-512 target.
inline constexpr GemmKernels half_width_gemm = [] {
  GemmKernels table = avx2::gemm_table;
  table.isa = Isa::avx512;
  return table;
}();
inline constexpr ConvKernels half_width_conv{half_width_gemm, avx2::conv_table.winograd};
inline constexpr ConvKernels both_widths = [] {
  ConvKernels table = avx512::conv_table;
  table.half_width = &half_width_conv;
  return table;
}();
#endif

SENNIT_KERNEL_TABLE const ConvKernels& conv_kernels(ThisBuild /*build*/, Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return both_widths;
#endif
  return SENNIT_FOR_ISA(isa, conv_table);
}
}  // namespace SENNIT_KERNELS

#endif
