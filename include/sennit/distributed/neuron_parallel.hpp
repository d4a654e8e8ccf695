#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/neuron_node.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/io/file_format.hpp>
#include <sennit/rnn/cell_kernels.hpp>
#include <sennit/rnn/parameters.hpp>
#include <sennit/run/executors.hpp>
#include <sennit/train/session_store.hpp>

namespace sennit {

/// One recurrent layer whose units are spread over the ranks, with its optimiser. Weights stay
/// where they are, and a step exchanges one row for each sequence; for D-LSTM a step is a segment.
/// It equals `Recurrent<Cell>` from a state of zeros, to rounding.
///
/// Every rank makes the same calls with the same input, and gets the output of its own units. It
/// takes cells that read their gates only through `sum`, and have no late gates.
template <RecurrentCell Cell>
class NeuronParallel {
  static_assert(!detail::traits_of<Cell>.sums_apart && detail::traits_of<Cell>.late_gates == 0,
                "NeuronParallel takes cells such as LSTM and D-LSTM, but not GRU.");

 public:
  /// A rank keeps its own part of `weights`. `context` is a `Context`, or on a server also a
  /// `cuda::Context`. It and `peers` must outlive the layer.
  template <class AnyContext, Optimiser O, class Build = detail::ThisBuild,
            class Baseline = detail::ThisBaseline>
  NeuronParallel(AnyContext& context, Peers& peers, const RecurrentParameters<Cell>& weights,
                 const O& optimiser, const NeuronOptions& options = {}, const Cell& cell = {}) {
    detail::require_positive(O::name, "learning_rate", optimiser.learning_rate, true);
    named([&] {
      node_ = std::make_unique<detail::NeuronNode>(
          peers,
          detail::DeviceOf<AnyContext>::make(Build{}, context, optimiser,
                                             TrainOptions{.isa = options.isa}, Sequential{}),
          detail::define_cell<true, Baseline>(cell), weights.shape(),
          detail::OptimiserFacts{O::name, O::states, optimiser.learning_rate, optimiser.settings()},
          options,
          detail::panel_kernels<detail::WeightFormat::f32>(Build{}, detail::choose_isa(options.isa))
              .lanes);
    });
    named([&] { require_finite(weights, "the weights"); });
    node().weights.take(weights.values(), node().weights.weights());
  }

  /// `first_unit` and `units` give the range of hidden units that this rank has. A server has none.
  [[nodiscard]] std::int64_t first_unit() const { return node().units().begin; }
  [[nodiscard]] std::int64_t units() const { return node().units().size(); }

  /// Runs the layer, from [steps, batch, inputs] to [steps, batch, units()]. The output has zeros
  /// past each sequence's length.
  RecurrentReport forward(const Sequences& sequences, const Frames<const float>& input,
                          const Frames<float>& output) {
    return node().forward(sequences, input, output);
  }

  /// Backpropagates through the last forward pass, and overwrites the weights' gradients. With
  /// `NeuronOptions::input_gradient` it also overwrites `input_gradient`, on every rank.
  void backward(const Frames<const float>& output_gradient,
                const Frames<float>& input_gradient = {}) {
    node().backward(output_gradient, input_gradient);
  }

  /// The gradient's 2-norm over all ranks. Call it between `backward` and `update`.
  [[nodiscard]] float gradient_norm() const { return node().gradient_norm(); }

  /// Applies the optimiser to the gradient times `factor`, which can serve for clipping and must be
  /// the same on all ranks. If that gradient, or any value that would be stored, is not finite, no
  /// rank changes anything, and it returns false. The 50th such update in a row throws.
  bool update(float factor = 1) { return node().update(factor); }

  void set_learning_rate(float rate) {
    detail::require_positive(name, "the learning rate", rate, true);
    node().progress.learning_rate = rate;
  }

  /// `weights` and `gradients` collect those of the whole layer, and return them on every rank.
  [[nodiscard]] RecurrentParameters<Cell> weights() const {
    return gathered(node().weights.weights());
  }
  [[nodiscard]] RecurrentParameters<Cell> gradients() const {
    static_cast<void>(gradient_norm());
    return gathered(node().weights.gradients());
  }

  /// `store` and `load` serve checkpoints, which hold the whole layer and so load in any form and
  /// on any number of ranks. All ranks call `store` together.
  void store(TensorDict& dict) const {
    format.mark(dict);
    dict.metadata[cell_key] = node().cell_hash();
    for (const auto& [key, value] : detail::settings_of(node().optimiser))
      dict.metadata["layer." + key] = value;
    dict.set("layer/updates", std::array{node().progress.count}, {1});
    dict.set("layer/learning_rate", std::array{node().progress.learning_rate}, {1});
    for (const auto& [prefix, buffer] : parts()) gathered(buffer).store(dict, prefix);
  }

  void load(const TensorDict& dict) {
    const int version = format.version_of(dict);
    if (version == 0) detail::fail({"it is no NeuronParallel's."});
    if (version >= 2) detail::require_setting(dict, cell_key, node().cell_hash());
    for (const auto& [key, value] : detail::settings_of(node().optimiser))
      detail::require_setting(dict, "layer." + key, value);
    const UpdateStep progress{detail::stored_values<float, 1>(dict, "layer/learning_rate")[0],
                              detail::stored_values<std::int64_t, 1>(dict, "layer/updates")[0]};
    detail::require_positive(name, "the learning rate", progress.learning_rate, true);
    detail::require_in_range({name, "the count of updates"}, progress.count, 0);
    std::vector<std::pair<RecurrentParameters<Cell>, float*>> all;
    detail::Hash hash{detail::to_size(progress.count)};
    for (const auto& [prefix, buffer] : parts()) {
      all.emplace_back(RecurrentParameters<Cell>{node().shape, dict, prefix}, buffer);
      require_finite(all.back().first, '"' + prefix + '"');
      hash.add_bytes(all.back().first.values());
    }
    for (const auto& [values, buffer] : all) node().weights.take(values.values(), buffer);
    node().progress = progress;
    node().checkpoint_hash = hash.value;
    node().forget();
  }

 private:
  static constexpr const char* name = "NeuronParallel";
  static constexpr FileFormat format{
      .name = "sennit.neuron_parallel", .version = 2, .checksummed_since = 2};
  static constexpr const char* cell_key = "layer.hash_of_cell";

  static void require_finite(const RecurrentParameters<Cell>& all, const std::string& subject) {
    const auto values = all.values();
    const auto found =
        std::ranges::find_if_not(values, [](float value) { return detail::is_finite(value); });
    if (found != values.end())
      detail::fail({"value ", found - values.begin(), " of ", subject, " is ",
                    std::to_string(*found), ", but all must be finite."});
  }

  static void named(const auto& body) { detail::naming(name, body); }

  [[nodiscard]] detail::NeuronNode& node() const {
    if (!node_) detail::fail({name, ": it has been moved from."});
    return *node_;
  }

  [[nodiscard]] std::vector<std::pair<std::string, float*>> parts() const {
    std::vector<std::pair<std::string, float*>> all{{"layer/weights/", node().weights.weights()}};
    for (int i = 0; i < node().optimiser.states; ++i)
      all.emplace_back("layer/" + detail::state_prefix(i), node().weights.state(i));
    return all;
  }

  [[nodiscard]] RecurrentParameters<Cell> gathered(const float* buffer) const {
    RecurrentParameters<Cell> all{node().shape};
    node().gather(buffer, all.values());
    return all;
  }

  std::unique_ptr<detail::NeuronNode> node_;
};

}  // namespace sennit
