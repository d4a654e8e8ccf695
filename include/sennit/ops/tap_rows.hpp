#pragma once

// Windows whose taps are worked out during a run, as those of a sampling grid or of a region are.
// In float32 they run on the poolings' kernels, over contiguous channels.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/math/kernel_table.hpp>

namespace sennit::detail {

/// A list of taps in memory that the caller owns. Offsets count values of the input.
template <class Real>
struct TapList {
  int64_t* offsets = nullptr;
  Real* weights = nullptr;
  int64_t count = 0;

  static constexpr int64_t bytes_per_tap = 16;

  /// Returns an empty list that takes `capacity * bytes_per_tap` bytes from `memory`.
  static TapList in(std::byte* memory, int64_t capacity) {
    return {reinterpret_cast<int64_t*>(memory), reinterpret_cast<Real*>(memory + 8 * capacity)};
  }

  void add(int64_t offset, Real weight) {
    offsets[count] = offset;
    weights[count++] = weight;
  }
};

/// Returns the entry of output `index` in a `TapRow`, which has the taps from `first` up to `end`.
inline TapStretch output_with_taps(int64_t index, int64_t first, int64_t end) {
  return {index + 1, 0, static_cast<std::int32_t>(first), static_cast<std::int32_t>(end), 1};
}

/// Consecutive outputs of `channels` values each. An output without taps is zero.
template <class Real>
struct TapRow {
  const Real* input;
  Real* output;
  int64_t channels;
  TapList<Real> taps;
  std::span<const TapStretch> outputs;  ///< Each output's part of `taps`.
  /// Optionally the taps along a second axis, which all outputs share.
  const TapList<Real>* vertical = nullptr;
};

/// Computes the sums of a row with one channel, and no vertical taps. The four taps of a bilinear
/// sample take less time here than the windows' kernel needs to set up its loops.
inline void sum_lone_channel(const TapRow<float>& row) {
  const TapList<float> taps = row.taps;
  const auto term = [&](int64_t j) { return row.input[taps.offsets[j]] * taps.weights[j]; };
  float* to = row.output;
  for (const TapStretch& output : row.outputs) {
    float sum = 0;
    int64_t j = output.first_tap;
    for (; j + 4 <= output.end_tap; j += 4)
      sum += (term(j) + term(j + 1)) + (term(j + 2) + term(j + 3));
    for (; j < output.end_tap; ++j) sum += term(j);
    *to++ = sum;
  }
}

/// Computes a row's sums, maxima, or numbers of the largest taps; see `WindowKind`.
inline void combine_taps(const OpKernels& kernels, WindowKind kind, const TapRow<float>& row) {
  if (kind == WindowKind::sum && row.channels == 1 && row.vertical == nullptr)
    return sum_lone_channel(row);
  const int64_t no_offset = 0;
  const float neutral = kind == WindowKind::sum ? 1 : 0;
  // nvcc 13 crashes if this choice stands inside the braces below.
  Taps vertical{&no_offset, &neutral, 1};
  if (const TapList<float>* down = row.vertical)
    vertical = {down->offsets, down->weights, down->count};
  kernels.window[static_cast<int>(kind)]({.input = row.input,
                                          .choices = row.input,
                                          .origin = 0,
                                          .output = row.output,
                                          .channels = row.channels,
                                          .vertical = vertical,
                                          .divisor = 1,
                                          .offsets = row.taps.offsets,
                                          .weights = row.taps.weights,
                                          .stretches = row.outputs.data(),
                                          .outputs = {0, std::ssize(row.outputs)},
                                          .input_step = 0,
                                          .output_step = row.channels,
                                          .outputs_are_lanes = false,
                                          .empty = 0});
}

/// Computes one value of a float64 row. `input` is the row's input at that value's channel.
inline double combined_value(WindowKind kind, const TapRow<double>& row, const double* input,
                             const TapStretch& output) {
  const TapList<double>* down = row.vertical;
  double result = 0;
  double largest = 0;
  bool is_first = true;
  for (int64_t i = 0; i < (down != nullptr ? down->count : 1); ++i) {
    for (int64_t j = output.first_tap; j < output.end_tap; ++j, is_first = false) {
      const double value = input[(down != nullptr ? down->offsets[i] : 0) + row.taps.offsets[j]];
      const double weight = (down != nullptr ? down->weights[i] : 1) * row.taps.weights[j];
      if (kind == WindowKind::sum) {
        result += weight * value;
      } else if (is_first || value > largest || std::isnan(value)) {
        largest = value;
        result = kind == WindowKind::max ? value : weight;
      }
    }
  }
  return result;
}

inline void combine_taps(const OpKernels& /*kernels*/, WindowKind kind, const TapRow<double>& row) {
  double* to = row.output;
  for (const TapStretch& output : row.outputs) {
    for (int64_t channel = 0; channel < row.channels; ++channel)
      *to++ = combined_value(kind, row, row.input + channel, output);
  }
}

}  // namespace sennit::detail
