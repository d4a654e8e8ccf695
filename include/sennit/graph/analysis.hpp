#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/core/tensor.hpp>

namespace sennit {

struct NodeAnalysis {
  /// A constant that the node reads.
  struct Weights {
    std::size_t id;  ///< Equal for all nodes that read this constant, even transposed or reshaped.
    std::int64_t bytes;
    /// The size in the model's file. It is less than `bytes` for values that were dequantised or
    /// widened, and then includes their scales and zero points.
    std::int64_t stored_bytes = bytes;
    std::int64_t stored_floats = 0;  ///< The number of values, if the file has them as floats.
  };

  std::string name;
  std::string op;
  std::vector<std::size_t> sources;  ///< The earlier nodes that it reads.
  std::vector<TensorType> outputs;
  double flops = 0;        ///< A multiply-add counts as two. Work on constants is not counted.
  std::int64_t bytes = 0;  ///< The total size of the node's inputs, weights and outputs.
  bool is_output = false;  ///< True if one of the node's outputs is an output of the model.
  std::vector<std::size_t> source_outputs{};  ///< Which output of each source it reads.
  /// Which of the node's outputs are outputs of the model.
  std::vector<std::size_t> model_outputs{};
  std::vector<Weights> weights{};
  /// The extent of a convolution's or a pooling's window along its first spatial axis, with the
  /// dilation. It is 0 for a node that has no window.
  std::int64_t window_rows = 0;
};

/// A model's nodes for one set of input shapes, before any pass. The inputs come first, with the
/// operator "Input". Of an `If`, only the branch that is taken is there.
struct Analysis {
  std::vector<NodeAnalysis> nodes;
  std::vector<TensorType> outputs;

  [[nodiscard]] double flops() const {
    double total = 0;
    for (const NodeAnalysis& node : nodes) total += node.flops;
    return total;
  }
};

}  // namespace sennit
