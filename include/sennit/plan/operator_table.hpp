#pragma once

// A model's operators by name, and the check of its graph against them.

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <sennit/graph/custom_operator.hpp>
#include <sennit/graph/liveness.hpp>
#include <sennit/plan/operator.hpp>

namespace sennit::detail {

/// What one model means by an operator's name. Exactly one of the two pointers is set.
struct Definition {
  const Operator* schema = nullptr;
  const CustomOperator* custom = nullptr;
  std::function<void(Site&)> rule{};

  /// Returns whether the operator is lowered to steps that give the same results in each run.
  [[nodiscard]] bool is_pure_rule() const {
    return rule && (custom != nullptr ? custom->is_pure : !schema->is_random);
  }
};

using OperatorTable = std::unordered_map<std::string_view, Definition>;

/// Returns " = " and an attribute's value for a message, if it is an integer or text.
inline std::string describe_value(const Attribute& attribute) {
  std::string text;
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) text = std::to_string(*integer);
  if (const auto* one = std::get_if<std::string>(&attribute.value)) text = *one;
  if (const auto* list = std::get_if<std::vector<std::string>>(&attribute.value)) {
    for (const std::string& name : *list) text.append(text.empty() ? "" : ",").append(name);
  }
  return text.empty() ? text : " = " + text.substr(0, 64);
}

inline bool is_among(const Choices& choices, const Attribute& attribute) {
  bool found = false;
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    for (const int64_t choice : choices.integers) found = found || choice == *integer;
  }
  if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    for (const char* choice : choices.texts) found = found || choice == *text;
  }
  return found;
}

inline bool takes(const Definition& definition, const Attribute& attribute) {
  if (definition.custom != nullptr) {
    for (const std::string& name : definition.custom->attributes) {
      if (name == attribute.name) return true;
    }
    return false;
  }
  for (const AttributeSchema& one : definition.schema->attributes) {
    if (one.name == attribute.name)
      return one.choices == nullptr || is_among(*one.choices, attribute);
  }
  return false;
}

/// Describes what the definition does not support in a node, such as "antialias = 1". The result is
/// empty if the node is supported.
inline std::string objections(const Definition& definition, const GraphNode& node) {
  std::string found = node.unsupported;
  const auto object = [&](const std::string& what) {
    if (!what.empty()) found.append(found.empty() ? "" : " and ").append(what);
  };
  if (const Operator* schema = definition.schema) {
    if (node.needs_opset > 0)
      object("a file older than its opset " + std::to_string(node.needs_opset));
    if (node.inputs.size() > schema->inputs) object(std::to_string(node.inputs.size()) + " inputs");
    if (node.outputs.size() > schema->outputs)
      object(std::to_string(node.outputs.size()) + " outputs");
    if (schema->objection != nullptr) object(schema->objection(node));
  }
  for (const Attribute& attribute : node.attributes) {
    if (!takes(definition, attribute)) object(attribute.name + describe_value(attribute));
  }
  return found;
}

/// The unsupported nodes that a graph's outputs depend on, counted by their operator and what is
/// wrong with them.
class Refusals {
 public:
  // NOLINTNEXTLINE(misc-no-recursion)
  void add(const OperatorTable& table, const Liveness& liveness, const GraphBody& body) {
    for (const GraphNode& node : body.nodes) {
      if (!liveness.is_needed(node)) continue;
      const auto entry = table.find(node.op);
      const std::string with =
          entry != table.end() ? objections(entry->second, node) : node.unsupported;
      if (entry == table.end() || !with.empty())
        count(node, with.empty() ? node.op : node.op + " with " + with);
      for (const GraphBody& branch : node.branches) add(table, liveness, branch);
    }
  }

  /// Throws if there is any such node. `advice` ends the message.
  void require_none(std::string_view advice) const {
    if (kinds_.empty()) return;
    std::string list;
    for (std::size_t i = 0; i < kinds_.size() && i < most_shown; ++i) {
      const Kind& kind = kinds_[i];
      if (i > 0) list += ", ";
      if (kind.nodes > 1) list.append(std::to_string(kind.nodes)).append(" like ");
      list.append("\"").append(kind.first->name).append("\" (").append(kind.fault).append(")");
    }
    fail(ErrorCode::unsupported,
         {nodes_, nodes_ == 1 ? " node is" : " nodes are", " not supported: ", list,
          kinds_.size() > most_shown ? ", and more kinds." : ".", advice});
  }

 private:
  static constexpr std::size_t most_shown = 100;

  struct Kind {
    std::string fault;
    const GraphNode* first;
    std::size_t nodes;
  };

  void count(const GraphNode& node, const std::string& fault) {
    const std::size_t index = indices_.try_emplace(fault, kinds_.size()).first->second;
    if (index == kinds_.size()) kinds_.push_back({fault, &node, 0});
    ++kinds_[index].nodes;
    ++nodes_;
  }

  std::vector<Kind> kinds_;
  std::unordered_map<std::string, std::size_t> indices_;
  std::size_t nodes_ = 0;
};

}  // namespace sennit::detail
