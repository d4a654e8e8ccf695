#pragma once

// From the start of a segment and a run's values to one program; see plan/segment.hpp.

#include <algorithm>
#include <cstddef>
#include <vector>

#include <sennit/plan/lowering.hpp>
#include <sennit/plan/segment_memory.hpp>

namespace sennit::detail {

class SegmentLowering final : Lowering {
 public:
  SegmentLowering(const LoweringContext& context, const SegmentRequest& request, bool opens_extents)
      : Lowering(context),
        request_(request),
        body_(*request.start.body),
        memory_(request.memory),
        opens_extents_(opens_extents) {}

  Lowered run() {
    SegmentEdges& edges = result_.edges;
    edges.next = {&body_, request_.start.node};
    std::vector<Id> awaited;
    for (std::size_t& index = edges.next.node; index < body_.nodes.size(); ++index) {
      const GraphNode& node = body_.nodes[index];
      if (!is_computed(node)) continue;
      try {
        add(node);
      } catch (const Cut& cut) {
        // The steps that the node has emitted so far stay, and go as dead ones.
        edges.host_is_next = cut.by_host || !node.branches.empty();
        edges.next.resumes = !edges.host_is_next && !cut.awaited.empty();
        if (edges.next.resumes) awaited = cut.awaited;
        break;
      }
      is_first_ = false;
    }
    add_outputs(awaited);
    return std::move(result_);
  }

 private:
  /// Thrown to end the segment before the present node.
  struct Cut {
    bool by_host = false;
    std::vector<Id> awaited{};
  };

  /// Returns whether a run must compute the node. Constants are lowered only when they are read.
  [[nodiscard]] bool is_computed(const GraphNode& node) const {
    return context_.liveness.is_needed(node) && !memory_.is_constant(node.outputs[0]);
  }

  void add(const GraphNode& node) {
    const GraphNode* outer = std::exchange(node_, &node);
    blaming(&node, [&, this] { add_node(node); });
    node_ = outer;
  }

  void add_outputs(const std::vector<Id>& awaited) {
    SegmentEdges& edges = result_.edges;
    const std::size_t end = edges.next.node;
    const auto give = [&, this](std::size_t index, Id id) {
      edges.outputs.push_back(index);
      program().outputs.push_back(id);
    };
    const std::vector<Value> none;
    const std::vector<Value>& for_host = edges.host_is_next          ? body_.nodes[end].inputs
                                         : end == body_.nodes.size() ? body_.results
                                                                     : none;
    for (std::size_t i = request_.start.node; i < end; ++i) {
      if (!is_computed(body_.nodes[i])) continue;
      for (const Value value : body_.nodes[i].outputs) {
        if (context_.liveness.ends_before(value, body_, end)) continue;
        if (values_.is_widened(value)) memory_.half(value) = values_.type(value);
        const bool rounds = !values_.is_widened(value);
        give(to_size(value.id()), id_of(value, &body_.nodes[i], rounds));
      }
    }
    // The host reads only the run's values. It needs its constants there, and its 16-bit floats in
    // their own type. Of two outputs for one value, the later one counts.
    for (const Value value : for_host) {
      if (value && (memory_.is_constant(value) || memory_.half(value)))
        give(to_size(value.id()), result_of(value, nullptr));
    }
    for (std::size_t i = 0; i < awaited.size(); ++i) give(first_awaited() + i, awaited[i]);
    for (const Value value : read_) {
      if (context_.liveness.ends_before(value, body_, end))
        edges.last_reads.push_back(to_size(value.id()));
    }
  }

  [[nodiscard]] std::size_t first_awaited() const { return context_.graph.constants.size(); }

