#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/partition/scorer.hpp>

namespace sennit {

/// A split by the nodes' ids, with its loads and how it was found.
struct Partition {
  struct Improvement {
    std::int64_t evaluations;
    double period;
  };

  Stages stages{};           ///< The stages in pipeline order, as `ModelOptions` takes them.
  std::vector<int> cores{};  ///< Each stage's number of cores. A stage with 0 is on a host.
  PartitionLoads loads{};
  double period = 0;  ///< The time from one sample to the next, in milliseconds.
  bool fits = false;
  std::string machine{};
  std::string solver{};
  std::int64_t evaluations = 0;
  /// Each improvement of the best period, among the splits that fit.
  std::vector<Improvement> curve{};
  bool ids_are_numbers = false;
};

namespace detail {

inline Partition describe(const Scorer& scorer, const LayerAssignment& split, const Score& score) {
  Partition result{Stages(split.cores.size()), split.cores,        score.loads, score.period,
                   score.excess == 0,          scorer.machine.name};
  result.ids_are_numbers = scorer.graph.ids_are_numbers;
  for (std::size_t layer = 0; layer < scorer.layers(); ++layer) {
    const auto index = to_size(split.stage_of[layer]);
    Stage& stage = result.stages[index];
    const std::vector<std::string>& nodes = scorer.graph.layers[layer].nodes;
    stage.nodes.insert(stage.nodes.end(), nodes.begin(), nodes.end());
    stage.device = split.cores[index] > 0 ? scorer.machine.device : Device::cpu;
  }
  return result;
}

/// Converts stages of nodes to an assignment of layers. A layer goes to the stage that names any of
/// its nodes. A stage with no entry in `cores` gets one core if it is on the machine's device, and
/// else a host.
inline LayerAssignment split_of(const Scorer& scorer, const Stages& stages,
                                std::vector<int> cores) {
  for (std::size_t stage = cores.size(); stage < stages.size(); ++stage)
    cores.push_back(stages[stage].device == scorer.machine.device ? 1 : 0);
  std::unordered_map<std::string_view, std::size_t> layer_of;
  for (std::size_t layer = 0; layer < scorer.layers(); ++layer) {
    for (const std::string& node : scorer.graph.layers[layer].nodes) layer_of[node] = layer;
  }
  LayerAssignment split{std::vector(scorer.layers(), -1), std::move(cores)};
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (const std::string& node : stages[to_size(stage)].nodes) {
      const auto found = layer_of.find(node);
      if (found == layer_of.end())
        fail({"the stages name \"", node, "\", but there is no such node."});
      if (const int other = std::exchange(split.stage_of[found->second], stage);
          other >= 0 && other != stage)
        fail({"the layer \"", scorer.graph.layers[found->second].name, "\" is in the stages ",
              other, " and ", stage, "."});
    }
  }
  if (const auto lost = std::ranges::find(split.stage_of, -1); lost != split.stage_of.end())
    fail({"the stages miss the layer \"",
          scorer.graph.layers[to_size(lost - split.stage_of.begin())].name, "\"."});
  return split;
}

}  // namespace detail

/// Returns the loads of any split, such as one made by hand: it need not be a pipeline. If `cores`
/// is empty, each accelerator stage has one core.
template <CostModel Model>
[[nodiscard]] Partition score_partition(const Model& model, const Stages& stages,
                                        const std::vector<int>& cores = {}) {
  return detail::naming("score_partition", [&] {
    detail::Scorer scorer{model};
    const LayerAssignment split = detail::split_of(scorer, stages, cores);
    scorer.require_valid(split, false);
    detail::Score result;
    scorer.score(split, result);
    return detail::describe(scorer, split, result);
  });
}

}  // namespace sennit
