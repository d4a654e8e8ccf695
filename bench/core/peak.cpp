// Prints the machine's measured rate of fused multiply-adds, as JSON. Usage: peak [THREADS]

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "support/machine.hpp"

int main(int argc, char** argv) try {
  const long threads = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  if (argc > 2 || threads < 1 || threads > 4096) {
    static_cast<void>(std::fputs("Usage: peak [THREADS], with 1 to 4096 threads.\n", stderr));
    return 2;
  }
  double best = 0;
  for (int round = 0; round < 10; ++round)
    best = std::max(best, sennit::bench::measure_peak_gflops(static_cast<int>(threads)));
  std::printf("{\"gflops\": %.1f}\n", best);
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "peak: %s\n", error.what()));
  return 1;
}
