#pragma once

// The vector vocabulary for AVX-512; portable.hpp documents each word.
//
// Where an intrinsic is used with a full mask, the plain one makes GCC 12 warn about its own
// header.

#ifdef __x86_64__

#include <cstdint>

#include <sennit/simd/intrinsics.hpp>
#include <sennit/simd/target.hpp>

SENNIT_BEGIN_TARGET(SENNIT_AVX512_FEATURES)
namespace SENNIT_KERNELS::avx512 {

inline constexpr Isa target_isa = Isa::avx512;
inline constexpr std::int64_t lanes = 16;
inline constexpr int registers = 32;
inline constexpr bool has_every_kernel = true;
inline constexpr bool masks_are_free = true;

using Vec = float __attribute__((vector_size(64)));
using Mask = __mmask16;
using Indices = __m512i;

inline constexpr Mask all_lanes = 0xffff;

SENNIT_INLINE Vec broadcast(float value) { return _mm512_set1_ps(value); }
SENNIT_INLINE Vec load(const float* from) { return _mm512_loadu_ps(from); }
SENNIT_INLINE void store(float* to, Vec value) { _mm512_storeu_ps(to, value); }
SENNIT_INLINE Vec in_register(Vec value) {
  asm("" : "+v"(value));
  return value;
}

SENNIT_INLINE Mask first_lanes(std::int64_t count) { return static_cast<Mask>((1U << count) - 1); }
SENNIT_INLINE Vec load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
SENNIT_INLINE void store_first(float* to, Vec value, std::int64_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), value);
}

SENNIT_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
SENNIT_INLINE Vec at_least(Vec value, Vec low) {
  return _mm512_maskz_max_ps(all_lanes, low, value);
}
SENNIT_INLINE Vec at_most(Vec value, Vec high) {
  return _mm512_maskz_min_ps(all_lanes, high, value);
}

SENNIT_INLINE Indices load_indices(const std::int32_t* from) { return _mm512_loadu_si512(from); }
SENNIT_INLINE Vec permute(Vec value, Indices indices) {
  return _mm512_maskz_permutexvar_ps(all_lanes, indices, value);
}

}  // namespace SENNIT_KERNELS::avx512
SENNIT_END_TARGET

#endif
