#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/random.hpp"
#include "support/reference_rnn.hpp"

namespace sennit::test {

using Floats = std::vector<float>;

inline Doubles widened(const Floats& values) { return {values.begin(), values.end()}; }

/// A state's values, one state after the other.
inline Floats flat(const RecurrentState& state, int states) {
  Floats values;
  for (int s = 0; s < states; ++s) {
    const View<const float, 3> view = state.values(s);
    values.insert(values.end(), view.data(), view.data() + view.shape()[0] * view.strides()[0]);
  }
  return values;
}

inline void assign(RecurrentState& state, const Floats& values) {
  auto next = values.begin();
  for (int s = 0; next != values.end(); ++s) {
    const View<float, 3> view = state.values(s);
    std::copy_n(next, view.shape()[0] * view.strides()[0], view.data());
    next += view.shape()[0] * view.strides()[0];
  }
}

/// Random arguments for a layer, and random gradients of its results. Padding is NaN.
struct RnnProblem {
  ReferenceCell cell;
  RecurrentShape shape;
  std::int64_t steps;
  std::int64_t batch;
  std::vector<std::int32_t> lengths{};
  std::vector<std::int64_t> tensor_sizes{};
  Floats weights{};
  Floats input{};
  Floats state{};
  Floats output_gradient{};
  Floats state_gradient{};

  [[nodiscard]] Sequences sequences() const { return {steps, batch, lengths}; }
  [[nodiscard]] Floats blank_output() const {
    Floats blank(output_gradient.size(), not_a_number);
    return blank;
  }

  /// Half of the frames are nearly the one before, and the others far from it, so that a threshold
  /// of `jump_threshold` cuts alike in fp32 and fp64.
  static constexpr float jump_threshold = 0.01F;

  void fill(Random& random) {
    const std::int64_t rows = cell.gates * shape.hidden;
    const std::int64_t passes = shape.layers * shape.directions();
    const auto add = [&](std::int64_t count, std::int64_t depth) {
      tensor_sizes.push_back(count * depth);
      for (const float value : random.values(count * depth))
        weights.push_back(value / std::sqrt(static_cast<float>(depth)));
    };
    for (std::int64_t pass = 0; pass < passes; ++pass) {
      add(rows, pass < shape.directions() ? shape.inputs : shape.outputs());
      add(rows, shape.state_size());
      add(rows, 1);
      add(rows, 1);
      add(shape.projection, shape.hidden);
      add(cell.unit_weights * shape.hidden, 1);
    }
    state = random.values(passes * batch * (shape.state_size() + (cell.states - 1) * shape.hidden));
    state_gradient = random.values(std::ssize(state));
    input = random.values(steps * batch * shape.inputs);
    output_gradient = random.values(steps * batch * shape.outputs());
    for (std::int64_t row = 0; row < steps * batch; ++row) {
      float* frame = &input[row * shape.inputs];
      for (std::int64_t i = 0, holds = row >= batch && random.one_in(2);
           holds != 0 && i < shape.inputs; ++i) {
        frame[i] = frame[i - batch * shape.inputs] + frame[i] * 0.01F;
      }
      if (lengths.empty() || row / batch < lengths[row % batch]) continue;
      std::fill_n(frame, shape.inputs, not_a_number);
      std::fill_n(&output_gradient[row * shape.outputs()], shape.outputs(), not_a_number);
    }
  }

  template <class Cell>
  [[nodiscard]] RecurrentParameters<Cell> parameters() const {
    RecurrentParameters<Cell> result{shape};
    std::ranges::copy(weights, result.values().begin());
    return result;
  }

  [[nodiscard]] ReferenceInputs reference_inputs() const {
    return {widened(weights), widened(input), widened(state)};
  }
  [[nodiscard]] ReferenceOutputs reference(const ReferenceInputs& inputs) const {
    return ReferenceRnn{cell, shape, sequences()}.run(inputs);
  }
  [[nodiscard]] ReferenceOutputs reference() const { return reference(reference_inputs()); }

  [[nodiscard]] std::string describe() const {
    std::ostringstream text;
    text << "cell " << static_cast<int>(cell.kind) << ", " << steps << 'x' << batch << 'x'
         << shape.inputs << " to " << shape.hidden << ", projection " << shape.projection << ", "
         << shape.layers << " layers, direction " << static_cast<int>(shape.direction)
         << (lengths.empty() ? "" : ", with lengths");
    return text.str();
  }
};

inline RnnProblem random_rnn(const ReferenceCell& cell, const RecurrentShape& shape,
                             const Sequences& sequences, Random& random) {
  RnnProblem problem{cell,
                     shape,
                     sequences.steps,
                     sequences.batch,
                     {sequences.lengths.begin(), sequences.lengths.end()}};
  problem.fill(random);
  return problem;
}

inline constexpr ReferenceCell lstm_cell{};
inline constexpr ReferenceCell d_lstm_cell{.kind = CellKind::d_lstm,
                                           .unit_weights = 5,
                                           .threshold = RnnProblem::jump_threshold,
                                           .max_duration = 4};

}  // namespace sennit::test
