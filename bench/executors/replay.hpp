#pragma once

#include <sennit/model.hpp>

namespace sennit::bench {

/// Simulated seconds of one run.
struct Replay {
  double sequential;
  double greedy;
  double branch_parallel;
};

/// Times every tile of a model on the calling thread, cut as for so many workers. It then gives
/// them to those workers in virtual time, by the executors' own queues. Caches, memory bandwidth
/// and the scheduler's own time are not simulated.
Replay replay(const Graph& graph, const Inputs& inputs, int workers);

}  // namespace sennit::bench
