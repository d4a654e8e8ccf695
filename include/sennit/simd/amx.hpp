#pragma once

// Intel's matrix unit, AMX: eight registers of 16 rows by 16 words, and their products.
// The functions here are in assembly and take only pointers, so they need no target region and no
// header.

#ifdef __x86_64__

#include <cstdint>

#include <sennit/os/cpu_features.hpp>
#include <sennit/simd/target.hpp>

namespace sennit::detail::amx {

/// The number of rows in a tile register, and of 32-bit words in each row.
inline constexpr std::int64_t side = 16;

/// Returns whether this process may use the tile registers. The first call asks the system.
inline bool is_permitted() {
  static const bool granted = os::request_amx();
  return granted;
}

/// Configures all tile registers to their full size, and zeroes them. Under the ABI, no caller may
/// rely on their contents across a call.
SENNIT_INLINE void acquire() {
  struct alignas(64) Configuration {
    std::uint8_t palette[16] = {1};
    std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration whole;
  asm volatile("ldtilecfg %0" : : "m"(whole));
}

/// Releases the tile registers, so that the system need not save them when it switches threads.
SENNIT_INLINE void release() { asm volatile("tilerelease"); }

/// Loads a tile register from rows that are `stride` words apart.
template <int Register>
SENNIT_INLINE void load(const void* from, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
               :
               : "r"(from), "r"(stride), "n"(Register)
               : "memory");
}

/// Loads a tile register as `load` does, with a hint that the data should not stay in L1.
template <int Register>
SENNIT_INLINE void stream(const void* from, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2"
               :
               : "r"(from), "r"(stride), "n"(Register)
               : "memory");
}

template <int Register>
SENNIT_INLINE void store(float* to, std::int64_t stride) {  // NOLINT(*-non-const-parameter)
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "n"(Register) : "memory");
}

template <int Register>
SENNIT_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "n"(Register));
}

/// Sums += A B, where each word of A and of B is two steps of depth.
template <int Sums, int A, int B>
SENNIT_INLINE void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(Sums), "n"(A), "n"(B));
}

/// Sums += A B in int32, where each word of A is four unsigned bytes, and of B four signed ones.
template <int Sums, int A, int B>
SENNIT_INLINE void add_code_product() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(Sums), "n"(A), "n"(B));
}

}  // namespace sennit::detail::amx

#endif
