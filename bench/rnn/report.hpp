#pragma once

#include <string>
#include <vector>

#include "rnn/suites.hpp"

namespace sennit::bench {

struct RnnResult {
  const Suite* suite;
  RnnSize size;
  int threads;
  Figures figures;
};

struct RnnReport {
  std::string machine;
  std::vector<std::string> peers;
  std::vector<RnnResult> results;  ///< By suite, then by size.
};

std::string to_string(const RnnSize& size);

/// A table for each suite. A cell lists its figure at each number of threads.
void print_markdown(const RnnReport& report);
void print_json(const RnnReport& report);

}  // namespace sennit::bench
