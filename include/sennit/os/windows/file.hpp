#pragma once

#ifdef _WIN32

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <sennit/os/file_types.hpp>
#include <sennit/os/windows/kernel32.hpp>

namespace sennit::detail::os {

/// Returns why the last call of this thread to the system failed.
inline std::error_code last_error() {
  return {static_cast<int>(win32::get_last_error()), std::system_category()};
}

/// Returns a path as UTF-8 for a message. `path::string` would throw for some names, and with some
/// standard libraries it gives the local code page.
inline std::string path_text(const std::filesystem::path& path) {
  const std::wstring& wide = path.native();
  std::string text(3 * wide.size(), '\0');
  text.resize(static_cast<std::size_t>(win32::wide_char_to_multi_byte(
      win32::cp_utf8, 0, wide.data(), static_cast<int>(wide.size()), text.data(),
      static_cast<int>(text.size()), nullptr, nullptr)));
  return text;
}

/// Returns the path that a file's contents name in UTF-8. A byte that is not UTF-8 becomes U+FFFD.
inline std::filesystem::path path_from_text(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const auto size = static_cast<int>(text.size());
  wide.resize(static_cast<std::size_t>(
      win32::multi_byte_to_wide_char(win32::cp_utf8, 0, text.data(), size, wide.data(), size)));
  return wide;
}

/// Returns the text that `call(to, size)` gives, or an empty one if it fails. With too little room,
/// such a call returns the size that it needs.
inline std::wstring wide_text_from(const auto& call) {
  std::wstring text(256, L'\0');
  for (std::size_t room = 0; room < text.size();) {
    room = text.size();
    text.resize(call(text.data(), static_cast<win32::Dword>(room)));
  }
  return text;
}

/// A path in the form that the system is given: absolute, and with the prefix that lifts the limit
/// of 260 characters.
class SystemPath {
 public:
  explicit SystemPath(const std::filesystem::path& path) : text_(path.native()) {
    if (text_.starts_with(verbatim)) return;
    text_ = wide_text_from([&](wchar_t* to, win32::Dword size) {
      return win32::get_full_path_name(path.c_str(), size, to, nullptr);
    });
    if (text_.empty() || is_device() || text_.starts_with(verbatim)) return;
    if (text_.starts_with(LR"(\\)")) text_.replace(0, 1, L"UNC");
    text_.insert(0, verbatim);
  }

  /// True for a pipe, and for a device such as NUL or CON.
  [[nodiscard]] bool is_device() const { return text_.starts_with(LR"(\\.\)"); }
  [[nodiscard]] const std::wstring& text() const { return text_; }

  /// Returns the path of another file in this one's folder.
  [[nodiscard]] SystemPath sibling(const std::wstring& name) const {
    SystemPath other = *this;
    other.text_.replace(text_.rfind(L'\\') + 1, std::wstring::npos, name);
    return other;
  }

 private:
  static constexpr std::wstring_view verbatim = LR"(\\?\)";

  std::wstring text_;
};

/// Returns why `path` is not a regular file, without opening it. A pipe or a device gives
/// `errc::not_supported`.
inline std::error_code check_regular_file(const std::filesystem::path& path) {
  const SystemPath full{path};
  if (full.is_device()) return std::make_error_code(std::errc::not_supported);
  const win32::Dword attributes = win32::get_file_attributes(full.text().c_str());
  if (attributes == win32::invalid_file_attributes) return last_error();
  if ((attributes & win32::file_attribute_directory) != 0)
    return std::make_error_code(std::errc::is_a_directory);
  return {};
}

/// How to open a file. By default it must exist, and others may still write, rename or remove it.
struct OpenMode {
  win32::Dword access = 0;
  win32::Dword sharing =
      win32::file_share_read | win32::file_share_write | win32::file_share_delete;
  win32::Dword disposition = win32::open_existing;
  win32::Dword flags = 0;
  win32::SecurityAttributes* security = nullptr;
};

inline constexpr OpenMode for_reading{.access = win32::generic_read};

/// Owns the handle of a file, which child processes do not inherit. If opening fails, it converts
/// to false and `last_error` has the cause.
class OpenFile {
 public:
  OpenFile(const SystemPath& path, const OpenMode& mode)
      : handle_(win32::create_file(path.text().c_str(), mode.access, mode.sharing, mode.security,
                                   mode.disposition, mode.flags, nullptr)) {}
  OpenFile(const std::filesystem::path& path, const OpenMode& mode)
      : OpenFile(SystemPath{path}, mode) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (*this) win32::close_handle(handle_);
  }

