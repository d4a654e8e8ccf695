#pragma once

// Runs a graph in segments; see plan/segment.hpp.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <sennit/run/engine.hpp>
#include <sennit/run/recorder.hpp>

namespace sennit::detail {

struct SegmentedRunOptions {
  const RunSteps& executor;
  const std::atomic<bool>* stop_flag;
  Profile* profile = nullptr;
};

class SegmentedRun {
 public:
  SegmentedRun(Engine& engine, Context& context, const SegmentedRunOptions& options)
      : engine_(engine),
        graph_(engine.graph),
        context_(context),
        options_(options),
        memory_(engine),
        values_(memory_->values) {
    values_.resize(graph_.constants.size() + max_awaited);
    is_set_.resize(values_.size());
    if (options.profile != nullptr) profiles_.emplace(*options.profile);
  }
  SegmentedRun(const SegmentedRun&) = delete;
  SegmentedRun& operator=(const SegmentedRun&) = delete;
  ~SegmentedRun() {
    for (const std::size_t index : ever_set_) values_[index] = {};
    memory_->results.clear();
  }

  void run(std::span<const TensorRef> inputs, Outputs& outputs) {
    require_apart(inputs, outputs);
    plans_ = &engine_.segment_plans(take_inputs(inputs));
    std::vector<RunValue> results;
    run_body(graph_.body, results);
    give_outputs(results, engine_.prepare(outputs));
  }

 private:
  class Call final : public HostCall {
   public:
    Call(SegmentedRun& run, const GraphNode& called) : HostCall(called), run_(run) {}

    RunTensor allocate(DataType type, std::span<const int64_t> shape) override {
      return run_.memory_->pool.allocate(type, shape);
    }
    void run_body(std::size_t body, std::vector<RunValue>& values) override {
      run_.run_body(node.branches[body], values);
    }
    std::vector<std::optional<TensorType>> result_types(std::vector<RunValue> arguments) override {
      return run_.result_types(node.branches[0], arguments);
    }

   private:
    SegmentedRun& run_;
  };

  RunValue& at(Value value) { return values_[to_size(value.id())]; }

  void set(std::size_t index, RunValue value) {
    if (!is_set_[index]) ever_set_.push_back(index);
    is_set_[index] = true;
    values_[index] = std::move(value);
  }
  void set(Value value, RunValue to) { set(to_size(value.id()), std::move(to)); }

  const GraphInput& port_for(const TensorRef& tensor, std::size_t position) const {
    if (tensor.name().empty()) {
      if (position < graph_.inputs.size()) return graph_.inputs[position];
      fail({"input ", position, " has no name, but the model takes only ", graph_.inputs.size(),
            ": ", names_of(graph_.inputs), "."});
    }
    for (const GraphInput& constant : graph_.defaults) {
      if (constant.port.name == tensor.name()) return constant;
    }
    return graph_.inputs[index_of_input(graph_.inputs, tensor.name())];
  }

  /// Gives the inputs their values, and returns the constants that are replaced.
  std::vector<Value> take_inputs(std::span<const TensorRef> given) {
    for (std::size_t i = 0; i < given.size(); ++i) {
      const GraphInput& input = port_for(given[i], i);
      require_fits(input, given[i].type(), given[i].shape());
      if (!input.value) continue;
      const RunTensor tensor{given[i].type(), Dims{given[i].shape()}, given[i].bytes().data()};
      if (!input.port.is_sequence) {
        if (at(input.value).tensor) fail({"the input \"", input.port.name, "\" is given twice."});
        set(input.value, {tensor});
        continue;
      }
      if (!at(input.value).sequence) set(input.value, {{}, std::make_shared<RunSequence>()});
      at(input.value).sequence->push_back(tensor);
    }
    for (const GraphInput& input : graph_.inputs) {
      if (at(input.value).is_present() || input.port.is_optional) continue;
      if (!input.port.is_sequence) fail({"the input \"", input.port.name, "\" is missing."});
      set(input.value, {{}, std::make_shared<RunSequence>()});
    }
    std::vector<Value> replaced;
    for (const GraphInput& constant : graph_.defaults) {
      if (constant.value && at(constant.value).tensor) replaced.push_back(constant.value);
    }
    return replaced;
  }

