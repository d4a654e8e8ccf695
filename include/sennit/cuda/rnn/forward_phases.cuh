#pragma once

#include <type_traits>

#include <sennit/cuda/rnn/unit.cuh>

namespace sennit::detail::gpu {

template <class Cell>
struct ForwardUnit : CarriedUnit<Cell> {
  UnitBiases<Cell> biases;

  SENNIT_DEVICE void load_parameters(const Steps& steps, int index) {
    CarriedUnit<Cell>::load_parameters(steps, index);
    biases.load(steps, this->cell_unit(steps));
  }
};

/// Publishes a thread's new h, unless its sequence has no more steps in the chunk.
template <class T>
SENNIT_DEVICE void publish_output(const Steps& steps, const Turn& turn, const Place& place,
                                  float h) {
  if (const int row = place.row_in(turn.next); row >= 0)
    steps.record.outputs.publish<T>(row, place.unit, h);
}

/// Writes a thread's new h to the output of a layer without a mask gate.
template <class T>
SENNIT_DEVICE void write_output(const Steps& steps, const Turn& turn, const Place& place, float h) {
  if (steps.output.data == nullptr || place.unit >= steps.widths.state_size) return;
  const Segment segment = place.segment<false>(steps.chunk, turn.step);
  steps.output.at(segment.anchor, segment.sequence).set<T>(place.unit, h);
}

/// The main phase, which evaluates the cell. Behind a mask gate it goes straight to the segment's
/// last frame, and leaves its sums for `ExpandFrames`.
template <class Cell, class T>
class CellPhase {
  using C = Counts<Cell>;
  using Unit = ForwardUnit<Cell>;

 public:
  static constexpr int gates = C::gates - C::main_gate;
  static constexpr bool is_extra = false;

  SENNIT_DEVICE CellPhase(const Steps& steps, const Turn& turn, const Unit& mine)
      : turn_(turn), row_(mine.row_in(turn.rows)) {
    if (row_ < 0) return;
    if constexpr (C::segmented) segment_ = mine.template segment<true>(steps.chunk, turn.step);
    pending_.load(steps, row_, mine.unit);
    values_.template load_sums<0, C::main_gate>(steps.widths, mine.unit, steps.sums_of(row_));
  }

  SENNIT_DEVICE static void prepare(const Steps& /*steps*/, const Unit& /*mine*/) {}

  /// Brings the next turn's sums into L2. Neighbouring units share lines, so each asks for one
  /// gate.
  SENNIT_DEVICE static void prefetch_next(const Steps& steps, const Turn& turn, const Unit& mine) {
    const int gate = static_cast<int>(static_cast<unsigned>(mine.unit) % C::gates);
    if (const int row = mine.row_in(turn.next); row >= 0)
      prefetch(steps.sums_of(row) + (gate * steps.widths.width + mine.unit));
  }

  SENNIT_DEVICE void exchange(const Steps& steps, Unit& mine, const float (&products)[gates]) {
    if (row_ < 0) return;
    values_.take(mine.weights);
    values_.take(mine.carry);
    pending_.complete(products, mine.biases, values_);
    values_.previous_duration = static_cast<float>(segment_.previous_duration);
    float next[C::states];
    compute<step_formula<Cell>>(values_, segment_.frames, next);
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < C::states; ++i) {
      next[i] = unless_padded(next[i], mine.unit, steps.widths.hidden);
      if (i > 0 || !projects(steps)) mine.carry[i] = next[i];
    }
    if (projects(steps)) return steps.record.extras.publish<T>(row_, mine.unit, next[0]);
    publish_output<T>(steps, turn_, mine, next[0]);
  }

