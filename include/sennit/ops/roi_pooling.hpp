#pragma once

// ONNX's `RoiAlign` and `MaxRoiPool`, which pool each region of interest to a fixed size.

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include <sennit/ops/map.hpp>
#include <sennit/ops/real_kernel.hpp>
#include <sennit/ops/roi_bins.hpp>
#include <sennit/ops/scratch_tiles.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail {

struct RegionRule {
  enum class Mode {
    mean_of_samples,
    /// The largest term of any sample's interpolation, which is what ONNX means by "max".
    largest_term,
    largest_pixel,
  };

  Mode mode = Mode::mean_of_samples;
  float scale = 1;          ///< The pixels for each unit of a box's coordinates.
  int64_t ratio = 0;        ///< The samples along each axis of a bin; see `BinSamples`.
  bool half_pixel = false;  ///< True if a pixel's centre lies half a unit past its index.
};

/// A tile is one row of one region's bins.
template <class Real>
class RegionKernel {
 public:
  RegionKernel() = default;
  RegionKernel(const OpKernels& kernels, const RegionRule& rule, const StepShapes& shapes)
      : kernels_(&kernels),
        rule_(rule),
        images_(shapes.inputs[0].shape),
        outputs_(shapes.outputs[0].shape),
        channels_(images_[3]) {}

  [[nodiscard]] Workspace workspace() const {
    return {0, (images_[1] + images_[2]) * TapList<Real>::bytes_per_tap};
  }

  void run(Context& context, const Operands& operands) const {
    for (int64_t region = 0; region < outputs_[0]; ++region) check(operands, region);
    run_tiles_with_scratch(
        context, outputs_[0] * outputs_[1], 16 * size_of(outputs_), workspace(),
        [&, this](int64_t tile, std::byte* scratch) { run_row(operands, tile, scratch); });
  }

 private:
  [[nodiscard]] Real scaled_coordinate(const Operands& operands, int64_t region,
                                       int64_t index) const {
    return operands.at<Real>(1)[4 * region + index] * static_cast<Real>(rule_.scale);
  }

  void check(const Operands& operands, int64_t region) const {
    const int64_t image = operands.at<int64_t>(2)[region];
    if (image < 0 || image >= images_[0])
      fail({"region ", region, " has the batch index ", image, ", but must have one from 0 to ",
            images_[0] - 1, "."});
    for (int64_t i = 0; i < 4; ++i) {
      const Real pixel = scaled_coordinate(operands, region, i);
      if (std::abs(pixel) <= Real{0x1p40}) continue;
      fail({"region ", region, " has a corner at pixel ", std::to_string(pixel),
            ", but must lie within 2^40 pixels of the image."});
    }
  }

  /// Returns a region along `axis` of the images: 1 for the height, and 2 for the width.
  [[nodiscard]] RegionAxis<Real> along(std::size_t axis, const Operands& operands,
                                       int64_t region) const {
    const int64_t first = axis == 1 ? 1 : 0;
    const Real shift = rule_.half_pixel ? Real{0.5} : 0;
    Real start = scaled_coordinate(operands, region, first) - shift;
    Real end = scaled_coordinate(operands, region, first + 2) - shift;
    if (rule_.mode == RegionRule::Mode::largest_pixel) {
      start = std::round(start);
      end = std::round(end) + 1;
    }
    const Real size = rule_.half_pixel ? end - start : std::max<Real>(end - start, 1);
    return {start, size / static_cast<Real>(outputs_[axis]), images_[axis],
            axis == 1 ? images_[2] * channels_ : channels_};
  }

  void list_taps(const RegionAxis<Real>& axis, int64_t bin, TapList<Real>& taps) const {
    if (rule_.mode == RegionRule::Mode::largest_pixel) return list_covered_pixels(axis, bin, taps);
    BinSamples<Real>{axis, bin, rule_.ratio}.list_mean(taps);
  }

  void run_row(const Operands& operands, int64_t line, std::byte* scratch) const {
    const int64_t region = line / outputs_[1];
    const int64_t row = line % outputs_[1];
    const RegionAxis<Real> down = along(1, operands, region);
    const RegionAxis<Real> across = along(2, operands, region);
    const Real* image =
        operands.at<Real>(0) + operands.at<int64_t>(2)[region] * images_[1] * down.step;
    Real* output = operands.at<Real>(3) + line * outputs_[2] * channels_;
    if (rule_.mode == RegionRule::Mode::largest_term) {
      for (int64_t bin = 0; bin < outputs_[2]; ++bin, output += channels_)
        find_largest_terms(image, {down, row, rule_.ratio}, {across, bin, rule_.ratio}, output);
      return;
    }
    auto vertical = TapList<Real>::in(scratch, images_[1]);
    auto horizontal =
        TapList<Real>::in(scratch + images_[1] * TapList<Real>::bytes_per_tap, images_[2]);
    list_taps(down, row, vertical);
    for (int64_t bin = 0; bin < outputs_[2]; ++bin, output += channels_) {
      list_taps(across, bin, horizontal);
      const TapStretch all = output_with_taps(0, 0, horizontal.count);
      combine_taps(
          *kernels_,
          rule_.mode == RegionRule::Mode::largest_pixel ? WindowKind::max : WindowKind::sum,
          TapRow<Real>{image, output, channels_, horizontal, {&all, 1}, &vertical});
    }
  }

