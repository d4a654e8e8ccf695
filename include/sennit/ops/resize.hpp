#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/ops/window.hpp>

namespace sennit::detail::rules {

struct ResizeAxis {
  int64_t inputs;
  int64_t outputs;
  double scale;
  bool scale_is_float;  ///< True if the scale was given as a float, and not derived from the sizes.
  double start = 0;     ///< The start of the region of interest, from 0 to 1.
  double end = 1;

  /// Returns x / scale, rounded as the scale was, so that 3 / float(0.1) is 30.
  [[nodiscard]] double unscaled(double x) const {
    return scale_is_float ? static_cast<double>(static_cast<float>(x / scale)) : x / scale;
  }

  /// Returns the input coordinate of the output at `index`.
  [[nodiscard]] double source(const std::string& mode, int64_t index) const {
    const auto x = static_cast<double>(index);
    const auto from = static_cast<double>(inputs);
    const auto to = static_cast<double>(outputs);
    if (mode == "asymmetric") return unscaled(x);
    if (mode == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
    if (mode == "align_corners") return outputs == 1 ? 0 : x * (from - 1) / (to - 1);
    if (mode == "tf_crop_and_resize")
      return (from - 1) * (outputs == 1 ? (start + end) / 2 : start + x * (end - start) / (to - 1));
    if (mode == "pytorch_half_pixel" && outputs == 1) return 0;
    // Measuring from the centre takes one rounding, so a tie stays exact.
    if (mode == "half_pixel_symmetric") return unscaled(x - (to - 1) / 2) + (from - 1) / 2;
    return unscaled(x + 0.5) - 0.5;
  }
};

struct Interpolation {
  std::string mode;
  std::string coordinates;
  std::string rounding;
  double cubic = -0.75;
  bool excludes_outside = false;
  bool antialias = false;

