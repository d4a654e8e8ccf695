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

inline Isa detect_isa() {
  const os::CpuFeatures cpu = os::cpu_features();
  if (cpu.avx512) return Isa::avx512;
  return cpu.avx2 ? Isa::avx2 : Isa::portable;
}

inline std::optional<Isa> environment_isa() {
  const char* name = std::getenv("SENNIT_ISA");  // NOLINT(concurrency-mt-unsafe): only read
  if (name == nullptr || *name == '\0') return std::nullopt;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (to_string(isa) == name) return isa;
  }
  fail({"SENNIT_ISA is \"", name, "\", but must be avx512, avx2 or portable, or be unset."});
}

/// Returns the best instruction set within the CPU's, the environment's and the caller's limits.
inline Isa choose_isa(std::optional<Isa> cap) {
  static const Isa detected = detect_isa();
  if (cap && to_string(*cap) == "unknown") {
    fail({"The option isa is ", static_cast<int>(*cap), ", but must be a value of sennit::Isa."});
  }
  Isa isa = detected;
  for (const std::optional<Isa>& limit : {cap, environment_isa()}) {
    if (limit && *limit < isa) isa = *limit;
  }
  return isa;
}

}  // namespace detail

/// Returns the instruction sets that this CPU has and `SENNIT_ISA` allows, the best one last.
[[nodiscard]] inline std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (detail::choose_isa(isa) == isa) isas.push_back(isa);
  }
  return isas;
}

}  // namespace sennit
