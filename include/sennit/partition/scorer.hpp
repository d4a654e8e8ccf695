#pragma once

// From a split to its loads, in time that is linear in the graph.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <sennit/core/sizes.hpp>
#include <sennit/partition/cost_model.hpp>

namespace sennit::detail {

inline constexpr int max_cores = 4096;

inline void add_layer(StageWork& stage, const LayerGraph::Layer& layer) {
  stage.work += layer.work;
  stage.least_work += layer.work / layer.useful_cores;
  stage.host_work += layer.host_work;
  stage.weight_bytes += layer.weight_bytes;
  stage.largest_activations = std::max(stage.largest_activations, layer.activation_bytes);
  stage.host_layers += layer.needs_host ? 1 : 0;
  stage.layer_activation_bytes += layer.activation_bytes;
  stage.all_tile_bytes += layer.least_activation_bytes();
  stage.largest_tile_bytes = std::max(stage.largest_tile_bytes, layer.least_activation_bytes());
  stage.most_tiles = std::max(stage.most_tiles, layer.tiles.count);
  stage.halo_bytes += layer.tiles.halo_bytes;
  stage.single_use_weight_bytes +=
      layer.tiles.by == LayerGraph::Tiling::rows ? 0 : layer.weight_bytes;
}

/// Returns how far a stage is from fitting: the bytes over its capacity, as a multiple of that
/// capacity, plus 1 for each layer on the wrong device.
inline double excess_of(const StageLoad& load, const StageWork& work, int cores) {
  return (load.capacity > 0 && load.bytes > load.capacity ? load.bytes / load.capacity - 1 : 0) +
         (cores > 0 ? work.host_layers : 0);
}

struct Score {
  std::vector<StageWork> work;
  PartitionLoads loads;
  double period = 0;
  double excess = 0;  ///< How far the split is from fitting, or 0 if it fits.

  [[nodiscard]] bool beats(const Score& other) const {
    return excess != other.excess ? excess < other.excess : period < other.period;
  }
};

/// Scores splits with a type-erased `CostModel`. The model must outlive it.
class Scorer {
 public:
  const LayerGraph& graph;
  const LayerLinks links;
  const Machine machine;
  const std::function<StageLoad(const StageWork&, int)> load;

  template <CostModel Model>
  explicit Scorer(const Model& model)
      : graph(model.graph()),
        links(graph),
        machine(model.machine()),
        load([&model](const StageWork& work, int cores) { return model.load(work, cores); }) {
    if constexpr (requires(PartitionLoads loads) {
                    model.share(LayerAssignment{}, std::span<const StageWork>{}, loads);
                  })
      share_ = [&model](const LayerAssignment& split, Score& score) {
        model.share(split, score.work, score.loads);
      };
    if (machine.cores_per_stage < 1 || machine.cores_per_stage > machine.cores ||
        machine.cores > max_cores || machine.hosts < 0 || machine.hosts > max_cores)
      fail({"a machine needs 1 <= cores_per_stage <= cores <= ", max_cores,
            ", and 0 to as many hosts."});
  }

  [[nodiscard]] std::size_t layers() const { return graph.layers.size(); }

  /// Refuses a split unless it assigns each layer, and uses no more cores and hosts than there are.
  /// With `ordered`, it must also be a pipeline, in which no layer reads a later stage.
  void require_valid(const LayerAssignment& split, bool ordered) const {
    if (split.stage_of.size() != layers())
      fail({"the split has ", split.stage_of.size(), " layers, but the graph has ", layers(), "."});
    std::vector<bool> is_used(split.cores.size());
    for (std::size_t layer = 0; layer < layers(); ++layer) {
      const int stage = split.stage_of[layer];
      if (to_size(stage) >= split.cores.size())
        fail({"the layer \"", graph.layers[layer].name, "\" is in stage ", stage,
              ", but there are ", split.cores.size(), " stages."});
      is_used[to_size(stage)] = true;
      for (const std::size_t source : links.sources[layer]) {
        if (ordered && split.stage_of[source] > stage)
          fail({"the layer \"", graph.layers[layer].name, "\" of stage ", stage,
                " reads the later stage ", split.stage_of[source], "."});
      }
    }
    int64_t cores = 0;
    for (std::size_t stage = 0; stage < split.cores.size(); ++stage) {
      if (!is_used[stage] || split.cores[stage] < 0 || split.cores[stage] > machine.cores_per_stage)
        fail({"stage ", stage, " needs a layer, and 0 to ", machine.cores_per_stage, " cores."});
      cores += split.cores[stage];
    }
    if (const auto hosts = std::ranges::count(split.cores, 0);
        cores > machine.cores || hosts > machine.hosts)
      fail({"the split takes ", cores, " cores and ", hosts, " hosts, but there are ",
            machine.cores, " and ", machine.hosts, "."});
  }

