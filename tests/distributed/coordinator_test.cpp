// The server's decisions, with no threads and no clock.

#include <map>
#include <set>

#include <sennit/distributed.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {
namespace {

using detail::Coordinator;
using detail::Round;
using detail::ShardQueue;

std::vector<WorkerSpeed> speeds_of(const std::vector<double>& times) {
  std::vector<WorkerSpeed> all;
  all.reserve(times.size());
  for (const double time : times) all.push_back({static_cast<int>(all.size()) + 1, Seconds{time}});
  std::ranges::stable_sort(all, {}, &WorkerSpeed::step);
  return all;
}

TEST_CASE("B-APU's tree has close siblings, the faster on the left, and faster levels deeper",
          "[distributed]") {
  for (std::int64_t seed = 0; seed < cases(200); ++seed) {
    Random random{seed};
    std::vector<double> times(random.between(1, 32));
    for (double& time : times) time = static_cast<double>(random.between(10, 10 + seed));
    const std::vector<WorkerSpeed> speeds = speeds_of(times);
    const WorkerTree tree = detail::make_tree(BApu{}.levels(speeds), speeds);
    CAPTURE(seed, to_string(tree));
    REQUIRE(tree.nodes.size() == 2 * times.size() - 1);
    std::vector<WorkerTree::Node> leaves;
    std::map<int, int> depths;  // of each level's top
    const auto walk = [&](const auto& self, int index, int depth, int level_above) -> void {
      const WorkerTree::Node& node = tree.nodes[index];
      if (node.level != level_above)
        REQUIRE((level_above == -1 && depths.emplace(node.level, depth).second));
      if (node.left < 0) return leaves.push_back(node);
      for (const int child : {node.left, node.right}) self(self, child, depth + 1, node.level);
    };
    walk(walk, static_cast<int>(tree.nodes.size()) - 1, 0, -1);
    REQUIRE(leaves.size() == speeds.size());
    Seconds fastest{};
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      REQUIRE(leaves[i].leaf.worker == speeds[i].worker);
      const bool opens = i == 0 || leaves[i].level != leaves[i - 1].level;
      REQUIRE(opens == (speeds[i].step > 1.25 * fastest));
      if (opens) fastest = speeds[i].step;
    }
    for (int level = 0; level < std::ssize(tree.levels); ++level) {
      REQUIRE(depths.at(level) == std::ssize(tree.levels) - std::max(level, 1));
      REQUIRE(tree.levels[level].priority == level);
      REQUIRE(tree.levels[level].weight == static_cast<double>(tree.levels[level].workers.size()) /
                                               static_cast<double>(times.size()));
    }
  }
  const std::vector<WorkerSpeed> speeds = speeds_of({0.004, 0.001, 0.002, 0.0011});
  CHECK(to_string(detail::make_tree(BApu{}.levels(speeds), speeds)) ==
        "asynchronous\n"
        "|- asynchronous\n"
        "|  |- level 0, weight 0.5: average\n"
        "|  |  |- worker 2, 1 ms\n"
        "|  |  `- worker 4, 1.1 ms\n"
        "|  `- level 1, weight 0.25: worker 3, 2 ms\n"
        "`- level 2, weight 0.25: worker 1, 4 ms\n");
}

/// Rounds end in a random order, speeds jump, workers come and go, and the run is saved and
/// restarted.
struct Chaos {
  Random random;
  int workers = static_cast<int>(random.between(1, 9));
  std::vector<std::int32_t> lengths = std::vector<std::int32_t>(random.between(1, 150));
  std::map<std::pair<std::int64_t, std::int64_t>, int> uses{};  ///< By epoch and item.
  double staleness = 0;
  std::size_t rounds_at_once = random.pick<std::size_t>({1, 2});

