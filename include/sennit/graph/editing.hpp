#pragma once

// Looks into a graph and cuts it down, as fine-tuning needs. Parameters keep their names and
// values.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/graph/liveness.hpp>

namespace sennit {

struct NodeInfo {
  std::string name;
  std::string op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
};

namespace detail {

/// Returns which values `ends` depend on. It changes the graph's results while it looks.
inline Liveness liveness_of(Graph& graph, const std::vector<Value>& ends) {
  for (const Value end : ends) {
    require_own(graph, end);
    if (!end) fail({data_of(graph).name, ": a value is empty, but must be one of the graph's."});
  }
  GraphData& data = data_of(graph);
  std::vector<Value> results = std::exchange(data.body.results, ends);
  Liveness liveness{data};
  data.body.results = std::move(results);
  return liveness;
}

inline std::vector<std::string> parameters_for(Graph& graph, const std::vector<Value>& ends) {
  const Liveness liveness = liveness_of(graph, ends);
  std::vector<std::string> names;
  for (const auto& [name, parameter] : data_of(graph).parameters) {
    if (liveness.is_needed(parameter)) names.push_back(name);
  }
  return names;
}

/// Removes the nodes, the inputs and the parameters that `ends` do not depend on.
inline void keep_only_needed(Graph& graph, const std::vector<Value>& ends) {
  const Liveness liveness = liveness_of(graph, ends);
  GraphData& data = data_of(graph);
  std::vector<bool> stays(data.constants.size());
  const auto keep = [&](const std::vector<Value>& values) {
    for (const Value value : values) {
      if (value) stays[to_size(value.id())] = true;
    }
  };
  keep(ends);
  std::vector<Value> removed;
  for (std::vector<GraphBody*> open{&data.body}; !open.empty();) {
    GraphBody& body = *open.back();
    open.pop_back();
    if (&body != &data.body) keep(body.results);
    for (const GraphNode& node : body.nodes) {
      if (!liveness.is_needed(node))
        removed.insert(removed.end(), node.outputs.begin(), node.outputs.end());
    }
    std::erase_if(body.nodes, [&](const GraphNode& node) { return !liveness.is_needed(node); });
    for (GraphNode& node : body.nodes) {
      keep(node.inputs);
      keep(node.outputs);
      for (GraphBody& branch : node.branches) open.push_back(&branch);
    }
  }
  const auto goes = [&](Value value) { return !value || !stays[to_size(value.id())]; };
  for (const GraphInput& input : data.inputs) {
    if (goes(input.value)) removed.push_back(input.value);
  }
  std::erase_if(data.inputs, [&](const GraphInput& input) { return goes(input.value); });
  std::erase_if(data.defaults, [&](const GraphInput& input) { return goes(input.value); });
  std::erase_if(data.value_names, [&](const auto& entry) { return goes(entry.second); });
  for (auto entry = data.parameters.begin(); entry != data.parameters.end();) {
    if (!goes(entry->second)) {
      ++entry;
      continue;
    }
    removed.push_back(entry->second);
    data.imported.erase(entry->second.id());
    data.constants[to_size(entry->second.id())] = nullptr;
    entry = data.parameters.erase(entry);
  }
  for (const Value value : removed) {
    if (value) mark_removed(graph, value);
  }
  // Copies of a parameter that has gone become copies of the first of themselves.
  std::map<std::int32_t, Value> heirs;
  for (const auto& [name, value] : data.parameters) {
    const auto imported = data.imported.find(value.id());
    if (imported == data.imported.end()) continue;
    Value& original = imported->second.original;
    if (!original || !goes(original)) continue;
    const auto [heir, is_first] = heirs.emplace(original.id(), value);
    original = is_first ? Value{} : heir->second;
  }
}

/// True if two names are alike but for their case: one is in the other, or a letter or two differ.
inline bool are_similar(std::string wanted, std::string other) {
  for (std::string* name : {&wanted, &other}) {
    for (char& letter : *name) {
      if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
  }
  if (other.find(wanted) != std::string::npos) return true;
  if (other.size() >= 3 && wanted.find(other) != std::string::npos) return true;
  const auto same_start = std::ranges::mismatch(wanted, other).in1 - wanted.begin();
  const auto same_end =
      std::mismatch(wanted.rbegin(), wanted.rend(), other.rbegin(), other.rend()).first -
      wanted.rbegin();
  const auto longer = std::max(std::ssize(wanted), std::ssize(other));
  return longer >= 4 && same_start + same_end + 2 >= longer;
}

}  // namespace detail

/// Returns the graph's nodes in an order in which they can run, without those inside branches and
/// loops.
[[nodiscard]] inline std::vector<NodeInfo> nodes_of(const Graph& graph) {
  std::vector<NodeInfo> nodes;
  for (const detail::GraphNode& node : detail::data_of(graph).body.nodes)
    nodes.push_back({node.name, node.op, node.inputs, node.outputs});
  return nodes;
}

[[nodiscard]] inline std::vector<Port> inputs_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const detail::GraphInput& input : detail::data_of(graph).inputs) ports.push_back(input.port);
  return ports;
}

