#pragma once

// What the planner remembers from one segment of a graph to the next; see plan/segment.hpp.

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <sennit/plan/operator_table.hpp>
#include <sennit/plan/segment.hpp>
#include <sennit/plan/weight_store.hpp>

namespace sennit::detail {

/// The longest list of integers whose values can get formulas. It holds any shape.
inline constexpr std::size_t max_open_values = max_rank;

/// How one value has differed among the plans that read it.
struct InputHistory {
  Shape shape{};
  std::vector<bool> axis_varies{};
  std::shared_ptr<const Tensor> pinned{};  ///< The values when they first decided something.
  /// For each of those values, whether another has been seen. Empty while none has.
  std::vector<bool> value_varies{};

  /// Notes a tensor that is about to be planned for.
  void note(const RunTensor& tensor) {
    if (shape.size() != tensor.shape.size() || axis_varies.size() != shape.size()) {
      shape.assign(tensor.shape.begin(), tensor.shape.end());
      axis_varies.assign(shape.size(), false);
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      axis_varies[axis] = axis_varies[axis] || shape[axis] != tensor.shape[axis];
    if (!pinned) return;
    const auto count = to_size(size_of(tensor.shape));
    const auto width = to_size(value_bytes(tensor.type));
    const bool is_alike = pinned->type() == tensor.type && to_size(pinned->size()) == count;
    // A longer tensor is compared as one value, since it only matters whether it has varied.
    const bool is_short = count <= max_open_values;
    const std::size_t bytes = is_short ? width : count * width;
    for (std::size_t i = 0; i < (is_short ? count : 1); ++i) {
      if (is_alike &&
          std::memcmp(pinned->bytes().data() + i * bytes, tensor.values + i * bytes, bytes) == 0)
        continue;
      value_varies.resize(max_open_values);
      value_varies[i] = true;
    }
  }
};

/// What all segments of one graph share. Only a planner uses it.
class SegmentMemory {
 public:
  /// `replaced` lists the constants for which the runs bring other values.
  SegmentMemory(const GraphData& graph, const OperatorTable& operators, const WeightStore& store,
                const std::vector<Value>& replaced)
      : is_constant_(graph.constants.size()),
        producers_(graph.constants.size()),
        halves_(graph.constants.size()) {
    for (std::size_t id = 0; id < is_constant_.size(); ++id)
      is_constant_[id] = store.of_graph(id) != nullptr;
    for (const Value value : replaced) is_constant_[to_size(value.id())] = false;
    add(graph.body, operators);
  }

  /// Returns whether the value follows from the graph's constants alone.
  [[nodiscard]] bool is_constant(Value value) const { return is_constant_[to_size(value.id())]; }
  /// Returns the node that gives a constant, or null if it is one of the graph's own.
  [[nodiscard]] const GraphNode* producer(Value constant) const {
    return producers_[to_size(constant.id())];
  }

  /// Returns the 16-bit type of a value that a segment has passed on unrounded, as float32.
  std::optional<DataType>& half(Value value) { return halves_[to_size(value.id())]; }

  InputHistory& history(Value value) { return history(value, max_awaited); }
  /// Returns the history of a tensor that a rule awaits. `output` is its node's first output.
  InputHistory& history(Value output, std::size_t awaited) {
    return histories_[to_size(output.id()) * (max_awaited + 1) + awaited];
  }

 private:
  void add(const GraphBody& body, const OperatorTable& operators) {  // NOLINT(misc-no-recursion)
    for (const GraphNode& node : body.nodes) {
      for (const GraphBody& inner : node.branches) add(inner, operators);
      const auto entry = operators.find(node.op);
      bool is_fixed = entry != operators.end() && entry->second.is_pure_rule();
      for (const Value input : node.inputs) is_fixed = is_fixed && (!input || is_constant(input));
      for (const Value output : node.outputs) {
        is_constant_[to_size(output.id())] = is_fixed;
        producers_[to_size(output.id())] = &node;
      }
    }
  }

  std::vector<bool> is_constant_;
  std::vector<const GraphNode*> producers_;
  std::vector<std::optional<DataType>> halves_;
  std::unordered_map<std::size_t, InputHistory> histories_;
};

}  // namespace sennit::detail
