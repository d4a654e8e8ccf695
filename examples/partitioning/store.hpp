#pragma once

// The server's folder. Its files are named by numbers that the server picks, never by a client.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "partitioning/problem.hpp"

namespace partitioning {

struct Refusal : std::runtime_error {
  Refusal(int code, const std::string& message) : std::runtime_error(message), status(code) {}

  int status;  ///< HTTP's.
};

/// An entry N is `N.json`: a view, with a "summary" that is also kept in memory. A model also has
/// its bytes in `N.upload`. Any thread may call it.
class Store {
 public:
  explicit Store(std::filesystem::path folder) : folder_(std::move(folder)) {
    std::filesystem::create_directories(folder_);
    lock_ = open(folder_.c_str(), O_RDONLY | O_CLOEXEC);
    if (lock_ < 0 || flock(lock_, LOCK_EX | LOCK_NB) != 0)
      throw std::runtime_error(folder_.string() +
                               " is in use by another server; pass another --store.");
    for (const auto& entry : std::filesystem::directory_iterator{folder_}) {
      const std::filesystem::path& file = entry.path();
      const std::string stem = file.stem().string();
      if (stem.empty() || stem.size() > 15 ||
          stem.find_first_not_of("0123456789") != std::string::npos)
        continue;
      const std::int64_t id = std::stoll(stem);
      last_ = std::max(last_, id);
      try {
        if (file == path(id, ".json")) summaries_[id] = read(id).at("summary");
      } catch (const std::exception& error) {
        std::cerr << "Skipping " << file.string() << ": " << error.what() << '\n';
      }
    }
  }
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() { close(lock_); }

  std::int64_t new_id() {
    const std::scoped_lock lock{mutex_};
    return ++last_;
  }

  [[nodiscard]] std::map<std::int64_t, Json> summaries() const {
    const std::scoped_lock lock{mutex_};
    return summaries_;
  }

  [[nodiscard]] Json get(std::int64_t id) const {
    if (const std::scoped_lock lock{mutex_}; !summaries_.contains(id))
      throw Refusal{404, "there is no entry " + std::to_string(id) + '.'};
    return read(id);
  }

  void put(std::int64_t id, Json view) {
    view.update({{"format", format}, {"version", 1}});
    replace_file(path(id, ".json"), text_of(view));
    const std::scoped_lock lock{mutex_};
    summaries_[id] = view.at("summary");
  }

  [[nodiscard]] std::string upload(std::int64_t id) const {
    return contents_of(path(id, ".upload"));
  }
  void put_upload(std::int64_t id, const std::string& bytes) const {
    replace_file(path(id, ".upload"), bytes);
  }

  /// An empty file stays, so that the number is never given again.
  void erase(std::int64_t id) {
    const std::scoped_lock lock{mutex_};
    if (summaries_.erase(id) == 0)
      throw Refusal{404, "there is no entry " + std::to_string(id) + '.'};
    put_upload(id, "");
    std::filesystem::remove(path(id, ".json"));
  }

 private:
  static constexpr const char* format = "sennit.partition_view";

  [[nodiscard]] std::filesystem::path path(std::int64_t id, const char* ending) const {
    return folder_ / (std::to_string(id) + ending);
  }

  static std::string contents_of(const std::filesystem::path& file) {
    std::ifstream stream{file, std::ios::binary};
    if (!stream) throw Refusal{500, "cannot read " + file.filename().string() + " in the store."};
    return {std::istreambuf_iterator<char>{stream}, {}};
  }

  /// A reader, a kill or a full disk finds the old one whole.
  static void replace_file(const std::filesystem::path& file, const std::string& bytes) {
    const std::string draft = file.string() + ".draft";
    std::FILE* stream = std::fopen(draft.c_str(), "wb");
    const bool is_whole = stream != nullptr &&
                          std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() &&
                          std::fflush(stream) == 0 && fsync(fileno(stream)) == 0;
    if (stream != nullptr && std::fclose(stream) == 0 && is_whole &&
        std::rename(draft.c_str(), file.c_str()) == 0)
      return;
    static_cast<void>(std::remove(draft.c_str()));
    throw Refusal{500, "cannot write " + file.filename().string() + " in the store."};
  }

  [[nodiscard]] Json read(std::int64_t id) const {
    Json view = Json::parse(contents_of(path(id, ".json")));
    if (view.at("format") != format || view.at("version") != 1)
      throw std::runtime_error(std::string{"it is not version 1 of "} + format + '.');
    return view;
  }

  std::filesystem::path folder_;
  int lock_ = -1;
  mutable std::mutex mutex_;
  std::map<std::int64_t, Json> summaries_;
  std::int64_t last_ = 0;
};

}  // namespace partitioning
