#pragma once

// Cuts and joins the tensors that pass between segments, for loops and for sequences.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <sennit/plan/run_value.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

inline Shape shape_of(const RunTensor& tensor) {
  return {tensor.shape.begin(), tensor.shape.end()};
}

/// Returns `count` indices of `whole` along `axis`, from `start` on. Without `keeps_axis`, the
/// count must be 1 and the axis is dropped. Values that are contiguous are shared, and not copied.
inline RunTensor cut_part(HostCall& call, const RunTensor& whole, std::size_t axis, Range indices,
                          bool keeps_axis) {
  Shape shape = shape_of(whole);
  const int64_t rows = size_of(std::span{shape}.first(axis));
  const int64_t step = tensor_bytes(whole.type, std::span{shape}.subspan(axis + 1));
  shape[axis] = indices.size();
  if (!keeps_axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  if (rows == 1) return {whole.type, Dims{shape}, whole.values + indices.begin * step, whole.owner};
  RunTensor part = call.allocate(whole.type, shape);
  const int64_t bytes = indices.size() * step;
  for (int64_t row = 0; bytes > 0 && row < rows; ++row)
    std::copy_n(whole.values + (row * whole.shape[axis] + indices.begin) * step, bytes,
                part.owner->data() + row * bytes);
  return part;
}

/// Throws unless a tensor has the type and the shape of the first of its kind.
inline void require_like(const TensorType& first, DataType type, const Shape& shape) {
  if (type == first.type && shape == first.shape) return;
  fail({"a tensor is ",
        to_string(type),
        " of shape ",
        {shape},
        ", but must fit the first, which is ",
        to_string(first.type),
        " of shape ",
        {first.shape},
        "."});
}

/// Concatenates one or more tensors along an axis that they have.
inline RunTensor concatenate(HostCall& call, std::span<const RunTensor> parts, std::size_t axis) {
  TensorType whole{parts[0].type, shape_of(parts[0])};
  int64_t total = 0;
  for (const RunTensor& part : parts) {
    if (part.shape.size() == whole.shape.size()) whole.shape[axis] = part.shape[axis];
    require_like(whole, part.type, shape_of(part));
    total += part.shape[axis];
  }
  whole.shape[axis] = total;
  RunTensor result = call.allocate(whole.type, whole.shape);
  const int64_t rows = result.bytes() > 0 ? size_of(std::span{whole.shape}.first(axis)) : 0;
  const int64_t step = tensor_bytes(whole.type, std::span{whole.shape}.subspan(axis + 1));
  std::byte* to = result.owner->data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const RunTensor& part : parts) {
      const int64_t bytes = part.shape[axis] * step;
      to = std::copy_n(part.values + row * bytes, bytes, to);
    }
  }
  return result;
}

/// Collects tensors of one type and shape, to stack them along a new axis.
class TensorStack {
 public:
  void push(const RunTensor& tensor) {
    if (count_ == 0) each_ = {tensor.type, shape_of(tensor)};
    if (tensor.type != each_.type || !std::ranges::equal(tensor.shape, each_.shape))
      require_like(each_, tensor.type, shape_of(tensor));
    const int64_t bytes = tensor.bytes();
    if ((count_ + 1) * bytes > max_tensor_bytes)
      fail(ErrorCode::limit_exceeded, {"an output has grown past the limit of 8 GiB."});
    std::copy_n(tensor.values, bytes,
                buffer_.hold((count_ + 1) * bytes, count_ * bytes) + count_ * bytes);
    ++count_;
  }

  /// Sets the type and the shape that the tensors would have had, for a stack of none.
  void set_type(TensorType each) { each_ = std::move(each); }

  /// Returns the stack, in which the new axis has the number `axis`.
  RunTensor finish(HostCall& call, int64_t axis = 0, bool reversed = false) const {
    Shape shape = each_.shape;
    const std::size_t place = Site::axis(axis, shape.size() + 1);
    const int64_t rows = size_of(std::span{shape}.first(place));
    const int64_t bytes = tensor_bytes(each_.type, std::span{shape}.subspan(place));
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(place), count_);
    RunTensor result = call.allocate(each_.type, shape);
    for (int64_t i = 0; bytes > 0 && i < rows * count_; ++i) {
      const int64_t index = reversed ? count_ - 1 - i % count_ : i % count_;
      std::copy_n(buffer_.data() + (index * rows + i / count_) * bytes, bytes,
                  result.owner->data() + i * bytes);
    }
    return result;
  }

 private:
  TensorType each_;
  int64_t count_ = 0;
  Buffer buffer_;
};

}  // namespace sennit::detail
