#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <sennit/core/inline_vector.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail {

class HostCall;
class Site;
struct Pattern;
struct Rewrite;

/// The values that an attribute may have.
struct Choices {
  InlineVector<std::int64_t, 4> integers{};
  InlineVector<const char*, 8> texts{};
};

inline constexpr Choices zero_or_one{.integers = {0, 1}};
inline constexpr Choices only_zero{.integers = {0}};
inline constexpr Choices only_one{.integers = {1}};

struct AttributeSchema {
  const char* name = nullptr;
  const Choices* choices = nullptr;  ///< Null if the operator takes any value.
};

using AttributeSchemas = InlineVector<AttributeSchema, 12>;

/// Returns the attributes that a family of operators shares, followed by one member's own.
constexpr AttributeSchemas extended(AttributeSchemas shared, const AttributeSchemas& own) {
  for (const AttributeSchema& attribute : own) shared.push_back(attribute);
  return shared;
}

/// A built-in operator. It is constant data, so a program compiles the rule and the kernels of an
/// operator only if it names it.
struct Operator {
  static constexpr std::size_t many = max_nodes;

  std::string_view name;
  /// Checks a node's inputs, and emits the steps that give its outputs. It is null for an operator
  /// that has only `run`, or whose `Definition` brings the rule.
  void (*rule)(Site& site);
  std::size_t inputs = 1;         ///< The most inputs that a node may have.
  std::size_t outputs = 1;        ///< The most outputs.
  AttributeSchemas attributes{};  ///< A node with any other is refused.
  /// Optionally says what else is not supported in a node, such as "3 dimensions", or returns "".
  std::string (*objection)(const GraphNode& node) = nullptr;
  const Rewrite* rewrite = nullptr;  ///< A fusion that concerns only this operator's steps.
  /// The patterns that cannot occur without this operator, or one like it. Naming them here spares
  /// other programs their kernels.
  InlineVector<const Pattern*, 4> patterns{};
  /// True if the rule takes 16-bit floats as they are, and gives its outputs their exact types.
  /// Other rules get such inputs as float32, and their float32 outputs count as the first input's
  /// type; see plan/value_slots.hpp.
  bool takes_halves = false;
  bool is_random = false;  ///< True if the outputs differ from run to run, even on constants.
  /// Runs a node between two segments of steps, where it has no rule or its inputs are no
  /// tensors; see plan/segment.hpp.
  void (*run)(HostCall& call) = nullptr;
  std::string_view note{};  ///< A remark for docs/operators.md.
  bool is_layer = false;  ///< True if it multiplies by weights, which a narrow precision may round.
};

}  // namespace sennit::detail
