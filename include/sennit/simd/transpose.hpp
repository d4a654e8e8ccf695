#pragma once

#include <algorithm>
#include <cstring>

#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// `to[c * to_step + r] = from[r * from_step + c]`, in the 128-bit vectors that every target has.
inline void transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns,
                      float* to, int64_t to_step) {
  using Four = float __attribute__((vector_size(16)));
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t left = 0; left < whole_columns;
       left += 32) {  // so each line is used up while it is in L1
    for (int64_t r = 0; r < whole_rows; r += 4) {
      for (int64_t c = left; c < std::min(left + 32, whole_columns); c += 4) {
        Four in[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i)
          std::memcpy(&in[i], from + (r + i) * from_step + c, sizeof(Four));
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const Four out{in[0][i], in[1][i], in[2][i], in[3][i]};
          std::memcpy(to + (c + i) * to_step + r, &out, sizeof(Four));
        }
      }
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c)
      std::memcpy(to + c * to_step + r, from + r * from_step + c, sizeof(float));
  }
}

}  // namespace sennit::detail
