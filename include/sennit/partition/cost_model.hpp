#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <vector>

#include <sennit/graph/stages.hpp>
#include <sennit/partition/layer_graph.hpp>

namespace sennit {

/// The hardware that the pipeline stages divide among themselves.
struct Machine {
  std::string name{};
  int cores = 1;
  int cores_per_stage = 1;              ///< The most cores that one stage may have.
  int hosts = 0;                        ///< CPUs beside the chip. Each can take one stage.
  Device device = Device::accelerator;  ///< The kind of device that the cores are.
  bool tiles = false;  ///< Whether a stage cuts layers into tiles when they are too large for it.
};

struct LayerAssignment {
  std::vector<int> stage_of{};  ///< Each layer's stage.
  std::vector<int> cores{};     ///< Each stage's number of cores. A stage with 0 runs on a host.

  bool operator==(const LayerAssignment&) const = default;
};

/// Sums over one stage's layers and flows.
struct StageWork {
  double work = 0;
  double least_work = 0;  ///< The work of one core, if each layer had all its `useful_cores`.
  double host_work = 0;
  double weight_bytes = 0;
  double largest_activations = 0;  ///< The largest `activation_bytes` of any one layer.
  double all_activations = 0;  ///< The total size of the flows that the stage produces or reads.
  /// The total size of the flows that it shares with other stages, each counted once.
  double exchanged = 0;
  /// The total size of the flows across the cut before the stage, plus those across the cut after
  /// it.
  double at_cuts = 0;
  double gathered = 0;
  int gathers = 0;  ///< The number of flows that are all-gathered. `gathered` is their total size.
  int host_layers = 0;  ///< The number of layers that need a host.
  int later_stages = 0;
  double layer_activation_bytes = 0;  ///< The sum of the layers' `activation_bytes`.
  double all_tile_bytes = 0;          ///< The sum of the layers' `least_activation_bytes()`.
  double largest_tile_bytes = 0;      ///< The largest `least_activation_bytes()` of any one layer.
  double most_tiles = 1;              ///< The largest count of tiles of any one layer.
  double halo_bytes = 0;
  /// The size of the weights of the layers that are not cut by rows.
  double single_use_weight_bytes = 0;
};

/// The cost of one stage. Times are for one sample, in milliseconds.
struct StageLoad {
  double compute = 0;
  double communication = 0;
  /// The bytes in the memory of the stage's cores. Above `capacity`, the stage does not fit.
  double bytes = 0;
  double capacity = 0;        ///< The cores' memory in bytes, or 0 for no limit.
  double streamed_bytes = 0;  ///< The bytes of weights that lie off the chip.
  double tiles = 1;           ///< The number of tiles that the stage cuts its layers into.
  /// The bytes that tiling moves to and from the off-chip memory, besides `streamed_bytes`.
  double tile_traffic = 0;

  [[nodiscard]] double time() const { return compute + communication; }
};

struct PartitionLoads {
  std::vector<StageLoad> stages{};
  double link_time = 0;  ///< The time of the busiest link, in milliseconds.
  double off_chip_time = 0;
  double off_chip_bytes = 0;
  double off_chip_capacity = 0;
  /// The time of each link of a mesh, in milliseconds: four for each core, row by row, to the
  /// right, the left, down and up.
  std::vector<double> links{};

  /// The time from one sample to the next.
  [[nodiscard]] double period() const {
    double most = std::max(link_time, off_chip_time);
    for (const StageLoad& stage : stages) most = std::max(most, stage.time());
    return most;
  }
};

/// A cost model's `load` returns the load of a stage on `cores` cores, or with 0 on a host. More
/// layers must not lower the load's `compute`.
///
/// If the stages affect each other, it also has a `share(const LayerAssignment&, std::span<const
/// StageWork>, PartitionLoads&)`, which is called last.
template <class M>
concept CostModel = requires(const M model, const StageWork& work, int cores) {
  { model.graph() } -> std::same_as<const LayerGraph&>;
  { model.machine() } -> std::convertible_to<Machine>;
  { model.load(work, cores) } -> std::same_as<StageLoad>;
};

}  // namespace sennit
