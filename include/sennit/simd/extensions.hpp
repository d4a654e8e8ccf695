#pragma once

#include <cstdlib>
#include <string_view>

#include <sennit/os/arm_features.hpp>
#include <sennit/os/cpu_features.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit::detail {

/// Instructions for narrow numbers, which some CPUs have on top of a target.
struct Extensions {
  bool avx2_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  /// True if a product of bf16 pairs takes no longer than one of floats, as on Zen 4 and Zen 5.
  bool fast_bf16 = false;
  bool amx_bf16 = false;
  bool amx_int8 = false;
  bool dotprod = false;
  bool i8mm = false;

  /// Returns whether `isa` has a dot product of unsigned and signed bytes.
  [[nodiscard]] bool vnni(Isa isa) const {
    if (isa == Isa::neon) return i8mm;
    return isa == Isa::avx512 ? avx512_vnni : isa == Isa::avx2 && avx2_vnni;
  }
  /// Returns whether `isa` has a dot product of signed bytes.
  [[nodiscard]] bool sdot(Isa isa) const { return isa == Isa::neon && dotprod; }
  [[nodiscard]] bool bf16(Isa isa) const { return isa == Isa::avx512 && avx512_bf16; }
};

/// Returns the CPU's extensions, or none if the environment has `SENNIT_EXTENSIONS=none`.
inline Extensions detect_extensions() {
  const char* asked = std::getenv("SENNIT_EXTENSIONS");  // NOLINT(concurrency-mt-unsafe): only read
  if (asked != nullptr && *asked != '\0') {
    if (std::string_view{asked} == "none") return {};
    fail({"SENNIT_EXTENSIONS is \"", asked, "\", but must be none, or be unset."});
  }
  const os::CpuFeatures cpu = os::cpu_features();
  const os::ArmFeatures arm = os::arm_features();
  return {.avx2_vnni = cpu.avx2_vnni,
          .avx512_vnni = cpu.avx512_vnni,
          .avx512_bf16 = cpu.avx512_bf16,
          .fast_bf16 = cpu.is_amd && cpu.avx512_bf16,
          .amx_bf16 = cpu.amx_bf16,
          .amx_int8 = cpu.amx_int8,
          .dotprod = arm.dotprod,
          .i8mm = arm.i8mm};
}

/// Returns the extensions that new plans may use. The tests clear them, to reach the kernels of
/// older CPUs.
inline Extensions& extensions() {
  static Extensions detected = detect_extensions();
  return detected;
}

}  // namespace sennit::detail
