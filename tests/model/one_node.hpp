#pragma once

// Runs single nodes, and builds the tensors that their definitions give.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/places.hpp"

namespace sennit::test::transformers_test {

using detail::size_of;
using detail::to_size;
using std::int64_t;
using Operands =
    std::map<std::size_t, Tensor>;  ///< A node's inputs by number; others are left out.

inline constexpr double masked = -std::numeric_limits<double>::infinity();

/// A model of one node with open extents. It is made by its first run, and serves later shapes.
class OneNode {
 public:
  OneNode(std::string op, Attributes attributes = {}, std::size_t outputs = 1)
      : op_(std::move(op)), attributes_(std::move(attributes)), outputs_(outputs) {}

  Outputs operator()(const Operands& operands) {
    Graph graph;
    std::vector<Value> values(operands.rbegin()->first + 1);
    std::vector<TensorRef> inputs;
    for (const auto& [index, tensor] : operands) {
      values[index] = graph.input("x" + std::to_string(index), tensor.type());
      inputs.emplace_back(tensor);
    }
    for (const Value y : graph.add_many(outputs_, op_, values, attributes_)) graph.output(y);
    if (!model_) model_.emplace(std::move(graph));
    return model_->run(context_, inputs);
  }

 private:
  std::string op_;
  Attributes attributes_;
  std::size_t outputs_;
  std::optional<Model> model_;
  Context context_;
};

inline Outputs run_op(const std::string& op, const Operands& operands,
                      const Attributes& attributes = {}, std::size_t outputs = 1) {
  return OneNode{op, attributes, outputs}(operands);
}

/// Returns the row-major offset of a place. An axis of one value broadcasts.
inline std::size_t offset_of(const Shape& place, const Shape& shape) {
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + (shape[axis] > 1 ? place[axis] : 0);
  return to_size(offset);
}

inline double at(const Tensor& x, const Shape& place) {
  return x.values()[offset_of(place, x.shape())];
}

using Formula = std::function<double(const Shape&)>;

/// Returns the float32 tensor that has `formula(place)` at each place.
inline Tensor tabulate(const Shape& shape, const Formula& formula) {
  Reals values(to_size(size_of(shape)));
  std::ranges::transform(places_of(shape), values.begin(), formula);
  return tensor_of(DataType::float32, values, shape);
}

inline Tensor converted(const Tensor& x, DataType type) {
  return tensor_of(type, reals_of(x), x.shape());
}

inline void check_close(const Tensor& ours, const Tensor& expected) {
  CHECK(ours.shape() == expected.shape());
  if (expected.size() > 0) CHECK_THAT(floats_of(ours), IsCloseTo(reals_of(expected)));
}

/// Turns [batch, heads, tokens, width] into [batch, tokens, heads * width].
inline Tensor packed(const Tensor& x) {
  const Shape& s = x.shape();
  return tabulate({s[0], s[2], s[1] * s[3]}, [&](const Shape& p) {
    return at(x, {p[0], p[2] / s[3], p[1], p[2] % s[3]});
  });
}

/// Returns `count` tokens from `first` on, of a tensor whose axis 2 counts tokens.
inline Tensor tokens_of(const Tensor& x, int64_t first, int64_t count) {
  Shape shape = x.shape();
  shape[2] = count;
  return tabulate(shape, [&](Shape p) {
    p[2] += first;
    return at(x, p);
  });
}

}  // namespace sennit::test::transformers_test
