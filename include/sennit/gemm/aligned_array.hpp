#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// A fixed number of trivially copyable values that start on a cache line. Unlike a `std::vector`
/// it need not fill memory that packing will overwrite, and it takes a fraction of the time to
/// compile.
template <class T>
class AlignedArray {
 public:
  AlignedArray() = default;

  /// Allocates `count` values. Those from `first_zero` on are zero bits, and the others are unset.
  [[gnu::noinline]] explicit AlignedArray(int64_t count, int64_t first_zero = 0)
      : size_(to_size(count)) {
    if (count == 0) return;
    data_ = AlignedAllocator<T>{}.allocate(size_);
    std::memset(static_cast<void*>(data_ + first_zero), 0, to_size(count - first_zero) * sizeof(T));
  }

  AlignedArray(const AlignedArray& other)
      : AlignedArray(static_cast<int64_t>(other.size_), static_cast<int64_t>(other.size_)) {
    if (!empty()) std::memcpy(data_, other.data_, size_ * sizeof(T));
  }
  AlignedArray(AlignedArray&& other) noexcept : data_(other.data_), size_(other.size_) {
    other.data_ = nullptr;
    other.size_ = 0;
  }
  AlignedArray& operator=(AlignedArray other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  [[gnu::noinline]] ~AlignedArray() { AlignedAllocator<T>{}.deallocate(data_, size_); }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  [[nodiscard]] T* begin() { return data_; }
  [[nodiscard]] T* end() { return data_ + size_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  [[nodiscard]] T& operator[](std::size_t index) { return data_[index]; }
  [[nodiscard]] const T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace sennit::detail
