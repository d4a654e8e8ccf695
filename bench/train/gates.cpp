// Trains one way of skipping frames, on the sequences that bench/train/gates.py has laid out.

#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <string>

#include <sennit/train.hpp>

#include "support/program.hpp"

namespace sennit::bench {
namespace {

using std::int64_t;

struct Settings {
  std::string folder;
  std::string method = "lstm";
  int64_t every = 1;
  int64_t pool = 1;
  int64_t hidden = 128;
  int64_t batch = 8;
  double epochs = 20;
  float rate = 0.01F;
  double memory = 0;
  std::uint64_t seed = 0;

  [[nodiscard]] bool has_gate() const { return method.ends_with("gate"); }
  [[nodiscard]] int64_t step() const { return has_gate() ? pool : every; }
  [[nodiscard]] int64_t max_duration() const { return 8 * every / pool; }
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("folder", settings.folder)->required();
  app.add_option("--method", settings.method)
      ->check(CLI::IsMember({"lstm", "subsample", "average", "fixed-gate", "learned-gate"}));
  app.add_option("--every", settings.every, "Keep one frame in so many")
      ->check(CLI::Range(1, 1024));
  app.add_option("--pool", settings.pool, "The frames that are averaged before a gate")
      ->check(CLI::Range(1, 1024));
  app.add_option("--hidden", settings.hidden);
  app.add_option("--batch", settings.batch);
  app.add_option("--epochs", settings.epochs);
  app.add_option("--rate", settings.rate);
  app.add_option("--memory", settings.memory,
                 "Unless 0, the frames that the first weights remember");
  app.add_option("--seed", settings.seed);
}

/// Keeps every `step`th frame, or the mean of the `step` frames that end there. No method may look
/// ahead.
Array<float> thinned(std::span<const float> frames, int64_t width, int64_t step, bool averages) {
  const int64_t rows = (std::ssize(frames) / width + step - 1) / step;
  Array<float> kept{Shape{rows, width}};
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = averages && row > 0 ? step : 1;
    for (int64_t i = 0; i < count * width; ++i)
      kept.data()[row * width + i % width] +=
          frames.data()[(row * step + 1 - count) * width + i] / static_cast<float>(count);
  }
  return kept;
}

/// A batch has the frames, their lengths, the step that answers for each label, and the labels.
DataSet read_part(const Settings& settings, const std::string& part) {
  const std::string stem = settings.folder + '/' + part;
  const Array<float> features = read_npy<float>(stem + "_features.npy");
  const Array<std::int32_t> all_labels = read_npy<std::int32_t>(stem + "_labels.npy");
  const int64_t width = features.shape().at(1);
  std::vector<Array<float>> frames;
  std::vector<Array<std::int32_t>> labels;
  std::size_t first = 0;
  for (const std::int32_t length : read_npy<std::int32_t>(stem + "_lengths.npy")) {
    const auto count = static_cast<std::size_t>(length);
    const auto row = static_cast<std::size_t>(width);
    frames.push_back(thinned({features.data() + first * row, count * row}, width, settings.step(),
                             settings.method != "subsample"));
    labels.emplace_back(std::vector(all_labels.data() + first, all_labels.data() + first + count),
                        Shape{length});
    first += count;
  }
  return {lengths_of(labels), [=, step = settings.step()](std::span<const int64_t> items) {
            auto [values, lengths] = pad_sequences(frames, items);
            std::vector<Tensor> batch(4);
            batch[3] = pad_sequences(labels, items, -1).values;
            std::vector<int64_t> steps(static_cast<std::size_t>(batch[3].shape()[0]));
            for (std::size_t t = 0; t < steps.size(); ++t)
              steps[t] = static_cast<int64_t>(t) / step;
            batch[0] = std::move(values);
            batch[1] = std::move(lengths);
            batch[2] = {steps, {std::ssize(steps)}};
            return batch;
          }};
}

Sequences sequences_of(const std::vector<Tensor>& batch) {
  return {batch[0].shape()[0], batch[0].shape()[1], batch[1].values<std::int32_t>()};
}

std::vector<Tensor> first_items(const DataSet& data, std::size_t most) {
  std::vector<int64_t> items(std::min(data.lengths.size(), most));
  std::iota(items.begin(), items.end(), 0);
  return data.batch(items);
}

/// Gives the units memories of 1 to `steps` steps (Tallec and Ollivier, 2018), and lets a D-LSTM's
/// state start out nearly still within a segment.
void lengthen_memory(Graph& graph, int64_t hidden, double steps) {
  TensorDict weights = weights_of(graph);
  Array<float> bias = weights.get("rnn.bias_ih_l0");
  for (int64_t i = 0; i < hidden; ++i) {
    const auto span = static_cast<float>(
        std::log1p(steps * static_cast<double>(i) / static_cast<double>(hidden)));
    bias.data()[i] -= span;
    bias.data()[hidden + i] += span;
  }
  weights.set("rnn.bias_ih_l0", bias);
  if (weights.contains("rnn.weight_unit_l0")) {
    Array<float> unit = weights.get("rnn.weight_unit_l0");
    std::fill_n(unit.data() + 4 * hidden, hidden, -3);
    weights.set("rnn.weight_unit_l0", unit);
  }
  set_weights(graph, weights);
}

/// The second output is the share of its frames that the layer keeps.
Graph network_for(const Settings& settings, const std::vector<Tensor>& sample, int64_t classes) {
  Graph graph;
  Layers layers{graph, settings.seed};
  const int64_t width = sample[0].shape()[2];
  const Value frames = graph.input("frames");
  const Value lengths = graph.input("lengths", DataType::int32);
  const Value steps = graph.input("steps", DataType::int64);
  const RecurrentInputs inputs{frames, lengths};
  const RecurrentShape shape{width, settings.hidden};
  const double share = static_cast<double>(settings.step()) / static_cast<double>(settings.every);
  std::vector<Value> shares;
  Value states;
  if (settings.has_gate()) {
    const float threshold = calibrate_threshold(sequences_of(sample), sample[0].values(),
                                                {width, share, settings.max_duration()})
                                .threshold;
    const DLstmCell cell{threshold, settings.max_duration()};
    states = layers.recurrent("rnn", cell, shape, inputs, LearnedGate{share}, &shares).frames;
  } else {
    states = layers.recurrent("rnn", LstmCell{}, shape, inputs).frames;
    shares.push_back(graph.constant(Tensor::scalar(1.0F)));
  }
  const Value logits = layers.dense("output", states, {settings.hidden, classes});
  graph.output(settings.step() > 1 ? graph.add("Gather", {logits, steps}) : logits);
  graph.output(shares[0]);
  if (settings.memory > 0)
    lengthen_memory(graph, settings.hidden, settings.memory / static_cast<double>(settings.every));
  return graph;
}

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Returns the time of `network` over that of an LSTM on all frames, for the first test sequences,
/// each run alone. The two take turns, and each counts with its least time.
double time_against_lstm(const Settings& settings, const Graph& network, const DataSet& test,
                         int64_t classes) {
  const Settings plain{.folder = settings.folder, .hidden = settings.hidden};
  const std::array data{test, read_part(plain, "test")};
  std::array graphs{network, network_for(plain, first_items(data[1], 1), classes)};
  for (Graph& graph : graphs) drop_output(graph, "output_1");
  const std::array models{Model{graphs[0]}, Model{graphs[1]}};
  Context context;
  std::array<double, 2> totals{};
  for (int64_t item = 0; item < 8; ++item) {
    std::array<double, 2> least{1e9, 1e9};
    for (std::size_t turn = 0; turn < 40; ++turn) {
      const std::size_t i = turn / 5 % 2;
      std::vector<Tensor> inputs = data[i].batch(std::array{item});
      inputs.resize(inputs_of(graphs[i]).size());
      least[i] = std::min(least[i],
                          seconds_of([&] { static_cast<void>(models[i].run(context, inputs)); }));
    }
    totals = {totals[0] + least[0], totals[1] + least[1]};
  }
  return totals[0] / totals[1];
}

void run(const Settings& settings) {
  const DataSet training = read_part(settings, "train");
  const DataSet validation = read_part(settings, "validation");
  const DataSet test = read_part(settings, "test");
  const int64_t classes =
      std::ranges::max(read_npy<std::int32_t>(settings.folder + "/train_labels.npy")) + 1;
  TrainOptions options{.clip_norm = 1, .seed = settings.seed};
  // A fixed gate is a learned one that keeps its first weights and its calibrated threshold.
  if (settings.method == "fixed-gate") options.frozen = {"rnn.gate_"};
  Context context;
  Trainer trainer{context, network_for(settings, first_items(training, 32), classes),
                  CrossEntropy{}, Adam{settings.rate}, options};
  Batches batches{training.lengths, {.size = settings.batch, .seed = settings.seed}};
  fit(trainer, batches, training, validation, {.epochs = settings.epochs});

  std::vector<Tensor> all = first_items(test, SIZE_MAX);
  all.pop_back();
  const float kept = trainer.predict(all)[1].values()[0];
  std::printf(R"({"validation": %g, "test": %g, "kept": %g, "time": %g})"
              "\n",
              mean_accuracy(trainer, validation), mean_accuracy(trainer, test),
              static_cast<double>(kept) / static_cast<double>(settings.step()),
              time_against_lstm(settings, trainer.network(), test, classes));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(argc, argv, "Trains one way of skipping frames, on one thread.",
                               describe_options, run);
}
