#pragma once

// Thrust on the caller's stream, with no allocation and no wait.

#include <cstddef>
#include <cstdint>

#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system_error.h>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/cuda/core/check.cuh>
#include <sennit/cuda/core/integers.cuh>
#include <sennit/cuda/core/primitives.cuh>

namespace sennit::detail::gpu {

/// Hands Thrust its temporaries from a part of the workspace.
class Temporaries {
 public:
  using value_type = char;

  /// The most scratch bytes that a sort of `count` `int`s takes: a second copy of keys and values,
  /// and histograms. Thrust does not report the figure, so this is about twice what CUB asks for.
  static constexpr int64_t bytes_for(int64_t count) { return 24 * count + (64 << 10); }

  Temporaries() = default;
  Temporaries(char* memory, int64_t bytes) : next_(memory), left_(bytes) {}

  char* allocate(std::size_t bytes) {
    const int64_t taken = round_up(static_cast<int64_t>(bytes), 256);
    if (taken > left_) {
      fail(ErrorCode::unsupported,
           {"CUDA: this version of Thrust asks for ", bytes, " bytes of scratch, but only ", left_,
            " are set aside for it."});
    }
    left_ -= taken;
    return (next_ += taken) - taken;
  }
  void deallocate(char*, std::size_t) {}

 private:
  char* next_ = nullptr;
  int64_t left_ = 0;
};

/// Calls `algorithm(policy)` with a Thrust policy for `stream`. `algorithm` must hold its arguments
/// by value.
template <class Algorithm>
void enqueue_thrust(cudaStream_t stream, const Temporaries& temporaries,
                    const Algorithm& algorithm) {
  try {
    with_thrust(stream, temporaries, algorithm);
  } catch (const thrust::system_error& error) {
    check(static_cast<cudaError_t>(error.code().value()), "running one of Thrust's algorithms");
    throw;
  }
}

/// Calls `task(index)` on the device for each index below `count`, in any order.
template <class Task>
void for_each(cudaStream_t stream, int64_t count, const Task& task) {
  if (count == 0) return;
  enqueue_thrust(stream, {}, [=](const auto& policy) {
    thrust::for_each_n(policy, thrust::counting_iterator<int64_t>{0}, count, task);
  });
}

template <class Task>
struct ByRowAndColumn {
  Task task;
  Divisor columns;

  SENNIT_DEVICE void operator()(int64_t index) const {
    const int64_t row = index <= INT32_MAX ? columns.divide(static_cast<int>(index)).quotient
                                           : index / columns.value();
    task(static_cast<int>(row), static_cast<int>(index - row * columns.value()));
  }
};

/// Calls `task(row, column)`. Neighbouring threads take neighbouring columns. Both counts must fit
/// an `int`.
template <class Task>
void for_each(cudaStream_t stream, int64_t rows, int64_t columns, const Task& task) {
  if (columns > 0) for_each(stream, rows * columns, ByRowAndColumn<Task>{task, Divisor{columns}});
}

}  // namespace sennit::detail::gpu
