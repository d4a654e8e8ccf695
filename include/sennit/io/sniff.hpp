#pragma once

// Describes, for error messages, a file that is not of the expected format.

#include <algorithm>
#include <string>
#include <string_view>

#include <sennit/core/error.hpp>

namespace sennit::detail {

/// Returns the first few of `bytes` for a message, with a question mark for each that cannot be
/// printed.
inline std::string printable(std::string_view bytes) {
  std::string text{bytes.substr(0, 24)};
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

/// Returns a description of `file` if it is of a kind that people often pass by mistake, or null.
inline const char* guess_other_format(std::string_view file) {
  if (file.empty()) return "an empty file";
  if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer (run git lfs pull)";
  if (file.starts_with("PK\x03\x04"))
    return "a zip archive, such as torch.save or numpy.savez writes";
  if (file.starts_with("\x1f\x8b")) return "a gzip archive";
  if (file.starts_with("\x93NUMPY")) return "a .npy file";
  const std::string_view text =
      file.substr(std::min(file.find_first_not_of(" \t\r\n"), file.size()));
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML"}) {
    if (text.starts_with(tag)) return "an HTML page";
  }
  return nullptr;
}

/// Throws if `file` is of a kind that people often pass by mistake. `format` is what it should be.
inline void require_plausible(std::string_view file, const char* format) {
  if (const char* other = guess_other_format(file))
    fail(ErrorCode::malformed_file, {"this is ", other, ", but must be ", format, "."});
}

}  // namespace sennit::detail
