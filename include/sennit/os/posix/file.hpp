#pragma once

#ifndef _WIN32

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <sennit/os/file_types.hpp>

namespace sennit::detail::os {

/// Returns why the last call of this thread to the system failed.
inline std::error_code last_error() { return {errno, std::generic_category()}; }

/// Returns a path as text for a message.
inline std::string path_text(const std::filesystem::path& path) { return path.string(); }

/// Returns the path that a file's contents name in UTF-8.
inline std::filesystem::path path_from_text(std::string_view text) { return text; }

/// Returns the absolute path of an existing file or folder, with all links followed.
inline std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error) {
  return std::filesystem::canonical(path, error);
}

/// Returns why `path` is not a regular file, without opening it. A pipe or a device gives
/// `errc::not_supported`.
inline std::error_code check_regular_file(const std::filesystem::path& path) {
  std::error_code error;
  static_cast<void>(std::filesystem::file_size(path, error));
  return error;
}

/// Opens a file to read. With these flags, opening a pipe does not wait for a writer.
inline constexpr int for_reading = O_RDONLY | O_NONBLOCK | O_NOCTTY;

/// Owns a file descriptor, which is closed on `exec`. If opening fails, it converts to false and
/// `errno` has the cause.
class OpenFile {
 public:
  OpenFile(const std::filesystem::path& path, int flags)
      : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// True if `path` names this file at the moment.
  [[nodiscard]] bool is_at(const std::filesystem::path& path) const {
    struct stat own {};
    struct stat named {};
    return ::fstat(descriptor_, &own) == 0 && ::lstat(path.c_str(), &named) == 0 &&
           own.st_dev == named.st_dev && own.st_ino == named.st_ino;
  }

  /// Takes an exclusive lock until the file is closed. False if another holds one, or if the file
  /// system has no locks.
  [[nodiscard]] bool try_lock() const {
#ifdef __EMSCRIPTEN__  // whose `flock` always succeeds, and locks nothing
    errno = ENOLCK;
    return false;
#else
    return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
#endif
  }

  /// Returns the file's present size and time of modification, or nothing if the system fails.
  [[nodiscard]] std::optional<FileVersion> version() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) return {};
#ifdef __APPLE__
    return FileVersion{status.st_size, status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
    return FileVersion{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
  }

  /// Fills `to` from `offset` on, and returns the count of bytes, which is short only at the file's
  /// end. Returns nothing if the system fails. Several threads may read at once.
  [[nodiscard]] std::optional<std::size_t> read(std::int64_t offset,
                                                std::span<std::byte> to) const {
    std::size_t done = 0;
    while (done < to.size()) {
      const auto count = ::pread(descriptor_, &to[done], std::min(to.size() - done, most_at_once),
                                 offset + static_cast<std::int64_t>(done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return {};
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    return done;
  }

  [[nodiscard]] std::error_code write(FileParts parts) const {
    for (std::span<const std::byte> rest : parts) {
      while (!rest.empty()) {
        const auto written = ::write(descriptor_, rest.data(), std::min(rest.size(), most_at_once));
        if (written < 0 && errno != EINTR) return last_error();
        if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
      }
    }
    return {};
  }

 private:
  /// macOS refuses to read or write 2 GiB in one call.
  static constexpr std::size_t most_at_once = std::size_t{1} << 30U;

  int descriptor_;
};

}  // namespace sennit::detail::os

#endif
