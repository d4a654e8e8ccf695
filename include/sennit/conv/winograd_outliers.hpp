#pragma once

// Keeps an outlier out of the outputs whose windows do not hold it.
//
// Winograd mixes all inputs of a tile and relies on their cancelling again. A NaN or an infinity
// never cancels, and a no-data value such as -9999 leaves its rounding error behind. So each tile's
// inputs are screened, and the rare tile with an outlier is computed by MEC instead.
//
// The measure is *energy*: the sum of each input's square times the mean square of its channel's
// weights. A window's energy estimates the square of its outputs, and the largest energy of a pixel
// bounds the square of the tile's error. A tile has an outlier if that pixel's is too far above the
// quietest window's. The verdict depends on the tile's own inputs alone, and so not on the team.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/mec_window.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// Finds the tiles that have an outlier, and computes them by MEC. Its part of the packed weights
/// is `outlier_guard`: MEC's weights, each group's importances, and the bias's energy.
class OutlierGuard {
 public:
  OutlierGuard(const ConvKernels& kernels, const ConvGeometry& geometry,
               const WinogradScheme& scheme)
      : kernels_(kernels),
        geometry_(geometry),
        y_(scheme.y),
        x_(scheme.x),
        layout_(kernels.gemm,
                {.groups = geometry.groups,
                 .depth = geometry.y.taps * geometry.x.taps * geometry.group_channels,
                 .columns = geometry.group_filters},
                WinogradScheme::usual_strip_columns),
        probe_width_(
            std::clamp<int64_t>(16 / geometry.group_channels, 1, (geometry.x.taps + 1) / 2)),
        largest_ratio_(kernels.gemm.per_word == 1 ? largest_ratio(scheme) : ordinary_ratio) {}

  [[nodiscard]] int64_t floats() const {
    // A vector's worth more, which the transform may read past the last importance.
    return importance_offset(geometry_.groups) + kernels_.gemm.lanes + 1;
  }

  void pack(const float* weights, std::span<const float> bias, PackedWeights& packed) const {
    float* mine = packed.outlier_guard.data();
    layout_.pack(weights, geometry_.filters(), 1, mine);
    const int64_t channels = geometry_.group_channels;
    for (int64_t group = 0; group < geometry_.groups; ++group) {
      float* importance = mine + importance_offset(group);
      for (int64_t channel = 0; channel < channels; ++channel)
        importance[channel] = mean_square(weights, group, channel);
      for (int64_t tap = 1; tap < geometry_.x.taps; ++tap)
        std::copy_n(importance, channels, importance + tap * channels);
    }
    packed.outlier_guard.back() = typical_square(bias);
  }

  [[nodiscard]] const float* importance(const PackedWeights& packed, int64_t group) const {
    return packed.outlier_guard.data() + importance_offset(group);
  }

  /// `energy` is that of all the tile's inputs, which the transform measures as it reads them. No
  /// pixel has more, so it clears nearly all tiles: against the bias, which is a part of the
  /// outputs' scale too, or else against a few pixels that stand for the windows.
  [[nodiscard]] bool has_outlier(const PackedWeights& packed, const View<const float, 4>& input,
                                 int64_t group, const WinogradTile& tile, float energy) const {
    const auto is_ordinary = [&](float pixel, float window) {
      return pixel <= largest_ratio_ * (window + packed.outlier_guard.back());
    };
    if (!is_finite(energy)) return true;
    // With no energy a tile may be all padding, and so has not shown that the weights are finite.
    if (energy > 0 && is_ordinary(energy, 0)) return false;

    const Footprint rows = footprint(y_, tile.y, input.strides()[1]);
    const Footprint columns = footprint(x_, tile.x, input.strides()[2]);
    if (rows.live.size() == 0 || columns.live.size() == 0) return true;
    const int64_t channels = geometry_.group_channels;
    const float* pixels =
        &input(tile.image, rows.first_input, columns.first_input, group * channels);
    const int64_t width = columns.step == channels ? probe_width_ : 1;
    Probes probes;  // NOLINT(*-member-init): only the offsets that are written are read
    if (rows.place_probes(1, probes.y) && columns.place_probes(width, probes.x)) {
      probes.pixels = pixels;
      probes.length = width * channels;
      probes.importance = importance(packed, group);
      const float per_window =
          static_cast<float>(rows.taps * columns.taps) / static_cast<float>(width);
      if (is_ordinary(energy, per_window * kernels_.winograd.least_energy(probes))) return false;
    }
    const auto energies = [&](const CellAxis& y, const CellAxis& x) {
      return kernels_.winograd.cell_energies({pixels, y, x, channels, importance(packed, group)});
    };
    return !is_ordinary(energies(rows.pixels(), columns.pixels()).most,
                        energies(rows.windows(), columns.windows()).least);
  }

