#pragma once

// The arithmetic of a round of gradients. Each worker takes the gradient of one batch, and the
// server clips their mean and runs the optimiser on it, as one trainer would on the batches
// together. A worker that clipped or stepped on its own would pull the fit towards its own data.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <sennit/distributed/protocol.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit::detail {

/// Like `Trainer::step`, but leaves the weights alone. Fills `values` with the batch's gradient and
/// then the next running statistics, or with zeros if the step is skipped.
inline UpdateReport take_gradient(Trainer& trainer, const Inputs& batch,
                                  std::vector<float>& values) {
  TrainingSession& session = session_of(trainer);
  const float loss = trainer.accumulate(batch);
  values = session.state.read(session.state.gradients(), Parameter::Role::statistic);
  if (!is_finite(loss) || !all_finite(values)) {
    std::ranges::fill(values, 0.0F);
    return trainer.update();  // skips the step, lowers the loss scale, and throws after too many
  }
  const std::span gradient = std::span{values}.first(to_size(session.state.trained));
  scale_values(gradient, session.gradient_factor());
  session.pending = 0;
  session.progress.note_update(false);
  return {.loss = loss};
}

/// Updates the server's weights by the mean in `sum`, with the learning rate times `rate_factor`.
/// Returns false, and changes nothing, if a result would not be finite.
inline bool apply_gradient(TrainingSession& session, const Sum& sum, double rate_factor) {
  FlatState& state = session.state;
  std::vector<float> mean = sum.values;
  scale_values(mean, static_cast<float>(1 / sum.weight()));
  if (!all_finite(mean)) return false;
  state.write(mean, state.gradients());
  const double norm = std::sqrt(session.device->sum_of_squares(state.gradients(), state.trained));
  const auto limit = static_cast<double>(session.options.clip_norm);
  if (limit > 0 && norm > limit) {
    for (float& value : std::span{mean}.first(to_size(state.trained)))
      value = static_cast<float>(static_cast<double>(value) * (limit / norm));
    state.write(mean, state.gradients());
  }
  const float rate = session.progress.learning_rate * static_cast<float>(rate_factor);
  if (!state.update({rate, session.progress.updates + 1}, 1, false)) return false;
  state.update_statistics(1);
  return true;
}

/// Merges running variances by the law of total variance: that of two batches together is the mean
/// of their variances, plus the variance of their means.
class VarianceMerger {
 public:
  explicit VarianceMerger(const TrainingSession& session) {
    std::map<std::int32_t, Value> sources;
    find_norms(data_of(session.network).body, session.state.table, sources);
  }

  /// Adds the variance between the two sums' running means to the running variances of `into`. Call
  /// it before `other` is added to `into`.
  void add_spread(Sum& into, const Sum& other) const {
    const double a = into.weight();
    const double b = other.weight();
    if (a <= 0 || b <= 0) return;
    for (const auto& [variance, norm] : norms_) {
      // Both the running means and the variance take this share of a batch's statistics.
      const double share = 1 - norm.momentum;
      for (std::size_t i = 0; i < norm.channels && share > 0; ++i) {
        const double gap = static_cast<double>(into.values[norm.mean + i]) / a -
                           static_cast<double>(other.values[norm.mean + i]) / b;
        into.values[variance + i] += static_cast<float>(a * b / (a + b) * gap * gap / share);
      }
    }
  }

 private:
  struct Norm {
    std::size_t mean = 0;  ///< The offset of the batch norm's running mean.
    std::size_t channels = 0;
    double momentum = 1;  ///< The product of the momenta of the nodes that use these statistics.
  };

  /// Records the batch norms of `body` in `norms_`. `sources` maps the id of a copy of a value to
  /// the original.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
  void find_norms(const GraphBody& body, const ParameterTable& table,
                  std::map<std::int32_t, Value>& sources) {
    const auto original = [&](Value value) {
      return sources.contains(value.id()) ? sources.at(value.id()) : value;
    };
    const auto statistic = [&](Value value) {
      const Parameter* one = table.find(original(value));
      return one != nullptr && one->role == Parameter::Role::statistic ? one : nullptr;
    };
    for (const GraphNode& node : body.nodes) {
      for (const GraphBody& branch : node.branches) find_norms(branch, table, sources);
      if (has_op(node, {"Identity", "Cast"}) && !node.inputs.empty() && !node.outputs.empty())
        sources[node.outputs[0].id()] = original(node.inputs[0]);
      if (node.op != "BatchNormalization" || node.inputs.size() < 5) continue;
      const Parameter* mean = statistic(node.inputs[3]);
      const Parameter* variance = statistic(node.inputs[4]);
      if (mean == nullptr || variance == nullptr || mean->size() != variance->size()) continue;
      Norm& norm = norms_[to_size(variance->offset)];
      norm = {to_size(mean->offset), to_size(mean->size()),
              norm.momentum * static_cast<double>(node.attributes.get("momentum", 0.9F))};
    }
  }

  std::map<std::size_t, Norm> norms_;  ///< By the offset of the running variance.
};

}  // namespace sennit::detail
