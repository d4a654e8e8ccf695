#pragma once

#include <cstddef>

#include <sennit/cuda/core/integers.cuh>
#include <sennit/math/walk.hpp>

namespace sennit::detail::gpu {

/// Maps a thread's index to its offsets in `N` tensors. Neighbouring indices are neighbours in the
/// first tensor's memory.
template <int N>
class Indexer {
 public:
  struct Offsets {
    int64_t of[N];
  };

  /// The walk must have at most `max_count` values.
  explicit Indexer(const Walk<std::size_t{N}>& walk) : size_(to_int(walk.size())) {
    const auto axes = walk.axes();
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (axis->size <= 1) continue;
      extents_[rank_] = Divisor{axis->size};
      for (int i = 0; i < N; ++i) steps_[rank_][i] = axis->steps[to_size(i)];
      ++rank_;
    }
  }

  [[nodiscard]] SENNIT_HOST_DEVICE int size() const { return size_; }

  [[nodiscard]] SENNIT_DEVICE Offsets operator[](int index) const {
    Offsets offsets{};
    SENNIT_DEVICE_UNROLL
    for (int axis = 0; axis < most_axes; ++axis) {
      if (axis == rank_) break;
      const Divisor::Result place = extents_[axis].divide(index);
      index = place.quotient;
      SENNIT_DEVICE_UNROLL
      for (int i = 0; i < N; ++i) offsets.of[i] += place.remainder * steps_[axis][i];
    }
    return offsets;
  }

 private:
  static constexpr int most_axes = int{max_rank};

  int size_;
  int rank_ = 0;
  Divisor extents_[most_axes];  ///< The size of each axis, from the innermost out.
  int64_t steps_[most_axes][N] = {};
};

}  // namespace sennit::detail::gpu
