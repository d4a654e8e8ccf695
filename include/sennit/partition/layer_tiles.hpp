#pragma once

// How a layer can be cut into tiles, and how much memory its smallest tile takes.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include <sennit/partition/layer_graph.hpp>
#include <sennit/partition/node_kinds.hpp>

namespace sennit::detail {

/// A tensor that a layer reads from another layer, or from outside the network.
struct TiledInput {
  Shape shape;
  double bytes;
  /// The order in which the tensor arrives. It is `none` if the tensor is whole, and so can be read
  /// in any order.
  LayerGraph::Tiling arrives_by;
  bool is_first;  ///< Whether it is the first of the tensors that the layer's main node reads.
};

/// The nodes of a layer that decide its tiles.
struct TiledNodes {
  const NodeAnalysis* main = nullptr;  ///< The node with the most work.
  /// The rows of input that one row of output needs, through all of the layer's windows.
  double window_rows = 1;
  bool needs_all_rows = false;  ///< True if any node `mixes_rows`. Such a layer has no tiles.
};

/// Returns the number of rows of a tensor that `node` reads or writes. They are those of an image
/// for a node with a window, and otherwise those of a matrix.
inline double rows_of(const NodeAnalysis& node, const Shape& shape) {
  if (shape.size() < 2) return 1;
  const std::size_t axis = node.window_rows > 0 && shape.size() > 2 ? 2 : shape.size() - 2;
  return std::max(1.0, static_cast<double>(shape[axis]));
}

/// Returns the stride of a window that makes `rows` from `input_rows`. The first estimate is right
/// with padding, and the second without.
inline double stride_between(double input_rows, double rows, double window_rows) {
  const double padded = std::round(input_rows / rows);
  const double unpadded = rows > 1 ? std::ceil((input_rows - window_rows) / (rows - 1)) : padded;
  return std::max(std::min(padded, unpadded), 1.0);
}

/// Chooses between rows and channels for `layer`, by the size of the smallest tile. The layer must
/// have its `activation_bytes` and its `useful_cores`, which are its output's channels.
///
/// A tile holds only its own part of an input that arrives in the tiles' order. It holds all of any
/// other input, such as the keys and values of attention.
inline void choose_tiles(LayerGraph::Layer& layer, const TiledNodes& nodes,
                         std::span<const TiledInput> inputs) {
  using Tiling = LayerGraph::Tiling;
  const NodeAnalysis& node = *nodes.main;
  if (node.outputs.empty() || nodes.needs_all_rows) return;
  double output_bytes = layer.activation_bytes;
  for (const TiledInput& input : inputs) output_bytes -= input.bytes;
  double smallest = layer.activation_bytes;
  const auto offer = [&](const LayerGraph::Tiles& tiles) {
    if (tiles.count < 2 || tiles.bytes >= smallest) return;
    smallest = tiles.bytes;
    layer.tiles = tiles;
  };

  const bool has_window = node.window_rows > 0 || op_is(node, {"Resize", "Upsample"});
  const bool is_product = mixes_last_axis(node) || is_attention(node);
  if (has_window || is_product || is_pointwise(node)) {
    const double rows = rows_of(node, node.outputs[0].shape);
    LayerGraph::Tiles tiles{Tiling::rows, rows, output_bytes / rows};
    for (const TiledInput& input : inputs) {
      const double own_rows = rows_of(node, input.shape);
      // An attention with one input has its keys and values in that tensor too.
      const bool is_packed = is_attention(node) && inputs.size() == 1;
      const bool is_cut = input.arrives_by != Tiling::channels && !is_packed &&
                          (input.is_first || is_pointwise(node)) &&
                          (has_window || own_rows == rows);
      const double stride = stride_between(own_rows, rows, nodes.window_rows);
      const double held = is_cut ? std::clamp(nodes.window_rows, stride, own_rows) : own_rows;
      tiles.bytes += held * input.bytes / own_rows;
      tiles.halo_bytes += is_cut ? (held - stride) * input.bytes / own_rows : 0;
    }
    offer(tiles);
  }

  const bool is_by_channel =
      !mixes_channels(node) && (has_window || is_pointwise(node) || is_global_pooling(node));
  if (is_by_channel || is_convolution(node) || is_product) {
    const double channels = layer.useful_cores;
    LayerGraph::Tiles tiles{Tiling::channels, channels, output_bytes / channels};
    for (const TiledInput& input : inputs) {
      const bool is_cut = is_by_channel && input.arrives_by != Tiling::rows;
      tiles.bytes += is_cut ? input.bytes / channels : input.bytes;
    }
    offer(tiles);
  }
}

}  // namespace sennit::detail
