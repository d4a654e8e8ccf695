#pragma once

// The phases of a backward step, which undo the forward phases in reverse order. A step's first
// product is the gradient that the following step passes back to h. So a chunk takes one more turn,
// before its first step, which *settles* the first step's gradient: it adds it to the carry.

#include <cstdint>
#include <type_traits>

#include <sennit/cuda/rnn/unit.cuh>

namespace sennit::detail::gpu {

/// A thread's unit going backward. Besides the states' gradients, it keeps the sums over its steps
/// of the gradients of the biases and the unit weights.
template <class Cell>
struct BackwardUnit : CarriedUnit<Cell> {
  using C = Counts<Cell>;

  UnitValues<Cell> totals;

  /// Adds the deltas of the gates from `First` to `End`, and the unit weights' gradients.
  template <int First, int End>
  SENNIT_DEVICE void add_to_totals(const Leaves<Cell>& gradients) {
    SENNIT_DEVICE_UNROLL
    for (int gate = First; gate != End; ++gate) {
      totals.input[gate] += gradients.input[gate];
      if constexpr (C::sums_apart) totals.recurrent[gate] += gradients.recurrent[gate];
    }
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i != C::unit_weights; ++i) totals.weight[i] += gradients.weight[i];
  }

  /// Copies the gradients of the states from `first` on into the carry.
  SENNIT_DEVICE void take_carry(const Steps& steps, const Leaves<Cell>& gradients, int first) {
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < C::states; ++i) {
      if (i >= first)
        this->carry[i] = unless_padded(gradients.state[i], this->unit, steps.widths.hidden);
    }
  }

  /// Stores the carry, and adds the totals to those in memory. Only this thread adds to them, so
  /// the order of the additions is fixed.
  SENNIT_DEVICE void store(const Steps& steps) {
    CarriedUnit<Cell>::store(steps);
    const Widths& widths = steps.widths;
    const auto flush = [&](float& total, int column) {
      // A thread with no sequence or no unit of the cell has only zeros.
      if (total != 0) add_to(steps.totals[wide(this->rank, widths.totals_step) + column], total);
      total = 0;
    };
    totals.template for_each_sum<0, C::gates>(widths, this->unit, flush);
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i != C::unit_weights; ++i)
      flush(totals.weight[i], widths.sums_step + i * widths.width + this->unit);
  }
};

/// What a thread does in a turn.
struct Duty {
  int row;  ///< The thread's row; negative if its sequence does not take the step.
  bool settles;

  SENNIT_DEVICE Duty(const Turn& turn, const Place& place)
      : row(place.row_in(turn.rows)), settles(row < 0 && place.rank < turn.next.count) {}
};

/// The output's gradient for one unit and frame, whose load may still be under way. It is zero
/// if there is none.
template <class T>
class OutputGradient {
 public:
  SENNIT_DEVICE void load(const Steps& steps, int frame, int sequence, int unit) {
    if (steps.output_gradient.data != nullptr && unit < steps.widths.state_size)
      bits_ = steps.output_gradient.at(frame, sequence).bits<T>(unit);
  }

  [[nodiscard]] SENNIT_DEVICE float value(const Steps& steps) const {
    return steps.output_gradient.at(0, 0).value_of<T>(bits_);
  }

 private:
  std::uint32_t bits_ = 0;
};

/// A unit as it was in a step, and the gradients of its leaves.
template <class Cell, class T>
struct UnitGradient {
  UnitValues<Cell> values;
  UnitValues<Cell> gradients;

  template <int End>
  SENNIT_DEVICE void load(const Steps& steps, int row, const BackwardUnit<Cell>& mine) {
    values.template load_rounded<T, 0, End>(steps.widths, mine.unit, steps.record.sums, row);
    values.load_states(steps.widths, mine.unit, steps.states_of(row));
  }

  /// Writes the deltas of the gates from `First` to `End`.
  template <int First, int End>
  SENNIT_DEVICE void exchange(const Steps& steps, int row, int unit) {
    gradients.template for_each_sum<First, End>(steps.widths, unit, [&](float delta, int column) {
      steps.deltas.publish<T>(row, column, unless_padded(delta, unit, steps.widths.hidden));
    });
  }

