#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <sennit/core/error.hpp>

namespace sennit {

/// What partitioning sees of a network. Its cost model gives the figures their units.
struct LayerGraph {
  enum class Tiling { none, rows, channels };

  /// How a layer is cut if it is too large for its stage. Each band of rows needs all of the
  /// layer's weights, and each group of channels only its own.
  struct Tiles {
    Tiling by = Tiling::none;
    double count = 1;       ///< The most tiles that the layer can be cut into.
    double bytes = 0;       ///< The bytes that the smallest tile reads and writes, with its halo.
    double halo_bytes = 0;  ///< The bytes of input that two neighbouring tiles both read.
  };

  /// Nodes that stay together.
  struct Layer {
    std::vector<std::string> nodes{};  ///< The nodes' ids. There must be at least one.
    std::string name{};
    std::string op{};
    double work = 0;          ///< FLOPs, or measured milliseconds.
    double useful_cores = 1;  ///< The number of cores beyond which the layer gets no faster.
    double host_work = 0;     ///< Milliseconds on a CPU beside the chip.
    double weight_bytes = 0;
    double activation_bytes = 0;  ///< The bytes that the layer reads and writes.
    bool needs_host = false;
    Tiles tiles{};

    /// The least bytes of activations that the layer can run in.
    [[nodiscard]] double least_activation_bytes() const {
      return tiles.by == Tiling::none ? activation_bytes : tiles.bytes;
    }
  };

  /// A tensor that passes between layers.
  struct Flow {
    int from = -1;          ///< The producing layer, or -1 for an input of the network.
    std::vector<int> to{};  ///< The layers that read the tensor: each once, and never `from`.
    /// The readers that need the whole tensor on each of their cores.
    std::vector<int> gatherers{};
    double size = 0;         ///< Bytes, or milliseconds to move it on or off a device.
    bool is_output = false;  ///< Whether the tensor is an output of the network.
    /// Whether the tensor may go to an earlier stage, as a gradient does.
    bool may_go_back = false;
    /// True for weights that several layers share. `from` is then -1 and `size` is in bytes, which
    /// each reader's stage holds once.
    bool is_weights = false;
  };

  /// The units of `work` and of the flows' `size`. A cost model refuses units that are not its own.
  enum class Units { unstated, flops_and_bytes, milliseconds };

  std::vector<Layer> layers{};  ///< The layers in topological order.
  std::vector<Flow> flows{};
  bool ids_are_numbers = false;  ///< Whether node ids are written to JSON as numbers.
  Units units = Units::unstated;
};

namespace detail {

inline constexpr std::size_t max_partition_layers = 100'000;

inline bool is_figure(double value) { return value >= 0 && value <= 1e30; }

/// A layer graph's edges by layer.
struct LayerLinks {
  struct Touch {
    std::size_t flow;
    bool gathers;
  };

  /// For each layer, its producers, which must not be in a later stage.
  std::vector<std::vector<std::size_t>> sources;
  std::vector<std::vector<std::size_t>> readers;
  /// For each layer, the flows that it produces or reads.
  std::vector<std::vector<Touch>> touches;

  /// Refuses a graph that breaks the rules of `LayerGraph`.
  explicit LayerLinks(const LayerGraph& graph)
      : sources(graph.layers.size()), readers(sources), touches(sources.size()) {
    if (sources.empty() || sources.size() > max_partition_layers)
      fail(sources.empty() ? ErrorCode::invalid_argument : ErrorCode::limit_exceeded,
           {"the graph has ", sources.size(), " layers, but must have 1 to ", max_partition_layers,
            "."});
    for (const LayerGraph::Layer& layer : graph.layers) {
      const auto figures = {layer.work, layer.useful_cores - 1, layer.host_work, layer.weight_bytes,
                            layer.activation_bytes};
      if (layer.nodes.empty() || !std::ranges::all_of(figures, is_figure))
        fail({"the layer \"", layer.name,
              "\" needs a node, a useful core, and figures from 0 to 1e30."});
      const auto tiles = {layer.tiles.count - 1, layer.tiles.bytes, layer.tiles.halo_bytes,
                          layer.activation_bytes - layer.least_activation_bytes()};
      if (!std::ranges::all_of(tiles, is_figure))
        fail({"the layer \"", layer.name,
              "\" needs at least one tile, of 0 bytes up to its activation_bytes."});
    }
    for (std::size_t flow = 0; flow < graph.flows.size(); ++flow) add(flow, graph.flows[flow]);
  }

 private:
  void add(std::size_t index, const LayerGraph::Flow& flow) {
    const auto require = [&](bool holds, const char* what) {
      if (!holds) fail({"flow ", index, " must ", what, "."});
    };
    require(is_figure(flow.size), "have a size from 0 to 1e30");
    require(flow.from >= -1 && flow.from < std::ssize(sources), "come from a layer, or from -1");
    require(!flow.is_weights || (flow.from < 0 && flow.gatherers.empty()),
            "come from -1 and have no gatherers, since it is weights");
    const auto from = static_cast<std::size_t>(flow.from);
    if (flow.from >= 0) touches[from].push_back({index, false});
    const auto is_touched = [&](std::size_t layer) {
      return layer < touches.size() && !touches[layer].empty() &&
             touches[layer].back().flow == index;
    };
    for (const int layer : flow.to) {
      const auto to = static_cast<std::size_t>(layer);
      require(to < sources.size() && !is_touched(to), "go to other layers, each once");
      touches[to].push_back({index, false});
      if (flow.from < 0 || flow.may_go_back) continue;
      require(to > from, "go to later layers");
      sources[to].push_back(from);
      readers[from].push_back(to);
    }
    for (const int layer : flow.gatherers) {
      require(is_touched(static_cast<std::size_t>(layer)), "be read by its gatherers");
      touches[static_cast<std::size_t>(layer)].back().gathers = true;
    }
  }
};

}  // namespace detail
}  // namespace sennit
