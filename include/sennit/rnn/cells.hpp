#pragma once

// The built-in cells. Gates come in PyTorch's order.

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include <sennit/core/error.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/rnn/cell.hpp>
#include <sennit/rnn/mask_gate.hpp>

namespace sennit {

/// The LSTM cell, with gates i, f, g, o and states h, c.
///
///     c' = sigmoid(f) c + sigmoid(i) tanh(g)        h' = sigmoid(o) tanh(c')
struct LstmCell {
  static constexpr const char* name = "Lstm";
  static constexpr int gates = 4;
  static constexpr int states = 2;

  template <class T>
  static constexpr std::array<T, 2> step(const Unit<T>& unit) {
    const T c = sigmoid(unit.sum(1)) * unit.state(1) + sigmoid(unit.sum(0)) * tanh(unit.sum(2));
    return {sigmoid(unit.sum(3)) * tanh(c), c};
  }
};

namespace detail {

template <bool Peepholes, class T>
constexpr std::array<T, 2> clipped_lstm_step(const Unit<T>& unit) {
  const auto clip = [&](T x, int bound) {
    return clamp(x, -unit.constant(bound), unit.constant(bound));
  };
  const auto gate = [&](int index, int peephole, T c) {
    return sigmoid(
        clip(Peepholes ? unit.sum(index) + unit.weight(peephole) * c : unit.sum(index), 0));
  };
  const T old = unit.state(1);
  const T c = clip(gate(1, 1, old) * old + gate(0, 0, old) * tanh(clip(unit.sum(2), 0)), 1);
  return {gate(3, 2, c) * tanh(c), c};
}

inline float checked_clip(const char* name, float bound) {
  if (is_nan(bound) || bound <= 0) {
    fail({"Lstm: ", name, " is ", std::to_string(bound), ", but must be above 0, or be left out."});
  }
  return bound;
}

}  // namespace detail

/// An LSTM that clamps each gate's argument to `+-gate_clip`, as ONNX's `clip` does, and c' to
/// `+-cell_clip`, as TensorFlow's does.
struct ClippedLstmCell {
  float gate_clip = std::numeric_limits<float>::max();
  float cell_clip = std::numeric_limits<float>::max();

  static constexpr const char* name = "Lstm";
  static constexpr int gates = 4;
  static constexpr int states = 2;

  [[nodiscard]] std::array<float, 2> constants() const {
    return {detail::checked_clip("gate_clip", gate_clip),
            detail::checked_clip("cell_clip", cell_clip)};
  }

  template <class T>
  static constexpr std::array<T, 2> step(const Unit<T>& unit) {
    return detail::clipped_lstm_step<false>(unit);
  }
};

/// A `ClippedLstmCell` with peepholes: the unit weights p_i, p_f, p_o add p_i c, p_f c and p_o c'
/// to their gates.
struct PeepholeLstmCell {
  float gate_clip = std::numeric_limits<float>::max();
  float cell_clip = std::numeric_limits<float>::max();

  static constexpr const char* name = "Lstm";
  static constexpr int gates = 4;
  static constexpr int states = 2;
  static constexpr int unit_weights = 3;

  [[nodiscard]] std::array<float, 2> constants() const {
    return ClippedLstmCell{gate_clip, cell_clip}.constants();
  }

  template <class T>
  static constexpr std::array<T, 2> step(const Unit<T>& unit) {
    return detail::clipped_lstm_step<true>(unit);
  }
};

/// The GRU cell, with gates r, z, n and the reset applied after the product, as in PyTorch and
/// cuDNN.
///
///     n' = tanh(W_n x + sigmoid(r) R_n h)        h' = n' + sigmoid(z) (h - n')
struct GruCell {
  static constexpr const char* name = "Gru";
  static constexpr int gates = 3;
  static constexpr int states = 1;

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    const T n = tanh(unit.input(2) + sigmoid(unit.sum(0)) * unit.recurrent(2));
    return {n + sigmoid(unit.sum(1)) * (unit.state(0) - n)};
  }
};

/// A GRU cell with the reset applied before the product, as in Cho's paper and by default in ONNX.
///
///     n' = tanh(W_n x + R_n (sigmoid(r) h))
struct ResetBeforeGruCell {
  static constexpr const char* name = "Gru";
  static constexpr int gates = 3;
  static constexpr int late_gates = 1;
  static constexpr int states = 1;

  template <class T>
  static constexpr T relay(const Unit<T>& unit) {
    return sigmoid(unit.sum(0)) * unit.state(0);
  }

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    const T n = tanh(unit.sum(2));
    return {n + sigmoid(unit.sum(1)) * (unit.state(0) - n)};
  }
};

/// The plain recurrent cell: h' = tanh(W x + R h).
struct RnnCell {
  static constexpr const char* name = "Rnn";
  static constexpr int gates = 1;
  static constexpr int states = 1;

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    return {tanh(unit.sum(0))};
  }
};

/// The plain recurrent cell with ReLU: h' = max(W x + R h, 0).
struct ReluRnnCell {
  static constexpr const char* name = "Rnn";
  static constexpr int gates = 1;
  static constexpr int states = 1;

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    return {relu(unit.sum(0))};
  }
};

/// The duration-aware LSTM, which takes its products once for each segment of similar frames. Its
/// unit weights are v_i, v_f, v_g, v_o and r. With d the previous segment's duration, and j the
/// frame:
///
///     z = W x_anchor + R h + b + v ln d        lambda = softplus(-z_f)
///     tau = 1 + sigmoid(r) (j - 1)             S = expm1(-tau lambda) / expm1(-lambda)
///     c(j) = exp(-tau lambda) c + S sigmoid(z_i) tanh(z_g)        h(j) = sigmoid(z_o) tanh(c(j))
///
/// That is `tau` LSTM updates with the gates held, in closed form.
struct DLstmCell {
  float threshold = MaskGate{}.threshold;
  std::int64_t max_duration = MaskGate{}.max_duration;

  static constexpr const char* name = "DLstm";
  static constexpr int gates = 4;
  static constexpr int states = 2;
  static constexpr int unit_weights = 5;

  [[nodiscard]] MaskGate mask_gate() const { return {threshold, max_duration}; }

  template <class T>
  static constexpr std::array<T, 2> step(const Unit<T>& unit) {
    const auto z = [&](int gate) {
      return unit.sum(gate) + unit.weight(gate) * log(unit.previous_duration());
    };
    const T lambda = max(softplus(-z(1)), 1e-20);  // the floor makes S = tau, and not 0 / 0
    const T tau = 1 + sigmoid(unit.weight(4)) * (unit.elapsed() - 1);
    const T decay = expm1(-lambda * tau);
    const T c = (1 + decay) * unit.state(1) + decay * (sigmoid(z(0)) * tanh(z(2)) / expm1(-lambda));
    return {sigmoid(z(3)) * tanh(c), c};
  }
};

}  // namespace sennit
