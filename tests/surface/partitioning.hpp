#pragma once

#include <sennit/partition.hpp>

#include "surface/core.hpp"

namespace surface {

struct OwnCosts {
  LayerGraph layers;

  const LayerGraph& graph() const { return layers; }
  static Machine machine() {
    return {.name = "own",
            .cores = 1,
            .cores_per_stage = 1,
            .hosts = 0,
            .device = Device::cpu,
            .tiles = false};
  }

  static StageLoad load(const StageWork& stage, int /*cores*/) {
    are<double>(stage.work, stage.least_work, stage.host_work, stage.weight_bytes,
                stage.largest_activations, stage.all_activations, stage.exchanged, stage.at_cuts,
                stage.gathered, stage.gathers, stage.host_layers, stage.later_stages,
                stage.layer_activation_bytes, stage.all_tile_bytes, stage.largest_tile_bytes,
                stage.most_tiles, stage.halo_bytes, stage.single_use_weight_bytes);
    return {.compute = 1,
            .communication = 1,
            .bytes = 1,
            .capacity = 1,
            .streamed_bytes = 0,
            .tiles = 1,
            .tile_traffic = 0};
  }

  static void share(const LayerAssignment& /*split*/, std::span<const StageWork> /*work*/,
                    PartitionLoads& loads) {
    are<double>(loads.stages[0].time(), loads.link_time, loads.off_chip_time, loads.off_chip_bytes,
                loads.off_chip_capacity, loads.links[0], loads.period());
  }
};

struct OwnSolver {
  static constexpr const char* name = "own";

  static void solve(PartitionSearch& search) {
    const LayerAssignment split{.stage_of = {0}, .cores = {1}};
    are<double>(search.goes_on(), search.has_stalled(), search.evaluate(split),
                search.start() == split, search.seed(), search.loads().period(),
                search.machine().cores);
    are<LayerGraph>(search.graph());
  }
};

static_assert(CostModel<OwnCosts> && CostModel<ChipCostModel> && CostModel<ProfiledCostModel>);
static_assert(PartitionSolver<OwnSolver> && PartitionSolver<EqualWork> &&
              PartitionSolver<DynamicProgramming> && PartitionSolver<Annealing> &&
              PartitionSolver<PolicyGradient>);
static_assert(Checkpointed<PolicyGradient>);

inline void partitioning(const Analysis& analysis, const Path& path) {
  const LayerGraph::Layer layer{
      .nodes = {"a"},
      .name = "a",
      .op = "a",
      .work = 1,
      .useful_cores = 1,
      .host_work = 1,
      .weight_bytes = 1,
      .activation_bytes = 1,
      .needs_host = false,
      .tiles = LayerGraph::Tiles{
          .by = LayerGraph::Tiling::none, .count = 1, .bytes = 1, .halo_bytes = 0}};
  use(LayerGraph::Tiling::rows, LayerGraph::Tiling::channels);
  const NodeAnalysis node = analysis.nodes[0];
  are<double>(layer.least_activation_bytes(), node.window_rows, node.weights[0].stored_bytes,
              node.weights[0].stored_floats);
  const LayerGraph::Flow flow{.from = 0,
                              .to = {0},
                              .gatherers = {0},
                              .size = 1,
                              .is_output = false,
                              .may_go_back = false,
                              .is_weights = false};
  const LayerGraph graph{.layers = {layer},
                         .flows = {flow},
                         .ids_are_numbers = false,
                         .units = LayerGraph::Units::unstated};
  use(LayerGraph::Units::flops_and_bytes, LayerGraph::Units::milliseconds);
  const Chip chip{.name = "a",
                  .columns = 1,
                  .rows = 1,
                  .torus = false,
                  .core_flops = 1,
                  .core_bytes = 1,
                  .link_bandwidth = 1,
                  .port_bandwidth = 1,
                  .hop_seconds = 0,
                  .off_chip_bytes = 0,
                  .off_chip_bandwidth = 0,
                  .assumed = "all"};
  const ChipCostModel model{graph, chip, ChipWorkload::training};
  are<Chip>(model.chip(), chip_presets()[0], chip_preset("a"), parse_chip(to_json(chip)),
            read_chip(path));
  are<LayerGraph>(layer_graph(analysis), layer_graph(analysis, Profile{}),
                  layer_graph(analysis, Precision::int8));
  are<ProfiledCostModel>(ProfiledCostModel{graph, Machine{}, 1}, parse_profiled_graph("text"),
                         read_profiled_graph(path));

  const PartitionOptions options{.evaluations = 1,
                                 .seed = 1,
                                 .resume = read_partition(path),
                                 .on_progress = [](const Partition&) { return true; },
                                 .patience = 1};
  const Partition result = partition(OwnCosts{graph}, OwnSolver{}, options);
  are<Partition>(partition(model, PolicyGradient{PolicyGradientOptions{.seed = 1, .learns = true}}),
                 score_partition(model, result.stages, result.cores),
                 parse_partition(to_json(result)));
  const Partition::Improvement point = result.curve[0];
  are<double>(result.loads.period(), result.period, result.fits, result.evaluations,
              result.ids_are_numbers, point.evaluations, point.period,
              model.workload() == ChipWorkload::inference);
  are<std::string>(result.machine, result.solver);
  write_partition(path, result);
}

}  // namespace surface