  /// Computes one strip of filters for one tile.
  void convolve(const PackedWeights& packed, const LayerOperands<4>& operands, int64_t strip,
                const WinogradTile& tile) const {
    for_each_stretch(y_, tile.y, [&](Range rows, Range y_taps) {
      for_each_stretch(x_, tile.x, [&](Range columns, Range x_taps) {
        const bool reads = y_taps.size() > 0 && x_taps.size() > 0;
        RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
        std::size_t i = 0;
        for (int64_t y = rows.begin; y < rows.end; y += y_.output_step()) {
          for (int64_t x = columns.begin; x < columns.end; x += x_.output_step(), ++i) {
            offsets.input[i] = reads ? pixel_offset(operands.input, tile.image,
                                                    geometry_.y.input_at(y, y_taps.begin),
                                                    geometry_.x.input_at(x, x_taps.begin))
                                     : 0;
            offsets.output[i] = pixel_offset(operands.output, tile.image, y, x);
            if (operands.residual)
              offsets.residual[i] = pixel_offset(*operands.residual, tile.image, y, x);
          }
        }
        multiply_strips(kernels_.gemm, layout_, packed.outlier_guard.data(), packed.bias.data(),
                        {strip, strip + 1}, window_runs(geometry_, y_taps, x_taps, operands.input),
                        offsets.product(static_cast<int64_t>(i), operands),
                        geometry_.group_channels);
      });
    });
  }

 private:
  /// On photographs, no pixel in ResNet's or SqueezeNet's hidden layers has 8 times the energy of a
  /// window of its tile. A lower limit would send ordinary tiles to MEC.
  static constexpr float ordinary_ratio = 16;

  /// The inputs that a tile reads along one axis. Positions count them, a dilation apart, from the
  /// first tap of the tile's first output.
  struct Footprint {
    Range live;           ///< The positions that are not padding.
    int64_t first_input;  ///< Where `live.begin` lies in the input.
    int64_t step;         ///< From one position to the next, in memory.
    int64_t outputs;
    int64_t taps;
    int64_t pitch;  ///< From one output's window to the next.

    /// Places runs of `width` pixels so that each window holds one: then a window without an
    /// outlier has a probe without one. It gives false where padding leaves a window too few
    /// pixels.
    bool place_probes(int64_t width, Probes::Axis& probes) const {
      const int64_t last_window = (outputs - 1) * pitch;
      if (taps - live.begin < width || live.end - last_window < width) return false;
      probes.count = 0;
      const int64_t apart = windows_apart(width);
      for (int64_t window = 0; window <= last_window; window += apart) {
        const int64_t position = std::min(window + taps, live.end) - width;
        probes.offsets[to_size(probes.count++)] = (position - live.begin) * step;
      }
      return true;
    }

    /// From the first window that holds a probe to the first that does not.
    [[nodiscard]] int64_t windows_apart(int64_t width) const {
      return pitch == 1 ? taps - width + 1 : round_up(taps - width + 1, pitch);
    }

    [[nodiscard]] CellAxis pixels() const { return {live.size(), live.size(), 0, 1, 1, step}; }
    [[nodiscard]] CellAxis windows() const {
      return {live.size(), outputs, -live.begin, pitch, taps, step};
    }
  };