  [[nodiscard]] double weight(double distance) const {
    if (mode == "linear") return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1;
    return distance < 2 ? cubic * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  void add_taps(const ResizeAxis& axis, AxisTaps& all) const {
    const auto last = static_cast<double>(axis.inputs - 1);
    const auto inside = [&](double x) { return static_cast<int64_t>(std::clamp(x, 0.0, last)); };
    const double shrink = antialias ? std::min(axis.scale, 1.0) : 1;
    // Before opset 11 an axis that shrinks rounds up, and one that grows down.
    const std::string_view rule = !rounding.empty() ? rounding.c_str()
                                  : axis.scale < 1  ? "ceil"
                                                    : "floor";
    const double radius = (mode == "linear" ? 1 : 2) / shrink;
    AxisTaps::require_few(static_cast<double>(axis.outputs) * (mode == "nearest" ? 1 : 2 * radius));
    all.stretches.reserve(to_size(axis.outputs));
    for (int64_t output = 0; output < axis.outputs; ++output, all.end_output()) {
      double x = axis.source(coordinates, output);
      // A scale that is not a binary fraction must not move a tie to its other side.
      if (std::abs(2 * x - std::round(2 * x)) < 1e-9) x = std::round(2 * x) / 2;
      const bool is_inside = x >= 0 && x <= last;
      if (coordinates == "tf_crop_and_resize" && !is_inside) continue;
      if (mode == "nearest") {
        all.add(inside(rule == "floor"               ? std::floor(x)
                       : rule == "ceil"              ? std::ceil(x)
                       : rule == "round_prefer_ceil" ? std::floor(x + 0.5)
                                                     : std::ceil(x - 0.5)),
                1);
        continue;
      }
      const auto part_of = [&, this](int64_t i) {
        const bool is_excluded = excludes_outside && (i < 0 || i >= axis.inputs);
        return is_excluded ? 0 : weight(std::abs(static_cast<double>(i) - x) * shrink);
      };
      const auto first = static_cast<int64_t>(std::ceil(x - radius));
      const auto end = static_cast<int64_t>(std::floor(x + radius)) + 1;
      double total = 0;
      for (int64_t i = first; i < end; ++i) total += part_of(i);
      for (int64_t i = first; i < end; ++i) {
        const double part = part_of(i);
        if (part != 0) all.add(inside(static_cast<double>(i)), part / total);
      }
    }
  }
};

inline void require_sane_scale(std::size_t axis, double scale, double outputs) {
  if (scale > 0x1p-24 && scale < 0x1p24 && outputs <= 0x1p24) return;
  fail(scale > 0 ? ErrorCode::limit_exceeded : ErrorCode::invalid_argument,
       {"axis ", axis, " has the scale ", std::to_string(scale),
        ", but must have a positive one, and at most 2^24 outputs."});
}

/// Returns the outputs of an axis that is resized by `scale`. `rounds` is true if the scale comes
/// from another axis's size, and false if it was given as a float.
inline Extent scaled_size(std::size_t axis, Extent inputs, double scale, bool rounds) {
  const double exact = scale * static_cast<double>(inputs.current());
  // A scale is a float, and so is its product.
  const double outputs =
      rounds ? std::round(exact) : std::floor(static_cast<double>(static_cast<float>(exact)));
  require_sane_scale(axis, scale, outputs);
  // The usual scales, such as 2 and 0.25, have a formula, since their products are exact in float.
  for (int64_t denominator = 1; denominator <= 64 && !rounds; denominator *= 2) {
    const double steps = scale * static_cast<double>(denominator);
    if (steps != std::floor(steps)) continue;
    const Extent fine = inputs * static_cast<int64_t>(steps);
    if (fine <= 1 << 24) return fine / denominator;
  }
  // So has the float nearest to 1 / n, unless it is so low that a whole product may round down.
  const double divisor = std::round(1 / scale);
  const double error = scale * divisor - 1;
  if (!rounds && error > -0x1p-25 && error < 0x1p-24 && inputs <= 1 << 22)
    return inputs / static_cast<int64_t>(divisor);
  static_cast<void>(inputs.pinned());
  return static_cast<int64_t>(outputs);
}

/// Applies a resize's windows to a tensor of any type. Interpolated integers are rounded to the
/// nearest, and saturate.
inline Id resample(Emitter& emitter, Id x, const std::vector<AxisWindow>& windows, bool copies,
                   float outside) {
  const DataType type = emitter.type(x);
  const bool is_narrow = value_bytes(type) <= 2;
  if (is_float(type) || windows.empty() || (copies && !is_narrow))
    return apply_window(emitter, x, windows, WindowKind::sum, outside);
  const Id reals = cast_to(emitter, x, is_narrow ? DataType::float32 : DataType::float64);
  const Id y = apply_window(emitter, reals, windows, WindowKind::sum, outside);
  return cast_to(emitter, copies ? y : map(emitter, {Function::round}, y), type);
}

/// Resizes the axes `which`. Either `scales` or `sizes` has a value for each of them, and `region`
/// is empty or has two for each.
inline void resize_to(Site& site, const Interpolation& how, const Axes& which,
                      std::vector<double> scales, const Extents& sizes,
                      const std::vector<double>& region) {
  const Extents shape = site.shape(site.in(0));
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != which.size())
    fail({"either scales or sizes must be given, with ", which.size(), " values."});
  const std::string policy = site.text("keep_aspect_ratio_policy", "stretch");
  const bool keeps_aspect = !sizes.empty() && policy != "stretch";
  const bool takes_sizes = !sizes.empty() && !keeps_aspect;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto real = [&](Extent extent) {
      return static_cast<double>(keeps_aspect ? extent.pinned() : extent.current());
    };
    scales.push_back(real(sizes[i]) / real(shape[which[i]]));
  }
  if (keeps_aspect) {
    const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
    scales.assign(scales.size(), double{policy == "not_larger" ? *least : *most});
  }

