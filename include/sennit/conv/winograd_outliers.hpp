#pragma once

// Keeps an outlier out of the outputs whose windows do not hold it.
//
// Winograd mixes all inputs of a tile and relies on their cancelling again. A NaN or an infinity
// never cancels, and a no-data value such as -9999 leaves its rounding error behind. So each tile's
// inputs are screened, and the rare tile with an outlier is computed by MEC instead.
//
// The largest energy of a pixel (see output_scale.hpp) bounds the square of a tile's error. A tile
// has an outlier if that is too far above the energy of its quietest window. The verdict depends on
// the image alone, and so not on the team.

#include <algorithm>
#include <cstdint>
#include <span>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/mec_window.hpp>
#include <sennit/conv/output_scale.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// What a worker has found out about the image and the group of its last tile.
struct ScreenedImage {
  int64_t key = -1;
  /// The share of the energy that reaches the outputs' squares. It is below 1 only if most of the
  /// energy cancels.
  float kept = 1;
  float foreground = -1;  ///< The energy of a foreground pixel, or -1 until a tile first needs it.
};

/// Finds the tiles that have an outlier, and computes them by MEC. Its part of the packed weights
/// is `outlier_guard`: MEC's weights, and then the table of an `OutputScale`.
class OutlierGuard {
 public:
  OutlierGuard(const ConvKernels& kernels, const ConvGeometry& geometry,
               const WinogradScheme& scheme)
      : kernels_(kernels),
        geometry_(geometry),
        scale_(geometry),
        y_(scheme.y),
        x_(scheme.x),
        layout_(kernels.gemm,
                {.groups = geometry.groups,
                 .depth = geometry.y.taps * geometry.x.taps * geometry.group_channels,
                 .columns = geometry.group_filters},
                WinogradScheme::usual_strip_columns),
        probe_width_(
            std::clamp<int64_t>(32 / geometry.group_channels, 1, (geometry.x.taps + 1) / 2)),
        largest_ratio_(kernels.gemm.per_word == 1 ? largest_ratio(scheme) : ordinary_ratio) {}

  [[nodiscard]] AlignedArray<Word> allocate() const {
    return AlignedArray<Word>(layout_.words() + scale_.floats() + kernels_.gemm.lanes,
                              layout_.filled_words());
  }

  void pack(const WeightSource& weights, std::span<const float> bias, PackedWeights& packed) const {
    layout_.pack(weights, packed.outlier_guard.data());
    scale_.pack(reader(weights, packed), bias,
                as_floats(packed.outlier_guard.data() + layout_.words()));
  }

  /// Returns a reader of `weights`, which `pack` must have packed.
  [[nodiscard]] PanelReader reader(const WeightSource& weights, const PackedWeights& packed) const {
    return {weights, layout_, packed.outlier_guard.data()};
  }

  [[nodiscard]] const float* importance(const PackedWeights& packed, int64_t group) const {
    return scale_.importance(table(packed), group);
  }

