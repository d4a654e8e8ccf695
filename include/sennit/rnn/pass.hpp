#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <sennit/core/sizes.hpp>
#include <sennit/rnn/cell_block.hpp>
#include <sennit/rnn/plan.hpp>
#include <sennit/rnn/schedule.hpp>

namespace sennit::detail {

/// Where a pass has its rows of sums and of states.
struct RowStore {
  enum class States {
    passing,  ///< Two steps take turns in `scratch`.
    all,      ///< Every step is in `kept`.
    /// The first step of each chunk is in `kept`, and the others take turns in `scratch`.
    checkpoints,
    replayed,  ///< The chunk's first step is in `kept`, and all its others are in `scratch`.
  };

  States states = States::passing;
  float* kept = nullptr;
  float* scratch = nullptr;
  float* sums = nullptr;
  bool keeps_sums = false;  ///< `sums` has every step, and not just one chunk.
  bool saves = false;       ///< Whether a backward pass will read the sums.
};

/// One layer in one direction, during one chunk: what the forward and backward code both address.
struct Pass {
  const RecurrentPlan& plan;
  const Schedule& schedule;
  int64_t index;
  int64_t chunk_steps;
  Range chunk;
  RowStore store;
  FrameGrid<const float> input;

  const RecurrentGeometry& geometry = plan.geometry;
  const PackedPass& weights = plan.passes[to_size(index)];
  bool reverse = is_reverse(geometry.shape, index);

  /// Returns the row's number within the chunk.
  [[nodiscard]] int64_t chunk_row(StepRow row) const {
    return schedule.first_row(row.step) - schedule.first_row(chunk.begin) + row.rank;
  }

  [[nodiscard]] float* sums(StepRow row) const {
    const int64_t number =
        store.keeps_sums ? schedule.first_row(row.step) + row.rank : chunk_row(row);
    return store.sums + number * geometry.sums_step;
  }

  /// Returns the states that a step starts from. Those after a sequence's last step stay where they
  /// are.
  [[nodiscard]] float* states(int64_t step, int64_t rank) const {
    using enum RowStore::States;
    const int64_t batch = schedule.batch();
    const auto at = [&](float* base, int64_t row) {
      return base + (row + rank) * geometry.state_step;
    };
    if (store.states == all)
      return at(store.kept, step == 0 ? 0 : batch + schedule.first_row(step - 1));
    if (store.states == replayed && step > chunk.begin) {
      return at(store.scratch, (step - chunk.begin - 1) * batch);
    }
    if (store.states != passing && step % chunk_steps == 0)
      return at(store.kept, step / chunk_steps * batch);
    return at(store.scratch, step % 2 * batch);
  }

  /// Returns what a section's recurrent weights multiply: h before the step, or the step's own
  /// relay.
  [[nodiscard]] const float* operand(int64_t section, StepRow row) const {
    return section == 0 ? states(row.step, row.rank) + geometry.output_slot
                        : states(row.step + 1, row.rank) + geometry.extra_slot;
  }

  [[nodiscard]] Segment segment(StepRow row) const {
    return schedule.segment(row.step, row.rank, reverse);
  }

  template <class T>
  [[nodiscard]] RowFrames frames_of(StepRow row, const FrameGrid<T>& grid) const {
    const Segment part = segment(row);
    return {grid.offset(reverse ? part.anchor + part.frames - 1 : part.anchor, part.sequence),
            part.frames, 0, static_cast<float>(part.previous_duration)};
  }

  /// Returns the block for some rows of one step, whose frames lie in `grid`. It fills `frames`,
  /// and the block points into them.
  template <class T>
  [[nodiscard]] CellBlock cells(std::span<const StepRow> rows, const FrameGrid<T>& grid,
                                std::array<RowFrames, max_block_rows>& frames) const {
    for (std::size_t i = 0; i < rows.size(); ++i) frames[i] = frames_of(rows[i], grid);
    return cells(std::ssize(rows), frames.data(), grid.frame_step,
                 states(rows.front().step, rows.front().rank), sums(rows.front()));
  }

  [[nodiscard]] CellBlock cells(int64_t rows, const RowFrames* frames, int64_t frame_step,
                                const float* before, float* first_sums) const {
    return {rows,
            {0, geometry.vectors()},
            geometry.shape.hidden,
            geometry.padded_hidden,
            geometry.recurrent_slot,
            weights.unit_weights.data(),
            plan.constants_of(index),
            frames,
            reverse ? -frame_step : frame_step,
            before,
            geometry.state_step,
            first_sums,
            geometry.sums_step};
  }
};

/// The offsets of some rows from the first of them.
class RowList {
 public:
  /// Lists `rows`, where `locate(row)` gives a row's start. All must lie in one array.
  template <class Locate>
  auto of(std::span<const StepRow> rows, const Locate& locate) {
    auto* first = locate(rows.front());
    offsets_[0] = 0;
    for (std::size_t i = 1; i < rows.size(); ++i) offsets_[i] = locate(rows[i]) - first;
    return Rows<std::remove_pointer_t<decltype(first)>>{first, offsets_.data()};
  }

  /// Lists `count` rows from `first` that are `step` apart.
  template <class T>
  Rows<T> from(T* first, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; ++i) offsets_[to_size(i)] = i * step;
    return {first, offsets_.data()};
  }

 private:
  BlockOffsets offsets_;
};

}  // namespace sennit::detail
