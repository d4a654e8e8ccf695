#pragma once

// Tensors of every element type, made from and read as plain numbers.

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {

using Reals = std::vector<double>;

inline Tensor tensor_of(DataType type, const Reals& values, const Shape& shape) {
  Tensor tensor{type, shape};
  REQUIRE(tensor.size() == std::ssize(values));
  detail::narrow_values(values.data(), tensor.size(), type, tensor.bytes().data(), 0, 1);
  return tensor;
}

inline Reals reals_of(const Tensor& tensor) {
  Reals values(detail::to_size(tensor.size()));
  detail::widen_values(tensor.type(), tensor.bytes().data(), 0, 1, tensor.size(), values.data());
  return values;
}

/// Returns a tensor of random whole numbers from `least` to `most`.
inline Tensor random_whole_numbers(DataType type, const Shape& shape, std::int64_t least,
                                   std::int64_t most, Random& random) {
  Reals values(detail::to_size(detail::size_of(shape)));
  for (double& value : values) value = static_cast<double>(random.between(least, most));
  return tensor_of(type, values, shape);
}

/// Returns a graph of one node. All its inputs are the graph's, and have open extents.
inline Graph graph_of_node(const std::string& op, const std::vector<Tensor>& inputs,
                           const Attributes& attributes = {}, std::size_t outputs = 1) {
  Graph graph;
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    values.push_back(graph.input("x" + std::to_string(values.size()), input.type(),
                                 Shape(input.shape().size(), -1)));
  }
  for (const Value output : graph.add_many(outputs, op, values, attributes)) graph.output(output);
  return graph;
}

/// Runs one node whose inputs all come at run time, and returns its outputs.
inline Outputs outputs_of_node(const std::string& op, const std::vector<Tensor>& inputs,
                               const Attributes& attributes = {}, std::size_t outputs = 1) {
  return run_once(graph_of_node(op, inputs, attributes, outputs),
                  std::vector<TensorRef>(inputs.begin(), inputs.end()));
}

inline Tensor output_of_node(const std::string& op, const std::vector<Tensor>& inputs,
                             const Attributes& attributes = {}) {
  return outputs_of_node(op, inputs, attributes)[0];
}

}  // namespace sennit::test
