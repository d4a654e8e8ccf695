#include "rnn/suites.hpp"

#include <algorithm>
#include <cstddef>
#include <random>
#include <stdexcept>

#include "support/deviation.hpp"
#include "support/reference_rnn.hpp"

namespace sennit::bench {
namespace {

using Contenders = std::vector<RnnContender>;
using detail::to_size;

template <class Reference>
test::Deviation deviation(const std::vector<float>& values,
                          const std::vector<Reference>& reference) {
  if (values.size() != reference.size()) throw std::runtime_error("a result has the wrong size");
  test::Deviation total;
  for (std::size_t i = 0; i < values.size(); ++i)
    total.add(static_cast<double>(values[i]), static_cast<double>(reference[i]));
  return total;
}

void require_close(const std::string& name, const test::Deviation& deviation, double tolerance) {
  if (deviation.within(tolerance)) return;
  throw std::runtime_error(name + " is off by " + std::to_string(deviation.relative()));
}

/// Ours in fp32, with its last sequence checked against fp64.
RnnContender checked_lstm(const RnnProblem& problem) {
  RnnContender ours = sennit_lstm<float>("Sennit", problem);
  const auto [steps, batch, inputs, hidden] = problem.size;
  const std::span<const float> weights = problem.parameters.values();
  test::ReferenceInputs given{
      {weights.begin(), weights.end()}, {}, test::Doubles(to_size(2 * hidden))};
  std::vector<float> output;
  for (std::int64_t row = batch; row <= steps * batch; row += batch) {
    given.input.insert(given.input.end(), problem.input.begin() + (row - 1) * inputs,
                       problem.input.begin() + row * inputs);
    output.insert(output.end(), ours.output.begin() + (row - 1) * hidden,
                  ours.output.begin() + row * hidden);
  }
  const Sequences last{steps, 1, std::span{problem.lengths}.last(problem.lengths.empty() ? 0 : 1)};
  require_close(
      "Sennit",
      deviation(output, test::ReferenceRnn{{}, problem.parameters.shape(), last}.run(given).output),
      test::Deviation::layer_tolerance);
  return ours;
}

Contenders beside_peers(RnnProblem& problem, PythonPeers& python) {
  Contenders list{checked_lstm(problem)};
  if (problem.training) list.push_back(sennit_lstm<float>("repacking", problem, {.repacks = true}));
  for (RnnContender& peer : python.contenders(problem)) list.push_back(std::move(peer));
#ifdef SENNIT_BENCH_ONEDNN
  if (!problem.training && problem.lengths.empty()) list.push_back(onednn_lstm(problem));
#endif
  for (const RnnContender& other : list) {
    require_close(other.name, deviation(other.output, list[0].output), 1e-4);
    if (!problem.training) continue;
    require_close(other.name + "'s gradient",
                  deviation(other.recurrent_gradient, list[0].recurrent_gradient), 1e-4);
  }
  return list;
}

Contenders with_lengths(RnnProblem& problem, PythonPeers& python) {
  std::mt19937 random{1};
  for (std::int64_t i = 0; i < problem.size.batch; ++i) {
    problem.lengths.push_back(
        10 + static_cast<std::int32_t>(random() % to_size(problem.size.steps - 9)));
  }
  return beside_peers(problem, python);
}

Figures against_peers(const Contenders& /*list*/, const Times& times) {
  Figures figures;
  double least = 1e300;
  for (const std::string peer : {"ONNX Runtime", "PyTorch", "oneDNN"}) {
    if (!times.contains(peer)) continue;
    figures.emplace_back("vs " + peer, times.at(peer) / times.at("Sennit"));
    least = std::min(least, figures.back().second);
  }
  if (figures.size() > 1) figures.emplace_back("vs the fastest", least);
  if (times.contains("repacking") && times.contains("PyTorch")) {
    figures.emplace_back("vs PyTorch, with set_weights",
                         times.at("PyTorch") / times.at("repacking"));
  }
  return figures;
}

Contenders precisions(RnnProblem& problem, PythonPeers& /*python*/) {
  return {checked_lstm(problem), sennit_lstm<bf16>("bf16", problem),
          sennit_lstm<f16>("f16", problem), sennit_lstm<i8>("i8", problem),
          sennit_lstm<i4>("i4", problem)};
}

Figures against_fp32(const Contenders& list, const Times& times) {
  Figures figures;
  for (const RnnContender& narrow : std::span{list}.subspan(1)) {
    figures.emplace_back(narrow.name + " vs fp32", times.at("Sennit") / times.at(narrow.name));
    figures.emplace_back(narrow.name + " error",
                         deviation(narrow.output, list[0].output).relative());
  }
  return figures;
}

/// The input drifts at a speed that changes from frame to frame, so segments differ in length.
Contenders with_d_lstm(RnnProblem& problem, PythonPeers& /*python*/) {
  std::mt19937 random{1};
  const std::size_t step = to_size(problem.size.batch * problem.size.inputs);
  float speed = 0;
  for (std::size_t i = step; i < problem.input.size(); ++i) {
    if (i % to_size(problem.size.inputs) == 0)
      speed = std::uniform_real_distribution<float>{0, 0.3F}(random);
    problem.input[i] = 0.99F * problem.input[i - step] + speed * problem.input[i];
  }
  return {checked_lstm(problem), sennit_d_lstm("D-LSTM", problem, 0.25)};
}

Figures against_lstm(const Contenders& list, const Times& times) {
  return {{"Share kept", list[1].kept_share},
          {"D-LSTM vs LSTM", times.at("Sennit") / times.at("D-LSTM")}};
}

Contenders policies(RnnProblem& problem, PythonPeers& /*python*/) {
  Contenders list{checked_lstm(problem),
                  sennit_lstm<float>("recompute", problem, {MemoryReuse::recompute}),
                  sennit_lstm<float>("checkpoints", problem, {MemoryReuse::checkpoints})};
  for (const RnnContender& other : list) {
    if (other.recurrent_gradient != list[0].recurrent_gradient)
      throw std::runtime_error(other.name + " differs");
  }
  return list;
}

Figures against_keep_all(const Contenders& list, const Times& times) {
  Figures figures{{"keep_all MiB", static_cast<double>(list[0].bytes) / (1 << 20)}};
  for (const RnnContender& policy : std::span{list}.subspan(1)) {
    figures.emplace_back(policy.name + ": times less memory",
                         static_cast<double>(list[0].bytes) / static_cast<double>(policy.bytes));
    figures.emplace_back(policy.name + ": times the time",
                         times.at(policy.name) / times.at("Sennit"));
  }
  return figures;
}

}  // namespace

std::vector<Suite> rnn_suites() {
  const std::vector<RnnSize> usual{{512, 1, 1, 16},    {512, 1, 1, 32},     {100, 1, 128, 128},
                                   {100, 1, 256, 256}, {50, 1, 512, 512},   {100, 16, 256, 256},
                                   {50, 32, 512, 512}, {25, 64, 1024, 1024}};
  const std::vector<RnnSize> other{{1, 1, 40, 64},    {200, 4, 13, 50},  {80, 64, 40, 32},
                                   {60, 2, 300, 200}, {100, 8, 80, 128}, {35, 20, 650, 650},
                                   {30, 256, 64, 96}, {40, 4, 320, 1000}};
  const std::vector<RnnSize> wide{
      {50, 1, 512, 512}, {50, 32, 512, 512}, {25, 1, 1024, 1024}, {25, 64, 1024, 1024}};
  const std::vector<RnnSize> ragged{{200, 32, 128, 128}, {200, 32, 256, 256}, {200, 32, 512, 512}};
  const std::vector<RnnSize> video{{400, 1, 256, 256}, {400, 8, 128, 256}, {400, 32, 256, 256}};
  return {
      {"forward", "Forward", false, usual, beside_peers, against_peers},
      {"training", "Forward and backward", true, usual, beside_peers, against_peers},
      {"other", "Forward, on other shapes", false, other, beside_peers, against_peers},
      {"other", "Forward and backward, on other shapes", true, other, beside_peers, against_peers},
      {"lengths", "Forward, with lengths from 10 to 200", false, ragged, with_lengths,
       against_peers},
      {"lengths", "Forward and backward, with lengths from 10 to 200", true, ragged, with_lengths,
       against_peers},
      {"precision", "Narrow weights, forward", false, wide, precisions, against_fp32},
      {"d_lstm", "D-LSTM, forward", false, video, with_d_lstm, against_lstm},
      {"d_lstm", "D-LSTM, forward and backward", true, video, with_d_lstm, against_lstm},
      {"memory",
       "Memory reuse, forward and backward",
       true,
       {{1000, 32, 256, 256}},
       policies,
       against_keep_all}};
}

}  // namespace sennit::bench