  void find_largest_terms(const Real* image, const BinSamples<Real>& down,
                          const BinSamples<Real>& across, Real* output) const {
    const Range rows = down.candidates();
    const Range columns = across.candidates();
    bool has_zero = rows.size() < down.count() || columns.size() < across.count() ||
                    rows.size() == 0 || columns.size() == 0;
    std::fill_n(output, channels_, -std::numeric_limits<Real>::infinity());
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const auto y = down.at(i);
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        const auto x = across.at(j);
        has_zero = has_zero || !y || !x;
        for (std::size_t corner = 0; corner < 4 && y && x; ++corner) {
          const Real* pixel = image + y->offsets[corner / 2] + x->offsets[corner % 2];
          const Real weight = y->weights[corner / 2] * x->weights[corner % 2];
          for (int64_t c = 0; c < channels_; ++c)
            output[c] = std::max(output[c], weight * pixel[c]);
        }
      }
    }
    for (int64_t c = 0; c < channels_ && has_zero; ++c) output[c] = std::max<Real>(output[c], 0);
  }

  const OpKernels* kernels_ = nullptr;
  RegionRule rule_;
  Dims images_;
  Dims outputs_;
  int64_t channels_ = 0;
};

/// Takes NHWC images, boxes [regions, 4] as x1, y1, x2, y2, and the index of each box's image. It
/// gives [regions, height, width, channels].
struct RegionPooling final : Primitive {
  static constexpr std::string_view kind = "region pooling";
  RegionRule rule;

  explicit RegionPooling(const RegionRule& how) : Primitive(kind), rule(how) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return real_operation<RegionKernel>(site, rule);
  }
};

namespace rules {

inline void pool_regions(Site& site, Id boxes, Id images, const Shape& bins,
                         const RegionRule& rule) {
  site.require_rank(0, 4, 4);
  const Id x = site.real_input(0);
  site.require_same_type(x, boxes);
  const SlotType result{site.type(x), {site.extent(boxes, 0), bins[0], bins[1], site.extent(x, 1)}};
  if (result.size() == 0) return site.give(channels_first(site, site.filled(0, result)));
  if (site.size(x) == 0)
    fail({"the input has shape ", site.shape(x), ", but must have pixels to pool."});
  const auto samples = static_cast<double>(std::max<int64_t>(rule.ratio, 2));
  const Id y = site.emit(RegionPooling{rule},
                         {channels_last(site, x), boxes, cast_to(site, images, DataType::int64)},
                         result, {{8 * samples * samples, result.size()}});
  site.give(channels_first(site, y));
}

inline void roi_align(Site& site) {
  site.require_rank(2, 1, 1);
  const Id boxes = site.real_input(1, {site.size(site.index_input(2)), 4});
  const auto count = [&](const char* name, int64_t least) {
    return Site::require_count(name, site.integer(name, least), least);
  };
  pool_regions(site, boxes, site.in(2), {count("output_height", 1), count("output_width", 1)},
               {site.text("mode", "avg") == "avg" ? RegionRule::Mode::mean_of_samples
                                                  : RegionRule::Mode::largest_term,
                site.number("spatial_scale", 1), count("sampling_ratio", 0),
                site.text("coordinate_transformation_mode", "half_pixel") == "half_pixel"});
}

inline void max_roi_pool(Site& site) {
  site.require_rank(1, 2, 2);
  const Id regions = site.real_input(1, {site.extent(site.in(1), 0), 5});
  if (!site.given("pooled_shape")) fail({"pooled_shape is missing."});
  pool_regions(site, site.slice(regions, 1, 1, 4), site.slice(regions, 1, 0, 1),
               site.counts("pooled_shape", 2, 1, 1),
               {RegionRule::Mode::largest_pixel, site.number("spatial_scale", 1)});
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices region_modes{.texts = {"avg", "max"}};
inline constexpr Choices region_coordinates{.texts = {"half_pixel", "output_half_pixel"}};

inline constexpr Operator RoiAlign{
    .name = "RoiAlign",
    .rule = rules::roi_align,
    .inputs = 3,
    .attributes = {{"mode", &region_modes},
                   {"coordinate_transformation_mode", &region_coordinates},
                   {"output_height"},
                   {"output_width"},
                   {"sampling_ratio"},
                   {"spatial_scale"}}};
inline constexpr Operator MaxRoiPool{.name = "MaxRoiPool",
                                     .rule = rules::max_roi_pool,
                                     .inputs = 2,
                                     .attributes = {{"pooled_shape"}, {"spatial_scale"}}};

}  // namespace sennit::detail::operators
