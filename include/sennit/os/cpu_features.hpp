#pragma once

// The x86 instructions that the CPU has and the operating system lets a program use.

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace sennit::detail::os {

/// All are false on other processors.
struct CpuFeatures {
  bool avx2 = false;    ///< AVX2, with FMA and F16C.
  bool avx512 = false;  ///< AVX-512 F, VL, BW and DQ, on top of `avx2`.
  // The extensions below are the CPU's own bits. Each is usable only with its base set above.
  bool avx2_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool amx_bf16 = false;  ///< Using it or the next also takes `request_amx`.
  bool amx_int8 = false;
  bool is_amd = false;
};

inline CpuFeatures cpu_features() {
  CpuFeatures found;
#ifdef __x86_64__
  struct Leaf {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
  };
  // A leaf that the CPU lacks reads as zeros.
  const auto read = [](unsigned number, unsigned subleaf) {
    Leaf leaf;
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
  };
  const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };

  const Leaf extended = read(7, 0);
  if (has(read(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) {
    // The CPUID bits are not enough: the operating system must save the wider registers too.
    unsigned saved_state = 0;
    asm volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
    found.avx2 = has(extended.ebx, bit_AVX2) && has(saved_state, 0x06);
    found.avx512 = found.avx2 && has(saved_state, 0xe0) &&
                   has(extended.ebx, bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ);
  }
  found.avx512_vnni = has(extended.ecx, 1U << 11U);
  found.amx_bf16 = has(extended.edx, 1U << 22U | 1U << 24U);
  found.amx_int8 = has(extended.edx, 1U << 25U | 1U << 24U);
  const Leaf newer = extended.eax >= 1 ? read(7, 1) : Leaf{};
  found.avx2_vnni = has(newer.eax, 1U << 4U);
  found.avx512_bf16 = has(newer.eax, 1U << 5U);
  found.is_amd = read(0, 0).ebx == signature_AMD_ebx;
#endif
  return found;
}

/// Asks Linux to let this process use AMX's tile registers, and returns whether it may. Linux
/// refuses while some thread has an alternate signal stack that is too small to save them on.
inline bool request_amx() {
#if defined(__x86_64__) && defined(__linux__) && defined(__LP64__)
  std::int64_t result = 158;  // arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
  asm volatile("syscall" : "+a"(result) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
  return result == 0;
#else
  return false;
#endif
}

}  // namespace sennit::detail::os
