#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "rnn/contender.hpp"
#include "rnn/python_peers.hpp"

namespace sennit::bench {

/// Named figures, in the order of a table's columns. Those named "vs ..." are speed-ups.
using Figures = std::vector<std::pair<std::string, double>>;

/// The median seconds of each name's fastest variant.
using Times = std::map<std::string, double>;

/// One table of the benchmark.
struct Suite {
  std::string name;
  std::string title;
  bool training;
  std::vector<RnnSize> sizes;
  /// May change the problem first. The first contender is our fp32 LSTM.
  std::function<std::vector<RnnContender>(RnnProblem&, PythonPeers&)> enter;
  std::function<Figures(const std::vector<RnnContender>&, const Times&)> score;
};

std::vector<Suite> rnn_suites();

}  // namespace sennit::bench
