#pragma once

// The vector primitives for AVX2 with FMA; portable.hpp documents each of them.

#ifdef __x86_64__

#include <cstdint>

#include <sennit/simd/intrinsics.hpp>
#include <sennit/simd/target.hpp>

SENNIT_BEGIN_TARGET(SENNIT_AVX2_FEATURES)
namespace SENNIT_KERNELS::avx2 {

inline constexpr Isa target_isa = Isa::avx2;
inline constexpr std::int64_t lanes = 8;
inline constexpr int registers = 16;
inline constexpr bool has_every_kernel = true;
inline constexpr bool masks_are_free = false;

using Vec = float __attribute__((vector_size(32)));
using IntVec = std::int32_t __attribute__((vector_size(32)));
using ShortVec = std::int16_t __attribute__((vector_size(32)));
using ByteVec = std::int8_t __attribute__((vector_size(32)));
using CodeVec = std::uint8_t __attribute__((vector_size(32)));
using Mask = __m256i;
using Indices = __m256i;

SENNIT_INLINE Vec broadcast(float value) { return _mm256_set1_ps(value); }
SENNIT_INLINE Vec load(const float* from) { return _mm256_loadu_ps(from); }
SENNIT_INLINE void store(float* to, Vec value) { _mm256_storeu_ps(to, value); }
SENNIT_INLINE Vec in_register(Vec value) {
  asm("" : "+x"(value));
  return value;
}
SENNIT_INLINE void keep_register(Vec /*value*/) {}

SENNIT_INLINE Mask first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
SENNIT_INLINE Vec load(const float* from, Mask mask) { return _mm256_maskload_ps(from, mask); }
SENNIT_INLINE void store_first(float* to, Vec value, std::int64_t count) {
  // Store in pieces, since the masked store is microcoded on AMD's cores.
  if (count == lanes) return store(to, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if ((count & 4) != 0) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
  if ((count & 2) != 0) {
    _mm_storeu_si64(to, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
  }
  if ((count & 1) != 0) _mm_store_ss(to, rest);
}

SENNIT_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
SENNIT_INLINE Vec at_least(Vec value, Vec low) { return _mm256_max_ps(low, value); }
SENNIT_INLINE Vec at_most(Vec value, Vec high) { return _mm256_min_ps(high, value); }

SENNIT_INLINE Indices load_indices(const std::int32_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
}
SENNIT_INLINE Vec permute(Vec value, Indices indices) {
  return _mm256_permutevar8x32_ps(value, indices);
}

SENNIT_INLINE Vec sqrt_of(Vec value) { return _mm256_sqrt_ps(value); }
SENNIT_INLINE Vec reciprocal(Vec value) { return 1.0F / value; }

SENNIT_INLINE Vec load_f16(const void* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i_u*>(from)));
}

SENNIT_INLINE IntVec load_bytes(const void* from) {
  return reinterpret_cast<IntVec>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

SENNIT_INLINE void store_low_bytes(void* to, IntVec value) {
  const __m256i bytes =
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(value), _mm256_set1_epi32(0x0c080400));
  _mm_storeu_si64(
      to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}

SENNIT_INLINE IntVec add_byte_products(IntVec sum, Vec a, Vec b) {
  // The instruction takes one side unsigned, so the signs of `a` move to `b`.
  const __m256i signs = _mm256_castps_si256(a);
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(signs), _mm256_sign_epi8(_mm256_castps_si256(b), signs));
  sum += reinterpret_cast<IntVec>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  asm("" : "+x"(sum));  // or GCC holds many products back, to add them in another order
  return sum;
}

SENNIT_INLINE IntVec add_short_products(IntVec sum, Vec a, Vec b) {
  [[maybe_unused]] IntVec products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
  return sum;
}

SENNIT_INLINE ShortVec load_as_shorts(const void* from) {
  return reinterpret_cast<ShortVec>(
      _mm256_cvtepu8_epi16(_mm_loadu_si128(static_cast<const __m128i_u*>(from))));
}

SENNIT_INLINE IntVec nearest_integers(Vec value) {
  return reinterpret_cast<IntVec>(_mm256_cvtps_epi32(value));
}

SENNIT_INLINE CodeVec to_codes(IntVec a, IntVec b, IntVec c, IntVec d, ShortVec zero) {
  const __m256i low =
      _mm256_packs_epi32(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b));
  const __m256i high =
      _mm256_packs_epi32(reinterpret_cast<__m256i>(c), reinterpret_cast<__m256i>(d));
  const auto shift = reinterpret_cast<__m256i>(zero);
  const __m256i codes =
      _mm256_packus_epi16(_mm256_adds_epi16(low, shift), _mm256_adds_epi16(high, shift));
  return reinterpret_cast<CodeVec>(
      _mm256_permutevar8x32_epi32(codes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

SENNIT_INLINE void interleave_codes(CodeVec (&rows)[4]) {
  const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
  __m256i pairs[4];
  SENNIT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const __m256i first = _mm256_permutevar8x32_epi32(reinterpret_cast<__m256i>(rows[i]), order);
    const __m256i second =
        _mm256_permutevar8x32_epi32(reinterpret_cast<__m256i>(rows[i + 1]), order);
    pairs[i] = _mm256_unpacklo_epi8(first, second);
    pairs[i + 1] = _mm256_unpackhi_epi8(first, second);
  }
  SENNIT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    rows[i] = reinterpret_cast<CodeVec>(_mm256_unpacklo_epi16(pairs[i / 2], pairs[i / 2 + 2]));
    rows[i + 1] = reinterpret_cast<CodeVec>(_mm256_unpackhi_epi16(pairs[i / 2], pairs[i / 2 + 2]));
  }
}

SENNIT_INLINE CodeVec look_up(const std::uint8_t* table, CodeVec codes) {
  // A shuffle takes 16 entries, and gives zero for an index whose top bit is set.
  __m256i found = _mm256_setzero_si256();
  SENNIT_UNROLL
  for (int first = 0; first < 256; first += 16, codes -= 16) {
    const __m256i entries = _mm256_broadcastsi128_si256(
        _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table + first)));
    found |= _mm256_shuffle_epi8(
        entries, _mm256_adds_epu8(reinterpret_cast<__m256i>(codes), _mm256_set1_epi8(0x70)));
    asm("" : "+x"(found), "+x"(codes));  // or GCC keeps 16 constants and 16 results
  }
  return reinterpret_cast<CodeVec>(found);
}

inline constexpr bool may_have_vnni = true;
inline constexpr bool may_have_bf16 = false;

SENNIT_INLINE IntVec vnni_products(IntVec sum, Vec a, Vec b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
SENNIT_INLINE IntVec vnni_short_products(IntVec sum, Vec a, Vec b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

Vec bf16_products(Vec sum, Vec a, Vec b);
IntVec load_shorts(const void* from);
Vec to_bf16(Vec first, Vec second);

}  // namespace SENNIT_KERNELS::avx2
SENNIT_END_TARGET

#endif
