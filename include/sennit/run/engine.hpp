#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/core/naming.hpp>
#include <sennit/core/seconds.hpp>
#include <sennit/plan/planner.hpp>
#include <sennit/run/input_list.hpp>
#include <sennit/run/model_base.hpp>
#include <sennit/run/plan_set.hpp>
#include <sennit/run/profile.hpp>
#include <sennit/run/steps.hpp>

namespace sennit::detail {

/// A model's graph, planner and plans. The model's copies share it, on any number of threads.
class Engine {
  /// The memory that one run needs beside its plan. All plans share it, so that a new shape finds
  /// its arena in the caches.
  struct RunMemory {
    Buffer arena;
    std::vector<InputView> inputs;
  };

 public:
  GraphData graph;  ///< The planner has taken its constants.
  const ModelOptions options;
  const RunSteps executor;  ///< Empty for a model on a GPU.
  const bool is_serial;
  ModelFacts facts{{}, graph.outputs, graph.metadata};

  /// A run that is ready for its first step. It keeps its plan, even if the engine drops that.
  class Lease {
   public:
    Lease(Engine& engine, const Inputs& given, Outputs& outputs) : Lease(engine) {
      require_apart(tensors_of(given), outputs);
      std::vector<InputView>& inputs = memory_->inputs;
      view_inputs(engine.graph.inputs, tensors_of(given), inputs);
      plan_ = engine.plan_for(inputs);
      execution_ = engine.take_execution(*plan_);
      execution_->bind(inputs);
      auto& [tensors, ports] = data_of(outputs);
      if (ports != engine.output_ports_) ports = engine.output_ports_;
      tensors.resize(execution_->outputs().size());
      for (std::size_t i = 0; i < tensors.size(); ++i)
        tensors[i].reset(execution_->outputs()[i].type, execution_->outputs()[i].shape);
      execution_->begin(
          memory_->arena.hold(execution_->arena_bytes()),
          [&](std::size_t i) { return inputs[i].values; },
          [&all = tensors](std::size_t i) { return all[i].bytes().data(); });
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const std::scoped_lock lock{engine_.mutex_};
      engine_.idle_memories_.push_back(std::move(memory_));
      if (execution_) plan_->idle.push_back(std::move(execution_));
    }

    [[nodiscard]] Execution& execution() const { return *execution_; }

   private:
    /// Once this constructor has run, the destructor does too, whatever the other one throws.
    explicit Lease(Engine& engine) : engine_(engine), memory_(engine.take_memory()) {}

    Engine& engine_;
    std::unique_ptr<RunMemory> memory_;
    std::shared_ptr<CachedPlan> plan_;
    std::unique_ptr<Execution> execution_;
  };

  template <class Build>
  Engine(Build build, const Library& library, GraphData&& data, ModelOptions&& given,
         const Target& target, RunSteps run_steps)
      : graph(std::move(data)),
        options(std::move(given)),
        executor(std::move(run_steps)),
        is_serial(target.is_serial),
        reuses_plans_(options.passes.reuse_plans && !target.backend),
        output_ports_(std::make_shared<const std::vector<Port>>(graph.outputs)) {
    naming(graph.name, [&] {
      if (options.max_plans < 1)
        fail({"max_plans is ", options.max_plans, ", but must be at least 1."});
      if (options.precision != Precision::float32 &&
          (options.precision != Precision::bfloat16 || target.backend))
        fail(ErrorCode::unsupported, {"precision is ", to_string(options.precision),
                                      ", but a model runs in fp32, or on the CPU in bf16."});
      require_distinct(graph.inputs);
      for (const GraphInput& input : graph.inputs) facts.inputs.push_back(input.port);
      if (graph.outputs.empty()) fail({"the graph has no output."});
      planner_ = make_planner(build, library, graph, options, target);
    });
  }

  [[nodiscard]] PlanStatistics statistics() {
    const std::scoped_lock lock{mutex_};
    return {plans_made_, plans_.size(), planning_time_.count()};
  }

  /// Returns `use(planner)`, during which no other thread plans.
  template <class Use>
  auto with_planner(const Use& use) {
    const std::scoped_lock planning{planning_};
    return use(*planner_);
  }

  /// Makes a plan that the caller keeps.
  Plan make_plan(PlanRequest request) {
    const std::scoped_lock planning{planning_};
    return timed_plan(std::move(request));
  }

 private:
  static void require_apart(std::span<const TensorRef> inputs, const Outputs& outputs) {
    for (const TensorRef& input : inputs) {
      for (const Tensor& output : outputs) {
        if (!share_memory(input.bytes(), output.bytes())) continue;
        fail(
            {"an input is one of the outputs that the run would overwrite; take turns between two "
             "Outputs."});
      }
    }
  }

  Plan timed_plan(PlanRequest request) {
    if (!reuses_plans_) request.varying.clear();
    const Stopwatch elapsed;
    Plan plan = planner_->plan(request);
    const std::scoped_lock lock{mutex_};
    ++plans_made_;
    planning_time_ += elapsed();
    return plan;
  }

  std::shared_ptr<CachedPlan> find(std::span<const InputView> inputs) {
    const std::scoped_lock lock{mutex_};
    return plans_.find(inputs);
  }

  std::shared_ptr<CachedPlan> plan_for(std::span<const InputView> inputs) {
    if (auto cached = find(inputs)) return cached;
    // Planning has a mutex of its own, so runs whose plans are cached are not held up.
    const std::scoped_lock planning{planning_};
    if (auto cached = find(inputs)) return cached;
    // Shapes that are refused must not count as seen.
    VaryingExtents varying = varying_;
    varying.note(inputs);
    Plan plan = timed_plan({inputs, varying.flags()});
    varying_ = std::move(varying);
    const std::scoped_lock lock{mutex_};
    return plans_.add(std::move(plan), options.max_plans);
  }

  std::unique_ptr<RunMemory> take_memory() {
    const std::scoped_lock lock{mutex_};
    if (idle_memories_.empty()) {
      idle_memories_.reserve(++memory_count_);  // so that giving it back cannot fail
      return std::make_unique<RunMemory>();
    }
    std::unique_ptr<RunMemory> memory = std::move(idle_memories_.back());
    idle_memories_.pop_back();
    return memory;
  }

  std::unique_ptr<Execution> take_execution(CachedPlan& cached) {
    {
      const std::scoped_lock lock{mutex_};
      if (!cached.idle.empty()) {
        std::unique_ptr<Execution> execution = std::move(cached.idle.back());
        cached.idle.pop_back();
        return execution;
      }
      cached.idle.reserve(++cached.executions);
    }
    return std::make_unique<Execution>(cached.plan);
  }

  bool reuses_plans_;
  std::shared_ptr<const std::vector<Port>> output_ports_;
  std::mutex planning_;  ///< Guards `planner_` and `varying_`.
  std::unique_ptr<Planner> planner_;
  VaryingExtents varying_;
  std::mutex mutex_;  ///< Guards the members that follow.
  PlanSet plans_;
  std::vector<std::unique_ptr<RunMemory>> idle_memories_;
  std::size_t memory_count_ = 0;
  int64_t plans_made_ = 0;
  Seconds planning_time_{};
};

}  // namespace sennit::detail