  explicit operator bool() const { return handle_ != win32::invalid_handle(); }
  [[nodiscard]] win32::Handle handle() const { return handle_; }

  /// Returns the file's path with all links followed, or an empty one if the system fails.
  [[nodiscard]] std::filesystem::path final_path() const {
    return wide_text_from([&](wchar_t* to, win32::Dword size) {
      return win32::get_final_path_name_by_handle(handle_, to, size, 0);
    });
  }

  /// Returns the file's present size and time of modification, or nothing if the system fails.
  [[nodiscard]] std::optional<FileVersion> version() const {
    win32::FileInformation status{};
    if (win32::get_file_information_by_handle(handle_, &status) == 0) return {};
    const auto join = [](std::int64_t high, std::int64_t low) { return high << 32 | low; };
    constexpr std::int64_t ticks_per_second = 10'000'000;
    const std::int64_t ticks = join(status.written[1], status.written[0]);
    return FileVersion{join(status.bytes_high, status.bytes_low), ticks / ticks_per_second,
                       ticks % ticks_per_second * 100};
  }

  /// Fills `to` from `offset` on, and returns the count of bytes, which is short only at the file's
  /// end. Returns nothing if the system fails. Several threads may read at once.
  [[nodiscard]] std::optional<std::size_t> read(std::int64_t offset,
                                                std::span<std::byte> to) const {
    std::size_t done = 0;
    while (done < to.size()) {
      win32::Overlapped at{.offset = offset + static_cast<std::int64_t>(done)};
      win32::Dword count = 0;
      if (win32::read_file(handle_, &to[done], at_once(to.size() - done), &count, &at) == 0 &&
          win32::get_last_error() != win32::error_handle_eof)
        return {};
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  [[nodiscard]] std::error_code write(FileParts parts) const {
    for (std::span<const std::byte> rest : parts) {
      while (!rest.empty()) {
        win32::Dword written = 0;
        if (win32::write_file(handle_, rest.data(), at_once(rest.size()), &written, nullptr) == 0)
          return last_error();
        rest = rest.subspan(written);
      }
    }
    return {};
  }

 private:
  /// Returns how many of `bytes` one call moves. Its count has 32 bits, and some network drives
  /// refuse much less.
  static win32::Dword at_once(std::size_t bytes) {
    return static_cast<win32::Dword>(std::min(bytes, std::size_t{16} << 20U));
  }

  win32::Handle handle_;
};

/// Returns the absolute path of an existing file or folder, with all links followed. MinGW's
/// `filesystem::canonical` follows none.
inline std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error) {
  const SystemPath full{path};
  error = std::make_error_code(std::errc::not_supported);
  if (full.is_device()) return {};
  // Only with this flag can a folder be opened.
  const OpenFile file{full, {.flags = win32::file_flag_backup_semantics}};
  std::filesystem::path real = file ? file.final_path() : std::filesystem::path{};
  error = real.empty() ? last_error() : std::error_code{};
  // Without its prefix the path is an ordinary one, to which "a/b" may be appended.
  const std::wstring& text = real.native();
  if (text.starts_with(LR"(\\?\UNC\)")) return L'\\' + text.substr(7);
  if (text.starts_with(LR"(\\?\)")) return text.substr(4);
  return real;
}

}  // namespace sennit::detail::os

#endif
