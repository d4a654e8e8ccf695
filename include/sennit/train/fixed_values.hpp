#pragma once

// Recognises, by their values, float32 tensors that were computed rather than learned.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include <sennit/core/float_class.hpp>
#include <sennit/core/tensor.hpp>

namespace sennit::detail {

inline bool has_only_finite_values(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values(), is_finite);
}

inline bool is_filled_with(const Tensor& tensor, float value) {
  return std::ranges::count(tensor.values(), value) == tensor.size();
}

/// True for a mask that is added to logits. It has either a stand-in for minus infinity, or zeros
/// and large negative numbers alone, such as Swin's -100 or BERT's -10000.
inline bool is_additive_mask(const Tensor& tensor) {
  const std::span<const float> values = tensor.values();
  if (std::ranges::any_of(values, [](float value) { return value <= -1e8F; })) return true;
  const auto open = std::ranges::count(values, 0.0F);
  const auto closed = std::ranges::count_if(values, [](float value) { return value <= -100; });
  return open > 0 && closed > 0 && open + closed == tensor.size();
}

/// True if the tensor holds both zeros and ones, and nothing else.
inline bool is_binary_mask(const Tensor& tensor) {
  const auto is_binary = [](float value) { return value == 0 || value == 1; };
  return std::ranges::all_of(tensor.values(), is_binary) && !is_filled_with(tensor, 0) &&
         !is_filled_with(tensor, 1);
}

/// True for a table of sinusoidal or rotary positions: down each column runs a sine wave of
/// amplitude 1, and the columns have several frequencies.
///
/// A wave of frequency f obeys x[t - 1] + x[t + 1] = 2 cos(f) x[t], whatever its phase. The factor
/// is fitted to each column by least squares. The first two rows are left out, since some models
/// zero one of them for padding.
inline bool is_sinusoidal_table(const Tensor& tensor) {
  if (tensor.shape().size() < 2 || tensor.size() == 0) return false;
  const int64_t columns = tensor.shape().back();
  const int64_t rows = std::min<int64_t>(tensor.size() / columns, 256);
  if (rows < 6) return false;
  const std::span<const float> values = tensor.values();
  double largest = 0;
  double least_factor = 2;
  double greatest_factor = -2;
  for (int64_t column = 0; column < columns; ++column) {
    const auto x = [&](int64_t t) {
      return static_cast<double>(values[to_size(t * columns + column)]);
    };
    double products = 0;
    double squares = 0;
    for (int64_t t = 3; t + 1 < rows; ++t) {
      products += x(t) * (x(t - 1) + x(t + 1));
      squares += x(t) * x(t);
      largest = std::max(largest, std::abs(x(t)));
    }
    if (squares == 0) continue;
    const double factor = products / squares;
    for (int64_t t = 3; t + 1 < rows; ++t) {
      if (std::abs(x(t - 1) + x(t + 1) - factor * x(t)) > 0.02) return false;  // room for bf16
    }
    least_factor = std::min(least_factor, factor);
    greatest_factor = std::max(greatest_factor, factor);
  }
  return largest > 0.9 && largest < 1.01 && greatest_factor - least_factor > 0.1;
}

}  // namespace sennit::detail
