#pragma once

// The vector primitives for AVX-512; portable.hpp documents each of them.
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
using IntVec = std::int32_t __attribute__((vector_size(64)));
using ShortVec = std::int16_t __attribute__((vector_size(64)));
using ByteVec = std::int8_t __attribute__((vector_size(64)));
using CodeVec = std::uint8_t __attribute__((vector_size(64)));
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
SENNIT_INLINE void keep_register(Vec value) { asm("" : : "v"(value)); }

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

SENNIT_INLINE Vec sqrt_of(Vec value) { return _mm512_maskz_sqrt_ps(all_lanes, value); }
SENNIT_INLINE Vec reciprocal(Vec value) {
  const Vec estimate = _mm512_maskz_rcp14_ps(all_lanes, value);
  return multiply_add(estimate, _mm512_fnmadd_ps(value, estimate, broadcast(1)), estimate);
}

SENNIT_INLINE Vec load_f16(const void* from) {
  return _mm512_maskz_cvtph_ps(all_lanes, _mm256_loadu_si256(static_cast<const __m256i_u*>(from)));
}

SENNIT_INLINE IntVec load_bytes(const void* from) {
  return reinterpret_cast<IntVec>(
      _mm512_maskz_cvtepu8_epi32(all_lanes, _mm_loadu_si128(static_cast<const __m128i_u*>(from))));
}

SENNIT_INLINE void store_low_bytes(void* to, IntVec value) {
  _mm_storeu_si128(static_cast<__m128i_u*>(to),
                   _mm512_maskz_cvtepi32_epi8(all_lanes, reinterpret_cast<__m512i>(value)));
}

SENNIT_INLINE IntVec add_byte_products(IntVec sum, Vec a, Vec b) {
  // As on AVX2, the signs of `a` move to `b`. Inline assembly saves every program from including
  // the header that declares these two instructions.
  const auto signs = reinterpret_cast<ByteVec>(a);
  const auto bytes = reinterpret_cast<ByteVec>(b);
  ByteVec products = signs < 0 ? -bytes : bytes;
  asm("vpmaddubsw %1, %2, %1\n\tvpmaddwd %3, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum), "+&v"(products)
      : "v"(signs < 0 ? -signs : signs), "v"(ShortVec{} + 1));
  return sum;
}

SENNIT_INLINE IntVec add_short_products(IntVec sum, Vec a, Vec b) {
  [[maybe_unused]] IntVec products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  return sum;
}

SENNIT_INLINE ShortVec load_as_shorts(const void* from) {
  ShortVec shorts;
  asm("vpmovzxbw %1, %0"
      : "=v"(shorts)
      : "vm"(_mm256_loadu_si256(static_cast<const __m256i_u*>(from))));
  return shorts;
}

SENNIT_INLINE IntVec nearest_integers(Vec value) {
  return reinterpret_cast<IntVec>(_mm512_maskz_cvtps_epi32(all_lanes, value));
}

/// Transposes the vector's 4 x 4 words. The instructions on bytes work within 128 bits.
SENNIT_INLINE CodeVec transposed_words(CodeVec value) {
  return reinterpret_cast<CodeVec>(
      permute(reinterpret_cast<Vec>(value),
              _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0)));
}

SENNIT_INLINE CodeVec to_codes(IntVec a, IntVec b, IntVec c, IntVec d, ShortVec zero) {
  ShortVec low;
  ShortVec high;
  CodeVec codes;
  asm("vpackssdw %2, %1, %0\n\tvpaddsw %3, %0, %0" : "=&v"(low) : "v"(a), "v"(b), "v"(zero));
  asm("vpackssdw %2, %1, %0\n\tvpaddsw %3, %0, %0" : "=&v"(high) : "v"(c), "v"(d), "v"(zero));
  asm("vpackuswb %2, %1, %0" : "=v"(codes) : "v"(low), "v"(high));
  return transposed_words(codes);
}

SENNIT_INLINE void interleave_codes(CodeVec (&rows)[4]) {
  CodeVec pairs[4];
  SENNIT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    asm("vpunpcklbw %3, %2, %0\n\tvpunpckhbw %3, %2, %1"
        : "=&v"(pairs[i]), "=v"(pairs[i + 1])
        : "v"(transposed_words(rows[i])), "v"(transposed_words(rows[i + 1])));
  }
  SENNIT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    asm("vpunpcklwd %3, %2, %0\n\tvpunpckhwd %3, %2, %1"
        : "=&v"(rows[i]), "=v"(rows[i + 1])
        : "v"(pairs[i / 2]), "v"(pairs[i / 2 + 2]));
  }
}

SENNIT_INLINE CodeVec look_up(const std::uint8_t* table, CodeVec codes) {
  // The widest permutation takes 64 pairs of entries, so each half of the table needs one.
  using Pairs = std::uint16_t __attribute__((vector_size(64)));
  const Pairs indices[2]{reinterpret_cast<Pairs>(codes) & 0xff,
                         reinterpret_cast<Pairs>(codes) >> 8};
  Pairs found[2];
  SENNIT_UNROLL
  for (int i = 0; i < 2; ++i) {
    Pairs halves[2]{indices[i] >> 1, indices[i] >> 1};
    SENNIT_UNROLL
    for (std::int64_t half = 0; half < 2; ++half) {
      asm("vpermi2w %2, %1, %0"
          : "+v"(halves[half])
          : "v"(_mm512_loadu_si512(table + 128 * half)),
            "v"(_mm512_loadu_si512(table + 128 * half + 64)));
    }
    const Pairs pair = indices[i] < 128 ? halves[0] : halves[1];
    found[i] = (indices[i] & 1) != 0 ? pair >> 8 : pair;
  }
  return reinterpret_cast<CodeVec>((found[0] & 0xff) | found[1] << 8);
}

inline constexpr bool may_have_vnni = true;
inline constexpr bool may_have_bf16 = true;

SENNIT_INLINE IntVec vnni_products(IntVec sum, Vec a, Vec b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
SENNIT_INLINE IntVec vnni_short_products(IntVec sum, Vec a, Vec b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SENNIT_INLINE Vec bf16_products(Vec sum, Vec a, Vec b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
SENNIT_INLINE IntVec load_shorts(const void* from) {
  return reinterpret_cast<IntVec>(_mm512_maskz_cvtepu16_epi32(
      all_lanes, _mm256_loadu_si256(static_cast<const __m256i_u*>(from))));
}

SENNIT_INLINE Vec to_bf16(Vec first, Vec second) {
  asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first) : "v"(second));
  return first;
}

}  // namespace SENNIT_KERNELS::avx512
SENNIT_END_TARGET

#endif
