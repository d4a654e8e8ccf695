#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>

namespace sennit {

/// A tensor that owns its values, in row-major order, with a rank known at run time.
///
/// It is a contiguous range, so it goes wherever a `std::span` does.
template <class T>
class Array {
 public:
  /// Makes an empty array of shape [0].
  Array() : shape_{0} {}

  /// Makes an array of zeros. An empty `shape` makes a scalar.
  explicit Array(std::vector<std::int64_t> shape)
      : shape_(std::move(shape)),
        values_(detail::to_size_of<T>(detail::count_values({"Array", "the array"}, shape_))) {}

  template <std::size_t Rank>
  explicit Array(const std::array<std::int64_t, Rank>& shape)
      : Array(std::vector<std::int64_t>(shape.begin(), shape.end())) {}

  Array(std::vector<T> values, std::vector<std::int64_t> shape)
      : shape_(std::move(shape)), values_(std::move(values)) {
    detail::require_size({"Array", "the array"}, values_.size(), shape_, "shape");
  }

  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] std::size_t size() const { return values_.size(); }

  [[nodiscard]] T* data() { return values_.data(); }
  [[nodiscard]] const T* data() const { return values_.data(); }
  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size(); }
  [[nodiscard]] const T* end() const { return data() + size(); }
  T& operator[](std::size_t index) { return values_[index]; }
  const T& operator[](std::size_t index) const { return values_[index]; }

  /// Returns a view of all values. Throws unless the array has `Rank` axes.
  template <std::size_t Rank>
  [[nodiscard]] View<T, Rank> view() {
    return {values_, fixed_shape<Rank>()};
  }
  template <std::size_t Rank>
  [[nodiscard]] View<const T, Rank> view() const {
    return {values_, fixed_shape<Rank>()};
  }

  bool operator==(const Array&) const = default;

 private:
  template <std::size_t Rank>
  [[nodiscard]] typename View<T, Rank>::Shape fixed_shape() const {
    if (shape_.size() != Rank) {
      detail::fail({"Array: the shape is ", {shape_}, ", but ", Rank, " axes are needed."});
    }
    typename View<T, Rank>::Shape shape{};
    std::copy(shape_.begin(), shape_.end(), shape.begin());
    return shape;
  }

  std::vector<std::int64_t> shape_;
  std::vector<T> values_;
};

}  // namespace sennit