  static Footprint footprint(const WinogradAxis& axis, int64_t first_output, int64_t stride) {
    const ConvAxis& conv = axis.conv();
    const int64_t first = conv.input_at(first_output, 0);
    const int64_t outputs = axis.outputs_from(first_output);
    const Range live = outputs > 0 ? conv.inside(first, conv.dilation, axis.tile_reach()) : Range{};
    return {live,
            first + live.begin * conv.dilation,
            conv.dilation * stride,
            outputs,
            conv.taps,
            axis.tap_step()};
  }

  /// Calls `visit(outputs, taps)` for each range of a tile's outputs that share their live taps.
  template <class Visit>
  static void for_each_stretch(const WinogradAxis& axis, int64_t first, const Visit& visit) {
    const int64_t end = first + axis.outputs_from(first) * axis.output_step();
    for (int64_t next = first; first < end; first = next) {
      const Range taps = axis.conv().live_taps(first);
      while (next < end && axis.conv().live_taps(next) == taps) next += axis.output_step();
      visit(Range{first, next}, taps);
    }
  }

  /// The ratio of a pixel's energy to a window's above which the pixel is an outlier.
  static float largest_ratio(const WinogradScheme& scheme) {
    // A pixel's rounding errors add up like a random walk down a block of the depth, and the worst
    // of a few hundred filters was measured at 1.5 times that. At this ratio that error is 1e-4 of
    // the window's typical output, and at 16 times the ratio it is 1e-4 of the largest output.
    const double gain = error_gain(scheme.y.points()) * error_gain(scheme.x.points());
    const double allowed = 1e-4 / (1.5 * 0x1p-24 * gain);
    const auto depth = static_cast<double>(std::clamp<int64_t>(scheme.depth(), 8, max_block_words));
    const auto ratio = static_cast<float>(allowed * allowed / depth);
    // Large tiles take the second bound, as far as the probes need it to clear ordinary data.
    return std::max(ratio, std::clamp(16 * ratio, ordinary_ratio, 4 * ordinary_ratio));
  }

  /// The mean square of the weights that meet one channel.
  [[nodiscard]] float mean_square(const float* weights, int64_t group, int64_t channel) const {
    const int64_t taps = geometry_.y.taps * geometry_.x.taps;
    const int64_t filters = geometry_.group_filters;
    std::array<float, 8> sums{};
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* row = weights + group * filters +
                         (tap * geometry_.group_channels + channel) * geometry_.filters();
      int64_t i = 0;
      for (; i + std::ssize(sums) <= filters; i += std::ssize(sums)) {
        for (std::size_t j = 0; j < sums.size(); ++j) sums[j] += (row + i)[j] * (row + i)[j];
      }
      for (; i < filters; ++i) sums[0] += row[i] * row[i];
    }
    float total = 0;
    for (const float sum : sums) total += sum;
    return total / static_cast<float>(taps * filters);
  }

  /// The median of the squares, rounded down to a power of two. A few huge values do not move it.
  static float typical_square(std::span<const float> values) {
    std::array<int64_t, 256> by_exponent{};
    for (const float value : values)
      ++by_exponent[std::bit_cast<std::uint32_t>(value * value) >> 23U & 0xffU];
    std::uint32_t exponent = 0;
    for (int64_t below = by_exponent[0]; 2 * below < std::ssize(values);)
      below += by_exponent[++exponent];
    return std::bit_cast<float>(exponent << 23U);
  }

  /// A group's importances repeat for each tap across, so that neighbouring pixels are one run.
  [[nodiscard]] int64_t importance_offset(int64_t group) const {
    return layout_.floats() + group * geometry_.x.taps * geometry_.group_channels;
  }

  const ConvKernels& kernels_;
  ConvGeometry geometry_;
  WinogradAxis y_;
  WinogradAxis x_;
  PackedLayout layout_;  ///< Of MEC's weights. It has the same strips as Winograd's.
  int64_t probe_width_;  ///< In pixels. One of a few channels would be too often near zero.
  float largest_ratio_;
};

}  // namespace sennit::detail
