#pragma once

// The interface between the recurrent engine and a cell's kernels. Fields named `_step` are
// strides, counted in floats.

#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/word.hpp>

namespace sennit::detail {

/// The frames that one row of a step stands for: one, unless the cell has a mask gate.
struct RowFrames {
  int64_t offset;  ///< The first frame's offset in the output or its gradient.
  std::int32_t count;
  std::int32_t elapsed;  ///< The frames of the same segment that came before.
  float previous_duration;
};

/// The work of one kernel call: some sequences by some vectors of units, in one step. Each array of
/// rows starts at unit 0, and `RecurrentGeometry` says what lies where in a row.
struct CellBlock {
  int64_t rows;
  Range vectors;  ///< The vectors of units; never empty.
  int64_t hidden;
  int64_t padded_hidden;
  int64_t recurrent_slot;
  const float* unit_weights;
  const float* constants;
  const RowFrames* frames;
  int64_t frame_step;
  const float* before;  ///< The states that the step starts from.
  int64_t state_step;
  float* sums;
  int64_t sums_step;
};

struct ForwardBlock : CellBlock {
  const float* product;  ///< The recurrent sums of the stage's gates, from `vectors.begin`.
  int64_t product_step;
  float* after;
  float* output;  ///< May be null.
  bool saves;     ///< Whether to complete `sums` with the product.
  // The distances, in floats, from this block's sums and output to the next block's, which are
  // prefetched.
  int64_t sums_ahead = 0;
  int64_t output_ahead = 0;
};

struct BackwardBlock : CellBlock {
  const float* output_gradient;  ///< May be null.
  float* carried;                ///< The gradient of the states after the step, then before it.
  float* deltas;
  int64_t deltas_step;
};

/// The recurrent weights in fp32, in uniform panels, and their bias.
struct LoneProduct {
  const Word* weights;
  const float* bias;
};

/// A cell's forward kernels. `relay` is null unless the cell has late gates.
struct ForwardKernels {
  void (*step)(const ForwardBlock& block);
  void (*relay)(const ForwardBlock& block) = nullptr;
  /// Runs a whole step of a single sequence. Null if the cell has late gates, or too few gates to
  /// keep a core busy.
  void (*alone)(const ForwardBlock& block, const LoneProduct& product) = nullptr;
};
struct BackwardKernels {
  void (*step)(const BackwardBlock& block);
  void (*relay)(const BackwardBlock& block);
};

}  // namespace sennit::detail
