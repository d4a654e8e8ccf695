#pragma once

// Kernels are compiled for each instruction set inside a target region, so that users pass no
// -march. docs/architecture.md lists the rules for code in a region.

#include <sennit/core/build.hpp>
#include <sennit/simd/isa.hpp>

#define SENNIT_PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#define SENNIT_BEGIN_TARGET(features) \
  SENNIT_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SENNIT_END_TARGET SENNIT_PRAGMA(clang attribute pop)
#else
#define SENNIT_BEGIN_TARGET(features) \
  SENNIT_PRAGMA(GCC push_options) SENNIT_PRAGMA(GCC target(features))
#define SENNIT_END_TARGET SENNIT_PRAGMA(GCC pop_options)
#endif

#define SENNIT_AVX2_FEATURES "avx2,fma,f16c"
#define SENNIT_AVX512_FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq"

/// Marks every function that takes or returns a vector: GCC 12 can lose the upper lanes across a
/// call that is not inlined.
#define SENNIT_INLINE [[gnu::always_inline]] inline

/// Unrolls a loop of constant length whole, which is what puts an array of vectors in registers.
#define SENNIT_UNROLL SENNIT_PRAGMA(GCC unroll 32)

/// Selects the given name from the namespace of the target `isa`, which must come from
/// `choose_isa`.
#ifdef __x86_64__
#define SENNIT_FOR_ISA(isa, ...)              \
  ((isa) == Isa::avx512 ? avx512::__VA_ARGS__ \
   : (isa) == Isa::avx2 ? avx2::__VA_ARGS__   \
                        : portable::__VA_ARGS__)
#elif defined(__aarch64__)
#define SENNIT_FOR_ISA(isa, ...) ((isa) == Isa::neon ? neon::__VA_ARGS__ : portable::__VA_ARGS__)
#else
#define SENNIT_FOR_ISA(isa, ...) (static_cast<void>(isa), portable::__VA_ARGS__)
#endif
