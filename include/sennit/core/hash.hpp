#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sennit::detail {

/// FNV-1a's step on whole words. It tells honest things apart, and no more. Checkpoints hold it.
struct Hash {
  std::uint64_t value = 0;

  constexpr Hash& add(std::uint64_t word) {
    value = (value ^ word) * 0x100000001b3U;
    return *this;
  }

  constexpr Hash& add(std::string_view text) {
    for (const char letter : text) add(static_cast<unsigned char>(letter));
    return *this;
  }

  template <class T>
  Hash& add_bytes(std::span<T> values) {
    return add({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
};

}  // namespace sennit::detail
