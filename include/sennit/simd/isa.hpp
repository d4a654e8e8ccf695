#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/kernel_choices.hpp>
#include <sennit/os/cpu_features.hpp>

namespace sennit {

namespace detail {

/// Every instruction set, from the least to the best. A cap allows those up to itself, so the cap
/// of one kind of processor has a meaning on another.
inline constexpr Isa isas_by_rank[] = {Isa::portable, Isa::neon, Isa::avx2, Isa::avx512};

inline bool cpu_has(Isa isa) {
#ifdef __aarch64__
  if (isa == Isa::neon) return true;
#endif
  static const os::CpuFeatures cpu = os::cpu_features();
  return isa == Isa::portable || (isa == Isa::avx2 && cpu.avx2) ||
         (isa == Isa::avx512 && cpu.avx512);
}

inline std::optional<Isa> environment_isa() {
  const char* name = std::getenv("SENNIT_ISA");  // NOLINT(concurrency-mt-unsafe): only read
  if (name == nullptr || *name == '\0') return std::nullopt;
  for (const Isa isa : isas_by_rank) {
    if (to_string(isa) == name) return isa;
  }
  fail({"SENNIT_ISA is \"", name, "\", but must be neon, avx512, avx2 or portable, or be unset."});
}

/// Returns the best instruction set within the CPU's, the environment's and the caller's limits.
inline Isa choose_isa(std::optional<Isa> cap) {
  if (cap && to_string(*cap) == "unknown") {
    fail({"The option isa is ", static_cast<int>(*cap), ", but must be a value of sennit::Isa."});
  }
  const std::optional<Isa> environment = environment_isa();
  Isa best = Isa::portable;
  for (const Isa isa : isas_by_rank) {
    if (cpu_has(isa)) best = isa;
    if (isa == cap || isa == environment) break;
  }
  return best;
}

}  // namespace detail

/// Returns the instruction sets that this CPU has and `SENNIT_ISA` allows, the best one last.
[[nodiscard]] inline std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
  for (const Isa isa : detail::isas_by_rank) {
    if (detail::choose_isa(isa) == isa) isas.push_back(isa);
  }
  return isas;
}

}  // namespace sennit
