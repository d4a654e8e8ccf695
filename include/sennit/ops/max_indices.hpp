#pragma once

// The step that finds where each maximum of a pooling lies.

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/ops/scratch_tiles.hpp>
#include <sennit/ops/tap_rows.hpp>
#include <sennit/ops/window_axes.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// A pooling's window, with an entry for each spatial axis.
struct IndexedWindow {
  Dims taps{};
  Dims strides{};
  Dims dilations{};
  bool is_column_major = false;  ///< The order in which a channel's pixels are numbered.
};

class MaxIndicesKernel {
 public:
  MaxIndicesKernel() = default;
  MaxIndicesKernel(const OpKernels& kernels, const IndexedWindow& window, const StepShapes& shapes)
      : kernels_(&kernels),
        is_double_(shapes.inputs[0].type == DataType::float64),
        channels_(shapes.inputs[0].shape.back()) {
    for (std::size_t i = 0; i < window.taps.size(); ++i) {
      axes_.push_back({shapes.inputs[0].shape[i + 1], shapes.outputs[0].shape[i + 1],
                       window.taps[i], window.strides[i], window.dilations[i],
                       shapes.arguments[i]});
      numbering_.push_back(pixels_);
      pixels_ *= axes_[i].inputs;
      positions_ *= axes_[i].outputs;
      most_taps_ *= std::min(axes_[i].taps, axes_[i].inputs);
    }
    if (most_taps_ > 1 << 24)
      fail(ErrorCode::limit_exceeded, {"a window has more than the limit of 2^24 taps."});
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      steps_.push_back(pixels_ / numbering_[i] / axes_[i].inputs);
      if (!window.is_column_major) numbering_[i] = steps_[i];
    }
    windows_ = shapes.inputs[0].shape[0] * positions_;
  }

  [[nodiscard]] Workspace workspace() const { return {0, 8 * (3 * most_taps_ + channels_)}; }

  void run(Context& context, const Operands& operands) const {
    const int64_t tiles = std::min(windows_, ceil_div(windows_ * channels_, 4096));
    run_tiles_with_scratch(context, tiles, 8 * windows_ * channels_, workspace(),
                           [&, this](int64_t tile, std::byte* scratch) {
                             const Range mine = share(windows_, tiles, tile);
                             if (is_double_) return find<double>(mine, operands, scratch);
                             find<float>(mine, operands, scratch);
                           });
  }

 private:
  /// Lists the taps of the window at `position` in row-major order: each one's offset in the image,
  /// and its pixel's number. Returns how many there are.
  int64_t list_taps(int64_t position, int64_t* offsets, int64_t* numbers) const {
    int64_t count = 1;
    offsets[0] = numbers[0] = 0;
    for (std::size_t i = axes_.size(); i-- > 0; position /= axes_[i].outputs) {
      const ConvAxis& axis = axes_[i];
      const int64_t output = position % axis.outputs;
      const Range live = axis.live_taps(output);
      for (int64_t tap = live.size(); tap-- > 0;) {
        const int64_t pixel = axis.input_at(output, live.begin + tap);
        for (int64_t j = 0; j < count; ++j) {
          offsets[tap * count + j] = offsets[j] + pixel * steps_[i] * channels_;
          numbers[tap * count + j] = numbers[j] + pixel * numbering_[i];
        }
      }
      count *= live.size();
    }
    return count;
  }

  template <class Real>
  void find(Range windows, const Operands& operands, std::byte* scratch) const {
    auto taps = TapList<Real>::in(scratch, most_taps_);
    auto* numbers = reinterpret_cast<int64_t*>(scratch + 16 * most_taps_);
    auto* winners = reinterpret_cast<Real*>(scratch + 24 * most_taps_);
    for (int64_t j = 0; j < most_taps_; ++j) taps.weights[j] = static_cast<Real>(j);
    const int64_t channels = channels_;
    const int64_t pixels = pixels_;
    for (int64_t window = windows.begin; window < windows.end; ++window) {
      const int64_t image = window / positions_ * channels * pixels;
      int64_t* indices = operands.at<int64_t>(1) + window * channels;
      taps.count = list_taps(window % positions_, taps.offsets, numbers);
      if (taps.count == 0) {
        std::fill_n(indices, channels, -1);
        continue;
      }
      const TapStretch all = output_with_taps(0, 0, taps.count);
      combine_taps(*kernels_, WindowKind::argmax,
                   TapRow<Real>{operands.at<Real>(0) + image, winners, channels, taps, {&all, 1}});
      for (int64_t c = 0; c < channels; ++c)
        indices[c] = image + c * pixels + numbers[static_cast<int64_t>(winners[c])];
    }
  }

  const OpKernels* kernels_ = nullptr;
  bool is_double_ = false;
  int64_t channels_ = 0;
  InlineVector<ConvAxis, max_rank> axes_;
  Dims steps_;      ///< The pixels in memory from one index along an axis to the next.
  Dims numbering_;  ///< What a step along each axis adds to a pixel's number.
  int64_t pixels_ = 1;
  int64_t positions_ = 1;
  int64_t most_taps_ = 1;
  int64_t windows_ = 0;
};

/// Gives the index of each window's first largest value, or -1 if the window has only padding. Both
/// tensors have their channels last, but the indices count as if the input had them on axis 1. The
/// step's arguments are the pads before each axis.
struct MaxIndices final : Primitive {
  static constexpr std::string_view kind = "max indices";
  IndexedWindow window;

  explicit MaxIndices(const IndexedWindow& settings) : Primitive(kind), window(settings) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([settings = window, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return MaxIndicesKernel{*kernels, settings, shapes};
    });
  }
};

namespace rules {

/// Returns the index in `x` of each of its `maxima` over the windows `axes`.
inline Id indices_of_maxima(Emitter& emitter, Id x, Id maxima, const std::vector<WindowAxis>& axes,
                            bool is_column_major) {
  IndexedWindow window{.is_column_major = is_column_major};
  Extents pads;
  for (const WindowAxis& axis : axes) {
    window.taps.push_back(axis.taps);
    window.strides.push_back(axis.stride);
    window.dilations.push_back(axis.dilation);
    pads.push_back(axis.before);
  }
  const Extents to = emitter.shape(channels_last(emitter, maxima));
  return channels_first(emitter, emitter.emit(MaxIndices{window}, {channels_last(emitter, x)},
                                              {DataType::int64, to}, {{1, emitter.size(x)}, pads}));
}

}  // namespace rules
}  // namespace sennit::detail
