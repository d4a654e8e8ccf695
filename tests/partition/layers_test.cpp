#include "partition/problems.hpp"

namespace sennit::test {
namespace {

/// Two branches from the halves of one tensor, and a skip connection around both.
Graph forked_network() {
  Graph graph;
  Layers layers{graph};
  const Value x = graph.input("x", DataType::float32, Shape{1, 3, 8, 8});
  const Value stem =
      graph.add("Relu", {layers.batch_norm("norm", layers.conv("stem", x, {3, 4}), 4)}, {}, "relu");
  const std::vector<Value> halves = graph.add_many(2, "Split", {stem}, {{"axis", 1}}, "halves");
  const Value left = layers.conv("left", halves[0], {.channels = 2, .filters = 2, .bias = false});
  const Value joined = graph.add("Concat", {left, graph.add("Neg", {halves[1]}, {}, "right")},
                                 {{"axis", 1}}, "join");
  const Value sum = graph.add("Add", {joined, stem}, {}, "sum");
  graph.output(layers.dense("head", graph.add("Flatten", {sum}, {}, "flat"), {256, 5}));
  return graph;
}

TEST_CASE("a model's layers have its work, weights and tensors", "[partition]") {
  const Analysis analysis = Model{forked_network()}.analyse();
  const LayerGraph graph = layer_graph(analysis);
  using Names = std::vector<std::string>;
  std::vector<Names> nodes;
  double work = 0;
  for (const LayerGraph::Layer& layer : graph.layers) {
    nodes.push_back(layer.nodes);
    work += layer.work;
  }
  REQUIRE(nodes == std::vector<Names>{{"stem", "norm", "relu"},
                                      {"halves"},
                                      {"left"},
                                      {"right"},
                                      {"join"},
                                      {"sum", "flat"},
                                      {"head"}});
  CHECK(work == analysis.flops());
  CHECK(graph.layers[0].weight_bytes == 4 * (12 + 4 + 16));
  CHECK(graph.layers[6].weight_bytes == 4 * (256 * 5 + 5));
  CHECK((graph.layers[0].useful_cores == 4 && graph.layers[6].useful_cores == 5));
  CHECK(graph.layers[0].activation_bytes == 4 * 64 * (3 + 4));
  std::vector<std::vector<double>> flows;
  for (const LayerGraph::Flow& flow : graph.flows) {
    flows.push_back(
        {static_cast<double>(flow.from), flow.size, static_cast<double>(flow.gatherers.size())});
    flows.back().insert(flows.back().end(), flow.to.begin(), flow.to.end());
  }
  CHECK(flows == std::vector<std::vector<double>>{{-1, 768, 1, 0},
                                                  {0, 1024, 0, 1, 5},
                                                  {1, 512, 1, 2},
                                                  {1, 512, 0, 3},
                                                  {2, 512, 0, 4},
                                                  {3, 512, 0, 4},
                                                  {4, 1024, 0, 5},
                                                  {5, 1024, 1, 6},
                                                  {6, 20, 0}});
  CHECK(graph.flows.back().is_output);

  const Profile profile{{{"stem", "", "", 1}, {"", "", "", 2}, {"flat", "", "", 4}}};
  const LayerGraph timed = layer_graph(analysis, profile);
  CHECK_REFUSED((ChipCostModel{timed, chip_preset("epiphany")}), "is in milliseconds");
  CHECK_REFUSED((ProfiledCostModel{graph, Machine{}}), "is in FLOPs");
  CHECK(
      (timed.layers[0].work == 3000 && timed.layers[5].work == 4000 && timed.layers[6].work == 0));
}

TEST_CASE("tied weights count once in each stage, and each of a node's outputs by itself",
          "[partition]") {
  Graph network;
  Value x = network.input("x", DataType::float32, Shape{1, 10});
  for (int i = 0; i < 3; ++i)
    x = network.add("Relu", {Layers{network}.dense("tied", x, {10, 10, false})});
  network.output(network.add_many(
      2, "Split", {x, network.constant(Tensor{std::vector<std::int64_t>{1, 9}, {2}})},
      {{"axis", 1}})[1]);
  LayerGraph graph = layer_graph(Model{network}.analyse());
  graph.units = LayerGraph::Units::unstated;  // the published rule shows the bytes as they are
  REQUIRE(graph.layers.size() == 4);
  CHECK(std::ranges::find_if(graph.flows, &LayerGraph::Flow::is_output)->size == 36);
  const Partition halves = score_partition(ProfiledCostModel{graph, {.cores = 2}},
                                           stages_of(graph, {{0, 0, 1, 1}, {1, 1}}));
  CHECK((halves.loads.stages[0].bytes == 400 && halves.loads.stages[1].bytes == 416));
  CHECK(halves.loads.stages[0].communication == 80);
  const ProfiledCostModel tight{graph, {.cores = 2}, 416};
  CHECK(partition(tight, DynamicProgramming{}).period == partition(tight, Exhaustive{}).period);
}

TEST_CASE("a pipeline runs the stages of a partition, with the same bits", "[partition]") {
  const Model plain{forked_network()};
  Context context{ThreadPool{2}};
  Random random{3};
  const std::vector<Tensor> inputs{{random.values(192), {1, 3, 8, 8}}};
  const std::vector<float> expected = plain.run(context, {inputs[0]})[0].values();
  for (const int cores : {2, 3, 7}) {
    LayerGraph graph = layer_graph(plain.analyse(), {});
    for (LayerGraph::Layer& layer : graph.layers)
      layer.work = static_cast<double>(random.between(10, 12));
    const Partition result =
        partition(ProfiledCostModel{graph, {.cores = cores}}, Annealing{}, {.evaluations = 3000});
    REQUIRE(std::ssize(result.stages) == cores);
    CHECK(plain.split(result.stages).size() == result.stages.size());
    int given = 0;
    int taken = 0;
    BasicModel<Pipelined>{forked_network(), {.stages = parse_partition(to_json(result)).stages}}
        .stream(
            context, [&](std::vector<Tensor>& next) { return next = inputs, given++ < 5; },
            [&](const Outputs& outputs) {
              taken += std::ranges::equal(outputs[0].values(), expected) ? 1 : 0;
            });
    CHECK(taken == 5);
  }
}

}  // namespace
}  // namespace sennit::test
