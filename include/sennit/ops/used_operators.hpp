#pragma once

// Tells which built-in operators a graph needs, and how a program names them in `choose_operators`.

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/plan/operator.hpp>
#ifndef SENNIT_PRECOMPILED
#include <sennit/ops/all.hpp>
#endif

namespace sennit {

/// A built-in operator, as a graph and as a program name it.
struct UsedOperator {
  std::string name;      ///< The name in a graph, such as "Conv" or "com.microsoft.Gelu".
  std::string constant;  ///< The name in `sennit::ops`, such as "Conv" or "MicrosoftGelu".
  std::string header;    ///< The file that defines the constant, such as "sennit/ops/conv.hpp".
};

namespace detail {

inline void collect_operator_names(const GraphBody& body, std::set<std::string_view>& names) {
  for (const GraphNode& node : body.nodes) {
    names.insert(node.op);
    for (const GraphBody& branch : node.branches) collect_operator_names(branch, names);
  }
}

inline std::string constant_of_operator(std::string_view name) {
  constexpr std::string_view own_domain = "sennit.";
  constexpr std::string_view microsoft = "com.microsoft.";
  if (name.starts_with(own_domain))
    return std::string{"Sennit"}.append(name.substr(own_domain.size()));
  if (name.starts_with(microsoft))
    return std::string{"Microsoft"}.append(name.substr(microsoft.size()));
  return std::string{name};
}

}  // namespace detail

/// Returns the built-in operators of the graph's nodes, with those in both branches of each `If`.
/// Each is listed once, next to the others of its header. Any other operator is left out.
template <class Build = detail::ThisBuild>
[[nodiscard]] std::vector<UsedOperator> used_operators(const Graph& graph) {
  std::set<std::string_view> names;
  detail::collect_operator_names(detail::data_of(graph).body, names);
  std::vector<UsedOperator> used;
  for (const detail::OperatorFamily& family : operator_families(Build{})) {
    for (const detail::Operator* member : family.members) {
      if (!names.contains(member->name)) continue;
      used.push_back({std::string{member->name}, detail::constant_of_operator(member->name),
                      std::string{"sennit/ops/"}.append(family.header).append(".hpp")});
    }
  }
  return used;
}

}  // namespace sennit
