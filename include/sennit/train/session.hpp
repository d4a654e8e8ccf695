#pragma once

// The inside of a `Trainer`, the same on every device.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/run/model_io.hpp>
#include <sennit/run/recorder.hpp>
#include <sennit/train/clipping.hpp>
#include <sennit/train/flat_state.hpp>
#include <sennit/train/graph_hash.hpp>
#include <sennit/train/loss_terms.hpp>
#include <sennit/train/losses.hpp>
#include <sennit/train/plans.hpp>
#include <sennit/train/progress.hpp>

namespace sennit::detail {

/// What the trainer needs to know of an optimiser, apart from its update rule.
struct OptimiserFacts {
  std::string name;
  int states;
  float learning_rate;
  OptimiserSettings settings;
  bool has_bounded_rule = false;  ///< The result of `detail::has_bounded_rule`.
};

class TrainingSession {
 public:
  using Role = Parameter::Role;

  const std::unique_ptr<TrainingDevice> device;
  const TrainOptions options;
  const OptimiserFacts optimiser;
  TrainingProgress progress;
  FlatState state;
  /// A hash of the constant parameters as the graph first had them, whatever has been set since.
  /// Empty if there are none.
  const std::string constants_hash;
  const Graph network;  ///< The network, without its parameters' values.
  int64_t pending = 0;  ///< The batches accumulated since the last update.
  /// The reports of finished enqueued steps, until they are collected.
  std::vector<UpdateReport> reports;

  /// `graph` has been through `without_training_mode` and `resolve_merged_tensors`.
  template <class Build>
  TrainingSession(Build build, std::unique_ptr<TrainingDevice> where, Graph graph, const Loss& loss,
                  OptimiserFacts facts, TrainOptions given)
      : device(std::move(where)),
        options(checked(std::move(given))),
        optimiser(std::move(facts)),
        progress{options.seed, optimiser.learning_rate,
                 options.precision == Precision::float16
                     ? options.loss_scaling.value_or(LossScaling{})
                     : options.loss_scaling},
        state(data_of(graph), options, optimiser.states, *device),
        constants_hash(hash_of_constants(data_of(graph))),
        network(without_weights(std::move(graph))),
        objective_(with_loss(network, loss)),
        training_(build, objective_, state.table, options, *device, true),
        evaluating_(build, objective_, state.table, options, *device, false),
        predicting_(build, network, state.table, options, *device, false),
        ports_(std::make_shared<const std::vector<Port>>(predicting_.outputs())),
        make_plans_([this, build](Graph whole, StepQueue* queue, bool trains) {
          return std::make_unique<TrainingPlans>(build, std::move(whole), state.table, options,
                                                 *device, trains, queue);
        }) {
    // As in PyTorch, weight decay leaves alone what the loss does not depend on, such as a second
    // head.
    std::set<std::int32_t> needed;
    add_needed_values(data_of(objective_).body, needed);
    state.select_for_updates([&](Value value) { return needed.contains(value.id()); });
  }

  [[nodiscard]] const std::vector<GraphInput>& inputs() const { return training_.visible(); }
  [[nodiscard]] const Graph& objective() const { return objective_; }
  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_; }

  /// Runs one batch forward and backward, writes `gradients`, and returns the loss. `profile` may
  /// be null.
  float differentiate(const Inputs& inputs, float* gradients, Profile* profile) {
    float loss = 0;
    run(
        training_, inputs,
        [&](const Binding& /*plan*/, std::size_t i) {
          return state.training_output(i, &loss, gradients);
        },
        profile);
    return loss;
  }

  /// Like `differentiate`, but also gives the network's outputs.
  float differentiate(const Inputs& inputs, float* gradients, Outputs& outputs) {
    if (!showing_) {
      Graph graph = objective_;
      for (const Value result : data_of(network).body.results) graph.output(result);
      showing_ = make_plans_(std::move(graph), nullptr, /*trains=*/true);
    }
    float loss = 0;
    // The inputs may be the last step's outputs, so those are replaced only afterwards.
    std::vector<Tensor> tensors(ports_->size());
    const Binding& used = run(*showing_, inputs, [&](const Binding& plan, std::size_t i) {
      if (i >= 1 && i <= tensors.size()) return shaped(tensors[i - 1], plan.outputs()[i]);
      return state.training_output(i == 0 ? 0 : i - tensors.size(), &loss, gradients);
    });
    for (std::size_t i = 0; i < tensors.size(); ++i) shaped(tensors[i], used.outputs()[i + 1]);
    data_of(outputs) = {std::move(tensors), ports_, {}};
    return loss;
  }