  SENNIT_DEVICE static float* partials(const Steps& steps, int rank) {
    return steps.partials + wide(rank, steps.widths.sums_step);
  }
};

template <class Cell, class T>
class CellGradientPhase {
  using C = Counts<Cell>;
  using Unit = BackwardUnit<Cell>;

 public:
  static constexpr int gates = 1;
  static constexpr bool is_extra = false;

  SENNIT_DEVICE CellGradientPhase(const Steps& steps, const Turn& turn, const Unit& mine)
      : duty_(turn, mine) {
    if (duty_.row < 0) return;
    segment_ = mine.template segment<C::segmented>(steps.chunk, turn.step);
    if (!projects(steps)) load_gradient(steps, mine, 1);
    step_.template load<C::gates>(steps, duty_.row, mine);
  }

  /// Recomputes the cell's forward values.
  SENNIT_DEVICE void prepare(const Steps& steps, const Unit& mine) {
    if (duty_.row < 0) return;
    step_.values.take(mine.weights);
    step_.values.previous_duration = static_cast<float>(segment_.previous_duration);
    nodes_.begin(step_.values);
    nodes_.clear();
    // The gradient is linear in the incoming gradients, so a segment's earlier frames need not wait
    // for the recurrent product.
    for (int elapsed = 1; elapsed < segment_.frames; ++elapsed) {
      const float gradient[1] = {from_output_.value(steps)};
      load_gradient(steps, mine, elapsed + 1);
      nodes_.go_to(step_.values, elapsed);
      nodes_.pass_back_frame(gradient, step_.gradients);
    }
    nodes_.go_to(step_.values, segment_.frames);
  }

  /// Brings into L2 what the next turn will load. That is the step before this one, which is
  /// supposed to have as many rows.
  /// Neighbouring units share lines, so each asks for the sums of one gate.
  SENNIT_DEVICE static void prefetch_next(const Steps& steps, const Turn& turn, const Unit& mine) {
    const int row = mine.row_in(turn.rows) - turn.rows.count;
    if (row < 0) return;
    const Widths& widths = steps.widths;
    constexpr unsigned sums = C::sums_apart ? 2 * C::gates : C::gates;
    const int column =
        static_cast<int>(static_cast<unsigned>(mine.unit) % sums) * widths.width + mine.unit;
    prefetch(steps.record.sums.row(row) + column * int{sizeof(T)});
    prefetch(steps.deltas.row(row) + column * int{sizeof(T)});
    UnitValues<Cell> places;
    places.for_each_state(widths, mine.unit, [&](float /*state*/, int place) {
      prefetch(steps.states_of(row) + place);
    });
    if (C::segmented || steps.output_gradient.data == nullptr) return;
    const Segment segment = mine.template segment<false>(steps.chunk, turn.step - 1);
    const ConstFrame frame = steps.output_gradient.at(segment.anchor, segment.sequence);
    prefetch(frame.data + mine.unit * (frame.has_floats<T>() ? 4 : 2));
  }

  SENNIT_DEVICE void exchange(const Steps& steps, Unit& mine, const float (&products)[1]) {
    if (duty_.settles && !projects(steps)) mine.carry[0] += products[0];
    if (duty_.row < 0) return;
    float next[C::states];  // the gradients of the states after the step
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < C::states; ++i) next[i] = i > 0 || !projects(steps) ? mine.carry[i] : 0.0F;
    next[0] += from_output_.value(steps) + products[0];
    nodes_.pass_back_frame(next, step_.gradients);
    nodes_.pass_back_segment(step_.gradients);
    step_.template exchange<C::main_gate, C::gates>(steps, duty_.row, mine.unit);
  }

  SENNIT_DEVICE void finish(const Steps& steps, Unit& mine) {
    if (duty_.row < 0) return;
    mine.take_carry(steps, step_.gradients, projects(steps) ? 1 : 0);
    mine.template add_to_totals<C::main_gate, C::gates>(step_.gradients);
    if constexpr (C::late_gates > 0) {
      step_.gradients.template store_sums<0, C::early_gates>(steps.widths, mine.unit,
                                                             step_.partials(steps, mine.rank));
    }
  }

 private:
  SENNIT_DEVICE static bool projects(const Steps& steps) {
    return C::may_project && steps.widths.projects;
  }

  SENNIT_DEVICE void load_gradient(const Steps& steps, const Unit& mine, int elapsed) {
    from_output_.load(steps, segment_.frame(elapsed, steps.chunk.reverse), segment_.sequence,
                      mine.unit);
  }

  Duty duty_;
  Segment segment_{.sequence = 0, .anchor = 0, .frames = 1, .previous_duration = 1};
  UnitGradient<Cell, T> step_;
  Evaluation<step_formula<Cell>> nodes_{};
  OutputGradient<T> from_output_;
};

