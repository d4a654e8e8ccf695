#pragma once

// The vector primitives for AArch64's NEON. portable.hpp documents those that every target has.
//
// They are assembly and not intrinsics, because nvcc cannot read <arm_neon.h>.

#ifdef __aarch64__

#include <cstdint>

#include <sennit/simd/portable.hpp>
#include <sennit/simd/target.hpp>

// An assembler refuses an extension's instructions unless the whole file is built for it, so they
// are written as numbers. `SENNIT_NEON_REGISTER(1)` is the number of operand 1's register: the
// compiler prints a name from d0 to d31, which reads as a hexadecimal number with decimal digits.
// In d0 to d9 the place of the tens holds the digit d, or 13, which the remainder turns into 0.
#define SENNIT_NEON_REGISTER(operand) \
  "((0x%d" #operand " & 15) + ((((0x%d" #operand " >> 4) & 15) %% 13) * 10))"

/// The instruction `opcode`, with the operands 0, 1 and 2 in its fields Rd, Rn and Rm.
#define SENNIT_NEON_ENCODE(opcode) \
  ".inst " opcode " + " SENNIT_NEON_REGISTER(0) " + (" SENNIT_NEON_REGISTER(1) " << 5)" \
  " + (" SENNIT_NEON_REGISTER(2) " << 16)"

/// `SENNIT_NEON_ENCODE` for an instruction that takes one lane of Rm. Operand 3 is the lane.
#define SENNIT_NEON_ENCODE_LANE(opcode) \
  SENNIT_NEON_ENCODE(opcode) " + ((%c3 & 1) << 21) + ((%c3 >> 1) << 11)"

namespace SENNIT_KERNELS::neon {

inline constexpr Isa target_isa = Isa::neon;
inline constexpr std::int64_t lanes = 4;
inline constexpr int registers = 32;
inline constexpr bool has_every_kernel = true;
inline constexpr bool masks_are_free = false;

using portable::ByteVec;
using portable::CodeVec;
using portable::IntVec;
using portable::Mask;
using portable::ShortVec;
using portable::Vec;
using Indices = IntVec;

// The portable forms of these are already NEON's best.
using portable::add_short_products;
using portable::at_least;
using portable::at_most;
using portable::broadcast;
using portable::first_lanes;
using portable::in_register;
using portable::keep_register;
using portable::load;
using portable::multiply_add;
using portable::nearest_integers;
using portable::reciprocal;
using portable::store;
using portable::store_first;

/// Loads `count` 32-bit words, which is 1, 2 or 4, into the first lanes. The others are zero.
SENNIT_INLINE Vec load_words(const void* from, int count) {
  // NOLINTBEGIN(modernize-use-using): Clang lowers the alignment only in a typedef
  typedef float One __attribute__((aligned(1), may_alias));
  typedef double Two __attribute__((aligned(1), may_alias));
  // NOLINTEND(modernize-use-using)
  if (count == lanes) return load(static_cast<const float*>(from));
  Vec words;
  if (count == 2) {
    asm("ldr %d0, %1" : "=w"(words) : "m"(*static_cast<const Two*>(from)));
  } else {
    asm("ldr %s0, %1" : "=w"(words) : "m"(*static_cast<const One*>(from)));
  }
  return words;
}

SENNIT_INLINE Indices load_indices(const std::int32_t* from) {
  IntVec indices;
  __builtin_memcpy(&indices, from, sizeof(indices));
  return indices * 0x04040404 + 0x03020100;  // the instruction picks bytes
}
SENNIT_INLINE Vec permute(Vec value, Indices indices) {
  Vec picked;
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(picked) : "w"(value), "w"(indices));
  return picked;
}

SENNIT_INLINE Vec sqrt_of(Vec value) {
  asm("fsqrt %0.4s, %0.4s" : "+w"(value));
  return value;
}

SENNIT_INLINE Vec load_f16(const void* from) {
  Vec values = load_words(from, 2);
  asm("fcvtl %0.4s, %0.4h" : "+w"(values));
  return values;
}

SENNIT_INLINE IntVec load_bytes(const void* from) {
  Vec bytes = load_words(from, 1);
  asm("uxtl %0.8h, %0.8b\n\tuxtl %0.4s, %0.4h" : "+w"(bytes));
  return reinterpret_cast<IntVec>(bytes);
}

