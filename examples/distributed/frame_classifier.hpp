#pragma once

// A dense layer and a softmax on a neuron-parallel layer. Every rank keeps all of it, since it is
// small, but multiplies only its own units' columns; so the ranks sum logits, and never share h.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <sennit/distributed.hpp>

namespace training {

class FrameClassifier {
 public:
  struct Score {
    double loss = 0;  ///< Summed.
    double right = 0;
    double frames = 0;
  };

  /// Ranks below `first_rank` have no units.
  FrameClassifier(const sennit::TensorDict& weights, sennit::Peers& peers, int first_rank,
                  std::int64_t first_unit, std::int64_t units)
      : peers_(&peers),
        first_rank_(first_rank),
        first_unit_(first_unit),
        units_(units),
        classes_(weights.shape("output.weight").at(0)),
        hidden_(weights.shape("output.weight").at(1)) {
    for (const char* name : {"output.weight", "output.bias"})
      std::ranges::copy(weights.get(name), std::back_inserter(values_));
    moments_.resize(2 * values_.size());
  }

  /// `h` is [frames, units], and a label of -1 is padding. Ranks with no units get a score of 0.
  Score forward(sennit::Context& context, std::span<const float> h,
                std::span<const std::int32_t> labels) {
    Score score;
    if (units_ == 0) return score;
    columns_.clear();
    for (std::int64_t row = 0; row < classes_; ++row)
      std::copy_n(values_.begin() + row * hidden_ + first_unit_, units_,
                  std::back_inserter(columns_));
    deltas_ = products().forward.run(
        context, {{h, {std::ssize(labels), units_}}, {columns_, {classes_, units_}}})[0];
    peers_->sum(deltas_.values(), first_rank_);
    const auto classes = static_cast<std::size_t>(classes_);
    const std::span bias = std::span{values_}.last(classes);
    score.frames = static_cast<double>(
        std::ranges::count_if(labels, [](std::int32_t label) { return label >= 0; }));
    for (std::size_t frame = 0; frame < labels.size(); ++frame) {
      const std::span row = deltas_.values().subspan(frame * classes, classes);
      if (labels[frame] < 0) {
        std::ranges::fill(row, 0.0F);
        continue;
      }
      std::ranges::transform(row, bias, row.begin(), std::plus{});
      const float best = std::ranges::max(row);
      float& wanted = row[static_cast<std::size_t>(labels[frame])];
      score.right += wanted == best ? 1 : 0;
      score.loss += static_cast<double>(best - wanted);
      float total = 0;
      for (float& value : row) total += value = std::exp(value - best);
      score.loss += static_cast<double>(std::log(total));
      wanted -= total;
      for (float& value : row) value *= 1 / (total * static_cast<float>(score.frames));
    }
    return score;
  }

  /// Of the last forward pass's mean loss. It gives the gradient of `h`.
  sennit::Tensor backward(sennit::Context& context, std::span<const float> h) {
    gradients_.assign(values_.size(), 0.0F);
    sennit::Tensor of_h{sennit::DataType::float32, sennit::Shape{0}};
    if (units_ > 0) {
      const sennit::Outputs all = products().backward.run(
          context, {{h, {deltas_.shape()[0], units_}}, {columns_, {classes_, units_}}, deltas_});
      of_h = all[0];
      for (std::int64_t row = 0; row < classes_; ++row)
        std::copy_n(all[1].values().begin() + row * units_, units_,
                    gradients_.begin() + row * hidden_ + first_unit_);
      if (first_unit_ == 0) std::ranges::copy(all[2].values(), gradients_.end() - classes_);
    }
    peers_->sum(gradients_);
    return of_h;
  }

  [[nodiscard]] float gradient_norm() const {
    return std::sqrt(
        std::inner_product(gradients_.begin(), gradients_.end(), gradients_.begin(), 0.0F));
  }

  void update(float learning_rate, float factor) {
    const auto rule = sennit::Adam{}.at({learning_rate, ++updates_});
    for (std::size_t i = 0; i < values_.size(); ++i)
      rule(values_[i], factor * gradients_[i], &moments_[2 * i]);
  }

  void add_weights(sennit::TensorDict& dict) const {
    const auto classes = static_cast<std::size_t>(classes_);
    dict.set("output.weight", std::span{values_}.first(values_.size() - classes),
             {classes_, hidden_});
    dict.set("output.bias", std::span{values_}.last(classes), {classes_});
  }

  [[nodiscard]] std::int64_t updates() const { return updates_; }

  void store(sennit::TensorDict& dict) const {
    dict.set("classifier/values", values_, {std::ssize(values_)});
    dict.set("classifier/moments", moments_, {std::ssize(moments_)});
    dict.set("classifier/updates", std::array{updates_}, {1});
  }
  void load(const sennit::TensorDict& dict) {
    const auto values = dict.get("classifier/values");
    const auto moments = dict.get("classifier/moments");
    const auto updates = dict.get<std::int64_t>("classifier/updates");
    if (values.size() != values_.size() || moments.size() != moments_.size() || updates.size() != 1)
      throw sennit::Error("its classifier has another size.");
    std::ranges::copy(values, values_.begin());
    std::ranges::copy(moments, moments_.begin());
    updates_ = updates[0];
  }

 private:
  struct Products {
    sennit::Model forward;
    sennit::Model backward;
  };

  static const Products& products() {
    const auto model = [](bool is_backward) {
      sennit::Graph graph{"the classifier"};
      const sennit::Value h = graph.input("h");
      const sennit::Value weights = graph.input("weights");
      if (is_backward) {
        const sennit::Value deltas = graph.input("deltas");
        graph.output(graph.add("Gemm", {deltas, weights}));
        graph.output(graph.add("Gemm", {deltas, h}, {{"transA", 1}}));
        graph.output(graph.add("ReduceSum", {deltas}, {{"axes", {0}}}));
      } else {
        graph.output(graph.add("Gemm", {h, weights}, {{"transB", 1}}));
      }
      return sennit::Model{graph, {.max_plans = 64}};
    };
    static const Products both{model(false), model(true)};
    return both;
  }

  sennit::Peers* peers_;
  int first_rank_;
  std::int64_t first_unit_;
  std::int64_t units_;
  std::int64_t classes_;
  std::int64_t hidden_;
  std::vector<float> values_;  ///< The weights, [classes, hidden], and then the bias.
  std::vector<float> gradients_;
  std::vector<float> moments_;
  std::int64_t updates_ = 0;
  std::vector<float> columns_;  ///< This rank's, of the weights.
  sennit::Tensor deltas_;       ///< The gradient of the logits.
};

}  // namespace training
