#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/graph/branches.hpp>
#include <sennit/partition/layer_tiles.hpp>
#include <sennit/run/profile.hpp>

namespace sennit {
namespace detail {

class LayerGraphBuilder {
 public:
  LayerGraph graph;

  /// No float counts as more than `float_bytes`.
  LayerGraphBuilder(const Analysis& analysis, double float_bytes)
      : nodes_(analysis.nodes),
        float_bytes_(float_bytes),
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
  /// The flows by their producing node and its output.
  using Flows = std::map<std::pair<std::size_t, std::size_t>, LayerGraph::Flow>;

  static double bytes_of(const TensorType& tensor) {
    return static_cast<double>(tensor_bytes(tensor.type, tensor.shape));
  }

  /// Returns the bytes that one of a node's outputs takes on the chip. A dequantised tensor stays
  /// in its codes, unless the model gives it out.
  [[nodiscard]] double held_bytes(std::size_t index, std::size_t output) const {
    const NodeAnalysis& node = nodes_[index];
    if (output >= node.outputs.size())
      fail({"the node \"", node.name, "\" has no output ", output, "."});
    const TensorType* tensor = &node.outputs[output];
    if (op_is(node, {"DequantizeLinear"}) && !node.is_output && !node.sources.empty()) {
      const std::vector<TensorType>& codes = nodes_[node.sources[0]].outputs;
      if (node.source_outputs[0] < codes.size() &&
          codes[node.source_outputs[0]].shape == tensor->shape)
        tensor = &codes[node.source_outputs[0]];
    }
    const double bytes = bytes_of(*tensor);
    const auto values = static_cast<double>(size_of(tensor->shape));
    // Weights of 4 bits go with activations of 8.
    return is_float(tensor->type) ? std::min(bytes, values * std::max(float_bytes_, 1.0)) : bytes;
  }

  [[nodiscard]] double held_bytes(const NodeAnalysis::Weights& weights) const {
    const auto stored = static_cast<double>(weights.stored_bytes);
    const auto floats = static_cast<double>(weights.stored_floats);
    return floats > 0 ? std::min(stored, std::ceil(floats * float_bytes_)) : stored;
  }

  static double channels_of(const NodeAnalysis& node) {
    if (node.outputs.empty() || node.outputs[0].shape.empty()) return 1;
    const Shape& shape = node.outputs[0].shape;
    const bool is_image =
        shape.size() > 2 && (!mixes_channels(node) || is_convolution(node) || node.op == "LRN");
    // Attention with four axes has its heads on the second, and their channels on the last.
    if (is_attention(node) && shape.size() == 4)
      return std::max(1.0, static_cast<double>(shape[1] * shape[3]));
    return std::max(1.0, static_cast<double>(is_image ? shape[1] : shape.back()));
  }

  /// Returns the layer that the nodes from `first` to `end` can join, or -1. They join a layer if
  /// they are the only readers of its last tensor, do not mix its channels, and either keep its
  /// size or convert it to or from codes.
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
                       !out.empty() &&
                       (bytes_of(in[0]) == bytes_of(out[0]) || converts_codes(nodes_[first]));
    return joins ? layer_of_[only] : -1;
  }

