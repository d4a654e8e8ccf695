#pragma once

// One small network that scores every move, and its training by REINFORCE.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <sennit/partition/move_features.hpp>
#include <sennit/train/cpu_training.hpp>
#include <sennit/train/layers.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit::detail {

class PolicyNetwork {
 public:
  using Rows = std::vector<MoveFeatures::Row>;

  template <class Build>
  PolicyNetwork(Build /*build*/, std::uint64_t seed)
      : trainer_(context_, network(seed), loss, Adam{learning_rate}, {.clip_norm = 1}) {}

  [[nodiscard]] Trainer& trainer() { return trainer_; }

  /// Draws one of the rows by the softmax of their scores.
  std::size_t choose(Rows& rows, Random& random) {
    const std::size_t count = rows.size();
    rows.resize(padded(count));  // so that a few plans serve all counts
    const Outputs outputs = trainer_.predict({tensor_of(rows)});
    rows.resize(count);
    const auto scores = std::span{outputs[0].values().data(), count};
    const float best = std::ranges::max(scores);
    sums_.clear();
    float sum = 0;
    for (const float score : scores)
      sums_.push_back(sum += score > best - 20 ? std::exp(score - best) : 0);
    const auto drawn =
        std::ranges::upper_bound(sums_, static_cast<float>(random.uniform()) * sum) - sums_.begin();
    return std::min(to_size(drawn), count - 1);
  }

  /// Records a step for the next update. `reward` is in units of the temperature.
  void remember(const Rows& rows, std::size_t choice, float reward) {
    steps_.push_back({rows, choice, reward});
  }

  /// Gives each step of the episode its discounted return, and trains on every full batch of steps.
  void end_episode() {
    float later = 0;
    for (std::size_t i = steps_.size(); i-- > ended_;) later = steps_[i].gain += discount * later;
    for (ended_ = steps_.size(); ended_ >= batch; ended_ -= batch) {
      update(std::span{steps_}.first(batch));
      steps_.erase(steps_.begin(), steps_.begin() + batch);
    }
  }

 private:
  static constexpr std::int64_t hidden = 32;
  static constexpr std::size_t batch = 32;
  static constexpr float learning_rate = 0.01F;
  static constexpr float discount = 0.3F;
  static constexpr float entropy_weight = 0.04F;

  struct Taken {
    Rows rows;
    std::size_t choice;
    float gain;
  };

  static std::size_t padded(std::size_t count) { return (count + 15) / 16 * 16; }

  static TensorRef tensor_of(const Rows& rows) {
    return {std::span{rows[0].data(), rows.size() * MoveFeatures::count},
            {std::ssize(rows), std::int64_t{MoveFeatures::count}}};
  }

  static Graph network(std::uint64_t seed) {
    Graph graph{"PolicyGradient"};
    Layers layers{graph, seed};
    const Value moves = graph.input("moves");
    const Value units =
        graph.add("Relu", {layers.dense("hidden", moves, {MoveFeatures::count, hidden})});
    graph.output(layers.dense("score", units, {hidden, 1, false}));
    return graph;
  }

  /// The mean of -advantage * ln p(choice) - entropy_weight * entropy, less a constant. Both added
  /// inputs are [steps, moves]: one masks the padding, and one is 0 but for each choice.
  static Value loss(Graph& graph, std::span<const Value> outputs) {
    const Value mask = graph.input("mask");
    const Value advantages = graph.input("advantages");
    const Value scores = graph.add("Reshape", {outputs[0], graph.add("Shape", {mask})});
    const Value logs = graph.add("LogSoftmax", {graph.add("Add", {scores, mask})});
    const Value spread = graph.add(
        "Mul", {graph.add("Exp", {logs}), graph.constant(Tensor::scalar(entropy_weight))});
    const Value terms = graph.add("Mul", {logs, graph.add("Sub", {spread, advantages})});
    return graph.add("Div", {graph.add("ReduceSum", {terms}, {{"keepdims", 0}}),
                             graph.constant(Tensor::scalar(float{batch}))});
  }

  /// Takes one REINFORCE update, with the batch's mean return as the baseline.
  void update(std::span<const Taken> steps) {
    std::size_t width = 0;
    float baseline = 0;
    for (const Taken& step : steps) {
      width = std::max(width, padded(step.rows.size()));
      baseline += step.gain / batch;
    }
    Rows rows(batch * width);
    std::vector<float> mask(rows.size(), -1e4F);
    std::vector<float> advantages(rows.size());
    for (std::size_t i = 0; i < batch; ++i) {
      std::ranges::copy(steps[i].rows, &rows[i * width]);
      std::fill_n(&mask[i * width], steps[i].rows.size(), 0.0F);
      advantages[i * width + steps[i].choice] = steps[i].gain - baseline;
    }
    const Shape shape{batch, static_cast<std::int64_t>(width)};
    trainer_.step({tensor_of(rows), {mask, shape}, {advantages, shape}});
  }

  Context context_;
  Trainer trainer_;
  std::vector<float> sums_;
  std::vector<Taken> steps_;
  std::size_t ended_ = 0;  ///< The number of `steps_` whose episodes have ended.
};

}  // namespace sennit::detail
