#include "partition/problems.hpp"

namespace sennit::test {
namespace {

using Tiling = LayerGraph::Tiling;

Value zeros(Graph& graph, const Shape& shape, DataType type = DataType::float32) {
  return graph.constant(Tensor{type, shape});
}

TEST_CASE("a band of a convolution holds the rows that its windows span", "[partition]") {
  for (std::int64_t seed = 0; seed < cases(30); ++seed) {
    Random random{seed};
    const std::int64_t window = random.between(1, 5);
    const std::int64_t dilation = random.between(1, 2);
    const std::int64_t stride = random.between(1, 3);
    const std::int64_t rows = random.between(30, 40);
    const std::int64_t reach = (window - 1) * dilation;
    CAPTURE(window, dilation, stride, rows);
    Graph network;
    const Value x = network.input("x", DataType::float32, Shape{1, 3, rows * stride, 10});
    network.output(network.add("Conv", {x, zeros(network, {4, 3, window, 1})},
                               {{"strides", {stride, 1}},
                                {"dilations", {dilation, 1}},
                                {"pads", {reach / 2, 0, reach - reach / 2, 0}}}));
    const LayerGraph graph = layer_graph(Model{network}.analyse());
    // The input rows that arrive for the output rows from `first` to `end`, or that those read.
    const auto input_rows = [&](std::int64_t first, std::int64_t end) {
      std::set<std::int64_t> all;
      for (std::int64_t row = first; row < end; ++row) {
        for (std::int64_t step = 0; step < std::max(reach + 1, stride); ++step)
          all.insert(
              std::clamp<std::int64_t>(row * stride - reach / 2 + step, 0, rows * stride - 1));
      }
      return static_cast<double>(all.size());
    };
    const LayerGraph::Tiles tiles = graph.layers[0].tiles;
    REQUIRE((tiles.by == Tiling::rows && tiles.count == static_cast<double>(rows)));
    REQUIRE(is_near(tiles.bytes, 120 * input_rows(9, 10) + 160));
    REQUIRE(is_near(tiles.halo_bytes, 120 * (2 * input_rows(9, 10) - input_rows(9, 11))));

    // The chip must hold the largest of the bands that the stage says it has.
    Chip chip = small_chip(1, 1);
    const double weights = graph.layers[0].weight_bytes;
    chip.core_bytes = weights + tiles.bytes + static_cast<double>(random.between(0, 1500));
    const Partition result = partition(ChipCostModel{graph, chip}, EqualWork{});
    const auto count = static_cast<std::int64_t>(result.loads.stages[0].tiles);
    REQUIRE(count > 1);
    for (std::int64_t band = 0; band < count; ++band) {
      const std::int64_t first = rows * band / count;
      const std::int64_t end = rows * (band + 1) / count;
      REQUIRE(weights + 120 * input_rows(first, end) + 160 * static_cast<double>(end - first) <=
              chip.core_bytes);
    }
    chip.core_bytes = weights + tiles.bytes - 1;
    CHECK_REFUSED(partition(ChipCostModel{graph, chip}, EqualWork{}), "but a stage has at most");
  }
}

TEST_CASE("a layer without rows is cut by channels, and holds its input whole", "[partition]") {
  Graph network;
  const Value x = network.input("x", DataType::float32, Shape{1, 10});
  network.output(network.add("MatMul", {x, zeros(network, {10, 1000})}));
  const LayerGraph graph = layer_graph(Model{network}.analyse());
  const LayerGraph::Tiles tiles = graph.layers[0].tiles;
  CHECK((tiles.by == Tiling::channels && tiles.bytes == 40 + 4 && tiles.halo_bytes == 0));
  Chip chip = small_chip(1, 1);
  chip.core_bytes = 1044;
  chip.off_chip_bytes = chip.off_chip_bandwidth = 1e6;
  const StageLoad load = partition(ChipCostModel{graph, chip}, EqualWork{}).loads.stages[0];
  CHECK((load.tiles == 4 && load.tile_traffic == 0));  // each weight serves one tile
}

TEST_CASE("a convolution is not tiled if a norm over its whole image joins it", "[partition]") {
  const std::string norm = GENERATE("InstanceNormalization", "GroupNormalization");
  Graph network;
  const Value x = network.input("x", DataType::float32, Shape{1, 8, 32, 32});
  const Value y = network.add("Conv", {x, zeros(network, {8, 8, 3, 3})});
  const std::vector<Value> inputs{y, zeros(network, {8}), zeros(network, {8})};
  network.output(norm == "GroupNormalization" ? network.add(norm, inputs, {{"num_groups", 2}})
                                              : network.add(norm, inputs));
  const LayerGraph graph = layer_graph(Model{network}.analyse());
  REQUIRE(graph.layers.size() == 1);
  CHECK(graph.layers[0].tiles.by == Tiling::none);
  // The norm's statistics need all 28,800 bytes of the convolution's output.
  Chip chip = small_chip(1, 1);
  chip.core_bytes = 20'000;
  CHECK_REFUSED(partition(ChipCostModel{graph, chip}, EqualWork{}), "cannot be cut into tiles");
}

TEST_CASE("a tiled stage's loads are those worked out on paper", "[partition]") {
  LayerGraph graph{.flows = {{-1, {0}, {}, 500}, {0, {1}, {}, 500}, {1, {}, {}, 500, true}}};
  for (const char* name : {"a", "b"}) {
    graph.layers.push_back({.nodes = {name},
                            .name = name,
                            .weight_bytes = 150,
                            .activation_bytes = 1000,
                            .tiles = {Tiling::rows, 20, 100, 50}});
  }
  Chip chip = small_chip(1, 1);
  const auto score = [&](double bytes, ChipWorkload workload = ChipWorkload::inference) {
    chip.core_bytes = bytes;
    return score_partition(ChipCostModel{graph, chip, workload}, {{{"a", "b"}}});
  };
  CHECK(score(1300).loads.stages[0].tiles == 1);
  // Both layers hold a sixth: 2 * (100 + 900 / 6), beside the weights.
  const Partition flowing = score(800);
  const StageLoad load = flowing.loads.stages[0];
  CHECK((flowing.fits && load.tiles == 6 && load.bytes == 800 && load.tile_traffic == 0));
  CHECK(score(500).fits);
  CHECK(!score(499).fits);
  CHECK(!score(800, ChipWorkload::training).fits);

  chip.off_chip_bytes = 1e6;
  chip.off_chip_bandwidth = 1e3;
  // Nine tiles fill the memory, so all weights are streamed nine times.
  const Partition streaming = score(400);
  CHECK(streaming.loads.stages[0].tiles == 9);
  CHECK(is_near(streaming.loads.off_chip_time, 9 * 300));
  // One layer's tile fits, so the tensors go off the chip, and 17 halos of each are loaded again.
  const Partition spilling = score(150);
  CHECK((spilling.fits && spilling.loads.stages[0].tiles == 18));
  CHECK(is_near(spilling.loads.off_chip_time, 18 * 300 + 2000 + 17 * 100));
  CHECK(is_near(spilling.loads.stages[0].communication, 1000 + 17 * 300 + 2000 + 17 * 100));
  CHECK(!score(99).fits);

  graph.layers[1].tiles.bytes = 1001;
  CHECK_REFUSED(score(800), "\"b\" needs at least one tile");
}

TEST_CASE("quantised tensors count as their codes, and floats at the precision", "[partition]") {
  Graph network;
  const Value scale = network.constant(Tensor::scalar(0.5F));
  const auto rounded = [&](Value value) {
    return network.add("DequantizeLinear", {network.add("QuantizeLinear", {value, scale}), scale});
  };
  const auto layer = [&](Value value) {
    const Value own_scale = network.constant(Tensor::scalar(0.25F));
    const Value weights =
        network.add("DequantizeLinear", {zeros(network, {20, 20}, DataType::int8), own_scale});
    return network.add("MatMul", {value, network.add("Transpose", {weights})});
  };
  const Value x = network.input("x", DataType::float32, Shape{5, 20});
  network.output(layer(rounded(layer(rounded(x)))));
  const auto sizes = [](const LayerGraph& graph) {
    std::vector<double> all;
    for (const LayerGraph::Flow& flow : graph.flows) {
      if (!flow.is_weights) all.push_back(flow.size);
    }
    all.push_back(graph.layers.back().weight_bytes);
    return all;
  };
  const LayerGraph quantised = layer_graph(Model{network}.analyse());
  CHECK(sizes(quantised) == std::vector<double>{400, 100, 100, 400, 400 + 4});
  CHECK(quantised.layers[1].op == "MatMul");

  Graph plain;
  plain.output(plain.add(
      "MatMul", {plain.input("x", DataType::float32, Shape{5, 20}), zeros(plain, {20, 10})}));
  const Analysis analysis = Model{plain}.analyse();
  CHECK(sizes(layer_graph(analysis, Precision::float32)) == std::vector<double>{400, 200, 800});
  CHECK(sizes(layer_graph(analysis, Precision::bfloat16)) == std::vector<double>{200, 100, 400});
  CHECK(sizes(layer_graph(analysis, Precision::int8)) == std::vector<double>{100, 50, 200});
  CHECK(sizes(layer_graph(analysis, Precision::int4)) == std::vector<double>{100, 50, 100});
}

TEST_CASE("an integer convolution has the work of a float one", "[partition]") {
  Graph network;
  const Value scale = network.constant(Tensor::scalar(0.5F));
  const Value zero = zeros(network, {}, DataType::uint8);
  network.output(
      network.add("QLinearConv", {network.input("x", DataType::uint8, Shape{1, 16, 12, 12}), scale,
                                  zero, zeros(network, {8, 16, 3, 3}, DataType::uint8), scale, zero,
                                  scale, zero, zeros(network, {8}, DataType::int32)}));
  const LayerGraph graph = layer_graph(Model{network}.analyse());
  const double products = 2 * 8 * 10 * 10 * 16 * 9;
  CHECK((graph.layers[0].work >= products && graph.layers[0].work < 1.05 * products));
  CHECK(graph.layers[0].tiles.halo_bytes == 2 * 16 * 12);
  CHECK(graph.flows[0].gatherers == std::vector{0});
}

TEST_CASE("attention costs its two products, and needs all keys and values on each core",
          "[partition]") {
  for (const std::int64_t tokens : {16, 64}) {
    Graph network;
    std::vector<Value> inputs;
    for (const char* name : {"query", "key", "value"})
      inputs.push_back(network.input(name, DataType::float32, Shape{1, 2, tokens, 32}));
    network.output(network.add("Attention", inputs));
    const LayerGraph graph = layer_graph(Model{network}.analyse());
    const LayerGraph::Layer& layer = graph.layers[0];
    const auto products = static_cast<double>(2 * 2 * 2 * tokens * tokens * 32);
    CHECK((layer.work >= products && layer.work < 1.2 * products));
    CHECK(layer.useful_cores == 2 * 32);
    CHECK(std::ranges::count(graph.flows, std::vector{0}, &LayerGraph::Flow::gatherers) == 3);
    const double row = 4 * 2 * 32;
    CHECK((layer.tiles.by == Tiling::rows &&
           layer.tiles.bytes == 2 * row + 2 * row * static_cast<double>(tokens)));
  }
}

}  // namespace
}  // namespace sennit::test