  /// `outputs` may be null.
  float accumulate(const Inputs& inputs, Outputs* outputs = nullptr) {
    float* gradients = pending == 0 ? state.gradients() : state.more_gradients();
    const float loss = outputs != nullptr ? differentiate(inputs, gradients, *outputs)
                                          : differentiate(inputs, gradients, nullptr);
    if (pending > 0) device->scale(gradients, 1, true, state.gradients(), state.changing);
    losses_ = (pending++ > 0 ? losses_ : 0) + static_cast<double>(loss);
    ++progress.batches;
    return loss;
  }

  /// Returns the factor that turns the accumulated, loss-scaled gradients into their mean over the
  /// batches.
  [[nodiscard]] float gradient_factor() const {
    if (pending == 0) fail({"there is no gradient; call accumulate first."});
    return 1 / (progress.loss_scale * static_cast<float>(pending));
  }

  UpdateReport update() {
    const float factor = gradient_factor();
    const int64_t batches = std::exchange(pending, 0);
    const double norm = std::sqrt(device->sum_of_squares(state.gradients(), state.trained)) *
                        static_cast<double>(factor);
    UpdateOutcome outcome{static_cast<float>(losses_ / static_cast<double>(batches)),
                          static_cast<float>(norm), UpdateFault::none};
    if (!is_finite(outcome.loss)) {
      outcome.fault = UpdateFault::loss;
    } else if (!is_finite_double(norm)) {
      outcome.fault = UpdateFault::gradient;
    } else if (!has_finite_statistics()) {
      outcome.fault = UpdateFault::statistics;
    } else if (!apply_optimiser(factor, norm)) {
      outcome.fault = UpdateFault::results;
    } else {
      state.update_statistics(batches);
    }
    return conclude(outcome);
  }

  /// Takes a whole training step, whose report goes to `reports`. If the device has a queue, this
  /// does not wait for it, and the session does not reflect the step until `settle`.
  void enqueue_step(const Inputs& given) {
    if (pending > 0)
      fail({"enqueue_step takes one batch for an update, but ", pending,
            " others wait; call update first."});
    StepQueue* queue = device->queue();
    if (queue == nullptr || !state.has_one_rule()) {
      accumulate(given);
      reports.push_back(update());
      return;
    }
    if (queue->is_full()) settle();
    if (!queued_) queued_ = make_plans_(objective_, queue, /*trains=*/true);
    Execution& execution = queued_->execution_for(tensors_of(given));
    queue->push(
        {execution, queued_->batch(), state, progress, options.clip_norm, has_bounded_rule()});
    arena_bytes_ = std::max(arena_bytes_, execution.device_arena_bytes());
  }

  /// Waits for the enqueued steps and counts them. Throws what the first to fail would have thrown.
  void settle() {
    if (!queued_ || device->queue()->is_empty()) return;
    const QueueResults results = device->queue()->finish();
    for (const UpdateOutcome& outcome : results.outcomes) {
      ++progress.batches;
      reports.push_back(conclude(outcome));
    }
    if (results.bad_batch.empty()) return;
    fail({"in the enqueued batch ", progress.batches + 1, " of the training, ", results.bad_batch,
          " That step and the ", results.enqueued - std::ssize(results.outcomes) - 1,
          " enqueued after it were not taken."});
  }

  float evaluate(const Inputs& inputs) {
    Tensor loss;
    run(evaluating_, inputs, [&](const Binding& plan, std::size_t /*output*/) {
      return shaped(loss, plan.outputs()[0]);
    });
    if (loss.size() != 1) fail({"the loss has shape ", {loss.shape()}, ", but must be one value."});
    return loss.values()[0];
  }

