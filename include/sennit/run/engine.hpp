#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/core/seconds.hpp>
#include <sennit/plan/planner.hpp>
#include <sennit/run/input_list.hpp>
#include <sennit/run/model_base.hpp>
#include <sennit/run/plan_set.hpp>
#include <sennit/run/profile.hpp>
#include <sennit/run/run_memory.hpp>
#include <sennit/run/steps.hpp>

namespace sennit::detail {

/// A model's graph, planner and plans. The model's copies share it, on any number of threads.
class Engine {
 public:
  GraphData graph;  ///< The planner has taken its constants.
  const ModelOptions options;
  const RunSteps executor;  ///< Empty for a model on a GPU.
  const bool is_serial;
  ModelFacts facts{{}, graph.outputs, graph.metadata};

  /// The plans of all segments, for the runs that replace one set of the graph's constants.
  struct SegmentPlans {
    std::unique_ptr<SegmentMemory> memory;
    std::map<std::pair<const GraphBody*, std::size_t>, PlanSet> by_start{};
  };

  /// One run's use of the engine's memory.
  class BorrowedMemory {
   public:
    explicit BorrowedMemory(Engine& engine) : engine_(engine), memory_(engine.take_memory()) {}
    BorrowedMemory(const BorrowedMemory&) = delete;
    BorrowedMemory& operator=(const BorrowedMemory&) = delete;
    ~BorrowedMemory() {
      const std::scoped_lock lock{engine_.mutex_};
      engine_.idle_memories_.push_back(std::move(memory_));
    }

    RunMemory* operator->() const { return memory_.get(); }

   private:
    Engine& engine_;
    std::unique_ptr<RunMemory> memory_;
  };

  /// A run of the whole graph that is ready for its first step. It keeps its plan, even if the
  /// engine drops that. Throws `NeedsSegments` if no one plan can serve the run.
  class Lease {
   public:
    Lease(Engine& engine, const Inputs& given, Outputs& outputs)
        : memory_(engine),
          execution_(engine.plan_for(given, outputs, memory_->inputs), engine.mutex_) {
      const std::vector<InputView>& inputs = memory_->inputs;
      execution().bind(inputs);
      std::vector<Tensor>& tensors = engine.prepare(outputs).tensors;
      for (std::size_t i = 0; i < tensors.size(); ++i)
        tensors[i].reset(execution().outputs()[i].type, execution().outputs()[i].shape);
      execution().begin(
          memory_->arena.hold(execution().arena_bytes()),
          [&](std::size_t i) { return inputs[i].values; },
          [&](std::size_t i) { return tensors[i].bytes().data(); });
    }

    [[nodiscard]] Execution& execution() const { return *execution_; }

   private:
    BorrowedMemory memory_;
    BorrowedExecution execution_;
  };

  template <class Build>
  Engine(Build build, const Library& library, GraphData&& data, ModelOptions&& given,
         const Target& target, RunSteps run_steps)
      : graph(std::move(data)),
        options(std::move(given)),
        executor(std::move(run_steps)),
        is_serial(target.is_serial),
        reuses_plans_(options.passes.reuse_plans && !target.backend),
        has_segments_(!target.backend && options.stages.empty()),
        output_ports_(std::make_shared<const std::vector<Port>>(graph.outputs)) {
    naming(graph.name, [&] {
      if (options.max_plans < 1)
        fail({"max_plans is ", options.max_plans, ", but must be at least 1."});
      using enum Precision;
      const Precision precision = options.precision;
      if (precision != float32 && precision != bfloat16 &&
          !(target.backend && (precision == float16 || precision == tf32)))
        fail(ErrorCode::unsupported,
             {"precision is ", to_string(precision),
              ", but a model runs in fp32 or bf16, or on a GPU also in f16 or tf32."});
      require_distinct(graph.inputs);
      for (const GraphInput& input : graph.inputs) {
        facts.inputs.push_back(input.port);
        if (input.port.is_sequence || input.port.is_optional) needs_segments_ = has_segments_;
      }
      for (const GraphInput& input : graph.defaults) facts.defaults.push_back(input.port);
      if (graph.outputs.empty()) fail({"the graph has no output."});
      planner_ = make_planner(build, library, graph, options, target);
    });
  }

  [[nodiscard]] PlanStatistics statistics() {
    const std::scoped_lock lock{mutex_};
    return {plans_made_, plans_.size() + segment_plans_kept_, planning_time_.count()};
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
    return plan_graph(std::move(request));
  }

  [[nodiscard]] const Liveness& liveness() const { return planner_->liveness(); }
  [[nodiscard]] const OperatorTable& operators() const { return planner_->operators(); }

  /// Returns whether a run on so many tensors is known to need segments.
  [[nodiscard]] bool needs_segments(std::size_t tensors) const {
    const bool replaces_constants = !graph.defaults.empty() && tensors > graph.inputs.size();
    return needs_segments_.load(std::memory_order_relaxed) || (replaces_constants && has_segments_);
  }

