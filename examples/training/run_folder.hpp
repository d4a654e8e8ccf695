#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "folder_lock.hpp"

namespace training {

inline constexpr const char* checkpoint_name = "checkpoint.safetensors";

/// The folder of `--out`, which holds the files of one run. Before a new run writes its first file,
/// those of the run before it move to `earlier_runs/N`, so none is lost and none is mixed in.
class RunFolder {
 public:
  RunFolder(std::filesystem::path path, bool resumes)
      : path_(std::move(path)), holds_this_run_(resumes) {}

  /// The one process that writes calls it, before it trains or loads the checkpoint.
  void open() {
    if (!holds_this_run_) std::filesystem::create_directories(path_ / ".");
    lock_.emplace(path_, "--out");
    if (std::filesystem::exists(moving())) {  // a process was killed while it moved a run
      move_files(moving(), path_);
      std::filesystem::remove(moving());
    }
  }

  /// The path at which to write one of `files`.
  [[nodiscard]] std::filesystem::path to_write(const char* name) {
    if (!std::exchange(holds_this_run_, true)) keep_earlier_run();
    return path_ / name;
  }

  /// Where a file that this run read at its start is now. That differs from `file` if the run
  /// started from the model of the run before it in this folder.
  [[nodiscard]] std::filesystem::path moved(const std::filesystem::path& file) const {
    const std::filesystem::path kept = earlier_run(last_number()) / file.filename();
    std::error_code ignored;
    const bool was_here = std::filesystem::equivalent(file.parent_path() / ".", path_, ignored);
    return was_here && std::filesystem::exists(kept) ? kept : file;
  }

 private:
  static constexpr std::array files{checkpoint_name,    "loss.csv",   "loss.svg",
                                    "translations.txt", "model.onnx", "weights.safetensors"};

  [[nodiscard]] std::filesystem::path earlier_runs() const { return path_ / "earlier_runs"; }
  [[nodiscard]] std::filesystem::path moving() const { return earlier_runs() / "moving"; }
  [[nodiscard]] std::filesystem::path earlier_run(long long number) const {
    return earlier_runs() / std::to_string(number);
  }

  /// The highest number in `earlier_runs`, or 0.
  [[nodiscard]] long long last_number() const {
    int last = 0;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator{earlier_runs(), ignored}) {
      const std::string name = entry.path().filename().string();
      int number = 0;
      std::from_chars(name.data(), name.data() + name.size(), number);
      last = std::max(last, number);
    }
    return last;
  }

  static bool has(const std::filesystem::path& folder, const char* name) {
    return std::filesystem::exists(std::filesystem::symlink_status(folder / name));
  }

  static void move_files(const std::filesystem::path& from, const std::filesystem::path& to) {
    for (const char* name : files) {
      if (has(from, name)) std::filesystem::rename(from / name, to / name);
    }
  }

  /// The files gather in a folder that gets its number only once all are there.
  void keep_earlier_run() const {
    if (std::ranges::none_of(files, [&](const char* name) { return has(path_, name); })) return;
    const std::filesystem::path kept = earlier_run(last_number() + 1);
    std::filesystem::create_directories(moving());
    move_files(path_, moving());
    std::filesystem::rename(moving(), kept);
    std::cerr << "\nThe run that was in " << path_.string() << " is kept. To use it or go on with "
              << "it, pass --out " << kept.string() << ".\n";
  }

  std::filesystem::path path_;
  bool holds_this_run_;
  std::optional<FolderLock> lock_;
};

}  // namespace training
