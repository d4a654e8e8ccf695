#pragma once

#include <algorithm>
#include <concepts>
#include <string>
#include <vector>

#include <sennit/graph/stages.hpp>
#include <sennit/partition/layer_graph.hpp>

namespace sennit {

/// What the stages share out.
struct Machine {
  std::string name{};
  int cores = 1;
  int cores_per_stage = 1;              ///< The most.
  int hosts = 0;                        ///< CPUs beside the chip. Each can take one stage.
  Device device = Device::accelerator;  ///< That the cores are.
};

struct LayerAssignment {
  std::vector<int> stage_of{};  ///< For each layer.
  std::vector<int> cores{};     ///< For each stage. With 0 it runs on a host.

  bool operator==(const LayerAssignment&) const = default;
};

/// Sums over one stage's layers and flows.
struct StageWork {
  double work = 0;
  double least_work = 0;  ///< Of one core, if each layer had all its useful ones.
  double host_work = 0;
  double weight_bytes = 0;
  double largest_activations = 0;  ///< Of any one layer.
  double all_activations = 0;      ///< Of the flows that it makes or reads.
  double exchanged = 0;            ///< The flows that it shares with others, each once.
  double at_cuts = 0;              ///< Those across the cut before it, and the one after it.
  double gathered = 0;
  int gathers = 0;      ///< How many flows those are.
  int host_layers = 0;  ///< That need a host.
  int later_stages = 0;
};

/// For one sample, in milliseconds.
struct StageLoad {
  double compute = 0;
  double communication = 0;
  double bytes = 0;  ///< In its cores' memory. If there are more than `capacity`, it does not fit.
  double capacity = 0;        ///< 0 is no limit.
  double streamed_bytes = 0;  ///< Of weights that lie off the chip.

  [[nodiscard]] double time() const { return compute + communication; }
};

struct PartitionLoads {
  std::vector<StageLoad> stages{};
  double link_time = 0;  ///< Of the busiest one.
  double off_chip_time = 0;
  double off_chip_bytes = 0;
  double off_chip_capacity = 0;
  /// Those of a mesh, in milliseconds: four for each core, row by row, to the right, the left, down
  /// and up.
  std::vector<double> links{};

  /// The time from one sample to the next.
  [[nodiscard]] double period() const {
    double most = std::max(link_time, off_chip_time);
    for (const StageLoad& stage : stages) most = std::max(most, stage.time());
    return most;
  }
};

/// Gives the load of a stage on some cores, or with 0 on a host. More layers must not lower its
/// `compute`.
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
