#pragma once

#include <string>

namespace sennit::bench {

/// The CPU's own name, with its family and model, which a virtual machine's name often hides.
std::string cpu_name();

/// The GFLOP/s of independent fp32 multiply-adds on so many threads, with the instruction set that
/// plans take now. It takes 2 ms, so that it can follow the clock through a benchmark.
double measure_peak_gflops(int threads);

/// Pushes everything out of the caches of so many threads.
void evict_caches(int threads);

}  // namespace sennit::bench
