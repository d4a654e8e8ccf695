#pragma once

#include <cstddef>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// Cuts a buffer into arrays that start on cache lines. With no buffer it only counts, so that one
/// function both sizes a workspace and lays it out.
class Carver {
 public:
  Carver() = default;
  explicit Carver(std::byte* buffer) : buffer_(buffer) {}

  template <class T = float>
  T* take(int64_t count) {
    T* array = buffer_ != nullptr ? reinterpret_cast<T*>(buffer_ + bytes_) : nullptr;
    bytes_ += round_up(count * int64_t{sizeof(T)}, cache_line_bytes);
    return array;
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  std::byte* buffer_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace sennit::detail
