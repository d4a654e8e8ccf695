#pragma once

// Integer helpers for kernels. Device code cannot call the standard library's `constexpr` functions
// without a compiler flag.

#include <cstdint>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/cuda/core/primitives.cuh>

namespace sennit::detail::gpu {

/// The largest count that a kernel keeps in an `int`. It leaves room for tiles that overhang.
inline constexpr int64_t max_count = int64_t{1} << 30;

inline int checked_count(Subject subject, int64_t count) {
  if (count > max_count) {
    fail(ErrorCode::limit_exceeded, {subject.operation, ": ", subject.name, " is ", count,
                                     ", but must be at most 2^30 on a GPU."});
  }
  return static_cast<int>(count);
}

/// Narrows a count that is known to fit an `int`.
constexpr int to_int(int64_t count) { return static_cast<int>(count); }

SENNIT_HOST_DEVICE int least(int a, int b) { return a < b ? a : b; }
SENNIT_HOST_DEVICE int most(int a, int b) { return a > b ? a : b; }

/// How many parts of `size` cover `count`.
SENNIT_HOST_DEVICE int parts(int count, int size) { return (count + size - 1) / size; }

/// `a * b` in 64 bits.
SENNIT_HOST_DEVICE int64_t wide(int a, int b) { return int64_t{a} * b; }

/// Divides by multiplying, since a GPU has no integer division. The dividend must be from 0 to 2^31
/// - 1.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  Divisor() = default;
  explicit Divisor(int64_t value) : value_(to_int(value)) {
    while (int64_t{1} << (shift_ - 31) < value) ++shift_;
    factor_ = static_cast<std::uint32_t>(ceil_div(int64_t{1} << shift_, value));
  }

  [[nodiscard]] SENNIT_HOST_DEVICE int value() const { return value_; }

  [[nodiscard]] SENNIT_HOST_DEVICE Result divide(int dividend) const {
    const auto quotient =
        static_cast<int>(std::uint64_t{factor_} * static_cast<std::uint32_t>(dividend) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  int shift_ = 31;
  std::uint32_t factor_ = 1U << 31U;
};

}  // namespace sennit::detail::gpu
