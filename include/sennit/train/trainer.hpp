#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <sennit/run/executors.hpp>
#include <sennit/train/merged_tensors.hpp>
#include <sennit/train/quantised_export.hpp>
#include <sennit/train/session_store.hpp>
#include <sennit/train/training_mode.hpp>
#include <sennit/train/weights.hpp>

namespace sennit {

class Trainer;

namespace detail {

/// Returns a trainer's session, once its enqueued steps are over.
inline TrainingSession& session_of(const Trainer& trainer);

inline void require_no_loops(const GraphBody& body) {  // NOLINT(misc-no-recursion)
  for (const GraphNode& node : body.nodes) {
    if (node.branches.size() == 1)
      fail(ErrorCode::unsupported, {"the node \"", node.name, "\" (", node.op,
                                    ") is a loop, which a trainer cannot take."});
    for (const GraphBody& branch : node.branches) require_no_loops(branch);
  }
}

}  // namespace detail

/// Trains a network's parameters, on the device of its context.
///
/// The network is the graph that a `Model` would run: here its batch norms use each batch's
/// statistics, and its dropouts drop. Inputs are in the host's memory or in that of the trainer's
/// GPU, and may change their shapes from batch to batch. On the CPU the results have the same bits
/// for any number of threads. A call that throws leaves the trainer as it was. One thread at a time
/// may use it.
class Trainer {
 public:
  /// `context` is a `Context` or a `cuda::Context`, and must outlive the trainer.
  template <class AnyContext, Optimiser O, class E = Sequential, class Build = detail::ThisBuild>
  Trainer(AnyContext& context, Graph network, const Loss& loss, const O& optimiser,
          TrainOptions options = {}, const E& executor = {}) {
    detail::require_positive(O::name, "learning_rate", optimiser.learning_rate, true);
    detail::OptimiserFacts facts{O::name, O::states, optimiser.learning_rate, optimiser.settings(),
                                 detail::has_bounded_rule(optimiser)};
    auto device =
        detail::DeviceOf<AnyContext>::make(Build{}, context, optimiser, options, executor);
    const std::string name = detail::data_of(network).name;
    detail::naming(name, [&] {
      detail::require_no_loops(detail::data_of(network).body);
      network = detail::resolve_merged_tensors(detail::without_training_mode(std::move(network)),
                                               options);
      session_ =
          std::make_unique<detail::TrainingSession>(Build{}, std::move(device), std::move(network),
                                                    loss, std::move(facts), std::move(options));
    });
  }

  /// The inputs of a batch: the network's, and then those that the loss adds.
  [[nodiscard]] std::vector<Port> inputs() const {
    std::vector<Port> ports;
    for (const detail::GraphInput& input : unsettled().inputs()) ports.push_back(input.port);
    return ports;
  }

  /// Every parameter of the network in alphabetical order, with what training does to it.
  [[nodiscard]] std::vector<ParameterInfo> parameters() const {
    const detail::GraphData& graph = detail::data_of(session().network);
    std::vector<ParameterInfo> all;
    for (const auto& [name, value] : graph.parameters) {
      if (const detail::Parameter* one = session().state.table.find(value)) {
        all.push_back({name, one->shape, one->public_role()});
      } else {
        all.push_back(
            {name, graph.constants[detail::to_size(value.id())]->shape(), ParameterRole::constant});
      }
    }
    return all;
  }

  /// Trains on one batch: calls `accumulate`, and then `update`.
  UpdateReport step(const Inputs& inputs) {
    accumulate(inputs);
    return update();
  }

  /// Also gives the network's outputs for this batch, as they were in training mode before the
  /// update. The inputs may refer to `outputs`, as a state that is carried on does.
  UpdateReport step(const Inputs& inputs, Outputs& outputs) {
    accumulate(inputs, outputs);
    return update();
  }

  /// Like `step`, but does not wait for its report, which `collect_reports` gives later. On a GPU
  /// the whole step is one CUDA graph, and the inputs are copied in the stream's order. The GPU
  /// checks their values, so a bad label is thrown by a later call; that step and those after it
  /// then change nothing. Every call that reads or changes the results of training first waits for
  /// the enqueued steps.
  void enqueue_step(const Inputs& inputs) {
    detail::naming(name(), [&, this] { unsettled().enqueue_step(inputs); });
  }

  /// Waits for the enqueued steps, and gives the reports that have not been collected, in order.
  [[nodiscard]] std::vector<UpdateReport> collect_reports() {
    return std::exchange(session().reports, {});
  }

  /// Adds one batch's gradient to those accumulated, and returns its loss. The next update uses
  /// their mean.
  float accumulate(const Inputs& inputs) {
    return named([&, this] { return session().accumulate(inputs); });
  }

  /// Also gives the network's outputs, as `step` does.
  float accumulate(const Inputs& inputs, Outputs& outputs) {
    return named([&, this] { return session().accumulate(inputs, &outputs); });
  }

  /// Changes the weights and the running statistics, unless something is not finite. The 50th such
  /// skipped update in a row throws, and so does each further one; its batches are dropped too.
  UpdateReport update() {
    return named([&, this] { return session().update(); });
  }

  /// Returns a batch's loss in inference mode, for validation. It changes nothing.
  [[nodiscard]] float evaluate(const Inputs& inputs) {
    return named([&, this] { return session().evaluate(inputs); });
  }

