#pragma once

#include <utility>

#include <sennit/conv/shape.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// Consecutive outputs along one axis whose windows have the same taps inside the input.
struct Stretch {
  Range outputs;
  Range taps;
};

/// Returns the longest stretch that starts at output `begin`.
[[gnu::noinline]] inline Stretch stretch_from(const ConvAxis& axis, int64_t begin) {
  // Both ends of the live taps only fall as the window moves on, so bisection finds the change.
  const Range taps = axis.live_taps(begin);
  int64_t same = begin;
  int64_t other = axis.outputs;
  while (other - same > 1) {
    const int64_t middle = same + (other - same) / 2;
    (axis.live_taps(middle) == taps ? same : other) = middle;
  }
  return {{begin, other}, taps};
}

/// A rectangle of output pixels that share their live taps. Within it a convolution is a plain
/// matrix product, and the padding is never stored, read or multiplied.
struct Region {
  Stretch y;
  Stretch x;
  int64_t first_block =
      0;  ///< The blocks of rows that a plan has cut the regions before this one into.

  [[nodiscard]] int64_t pixels() const { return y.outputs.size() * x.outputs.size(); }
  [[nodiscard]] int64_t taps() const { return y.taps.size() * x.taps.size(); }
};

/// Returns the number of stretches: one without padding, three for a 3-tap kernel padded by one.
inline int64_t count_stretches(const ConvAxis& axis) {
  int64_t count = 0;
  for (int64_t begin = 0; begin < axis.outputs; ++count)
    begin = stretch_from(axis, begin).outputs.end;
  return count;
}

/// Writes the regions of the output, which has `columns` stretches across. The largest comes first:
/// it has the arithmetic to hide the first reading of the weights.
inline void find_regions(const ConvGeometry& geometry, int64_t columns, Region* regions) {
  Region* end = regions;
  for (int64_t top = 0; top < geometry.y.outputs; top = end[-1].y.outputs.end) {
    const Stretch y = stretch_from(geometry.y, top);
    for (int64_t i = 0; i < columns; ++i, ++end) {
      *end = {y,
              top > 0 ? regions[i].x : stretch_from(geometry.x, i > 0 ? end[-1].x.outputs.end : 0)};
    }
  }
  for (Region* region = regions; region != end; ++region) {
    if (region->pixels() > regions->pixels()) std::swap(*regions, *region);
  }
}

}  // namespace sennit::detail
