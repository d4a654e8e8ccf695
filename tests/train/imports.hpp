#pragma once

// Networks as a trainer meets them in an ONNX file, where nothing tells weights from constants.

#include <string>
#include <vector>

#include "support/files.hpp"
#include "train/support.hpp"

namespace sennit::test {

using Names = std::vector<std::string>;

/// Builds a network whose tensors have names and random values, and whose input is "x".
struct FileNet : Net {
  Value x;

  explicit FileNet(const Shape& shape) : x(graph.input("x", DataType::float32, shape)) {
    batch.push_back(random_tensor(shape, random));
  }

  Value tensor(const std::string& name, const Shape& shape) {
    return graph.parameter(name, random_tensor(shape, random));
  }
  Value tensor(const std::string& name, const Floats& values, const Shape& shape) {
    return graph.parameter(name, {values, shape});
  }
  Value filled(const std::string& name, const Shape& shape, float value) {
    return tensor(name, Floats(detail::size_of(shape), value), shape);
  }

  /// A `MatMul` by "NAME.weight" and an `Add` of "NAME.bias".
  Value linear(const std::string& name, Value in, std::int64_t inputs, std::int64_t outputs) {
    const Value product = (*this)("MatMul", {in, tensor(name + ".weight", {inputs, outputs})});
    return (*this)("Add", {tensor(name + ".bias", {outputs}), product});
  }

  /// Ends the network with `y`, and replaces it by what its ONNX file reads as.
  void reimport(Value y) {
    finish({y});
    const TemporaryFolder folder;
    write_onnx(folder.path / "model.onnx", graph);
    graph = read_model(folder.path / "model.onnx");
  }
};

inline Names names_with(ParameterRole role, const Trainer& trainer) {
  Names names;
  for (const ParameterInfo& one : trainer.parameters()) {
    if (one.role == role) names.push_back(one.name);
  }
  return names;
}

}  // namespace sennit::test