  std::vector<AxisWindow> windows;
  for (std::size_t i = 0; i < which.size(); ++i) {
    const Extent inputs = shape[which[i]];
    if (inputs == 0 && (sizes.empty() || sizes[i] == 0)) continue;
    if (takes_sizes) {
      require_sane_scale(which[i], scales[i], static_cast<double>(sizes[i].current()));
      if (sizes[i] < 1 || sizes[i] >= 1 << 24 || inputs >= 1 << 24)
        Extents{sizes[i], inputs}.pinned();
    }
    const Extent outputs =
        takes_sizes ? sizes[i] : scaled_size(which[i], inputs, scales[i], keeps_aspect);
    ResizeAxis axis{0, 0, scales[i], sizes.empty()};
    if (how.coordinates == "tf_crop_and_resize") {
      if (region.size() != 2 * which.size()) fail({"roi must have ", 2 * which.size(), " values."});
      axis.start = region[i];
      axis.end = region[which.size() + i];
    }
    if ((takes_sizes ? outputs == inputs : axis.scale == 1) && axis.start == 0 && axis.end == 1)
      continue;
    windows.push_back(
        {which[i], outputs, [how, axis, takes_sizes](const TapSizes& now, AxisTaps& taps) {
           ResizeAxis sized = axis;
           sized.inputs = now.inputs;
           sized.outputs = now.outputs;
           if (takes_sizes)
             sized.scale = static_cast<double>(now.outputs) / static_cast<double>(now.inputs);
           how.add_taps(sized, taps);
         }});
  }
  site.give(resample(site, site.in(0), windows, how.mode == "nearest",
                     site.number("extrapolation_value", 0)));
}

inline void resize(Site& site) {
  const auto reals = [&](std::size_t index) {
    return site.has(index) && site.size(site.in(index)) > 0 ? site.known<double>(index)
                                                            : std::vector<double>{};
  };
  const Interpolation how{site.text("mode", "nearest"),
                          site.text("coordinate_transformation_mode", "half_pixel"),
                          site.text("nearest_mode", "round_prefer_floor"),
                          static_cast<double>(site.number("cubic_coeff_a", -0.75F)),
                          site.flag("exclude_outside"),
                          site.flag("antialias")};
  const std::size_t rank = site.rank(site.in(0));
  resize_to(site, how, Site::axes(site.node().attributes.get("axes", iota(rank)), rank), reals(2),
            site.has(3) ? site.extents(3) : Extents{},
            how.coordinates == "tf_crop_and_resize" ? reals(1) : std::vector<double>{});
}

/// The rule of Upsample, and of opset 10's Resize.
inline void upsample(Site& site) {
  const auto attribute = site.node().attributes.get("scales", std::vector<float>{});
  resize_to(
      site, {site.text("mode", "nearest") == "nearest" ? "nearest" : "linear", "asymmetric", ""},
      axes_from(0, site.rank(site.in(0))),
      site.has(1) ? site.known<double>(1) : std::vector<double>(attribute.begin(), attribute.end()),
      {}, {});
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices resize_modes{.texts = {"nearest", "linear", "cubic"}};
inline constexpr Choices upsample_modes{.texts = {"nearest", "linear", "bilinear"}};
inline constexpr Choices nearest_modes{
    .texts = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}};
inline constexpr Choices coordinate_modes{
    .texts = {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
              "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}};
inline constexpr Choices aspect_policies{.texts = {"stretch", "not_larger", "not_smaller"}};

inline constexpr Operator Resize{
    .name = "Resize",
    .rule = rules::resize,
    .inputs = 4,
    .attributes = {{"mode", &resize_modes},
                   {"nearest_mode", &nearest_modes},
                   {"coordinate_transformation_mode", &coordinate_modes},
                   {"keep_aspect_ratio_policy", &aspect_policies},
                   {"antialias", &zero_or_one},
                   {"axes"},
                   {"cubic_coeff_a"},
                   {"exclude_outside", &zero_or_one},
                   {"extrapolation_value"}},
    .note = "Interpolated integers are rounded to the nearest"};
inline constexpr Operator Upsample{.name = "Upsample",
                                   .rule = rules::upsample,
                                   .inputs = 2,
                                   .attributes = {{"mode", &upsample_modes}, {"scales"}}};

}  // namespace sennit::detail::operators
