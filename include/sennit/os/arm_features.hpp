#pragma once

// The optional AArch64 instructions that the CPU has. NEON itself is part of every AArch64 CPU.

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sennit::detail::os {

/// Both are false on other processors.
struct ArmFeatures {
  bool dotprod = false;  ///< Dot products of four signed bytes: `sdot`.
  bool i8mm = false;     ///< Dot products of mixed signs, and products of small matrices of bytes.
};

/// Asks Linux. On other systems it finds only `dotprod`, and only if the compiler targets it.
inline ArmFeatures arm_features() {
  ArmFeatures found;
#if defined(__aarch64__) && defined(__linux__)
  // These are HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not define.
  found.dotprod = (getauxval(AT_HWCAP) & 1U << 20U) != 0;
  found.i8mm = (getauxval(AT_HWCAP2) & 1U << 13U) != 0;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  found.dotprod = true;
#endif
  return found;
}

}  // namespace sennit::detail::os
