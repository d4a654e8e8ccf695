#pragma once

// A neuron-parallel layer against the same layer in one process.

#include <vector>

#include "distributed/ranks.hpp"
#include "support/matchers.hpp"
#include "support/rnn_cells.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {

struct LayerResults {
  Floats output;
  Floats input_gradient;
  Floats gradients{};
  Floats weights{};  ///< After the update.
};

inline constexpr float neuron_rate = 0.25F;

inline RnnProblem neuron_problem(const ReferenceCell& cell, std::int64_t hidden, Random& random) {
  const std::int64_t steps = random.between(1, 12);
  std::vector<std::int32_t> lengths(random.between(1, 9));
  for (std::int32_t& length : lengths) length = static_cast<std::int32_t>(random.between(0, steps));
  RnnProblem problem = random_rnn(cell, {random.between(1, 20), hidden},
                                  {steps, std::ssize(lengths), lengths}, random);
  std::ranges::fill(problem.state, 0.0F);
  return problem;
}

template <class Cell>
LayerResults in_one_process(const RnnProblem& problem) {
  const Recurrent<Cell, float> layer{
      problem.shape, problem.parameters<Cell>().weights(), {make_cell<Cell>(problem.cell), true}};
  Context context;
  RecurrentState state = layer.make_state(problem.batch);
  RecurrentTape tape;
  RecurrentParameters<Cell> gradients{problem.shape};
  LayerResults results{problem.blank_output(), Floats(problem.input.size())};
  layer.forward(context, problem.sequences(), problem.input, results.output, state, tape);
  layer.backward(context, tape, {problem.input, problem.output_gradient, results.input_gradient},
                 gradients.tensors());
  results.gradients.assign(gradients.values().begin(), gradients.values().end());
  for (std::size_t i = 0; i < problem.weights.size(); ++i)
    results.weights.push_back(problem.weights[i] - neuron_rate * results.gradients[i]);
  return results;
}

/// One rank's work. It fills in its columns of the output, and the last rank all else.
template <class Cell, class AnyContext>
void run_rank(AnyContext& context, const TransportRef& transport, const RnnProblem& problem,
              NeuronForm form, LayerResults& results) {
  Peers peers{transport};
  const std::vector<Isa> isas = supported_isas();
  NeuronParallel layer{context,
                       peers,
                       problem.parameters<Cell>(),
                       Sgd{neuron_rate},
                       {form, true, isas[isas.size() - 1 - peers.rank() % isas.size()]},
                       make_cell<Cell>(problem.cell)};
  const std::int64_t hidden = problem.shape.hidden;
  const auto own = [&]<class T>(T* all) {
    return View<T, 3>{
        std::span{all, static_cast<std::size_t>(problem.steps * problem.batch * hidden)}.subspan(
            problem.steps * problem.batch > 0 ? layer.first_unit() : 0),
        {problem.steps, problem.batch, layer.units()},
        {problem.batch * hidden, hidden, 1}};
  };
  Floats input_gradient(problem.input.size(), not_a_number);
  // A larger batch first, which must leave nothing behind.
  const Floats other(13 * 10 * problem.shape.inputs, 0.5F);
  Floats unused(13 * 10 * layer.units());
  Floats unused_gradient(other.size());
  layer.forward({13, 10}, other, unused);
  layer.backward(unused, unused_gradient);
  layer.forward(problem.sequences(), problem.input, own(results.output.data()));
  layer.backward(own(problem.output_gradient.data()), input_gradient);
  const RecurrentParameters<Cell> gradients = layer.gradients();
  layer.update();
  const RecurrentParameters<Cell> weights = layer.weights();
  if (peers.rank() < peers.size() - 1) return;
  results.input_gradient = input_gradient;
  results.gradients.assign(gradients.values().begin(), gradients.values().end());
  results.weights.assign(weights.values().begin(), weights.values().end());
}

template <class Cell>
void require_as_in_one_process(const RnnProblem& problem, const LayerResults& results) {
  const LayerResults expected = in_one_process<Cell>(problem);
  REQUIRE_THAT(results.output, IsCloseTo(problem.reference().output));
  REQUIRE_THAT(results.input_gradient, IsCloseTo(widened(expected.input_gradient)));
  REQUIRE_THAT(results.gradients, IsCloseTo(widened(expected.gradients)));
  REQUIRE_THAT(results.weights, IsCloseTo(widened(expected.weights)));
}

}  // namespace sennit::test
