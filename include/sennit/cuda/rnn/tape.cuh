#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/rnn/scratch.cuh>
#include <sennit/cuda/rnn/seal.cuh>

namespace sennit {
namespace detail::gpu {

/// Where the saved values of a run lie. The rows of a chunk start where they would if no sequence
/// were short, since cuBLAS needs addresses that the host knows.
class TapeLayout {
 public:
  TapeLayout() = default;

  TapeLayout(Carver& memory, const Geometry& geometry, const RunSize& run)
      : schedule_(memory, run.steps, run.batch, geometry.cell.segmented),
        states_step_(geometry.widths.states_step),
        record_(take_record(memory, geometry, geometry.passes() * run.steps * run.batch,
                            kept_parts(run.reuse))),
        // There are at most ceil(sqrt(steps)) chunks, which is also the steps in a chunk.
        pass_checkpoints_(run.reuse == MemoryReuse::checkpoints ? Geometry::ceil_sqrt(run.steps)
                                                                : 0),
        checkpoint_floats_(run.batch * geometry.widths.carry_step),
        checkpoints_(memory.take(geometry.passes() * pass_checkpoints_ * checkpoint_floats_)),
        output_bytes_(geometry.bytes_of_operands(run.steps * run.batch * geometry.shape.outputs())),
        outputs_(Grid::dense(memory.take<std::byte>((geometry.shape.layers - 1) * output_bytes_),
                             run.batch, geometry.shape.outputs(),
                             operand_format(geometry.format))) {}

  [[nodiscard]] const Schedule& schedule() const { return schedule_; }

  /// The record of the chunk from `step`: the tape's parts, and `others` for the rest.
  [[nodiscard]] Record record(int64_t pass, int step, Record others) const {
    const int64_t row = (pass * schedule_.frames + step) * schedule_.batch;
    for (const auto part : {&Record::outputs, &Record::extras, &Record::sums}) {
      const Rows& kept = record_.*part;
      if (kept.data != nullptr) others.*part = {kept.row(row), kept.row_bytes};
    }
    if (record_.states != nullptr) others.states = record_.states + row * states_step_;
    return others;
  }

  /// The carry before a chunk.
  [[nodiscard]] float* checkpoint(int64_t pass, int chunk) const {
    return checkpoints_ + (pass * pass_checkpoints_ + chunk) * checkpoint_floats_;
  }

  /// The output of a layer below the last, as operands.
  [[nodiscard]] Grid output(int64_t layer) const {
    Grid grid = outputs_;
    grid.data += layer * output_bytes_;
    return grid;
  }

 private:
  Schedule schedule_;
  int64_t states_step_ = 0;
  Record record_;
  int64_t pass_checkpoints_ = 0;
  int64_t checkpoint_floats_ = 0;
  float* checkpoints_ = nullptr;
  int64_t output_bytes_ = 0;
  Grid outputs_;
};

struct TapeData {
  MemoryReuse reuse;
  /// The version of the weights that were run; 0 if the tape holds no run.
  std::uint64_t stamp = 0;
  std::uint64_t layer = 0;
  bool captured = false;  ///< True if a graph may repeat the run, perhaps with other weights.
  Extent extent{};
  std::vector<std::int32_t> lengths{};  ///< The storage of `extent.lengths`.
  GrowingMemory memory{};
  Memory seal{};
  TapeLayout layout{};

  /// Lays the tape out for `run`, growing it if need be, and forgets the run that it held.
  void hold(const Device& device, cudaStream_t stream, const Geometry& geometry,
            const Extent& run) {
    const RunSize size{run.steps, run.batch, reuse};
    const int64_t bytes = bytes_of<TapeLayout>(geometry, size);
    if (bytes > memory.bytes()) require_uncaptured(stream, "the tape");
    device.require_holds({geometry.cell.name, "the tape"},
                         std::span{memory.data(), to_size(memory.bytes())});
    if (seal.bytes() == 0) seal = zeroed_memory(sizeof(Seal), "the tape");
    stamp = 0;
    layout = lay_out<TapeLayout>(memory.hold(stream, bytes, "the tape"), geometry, size);
    lengths.reserve(to_size(run.batch));
    lengths.assign(run.lengths.begin(), run.lengths.end());
    extent = run;
    extent.lengths = lengths;
  }

  [[nodiscard]] SealWork seal_work(Resources& resources, const std::uint64_t* weights) const {
    auto hash = static_cast<std::uint64_t>(reinterpret_cast<std::uintptr_t>(memory.data()));
    const auto mix = [&](int word) {
      hash = (hash ^ (hash >> 29U) ^ static_cast<std::uint32_t>(word)) * 0x9e3779b97f4a7c15U;
    };
    for (const int word : {extent.steps, extent.batch, extent.chunk_steps, extent.ragged ? 1 : 0,
                           extent.exact ? 1 : 0})
      mix(word);
    for (const int length : lengths) mix(length);
    return {seal.data<Seal>(), hash | 1U, weights, resources.slot<Tally>()};
  }
};

}  // namespace detail::gpu

namespace cuda {
class RecurrentTape;
}  // namespace cuda

namespace detail {

/// Returns what a tape has recorded. Throws if the tape has been moved from.
inline gpu::TapeData& data_of(const cuda::RecurrentTape& tape);

}  // namespace detail

namespace cuda {

/// Carries one run from a layer's `forward` to its `backward`, in device memory. Each `forward`
/// replaces what it held; its memory only grows, so one tape serves a whole training.
class RecurrentTape {
 public:
  RecurrentTape() : RecurrentTape(MemoryReuse::keep_all) {}
  explicit RecurrentTape(MemoryReuse reuse)
      : data_(std::make_unique<detail::gpu::TapeData>(detail::gpu::TapeData{reuse})) {
    detail::require_valid("RecurrentTape", reuse);
  }

  /// The bytes of device memory that the tape holds.
  [[nodiscard]] std::int64_t bytes() const {
    return data_ ? data_->memory.bytes() + data_->seal.bytes() : 0;
  }

 private:
  friend detail::gpu::TapeData& detail::data_of(const cuda::RecurrentTape& tape);

  std::unique_ptr<detail::gpu::TapeData> data_;
};

}  // namespace cuda

namespace detail {

inline gpu::TapeData& data_of(const cuda::RecurrentTape& tape) {
  if (!tape.data_) fail({"RecurrentTape: it has been moved from; assign a new one to it."});
  return *tape.data_;
}

}  // namespace detail
}  // namespace sennit
