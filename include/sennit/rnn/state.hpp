#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>
#include <sennit/rnn/geometry.hpp>
#include <sennit/rnn/run_checks.hpp>

namespace sennit {

class RecurrentState;

namespace detail {

/// How far a sequence is into its last segment.
struct OpenSegment {
  std::int32_t elapsed = 0;  ///< The segment's frames so far, or 0 if no segment is open.
  std::int32_t previous_duration = 1;
  /// The stamp of the weights that the segment's sums came from. No other weights continue it.
  std::uint64_t stamp = 0;
};

struct StateData {
  RecurrentGeometry geometry;
  int64_t batch;
  std::vector<float> values{};  ///< [state][pass][sequence][unit]
  // The next three are empty unless the cell has a mask gate and the direction is forward.
  std::vector<OpenSegment> segments{};
  std::vector<float> anchors{};  ///< [sequence][input]
  std::vector<float>
      starts{};  ///< [pass][sequence]: the open segment's row of sums, then of states

  StateData(const RecurrentGeometry& layer, int64_t sequences) : geometry(layer), batch(sequences) {
    resize(sequences);
  }

  /// Changes the batch, and leaves the values unspecified. It allocates only for a larger batch
  /// than any before.
  void resize(int64_t sequences) {
    batch = sequences;
    require_in_range({geometry.cell.name, "batch"}, batch, 1);
    count_values({geometry.cell.name, "the state"},
                 std::array{geometry.passes(), batch, start_step() + geometry.shape.inputs});
    values.resize(to_size(offset(geometry.cell.states)));
    if (!geometry.cell.segmented || geometry.shape.direction != Direction::forward) return;
    segments.resize(to_size(batch));
    anchors.resize(to_size(batch * geometry.shape.inputs));
    starts.resize(to_size(geometry.passes() * batch * start_step()));
  }

  [[nodiscard]] int64_t offset(int64_t state) const {
    if (state == 0) return 0;
    return geometry.passes() * batch *
           (geometry.shape.state_size() + (state - 1) * geometry.shape.hidden);
  }

  [[nodiscard]] int64_t start_step() const { return geometry.sums_step + geometry.state_step; }
  [[nodiscard]] float* start(int64_t pass, int64_t sequence) {
    return starts.data() + (pass * batch + sequence) * start_step();
  }

  [[nodiscard]] float* at(int64_t state, int64_t pass, int64_t sequence) {
    return values.data() + offset(state) +
           (pass * batch + sequence) * geometry.state_slot(state).size();
  }

  /// Refuses a layer or a batch that the state was not made for.
  void require_fits(std::string_view what, const RecurrentGeometry& layer,
                    int64_t sequences) const {
    const std::string_view name = layer.cell.name;
    if (values.empty()) fail({name, ": ", what, " has been moved from."});
    require_same_kind(what, {geometry.cell, geometry.shape, batch},
                      {layer.cell, layer.shape, sequences});
    if (!segments.empty() && geometry.lanes != layer.lanes) {
      fail({name, ": ", what,
            " was made for a layer on another instruction set, and keeps its open "
            "segments in that one's order; take one from this layer's make_state."});
    }
  }
};

/// Copies one sequence's state into a row of states. A null `state` gives zeros.
inline void load_state(const RecurrentGeometry& geometry, StateData* state, int64_t pass,
                       int64_t sequence, float* row) {
  std::fill_n(row, geometry.state_step, 0.0F);
  for (int64_t i = 0; state != nullptr && i < geometry.cell.states; ++i) {
    const Range slot = geometry.state_slot(i);
    std::copy_n(state->at(i, pass, sequence), slot.size(), row + slot.begin);
  }
}

inline void store_state(const RecurrentGeometry& geometry, const float* row, StateData& state,
                        int64_t pass, int64_t sequence) {
  for (int64_t i = 0; i < geometry.cell.states; ++i) {
    const Range slot = geometry.state_slot(i);
    std::copy_n(row + slot.begin, slot.size(), state.at(i, pass, sequence));
  }
}

/// Makes the initial state of `batch` sequences of a layer.
inline RecurrentState make_recurrent_state(const RecurrentGeometry& geometry, std::int64_t batch);
/// Returns the values, the open segments and the geometry of a state.
inline StateData& data_of(RecurrentState& state);
inline const StateData& data_of(const RecurrentState& state);

}  // namespace detail

/// What a batch of sequences carries from one run to the next; or its gradient. A layer's
/// `make_state` gives one, and it fits every layer with the same cell and shape.
///
/// Behind a mask gate it also holds each sequence's open segment. Frames that continue the segment
/// are computed from its start, so call `reset` before you write values of your own.
class RecurrentState {
 public:
  [[nodiscard]] std::int64_t batch() const { return data_.batch; }

  /// Returns the cell's state `index`, as [layers * directions, batch, size]: PyTorch's layout.
  [[nodiscard]] View<float, 3> values(int index) { return view(std::span{data_.values}, index); }
  [[nodiscard]] View<const float, 3> values(int index) const {
    return view(std::span{data_.values}, index);
  }

  /// Returns h, which is `values(0)`.
  [[nodiscard]] View<float, 3> hidden() { return values(0); }
  [[nodiscard]] View<const float, 3> hidden() const { return values(0); }

  /// Returns an LSTM's c, which is `values(1)`.
  [[nodiscard]] View<float, 3> cell() { return values(1); }
  [[nodiscard]] View<const float, 3> cell() const { return values(1); }

  /// Sets the state back to zeros, with no open segment.
  void reset() {
    for (std::int64_t sequence = 0; sequence < batch(); ++sequence) reset(sequence);
  }

  /// Resets one sequence, so that a new stream can take its place.
  void reset(std::int64_t sequence) {
    require_index("sequence", sequence, batch());
    for (int index = 0; index < data_.geometry.cell.states; ++index) {
      for (std::int64_t pass = 0; pass < data_.geometry.passes(); ++pass) {
        std::fill_n(data_.at(index, pass, sequence), data_.geometry.state_slot(index).size(), 0.0F);
      }
    }
    if (!data_.segments.empty()) data_.segments[detail::to_size(sequence)] = {};
  }

 private:
  friend RecurrentState detail::make_recurrent_state(const detail::RecurrentGeometry& geometry,
                                                     std::int64_t batch);
  friend detail::StateData& detail::data_of(RecurrentState& state);
  friend const detail::StateData& detail::data_of(const RecurrentState& state);

  RecurrentState(const detail::RecurrentGeometry& geometry, std::int64_t batch)
      : data_(geometry, batch) {}

  void require_index(const char* name, std::int64_t index, std::int64_t count) const {
    if (data_.values.empty()) detail::fail({"RecurrentState: it has been moved from."});
    detail::require_state_index(name, index, count);
  }

  template <class T>
  [[nodiscard]] View<T, 3> view(std::span<T> all, int index) const {
    require_index("the index of the state", index, data_.geometry.cell.states);
    return {all.first(detail::to_size(data_.offset(index + 1)))
                .subspan(detail::to_size(data_.offset(index))),
            {data_.geometry.passes(), batch(), data_.geometry.state_slot(index).size()}};
  }

  detail::StateData data_;
};

namespace detail {

inline RecurrentState make_recurrent_state(const RecurrentGeometry& geometry, std::int64_t batch) {
  return {geometry, batch};
}

inline StateData& data_of(RecurrentState& state) { return state.data_; }

inline const StateData& data_of(const RecurrentState& state) { return state.data_; }

}  // namespace detail

}  // namespace sennit
