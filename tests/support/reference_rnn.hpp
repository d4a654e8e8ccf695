#pragma once

// Recurrent layers by their definitions, in fp64, one sequence at a time. It shares no code with
// the library, and its cells are written out again.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/rnn/shape.hpp>

namespace sennit::test {

using Doubles = std::vector<double>;

enum class CellKind {
  lstm,
  clipped_lstm,
  peephole_lstm,
  gru,
  reset_before_gru,
  rnn,
  relu_rnn,
  d_lstm,
  odd,
  late
};

struct ReferenceCell {
  CellKind kind = CellKind::lstm;
  int gates = 4;
  int states = 2;
  int unit_weights = 0;
  double gate_clip = 1e30;
  double cell_clip = 1e30;
  double threshold = 0;
  std::int64_t max_duration = 1;
};

/// A layer's arguments. `weights` is in the order of `RecurrentParameters`; `state` is
/// [states][passes] [batch][size].
struct ReferenceInputs {
  Doubles weights;
  Doubles input;
  Doubles state;
};

struct ReferenceOutputs {
  Doubles output;
  Doubles state;
  std::int64_t kept_frames = 0;
  double kink_margin = 0;  ///< How near any value came to a corner of a clip, a ReLU or the like.
};

class ReferenceRnn {
 public:
  ReferenceRnn(const ReferenceCell& cell, const RecurrentShape& shape, const Sequences& sequences)
      : cell_(cell), shape_(shape), sequences_(sequences) {}

  [[nodiscard]] ReferenceOutputs run(const ReferenceInputs& in) const {
    const std::int64_t batch = sequences_.batch;
    ReferenceOutputs out{Doubles(sequences_.steps * batch * shape_.outputs()), in.state};
    for (std::int64_t b = 0; b < batch; ++b) {
      std::vector<Doubles> frames(sequences_.lengths.empty() ? sequences_.steps
                                                             : sequences_.lengths[b]);
      for (std::size_t t = 0; t < frames.size(); ++t) {
        frames[t].assign(&in.input[(t * batch + b) * shape_.inputs],
                         &in.input[(t * batch + b) * shape_.inputs] + shape_.inputs);
      }
      const std::vector<std::size_t> starts = segment_starts(frames);
      out.kept_frames += std::ssize(starts) - 1;
      const double* weights = in.weights.data();
      for (std::int64_t layer = 0; layer < shape_.layers; ++layer) {
        std::vector<Doubles> next(frames.size());
        for (std::int64_t d = 0; d < shape_.directions(); ++d) {
          const Weights w = take_weights(weights, layer == 0 ? shape_.inputs : shape_.outputs());
          std::vector<Doubles> state(cell_.states);
          const std::int64_t row = (layer * shape_.directions() + d) * batch + b;
          for (int s = 0; s < cell_.states; ++s)
            state[s].assign(state_at(out.state, s, row), state_at(out.state, s, row + 1));
          run_direction(w, frames, starts, d == 1 || shape_.direction == Direction::reverse, state,
                        next);
          for (int s = 0; s < cell_.states; ++s)
            std::ranges::copy(state[s], state_at(out.state, s, row));
        }
        frames = next;
      }
      for (std::size_t t = 0; t < frames.size(); ++t)
        std::ranges::copy(frames[t], &out.output[(t * batch + b) * shape_.outputs()]);
    }
    out.kink_margin = margin_;
    return out;
  }

 private:
  struct Weights {
    const double *input, *recurrent, *input_bias, *recurrent_bias, *projection, *unit;
  };

  Weights take_weights(const double*& next, std::int64_t inputs) const {
    const auto take = [&](std::int64_t count) { return (next += count) - count; };
    const std::int64_t rows = cell_.gates * shape_.hidden;
    return {take(rows * inputs),
            take(rows * shape_.state_size()),
            take(rows),
            take(rows),
            take(shape_.projection * shape_.hidden),
            take(cell_.unit_weights * shape_.hidden)};
  }

  double* state_at(Doubles& all, int index, std::int64_t row) const {
    const std::int64_t rows = shape_.layers * shape_.directions() * sequences_.batch;
    if (index == 0) return all.data() + row * shape_.state_size();
    return all.data() + rows * shape_.state_size() + ((index - 1) * rows + row) * shape_.hidden;
  }

  /// With the end as a last entry.
  [[nodiscard]] std::vector<std::size_t> segment_starts(const std::vector<Doubles>& frames) const {
    std::vector<std::size_t> starts;
    for (std::size_t t = 0; t < frames.size(); ++t) {
      double distance = 0;
      for (std::int64_t i = 0; t > 0 && i < shape_.inputs; ++i)
        distance += std::pow(frames[t][i] - frames[starts.back()][i], 2);
      if (t == 0 || static_cast<std::int64_t>(t - starts.back()) >= cell_.max_duration ||
          distance / static_cast<double>(shape_.inputs) > cell_.threshold) {
        starts.push_back(t);
      }
    }
    starts.push_back(frames.size());
    return starts;
  }

  static Doubles affine(const double* matrix, const double* bias, std::int64_t rows,
                        const Doubles& x) {
    Doubles y(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
      double sum = bias != nullptr ? bias[row] : 0;
      for (const double value : x) sum += *matrix++ * value;
      y[row] = sum;
    }
    return y;
  }

