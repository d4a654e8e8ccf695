#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <sennit/core/carver.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/tiling.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/rnn/shape.hpp>
#include <sennit/rnn/state.hpp>

namespace sennit::detail {

/// A tensor of [steps, batch, features] that has passed its checks.
template <class T>
struct FrameGrid {
  T* data = nullptr;
  int64_t frame_step = 0;
  int64_t sequence_step = 0;

  [[nodiscard]] int64_t offset(int64_t frame, int64_t sequence) const {
    return frame * frame_step + sequence * sequence_step;
  }
  [[nodiscard]] T* at(int64_t frame, int64_t sequence) const {
    return data + offset(frame, sequence);
  }
  [[nodiscard]] FrameGrid from(int64_t feature) const {
    return {data != nullptr ? data + feature : data, frame_step, sequence_step};
  }
  [[nodiscard]] FrameGrid<const float> as_const() const {
    return {data, frame_step, sequence_step};
  }
};

template <class T>
FrameGrid<T> grid_of(const View<T, 3>& view) {
  return {view.data(), view.strides()[0], view.strides()[1]};
}

/// A sequence's place in one step.
struct StepRow {
  std::int32_t step;
  std::int32_t rank;
};

/// The frames that a sequence covers in one step.
struct Segment {
  int64_t sequence;
  int64_t anchor;
  std::int32_t frames;
  std::int32_t previous_duration;
};

/// Which sequence does what in each step. A step is a frame, or a segment behind a mask gate.
///
/// Sequences are ranked by their number of steps, so those that are still active in a step are the
/// first ranks, and no work is spent on padding. A reverse pass starts each from its own end, and
/// so has the same ranks. The arrays lie in the caller's memory.
class Schedule {
 public:
  Schedule() = default;
  Schedule(Carver& memory, int64_t frames, int64_t batch, bool segmented)
      : frames_(frames),
        batch_(batch),
        first_rows_(memory.take<int64_t>(frames + 2)),
        entries_(memory.take<Entry>(batch)),
        order_(memory.take<std::int32_t>(batch)),
        anchors_(segmented ? memory.take<std::int32_t>(batch * (frames + 1)) : nullptr) {}

  /// Makes each frame a step.
  void set_lengths(std::span<const std::int32_t> lengths) {
    for (int64_t i = 0; i < batch_; ++i) {
      const auto length =
          lengths.empty() ? static_cast<std::int32_t>(frames_) : lengths[to_size(i)];
      entries_[i] = {length, length, 1};
    }
  }

  /// Makes each segment a step instead. If `state` has a segment open under `stamp`, the first
  /// frames may belong to it, and then to no step.
  void cut(const MaskGate& gate, const FrameGrid<const float>& input, int64_t inputs,
           const StateData* state, std::uint64_t stamp) {
    for (int64_t i = 0; i < batch_; ++i) {
      const bool carries = state != nullptr && !state->segments.empty();
      const std::int32_t elapsed = carries ? state->segments[to_size(i)].elapsed : 0;
      const bool continues = carries && state->segments[to_size(i)].stamp == stamp;
      Entry& entry = entries_[i];
      std::int32_t* anchors = anchors_of(i);
      entry.steps = 0;
      if (entry.length > 0) {
        for_each_anchor(
            gate, {input.at(0, i), input.frame_step, entry.length, inputs},
            carries ? &state->anchors[to_size(i * inputs)] : nullptr, continues ? elapsed : 0,
            [&](int64_t frame) { anchors[entry.steps++] = static_cast<std::int32_t>(frame); });
      }
      anchors[entry.steps] = entry.length;
      entry.first_duration = std::max(elapsed + anchors[0], 1);
    }
  }

