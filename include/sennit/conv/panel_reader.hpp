#pragma once

#include <cstring>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/weight_source.hpp>

namespace sennit::detail {

/// Reads a convolution's weights tap by tap, for one panel of filters at a time. It prefers a copy
/// that MEC has packed in float32, in which those filters lie side by side whatever the source's
/// order.
class PanelReader {
 public:
  /// `packed` is null, or holds `source` as `layout` says.
  PanelReader(const WeightSource& source, const PackedLayout& layout, const Word* packed)
      : source_(source),
        layout_(layout),
        packed_(layout.kernels->format == WeightFormat::f32 ? packed : nullptr) {}

  /// Turns to the panel that starts at `filter`, and returns the number of its filters.
  int64_t open(int64_t filter) {
    panel_ = layout_.panel_at(filter);
    return panel_.columns;
  }

  /// Copies the panel's weights for one tap and one channel.
  [[gnu::noinline]] void copy(int64_t y, int64_t x, int64_t channel, float* to) const {
    const int64_t row = (y * source_.width + x) * source_.channels + channel;
    const float* from = packed_ != nullptr ? as_floats(packed_ + layout_.offset_of(panel_, row))
                                           : source_.read(source_.row(y, x, channel), panel_.column,
                                                          panel_.columns, to);
    if (from != to) std::memcpy(to, from, to_size(panel_.columns) * sizeof(float));
  }

 private:
  const WeightSource& source_;
  const PackedLayout& layout_;
  const Word* packed_;
  PackedLayout::Panel panel_{};
};

}  // namespace sennit::detail
