#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#include <sennit/core/sizes.hpp>
#include <sennit/os/memory.hpp>

namespace sennit::detail {

inline constexpr std::int64_t cache_line_bytes = 64;

/// Allocates packed weights and scratch memory, aligned to cache lines. Large blocks go on huge
/// pages, since streaming weights otherwise misses the TLB and restarts the prefetcher every 4 KiB.
template <class T>
struct AlignedAllocator {
  using value_type = T;

  AlignedAllocator() = default;
  template <class Other>
  explicit AlignedAllocator(const AlignedAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    const std::size_t bytes = to_size_of<T>(static_cast<int64_t>(count)) * sizeof(T);
    void* memory = ::operator new(bytes, alignment(count));
    if (bytes >= os::huge_page_bytes) os::advise_huge_pages(memory, bytes);
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t count) noexcept {
    ::operator delete(memory, alignment(count));
  }

  bool operator==(const AlignedAllocator&) const = default;

 private:
  static std::align_val_t alignment(std::size_t count) {
    return std::align_val_t{count * sizeof(T) >= os::huge_page_bytes
                                ? os::huge_page_bytes
                                : std::size_t{cache_line_bytes}};
  }
};

template <class T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace sennit::detail
