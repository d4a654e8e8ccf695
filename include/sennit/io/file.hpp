#pragma once

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <sennit/core/error.hpp>

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace sennit::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

inline std::error_code last_error() { return {errno, std::generic_category()}; }

[[noreturn]] inline void fail_on_file(const std::filesystem::path& path, const char* action,
                                      std::error_code cause) {
  fail({path.string(), ": cannot ", action, " the file: ", cause.message(), "."});
}

/// All of a regular file. A device or a pipe might never end, and is refused.
inline std::vector<std::byte> read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) {
    fail({path.string(), ": this is a pipe or a device, but must be a regular file."});
  }
  if (error) fail_on_file(path, "read", error);
  const File file{std::fopen(path.string().c_str(), "rb")};
  if (!file) fail_on_file(path, "read", last_error());
  std::vector<std::byte> bytes(size);
  if (size > 0) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) fail_on_file(path, "read", last_error());
  return bytes;
}

using FileParts = std::span<const std::span<const std::byte>>;

inline std::error_code write_and_close(File file, FileParts parts, [[maybe_unused]] bool sync) {
  if (!file) return last_error();
  for (const std::span<const std::byte> part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1)
      return last_error();
  }
  if (std::fflush(file.get()) != 0) return last_error();
#if __has_include(<unistd.h>)
  if (sync && fsync(fileno(file.get())) != 0) return last_error();
#endif
  return std::fclose(file.release()) == 0 ? std::error_code{} : last_error();
}

/// Writes a new file beside `path` and renames it, so that a full disk or a crash leaves the old
/// file whole. A link is followed, and a device or a pipe is written as it is.
inline void write_file(const std::filesystem::path& path, FileParts parts) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    error = write_and_close(File{std::fopen(path.string().c_str(), "wb")}, parts, false);
    if (error) fail_on_file(path, "write", error);
    return;
  }
  // Renaming would replace a file that may not be written, and a link in place of its target.
  if (fs::exists(old) && !File{std::fopen(path.string().c_str(), "ab")}) {
    fail_on_file(path, "write", last_error());
  }
  fs::path target = path;
  for (int links = 0; fs::is_symlink(target, error); ++links) {
    if (links == 40)
      fail_on_file(path, "write", std::make_error_code(std::errc::too_many_symbolic_link_levels));
    target = target.parent_path() / fs::read_symlink(target, error);
  }

  // The clock tells processes apart, and the count threads.
  static std::atomic<unsigned> count{0};
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const fs::path draft =
      target.parent_path() / (".sennit-" + std::to_string(now) + '-' + std::to_string(count++));
  File file{std::fopen(draft.string().c_str(), "wbx")};
  if (!file) fail_on_file(path, "write", last_error());
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), error);
  error = write_and_close(std::move(file), parts, true);
  if (!error) fs::rename(draft, target, error);
  if (error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    fail_on_file(path, "write", error);
  }
#if __has_include(<unistd.h>)
  // So that the new name outlasts a power cut. Some file systems refuse, and the file is whole
  // anyway.
  if (const File folder{std::fopen((target.parent_path() / ".").string().c_str(), "rb")})
    static_cast<void>(fsync(fileno(folder.get())));
#endif
}

}  // namespace sennit::detail
