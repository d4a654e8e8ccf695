#pragma once

#include <cstddef>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// Tells which of a graph's values its outputs depend on, and where each of those is last read.
class Liveness {
 public:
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

 private:
  struct Facts {
    const GraphBody* body = nullptr;  ///< The body that makes the value. Null for a constant.
    std::size_t depth = 0;            ///< How many bodies lie around that one.
    std::size_t end = 0;              ///< One past the index of that body's last reader.
  };

  Facts& at(Value value) { return values_[to_size(value.id())]; }
  [[nodiscard]] const Facts& at(Value value) const { return values_[to_size(value.id())]; }

  /// Goes through a body backwards, so the first read that it meets of each value is the last.
  void add(const GraphBody& body, std::size_t depth) {  // NOLINT(misc-no-recursion)
    for (const Value argument : body.arguments) at(argument) = {&body, depth};
    for (const GraphNode& node : body.nodes) {
      for (const Value output : node.outputs) at(output) = {&body, depth};
    }
    places_.push_back(body.nodes.size());
    note_reads(body.results);
    while (places_[depth]-- > 0) {
      const GraphNode& node = body.nodes[places_[depth]];
      if (!is_needed(node)) continue;
      note_reads(node.inputs);
      for (const GraphBody& inner : node.branches) add(inner, depth + 1);
    }
    places_.pop_back();
  }

  void note_reads(const std::vector<Value>& read) {
    for (const Value value : read) {
      if (value && at(value).end == 0 && at(value).depth < places_.size())
        at(value).end = places_[at(value).depth] + 1;
    }
  }

  std::vector<Facts> values_;
  std::vector<std::size_t> places_;  ///< The index of the present node in each open body.
};

}  // namespace sennit::detail
