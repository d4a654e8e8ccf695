#pragma once

// Videos as features and a label for each frame. A part has PART_features.npy, PART_labels.npy, and
// PART_videos.tsv with each video's first row and frames.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/io.hpp>

#include "training/video_table.hpp"

namespace training {

struct Videos {
  std::vector<sennit::Array<float>> frames;
  std::vector<sennit::Array<std::int32_t>> labels;
};

/// [frames, features]
inline sennit::Array<float> read_features(const std::filesystem::path& path) {
  sennit::Array<float> features = sennit::read_npy<float>(path);
  if (features.shape().size() != 2 || features.size() == 0)
    refuse(path, "it must be [frames, features], and not be empty.");
  const auto* bad =
      std::ranges::find_if_not(features, [](float value) { return std::isfinite(value); });
  if (bad != features.end())
    refuse(path, "row " + std::to_string((bad - features.begin()) / features.shape()[1]) +
                     " is not finite.");
  return features;
}

inline Videos read_videos(const std::filesystem::path& folder, const std::string& part,
                          std::int64_t classes) {
  const std::filesystem::path table = folder / (part + "_videos.tsv");
  const std::filesystem::path labels_path = folder / (part + "_labels.npy");
  const sennit::Array<float> features = read_features(folder / (part + "_features.npy"));
  const auto labels = sennit::read_npy<std::int32_t>(labels_path);
  const std::int64_t rows = features.shape()[0];
  const std::int64_t width = features.shape()[1];
  if (labels.shape() != std::vector{rows})
    refuse(labels_path, "it must have one label for each of " + std::to_string(rows) + " frames.");
  const auto* bad = std::ranges::find_if(
      labels, [&](std::int32_t label) { return label < 0 || label >= classes; });
  if (bad != labels.end()) {
    refuse(labels_path, "label " + std::to_string(bad - labels.begin()) + " is " +
                            std::to_string(*bad) + ", but there are " + std::to_string(classes) +
                            " classes.");
  }
  Videos videos;
  for (const auto [first, count] : read_video_table(table, rows)) {
    videos.frames.push_back(
        {{features.begin() + first * width, features.begin() + (first + count) * width},
         {count, width}});
    videos.labels.push_back({{labels.begin() + first, labels.begin() + first + count}, {count}});
  }
  return videos;
}

}  // namespace training
