#pragma once

// Decodes a node's attributes.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/formats/onnx_messages.hpp>

namespace sennit::detail::onnx {

/// An encoded AttributeProto, and the name under which it is given.
struct NamedAttribute {
  std::string_view name;
  std::string_view message;
};

/// Names a node's attributes. In a function, one that refers to an attribute of the call takes the
/// value from `of_call`, and is left out if there is none.
[[gnu::cold]] inline std::vector<NamedAttribute> resolve_attributes(
    const std::vector<std::string_view>& messages, const std::vector<NamedAttribute>& of_call) {
  std::vector<NamedAttribute> resolved;
  for (const std::string_view message : messages) {
    const std::string_view name = find_field(message, AttributeField::name).value_or("");
    const std::string_view reference =
        find_field(message, AttributeField::ref_attr_name).value_or("");
    if (reference.empty()) {
      resolved.push_back({name, message});
      continue;
    }
    for (const NamedAttribute& given : of_call) {
      if (given.name != reference) continue;
      resolved.push_back({name, given.message});
      break;
    }
  }
  return resolved;
}

/// Returns an attribute's value, or nothing if a graph cannot hold its kind.
[[gnu::cold]] inline std::optional<Attribute::Kinds> take_value(AttributeMessage& attribute,
                                                                TensorReader& tensors) {
  switch (attribute.type) {
    case AttributeType::real: return attribute.real;
    case AttributeType::integer: return attribute.integer;
    case AttributeType::text: return std::string{attribute.text};
    case AttributeType::reals: return std::move(attribute.reals);
    case AttributeType::integers: return std::move(attribute.integers);
    case AttributeType::texts: return std::move(attribute.texts);
    case AttributeType::sparse_tensor:
    case AttributeType::tensor: {
      const TensorHeader header{attribute.tensor, attribute.type == AttributeType::sparse_tensor};
      if (!type_from_onnx(header.code)) return std::nullopt;
      return tensors.read(header).tensor;
    }
    default: return std::nullopt;
  }
}

/// Returns the value of a `Constant` node if that is a tensor of narrow integers.
[[gnu::cold]] inline std::optional<TensorHeader> narrow_constant(
    const GraphNode& node, const std::vector<NamedAttribute>& attributes) {
  if (node.op != "Constant" || attributes.size() != 1 || attributes[0].name != "value") return {};
  const AttributeMessage attribute = read_attribute(attributes[0].message);
  if (attribute.type != AttributeType::tensor) return {};
  const TensorHeader header{attribute.tensor};
  return narrow_integer_from_onnx(header.code) ? std::optional{header} : std::nullopt;
}

/// Decodes an attribute into a node. If its kind is not supported, the node is marked as such.
[[gnu::cold]] inline void add_attribute(const NamedAttribute& given, GraphNode& node,
                                        TensorReader& tensors) {
  // An absent value needs no type here.
  if (node.op == "Optional" && given.name == "type") return;
  const std::string name{node.op == "Constant" && given.name == "sparse_value" ? "value"
                                                                               : given.name};
  if (node.attributes.contains(name)) fail({"a node has two attributes named \"", name, "\"."});
  AttributeMessage attribute = read_attribute(given.message);
  if (std::optional<Attribute::Kinds> value = take_value(attribute, tensors))
    return node.attributes.set({name, std::move(*value)});
  node.unsupported.append(node.unsupported.empty() ? "" : " and ").append(name);
  if (attribute.type == AttributeType::tensor)
    node.unsupported += " of type " + type_name(TensorHeader{attribute.tensor}.code);
}

}  // namespace sennit::detail::onnx
