#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include <sennit/core/array.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit {

/// A value for each spatial axis. It takes both, so that `{3}` cannot quietly mean 3 x 1.
struct Extent2d {
  constexpr Extent2d() = default;
  constexpr Extent2d(std::int64_t vertical, std::int64_t horizontal)
      : height(vertical), width(horizontal) {}

  std::int64_t height = 1;
  std::int64_t width = 1;

  bool operator==(const Extent2d&) const = default;
};

/// Rows and columns of zeros around the input. Use `all`, or name the sides: any that is left out
/// is 0.
struct Padding2d {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t bottom = 0;
  std::int64_t right = 0;

  /// Returns a padding of `count` on every side, as PyTorch's `padding = count` gives.
  [[nodiscard]] static constexpr Padding2d all(std::int64_t count) {
    return {count, count, count, count};
  }

  bool operator==(const Padding2d&) const = default;
};

/// The sizes of a convolution. Its functions throw if the fields make no valid layer.
struct Conv2dShape {
  std::int64_t batch = 1;
  std::int64_t height = 1;    ///< The input's height.
  std::int64_t width = 1;     ///< The input's width.
  std::int64_t channels = 1;  ///< The input's channels, in all groups together.
  std::int64_t filters = 1;   ///< The output's channels, in all groups together.
  Extent2d kernel{};
  Extent2d stride{};
  Extent2d dilation{};
  Padding2d padding{};
  std::int64_t groups = 1;  ///< The number of groups, which must divide `channels` and `filters`.

  /// `(height + top + bottom - dilation * (kernel - 1) - 1) / stride + 1`, rounded down.
  [[nodiscard]] std::int64_t output_height() const { return output_shape()[1]; }
  [[nodiscard]] std::int64_t output_width() const { return output_shape()[2]; }

  /// [batch, height, width, channels]
  [[nodiscard]] std::array<std::int64_t, 4> input_shape() const;
  /// [kernel.height, kernel.width, channels / groups, filters]
  [[nodiscard]] std::array<std::int64_t, 4> weights_shape() const;
  /// [batch, output_height, output_width, filters]
  [[nodiscard]] std::array<std::int64_t, 4> output_shape() const;

  /// \name The number of values in each tensor
  /// @{
  [[nodiscard]] std::int64_t input_size() const { return size_of(input_shape()); }
  [[nodiscard]] std::int64_t weights_size() const { return size_of(weights_shape()); }
  [[nodiscard]] std::int64_t output_size() const { return size_of(output_shape()); }
  /// @}

  bool operator==(const Conv2dShape&) const = default;

 private:
  static std::int64_t size_of(const std::array<std::int64_t, 4>& shape) {
    return shape[0] * shape[1] * shape[2] * shape[3];
  }
};

namespace detail {

/// One spatial axis of a valid convolution. Tap `k` of output `o` reads `input_at(o, k)`.
struct ConvAxis {
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t padding;  ///< The padding before the first input.

  [[nodiscard]] int64_t input_at(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - padding;
  }

  /// Considers the positions `first + i * step` for i in [0, count), and returns the range of i for
  /// which they lie in the input.
  [[nodiscard]] Range inside(int64_t first, int64_t step, int64_t count) const {
    const auto below = [&](int64_t limit) {
      if (first >= limit) return int64_t{0};
      return first + (count - 1) * step < limit ? count : ceil_div(limit - first, step);
    };
    return {below(0), below(inputs)};
  }

  /// Returns the taps of `output` that are *live*: those that read the input and not the padding.
  [[nodiscard]] Range live_taps(int64_t output) const {
    return inside(input_at(output, 0), dilation, taps);
  }
};

/// A `Conv2dShape` that has passed its checks, in the form that plans want.
struct ConvGeometry {
  int64_t batch;
  ConvAxis y;
  ConvAxis x;
  int64_t groups;
  int64_t group_channels;
  int64_t group_filters;

  [[nodiscard]] int64_t channels() const { return groups * group_channels; }
  [[nodiscard]] int64_t filters() const { return groups * group_filters; }

