#pragma once

// Rewrites a network that was trained with integer weights so that it computes in integers.
//
// The weights keep the very codes and scales that training ran with. Activations are quantised as
// each run goes, by `DynamicQuantizeLinear`, so that no data is needed to calibrate them.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <sennit/gemm/precision.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace sennit::detail {

class QuantisedExport {
 public:
  /// `narrow` has the matrices as `store_integers` writes them.
  QuantisedExport(Graph& graph, const TensorDict& narrow) : graph_(graph), narrow_(narrow) {
    for (const auto& [name, value] : data_of(graph).parameters) {
      if (narrow.contains(name + ":codes"))
        matrices_[value.id()] = {name, narrow.get<std::int64_t>(name + ":shape"),
                                 narrow.get<float>(name + ":scales")};
    }
  }

  void run() {
    std::vector<GraphNode>& nodes = data_of(graph_).body.nodes;
    for (GraphNode& node : std::exchange(nodes, {})) {
      name_ = node.name;
      if (const Value result = in_integers(node)) {
        nodes.push_back({node.name, "Identity", {result}, node.outputs, {}});
        continue;
      }
      for (Value& input : node.inputs) {
        if (Matrix* matrix = find(input)) input = as_floats(*matrix);
      }
      nodes.push_back(std::move(node));
    }
  }

 private:
  /// A parameter whose rows each have a scale. A row is a filter, or lies along the last axis.
  struct Matrix {
    std::string name;
    Array<std::int64_t> shape;
    Array<float> scales;
    Value codes{};
    Value floats{};

    [[nodiscard]] Shape extents() const { return {shape.begin(), shape.end()}; }
    [[nodiscard]] int64_t rows() const { return std::ssize(scales); }
    [[nodiscard]] int64_t depth() const { return size_of(extents()) / rows(); }
  };

