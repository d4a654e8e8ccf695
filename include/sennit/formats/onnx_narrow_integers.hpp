#pragma once

// Integers of 2 and 4 bits are widened to bytes as they are read. The importer follows their types
// through the graph, since the operators cannot see them.

#include <cstdint>
#include <string>

#include <sennit/formats/onnx_opsets.hpp>

namespace sennit::detail::onnx {

/// Returns ONNX's number for the narrow type of a node's input, or 0 if it has none.
inline int64_t narrow_type_of(const GraphData& graph, const GraphNode& node, std::size_t input) {
  if (input >= node.inputs.size()) return 0;
  const auto found = graph.narrow_integers.find(node.inputs[input].id());
  return found != graph.narrow_integers.end() ? found->second : 0;
}

/// Throws if a node has a zero point whose narrow type is not `wanted`.
inline void require_narrow_zero(const GraphData& graph, const GraphNode& node, std::size_t input,
                                int64_t wanted) {
  const int64_t given = narrow_type_of(graph, node, input);
  if (input >= node.inputs.size() || !node.inputs[input] || given == wanted) return;
  const auto name = [](int64_t code) { return code != 0 ? type_name(code) : "of 8 bits or more"; };
  fail({"\"", node.name, "\" (", node.op, "): the zero point is ", name(given),
        ", but must have the type of the codes, which are ", name(wanted), "."});
}

/// Tells a node what it must know of narrow inputs, or marks it as unsupported. Returns the narrow
/// type of its output, or 0.
[[gnu::cold]] inline int64_t follow_narrow_integers(const GraphData& graph, GraphNode& node) {
  const int64_t first = narrow_type_of(graph, node, 0);
  if (is_any(node.op, {"QuantizeLinear", "com.microsoft.QuantizeLinear"})) {
    auto type = node.attributes.get<int64_t>("output_dtype", 0);
    if (type == 0) type = narrow_type_of(graph, node, 2);
    if (type != 0) node.attributes.set({"output_dtype", type});
    if (!narrow_integer_from_onnx(type)) type = 0;
    require_narrow_zero(graph, node, 2, type);
    return type;
  }
  if (is_any(node.op, {"DequantizeLinear", "com.microsoft.DequantizeLinear"})) {
    require_narrow_zero(graph, node, 2, first);
  } else if (node.op == "com.microsoft.GatherBlockQuantized") {
    require_narrow_zero(graph, node, 3, first);
    if (first != 0) node.attributes.set({"sennit.unpacked", 1});
  } else if (is_any(node.op,
                    {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})) {
    return first;
  } else if (!graph.narrow_integers.empty() && !is_any(node.op, {"Cast", "Shape", "Size"})) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (const int64_t type = narrow_type_of(graph, node, i))
        node.unsupported = "the type " + type_name(type);
    }
  }
  return 0;
}

}  // namespace sennit::detail::onnx