SENNIT_INLINE void store_low_bytes(void* to, IntVec value) {
  asm("xtn %0.4h, %0.4s\n\txtn %0.8b, %0.8h" : "+w"(value));
  const std::int32_t bytes = value[0];
  __builtin_memcpy(to, &bytes, sizeof(bytes));
}

SENNIT_INLINE IntVec add_byte_products(IntVec sum, Vec a, Vec b) {
  [[maybe_unused]] ShortVec low;
  [[maybe_unused]] ShortVec high;
  // Volatile for the same reason as the products of a `Lane`.
  asm volatile(
      "smull %1.8h, %3.8b, %4.8b\n\tsmull2 %2.8h, %3.16b, %4.16b\n\t"
      "addp %1.8h, %1.8h, %2.8h\n\tsadalp %0.4s, %1.8h"
      : "+w"(sum), "=&w"(low), "=&w"(high)
      : "w"(a), "w"(b));
  return sum;
}

SENNIT_INLINE ShortVec load_as_shorts(const void* from) {
  Vec bytes = load_words(from, 2);
  asm("uxtl %0.8h, %0.8b" : "+w"(bytes));
  return reinterpret_cast<ShortVec>(bytes);
}

SENNIT_INLINE CodeVec to_codes(IntVec a, IntVec b, IntVec c, IntVec d, ShortVec zero) {
  ShortVec low;
  ShortVec high;
  CodeVec codes;
  asm("sqxtn %0.4h, %1.4s\n\tsqxtn2 %0.8h, %2.4s\n\tsqadd %0.8h, %0.8h, %3.8h"
      : "=&w"(low)
      : "w"(a), "w"(b), "w"(zero));
  asm("sqxtn %0.4h, %1.4s\n\tsqxtn2 %0.8h, %2.4s\n\tsqadd %0.8h, %0.8h, %3.8h"
      : "=&w"(high)
      : "w"(c), "w"(d), "w"(zero));
  asm("sqxtun %0.8b, %1.8h\n\tsqxtun2 %0.16b, %2.8h" : "=&w"(codes) : "w"(low), "w"(high));
  return codes;
}

SENNIT_INLINE void interleave_codes(CodeVec (&rows)[4]) {
  CodeVec pairs[4];
  SENNIT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    asm("zip1 %0.16b, %1.16b, %2.16b" : "=w"(pairs[i]) : "w"(rows[i]), "w"(rows[i + 1]));
    asm("zip2 %0.16b, %1.16b, %2.16b" : "=w"(pairs[i + 1]) : "w"(rows[i]), "w"(rows[i + 1]));
  }
  SENNIT_UNROLL
  for (int i = 0; i < 2; ++i) {
    asm("zip1 %0.8h, %1.8h, %2.8h" : "=w"(rows[2 * i]) : "w"(pairs[i]), "w"(pairs[i + 2]));
    asm("zip2 %0.8h, %1.8h, %2.8h" : "=w"(rows[2 * i + 1]) : "w"(pairs[i]), "w"(pairs[i + 2]));
  }
}

SENNIT_INLINE CodeVec look_up(const std::uint8_t* table, CodeVec codes) {
  // The instruction takes 64 entries in consecutive registers, and skips an index beyond them.
  using Entries = std::uint8_t[64];
  CodeVec found{};
  SENNIT_UNROLL
  for (int first = 0; first < 256; first += 64, codes -= 64) {
    asm("ld1 {v28.16b-v31.16b}, %2\n\ttbx %0.16b, {v28.16b-v31.16b}, %1.16b"
        : "+w"(found)
        : "w"(codes), "Q"(*reinterpret_cast<const Entries*>(table + first))
        : "v28", "v29", "v30", "v31");
  }
  return found;
}

// The extension i8mm has VNNI's product of bytes, as `usdot`.
inline constexpr bool may_have_vnni = true;
inline constexpr bool may_have_bf16 = false;

SENNIT_INLINE IntVec vnni_products(IntVec sum, Vec a, Vec b) {
  asm(SENNIT_NEON_ENCODE("0x4e809c00") : "+w"(sum) : "w"(a), "w"(b));  // usdot
  return sum;
}

IntVec vnni_short_products(IntVec sum, Vec a, Vec b);
Vec bf16_products(Vec sum, Vec a, Vec b);
IntVec load_shorts(const void* from);
Vec to_bf16(Vec first, Vec second);

// Only this target has the primitives below.

