#pragma once

// The recurrence of linear attention, in vectors.

#include <cstdint>

#include <sennit/core/build.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit::detail {

/// One token's operands for a strip of the columns of one head's state S. Columns do not depend on
/// each other, so each strip goes through all tokens by itself.
struct StateToken {
  float* state;  ///< `rows` rows of `StateKernels::columns` floats.
  int64_t rows;
  const float* key;
  const float* decay;
  int64_t decay_step;  ///< 1 if each row has a factor of its own, or else 0.
  const float* value;  ///< `StateKernels::columns` floats.
  const float* beta;   ///< The rate of the delta rule, or null to write the value as it is.
};

struct StateKernels {
  int64_t columns;
  /// S = decay S, and then S += key u^T, where u is beta (value - S^T key), or else the value.
  void (*update)(const StateToken& token);
  /// Writes S^T query, which is `columns` floats.
  void (*read)(const float* state, int64_t rows, const float* query, float* result);
};

/// No instruction set has more than this many `StateKernels::columns`.
inline constexpr int64_t most_state_columns = 64;

}  // namespace sennit::detail

#define SENNIT_KERNEL_TEXT <sennit/math/linear_attention.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

inline const StateKernels& state_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, state_table);
}

}  // namespace SENNIT_KERNELS