  /// Adds a batch of so many `items` to `pooled`, which was made from `objective()`.
  void evaluate(const Inputs& inputs, std::size_t items, PooledLoss& pooled) {
    if (!pooling_) {
      Graph graph = objective_;
      data_of(graph).outputs.clear();
      data_of(graph).body.results.clear();
      for (const Value value : pooled.needed()) graph.output(value);
      pooling_ = make_plans_(std::move(graph), nullptr, /*trains=*/false);
    }
    std::vector<Tensor> tensors(pooling_->outputs().size());
    run(*pooling_, inputs,
        [&](const Binding& plan, std::size_t i) { return shaped(tensors[i], plan.outputs()[i]); });
    pooled.add(tensors, items);
  }

  Outputs predict(const Inputs& inputs) {
    Outputs outputs;
    auto& data = data_of(outputs);
    data.ports = ports_;
    data.tensors.resize(ports_->size());
    const Binding& used = run(predicting_, inputs, [&](const Binding& plan, std::size_t i) {
      return shaped(data.tensors[i], plan.outputs()[i]);
    });
    for (std::size_t i = 0; i < data.tensors.size(); ++i)
      shaped(data.tensors[i],
             used.outputs()[i]);  // an empty output was never asked for its address
    return outputs;
  }

 private:
  /// Tests the bits of `value`, so that the test also works under -ffast-math.
  static bool is_finite_double(double value) {
    return (std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ffU) != 0x7ffU;
  }

  /// Counts an update, and gives up after too many that were skipped.
  UpdateReport conclude(const UpdateOutcome& outcome) {
    const bool skipped = outcome.fault != UpdateFault::none;
    progress.note_update(skipped);
    if (progress.skipped_in_a_row >= TrainingProgress::max_skipped_in_a_row) {
      fail({progress.skipped_in_a_row, " updates in a row were skipped, because ",
            subject_of(outcome.fault),
            " no longer finite. Check the data for NaN and infinities, or go back to a checkpoint "
            "with a lower learning rate or with clip_norm."});
    }
    return {outcome.loss, outcome.gradient_norm, skipped};
  }

  static const char* subject_of(UpdateFault fault) {
    switch (fault) {
      case UpdateFault::loss: return "the loss is";
      case UpdateFault::gradient: return "the gradient is";
      case UpdateFault::statistics: return "the batch norms' statistics are";
      default: return "the optimiser's results are";
    }
  }

  [[nodiscard]] bool has_bounded_rule() const {
    return optimiser.has_bounded_rule && progress.learning_rate <= moderate_rate;
  }

  [[nodiscard]] bool has_finite_statistics() const {
    const int64_t count = state.changing - state.trained;
    return count == 0 ||
           is_finite_double(device->sum_of_squares(state.gradients() + state.trained, count));
  }

  /// Clips the gradient, which is the buffer's times `factor` and has this norm, and updates the
  /// weights. Returns false, and changes none, if a result would not be finite.
  bool apply_optimiser(float factor, double norm) {
    const Clipping clipping = Clipping::of(factor, norm, options.clip_norm);
    if (clipping.first != 1)
      device->scale(state.gradients(), clipping.first, false, state.gradients(), state.trained);
    return state.update({progress.learning_rate, progress.updates + 1}, clipping.second,
                        has_bounded_rule() && clipping.is_moderate);
  }

  /// Adds the ids of the values to which the body's results pass a gradient.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
  static void add_needed_values(const GraphBody& body, std::set<std::int32_t>& needed) {
    for (const Value result : body.results) needed.insert(result.id());
    const auto is_needed = [&](Value value) { return value && needed.contains(value.id()); };
    for (std::size_t i = body.nodes.size(); i-- > 0;) {
      const GraphNode& node = body.nodes[i];
      if (std::ranges::none_of(node.outputs, is_needed) || node.op == "sennit.StopGradient")
        continue;
      for (const GraphBody& branch : node.branches) add_needed_values(branch, needed);
      for (const Value input : node.inputs) needed.insert(input.id());
    }
  }

