#pragma once

#ifndef _WIN32

#include <cstdint>
#include <optional>
#include <random>

namespace sennit::detail::os {

/// Returns 64 bits that nobody can predict, or nothing if the system fails.
inline std::optional<std::uint64_t> random_word() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{}(source);
}

}  // namespace sennit::detail::os

#endif
