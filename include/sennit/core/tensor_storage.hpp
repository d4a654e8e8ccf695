#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <utility>

#include <sennit/os/memory.hpp>

namespace sennit::detail {

/// A tensor of a model's file counts as large from this size on. It is then worth pages of its own,
/// and a call to the system to read it.
inline constexpr std::size_t large_weights_bytes = std::size_t{64} << 10U;

/// The bytes of a `Tensor`.
///
/// A large tensor has pages of its own, which come zeroed and aligned, and return to the system
/// when it is freed. `malloc` would keep them: it learns to serve blocks of up to 32 MiB from a
/// heap that rarely shrinks. A small tensor is on the heap, where reusing memory takes no page
/// faults.
class TensorStorage {
 public:
  TensorStorage() = default;

  /// Makes storage for weights that the caller will write in full. Weights are allocated once and
  /// may be freed once they are packed, so they get pages at a smaller size than other tensors.
  static TensorStorage for_weights(std::size_t bytes) {
    TensorStorage storage{bytes, large_weights_bytes};
    if (storage.is_paged_) os::prefault_pages(storage.data_, bytes);
    return storage;
  }

  TensorStorage(const TensorStorage& other) { *this = other; }
  TensorStorage(TensorStorage&& other) noexcept { swap(other); }

  TensorStorage& operator=(const TensorStorage& other) {
    if (this == &other) return *this;
    if (other.size_ > capacity_) *this = TensorStorage{other.size_, os::huge_page_bytes};
    size_ = other.size_;
    if (size_ > 0) std::memcpy(data_, other.data_, size_);
    return *this;
  }

  TensorStorage& operator=(TensorStorage&& other) noexcept {
    TensorStorage{std::move(other)}.swap(*this);
    return *this;
  }

  ~TensorStorage() {
    if (is_paged_) {
      os::free_pages(data_, capacity_);
    } else {
      ::operator delete(data_);
    }
  }

  /// Changes the size. If the memory is large enough, the bytes stay and any new ones are zeros.
  /// Otherwise all bytes are zeros, and the memory at least doubles the old size, so that a tensor
  /// that grows step by step seldom moves.
  void resize(std::size_t bytes) {
    if (bytes > capacity_) {
      *this = TensorStorage{std::max(bytes, 2 * size_), os::huge_page_bytes};
      if (!is_paged_) std::memset(data_, 0, bytes);
    } else if (bytes > size_) {
      std::memset(data_ + size_, 0, bytes - size_);
    }
    size_ = bytes;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::byte* data() { return data_; }
  [[nodiscard]] const std::byte* data() const { return data_; }

  bool operator==(const TensorStorage& other) const {
    return size_ == other.size_ && (size_ == 0 || std::memcmp(data_, other.data_, size_) == 0);
  }

 private:
  /// Allocates `bytes` without writing them, on pages if there are at least `least_paged_bytes`.
  TensorStorage(std::size_t bytes, std::size_t least_paged_bytes)
      : data_(bytes >= least_paged_bytes ? os::allocate_pages(bytes) : nullptr),
        size_(bytes),
        capacity_(bytes),
        is_paged_(data_ != nullptr) {
    if (!is_paged_ && bytes > 0) data_ = static_cast<std::byte*>(::operator new(bytes));
  }

  void swap(TensorStorage& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    std::swap(is_paged_, other.is_paged_);
  }

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  bool is_paged_ = false;
};

}  // namespace sennit::detail
