#pragma once

// From a folder of videos to normalised batches and a network for them.

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "training/fit.hpp"
#include "training/networks.hpp"
#include "training/videos.hpp"

namespace training {

struct VideoOptions {
  std::string cell = "d-lstm";
  int64_t hidden = VideoSizes{}.hidden;
  double dropout = static_cast<double>(VideoSizes{}.dropout);
  double keep = 0.25;
  int64_t max_duration = 16;
  int64_t every = 1;

  std::vector<Option> list() {
    return {{"cell", &cell, "", {"d-lstm", "lstm"}},
            {"hidden", &hidden, "Units"},
            {"dropout", &dropout, "The share of the features that each video loses in an update"},
            {"keep", &keep, "The share of the frames on which a D-LSTM takes a step in training"},
            {"max-duration", &max_duration, "The most frames in a D-LSTM's step"},
            {"every", &every, "Take only one frame in so many"}};
  }
};

template <class T>
sennit::Array<T> every_nth(const sennit::Array<T>& rows, int64_t step) {
  Shape shape = rows.shape();
  const int64_t width = std::ssize(rows) / shape[0];
  shape[0] = (shape[0] + step - 1) / step;
  sennit::Array<T> some{shape};
  for (int64_t row = 0; row < shape[0]; ++row)
    std::copy_n(rows.data() + row * step * width, width, some.data() + row * width);
  return some;
}

inline Part part_of(Videos videos, int64_t every) {
  for (auto& frames : videos.frames) frames = every_nth(frames, every);
  for (auto& labels : videos.labels) labels = every_nth(labels, every);
  return {sennit::lengths_of(videos.frames), [videos](Items items) {
            auto [frames, lengths] = sennit::pad_sequences(videos.frames, items);
            Tensors batch;
            batch.push_back(std::move(frames));  // a list in braces would copy them
            batch.insert(batch.end(),
                         {lengths, sennit::pad_sequences(videos.labels, items, -1).values});
            return batch;
          }};
}

inline Graph video_network(const std::string& cell, const VideoSizes& sizes,
                           const sennit::DLstmCell& gated, std::uint64_t seed = 0) {
  return cell == "lstm" ? video_rnn(sizes, sennit::LstmCell{}, seed)
                        : video_rnn(sizes, gated, seed);
}

inline void normalise(sennit::Array<float>& frames, const sennit::Normaliser& normaliser,
                      const std::string& source) {
  if (frames.shape()[1] != std::ssize(normaliser.means())) {
    refuse(source, "a video has " + std::to_string(frames.shape()[1]) +
                       " features, but the model takes " +
                       std::to_string(normaliser.means().size()) + ".");
  }
  normaliser.apply(frames);
}

class VideoTask {
 public:
  using Reader = std::function<Videos(const char* part, int64_t classes)>;

  VideoOptions options;
  std::vector<std::string> names;
  std::array<Videos, 3> parts;  ///< Training, validation and test.
  sennit::Normaliser normaliser;
  VideoSizes sizes;
  Part training;
  sennit::DLstmCell gated;
  double kept_share = 1;

  VideoTask(const Settings& settings, const VideoOptions& given, const Reader& read)
      : options(given),
        names(read_names(settings.data)),
        parts(read_parts(settings, read)),
        normaliser(find_normaliser(settings)),
        sizes{std::ssize(normaliser.means()), std::ssize(names), given.hidden,
              static_cast<float>(given.dropout)},
        gated{.max_duration = given.max_duration} {
    if (given.dropout >= 1) throw std::runtime_error("--dropout must be below 1.");
    for (Videos& part : parts) {
      for (auto& frames : part.frames) normalise(frames, normaliser, settings.data);
    }
    training = part_of(parts[0], given.every);
    if (given.cell == "d-lstm") calibrate();
  }

  [[nodiscard]] Graph network(std::uint64_t seed) const {
    return video_network(options.cell, sizes, gated, seed);
  }

  /// What `train_video --predict` needs beside the weights.
  [[nodiscard]] sennit::TensorDict extra() const {
    sennit::TensorDict dict;
    normaliser.store(dict);
    dict.set("threshold", std::array{gated.threshold}, {1});
    dict.metadata = {{"program", "train_video"},
                     {"classes", join(names, "\n")},
                     {"cell", options.cell},
                     {"hidden", std::to_string(options.hidden)},
                     {"max_duration", std::to_string(options.max_duration)},
                     {"every", std::to_string(options.every)}};
    return dict;
  }

 private:
  static std::vector<std::string> read_names(const std::filesystem::path& folder) {
    std::vector<std::string> all = read_lines(folder / "classes.txt");
    if (all.empty())
      refuse(folder / "classes.txt", "it is empty, but must name a class on each line.");
    if (const auto blank = std::ranges::find(all, ""); blank != all.end())
      refuse(folder / "classes.txt",
             "line " + std::to_string(blank - all.begin() + 1) + " is empty.");
    return all;
  }

  [[nodiscard]] std::array<Videos, 3> read_parts(const Settings& settings,
                                                 const Reader& read) const {
    std::array<Videos, 3> all{read("train", std::ssize(names))};
    Videos& known = all[0];
    const std::size_t count = known.frames.size();
    const std::size_t kept = settings.items > 0
                                 ? std::min(static_cast<std::size_t>(settings.items), count)
                                 : count * 9 / 10;
    if (kept == 0) refuse(settings.data, "it needs two training videos or more.");
    for (std::size_t i = kept; i < count; ++i) {
      all[1].frames.push_back(known.frames[i]);
      all[1].labels.push_back(known.labels[i]);
    }
    known.frames.resize(kept);
    known.labels.resize(kept);
    if (settings.items > 0) return {known, known, known};
    all[2] = read("test", std::ssize(names));
    return all;
  }

  [[nodiscard]] sennit::Normaliser find_normaliser(const Settings& settings) const {
    const auto first = SavedModel::to_fine_tune(settings, "train_video");
    if (!first) return sennit::Normaliser{parts[0].frames};
    if (first->text("classes") != join(names, "\n"))
      refuse(settings.init, "its classes are not those of classes.txt.");
    return sennit::Normaliser{first->file};
  }

  void calibrate() {
    std::vector<int64_t> sample(std::min<std::size_t>(training.lengths.size(), 32));
    std::iota(sample.begin(), sample.end(), 0);
    const Tensors batch = training.batch(sample);
    const sennit::Calibration found = sennit::calibrate_threshold(
        {batch[0].shape()[0], batch[0].shape()[1], batch[1].values<std::int32_t>()},
        batch[0].values(), {sizes.features, options.keep, options.max_duration});
    // Dropout scales the squared distances up by this much, so inference keeps somewhat fewer.
    gated.threshold = found.threshold / (1 - sizes.dropout);
    kept_share = found.kept_share;
  }
};

}  // namespace training
