#pragma once

// Random problems, and plain references that share no code with the library's scoring and search.

#include <algorithm>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include <sennit/partition.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {

inline LayerGraph random_layers(Random& random, int count, bool is_chain) {
  const auto figure = [&](int most) { return static_cast<double>(random.between(1, most)); };
  LayerGraph graph;
  graph.flows.push_back({.to = {0}, .gatherers = {0}, .size = figure(9)});
  for (int layer = 0; layer < count; ++layer) {
    const std::string name = "n" + std::to_string(layer);
    graph.layers.push_back(
        {{name}, name, "", figure(99), figure(5), figure(300), figure(20), figure(20)});
    LayerGraph::Flow flow{.from = layer, .size = figure(9), .is_output = layer == count - 1};
    for (int to = layer + 1; to < count; ++to) {
      if (is_chain ? to > layer + 1 : !random.one_in(to - layer + 1)) continue;
      flow.to.push_back(to);
      if (random.one_in(2)) flow.gatherers.push_back(to);
    }
    graph.flows.push_back(flow);
  }
  return graph;
}

/// Its figures are for a millisecond.
inline Chip small_chip(int columns, int rows) {
  return {.columns = columns,
          .rows = rows,
          .core_flops = 1e3,
          .core_bytes = 1e6,
          .link_bandwidth = 1e3,
          .port_bandwidth = 1e3};
}

/// Its period is decided by the balance of many stages, and by no single layer.
inline ChipCostModel long_problem(std::int64_t seed) {
  Random random{seed};
  LayerGraph graph = random_layers(random, 80, false);
  for (LayerGraph::Layer& layer : graph.layers) layer.useful_cores = 8;
  for (LayerGraph::Flow& flow : graph.flows) flow.size /= 10;
  return {graph, small_chip(6, 6)};
}

inline Stages stages_of(const LayerGraph& graph, const LayerAssignment& split) {
  Stages stages(split.cores.size());
  for (std::size_t layer = 0; layer < graph.layers.size(); ++layer) {
    for (const std::string& node : graph.layers[layer].nodes)
      stages[split.stage_of[layer]].nodes.push_back(node);
  }
  return stages;
}

inline LayerAssignment assignment_of(const LayerGraph& graph, const Partition& result) {
  LayerAssignment split{{}, result.cores};
  for (const LayerGraph::Layer& layer : graph.layers) {
    const auto has_it = [&](const Stage& stage) {
      return std::ranges::count(stage.nodes, layer.nodes[0]) == 1;
    };
    REQUIRE(std::ranges::count_if(result.stages, has_it) == 1);
    split.stage_of.push_back(
        static_cast<int>(std::ranges::find_if(result.stages, has_it) - result.stages.begin()));
  }
  return split;
}

inline bool is_pipeline(const LayerGraph& graph, const std::vector<int>& stage_of) {
  return std::ranges::all_of(graph.flows, [&](const LayerGraph::Flow& flow) {
    return flow.from < 0 || flow.may_go_back || std::ranges::all_of(flow.to, [&](int to) {
             return stage_of[to] >= stage_of[flow.from];
           });
  });
}

/// Counts in base `base`. False once it has come round.
inline bool advance(std::vector<int>& digits, int base) {
  return std::ranges::any_of(digits, [&](int& digit) { return (digit = (digit + 1) % base) != 0; });
}

/// Tries every pipeline: a user's own solver, too.
struct Exhaustive {
  static constexpr const char* name = "exhaustive";

  static void solve(PartitionSearch& search) {
    const Machine& machine = search.machine();
    for (int stages = 1; stages <= machine.cores + machine.hosts; ++stages) {
      LayerAssignment split{std::vector<int>(search.graph().layers.size()),
                            std::vector<int>(stages)};
      do {
        if (!is_pipeline(search.graph(), split.stage_of) ||
            std::ssize(std::set(split.stage_of.begin(), split.stage_of.end())) < stages)
          continue;
        do {
          if (std::reduce(split.cores.begin(), split.cores.end()) <= machine.cores &&
              std::ranges::count(split.cores, 0) <= machine.hosts)
            search.evaluate(split);
        } while (advance(split.cores, machine.cores_per_stage + 1));
      } while (advance(split.stage_of, stages));
    }
  }
};

inline bool is_near(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); }

}  // namespace sennit::test
