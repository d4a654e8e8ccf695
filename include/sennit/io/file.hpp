#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/os/draft_file.hpp>
#include <sennit/os/file.hpp>

namespace sennit {
namespace detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[noreturn]] inline void fail_on_file(const std::filesystem::path& path, const char* action,
                                      std::error_code cause) {
  fail(ErrorCode::io,
       {os::path_text(path), ": cannot ", action, " the file: ", cause.message(), "."});
}

/// A regular file that is open for reading. It stays the same file if its name is changed or
/// removed. Several threads may read it at once.
class InputFile {
 public:
  /// Throws if `path` is a device or a pipe, which might never end.
  explicit InputFile(const std::filesystem::path& path)
      : path_(regular_file(path)), file_(path_, os::for_reading) {
    const std::optional<os::FileVersion> version = file_ ? file_.version() : std::nullopt;
    if (!version) fail_on_file(path, "read", os::last_error());
    version_ = *version;
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const os::OpenFile& handle() const { return file_; }

  /// Returns the size that the file had when it was opened.
  [[nodiscard]] int64_t size() const { return version_.bytes; }

  /// Fills `to` from `offset` on, and returns the count of bytes, which is short only at the end.
  [[nodiscard]] std::size_t read_some(int64_t offset, std::span<std::byte> to) const {
    const std::optional<std::size_t> count = file_.read(offset, to);
    if (!count) fail_on_file(path_, "read", os::last_error());
    return *count;
  }

  /// True if the file's size and time of modification are still those at its opening.
  [[nodiscard]] bool is_unchanged() const { return file_.version() == version_; }

  /// Fills all of `to` from `offset` on, with what the file held when it was opened, or throws.
  void read(int64_t offset, std::span<std::byte> to) const {
    // A write sets the time before the bytes, so one check after the reading covers all of it.
    if (read_some(offset, to) == to.size() && is_unchanged()) return;
    fail(ErrorCode::io, {os::path_text(path_),
                         ": the file was changed in place while it was in use; load it again. ",
                         "To replace a file that is in use, write a new one and rename it."});
  }

 private:
  /// Returns `path` if it names a regular file. That is checked before it is opened, since opening
  /// a device can have effects.
  static std::filesystem::path regular_file(const std::filesystem::path& path) {
    const std::error_code error = os::check_regular_file(path);
    if (error == std::errc::not_supported) {
      fail(ErrorCode::io,
           {os::path_text(path), ": this is a pipe or a device, but must be a regular file."});
    }
    if (error) fail_on_file(path, "read", error);
    return path;
  }

  std::filesystem::path path_;
  os::OpenFile file_;
  os::FileVersion version_;
};

/// Reads all of a regular file.
inline std::vector<std::byte> read_file(const std::filesystem::path& path) {
  const InputFile file{path};
  std::vector<std::byte> bytes(to_size(file.size()));
  bytes.resize(file.read_some(0, bytes));
  return bytes;
}

/// Writes a new file beside `path` and renames it, so that a full disk or a crash leaves the old
/// file whole. A link is followed, and a device or a pipe is written as it is.
inline void write_file(const std::filesystem::path& path, os::FileParts parts) {
  if (const std::error_code error = os::replace_contents(path, parts))
    fail_on_file(path, "write", error);
}

}  // namespace detail

/// Makes `bytes` the contents of the file at `path`, as all of Sennit's writers do: a reader, a
/// full disk or a kill finds either the old file or the new one, whole.
inline void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  detail::write_file(path, std::array{std::as_bytes(std::span{bytes})});
}

}  // namespace sennit
