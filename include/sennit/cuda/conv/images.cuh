#pragma once

// A convolution's sizes and tensors, as its kernels see them.

#include <cmath>
#include <cstdint>

#include <sennit/conv/shape.hpp>
#include <sennit/core/view.hpp>
#include <sennit/cuda/core/integers.cuh>
#include <sennit/cuda/gemm/operand.cuh>
#include <sennit/gemm/activation.hpp>

namespace sennit::detail::gpu {

struct Axis {
  int inputs;
  int outputs;
  int taps;
  int stride;
  int dilation;
  int padding;

  explicit Axis(const ConvAxis& axis)
      : inputs(checked_count({"Conv2d", "an extent of the input"}, axis.inputs)),
        outputs(to_int(axis.outputs)),
        taps(to_int(axis.taps)),
        stride(to_int(axis.stride)),
        dilation(to_int(axis.dilation)),
        padding(checked_count({"Conv2d", "the padding"}, axis.padding)) {
    checked_count({"Conv2d", "an extent of the padded input"},
                  axis.input_at(axis.outputs - 1, axis.taps - 1) + axis.padding + 1);
  }

  [[nodiscard]] SENNIT_HOST_DEVICE int input_at(int output, int tap) const {
    return output * stride + tap * dilation - padding;
  }
  [[nodiscard]] SENNIT_DEVICE bool holds(int input) const {
    return static_cast<unsigned>(input) < static_cast<unsigned>(inputs);
  }
};

struct Pixel {
  int image;
  int y;
  int x;
};

/// Numbers the pixels of some images, by rows.
struct PixelOrder {
  Divisor height;
  Divisor width;

  PixelOrder(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  [[nodiscard]] SENNIT_DEVICE Pixel operator[](int index) const {
    const Divisor::Result across = width.divide(index);
    const Divisor::Result down = height.divide(across.quotient);
    return {down.quotient, down.remainder, across.remainder};
  }
};

/// An NHWC tensor with contiguous channels, or null.
template <class T>
struct Images {
  T* data = nullptr;
  int64_t image_step = 0;
  int64_t row_step = 0;
  int64_t pixel_step = 0;

  static Images of(const View<T, 4>& view) {
    return {view.data(), view.strides()[0], view.strides()[1], view.strides()[2]};
  }

  [[nodiscard]] SENNIT_HOST_DEVICE T* at(const Pixel& pixel) const {
    return data + (pixel.image * image_step + pixel.y * row_step + pixel.x * pixel_step);
  }

  [[nodiscard]] Images from_image(int64_t image) const {
    return {data != nullptr ? data + image * image_step : data, image_step, row_step, pixel_step};
  }

  /// Whether each pixel starts on a multiple of so many values.
  [[nodiscard]] bool is_aligned(int64_t values) const {
    const auto first = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(data) / sizeof(T));
    return (first | image_step | row_step | pixel_step) % values == 0;
  }
};

/// `output = activation(sum + bias + residual)`. A kernel adds the bias itself, and loads all the
/// residuals that it can before it stores: they may be the output, so no load passes a store.
struct Epilogue {
  Images<float> output;
  Images<const float> residual;
  const float* bias;
  ActivationRule::Kind kind;
  // Those that are no gate are a slope below zero and then a clamp, so they share their code.
  float slope = 1;
  float low = -INFINITY;
  float high = INFINITY;

  Epilogue(const Images<float>& to, const Images<const float>& addend, const float* biases,
           const ActivationRule& rule)
      : output(to), residual(addend), bias(biases), kind(rule.kind) {
    if (rule.kind == ActivationRule::Kind::leaky_relu) slope = rule.slope;
    if (rule.kind != ActivationRule::Kind::clamp) return;
    low = rule.low;
    high = rule.high;
  }

  [[nodiscard]] Epilogue from_image(int64_t image) const {
    Epilogue rest = *this;
    rest.output = output.from_image(image);
    rest.residual = residual.from_image(image);
    return rest;
  }
  [[nodiscard]] bool is_aligned(int64_t values) const {
    return output.is_aligned(values) && residual.is_aligned(values);
  }

  /// Both take `Count` filters in one access, for which they must be aligned.
  template <int Count>
  SENNIT_DEVICE void add_residual(const Pixel& pixel, int filter, Floats<Count>& sums) const {
    if (residual.data == nullptr) return;
    const auto addends = load<Floats<Count>>(residual.at(pixel) + filter);
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Count; ++i) sums.values[i] += addends.values[i];
  }

  template <int Count>
  SENNIT_DEVICE void finish(const Pixel& pixel, int filter, Floats<Count> sums) const {
    if (kind == ActivationRule::Kind::silu) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) x *= quick_reciprocal(1 + expf(-x));
    } else if (kind == ActivationRule::Kind::hard_swish) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) x *= fminf(fmaxf(x * (1.0F / 6) + 0.5F, 0), 1);
    } else {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) {
        x = x < 0 ? x * slope : x;
        x = x < low ? low : x;
        x = x > high ? high : x;
      }
    }
    store(output.at(pixel) + filter, sums);
  }

  /// One sum that has its bias.
  SENNIT_DEVICE void finish_one(const Pixel& pixel, int filter, float sum) const {
    Floats<1> one{{sum}};
    add_residual(pixel, filter, one);
    finish(pixel, filter, one);
  }
};

/// A layer's sizes, which fit the kernels' arithmetic.
struct ConvSizes {
  Axis y;
  Axis x;
  int groups;
  int group_channels;
  int group_filters;

  explicit ConvSizes(const ConvGeometry& geometry)
      : y(geometry.y),
        x(geometry.x),
        groups(to_int(geometry.groups)),
        group_channels(to_int(geometry.group_channels)),
        group_filters(to_int(geometry.group_filters)) {
    checked_count({"Conv2d", "filters"}, geometry.filters());
    checked_count({"Conv2d", "the number of values in a window"},
                  wide(y.taps, x.taps) * geometry.groups * round_up(geometry.group_channels, 8));
    checked_count({"Conv2d", "the number of pixels in a padded image"}, most_pixels());
  }

  [[nodiscard]] SENNIT_HOST_DEVICE int filters() const { return groups * group_filters; }

  /// The rows of the padded input that any window touches.
  [[nodiscard]] int padded_rows() const {
    return y.input_at(y.outputs - 1, y.taps - 1) + y.padding + 1;
  }

  /// No kernel counts more pixels than this in one image.
  [[nodiscard]] int64_t most_pixels() const {
    return wide(most(y.inputs, padded_rows()), most(x.inputs, x.outputs));
  }
};

/// Some images of a run.
struct ConvCall {
  int images;
  Images<const float> input;
  Epilogue epilogue;
};

}  // namespace sennit::detail::gpu
