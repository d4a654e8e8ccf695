#pragma once

#include <string>
#include <string_view>

namespace sennit::detail {

/// Returns `text`, which must be UTF-8, as a JSON string.
inline std::string json_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (code < ' ') {
      quoted += {'\\', 'u', '0', '0', code < 16 ? '0' : '1', "0123456789abcdef"[code % 16]};
      continue;
    }
    if (character == '"' || character == '\\') quoted += '\\';
    quoted += character;
  }
  return quoted + '"';
}

}  // namespace sennit::detail
