#include "partition/problems.hpp"

namespace sennit::test {
namespace {

/// It is a pipeline within the machine, and has the loads that it claims.
void require_sound(const auto& model, const Partition& result) {
  REQUIRE(is_pipeline(model.graph(), assignment_of(model.graph(), result).stage_of));
  const Partition again = score_partition(model, result.stages, result.cores);
  REQUIRE((again.fits && result.fits && again.period == result.period));
  REQUIRE(result.curve.back().period == result.period);
}

/// Calls `check` for accelerators beside a host, and for a chip, both with little memory.
void for_small_problems(std::int64_t count, bool is_chain, const auto& check) {
  for (std::int64_t seed = 0; seed < cases(count); ++seed) {
    Random random{seed};
    LayerGraph graph = random_layers(random, static_cast<int>(random.between(1, 6)), is_chain);
    CAPTURE(seed);
    Chip chip = small_chip(4, 1);
    chip.core_bytes = 35;
    check(ChipCostModel{graph, chip});
    graph.layers[random.between(0, std::ssize(graph.layers) - 1)].needs_host = random.one_in(3);
    check(ProfiledCostModel{graph, {.cores = 3, .hosts = 1}, 35});
  }
}

TEST_CASE("dynamic programming equals exhaustive search on chains", "[partition]") {
  for_small_problems(60, true, [](const auto& model) {
    const Partition found = partition(model, DynamicProgramming{});
    require_sound(model, found);
    REQUIRE(is_near(found.period, partition(model, Exhaustive{}).period));
  });
}

TEST_CASE(
    "on small graphs with branches the policy equals exhaustive search, and annealing mostly does",
    "[partition]") {
  PolicyGradient policy;
  int problems = 0;
  int misses = 0;
  for_small_problems(15, false, [&](const auto& model) {
    const double best = partition(model, Exhaustive{}).period;
    const Partition learned = partition(model, policy, {.evaluations = 12'000});
    const Partition annealed = partition(model, Annealing{}, {.evaluations = 20'000});
    for (const Partition& found : {learned, annealed, partition(model, DynamicProgramming{})}) {
      require_sound(model, found);
      REQUIRE(found.period >= best * (1 - 1e-9));
    }
    REQUIRE(is_near(learned.period, best));
    ++problems;
    misses += is_near(annealed.period, best) ? 0 : 1;  // it cools once, and so can be trapped
  });
  CHECK(misses <= problems / 8);
}

TEST_CASE("equal work cuts where the sums are equal, and takes the best number of stages",
          "[partition]") {
  LayerGraph graph;
  for (const double work : {6, 1, 2, 3, 3, 3})
    graph.layers.push_back({.nodes = {std::to_string(graph.layers.size())}, .work = work});
  CHECK(partition(ProfiledCostModel{graph, {.cores = 3}}, EqualWork{}).stages ==
        Stages{{{"0"}}, {{"1", "2", "3"}}, {{"4", "5"}}});
  graph.flows.push_back({.from = 0, .to = {5}, .size = 100});
  CHECK(partition(ProfiledCostModel{graph, {.cores = 3}}, EqualWork{}).stages.size() == 1);
}

TEST_CASE("every move keeps the stages in order and within the machine", "[partition]") {
  for (std::int64_t seed = 0; seed < cases(20); ++seed) {
    Random random{seed};
    const LayerGraph graph = random_layers(random, static_cast<int>(random.between(2, 30)), false);
    const auto wander = [&](const auto& model) {
      const PartitionOptions options;
      detail::SearchState state{model, options, ""};
      detail::SplitWalk walk{state, {std::vector<int>(graph.layers.size()), {1}}};
      for (int step = 0; step < 300; ++step) {
        walk.attempt(walk.moves()[random.between(0, std::ssize(walk.moves()) - 1)]);
        walk.accept();
        REQUIRE(is_pipeline(graph, walk.split.stage_of));
        REQUIRE_NOTHROW(state.scorer.require_valid(walk.split, false));
      }
    };
    wander(ChipCostModel{graph, small_chip(3, 4)});
    wander(ProfiledCostModel{graph, {.cores = 4, .hosts = 2}});
  }
}

TEST_CASE("cutting any run of stages anew keeps the others, and gives a pipeline", "[partition]") {
  for (std::int64_t seed = 0; seed < cases(30); ++seed) {
    Random random{seed};
    const LayerGraph graph = random_layers(random, static_cast<int>(random.between(1, 30)), false);
    const auto wander = [&](const auto& model) {
      detail::Scorer scorer{model};
      detail::Random dice{static_cast<std::uint64_t>(seed)};
      LayerAssignment split = assignment_of(graph, partition(model, Annealing{}, {100}));
      for (int step = 0; step < 30; ++step) {
        detail::Score score;
        scorer.score(split, score);
        const auto first = static_cast<int>(random.between(0, std::ssize(split.cores) - 1));
        const auto end = static_cast<int>(random.between(first + 1, std::ssize(split.cores)));
        const LayerAssignment next = detail::StageRun{scorer, split, score, first, end}.recut(
            static_cast<int>(random.between(0, 15)), dice);
        REQUIRE(is_pipeline(graph, next.stage_of));
        REQUIRE_NOTHROW(scorer.require_valid(next, false));
        const auto added = std::ssize(next.cores) - std::ssize(split.cores);
        for (std::size_t layer = 0; layer < graph.layers.size(); ++layer) {
          const int stage = split.stage_of[layer];
          if (stage < first) REQUIRE(next.stage_of[layer] == stage);
          if (stage >= end) REQUIRE(next.stage_of[layer] == stage + added);
        }
        split = next;
      }
    };
    wander(ChipCostModel{graph, small_chip(3, 4)});
    wander(ProfiledCostModel{graph, {.cores = 4, .hosts = 2}});
  }
}

TEST_CASE("the learned search stops once it has stalled, and not before", "[partition]") {
  const ChipCostModel model = long_problem(3);
  const auto search = [&](const PartitionOptions& options) {
    return partition(model, PolicyGradient{{.learns = false}}, options);
  };
  const Partition result = search({.evaluations = 1'000'000, .patience = 300});
  Partition::Improvement gain = result.curve[0];
  for (const Partition::Improvement& point : result.curve) {
    if (point.period >= 0.999 * gain.period) continue;
    CHECK(point.evaluations - gain.evaluations <= 300);
    gain = point;
  }
  CHECK(result.evaluations == gain.evaluations + 300);
  CHECK(search({.evaluations = 1'000'000, .resume = result, .patience = 300}).evaluations >=
        result.evaluations + 300);
  const std::int64_t more = result.evaluations + 500;
  CHECK(search({.evaluations = more, .patience = 0}).evaluations == more);
  CHECK_REFUSED(search({.patience = -1}), "patience");
}

TEST_CASE("a policy that was trained on one graph beats an untrained one on others",
          "[partition]") {
  PolicyGradient pupil;
  static_cast<void>(partition(long_problem(0), pupil, {.evaluations = 12'000}));
  TensorDict saved;
  pupil.store(saved);
  PolicyGradient trained{{.learns = false}};
  PolicyGradient untrained{{.learns = false}};
  trained.load(saved);
  double ratio = 0;
  for (std::int64_t seed = 1; seed <= 16; ++seed)
    ratio += partition(long_problem(seed), trained, {.evaluations = 100}).period /
             partition(long_problem(seed), untrained, {.evaluations = 100}).period / 16;
  CHECK(ratio < 0.95);
  TensorDict after;
  trained.store(after);
  CHECK(after == saved);
}

TEST_CASE("a search repeats from its seed, stops when told, and goes on from its result",
          "[partition]") {
  const ChipCostModel model = long_problem(5);
  const auto check = [&](const auto& make) {
    const Partition first = partition(model, make(), {60, 7});
    CHECK(to_json(partition(model, make(), {60, 7})) == to_json(first));
    CHECK(partition(model, make(), {2000, 8}).stages != partition(model, make(), {2000, 7}).stages);
    CHECK(first.evaluations == 60);

    const Partition stopped =
        partition(model, make(), {.on_progress = [](const Partition& /*best*/) { return false; }});
    CHECK((stopped.evaluations == 1 && stopped.cores == std::vector(9, 4)));  // the plain start

    const Partition second = partition(model, make(), {3000, 7, parse_partition(to_json(first))});
    require_sound(model, second);
    CHECK(second.evaluations == 3000);
    CHECK(second.period < first.period);
    CHECK(second.curve[first.curve.size() - 1].evaluations == first.curve.back().evaluations);
    CHECK(partition(model, make(), {1, 7, second}).stages == second.stages);

    Partition reversed = first;
    std::ranges::reverse(reversed.stages);
    CHECK_THROWS_MATCHES(partition(model, make(), {.resume = reversed}), Error,
                         Mentions({"reads the later stage"}));
  };
  check([] { return Annealing{}; });
  check([] { return PolicyGradient{}; });
}

}  // namespace
}  // namespace sennit::test
