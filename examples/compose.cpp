// A cell, an operator, a job order and an update policy of your own, in one network that three
// workers train, and that then runs on MEC with its branches in parallel. It needs no other file:
//
//     g++ -std=c++20 -O2 -Iinclude examples/compose.cpp
//
// The network tells whether a noisy tone swells or fades, whatever its gain and its length.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/distributed.hpp>
#include <sennit/model.hpp>

#include "standard_output.hpp"

namespace {

/// h = keep h + (1 - keep) tanh(sum). The engine derives its backward pass.
struct LeakyCell {
  static constexpr int gates = 2;
  static constexpr int states = 1;

  template <class T>
  static constexpr std::array<T, 1> step(const sennit::Unit<T>& unit) {
    const T keep = sigmoid(unit.sum(0) + 1);
    return {keep * unit.state(0) + (1 - keep) * tanh(unit.sum(1))};
  }
};

/// Divides each tone by its largest magnitude.
sennit::CustomOperator unit_peak() {
  return {.name = "UnitPeak",
          .shapes = [](auto inputs, const auto& /*attributes*/) { return std::vector{inputs[0]}; },
          .kernel =
              [](auto inputs, auto outputs, const auto& /*attributes*/) {
                const auto steps = static_cast<std::size_t>(inputs[0].shape().back());
                const std::span<const float> all = inputs[0].values();
                for (std::size_t first = 0; first < all.size(); first += steps) {
                  const std::span tone = all.subspan(first, steps);
                  const auto [low, high] = std::ranges::minmax(tone);
                  const float peak = std::max({-low, high, 1e-20F});
                  std::ranges::transform(tone, &outputs[0].values()[first],
                                         [&](float value) { return value / peak; });
                }
              }};
}

/// Long batches go first, so that the short ones fill the gaps at an epoch's end.
struct LongestFirst {
  static sennit::Seconds key(const sennit::Job& job) { return -job.estimate; }
};

/// The slowest worker pushes alone, so that the others need not wait for it.
struct SlowestAlone {
  double max_staleness = 2;

  static std::vector<sennit::Level> levels(std::span<const sennit::WorkerSpeed> fastest_first) {
    std::vector<sennit::Level> all;
    for (const sennit::WorkerSpeed& one : fastest_first) {
      if (all.empty() || &one == &fastest_first.back()) all.push_back({.weight = 0});
      all.back().workers.push_back(one.worker);
      all.back().weight += 1 / static_cast<double>(fastest_first.size());
    }
    return all;
  }
};

sennit::Graph make_network() {
  sennit::Graph graph;
  sennit::Layers layers{graph};
  const sennit::Value tones =
      graph.add("UnitPeak", {graph.input("tones")});  // [batch, 1, 1, steps]
  const sennit::Value lengths = graph.input("lengths", sennit::DataType::int32);
  const auto branch = [&](const char* name, std::int64_t reach) {
    const sennit::ConvLayer layer{
        .filters = 4, .kernel = {1, 2 * reach + 1}, .padding = {.left = reach, .right = reach}};
    return graph.add("Abs", {layers.conv(name, tones, layer)});
  };
  sennit::Value x = graph.add("Concat", {branch("near", 1), branch("far", 3)}, {{"axis", 1}});
  x = graph.add("Transpose", {graph.add("Squeeze", {x}, {{"axes", {2}}})}, {{"perm", {2, 0, 1}}});
  x = layers.recurrent("memory", LeakyCell{}, {.inputs = 8, .hidden = 16}, {x, lengths}).states[0];
  graph.output(layers.dense("scores", graph.add("Squeeze", {x}, {{"axes", {0}}}), {16, 2}));
  return graph;
}

constexpr std::int32_t most_steps = 32;

std::int32_t length_of(std::int64_t item) {
  return most_steps - static_cast<std::int32_t>(item % 15);
}

/// Tones, their lengths and their labels. Odd items swell.
std::vector<sennit::Tensor> make_batch(std::span<const std::int64_t> items) {
  std::vector<float> tones;
  std::vector<std::int32_t> lengths;
  std::vector<std::int32_t> labels;
  for (const std::int64_t item : items) {
    std::mt19937_64 random{static_cast<std::uint64_t>(item)};
    std::normal_distribution<float> noise;
    const float gain = std::exp(3 * noise(random));
    const auto length = static_cast<float>(lengths.emplace_back(length_of(item)));
    const bool swells = labels.emplace_back(item % 2) == 1;
    for (int step = 0; step < most_steps; ++step) {
      const auto time = static_cast<float>(step);
      const float loudness = swells ? time / length : 1 - time / length;
      tones.push_back(time < length ? gain * (loudness * std::sin(time) + noise(random) / 10) : 0);
    }
  }
  const std::int64_t batch = std::ssize(items);
  return {{tones, {batch, 1, 1, most_steps}}, {lengths, {batch}}, {labels, {batch}}};
}

sennit::Trainer make_trainer(sennit::Context& context) {
  return {context,
          make_network(),
          sennit::CrossEntropy{},
          sennit::Adam{.learning_rate = 0.02F},
          {.operators = {unit_peak()}}};
}

constexpr std::int64_t training_items = 1000;

sennit::Graph train() {
  sennit::DataSet data{.batch = make_batch};
  for (std::int64_t item = 0; item < training_items; ++item)
    data.lengths.push_back(length_of(item));
  sennit::ThreadGroup workers{3, [&](sennit::ThreadTransport& transport) {
                                sennit::Context context;
                                sennit::Trainer trainer = make_trainer(context);
                                sennit::run_worker(transport, trainer, data);
                              }};
  sennit::Context context;
  sennit::Trainer trainer = make_trainer(context);
  sennit::DataParallelTrainer server{workers.transport(),
                                     trainer,
                                     {.epochs = 6, .batches = {.size = 16}},
                                     SlowestAlone{},
                                     LongestFirst{}};
  while (server.next()) {
  }
  workers.join();
  return trainer.network();
}

/// How many of 100 new tones it tells right.
int count_right(const sennit::Graph& network) {
  const sennit::BasicModel<sennit::BranchParallel> model{
      network, {.operators = {unit_peak()}, .conv_algorithm = sennit::ConvAlgorithm::mec}};
  std::vector<std::int64_t> items(100);
  std::iota(items.begin(), items.end(), training_items);
  const std::vector<sennit::Tensor> batch = make_batch(items);
  sennit::Context context{sennit::ThreadPool{2}};
  const sennit::Outputs outputs = model.run(context, {batch[0], batch[1]});
  const std::span<const float> scores = outputs[0].values();
  int right = 0;
  for (std::size_t i = 0; i < items.size(); ++i)
    right += (scores[2 * i + 1] > scores[2 * i]) == (items[i] % 2 == 1) ? 1 : 0;
  return right;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    const bool help = std::string_view{argv[1]} == "--help";
    std::fputs(
        "Usage: compose\nTrains and runs a network of custom parts. It takes no arguments.\n",
        help ? stdout : stderr);
    return checked_exit("compose", help ? 0 : 2);
  }
  const int right = count_right(train());
  std::printf("%d of 100 new tones are told right.\n", right);
  return checked_exit("compose", right >= 95 ? 0 : 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "compose: %s\n", error.what());
  return 1;
}
