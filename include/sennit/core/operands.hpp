#pragma once

// The checks that every layer makes on the tensors of a run.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>

namespace sennit::detail {

/// The memory that a view touches, whatever its type and rank. The view must outlive it.
class Footprint {
 public:
  template <class T, std::size_t Rank>
  Footprint(const View<T, Rank>& view)
      : address_(reinterpret_cast<std::uintptr_t>(view.data())),
        value_bytes_(sizeof(T)),
        shape_(view.shape()),
        strides_(view.strides()) {}

  [[nodiscard]] std::span<const int64_t> shape() const { return shape_; }
  [[nodiscard]] std::span<const int64_t> strides() const { return strides_; }

  /// True if both views address the same values in the same order. Their shapes must be equal.
  [[nodiscard]] bool is_same_as(const Footprint& other) const {
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (shape_[axis] > 1 && strides_[axis] != other.strides_[axis]) return false;
    }
    return address_ == other.address_;
  }

  /// True if two indices might address the same value. It is false if each axis's stride exceeds
  /// the span of all axes with smaller strides, as in any slice or transpose.
  [[nodiscard]] bool may_repeat_values() const {
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      int64_t reach = 0;
      for (std::size_t finer = 0; finer < shape_.size(); ++finer) {
        if (finer != axis && strides_[finer] <= strides_[axis]) {
          reach += (shape_[finer] - 1) * strides_[finer];
        }
      }
      if (shape_[axis] > 1 && strides_[axis] <= reach) return true;
    }
    return false;
  }

  /// True if the two views might share memory. It is false if they lie apart, or interleave as
  /// disjoint slices of one tensor do.
  [[nodiscard]] bool may_overlap(const Footprint& other) const {
    const auto distance = static_cast<int64_t>(other.address_ - address_);
    if (distance >= split(0).fine_bytes || -distance >= other.split(0).fine_bytes) return false;
    // Modulo a common divisor of the coarse strides, each view shrinks to one interval.
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      const Split mine = split(strides_[axis] * value_bytes_);
      const Split theirs = other.split(strides_[axis] * value_bytes_);
      const int64_t period = std::gcd(mine.period_bytes, theirs.period_bytes);
      if (period == 0) continue;
      const int64_t start = (distance % period + period) % period;
      if (start >= mine.fine_bytes && start + theirs.fine_bytes <= period) return false;
    }
    return true;
  }

 private:
  struct Split {
    int64_t fine_bytes;    ///< The span of the axes whose strides are below the threshold.
    int64_t period_bytes;  ///< The greatest common divisor of the other strides; 0 for none.
  };

  /// Divides the axes into fine ones, with strides below `threshold_bytes`, and coarse ones. A
  /// threshold of 0 counts every axis as fine.
  [[nodiscard]] Split split(int64_t threshold_bytes) const {
    Split result{value_bytes_, 0};
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      const int64_t stride = strides_[axis] * value_bytes_;
      if (threshold_bytes == 0 || stride < threshold_bytes) {
        result.fine_bytes += (shape_[axis] - 1) * stride;
      } else if (shape_[axis] > 1) {
        result.period_bytes = std::gcd(result.period_bytes, stride);
      }
    }
    return result;
  }

  std::uint64_t address_;  ///< In 64 bits, so that the distance of two keeps its sign in 32.
  int64_t value_bytes_;
  std::span<const int64_t> shape_;
  std::span<const int64_t> strides_;
};

/// Views a whole buffer, with a message in the layer's terms if its size is wrong.
template <class T, std::size_t Rank>
View<T, Rank> view_buffer(Subject subject, std::span<T> buffer,
                          const std::array<int64_t, Rank>& shape, std::string_view layout) {
  require_size(subject, buffer.size(), shape, layout);
  return {buffer, shape};
}

/// Refuses a view of another shape, or whose last axis the kernels cannot load as vectors.
inline void require_operand(Subject subject, const Footprint& view, std::span<const int64_t> shape,
                            std::string_view layout) {
  if (!std::equal(shape.begin(), shape.end(), view.shape().begin())) {
    fail({subject.operation, ": ", subject.name, " has shape ", view.shape(), ", but must have ",
          layout, " = ", shape, "."});
  }
  if (shape.back() > 1 && view.strides().back() != 1) {
    fail({subject.operation, ": ", subject.name, " has strides ", view.strides(),
          ", but the last axis of ", layout, " must have stride 1."});
  }
}

inline void require_apart(Subject subject, const Footprint& view, const Footprint& output) {
  if (view.may_overlap(output)) {
    fail({subject.operation, ": ", subject.name, " ", view.shape(), " and output ", output.shape(),
          " overlap in memory, but must lie apart; give the output a buffer of its own."});
  }
}

inline void require_distinct_values(Subject subject, const Footprint& output) {
  if (output.may_repeat_values()) {
    fail({subject.operation, ": ", subject.name, " has shape ", output.shape(), " and strides ",
          output.strides(), ", but its values must not overlap each other."});
  }
}

/// Checks the output and the residual against `shape`, and refuses an output that could overwrite
/// itself or what the run has yet to read. The residual is read just before the same place is
/// written, so it may be the output.
template <class T, std::size_t Rank>
void require_output(std::string_view operation, const Footprint& input, const Footprint& output,
                    const std::optional<View<const T, Rank>>& residual,
                    const std::array<int64_t, Rank>& shape, std::string_view layout) {
  require_operand({operation, "output"}, output, shape, layout);
  require_distinct_values({operation, "output"}, output);
  require_apart({operation, "input"}, input, output);
  if (!residual) return;
  require_operand({operation, "residual"}, *residual, shape, layout);
  if (!output.is_same_as(*residual)) require_apart({operation, "residual"}, *residual, output);
}

}  // namespace sennit::detail
