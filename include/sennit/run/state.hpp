#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include <sennit/core/buffer.hpp>
#include <sennit/run/input_list.hpp>

namespace sennit::detail {

/// A tensor that a session feeds from an output back to an input. It is row-major, except that a
/// growing axis is outermost.
class State {
 public:
  const std::size_t input;
  const std::size_t output;
  const std::optional<std::size_t> growing_axis;
  const Tensor initial;

  State(std::size_t to, std::size_t from, std::optional<std::size_t> axis, Tensor first)
      : input(to), output(from), growing_axis(axis), initial(std::move(first)) {
    shape_.reserve(max_rank);
    set(initial);
  }

  [[nodiscard]] InputView view() const { return {initial.type(), shape_, now_.data()}; }

  void set(const TensorRef& value) {
    if (growing_axis && *growing_axis >= value.shape().size())
      fail({"the growing axis is ", *growing_axis, ", but the state has shape ", value.shape(),
            "."});
    std::byte* to = now_.hold(std::ssize(value.bytes()));
    shape_.assign(value.shape().begin(), value.shape().end());
    for_each_row([&](int64_t stored, int64_t row_major, int64_t bytes) {
      std::memcpy(to + stored, value.bytes().data() + row_major, to_size(bytes));
    });
  }

  [[nodiscard]] Tensor get() const {
    Tensor value{initial.type(), shape_};
    for_each_row([&](int64_t stored, int64_t row_major, int64_t bytes) {
      std::memcpy(value.bytes().data() + row_major, now_.data() + stored, to_size(bytes));
    });
    return value;
  }

  /// Makes room for a run that reads a state of `input_bytes`, and gives one of `output_bytes`.
  void reserve(int64_t input_bytes, int64_t output_bytes, bool in_place) {
    most_bytes_ = std::max({most_bytes_, input_bytes, output_bytes});
    takes_turns_ = takes_turns_ || !in_place;
    now_.commit(most_bytes_, bytes());
    if (takes_turns_) next_.commit(most_bytes_);
  }

  /// Returns where a run must write the next value. If that is `in_place`, the present value may
  /// move, so call `view` afterwards.
  std::byte* room_for_next(int64_t output_bytes, bool in_place) {
    return in_place ? now_.hold(output_bytes, bytes()) : next_.hold(output_bytes);
  }

  /// Makes the value that a run has written the present one.
  void advance(const Shape& shape, bool in_place) {
    if (!in_place) std::swap(now_, next_);
    shape_.assign(shape.begin(), shape.end());
  }

 private:
  [[nodiscard]] int64_t bytes() const { return tensor_bytes(initial.type(), shape_); }

  /// Calls `copy(stored, row_major, bytes)` for each contiguous piece, with its offsets here and in
  /// a row-major tensor.
  template <class Copy>
  void for_each_row(const Copy& copy) const {
    if (bytes() == 0) return;
    if (!growing_axis) return copy(0, 0, bytes());
    const int64_t outer = size_of(std::span{shape_}.first(*growing_axis));
    const int64_t length = shape_[*growing_axis];
    const int64_t row = bytes() / outer / length;
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t j = 0; j < outer; ++j) copy((i * outer + j) * row, (j * length + i) * row, row);
    }
  }

  Shape shape_;
  Buffer now_;
  Buffer next_;  ///< Unused while the state only grows in place.
  int64_t most_bytes_ = 0;
  bool takes_turns_ = false;
};

}  // namespace sennit::detail
