#pragma once

// Depthwise convolution of narrow values; depthwise.inl has the method.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <sennit/narrow/plan.hpp>

namespace sennit::detail {

/// Takes an input whose channels are contiguous. Weights with zero points need widening kernels,
/// since a weight less its zero point may not fit in a byte.
class NarrowDepthwise final : public NarrowPlan {
 public:
  explicit NarrowDepthwise(const NarrowKernels& kernels) : kernels_(kernels) {}

  /// Returns whether each group has one channel and one filter, and the staged rows stay small.
  static bool suits(const Conv2dShape& layer) {
    return layer.groups > 1 && layer.groups == layer.channels && layer.groups == layer.filters &&
           layer.kernel.height <= 64 && layer.stride.width <= 8 &&
           (layer.kernel.width - 1) * layer.dilation.width <= 1024;
  }

  void resize(const ConvGeometry& geometry) override {
    geometry_ = geometry;
    strips_ = ceil_div(geometry.groups, kernels_.strip_columns());
    const int64_t columns = even_part(geometry.x.outputs, area_pixels);
    columns_ = std::min(round_up(columns, pixels_at_once), geometry.x.outputs);
    across_ = ceil_div(geometry.x.outputs, columns_);
    down_ = ceil_div(geometry.y.outputs, area_pixels / columns_);
    // A small image has too few areas to share, so its strips are tiles of their own.
    batches_ = geometry.batch * down_ * across_ >= 16 ? 1 : ceil_div(strips_, 2);
  }

  [[nodiscard]] int64_t packed_words() const override {
    return round_up(geometry_.groups, kernels_.lanes) * column_words();
  }

  void pack(Runner& /*runner*/, const GroupedWeights& weights, Word* packed) const override {
    std::memset(packed, 0, to_size(packed_words()) * sizeof(Word));
    for (int64_t channel = 0; channel < geometry_.groups; ++channel) {
      const int64_t first = channel - channel % kernels_.strip_columns();
      const int64_t width = round_up(columns_from(first), kernels_.lanes);
      pack_channel(weights, channel, packed + first * column_words() + channel - first, width);
    }
  }

  [[nodiscard]] Workspace workspace() const override {
    const ConvAxis& x = geometry_.x;
    const int64_t pixels = (columns_ + pixels_at_once) * x.stride + x.taps * x.dilation;
    return {0, pixels * planes() * kernels_.strip_columns() * int64_t{sizeof(Word)}};
  }

  void run(Runner& runner, const Word* packed, const NarrowOperands& operands) const override {
    const double cost = narrow_cost(kernels_, size_of(geometry_.output_shape()),
                                    4 * geometry_.x.taps * planes() + 16);
    runner.run(SinglePhaseJob{
        geometry_.batch * down_ * across_ * batches_, cost, workspace(),
        [&, this](int64_t tile, Worker& worker) { convolve(tile, packed, operands, worker); }});
  }

 private:
  /// The most pixels that any target's kernel sums at once.
  static constexpr int64_t pixels_at_once = 4;
  static constexpr int64_t area_pixels = 64;

  [[nodiscard]] int64_t planes() const {
    return ceil_div(geometry_.y.taps, 4) * 4 / kernels_.per_word();
  }
  [[nodiscard]] int64_t column_words() const { return geometry_.x.taps * planes() + 1; }

  [[nodiscard]] int64_t columns_from(int64_t first) const {
    return std::min(kernels_.strip_columns(), geometry_.groups - first);
  }

  /// Packs one channel into a column of words that are `width` apart.
  void pack_channel(const GroupedWeights& weights, int64_t channel, Word* column,
                    int64_t width) const {
    const bool widens = kernels_.per_word() == 2;
    Word& sum = column[(column_words() - 1) * width];
    for (int64_t y = 0; y < geometry_.y.taps; ++y) {
      for (int64_t x = 0; x < geometry_.x.taps; ++x) {
        const int value = kernels_.value_bytes == 2
                              ? static_cast<int>(weights.first.half_at(channel, 0, y, x))
                              : weights.first.at(channel, 0, y, x);
        const auto weight = static_cast<std::uint32_t>(
            value - (weights.zeros != nullptr ? weights.zeros[channel] : 0));
        // Widened, the even rows of four share a word, and so do the odd ones.
        const int64_t plane = widens ? y / 4 * 2 + y % 2 : y / 4;
        column[(x * planes() + plane) * width].bits |=
            widens ? (weight & 0xffff) << (y % 4 / 2 * 16) : (weight & 0xff) << (y % 4 * 8);
        sum.bits += weight;
      }
    }
  }

  void convolve(int64_t tile, const Word* packed, const NarrowOperands& operands,
                Worker& worker) const {
    const Range strips = share(strips_, batches_, tile % batches_);
    tile /= batches_;
    const int64_t left = tile % across_ * columns_;
    const int64_t n = tile / across_ / down_;
    const PixelSteps& steps = operands.input_steps;
    DepthwiseArea area{nullptr,
                       steps.row,
                       steps.pixel,
                       geometry_.y,
                       geometry_.x,
                       share(geometry_.y.outputs, down_, tile / across_ % down_),
                       {left, std::min(left + columns_, geometry_.x.outputs)},
                       operands.input_zero,
                       reinterpret_cast<Word*>(worker.scratch)};
    PixelOffsets pixels;  // NOLINT(*-member-init): written before it is read
    for (int64_t y = area.rows.begin; y < area.rows.end; ++y)
      pixels.add(operands, n, y, left, area.columns.size());
    const OutputRows to = pixels.of(operands);
    for (int64_t index = strips.begin; index < strips.end; ++index) {
      const int64_t first = index * kernels_.strip_columns();
      area.image = operands.input + n * steps.image + first * kernels_.value_bytes;
      kernels_.depthwise(area, {first, first, columns_from(first), packed + first * column_words()},
                         to);
    }
  }

  const NarrowKernels& kernels_;
  ConvGeometry geometry_{};
  int64_t strips_ = 1;
  int64_t columns_ = 1;  ///< The outputs across an area.
  int64_t across_ = 1;
  int64_t down_ = 1;
  int64_t batches_ = 1;
};

}  // namespace sennit::detail
