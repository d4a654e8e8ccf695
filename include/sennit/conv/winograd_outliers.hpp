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
        largest_ratio_(kernels.gemm.per_word == 1 ? largest_ratio(scheme) : ordinary_ratio) {}

  [[nodiscard]] int64_t floats() const { return importance_offset(geometry_.groups) + 1; }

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

  [[nodiscard]] bool has_outlier(const PackedWeights& packed, const View<const float, 4>& input,
                                 int64_t group, const WinogradTile& tile) const {
    const Footprint rows = footprint(y_, tile.y);
    const Footprint columns = footprint(x_, tile.x);
    if (rows.live.size() == 0 || columns.live.size() == 0) return true;  // only padding
    const float* pixels =
        &input(tile.image, rows.first_input, columns.first_input, group * geometry_.group_channels);
    const auto energies = [&](CellAxis y, CellAxis x) {
      y.step = geometry_.y.dilation * input.strides()[1];
      x.step = geometry_.x.dilation * input.strides()[2];
      return kernels_.winograd.cell_energies(
          {pixels, y, x, geometry_.group_channels,
           packed.outlier_guard.data() + importance_offset(group)});
    };
    // The bias is a part of the outputs' scale too, which spares most tiles beside a black border.
    const auto is_ordinary = [&](float pixel, float window) {
      return pixel <= largest_ratio_ * (window + packed.outlier_guard.back());
    };

    // Each pixel lies in a cell and each window holds one, so one pass clears nearly all tiles.
    const EnergyRange cells = energies(rows.cells(), columns.cells());
    if (!is_finite(cells.most)) return true;
    if (rows.windows_hold_cells() && columns.windows_hold_cells() &&
        is_ordinary(cells.most, cells.least))
      return false;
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
    int64_t outputs;
    int64_t taps;
    int64_t pitch;  ///< From one output's window to the next.

    /// The largest size at which any `taps` neighbours hold a whole cell.
    [[nodiscard]] int64_t cell_size() const { return (taps + 1) / 2; }

    /// False where padding leaves the first or the last window less than a cell.
    [[nodiscard]] bool windows_hold_cells() const {
      return taps - live.begin >= cell_size() && live.end - (outputs - 1) * pitch >= cell_size();
    }

    [[nodiscard]] CellAxis cells() const {
      // 32 bits, since older CPUs take longer over a wide division than over a small tile.
      const auto count = static_cast<std::uint32_t>(live.size() + cell_size() - 1) /
                         static_cast<std::uint32_t>(cell_size());
      return {live.size(), count, 0, cell_size(), cell_size()};
    }
    [[nodiscard]] CellAxis pixels() const { return {live.size(), live.size(), 0, 1, 1}; }
    [[nodiscard]] CellAxis windows() const {
      return {live.size(), outputs, -live.begin, pitch, taps};
    }
  };

  static Footprint footprint(const WinogradAxis& axis, int64_t first_output) {
    const ConvAxis& conv = axis.conv();
    const int64_t first = conv.input_at(first_output, 0);
    const int64_t outputs = axis.outputs_from(first_output);
    const Range live = outputs > 0 ? conv.inside(first, conv.dilation, axis.tile_reach()) : Range{};
    return {live, first + live.begin * conv.dilation, outputs, conv.taps, axis.tap_step()};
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

  /// The ratio of a pixel's energy to a window's at which the pixel's rounding errors reach 1e-4 of
  /// the window's outputs. They add up like a random walk down a block of the depth; the worst of a
  /// few hundred filters was measured at 1.5 times that.
  static float largest_ratio(const WinogradScheme& scheme) {
    const double allowed =
        1e-4 / (1.5 * 0x1p-24 * error_gain(scheme.y.points()) * error_gain(scheme.x.points()));
    const auto depth = static_cast<double>(std::clamp<int64_t>(scheme.depth(), 8, max_block_words));
    return std::max(static_cast<float>(allowed * allowed / depth), ordinary_ratio);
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
  float largest_ratio_;
};

}  // namespace sennit::detail
