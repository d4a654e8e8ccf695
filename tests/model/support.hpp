#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <sennit/io.hpp>
#include <sennit/model.hpp>

#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {

using Floats = std::vector<float>;

inline constexpr double model_tolerance = 1e-4;

inline Floats floats_of(const Tensor& tensor) {
  return {tensor.values().begin(), tensor.values().end()};
}

inline IsCloseTo is_close_to(const Tensor& tensor) {
  return IsCloseTo{{tensor.values().begin(), tensor.values().end()}, model_tolerance};
}

inline Tensor random_tensor(const Shape& shape, Random& random) {
  return {random.values(detail::size_of(shape)), shape};
}

inline Tensor list_of(const Shape& values) { return {values, {std::ssize(values)}}; }

inline Outputs run_once(Graph graph, const Inputs& inputs, const ModelOptions& options = {}) {
  Context context;
  return Model{std::move(graph), options}.run(context, inputs);
}

inline Floats first_output(const Model& model, const Inputs& inputs) {
  Context context;
  return model.run(context, inputs)[0].values();
}

/// One node, whose first input is the model's and whose others are constants.
inline Tensor run_node(const std::string& op, const std::vector<Tensor>& inputs,
                       const Attributes& attributes = {}) {
  Graph graph;
  std::vector<Value> values{graph.input("x", inputs[0].type())};
  for (std::size_t i = 1; i < inputs.size(); ++i) values.push_back(graph.constant(inputs[i]));
  graph.output(graph.add(op, values, attributes));
  return run_once(std::move(graph), {inputs[0]})[0];
}

/// Writes Protocol Buffers' wire format.
class Message {
 public:
  Message& add(int field, std::int64_t value) { return varint(field << 3).varint(value); }
  Message& add(int field, std::string_view text) {
    varint(field << 3 | 2).varint(std::ssize(text)).bytes_ += text;
    return *this;
  }
  Message& add(int field, const Message& inner) { return add(field, inner.bytes_); }
  Message& add(int field, const Floats& values) {
    return add(field, detail::as_text(std::as_bytes(std::span{values})));
  }

  [[nodiscard]] const std::string& text() const { return bytes_; }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span{bytes_});
  }

 private:
  Message& varint(std::int64_t value) {
    auto left = static_cast<std::uint64_t>(value);
    for (; left >= 128; left >>= 7U) bytes_ += static_cast<char>(left | 128U);
    bytes_ += static_cast<char>(left);
    return *this;
  }

  std::string bytes_;
};

}  // namespace sennit::test
