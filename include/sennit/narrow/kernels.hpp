#pragma once

#include <sennit/core/build.hpp>
#include <sennit/narrow/kernel_table.hpp>

namespace SENNIT_KERNELS {
// The CPU must have the instructions that are asked for.
SENNIT_KERNEL_TABLE const NarrowKernels& integer_kernels(ThisBuild build, Isa isa,
                                                         CodeProducts products);
SENNIT_KERNEL_TABLE const BlockKernels& block_kernels(ThisBuild build, Isa isa,
                                                      BlockArithmetic arithmetic);
SENNIT_KERNEL_TABLE const CodeKernels& code_kernels(ThisBuild build, Isa isa);
/// Returns null on other processors than x86. It is a template so that only its users compile it.
template <WeightFormat Format>
const NarrowKernels* half_kernels(ThisBuild build, bool on_amx);
}  // namespace SENNIT_KERNELS

#if SENNIT_HAS_KERNEL_TEXT

#include <type_traits>
#include <utility>

#include <sennit/gemm/fitted_tiles.hpp>
#include <sennit/simd/amx.hpp>
#include <sennit/simd/lanes.hpp>

#define SENNIT_KERNEL_TEXT <sennit/narrow/kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

SENNIT_KERNEL_TABLE const NarrowKernels& integer_kernels(ThisBuild /*build*/, Isa isa,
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

template <WeightFormat Format>
const NarrowKernels* half_kernels(ThisBuild /*build*/, [[maybe_unused]] bool on_amx) {
#ifdef __x86_64__
  using Pairs = std::enable_if_t<Format == WeightFormat::bf16, avx512::Bf16Pairs>;
  return on_amx ? &avx512::half_table<Pairs, true> : &avx512::half_table<Pairs, false>;
#else
  return nullptr;
#endif
}

}  // namespace SENNIT_KERNELS

#endif
