#pragma once

// The vector primitives in the compiler's generic vectors, which become SSE2, NEON or WebAssembly's
// SIMD. Every target defines the same primitives. `+ - *`, comparisons and `?:` are the compiler's
// own, lane by lane.

#include <cstdint>

#if defined(__aarch64__) && !defined(__CUDACC__)
#include <arm_neon.h>
#endif

#include <sennit/simd/target.hpp>

namespace SENNIT_KERNELS::portable {

inline constexpr Isa target_isa = Isa::portable;
inline constexpr std::int64_t lanes = 4;
#ifdef __aarch64__
inline constexpr int registers = 32;
#else
inline constexpr int registers = 16;
#endif
/// Whether this target compiles every specialised kernel. SSE2 does not: it is the last resort of
/// x86 programs, and not worth their compile time. Nor does WebAssembly, whose programs must be
/// small.
inline constexpr bool has_every_kernel = registers > 16;
/// Whether a partial load or store is as fast as a whole one.
inline constexpr bool masks_are_free = false;

using Vec = float __attribute__((vector_size(16)));
// NOLINTNEXTLINE(modernize-use-using): Clang lowers the alignment only in a typedef
typedef float UnalignedVec __attribute__((vector_size(16), aligned(4), may_alias));
using IntVec = std::int32_t __attribute__((vector_size(16)));
using ShortVec = std::int16_t __attribute__((vector_size(16)));
using ByteVec = std::int8_t __attribute__((vector_size(16)));
using CodeVec = std::uint8_t __attribute__((vector_size(16)));
using Mask = std::int64_t;
using Indices = const std::int32_t*;

SENNIT_INLINE Vec broadcast(float value) { return Vec{value, value, value, value}; }

/// No load or store needs alignment.
SENNIT_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
SENNIT_INLINE void store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

/// Keeps the compiler from loading a value again for each instruction that uses it, and from
/// rearranging the arithmetic around it.
SENNIT_INLINE Vec in_register(Vec value) {
#if defined(__x86_64__)
  asm("" : "+x"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#elif defined(__wasm_simd128__)
  asm("" : "+r"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

/// Keeps the register of `value` occupied up to here, on a target with registers to spare. GCC
/// otherwise moves sums into the registers that their factors have just left, and back again.
SENNIT_INLINE void keep_register(Vec /*value*/) {}

/// Returns a mask of the first `count` lanes, for `count` from 1 to `lanes`. A masked load gives
/// zero in the other lanes, and does not touch their memory.
SENNIT_INLINE Mask first_lanes(std::int64_t count) { return count; }
SENNIT_INLINE Vec load(const float* from, Mask mask) {
  if (mask == lanes) return load(from);
  return Vec{from[0], mask > 1 ? from[1] : 0.0F, mask > 2 ? from[2] : 0.0F, 0.0F};
}
SENNIT_INLINE void store_first(float* to, Vec value, std::int64_t count) {
  if (count == lanes) return store(to, value);
  to[0] = value[0];
  if (count > 1) to[1] = value[1];
  if (count > 2) to[2] = value[2];
}

/// `a * b + c`, rounded once where the target can.
SENNIT_INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__aarch64__) && !defined(__CUDACC__)
  // GCC fuses the expression only from -O2 on, and kernels of two files must round alike.
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

/// `at_least` is the maximum and `at_most` the minimum. Both return a NaN that is in `value`.
SENNIT_INLINE Vec at_least(Vec value, Vec low) { return low > value ? low : value; }
SENNIT_INLINE Vec at_most(Vec value, Vec high) { return high < value ? high : value; }

/// Loads the indices for `permute`: lane `i` of its result is lane `indices[i]` of `value`.
SENNIT_INLINE Indices load_indices(const std::int32_t* from) { return from; }
SENNIT_INLINE Vec permute(Vec value, Indices indices) {
  return Vec{value[indices[0]], value[indices[1]], value[indices[2]], value[indices[3]]};
}

SENNIT_INLINE Vec sqrt_of(Vec value) {
  return Vec{__builtin_sqrtf(value[0]), __builtin_sqrtf(value[1]), __builtin_sqrtf(value[2]),
             __builtin_sqrtf(value[3])};
}

/// `1 / value` to about an ulp, for values that are finite and not zero.
SENNIT_INLINE Vec reciprocal(Vec value) {
#ifdef __wasm__
  // No mode flushes a subnormal result there, and a saturated sigmoid must still be zero.
  return value > broadcast(0x1p126F) ? Vec{} : 1.0F / value;
#else
  return 1.0F / value;
#endif
}

/// Loads `lanes` finite f16 values, and widens them to float32.
SENNIT_INLINE Vec load_f16(const void* from) {
  std::int16_t __attribute__((vector_size(8))) halves;
  __builtin_memcpy(&halves, from, sizeof(halves));
  const IntVec bits = __builtin_convertvector(halves, IntVec);
  const IntVec magnitude = bits & 0x7fff;
  const Vec subnormal = __builtin_convertvector(magnitude, Vec) * 0x1p-24F;
  const IntVec wide =
      magnitude < 0x400 ? reinterpret_cast<IntVec>(subnormal) : (magnitude << 13) + (112 << 23);
  return reinterpret_cast<Vec>(wide | (bits & INT32_MIN));
}

/// Loads `lanes` unsigned bytes, one into each lane.
SENNIT_INLINE IntVec load_bytes(const void* from) {
  const auto* bytes = static_cast<const std::uint8_t*>(from);
  return IntVec{bytes[0], bytes[1], bytes[2], bytes[3]};
}

/// Stores the lowest byte of each lane.
SENNIT_INLINE void store_low_bytes(void* to, IntVec value) {
  for (int i = 0; i < lanes; ++i)
    static_cast<std::int8_t*>(to)[i] = static_cast<std::int8_t>(value[i]);
}

/// Adds to each lane of `sum` the four products of its bytes in `a` and `b`. They are signed and
/// never -128, so two products fit in 16 bits and nothing saturates.
SENNIT_INLINE IntVec add_byte_products(IntVec sum, Vec a, Vec b) {
  using Unsigned = std::uint16_t __attribute__((vector_size(16)));
  const ShortVec a_low = reinterpret_cast<ShortVec>(reinterpret_cast<Unsigned>(a) << 8) >> 8;
  const ShortVec b_low = reinterpret_cast<ShortVec>(reinterpret_cast<Unsigned>(b) << 8) >> 8;
  const auto pairs = reinterpret_cast<IntVec>(
      a_low * b_low + (reinterpret_cast<ShortVec>(a) >> 8) * (reinterpret_cast<ShortVec>(b) >> 8));
  return sum + (pairs << 16 >> 16) + (pairs >> 16);
}

/// Adds to each lane of `sum` the two products of its signed 16-bit halves in `a` and `b`. The sum
/// wraps around.
SENNIT_INLINE IntVec add_short_products(IntVec sum, Vec a, Vec b) {
#if defined(__x86_64__) && !defined(__CUDACC__)
  const IntVec products =
      __builtin_ia32_pmaddwd128(reinterpret_cast<ShortVec>(a), reinterpret_cast<ShortVec>(b));
#elif defined(__aarch64__) && !defined(__CUDACC__)
  const int16x8_t left = vreinterpretq_s16_f32(a);
  const int16x8_t right = vreinterpretq_s16_f32(b);
  const IntVec products =
      vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
#elif defined(__wasm_simd128__)
  const IntVec products = __builtin_wasm_dot_s_i32x4_i16x8(reinterpret_cast<ShortVec>(a),
                                                           reinterpret_cast<ShortVec>(b));
#else
  const auto left = reinterpret_cast<IntVec>(a);
  const auto right = reinterpret_cast<IntVec>(b);
  const IntVec products = (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16);
#endif
  using Unsigned = std::uint32_t __attribute__((vector_size(16)));
  return reinterpret_cast<IntVec>(reinterpret_cast<Unsigned>(sum) +
                                  reinterpret_cast<Unsigned>(products));
}

/// Loads `2 * lanes` unsigned bytes, one into each half of a lane.
SENNIT_INLINE ShortVec load_as_shorts(const void* from) {
  std::uint8_t __attribute__((vector_size(8))) bytes;
  __builtin_memcpy(&bytes, from, sizeof(bytes));
  return __builtin_convertvector(bytes, ShortVec);
}

/// Rounds values below 2^22 to the nearest integer, and a tie to the even one. A NaN, and a value
/// below -2^22, gives some integer of at most -2^22.
SENNIT_INLINE IntVec nearest_integers(Vec value) {
  const Vec bounded = value > broadcast(-0x1p22F) ? value : broadcast(-0x1p22F);
  return reinterpret_cast<IntVec>(in_register(bounded) + 0x1.8p23F) - 0x4b400000;
}

/// Adds `zero` to the lanes of `a`, `b`, `c` and `d`, and returns them in that order as bytes. A
/// negative sum gives 0. No sum may be above 255.
SENNIT_INLINE CodeVec to_codes(IntVec a, IntVec b, IntVec c, IntVec d, ShortVec zero) {
  const IntVec least = IntVec{} - zero[0];
  const IntVec parts[4]{(a > least ? a : least) - least, (b > least ? b : least) - least,
                        (c > least ? c : least) - least, (d > least ? d : least) - least};
  std::int32_t __attribute__((vector_size(64))) all;
  __builtin_memcpy(&all, parts, sizeof(all));
  return __builtin_convertvector(all, CodeVec);
}

/// Transposes four rows of bytes in place: lane `i` of the result, counted through all four
/// vectors, holds byte `i` of each row.
SENNIT_INLINE void interleave_codes(CodeVec (&rows)[4]) {
  std::uint8_t from[4][16];
  std::uint8_t to[16][4];
  __builtin_memcpy(from, rows, sizeof(from));
  for (int i = 0; i < 16; ++i) {
    SENNIT_UNROLL
    for (int row = 0; row < 4; ++row) to[i][row] = from[row][i];
  }
  __builtin_memcpy(rows, to, sizeof(to));
}

/// Replaces each byte by its entry in a table of 256.
SENNIT_INLINE CodeVec look_up(const std::uint8_t* table, CodeVec codes) {
  for (int i = 0; i < 16; ++i) codes[i] = table[codes[i]];
  return codes;
}

// The primitives below are defined only where `Extensions` may offer them. They are assembly, so
// that an extension needs no target region of its own.
inline constexpr bool may_have_vnni = false;
inline constexpr bool may_have_bf16 = false;

/// `add_byte_products` in one instruction, but the bytes of `a` are unsigned.
IntVec vnni_products(IntVec sum, Vec a, Vec b);
/// `add_short_products` in one instruction.
IntVec vnni_short_products(IntVec sum, Vec a, Vec b);
/// Adds to each lane of `sum` the two products of its bf16 halves in `a` and `b`.
Vec bf16_products(Vec sum, Vec a, Vec b);
/// Loads `lanes` unsigned 16-bit values, such as the bits of bf16, one into each lane.
IntVec load_shorts(const void* from);
/// Rounds the lanes of `first` and then those of `second` to bf16, and packs them two to a lane.
Vec to_bf16(Vec first, Vec second);

}  // namespace SENNIT_KERNELS::portable
