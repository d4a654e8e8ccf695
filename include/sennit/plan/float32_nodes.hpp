#pragma once

// Chooses the nodes that stay in float32 when a model runs in a narrower precision. An error in the
// first layers is amplified by all others, and one in the last layers is averaged by none.

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <sennit/plan/operator_table.hpp>

namespace sennit::detail {

class Float32Nodes {
 public:
  Float32Nodes(GraphData& graph, const OperatorTable& operators)
      : graph_(graph),
        operators_(operators),
        origins_(graph.constants.size()),
        feeds_layer_(graph.constants.size()) {}

  /// Marks the nodes of these names, and the first and the last layers if there are others.
  void mark(const std::vector<std::string>& names) {
    names_ = {names.begin(), names.end()};
    for (const GraphInput& input : graph_.inputs) origins_[index(input.value)] = Origin::input;
    go_forward(graph_.body);
    go_back(graph_.body);
    mark_named(graph_.body, false);
    if (!has_inner_layer_) return;
    for (GraphNode* node : outer_layers_) node->keeps_float32 = true;
  }

 private:
  /// How a value depends on the model's inputs.
  enum class Origin { constant, input, layer };

  static Origin joined(Origin a, Origin b) {
    return a == Origin::constant || b == Origin::layer ? b : a;
  }

  static std::size_t index(Value value) { return to_size(value.id()); }

  [[nodiscard]] Origin origin_of(const std::vector<Value>& values) const {
    Origin origin = Origin::constant;
    for (const Value value : values)
      origin = value ? joined(origin, origins_[index(value)]) : origin;
    return origin;
  }

  [[nodiscard]] bool is_layer(const GraphNode& node) const {
    const auto found = operators_.find(node.op);
    return found != operators_.end() && found->second.schema != nullptr &&
           found->second.schema->is_layer && origin_of(node.inputs) != Origin::constant;
  }

  void go_forward(GraphBody& body) {  // NOLINT(misc-no-recursion): as deep as bodies are nested
    for (GraphNode& node : body.nodes) {
      Origin origin = is_layer(node) ? Origin::layer : origin_of(node.inputs);
      for (GraphBody& branch : node.branches) {
        for (const Value argument : branch.arguments) origins_[index(argument)] = origin;
        go_forward(branch);
        origin = joined(origin, origin_of(branch.results));
      }
      for (const Value output : node.outputs) origins_[index(output)] = origin;
    }
  }

  void mark_as_feeding(const std::vector<Value>& values) {
    for (const Value value : values) {
      if (value) feeds_layer_[index(value)] = true;
    }
  }

  [[nodiscard]] bool any_feeds(const std::vector<Value>& values) const {
    return std::ranges::any_of(values, [&](Value value) { return feeds_layer_[index(value)]; });
  }

  void go_back(GraphBody& body) {  // NOLINT(misc-no-recursion)
    for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
      bool feeds = any_feeds(node->outputs);
      for (GraphBody& branch : node->branches) {
        if (any_feeds(node->outputs)) mark_as_feeding(branch.results);
        go_back(branch);
        feeds = feeds || any_feeds(branch.arguments);
      }
      if (is_layer(*node) && feeds && origin_of(node->inputs) == Origin::layer) {
        has_inner_layer_ = true;
      } else if (is_layer(*node)) {
        outer_layers_.push_back(&*node);
      }
      if (feeds || is_layer(*node)) mark_as_feeding(node->inputs);
    }
  }

  /// A named node also spares the nodes in its bodies, and the layers that it could be fused with:
  /// those that give its inputs, at most through nodes that read nothing else but constants.
  void mark_named(GraphBody& body, bool is_inside_named) {  // NOLINT(misc-no-recursion)
    for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
      const bool is_named = is_inside_named || names_.contains(node->name);
      node->keeps_float32 = is_named || std::ranges::any_of(node->outputs, [&](Value value) {
                              return spared_.contains(value.id());
                            });
      for (GraphBody& branch : node->branches) mark_named(branch, is_named);
      const auto computed = std::ranges::count_if(
          node->inputs, [&, this](Value value) { return origin_of({value}) != Origin::constant; });
      if (is_layer(*node) || !node->keeps_float32 || (!is_named && computed > 1)) continue;
      for (const Value input : node->inputs) spared_.insert(input.id());
    }
  }

  GraphData& graph_;
  const OperatorTable& operators_;
  std::set<std::string> names_;
  std::set<std::int32_t> spared_;  ///< The ids of the values whose producers stay in float32.
  std::vector<Origin> origins_;
  std::vector<bool> feeds_layer_;
  std::vector<GraphNode*> outer_layers_;
  bool has_inner_layer_ = false;
};

}  // namespace sennit::detail
