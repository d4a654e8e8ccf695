#pragma once

// The numbers that go into a product. Sums are always fp32.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <sennit/cuda/core/integers.cuh>
#include <sennit/cuda/core/primitives.cuh>
#include <sennit/gemm/precision.hpp>

namespace sennit::detail::gpu {

/// The precision of the activations beside weights of precision `P`. Integer weights are expanded
/// to it, which is exact.
template <class P>
using OperandOf = std::conditional_t<std::same_as<P, float> || std::same_as<P, bf16>, P, f16>;

/// CUDA's own type for a tensor's values of precision `T`.
template <class T>
using NativeOf = std::conditional_t<std::same_as<T, f16>, __half,
                                    std::conditional_t<std::same_as<T, bf16>, __nv_bfloat16, T>>;

constexpr WeightFormat operand_format(WeightFormat weights) {
  return is_integer(weights) ? WeightFormat::f16 : weights;
}

constexpr int operand_bytes(WeightFormat weights) { return weights == WeightFormat::f32 ? 4 : 2; }

constexpr cudaDataType_t blas_type(WeightFormat weights) {
  if (weights == WeightFormat::f32) return CUDA_R_32F;
  return weights == WeightFormat::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

/// A *piece* is 16 bytes of operands, which is the widest load.
struct alignas(16) Piece {
  std::uint32_t words[4];
};

/// Half a piece: 8 bytes.
struct alignas(8) HalfPiece {
  std::uint32_t words[2];
};

template <int Count>
struct alignas(4 * Count) Floats {
  float values[Count];
};

template <class T>
inline constexpr int piece_values = 16 / int{sizeof(T)};

/// The four lanes that share a row of an `mma` load a *slice* of four pieces at once.
inline constexpr int slice_pieces = 4;

/// Rows of operands and of weights are padded with zeros to this many values: whole slices.
inline constexpr int depth_multiple = 32;

template <class To, class From>
SENNIT_DEVICE To bit_copy(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);  // NOLINT(*-memory-manipulation): __half2
  return to;
}

/// Loads a `T` in one access, so `address` must have the alignment of `T`.
template <class T>
SENNIT_DEVICE T load(const void* address) {
  return *static_cast<const T*>(address);
}
template <class T>
SENNIT_DEVICE void store(void* address, const T& value) {
  *static_cast<T*>(address) = value;
}

SENNIT_DEVICE float not_a_number() { return bit_copy<float>(0x7fc00000U); }

/// What an operand of precision `T` is stored as.
template <class T>
using Bits = std::conditional_t<std::same_as<T, float>, std::uint32_t, std::uint16_t>;

/// Rounds `value` to precision `T`, to nearest even. What f16 cannot hold becomes NaN, since a
/// sigmoid would hide an infinity.
template <class T>
SENNIT_DEVICE Bits<T> narrow(float value) {
  if constexpr (std::same_as<T, f16>) {
    return __half_as_ushort(__float2half_rn(fabsf(value) < 65520.0F ? value : not_a_number()));
  } else if constexpr (std::same_as<T, bf16>) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  } else {
    return bit_copy<std::uint32_t>(value);
  }
}

template <class T>
SENNIT_DEVICE float widen(Bits<T> bits) {
  if constexpr (std::same_as<T, f16>) {
    return __half2float(__ushort_as_half(bits));
  } else {
    return bit_copy<float>(std::uint32_t{bits} << (32 - 8 * sizeof(T)));
  }
}

/// Joins the operands `bits(0)`, `bits(1)`, ... into the words of a `Piece` or a `HalfPiece`.
template <class T, class Words = Piece, class Operand>
SENNIT_DEVICE Words join_all(const Operand& bits) {
  Words result;
  SENNIT_DEVICE_UNROLL
  for (int i = 0; i < int{sizeof(Words) / 4}; ++i) {
    if constexpr (sizeof(T) == 4) {
      result.words[i] = bits(i);
    } else {
      result.words[i] = bits(2 * i) | std::uint32_t{bits(2 * i + 1)} << 16U;
    }
  }
  return result;
}

/// Rounds `value(0)`, `value(1)`, ... into the words of a `Piece` or a `HalfPiece`.
template <class T, class Words = Piece, class Value>
SENNIT_DEVICE Words narrow_all(const Value& value) {
  return join_all<T, Words>([&](int i) { return narrow<T>(value(i)); });
}

/// Rounds `count` floats in memory into a `Piece` or a `HalfPiece`, with zeros after them. `count`
/// may be any number.
template <class T, class Words = Piece>
SENNIT_DEVICE Words narrow_from(const float* from, int count) {
  constexpr int size = int{sizeof(Words) / sizeof(T)};
  if (count >= size && reinterpret_cast<std::uintptr_t>(from) % 16 == 0) {
    const Floats<4> all[2] = {load<Floats<4>>(from), load<Floats<4>>(from + size - 4)};
    return narrow_all<T, Words>([&](int i) { return all[i / 4].values[i % 4]; });
  }
  return narrow_all<T, Words>([&](int i) { return i < count ? from[i] : 0.0F; });
}

/// Rows of operands whose precision the holder need not know.
struct Rows {
  std::byte* data = nullptr;
  int64_t row_bytes = 0;

  [[nodiscard]] SENNIT_HOST_DEVICE std::byte* row(int64_t index) const {
    return data + index * row_bytes;
  }
  /// Returns the same rows, each starting `offset` bytes later.
  [[nodiscard]] Rows from_byte(int64_t offset) const { return {data + offset, row_bytes}; }

  template <class T>
  [[nodiscard]] SENNIT_DEVICE float get(int index, int column) const {
    return widen<T>(load<Bits<T>>(row(index) + wide(column, int{sizeof(T)})));
  }
  template <class T>
  SENNIT_DEVICE void set(int index, int column, float value) const {
    store(row(index) + wide(column, int{sizeof(T)}), narrow<T>(value));
  }
  /// Sets an operand that other blocks may be polling. No NaN that it stores has all bits set.
  template <class T>
  SENNIT_DEVICE void publish(int index, int column, float value) const {
    const bool keeps_payload = std::same_as<T, float> && std::isnan(value);
    gpu::publish(row(index) + wide(column, int{sizeof(T)}),
                 narrow<T>(keeps_payload ? not_a_number() : value));
  }
};

/// The piece that stands for operands which have not been published yet.
SENNIT_DEVICE Piece unpublished_piece() { return {{~0U, ~0U, ~0U, ~0U}}; }

/// Whether any operand of precision `T` in `pieces` has not been published yet.
template <class T, int Count>
SENNIT_DEVICE bool lacks_operands(const Piece (&pieces)[Count]) {
  // Adding 1 to a value clears its top bit only if all its bits are set. A carry out of the lower
  // value of a word can mislead only if that one is lacking anyway.
  constexpr std::uint32_t ones = sizeof(T) == 2 ? 0x00010001U : 1U;
  constexpr std::uint32_t top_bits = sizeof(T) == 2 ? 0x80008000U : 0x80000000U;
  std::uint32_t cleared = 0;
  SENNIT_DEVICE_UNROLL
  for (int i = 0; i < 4 * Count; ++i) {
    const std::uint32_t word = pieces[i / 4].words[i % 4];
    cleared |= word & ~(word + ones);
  }
  return (cleared & top_bits) != 0;
}

}  // namespace sennit::detail::gpu
