#pragma once

// A record of the nodes that the planner visits, from which analyses, stages and subgraphs are
// made.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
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
    for (const auto& [id, type] : graph.widened)
      sources_[to_size(id)].stored_bits = 8 * static_cast<int>(value_bytes(type));
    for (const auto& [id, code] : graph.narrow_integers) {
      if (const auto narrow = narrow_integer_from_onnx(code))
        sources_[to_size(id)].stored_bits = narrow->bits;
    }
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
      if (facts.is_constant) source.stored = stored_form(entry);
      source.node = trace_.analysis.nodes.size();
      source.output = entry.outputs.size();
      entry.outputs.push_back(facts.type);
    }
    entry.window_rows = window_rows(node);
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

  /// How the model's file holds a constant.
  struct Stored {
    int64_t bytes = 0;
    int64_t floats = 0;
  };

  struct Source {
    std::size_t node = none;   ///< The node of the analysis that produces the value.
    std::size_t output = 0;    ///< Which of that node's outputs it is.
    std::size_t original = 0;  ///< The id of the constant that it only rearranges, or its own.
    int stored_bits = 0;       ///< A value's bits in the file, or 0 if they are its type's.
    /// The form of the constants that it was converted from, if it is such a conversion.
    std::optional<Stored> stored{};
  };

  Source& source_of(Value value) { return sources_[to_size(value.id())]; }

  /// Returns what the file holds in place of a constant node's output, if the node only converts or
  /// rearranges other constants.
  static std::optional<Stored> stored_form(const NodeAnalysis& node) {
    if (node.weights.empty()) return std::nullopt;
    if (node.op.ends_with("DequantizeLinear")) {
      Stored codes;
      for (const NodeAnalysis::Weights& part : node.weights) codes.bytes += part.stored_bytes;
      return codes;
    }
    for (const char* op : {"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}) {
      if (node.op == op) return Stored{node.weights[0].stored_bytes, node.weights[0].stored_floats};
    }
    return std::nullopt;
  }

  [[nodiscard]] int64_t window_rows(const GraphNode& node) const {
    const bool convolves = node.op.find("Conv") != std::string::npos;
    if (!convolves && !node.op.ends_with("Pool")) return 0;
    const auto first_of = [&](std::string_view name, int64_t otherwise) {
      for (const Attribute& attribute : node.attributes) {
        const auto* list = std::get_if<std::vector<int64_t>>(&attribute.value);
        if (attribute.name == name && list != nullptr && !list->empty()) return list->front();
      }
      return otherwise;
    };
    int64_t rows = first_of("kernel_shape", 0);
    const std::size_t filters = node.op.ends_with("QLinearConv") ? 3 : 1;
    if (convolves && filters < node.inputs.size() && node.inputs[filters]) {
      const Shape shape = facts_of_(node.inputs[filters]).type.shape;
      if (shape.size() > 2) rows = shape[2];
    }
    // The bounds keep the product in range for a custom operator, whose attributes nothing checks.
    const auto bounded = [](int64_t extent) { return std::clamp<int64_t>(extent, 1, 1 << 30); };
    return rows > 0 ? (bounded(rows) - 1) * bounded(first_of("dilations", 1)) + 1 : 0;
  }

  void note_read(Value value, NodeAnalysis& entry) {
    const ValueFacts facts = facts_of_(value);
    const Source& source = source_of(value);
    entry.bytes += facts.bytes();
    if (facts.is_constant) {
      const int64_t values = facts.bytes() / value_bytes(facts.type.type);
      const int64_t own_bytes =
          source.stored_bits > 0 ? (values * source.stored_bits + 7) / 8 : facts.bytes();
      const Stored stored =
          source.stored.value_or(Stored{own_bytes, is_float(facts.type.type) ? values : 0});
      entry.weights.push_back(
          {source.original, facts.bytes(), std::min(stored.bytes, facts.bytes()), stored.floats});
    }
    if (source.node == none) return;
    entry.sources.push_back(source.node);
    entry.source_outputs.push_back(source.output);
  }

  Trace& trace_;
  std::function<ValueFacts(Value)> facts_of_;
  std::vector<Source> sources_;
};

}  // namespace sennit::detail