  /// Returns the plans for runs that bring values for these constants.
  SegmentPlans& segment_plans(const std::vector<Value>& replaced) {
    Key key;
    for (const Value value : replaced) key.add(value.id());
    const std::scoped_lock lock{mutex_};
    SegmentPlans& plans = segment_plans_[key.bytes()];
    if (!plans.memory) plans.memory = planner_->make_segment_memory(replaced);
    return plans;
  }

  /// Returns an execution of the segment that starts at `start`, for a run that has these values.
  /// `inputs` gets the segment's inputs.
  BorrowedExecution segment_for(SegmentPlans& plans, const SegmentStart& start,
                                std::span<const RunValue> values, std::vector<InputView>& inputs) {
    const auto serves = [&](CachedPlan& cached) {
      inputs.clear();
      for (const std::size_t index : cached.plan.edges.inputs) {
        const std::optional<RunTensor>& tensor = values[index].tensor;
        if (!tensor) return false;
        inputs.push_back({tensor->type, tensor->shape, tensor->values});
      }
      return cached.plan.key.serves(inputs, cached.values);
    };
    const std::pair place{start.body, start.number()};
    const auto find = [&] {
      const std::scoped_lock lock{mutex_};
      return plans.by_start[place].find_if(serves);
    };
    if (std::shared_ptr<CachedPlan> cached = find()) return {std::move(cached), mutex_};
    const std::scoped_lock planning{planning_};
    std::shared_ptr<CachedPlan> cached = find();
    if (!cached) {
      Plan plan = timed([&] { return planner_->plan_segment({start, values, *plans.memory}); });
      const std::scoped_lock lock{mutex_};
      PlanSet& set = plans.by_start[place];
      if (set.size() < options.max_plans) ++segment_plans_kept_;
      cached = set.add(std::move(plan), options.max_plans);
      serves(*cached);
    }
    return {std::move(cached), mutex_};
  }

  /// Gives `outputs` this model's ports, and a tensor for each.
  OutputData& prepare(Outputs& outputs) const {
    OutputData& data = data_of(outputs);
    if (data.ports != output_ports_) data.ports = output_ports_;
    data.tensors.resize(graph.outputs.size());
    data.lists.clear();
    return data;
  }

 private:
  template <class Make>
  Plan timed(const Make& make) {
    const Stopwatch elapsed;
    Plan plan = make();
    const std::scoped_lock lock{mutex_};
    ++plans_made_;
    planning_time_ += elapsed();
    return plan;
  }

  Plan plan_graph(PlanRequest request) {
    if (!reuses_plans_) request.varying.clear();
    request.may_need_segments = request.may_need_segments && has_segments_;
    try {
      Plan plan = timed([&] { return planner_->plan(request); });
      // Once an input's values need more plans than are kept, segments serve them with fewer.
      if (request.may_need_segments && plan.key.pins_values() &&
          ++plans_for_values_ > options.max_plans)
        needs_segments_ = true;
      return plan;
    } catch (const NeedsSegments&) {
      needs_segments_ = true;
      throw;
    }
  }

  std::shared_ptr<CachedPlan> find(std::span<const InputView> inputs) {
    const std::scoped_lock lock{mutex_};
    return plans_.find(inputs);
  }

  /// Checks a run's tensors, fills `inputs` with views of them, and returns the plan for those.
  std::shared_ptr<CachedPlan> plan_for(const Inputs& given, const Outputs& outputs,
                                       std::vector<InputView>& inputs) {
    require_apart(tensors_of(given), outputs);
    view_inputs(graph.inputs, tensors_of(given), inputs);
    if (auto cached = find(inputs)) return cached;
    // Planning has a mutex of its own, so runs whose plans are cached are not held up.
    const std::scoped_lock planning{planning_};
    if (auto cached = find(inputs)) return cached;
    // Shapes that are refused must not count as seen.
    VaryingExtents varying = varying_;
    varying.note(inputs);
    Plan plan = plan_graph({inputs, varying.flags(), {}, true});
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

  bool reuses_plans_;
  bool has_segments_;  ///< False for a model on a GPU or in stages, which must have one plan.
  std::atomic<bool> needs_segments_{false};
  std::shared_ptr<const std::vector<Port>> output_ports_;
  std::mutex planning_;  ///< Guards the next three members.
  std::unique_ptr<Planner> planner_;
  VaryingExtents varying_;
  int64_t plans_for_values_ = 0;
  std::mutex mutex_;  ///< Guards the members that follow.
  PlanSet plans_;
  std::map<std::string, SegmentPlans> segment_plans_;
  int64_t segment_plans_kept_ = 0;
  std::vector<std::unique_ptr<RunMemory>> idle_memories_;
  std::size_t memory_count_ = 0;
  int64_t plans_made_ = 0;
  Seconds planning_time_{};
};

}  // namespace sennit::detail