  /// Makes one of the run's values an input. Returns the slot to read it from.
  Id add_run_value(std::size_t index, InputHistory& history) {
    const RunTensor& tensor = request_.values[index].as_tensor("an input");
    if (opens_extents_) history.note(tensor);
    const int64_t count = size_of(tensor.shape);
    const bool opens_values = !history.value_varies.empty() && is_integer(tensor.type) &&
                              tensor.type != DataType::uint64 && tensor.shape.size() <= 1 &&
                              count > 0 && to_size(count) <= max_open_values;
    const Id id = add_input({tensor.type, tensor.shape, tensor.values}, [&](std::size_t axis) {
      return opens_extents_ && !opens_values && history.axis_varies[axis];
    });
    result_.edges.inputs.push_back(index);
    histories_.push_back(&history);
    if (!opens_values) return id;
    PlanKey& key = result_.key;
    key.open_values.back() = to_size(count);
    Extents values;
    for (int64_t i = 0; i < count; ++i) {
      int64_t value = 0;
      widen_values(tensor.type, tensor.values, i, 1, 1, &value);
      const Extent open = Extent::input(*key.formulas, key.extents.size(), value);
      key.extents.push_back(PlanKey::any);
      // Formulas of huge values, such as the ends of open slices, could overflow.
      const bool varies = history.value_varies[to_size(i)] && open > INT32_MIN && open < INT32_MAX;
      values.push_back(varies ? open : open.pinned());
    }
    return Emitter{program(), nullptr}.integers(values, program().slots[id].current());
  }

  void fetch(Value value) override {
    if (memory_.is_constant(value)) return fetch_constant(value);
    const auto index = to_size(value.id());
    if (!request_.values[index].tensor) {
      const Operator* schema =
          node_ != nullptr ? context_.operators.find(node_->op)->second.schema : nullptr;
      if (schema != nullptr && schema->run != nullptr) leave_to_host();
    }
    values_.set(value, add_run_value(index, memory_.history(value)), memory_.half(value));
    read_.push_back(value);
  }

  /// Lowers the nodes that give a constant. The search keeps its own stack, as chains can be long.
  void fetch_constant(Value wanted) {
    for (std::vector<Value> open{wanted}; !open.empty();) {
      const Value value = open.back();
      const GraphNode* producer = memory_.producer(value);
      if (values_.has(value)) {
        open.pop_back();
      } else if (producer == nullptr) {
        add_constant(value);
      } else {
        const std::size_t waiting = open.size();
        for (const Value input : producer->inputs) {
          if (input && !values_.has(input)) open.push_back(input);
        }
        if (open.size() == waiting) add(*producer);
      }
    }
  }

  void add_branch(const GraphBody& body) override {
    is_first_ = false;
    for (const GraphNode& node : body.nodes) {
      if (is_computed(node)) add(node);
    }
  }

  void leave_to_host() override { throw Cut{true}; }

  void allow_computing(Id id) override {
    const Sources sources = sources_of(id);
    const bool needs_data = !sources.inputs.empty() || sources.has_impure_step;
    // A plan for each outcome of each branch would soon be too many.
    if (needs_data && !node_->branches.empty()) leave_to_host();
    // A cut would gain nothing if the values are already this segment's inputs, or if the next
    // segment would start at this same node.
    if (is_first_ || program().producer(id) == nullptr) return;
    bool has_varied = sources.has_formula && node_->branches.empty();
    for (const std::size_t input : sources.inputs)
      has_varied = has_varied || !histories_[input]->value_varies.empty();
    if (has_varied || sources.belong_in_a_run()) throw Cut{};
  }

  std::vector<Id> await(const std::vector<Id>& ids) override {
    if (program().slots[ids.back()].constant != nullptr) return ids;
    if (ids.size() > max_awaited) fail({"a rule awaits more than ", max_awaited, " tensors."});
    if (!is_first_ || !request_.start.resumes) throw Cut{false, ids};
    std::vector<Id> computed(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i)
      computed[i] = add_run_value(first_awaited() + i, memory_.history(node_->outputs[0], i));
    return computed;
  }

  void note_pinned(std::size_t input) override {
    if (!histories_[input]->pinned) histories_[input]->pinned = result_.key.values[input];
  }

  const SegmentRequest& request_;
  const GraphBody& body_;
  SegmentMemory& memory_;
  bool opens_extents_;
  const GraphNode* node_ = nullptr;  ///< The node that is being lowered.
  bool is_first_ = true;     ///< True while that is the first one that the segment computes.
  std::vector<Value> read_;  ///< The graph's values among the inputs.
  std::vector<InputHistory*> histories_;  ///< The history of each input.
};

/// Lowers nodes from the segment's start for as long as it can. Without `opens_extents`, the
/// program is for the present shapes and counts alone.
inline Lowered lower_segment(const LoweringContext& context, const SegmentRequest& request,
                             bool opens_extents) {
  return SegmentLowering{context, request, opens_extents}.run();
}

}  // namespace sennit::detail
