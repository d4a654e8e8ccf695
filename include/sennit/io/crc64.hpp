#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace sennit::detail {

/// CRC-64/XZ: ECMA-182's polynomial, reflected, with all ones before and after. It detects every
/// change that lies within 64 consecutive bits, and misses one in 2^64 of the others.
class Crc64 {
 public:
  Crc64& add(std::string_view bytes) {
    static_assert(std::endian::native == std::endian::little);
    static const Tables tables = make_tables();
    std::uint64_t state = state_;
    for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes.data(), 8);
      word ^= state;
      state = tables[7][word & 255] ^ tables[6][(word >> 8) & 255] ^ tables[5][(word >> 16) & 255] ^
              tables[4][(word >> 24) & 255] ^ tables[3][(word >> 32) & 255] ^
              tables[2][(word >> 40) & 255] ^ tables[1][(word >> 48) & 255] ^ tables[0][word >> 56];
    }
    for (const char byte : bytes)
      state = tables[0][(state ^ static_cast<unsigned char>(byte)) & 255] ^ (state >> 8);
    state_ = state;
    return *this;
  }

  [[nodiscard]] std::uint64_t value() const { return ~state_; }

 private:
  /// `tables[k][b]` is the remainder of the byte `b` followed by `k` zero bytes ("slicing by 8").
  using Tables = std::array<std::array<std::uint64_t, 256>, 8>;

  static Tables make_tables() {
    constexpr std::uint64_t polynomial = 0xc96c5795d7870f42U;
    Tables tables{};
    for (std::size_t byte = 0; byte < 256; ++byte) {
      std::uint64_t remainder = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit)
          remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? polynomial : 0);
        table[byte] = remainder;
      }
    }
    return tables;
  }

  std::uint64_t state_ = ~std::uint64_t{0};
};

}  // namespace sennit::detail
