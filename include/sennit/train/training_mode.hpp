#pragma once

// A network that was exported in training mode says so in its batch norms and its dropouts. A
// trainer chooses the mode itself, run by run, so it takes those marks out.

#include <algorithm>
#include <set>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

class TrainingModeRemover {
 public:
  explicit TrainingModeRemover(GraphData& graph) : graph_(graph) {}

  void run() {
    for (const auto& [name, value] : graph_.parameters) parameters_.insert(value.id());
    note_values(graph_.body);
    rewrite(graph_.body);
  }

 private:
  void note_values(const GraphBody& body) {  // NOLINT(misc-no-recursion): as deep as Ifs are nested
    for (const GraphNode& node : body.nodes) {
      for (const GraphBody& branch : node.branches) note_values(branch);
      for (const Value input : node.inputs) read_.insert(input.id());
      if (node.op == "Constant" && !node.outputs.empty()) literals_.insert(node.outputs[0].id());
    }
    for (const Value result : body.results) read_.insert(result.id());
  }

  void rewrite(GraphBody& body) const {  // NOLINT(misc-no-recursion): as deep as Ifs are nested
    for (GraphNode& node : body.nodes) {
      for (GraphBody& branch : node.branches) rewrite(branch);
      if (node.op == "BatchNormalization") rewrite_batch_norm(node);
      if (node.op == "Dropout" && node.inputs.size() == 3 && is_constant(node.inputs[2]))
        node.inputs.pop_back();
    }
  }

  [[nodiscard]] bool is_constant(Value value) const {
    return value && (graph_.constants[to_size(value.id())] || literals_.contains(value.id()));
  }

  /// Before opset 14, training mode shows only in the outputs for the statistics.
  void rewrite_batch_norm(GraphNode& node) const {
    if (node.attributes.get<int64_t>("training_mode", 0) != 1 && node.outputs.size() <= 1) return;
    if (node.inputs.size() != 5 || node.outputs.empty()) return;  // planning will refuse it
    if (!parameters_.contains(node.inputs[3].id()) || !parameters_.contains(node.inputs[4].id())) {
      fail(ErrorCode::unsupported,
           {"the batch norm \"", node.name,
            "\" is in training mode, but its running mean and variance are no parameters, so "
            "they cannot be kept; export it with running statistics."});
    }
    for (std::size_t i = 1; i < node.outputs.size(); ++i) {
      if (node.outputs[i] && read_.contains(node.outputs[i].id()))
        fail(ErrorCode::unsupported, {"output ", i, " of the batch norm \"", node.name,
                                      "\" is read, but a trainer keeps the statistics itself; ",
                                      "export it without that output."});
    }
    node.outputs.resize(1);
    Attributes others;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.name != "training_mode") others.set(attribute);
    }
    node.attributes = std::move(others);
  }

  GraphData& graph_;
  std::set<std::int32_t> parameters_;
  std::set<std::int32_t> literals_;  ///< The outputs of `Constant` nodes.
  std::set<std::int32_t> read_;
};

inline Graph without_training_mode(Graph graph) {
  TrainingModeRemover{data_of(graph)}.run();
  return graph;
}

}  // namespace sennit::detail
