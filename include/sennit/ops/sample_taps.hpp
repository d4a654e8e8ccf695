#pragma once

// Which pixels of an image make up its value at a point, and with what weights.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include <sennit/core/strided.hpp>
#include <sennit/ops/tap_rows.hpp>
#include <sennit/simd/target.hpp>

namespace sennit::detail {

struct SamplingRule {
  enum class Mode { nearest, linear, cubic };
  /// What lies outside the image.
  enum class Padding { zeros, border, reflection };
  enum class Coordinates {
    edges,    ///< -1 and 1 are the image's outer edges.
    corners,  ///< -1 and 1 are the centres of the first and the last pixel.
    pixels,   ///< The coordinates are indices.
  };

  Mode mode = Mode::linear;
  Padding padding = Padding::zeros;
  Coordinates coordinates = Coordinates::pixels;

  [[nodiscard]] int64_t taps_per_axis() const {
    return mode == Mode::nearest ? 1 : mode == Mode::linear ? 2 : 4;
  }
};

/// Lists the taps of points in an image [pixels..., channels]. A point's coordinates go from the
/// last spatial axis to the first.
template <class Real>
class SampleTaps {
 public:
  static constexpr std::size_t most_axes = 3;
  static constexpr int64_t most_taps = 64;

  SampleTaps() = default;
  SampleTaps(const SamplingRule& rule, std::span<const int64_t> pixels, int64_t channels)
      : rule_(rule), rank_(pixels.size()) {
    int64_t step = channels;
    for (std::size_t i = 0; i < rank_; step *= axes_[i++].extent) {
      const int64_t extent = pixels[rank_ - 1 - i];
      const bool to_edges = rule.coordinates == SamplingRule::Coordinates::edges;
      axes_[i] = {extent, step, static_cast<Real>(to_edges ? extent : extent - 1) / 2,
                  static_cast<Real>(to_edges ? 0.5 : 0)};
    }
  }

  [[nodiscard]] int64_t rank() const { return static_cast<int64_t>(rank_); }

  /// Adds the taps of a point's value. A coordinate that is NaN gives NaN.
  SENNIT_INLINE void add(const Real* point, TapList<Real>& taps) const {
    if (rank_ == 2 && rule_.mode == SamplingRule::Mode::linear && add_bilinear(point, taps)) return;
    add_derivative(point, most_axes, taps);
  }

  /// Adds the taps of the value's derivative by coordinate `by`, or of the value itself if there is
  /// no such coordinate.
  void add_derivative(const Real* point, std::size_t by, TapList<Real>& taps) const {
    int64_t* offsets = taps.offsets + taps.count;
    Real* weights = taps.weights + taps.count;
    offsets[0] = 0;
    weights[0] = 1;
    int64_t count = 1;
    for (std::size_t i = 0; i < rank_; ++i) {
      std::array<int64_t, 4> own_offsets{};
      std::array<Real, 4> own_weights{};
      TapList<Real> own{own_offsets.data(), own_weights.data()};
      add_along(axes_[i], point[i], i == by, own);
      for (int64_t tap = own.count; tap-- > 0;) {
        for (int64_t j = 0; j < count; ++j) {
          offsets[tap * count + j] = offsets[j] + own.offsets[tap];
          weights[tap * count + j] = weights[j] * own.weights[tap];
        }
      }
      count *= own.count;
    }
    taps.count += count;
  }

 private:
  static constexpr Real far = 0x1p50;  ///< An index that still converts to an integer.

  /// A coordinate g from -1 to 1 lies at the index (g + 1) scale - shift.
  struct Axis {
    int64_t extent;
    int64_t step;
    Real scale;
    Real shift;
  };

  [[nodiscard]] bool takes_indices() const {
    return rule_.coordinates == SamplingRule::Coordinates::pixels;
  }

  [[nodiscard]] Real index_of(const Axis& axis, Real coordinate) const {
    return takes_indices() ? coordinate : (coordinate + 1) * axis.scale - axis.shift;
  }

  /// The two pixels between which an index lies. The offset of a zero outside the image is
  /// negative.
  struct Neighbours {
    int64_t low;
    int64_t high;
    Real part;  ///< The weight of `high`.
  };

  static int64_t floor_of(Real x) {
    const auto whole = static_cast<int64_t>(x);
    return static_cast<Real>(whole) > x ? whole - 1 : whole;
  }

  [[nodiscard]] SENNIT_INLINE Neighbours neighbours_of(const Axis& axis, Real x) const {
    const int64_t low = floor_of(x);
    return {offset_of(axis, low), offset_of(axis, low + 1), x - static_cast<Real>(low)};
  }

