#pragma once

// Three ways to give each feature a mean of 0 and a variance of 1. All work in place, on sequences
// of shape [frames, features].

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/core/array.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/train/stored_values.hpp>

namespace sennit {
namespace detail {

inline void require_frames(const char* operation, const Array<float>& sequence,
                           std::size_t features) {
  if (sequence.shape().size() == 2 && to_size(sequence.shape()[1]) == features && features > 0)
    return;
  fail({operation,
        ": a sequence has shape ",
        {sequence.shape()},
        ", but must have [frames, ",
        features > 0 ? std::to_string(features) : "features",
        "]."});
}

}  // namespace detail

/// Normalises by the statistics of a whole data set, with the same shift and scale for every frame.
/// It can be stored with the weights.
class Normaliser {
 public:
  /// Measures the training set.
  explicit Normaliser(std::span<const Array<float>> sequences) {
    if (!sequences.empty() && sequences[0].shape().size() == 2)
      means_.resize(detail::to_size(sequences[0].shape()[1]));
    const std::size_t features = means_.size();
    std::vector<double> means(features);
    std::vector<double> squares(features);
    double frames = 0;
    for (const Array<float>& sequence : sequences) {
      detail::require_frames("Normaliser", sequence, features);
      for (std::size_t first = 0; first < sequence.size(); first += features) {
        ++frames;
        for (std::size_t i = 0; i < features;
             ++i) {  // Welford's update, which stays accurate if the mean is large
          if (!detail::is_finite(sequence[first + i]))
            detail::fail({"Normaliser: frame ", first / features, " of sequence ",
                          &sequence - sequences.data(), " is not finite."});
          const double gap = static_cast<double>(sequence[first + i]) - means[i];
          means[i] += gap / frames;
          squares[i] += gap * gap * (frames - 1) / frames;
        }
      }
    }
    if (frames == 0) detail::fail({"Normaliser: the data set has no frames."});
    for (std::size_t i = 0; i < features; ++i) {
      means_[i] = static_cast<float>(means[i]);
      scales_.push_back(squares[i] > 0 ? static_cast<float>(std::sqrt(frames / squares[i])) : 1);
    }
  }

  /// Loads a normaliser that `store` saved.
  explicit Normaliser(const TensorDict& dict) { load(dict); }

  void apply(Array<float>& sequence) const {
    detail::require_frames("Normaliser", sequence, means_.size());
    for (std::size_t first = 0; first < sequence.size(); first += means_.size()) {
      for (std::size_t i = 0; i < means_.size(); ++i)
        sequence[first + i] = (sequence[first + i] - means_[i]) * scales_[i];
    }
  }

  [[nodiscard]] std::span<const float> means() const { return means_; }
  /// One over each standard deviation, or 1 for a feature that never changes.
  [[nodiscard]] std::span<const float> scales() const { return scales_; }

  void store(TensorDict& dict) const {
    dict.set("normaliser.means", means_, {std::ssize(means_)});
    dict.set("normaliser.scales", scales_, {std::ssize(scales_)});
  }

  void load(const TensorDict& dict) {
    const Shape shape{detail::size_of(dict.shape("normaliser.means"))};
    const Array<float> means = detail::checked_weights(dict, "normaliser.means", shape);
    const Array<float> scales = detail::checked_weights(dict, "normaliser.scales", shape);
    means_.assign(means.begin(), means.end());
    scales_.assign(scales.begin(), scales.end());
  }

 private:
  std::vector<float> means_;
  std::vector<float> scales_;
};

/// Normalises a sequence by its own statistics. That removes a constant gain, but must wait for the
/// last frame.
inline void normalise_sequence(Array<float>& sequence) {
  if (sequence.shape().size() != 2 || sequence.shape()[0] > 0)
    Normaliser{std::span{&sequence, 1}}.apply(sequence);
}

/// Subtracts the mean of the last `window` frames, the present one included, so it follows a drift
/// and needs no future frames. The data set's mean stands in for one frame before the first. The
/// data set's scale is kept, since a few frames say little about a variance.
///
/// One object serves one stream, which may come in pieces of any size.
class RunningNormaliser {
 public:
  RunningNormaliser(Normaliser prior, std::int64_t window)
      : prior_(std::move(prior)), window_(detail::to_size(window)) {
    detail::require_in_range({"RunningNormaliser", "window"}, window, 2);
    reset();
  }

  /// Forgets all frames, to start a new stream.
  void reset() {
    sums_.assign(prior_.means().size(), 0);
    history_.assign(sums_.size(), 0);
    seen_ = 1;
  }

  void apply(Array<float>& frames) {
    prior_.apply(frames);
    if (const auto bad = std::ranges::find_if_not(frames, detail::is_finite); bad != frames.end())
      detail::fail({"RunningNormaliser: frame ",
                    detail::to_size(bad - frames.begin()) / sums_.size(), " is not finite."});
    for (std::size_t first = 0; first < frames.size(); first += sums_.size()) {
      const std::size_t oldest = seen_++ % window_ * sums_.size();
      history_.resize(std::max(history_.size(), oldest + sums_.size()));
      const auto count = static_cast<double>(std::min(seen_, window_));
      for (std::size_t i = 0; i < sums_.size(); ++i) {
        float& value = frames[first + i];
        sums_[i] += static_cast<double>(value) -
                    static_cast<double>(std::exchange(history_[oldest + i], value));
        value -= static_cast<float>(sums_[i] / count);
      }
    }
  }

 private:
  Normaliser prior_;
  std::size_t window_;
  std::vector<double> sums_;
  std::vector<float> history_;  ///< A ring buffer of the last `window_` frames.
  std::size_t seen_ = 0;
};

}  // namespace sennit
