#pragma once

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

namespace partitioning {

/// The files that one search writes. Before it writes the first, all that an earlier search left
/// under those names are renamed, as from `stages.json` to `stages.earlier-1.json`. So no result is
/// lost, and the files under the given names are never from two searches.
class ResultFiles {
 public:
  /// Empty names are ignored.
  explicit ResultFiles(std::vector<std::filesystem::path> files) : files_(std::move(files)) {}

  /// Call it before each write. Only the first call does anything.
  void keep_earlier() {
    std::vector<std::filesystem::path> found;
    for (const std::filesystem::path& file : std::exchange(files_, {})) {
      if (!is_regular_file(file) || std::filesystem::is_empty(file)) continue;
      found.push_back(is_symlink(file) ? canonical(file) : file);  // a writer follows a link
    }
    int number = 1;
    const auto is_taken = [&](const auto& file) { return exists(numbered(file, number)); };
    while (std::ranges::any_of(found, is_taken)) ++number;
    for (const std::filesystem::path& file : found) {
      const std::filesystem::path kept = numbered(file, number);
      std::filesystem::rename(file, kept);
      std::cerr << "The earlier " << file.string() << " is kept as " << kept.string() << ".\n";
    }
  }

 private:
  static std::filesystem::path numbered(std::filesystem::path file, int number) {
    return file.replace_extension(".earlier-" + std::to_string(number) + file.extension().string());
  }

  std::vector<std::filesystem::path> files_;
};

}  // namespace partitioning
