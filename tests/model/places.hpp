#pragma once

// Loops over the places of a tensor, and checks of one node against them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "model/typed_values.hpp"

namespace sennit::test {

/// Returns all places of a shape, in row-major order.
inline std::vector<Shape> places_of(const Shape& shape) {
  std::vector<Shape> places(detail::to_size(detail::size_of(shape)), shape);
  for (std::size_t i = 0; i < places.size(); ++i) {
    auto rest = static_cast<std::int64_t>(i);
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      places[i][axis] = rest % shape[axis];
  }
  return places;
}

inline Shape chained(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// A tensor in float64, for a reference to read or to fill.
struct Table {
  Shape shape;
  Reals values;

  explicit Table(const Shape& extents)
      : shape(extents), values(detail::to_size(detail::size_of(extents))) {}
  explicit Table(const Tensor& tensor) : shape(tensor.shape()), values(reals_of(tensor)) {}

  /// Returns the row-major offset of a place, or -1 if it lies outside.
  [[nodiscard]] std::int64_t offset_of(const Shape& place) const {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (place[axis] < 0 || place[axis] >= shape[axis]) return -1;
      offset = offset * shape[axis] + place[axis];
    }
    return offset;
  }

  /// Returns the value at a place, or 0 outside.
  double operator()(const Shape& place) const {
    const std::int64_t offset = offset_of(place);
    return offset < 0 ? 0 : values[detail::to_size(offset)];
  }

  /// Adds to the value at a place, unless it lies outside.
  void add(const Shape& place, double term) {
    const std::int64_t offset = offset_of(place);
    if (offset >= 0) values[detail::to_size(offset)] += term;
  }
};

/// Returns random values from `-scale` to `scale`.
inline Tensor random_reals(DataType type, const Shape& shape, Random& random, double scale = 1) {
  Reals values = reals_of(random_tensor(shape, random));
  for (double& value : values) value *= scale * 0.999;
  return tensor_of(type, values, shape);
}

inline Shape random_counts(std::size_t count, std::int64_t least, std::int64_t most,
                           Random& random) {
  Shape counts(count);
  for (std::int64_t& value : counts) value = random.between(least, most);
  return counts;
}

/// Requires the reference's shape, and its values to within the rounding of the tensor's type.
inline void require_values(const Tensor& tensor, const Table& expected) {
  REQUIRE(tensor.shape() == expected.shape);
  const Reals values = reals_of(tensor);
  double largest = 1;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  const double tolerance = largest * (tensor.type() == DataType::float32 ? 2e-5 : 1e-13);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected.values[i]) <= tolerance) continue;
    FAIL("value " << i << " is " << values[i] << ", not " << expected.values[i]);
  }
}

/// A node's inputs, and the outputs that it must give.
struct NodeCase {
  std::vector<Tensor> inputs;
  std::vector<Table> outputs;
};

/// Runs three cases through one model, so that its plans are bound to other shapes. A team must
/// give the same bits as one thread.
inline void require_cases(const std::string& op, const Attributes& attributes,
                          const std::function<NodeCase()>& make_case) {
  Context team{ThreadPool{3}};
  Context serial;
  const std::vector cases{make_case(), make_case(), make_case()};
  const Model model{graph_of_node(op, cases[0].inputs, attributes, cases[0].outputs.size())};
  for (const auto& [tensors, expected] : cases) {
    CAPTURE(op, tensors[0].shape());
    const std::vector<TensorRef> inputs(tensors.begin(), tensors.end());
    const Outputs outputs = model.run(serial, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) require_values(outputs[i], expected[i]);
    REQUIRE(model.run(team, inputs)[0] == outputs[0]);
  }
}

}  // namespace sennit::test
