#pragma once

// Videos as features and a label for each frame. A part has PART_features.npy, PART_labels.npy, and
// PART_videos.tsv with a heading and then each video's name, first row and frames.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/io.hpp>

#include "training/files.hpp"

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
  const auto number = [](const std::string& text) {
    std::int64_t value = -1;
    return std::from_chars(text.data(), text.data() + text.size(), value).ptr ==
                   text.data() + text.size()
               ? value
               : -1;
  };
  Videos videos;
  const std::vector<std::string> lines = read_lines(table);
  for (std::size_t line = 0; line < lines.size(); ++line) {
    const std::vector<std::string> fields = split(lines[line]);
    const std::int64_t first = fields.size() >= 3 ? number(fields[fields.size() - 2]) : -1;
    const std::int64_t count = fields.size() >= 3 ? number(fields.back()) : -1;
    if (fields.empty() || (line == 0 && first < 0 && count < 0)) continue;
    if (first < 0 || count < 1 || count > rows - first)
      refuse(table, "line " + std::to_string(line + 1) +
                        " must have a name, a first row and a count within the " +
                        std::to_string(rows) + " rows.");
    videos.frames.push_back(
        {{features.begin() + first * width, features.begin() + (first + count) * width},
         {count, width}});
    videos.labels.push_back({{labels.begin() + first, labels.begin() + first + count}, {count}});
  }
  if (videos.frames.empty()) refuse(table, "the set is empty.");
  return videos;
}

}  // namespace training
