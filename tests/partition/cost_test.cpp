#include "partition/problems.hpp"

namespace sennit::test {
namespace {

LayerAssignment random_assignment(Random& random, const LayerGraph& graph, int stages,
                                  bool in_order) {
  LayerAssignment split{{}, std::vector(stages, 1)};
  for (int layer = 0; layer < std::ssize(graph.layers); ++layer)
    split.stage_of.push_back(layer < stages ? layer
                                            : static_cast<int>(random.between(0, stages - 1)));
  if (in_order) std::ranges::sort(split.stage_of);
  return split;
}

TEST_CASE("an accelerator pays once for each tensor that enters or leaves it, and a host for none",
          "[partition]") {
  for (std::int64_t seed = 0; seed < cases(200); ++seed) {
    Random random{seed};
    const LayerGraph graph = random_layers(random, static_cast<int>(random.between(4, 14)), false);
    LayerAssignment split = random_assignment(random, graph, 4, false);
    split.cores[random.between(0, 3)] = 0;
    const Partition result = score_partition(ProfiledCostModel{graph, {.cores = 3, .hosts = 1}, 40},
                                             stages_of(graph, split), split.cores);
    double period = 0;
    bool fits = true;
    for (int stage = 0; stage < 4; ++stage) {
      const auto is_inside = [&](int layer) {
        return layer >= 0 && split.stage_of[layer] == stage;
      };
      const bool is_host = split.cores[stage] == 0;
      double time = 0;
      double bytes = 0;
      for (int layer = 0; layer < std::ssize(graph.layers); ++layer) {
        if (!is_inside(layer)) continue;
        time += is_host ? graph.layers[layer].host_work : graph.layers[layer].work;
        bytes += graph.layers[layer].weight_bytes;
      }
      for (const LayerGraph::Flow& flow : graph.flows) {
        const bool crosses = is_inside(flow.from)
                                 ? flow.is_output || !std::ranges::all_of(flow.to, is_inside)
                                 : std::ranges::any_of(flow.to, is_inside);
        if (crosses && !is_host) time += flow.size;
      }
      CAPTURE(seed, stage);
      REQUIRE(result.loads.stages[stage].time() == time);
      REQUIRE((result.stages[stage].device == Device::cpu) == is_host);
      period = std::max(period, time);
      fits = fits && (is_host || bytes <= 40);
    }
    REQUIRE((result.period == period && result.fits == fits));
  }
}

TEST_CASE("on a chip a tensor counts at every cut that it crosses", "[partition]") {
  for (std::int64_t seed = 0; seed < cases(200); ++seed) {
    Random random{seed};
    const LayerGraph graph = random_layers(random, static_cast<int>(random.between(4, 14)), false);
    const LayerAssignment split = random_assignment(random, graph, 4, true);
    const Partition result =
        score_partition(ChipCostModel{graph, small_chip(2, 2)}, stages_of(graph, split));
    const auto before = [&](int stage) {
      double bytes = 0;
      for (const LayerGraph::Flow& flow : graph.flows) {
        const bool is_wanted = flow.is_output || std::ranges::any_of(flow.to, [&](int to) {
                                 return split.stage_of[to] >= stage;
                               });
        if (is_wanted && (flow.from < 0 || split.stage_of[flow.from] < stage)) bytes += flow.size;
      }
      return bytes;
    };
    for (int stage = 0; stage < 4; ++stage)
      REQUIRE(is_near(result.loads.stages[stage].communication, before(stage) + before(stage + 1)));
  }
}

// The cores' path is 0 1 2 / 5 4 3. "a" has 0, "b" 1 to 4, and "c" 5; and "c" also reads "a".
TEST_CASE("a chip's loads are those worked out on paper", "[partition]") {
  const LayerGraph graph{
      {{{"a"}, "a", "", 10, 9, 0, 5, 12},
       {{"b"}, "b", "", 60, 3, 0, 200, 12},
       {{"c"}, "c", "", 7, 9, 0, 0, 13}},
      {{-1, {0}, {0}, 4}, {0, {1, 2}, {1}, 8}, {1, {2}, {}, 4}, {2, {}, {}, 1, true}}};
  const Stages stages{{{"a"}}, {{"b"}}, {{"c"}}};
  Chip chip = small_chip(3, 2);
  chip.core_bytes = 25;
  chip.hop_seconds = 0.5e-3;
  chip.off_chip_bytes = 1000;
  chip.off_chip_bandwidth = 2e3;
  const auto all_near = [](const std::vector<double>& a, const std::vector<double>& b) {
    return std::ranges::equal(a, b, is_near);
  };

  const Partition plain = score_partition(ChipCostModel{graph, chip}, stages, {1, 4, 1});
  const StageLoad middle = plain.loads.stages[1];
  CHECK(is_near(middle.compute, 20));  // only 3 cores are useful
  CHECK(is_near(middle.communication,
                8 + 12 + 6 + 1.5 + 0.5));  // two cuts, the gather and its hops, one hop in
  CHECK((middle.bytes == 100 && middle.capacity == 100 && middle.streamed_bytes == 112));
  CHECK(all_near({plain.loads.off_chip_time, plain.period, plain.loads.link_time}, {56, 56, 8}));
  CHECK(all_near(plain.loads.links,
                 {8, 0, 8, 0, 2, 0, 0, 0, 0, 6, 4, 0, 0, 0, 0, 0, 2, 4, 0, 0, 0, 6, 0, 4}));
  CHECK(plain.fits);

  const Partition training =
      score_partition(ChipCostModel{graph, chip, ChipWorkload::training}, stages, {1, 4, 1});
  CHECK(all_near({training.loads.stages[1].compute, training.loads.stages[1].communication},
                 {60, 56}));
  CHECK(training.loads.stages[0].bytes == 3 * 12);  // three samples in flight
  CHECK(training.loads.stages[1].streamed_bytes == 600 + 2 * 12 - 100);
  CHECK(!training.fits);

  chip.off_chip_bytes = 111;
  CHECK(!score_partition(ChipCostModel{graph, chip}, stages, {1, 4, 1}).fits);
  chip.off_chip_bytes = 0;
  CHECK(score_partition(ChipCostModel{graph, chip}, stages, {1, 4, 1}).loads.stages[1].bytes ==
        212);

  // In one row, "a" reaches "c" through all others, unless the row is a ring.
  chip = small_chip(6, 1);
  CHECK(
      is_near(score_partition(ChipCostModel{graph, chip}, stages, {1, 4, 1}).loads.link_time, 16));
  chip.torus = true;
  CHECK(all_near({score_partition(ChipCostModel{graph, chip}, stages, {1, 4, 1}).loads.links[1]},
                 {8}));
}

TEST_CASE("a graph, a chip or a split that breaks the rules is refused by name", "[partition]") {
  Random random{1};
  const LayerGraph good = random_layers(random, 3, true);
  const auto refuses = [&](const std::function<void(LayerGraph&)>& change, const char* text) {
    LayerGraph graph = good;
    change(graph);
    CHECK_THROWS_MATCHES(partition(ProfiledCostModel{graph, {}}, EqualWork{}), Error,
                         Mentions({text}));
  };
  refuses([](LayerGraph& graph) { graph = {}; }, "0 layers");
  refuses([](LayerGraph& graph) { graph.layers[1].work = not_a_number; }, "\"n1\"");
  refuses([](LayerGraph& graph) { graph.flows[2].to = {0}; }, "flow 2 must go to later");
  refuses([](LayerGraph& graph) { graph.flows[2].to = {7}; }, "flow 2 must go to other");
  refuses([](LayerGraph& graph) { graph.flows[1].gatherers = {2}; }, "gatherers");
  refuses([](LayerGraph& graph) { graph.layers[2].needs_host = true; },
          "\"n2\" runs only on a CPU");
  CHECK_THROWS_MATCHES((ChipCostModel{good, {.link_bandwidth = 0}}), Error,
                       Mentions({"link_bandwidth"}));
  const ProfiledCostModel model{good, {.cores = 2}};
  CHECK_THROWS_MATCHES(score_partition(model, {{{"n0", "n1"}}}), Error, Mentions({"miss", "n2"}));
  CHECK_THROWS_MATCHES(score_partition(model, {{{"n0", "n1", "n2"}}, {{"n1"}}}), Error,
                       Mentions({"\"n1\" is in the stages 0 and 1"}));
  CHECK_THROWS_MATCHES(score_partition(model, {{{"n0"}}, {{"n1"}}, {{"n2"}}}), Error,
                       Mentions({"takes 3 cores"}));
  CHECK_THROWS_MATCHES(score_partition(model, {{{"other"}}}), Error, Mentions({"no such node"}));
}

TEST_CASE("what cannot fit gets its layer, the bytes needed and the bytes there are",
          "[partition]") {
  const LayerGraph graph{
      {{{"small"}, "small", "", 1, 1, 0, 50, 10}, {{"large"}, "large", "", 1, 1, 0, 80, 20}},
      {{0, {1}}}};
  Chip chip = small_chip(2, 1);
  const auto attempt = [&] {
    return partition(ChipCostModel{graph, chip}, Annealing{}, {.evaluations = 200});
  };
  chip.core_bytes = 45;
  CHECK_THROWS_MATCHES(attempt(), Error, Mentions({"\"large\" needs 100 bytes", "at most 90"}));
  chip.core_bytes = 60;
  CHECK_THROWS_MATCHES(
      attempt(), Error,
      Mentions({"\"large\" needs 150 bytes", "has 120", "weights alone take 130 bytes"}));
  chip.off_chip_bytes = chip.off_chip_bandwidth = 20;
  CHECK_THROWS_MATCHES(attempt(), Error, Mentions({"30 bytes off the chip", "there are 20"}));
  chip.off_chip_bytes = 30;
  CHECK(attempt().fits);
}

}  // namespace
}  // namespace sennit::test
