#pragma once

// The x86 intrinsics that the vector primitives use.
//
// GCC spends a second on <immintrin.h> in every file, mostly on extensions that we do not touch.
// That header's parts have their own guards, so the few that we need can be read alone, and the
// program can still include the whole later. Other compilers, and versions that were not tried, get
// the whole.

#if defined(__GNUC__) && __GNUC__ == 12 && !defined(__clang__) && !defined(__CUDACC__) && \
    !defined(_IMMINTRIN_H_INCLUDED)
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
// These headers need the types that the ones above define.
#include <avx2intrin.h>
#include <avx512fintrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#undef _IMMINTRIN_H_INCLUDED
#else
#include <immintrin.h>
#endif
