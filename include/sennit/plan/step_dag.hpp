#pragma once

#include <cstddef>
#include <vector>

namespace sennit::detail {

/// With less work than this off the critical path, branches do not repay the start of a team.
inline constexpr double least_branch_seconds = 10e-6;

/// What the executors know of a plan's kernels. Times are estimated seconds on one core.
struct StepDag {
  struct Node {
    /// The earlier nodes that it waits for, each listed once.
    std::vector<std::size_t> dependencies;
    double cost;
    /// The seconds that it takes to move the result to another core. A shorter chain gains nothing
    /// on a core of its own. Each node of a chain gets the value of the chain's last step.
    double handover = 0;
    std::vector<std::size_t> dependents{};
    /// The cost of the longest path from this node's start to the end of the run.
    double path = 0;
    double chain = 0;   ///< This node's cost, plus that of the unbranched chain of steps after it.
    double before = 0;  ///< The total cost of all earlier nodes.
    std::size_t level = 0;  ///< The number of steps on the longest path that leads up to this node.
  };

  std::vector<Node> nodes;
  std::vector<std::size_t> by_level{};  ///< The nodes level by level, each level's costliest first.
  std::vector<std::size_t> level_ends{};  ///< Where each level ends in `by_level`.
  double total = 0;
  double longest_path = 0;
};

}  // namespace sennit::detail
