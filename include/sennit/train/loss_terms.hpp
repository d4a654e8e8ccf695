#pragma once

// A loss as a weighted sum of terms, so that each can be pooled over batches by its own targets.

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

struct LossTerm {
  /// What a term's mean divides by. A formula of the user's own is taken as a mean over the items.
  enum class Count { items, labels, sequences, targets, mask };

  Value value;
  double factor = 1;
  Count count = Count::items;
  Value counted{};  ///< The labels, the targets or the mask. For `items` it is the term itself.
  bool is_mean = true;
  std::vector<float> class_weights{};

  /// Returns the divisor of the term's mean, given the tensor of `counted` in a batch of `items`.
  [[nodiscard]] double divisor(const Tensor& tensor, std::size_t items) const {
    switch (count) {
      case Count::items: return static_cast<double>(items);
      case Count::sequences: return static_cast<double>(tensor.shape().at(0));
      case Count::targets: return static_cast<double>(tensor.size());
      case Count::mask:
        return static_cast<double>(tensor.size() - std::ranges::count(tensor.values(), 0.0F));
      case Count::labels: break;
    }
    return tensor.type() == DataType::int32 ? weight_of(tensor.values<std::int32_t>())
                                            : weight_of(tensor.values<std::int64_t>());
  }

 private:
  [[nodiscard]] double weight_of(const auto& labels) const {
    double sum = 0;
    for (const std::int64_t label : labels) {
      if (label < 0) continue;
      sum += class_weights.empty() ? 1 : static_cast<double>(class_weights.at(to_size(label)));
    }
    return sum;
  }
};

/// Returns the term that `node` gives as `value`. `node` is null if no node makes the value.
inline LossTerm loss_term(const GraphNode* node, Value value, double factor) {
  using enum LossTerm::Count;
  LossTerm term{value, factor, items, value};
  if (node == nullptr || node->inputs.size() < 2) return term;
  // Each built-in loss reads the output, and then its labels or targets. A mask comes last.
  const std::string& op = node->op;
  if (op == "sennit.CrossEntropy") {
    term.count = labels;
    term.class_weights = node->attributes.get("weights", std::vector<float>{});
  } else if (op == "sennit.Ctc") {
    term.count = sequences;
  } else if (op == "sennit.BinaryCrossEntropy" || op == "sennit.SquaredError" ||
             op == "sennit.AbsoluteError" || op == "sennit.Huber") {
    term.count = node->inputs.size() > 2 && node->inputs.back() ? mask : targets;
  } else {
    return term;
  }
  term.counted = term.count == mask ? node->inputs.back() : node->inputs[1];
  term.is_mean = node->attributes.get<int64_t>("mean", 1) != 0;
  return term;
}

/// Splits the graph's one output at its sums and its constant factors, such as those of `Heads`.
inline std::vector<LossTerm> loss_terms(const GraphData& graph) {
  const auto is_factor = [&](Value value) {
    const Tensor* constant = value ? graph.constants[to_size(value.id())].get() : nullptr;
    return constant != nullptr && constant->type() == DataType::float32 && constant->size() == 1;
  };
  std::vector<LossTerm> terms;
  std::vector<std::pair<Value, double>> open{{graph.body.results.at(0), 1.0}};
  while (!open.empty()) {
    const Value value = open.back().first;
    const double factor = open.back().second;
    open.pop_back();
    const auto found = std::ranges::find_if(graph.body.nodes, [&](const GraphNode& one) {
      return std::ranges::count(one.outputs, value) > 0;
    });
    const GraphNode* node = found != graph.body.nodes.end() ? &*found : nullptr;
    if (node != nullptr && (node->op == "Sum" || node->op == "Add")) {
      for (const Value input : node->inputs) open.emplace_back(input, factor);
    } else if (node != nullptr && node->op == "Mul" && node->inputs.size() == 2 &&
               std::ranges::any_of(node->inputs, is_factor)) {
      const std::size_t constant = is_factor(node->inputs[0]) ? 0 : 1;
      const float own = graph.constants[to_size(node->inputs[constant].id())]->values()[0];
      open.emplace_back(node->inputs[1 - constant], factor * static_cast<double>(own));
    } else {
      terms.push_back(loss_term(node, value, factor));
    }
  }
  return terms;
}

/// Pools a loss over batches, to what it would be for all of them as one batch.
class PooledLoss {
 public:
  explicit PooledLoss(const GraphData& objective)
      : terms_(loss_terms(objective)), totals_(terms_.size()), divisors_(terms_.size()) {}

  /// Returns the values whose tensors `add` takes: each term, and then what it counts.
  [[nodiscard]] std::vector<Value> needed() const {
    std::vector<Value> values;
    for (const LossTerm& term : terms_) values.insert(values.end(), {term.value, term.counted});
    return values;
  }

  void add(std::span<const Tensor> tensors, std::size_t items) {
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const Tensor& loss = tensors[2 * i];
      if (loss.size() != 1)
        fail({"the loss has shape ", {loss.shape()}, ", but must be one value."});
      const double divisor = terms_[i].divisor(tensors[2 * i + 1], items);
      totals_[i] += static_cast<double>(loss.values()[0]) * (terms_[i].is_mean ? divisor : 1);
      divisors_[i] += divisor;
    }
  }

  [[nodiscard]] bool has_targets() const {
    return std::ranges::any_of(divisors_, [](double divisor) { return divisor > 0; });
  }

  [[nodiscard]] double value() const {
    double sum = 0;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (divisors_[i] > 0)
        sum += terms_[i].factor * totals_[i] / (terms_[i].is_mean ? divisors_[i] : 1);
    }
    return sum;
  }

 private:
  std::vector<LossTerm> terms_;
  std::vector<double> totals_;
  std::vector<double> divisors_;
};

}  // namespace sennit::detail
