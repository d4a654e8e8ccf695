#include "support/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <fstream>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <sennit/core.hpp>

#define SENNIT_KERNEL_TEXT "support/peak.inl"
#include <sennit/simd/each_target.inl>

namespace sennit::detail {
namespace {

auto peak_kernel() {
  const Isa isa = supported_isas().back();
  return SENNIT_FOR_ISA(isa, spin_multiply_adds);
}

}  // namespace
}  // namespace sennit::detail

namespace sennit::bench {

std::string cpu_name() {
  std::ifstream file{"/proc/cpuinfo"};
  std::map<std::string, std::string> fields;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    fields[line.substr(0, line.find_last_not_of("\t ", colon - 1) + 1)] = line.substr(colon + 2);
  }
  if (!fields.contains("model name")) return "an unnamed CPU";
  return fields["model name"] + " (family " + fields["cpu family"] + ", model " + fields["model"] +
         ")";
}

double measure_peak_gflops(int threads) {
  const auto kernel = detail::peak_kernel();
  OpenMp team{threads};
  std::vector<double> flops(static_cast<std::size_t>(threads));
  const auto spin = [&](int worker) noexcept {
    flops[static_cast<std::size_t>(worker)] = kernel(300'000);
  };
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    team.run(Task{spin});
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, std::accumulate(flops.begin(), flops.end(), 0.0) / time.count());
  }
  return best;
}

void evict_caches(int threads) {
  static const std::vector<char> ballast(
      std::clamp<std::size_t>(static_cast<std::size_t>(3 * sysconf(_SC_LEVEL3_CACHE_SIZE)),
                              std::size_t{96} << 20U, std::size_t{512} << 20U),
      1);
  const auto read = [](int /*worker*/) noexcept {
    int sum = 0;
    for (std::size_t i = 0; i < ballast.size(); i += 64) sum += ballast[i];
    benchmark::DoNotOptimize(sum);
  };
  OpenMp team{threads};
  team.run(Task{read});
}

}  // namespace sennit::bench
