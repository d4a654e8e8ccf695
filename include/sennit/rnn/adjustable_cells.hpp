#pragma once

// Cells whose activations are chosen at run time, for the settings that model files may have but
// seldom do. Each activation is compiled once for all of these cells, in rnn/cell_activations.inl.

#include <array>
#include <limits>
#include <vector>

#include <sennit/rnn/cell.hpp>

namespace sennit::detail {

/// An activation of an adjustable cell. Its argument x is first clamped to `+-clip`.
struct CellActivation {
  enum class Kind {
    line,  ///< alpha x + beta, clamped from `low` to `high`.
    sigmoid,
    tanh,  ///< alpha tanh(beta x)
    leaky_relu,
    threshold,  ///< x where it is above alpha, or else 0.
    elu,
    softsign,
    softplus,
  };
  static constexpr float unbounded = std::numeric_limits<float>::max();
  static constexpr int constant_count = 6;

  Kind kind = Kind::line;
  float alpha = 1;
  float beta = 1;
  float low = -unbounded;
  float high = unbounded;
  float clip = unbounded;

  /// Returns the activation as it stands among a cell's constants.
  [[nodiscard]] std::array<float, constant_count> constants() const {
    return {static_cast<float>(kind), alpha, beta, low, high, clip};
  }

  [[gnu::always_inline]] static CellActivation from_constants(const float* all) {
    return {static_cast<Kind>(static_cast<int>(all[0])), all[1], all[2], all[3], all[4], all[5]};
  }
};

/// The constants of an adjustable cell, and the formulas that read them.
struct AdjustableCell {
  static constexpr int coupling = 3 * CellActivation::constant_count;
  /// The activations f, g and h, as ONNX names them. Then, at `coupling`, 1 if an LSTM's forget
  /// gate is one minus its input gate, or else 0.
  using Constants = std::array<float, coupling + 1>;

  Constants settings{};

  [[nodiscard]] Constants constants() const { return settings; }

  static void append_constants(const std::array<CellActivation, 3>& activations, bool couples,
                               std::vector<float>& all) {
    for (const CellActivation& activation : activations) {
      for (const float constant : activation.constants()) all.push_back(constant);
    }
    all.push_back(couples ? 1.0F : 0.0F);
  }

  static constexpr Symbol f(Symbol x) { return x.activated(0); }
  static constexpr Symbol g(Symbol x) { return x.activated(CellActivation::constant_count); }
  static constexpr Symbol h(Symbol x) { return x.activated(2 * CellActivation::constant_count); }
};

/// A `PeepholeLstmCell` with f for its gates, g for its candidate, and h for its state.
struct AdjustableLstmCell : AdjustableCell {
  static constexpr const char* name = "Lstm";
  static constexpr int gates = 4;
  static constexpr int states = 2;
  static constexpr int unit_weights = 3;

  static constexpr std::array<Symbol, 2> step(const Unit<Symbol>& unit) {
    const Symbol old = unit.state(1);
    const Symbol input = f(unit.sum(0) + unit.weight(0) * old);
    const Symbol coupled = unit.constant(coupling);
    const Symbol forget =
        coupled * (1 - input) + (1 - coupled) * f(unit.sum(1) + unit.weight(1) * old);
    const Symbol c = forget * old + input * g(unit.sum(2));
    return {f(unit.sum(3) + unit.weight(2) * c) * h(c), c};
  }
};

/// A `GruCell` with f for its gates, and g for its candidate.
struct AdjustableGruCell : AdjustableCell {
  static constexpr const char* name = "Gru";
  static constexpr int gates = 3;
  static constexpr int states = 1;

  static constexpr std::array<Symbol, 1> step(const Unit<Symbol>& unit) {
    const Symbol n = g(unit.input(2) + f(unit.sum(0)) * unit.recurrent(2));
    return {n + f(unit.sum(1)) * (unit.state(0) - n)};
  }
};

/// A `ResetBeforeGruCell` with f for its gates, and g for its candidate.
struct AdjustableResetBeforeGruCell : AdjustableCell {
  static constexpr const char* name = "Gru";
  static constexpr int gates = 3;
  static constexpr int late_gates = 1;
  static constexpr int states = 1;

  static constexpr Symbol relay(const Unit<Symbol>& unit) { return f(unit.sum(0)) * unit.state(0); }

  static constexpr std::array<Symbol, 1> step(const Unit<Symbol>& unit) {
    const Symbol n = g(unit.sum(2));
    return {n + f(unit.sum(1)) * (unit.state(0) - n)};
  }
};

/// The plain recurrent cell: h' = f(W x + R h).
struct AdjustableRnnCell : AdjustableCell {
  static constexpr const char* name = "Rnn";
  static constexpr int gates = 1;
  static constexpr int states = 1;

  static constexpr std::array<Symbol, 1> step(const Unit<Symbol>& unit) { return {f(unit.sum(0))}; }
};

/// Caffe's LSTM, with the gates i, f, o, g. The input sum of a fifth gate multiplies both old
/// states, so a 0 there starts a new sequence. The recurrent bias must be zero.
struct RestartingLstmCell : AdjustableCell {
  static constexpr const char* name = "Lstm";
  static constexpr int gates = 5;
  static constexpr int states = 2;

  static constexpr std::array<Symbol, 2> step(const Unit<Symbol>& unit) {
    const Symbol goes_on = unit.input(4);
    const auto sum = [&](int gate) { return unit.input(gate) + goes_on * unit.recurrent(gate); };
    const Symbol c = goes_on * f(sum(1)) * unit.state(1) + f(sum(0)) * g(sum(3));
    return {f(sum(2)) * h(c), c};
  }
};

}  // namespace sennit::detail