/// `add_byte_products` in one instruction, for all bytes. It needs the extension dotprod.
SENNIT_INLINE IntVec sdot_products(IntVec sum, Vec a, Vec b) {
  asm(SENNIT_NEON_ENCODE("0x4e809400") : "+w"(sum) : "w"(a), "w"(b));  // sdot
  return sum;
}

/// Stands for a vector that has lane `Index` of `words` in all its lanes. The products that take
/// one need no instruction to broadcast it. They are volatile, because GCC would otherwise move all
/// loads of a loop before them, and spill its sums.
template <int Index>
struct Lane {
  Vec words;
};

template <int Index>
SENNIT_INLINE Vec multiply_add(Lane<Index> a, Vec b, Vec c) {
  asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(c) : "w"(b), "w"(a.words), "i"(Index));
  return c;
}

template <int Index>
SENNIT_INLINE IntVec add_short_products(IntVec sum, Lane<Index> a, Vec b) {
  using Halves = std::int16_t __attribute__((vector_size(8)));
  const Halves low = __builtin_convertvector(reinterpret_cast<IntVec>(b), Halves);
  const Halves high = __builtin_convertvector(reinterpret_cast<IntVec>(b) >> 16, Halves);
  asm volatile("smlal %0.4s, %1.4h, %3.h[%c4]\n\tsmlal %0.4s, %2.4h, %3.h[%c5]"
               : "+&w"(sum)
               : "w"(low), "w"(high), "x"(a.words), "i"(2 * Index), "i"(2 * Index + 1));
  return sum;
}

template <int Index>
SENNIT_INLINE IntVec sdot_products(IntVec sum, Lane<Index> a, Vec b) {
  asm volatile(SENNIT_NEON_ENCODE_LANE("0x4f80e000")  // sdot
               : "+w"(sum)
               : "w"(b), "w"(a.words), "i"(Index));
  return sum;
}

template <int Index>
SENNIT_INLINE IntVec vnni_products(IntVec sum, Lane<Index> a, Vec b) {
  asm volatile(SENNIT_NEON_ENCODE_LANE("0x4f00f000")  // sudot
               : "+w"(sum)
               : "w"(b), "w"(a.words), "i"(Index));
  return sum;
}

/// Takes 128 off each unsigned byte, which makes it a signed one.
SENNIT_INLINE Vec signed_bytes(Vec bytes) {
  return reinterpret_cast<Vec>(reinterpret_cast<CodeVec>(bytes) ^ 0x80);
}
template <int Index>
SENNIT_INLINE Lane<Index> signed_bytes(Lane<Index> lane) {
  return {signed_bytes(lane.words)};
}

/// Adds to the 2 x 2 matrix `sums` the products of two rows of eight unsigned bytes in `a` and two
/// columns of eight signed bytes in `b`. It needs the extension i8mm.
SENNIT_INLINE IntVec add_matrix_product(IntVec sums, Vec a, Vec b) {
  asm volatile(SENNIT_NEON_ENCODE("0x4e80ac00") : "+w"(sums) : "w"(a), "w"(b));  // usmmla
  return sums;
}

/// Returns the lanes a0, b0, a1, b1 for half 0, and a2, b2, a3, b3 for half 1.
SENNIT_INLINE Vec zip_words(Vec a, Vec b, int half) {
  Vec zipped;
  if (half == 0) {
    asm("zip1 %0.4s, %1.4s, %2.4s" : "=w"(zipped) : "w"(a), "w"(b));
  } else {
    asm("zip2 %0.4s, %1.4s, %2.4s" : "=w"(zipped) : "w"(a), "w"(b));
  }
  return zipped;
}

/// Returns the lanes a0, a1, b0, b1 for half 0, and a2, a3, b2, b3 for half 1. It is volatile
/// because Clang 16 would otherwise copy every sum twice in each step of the loop that follows.
template <class Vector>
SENNIT_INLINE Vector zip_halves(Vector a, Vector b, int half) {
  Vector zipped;
  if (half == 0) {
    asm volatile("zip1 %0.2d, %1.2d, %2.2d" : "=w"(zipped) : "w"(a), "w"(b));
  } else {
    asm volatile("zip2 %0.2d, %1.2d, %2.2d" : "=w"(zipped) : "w"(a), "w"(b));
  }
  return zipped;
}

}  // namespace SENNIT_KERNELS::neon

#undef SENNIT_NEON_ENCODE_LANE
#undef SENNIT_NEON_ENCODE
#undef SENNIT_NEON_REGISTER

#endif
