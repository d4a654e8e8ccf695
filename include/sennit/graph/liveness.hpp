#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// Tells which of a graph's values its outputs depend on, and where each of those is last read.
class Liveness {
 public:
  /// The values that nothing reads after a node, not even a later trip of a loop around it.
  struct LastReads {
    std::vector<Value> inputs{};     ///< The inputs of the node that none of its bodies reads.
    std::vector<Value> by_bodies{};  ///< The outer values that the bodies of the node read.
  };

  explicit Liveness(const GraphData& graph) : values_(graph.constants.size()) {
    for (const GraphInput& input : graph.inputs) at(input.value).body = &graph.body;
    add(graph.body, 0);
  }

  [[nodiscard]] bool is_needed(Value value) const { return at(value).end > 0; }
  [[nodiscard]] bool is_needed(const GraphNode& node) const {
    for (const Value output : node.outputs) {
      if (is_needed(output)) return true;
    }
    return false;
  }

  /// Returns whether `body` makes the value, and none of its nodes from the index `node` on reads
  /// it. The body's results count as read by a node after the last.
  [[nodiscard]] bool ends_before(Value value, const GraphBody& body, std::size_t node) const {
    return at(value).body == &body && at(value).end <= node;
  }

  /// Returns the last reads of a node that has a body or lies in one. For the graph's other nodes,
  /// which may be a million, it returns null; `ends_before` tells theirs.
  [[nodiscard]] const LastReads* last_reads(const GraphNode& node) const {
    const auto found = last_reads_.find(&node);
    return found != last_reads_.end() ? &found->second : nullptr;
  }

 private:
  struct Facts {
    const GraphBody* body = nullptr;  ///< The body that makes the value. Null for a constant.
    std::size_t depth = 0;            ///< How many bodies lie around that one.
    std::size_t end = 0;              ///< One past the index of that body's last reader.
  };

  Facts& at(Value value) { return values_[to_size(value.id())]; }
  [[nodiscard]] const Facts& at(Value value) const { return values_[to_size(value.id())]; }

  /// Goes through a body backwards, so the first read that it meets of each value is the last.
  /// `loop_depth` is the depth of the innermost loop body, or 0 outside any. Returns the outer
  /// values that no later node reads.
  std::vector<Value> add(const GraphBody& body,
                         std::size_t loop_depth) {  // NOLINT(misc-no-recursion)
    const std::size_t depth = places_.size();
    for (const Value argument : body.arguments) at(argument) = {&body, depth};
    for (const GraphNode& node : body.nodes) {
      for (const Value output : node.outputs) at(output) = {&body, depth};
    }
    std::vector<Value> outer;
    const auto note_reads = [&, this](const std::vector<Value>& read, std::vector<Value>* last) {
      for (const Value value : read) {
        if (!value || at(value).end > 0 || at(value).depth > depth) continue;
        at(value).end = places_[at(value).depth] + 1;
        if (at(value).depth < depth) outer.push_back(value);
        if (last != nullptr && at(value).depth >= loop_depth) last->push_back(value);
      }
    };
    places_.push_back(body.nodes.size());
    note_reads(body.results, nullptr);
    while (places_[depth]-- > 0) {
      const GraphNode& node = body.nodes[places_[depth]];
      if (!is_needed(node)) continue;
      if (depth == 0 && node.branches.empty()) {
        note_reads(node.inputs, nullptr);
        continue;
      }
      std::vector<Value> by_bodies;
      for (const GraphBody& inner : node.branches) {
        // Only one branch runs, so the other must find these values unread too.
        for (const Value value : add(inner, node.branches.size() == 1 ? depth + 1 : loop_depth)) {
          at(value).end = 0;
          by_bodies.push_back(value);
        }
      }
      LastReads& last = last_reads_[&node];
      note_reads(by_bodies, &last.by_bodies);
      note_reads(node.inputs, &last.inputs);
    }
    places_.pop_back();
    return outer;
  }

  std::vector<Facts> values_;
  std::vector<std::size_t> places_;  ///< The index of the present node in each open body.
  std::unordered_map<const GraphNode*, LastReads> last_reads_;
};

}  // namespace sennit::detail