  [[nodiscard]] std::array<int64_t, 4> input_shape() const {
    return {batch, y.inputs, x.inputs, channels()};
  }
  [[nodiscard]] std::array<int64_t, 4> weights_shape() const {
    return {y.taps, x.taps, group_channels, filters()};
  }
  [[nodiscard]] std::array<int64_t, 4> output_shape() const {
    return {batch, y.outputs, x.outputs, filters()};
  }
};

/// Refuses a kernel that does not fit in the padded input, and returns `axis` with `outputs` filled
/// in.
[[gnu::noinline]] inline ConvAxis check_axis(std::string_view name, ConvAxis axis,
                                             int64_t padding_after) {
  const int64_t padded = axis.inputs + axis.padding + padding_after;
  if (axis.taps - 1 > (padded - 1) / axis.dilation) {
    fail({"Conv2d: kernel.", name, " is ", axis.taps, " at dilation ", axis.dilation,
          ", but must fit in the padded input's ", name, " of ", padded,
          "; add padding or use a smaller kernel."});
  }
  axis.outputs = (padded - axis.dilation * (axis.taps - 1) - 1) / axis.stride + 1;
  // A step that is never taken may be any size, and must not get into the kernels' arithmetic.
  if (axis.outputs == 1) axis.stride = 1;
  if (axis.taps == 1) axis.dilation = 1;
  return axis;
}

inline ConvGeometry check_shape(const Conv2dShape& shape) {
  struct Field {
    const char* name;
    int64_t value;
    int64_t least = 1;
  };
  const Padding2d& padding = shape.padding;
  for (const Field& field : {Field{"batch", shape.batch},
                             {"height", shape.height},
                             {"width", shape.width},
                             {"channels", shape.channels},
                             {"filters", shape.filters},
                             {"kernel.height", shape.kernel.height},
                             {"kernel.width", shape.kernel.width},
                             {"stride.height", shape.stride.height},
                             {"stride.width", shape.stride.width},
                             {"dilation.height", shape.dilation.height},
                             {"dilation.width", shape.dilation.width},
                             {"padding.top", padding.top, 0},
                             {"padding.left", padding.left, 0},
                             {"padding.bottom", padding.bottom, 0},
                             {"padding.right", padding.right, 0},
                             {"groups", shape.groups}}) {
    require_in_range({"Conv2d", field.name}, field.value, field.least);
  }
  if (shape.channels % shape.groups != 0 || shape.filters % shape.groups != 0) {
    fail({"Conv2d: groups is ", shape.groups, ", but must divide both channels = ", shape.channels,
          " and filters = ", shape.filters, "."});
  }
  const ConvAxis y{shape.height,          0,          shape.kernel.height, shape.stride.height,
                   shape.dilation.height, padding.top};
  const ConvAxis x{shape.width,          0,           shape.kernel.width, shape.stride.width,
                   shape.dilation.width, padding.left};
  const ConvGeometry geometry{
      shape.batch,  check_axis("height", y, padding.bottom), check_axis("width", x, padding.right),
      shape.groups, shape.channels / shape.groups,           shape.filters / shape.groups};
  count_values({"Conv2d", "the padded input"},
               std::array{shape.batch, shape.height + padding.top + padding.bottom,
                          shape.width + padding.left + padding.right, shape.channels});
  count_values({"Conv2d", "weights"}, geometry.weights_shape());
  count_values({"Conv2d", "output"}, geometry.output_shape());
  return geometry;
}

inline void check_parameters(const ConvGeometry& geometry, std::span<const float> weights,
                             std::span<const float> bias) {
  require_size({"Conv2d", "weights"}, weights.size(), geometry.weights_shape(),
               "[kh, kw, channels / groups, filters]");
  if (bias.empty()) return;
  require_size({"Conv2d", "bias"}, bias.size(), std::array{geometry.filters()}, "[filters]");
}

/// Returns the values of `weights`, unless their shape shows that they are in PyTorch's order.
inline std::span<const float> require_hwio(const ConvGeometry& geometry,
                                           const Array<float>& weights) {
  const std::array hwio = geometry.weights_shape();
  const std::array oihw{hwio[3], hwio[2], hwio[0], hwio[1]};
  const bool orders_differ =
      std::ranges::count(std::array{hwio[0] * hwio[1], hwio[2], hwio[3]}, 1) < 2;
  if (orders_differ && oihw != hwio && std::ranges::equal(weights.shape(), oihw)) {
    fail({"Conv2d: the weights have shape ",
          {oihw},
          ", but must have [kh, kw, channels / groups, filters] = ",
          {hwio},
          "; convert PyTorch's with oihw_to_hwio."});
  }
  return weights;
}

inline constexpr std::string_view conv_input_axes = "[batch, height, width, channels]";
inline constexpr std::string_view conv_output_axes =
    "[batch, output height, output width, filters]";

}  // namespace detail

inline std::array<std::int64_t, 4> Conv2dShape::input_shape() const {
  return detail::check_shape(*this).input_shape();
}

inline std::array<std::int64_t, 4> Conv2dShape::weights_shape() const {
  return detail::check_shape(*this).weights_shape();
}

inline std::array<std::int64_t, 4> Conv2dShape::output_shape() const {
  return detail::check_shape(*this).output_shape();
}

}  // namespace sennit
