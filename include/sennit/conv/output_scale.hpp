#pragma once

// Estimates the size of a convolution's outputs from its inputs, without convolving.
//
// The measure is *energy*: the sum of each input's square times its channel's *importance*, which
// is the mean square of the channel's weights. A window's energy plus the bias's is about the
// square of its outputs, unless the terms cancel, as an offset does under filters that sum to zero.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>

#include <sennit/conv/panel_reader.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>

namespace sennit::detail {

/// What the estimates need to know of the weights and the bias. It lies in a table of `floats()`
/// values, which the caller owns.
class OutputScale {
 public:
  explicit OutputScale(const ConvGeometry& geometry) : geometry_(geometry) {}

  [[nodiscard]] int64_t floats() const { return group_start(geometry_.groups); }

  /// Fills `table`. An empty `bias` is zeros.
  void pack(PanelReader weights, std::span<const float> bias, float* table) const {
    const int64_t channels = geometry_.group_channels;
    table[0] = typical_square(bias);
    for (int64_t group = 0; group < geometry_.groups; ++group) {
      float* importance = table + group_start(group);
      float* sums = table + sums_start(group);
      std::fill_n(sums, channels * sampled, 0.0F);
      for (int64_t first = 0; first < channels; first += measured_together)
        measure(weights, group, {first, std::min(first + measured_together, channels)}, importance,
                sums);
      for (int64_t tap = 1; tap < geometry_.x.taps; ++tap)
        std::copy_n(importance, channels, importance + tap * channels);
      for (int64_t i = 0; i < sampled; ++i) {
        sums[channels * sampled + i] =
            bias.empty() ? 0 : bias[to_size(group * geometry_.group_filters + sampled_filter(i))];
      }
    }
  }

  static float bias_energy(const float* table) { return table[0]; }

  /// Returns each channel's importance. The list is repeated for each tap across, so that
  /// neighbouring pixels are one run. A vector may be read past its end.
  [[nodiscard]] const float* importance(const float* table, int64_t group) const {
    return table + group_start(group);
  }

  /// Returns the share of the energy that is left in the outputs of one image, from 0 to 1. It is
  /// the second least of a few samples, so neither one smooth spot nor two no-data pixels decide
  /// it.
  [[nodiscard]] float uncancelled(const float* table, const View<const float, 4>& input,
                                  int64_t image, int64_t group) const {
    const int64_t height = geometry_.y.inputs;
    const int64_t width = geometry_.x.inputs;
    // The samples' places, in eighths of the image, with no two in one row or column.
    constexpr std::array<std::array<int64_t, 2>, 4> places{{{1, 3}, {3, 7}, {5, 1}, {7, 5}}};
    std::array<float, 2> least{1, 1};
    for (const auto& [y, x] : places) {
      const float* pixel = &input(image, y * (height - 1) / 8, x * (width - 1) / 8,
                                  group * geometry_.group_channels);
      const float share = uncancelled_at(table, group, pixel, pixel + neighbour_step(input));
      least = {std::min(least[0], share), std::clamp(share, least[0], least[1])};
    }
    return least[1];
  }

  /// Returns the energy of a quiet pixel of the foreground, in an image with a background of zeros;
  /// or 0 if too little foreground is found. A sample counts if it and its neighbour are not zero
  /// and differ, which no-data pixels do not.
  [[nodiscard]] float foreground_energy(const float* table, const View<const float, 4>& input,
                                        int64_t image, int64_t group) const {
    constexpr int64_t side = 6;
    const float* factors = importance(table, group);
    std::array<float, side * side> energies{};
    std::size_t found = 0;
    for (int64_t i = 0; i < side * side; ++i) {
      const float* pixel = &input(image, (i / side + 1) * (geometry_.y.inputs - 1) / (side + 1),
                                  (i % side + 1) * (geometry_.x.inputs - 1) / (side + 1),
                                  group * geometry_.group_channels);
      const float* neighbour = pixel + neighbour_step(input);
      float mine = 0;
      float next = 0;
      for (int64_t c = 0; c < geometry_.group_channels; ++c) {
        mine += factors[c] * pixel[c] * pixel[c];
        next += factors[c] * neighbour[c] * neighbour[c];
      }
      if (!is_finite(mine + next) || mine <= 0 || next <= 0 || mine == next) continue;
      // The energies are kept in rising order.
      std::size_t place = found++;
      for (; place > 0 && energies[place - 1] > std::min(mine, next); --place)
        energies[place] = energies[place - 1];
      energies[place] = std::min(mine, next);
    }
    if (found < 3) return 0;
    return energies[found / 4];
  }

 private:
  /// Returns the floats from a pixel to the next one. The pixel must not be the last.
  [[nodiscard]] int64_t neighbour_step(const View<const float, 4>& input) const {
    return geometry_.x.inputs > 1   ? input.strides()[2]
           : geometry_.y.inputs > 1 ? input.strides()[1]
                                    : 0;
  }

