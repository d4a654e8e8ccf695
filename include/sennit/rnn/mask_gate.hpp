#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <sennit/core/error.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit {

/// Cuts a sequence into segments, from its input alone. A segment's first frame is its anchor. The
/// next segment starts after `max_duration` frames, or at the first frame whose mean squared
/// distance from the anchor is above `threshold`, or is NaN.
struct MaskGate {
  float threshold = 0;
  std::int64_t max_duration = 16;
};

namespace detail {

inline void require_valid(std::string_view operation, const MaskGate& gate) {
  if (is_nan(gate.threshold) || gate.threshold < 0) {
    fail({operation, ": threshold is ", std::to_string(gate.threshold),
          ", but must be at least 0."});
  }
  if (gate.max_duration < 1 || gate.max_duration > 1 << 24) {
    fail({operation, ": max_duration is ", gate.max_duration, ", but must be from 1 to 2^24."});
  }
}

/// Returns the mean squared distance between two frames. It adds in one order on every target, so
/// that they all cut a sequence alike.
inline float mean_squared_distance(const float* a, const float* b, int64_t count) {
  constexpr int ways = 16;
  float sums[ways] = {};
  int64_t i = 0;
  for (; i + ways <= count; i += ways) {
#pragma GCC unroll 16
    for (int j = 0; j < ways; ++j) sums[j] += (a[i + j] - b[i + j]) * (a[i + j] - b[i + j]);
  }
  float sum = 0;
  for (; i < count; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  for (const float part : sums) sum += part;
  return sum / static_cast<float>(count);
}

/// One sequence's input.
struct FrameList {
  const float* first;
  int64_t step;
  int64_t count;
  int64_t width;
};

/// Calls `found(frame)` for each anchor. The frames may continue a segment that has `elapsed`
/// frames so far, and the anchor `anchor`.
template <class Found>
void for_each_anchor(const MaskGate& gate, const FrameList& frames, const float* anchor,
                     int64_t elapsed, const Found& found) {
  for (int64_t t = 0; t < frames.count; ++t, ++elapsed) {
    const float* frame = frames.first + t * frames.step;
    if (elapsed > 0 && elapsed < gate.max_duration) {
      const float distance = mean_squared_distance(frame, anchor, frames.width);
      if (!is_nan(distance) && distance <= gate.threshold) continue;
    }
    found(t);
    anchor = frame;
    elapsed = 0;
  }
}

}  // namespace detail
}  // namespace sennit
