#pragma once

// The inside of a `Trainer`, the same on every device.

#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <sennit/exec/model_io.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/train/flat_state.hpp>
#include <sennit/train/losses.hpp>
#include <sennit/train/plans.hpp>
#include <sennit/train/progress.hpp>

namespace sennit::detail {

/// An optimiser, as far as the trainer needs it besides its pass.
struct OptimiserFacts {
  std::string name;
  int states;
  float learning_rate;
  OptimiserSettings settings;
};

class TrainingSession {
 public:
  using Role = Parameter::Role;

  const std::unique_ptr<TrainingDevice> device;
  const TrainOptions options;
  const OptimiserFacts optimiser;
  TrainingProgress progress;
  FlatState state;
  const Graph network;  ///< With no values for the parameters.
  int64_t pending = 0;  ///< Batches in the gradients.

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
        state(Access::data(graph), options, optimiser.states, *device),
        network(without_weights(std::move(graph))),
        objective_(with_loss(network, loss)),
        training_(build, objective_, state.table, options, *device, true),
        evaluating_(build, objective_, state.table, options, *device, false),
        predicting_(build, network, state.table, options, *device, false),
        ports_(std::make_shared<const std::vector<Port>>(predicting_.outputs())) {}

  [[nodiscard]] const std::vector<GraphInput>& inputs() const { return training_.visible().inputs; }
  [[nodiscard]] const Graph& objective() const { return objective_; }
  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_; }

  /// Gives the loss. `profile` may be null.
  float differentiate(const Inputs& inputs, float* gradients, Profile* profile) {
    float loss = 0;
    run(
        training_, inputs,
        [&](const CompiledPlan& /*plan*/, std::size_t i) {
          return reinterpret_cast<std::byte*>(i == 0 ? &loss
                                                     : gradients + state.table.list[i - 1].offset);
        },
        profile);
    return loss;
  }

  float accumulate(const Inputs& inputs) {
    float* gradients = pending == 0 ? state.gradients() : state.more_gradients();
    const float loss = differentiate(inputs, gradients, nullptr);
    if (pending > 0) device->scale(gradients, 1, true, state.gradients(), state.changing);
    losses_ = (pending++ > 0 ? losses_ : 0) + static_cast<double>(loss);
    ++progress.batches;
    return loss;
  }

  /// What makes the buffer's gradients the mean over the batches.
  [[nodiscard]] float gradient_factor() const {
    if (pending == 0) fail({"there is no gradient; call accumulate first."});
    return 1 / (progress.loss_scale * static_cast<float>(pending));
  }

  UpdateReport update() {
    float factor = gradient_factor();
    const auto batches = static_cast<float>(std::exchange(pending, 0));
    const float* statistics = state.gradients() + state.trained;
    const int64_t count = state.changing - state.trained;
    UpdateReport report{
        static_cast<float>(losses_) / batches,
        static_cast<float>(std::sqrt(device->sum_of_squares(state.gradients(), state.trained))) *
            factor};
    report.skipped =
        !is_finite(report.loss) || !is_finite(report.gradient_norm) ||
        (count > 0 && !is_finite(static_cast<float>(device->sum_of_squares(statistics, count))));
    progress.note_update(report.skipped);
    if (report.skipped) return report;
    if (options.clip_norm > 0 && report.gradient_norm > options.clip_norm)
      factor *= options.clip_norm / report.gradient_norm;
    device->update({{progress.learning_rate, progress.updates},
                    factor,
                    state.trained,
                    state.weights(),
                    state.gradients(),
                    state.state(0)});
    if (count > 0)
      device->scale(statistics, 1 / batches, false, state.weights() + state.trained, count);
    return report;
  }

  float evaluate(const Inputs& inputs) {
    Tensor loss;
    run(evaluating_, inputs, [&](const CompiledPlan& plan, std::size_t /*output*/) {
      return shaped(loss, plan.outputs[0]);
    });
    if (loss.size() != 1) fail({"the loss has shape ", {loss.shape()}, ", but must be one value."});
    return loss.values()[0];
  }

