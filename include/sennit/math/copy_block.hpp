#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <sennit/core/error.hpp>
#include <sennit/math/walk.hpp>
#include <sennit/simd/target.hpp>
#include <sennit/simd/transpose.hpp>

namespace sennit::detail {

/// Interleaves two or three planes into pixels, as for a channel shuffle or an image's colours.
template <int Planes, class T>
void interleave_planes(T* to, const T* from, int64_t plane_step, int64_t pixels) {
  int64_t pixel = 0;
#if __has_builtin(__builtin_shufflevector)
  if constexpr (sizeof(T) == sizeof(float)) {
    // Each step takes two lanes from each of two vectors, which is one instruction even in SSE.
    using Four = float __attribute__((vector_size(16)));
    for (; pixel + 4 <= pixels; pixel += 4) {
      Four planes[std::size_t{Planes}];
      SENNIT_UNROLL
      for (int i = 0; i < Planes; ++i) std::memcpy(planes + i, from + i * plane_step + pixel, 16);
      Four mixed[std::size_t{Planes}];
      if constexpr (Planes == 2) {
        mixed[0] = __builtin_shufflevector(planes[0], planes[1], 0, 4, 1, 5);
        mixed[1] = __builtin_shufflevector(planes[0], planes[1], 2, 6, 3, 7);
      } else {
        const auto [r, g, b] = planes;
        const Four rg = __builtin_shufflevector(r, g, 0, 2, 4, 6);
        const Four gb = __builtin_shufflevector(g, b, 1, 3, 5, 7);
        const Four br = __builtin_shufflevector(b, r, 0, 2, 5, 7);
        mixed[0] = __builtin_shufflevector(rg, br, 0, 2, 4, 6);
        mixed[1] = __builtin_shufflevector(gb, rg, 0, 2, 5, 7);
        mixed[2] = __builtin_shufflevector(br, gb, 1, 3, 5, 7);
      }
      SENNIT_UNROLL
      for (int i = 0; i < Planes; ++i) std::memcpy(to + pixel * Planes + i * 4, mixed + i, 16);
    }
  }
#endif
  for (; pixel < pixels; ++pixel) {
    SENNIT_UNROLL
    for (int i = 0; i < Planes; ++i)
      std::memcpy(to + pixel * Planes + i, from + i * plane_step + pixel, sizeof(T));
  }
}

/// Copies a block. Index 1 of the block's steps describes `from`, and index 0 describes `to`.
template <class T>
void copy_block(const Block<2>& block, T* to, const T* from) {
  // The block is copied to locals, since the compiler must assume that a `memcpy` changes it.
  const int64_t rows = block.rows;
  const int64_t columns = block.columns;
  const std::array row_steps = block.row_steps;
  const std::array column_steps = block.column_steps;
  const auto copy = [=](int64_t row, int64_t column) {
    std::memcpy(to + row * row_steps[0] + column * column_steps[0],
                from + row * row_steps[1] + column * column_steps[1], sizeof(T));
  };
  const bool interleaves = column_steps[0] == 1 && row_steps[0] == columns && row_steps[1] == 1;
  if (column_steps[0] == 1 && column_steps[1] == 1 && columns >= 8) {
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(to + row * row_steps[0], from + row * row_steps[1], to_size(columns) * sizeof(T));
  } else if (interleaves && columns == 2) {
    interleave_planes<2>(to, from, column_steps[1], rows);
  } else if (interleaves && columns == 3) {
    interleave_planes<3>(to, from, column_steps[1], rows);
  } else if (std::is_same_v<T, float> && column_steps[0] == 1 && row_steps[1] == 1 &&
             columns >= 4) {
    transpose(reinterpret_cast<const float*>(from), column_steps[1], columns, rows,
              reinterpret_cast<float*>(to), row_steps[0]);
  } else if (columns < 8) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) copy(row, column);
    }
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) copy(row, column);
    }
  }
}

/// Copies a block of values that have `bytes` bytes each.
inline void copy_block_of(int64_t bytes, const Block<2>& block, std::byte* to,
                          const std::byte* from) {
  const auto copy = [&]<class T>(T) {
    copy_block(block, reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from));
  };
  switch (bytes) {
    case 1: return copy(std::uint8_t{});
    case 2: return copy(std::uint16_t{});
    case 4: return copy(float{});
    case 8: return copy(std::uint64_t{});
    default: fail({"there is no copy of values of ", bytes, " bytes."});
  }
}

}  // namespace sennit::detail
