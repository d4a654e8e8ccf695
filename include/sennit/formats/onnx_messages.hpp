#pragma once

// The structure of an ONNX file. It refers to the file's bytes.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/formats/onnx_fields.hpp>
#include <sennit/formats/onnx_tensor.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail::onnx {

/// One of a graph's inputs or outputs.
struct ValueInfo {
  Port port{};
  std::string unsupported{};  ///< What a graph cannot hold of its type, if anything.
};

/// Gives `port` the extents and the axis names of a TensorShapeProto.
[[gnu::cold]] inline void read_shape(std::string_view message, Port& port) {
  Shape shape;
  std::vector<std::string> names;
  for (ProtoReader axis{message}; axis.next();) {
    require_rank_limit(shape.size() + 1);
    shape.push_back(-1);
    for (ProtoReader field{axis.bytes()}; field.next();) {
      if (field.number() == DimensionField::dim_value)
        shape.back() = std::max<int64_t>(field.integer(), -1);
      if (field.number() == DimensionField::dim_param && !field.bytes().empty()) {
        names.resize(shape.size());
        names.back() = field.bytes();
      }
    }
  }
  if (!names.empty()) names.resize(shape.size());
  port.shape = std::move(shape);
  port.axis_names = std::move(names);
}

[[gnu::cold]] inline ValueInfo read_value_info(std::string_view message) {
  ValueInfo info;
  info.port.name = find_field(message, ValueInfoField::name).value_or("");
  std::string_view type = find_field(message, ValueInfoField::type).value_or("");
  const auto unwrap = [&](int container) {
    const std::optional<std::string_view> inner = find_field(type, container);
    if (inner) type = find_field(*inner, ContainerField::elem_type).value_or("");
    return inner.has_value();
  };
  info.port.is_optional = unwrap(TypeField::optional_type);
  info.port.is_sequence = unwrap(TypeField::sequence_type);
  const std::optional<std::string_view> tensor = find_field(type, TypeField::tensor_type);
  if (!tensor && !type.empty())
    info.unsupported = "a type that is neither a tensor nor a sequence of them";
  for (ProtoReader field{tensor.value_or("")}; field.next();) {
    if (field.number() == TensorTypeField::shape) read_shape(field.bytes(), info.port);
    if (field.number() != TensorTypeField::elem_type || field.integer() == 0) continue;
    info.port.type = type_from_onnx(field.integer());
    if (!info.port.type) info.unsupported = "the type " + type_name(field.integer());
  }
  return info;
}

/// Adds a ModelProto's `metadata_props` to `metadata`, and then the fields that describe the model,
/// each under its own name unless a property has taken that. Empty fields count as absent.
[[gnu::cold]] inline void read_metadata(std::string_view model,
                                        std::map<std::string, std::string>& metadata) {
  std::string version;
  for (ProtoReader field{model}; field.next();) {
    if (field.number() == ModelField::model_version) version = std::to_string(field.integer());
    if (field.number() != ModelField::metadata_props) continue;
    const std::string_view key = find_field(field.bytes(), EntryField::key).value_or("");
    metadata[std::string{key}] = find_field(field.bytes(), EntryField::value).value_or("");
  }
  const auto add = [&](const char* key, std::optional<std::string_view> text) {
    if (text && !text->empty() && !metadata.contains(key)) metadata[key] = *text;
  };
  add("producer_name", find_field(model, ModelField::producer_name));
  add("producer_version", find_field(model, ModelField::producer_version));
  add("domain", find_field(model, ModelField::domain));
  add("model_version", version);
  add("doc_string", find_field(model, ModelField::doc_string));
}

/// Returns the version of ONNX's own operators that a model or a function imports, or 0 if it
/// imports none. `number` is the field that lists its imports.
inline int64_t read_opset(std::string_view model, int number) {
  int64_t opset = 0;
  for (ProtoReader field{model}; field.next();) {
    if (field.number() != number) continue;
    const std::string_view domain = find_field(field.bytes(), OpsetField::domain).value_or("");
    if (!domain.empty() && domain != "ai.onnx") continue;
    for (ProtoReader inner{field.bytes()}; inner.next();) {
      if (inner.number() == OpsetField::version) opset = inner.integer();
    }
  }
  return opset;
}

/// An AttributeProto. Its `type` tells which of the values counts.
struct AttributeMessage {
  std::string name;
  int64_t type = 0;
  int64_t integer = 0;
  float real = 0;
  std::string_view text;
  std::string_view tensor;  ///< An encoded TensorProto or SparseTensorProto.
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> texts;
};

[[gnu::cold]] inline AttributeMessage read_attribute(std::string_view message) {
  AttributeMessage attribute;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case AttributeField::name: attribute.name = field.bytes(); break;
      case AttributeField::type: attribute.type = field.integer(); break;
      case AttributeField::i: attribute.integer = field.integer(); break;
      case AttributeField::f: attribute.real = field.real(); break;
      case AttributeField::s: attribute.text = field.bytes(); break;
      case AttributeField::sparse_tensor:
      case AttributeField::t: attribute.tensor = field.bytes(); break;
      case AttributeField::ints: field.append_to(attribute.integers); break;
      case AttributeField::floats: field.append_to(attribute.reals); break;
      case AttributeField::strings: attribute.texts.emplace_back(field.bytes()); break;
      default: break;
    }
  }
  return attribute;
}

struct GraphMessage;

struct NodeMessage {
  std::string_view name;
  std::string_view op;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> attributes;
  std::vector<GraphMessage> branches;  ///< The then and else branches of an `If`, or a loop's body.
};

