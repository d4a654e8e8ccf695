#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <utility>

#include "rnn/contender.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

using detail::to_size;

template <class Cell, class Precision>
RnnContender make_contender(const std::string& name, const RnnProblem& problem,
                            const RecurrentParameters<Cell>& parameters, const Cell& cell,
                            SennitVariant variant) {
  struct Trainer {
    RecurrentParameters<Cell> parameters;
    Recurrent<Cell, Precision> layer;
    Context context;
    RecurrentTape tape;
    std::vector<float> output;
    std::vector<float> input_gradient;
    RecurrentParameters<Cell> gradients{parameters.shape()};
    RecurrentReport report{};
  };
  const auto own = std::shared_ptr<Trainer>(new Trainer{
      // NOLINT(modernize-make-shared): an aggregate
      parameters,
      {parameters.shape(), parameters.weights(), {.cell = cell, .trainable = problem.training}},
      Context{OpenMp{problem.threads}},
      RecurrentTape{variant.reuse},
      std::vector<float>(problem.output_gradient.size(), NAN),
      std::vector<float>(problem.input.size())});
  const auto run = [own, &problem, variant] {
    if (!problem.training) {
      own->report = own->layer.run(own->context, problem.sequences(), problem.input, own->output);
      return;
    }
    if (variant.repacks) own->layer.set_weights(own->parameters.weights());
    own->report = own->layer.forward(own->context, problem.sequences(), problem.input, own->output,
                                     own->tape);
    own->layer.backward(own->context, own->tape,
                        {.input = problem.input,
                         .output_gradient = problem.output_gradient,
                         .input_gradient = own->input_gradient},
                        own->gradients.tensors());
  };
  run();
  const std::span<const float> gradient =
      problem.training ? own->gradients.tensors()[0].recurrent : std::span<float>{};
  return {name,
          timed(run),
          own->output,
          {gradient.begin(), gradient.end()},
          own->tape.bytes() + own->context.workspace_bytes(),
          own->report.kept_share()};
}

}  // namespace

RnnProblem::RnnProblem(const RnnSize& extent, int workers, bool trains)
    : size(extent),
      threads(workers),
      training(trains),
      parameters({.inputs = size.inputs, .hidden = size.hidden}),
      input(to_size(size.steps * size.batch * size.inputs)),
      output_gradient(to_size(size.steps * size.batch * size.hidden)) {
  std::mt19937 random{1};
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (float& value : parameters.values())
    value = uniform(random) / std::sqrt(static_cast<float>(size.hidden));
  for (float& value : input) value = uniform(random);
  for (float& value : output_gradient) value = uniform(random);
}

std::function<double(int)> timed(std::function<void()> run) {
  return [run = std::move(run)](int runs) {
    time_runs(run, runs);
    return time_runs(run, runs);
  };
}

template <class Precision>
RnnContender sennit_lstm(const std::string& name, const RnnProblem& problem,
                         SennitVariant variant) {
  return make_contender<LstmCell, Precision>(name, problem, problem.parameters, {}, variant);
}

template RnnContender sennit_lstm<float>(const std::string&, const RnnProblem&, SennitVariant);
template RnnContender sennit_lstm<bf16>(const std::string&, const RnnProblem&, SennitVariant);
template RnnContender sennit_lstm<f16>(const std::string&, const RnnProblem&, SennitVariant);
template RnnContender sennit_lstm<i8>(const std::string&, const RnnProblem&, SennitVariant);
template RnnContender sennit_lstm<i4>(const std::string&, const RnnProblem&, SennitVariant);

RnnContender sennit_d_lstm(const std::string& name, const RnnProblem& problem, double kept_share) {
  RecurrentParameters<DLstmCell> parameters{problem.parameters.shape()};
  std::ranges::fill(parameters.values(), 0.1F);
  std::ranges::copy(problem.parameters.values(), parameters.values().begin());
  const Calibration gate =
      calibrate_threshold(problem.sequences(), problem.input,
                          {.inputs = problem.size.inputs, .kept_share = kept_share});
  return make_contender<DLstmCell, float>(name, problem, parameters, {.threshold = gate.threshold},
                                          {});
}

}  // namespace sennit::bench
