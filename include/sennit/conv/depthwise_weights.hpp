#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// The filters of all groups, dealt into vectors with a lane each. Their weights are packed as
/// [vector][channel of the group][kernel row][tap][lane], or `by_tap`, with the vectors
/// innermost.
class DepthwiseLayout {
 public:
  /// Gives each vector as many filters as it can: their groups must start within one load's reach.
  DepthwiseLayout(const ConvGeometry& geometry, int64_t lanes)
      : lanes_(lanes),
        taps_(geometry.y.taps * geometry.x.taps),
        channels_(geometry.group_channels),
        filters_(geometry.filters()) {
    for (int64_t filter = 0; filter < filters_; ++filter) {
      const int64_t channel = filter / geometry.group_filters * channels_;
      if (vectors_.empty() || vectors_.back().filters == lanes ||
          channel - vectors_.back().first_channel >= lanes) {
        vectors_.push_back({filter, 0, channel, 0, {}});
      }
      FilterVector& vector = vectors_.back();
      const int64_t lane = channel - vector.first_channel;
      vector.channel_of_lane[to_size(vector.filters++)] = static_cast<std::int32_t>(lane);
      vector.channel_span = lane + 1;
    }
  }

  [[nodiscard]] std::span<const FilterVector> vectors() const { return vectors_; }
  [[nodiscard]] int64_t vector_floats() const { return channels_ * taps_ * lanes_; }

  [[nodiscard]] PackedWeights allocate() const {
    return {AlignedVector<float>(vectors_.size() * to_size(vector_floats())),
            AlignedVector<float>(vectors_.size() * to_size(lanes_))};
  }

  void pack(const float* weights, std::span<const float> bias, bool by_tap,
            PackedWeights& packed) const {
    const int64_t count = std::ssize(vectors_);
    for (int64_t index = 0; index < count; ++index) {
      const FilterVector& vector = vectors_[to_size(index)];
      for (int64_t row = 0; row < taps_ * channels_; ++row) {
        const int64_t within = row % channels_ * taps_ + row / channels_;
        const int64_t place = by_tap ? within * count + index : index * channels_ * taps_ + within;
        std::copy_n(weights + row * filters_ + vector.first_filter, vector.filters,
                    packed.weights.data() + place * lanes_);
      }
      for (int64_t i = 0; i < vector.filters; ++i) {
        packed.bias[to_size(index * lanes_ + i)] =
            bias.empty() ? 0.0F : bias[to_size(vector.first_filter + i)];
      }
    }
  }

 private:
  int64_t lanes_;
  int64_t taps_;
  int64_t channels_;
  int64_t filters_;
  std::vector<FilterVector> vectors_;
};

}  // namespace sennit::detail