  double larger(double a, double b) const {
    margin_ = std::min(margin_, std::abs(a - b));
    return std::max(a, b);
  }
  [[nodiscard]] double clipped(double x, double bound) const {
    return larger(-larger(-x, -bound), -bound);
  }

  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

  void run_direction(const Weights& w, const std::vector<Doubles>& frames,
                     const std::vector<std::size_t>& starts, bool reverse,
                     std::vector<Doubles>& state, std::vector<Doubles>& outputs) const {
    const std::int64_t hidden = shape_.hidden;
    double previous = 1;
    for (std::size_t step = 0; step + 1 < starts.size(); ++step) {
      const std::size_t k = reverse ? starts.size() - 2 - step : step;
      const Doubles x = affine(w.input, w.input_bias, cell_.gates * hidden, frames[starts[k]]);
      Doubles r = affine(w.recurrent, w.recurrent_bias, cell_.gates * hidden, state[0]);
      if (cell_.kind == CellKind::reset_before_gru || cell_.kind == CellKind::late) {
        Doubles reset = state[0];
        for (std::int64_t u = 0; u < hidden; ++u) reset[u] *= sigmoid(x[u] + r[u]);
        const std::int64_t first = (cell_.kind == CellKind::late ? 1 : 2) * hidden;
        std::ranges::copy(affine(w.recurrent + first * hidden, w.recurrent_bias + first,
                                 3 * hidden - first, reset),
                          &r[first]);
      }
      const std::vector<Doubles> before = state;
      const std::size_t duration = starts[k + 1] - starts[k];
      for (std::size_t j = 1; j <= duration; ++j) {
        state.assign(cell_.states, Doubles(hidden));
        for (std::int64_t u = 0; u < hidden; ++u)
          update({x, r, before, w.unit, u, hidden, static_cast<double>(j), previous}, state);
        if (shape_.projection > 0)
          state[0] = affine(w.projection, nullptr, shape_.projection, state[0]);
        Doubles& output = outputs[reverse ? starts[k + 1] - j : starts[k] + j - 1];
        output.insert(output.end(), state[0].begin(), state[0].end());
      }
      previous = static_cast<double>(duration);
    }
  }

  struct Step {
    const Doubles &x, &r;
    const std::vector<Doubles>& before;
    const double* unit_weights;
    std::int64_t u, hidden;
    double frame, previous;

    [[nodiscard]] double input(int gate) const { return x[gate * hidden + u]; }
    [[nodiscard]] double recurrent(int gate) const { return r[gate * hidden + u]; }
    [[nodiscard]] double z(int gate) const { return input(gate) + recurrent(gate); }
    [[nodiscard]] double p(int index) const {
      return unit_weights != nullptr ? unit_weights[index * hidden + u] : 0;
    }
    [[nodiscard]] double old(int index) const { return before[index][u]; }
  };

  void update(Step s, std::vector<Doubles>& state) const {
    if (cell_.unit_weights == 0) s.unit_weights = nullptr;
    double& h = state[0][s.u];
    switch (cell_.kind) {
      case CellKind::rnn: h = std::tanh(s.z(0)); return;
      case CellKind::relu_rnn: h = larger(s.z(0), 0); return;
      case CellKind::late:
        h = sigmoid(s.z(1)) * std::tanh(s.input(2) - s.recurrent(2) * s.z(0));
        return;
      case CellKind::gru:
      case CellKind::reset_before_gru: {
        const double reset = cell_.kind == CellKind::gru ? sigmoid(s.z(0)) : 1;
        h = (1 - sigmoid(s.z(1))) * std::tanh(s.input(2) + reset * s.recurrent(2)) +
            sigmoid(s.z(1)) * s.old(0);
        return;
      }
      case CellKind::d_lstm: {
        const auto z = [&](int gate) { return s.z(gate) + s.p(gate) * std::log(s.previous); };
        // The geometric series that the closed form sums.
        const double f = sigmoid(z(1));
        const double held = std::pow(f, 1 + sigmoid(s.p(4)) * (s.frame - 1));
        state[1][s.u] = held * s.old(1) + (1 - held) / (1 - f) * sigmoid(z(0)) * std::tanh(z(2));
        h = sigmoid(z(3)) * std::tanh(state[1][s.u]);
        return;
      }
      case CellKind::odd: {
        const double rate =
            std::exp(-larger(s.z(0), -s.z(0))) / (1 + std::log1p(std::exp(s.input(1))));
        state[1][s.u] = rate * s.old(1) + std::log(2 + std::tanh(s.recurrent(2))) / s.frame;
        state[2][s.u] = -larger(-s.old(2) * 0.5 - s.p(0), -std::expm1(sigmoid(s.z(3))));
        h = std::tanh(state[1][s.u] - state[2][s.u] + s.z(4) * s.old(0) / s.previous);
        return;
      }
      default: {
        const auto clip = [&](double x) { return clipped(x, cell_.gate_clip); };
        const double c = sigmoid(clip(s.z(1) + s.p(1) * s.old(1))) * s.old(1) +
                         sigmoid(clip(s.z(0) + s.p(0) * s.old(1))) * std::tanh(clip(s.z(2)));
        state[1][s.u] = clipped(c, cell_.cell_clip);
        h = sigmoid(clip(s.z(3) + s.p(2) * state[1][s.u])) * std::tanh(state[1][s.u]);
      }
    }
  }

  ReferenceCell cell_;
  RecurrentShape shape_;
  Sequences sequences_;
  mutable double margin_ = 1;
};

}  // namespace sennit::test
