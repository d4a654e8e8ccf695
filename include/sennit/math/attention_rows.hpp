#pragma once

// The vector kernels of attention, which work on the rows of a few queries for one block of keys.

#include <cstdint>
#include <limits>

#include <sennit/core/build.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/outer_product.hpp>
#include <sennit/gemm/tile_shapes.hpp>
#include <sennit/simd/isa.hpp>
#include <sennit/simd/math.hpp>

namespace sennit::detail {

/// The logit of a key that a query does not see.
inline constexpr float hidden_logit = -std::numeric_limits<float>::infinity();

/// One query of one head, while it goes through the blocks of keys.
struct QueryRow {
  const float* bias;  ///< A value for each key, or null.
  Range bounds;       ///< The bias is lowered by infinity for all keys outside these.
  Range seen;         ///< A part of the present block, outside which the bias is minus infinity.
  float top;          ///< The largest logit so far.
  bool is_open;       ///< True once the bias has been anything but minus infinity.
};

/// The running softmax of some queries. With the weights `exp(logit - top)`, a query has a row of
/// `totals`, which is one vector whose lanes add up to the sum of its weights, and a row of `sums`,
/// the sum of its weighted values.
struct RunningSoftmax {
  QueryRow* queries;
  float* totals;
  float* sums;
};

/// The scores of some queries for some keys. Rows of scores and sums are padded to whole vectors.
struct ScoreBlock {
  float* scores;
  int64_t score_step;
  int64_t rows;
  Range keys;
  RunningSoftmax state;
  int64_t sum_step;
  bool opens;  ///< True if these are the first logits, so that there are no totals or sums yet.
  float softcap;
  float weight_scale;  ///< A factor for all weights.
};

/// Rows of floats that lie `step` apart, such as one head's keys.
struct TokenRows {
  const float* first;
  int64_t step;
  int64_t count;
  int64_t width;
  bool are_far = false;  ///< A hint that the rows are unlikely to be in the cache.
};

struct AttentionKernels {
  /// The columns that the micro-kernel computes at once in a uniform panel.
  int64_t tile_columns;
  /// Turns scores into weights in place, raises each query's `top`, and adds the weights to its
  /// totals. Scales its sums to the new `top`, so that the block's weighted values can be added.
  void (*weigh)(const ScoreBlock& block);
  /// Returns `QueryRow::seen` among `keys`, for a query that has a bias.
  Range (*seen_keys)(const QueryRow& query, Range keys);
  /// Returns whether all values are so small that no sum of their products can overflow.
  bool (*are_moderate)(const TokenRows& rows);
  /// Writes `factor * from`, which is `count` values.
  void (*scale_row)(const float* from, float factor, int64_t count, float* to);
  /// Writes `count` of one query's sums, divided by its total.
  void (*divide_row)(const float* sums, const float* totals, int64_t count, float* to);
  /// Writes the dot product of `query` with each key, and fills the last vector with any values.
  void (*score_in_place)(const float* query, const TokenRows& keys, float* scores);
  /// Adds the weighted values to `sums`, which is padded to whole vectors.
  void (*add_in_place)(const float* weights, const TokenRows& values, float* sums);
};

}  // namespace sennit::detail

#define SENNIT_KERNEL_TEXT <sennit/math/attention_rows.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

inline const AttentionKernels& attention_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, attention_rows::table);
}

}  // namespace SENNIT_KERNELS
