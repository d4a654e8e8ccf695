#pragma once

// A record of the nodes that the planner visits, from which analyses, stages and subgraphs are
// made.

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include <sennit/graph/analysis.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail {

struct Trace {
  Analysis analysis;
  /// The analysis's nodes, and the `sennit.MissingWeights` nodes between them. An `If` has its
  /// taken branch's results among its inputs.
  std::vector<GraphNode> nodes;
  /// For each value, its tensor if that is small, holds integers, and is known from the shapes.
  std::vector<std::shared_ptr<const Tensor>> integers;
};

/// What the planner knows of one value of the graph.
struct ValueFacts {
  TensorType type;
  bool is_constant;

  [[nodiscard]] int64_t bytes() const { return tensor_bytes(type.type, type.shape); }
};

/// Fills a `Trace`, node by node.
class Tracer {
 public:
  Tracer(Trace& trace, const GraphData& graph, std::function<ValueFacts(Value)> facts_of)
      : trace_(trace), facts_of_(std::move(facts_of)), sources_(graph.constants.size()) {
    trace.integers.resize(sources_.size());
    for (std::size_t id = 0; id < sources_.size(); ++id) sources_[id].original = id;
  }

  void note_input(const GraphInput& input) {
    note({input.port.name, "Input", {}, {input.value}, {}}, 0, {});
  }

  /// `read` is what the node reads apart from its inputs.
  void note(const GraphNode& node, double flops, std::vector<Value> read) {
    NodeAnalysis entry{node.name, node.op, {}, {}, flops};
    for (const Value input : node.inputs) read.push_back(input);
    trace_.nodes.push_back(
        {node.name, node.op, read, node.outputs, node.attributes, {}, {}, node.cell});
    if (node.op == "sennit.MissingWeights") return;  // they are weights, and no node of the model's
    for (const Value value : read) {
      if (value) note_read(value, entry);
    }
    const bool rearranges = node.op == "Transpose" || node.op == "Reshape" || node.op == "Identity";
    for (const Value value : node.outputs) {
      const ValueFacts facts = facts_of_(value);
      Source& source = source_of(value);
      entry.bytes += facts.bytes();
      if (rearranges && facts.is_constant && !entry.weights.empty() &&
          entry.weights[0].bytes == facts.bytes())
        source.original = entry.weights[0].id;
      source.node = trace_.analysis.nodes.size();
      source.output = entry.outputs.size();
      entry.outputs.push_back(facts.type);
    }
    trace_.analysis.nodes.push_back(std::move(entry));
  }

  void note_output(Value value) {
    trace_.analysis.outputs.push_back(facts_of_(value).type);
    const Source& source = source_of(value);
    if (source.node == none) return;
    NodeAnalysis& producer = trace_.analysis.nodes[source.node];
    producer.is_output = true;
    producer.model_outputs.push_back(source.output);
  }

 private:
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  struct Source {
    std::size_t node = none;   ///< The node of the analysis that produces the value.
    std::size_t output = 0;    ///< Which of that node's outputs it is.
    std::size_t original = 0;  ///< The id of the constant that it only rearranges, or its own.
  };

  Source& source_of(Value value) { return sources_[to_size(value.id())]; }

  void note_read(Value value, NodeAnalysis& entry) {
    const ValueFacts facts = facts_of_(value);
    const Source& source = source_of(value);
    entry.bytes += facts.bytes();
    if (facts.is_constant) entry.weights.push_back({source.original, facts.bytes()});
    if (source.node == none) return;
    entry.sources.push_back(source.node);
    entry.source_outputs.push_back(source.output);
  }

  Trace& trace_;
  std::function<ValueFacts(Value)> facts_of_;
  std::vector<Source> sources_;
};

}  // namespace sennit::detail
