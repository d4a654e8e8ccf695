#pragma once

// What tells one build of the library from another: the instruction set of the file being compiled,
// and whether the slow parts are compiled once, in sennit::precompiled.

// A file built with -mavx2 emits AVX2 copies of every inline function, the portable kernels too,
// and the linker keeps one copy for the whole program. So the kernels' namespace is named after
// the file's own baseline, and a plan takes the kernels of the file that constructs it.
#if defined(__AVX512VL__)
#define SENNIT_BASELINE built_for_avx512vl
#elif defined(__AVX512F__)
#define SENNIT_BASELINE built_for_avx512f
#elif defined(__AVX2__) && defined(__FMA__)
#define SENNIT_BASELINE built_for_avx2_fma
#elif defined(__AVX2__)
#define SENNIT_BASELINE built_for_avx2
#elif defined(__AVX__)
#define SENNIT_BASELINE built_for_avx
#elif defined(__SSE3__)
#define SENNIT_BASELINE built_for_sse3
#elif defined(__ARM_FEATURE_SVE)
#define SENNIT_BASELINE built_for_sve
#else
#define SENNIT_BASELINE built_for_baseline
#endif

#ifdef SENNIT_PRECOMPILED
#define SENNIT_BUILD precompiled
#else
#define SENNIT_BUILD SENNIT_BASELINE
#endif

/// The namespace of the kernels, with one inside it for each target.
#define SENNIT_KERNELS sennit::detail::inline SENNIT_BUILD

/// Marks the definition of a function that is slow to compile, and is declared in another header.
/// The public headers include the definition too, except with sennit::precompiled.
#ifdef SENNIT_PRECOMPILED
#define SENNIT_COMPILED_ONCE
#else
#define SENNIT_COMPILED_ONCE inline
#endif

// With sennit::precompiled, only src/precompiled.cpp sees the built-in kernels' text.
#if !defined(SENNIT_PRECOMPILED)
#define SENNIT_HAS_KERNEL_TEXT 1
#define SENNIT_KERNEL_TABLE inline
#elif defined(SENNIT_PRECOMPILING)
#define SENNIT_HAS_KERNEL_TEXT 1
#define SENNIT_KERNEL_TABLE
#else
#define SENNIT_HAS_KERNEL_TEXT 0
#define SENNIT_KERNEL_TABLE
#endif

namespace sennit::detail {
inline namespace SENNIT_BUILD {

/// A tag for a constructor's default template argument. It selects the kernels of the file being
/// compiled, and makes the constructor a distinct function for each baseline.
struct ThisBuild {};

}  // namespace SENNIT_BUILD
inline namespace SENNIT_BASELINE {

/// A tag like `ThisBuild`, for the kernels that even a precompiled build compiles from headers.
struct ThisBaseline {};

}  // namespace SENNIT_BASELINE
}  // namespace sennit::detail
