#pragma once

#include <string>
#include <vector>

#include "conv/contest.hpp"

namespace sennit::bench {

struct Report {
  std::string cpu;
  std::string isa;
  std::vector<std::string> peers;
  std::vector<Result> results;
};

/// A table for each suite, batch and number of threads, and one of their geometric means.
void print_markdown(const Report& report);

/// The same as one object.
void print_json(const Report& report);

}  // namespace sennit::bench
