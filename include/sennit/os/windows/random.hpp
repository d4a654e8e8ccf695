#pragma once

#ifdef _WIN32

#include <cstdint>
#include <optional>

#include <sennit/os/windows/bcrypt.hpp>

namespace sennit::detail::os {

/// Returns 64 bits that nobody can predict, or nothing if the system fails.
inline std::optional<std::uint64_t> random_word() {
  const win32::Bcrypt* bcrypt = win32::Bcrypt::find();
  std::uint64_t word = 0;
  if (bcrypt == nullptr ||
      bcrypt->gen_random(nullptr, &word, sizeof word, win32::bcrypt_use_system_preferred_rng) != 0)
    return {};
  return word;
}

}  // namespace sennit::detail::os

#endif
