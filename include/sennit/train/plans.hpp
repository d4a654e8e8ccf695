#pragma once

#include <memory>
#include <span>
#include <vector>

#include <sennit/ops/built_in.hpp>
#include <sennit/plan/planner.hpp>
#include <sennit/run/input_list.hpp>
#include <sennit/run/plan_set.hpp>
#include <sennit/train/cpu_training.hpp>
#include <sennit/train/parameters.hpp>
#include <sennit/train/step_queue.hpp>

namespace sennit::detail {

/// One graph's plans, with its parameters as inputs. Batches come in hundreds of shapes, so a plan
/// holds neither weights nor an arena.
class TrainingPlans {
 public:
  /// The parameters' constants must have been removed from `graph`. If `queue` is given, the plans
  /// are made for its target, and planning never reads the inputs' values.
  template <class Build>
  TrainingPlans(Build build, Graph graph, const ParameterTable& table, const TrainOptions& options,
                TrainingDevice& device, bool trains, StepQueue* queue = nullptr)
      : options_{.operators = options.operators,
                 .max_plans = options.max_plans,
                 .isa = options.isa},
        is_resident_(queue != nullptr) {
    visible_ = data_of(graph).inputs;
    require_distinct(visible_);
    graph.input("sennit.key", DataType::int32, Shape{2});
    graph.input("sennit.scale", DataType::float32, Shape{});
    graph_ = std::move(data_of(graph));
    for (const Parameter& one : table.list)
      graph_.inputs.push_back({{one.name, DataType::float32, one.shape}, one.value});
    const std::size_t trained = table.count(Parameter::Role::trained);
    const WeightFormat format = format_for(options.precision);
    Target target = is_resident_ ? queue->target() : device.target();
    target.rewriter =
        make_rewriter(build,
                      {visible_.size(), trained, table.count(Parameter::Role::statistic) - trained,
                       table.list.size(), trains,
                       device.multiplies_in(format) ? format : WeightFormat::f32, is_resident_},
                      options, target.backend != nullptr);
    planner_ = make_planner(build, library_of(all_operators(build)), graph_, options_, target);
  }

  /// Returns the inputs that a caller gives.
  [[nodiscard]] const std::vector<GraphInput>& visible() const { return visible_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return graph_.outputs; }

  /// Checks a batch, and returns an execution that is bound to its shapes.
  Execution& execution_for(std::span<const TensorRef> batch) {
    view_inputs(visible_, batch, given_);
    inputs_ = given_;
    if (is_resident_) {
      for (InputView& input : inputs_) input.values = nullptr;
    }
    for (std::size_t i = given_.size(); i < graph_.inputs.size(); ++i)
      inputs_.push_back({graph_.inputs[i].port.type.value(), graph_.inputs[i].port.shape.value()});
    CachedPlan* cached = plans_.find(inputs_).get();
    if (cached == nullptr) cached = plans_.add(planner_->plan({inputs_}), options_.max_plans).get();
    cached->sole_execution().bind(inputs_);
    return cached->sole_execution();
  }

  /// Returns the last batch, in the order of the graph's inputs.
  [[nodiscard]] std::span<const InputView> batch() const { return given_; }

 private:
  std::vector<GraphInput> visible_;
  std::vector<InputView> given_;
  std::vector<InputView> inputs_;  ///< The batch, and then the inputs that the trainer adds.
  GraphData graph_;
  ModelOptions options_;
  bool is_resident_;
  std::unique_ptr<Planner> planner_;
  PlanSet plans_;
};

}  // namespace sennit::detail
