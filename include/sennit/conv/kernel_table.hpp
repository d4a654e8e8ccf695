#pragma once

// The interface between plans and the convolution kernels. Steps are strides, counted in floats.

#include <array>
#include <cstdint>
#include <limits>

#include <sennit/conv/winograd_points.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/product.hpp>

namespace sennit::detail {

/// One pass of a Winograd transform over `lines` lines of a tile. Each point of a line has
/// `channels` contiguous values. A 2-D transform is one pass down the columns and one along the
/// rows.
struct TransformPass {
  struct Steps {
    int64_t point;
    int64_t line;
  };

  int64_t lines;
  int64_t channels;
  const float* from;  ///< The first point that is read.
  Steps from_steps;
  float* to;  ///< Written in whole vectors, even past `channels`.
  Steps to_steps;
  /// The prefetch distance: from this tile to a later one, in the tensor that the pass reads or
  /// writes.
  int64_t ahead = 0;
  /// Null, or a factor for the square of each channel, padded to whole vectors.
  const float* importance = nullptr;
};

/// Which of a line's outputs the inverse transform stores, and what it does to them first.
struct InverseOutputs {
  int64_t last;
  bool whole;  ///< `last` is the tile's own last output, which the point at infinity adds to.
  const float* bias = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

struct WinogradTransforms {
  /// Computes B' d for each line. Points outside `live` are zeros, and are not read. Returns the
  /// energy of what it read, or 0 if the pass has no `importance`.
  float (*forward)(const TransformPass& pass, Range live);
  /// Computes A' m for each line.
  void (*inverse)(const TransformPass& pass, const InverseOutputs& outputs);
};

/// G for a tile of an output's gradient, which takes the filter's place in
/// `WinogradFilterGradient`.
struct GradientTransform {
  static constexpr int points = 6;
  static constexpr int most_values = 4;
  std::array<std::array<float, most_values>, points> g{};  ///< [point][value]
};

/// The transform U = G g G' of some filters, for one channel and one phase.
struct WeightPass {
  /// The floats for each tap or point in `tile`: the widest panel, in whole batches of the kernel.
  static constexpr int64_t tap_floats = 128;

  struct Axis {
    const WeightTransform& g;
    int64_t points;
    int64_t taps;
  };

  Axis y;
  Axis x;
  int64_t filters;
  /// [tap][filter] before the pass, and [point][filter] after it. It starts on a cache line.
  float* tile;
};

/// One axis of a grid of cells. Cell i has `size` pixels from `first + i * pitch`, as far as those
/// lie in [0, pixels).
struct CellAxis {
  int64_t pixels;
  int64_t cells;
  int64_t first;
  int64_t pitch;
  int64_t size;
  int64_t step = 0;  ///< The floats from one pixel to the next.
};

/// Rectangles of an NHWC image. A cell's energy is the sum of `importance[channel] * value^2`.
struct CellGrid {
  const float* pixels;
  CellAxis y;
  CellAxis x;
  int64_t channels;
  const float* importance;  ///< Each channel's factor, repeated for each pixel across a cell.
};

struct EnergyRange {
  float least;
  float most;
};

/// A few runs of `length` values, at each sum of a vertical and a horizontal offset.
struct Probes {
  struct Axis {
    std::array<int64_t, max_points> offsets;
    int64_t count;
  };

  const float* pixels;
  Axis y;
  Axis x;
  int64_t length;
  const float* importance;
};

struct WinogradKernels {
  /// The transforms, indexed by their number of points. Some are null.
  std::array<WinogradTransforms, max_points + 1> transforms;
  void (*transform_weights)(const WeightPass& pass);
  /// Computes G g for each line, which has `values` values.
  void (*transform_gradient)(const TransformPass& pass, const GradientTransform& transform,
                             int64_t values);
  float (*least_energy)(const Probes& probes);
  EnergyRange (*cell_energies)(const CellGrid& grid);
};

/// Consecutive filters, of one group or several, that share a vector.
struct FilterVector {
  int64_t first_filter;
  int64_t filters;
  int64_t first_channel;  ///< The first channel of the first filter's group.
  /// The channels from `first_channel` to the first one of the last filter's group, inclusive.
  int64_t channel_span;
  std::array<std::int32_t, 16> channel_of_lane;  ///< Each filter's first channel, within the span.
};

/// Marks a position that has no input.
inline constexpr int64_t in_padding = -1;

/// One axis of a depthwise tile. Tap t of output o reads position `o * pitch + t`.
struct TileAxis {
  const int64_t* offsets;  ///< Each position's offset in the input, or `in_padding`.
  int64_t positions;       ///< The number of positions: enough for whole blocks of outputs.
  int64_t outputs;
  int64_t pitch;
  int64_t taps;
  /// The floats from one tap to the next in the input, or with only one tap, from window to window.
  int64_t tap_offset;

