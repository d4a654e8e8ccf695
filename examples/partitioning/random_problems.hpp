#pragma once

// Random networks on random machines, to train a policy on. They are built from the usual blocks,
// but none is a published network.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <sennit/partition.hpp>

namespace partitioning {

/// Draws the same numbers with every compiler.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  int between(int low, int high) {
    return low + static_cast<int>(random_.bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  /// Returns a number whose logarithm is uniform.
  double scale(double low, double high) { return low * std::pow(high / low, random_.uniform()); }

 private:
  sennit::detail::Random random_;
};

/// Builds the layer graph of a random convolutional network or transformer, in float32.
class RandomNetwork {
 public:
  sennit::LayerGraph graph;

  explicit RandomNetwork(Dice& dice) : dice_(dice) {
    const Map output = dice.one_in(5) ? transformer() : image_network();
    graph.flows[output.flow].is_output = true;
  }

 private:
  /// A tensor: an image, or with one column a sequence.
  struct Map {
    std::size_t flow;
    double channels;
    double rows;
    double columns;

    [[nodiscard]] double values() const { return channels * rows * columns; }
  };

  /// What a layer does for each value of its output.
  struct Rule {
    double flops = 1;
    double weights = 0;  ///< The number of weights for each channel of the output.
    double window = 1;
    double stride = 1;
  };

  Map input(double channels, double rows, double columns) {
    graph.flows.push_back({.size = 4 * channels * rows * columns});
    return {0, channels, rows, columns};
  }

  Map layer(const std::vector<Map>& inputs, double channels, const Rule& rule) {
    const auto index = static_cast<int>(graph.layers.size());
    const Map out{graph.flows.size(), channels, std::ceil(inputs[0].rows / rule.stride),
                  std::ceil(inputs[0].columns / rule.stride)};
    sennit::LayerGraph::Layer layer{.nodes = {std::to_string(index)},
                                    .work = rule.flops * out.values(),
                                    .useful_cores = channels,
                                    .weight_bytes = 4 * rule.weights * channels,
                                    .activation_bytes = 4 * out.values()};
    layer.tiles = {sennit::LayerGraph::Tiling::rows, out.rows, 4 * out.values() / out.rows};
    for (const Map& in : inputs) {
      graph.flows[in.flow].to.push_back(index);
      if (rule.flops > rule.window * rule.window) graph.flows[in.flow].gatherers.push_back(index);
      const double row_bytes = 4 * in.channels * in.columns;
      layer.activation_bytes += row_bytes * in.rows;
      layer.tiles.bytes += row_bytes * std::min(std::max(rule.window, rule.stride), in.rows);
      layer.tiles.halo_bytes += row_bytes * std::max(rule.window - rule.stride, 0.0);
    }
    graph.layers.push_back(layer);
    graph.flows.push_back({.from = index, .size = 4 * out.values()});
    return out;
  }

  Map conv(const Map& x, double filters, double window = 1, double stride = 1) {
    const double depth = x.channels * window * window;
    return layer({x}, std::ceil(filters), {2 * depth, depth, window, stride});
  }
  Map depthwise(const Map& x, double window) {
    return layer({x}, x.channels, {2 * window * window, window * window, window});
  }
  Map pool(const Map& x, double window, double stride) {
    return layer({x}, x.channels, {window * window, 0, window, stride});
  }
  Map combine(const Map& a, const Map& b) { return layer({a, b}, a.channels, {}); }
  Map concatenate(const std::vector<Map>& parts) {
    double channels = 0;
    for (const Map& part : parts) channels += part.channels;
    return layer(parts, channels, {0});
  }

  Map branches(const Map& x, double width) {
    std::vector<Map> ends;
    for (int branch = dice_.between(2, 4); branch > 0; --branch) {
      Map y = conv(dice_.one_in(4) ? pool(x, 3, 1) : x, width * dice_.scale(0.15, 0.5));
      for (int depth = dice_.between(0, 3); depth > 0; --depth)
        y = conv(y, width * dice_.scale(0.15, 0.5), 3);
      ends.push_back(y);
    }
    return concatenate(ends);
  }

  enum class Block { plain, residual, bottleneck, branches, inverted, gated, growing, kinds };

  Map block(Block kind, const Map& x, double width) {
    if (kind == Block::plain) return conv(x, width, 3);
    if (kind == Block::residual) return combine(conv(conv(x, width, 3), x.channels, 3), x);
    if (kind == Block::bottleneck)
      return combine(conv(conv(conv(x, width), width, 3), x.channels), x);
    if (kind == Block::branches) return branches(x, 2 * width);
    if (kind == Block::growing) return concatenate({x, conv(conv(x, width), width / 4, 3)});
    const Map wide = conv(x, width * dice_.between(1, 4));
    Map y = depthwise(wide, dice_.one_in(3) ? 5 : 3);
    if (kind == Block::gated)
      y = combine(y, conv(conv(pool(y, y.rows, y.rows), width / 4), y.channels));
    return combine(conv(y, x.channels), x);
  }