struct GraphMessage {
  std::vector<NodeMessage> nodes;
  std::vector<TensorHeader> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// `depth` is how deep the graph lies in branches, and `node_count` counts the nodes of all graphs.
[[gnu::cold]] inline GraphMessage read_graph(std::string_view message, int depth,
                                             std::size_t& node_count);

[[gnu::cold]] inline NodeMessage read_node(std::string_view message, int depth,
                                           std::size_t& node_count) {
  NodeMessage node;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case NodeField::input: node.inputs.push_back(field.bytes()); break;
      case NodeField::output: node.outputs.push_back(field.bytes()); break;
      case NodeField::name: node.name = field.bytes(); break;
      case NodeField::op_type: node.op = field.bytes(); break;
      case NodeField::attribute: node.attributes.push_back(field.bytes()); break;
      case NodeField::overload: node.overload = field.bytes(); break;
      case NodeField::domain: node.domain = field.bytes() == "ai.onnx" ? "" : field.bytes(); break;
      default: break;
    }
  }
  if (node.attributes.size() > 256)
    fail(ErrorCode::limit_exceeded,
         {"the node \"", node.name, "\" has more than the limit of 256 attributes."});
  const std::size_t listed_outputs = node.outputs.size();
  for (auto* names : {&node.inputs, &node.outputs}) {
    while (!names->empty() && names->back().empty()) names->pop_back();
  }
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs.back();
  // Elsewhere an output with no name is left out, but a Split cuts a part for each.
  if (node.op == "Split" && node.domain.empty()) node.outputs.resize(listed_outputs);
  std::vector<std::string_view> graphs;
  if (node.domain.empty() && node.op == "If") graphs = {"then_branch", "else_branch"};
  if (node.domain.empty() && (node.op == "Loop" || node.op == "Scan" || node.op == "SequenceMap"))
    graphs = {"body"};
  for (const std::string_view name : graphs) {
    const auto found = std::ranges::find(node.attributes, name, [](std::string_view one) {
      return find_field(one, AttributeField::name).value_or("");
    });
    if (found == node.attributes.end())
      fail({"the node \"", node.name, "\" (", node.op, ") has no ", name, "."});
    if (!find_field(*found, AttributeField::ref_attr_name).value_or("").empty())
      fail(ErrorCode::unsupported, {"the node \"", node.name, "\" takes its ", name,
                                    " from its function's call, which is not supported."});
    const std::string_view branch = find_field(*found, AttributeField::g).value_or("");
    node.branches.push_back(read_graph(branch, depth + 1, node_count));
    node.attributes.erase(found);
  }
  return node;
}

/// Adds the number of a message's nodes, which are in the field `number`, to `node_count`.
inline void count_nodes(std::string_view message, int number, std::size_t& node_count) {
  for (ProtoReader field{message}; field.next();) {
    if (field.number() == number) ++node_count;
    if (node_count > max_nodes)
      fail(ErrorCode::limit_exceeded,
           {"the graph has more than the limit of ", max_nodes, " nodes."});
  }
}

inline GraphMessage read_graph(std::string_view message, int depth, std::size_t& node_count) {
  if (depth > max_nesting)
    fail(ErrorCode::limit_exceeded,
         {"the branches are nested deeper than the limit of ", max_nesting, "."});
  count_nodes(message, GraphField::node, node_count);
  GraphMessage graph;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case GraphField::node:
        graph.nodes.push_back(read_node(field.bytes(), depth, node_count));
        break;
      case GraphField::initializer: graph.initializers.emplace_back(field.bytes()); break;
      case GraphField::input: graph.inputs.push_back(read_value_info(field.bytes())); break;
      case GraphField::output: graph.outputs.push_back(read_value_info(field.bytes())); break;
      case GraphField::sparse_initializer:
        graph.initializers.emplace_back(field.bytes(), true);
        break;
      default: break;
    }
    if (graph.initializers.size() + graph.inputs.size() + graph.outputs.size() > 4 * max_nodes) {
      fail(ErrorCode::limit_exceeded, {"the graph has more than the limit of ", 4 * max_nodes,
                                       " inputs, outputs and initializers."});
    }
  }
  return graph;
}

/// A function that the model defines.
struct FunctionMessage {
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> default_attributes;
  std::vector<NodeMessage> nodes;
  int64_t opset = 0;
  std::size_t bytes = 0;  ///< The size of the message.
};

/// Returns the name under which a function is found.
inline std::string function_key(std::string_view domain, std::string_view name,
                                std::string_view overload) {
  return std::string{domain == "ai.onnx" ? "" : domain}
      .append(1, '\0')
      .append(name)
      .append(1, '\0')
      .append(overload);
}

[[gnu::cold]] inline FunctionMessage read_function(std::string_view message,
                                                   std::size_t& node_count) {
  count_nodes(message, FunctionField::node, node_count);
  FunctionMessage function;
  for (ProtoReader field{message}; field.next();) {
    switch (field.number()) {
      case FunctionField::input: function.inputs.push_back(field.bytes()); break;
      case FunctionField::output: function.outputs.push_back(field.bytes()); break;
      case FunctionField::attribute_proto:
        function.default_attributes.push_back(field.bytes());
        break;
      case FunctionField::node:
        function.nodes.push_back(read_node(field.bytes(), 0, node_count));
        break;
      default: break;
    }
  }
  function.opset = read_opset(message, FunctionField::opset_import);
  function.bytes = message.size();
  return function;
}

}  // namespace sennit::detail::onnx
