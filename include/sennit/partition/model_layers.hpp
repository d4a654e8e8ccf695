#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/graph/branches.hpp>
#include <sennit/partition/layer_graph.hpp>
#include <sennit/run/profile.hpp>

namespace sennit {
namespace detail {

class LayerGraphBuilder {
 public:
  LayerGraph graph;

  explicit LayerGraphBuilder(const Analysis& analysis)
      : nodes_(analysis.nodes),
        follows_(follow_inputs(analysis)),
        readers_(nodes_.size()),
        layer_of_(nodes_.size(), -1) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].source_outputs.size() != nodes_[i].sources.size())
        fail(
            {"the node \"", nodes_[i].name, "\" must have one of source_outputs for each source."});
      for (const std::size_t source : nodes_[i].sources) readers_[source].push_back(i);
    }
    std::vector<std::size_t> constants;
    for (std::size_t first = 0, end = 1; first < nodes_.size(); first = end++) {
      if (nodes_[first].op == "Input") continue;
      bool follows = follows_[first];
      for (; end < nodes_.size() && nodes_[end].name == nodes_[first].name; ++end)
        follows = follows || follows_[end];
      follows ? add_group(first, end) : constants.push_back(first);
    }
    if (graph.layers.empty()) fail({"the model computes nothing from its inputs."});
    // Each stage can make its own constants, so their nodes may stand anywhere.
    for (const std::size_t node : constants) graph.layers[0].nodes.push_back(nodes_[node].name);
    add_flows();
    for (auto& [id, flow] : weights_) {
      if (flow.to.size() == 1) graph.layers[to_size(flow.to[0])].weight_bytes += flow.size;
      if (flow.to.size() > 1) graph.flows.push_back(std::move(flow));
    }
  }

 private:
  /// True if each output channel of the node depends on all input channels. Cores share a layer by
  /// its output channels, so such a node needs its whole input on each core.
  static bool mixes_channels(const NodeAnalysis& node) {
    constexpr std::array<std::string_view, 11> ops{"Conv",
                                                   "ConvTranspose",
                                                   "Gemm",
                                                   "MatMul",
                                                   "LSTM",
                                                   "GRU",
                                                   "RNN",
                                                   "sennit.Recurrent",
                                                   "LRN",
                                                   "Softmax",
                                                   "LayerNormalization"};
    return std::ranges::count(ops, node.op) > 0;
  }

  static double bytes_of(const TensorType& tensor) {
    return static_cast<double>(tensor_bytes(tensor.type, tensor.shape));
  }

  static double channels_of(const NodeAnalysis& node) {
    if (node.outputs.empty() || node.outputs[0].shape.empty()) return 1;
    const Shape& shape = node.outputs[0].shape;
    const bool is_image = shape.size() > 2 && (!mixes_channels(node) ||
                                               node.op.starts_with("Conv") || node.op == "LRN");
    return std::max(1.0, static_cast<double>(is_image ? shape[1] : shape.back()));
  }

  /// Returns the layer that the nodes from `first` to `end` can join, or -1. They join a layer if
  /// they are the only readers of its last tensor, and only transform it element by element.
  [[nodiscard]] int host_layer(std::size_t first, std::size_t end) const {
    std::size_t only = first;
    for (std::size_t i = first; i < end; ++i) {
      if (mixes_channels(nodes_[i])) return -1;
      for (const std::size_t source : nodes_[i].sources) {
        if (source >= first || !follows_[source]) continue;
        if (only != first && only != source) return -1;
        only = source;
      }
    }
    const auto is_own = [&](std::size_t reader) { return reader >= first && reader < end; };
    const std::vector<TensorType>& in = nodes_[only].outputs;
    const std::vector<TensorType>& out = nodes_[end - 1].outputs;
    const bool joins = std::ranges::all_of(readers_[only], is_own) && in.size() == 1 &&
                       !out.empty() && bytes_of(in[0]) == bytes_of(out[0]);
    return joins ? layer_of_[only] : -1;
  }

  void add_group(std::size_t first, std::size_t end) {
    int index = host_layer(first, end);
    if (index < 0) {
      index = static_cast<int>(graph.layers.size());
      graph.layers.push_back({.name = nodes_[first].name});
    }
    LayerGraph::Layer& layer = graph.layers[to_size(index)];
    layer.nodes.push_back(nodes_[first].name);
    for (std::size_t i = first; i < end; ++i) {
      const NodeAnalysis& node = nodes_[i];
      layer_of_[i] = index;
      if (!follows_[i]) continue;
      if (layer.op.empty() || node.flops > layer.work) {
        layer.op = node.op;
        layer.useful_cores = channels_of(node);
      }
      layer.work += node.flops;
      for (const auto& [id, bytes] : node.weights) {
        LayerGraph::Flow& flow =
            weights_
                .try_emplace(
                    id, LayerGraph::Flow{.size = static_cast<double>(bytes), .is_weights = true})
                .first->second;
        if (std::ranges::find(flow.to, index) == flow.to.end()) flow.to.push_back(index);
      }
    }
  }

  void add_flows() {
    std::map<std::pair<std::size_t, std::size_t>, LayerGraph::Flow> flows;
    const auto flow_of = [&](std::size_t node, std::size_t output) -> LayerGraph::Flow& {
      if (output >= nodes_[node].outputs.size())
        fail({"the node \"", nodes_[node].name, "\" has no output ", output, "."});
      const LayerGraph::Flow fresh{.from = layer_of_[node],
                                   .size = bytes_of(nodes_[node].outputs[output])};
      return flows.try_emplace({node, output}, fresh).first->second;
    };
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const NodeAnalysis& node = nodes_[i];
      for (const std::size_t output : node.model_outputs) {
        if (follows_[i]) flow_of(i, output).is_output = true;
      }
      for (std::size_t j = 0; j < node.sources.size(); ++j) {
        if (!follows_[node.sources[j]] || layer_of_[node.sources[j]] == layer_of_[i]) continue;
        LayerGraph::Flow& flow = flow_of(node.sources[j], node.source_outputs[j]);
        if (flow.to.empty() || flow.to.back() != layer_of_[i]) flow.to.push_back(layer_of_[i]);
      }
    }
    std::vector<bool> gathers(graph.layers.size());
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (follows_[i] && mixes_channels(nodes_[i])) gathers[to_size(layer_of_[i])] = true;
    }
    for (auto& [tensor, flow] : flows) {
      if (flow.from >= 0) graph.layers[to_size(flow.from)].activation_bytes += flow.size;
      for (const int layer : flow.to) {
        graph.layers[to_size(layer)].activation_bytes += flow.size;
        if (gathers[to_size(layer)]) flow.gatherers.push_back(layer);
      }
      graph.flows.push_back(std::move(flow));
    }
  }

  const std::vector<NodeAnalysis>& nodes_;
  std::vector<bool> follows_;  ///< Whether each node depends on an input of the model.
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<int> layer_of_;
  std::map<std::size_t, LayerGraph::Flow> weights_;
};

}  // namespace detail

