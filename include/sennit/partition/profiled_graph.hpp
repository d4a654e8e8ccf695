#pragma once

// Reads profiled graphs in the JSON format of msr-fiddle/dnn-partitioning.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/partition/components.hpp>
#include <sennit/partition/json_fields.hpp>
#include <sennit/partition/profiled_model.hpp>
#include <sennit/partition/scorer.hpp>

namespace sennit {
namespace detail {

class ProfiledReader {
 public:
  static ProfiledCostModel read(const Json& json) {
    const JsonField root{json};
    const auto cores = static_cast<int>(root["maxFPGAs"].integer(1, max_cores));
    const auto hosts = static_cast<int>(root["maxCPUs"].integer(0, max_cores));
    const double bytes = root["maxSizePerFPGA"].number(1e-30);
    return {ProfiledReader{root}.graph(), {"the graph's own devices", cores, 1, hosts}, bytes};
  }

 private:
  struct Node {
    LayerGraph::Layer own;
    std::size_t group;
    bool is_backward;
    std::vector<std::size_t> readers{};
    double cost = 0;
  };

  explicit ProfiledReader(const JsonField& root) {
    std::map<std::string, std::size_t> by_id;
    std::map<std::string, std::size_t> by_class;
    const std::vector<JsonField> nodes = root["nodes"].items();
    if (nodes.empty() || nodes.size() > max_partition_layers)
      fail(nodes.empty() ? ErrorCode::invalid_argument : ErrorCode::limit_exceeded,
           {"\"nodes\" has ", nodes.size(), " items, but must have 1 to ", max_partition_layers,
            "."});
    for (const JsonField& node : nodes) {
      const std::string id = node["id"].id();
      if (!node["id"].is_number() || !by_id.emplace(id, nodes_.size()).second)
        node["id"].refuse("an integer that no other node has");
      const std::string colour = node.has("colorClass") ? node["colorClass"].id() : "node " + id;
      nodes_.push_back(
          {{.nodes = {id},
            .name = node.has("name") ? node["name"].id() : id,
            .work = node["fpgaLatency"].number(),
            .host_work = node["cpuLatency"].number(),
            .weight_bytes = node["size"].number(),
            .needs_host = node.has("supportedOnFpga") && !node["supportedOnFpga"].boolean()},
           by_class.emplace(colour, by_class.size()).first->second,
           node.has("isBackwardNode") && node["isBackwardNode"].boolean()});
    }
    groups_ = by_class.size();
    const auto node_of = [&](const JsonField& field) {
      const auto found = by_id.find(field.id());
      if (found == by_id.end()) field.refuse("the id of a node");
      return found->second;
    };
    for (const JsonField& edge : root["edges"].items()) {
      Node& source = nodes_[node_of(edge["sourceId"])];
      const double cost = edge["cost"].number();
      if (!source.readers.empty() && cost != source.cost)
        edge["cost"].refuse(json_number(source.cost) + ", as on the other edges from its source");
      source.cost = cost;
      source.readers.push_back(node_of(edge["destId"]));
    }
  }

  [[nodiscard]] std::vector<std::size_t> layers_of_groups(bool with_backward) const {
    std::vector<std::vector<std::size_t>> edges(groups_);
    for (const Node& node : nodes_) {
      for (const std::size_t reader : node.readers) {
        if (with_backward || (!node.is_backward && !nodes_[reader].is_backward))
          edges[node.group].push_back(nodes_[reader].group);
      }
    }
    return components_in_order(edges);
  }

  /// Builds the layer graph. The backward pass's edges help to order the layers only if they form
  /// no cycle with the others. Colour classes that still depend on each other both ways become one
  /// layer.
  [[nodiscard]] LayerGraph graph() const {
    std::vector<std::size_t> layer_of = layers_of_groups(true);
    const bool is_acyclic = std::ranges::max(layer_of) + 1 == groups_;
    if (!is_acyclic) layer_of = layers_of_groups(false);
    LayerGraph graph{std::vector<LayerGraph::Layer>(std::ranges::max(layer_of) + 1), {}, true};
    for (const Node& node : nodes_) {
      const auto from = static_cast<int>(layer_of[node.group]);
      LayerGraph::Layer& layer = graph.layers[layer_of[node.group]];
      if (layer.nodes.empty()) layer.name = node.own.name;
      layer.nodes.push_back(node.own.nodes[0]);
      layer.work += node.own.work;
      layer.host_work += node.own.host_work;
      layer.weight_bytes += node.own.weight_bytes;
      layer.needs_host |= node.own.needs_host;
      std::set<int> to;
      for (const std::size_t reader : node.readers)
        to.insert(static_cast<int>(layer_of[nodes_[reader].group]));
      to.erase(from);
      if (to.empty()) continue;
      graph.flows.push_back(
          {.from = from,
           .to = {to.begin(), to.end()},
           .size = node.cost,
           .may_go_back = !is_acyclic && (node.is_backward || *to.begin() < from)});
    }
    return graph;
  }

  std::vector<Node> nodes_;
  std::size_t groups_ = 0;
};

}  // namespace detail

/// Parses a graph in the JSON format of msr-fiddle/dnn-partitioning. Nodes of one `colorClass`
/// become one layer.
[[nodiscard]] inline ProfiledCostModel parse_profiled_graph(std::string_view text) {
  return detail::read_json("parse_profiled_graph", text, detail::ProfiledReader::read);
}
[[nodiscard]] inline ProfiledCostModel read_profiled_graph(const std::filesystem::path& path) {
  return detail::read_json(detail::os::path_text(path), detail::read_text(path),
                           detail::ProfiledReader::read);
}

}  // namespace sennit
