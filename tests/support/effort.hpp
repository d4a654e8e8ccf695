#pragma once

// How much the tests try. Slow emulators ask for less, and long runs for more.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include <sennit/core.hpp>

namespace sennit::test {

/// The cases of a property test: `usual`, scaled by the percentage in SENNIT_TEST_EFFORT.
inline std::int64_t cases(std::int64_t usual) {
  const char* effort = std::getenv("SENNIT_TEST_EFFORT");  // NOLINT(concurrency-mt-unsafe)
  if (effort == nullptr) return usual;
  return std::max<std::int64_t>(usual * std::strtol(effort, nullptr, 10) / 100, 1);
}

/// Every target that the CPU has, or only the best if SENNIT_TEST_BEST_ISA is set.
inline std::vector<Isa> tested_isas() {
  std::vector<Isa> isas = supported_isas();
  if (std::getenv("SENNIT_TEST_BEST_ISA") != nullptr) return {isas.back()};  // NOLINT(*-mt-unsafe)
  return isas;
}

}  // namespace sennit::test