/// Returns a model's layers in FLOPs and bytes, for a `ChipCostModel`. Scales, biases and
/// activations join the layer before them.
[[nodiscard]] inline LayerGraph layer_graph(const Analysis& analysis) {
  LayerGraph graph = detail::LayerGraphBuilder{analysis}.graph;
  graph.units = LayerGraph::Units::flops_and_bytes;
  return graph;
}

/// Returns a model's layers in milliseconds, for a `ProfiledCostModel`: each layer has the times of
/// its steps in `profile`.
[[nodiscard]] inline LayerGraph layer_graph(const Analysis& analysis, const Profile& profile) {
  constexpr double bytes_a_millisecond = 2e7;  // assumed, from one core's cache to another's
  LayerGraph graph = layer_graph(analysis);
  graph.units = LayerGraph::Units::milliseconds;
  std::unordered_map<std::string_view, LayerGraph::Layer*> by_node;
  for (LayerGraph::Layer& layer : graph.layers) {
    layer.work = 0;
    for (const std::string& node : layer.nodes) by_node[node] = &layer;
  }
  // A copy that the planner added has no node, and runs beside the step before it.
  LayerGraph::Layer* last = graph.layers.data();
  for (const StepProfile& step : profile.steps) {
    if (const auto found = by_node.find(step.node); found != by_node.end()) last = found->second;
    last->host_work = last->work += 1e3 * step.seconds;
  }
  for (LayerGraph::Flow& flow : graph.flows) flow.size /= flow.is_weights ? 1 : bytes_a_millisecond;
  return graph;
}

}  // namespace sennit
