#pragma once

// Stands in for the library's header of this name, so that a CPU without AMX can test the
// kernels that use it. It follows the instructions' definitions, and says nothing of their speed.

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace sennit::detail::amx {

inline constexpr std::int64_t side = 16;

struct Unit {
  bool is_configured = false;
  std::array<std::array<std::array<std::uint8_t, 64>, 16>, 8> tiles{};
};

inline thread_local Unit unit;

template <int Register>
auto& tile() {
  if (!unit.is_configured) std::abort();
  return std::get<Register>(unit.tiles);
}

inline bool is_permitted() { return true; }
inline void acquire() { unit = {true}; }
inline void release() { unit = {}; }

template <int Register>
void load(const void* from, std::int64_t stride) {
  for (std::int64_t row = 0; auto& bytes : tile<Register>())
    std::memcpy(bytes.data(), static_cast<const char*>(from) + 4 * stride * row++, bytes.size());
}

template <int Register>
void stream(const void* from, std::int64_t stride) {
  load<Register>(from, stride);
}

template <int Register>
void store(float* to, std::int64_t stride) {
  for (std::int64_t row = 0; const auto& bytes : tile<Register>())
    std::memcpy(to + stride * row++, bytes.data(), bytes.size());
}

template <int Sums, int A, int B>
void add_code_product() {
  for (std::size_t i = 0; i < 256; ++i) {
    std::uint8_t* place = &tile<Sums>()[i / 16][i % 16 * 4];
    std::uint32_t sum = 0;
    std::memcpy(&sum, place, sizeof(sum));
    for (std::size_t k = 0; k < 64; ++k)
      sum += static_cast<std::uint32_t>(
          tile<A>()[i / 16][k] * static_cast<std::int8_t>(tile<B>()[k / 4][i % 16 * 4 + k % 4]));
    std::memcpy(place, &sum, sizeof(sum));
  }
}

template <int Register>
void clear() {
  tile<Register>() = {};
}

inline float half_at(const std::array<std::uint8_t, 64>& row, std::size_t index) {
  return std::bit_cast<float>(std::uint32_t{row[2 * index]} << 16U |
                              std::uint32_t{row[2 * index + 1]} << 24U);
}

template <int Sums, int A, int B>
void add_product() {
  for (std::size_t i = 0; i < 256; ++i) {
    std::uint8_t* place = &tile<Sums>()[i / 16][i % 16 * 4];
    float sum = 0;
    std::memcpy(&sum, place, sizeof(sum));
    for (std::size_t k = 0; k < 32; ++k)
      sum += half_at(tile<A>()[i / 16], k) * half_at(tile<B>()[k / 2], i % 16 * 2 + k % 2);
    std::memcpy(place, &sum, sizeof(sum));
  }
}

}  // namespace sennit::detail::amx
