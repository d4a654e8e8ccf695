#pragma once

// Moves one unit's values between its registers and the engine's rows.

#include <sennit/cuda/rnn/cell_math.cuh>
#include <sennit/cuda/rnn/steps.cuh>

namespace sennit::detail::gpu {

/// A cell's counts, as device code may read them.
template <class Cell>
struct Counts {
  static constexpr int gates = Cell::gates;
  static constexpr int states = Cell::states;
  static constexpr int unit_weights = counts_of<Cell>.unit_weights;
  static constexpr int constants = traits_of<Cell>.constants;
  static constexpr int nodes = step_formula<Cell>.size;
  static constexpr int late_gates = counts_of<Cell>.late_gates;
  static constexpr int early_gates = gates - late_gates;
  /// The first gate of the main phase.
  static constexpr int main_gate = late_gates > 0 ? early_gates : 0;
  static constexpr int first_read_state = traits_of<Cell>.reads_output ? 0 : 1;
  static constexpr bool sums_apart = traits_of<Cell>.sums_apart;
  static constexpr bool segmented = traits_of<Cell>.segmented;
  static constexpr bool may_project = first_read_state == 1 && late_gates == 0 && !segmented;
};

/// A unit's own weights, and the cell's constants.
template <class Cell>
struct UnitWeights {
  using C = Counts<Cell>;

  float weights[C::unit_weights + 1]{};
  float constants[C::constants + 1]{};

  SENNIT_DEVICE void load(const Steps& steps, int unit) {
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i != C::unit_weights; ++i)
      weights[i] = steps.parameters.unit_weights[i * steps.widths.width + unit];
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i != C::constants; ++i) constants[i] = steps.parameters.constants[i];
  }
};

/// A unit's biases. A cell that does not read its input and recurrent sums apart has the sum of
/// both biases in `input`.
template <class Cell>
struct UnitBiases {
  float input[Cell::gates]{};
  float recurrent[Cell::gates]{};

  SENNIT_DEVICE void load(const Steps& steps, int unit) {
    SENNIT_DEVICE_UNROLL
    for (int gate = 0; gate < Cell::gates; ++gate) {
      const int column = gate * steps.widths.width + unit;
      input[gate] = steps.parameters.input_bias[column];
      recurrent[gate] = steps.parameters.recurrent_bias[column];
      if (!Counts<Cell>::sums_apart) input[gate] += recurrent[gate];
    }
  }
};

/// A formula's leaves, or their gradients. Templates on `First` and `End` take those gates alone.
template <class Cell>
struct UnitValues : Leaves<Cell> {
  using C = Counts<Cell>;

  SENNIT_DEVICE UnitValues() : Leaves<Cell>{} { this->previous_duration = 1; }

  /// Takes a unit's weights and the cell's constants from `parameters`, which must outlive this
  /// object.
  SENNIT_DEVICE void take(const UnitWeights<Cell>& parameters) {
    this->constants = parameters.constants;
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i != C::unit_weights; ++i) this->weight[i] = parameters.weights[i];
  }

  SENNIT_DEVICE void take(const float (&states)[C::states]) {
    SENNIT_DEVICE_UNROLL
    for (int i = C::first_read_state; i != C::states; ++i) this->state[i] = states[i];
  }

  /// Calls `visit(value, column)` with each sum and its place in a row of sums.
  template <int First, int End, class Visit>
  SENNIT_DEVICE void for_each_sum(const Widths& widths, int unit, const Visit& visit) {
    SENNIT_DEVICE_UNROLL
    for (int gate = First; gate != End; ++gate) {
      const int column = gate * widths.width + unit;
      visit(this->input[gate], column);
      if constexpr (C::sums_apart) visit(this->recurrent[gate], widths.recurrent_slot + column);
    }
  }

  /// Calls `visit(value, column)` with each state that the cell reads, and its place in a row of
  /// states.
  template <class Visit>
  SENNIT_DEVICE void for_each_state(const Widths& widths, int unit, const Visit& visit) {
    SENNIT_DEVICE_UNROLL
    for (int i = C::first_read_state; i != C::states; ++i) {
      visit(this->state[i], (i - C::first_read_state) * widths.width + unit);
    }
  }

  template <int First = 0, int End = C::gates>
  SENNIT_DEVICE void load_sums(const Widths& widths, int unit, const float* row) {
    for_each_sum<First, End>(widths, unit, [&](float& sum, int column) { sum = row[column]; });
  }
  template <int First = 0, int End = C::gates>
  SENNIT_DEVICE void store_sums(const Widths& widths, int unit, float* row) {
    for_each_sum<First, End>(widths, unit, [&](float sum, int column) { row[column] = sum; });
  }
  template <class T, int First = 0, int End = C::gates>
  SENNIT_DEVICE void load_rounded(const Widths& widths, int unit, const Rows& rows, int row) {
    for_each_sum<First, End>(widths, unit,
                             [&](float& sum, int column) { sum = rows.get<T>(row, column); });
  }
  template <class T, int First = 0, int End = C::gates>
  SENNIT_DEVICE void store_rounded(const Widths& widths, int unit, const Rows& rows, int row) {
    for_each_sum<First, End>(widths, unit,
                             [&](float sum, int column) { rows.set<T>(row, column, sum); });
  }

  SENNIT_DEVICE void load_states(const Widths& widths, int unit, const float* row) {
    for_each_state(widths, unit, [&](float& value, int column) { value = row[column]; });
  }
  SENNIT_DEVICE void store_states(const Widths& widths, int unit, float* row) {
    for_each_state(widths, unit, [&](float value, int column) { row[column] = value; });
  }
};