  void give_outputs(const std::vector<RunValue>& results, OutputData& data) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto copy = [&](const RunTensor& from, Tensor& to) {
        require_declared_type(graph_.outputs[i], from.type);
        to.reset(from.type, from.shape);
        copy_bytes({from.values, to.bytes().size()}, to.bytes().data());
      };
      if (const std::optional<RunTensor>& tensor = results[i].tensor) {
        copy(*tensor, data.tensors[i]);
        continue;
      }
      data.tensors[i] = {};
      data.lists.resize(results.size());
      std::vector<Tensor>& list = data.lists[i].emplace();
      if (!results[i].sequence) continue;
      for (const RunTensor& one : *results[i].sequence) copy(one, list.emplace_back());
    }
  }

  void set_arguments(const GraphBody& body, std::vector<RunValue>& arguments) {
    if (arguments.size() != body.arguments.size())
      fail({"its body takes ", body.arguments.size(), " inputs, but must take ", arguments.size(),
            "."});
    for (std::size_t i = 0; i < arguments.size(); ++i)
      set(body.arguments[i], std::move(arguments[i]));
    arguments.clear();
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as bodies are nested
  void run_body(const GraphBody& body, std::vector<RunValue>& values) {
    if (options_.stop_flag != nullptr && options_.stop_flag->load(std::memory_order_relaxed))
      fail(ErrorCode::stopped, {"the run was stopped by its caller."});
    set_arguments(body, values);
    for (SegmentStart start{&body, 0};;) {
      const bool host_is_next = run_segment(start);
      if (!host_is_next && start.node == body.nodes.size()) break;
      if (!host_is_next) continue;
      blaming(&body.nodes[start.node], [&, this] { run_on_host(body, start.node); });
      ++start.node;
    }
    for (const Value result : body.results) {
      if (!result) fail({"a result has no value."});
      values.push_back(at(result));
    }
    // A sequence that is the caller's alone can grow in place on the next trip.
    for (const Value result : body.results) {
      if (engine_.liveness().ends_before(result, body, body.nodes.size() + 1)) at(result) = {};
    }
  }

  /// Runs one segment, and moves `start` past it. Returns whether the host must run the next node.
  bool run_segment(SegmentStart& start) {
    const double begun = options_.profile != nullptr ? elapsed_().count() : 0;
    std::vector<InputView>& inputs = memory_->inputs;
    const BorrowedExecution borrowed = engine_.segment_for(*plans_, start, values_, inputs);
    Execution& execution = *borrowed;
    const SegmentEdges& edges = execution.plan().edges;
    std::vector<RunValue>& results = memory_->results;
    results.clear();
    if (!edges.outputs.empty()) {
      execution.bind(inputs);
      for (const auto& [type, shape] : execution.outputs())
        results.push_back({memory_->pool.allocate(type, shape)});
      execution.begin(
          memory_->arena.hold(execution.arena_bytes()),
          [&](std::size_t i) { return inputs[i].values; },
          [&](std::size_t i) { return results[i].as_tensor("a result").owner->data(); });
      run_steps(execution, begun);
    }
    for (const std::size_t index : edges.last_reads) values_[index] = {};
    for (std::size_t i = 0; i < results.size(); ++i) set(edges.outputs[i], std::move(results[i]));
    start = edges.next;
    return edges.host_is_next;
  }

  void run_steps(Execution& execution, double begun) {
    if (!profiles_) return execute(ThisBuild{}, context_, {execution, nullptr}, options_.executor);
    Profile part;
    Recorder recorder{execution, part};
    const double start = elapsed_().count();
    part.planning_seconds = start - begun;
    execute(ThisBuild{}, context_, {execution, &recorder}, options_.executor);
    profiles_->add(execution.plan().claim, part, start);
  }

  void run_on_host(const GraphBody& body, std::size_t index) {
    const GraphNode& node = body.nodes[index];
    Call call{*this, node};
    for (const Value input : node.inputs) call.inputs.push_back(input ? at(input) : RunValue{});
    // Values are let go early, so that a sequence with no other owner can grow in place.
    const Liveness::LastReads* last = engine_.liveness().last_reads(node);
    for (const Value input : last != nullptr ? last->inputs : node.inputs) {
      if (last != nullptr || (input && engine_.liveness().ends_before(input, body, index + 1)))
        at(input) = {};
    }
    engine_.operators().find(node.op)->second.schema->run(call);
    if (last != nullptr) {
      for (const Value value : last->by_bodies) at(value) = {};
    }
    if (call.outputs.size() < node.outputs.size())
      fail({"it has ", node.outputs.size(), " outputs, but gives ", call.outputs.size(), "."});
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (engine_.liveness().is_needed(node.outputs[i]))
        set(node.outputs[i], std::move(call.outputs[i]));
    }
  }

  std::vector<std::optional<TensorType>> result_types(const GraphBody& body,
                                                      std::vector<RunValue>& arguments) {
    set_arguments(body, arguments);
    std::vector<std::optional<TensorType>> types(body.results.size());
    try {
      const BorrowedExecution borrowed =
          engine_.segment_for(*plans_, {&body, 0}, values_, memory_->inputs);
      Execution& execution = *borrowed;
      execution.bind(memory_->inputs);
      const std::vector<std::size_t>& given = execution.plan().edges.outputs;
      for (std::size_t i = 0; i < types.size() && body.results[i]; ++i) {
        const auto found = std::find(given.rbegin(), given.rend(), to_size(body.results[i].id()));
        if (found != given.rend()) {
          types[i] = execution.outputs()[to_size(given.rend() - found - 1)];
        } else if (const std::optional<RunTensor>& tensor = at(body.results[i]).tensor) {
          types[i] = {tensor->type, Shape(tensor->shape.begin(), tensor->shape.end())};
        }
      }
    } catch (const Error&) {
      // A body that never runs need not suit its arguments.
    }
    return types;
  }

  Engine& engine_;
  const GraphData& graph_;
  Context& context_;
  const SegmentedRunOptions& options_;
  Engine::BorrowedMemory memory_;
  std::vector<RunValue>& values_;
  std::vector<bool> is_set_;
  std::vector<std::size_t> ever_set_;  ///< The values that must be cleared after the run.
  Engine::SegmentPlans* plans_ = nullptr;
  std::optional<SegmentProfiles> profiles_;
  Stopwatch elapsed_;
};

inline void run_in_segments(Engine& engine, Context& context, std::span<const TensorRef> inputs,
                            Outputs& outputs, const SegmentedRunOptions& options) {
  SegmentedRun{engine, context, options}.run(inputs, outputs);
}

}  // namespace sennit::detail