  /// Ranks the sequences by a counting sort, longest first, and numbers the rows. It must be the
  /// last call before the schedule is used.
  void rank() {
    steps_ = 0;
    for (int64_t i = 0; i < batch_; ++i) steps_ = std::max<int64_t>(steps_, entries_[i].steps);
    int64_t* longer =
        first_rows_ + 1;  // for now: how many sequences have more steps than the index
    std::fill_n(first_rows_, steps_ + 2, 0);
    for (int64_t i = 0; i < batch_; ++i) ++longer[entries_[i].steps - 1];
    for (int64_t step = steps_ - 1; step >= 0; --step) longer[step] += longer[step + 1];
    for (int64_t i = 0; i < batch_; ++i)
      order_[longer[entries_[i].steps]++] = static_cast<std::int32_t>(i);
    // Now `longer[s]` counts those with s steps or more, which are the rows of step s - 1.
    first_rows_[0] = 0;
    for (int64_t step = 0; step < steps_; ++step)
      first_rows_[step + 1] = first_rows_[step] + longer[step + 1];
    first_rows_[steps_ + 1] = first_rows_[steps_];
  }

  [[nodiscard]] int64_t frames() const { return frames_; }
  [[nodiscard]] int64_t batch() const { return batch_; }
  [[nodiscard]] int64_t steps() const { return steps_; }

  /// Returns the first row of `step`; the rows of all steps are numbered one after the other. This
  /// function and `active` also accept `steps()` itself.
  [[nodiscard]] int64_t first_row(int64_t step) const { return first_rows_[step]; }
  [[nodiscard]] int64_t active(int64_t step) const {
    return first_rows_[step + 1] - first_rows_[step];
  }
  [[nodiscard]] int64_t rows() const { return first_row(steps_); }

  [[nodiscard]] int64_t sequence(int64_t rank) const { return order_[rank]; }
  [[nodiscard]] int64_t length(int64_t sequence) const { return entries_[sequence].length; }
  [[nodiscard]] int64_t steps(int64_t sequence) const { return entries_[sequence].steps; }

  /// Returns how many frames of a sequence continue an earlier run's segment, and so come before
  /// its first step.
  [[nodiscard]] std::int32_t continued_frames(int64_t sequence) const {
    return anchors_ != nullptr ? anchors_of(sequence)[0] : 0;
  }

  [[nodiscard]] Segment segment(int64_t step, int64_t rank, bool reverse) const {
    const int64_t i = order_[rank];
    const int64_t index = reverse ? entries_[i].steps - 1 - step : step;
    if (anchors_ == nullptr) return {i, index, 1, 1};
    const std::int32_t* anchor = anchors_of(i) + index;
    return {i, anchor[0], anchor[1] - anchor[0],
            step == 0 ? entries_[i].first_duration
            : reverse ? anchor[2] - anchor[1]
                      : anchor[0] - anchor[-1]};
  }

  [[nodiscard]] RecurrentReport report() const {
    RecurrentReport report{0, rows()};
    for (int64_t i = 0; i < batch_; ++i) report.frames += length(i);
    return report;
  }

  /// Hands the rows of some steps and ranks to `visit`, in blocks of nearly equal size.
  template <class Visit>
  void for_each_block(Range steps, Range ranks, const Visit& visit) const {
    const auto end_of = [&, this](int64_t step) {
      return std::clamp(active(step), ranks.begin, ranks.end);
    };
    int64_t left = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step) left += end_of(step) - ranks.begin;
    const int64_t size =
        left <= max_block_rows ? left : round_up(even_part(left, max_block_rows), tile_rows);
    std::array<StepRow, max_block_rows> block;  // NOLINT(*-member-init): written before it is read
    int64_t count = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      for (int64_t rank = ranks.begin, end = end_of(step); rank < end; ++rank) {
        block[to_size(count++)] = {static_cast<std::int32_t>(step),
                                   static_cast<std::int32_t>(rank)};
        if (count < std::min(size, left)) continue;
        visit(std::span<const StepRow>{block.data(), to_size(count)});
        left -= std::exchange(count, 0);
      }
    }
  }

 private:
  struct Entry {
    std::int32_t length;
    std::int32_t steps;
    std::int32_t first_duration;  ///< The frames of the segment before the sequence's first step.
  };

  [[nodiscard]] std::int32_t* anchors_of(int64_t sequence) const {
    return anchors_ + sequence * (frames_ + 1);
  }

  int64_t frames_ = 0;
  int64_t batch_ = 0;
  int64_t steps_ = 0;
  int64_t* first_rows_ = nullptr;
  Entry* entries_ = nullptr;
  std::int32_t* order_ = nullptr;
  std::int32_t* anchors_ = nullptr;  ///< For each sequence its anchors, and then its length.
};

}  // namespace sennit::detail
