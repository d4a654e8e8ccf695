#pragma once

#include <cstddef>
#include <cstdint>

#include <sennit/core/build.hpp>
#include <sennit/core/data_type.hpp>
#include <sennit/core/kernel_choices.hpp>
#include <sennit/math/functions.hpp>
#include <sennit/math/walk.hpp>

namespace sennit::detail {

/// The inputs of one output along one axis.
struct Taps {
  const int64_t* offsets;
  const float* weights;
  int64_t count;
};

/// Consecutive outputs along one axis that share their entries in a table of taps. See `AxisTaps`.
struct TapStretch {
  int64_t end;  ///< One past its last output. It starts where the stretch before it ends.
  int64_t origin;
  std::int32_t first_tap;
  std::int32_t end_tap;
  float divisor;

  bool operator==(const TapStretch&) const = default;
};

enum class WindowKind {
  sum,  ///< Weighted by the product of a tap's two weights, and divided by the two divisors.
  max,
  // The next two serve the gradient of a maximum. A tap's number is the sum of its two weights.
  argmax,  ///< The number of the first tap with the largest value.
  chosen,  ///< The sum of the inputs at which a second tensor holds the tap's number.
};

/// Some outputs of one row of a window, each a contiguous run of channels. Offsets count floats.
struct WindowRow {
  const float* input;
  /// The taps' numbers for `WindowKind::chosen`, with the same strides as `input`.
  const float* choices;
  int64_t origin;  ///< The offset in `input` and `choices` from which all other offsets count.
  float* output;
  int64_t channels;
  Taps vertical;
  float divisor;  ///< The vertical axis's divisor.
  // The horizontal table, and its stretches from that of the first output on.
  const int64_t* offsets;
  const float* weights;
  const TapStretch* stretches;
  Range outputs;
  int64_t input_step;
  int64_t output_step;
  /// True if there is one channel and both steps are 1, so that a vector holds neighbouring
  /// outputs.
  bool outputs_are_lanes;
  float empty;  ///< The result where there is no tap.
};

struct MapTensors {
  float* output;
  const float* x;
  const float* y;
  const float* z;
};

/// The terms of a sum: contiguous rows of x, or of the products x y if `y` is not null.
struct Terms {
  const float* x;
  const float* y = nullptr;
  int64_t x_step = 0;
  int64_t y_step = 0;
};

enum class Distribution {
  uniform,       ///< Floats from 0 to below 1, in steps of 2^-24.
  wide_uniform,  ///< Doubles from 0 to below 1, in steps of 2^-53.
  normal,        ///< Floats of mean 0 and variance 1.
};

/// Returns whether `OpKernels::cast` converts between float32 and `type`.
constexpr bool has_vector_casts(DataType type) {
  using enum DataType;
  return type == boolean || type == uint8 || type == int32 || type == int64 || is_half(type);
}

struct OpKernels {
  /// Applies an element-wise function. The output's columns must be contiguous, and each input's
  /// contiguous or repeated.
  void (*map)(const Map& map, const Block<4>& block, const MapTensors& tensors);
  /// Casts `count` contiguous values. One type must be float32, and the other `has_vector_casts`.
  void (*cast)(DataType from_type, const std::byte* from, DataType to_type, std::byte* to,
               int64_t count);
  void (*window[4])(const WindowRow& row);  ///< A kernel for each `WindowKind`.
  void (*add_columns)(const Terms& terms, int64_t rows, int64_t columns, double* totals);
  double (*sum_row)(const Terms& terms, int64_t count);
  /// Returns the largest of `count` values, or NaN if any is NaN. `count` must be at least 1.
  float (*largest_in_row)(const float* values, int64_t count);
  /// Writes the values at `places` of the random sequence that `key` stands for, into the array
  /// that starts at `to`. The first place must be a multiple of 16.
  void (*draw)(Distribution distribution, std::uint64_t key, Range places, std::byte* to);
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {
/// Returns the kernels for an instruction set. It is defined in math/kernels.hpp.
const OpKernels& op_kernels(ThisBuild build, Isa isa);
}  // namespace SENNIT_KERNELS
