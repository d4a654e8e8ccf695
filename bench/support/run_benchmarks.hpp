#pragma once

#include <iostream>
#include <string>

#include <benchmark/benchmark.h>

namespace sennit::bench {

/// Starts Google Benchmark, which is shown none of the program's options.
inline void start_benchmarks(char** argv) {
  int only_the_name = 1;
  benchmark::Initialize(&only_the_name, argv);
}

/// Runs the registered benchmarks that match `filter`, and shows the progress on standard error.
inline void run_benchmarks(const std::string& filter) {
  benchmark::ConsoleReporter progress{benchmark::ConsoleReporter::OO_None};
  progress.SetOutputStream(&std::cerr);
  benchmark::RunSpecifiedBenchmarks(&progress, filter);
}

}  // namespace sennit::bench
