#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>
#include <vector>

namespace sennit::test {

/// A copy of some values with a forbidden page right before or right after it. The sanitisers do
/// not see masked loads and stores; the memory unit does.
class Fenced {
 public:
  Fenced(const std::vector<float>& values, bool fence_after) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t inner = (values.size() * sizeof(float) + page - 1) / page * page;
    bytes_ = inner + 2 * page;
    memory_ = mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory_ == MAP_FAILED) throw std::bad_alloc{};
    const std::span<float> room{static_cast<float*>(memory_) + page / sizeof(float),
                                inner / sizeof(float)};
    mprotect(room.data(), inner, PROT_READ | PROT_WRITE);
    values_ = fence_after ? room.last(values.size()) : room.first(values.size());
    std::copy(values.begin(), values.end(), values_.begin());
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(memory_, bytes_); }

  [[nodiscard]] std::span<float> span() const { return values_; }
  [[nodiscard]] std::vector<float> copy() const { return {values_.begin(), values_.end()}; }

 private:
  void* memory_;
  std::size_t bytes_;
  std::span<float> values_;
};

}  // namespace sennit::test
