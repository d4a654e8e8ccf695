#pragma once

// The server's folder. Its files are named by numbers that the server picks, never by a client.

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include <sennit/io.hpp>

#include "folder_lock.hpp"
#include "partitioning/problem.hpp"

namespace partitioning {

struct Refusal : std::runtime_error {
  Refusal(int code, const std::string& message) : std::runtime_error(message), status(code) {}

  int status;  ///< HTTP's.
};

/// An entry N is `N.json`: a view, with a "summary" that is also kept in memory. A model also has
/// its bytes in `N.upload`, and their CRC-32 in its view. Any thread may call it.
class Store {
 public:
  explicit Store(std::filesystem::path folder)
      : folder_(created(std::move(folder))), lock_(folder_, "--store") {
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
    view.update({{"format", format}, {"version", 2}});
    replace_file(path(id, ".json"), text_of(view));
    const std::scoped_lock lock{mutex_};
    summaries_[id] = view.at("summary");
  }

  void put_model(std::int64_t id, Json view, const std::string& bytes) {
    replace_file(path(id, ".upload"), bytes);
    view[checksum_key] = checksum_of(bytes);
    put(id, std::move(view));
  }

  [[nodiscard]] std::string upload(std::int64_t id) const {
    std::string bytes = contents_of(path(id, ".upload"));
    const Json view = get(id);
    if (view.at("version") != 1 && view.value(checksum_key, Json{}) != checksum_of(bytes))
      throw Refusal{
          500, std::to_string(id) + ".upload in the store is damaged; upload the model again."};
    return bytes;
  }

  /// An empty file stays, so that the number is never given again.
  void erase(std::int64_t id) {
    const std::scoped_lock lock{mutex_};
    if (summaries_.erase(id) == 0)
      throw Refusal{404, "there is no entry " + std::to_string(id) + '.'};
    replace_file(path(id, ".upload"), "");
    std::filesystem::remove(path(id, ".json"));
  }

 private:
  static constexpr const char* format = "sennit.partition_view";
  static constexpr const char* checksum_key = "upload_crc32";

  static std::filesystem::path created(std::filesystem::path folder) {
    std::filesystem::create_directories(folder);
    return folder;
  }

  static std::uint64_t checksum_of(const std::string& bytes) {
    return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  [[nodiscard]] std::filesystem::path path(std::int64_t id, const char* ending) const {
    return folder_ / (std::to_string(id) + ending);
  }

  static std::string contents_of(const std::filesystem::path& file) {
    std::ifstream stream{file, std::ios::binary};
    if (!stream) throw Refusal{500, "cannot read " + file.filename().string() + " in the store."};
    return {std::istreambuf_iterator<char>{stream}, {}};
  }

  /// The library's message is for the log, since it shows where the store is.
  static void replace_file(const std::filesystem::path& file, const std::string& bytes) {
    try {
      sennit::replace_file(file, bytes);
    } catch (const sennit::Error& error) {
      std::cerr << std::string{error.what()} + '\n';
      throw Refusal{500, "cannot write " + file.filename().string() + " in the store."};
    }
  }

  [[nodiscard]] Json read(std::int64_t id) const {
    Json view = Json::parse(contents_of(path(id, ".json")));
    if (view.at("format") != format || (view.at("version") != 1 && view.at("version") != 2))
      throw std::runtime_error(std::string{"it is not version 1 or 2 of "} + format + '.');
    return view;
  }

  std::filesystem::path folder_;
  FolderLock lock_;
  mutable std::mutex mutex_;
  std::map<std::int64_t, Json> summaries_;
  std::int64_t last_ = 0;
};

}  // namespace partitioning
