#pragma once

#include <cstdint>

#include <sennit/core/carver.hpp>
#include <sennit/cuda/core/integers.cuh>

namespace sennit::detail::gpu {

/// The frames that a sequence covers in one step.
struct Segment {
  int sequence;
  int anchor;
  int frames;
  int previous_duration;

  /// The index of the frame that is `elapsed` into the segment, counting from 1.
  [[nodiscard]] SENNIT_DEVICE int frame(int elapsed, bool reverse) const {
    return anchor + (reverse ? frames - elapsed : elapsed - 1);
  }
};

/// Which sequence does what in each step, as in `rnn/schedule.hpp`: a step is a frame or a segment,
/// and sequences are ranked by their steps, so the active ones come first. A *row* is one step of
/// one sequence. The schedule is made and read on the device alone.
struct Schedule {
  int frames = 0;
  int batch = 0;
  int* lengths = nullptr;     ///< The length of each sequence; -1 if the caller's was out of range.
  int* steps = nullptr;       ///< The number of steps of each rank.
  int* order = nullptr;       ///< The sequence of each rank.
  int* first_rows = nullptr;  ///< The first row of each step, and then the total of rows.
  int* row_steps = nullptr;   ///< The step of each row.
  // The next two are null unless the layer has a mask gate.
  int* anchors = nullptr;  ///< For each sequence its anchors, and then its length.
  /// For each sequence, the duration of the segment before its first step.
  int* first_durations = nullptr;

  Schedule() = default;
  Schedule(Carver& memory, int64_t frame_count, int64_t sequences, bool segmented)
      : frames(to_int(frame_count)),
        batch(to_int(sequences)),
        lengths(memory.take<int>(sequences)),
        steps(memory.take<int>(sequences)),
        order(memory.take<int>(sequences)),
        first_rows(memory.take<int>(frame_count + 1)),
        row_steps(memory.take<int>(frame_count * sequences)),
        anchors(segmented ? memory.take<int>((frame_count + 1) * sequences) : nullptr),
        first_durations(segmented ? memory.take<int>(sequences) : nullptr) {}

  [[nodiscard]] SENNIT_DEVICE int* anchors_of(int sequence) const {
    return anchors + sequence * (frames + 1);
  }

  [[nodiscard]] SENNIT_DEVICE Segment segment(int step, int rank, bool reverse) const {
    return segment<true>(step, order[rank], steps[rank], reverse);
  }

  /// Returns the segment that `sequence`, which takes `step_count` steps, covers in `step`. It
  /// reads no memory without a mask gate.
  template <bool MayBeSegmented>
  [[nodiscard]] SENNIT_DEVICE Segment segment(int step, int sequence, int step_count,
                                              bool reverse) const {
    const int index = reverse ? step_count - 1 - step : step;
    if (!MayBeSegmented || anchors == nullptr) return {sequence, index, 1, 1};
    const int* anchor = anchors_of(sequence) + index;
    return {sequence, anchor[0], anchor[1] - anchor[0],
            step == 0 ? first_durations[sequence]
            : reverse ? anchor[2] - anchor[1]
                      : anchor[0] - anchor[-1]};
  }
};

struct StepRows {
  int first;
  int count;
};

struct StepRank {
  int step;
  int rank;
};

/// Some steps of one pass. Their rows are numbered from 0.
struct Chunk {
  Schedule schedule;
  int begin;
  int end;
  bool reverse;

  [[nodiscard]] SENNIT_DEVICE int rows() const {
    return schedule.first_rows[end] - schedule.first_rows[begin];
  }

  /// The first row of any step: 0 before the chunk, and `rows()` after it.
  [[nodiscard]] SENNIT_DEVICE int first_row(int step) const {
    return first_row_in_run(step) - schedule.first_rows[begin];
  }
  /// The same, counted from the run's first row.
  [[nodiscard]] SENNIT_DEVICE int first_row_in_run(int step) const {
    return schedule.first_rows[least(most(step, begin), end)];
  }

  /// Returns the rows of `step`, which are none if the step lies outside the chunk.
  [[nodiscard]] SENNIT_DEVICE StepRows rows_of(int step) const {
    return {first_row(step), first_row(step + 1) - first_row(step)};
  }

  [[nodiscard]] SENNIT_DEVICE StepRank place_of(int row) const {
    const int index = schedule.first_rows[begin] + row;
    const int step = schedule.row_steps[index];
    return {step, index - schedule.first_rows[step]};
  }

  [[nodiscard]] SENNIT_DEVICE Segment segment(const StepRank& place) const {
    return schedule.segment(place.step, place.rank, reverse);
  }
};

}  // namespace sennit::detail::gpu
