#pragma once

// ONNX's recurrent layers in float64, as plain loops over the formulas of rnn/adjustable_cells.hpp.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/ops/map.hpp>
#include <sennit/ops/recurrence.hpp>
#include <sennit/rnn/adjustable_cells.hpp>

namespace sennit::detail {

inline double activate_exactly(const CellActivation& how, double x) {
  using Kind = CellActivation::Kind;
  const auto clamped = [](double value, float low, float high) {
    if (low > -CellActivation::unbounded) value = std::max(value, static_cast<double>(low));
    return high < CellActivation::unbounded ? std::min(value, static_cast<double>(high)) : value;
  };
  const auto alpha = static_cast<double>(how.alpha);
  const auto beta = static_cast<double>(how.beta);
  x = clamped(x, -how.clip, how.clip);
  switch (how.kind) {
    case Kind::line: return clamped(alpha * x + beta, how.low, how.high);
    case Kind::sigmoid: return 1 / (1 + std::exp(-x));
    case Kind::tanh: return alpha * std::tanh(beta * x);
    case Kind::leaky_relu: return x < 0 ? alpha * x : x;
    case Kind::threshold: return x <= alpha ? 0 : x;
    case Kind::elu: return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::softsign: return x / (1 + std::abs(x));
    case Kind::softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
  return x;
}

/// Takes the inputs of a `Recurrence`, of which none may be left out, and gives its outputs. The
/// lengths are int32, and have been checked.
struct ExactRecurrence final : Primitive {
  static constexpr std::string_view kind = "float64 recurrent";

  struct Gates {
    int64_t count = 0;          ///< 4 for an LSTM, 3 for a GRU, and 1 for an RNN.
    bool resets_first = false;  ///< True if a GRU resets its state before the product.
  };
  RecurrentShape shape;
  Gates gates;
  std::vector<float> constants;  ///< For each direction, those of an adjustable cell.

  ExactRecurrence(const RecurrentShape& sizes, Gates cell, std::vector<float> settings)
      : Primitive(kind), shape(sizes), gates(cell), constants(std::move(settings)) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([step = *this](const StepShapes& shapes) {
      const Dims& x = shapes.inputs[Recurrence::x].shape;
      return Bound{step.shape, step.gates, step.constants.data(), x[0], x[1], shapes.inputs.size()};
    });
  }

 private:
  struct Bound {
    RecurrentShape shape{};
    Gates gates{};
    const float* constants = nullptr;
    int64_t steps = 0;
    int64_t batch = 0;
    std::size_t first_output = 0;

    [[nodiscard]] Workspace workspace() const {
      return {0, (2 * gates.count + 1) * shape.hidden * int64_t{sizeof(double)}};
    }

    void run(Context& context, const Operands& operands) const {
      const int64_t sequences = shape.directions() * batch;
      const double cost = static_cast<double>(sequences * steps) *
                          static_cast<double>(gates.count * shape.hidden) *
                          static_cast<double>(shape.inputs + shape.hidden);
      runner_of(context).run(
          TwoPhaseJob{{sequences, 0},
                      cost,
                      workspace(),
                      [&, this](int64_t /*phase*/, int64_t tile, Worker& worker) {
                        run_sequence(operands, tile, reinterpret_cast<double*>(worker.scratch));
                      }});
    }

    /// Runs one sequence in one direction. `index` counts the pairs [direction, sequence].
    void run_sequence(const Operands& operands, int64_t index, double* scratch) const {
      const int64_t hidden = shape.hidden;
      const int64_t pass = index / batch;
      const int64_t sequence = index % batch;
      for (std::size_t i = Recurrence::states; i < first_output; ++i) {
        std::copy_n(operands.at<double>(i) + index * hidden, hidden,
                    state(operands, i - Recurrence::states, index));
      }
      const int64_t length = operands.at<std::int32_t>(Recurrence::lengths)[sequence];
      const bool is_reversed = pass == 1 || shape.direction == Direction::reverse;
      for (int64_t step = 0; step < steps; ++step) {
        const int64_t frame =
            (is_reversed && step < length ? length - 1 - step : step) * batch + sequence;
        double* y = operands.at<double>(first_output) + frame * shape.outputs() + pass * hidden;
        if (step >= length) {
          std::fill_n(y, hidden, 0.0);
          continue;
        }
        advance(operands, index, operands.at<double>(Recurrence::x) + frame * shape.inputs,
                scratch);
        std::copy_n(state(operands, 0, index), hidden, y);
      }
    }

    [[nodiscard]] double* state(const Operands& operands, std::size_t which, int64_t index) const {
      return operands.at<double>(first_output + 1 + which) + index * shape.hidden;
    }

    /// Writes `weights x + bias` for the rows of one direction. The bias is the second input after
    /// the weights.
    void multiply(const Operands& operands, std::size_t weights, int64_t pass,
                  std::span<const double> x, double* sums) const {
      const int64_t rows = gates.count * shape.hidden;
      for (int64_t row = pass * rows; row < (pass + 1) * rows; ++row) {
        const double* factors = operands.at<double>(weights) + row * std::ssize(x);
        *sums++ =
            std::inner_product(x.begin(), x.end(), factors, operands.at<double>(weights + 2)[row]);
      }
    }

    /// Takes one time step on the frame `x`.
    void advance(const Operands& operands, int64_t index, const double* x, double* scratch) const {
      const int64_t hidden = shape.hidden;
      const int64_t pass = index / batch;
      const float* cell = constants + pass * (AdjustableCell::coupling + 1);
      const auto activate = [&](int which, double value) {
        return activate_exactly(
            CellActivation::from_constants(cell + which * CellActivation::constant_count), value);
      };
      double* h = state(operands, 0, index);
      double* from_input = scratch;
      double* from_state = from_input + gates.count * hidden;
      double* reset = from_state + gates.count * hidden;
      const auto sum = [&](int64_t gate, int64_t unit) {
        return from_input[gate * hidden + unit] + from_state[gate * hidden + unit];
      };
      multiply(operands, Recurrence::w, pass, {x, to_size(shape.inputs)}, from_input);
      multiply(operands, Recurrence::r, pass, {h, to_size(hidden)}, from_state);
      if (gates.count == 1) {
        for (int64_t u = 0; u < hidden; ++u) h[u] = activate(0, sum(0, u));
      } else if (gates.count == 3) {
        // The update gate's values take the place of its sums from the input.
        double* update = from_input + hidden;
        for (int64_t u = 0; u < hidden; ++u) {
          reset[u] =
              activate(0, sum(0, u)) * (gates.resets_first ? h[u] : from_state[2 * hidden + u]);
          update[u] = activate(0, sum(1, u));
        }
        if (gates.resets_first)
          multiply(operands, Recurrence::r, pass, {reset, to_size(hidden)}, from_state);
        for (int64_t u = 0; u < hidden; ++u) {
          const double candidate =
              activate(1, gates.resets_first ? sum(2, u) : from_input[2 * hidden + u] + reset[u]);
          h[u] = (1 - update[u]) * candidate + update[u] * h[u];
        }
      } else {
        double* c = state(operands, 1, index);
        const double* peepholes = operands.at<double>(Recurrence::unit_weights) + pass * 3 * hidden;
        for (int64_t u = 0; u < hidden; ++u) {
          const double input = activate(0, sum(0, u) + peepholes[u] * c[u]);
          const double forget = cell[AdjustableCell::coupling] != 0
                                    ? 1 - input
                                    : activate(0, sum(1, u) + peepholes[hidden + u] * c[u]);
          c[u] = forget * c[u] + input * activate(1, sum(2, u));
          h[u] = activate(0, sum(3, u) + peepholes[2 * hidden + u] * c[u]) * activate(2, c[u]);
        }
      }
    }
  };
};

}  // namespace sennit::detail
