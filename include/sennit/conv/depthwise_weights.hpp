#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// The filters of all groups, dealt into vectors with a lane each. Their weights are packed as
/// [vector][channel of the group][kernel row][tap][lane], or `by_tap`, with the vectors
/// innermost.
class DepthwiseLayout {
 public:
  [[gnu::cold]] DepthwiseLayout(const ConvGeometry& geometry, int64_t lanes)
      : lanes_(lanes),
        taps_(geometry.y.taps * geometry.x.taps),
        channels_(geometry.group_channels),
        vectors_(count_vectors(geometry, lanes)) {
    int64_t filter = 0;
    for (std::size_t index = 0; index < vectors_.size(); ++index) {
      FilterVector& vector = vectors_[index];
      vector.first_filter = filter;
      vector.filters = filters_in_vector(geometry, lanes, filter);
      vector.first_channel = filter / geometry.group_filters * channels_;
      for (int64_t i = 0; i < vector.filters; ++i, ++filter) {
        const int64_t lane = filter / geometry.group_filters * channels_ - vector.first_channel;
        vector.channel_of_lane[to_size(i)] = static_cast<std::int32_t>(lane);
        vector.channel_span = lane + 1;
      }
    }
  }

  /// Returns the number of vectors that a layer's filters take.
  [[gnu::cold]] static int64_t count_vectors(const ConvGeometry& geometry, int64_t lanes) {
    int64_t count = 0;
    for (int64_t filter = 0; filter < geometry.filters(); ++count)
      filter += filters_in_vector(geometry, lanes, filter);
    return count;
  }

  [[nodiscard]] const AlignedArray<FilterVector>& vectors() const { return vectors_; }
  [[nodiscard]] int64_t vector_floats() const { return channels_ * taps_ * lanes_; }

  [[nodiscard]] PackedWeights allocate() const {
    return {AlignedArray<Word>(std::ssize(vectors_) * vector_floats()),
            AlignedArray<float>(std::ssize(vectors_) * lanes_)};
  }

  void pack(const WeightSource& weights, std::span<const float> bias, bool by_tap,
            PackedWeights& packed) const {
    const int64_t count = std::ssize(vectors_);
    for (int64_t index = 0; index < count; ++index) {
      const FilterVector& vector = vectors_[to_size(index)];
      for (int64_t row = 0; row < channels_ * taps_; ++row) {
        const int64_t tap = row % taps_;
        const int64_t place = by_tap ? row * count + index : index * channels_ * taps_ + row;
        std::array<float, 16> spare;  // NOLINT(*-member-init): written before it is read
        const float* from = weights.row(tap / weights.width, tap % weights.width, row / taps_);
        std::copy_n(weights.read(from, vector.first_filter, vector.filters, spare.data()),
                    vector.filters, as_floats(packed.weights.data()) + place * lanes_);
      }
      for (int64_t i = 0; i < vector.filters; ++i) {
        packed.bias[to_size(index * lanes_ + i)] =
            bias.empty() ? 0.0F : bias[to_size(vector.first_filter + i)];
      }
    }
  }

 private:
  /// Returns how many filters from `first` share a vector: their groups must start within one
  /// load's reach.
  static int64_t filters_in_vector(const ConvGeometry& geometry, int64_t lanes, int64_t first) {
    const int64_t groups =
        first / geometry.group_filters + ceil_div(lanes, geometry.group_channels);
    return std::min(lanes, std::min(groups, geometry.groups) * geometry.group_filters - first);
  }

  int64_t lanes_;
  int64_t taps_;
  int64_t channels_;
  AlignedArray<FilterVector> vectors_;
};

}  // namespace sennit::detail
