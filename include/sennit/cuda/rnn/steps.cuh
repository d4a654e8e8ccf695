#pragma once

// All that the kernels know of a chunk's steps, whatever the cell.
//
// A step has one or two *phases*. Each is a product that needs the whole of the phase before it,
// and then work on each unit of each sequence, which one thread does with all the unit's gates at
// hand:
//
//     Phase(steps, turn, unit)           loads what does not depend on other threads
//     prefetch_next(steps, turn, unit)   brings the next turn's loads into L2; main phase only
//     prepare(steps, unit)               computes what needs no product; main phase only
//     exchange(steps, unit, products)    publishes the operands of the next phase
//     finish(steps, unit)                writes the rest, while the others already go on
//
// The *main* phase is the cell's. The *extra* one is a projection's, or a relay's. A *loop* names
// both, their order, the precision of their weights, and its *unit*: what a thread keeps in
// registers from one step to the next. A *turn* is one iteration of the loop.
//
//     load_parameters(steps, unit)       what all sequences share
//     load(steps, rank), store(steps)    one sequence's states, from and to the carry

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/gemm/matrix.cuh>
#include <sennit/cuda/rnn/geometry.cuh>
#include <sennit/cuda/rnn/grid.cuh>
#include <sennit/cuda/rnn/schedule.cuh>

namespace sennit::detail::gpu {

/// The product of a phase.
struct PhaseProduct {
  Matrix weights;  ///< The weights, with rows in the order [gate][unit].
  int units = 0;
  Rows operands{};
  int lag = 0;  ///< The operands are the rows of the step that comes `lag` steps later.
};

/// The values that are kept for each row of a chunk. Parts that are not needed are null.
struct Record {
  Rows outputs{};           ///< h before the step.
  Rows extras{};            ///< The relay, or h before its projection.
  float* states = nullptr;  ///< The states before the step, in fp32.
  Rows sums{};              ///< The gates' sums with their biases, rounded as operands.
};

struct UnitParameters {
  const float* input_bias;
  const float* recurrent_bias;
  const float* unit_weights;
  const float* constants;
};

struct Steps {
  Chunk chunk;
  Widths widths;
  bool backward;
  bool has_extra;
  PhaseProduct main;
  PhaseProduct extra;
  UnitParameters parameters;
  Record record;
  float* carry;     ///< The current states of each rank, or their gradients.
  float* products;  ///< Scratch for products that one kernel computes and another uses.

  // The forward sweep's buffers:
  /// The input's products. A gate that is read again later leaves its totals here.
  float* sums = nullptr;
  Grid output{};

  // The backward sweep's buffers:
  ConstGrid output_gradient{};
  Rows deltas{};     ///< The gradients of the gates' sums.
  Rows projected{};  ///< The gradients of h, if the layer has a projection.
  /// For each rank, the gradients of the biases and unit weights, summed over its steps.
  float* totals = nullptr;
  float* partials = nullptr;  ///< For each rank, the early gates' deltas without the relay's part.

  /// The number of turns: one for each step, and going backward one more, for the gradient of the
  /// first h.
  [[nodiscard]] SENNIT_HOST_DEVICE int turns() const {
    return chunk.end - chunk.begin + (backward ? 1 : 0);
  }
  /// The number of turns in which a rank has no work: the last ones going forward, the first going
  /// backward.
  [[nodiscard]] SENNIT_DEVICE int idle_turns(int rank) const {
    return least(most(chunk.end - chunk.schedule.steps[rank], 0), turns());
  }
  [[nodiscard]] SENNIT_HOST_DEVICE int step_at(int turn) const {
    return backward ? chunk.end - 1 - turn : chunk.begin + turn;
  }
  /// The number of ranks that have work in `step`.
  [[nodiscard]] SENNIT_DEVICE int ranks_at(int step) const {
    return chunk.rows_of(most(step, chunk.begin)).count;
  }

  [[nodiscard]] SENNIT_DEVICE float& carried(int rank, int state, int unit) const {
    return carry[wide(rank, widths.carry_step) + state * widths.slot + unit];
  }
  [[nodiscard]] SENNIT_DEVICE float* sums_of(int row) const {
    return sums + wide(row, widths.sums_step);
  }
  [[nodiscard]] SENNIT_DEVICE float* states_of(int row) const {
    return record.states + wide(row, widths.states_step);
  }
};

/// A step, its rows, and those of the step after it.
struct Turn {
  int step;
  StepRows rows;
  StepRows next;

  SENNIT_DEVICE static Turn at(const Chunk& chunk, int step) {
    return {step, chunk.rows_of(step), chunk.rows_of(step + 1)};
  }

  /// The number of ranks that have work. In the last turn going backward, which has no rows, those
  /// are the ranks of the chunk's first step.
  [[nodiscard]] SENNIT_DEVICE int ranks() const { return most(rows.count, next.count); }

  [[nodiscard]] SENNIT_DEVICE StepRows operand_rows(const PhaseProduct& product) const {
    return product.lag == 0 ? rows : next;
  }
};

/// Walks through a chunk's turns. It loads each step's first row a turn before it needs it.
template <bool Backward>
class TurnCursor {
 public:
  SENNIT_DEVICE TurnCursor(const Chunk& chunk, int step)
      : turn_(Turn::at(chunk, step)),
        edge_(chunk.first_row_in_run(step + (Backward ? 0 : 2))),
        ahead_(chunk.first_row_in_run(step + (Backward ? -1 : 3))) {}

  [[nodiscard]] SENNIT_DEVICE const Turn& turn() const { return turn_; }

  SENNIT_DEVICE void advance(const Chunk& chunk) {
    const auto [step, rows, next] = turn_;
    const int count = Backward ? edge_ - ahead_ : ahead_ - edge_;
    turn_ = Backward ? Turn{step - 1, {rows.first - count, count}, rows}
                     : Turn{step + 1, next, {next.first + next.count, count}};
    edge_ = ahead_;
    ahead_ = chunk.first_row_in_run(turn_.step + (Backward ? -1 : 3));
  }

 private:
  Turn turn_;
  /// The rows of the step that the next turn adds lie between these two rows of the run.
  int edge_;
  int ahead_;
};

/// A thread's unit and sequence.
struct Place {
  int unit = 0;
  int rank = 0;  ///< The sequence's rank; past the batch if the thread has no sequence.
  int sequence = 0;
  int step_count = 0;

  /// Moves to the sequence of `next_rank`. Returns false if the batch has no such rank.
  SENNIT_DEVICE bool go_to(const Schedule& schedule, int next_rank) {
    rank = next_rank;
    if (!exists(schedule)) return false;
    sequence = schedule.order[rank];
    step_count = schedule.steps[rank];
    return true;
  }

  [[nodiscard]] SENNIT_DEVICE bool exists(const Schedule& schedule) const {
    return rank < schedule.batch;
  }

  /// The sequence's row among `rows`; negative if it does not take that step.
  [[nodiscard]] SENNIT_DEVICE int row_in(const StepRows& rows) const {
    return rank < rows.count ? rows.first + rank : -1;
  }

  template <bool MayBeSegmented>
  [[nodiscard]] SENNIT_DEVICE Segment segment(const Chunk& chunk, int step) const {
    return chunk.schedule.segment<MayBeSegmented>(step, sequence, step_count, chunk.reverse);
  }
};

template <class Phase>
SENNIT_DEVICE const PhaseProduct& product_of(const Steps& steps) {
  return Phase::is_extra ? steps.extra : steps.main;
}

}  // namespace sennit::detail::gpu
