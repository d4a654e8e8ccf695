#pragma once

// A graph whose shapes or branches depend on data runs in *segments*. Each is a run of consecutive
// nodes of one body, with plans of its own, and is planned when a run first reaches it.
//
// A segment ends where the lowering cannot go on without values:
//
// - before a node whose rule reads computed values, such as the end of a slice. In the next segment
//   they are an input;
// - inside a node that counts something, as `Site::await` describes. The next segment lowers that
//   node again, and finds the counts among its inputs;
// - before a node that the *host* runs between segments: a loop, a branch on data, or an operator
// on
//   sequences. Their bodies are cut into segments in the same way.
//
// The tensors that later nodes read are the segment's outputs. Constants are never passed on: each
// segment lowers those that it reads, so that weights are packed and fused wherever they are used.
//
// As in a whole graph, an input's extent gets a formula once it has been seen to vary. So do the
// values of a short list of integers that has decided a shape, and one plan then serves all counts.

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include <sennit/graph/liveness.hpp>
#include <sennit/plan/operator_table.hpp>
#include <sennit/plan/run_value.hpp>
#include <sennit/plan/weight_store.hpp>

namespace sennit::detail {

/// The most tensors that a rule may await. A run keeps them after the graph's values.
inline constexpr std::size_t max_awaited = 4;

/// Thrown where a whole graph is planned, if it must run in segments instead.
struct NeedsSegments {};

/// Where a segment starts.
struct SegmentStart {
  const GraphBody* body;
  std::size_t node;
  bool resumes = false;  ///< True if the last segment has computed what this node awaits.
};

/// What a segment's plan reads and gives, as indices into a run's values.
struct SegmentEdges {
  std::vector<std::size_t> inputs{};
  std::vector<std::size_t> outputs{};
  std::vector<std::size_t> last_reads{};  ///< The inputs that nothing reads afterwards.
  SegmentStart next{};
  bool host_is_next = false;  ///< True if the host must run the next node.
};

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
    for (std::size_t i = 0; i < count && i < max_rank; ++i) {
      // A long tensor is compared as a whole, since its values get no formulas.
      const std::size_t bytes = count > max_rank && i == 0 ? count * width : width;
      if (is_alike &&
          std::memcmp(pinned->bytes().data() + i * width, tensor.values + i * width, bytes) == 0)
        continue;
      value_varies.resize(max_rank);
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
      : is_constant_(graph.constants.size()), producers_(graph.constants.size()) {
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

  /// Returns the history of a value. What a node awaits is known by the node's first output too.
  InputHistory& history(std::size_t value, Value awaiting = {}) {
    return histories_[value + to_size(awaiting.id() + 1) * (is_constant_.size() + max_awaited)];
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
  std::unordered_map<std::size_t, InputHistory> histories_;
};

struct SegmentRequest {
  SegmentStart start;
  std::span<const RunValue> values;  ///< The run's values so far, by their ids.
  SegmentMemory& memory;
};

}  // namespace sennit::detail
