#pragma once

// The pixels along one axis of a bin. A region of interest is cut into bins, one for each output.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>

#include <sennit/ops/tap_rows.hpp>

namespace sennit::detail {

/// A region along one axis of an image.
template <class Real>
struct RegionAxis {
  Real start;      ///< In pixels.
  Real bin_size;   ///< In pixels. It is negative if the region ends before it starts.
  int64_t extent;  ///< The image's pixels.
  int64_t step;    ///< The distance in memory from one pixel to the next.
};

/// Lists the whole pixels that a bin covers, as `MaxRoiPool` takes them.
template <class Real>
void list_covered_pixels(const RegionAxis<Real>& axis, int64_t bin, TapList<Real>& taps) {
  const auto inside = [&](Real offset) {
    return std::clamp<int64_t>(static_cast<int64_t>(axis.start) + static_cast<int64_t>(offset), 0,
                               axis.extent);
  };
  const int64_t end = inside(std::ceil(static_cast<Real>(bin + 1) * axis.bin_size));
  taps.count = 0;
  for (int64_t pixel = inside(std::floor(static_cast<Real>(bin) * axis.bin_size)); pixel < end;
       ++pixel)
    taps.add(pixel * axis.step, 1);
}

/// The evenly spaced samples in one bin, as `RoiAlign` takes them.
template <class Real>
class BinSamples {
 public:
  /// The two pixels between which a sample lies.
  struct Pair {
    std::array<int64_t, 2> offsets;
    std::array<Real, 2> weights;
  };

  /// If `ratio` is 0, there is about one sample for each pixel.
  BinSamples(const RegionAxis<Real>& axis, int64_t bin, int64_t ratio)
      : axis_(axis),
        first_(axis.start + static_cast<Real>(bin) * axis.bin_size),
        count_(ratio > 0 ? ratio
                         : std::max<int64_t>(static_cast<int64_t>(std::ceil(axis.bin_size)), 0)) {}

  [[nodiscard]] int64_t count() const { return count_; }

  /// Returns a range that has all samples inside the image, and few others. So a region far larger
  /// than the image takes no longer than the image does.
  [[nodiscard]] Range candidates() const {
    const auto all = static_cast<double>(count_);
    if (count_ <= 8 || axis_.bin_size <= 0) return {0, count_};
    const auto sample_at = [&](double pixel, double margin) {
      const double place =
          (pixel - static_cast<double>(first_)) / static_cast<double>(axis_.bin_size);
      return static_cast<int64_t>(std::clamp(place * all + margin, 0.0, all));
    };
    return {sample_at(-2, -2), sample_at(static_cast<double>(axis_.extent + 1), 2)};
  }

  /// Returns a sample's pixels, unless it lies outside the image, where it counts as zero.
  [[nodiscard]] std::optional<Pair> at(int64_t index) const {
    const Real x = first_ + (static_cast<Real>(index) + Real{0.5}) * axis_.bin_size /
                                static_cast<Real>(count_);
    if (x < -1 || x > static_cast<Real>(axis_.extent)) return std::nullopt;
    const int64_t low = std::clamp<int64_t>(static_cast<int64_t>(x), 0, axis_.extent - 1);
    const int64_t high = std::min(low + 1, axis_.extent - 1);
    const Real part = x > 0 && high > low ? x - static_cast<Real>(low) : 0;
    return Pair{{low * axis_.step, high * axis_.step}, {1 - part, part}};
  }

  /// Lists the taps of the samples' mean, with each pixel at most once.
  void list_mean(TapList<Real>& taps) const {
    taps.count = 0;
    const Range range = candidates();
    const Real each = 1 / static_cast<Real>(std::max<int64_t>(count_, 1));
    // The samples are taken in rising order, so only the last two taps can be met again.
    for (int64_t i = range.begin; i < range.end; ++i) {
      const std::optional<Pair> pair = at(axis_.bin_size < 0 ? count_ - 1 - i : i);
      if (!pair) continue;
      for (std::size_t side = 0; side < 2; ++side) {
        const int64_t offset = pair->offsets[side];
        if (taps.count == 0 || offset > taps.offsets[taps.count - 1]) taps.add(offset, 0);
        const int64_t last = taps.count - 1;
        taps.weights[taps.offsets[last] == offset ? last : last - 1] += pair->weights[side] * each;
      }
    }
  }

 private:
  RegionAxis<Real> axis_;
  Real first_;
  int64_t count_;
};

}  // namespace sennit::detail
