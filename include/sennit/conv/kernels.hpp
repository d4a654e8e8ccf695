#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/winograd_points.hpp>
#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/simd/extensions.hpp>
#include <sennit/simd/target.hpp>

namespace SENNIT_KERNELS {
SENNIT_KERNEL_TABLE const ConvKernels& conv_kernels(ThisBuild build, Isa isa);

/// Returns the kernels that multiply in `Format`, or null if the CPU cannot. The table has no
/// depthwise kernels. This is a template so that a float32 program does not compile them.
template <WeightFormat Format>
const ConvKernels* rounded_conv_kernels(ThisBuild build, Isa isa);
}  // namespace SENNIT_KERNELS

#if SENNIT_HAS_KERNEL_TEXT

#include <sennit/simd/lanes.hpp>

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

template <WeightFormat Format>
const ConvKernels* rounded_conv_kernels(ThisBuild /*build*/, [[maybe_unused]] Isa isa) {
  static_assert(Format == WeightFormat::bf16);
#ifdef __x86_64__
  using Pairs = std::enable_if_t<Format == WeightFormat::bf16, avx512::Bf16Pairs>;
  static constexpr ConvKernels fast{avx512::rounded_gemm_table<Pairs, true>,
                                    avx512::conv_table.winograd};
  static constexpr ConvKernels slow{avx512::rounded_gemm_table<Pairs, false>,
                                    avx512::conv_table.winograd};
  static constexpr ConvKernels matrix{avx512::amx_gemm_table<Pairs>, avx512::conv_table.winograd};
  if (extensions().bf16(isa)) {
    if (extensions().amx_bf16 && amx::is_permitted()) return &matrix;
    return extensions().fast_bf16 ? &fast : &slow;
  }
#endif
  return nullptr;
}
}  // namespace SENNIT_KERNELS

#endif
