#pragma once

// Hints to the compiler and the cache that change no result, and are the same on every target.

#include <cstdint>

#include <sennit/simd/target.hpp>

namespace sennit::detail {

/// Returns `value`, but the optimiser no longer knows where it came from. That stops GCC from
/// computing a kernel's addresses ahead, or carrying loaded values from one iteration to the next,
/// and spilling both.
template <class T>
SENNIT_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// Returns the address that `base[offset]` would have. Unlike a pointer, it may lie outside the
/// buffer.
template <class T>
SENNIT_INLINE std::uintptr_t address_of(const T* base, std::int64_t offset) {
  return reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T);
}

/// Starts to fetch a line into L2. Any address is harmless.
SENNIT_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-no-int-to-ptr)
}
template <class T>
SENNIT_INLINE void prefetch(const T* base, std::int64_t offset) {
  prefetch(address_of(base, offset));
}

/// Starts to fetch a line into L1.
template <class T>
SENNIT_INLINE void prefetch_near(const T* base, std::int64_t offset) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(address_of(base, offset)));  // NOLINT(*-no-int-to-ptr)
}

/// Starts to fetch `count` floats into L2.
SENNIT_INLINE void prefetch_floats(const float* base, std::int64_t offset, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += 16) prefetch(base, offset + i);
  // GCC drops the calls of a function that only prefetches, as having no effect.
  asm volatile("");
}

}  // namespace sennit::detail