  /// True if `tile` must be computed by MEC. `energy` is that of all the tile's inputs, which the
  /// transform measures as it reads them. No pixel has more, so it clears nearly all tiles: against
  /// the bias, or else against a few pixels that stand for the windows. `image` is kept from tile
  /// to tile of one run.
  [[nodiscard]] bool has_outlier(const PackedWeights& packed, const View<const float, 4>& input,
                                 int64_t group, const WinogradTile& tile, float energy,
                                 ScreenedImage& image) const {
    if (!is_finite(energy)) return true;
    if (const int64_t key = tile.image * geometry_.groups + group; image.key != key) {
      // Trained filters cancel a part of any input, which the ratio's margin covers.
      image = {key,
               std::min(8 * scale_.uncancelled(table(packed), input, tile.image, group), 1.0F)};
    }
    const auto taps = static_cast<float>(geometry_.y.taps * geometry_.x.taps);
    // Whatever cancels, a pixel of twice the others' size does little more harm than they do.
    const auto allowed = [&, this](float window) {
      return std::max(
          largest_ratio_ * image.kept * (window + OutputScale::bias_energy(table(packed))),
          4 * window / taps);
    };
    // Beside a background of zeros, the scale is that of the image's foreground.
    const auto or_foreground = [&, this](float window) {
      if (window > 0 || energy == 0) return window;
      if (image.foreground < 0)
        image.foreground = scale_.foreground_energy(table(packed), input, tile.image, group);
      return taps * image.foreground;
    };
    // With no energy a tile may be all padding, and so has not shown that the weights are finite.
    if (energy > 0 && energy <= allowed(0)) return false;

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
      const float pixel = kernels_.winograd.least_energy(probes) / static_cast<float>(width);
      // Where the input has a large offset the pixels are alike, so an outlier can hold only the
      // energy that the other pixels leave over.
      const float others =
          image.kept < 1 ? pixel * static_cast<float>(rows.live.size() * columns.live.size()) : 0;
      if (energy - others <= allowed(or_foreground(taps * pixel))) return false;
    }
    const auto energies = [&, this](const CellAxis& y, const CellAxis& x) {
      return kernels_.winograd.cell_energies({pixels, y, x, channels, importance(packed, group)});
    };
    return energies(rows.pixels(), columns.pixels()).most >
           allowed(or_foreground(energies(rows.windows(), columns.windows()).least));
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
        multiply_strips(layout_, packed.outlier_guard.data(), packed.bias.data(),
                        {strip, strip + 1}, window_runs(geometry_, y_taps, x_taps, operands.input),
                        offsets.product(static_cast<int64_t>(i), operands),
                        geometry_.group_channels);
      });
    });
  }

 private:
  /// The lowest limit on the ratio of a pixel's energy to a window's. On photographs, no pixel in
  /// ResNet's or SqueezeNet's hidden layers has 8 times the energy of a window of its tile. A lower
  /// limit would send ordinary tiles to MEC.
  static constexpr float ordinary_ratio = 16;

  /// The inputs that a tile reads along one axis. Positions count them, a dilation apart, from the
  /// first tap of the tile's first output.
  struct Footprint {
    Range live;           ///< The positions that are not padding.
    int64_t first_input;  ///< Where `live.begin` lies in the input.
    int64_t step;         ///< The floats from one position to the next.
    int64_t outputs;
    int64_t taps;
    int64_t pitch;  ///< The positions from one output's window to the next.

    /// Places runs of `width` pixels so that each window holds one: then a window without an
    /// outlier has a probe without one. Returns false where padding leaves a window too few pixels.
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

    /// Returns the positions from the first window that holds a probe to the first that does not.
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

  /// Returns the ratio of a pixel's energy to a window's above which the pixel is an outlier.
  ///
  /// A pixel's rounding errors add up like a random walk down a block of the depth, and the worst
  /// of a few hundred filters was measured at 1.5 times that. At the `strict` ratio this error is
  /// 1e-4 of the window's typical output. Large tiles cannot afford it, as the probes clear
  /// ordinary data only at about 64. They get up to 16 times as much, at which the error is 1e-4 of
  /// the largest output, some 4 times the typical one.
  static float largest_ratio(const WinogradScheme& scheme) {
    const double gain = error_gain(scheme.y.points()) * error_gain(scheme.x.points());
    const double amplitude = 1e-4 / (1.5 * 0x1p-24 * gain);
    const auto depth = static_cast<double>(std::clamp<int64_t>(scheme.depth(), 8, max_block_words));
    const auto strict = static_cast<float>(amplitude * amplitude / depth);
    return std::max(strict, std::clamp(16 * strict, ordinary_ratio, 64.0F));
  }

  [[nodiscard]] const float* table(const PackedWeights& packed) const {
    return as_floats(packed.outlier_guard.data() + layout_.words());
  }

  const ConvKernels& kernels_;
  ConvGeometry geometry_;
  OutputScale scale_;
  WinogradAxis y_;
  WinogradAxis x_;
  PackedLayout layout_;  ///< Where MEC's weights lie, in the same strips as Winograd's.
  /// A probe's width in pixels. A single pixel of a few channels would too often be near zero.
  int64_t probe_width_;
  float largest_ratio_;
};

}  // namespace sennit::detail
