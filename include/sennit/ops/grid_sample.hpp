#pragma once

// ONNX's `GridSample` and `AffineGrid`.

#include <string>

#include <sennit/ops/range.hpp>
#include <sennit/ops/sampling.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

inline SamplingRule grid_rule(const Site& site) {
  using Mode = SamplingRule::Mode;
  using Padding = SamplingRule::Padding;
  using Coordinates = SamplingRule::Coordinates;
  const std::string mode = site.text("mode", "linear");
  const std::string padding = site.text("padding_mode", "zeros");
  return {mode == "nearest"          ? Mode::nearest
          : mode.ends_with("linear") ? Mode::linear
                                     : Mode::cubic,
          padding == "zeros"    ? Padding::zeros
          : padding == "border" ? Padding::border
                                : Padding::reflection,
          site.flag("align_corners") ? Coordinates::corners : Coordinates::edges};
}

inline void grid_sample(Site& site) {
  site.require_rank(0, 3, 5);
  const Extents from = site.shape(site.in(0));
  const Extents grid = site.shape(site.real_input(1));
  const std::size_t axes = from.size() - 2;
  if (grid.size() != from.size() || grid[0] != from[0] || grid.back() != axes) {
    fail({"the grid has shape ", grid, ", but must have the input's rank, a batch of ", from[0],
          ", and ", axes, " coordinates."});
  }
  const DataType type = site.type(site.in(0));
  const bool fits_float32 = type == DataType::float32 || value_bytes(type) <= 2;
  const DataType real = fits_float32 ? site.type(site.in(1)) : DataType::float64;
  const Id x = cast_to(site, site.in(0), real);
  const Extents places = grid.part(1, axes + 1);
  const Id points = site.reshape(cast_to(site, site.in(1), real), {from[0], size_of(places), axes});
  Id y = no_id;
  if (from[1] < 4) {
    // A few channels do not fill a vector, and are not worth a transpose.
    y = sample_at(site, site.reshape(x, joined(from, {1})), points, grid_rule(site));
    y = site.reshape(y, joined(from.part(0, 2), places));
  } else {
    const Extents images = joined(joined({from[0], 1}, from.from(2)), {from[1]});
    y = sample_at(site, site.reshape(channels_last(site, x), images), points, grid_rule(site));
    y = channels_first(site, site.reshape(y, joined(joined({from[0]}, places), {from[1]})));
  }
  site.give(cast_to(site, y, type));
}

/// Returns the coordinates from -1 to 1 of `count` pixels, as a column.
inline Id pixel_coordinates(Emitter& emitter, Extent count, bool aligns_corners, DataType type) {
  if (aligns_corners && count == 1) return emitter.scalar(-1, type);
  const Id steps =
      emitter.emit(Sequence{}, {}, {DataType::int64, {count, 1}}, {.arguments = {1 - count, 2}});
  const Id length = emitter.integers({aligns_corners ? count - 1 : count});
  return map(emitter, Function::divide, cast_to(emitter, steps, type),
             cast_to(emitter, length, type));
}

inline void affine_grid(Site& site) {
  const Extents size = site.extents(1);
  if (size.size() != 4 && size.size() != 5)
    fail({"size is ", size, ", but must have 4 or 5 values."});
  for (const Extent& extent : size) Site::require_count("size", extent, 0);
  const std::size_t axes = size.size() - 2;
  const Extent batch = size[0];
  const Id theta = site.real_input(0, {batch, axes, axes + 1});
  const auto column = [&](std::size_t index) {
    return site.reshape(site.slice(theta, 2, index, 1), {batch, 1, axes});
  };
  // The grid gains one axis at a time, from the innermost out, so that each pass has long rows.
  Id grid = column(axes);
  Extent points = 1;
  for (std::size_t i = 0; i < axes; ++i) {
    const Extent count = size[size.size() - 1 - i];
    const Extents row{batch, 1, points * axes};
    const Id slopes = site.reshape(site.broadcast(column(i), {batch, points, axes}), row);
    grid = multiply_and_add(
        site, slopes, pixel_coordinates(site, count, site.flag("align_corners"), site.type(theta)),
        site.reshape(grid, row));
    points = points * count;
  }
  site.give(site.reshape(grid, joined(joined({batch}, size.from(2)), {axes})));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices sampling_modes{
    .texts = {"linear", "nearest", "cubic", "bilinear", "bicubic"}};
inline constexpr Choices sampling_paddings{.texts = {"zeros", "border", "reflection"}};

inline constexpr Operator GridSample{.name = "GridSample",
                                     .rule = rules::grid_sample,
                                     .inputs = 2,
                                     .attributes = {{"mode", &sampling_modes},
                                                    {"padding_mode", &sampling_paddings},
                                                    {"align_corners", &zero_or_one}},
                                     .note = "1-D to 3-D. Integers are sampled as floats"};
inline constexpr Operator AffineGrid{.name = "AffineGrid",
                                     .rule = rules::affine_grid,
                                     .inputs = 2,
                                     .attributes = {{"align_corners", &zero_or_one}}};

}  // namespace sennit::detail::operators