  SENNIT_DEVICE void finish(const Steps& steps, const Unit& mine) {
    if (row_ < 0) return;
    const Record& record = steps.record;
    const int unit = mine.unit;
    if (!C::segmented && !projects(steps)) write_output<T>(steps, turn_, mine, mine.carry[0]);
    if (C::segmented) values_.store_sums(steps.widths, unit, steps.sums_of(row_));
    if (record.states != nullptr) values_.store_states(steps.widths, unit, steps.states_of(row_));
    if (record.sums.data != nullptr)
      values_.template store_rounded<T>(steps.widths, unit, record.sums, row_);
  }

 private:
  SENNIT_DEVICE static bool projects(const Steps& steps) {
    return C::may_project && steps.widths.projects;
  }

  const Turn& turn_;
  int row_;  ///< The thread's row; negative if its sequence does not take this step.
  PendingSums<Cell, C::main_gate, C::gates> pending_{};
  UnitValues<Cell> values_;
  Segment segment_{.sequence = 0, .anchor = 0, .frames = 1, .previous_duration = 1};
};

/// The phase before the cell's: computes the early gates, and from them the *relay*, which is the
/// vector that the late gates' weights multiply.
template <class Cell, class T>
class RelayPhase {
  using Unit = ForwardUnit<Cell>;

 public:
  static constexpr int gates = Counts<Cell>::early_gates;
  static constexpr bool is_extra = true;

  SENNIT_DEVICE RelayPhase(const Steps& steps, const Turn& turn, const Unit& mine)
      : row_(mine.row_in(turn.rows)) {
    if (row_ >= 0) pending_.load(steps, row_, mine.unit);
  }

  SENNIT_DEVICE void exchange(const Steps& steps, const Unit& mine,
                              const float (&products)[gates]) {
    if (row_ < 0) return;
    values_.take(mine.weights);
    values_.take(mine.carry);
    pending_.complete(products, mine.biases, values_);
    float relay[1];
    compute<relay_formula<Cell>>(values_, 1, relay);
    steps.record.extras.publish<T>(row_, mine.unit,
                                   unless_padded(relay[0], mine.unit, steps.widths.hidden));
  }

  SENNIT_DEVICE void finish(const Steps& steps, const Unit& mine) {
    if (row_ >= 0)
      values_.template store_sums<0, gates>(steps.widths, mine.unit, steps.sums_of(row_));
  }

 private:
  int row_;
  PendingSums<Cell, 0, gates> pending_{};
  UnitValues<Cell> values_;
};

/// The phase after the cell's, whose product is the projected h.
template <class Cell, class T>
class ProjectionPhase {
  using Unit = ForwardUnit<Cell>;

 public:
  static constexpr int gates = 1;
  static constexpr bool is_extra = true;

  SENNIT_DEVICE ProjectionPhase(const Steps& /*steps*/, const Turn& turn, const Unit& mine)
      : turn_(turn), live_(mine.row_in(turn.rows) >= 0) {}

  SENNIT_DEVICE void exchange(const Steps& steps, Unit& mine, const float (&products)[1]) const {
    if (!live_) return;
    mine.carry[0] = unless_padded(products[0], mine.unit, steps.widths.state_size);
    publish_output<T>(steps, turn_, mine, mine.carry[0]);
  }

  SENNIT_DEVICE void finish(const Steps& steps, const Unit& mine) const {
    if (live_) write_output<T>(steps, turn_, mine, mine.carry[0]);
  }

 private:
  const Turn& turn_;
  bool live_;
};

template <class Cell, class P>
struct ForwardLoop {
  using Weights = P;
  using Unit = ForwardUnit<Cell>;
  using Main = CellPhase<Cell, OperandOf<P>>;
  static constexpr bool backward = false;
  static constexpr int weight_registers = spare_registers<P>;
  static constexpr bool needs_extra = Counts<Cell>::late_gates > 0;
  static constexpr bool extra_first = needs_extra;
  static constexpr bool may_have_extra = needs_extra || Counts<Cell>::may_project;
  using Extra = std::conditional_t<extra_first, RelayPhase<Cell, OperandOf<P>>,
                                   ProjectionPhase<Cell, OperandOf<P>>>;
};

}  // namespace sennit::detail::gpu
