#pragma once

#include <array>
#include <cstring>
#include <span>

#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// A layer's weights as their owner keeps them: a matrix with a row for each tap and channel, in
/// that order, and a column for each output. A plain matrix has one tap.
struct WeightSource {
  const float* data;
  int64_t height;  ///< The taps down the kernel.
  int64_t width;   ///< The taps across the kernel.
  int64_t channels;
  /// The strides of the kernel's rows, of its columns, of the channels and of the outputs.
  std::array<int64_t, 4> strides;
  std::span<const float> scale{};  ///< A factor for each output, or empty.

  [[nodiscard]] int64_t taps() const { return height * width; }

  /// True if each output's weights are contiguous, channel by channel, as in PyTorch.
  [[nodiscard]] bool has_dense_columns() const {
    return strides[2] == taps() && (width == 1 || strides[1] == 1) &&
           (height == 1 || strides[0] == width);
  }

  /// Returns the first output's weight for a tap and a channel.
  [[nodiscard]] const float* row(int64_t y, int64_t x, int64_t channel) const {
    return data + y * strides[0] + x * strides[1] + channel * strides[2];
  }

  /// Returns the scaled weights of `count` outputs from `first` in `row`. They are copied to
  /// `spare` unless they can be read in place.
  [[gnu::noinline]] const float* read(const float* row, int64_t first, int64_t count,
                                      float* spare) const {
    const int64_t step = strides[3];
    const float* from = row + first * step;
    if (step == 1) return scaled(from, first, count, spare);
    for (int64_t i = 0; i < count; ++i) spare[i] = from[i * step];
    return scaled(spare, first, count, spare);
  }

  /// Returns `values`, which belong to `count` outputs from `first`, times their scales. Any
  /// products go to `spare`, which may be `values`.
  [[gnu::noinline]] const float* scaled(const float* values, int64_t first, int64_t count,
                                        float* spare) const {
    if (scale.empty()) return values;
    using Four = float __attribute__((vector_size(16)));
    const float* factors = scale.data() + first;
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      Four value;
      Four factor;
      std::memcpy(&value, values + i, sizeof(Four));
      std::memcpy(&factor, factors + i, sizeof(Four));
      value *= factor;
      std::memcpy(spare + i, &value, sizeof(Four));
    }
    for (; i < count; ++i) spare[i] = values[i] * factors[i];
    return spare;
  }
};

}  // namespace sennit::detail
