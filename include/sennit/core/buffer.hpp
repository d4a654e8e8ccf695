#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// Aligned memory that only grows, and is not initialised. The system backs a page only when it is
/// first written, so room that is never used costs nothing.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr) AlignedAllocator<std::byte>{}.deallocate(data_, to_size(bytes_));
  }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  /// Returns at least `bytes` bytes, which start with the first `kept` bytes of the old contents.
  /// Growth is geometric, so that sizes which creep up do not reallocate each time.
  std::byte* hold(int64_t bytes, int64_t kept = 0) {
    if (data_ != nullptr && bytes <= bytes_) return data_;
    Buffer larger;
    const int64_t room =
        std::max({bytes, std::min(bytes_ + bytes_ / 2, max_block_bytes), cache_line_bytes});
    if (kept == 0) *this = Buffer{};  // so that the old and the new memory are not held at once
    larger.data_ = AlignedAllocator<std::byte>{}.allocate(to_size(room));
    larger.bytes_ = room;
    if (kept > 0) std::copy_n(data_, kept, larger.data_);
    swap(larger);
    return data_;
  }

  /// Like `hold`, but also has the system back the bytes now, so that using them causes no fault.
  void commit(int64_t bytes, int64_t kept = 0) {
    hold(bytes, kept);
    const int64_t first = std::max(committed_, kept);
    if (bytes > first) std::fill_n(data_ + first, bytes - first, std::byte{});
    committed_ = std::max(first, bytes);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(committed_, other.committed_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
  }

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  int64_t committed_ = 0;
};

}  // namespace sennit::detail
