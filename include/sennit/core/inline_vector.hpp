#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

#include <sennit/core/error.hpp>

namespace sennit::detail {

/// A vector of at most `Capacity` values, which lie in the object itself. It never allocates.
template <class T, std::size_t Capacity>
class InlineVector {
 public:
  constexpr InlineVector() = default;
  constexpr InlineVector(std::initializer_list<T> values) {
    for (const T& value : values) push_back(value);
  }
  explicit constexpr InlineVector(std::span<const T> values) {
    for (const T& value : values) push_back(value);
  }

  constexpr void push_back(const T& value) {
    if (size_ == Capacity) fail({"a list has more than the limit of ", Capacity, " entries."});
    values_[size_++] = value;
  }
  constexpr void clear() { size_ = 0; }

  [[nodiscard]] constexpr std::size_t size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] constexpr const T* data() const { return values_.data(); }
  [[nodiscard]] constexpr const T* begin() const { return values_.data(); }
  [[nodiscard]] constexpr const T* end() const { return values_.data() + size_; }
  constexpr const T& operator[](std::size_t index) const { return values_[index]; }
  constexpr T& operator[](std::size_t index) { return values_[index]; }
  [[nodiscard]] constexpr const T& back() const { return values_[size_ - 1]; }
  [[nodiscard]] constexpr T& back() { return values_[size_ - 1]; }

 private:
  std::size_t size_ = 0;
  std::array<T, Capacity> values_{};
};

}  // namespace sennit::detail