  /// Computes the loads, the period and the excess of `split`, which must be valid.
  void score(const LayerAssignment& split, Score& score) {
    sum_up(split, score.work);
    PartitionLoads& loads = score.loads;
    loads.stages.clear();
    loads.link_time = loads.off_chip_time = loads.off_chip_bytes = 0;
    for (std::size_t stage = 0; stage < split.cores.size(); ++stage)
      loads.stages.push_back(load(score.work[stage], split.cores[stage]));
    if (share_) share_(split, score);
    score.period = loads.period();
    score.excess = loads.off_chip_bytes > loads.off_chip_capacity
                       ? 1 - loads.off_chip_capacity / loads.off_chip_bytes
                       : 0;
    for (std::size_t stage = 0; stage < split.cores.size(); ++stage) {
      const StageLoad& one = loads.stages[stage];
      score.excess += excess_of(one, score.work[stage], split.cores[stage]);
      if (!(one.compute >= 0 && one.communication >= 0 && one.time() <= 1e100))
        fail({"the cost model gives stage ", stage, " a time that is negative or not finite."});
    }
  }

 private:
  void sum_up(const LayerAssignment& split, std::vector<StageWork>& work) {
    const std::size_t stages = split.cores.size();
    const auto stage_of = [&](int layer) { return to_size(split.stage_of[to_size(layer)]); };
    work.assign(stages, {});
    for (std::size_t layer = 0; layer < layers(); ++layer)
      add_layer(work[to_size(split.stage_of[layer])], graph.layers[layer]);
    marks_.resize(stages);
    for (const LayerGraph::Flow& flow : graph.flows) {
      if (flow.is_weights) {
        ++mark_;
        for (const int layer : flow.to)
          work[stage_of(layer)].weight_bytes +=
              std::exchange(marks_[stage_of(layer)], mark_) != mark_ ? flow.size : 0;
        continue;
      }
      std::size_t first = flow.from < 0 ? 0 : stage_of(flow.from);
      std::size_t last = flow.is_output ? stages - 1 : first;
      for (const int layer : flow.to) {
        first = std::min(first, stage_of(layer));
        last = std::max(last, stage_of(layer));
      }
      ++mark_;
      for (const int layer : flow.gatherers) {
        if (std::exchange(marks_[stage_of(layer)], mark_) == mark_) continue;
        work[stage_of(layer)].gathered += flow.size;
        ++work[stage_of(layer)].gathers;
      }
      if (first == last && flow.from >= 0 && !flow.is_output) {
        work[first].all_activations += flow.size;
        continue;
      }
      ++mark_;
      if (flow.from >= 0) marks_[stage_of(flow.from)] = mark_;
      for (const int layer : flow.to) marks_[stage_of(layer)] = mark_;
      for (std::size_t stage = first; stage <= last; ++stage) {
        const bool is_own = marks_[stage] == mark_;
        const int cuts =
            (stage > first || flow.from < 0 ? 1 : 0) + (stage < last || flow.is_output ? 1 : 0);
        work[stage].all_activations += is_own ? flow.size : 0;
        work[stage].exchanged += is_own ? flow.size : 0;
        work[stage].at_cuts += cuts * flow.size;
      }
    }
    for (std::size_t stage = 0; stage < stages; ++stage)
      work[stage].later_stages = static_cast<int>(stages - 1 - stage);
  }

  std::function<void(const LayerAssignment&, Score&)> share_;
  /// For each stage, the `mark_` of the last flow that touched it, so that a flow counts once.
  std::vector<std::uint64_t> marks_;
  std::uint64_t mark_ = 0;
};

}  // namespace sennit::detail