  /// Returns the network's outputs in inference mode. It takes only the network's own inputs.
  [[nodiscard]] Outputs predict(const Inputs& inputs) {
    return named([&, this] { return session().predict(inputs); });
  }

  /// Measures the time and the device of each step of one batch, forward and backward. It changes
  /// nothing.
  [[nodiscard]] Profile profile(const Inputs& inputs) {
    Profile result;
    named(
        [&, this] { session().differentiate(inputs, session().state.more_gradients(), &result); });
    return result;
  }

  [[nodiscard]] float learning_rate() const { return unsettled().progress.learning_rate; }
  void set_learning_rate(float rate) {
    detail::require_positive("Trainer", "the learning rate", rate, true);
    unsettled().progress.learning_rate = rate;
  }

  /// The number of updates so far, without the skipped ones.
  [[nodiscard]] std::int64_t updates() const { return session().progress.updates; }
  [[nodiscard]] float loss_scale() const { return session().progress.loss_scale; }
  /// The largest arena that any batch has needed for its activations and their gradients.
  [[nodiscard]] std::int64_t arena_bytes() const { return session().arena_bytes(); }

  /// A copy of the master weights, with the running statistics.
  [[nodiscard]] TensorDict weights() const {
    TensorDict dict;
    detail::store_weights(session(), "", dict);
    return dict;
  }

  /// Like `weights`, but with the layers' matrices in the trainer's precision, for a small file.
  [[nodiscard]] TensorDict narrow_weights() const {
    TensorDict dict = weights();
    detail::narrow_format.mark(dict);
    for (const auto& [name, value] : detail::data_of(session().network).parameters) {
      const detail::Parameter* one = session().state.table.find(value);
      if (one != nullptr && one->depth > 0)
        detail::narrow_tensor(dict, name, one->depth,
                              detail::format_for(session().options.precision));
    }
    return dict;
  }

  /// Replaces the weights, which may be in any form that `sennit::set_weights` takes. The
  /// optimiser's state is kept.
  void set_weights(const TensorDict& weights) {
    detail::FlatState& state = session().state;
    named([&, this] {
      const detail::GraphData& graph = detail::data_of(session().network);
      TensorDict plain = detail::plain_weights(weights);
      detail::add_missing_copies(plain, graph);
      detail::require_taken(plain, graph);
      const std::vector<float> all = detail::gather_weights(session(), "", plain);
      state.write(all, state.weights());
    });
  }

  /// Returns the trained parameters' gradients before clipping. Call it between `accumulate` and
  /// `update`.
  [[nodiscard]] TensorDict gradients() const {
    TensorDict dict;
    const detail::FlatState& state = session().state;
    named([&, this] {
      state.store(state.gradients(), Role::trained, "", dict, session().gradient_factor());
    });
    return dict;
  }

  /// Returns the network with the weights of `narrow_weights`, for a `Model` or for `write_onnx`.
  [[nodiscard]] Graph network() const {
    const TensorDict dict = detail::plain_weights(narrow_weights());
    Graph graph = session().network;
    for (const detail::Parameter& one : session().state.table.list)
      detail::data_of(graph).constants[detail::to_size(one.value.id())] =
          std::make_shared<const Tensor>(dict.get<float>(one.name));
    return graph;
  }

  /// Returns the network with the codes of `narrow_weights`, whose convolutions and matrix products
  /// compute in integers. Throws unless the precision is `int8` or `int4`.
  [[nodiscard]] Graph quantised_network() const {
    const Precision precision = session().options.precision;
    if (!detail::is_integer(detail::format_for(precision)))
      detail::fail({"Trainer: precision is ", to_string(precision),
                    ", but a quantised network needs int8 or int4."});
    Graph graph = network();
    const TensorDict narrow = narrow_weights();
    detail::QuantisedExport{graph, narrow}.run();
    return graph;
  }

  /// `store` and `load` serve `save_checkpoint` and `load_checkpoint`. The learning rate and the
  /// seed are restored, and another network, loss, optimiser or precision is refused.
  void store(TensorDict& dict) const {
    named([&, this] { detail::store_session(session(), dict); });
  }
  void load(const TensorDict& dict) { detail::load_session(session(), dict); }

 private:
  friend detail::TrainingSession& detail::session_of(const Trainer& trainer);
  using Role = detail::Parameter::Role;

  /// The session, whose enqueued steps may still be under way.
  [[nodiscard]] detail::TrainingSession& unsettled() const {
    if (!session_) detail::fail({"Trainer: it has been moved from."});
    return *session_;
  }

  /// The session, once its enqueued steps are over.
  [[nodiscard]] detail::TrainingSession& session() const {
    detail::naming(name(), [&] { session_->settle(); });
    return *session_;
  }

  [[nodiscard]] const std::string& name() const {
    return detail::data_of(unsettled().network).name;
  }

  template <class Body>
  auto named(const Body& body) const -> decltype(body()) {
    return detail::naming(detail::data_of(session().network).name, body);
  }

  std::unique_ptr<detail::TrainingSession> session_;
};

namespace detail {

inline TrainingSession& session_of(const Trainer& trainer) { return trainer.session(); }

}  // namespace detail

}  // namespace sennit
