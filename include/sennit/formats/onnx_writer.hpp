#pragma once

// Encodes a graph that has only ONNX's own operators as an ONNX file.

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/formats/onnx_fields.hpp>
#include <sennit/formats/onnx_opsets.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/protobuf_writer.hpp>

namespace sennit::detail::onnx {

/// `code` is ONNX's number for the type.
inline ProtoWriter tensor_message(const Shape& shape, int64_t code,
                                  std::span<const std::byte> bytes, const std::string& name) {
  ProtoWriter message;
  for (const int64_t extent : shape) message.integer(TensorField::dims, extent);
  message.integer(TensorField::data_type, code).text(TensorField::name, name);
  message.text(TensorField::raw_data, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return message;
}

inline ProtoWriter tensor_message(const Tensor& tensor, const std::string& name) {
  return tensor_message(tensor.shape(), onnx_code(tensor.type()), tensor.bytes(), name);
}

/// Packs the low `bits` of each byte, the first in the lowest place.
inline std::vector<std::byte> pack_bits(std::span<const std::byte> values, std::size_t bits) {
  const std::size_t per_byte = 8 / bits;
  std::vector<std::byte> packed((values.size() + per_byte - 1) / per_byte);
  for (std::size_t i = 0; i < values.size(); ++i)
    packed[i / per_byte] |= (values[i] & ~(std::byte{0xff} << bits)) << (i % per_byte * bits);
  return packed;
}

/// Returns the TensorShapeProto of a port that has a shape. ONNX gives a name only to an open axis.
inline ProtoWriter shape_message(const Port& port) {
  ProtoWriter message;
  for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
    const int64_t extent = (*port.shape)[axis];
    ProtoWriter dimension;
    if (extent >= 0) {
      dimension.integer(DimensionField::dim_value, extent);
    } else if (axis < port.axis_names.size() && !port.axis_names[axis].empty()) {
      dimension.text(DimensionField::dim_param, port.axis_names[axis]);
    }
    message.message(ShapeField::dim, dimension);
  }
  return message;
}

inline ProtoWriter port_message(const Port& port) {
  ProtoWriter message;
  message.text(ValueInfoField::name, port.name);
  if (!port.type) return message;
  ProtoWriter tensor;
  tensor.integer(TensorTypeField::elem_type, onnx_code(*port.type));
  if (port.shape) tensor.message(TensorTypeField::shape, shape_message(port));
  ProtoWriter type;
  type.message(TypeField::tensor_type, tensor);
  const auto wrap = [&](int container) {
    const ProtoWriter inner =
        ProtoWriter{}.message(ContainerField::elem_type, std::exchange(type, {}));
    type.message(container, inner);
  };
  if (port.is_sequence) wrap(TypeField::sequence_type);
  if (port.is_optional) wrap(TypeField::optional_type);
  return message.message(ValueInfoField::type, type);
}

/// Writes the value of any kind of attribute into `message`, and returns its `AttributeType`.
struct AttributeValueWriter {
  ProtoWriter& message;

  int operator()(int64_t integer) const {
    message.integer(AttributeField::i, integer);
    return AttributeType::integer;
  }
  int operator()(float real) const {
    message.real(AttributeField::f, real);
    return AttributeType::real;
  }
  int operator()(const std::string& text) const {
    message.text(AttributeField::s, text);
    return AttributeType::text;
  }
  int operator()(const Tensor& tensor) const {
    message.message(AttributeField::t, tensor_message(tensor, ""));
    return AttributeType::tensor;
  }
  int operator()(const std::vector<int64_t>& integers) const {
    for (const int64_t integer : integers) message.integer(AttributeField::ints, integer);
    return AttributeType::integers;
  }
  int operator()(const std::vector<float>& reals) const {
    for (const float real : reals) message.real(AttributeField::floats, real);
    return AttributeType::reals;
  }
  int operator()(const std::vector<std::string>& texts) const {
    for (const std::string& text : texts) message.text(AttributeField::strings, text);
    return AttributeType::texts;
  }
};

inline ProtoWriter attribute_message(const Attribute& attribute) {
  ProtoWriter message;
  message.text(AttributeField::name, attribute.name);
  const int type = std::visit(AttributeValueWriter{message}, attribute.value);
  message.integer(AttributeField::type, type);
  return message;
}

/// Writes a GraphProto, and gives each of its values and nodes a name of its own.
class GraphWriter {
 public:
  explicit GraphWriter(const GraphData& graph)
      : graph_(graph), names_(graph.constants.size()), is_named_in_node_(graph.constants.size()) {}

  ProtoWriter message() {
    name_ports_and_parameters();
    ProtoWriter message = body_message(graph_.body, graph_.outputs);
    for (const GraphInput& input : graph_.inputs) {
      Port port = input.port;
      if (input.shape_is_a_hint && port.shape) port.shape = Shape(port.shape->size(), -1);
      message.message(GraphField::input, port_message(port));
    }
    for (std::size_t id = 0; id < names_.size(); ++id) {
      if (is_named_in_node_[id] && graph_.constants[id])
        message.message(GraphField::initializer, initializer(id));
    }
    return message;
  }

  /// Returns the opset of each domain that the nodes written so far need.
  [[nodiscard]] const std::map<std::string, int64_t>& opsets() const { return opsets_; }

