#pragma once

#ifdef _WIN32
#include <sennit/os/windows/kernel32.hpp>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>
#include <vector>

namespace sennit::test {

#ifdef _WIN32
namespace win32 = detail::os::win32;

inline std::size_t page_bytes() { return 4096; }
inline void* reserve_pages(std::size_t bytes) {
  void* start = win32::virtual_alloc(nullptr, bytes, win32::mem_reserve, win32::page_readwrite);
  if (start == nullptr) throw std::bad_alloc{};
  return start;
}
inline void allow_pages(void* start, std::size_t bytes) {
  win32::virtual_alloc(start, bytes, win32::mem_commit, win32::page_readwrite);
}
inline void release_pages(void* start, std::size_t /*bytes*/) {
  win32::virtual_free(start, 0, win32::mem_release);
}
#else
inline std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
inline void* reserve_pages(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc{};
  return start;
}
inline void allow_pages(void* start, std::size_t bytes) {
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
}
inline void release_pages(void* start, std::size_t bytes) { munmap(start, bytes); }
#endif

/// A copy of some values with a forbidden page right before or right after it. The sanitisers do
/// not see masked loads and stores; the memory unit does.
class Fenced {
 public:
  Fenced(const std::vector<float>& values, bool fence_after) {
    const auto page = page_bytes();
    const std::size_t inner = (values.size() * sizeof(float) + page - 1) / page * page;
    bytes_ = inner + 2 * page;
    memory_ = reserve_pages(bytes_);
    const std::span<float> room{static_cast<float*>(memory_) + page / sizeof(float),
                                inner / sizeof(float)};
    allow_pages(room.data(), inner);
    values_ = fence_after ? room.last(values.size()) : room.first(values.size());
    std::copy(values.begin(), values.end(), values_.begin());
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { release_pages(memory_, bytes_); }

  [[nodiscard]] std::span<float> span() const { return values_; }
  [[nodiscard]] std::vector<float> copy() const { return {values_.begin(), values_.end()}; }

 private:
  void* memory_;
  std::size_t bytes_;
  std::span<float> values_;
};

}  // namespace sennit::test