/// The phase after the cell's: passes the late gates' gradients back through the relay.
template <class Cell, class T>
class RelayGradientPhase {
  using C = Counts<Cell>;
  using Unit = BackwardUnit<Cell>;

 public:
  static constexpr int gates = 1;
  static constexpr bool is_extra = true;

  SENNIT_DEVICE RelayGradientPhase(const Steps& steps, const Turn& turn, const Unit& mine)
      : row_(mine.row_in(turn.rows)) {
    if (row_ < 0) return;
    step_.template load<C::early_gates>(steps, row_, mine);
    step_.gradients.template load_sums<0, C::early_gates>(steps.widths, mine.unit,
                                                          step_.partials(steps, mine.rank));
    step_.gradients.take(mine.carry);
  }

  SENNIT_DEVICE void exchange(const Steps& steps, const Unit& mine, const float (&products)[1]) {
    if (row_ < 0) return;
    step_.values.take(mine.weights);
    Evaluation<relay_formula<Cell>> nodes;
    nodes.begin(step_.values);
    nodes.go_to(step_.values, 1);
    nodes.clear();
    nodes.pass_back_frame(products, step_.gradients);
    nodes.pass_back_segment(step_.gradients);
    step_.template exchange<0, C::early_gates>(steps, row_, mine.unit);
  }

  SENNIT_DEVICE void finish(const Steps& steps, Unit& mine) const {
    if (row_ < 0) return;
    mine.take_carry(steps, step_.gradients, 0);
    mine.template add_to_totals<0, C::early_gates>(step_.gradients);
  }

 private:
  int row_;
  UnitGradient<Cell, T> step_;
};

/// The phase before the cell's: computes the gradient of the projected h.
template <class Cell, class T>
class ProjectionGradientPhase {
  using Unit = BackwardUnit<Cell>;

 public:
  static constexpr int gates = 1;
  static constexpr bool is_extra = true;

  SENNIT_DEVICE ProjectionGradientPhase(const Steps& steps, const Turn& turn, const Unit& mine)
      : duty_(turn, mine) {
    if (duty_.row < 0) return;
    const Segment segment = mine.template segment<false>(steps.chunk, turn.step);
    from_output_.load(steps, segment.anchor, segment.sequence, mine.unit);
  }

  SENNIT_DEVICE void exchange(const Steps& steps, Unit& mine, const float (&products)[1]) const {
    if (duty_.settles) mine.carry[0] += products[0];
    if (duty_.row < 0) return;
    const float gradient = mine.carry[0] + from_output_.value(steps) + products[0];
    steps.projected.publish<T>(duty_.row, mine.unit,
                               unless_padded(gradient, mine.unit, steps.widths.state_size));
    mine.carry[0] = 0;
  }

  SENNIT_DEVICE static void finish(const Steps& /*steps*/, const Unit& /*mine*/) {}

 private:
  Duty duty_;
  OutputGradient<T> from_output_;
};

/// The loop of the backward sweep. Its weights are the transposed ones, which have the operands'
/// precision `T`.
template <class Cell, class T>
struct BackwardLoop {
  using Weights = T;
  using Unit = BackwardUnit<Cell>;
  using Main = CellGradientPhase<Cell, T>;
  static constexpr bool backward = true;
  static constexpr int weight_registers = spare_registers<T>;
  static constexpr bool needs_extra = Counts<Cell>::late_gates > 0;
  static constexpr bool extra_first = Counts<Cell>::may_project;
  static constexpr bool may_have_extra = extra_first || needs_extra;
  using Extra = std::conditional_t<needs_extra, RelayGradientPhase<Cell, T>,
                                   ProjectionGradientPhase<Cell, T>>;
};

}  // namespace sennit::detail::gpu
