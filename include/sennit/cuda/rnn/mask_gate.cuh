#pragma once

// The mask gate on the device. Each anchor (a segment's first frame) depends on the one before, and
// following that chain frame by frame would take as long as the layer. So every frame first finds,
// in parallel, where a segment that began with it would end; what is left is to hop along those
// ends.

#include <cstdint>

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/rnn/grid.cuh>
#include <sennit/cuda/rnn/schedule.cuh>

namespace sennit::detail::gpu {

/// How far a sequence is into its last segment. All zeros if it has none.
struct OpenSegment {
  int elapsed;
  int previous_duration;
  /// The stamp of the weights that gave the segment's sums. No other weights may continue it.
  std::uint64_t stamp;
};

/// What a state keeps of its sequences' open segments. The pointers are null unless the layer runs
/// forward behind a mask gate.
struct OpenSegments {
  OpenSegment* segments = nullptr;
  float* anchors = nullptr;  ///< [sequence][input]
  float* starts = nullptr;   ///< [pass][sequence]: the segment's row of sums, and then of states
};

struct Gate {
  Schedule schedule;
  ConstGrid input;
  int inputs;
  float threshold;
  int max_duration;
  /// [sequence][frame]: the next anchor, supposing that this frame is an anchor. A negative value
  /// -t means that the search stopped at frame t without finding it.
  int* ends;

  /// The latest end of a segment that starts at `anchor`.
  [[nodiscard]] SENNIT_DEVICE int limit(int sequence, int anchor) const {
    return least(schedule.lengths[sequence], anchor + max_duration);
  }

  /// Returns the first frame from `begin` that is too far from `anchor`, or `end`. Each half of the
  /// warp takes a frame, and adds in the order of `mean_squared_distance`, so that the GPU and the
  /// CPU cut the same segments.
  [[nodiscard]] SENNIT_DEVICE int first_far(const ConstFrame& anchor, int sequence, int begin,
                                            int end, int lane) const {
    const int whole = inputs / ways * ways;
    for (int t = begin; t < end; t += 2) {
      const ConstFrame frame = input.at(least(t + lane / ways, end - 1), sequence);
      const auto square = [&](int i) {
        const float difference = frame.get(i) - anchor.get(i);
        return rounded_product(difference, difference);
      };
      float part = 0;
      anchor.with_type([&](const auto* from) {
        frame.with_type(
            [&](const auto* to) { part = sum_of_squares(from, to, lane % ways, whole); });
      });
      float sum = 0;
      for (int i = whole; i < inputs; ++i) sum += square(i);
      for (int way = 0; whole > 0 && way < ways; ++way)
        sum += shuffle(part, lane / ways * ways + way);
      const int near = exact_quotient(sum, static_cast<float>(inputs)) <= threshold ? 1 : 0;
      if (shuffle(near, 0) == 0) return t;
      if (shuffle(near, ways) == 0) return t + 1;
    }
    return end;
  }

 private:
  static constexpr int ways = 16;

  /// Adds up the squared differences of every `ways`th feature from `first` on, in that order.
  template <class From, class To>
  SENNIT_DEVICE static float sum_of_squares(const From* from, const To* to, int first, int end) {
    constexpr int in_flight = 8;
    float sum = 0;
    const auto add = [&](float difference) { sum += rounded_product(difference, difference); };
    SENNIT_DEVICE_ROLLED
    for (; first + (in_flight - 1) * ways < end; first += in_flight * ways) {
      SENNIT_DEVICE_UNROLL
      for (int i = 0; i < in_flight * ways; i += ways)
        add(static_cast<float>(to[first + i]) - static_cast<float>(from[first + i]));
    }
    SENNIT_DEVICE_ROLLED
    for (; first < end; first += ways)
      add(static_cast<float>(to[first]) - static_cast<float>(from[first]));
    return sum;
  }
};

struct FindEnds : Gate {
  /// The most frames that one search looks at, which bounds the work where segments are very long.
  static constexpr int lookahead = 32;

  SENNIT_DEVICE void operator()(int64_t index, int lane) const {
    const int sequence = static_cast<int>(index) / schedule.frames;
    const int frame = static_cast<int>(index) % schedule.frames;
    const int last = limit(sequence, frame);
    if (frame >= last) return;
    const int stop = least(last, frame + 1 + lookahead);
    const int end = first_far(input.at(frame, sequence), sequence, frame + 1, stop, lane);
    if (lane == 0) ends[index] = end == stop && stop < last ? -end : end;
  }
};

/// Lists a sequence's anchors. Its first frames may continue a segment that is open under `stamp`,
/// and then belong to no step.
struct ListAnchors : Gate {
  OpenSegments open;
  const std::uint64_t* stamp;  ///< The weights' stamp, or null to continue no segment.

  SENNIT_DEVICE void operator()(int64_t index, int lane) const {
    const auto sequence = static_cast<int>(index);
    const int length = most(schedule.lengths[sequence], 0);
    const OpenSegment last = open.segments != nullptr ? open.segments[sequence] : OpenSegment{};
    int anchor = 0;
    if (last.elapsed > 0 && stamp != nullptr && last.stamp == *stamp) {
      const float* features = open.anchors + wide(sequence, inputs);
      anchor = first_far({reinterpret_cast<const std::byte*>(features), WeightFormat::f32},
                         sequence, 0, most(limit(sequence, -last.elapsed), 0), lane);
    }
    if (lane == 0) schedule.first_durations[sequence] = most(last.elapsed + anchor, 1);

    int count = 0;
    while (anchor < length) {
      const int first = anchor;
      const int mine = ends[sequence * schedule.frames + least(first + lane, length - 1)];
      while (anchor < least(first + warp_lanes, length)) {
        if (lane == 0) schedule.anchors_of(sequence)[count] = anchor;
        ++count;
        const int end = shuffle(mine, anchor - first);
        anchor = end > 0 ? end
                         : first_far(input.at(anchor, sequence), sequence, -end,
                                     limit(sequence, anchor), lane);
      }
    }
    if (lane != 0) return;
    schedule.anchors_of(sequence)[count] = length;
    schedule.steps[sequence] = count;
  }
};

}  // namespace sennit::detail::gpu