  Matrix* find(Value value) {
    const auto found = matrices_.find(value.id());
    return found != matrices_.end() ? &found->second : nullptr;
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), name_);
  }

  template <class T>
  Value scalar(T value) {
    return graph_.constant(Tensor::scalar(value));
  }

  Value reshaped(Value x, const Shape& shape) {
    return add("Reshape", {x, graph_.constant(Tensor{shape, {std::ssize(shape)}})});
  }
  Value cast(Value x, DataType to) { return add("Cast", {x}, {{"to", onnx_code(to)}}); }
  [[nodiscard]] bool has_4_bits(const Matrix& matrix) const {
    return narrow_.contains(matrix.name + ":multipliers");
  }

  /// Returns the matrix as uint8 codes whose zero point is 128, which ONNX Runtime's kernels all
  /// take. Codes of 4 bits are stored as such, and multiplied by their groups' multipliers.
  Value codes_of(Matrix& matrix) {
    if (matrix.codes) return matrix.codes;
    const auto stored = narrow_.get<std::uint8_t>(matrix.name + ":codes");
    if (!has_4_bits(matrix))
      return matrix.codes = graph_.constant(Tensor{stored, matrix.extents()});
    const int64_t depth = matrix.depth();
    std::vector<std::int8_t> codes;
    for (int64_t i = 0; i < matrix.rows() * depth; ++i) {
      const int byte = stored[to_size(i / depth * ceil_div(depth, 2) + i % depth / 2)];
      codes.push_back(static_cast<std::int8_t>((byte >> (i % depth % 2 * 4) & 15) - 8));
    }
    const Value nibbles = graph_.constant(Tensor{codes, {matrix.rows(), depth}});
    constexpr int64_t onnx_int4 = 22;
    data_of(graph_).narrow_integers[nibbles.id()] = onnx_int4;
    const Value multipliers =
        cast(graph_.constant(Tensor{narrow_.get<std::uint8_t>(matrix.name + ":multipliers")}),
             DataType::float32);
    const Value products = add("DequantizeLinear", {nibbles, multipliers},
                               {{"axis", 1}, {"block_size", group_weights}});
    return matrix.codes = reshaped(cast(add("Add", {products, scalar(128.0F)}), DataType::uint8),
                                   matrix.extents());
  }

  /// Returns the weights for a node that has no integer form. They are narrow only in the file.
  Value as_floats(Matrix& matrix) {
    if (matrix.floats) return matrix.floats;
    const Value rows =
        cast(reshaped(codes_of(matrix), {matrix.rows(), matrix.depth()}), DataType::float32);
    const Value scaled = add("Mul", {add("Sub", {rows, scalar(128.0F)}),
                                     graph_.constant(Tensor{matrix.scales, {matrix.rows(), 1}})});
    return matrix.floats = reshaped(scaled, matrix.extents());
  }

  /// Adds `ConvInteger` or `MatMulInteger`, and returns its sums as floats. `scales` may be left
  /// out.
  Value multiply(const char* op, Value x, Value codes, Value scales,
                 const Attributes& attributes = {}) {
    const std::vector<Value> coded = graph_.add_many(3, "DynamicQuantizeLinear", {x}, {}, name_);
    const Value sums = add(op, {coded[0], codes, coded[2], scalar(std::uint8_t{128})}, attributes);
    return add("Mul",
               {cast(sums, DataType::float32), scales ? add("Mul", {coded[1], scales}) : coded[1]});
  }

  Value convolve(const GraphNode& node, Matrix& matrix) {
    Shape by_filter(matrix.shape.size() - 1, 1);
    by_filter[0] = matrix.rows();
    const Value y = multiply("ConvInteger", node.inputs[0], codes_of(matrix),
                             graph_.constant(Tensor{matrix.scales, by_filter}), node.attributes);
    return node.inputs.size() > 2 && node.inputs[2]
               ? add("Add", {y, reshaped(node.inputs[2], by_filter)})
               : y;
  }

  /// Multiplies by a matrix of 4-bit codes whose rows are the outputs.
  Value multiply_by_groups(Value x, const Matrix& matrix) {
    const auto stored = narrow_.get<std::uint8_t>(matrix.name + ":codes");
    const auto multipliers = narrow_.get<std::uint8_t>(matrix.name + ":multipliers");
    const int64_t groups = ceil_div(matrix.depth(), group_weights);
    const int64_t row_bytes = ceil_div(matrix.depth(), 2);
    Tensor bytes{DataType::uint8, Shape{matrix.rows(), groups, group_weights / 2}};
    Tensor scales{DataType::float32, Shape{matrix.rows(), groups}};
    for (int64_t row = 0; row < matrix.rows(); ++row) {
      std::copy_n(stored.data() + row * row_bytes, row_bytes,
                  bytes.values<std::uint8_t>().data() + row * groups * group_weights / 2);
      for (std::size_t i = to_size(row * groups); i < to_size((row + 1) * groups); ++i)
        scales.values()[i] = matrix.scales[to_size(row)] * static_cast<float>(multipliers[i]);
    }
    return add("com.microsoft.MatMulNBits",
               {x, graph_.constant(std::move(bytes)), graph_.constant(std::move(scales))},
               {{"K", matrix.depth()},
                {"N", matrix.rows()},
                {"bits", 4},
                {"block_size", group_weights},
                {"accuracy_level", 4}});
  }

  Value multiply_matrices(const GraphNode& node, Matrix& matrix) {
    Value x = node.inputs[0];
    if (node.attributes.get<int64_t>("transA", 0) != 0) x = add("Transpose", {x});
    const Value scales = graph_.constant(Tensor{matrix.scales, {matrix.rows()}});
    Value y;
    if (node.attributes.get<int64_t>("transB", 0) == 0) {
      // Here a row belongs to an input, which therefore takes its scale.
      y = multiply("MatMulInteger", add("Mul", {x, scales}), codes_of(matrix), {});
    } else {
      y = has_4_bits(matrix)
              ? multiply_by_groups(x, matrix)
              : multiply("MatMulInteger", x, add("Transpose", {codes_of(matrix)}), scales);
    }
    const auto times = [&, this](Value term, const char* name) {
      const float factor = node.attributes.get(name, 1.0F);
      return factor == 1 ? term : add("Mul", {term, scalar(factor)});
    };
    y = times(y, "alpha");
    return node.inputs.size() > 2 && node.inputs[2] ? add("Add", {y, times(node.inputs[2], "beta")})
                                                    : y;
  }

  /// Adds a node's integer form and returns its result, or returns no value if it has none.
  Value in_integers(const GraphNode& node) {
    Matrix* matrix = node.inputs.size() > 1 ? find(node.inputs[1]) : nullptr;
    if (matrix == nullptr || matrix->rows() != matrix->shape[0]) return {};
    if (node.op == "Conv" && matrix->shape.size() <= 4) return convolve(node, *matrix);
    if ((node.op == "Gemm" || node.op == "MatMul") && matrix->shape.size() == 2)
      return multiply_matrices(node, *matrix);
    return {};
  }

  Graph& graph_;
  const TensorDict& narrow_;
  std::map<std::int32_t, Matrix> matrices_;  ///< Keyed by their values' ids.
  std::string name_;                         ///< The name of the node that is being rewritten.
};

}  // namespace sennit::detail