[[nodiscard]] inline std::vector<Port> outputs_of(const Graph& graph) {
  return detail::data_of(graph).outputs;
}

/// Returns the input, the parameter, the output or the ONNX file's tensor of this name. Failing
/// those, it returns the first output of the last node of that name, which is a layer's result. If
/// there is none, it throws, and lists similar names.
[[nodiscard]] inline Value find_value(const Graph& graph, const std::string& name) {
  if (const Value value = graph.find(name)) return value;
  const detail::GraphData& data = detail::data_of(graph);
  std::string similar;
  const auto matches = [&](const std::string& other) {
    const std::string quoted = '"' + other + '"';
    if (similar.size() < 400 && detail::are_similar(name, other) &&
        similar.find(quoted) == std::string::npos)
      similar += (similar.empty() ? "; the nearest are " : ", ") + quoted;
    return other == name;
  };
  for (std::size_t i = 0; i < data.outputs.size(); ++i) {
    if (matches(data.outputs[i].name)) return data.body.results[i];
  }
  for (const auto& [other, value] : data.value_names) {
    if (matches(other)) return value;
  }
  for (auto node = data.body.nodes.rbegin(); node != data.body.nodes.rend(); ++node) {
    if (!node->outputs.empty() && matches(node->name)) return node->outputs[0];
  }
  for (const detail::GraphInput& input : data.inputs) matches(input.port.name);
  for (const auto& [other, value] : data.parameters) matches(other);
  detail::fail({data.name, ": no value or node is named \"", name, "\"", similar, "."});
}

/// Returns the full names of the parameters that `value` depends on, as `TrainOptions::frozen` and
/// a `ParameterGroup` take them.
[[nodiscard]] inline std::vector<std::string> parameters_before(Graph graph, Value value) {
  return detail::parameters_for(graph, {value});
}

/// Returns the full names of the parameters of the nodes named `node`: those that they read, as
/// they are or through transposes and other formulas of constants. Throws if there is no such node.
[[nodiscard]] inline std::vector<std::string> parameters_of(Graph graph, const std::string& node) {
  using namespace detail;
  const GraphData& data = data_of(graph);
  std::vector<bool> is_constant(data.constants.size());
  for (std::size_t id = 0; id < is_constant.size(); ++id)
    is_constant[id] = data.constants[id] != nullptr;
  const auto is_fixed = [&](Value value) { return !value || is_constant[to_size(value.id())]; };
  std::vector<Value> operands;
  bool is_found = false;
  for (const GraphNode& one : data.body.nodes) {
    const bool folds = one.branches.empty() && std::ranges::all_of(one.inputs, is_fixed);
    for (const Value output : one.outputs) is_constant[to_size(output.id())] = folds;
    if (one.name != node) continue;
    is_found = true;
    for (const Value input : one.inputs) {
      if (input && is_fixed(input)) operands.push_back(input);
    }
  }
  if (!is_found) fail({data.name, ": no node is named \"", node, "\"."});
  return parameters_for(graph, operands);
}

/// Keeps only the nodes, the inputs and the parameters that `ends` depend on, and drops all
/// outputs. New layers and outputs can then be added. A value that was cut away is refused from
/// then on.
inline void cut_at(Graph& graph, const std::vector<Value>& ends) {
  detail::keep_only_needed(graph, ends);
  detail::data_of(graph).body.results.clear();
  detail::data_of(graph).outputs.clear();
}

/// Removes an output, with the nodes, the inputs and the parameters that no other output needs.
inline void drop_output(Graph& graph, const std::string& name) {
  detail::GraphData& data = detail::data_of(graph);
  const auto port = std::ranges::find(data.outputs, name, &Port::name);
  if (port == data.outputs.end()) detail::fail({data.name, ": no output is named \"", name, "\"."});
  data.body.results.erase(data.body.results.begin() + (port - data.outputs.begin()));
  data.outputs.erase(port);
  detail::keep_only_needed(graph, std::vector<Value>{data.body.results});
}

}  // namespace sennit
