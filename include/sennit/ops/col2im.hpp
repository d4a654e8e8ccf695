#pragma once

// ONNX's `Col2Im`.

#include <vector>

#include <sennit/ops/patches.hpp>

namespace sennit::detail::rules {

inline void col2im(Site& site) {
  site.require_rank(0, 3, 3);
  site.require_rank(1, 1, 1);
  site.require_shape(2, site.shape(site.in(1)));
  const Extents image = site.extents(1);
  const Shape block = site.known<int64_t>(2);
  if (image.empty() || 2 * image.size() + 2 > max_rank)
    fail({"image_shape is ", image, ", but must have 1 to ", max_rank / 2 - 1, " values."});
  const std::vector<WindowAxis> axes = windows_over(site, image, block);
  const Extents positions = window_positions(axes);
  const Extents shape = site.shape(site.in(0));
  const int64_t taps = size_of(block);
  if (shape[1] % taps != 0 || shape[2] != size_of(positions)) {
    fail({"the input has shape ", shape, ", but must have a multiple of ", taps, " rows, and ",
          size_of(positions), " columns."});
  }
  site.give(fold_patches(site, site.in(0), shape[1] / taps, axes, positions));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Col2Im{.name = "Col2Im",
                                 .rule = rules::col2im,
                                 .inputs = 3,
                                 .attributes = {{"strides"}, {"dilations"}, {"pads"}}};

}  // namespace sennit::detail::operators
