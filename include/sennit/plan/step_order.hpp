#pragma once

// The partial order of a program's steps.

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <vector>

#include <sennit/plan/arena.hpp>
#include <sennit/plan/program.hpp>
#include <sennit/plan/step_dag.hpp>

namespace sennit::detail {

inline void append(std::vector<std::size_t>& list, const std::vector<std::size_t>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// Returns, for each step, the steps that produce its inputs.
inline Lists producers_of_inputs(Program& program) {
  program.number_steps();
  Lists producers(program.steps.size());
  for (std::size_t index = 0; index < producers.size(); ++index) {
    for (const Id id : program.steps[index].inputs) {
      if (id != no_id && program.slots[id].step != no_id)
        producers[index].push_back(program.slots[id].step);
    }
  }
  return producers;
}

/// Makes the DAG of nodes that have their dependencies, costs and handovers.
inline StepDag make_dag(std::vector<StepDag::Node> steps) {
  StepDag dag{std::move(steps)};
  std::vector<StepDag::Node>& nodes = dag.nodes;
  for (std::size_t step = 0; step < nodes.size(); ++step) {
    StepDag::Node& node = nodes[step];
    for (const std::size_t earlier : node.dependencies) {
      nodes[earlier].dependents.push_back(step);
      node.level = std::max(node.level, nodes[earlier].level + 1);
    }
    node.before = std::exchange(dag.total, dag.total + node.cost);
    dag.level_ends.resize(std::max(dag.level_ends.size(), node.level + 1));
    ++dag.level_ends[node.level];
  }
  for (std::size_t step = nodes.size(); step-- > 0;) {
    StepDag::Node& node = nodes[step];
    for (const std::size_t later : node.dependents) {
      node.path = std::max(node.path, nodes[later].path);
      if (node.dependents.size() == 1 && nodes[later].dependencies.size() == 1) {
        node.chain = nodes[later].chain;
        node.handover = nodes[later].handover;
      }
    }
    node.chain += node.cost;
    node.path += node.cost;
    dag.longest_path = std::max(dag.longest_path, node.path);
  }
  for (std::size_t level = 1; level < dag.level_ends.size(); ++level)
    dag.level_ends[level] += dag.level_ends[level - 1];
  dag.by_level = indices_below(nodes.size());
  sort_indices(dag.by_level, [&](std::size_t step) { return -1e9 * nodes[step].cost; });
  sort_indices(dag.by_level, [&](std::size_t step) { return nodes[step].level; });
  return dag;
}

/// The transitive closure of the dependencies: which steps wait for which, however indirectly.
class Ancestry {
 public:
  /// The most steps that are supported. The table takes the square of this in bits.
  static constexpr std::size_t most_steps = 4096;
  using Set = std::bitset<most_steps>;

  explicit Ancestry(const Lists& waits) : later_(waits.size()) {
    for (std::size_t step = waits.size(); step-- > 0;) {
      for (const std::size_t earlier : waits[step]) {
        later_[earlier] |= later_[step];
        later_[earlier][step] = true;
      }
    }
  }

  /// Returns the steps that wait for every one of `steps`.
  [[nodiscard]] Set after_all(const std::vector<std::size_t>& steps) const {
    Set common = Set{}.set();
    for (const std::size_t step : steps) common &= later_[step];
    return common;
  }

 private:
  std::vector<Set> later_;
};

}  // namespace sennit::detail