  static TrainOptions checked(TrainOptions options) {
    if (to_string(options.precision) == "unknown")
      fail({"precision is ", static_cast<int>(options.precision),
            ", but must be a value of sennit::Precision."});
    if (options.precision == Precision::tf32)
      fail(ErrorCode::unsupported, {"precision is tf32, but only a cuda::Model takes that."});
    require_positive("TrainOptions", "clip_norm", options.clip_norm, true);
    require_in_range({"TrainOptions", "max_plans"}, options.max_plans, 1);
    require_valid("TrainOptions", options.memory_reuse);
    const LossScaling scaling = options.loss_scaling.value_or(LossScaling{});
    require_positive("LossScaling", "initial", scaling.initial);
    require_in_range({"LossScaling", "interval"}, scaling.interval, 1);
    return options;
  }

  [[nodiscard]] std::string hash_of_constants(const GraphData& graph) const {
    std::optional<Digest> digest;
    for (const Parameter& one : state.table.list) {
      if (!one.stays_constant()) continue;
      if (!digest) digest.emplace();
      add_to_digest(digest->add(one.name), *graph.constants[to_size(one.value.id())]);
    }
    return digest ? hex_digits(digest->value) : "";
  }

  [[nodiscard]] Graph without_weights(Graph graph) const {
    for (const Parameter& one : state.table.list)
      data_of(graph).constants[to_size(one.value.id())] = nullptr;
    return graph;
  }

  static Graph with_loss(Graph graph, const Loss& loss) {
    GraphData& data = data_of(graph);
    if (data.outputs.empty()) fail({"the graph has no output."});
    if (!loss) fail({"there is no loss."});
    const std::size_t parameters = data.parameters.size();
    const std::vector<Value> outputs = data.body.results;
    const Value result = loss(graph, outputs);
    if (data.parameters.size() != parameters || data.outputs.size() != outputs.size())
      fail({"the loss adds a parameter or an output, but those belong in the network."});
    data.outputs.clear();
    data.body.results.clear();
    graph.output(result, "loss");
    return graph;
  }

  static std::byte* shaped(Tensor& tensor, const TensorType& like) {
    tensor.reset(like.type, like.shape);
    return tensor.bytes().data();
  }

  /// Runs the plan that fits `given`, and returns it. `output_at(plan, index)` gives an output's
  /// address.
  template <class OutputAt>
  const Binding& run(TrainingPlans& plans, const Inputs& given, const OutputAt& output_at,
                     Profile* profile = nullptr) {
    std::vector<TensorRef> fetched;
    if (!device->is_host()) fetched = device->on_host(tensors_of(given));
    Execution& execution = plans.execution_for(device->is_host() ? tensors_of(given) : fetched);
    const std::span<const InputView> inputs = plans.batch();
    arena_bytes_ = std::max(arena_bytes_, execution.arena_bytes() + execution.device_arena_bytes());
    state.round();
    const std::uint64_t key = progress.key();
    execution.begin(
        arena_.hold(execution.arena_bytes()),
        [&](std::size_t i) {
          if (i < inputs.size()) return inputs[i].values;
          return state.added_input(i - inputs.size(), &key, &progress.loss_scale);
        },
        [&](std::size_t i) { return output_at(execution, i); });
    std::optional<Recorder> recorder;
    if (profile != nullptr) recorder.emplace(execution, *profile);
    device->run(execution, recorder ? &*recorder : nullptr);
    return execution;
  }

  Graph objective_;
  TrainingPlans training_;
  TrainingPlans evaluating_;
  TrainingPlans predicting_;
  std::shared_ptr<const std::vector<Port>> ports_;
  std::function<std::unique_ptr<TrainingPlans>(Graph graph, StepQueue* queue, bool trains)>
      make_plans_;
  /// The plans that also give the network's outputs. Null until a step asks for those.
  std::unique_ptr<TrainingPlans> showing_;
  /// The plans that give the terms of the loss. Null until a data set is evaluated.
  std::unique_ptr<TrainingPlans> pooling_;
  std::unique_ptr<TrainingPlans> queued_;  ///< Null until a step is enqueued.
  Buffer arena_;
  int64_t arena_bytes_ = 0;
  double losses_ = 0;  ///< The sum of the pending batches' losses.
};

}  // namespace sennit::detail