 private:
  /// Encodes a constant, in its narrow type again if that has been widened.
  ProtoWriter initializer(std::size_t id) {
    const Tensor& tensor = *graph_.constants[id];
    const auto integers = graph_.narrow_integers.find(static_cast<std::int32_t>(id));
    if (integers != graph_.narrow_integers.end()) {
      const int bits = narrow_integer_from_onnx(integers->second).value().bits;
      if (bits == 2) opsets_[""] = std::max<int64_t>(opsets_[""], 25);
      return tensor_message(tensor.shape(), integers->second,
                            pack_bits(tensor.bytes(), to_size(bits)), names_[id]);
    }
    const auto half = graph_.widened.find(static_cast<std::int32_t>(id));
    if (half == graph_.widened.end()) return tensor_message(tensor, names_[id]);
    const std::vector<double> values(tensor.values().begin(), tensor.values().end());
    Tensor narrow{half->second, tensor.shape()};
    narrow_values(values.data(), narrow.size(), narrow.type(), narrow.bytes().data(), 0, 1);
    return tensor_message(narrow, names_[id]);
  }

  void name_ports_and_parameters() {
    for (const GraphInput& input : graph_.inputs) {
      names_[to_size(input.value.id())] = input.port.name;
      taken_.insert(input.port.name);
    }
    for (const Port& output : graph_.outputs) {
      if (!taken_.insert(output.name).second)
        fail({"two inputs or outputs are named \"", output.name, "\"."});
    }
    for (const auto& [name, value] : graph_.parameters) names_[to_size(value.id())] = unique(name);
  }

  std::string unique(std::string name) {
    while (!taken_.insert(name).second) name += '_' + std::to_string(taken_.size());
    return name;
  }

  std::string name_of(Value value) {
    if (!value) return "";
    const std::size_t id = to_size(value.id());
    is_named_in_node_[id] = true;
    if (names_[id].empty()) names_[id] = unique("value_" + std::to_string(id));
    return names_[id];
  }

  ProtoWriter node_message(const GraphNode& node) {
    ProtoWriter message;
    for (const Value input : node.inputs) message.text(NodeField::input, name_of(input));
    for (const Value output : node.outputs) message.text(NodeField::output, name_of(output));
    message.text(NodeField::name, unique(node.name));
    const std::size_t dot = node.op.rfind('.');
    if (dot == std::string::npos) {
      message.text(NodeField::op_type, node.op);
      opsets_[""] = std::max(opsets_[""], first_opset_of(node));
    } else {
      message.text(NodeField::op_type, node.op.substr(dot + 1));
      message.text(NodeField::domain, node.op.substr(0, dot));
      opsets_[node.op.substr(0, dot)] = 1;
    }
    for (const Attribute& attribute : node.attributes)
      message.message(NodeField::attribute, attribute_message(attribute));
    for (std::size_t i = 0; i < node.branches.size(); ++i) {
      ProtoWriter branch;
      branch.text(AttributeField::name, node.branches.size() == 1 ? "body"
                                        : i == 0                  ? "then_branch"
                                                                  : "else_branch");
      branch.message(AttributeField::g, body_message(node.branches[i], {}));
      branch.integer(AttributeField::type, AttributeType::graph);
      message.message(NodeField::attribute, branch);
    }
    return message;
  }

  /// `outputs` is empty for a branch, whose results have no names.
  ProtoWriter body_message(const GraphBody& body, std::vector<Port> outputs) {
    ProtoWriter message;
    for (const Value argument : body.arguments)
      message.message(GraphField::input, port_message({name_of(argument)}));
    for (const GraphNode& node : body.nodes) message.message(GraphField::node, node_message(node));
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      if (i == outputs.size())
        outputs.emplace_back(i < body.declared.size() ? body.declared[i] : Port{}).name =
            unique("result");
      ProtoWriter identity;
      identity.text(NodeField::input, name_of(body.results[i]));
      identity.text(NodeField::output, outputs[i].name).text(NodeField::op_type, "Identity");
      message.message(GraphField::node, identity);
      message.message(GraphField::output, port_message(outputs[i]));
    }
    message.text(GraphField::name, unique("graph"));
    return message;
  }

  const GraphData& graph_;
  std::vector<std::string> names_;      ///< Each value's name, by value id.
  std::vector<bool> is_named_in_node_;  ///< By value id. Constants that no node reads are left out.
  std::set<std::string> taken_;
  std::map<std::string, int64_t> opsets_{{"", 21}};
};

/// Returns the bytes of an ONNX file. The graph's operators must have the forms of opset 21 or
/// later. All of its metadata goes into `metadata_props`, so that an import gives it back.
inline std::string encode_model(const GraphData& graph) {
  constexpr int64_t ir_version = 10;
  ProtoWriter file;
  file.integer(ModelField::ir_version, ir_version).text(ModelField::producer_name, "Sennit");
  GraphWriter writer{graph};
  file.message(ModelField::graph, writer.message());
  for (const auto& [domain, opset] : writer.opsets()) {
    file.message(
        ModelField::opset_import,
        ProtoWriter{}.text(OpsetField::domain, domain).integer(OpsetField::version, opset));
  }
  for (const auto& [key, value] : graph.metadata) {
    file.message(ModelField::metadata_props,
                 ProtoWriter{}.text(EntryField::key, key).text(EntryField::value, value));
  }
  if (file.bytes.size() > INT32_MAX) {
    fail(ErrorCode::limit_exceeded,
         {"it takes ", file.bytes.size(), " bytes, but an ONNX file holds 2 GiB."});
  }
  return std::move(file.bytes);
}

}  // namespace sennit::detail::onnx