  void add_group(std::size_t first, std::size_t end) {
    int index = host_layer(first, end);
    if (index < 0) {
      index = static_cast<int>(graph.layers.size());
      graph.layers.push_back({.name = nodes_[first].name});
      tiled_nodes_.emplace_back();
    }
    TiledNodes& tiled = tiled_nodes_[to_size(index)];
    LayerGraph::Layer& layer = graph.layers[to_size(index)];
    layer.nodes.push_back(nodes_[first].name);
    for (std::size_t i = first; i < end; ++i) {
      const NodeAnalysis& node = nodes_[i];
      layer_of_[i] = index;
      if (!follows_[i]) continue;
      // A conversion does little of a layer's work, however its operations are counted.
      if (tiled.main == nullptr || (node.flops > layer.work && !converts_codes(node))) {
        tiled.main = &node;
        layer.op = node.op;
        layer.useful_cores = channels_of(node);
      }
      layer.work += node.flops;
      tiled.window_rows += std::max(static_cast<double>(node.window_rows) - 1, 0.0);
      tiled.needs_all_rows = tiled.needs_all_rows || mixes_rows(node);
      for (const NodeAnalysis::Weights& weights : node.weights) {
        const LayerGraph::Flow fresh{.size = held_bytes(weights), .is_weights = true};
        LayerGraph::Flow& flow = weights_.try_emplace(weights.id, fresh).first->second;
        if (std::ranges::find(flow.to, index) == flow.to.end()) flow.to.push_back(index);
      }
    }
  }

  void add_flows() {
    Flows flows;
    const auto flow_of = [&, this](std::size_t node, std::size_t output) -> LayerGraph::Flow& {
      const LayerGraph::Flow fresh{.from = layer_of_[node], .size = held_bytes(node, output)};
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
      graph.flows.push_back(flow);
    }
    add_tiles(flows);
  }

  void add_tiles(const Flows& flows) {
    std::vector<std::vector<const Flows::value_type*>> read(graph.layers.size());
    for (const Flows::value_type& entry : flows) {
      for (const int layer : entry.second.to) read[to_size(layer)].push_back(&entry);
    }
    for (std::size_t layer = 0; layer < graph.layers.size(); ++layer) {
      const NodeAnalysis& main = *tiled_nodes_[layer].main;
      std::vector<TiledInput> inputs;
      for (const Flows::value_type* entry : read[layer]) {
        const auto [node, output] = entry->first;
        const LayerGraph::Flow& flow = entry->second;
        const bool is_first =
            read[layer].size() == 1 ||
            (!main.sources.empty() && main.sources[0] == node && main.source_outputs[0] == output);
        inputs.push_back(
            {nodes_[node].outputs[output].shape, flow.size,
             flow.from < 0 ? LayerGraph::Tiling::none : graph.layers[to_size(flow.from)].tiles.by,
             is_first});
      }
      choose_tiles(graph.layers[layer], tiled_nodes_[layer], inputs);
    }
  }

  const std::vector<NodeAnalysis>& nodes_;
  double float_bytes_;
  std::vector<TiledNodes> tiled_nodes_;  ///< One for each layer.
  std::vector<bool> follows_;            ///< Whether each node depends on an input of the model.
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<int> layer_of_;
  std::map<std::size_t, LayerGraph::Flow> weights_;
};

/// Returns the most bytes that a float takes in a network that is stored in `precision`.
inline double float_bytes_in(Precision precision) {
  switch (precision) {
    case Precision::float32:
    case Precision::tf32: return 8;  // the model's own types stay, float64 among them
    case Precision::bfloat16:
    case Precision::float16: return 2;
    case Precision::int8: return 1;
    case Precision::int4: return 0.5;
  }
  fail({"layer_graph: the precision is none of Precision's values."});
}

}  // namespace detail

/// Returns a model's layers in FLOPs and bytes, for a `ChipCostModel`. Scales, biases, activations
/// and conversions to and from codes join the layer before them.
///
/// Quantised tensors count at the size of their codes. Floats count as if they were stored in
/// `precision`, where that is smaller; with `int4` the activations have 8 bits. The precision's
/// type is deduced, so that `{}` in its place means an empty `Profile`.
[[nodiscard]] LayerGraph layer_graph(const Analysis& analysis,
                                     std::same_as<Precision> auto precision) {
  LayerGraph graph = detail::LayerGraphBuilder{analysis, detail::float_bytes_in(precision)}.graph;
  graph.units = LayerGraph::Units::flops_and_bytes;
  return graph;
}
[[nodiscard]] inline LayerGraph layer_graph(const Analysis& analysis) {
  return layer_graph(analysis, Precision::float32);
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
