#pragma once

// From a whole graph and its inputs' shapes to one program.

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <sennit/graph/trace.hpp>
#include <sennit/plan/lowering.hpp>

namespace sennit::detail {

class GraphLowering final : Lowering {
 public:
  GraphLowering(const LoweringContext& context, const PlanRequest& request, bool keeps_unused,
                Trace* trace)
      : Lowering(context),
        graph_(context.graph),
        request_(request),
        keeps_unused_(keeps_unused),
        trace_(trace) {}

  Lowered run() {
    if (trace_ != nullptr) {
      tracer_.emplace(*trace_, graph_, [this](Value value) {
        const Slot& slot = program().slots[id_of(value, nullptr, true)];
        return ValueFacts{slot.current(), slot.constant != nullptr};
      });
    }
    for (std::size_t i = 0; i < request_.inputs.size(); ++i) add_graph_input(i);
    add_branch(graph_.body);
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i)
      add_output(graph_.body.results[i], graph_.outputs[i]);
    program().growing.assign(request_.growing.begin(), request_.growing.end());
    if (tracer_ && !result_.key.pins_values()) note_integers();
    return std::move(result_);
  }

 private:
  void add_graph_input(std::size_t index) {
    const GraphInput& input = graph_.inputs[index];
    if (input.port.is_sequence || input.port.is_optional) leave_to_host();
    const std::size_t first = result_.key.extents.size();
    values_.set(input.value, add_input(request_.inputs[index], [&](std::size_t axis) {
                  return !request_.varying.empty() && request_.varying[first + axis];
                }));
    if (tracer_) tracer_->note_input(input);
  }

  void add_output(Value value, const Port& port) {
    // The declared type decides whether a result that was computed in float32 is rounded.
    Id id = id_of(value, nullptr, port.type != DataType::float32);
    if (port.type && is_half(*port.type) && program().slots[id].type == DataType::float32)
      id = values_.converted(id, *port.type, nullptr);
    require_declared_type(port, program().slots[id].type);
    program().outputs.push_back(id);
    if (tracer_) tracer_->note_output(value);
  }

  void fetch(Value value) override { add_constant(value); }

  /// Returns whether a node that no output depends on is one that cannot make the plan fail for
  /// being unsupported.
  [[nodiscard]] bool can_lower_unused(const GraphNode& node) const {
    const auto entry = context_.operators.find(node.op);
    bool can = entry != context_.operators.end() && entry->second.rule &&
               objections(entry->second, node).empty();
    for (const Value input : node.inputs)
      can = can && (!input || values_.has(input) || context_.store.of_graph(input) != nullptr);
    return can;
  }

  void add_branch(const GraphBody& body) override {
    for (const GraphNode& node : body.nodes) {
      if (context_.liveness.is_needed(node)) {
        blaming(&node, [&, this] { add_traced(node); });
      } else if (keeps_unused_ && can_lower_unused(node)) {
        try {
          add_traced(node);
        } catch (const Error&) {
          // A node that nothing uses refuses nothing.
        }
      }
    }
  }

  void add_traced(const GraphNode& node) {
    const std::size_t first_step = program().steps.size();
    const GraphBody* taken = add_node(node);
    if (!tracer_) return;
    const double flops = taken == nullptr ? flops_behind(node, first_step) : 0;
    tracer_->note(node, flops, taken != nullptr ? taken->results : std::vector<Value>{});
  }

  /// Adds up the work of the steps from `first_step` on that lead to the node's outputs. A rule may
  /// emit a step and then replace it, as those of the integer convolutions do.
  double flops_behind(const GraphNode& node, std::size_t first_step) {
    const std::size_t end = program().steps.size();
    std::set<Id> needed;
    for (const Value value : node.outputs) needed.insert(id_of(value, nullptr, true));
    double flops = 0;
    for (std::size_t i = program().steps.size(); i-- > first_step;) {
      const Step& step = program().steps[i];
      if (std::ranges::none_of(step.outputs, [&](Id id) { return needed.contains(id); })) continue;
      needed.insert(step.inputs.begin(), step.inputs.end());
      flops += i < end ? step.flops.current() : 0;
    }
    return flops;
  }

  void note_integers() {
    for (const GraphNode& node : trace_->nodes) {
      for (const Value value : node.outputs) {
        const Slot& slot = program().slots[id_of(value, nullptr, true)];
        if (slot.constant == nullptr || !slot.constant->kept || is_float(slot.type) ||
            slot.size() > max_known_values)
          continue;
        Tensor shaped{slot.type, slot.shape.current()};
        copy_bytes(slot.constant->kept->bytes(), shaped.bytes().data());
        trace_->integers[to_size(value.id())] = std::make_shared<const Tensor>(std::move(shaped));
      }
    }
  }

  static constexpr const char* only_on_the_cpu =
      "a model can run that on the CPU, but not analyse, reserve, split or train it, nor run it on "
      "a GPU.";

  void leave_to_host() override {
    if (request_.may_need_segments) throw NeedsSegments{};
    fail(ErrorCode::unsupported,
         {"it needs a loop, a sequence or an optional value; ", only_on_the_cpu});
  }

  void allow_computing(Id id) override {
    const Sources sources = sources_of(id);
    if (request_.may_need_segments && sources.belong_in_a_run()) throw NeedsSegments{};
    for (const std::size_t input : sources.inputs) {
      const Extent size = program().slots[input].size();
      const std::string what = "a shape or a branch depends on the values of the input \"" +
                               graph_.inputs[input].port.name + '"';
      if (size > max_known_values)
        fail(ErrorCode::unsupported,
             {what, ", which has more than ", max_known_values, "; ", only_on_the_cpu});
      if (given(input) == nullptr && size > 0) fail({what, ", so they must be given."});
      for (const GrowingState& state : request_.growing) {
        if (state.input != input) continue;
        if (request_.may_need_segments) throw NeedsSegments{};
        fail(ErrorCode::unsupported, {what, ", so it cannot have a growing axis."});
      }
    }
  }

  std::vector<Id> await(const std::vector<Id>& ids) override {
    const Sources sources = sources_of(ids.back());
    if (request_.may_need_segments && (!sources.inputs.empty() || sources.has_impure_step))
      throw NeedsSegments{};
    return ids;
  }

  void note_pinned(std::size_t /*input*/) override {}

  const GraphData& graph_;
  const PlanRequest& request_;
  bool keeps_unused_;
  Trace* trace_;
  std::optional<Tracer> tracer_;
};

/// Calls each node's rule in turn. Nodes that no output depends on are left out, unless
/// `keeps_unused` is set. `trace` is filled unless it is null.
inline Lowered lower_graph(const LoweringContext& context, const PlanRequest& request,
                           bool keeps_unused, Trace* trace) {
  return GraphLowering{context, request, keeps_unused, trace}.run();
}

}  // namespace sennit::detail
