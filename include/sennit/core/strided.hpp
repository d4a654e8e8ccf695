#pragma once

// Tensors as kernels see them: in any order of axes, with gaps, or repeated.

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <sennit/core/inline_vector.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/tensor.hpp>

namespace sennit::detail {

/// An integer for each axis, as in a `Shape`, but without an allocation.
using Dims = InlineVector<int64_t, max_rank>;

/// A tensor's type, shape and strides. Strides count values, and may be zero or negative.
struct Strided {
  DataType type = DataType::float32;
  Dims shape{};
  Dims strides{};
};

/// Returns the numbers from 0 to `count - 1`.
inline Shape iota(std::size_t count) {
  Shape numbers(count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = static_cast<int64_t>(i);
  return numbers;
}

/// Returns the order of a row-major tensor's axes, from the outermost in.
inline Dims row_major_order(std::size_t rank) {
  Dims order;
  for (std::size_t axis = 0; axis < rank; ++axis) order.push_back(static_cast<int64_t>(axis));
  return order;
}

/// Returns the row-major order, but with `axis` innermost.
inline Dims order_ending_in(std::size_t axis, std::size_t rank) {
  Dims order = row_major_order(rank);
  for (std::size_t i = axis + 1; i < rank; ++i) std::swap(order[i - 1], order[i]);
  return order;
}

/// Returns the strides of a tensor with no gaps, whose axes lie in `order` from the outermost in.
/// `List` holds integers, or the planner's extents.
template <class List>
List dense_strides(const List& shape, const Dims& order) {
  List strides = shape;
  std::remove_cvref_t<decltype(shape[0])> stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const std::size_t axis = to_size(order[i]);
    strides[axis] = stride;
    if (shape[axis] > 1) stride = stride * shape[axis];
  }
  return strides;
}

template <class List>
List dense_strides(const List& shape) {
  return dense_strides(shape, row_major_order(shape.size()));
}

/// Returns the axes by decreasing stride, from the outermost in. Axes of one value and broadcast
/// axes come first.
inline Dims axis_order(const Dims& shape, const Dims& strides) {
  const auto key = [&](int64_t axis) {
    const int64_t stride = strides[to_size(axis)];
    return shape[to_size(axis)] == 1 || stride == 0 ? INT64_MAX : stride < 0 ? -stride : stride;
  };
  // An insertion sort is stable, and unlike std::stable_sort it never allocates.
  Dims order = row_major_order(shape.size());
  for (std::size_t sorted = 1; sorted < order.size(); ++sorted) {
    for (std::size_t i = sorted; i > 0 && key(order[i]) > key(order[i - 1]); --i)
      std::swap(order[i], order[i - 1]);
  }
  return order;
}

/// Returns a tensor's strides once it is broadcast to `rank` axes.
template <class List>
List broadcast_strides(const List& shape, const List& strides, std::size_t rank) {
  List result;
  for (std::size_t axis = shape.size(); axis < rank; ++axis) result.push_back(0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    result.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  return result;
}

}  // namespace sennit::detail
