#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace sennit::detail {

/// FNV-1a's step on whole words: quick, and not cryptographic. Checkpoints hold its values, and
/// `Layers` seeds weights with it, so it must never change.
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

/// A hash for trees, whose words may be other digests. Every word goes through SplitMix64's
/// finaliser, and every text is preceded by its length, so moving a part changes the value. It is
/// the same on every platform, and not cryptographic. Checkpoints hold its values, so it must never
/// change.
struct Digest {
  std::uint64_t value = 0;

  constexpr Digest& add(std::uint64_t word) {
    value = (value ^ word) + 0x9e3779b97f4a7c15U;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    value ^= value >> 31;
    return *this;
  }

  /// Takes the bytes eight at a time, as little-endian words.
  constexpr Digest& add(std::string_view text) {
    add(text.size());
    for (std::size_t start = 0; start < text.size(); start += 8) {
      std::uint64_t word = 0;
      for (std::size_t i = start; i < text.size() && i < start + 8; ++i)
        word |= std::uint64_t{static_cast<unsigned char>(text[i])} << (8 * (i - start));
      add(word);
    }
    return *this;
  }
};

/// Tells whether large data have changed, at about the speed of reading them: `Hash` on eight
/// interleaved streams of words. Its values are never stored.
[[gnu::hot]] inline std::uint64_t checksum(std::span<const std::byte> bytes) {
  std::array<std::uint64_t, 8> streams{};
  for (; bytes.size() >= sizeof streams; bytes = bytes.subspan(sizeof streams)) {
    for (std::size_t i = 0; i < streams.size(); ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes.data() + i * sizeof word, sizeof word);
      // A product carries only upwards, so without the rotation two changed signs would cancel.
      streams[i] = Hash{std::rotl(streams[i], 29)}.add(word).value;
    }
  }
  Digest all{Hash{}.add_bytes(bytes).value};
  for (const std::uint64_t stream : streams) all.add(stream);
  return all.value;
}

/// A hash as 16 hexadecimal digits in lower case.
inline std::string hex_digits(std::uint64_t hash) {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(hash >> shift) & 15];
  return digits;
}

}  // namespace sennit::detail
