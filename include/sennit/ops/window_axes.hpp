#pragma once

// Where the windows of a convolution or a pooling lie.

#include <algorithm>
#include <string>
#include <vector>

#include <sennit/plan/site.hpp>

namespace sennit::detail::rules {

struct WindowAxis {
  Extent inputs;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  Extent before;
  Extent after;

  [[nodiscard]] int64_t reach() const { return (taps - 1) * dilation + 1; }

  /// Returns how far the window can move within the padded input.
  [[nodiscard]] Extent room() const { return before + inputs + after - reach(); }

  /// Returns the number of places that the window takes, and throws if there is none.
  [[nodiscard]] Extent positions() const {
    if (room() < 0)
      fail({"a window of ", reach(), " does not fit in an input of ", inputs, " and its padding."});
    return room() / stride + 1;
  }

  /// Returns a transposed convolution's number of outputs, if its inputs land `step` apart. The
  /// pads are cut from the result.
  [[nodiscard]] Extent transposed_outputs(int64_t step) const {
    const Extent whole = (inputs - 1) * step + reach();
    if (whole - before - after < 0)
      fail({"the pads ", before, " and ", after, " take more than the ", whole, " outputs."});
    return whole - before - after;
  }

  /// Splits `total` padding, at least 0, between both ends. An odd value goes after the input if
  /// `odd_after`.
  void spread(Extent total, bool odd_after) {
    const Extent half = total / 2;
    before = odd_after ? half : total - half;
    after = total - before;
  }
};

inline Extents window_positions(const std::vector<WindowAxis>& axes) {
  Extents positions;
  for (const WindowAxis& axis : axes) positions.push_back(axis.positions());
  return positions;
}

/// Moves axis 1 to the end.
inline Id channels_last(Emitter& emitter, Id x) {
  Shape order = iota(emitter.rank(x));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return emitter.permute(x, order);
}

/// Makes the last axis axis 1.
inline Id channels_first(Emitter& emitter, Id x) {
  Shape order = iota(emitter.rank(x));
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return emitter.permute(x, order);
}

/// Reads the window along each axis of `image` from the node's attributes. A transposed convolution
/// works `auto_pad` out itself.
inline std::vector<WindowAxis> windows_over(const Site& site, const Extents& image,
                                            const Shape& kernel, bool transposed = false) {
  const std::size_t count = image.size();
  if (site.given("kernel_shape") && site.counts("kernel_shape", count, 1, 1) != kernel) {
    fail({"kernel_shape differs from the weights' ", {kernel}, "."});
  }
  const Shape strides = site.counts("strides", count, 1, 1);
  const Shape dilations = site.counts("dilations", count, 1, 1);
  const Shape pads = site.counts("pads", 2 * count, 0, 0);
  const std::string mode = site.text("auto_pad", "NOTSET");
  if (mode != "NOTSET" && pads != Shape(2 * count, 0))
    fail({"pads is ", {pads}, ", but must be left out with auto_pad = ", mode, "."});
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis& axis =
        axes.emplace_back(WindowAxis{Site::require_count("an extent of the input", image[i], 1),
                                     Site::require_count("the kernel", kernel[i], 1), strides[i],
                                     dilations[i], pads[i], pads[count + i]});
    Site::require_count("the dilated kernel", axis.reach(), 1);
    if (transposed || !mode.starts_with("SAME")) continue;
    axis.spread(
        std::max<Extent>(
            (ceil_div(axis.inputs, axis.stride) - 1) * axis.stride + axis.reach() - axis.inputs, 0),
        mode == "SAME_UPPER");
  }
  return axes;
}

/// Like `windows_over`, for the spatial axes of the node's first input.
inline std::vector<WindowAxis> window_axes(const Site& site, const Shape& kernel,
                                           bool transposed = false) {
  return windows_over(site, site.shape(site.in(0)).from(2), kernel, transposed);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices auto_pads{.texts = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}};
inline constexpr AttributeSchemas window_attributes{
    {"kernel_shape"}, {"strides"}, {"dilations"}, {"pads"}, {"auto_pad", &auto_pads}};

}  // namespace sennit::detail::operators
