#pragma once

// The types that the files of every system share.

#include <cstddef>
#include <cstdint>
#include <span>

namespace sennit::detail::os {

using FileParts = std::span<const std::span<const std::byte>>;

/// What tells one version of a file's contents from the next.
struct FileVersion {
  std::int64_t bytes = 0;
  std::int64_t modified_seconds = 0;
  std::int64_t modified_nanoseconds = 0;

  bool operator==(const FileVersion&) const = default;
};

}  // namespace sennit::detail::os
