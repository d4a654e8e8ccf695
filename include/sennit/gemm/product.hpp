#pragma once

// The interface between plans and the micro-kernel: pointers and scalars only, since these values
// cross the edge of a target region.

#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/gemm/tile_shapes.hpp>
#include <sennit/gemm/word.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit::detail {

/// Rows of a matrix that lie anywhere: row `i` starts at `base + offsets[i]`.
template <class T>
struct Rows {
  T* base = nullptr;
  const int64_t* offsets = nullptr;
};

/// A stretch that is contiguous in each row of A: `length` values from word `offset`, which meet
/// the rows of B from `depth`. A convolution's window is a few such runs, so it needs no lowering.
/// Runs are not empty, and rise in depth.
struct Run {
  int64_t offset;
  std::int32_t depth;
  std::int32_t length;
};

/// Memory that will soon be used, and that is fetched into the cache during a product.
struct Upcoming {
  const Word* base = nullptr;
  int64_t offset = 0;  ///< Only a hint: the range may reach past the end of the buffer.
  int64_t words = 0;   ///< Uniform panels need no size: they fetch as much as a panel's block.
};

/// C = activation(A B + bias + addend), for one block of depth of packed B. The table whose kernel
/// computes it says what the words of A and B hold. Fitted panels of integers give exact sums: the
/// bias and C then hold the bits of int32, C is padded like B, and there is no epilogue.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;

  Rows<const Word> a{};
  /// The runs of each row of A, for fitted panels. Uniform ones take all `b_depth` values in order.
  const Run* runs = nullptr;
  const Run* runs_end = nullptr;
  /// The words from one step of depth to the next in a row of A. Only tables that can `stage` take
  /// any other than 1.
  int64_t a_step = 1;
  const float* a_scales = nullptr;  ///< The scale of each row of A, for the integer formats.

  const Word* b = nullptr;  ///< The block's first panel, as `PackedLayout` describes it.
  int64_t b_depth = 0;      ///< The rows of B in the block.
  int64_t b_step = 0;       ///< The panel that starts at column j lies at `b + j * b_step`.

  Rows<float> c{};
  const float* bias = nullptr;  ///< Null, or padded as the columns of B are.
  Rows<const float> addend{};   ///< The addend is null, or C itself, or does not overlap C.
  ActivationRule activation{};

  Upcoming upcoming{};
  bool c_is_far = false;  ///< A hint that C and the addend are unlikely to be in the cache.
};

/// A copy of a matrix in groups of columns, `[group][step of depth][column]`: the panels of B, or
/// planes from which the kernel reads A's transpose. The last group is padded with zeros.
struct Staging {
  const float* from;
  int64_t row_step;
  int64_t rows;
  int64_t columns;
  Word* to;
  int64_t group_columns;  ///< The columns in a group: a whole number of vectors.
  int64_t group_step;
  /// If not null, each column's sum is added to this array, which is padded like the groups.
  float* sums = nullptr;
};

/// One target's matrix kernels for one format of weights and one kind of panel.
struct GemmKernels {
  Isa isa;
  int64_t lanes;
  bool masks_are_free;
  Panels panels;
  int64_t panel_columns;

  WeightFormat format = WeightFormat::f32;
  int64_t per_word = 1;  ///< The values of depth in a word of B, which make one *step*.
  /// The words of A that meet one word of B. If that is `per_word`, A's words are floats.
  int64_t a_words = 1;
  int activation_zero = 0;  ///< The code of an 8-bit activation of zero: 0 or 128.
  /// The words of depth, and also the rows, that a matrix unit takes at once. It is 1 without a
  /// matrix unit.
  int64_t slice_words = 1;
  double depth_cost = 1;  ///< The time of a value of depth, against fp32's.

  void (*multiply)(const Product& product);
  /// `output = activation(sums + addend)` for `count` values. `sums` is padded to whole vectors.
  void (*finish_row)(const float* sums, const float* addend, float* output, int64_t count,
                     const ActivationRule& activation);
  /// Writes a row of A as the kernel reads it, padded to whole vectors, and returns its scale. Null
  /// for fitted panels, whose kernels read any row of floats in place.
  float (*convert)(const float* from, int64_t count, Word* words) = nullptr;
  /// Copies a matrix as `staging` describes. Null unless the panels are uniform and both operands
  /// have the same format of words: in float32, and in bf16 where the CPU has instructions for it.
  void (*stage)(const Staging& staging) = nullptr;
};

/// Returns the rows of words before the weights of a block of `depth` values. Only integer formats
/// have any: the columns' scales, then the sums' starting values, which cancel `activation_zero`,
/// then a row of multipliers for each 4-bit group.
constexpr int64_t header_rows(WeightFormat format, int64_t depth) {
  if (!is_integer(format)) return 0;
  return 2 + (format == WeightFormat::i4 ? ceil_div(depth, group_weights) : 0);
}

}  // namespace sennit::detail
