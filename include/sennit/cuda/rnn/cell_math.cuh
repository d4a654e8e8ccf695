#pragma once

// A cell's formula and its gradient for one unit: the same source code as on the CPU, over plain
// floats.

#include <sennit/cuda/gemm/formulas.cuh>
#include <sennit/rnn/cell.hpp>

namespace sennit::detail::gpu {

#pragma push_macro("SENNIT_INLINE")
#undef SENNIT_INLINE
#define SENNIT_INLINE SENNIT_DEVICE
#include <sennit/rnn/formula.inl>
#undef SENNIT_INLINE
#pragma pop_macro("SENNIT_INLINE")

/// A formula's nodes for one unit, in registers.
template <const Formula& F>
class Evaluation {
 public:
  /// Evaluates the nodes that all frames of a segment share.
  template <class Cell>
  SENNIT_DEVICE void begin(const Leaves<Cell>& leaves) {
    evaluate<F, CellStage::first, CellStage::second>(values_, leaves);
  }

  /// Evaluates the nodes that differ between frames, for the frame that is `elapsed` into the
  /// segment.
  template <class Cell>
  SENNIT_DEVICE void go_to(Leaves<Cell>& leaves, int elapsed) {
    leaves.elapsed = static_cast<float>(elapsed);
    evaluate<F, CellStage::framewise>(values_, leaves);
  }

  template <int Count, int Index = 0>
  SENNIT_DEVICE void get(float (&results)[Count]) const {
    constexpr int node = F.results[Index];
    results[Index] = values_[node];
    if constexpr (Index + 1 < Count) get<Count, Index + 1>(results);
  }

  SENNIT_DEVICE void clear() { clear_gradients(gradients_); }

  /// Back-propagates the gradients of the first `Count` results through this frame's own nodes, and
  /// adds to `leaves`.
  template <int Count, int Index = 0, class Cell>
  SENNIT_DEVICE void pass_back_frame(const float (&results)[Count], Leaves<Cell>& leaves) {
    constexpr int node = F.results[Index];
    gradients_[node] += results[Index];
    if constexpr (Index + 1 < Count) {
      pass_back_frame<Count, Index + 1>(results, leaves);
    } else {
      differentiate<F, true>(values_, gradients_, leaves);
    }
  }

  /// Back-propagates what all frames have passed to the shared nodes, and adds to `leaves`. It
  /// follows the last `pass_back_frame`.
  template <class Cell>
  SENNIT_DEVICE void pass_back_segment(Leaves<Cell>& leaves) {
    differentiate<F, false>(values_, gradients_, leaves);
  }

 private:
  float values_[F.size];
  float gradients_[F.size];
};

/// Computes the results of a formula at the frame that is `elapsed` into its segment.
template <const Formula& F, class Cell, int Count>
SENNIT_DEVICE void compute(Leaves<Cell>& leaves, int elapsed, float (&results)[Count]) {
  Evaluation<F> nodes;
  nodes.begin(leaves);
  nodes.go_to(leaves, elapsed);
  nodes.get(results);
}

}  // namespace sennit::detail::gpu
