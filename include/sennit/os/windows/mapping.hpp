#pragma once

#ifdef _WIN32

#include <cstddef>
#include <string_view>

#include <sennit/os/windows/file.hpp>

namespace sennit::detail::os {

/// A file's first bytes, mapped read-only. No program can shorten the file meanwhile, so a mapping
/// should be short-lived.
class FileMapping {
 public:
  /// Maps nothing.
  FileMapping() = default;

  /// If the system refuses, as it does for an empty file, the mapping converts to false.
  FileMapping(const OpenFile& file, std::size_t bytes) : bytes_(bytes) {
    const win32::Handle section =
        win32::create_file_mapping(file.handle(), nullptr, win32::page_readonly, 0, 0, nullptr);
    if (section == nullptr) return;
    start_ = win32::map_view_of_file(section, win32::file_map_read, 0, 0, bytes);
    win32::close_handle(section);  // the view keeps it alive
  }

  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping() {
    if (*this) win32::unmap_view_of_file(start_);
  }

  explicit operator bool() const { return start_ != nullptr; }
  [[nodiscard]] std::string_view text() const { return {static_cast<const char*>(start_), bytes_}; }

  /// Takes the pages that were read out of the process's resident memory. They stay readable.
  void release_pages() const {
    // This is the documented effect of unlocking pages that are not locked.
    if (*this) win32::virtual_unlock(start_, bytes_);
  }

 private:
  void* start_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace sennit::detail::os

#endif
