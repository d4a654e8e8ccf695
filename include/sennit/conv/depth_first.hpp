#pragma once

// Runs a depthwise layer and its neighbours row by row, so that the tensors between them stay in
// the cache. In a mobile network those are six times as large as the block's input and output.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include <sennit/conv/plan.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

/// A layer that is ready to run. It must be one that `streams_rows`.
struct ChainedLayer {
  const ConvPlan* plan = nullptr;
  const PackedWeights* packed = nullptr;
  ActivationRule activation{};
};

/// A layer, with the one that gives its input and the pointwise one that reads its output. Either
/// of those two may be absent, and then has a null plan.
struct ConvChain {
  ChainedLayer before;
  ChainedLayer middle;
  ChainedLayer after;
};

/// Some rows of an NHWC image in a worker's scratch memory.
class LineBuffer {
 public:
  LineBuffer() = default;
  LineBuffer(int64_t rows, int64_t width, int64_t channels)
      : rows_(rows), width_(width), channels_(channels), pixel_floats_(pixel_floats(channels)) {}

  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t row_floats() const { return round_up(width_ * pixel_floats_, 16); }
  [[nodiscard]] int64_t bytes() const { return rows_ * row_floats() * int64_t{sizeof(float)}; }

  [[nodiscard]] View<float, 4> view(std::byte* memory) const {
    return {{reinterpret_cast<float*>(memory), to_size(rows_ * row_floats())},
            {1, rows_, width_, channels_},
            {0, row_floats(), pixel_floats_, 1}};
  }

 private:
  /// Pixels start on cache lines, and not a multiple of 1 KiB apart, which would crowd L1's sets.
  static int64_t pixel_floats(int64_t channels) {
    const int64_t padded = channels > 16 ? round_up(channels, 16) : channels;
    return padded % 256 == 0 ? padded + 16 : padded;
  }

  int64_t rows_ = 0;
  int64_t width_ = 0;
  int64_t channels_ = 0;
  int64_t pixel_floats_ = 0;
};

/// A tile is a band of the output's rows. A worker that goes on to the next band keeps the rows
/// that their windows share, and any other worker computes them again.
class DepthFirstJob final : public Job {
 public:
  /// `operands` are the chain's input, output and residual. Their activation is not used.
  DepthFirstJob(const ConvChain& chain, const LayerOperands<4>& operands, int workers)
      : chain_(chain),
        operands_(operands),
        axis_(chain.middle.plan->geometry().y),
        buffers_(chain),
        bands_(std::min(ceil_div(axis_.outputs, step_rows),
                        ceil_div(int64_t{bands_per_worker} * workers, operands.input.shape()[0]))) {
  }

  [[nodiscard]] static Workspace workspace_for(const ConvChain& chain) {
    const Buffers buffers{chain};
    Workspace layers = chain.middle.plan->workspace();
    for (const ConvPlan* plan : {chain.before.plan, chain.after.plan}) {
      if (plan != nullptr) layers = layers.covering(plan->workspace());
    }
    return {.worker_bytes = buffers.bytes() + layers.worker_bytes};
  }

  [[nodiscard]] Workspace workspace() const override { return workspace_for(chain_); }

  [[nodiscard]] int64_t tiles(int64_t /*phase*/) const override {
    return operands_.input.shape()[0] * bands_;
  }

  [[nodiscard]] double cost() const override {
    double sum = 0;
    for (const ConvPlan* plan : {chain_.before.plan, chain_.middle.plan, chain_.after.plan})
      sum += plan != nullptr ? plan->cost() : 0;
    return sum;
  }

  void run(int64_t /*phase*/, int64_t tile, Worker& worker) const override {
    // The rows of the middle layer's input that the first buffer holds.
    auto* held = reinterpret_cast<Range*>(worker.scratch);
    if (worker.staged != tile - 1 || tile % bands_ == 0) std::construct_at(held);
    worker.staged = tile;

    const int64_t image = tile / bands_;
    const View<const float, 4> input = operands_.input.slice(0, image, 1);
    const View<float, 4> output = operands_.output.slice(0, image, 1);
    std::optional<View<const float, 4>> residual;
    if (operands_.residual) residual = operands_.residual->slice(0, image, 1);
    const auto& [before, middle, after] = chain_;
    std::byte* memory = worker.scratch + cache_line_bytes;
    const View<float, 4> windows = buffers_.windows.view(memory);
    const View<float, 4> results = buffers_.results.view(memory + buffers_.windows.bytes());
    std::byte* scratch = worker.scratch + buffers_.bytes();

    const Range steps = share(ceil_div(axis_.outputs, step_rows), bands_, tile % bands_);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Range rows{step * step_rows, std::min((step + 1) * step_rows, axis_.outputs)};
      if (before.plan != nullptr) {
        const Range fresh = make_room(rows, windows, *held);
        before.plan->run_band({fresh, 0, held->begin}, *before.packed,
                              {input, windows, {}, before.activation}, scratch);
      }
      const View<const float, 4> from = before.plan != nullptr ? windows : input;
      if (after.plan == nullptr) {
        middle.plan->run_band({rows, held->begin, 0}, *middle.packed,
                              {from, output, residual, middle.activation}, scratch);
        continue;
      }
      middle.plan->run_band({rows, held->begin, rows.begin}, *middle.packed,
                            {from, results, {}, middle.activation}, scratch);
      after.plan->run_band({rows, rows.begin, 0}, *after.packed,
                           {results, output, residual, after.activation}, scratch);
    }
  }

 private:
  /// The rows of output that go through the chain together: those of a 3 x 3 kernel's block.
  static constexpr int64_t step_rows = 2;
  static constexpr int bands_per_worker = 6;

  /// The middle layer's input and output. A buffer that the chain does not need is empty.
  struct Buffers {
    LineBuffer windows;
    LineBuffer results;

    explicit Buffers(const ConvChain& chain) {
      const ConvGeometry& middle = chain.middle.plan->geometry();
      if (chain.after.plan != nullptr) results = {step_rows, middle.x.outputs, middle.filters()};
      if (chain.before.plan == nullptr) return;
      // The more rows the buffer has, the less often the shared ones are moved back to its top.
      const int64_t needed = (step_rows - 1) * middle.y.stride + middle.y.taps;
      const int64_t fitting =
          caches().l2_bytes / 4 / LineBuffer{1, middle.x.inputs, middle.channels()}.bytes();
      windows = {std::min(std::max(needed, fitting), middle.y.inputs), middle.x.inputs,
                 middle.channels()};
    }

    [[nodiscard]] int64_t bytes() const {
      return cache_line_bytes + windows.bytes() + results.bytes();
    }
  };

  /// Makes `held` cover the windows of the output's `rows`, and returns its rows that are new.
  Range make_room(Range rows, const View<float, 4>& windows, Range& held) const {
    const auto inside = [&](int64_t row) { return std::clamp<int64_t>(row, 0, axis_.inputs); };
    const int64_t top = inside(axis_.input_at(rows.begin, 0));
    const int64_t bottom = inside(axis_.input_at(rows.end - 1, axis_.taps));
    if (top >= held.end) held = {top, top};
    if (bottom - held.begin > buffers_.windows.rows()) {
      std::memmove(windows.data(), &windows(0, top - held.begin, 0, 0),
                   to_size((held.end - top) * windows.strides()[1]) * sizeof(float));
      held.begin = top;
    }
    return {std::exchange(held.end, bottom), bottom};
  }

  const ConvChain& chain_;
  const LayerOperands<4>& operands_;
  const ConvAxis& axis_;
  Buffers buffers_;
  int64_t bands_;
};

}  // namespace sennit::detail
