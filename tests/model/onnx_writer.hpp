#pragma once

// Writes the parts of ONNX files. Field numbers are those of onnx.proto.

#include <cstdint>
#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {

inline Message onnx_node(const std::string& op, const std::vector<std::string>& inputs,
                         const std::string& output) {
  Message node;
  for (const std::string& input : inputs) node.add(1, input);
  return node.add(2, output).add(4, op);
}

inline Message integer_attribute(const char* name, std::int64_t value) {
  return Message{}.add(1, name).add(3, value).add(20, 2);
}

/// From "x", of float32, to "y", whose type has ONNX's number `output_type`.
inline Message onnx_model(Message graph, std::int64_t opset = 13, int output_type = 1) {
  const auto port = [](const char* name, int type) {
    return Message{}.add(1, name).add(2, Message{}.add(1, Message{}.add(1, type)));
  };
  return Message{}
      .add(7, graph.add(11, port("x", 1)).add(12, port("y", output_type)))
      .add(8, Message{}.add(2, opset));
}

}  // namespace sennit::test
