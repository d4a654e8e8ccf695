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
#include <system_error>
#include <utility>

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
///
/// It refuses a new entry that would take it over its limit, and never deletes one to make room. An
/// entry that is there may always be replaced, so that a running search loses nothing.
class Store {
 public:
  Store(std::filesystem::path folder, std::uint64_t most_bytes)
      : folder_(created(std::move(folder))), lock_(folder_, "--store"), most_bytes_(most_bytes) {
    for (const auto& entry : std::filesystem::directory_iterator{folder_}) {
      const std::filesystem::path& file = entry.path();
      const std::string stem = file.stem().string();
      if (stem.empty() || stem.size() > 15 ||
          stem.find_first_not_of("0123456789") != std::string::npos)
        continue;
      const std::int64_t id = std::stoll(stem);
      last_ = std::max(last_, id);
      try {
        if (entry.is_regular_file()) set_size(file, entry.file_size());
        if (file == path(id, ".json")) summaries_[id] = read(id).at("summary");
      } catch (const std::exception& error) {
        std::cerr << "Skipping " << file.string() << ": " << error.what() << '\n';
      }
    }
  }

  [[nodiscard]] std::uint64_t most_bytes() const { return most_bytes_; }
  [[nodiscard]] std::uint64_t used_bytes() const {
    const std::scoped_lock lock{mutex_};
    return used_bytes_;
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

  /// Adds an entry, and returns its number. A model's entry has an `upload`.
  std::int64_t add(Json view, const std::string* upload = nullptr) {
    if (upload != nullptr) view[checksum_key] = checksum_of(*upload);
    const std::int64_t id = reserve(marked(view).size(), upload != nullptr ? upload->size() : 0);
    try {
      if (upload != nullptr) replace_file(path(id, ".upload"), *upload);
      put(id, std::move(view));
    } catch (...) {
      // An upload without its view is in no list, so nobody could delete it.
      std::error_code ignored;
      std::filesystem::remove(path(id, ".upload"), ignored);
      const std::scoped_lock lock{mutex_};
      for (const char* ending : {".json", ".upload"}) set_size(path(id, ending), 0);
      throw;
    }
    return id;
  }

  /// Replaces the view of an entry.
  void put(std::int64_t id, Json view) {
    const std::string text = marked(view);
    replace_file(path(id, ".json"), text);
    const std::scoped_lock lock{mutex_};
    set_size(path(id, ".json"), text.size());
    summaries_[id] = view.at("summary");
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
    set_size(path(id, ".upload"), 0);
    std::filesystem::remove(path(id, ".json"));
    set_size(path(id, ".json"), 0);
  }

 private:
  static constexpr const char* format = "sennit.partition_view";
  static constexpr int version = 3;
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

  static std::string marked(Json& view) {
    view.update({{"format", format}, {"version", version}});
    return text_of(view);
  }

  /// The caller must hold `mutex_`.
  void set_size(const std::filesystem::path& file, std::uint64_t bytes) {
    used_bytes_ += bytes;
    used_bytes_ -= std::exchange(sizes_[file], bytes);
  }

  /// Returns the number of a new entry, whose files count as used from now on.
  std::int64_t reserve(std::uint64_t view_bytes, std::uint64_t upload_bytes) {
    const std::scoped_lock lock{mutex_};
    if (used_bytes_ + view_bytes + upload_bytes > most_bytes_)
      throw Refusal{507,
                    "the store has no room for " + std::to_string(view_bytes + upload_bytes) +
                        " bytes, since it uses " + std::to_string(used_bytes_) + " of its " +
                        std::to_string(most_bytes_) +
                        ". Delete some entries, or start the server with a larger --store-mb."};
    const std::int64_t id = ++last_;
    set_size(path(id, ".json"), view_bytes);
    set_size(path(id, ".upload"), upload_bytes);
    return id;
  }

  [[nodiscard]] Json read(std::int64_t id) const {
    Json view = Json::parse(contents_of(path(id, ".json")));
    if (view.at("format") != format || !view.at("version").is_number_integer() ||
        view.at("version") < 1 || view.at("version") > version)
      throw std::runtime_error(std::string{"it is not version 1, 2 or 3 of "} + format + '.');
    return view;
  }

  std::filesystem::path folder_;
  FolderLock lock_;
  std::uint64_t most_bytes_;
  mutable std::mutex mutex_;
  std::map<std::filesystem::path, std::uint64_t> sizes_;
  std::uint64_t used_bytes_ = 0;  ///< The sum of `sizes_`.
  std::map<std::int64_t, Json> summaries_;
  std::int64_t last_ = 0;
};

}  // namespace partitioning
