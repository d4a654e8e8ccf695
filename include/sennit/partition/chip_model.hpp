#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <sennit/partition/chip.hpp>
#include <sennit/partition/stage_memory.hpp>

namespace sennit {

enum class ChipWorkload { inference, training };

/// A pipeline on a many-core chip. Each stage has the next k cores of a serpentine path, which
/// share each of its layers by output channels.
///
///     compute       = FLOPs / (min(k, useful cores) * core_flops)
///     communication = bytes at its two cuts / port_bandwidth + hops * hop_seconds + all-gathers
///     an all-gather = bytes * (k - 1) / k / link_bandwidth + (k - 1) * hop_seconds
///     memory        = resident weights * copies + activations * samples in flight
///
/// Inference holds one sample's largest layer. Training takes 3 times the FLOPs and 2 times the
/// transfers, and holds 3 copies of the weights and all activations of a sample for each stage from
/// its own on. Weights that find no room are streamed for each sample. In inference, a stage whose
/// largest layer does not fit cuts its layers into `LayerGraph::Tiles`.
class ChipCostModel {
 public:
  /// `graph` must be in FLOPs and bytes.
  ChipCostModel(LayerGraph graph, Chip chip, ChipWorkload workload = ChipWorkload::inference)
      : graph_(std::move(graph)), chip_(std::move(chip)), workload_(workload) {
    detail::naming("ChipCostModel", [&] { detail::require_valid(chip_); });
    if (graph_.units == LayerGraph::Units::milliseconds)
      detail::fail(
          {"ChipCostModel: the graph is in milliseconds, but must be in FLOPs and bytes."});
    for (int y = 0; y < chip_.rows; ++y) {
      for (int x = 0; x < chip_.columns; ++x)
        path_.push_back({y % 2 == 0 ? x : chip_.columns - 1 - x, y});
    }
  }

  [[nodiscard]] const LayerGraph& graph() const { return graph_; }
  [[nodiscard]] const Chip& chip() const { return chip_; }
  [[nodiscard]] ChipWorkload workload() const { return workload_; }

  [[nodiscard]] Machine machine() const {
    const int cores = chip_.columns * chip_.rows;
    return {.name = chip_.name + (trains() ? ", training" : ", inference"),
            .cores = cores,
            .cores_per_stage = cores,
            .tiles = !trains()};
  }

  [[nodiscard]] StageLoad load(const StageWork& stage, int cores) const {
    const double k = cores;
    const double activations =
        trains() ? stage.all_activations * (stage.later_stages + 1) : stage.largest_activations;
    const double weights = (trains() ? 3 : 1) * stage.weight_bytes;
    const double capacity = k * chip_.core_bytes;
    const bool streams = chip_.off_chip_bytes > 0;
    StageLoad load = detail::hold_in_memory(activations, weights, capacity, streams);
    if (load.bytes > capacity && !trains() && stage.most_tiles > 1)
      load = detail::hold_in_tiles(stage, capacity, streams);
    const double gathering = (k - 1) * (stage.gathered / (k * chip_.link_bandwidth) +
                                        load.tiles * stage.gathers * chip_.hop_seconds);
    load.compute =
        (trains() ? 3e3 : 1e3) * std::max(stage.work / k, stage.least_work) / chip_.core_flops;
    load.communication = (trains() ? 2e3 : 1e3) *
                         ((stage.at_cuts + load.tile_traffic) / chip_.port_bandwidth + gathering);
    return load;
  }

