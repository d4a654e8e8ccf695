#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <sennit/core/aligned.hpp>
#include <sennit/core/carver.hpp>
#include <sennit/core/error.hpp>
#include <sennit/rnn/geometry.hpp>
#include <sennit/rnn/schedule.hpp>
#include <sennit/rnn/split.hpp>

namespace sennit {

class RecurrentTape;

namespace detail {

/// Where the saved values of a run lie.
class TapeLayout {
 public:
  TapeLayout() = default;

  /// `rows` is the schedule's, or a bound on it.
  TapeLayout(Carver& memory, const RecurrentGeometry& geometry, MemoryReuse reuse, int64_t steps,
             int64_t batch, int64_t rows)
      : sums_floats_(reuse == MemoryReuse::keep_all ? rows * geometry.sums_step : 0),
        states_floats_(geometry.state_step * (reuse == MemoryReuse::checkpoints
                                                  ? most_checkpoints(steps, batch) * batch
                                                  : batch + rows)),
        output_floats_(steps * batch * geometry.shape.outputs()),
        sums_(memory.take(geometry.passes() * sums_floats_)),
        states_(memory.take(geometry.passes() * states_floats_)),
        outputs_(memory.take((geometry.shape.layers - 1) * output_floats_)) {}

  [[nodiscard]] float* sums(int64_t pass) const { return sums_ + pass * sums_floats_; }
  [[nodiscard]] float* states(int64_t pass) const { return states_ + pass * states_floats_; }
  /// Returns the saved output of `layer`, which must be below the last.
  [[nodiscard]] float* output(int64_t layer) const { return outputs_ + layer * output_floats_; }

 private:
  int64_t sums_floats_ = 0;
  int64_t states_floats_ = 0;
  int64_t output_floats_ = 0;
  float* sums_ = nullptr;
  float* states_ = nullptr;
  float* outputs_ = nullptr;
};

struct TapeData {
  MemoryReuse reuse;
  /// The stamp of the weights that were run, or 0 if the tape holds no run.
  std::uint64_t stamp = 0;
  Schedule schedule{};
  TapeLayout layout{};
  AlignedVector<std::byte> schedule_memory{};
  AlignedVector<std::byte> value_memory{};

  /// `hold_schedule` and `hold_values` make room for a run. Each discards the run that the tape
  /// held.
  void hold_schedule(const RecurrentGeometry& geometry, int64_t steps, int64_t batch) {
    schedule = carve<Schedule>(schedule_memory, steps, batch, geometry.cell.segmented);
  }
  void hold_values(const RecurrentGeometry& geometry, int64_t steps, int64_t batch, int64_t rows) {
    layout = carve<TapeLayout>(value_memory, geometry, reuse, steps, batch, rows);
  }

 private:
  template <class Layout>
  Layout carve(AlignedVector<std::byte>& memory, const auto&... arguments) {
    stamp = 0;
    Carver counter;
    static_cast<void>(Layout{counter, arguments...});
    if (counter.bytes() > std::ssize(memory)) {
      // Free the old buffer first, so that both are never held at once.
      memory = AlignedVector<std::byte>{};
      memory.resize(to_size(counter.bytes()));
    }
    Carver carver{memory.data()};
    return {carver, arguments...};
  }
};

/// Returns what a tape has recorded. Throws if the tape has been moved from.
inline TapeData& data_of(const RecurrentTape& tape);

}  // namespace detail

/// Carries one run from a layer's `forward` to its `backward`. Each `forward` replaces what it
/// held; its memory only grows, so one tape serves a whole training.
class RecurrentTape {
 public:
  RecurrentTape() : RecurrentTape(MemoryReuse::keep_all) {}
  explicit RecurrentTape(MemoryReuse reuse)
      : data_(std::make_unique<detail::TapeData>(detail::TapeData{reuse})) {
    detail::require_valid("RecurrentTape", reuse);
  }

  /// Returns the bytes of memory that the tape holds.
  [[nodiscard]] std::int64_t bytes() const {
    return data_ ? std::ssize(data_->schedule_memory) + std::ssize(data_->value_memory) : 0;
  }

 private:
  friend detail::TapeData& detail::data_of(const RecurrentTape& tape);

  std::unique_ptr<detail::TapeData> data_;
};

namespace detail {

inline TapeData& data_of(const RecurrentTape& tape) {
  if (!tape.data_) fail({"RecurrentTape: it has been moved from; assign a new one to it."});
  return *tape.data_;
}

}  // namespace detail
}  // namespace sennit
