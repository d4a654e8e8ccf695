#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <sennit/core/error.hpp>

namespace sennit::detail {

using std::int64_t;

/// The most values in any tensor. It is far above any memory, and leaves the kernels' index
/// arithmetic (bytes, rounding to vectors, tiles that overhang) room in 64 bits.
inline constexpr int64_t max_values = int64_t{1} << 48;

/// Returns `value / divisor`, rounded up. Requires `value >= 0` and `divisor > 0`.
constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Returns the part size that cuts `total` into the fewest parts of at most `limit`, as evenly as
/// possible.
constexpr int64_t even_part(int64_t total, int64_t limit) {
  return ceil_div(total, ceil_div(total, limit));
}

/// The half-open interval [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] constexpr int64_t size() const { return end - begin; }
  constexpr bool operator==(const Range&) const = default;
};

/// Returns part `index` of [0, total) cut into `parts` ranges whose sizes differ by one at most.
constexpr Range share(int64_t total, int64_t parts, int64_t index) {
  const int64_t size = total / parts;
  const int64_t longer = total % parts;
  const int64_t begin = index * size + (index < longer ? index : longer);
  return {begin, begin + size + (index < longer ? 1 : 0)};
}

/// The most bytes in one block of memory. It matters only where addresses have 32 bits, as in
/// WebAssembly.
inline constexpr int64_t max_block_bytes = PTRDIFF_MAX;

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_size(int64_t size) {
  fail(ErrorCode::limit_exceeded,
       {"a size of ", size, " is needed, but the limit in a 32-bit program is ", max_block_bytes,
        "; use less data at once, or a 64-bit build."});
}

/// Converts a count or an index to an iterator's offset. Refuses a value that would lose bits.
constexpr std::ptrdiff_t to_offset(int64_t count) {
  const auto offset = static_cast<std::ptrdiff_t>(count);
#if PTRDIFF_MAX < INT64_MAX
  if (offset != count) refuse_size(count);
#endif
  return offset;
}

/// Converts a count or an index to a container's type. Refuses a value that would lose bits. A
/// negative one becomes larger than any container's size.
constexpr std::size_t to_size(int64_t count) { return static_cast<std::size_t>(to_offset(count)); }

/// Like `to_size`, for `count` values of `T` that are about to be allocated. Their bytes must fit
/// too.
template <class T>
constexpr std::size_t to_size_of(int64_t count) {
  return to_size(count * int64_t{sizeof(T)}) / sizeof(T);
}

/// Names an argument in messages: "Conv2d" and "input".
struct Subject {
  std::string_view operation;
  std::string_view name;
};

inline void require_in_range(Subject subject, int64_t value, int64_t least) {
  if (value < least) {
    fail({subject.operation, ": ", subject.name, " is ", value, ", but must be at least ", least,
          "."});
  }
  if (value > max_values) {
    fail(ErrorCode::limit_exceeded, {subject.operation, ": ", subject.name, " is ", value,
                                     ", which overflows the limit of 2^48."});
  }
}

/// Returns the number of values in a tensor of this shape. Refuses negative extents and overflow.
inline int64_t count_values(Subject subject, std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      fail({subject.operation, ": the shape of ", subject.name, " is ", shape,
            ", but no extent may be negative."});
    }
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > max_values) {
      fail(ErrorCode::limit_exceeded, {subject.operation, ": the shape of ", subject.name, " is ",
                                       shape, ", which overflows the limit of 2^48 values."});
    }
  }
  return empty ? 0 : count;
}

/// Refuses a buffer of `size` values for a tensor of `shape`, whose axes `layout` names.
inline void require_size(Subject subject, std::size_t size, std::span<const int64_t> shape,
                         std::string_view layout) {
  const int64_t needed = count_values(subject, shape);
  if (std::cmp_not_equal(size, needed)) {
    fail({subject.operation, ": the buffer for ", subject.name, " holds ", size, " values, but ",
          layout, " = ", shape, " needs ", needed, "."});
  }
}

}  // namespace sennit::detail
