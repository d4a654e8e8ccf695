// A recurrent cell of your own. The cell is all that you write: the library vectorises it, runs it
// on threads and derives its backward pass. Here it learns to recall its input of three steps ago.
//
//     g++ -std=c++20 -O2 -Iinclude examples/custom_cell.cpp

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/rnn.hpp>

#include "standard_output.hpp"

/// An LSTM whose input gate is one minus its forget gate, with a learned gain on each unit's
/// output.
struct CoupledCell {
  static constexpr int gates = 3;         // forget, candidate, output
  static constexpr int states = 2;        // h, c
  static constexpr int unit_weights = 1;  // the gain

  template <class T>
  static constexpr std::array<T, 2> step(const sennit::Unit<T>& unit) {
    const T forget = sigmoid(unit.sum(0));
    const T c = forget * unit.state(1) + (1 - forget) * tanh(unit.sum(1));
    const T h = exp(unit.weight(0)) * sigmoid(unit.sum(2)) * tanh(c);
    return {h, c};
  }
};

namespace {

constexpr std::size_t steps = 24;
constexpr std::size_t batch = 32;
constexpr std::size_t delay = 3;

/// Trains by RMSProp, and returns the last mean squared error.
double train() {
  const sennit::RecurrentShape shape{.inputs = 1, .hidden = 16};
  const sennit::Sequences sequences{.steps = steps, .batch = batch};
  std::mt19937 random{1};
  std::uniform_real_distribution<float> uniform{-0.5F, 0.5F};
  sennit::RecurrentParameters<CoupledCell> weights{shape};
  sennit::RecurrentParameters<CoupledCell> gradients{shape};
  for (float& weight : weights.values()) weight = uniform(random);

  sennit::Recurrent<CoupledCell> layer{shape, weights.weights(), {.trainable = true}};
  sennit::Context context{sennit::ThreadPool{}};
  sennit::RecurrentTape tape{sennit::MemoryReuse::recompute};
  const auto width = static_cast<std::size_t>(shape.outputs());
  std::vector<float> input(steps * batch);
  std::vector<float> output(input.size() * width);
  std::vector<float> output_gradient(output.size());
  std::vector<float> mean_square(weights.values().size());

  double loss = 0;
  for (int iteration = 0; iteration <= 1500; ++iteration) {
    for (float& value : input) value = uniform(random);
    layer.forward(context, sequences, input, output, tape);

    // The first unit's output is the answer.
    loss = 0;
    constexpr float count = (steps - delay) * batch;
    for (std::size_t i = delay * batch; i < input.size(); ++i) {
      const float error = output[i * width] - input[i - delay * batch];
      output_gradient[i * width] = 2 * error / count;
      loss += static_cast<double>(error * error / count);
    }
    if (iteration % 300 == 0)
      std::printf("iteration %4d: mean squared error %.5f\n", iteration, loss);

    layer.backward(context, tape, {.input = input, .output_gradient = output_gradient},
                   gradients.tensors());
    for (std::size_t i = 0; i < mean_square.size(); ++i) {
      const float gradient = gradients.values()[i];
      mean_square[i] = 0.99F * mean_square[i] + 0.01F * gradient * gradient;
      weights.values()[i] -= 0.005F * gradient / (std::sqrt(mean_square[i]) + 1e-8F);
    }
    layer.set_weights(weights.weights());
  }
  return loss;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    const bool help = argc == 2 && std::string_view{argv[1]} == "--help";
    std::fputs("Usage: custom_cell\nTrains a cell of its own to recall its input.\n",
               help ? stdout : stderr);
    return checked_exit("custom_cell", help ? 0 : 2);
  }
  // The bound is a twentieth of the input's variance.
  if (train() < 0.004) return checked_exit("custom_cell", 0);
  std::fputs("custom_cell: the cell did not learn.\n", stderr);
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "custom_cell: %s\n", error.what());
  return 1;
}