  /// Returns the taps of `output` that are *live*: those that read the input and not the padding.
  [[nodiscard]] Range live_taps(int64_t output) const {
    const int64_t* window = offsets + output * pitch;
    Range live{0, taps};
    while (live.size() > 0 && window[live.begin] == in_padding) ++live.begin;
    while (live.size() > 0 && window[live.end - 1] == in_padding) --live.end;
    return live;
  }
};

template <class T>
struct PixelGrid {
  T* first = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;

  [[nodiscard]] T* at(int64_t y, int64_t x) const { return first + y * row_step + x * column_step; }
};

/// A rectangle of output pixels, for some vectors of filters.
struct DepthwiseTile {
  const float* input;  ///< The image.
  TileAxis y;
  TileAxis x;
  int64_t group_channels;
  bool groups_fill_vectors;  ///< Each vector of filters reads exactly one vector of the input.

  const FilterVector* vectors;
  int64_t vector_count;
  const float* weights;     ///< The weights, as `DepthwiseLayout` packs them.
  int64_t upcoming_floats;  ///< How many weights of the next tile follow these, if positive.
  const float* bias;        ///< [vector][lane]

  PixelGrid<float> output;
  PixelGrid<const float> residual;  ///< May be null.
  ActivationRule activation;
  bool far_from_core;  ///< The tensors are so large that they may well come from memory.

  float* stage;  ///< The staged kernel's planes, for `staged_vectors` vectors.
  int64_t plane_floats;
  int64_t staged_vectors;
};

using DepthwiseKernel = void (*)(const DepthwiseTile& tile);

/// The width in pixels of the block that each depthwise kernel keeps in registers.
inline constexpr int block_3x3_columns = 4;
inline constexpr int row_block_columns = 8;
inline constexpr int staged_block_columns = 8;
/// Groups have enough arithmetic that a block's overhang shows, so they have a choice of two
/// widths.
inline constexpr std::array group_block_columns{row_block_columns, row_block_columns - 1};

inline constexpr int64_t most_row_group_channels = 64;

/// Whether `depthwise_by_row` is compiled for windows that are `taps` wide and `tap_step` taps
/// apart. `groups_by_row` takes only those that are 1 or 3 wide.
constexpr bool has_row_kernel(int64_t taps, int64_t tap_step, int64_t lanes) {
  if (taps == 1) return true;
  return taps == 7 ? tap_step == 1 && lanes == 16 : (taps <= 3 || taps == 5) && tap_step <= 2;
}

/// One target's convolution kernels.
struct ConvKernels {
  const GemmKernels& gemm;
  WinogradKernels winograd;
  DepthwiseKernel depthwise_3x3 = nullptr;     ///< May be null.
  DepthwiseKernel depthwise_by_row = nullptr;  ///< May be null.
  /// One for each of `group_block_columns`. They may be null.
  std::array<DepthwiseKernel, 2> groups_by_row{};
  DepthwiseKernel depthwise_by_pixel = nullptr;
  DepthwiseKernel depthwise_staged = nullptr;
  /// The same target's kernels on vectors of half the width, or null. They are never slower for a
  /// product that would leave half of its lanes empty.
  const ConvKernels* half_width = nullptr;

  [[nodiscard]] const ConvKernels& for_columns(int64_t columns) const {
    return half_width != nullptr && 2 * columns <= gemm.lanes ? *half_width : *this;
  }
};

}  // namespace sennit::detail
