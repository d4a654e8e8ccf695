#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sennit/graph/branches.hpp>

namespace sennit {

/// Where a stage runs. The accelerator of a `cuda::Model` is its GPU. A `Model` has none, and runs
/// all on the CPU.
enum class Device { accelerator, cpu };

struct Stage {
  /// The stage's nodes, as an `Analysis` names them. Nodes that share a name, as those of one Caffe
  /// layer do, go together. The inputs belong to no stage, whether they are named or not.
  std::vector<std::string> nodes;
  Device device = Device::accelerator;

  bool operator==(const Stage&) const = default;
};

/// A division of a model in which each node is in one stage. The stages may be listed in any order,
/// but must not depend on each other in a cycle.
using Stages = std::vector<Stage>;

/// Returns a stage for each stretch of a branch or of the trunk, in an order in which they can run.
[[nodiscard]] inline Stages stages_by_branch(const Analysis& analysis) {
  const std::vector<NodeAnalysis>& nodes = analysis.nodes;
  const std::vector<bool> flows = detail::follow_inputs(analysis);
  const Branching branching = find_branches(analysis);
  Stages stages;
  std::vector<std::size_t> stage_of(nodes.size());
  std::map<std::optional<std::size_t>, std::size_t> open;  // the last stage of each branch
  for (std::size_t first = 0, end = 1; first < nodes.size(); first = end++) {
    if (nodes[first].op == "Input") continue;
    while (end < nodes.size() && nodes[end].name == nodes[first].name) ++end;
    // A stage reads only earlier ones, so there is no cycle.
    std::size_t earliest = 0;
    for (std::size_t i = first; i < end; ++i) {
      for (const std::size_t source : nodes[i].sources)
        earliest = std::max(earliest, stage_of[source]);
    }
    if (flows[end - 1] || stages.empty()) {
      const auto [entry, is_new] = open.try_emplace(branching.innermost[end - 1]);
      if (is_new || entry->second < earliest) {
        entry->second = stages.size();
        stages.emplace_back();
      }
      earliest = entry->second;
    }
    stages[earliest].nodes.push_back(nodes[first].name);
    for (std::size_t i = first; i < end; ++i) stage_of[i] = earliest;
  }
  return stages;
}

}  // namespace sennit
