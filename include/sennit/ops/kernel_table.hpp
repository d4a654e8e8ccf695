#pragma once

#include <cstdint>

#include <sennit/ops/functions.hpp>
#include <sennit/ops/strided.hpp>

namespace sennit::detail {

/// The inputs of one output along one axis.
struct Taps {
  const int64_t* offsets;
  const float* weights;
  int64_t count;
};

enum class WindowKind {
  sum,  ///< Weighted by the product of a tap's two weights.
  max,
  // For the gradient of a maximum. A tap's number is the sum of its two weights.
  argmax,  ///< The number of the first tap with the largest value, or 0 if all are minus infinity.
  chosen,  ///< The sum of the inputs at which a second tensor holds the tap's number.
};

/// One row of a window's outputs, each a contiguous run of channels.
struct WindowRow {
  const float* input;
  const float* choices;  ///< With the same strides.
  float* output;
  int64_t channels;
  Taps vertical;
  /// Output i has the horizontal taps from `starts[i]` to `starts[i + 1]`.
  Taps horizontal;
  const int64_t* starts;
  int64_t outputs;
  int64_t output_step;
  float empty;  ///< The result where there is no tap.
};

struct MapTensors {
  float* output;
  const float* x;
  const float* y;
  const float* z;
};

/// Contiguous rows of x, or of x y unless `y` is null.
struct Terms {
  const float* x;
  const float* y = nullptr;
  int64_t x_step = 0;
  int64_t y_step = 0;
};

struct OpKernels {
  /// The output's columns are contiguous, and the others' contiguous or repeated.
  void (*map)(const Map& map, const Block<4>& block, const MapTensors& tensors);
  void (*window[4])(const WindowRow& row);  ///< For each kind.
  void (*add_columns)(const Terms& terms, int64_t rows, int64_t columns, double* totals);
  double (*sum_row)(const Terms& terms, int64_t count);
  /// Of at least one value. A NaN comes through.
  float (*largest_in_row)(const float* values, int64_t count);
};

}  // namespace sennit::detail
