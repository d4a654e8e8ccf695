#pragma once

// Cuts a graph into the subgraphs of its stages.

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include <sennit/graph/checked_stages.hpp>
#include <sennit/graph/subgraph.hpp>
#include <sennit/graph/trace.hpp>

namespace sennit::detail {

/// Returns the tensor of a value that is one of the graph's constants.
using ConstantOf = std::function<std::shared_ptr<const Tensor>(Value)>;

class Splitter {
 public:
  Splitter(const GraphData& graph, const Trace& trace, const ConstantOf& constant_of)
      : graph_(graph),
        trace_(trace),
        nodes_(trace.nodes),
        constant_of_(constant_of),
        values_(graph.constants.size()) {}

  std::vector<Subgraph> run(const Stages& stages, const CheckedStages& checked) {
    own_.resize(stages.size());
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      Subgraph& part = subgraphs_.emplace_back(
          Subgraph{Graph{graph_.name + ", stage " + std::to_string(stage)}});
      for (const auto& [source, node] : checked.reads[stage]) part.dependencies.push_back(source);
      part.device = stages[stage].device;
    }
    describe_values(trace_, checked);
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].outputs.empty()) continue;
      const Info& first = info(nodes_[i].outputs.front());
      if (!first.flows || first.stage == CheckedStages::none) continue;
      for (const Value input : nodes_[i].inputs) bring(input, first.stage);
      copy_node(nodes_[i], first.stage);
    }
    for (std::size_t i = 0; i < graph_.outputs.size() && !stages.empty(); ++i) {
      const Value value = graph_.body.results[i];
      const std::size_t stage = info(value).stage != CheckedStages::none ? info(value).stage : 0;
      bring(value, stage);
      give(value, stage, graph_.outputs[i].name);
    }
    return std::move(subgraphs_);
  }

 private:
  struct Info {
    std::size_t node =
        CheckedStages::none;  ///< The producer's index in the trace, or `none` for a constant.
    std::size_t stage = CheckedStages::none;
    bool flows = false;
    std::string name{};
    TensorType type{};
  };

  Info& info(Value value) { return values_[to_size(value.id())]; }

  void describe_values(const Trace& trace, const CheckedStages& checked) {
    const std::vector<bool> flows = follow_inputs(trace.analysis);
    for (std::size_t i = 0, counted = 0; i < nodes_.size(); ++i) {
      const GraphNode& node = nodes_[i];
      const bool is_weights = node.op == "sennit.MissingWeights";
      for (std::size_t j = 0; j < node.outputs.size(); ++j) {
        info(node.outputs[j]) = is_weights
                                    ? Info{i}
                                    : Info{i, checked.of_node[counted], flows[counted],
                                           node.op == "Input" ? node.name : fresh_name(node.name),
                                           trace.analysis.nodes[counted].outputs[j]};
      }
      counted += is_weights ? 0 : 1;
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      Info& value = info(graph_.body.results[i]);
      for (const GraphInput& input : graph_.inputs) {
        if (input.port.name == graph_.outputs[i].name && input.value != graph_.body.results[i])
          fail({"an input and an output are both named \"", input.port.name,
                "\", so subgraphs could not tell them apart."});
      }
      if (value.stage != CheckedStages::none) value.name = graph_.outputs[i].name;
    }
  }

  std::string fresh_name(const std::string& node) {
    const auto is_port = [&](const std::string& name) {
      return std::ranges::count(graph_.outputs, name, &Port::name) > 0 ||
             std::ranges::any_of(graph_.inputs,
                                 [&](const GraphInput& input) { return input.port.name == name; });
    };
    std::string name;
    do name = node + ':' + std::to_string(counts_[node]++);
    while (is_port(name));
    return name;
  }

  void give(Value value, std::size_t stage, const std::string& name) {
    if (!given_.emplace(stage, name).second) return;
    subgraphs_[stage].graph.output(own_[stage].at(value.id()), name);
    subgraphs_[stage].outputs.push_back(name);
  }

  /// Makes a value available in a stage: as an input of the subgraph, or by copying the constants
  /// and nodes that it is computed from.
  void bring(Value wanted, std::size_t stage) {
    Subgraph& part = subgraphs_[stage];
    std::set<std::size_t> needed;
    for (std::vector open{wanted}; !open.empty();) {
      const Value value = open.back();
      open.pop_back();
      if (!value || own_[stage].contains(value.id())) continue;
      const Info& known = info(value);
      if (const auto& integers = trace_.integers[to_size(value.id())]) {
        own_[stage][value.id()] = part.graph.constant(*integers);
      } else if (known.flows) {
        own_[stage][value.id()] = part.graph.input(known.name, known.type.type, known.type.shape);
        part.inputs.push_back(known.name);
        if (known.stage != CheckedStages::none) give(value, known.stage, known.name);
      } else if (known.node == CheckedStages::none) {
        own_[stage][value.id()] = share_constant(part.graph, constant_of_(value));
      } else if (needed.insert(known.node).second) {
        open.insert(open.end(), nodes_[known.node].inputs.begin(), nodes_[known.node].inputs.end());
      }
    }
    for (const std::size_t node : needed) copy_node(nodes_[node], stage);
  }

  /// Copies a node into a stage's subgraph. An `If` has been decided already, so it only passes on
  /// its inputs, which are the taken branch's results.
  void copy_node(const GraphNode& node, std::size_t stage) {
    auto& own = own_[stage];
    std::vector<Value> values;
    values.reserve(node.inputs.size());
    for (const Value input : node.inputs) values.push_back(input ? own.at(input.id()) : input);
    if (node.op != "If") {
      Attributes attributes = node.attributes;
      // The stream makes a seed give the same random weights as in the whole model.
      if (node.op == "sennit.MissingWeights" && !attributes.contains("stream"))
        attributes.set({"stream", node.outputs[0].id()});
      values = subgraphs_[stage].graph.add_many(node.outputs.size(), node.op, values, attributes,
                                                node.name);
      data_of(subgraphs_[stage].graph).body.nodes.back().cell = node.cell;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) own[node.outputs[i].id()] = values[i];
  }

  const GraphData& graph_;
  const Trace& trace_;
  const std::vector<GraphNode>& nodes_;
  const ConstantOf& constant_of_;
  std::vector<Subgraph> subgraphs_;
  std::vector<Info> values_;
  std::vector<std::unordered_map<std::int32_t, Value>> own_;  ///< Each stage's copies of values.
  std::set<std::pair<std::size_t, std::string>> given_;
  std::map<std::string, int> counts_;
};

inline std::vector<Subgraph> split_graph(const GraphData& graph, const Trace& trace,
                                         const Stages& stages, const CheckedStages& checked,
                                         const ConstantOf& constant_of) {
  return Splitter{graph, trace, constant_of}.run(stages, checked);
}

}  // namespace sennit::detail
