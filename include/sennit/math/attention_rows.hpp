#pragma once

// The vector kernels of attention, which work on the rows of a few queries for one block of keys.

#include <cstdint>
#include <limits>

#include <sennit/core/build.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/outer_product.hpp>
#include <sennit/gemm/tile_shapes.hpp>
#include <sennit/simd/isa.hpp>
#include <sennit/simd/lanes.hpp>

namespace sennit::detail {

/// The logit of a key that a query does not see.
inline constexpr float hidden_logit = -std::numeric_limits<float>::infinity();

/// One query of one head, while it goes through the blocks of keys.
struct QueryRow {
  const float* values;
  const float* bias;  ///< A value for each key, or null.
  const float* kept;  ///< Null, or for each key 0 if its score counts as zero.
  Range bounds;       ///< The bias is lowered by infinity for all keys outside these.
  Range seen;         ///< A part of the present block, outside which the bias is at most `floor`.
  float floor;        ///< A negative bias at and below which a key gets no weight.
  float top;          ///< The largest logit so far.
  bool is_open;       ///< True once the query has seen a key.
};

/// The running softmax of some queries. With the weights `exp(logit - top)`, a query has a row of
/// `totals`, which is one vector whose lanes add up to the sum of its weights, and a row of `sums`,
/// the sum of its weighted values.
struct RunningSoftmax {
  QueryRow* queries;
  float* totals;
  float* sums;
};

/// The products of some queries with some keys. Rows of scores and sums are padded to whole
/// vectors.
struct ScoreBlock {
  float* scores;
  int64_t score_step;
  int64_t rows;
  Range keys;
  RunningSoftmax state;
  int64_t sum_step;
  bool opens;   ///< True if these are the first logits, so that there are no totals or sums yet.
  float scale;  ///< The factor that makes scores of the products.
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

/// One query's row in the backward pass, for `count` keys. Both arrays are padded to whole vectors.
struct ScoreGradients {
  float* weights;       ///< The weights from `weigh`, which are then divided by their total.
  const float* totals;  ///< The totals from `weigh`.
  /// The gradient of each weight, and then that of each product of the query with a key.
  float* gradients;
  float* bias_gradients;  ///< Gets the gradient of each logit, unless it is null.
  const float* kept;      ///< As in `QueryRow`.
  int64_t count;
  float scale;
  bool clears_undefined;  ///< True if a row whose total is zero or NaN gets zeros.
};

struct AttentionKernels {
  /// The columns that the micro-kernel computes at once in a uniform panel.
  int64_t tile_columns;
  /// Turns scores into weights in place, raises each query's `top`, and adds the weights to its
  /// totals. Scales its sums to the new `top`, so that the block's weighted values can be added.
  void (*weigh)(const ScoreBlock& block);
  /// Returns `QueryRow::seen` among `keys`, for a query that has a bias.
  Range (*seen_keys)(const QueryRow& query, Range keys);
  /// Returns the largest magnitude, which is infinite if there is a NaN.
  float (*largest_magnitude)(const TokenRows& rows);
  /// Returns the largest of `count` values, and may overlook a NaN.
  float (*largest_value)(const float* values, int64_t count);
  /// Writes the rows as columns of `to`, whose rows are `to_step` apart. Columns are written in
  /// whole vectors.
  void (*transpose)(const TokenRows& rows, float* to, int64_t to_step);
  /// Writes `count` of one query's sums, divided by its total. Returns false if that total is zero
  /// or NaN.
  bool (*divide_row)(const float* sums, const float* totals, int64_t count, float* to);
  /// Writes the dot product of `query` with each key, and fills the last vector with any values.
  void (*score_in_place)(const float* query, const TokenRows& keys, float* scores);
  /// Adds the weighted values to `sums`, which is padded to whole vectors.
  void (*add_in_place)(const float* weights, const TokenRows& values, float* sums);
  /// Takes one query's softmax back; see `ScoreGradients`.
  void (*differentiate_row)(const ScoreGradients& row);
};

}  // namespace sennit::detail

#define SENNIT_KERNEL_TEXT <sennit/math/attention_rows.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

inline const AttentionKernels& attention_kernels(ThisBuild /*build*/, Isa isa) {
  return SENNIT_FOR_ISA(isa, attention_rows::table);
}

}  // namespace SENNIT_KERNELS