  void play(const detail::Grouping& grouping, const detail::Ordering& ordering) {
    for (std::int32_t& length : lengths) length = static_cast<std::int32_t>(random.between(1, 30));
    const ShardQueue fresh{{lengths}, {.size = random.between(1, 7)}, 3, workers, ordering};
    for (ShardQueue shard_queue = fresh; !shard_queue.is_empty();) {
      Coordinator coordinator{workers, grouping,      shard_queue, random.between(1, 3),
                              2,       rounds_at_once};
      serve(coordinator);
      TensorDict saved;
      coordinator.shard_queue_at_rest().store(saved);
      (shard_queue = fresh).load(saved);
    }
  }

  void serve(Coordinator& coordinator) {
    std::map<std::int64_t, double> pulled_at;  // by round, in weight applied
    std::set<std::int64_t> computing;
    double applied = 0;
    for (int turns = 0; !coordinator.is_done() && !random.one_in(300); ++turns) {
      REQUIRE(turns < 100'000);
      while (coordinator.start() != nullptr) {
      }
      if (coordinator.start_transfer())
        pulled_at.emplace(coordinator.transfer().value().round, applied);
      const std::optional<detail::LinkTurn> transfer = coordinator.transfer();
      if (const auto lost = static_cast<int>(random.between(2, 200)); coordinator.is_alive(lost)) {
        coordinator.drop(lost);
      } else if (lost <= workers) {
        coordinator.join(lost);
      } else if (transfer && !transfer->is_push) {
        computing.insert(transfer->round);
        coordinator.free_link();
      } else if (transfer) {
        const Round round = finish(coordinator, *coordinator.find(transfer->round));
        REQUIRE(std::abs(round.staleness - (applied - pulled_at[round.id])) < 1e-9);
        staleness = std::max(staleness, round.staleness);
        applied += round.weight;
      }
      // The youngest goes first most of the time, to keep the oldest out for long.
      if (computing.empty() || random.one_in(2)) continue;
      const auto next = random.one_in(9) ? computing.begin() : std::prev(computing.end());
      if (Round* round = coordinator.find(computing.extract(next).value()))
        coordinator.request_push(*round);
    }
  }

  Round finish(Coordinator& coordinator, Round& round) {
    for (Round::Member& member : round.members) {
      for (const detail::Shard& shard : member.shards) {
        member.times.emplace_back(coordinator.shard_queue.frames(shard) *
                                  (random.one_in(20) ? 9 : member.worker % 4 + 1));
        for (const std::int64_t item : shard.items) ++uses[{shard.epoch, item}];
      }
    }
    return coordinator.finish(round.id, true);
  }
};

TEST_CASE("whatever happens, each sample counts once an epoch, and staleness keeps its bound",
          "[distributed]") {
  double unbounded = 0;
  for (std::int64_t seed = 0; seed < cases(120); ++seed) {
    Chaos chaos{Random{seed}};
    const double bound = static_cast<double>(chaos.random.between(0, 4)) / 2;
    const detail::Grouping grouping = std::array{
        detail::grouping_of(BApu{.max_staleness = bound}), detail::grouping_of(Asynchronous{bound}),
        detail::grouping_of(Proportional{}), detail::grouping_of(Synchronous{}),
        detail::grouping_of(Asynchronous{})}[seed % 5];
    CAPTURE(seed, bound);
    chaos.play(grouping, std::array{detail::ordering_of(Fifo{}), detail::ordering_of(FifoT{}),
                                    detail::ordering_of(ShortestFirst{})}[seed % 3]);
    REQUIRE(chaos.uses.size() == 3 * chaos.lengths.size());
    for (const auto& [key, count] : chaos.uses) REQUIRE((key.first < 3 && count == 1));
    if (seed % 5 < 2) REQUIRE(chaos.staleness <= bound + 1e-9);
    if (grouping.is_synchronous && chaos.rounds_at_once == 1) REQUIRE(chaos.staleness == 0);
    unbounded = std::max(unbounded, chaos.staleness);
  }
  CHECK(unbounded > 2);
}

struct Fixed {
  std::vector<Level> all;
  [[nodiscard]] std::vector<Level> levels(std::span<const WorkerSpeed> /*workers*/) const {
    return all;
  }
};

Coordinator coordinator_of(int workers, const UpdatePolicy auto& policy) {
  return {workers, detail::grouping_of(policy),
          ShardQueue{{std::vector<std::int32_t>(10000, 1)},
                     {.size = 10},
                     1,
                     workers,
                     detail::ordering_of(Fifo{})},
          1, 1};
}

TEST_CASE("the link serves the deepest level first, but a transfer ages", "[distributed]") {
  Coordinator coordinator = coordinator_of(2, Fixed{{{{1}, 0.5, 2}, {{2}, 0.5, 0}}});
  const std::int64_t slow = coordinator.start()->id;
  int overtakings = 0;
  for (coordinator.start();
       coordinator.start_transfer() && coordinator.transfer().value().round != slow;
       ++overtakings) {
    Round& round = *coordinator.find(coordinator.transfer().value().round);
    round.members[0].times = {Seconds{1}};
    coordinator.transfer().value().is_push ? void(coordinator.finish(round.id, true))
                                           : coordinator.request_push(round);
    coordinator.free_link();
    coordinator.start();
  }
  CHECK(overtakings == 7);
}

TEST_CASE("measured speeds set the levels and the batch sizes, and changes rebuild them",
          "[distributed]") {
  const auto play = [](Coordinator& coordinator, const std::vector<double>& times) {
    std::map<int, std::size_t> sizes;
    std::vector<std::int64_t> ids;
    while (const Round* round = coordinator.start()) ids.push_back(round->id);
    for (const std::int64_t id : ids) {
      for (Round::Member& member : coordinator.find(id)->members) {
        sizes[member.worker] = member.shards.at(0).items.size();
        member.times = {Seconds{times[member.worker - 1]} * sizes[member.worker]};
      }
      coordinator.finish(id, true);
    }
    return sizes;
  };
  Coordinator tree = coordinator_of(3, BApu{});
  CHECK(tree.tree().levels.size() == 1);
  play(tree, {3, 1, 1.1});
  CHECK(tree.tree().levels.at(0).workers == std::vector{2, 3});
  play(tree, {3, 1.1, 1});
  CHECK(tree.regroupings() == 1);
  play(tree, {1, 3, 1.1});
  CHECK(tree.tree().levels.at(0).workers == std::vector{1, 3});

  Coordinator shares = coordinator_of(3, Proportional{});
  play(shares, {1, 2, 2});
  CHECK(play(shares, {1, 1, 4}).at(1) == 15);
  CHECK(play(shares, {1, 1, 4}) == std::map<int, std::size_t>{{1, 13}, {2, 13}, {3, 3}});
}

TEST_CASE("shards go out in the job order, by learned times", "[distributed]") {
  ShardQueue shard_queue{{{40, 10, 20}}, {.size = 1}, 2, 1, detail::ordering_of(ShortestFirst{})};
  std::vector<std::int64_t> items;
  while (const auto shard = shard_queue.take(1, 1)) {
    items.push_back(shard->items.at(0));
    shard_queue.observe(*shard, Seconds{1 + items.back()});
  }
  CHECK(items == std::vector<std::int64_t>{1, 2, 0, 0, 1, 2});
}

TEST_CASE("a cancelled round is dealt again with the same items and dropout", "[distributed]") {
  Coordinator coordinator = coordinator_of(3, Synchronous{});
  const Round first = coordinator.cancel(coordinator.start()->id);
  const Round& again = *coordinator.start();
  for (std::size_t i = 0; i < 3; ++i) {
    CHECK(again.members.at(i).shards.at(0).items == first.members.at(i).shards.at(0).items);
    CHECK(again.members.at(i).shards.at(0).number == first.members.at(i).shards.at(0).number);
  }
}

TEST_CASE("a worker that the policy leaves out gets no round", "[distributed]") {
  Coordinator coordinator = coordinator_of(2, Fixed{{{{2}}}});
  CHECK(coordinator.start()->members.at(0).worker == 2);
  CHECK(coordinator.start() == nullptr);
  CHECK(coordinator.living() == 2);
}

TEST_CASE("B-APU gives the most unsteady workers levels of their own", "[distributed]") {
  std::vector<WorkerSpeed> speeds = speeds_of({1, 1, 1, 1, 1});
  speeds[1].delay = 0.2;
  speeds[3].delay = 0.3;
  const auto members = [&](const BApu& policy) {
    std::set<std::vector<int>> all;
    for (const Level& level : policy.levels(speeds)) all.insert(level.workers);
    return all;
  };
  CHECK(members({}) == std::set<std::vector<int>>{{1, 3, 5}, {2}, {4}});
  CHECK(members({.max_alone = 1}) == std::set<std::vector<int>>{{1, 2, 3, 5}, {4}});

  detail::Speeds measured{2, 4};
  for (int step = 0; step < 100; ++step) {
    measured.observe(1, Seconds{step == 90 ? 21 : 1}, 1);
    measured.observe(2, Seconds{1 + 0.1 * (step % 2)}, 1);
  }
  for (const WorkerSpeed& one : measured.ranking(1))
    CHECK((one.delay > BApu{}.max_delay) == (one.worker == 1));
}

TEST_CASE("B-APU splits a large level in the same way whatever the order of its speeds",
          "[distributed]") {
  const auto parts = [](std::int64_t seed) {
    std::vector<double> times;
    for (const float value : Random{seed}.values(200)) times.push_back(1 + 0.1 * double{value});
    std::set<std::set<int>> all;
    for (const Level& level : BApu{}.levels(speeds_of(times))) {
      CHECK(level.workers.size() <= 32);
      all.emplace(level.workers.begin(), level.workers.end());
    }
    return all;
  };
  CHECK(parts(1).size() == 7);
  CHECK(parts(1) == parts(2));
}

TEST_CASE("B-APU's levels are just large enough for the server's link", "[distributed]") {
  // Each of 16 equal workers takes a step of one second in a round.
  const auto levels_after = [](const BApu& policy, double transfer_seconds) {
    Coordinator coordinator = coordinator_of(16, policy);
    Round& round = *coordinator.find(coordinator.start()->id);
    // Nothing is known of the link yet.
    REQUIRE(round.members.size() == std::min<std::size_t>(policy.max_level_size, 16));
    for (Round::Member& member : round.members) member.times = {Seconds{1}};
    coordinator.observe_transfer(Seconds{transfer_seconds});
    coordinator.observe_transfer(Seconds{transfer_seconds < 0.02 ? 1000 : transfer_seconds});
    coordinator.finish(round.id, true);
    return coordinator.tree().levels.size();
  };
  CHECK(levels_after({}, 0.01) == 16);  // one stalled transfer does not count as a slow link
  CHECK(levels_after({}, 0.05) == 8);   // alone, they would need 16 * 0.1 / 1.1 = 1.45 links
  CHECK(levels_after({}, 0.25) == 2);   // 16 * 0.5 / 1.5 = 5.3
  CHECK(levels_after({.max_link_load = 0.5}, 0.05) == 4);
  CHECK(levels_after({.max_link_load = 0}, 0.01) == 1);
  CHECK(levels_after({.max_level_size = 4, .max_link_load = 0}, 0.01) == 4);
}

TEST_CASE("a policy that makes no sense is refused", "[distributed]") {
  CHECK_REFUSED(coordinator_of(1, BApu{.max_link_load = -1}), "max_link_load");
  CHECK_REFUSED(coordinator_of(2, Fixed{}), "leaves out every worker");
  CHECK_REFUSED(coordinator_of(1, Fixed{{{{1}}, {{1}}}}), "worker 1 into 2 levels");
  CHECK_REFUSED(coordinator_of(1, Fixed{{{{1, 7}}}}), "worker 7");
  CHECK_REFUSED(coordinator_of(1, Fixed{{{{1}, 0}}}), "weight above 0");
  CHECK_REFUSED(coordinator_of(1, Fixed{{{{1}, 1, 0, {1, 1}}}}), "batch_shares");
  CHECK_REFUSED(coordinator_of(1, BApu{.spread = 0.5}), "spread");
  CHECK_REFUSED(coordinator_of(1, BApu{.max_staleness = -1}), "max_staleness");
}

}  // namespace
}  // namespace sennit::test