  /// The number of filters in each group that are sampled to estimate the response to a flat input.
  static constexpr int64_t sampled = 8;

  [[nodiscard]] int64_t sampled_filter(int64_t index) const {
    return index * geometry_.group_filters / sampled;
  }
  [[nodiscard]] int64_t taps() const { return geometry_.y.taps * geometry_.x.taps; }

  // The table has the bias's energy, and then for each group the importances, the sampled filters'
  // sums over the taps as [channel][filter], and their biases.
  [[nodiscard]] int64_t group_start(int64_t group) const {
    return 1 + group * ((geometry_.x.taps + sampled) * geometry_.group_channels + sampled);
  }
  [[nodiscard]] int64_t sums_start(int64_t group) const {
    return group_start(group) + geometry_.x.taps * geometry_.group_channels;
  }

  /// Returns the share of the energy that is left in the outputs at `pixel`. The outputs' square is
  /// estimated as that of the response to a flat input like `pixel`, plus the energy of what varies
  /// from pixel to pixel.
  [[nodiscard]] float uncancelled_at(const float* table, int64_t group, const float* pixel,
                                     const float* neighbour) const {
    const int64_t channels = geometry_.group_channels;
    const float* factors = importance(table, group);
    const float* sums = table + sums_start(group);
    std::array<float, sampled> responses;  // NOLINT(*-member-init): written next
    std::copy_n(sums + channels * sampled, sampled, responses.begin());
    float energy = 0;
    float variation = 0;
    for (int64_t c = 0; c < channels; ++c, sums += sampled) {
      energy += factors[c] * pixel[c] * pixel[c];
      variation += factors[c] * (pixel[c] - neighbour[c]) * (pixel[c] - neighbour[c]);
      for (std::size_t i = 0; i < responses.size(); ++i) responses[i] += pixel[c] * sums[i];
    }
    float square = static_cast<float>(taps()) * variation / 2;
    for (const float response : responses) square += response * response / sampled;
    const float whole = static_cast<float>(taps()) * energy + bias_energy(table);
    return is_finite(square) && is_finite(whole) && square < whole ? square / whole : 1;
  }

  /// The channels whose weights are read together, since they follow each other in a panel.
  static constexpr int64_t measured_together = 32;

  /// Writes the importance of some channels, and adds up their sampled filters' `sums`.
  void measure(PanelReader& weights, int64_t group, Range channels, float* importance,
               float* sums) const {
    const int64_t filters = geometry_.group_filters;
    using Squares =
        std::array<float, 8>;  // several partial sums, which the compiler keeps in vectors
    std::array<Squares, measured_together> all_squares{};
    std::array<float, PackedLayout::widest_panel> row;  // NOLINT(*-member-init): written first
    for (int64_t tap = 0; tap < taps(); ++tap) {
      for (int64_t first = 0, count = 0; first < filters; first += count) {
        count = weights.open(group * filters + first);
        const Range samples{ceil_div(first * sampled, filters),
                            ceil_div((first + count) * sampled, filters)};
        for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
          weights.copy(tap / geometry_.x.taps, tap % geometry_.x.taps, channel, row.data());
          Squares squares = all_squares[to_size(channel - channels.begin)];
          std::size_t i = 0;
          for (; i + squares.size() <= to_size(count); i += squares.size()) {
            for (std::size_t j = 0; j < squares.size(); ++j) squares[j] += row[i + j] * row[i + j];
          }
          for (; i < to_size(count); ++i) squares[0] += row[i] * row[i];
          all_squares[to_size(channel - channels.begin)] = squares;
          for (int64_t j = samples.begin; j < samples.end; ++j)
            sums[channel * sampled + j] += row[to_size(sampled_filter(j) - first)];
        }
      }
    }
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      float total = 0;
      for (const float square : all_squares[to_size(channel - channels.begin)]) total += square;
      // Tiny weights must not make an importance that counts as zero.
      importance[channel] = std::max(total / static_cast<float>(taps() * filters), 0x1p-100F);
    }
  }

  /// Returns the median of the squares, rounded down to a power of two. A few huge values do not
  /// move it.
  static float typical_square(std::span<const float> values) {
    std::array<int64_t, 256> by_exponent{};
    for (const float value : values)
      ++by_exponent[std::bit_cast<std::uint32_t>(value * value) >> 23U & 0xffU];
    std::uint32_t exponent = 0;
    for (int64_t below = by_exponent[0]; 2 * below < std::ssize(values);)
      below += by_exponent[++exponent];
    return std::bit_cast<float>(exponent << 23U);
  }

  ConvGeometry geometry_;
};

}  // namespace sennit::detail