  Outputs predict(const Inputs& inputs) {
    Outputs outputs;
    auto& data = Access::data(outputs);
    data.ports = ports_;
    data.tensors.resize(ports_->size());
    const CompiledPlan& used =
        run(predicting_, inputs, [&](const CompiledPlan& plan, std::size_t i) {
          return shaped(data.tensors[i], plan.outputs[i]);
        });
    for (std::size_t i = 0; i < data.tensors.size(); ++i)
      shaped(data.tensors[i], used.outputs[i]);  // an empty one has no address
    return outputs;
  }

 private:
  static TrainOptions checked(TrainOptions options) {
    if (to_string(options.precision) == "unknown")
      fail({"precision is ", static_cast<int>(options.precision),
            ", but must be a value of sennit::Precision."});
    require_positive("TrainOptions", "clip_norm", options.clip_norm, true);
    require_in_range({"TrainOptions", "max_plans"}, options.max_plans, 1);
    require_valid("TrainOptions", options.memory_reuse);
    const LossScaling scaling = options.loss_scaling.value_or(LossScaling{});
    require_positive("LossScaling", "initial", scaling.initial);
    require_in_range({"LossScaling", "interval"}, scaling.interval, 1);
    return options;
  }

  [[nodiscard]] Graph without_weights(Graph graph) const {
    for (const Parameter& one : state.table.list)
      Access::data(graph).constants[to_size(one.value.id())] = nullptr;
    return graph;
  }

  static Graph with_loss(Graph graph, const Loss& loss) {
    GraphData& data = Access::data(graph);
    if (data.outputs.empty()) fail({"the graph has no output."});
    if (!loss) fail({"there is no loss."});
    const std::size_t parameters = data.parameters.size();
    data.outputs.clear();
    const std::vector<Value> outputs = std::exchange(data.body.results, {});
    graph.output(loss(graph, outputs), "loss");
    if (data.parameters.size() != parameters || data.outputs.size() != 1)
      fail({"the loss adds a parameter or an output, but those belong in the network."});
    return graph;
  }

  static std::byte* shaped(Tensor& tensor, const TensorType& like) {
    tensor.reset(like.type, like.shape);
    return tensor.bytes().data();
  }

  /// `output_at(plan, index)` gives an output's place.
  template <class OutputAt>
  const CompiledPlan& run(TrainingPlans& plans, const Inputs& given, const OutputAt& output_at,
                          Profile* profile = nullptr) {
    const InputList inputs{plans.visible(), Access::data(given)};
    Execution& execution = plans.execution_for(inputs);
    const CompiledPlan& plan = execution.plan();
    if (plan.arena_bytes > std::ssize(arena_)) {
      arena_ = AlignedVector<std::byte>{};  // first, so that the two never add up
      arena_.resize(to_size(plan.arena_bytes));
    }
    arena_bytes_ = std::max(arena_bytes_, plan.arena_bytes + plan.device_arena_bytes);
    state.round();
    const std::uint64_t key = progress.key();
    execution.set_arena(arena_.data());
    execution.bind_addresses(
        [&](std::size_t i) {
          if (i < inputs.size()) return inputs[i].bytes().data();
          if (i == inputs.size()) return reinterpret_cast<const std::byte*>(&key);
          return reinterpret_cast<const std::byte*>(
              i == inputs.size() + 1 ? &progress.loss_scale
                                     : state.visible(state.table.list[i - inputs.size() - 2]));
        },
        [&](std::size_t i) { return output_at(plan, i); });
    std::optional<Recorder> recorder;
    if (profile != nullptr) recorder.emplace(plan, *profile);
    device->run(execution, recorder ? &*recorder : nullptr);
    return plan;
  }

  Graph objective_;
  TrainingPlans training_;
  TrainingPlans evaluating_;
  TrainingPlans predicting_;
  std::shared_ptr<const std::vector<Port>> ports_;
  AlignedVector<std::byte> arena_;
  int64_t arena_bytes_ = 0;
  double losses_ = 0;  ///< Of the pending batches.
};

}  // namespace sennit::detail