/// The input's products for some gates. Nothing is added to them before the recurrent products have
/// come, so that a thread need not wait for these loads any sooner.
template <class Cell, int First, int End>
struct PendingSums {
  float input[End - First];

  SENNIT_DEVICE void load(const Steps& steps, int row, int unit) {
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < End - First; ++i)
      input[i] = steps.sums_of(row)[(First + i) * steps.widths.width + unit];
  }

  SENNIT_DEVICE void complete(const float (&products)[End - First], const UnitBiases<Cell>& biases,
                              Leaves<Cell>& leaves) const {
    SENNIT_DEVICE_UNROLL
    for (int gate = First; gate < End; ++gate) {
      leaves.input[gate] = input[gate - First] + biases.input[gate];
      if constexpr (Counts<Cell>::sums_apart) {
        leaves.recurrent[gate] = products[gate - First] + biases.recurrent[gate];
      } else {
        leaves.input[gate] += products[gate - First];
      }
    }
  }
};

/// What a thread keeps of its unit in either loop. `carry` has the states, or their gradients.
template <class Cell>
struct CarriedUnit : Place {
  UnitWeights<Cell> weights;
  float carry[Cell::states]{};

  /// The unit whose parameters this thread loads. A unit that only a projection has takes those of
  /// the cell's last unit, and never uses them.
  [[nodiscard]] SENNIT_DEVICE int cell_unit(const Steps& steps) const {
    return least(unit, steps.widths.width - 1);
  }

  SENNIT_DEVICE void load_parameters(const Steps& steps, int index) {
    unit = index;
    weights.load(steps, cell_unit(steps));
  }

  SENNIT_DEVICE void load(const Steps& steps, int next_rank) {
    if (!go_to(steps.chunk.schedule, next_rank)) return;
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Cell::states; ++i) carry[i] = steps.carried(rank, i, unit);
  }

  SENNIT_DEVICE void store(const Steps& steps) const {
    if (!exists(steps.chunk.schedule)) return;
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Cell::states; ++i) steps.carried(rank, i, unit) = carry[i];
  }
};

/// The registers, of a thread's 255, that a loop over weights of precision `P` can spare to hold
/// weights. With 128 an LSTM spills others, and its step is a tenth slower on an H100. fp32's three
/// products for each weight cost more than its load does, so an fp32 loop keeps no weights in
/// registers.
template <class P>
inline constexpr int spare_registers = sizeof(OperandOf<P>) == 4 ? 0 : 96;

/// Returns `value`, or zero for a unit in the padding. Such a unit computes like any other, on
/// zeros, and its results are dropped here.
SENNIT_DEVICE float unless_padded(float value, int unit, int size) {
  return unit < size ? value : 0.0F;
}

}  // namespace sennit::detail::gpu
