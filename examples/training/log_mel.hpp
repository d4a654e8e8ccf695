#pragma once

// Log-mel features: 40 bands up to 4 kHz, from windows of 25 ms that start every 10 ms.

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

#include <sennit/io.hpp>

namespace training {

class LogMel {
 public:
  static constexpr std::int64_t bands = 40;

  /// Any rate from 8 kHz on gives about the same features.
  explicit LogMel(std::int64_t sample_rate)
      : hop_(static_cast<std::size_t>(sample_rate / 100)),
        window_(static_cast<std::size_t>(sample_rate / 40)),
        size_(std::bit_ceil(window_.size())) {
    const auto taps = static_cast<double>(window_.size());
    for (std::size_t i = 0; i < window_.size(); ++i)
      window_[i] =
          static_cast<float>((1 - std::cos(2 * std::numbers::pi * static_cast<double>(i) / taps)) /
                             std::sqrt(taps * static_cast<double>(size_)));
    for (std::size_t i = 0; i < size_ / 2; ++i) {
      const double share = static_cast<double>(i) / static_cast<double>(size_);
      turns_.emplace_back(std::polar(1.0, -2 * std::numbers::pi * share));
      places_.push_back(static_cast<float>(
          (bands + 1) * std::log1p(share * static_cast<double>(sample_rate) / 700) /
          std::log1p(4000.0 / 700)));
    }
  }

  /// [frames, bands], with at least one frame.
  [[nodiscard]] sennit::Array<float> operator()(const std::vector<float>& samples) const {
    const std::size_t frames = std::max<std::size_t>(samples.size() / hop_, 1);
    sennit::Array<float> features{std::array{static_cast<std::int64_t>(frames), bands}};
    std::vector<Complex> signal(size_);
    std::vector<Complex> spectrum(size_);
    for (std::size_t frame = 0; frame < frames; ++frame) {
      for (std::size_t i = 0; i < window_.size(); ++i)
        signal[i] = frame * hop_ + i < samples.size() ? samples[frame * hop_ + i] * window_[i] : 0;
      transform(signal.data(), 1, spectrum.data());
      // A bin is shared between the two triangles whose peaks it lies between.
      std::array<float, bands + 2> energies{};
      for (std::size_t i = 0; i < places_.size() && places_[i] < bands + 1; ++i) {
        const auto below = static_cast<std::size_t>(places_[i]);
        const float share = places_[i] - static_cast<float>(below);
        energies[below] += (1 - share) * std::norm(spectrum[i]);
        energies[below + 1] += share * std::norm(spectrum[i]);
      }
      for (std::size_t band = 0; band < bands; ++band)
        features[frame * bands + band] = std::log(energies[band + 1] + 1e-12F);
    }
    return features;
  }

 private:
  using Complex = std::complex<float>;

  /// Cooley and Tukey's, of every `step`th value.
  void transform(const Complex* from, std::size_t step,
                 Complex* to) const {  // NOLINT(misc-no-recursion)
    const std::size_t half = size_ / step / 2;
    if (half == 1) {
      to[0] = from[0] + from[step];
      to[1] = from[0] - from[step];
      return;
    }
    transform(from, 2 * step, to);
    transform(from + step, 2 * step, to + half);
    for (std::size_t i = 0; i < half; ++i) {
      const Complex odd = turns_[i * step] * to[half + i];
      to[half + i] = to[i] - odd;
      to[i] += odd;
    }
  }

  std::size_t hop_;
  std::vector<float> window_;
  std::size_t size_;
  std::vector<Complex> turns_;
  std::vector<float> places_;  ///< Of each bin, in bands.
};

}  // namespace training
