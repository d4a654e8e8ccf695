#pragma once

#include <string>

namespace sennit::detail {

/// Returns `text` with its ASCII letters in lower case, in any locale.
inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

}  // namespace sennit::detail