  Map image_network() {
    const double size = std::round(dice_.scale(64, 400));
    double width = std::round(dice_.scale(12, 64));
    Map x = conv(input(3, size, size), width, 2 * dice_.between(1, 3) + 1, 2);
    const auto kind = static_cast<Block>(dice_.between(0, static_cast<int>(Block::kinds) - 1));
    const int depth = dice_.between(2, 9);
    for (int level = dice_.between(3, 5); level > 0; --level) {
      const double channels = kind == Block::bottleneck ? 4 * width : width;
      x = dice_.one_in(2) ? conv(pool(x, 3, 2), channels) : conv(x, channels, 3, 2);
      for (int count = dice_.between(1, depth); count > 0; --count) x = block(kind, x, width);
      width = std::round(width * dice_.scale(1.3, 2));
    }
    const Map pooled = pool(x, x.rows, x.rows);
    return conv(pooled, dice_.scale(10, 2000));
  }

  Map transformer() {
    const double tokens = std::round(dice_.scale(32, 512));
    const double width = 64.0 * dice_.between(2, 12);
    const auto norm = [&](const Map& x) { return layer({x}, width, {5, 2}); };
    Map x = input(width, tokens, 1);
    for (int count = dice_.between(3, 20); count > 0; --count) {
      const Map y = norm(x);
      const Map mixed =
          layer({conv(y, width), conv(y, width), conv(y, width)}, width, {4 * tokens});
      x = combine(conv(mixed, width), x);
      x = combine(conv(conv(norm(x), 4 * width), width), x);
    }
    return x;
  }

  Dice& dice_;
};

/// Returns a chip whose memory is from a small part of the network's needs to more than all.
inline sennit::Chip random_chip(const sennit::LayerGraph& graph, Dice& dice) {
  double bytes = 0;
  for (const sennit::LayerGraph::Layer& layer : graph.layers)
    bytes += layer.weight_bytes + layer.activation_bytes / 8;
  sennit::Chip chip{.columns = dice.between(4, 12), .rows = dice.between(4, 12)};
  chip.torus = dice.one_in(2);
  chip.link_bandwidth = chip.port_bandwidth = 1e10;
  chip.core_flops = chip.link_bandwidth * dice.scale(0.5, 60);
  chip.hop_seconds = dice.scale(1e-9, 3e-8);
  const bool streams = !dice.one_in(4);
  chip.core_bytes = bytes * dice.scale(streams ? 0.2 : 1.5, 6) / (chip.columns * chip.rows);
  chip.off_chip_bytes = streams ? 1e12 : 0;
  chip.off_chip_bandwidth = streams ? chip.link_bandwidth * dice.scale(0.5, 10) : 0;
  return chip;
}

/// Returns the graph on a few accelerators and a host, with times that are as uneven as measured
/// ones.
inline sennit::ProfiledCostModel on_random_accelerators(sennit::LayerGraph graph, Dice& dice) {
  const double slowdown = dice.scale(4, 40);
  const double bytes_a_millisecond = dice.scale(1e6, 1e8);
  double weight_bytes = 0;
  double largest = 0;
  for (sennit::LayerGraph::Layer& layer : graph.layers) {
    layer.work = (layer.work + 10 * layer.activation_bytes) / 1e8 * dice.scale(0.7, 1.4);
    layer.host_work = layer.work * slowdown * dice.scale(0.5, 2);
    weight_bytes += layer.weight_bytes;
    largest = std::max(largest, layer.weight_bytes);
  }
  for (sennit::LayerGraph::Flow& flow : graph.flows) flow.size /= bytes_a_millisecond;
  const int count = dice.between(3, 10);
  const double bytes = dice.one_in(4) ? largest + dice.scale(1.5, 3) * weight_bytes / count : 0;
  return {std::move(graph), {.cores = count, .hosts = dice.one_in(4) ? 0 : 1}, bytes};
}

/// Returns the problem with this number. A few problems have no split that fits.
inline std::variant<sennit::ChipCostModel, sennit::ProfiledCostModel> random_problem(
    std::uint64_t number) {
  Dice dice{number};
  sennit::LayerGraph graph = RandomNetwork{dice}.graph;
  if (dice.between(1, 5) <= 2) return on_random_accelerators(std::move(graph), dice);
  sennit::Chip chip = dice.one_in(4) ? sennit::chip_preset("wormhole") : random_chip(graph, dice);
  if (!dice.one_in(8)) return sennit::ChipCostModel{std::move(graph), chip};
  chip.core_bytes *= 20;
  return sennit::ChipCostModel{std::move(graph), chip, sennit::ChipWorkload::training};
}

}  // namespace partitioning