  /// Adds the taps of the usual point, which is bilinear. Returns false if it is far away or NaN.
  SENNIT_INLINE bool add_bilinear(const Real* point, TapList<Real>& taps) const {
    const Real x = index_of(axes_[0], point[0]);
    const Real y = index_of(axes_[1], point[1]);
    const bool is_near = std::abs(x) + std::abs(y) < far;
    if (!is_near) return false;
    const Neighbours across = neighbours_of(axes_[0], x);
    const Neighbours down = neighbours_of(axes_[1], y);
    TapList<Real> own = taps;  // a copy, which the stores cannot alias
    const auto add_tap = [&](int64_t row, int64_t column, Real weight) {
      if (row >= 0 && column >= 0) own.add(row + column, weight);
    };
    add_tap(down.low, across.low, (1 - down.part) * (1 - across.part));
    add_tap(down.low, across.high, (1 - down.part) * across.part);
    add_tap(down.high, across.low, down.part * (1 - across.part));
    add_tap(down.high, across.high, down.part * across.part);
    taps.count = own.count;
    return true;
  }

  /// Returns the offset of any index along an axis, or a negative number for a zero.
  [[nodiscard]] SENNIT_INLINE int64_t offset_of(const Axis& axis, int64_t index) const {
    return (index >= 0 && index < axis.extent ? index : padded(axis, index)) * axis.step;
  }

  /// Returns the distance after which an axis's reflections repeat.
  [[nodiscard]] int64_t period_of(const Axis& axis) const {
    return axis.shift != 0 ? 2 * axis.extent : std::max<int64_t>(2 * axis.extent - 2, 1);
  }

  /// Returns the pixel that stands for an index outside the axis, or -1 for a zero.
  [[nodiscard]] int64_t padded(const Axis& axis, int64_t index) const {
    if (rule_.padding == SamplingRule::Padding::zeros) return -1;
    if (rule_.padding == SamplingRule::Padding::border) return index < 0 ? 0 : axis.extent - 1;
    const int64_t period = period_of(axis);
    const int64_t phase = (index % period + period) % period;
    return phase < axis.extent ? phase : period - phase - (axis.shift != 0 ? 1 : 0);
  }

  /// Returns the weight of a pixel that lies `distance` away, or its derivative by that distance.
  /// `is_near` is true for the point's two neighbours. The cubic is Keys's, with a = -0.75.
  [[nodiscard]] Real weight_at(Real distance, bool is_near, bool derivative) const {
    if (rule_.mode == SamplingRule::Mode::nearest) return derivative ? 0 : 1;
    if (rule_.mode == SamplingRule::Mode::linear) return derivative ? -1 : 1 - distance;
    constexpr Real a = -0.75;
    const Real d = distance;
    if (is_near)
      return derivative ? (3 * (a + 2) * d - 2 * (a + 3)) * d : ((a + 2) * d - (a + 3)) * d * d + 1;
    return derivative ? a * ((3 * d - 10) * d + 8) : a * (((d - 5) * d + 8) * d - 4);
  }

  void add_along(const Axis& axis, Real coordinate, bool derivative, TapList<Real>& taps) const {
    Real x = index_of(axis, coordinate);
    if (std::abs(x) > far) {
      x = rule_.padding == SamplingRule::Padding::reflection
              ? std::fmod(x, static_cast<Real>(period_of(axis)))
              : std::clamp(x, -far, far);
    }
    if (std::isnan(x)) return taps.add(0, x);
    int64_t whole = floor_of(x);
    const Real part = x - static_cast<Real>(whole);
    const int64_t count = rule_.taps_per_axis();
    // The nearest pixel is the even one in a tie.
    if (count == 1 && (2 * part > 1 || (2 * part == 1 && whole % 2 != 0))) ++whole;
    const Real slope = takes_indices() ? 1 : axis.scale;
    for (int64_t tap = -((count - 1) / 2); tap <= count / 2; ++tap) {
      const int64_t offset = offset_of(axis, whole + tap);
      if (offset < 0) continue;
      const Real weight =
          weight_at(std::abs(part - static_cast<Real>(tap)), tap == 0 || tap == 1, derivative);
      taps.add(offset, !derivative ? weight : weight * (tap > 0 ? -slope : slope));
    }
  }

  SamplingRule rule_;
  std::size_t rank_ = 0;
  std::array<Axis, most_axes> axes_{};
};

}  // namespace sennit::detail