  /// Adds the loads that the stages share: those of the links and of the off-chip memory. A tensor
  /// goes from its stage's last core to the first core of each stage that reads it.
  void share(const LayerAssignment& split, std::span<const StageWork> work,
             PartitionLoads& loads) const {
    loads.links.assign(4 * path_.size(), 0);
    loads.off_chip_capacity = chip_.off_chip_bytes;
    // A stage's first and last core on the serpentine path, and the longest route into it.
    struct StagePlacement {
      std::size_t first;
      std::size_t last;
      int hops = 0;
      /// The last flow routed to this stage, so that none is sent twice.
      const LayerGraph::Flow* flow = nullptr;
    };
    std::vector<StagePlacement> placements;
    placements.reserve(work.size());
    double off_chip_traffic = 0;
    for (std::size_t stage = 0, next = 0; stage < work.size(); ++stage) {
      const auto cores = detail::to_size(split.cores[stage]);
      placements.push_back({next, next + cores - 1});
      for (std::size_t i = 1; i < cores; ++i) {
        const double before =
            work[stage].gathered * static_cast<double>(i) / static_cast<double>(cores);
        send(next + i - 1, next + i, before, loads);
        send(next + i, next + i - 1, work[stage].gathered - before, loads);
      }
      next += cores;
      const StageLoad& load = loads.stages[stage];
      off_chip_traffic += load.streamed_bytes + load.tile_traffic;
      // A stage that moves tiles off the chip needs room there for its largest layer.
      loads.off_chip_bytes +=
          load.streamed_bytes + (load.tile_traffic > 0 ? work[stage].largest_activations : 0);
    }
    const auto placement_of = [&](int layer) {
      return &placements[detail::to_size(split.stage_of[detail::to_size(layer)])];
    };
    for (const LayerGraph::Flow& flow : graph_.flows) {
      if (flow.is_weights) continue;
      const StagePlacement* from = flow.from >= 0 ? placement_of(flow.from) : nullptr;
      for (const int layer : flow.to) {
        StagePlacement* to = placement_of(layer);
        if (to == from || std::exchange(to->flow, &flow) == &flow) continue;
        to->hops =
            std::max(to->hops, send(from != nullptr ? from->last : 0, to->first, flow.size, loads));
      }
    }
    for (std::size_t stage = 0; stage < work.size(); ++stage)
      loads.stages[stage].communication +=
          (trains() ? 2e3 : 1e3) * placements[stage].hops * chip_.hop_seconds;
    loads.link_time = std::ranges::max(loads.links);
    if (off_chip_traffic > 0)
      loads.off_chip_time = 1e3 * off_chip_traffic / chip_.off_chip_bandwidth;
  }

 private:
  struct Place {
    int x;
    int y;
  };

  [[nodiscard]] bool trains() const { return workload_ == ChipWorkload::training; }

  /// Adds the link loads of a transfer between two positions on the serpentine path, and in
  /// training those of its gradient coming back. Returns the hops one way.
  int send(std::size_t from, std::size_t to, double bytes, PartitionLoads& loads) const {
    const double time = 1e3 * bytes / chip_.link_bandwidth;
    if (trains()) route(path_[to], path_[from], time, loads.links);
    return route(path_[from], path_[to], time, loads.links);
  }

  /// Adds `time` to each link from `at` to `to`, and returns the hops. The route runs along X and
  /// then along Y, on a torus each the shorter way round.
  int route(Place at, Place to, double time, std::vector<double>& links) const {
    int hops = 0;
    const auto walk = [&](int& own, int goal, int extent, int first_link) {
      const int ahead = goal - own + (goal < own ? extent : 0);
      const bool forward = chip_.torus && 2 * ahead != extent ? 2 * ahead < extent : goal > own;
      for (; own != goal; ++hops) {
        links[detail::to_size(4 * (at.y * chip_.columns + at.x) + first_link +
                              (forward ? 0 : 1))] += time;
        own = forward ? (own + 1 == extent ? 0 : own + 1) : (own == 0 ? extent : own) - 1;
      }
    };
    walk(at.x, to.x, chip_.columns, 0);
    walk(at.y, to.y, chip_.rows, 2);
    return hops;
  }

  LayerGraph graph_;
  Chip chip_;
  ChipWorkload workload_;
  std::vector<Place> path_;
};

}  // namespace sennit
