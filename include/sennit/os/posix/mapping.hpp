#pragma once

#ifndef _WIN32

#include <sys/mman.h>

#include <cstddef>
#include <string_view>

#include <sennit/os/posix/file.hpp>

namespace sennit::detail::os {

/// A file's first bytes, mapped read-only. Reading a part that another program has since cut off
/// the file raises SIGBUS, so a mapping should be short-lived.
class FileMapping {
 public:
  /// Maps nothing.
  FileMapping() = default;

  /// If the system refuses, as it does for an empty file, the mapping converts to false.
  FileMapping(const OpenFile& file, std::size_t bytes)
      : start_(::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.descriptor(), 0)),
        bytes_(bytes) {}

  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping() {
    if (*this) ::munmap(start_, bytes_);
  }

  explicit operator bool() const { return start_ != MAP_FAILED; }
  [[nodiscard]] std::string_view text() const { return {static_cast<const char*>(start_), bytes_}; }

  /// Takes the pages that were read out of the process's resident memory. They stay readable.
  void release_pages() const {
    if (*this) ::madvise(start_, bytes_, MADV_DONTNEED);
  }

 private:
  void* start_ = MAP_FAILED;
  std::size_t bytes_ = 0;
};

}  // namespace sennit::detail::os

#endif
