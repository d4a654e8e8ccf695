#include <atomic>
#include <latch>

#include "distributed/cluster.hpp"

namespace sennit::test {
namespace {

using Kind = TrainingEvent::Kind;
using Texts = std::vector<std::string>;

TEST_CASE("with one local step, averaging and B-APU with a single level equal one process",
          "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    for (const int workers : {1, 2, 3, 6}) {
      CAPTURE(wire, workers);
      const Cluster plain{.wire = wire, .workers = workers, .items = 48};
      for (const Cluster& done :
           {Cluster{plain}.run(Synchronous{}), Cluster{plain}.run(BApu{.max_link_load = 0})}) {
        REQUIRE(done.errors == no_errors(workers + 1));
        require_near(done.weights, plain.joined_weights(), model_tolerance);
      }
    }
  }
}

TEST_CASE("with one local step, 8 synchronous workers of 8 samples equal one of 64 under Adam",
          "[distributed][threads]") {
  Cluster eight{.workers = 8,
                .items = 256,
                .options = {.epochs = 5, .batches = {.size = 8}, .local_steps = 1},
                .adam = Adam{0.05F}};
  require_near(eight.run(Synchronous{}).weights, eight.joined_weights(), model_tolerance);
  Cluster uneven{.items = 22, .adam = Adam{0.05F}};
  require_near(uneven.run(Synchronous{}).weights, uneven.joined_weights(), model_tolerance);
}

TEST_CASE("one worker whose transfers overlap its steps takes the steps of one process",
          "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    Cluster one{.wire = wire, .workers = 1, .items = 48};
    one.options.local_steps = 3;
    one.options.overlaps_transfers = true;
    REQUIRE(one.run(BApu{}).errors == no_errors(2));
    require_near(one.weights, one.joined_weights(), model_tolerance);
    CHECK(one.events.back().staleness == 1);
  }
}

TEST_CASE("when transfers overlap, a worker goes on while the server does nothing",
          "[distributed][threads]") {
  Cluster one{.workers = 1};
  one.options.overlaps_transfers = true;
  std::latch second_round{2};
  std::atomic<int> steps = 0;
  one.on_batch = [&](auto&&...) { second_round.count_down(++steps <= 2 ? 1 : 0); };
  one.on_event = [&](const TrainingEvent& /*event*/) { second_round.wait(); };
  CHECK(one.run(BApu{}).samples() == 100);
}

TEST_CASE("a level's update counts by its share of the workers", "[distributed][threads]") {
  // Both pull the first weights, so their halves add up to the mean.
  Cluster both{.workers = 2,
               .items = 8,
               .options = {.epochs = 1, .batches = {.size = 4}, .local_steps = 1},
               .sgd = {0.5F}};
  std::latch pulled{2};
  both.on_batch = [&](auto&&...) { pulled.arrive_and_wait(); };
  require_near(both.run(Asynchronous{}).weights, both.joined_weights(), model_tolerance);
  CHECK(both.events.at(0).staleness == 0);
  CHECK(both.events.at(1).staleness == 0.5);
}

TEST_CASE("each policy learns with unequal workers, local steps and batch norm",
          "[distributed][threads]") {
  // Enough epochs for any order of the pushes, which is the scheduler's to choose.
  Cluster plain{
      .workers = 4,
      .items = 240,
      .options = {.epochs = 8, .batches = {.size = 16}, .local_steps = 2, .keeps_timeline = true},
      .sgd = {0.1F, 0.5F},
      .has_norm = true};
  plain.slowdown = [](int worker) { return std::max(worker - 1, 1); };
  // Batch norm takes no single point, which a share of a batch can be.
  plain.on_batch = [](int /*worker*/, Cluster::Items items, Tensors& batch) {
    if (items.size() == 1) batch = Cluster::batch_of(std::array{items[0], items[0] + 1});
  };
  plain.options.overlaps_transfers = GENERATE(false, true);
  const std::array all{Cluster{plain}.run(Synchronous{}), Cluster{plain}.run(Proportional{}),
                       Cluster{plain}.run(Asynchronous{}),
                       Cluster{plain}.run(BApu{.max_link_load = 0})};
  for (const Cluster& done : all) {
    REQUIRE(done.errors == no_errors(5));
    CHECK(done.samples() == 1920);
    CHECK(done.loss() < 0.4F);
    CHECK(std::ranges::min(done.weights.get("norm.running_var")) > 0);
    CHECK(std::ranges::max(done.weights.get("norm.running_var")) < 0.9F);
    CHECK(std::ranges::count(done.profile.steps, "push", &StepProfile::kernel) ==
          std::ssize(done.events));
  }
  CHECK(all[3].tree.levels.size() == 3);
  CHECK(std::ranges::is_permutation(all[3].tree.levels[0].workers, std::array{1, 2}));
}

TEST_CASE("B-APU groups equal workers only if their steps are short beside the measured transfers",
          "[distributed][threads]") {
  // The steps only report these times, which are hours or nanoseconds, and take no longer for it.
  for (const auto& [slowdown, levels] : {std::pair{1e7, 4U}, {1e-6, 1U}}) {
    Cluster cluster{.workers = 4, .items = 240, .options = {.batches = {.size = 4}}};
    cluster.slowdown = [factor = slowdown](int /*worker*/) { return factor; };
    REQUIRE(cluster.run(BApu{}).errors == no_errors(5));
    CHECK(cluster.tree.levels.size() == levels);
  }
}

TEST_CASE("partitions that are alike each go through their own items, at their own speeds",
          "[distributed][threads]") {
  Cluster cluster{
      .options = {
          .epochs = 3, .batches = {.size = 2}, .local_steps = 2, .partitions_are_alike = true}};
  cluster.set_up = [](int rank, Graph& /*graph*/, DataSet& data) {
    data.lengths.resize(std::size_t{5} * rank);
    data.is_partition = true;
  };
  std::array<std::vector<std::int64_t>, 4> seen;
  cluster.on_batch = [&](int worker, Cluster::Items items, Tensors& /*batch*/) {
    std::ranges::copy(items, std::back_inserter(seen[worker]));
  };
  REQUIRE(cluster.run(Synchronous{}).errors == no_errors(4));
  CHECK(cluster.samples() == 90);
  for (std::int64_t worker = 1; worker <= 3; ++worker) {
    REQUIRE(std::ssize(seen[worker]) > 5 * worker);
    for (std::int64_t item = 0; item < 5 * worker; ++item)
      CHECK(std::count(seen[worker].begin(), seen[worker].begin() + 5 * worker, item) == 1);
  }
}

TEST_CASE("a worker that fails is named and dropped, and others take its data",
          "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    for (const int victim : {1, 3, 4}) {
      CAPTURE(wire, victim);
      Cluster cluster{.wire = wire, .workers = 4};
      cluster.options.overlaps_transfers = victim == 3;
      int steps = 0;
      cluster.on_batch = [&](int worker, auto&&...) {
        if (worker == victim && ++steps == 2) throw std::runtime_error("the disk is gone");
      };
      cluster.run(BApu{.max_link_load = 0});
      const Texts drops = cluster.messages(Kind::drop);
      REQUIRE(drops.size() == 1);
      CHECK(mentions(drops[0], "worker " + std::to_string(victim)));
      CHECK(mentions(std::exchange(cluster.errors[victim], ""), "disk is gone"));
      CHECK(cluster.errors == no_errors(5));
      CHECK(cluster.samples() == 100);
      CHECK(cluster.tree.nodes.size() == 5);
    }
  }
}

TEST_CASE("a loss that cannot be made up for ends the run on all ranks", "[distributed][threads]") {
  Cluster strict;
  strict.on_batch = [](int worker, Cluster::Items /*items*/, Tensors& batch) {
    if (worker == 2) batch[1].values<std::int32_t>()[0] = 7;
  };
  Cluster alone = strict;
  Cluster partitioned = strict;
  strict.options.drops_workers = false;
  partitioned.set_up = [](int /*rank*/, Graph& /*graph*/, DataSet& data) {
    data.is_partition = true;
  };
  for (Cluster* cluster : {&strict, &partitioned}) {
    for (const std::string& error : cluster->run(BApu{}).errors)
      CHECK((mentions(error, "worker 2") && mentions(error, "is 7")));
  }
  alone.on_batch = [](auto&&...) { throw Error("always"); };
  CHECK(mentions(alone.run(BApu{}).errors[0], "no worker is left"));
}

TEST_CASE("a worker gives up on a server that is gone or silent", "[distributed][threads]") {
  for (const bool lingers : {false, true}) {
    const Texts errors = on_ranks(Wire::threads, 2, [&](const TransportRef& transport) {
      Context context;
      Trainer trainer{context, Cluster{}.network(), CrossEntropy{}, Sgd{}};
      if (transport.rank() == 1)
        return run_worker(transport, trainer, {{1}, Cluster::batch_of},
                          {.timeout = Seconds{lingers ? 0.05 : 60}});
      while (lingers && !transport.receive(Seconds{60}).value().is_end) {
      }
    });
    CHECK(errors[1] == (lingers ? "worker 1: the server has been silent for 0.05 s."
                                : "worker 1: the server is gone."));
  }
}

TEST_CASE("a worker that is told to wait for no time floods nobody", "[distributed][threads]") {
  const detail::Stopwatch watch;
  double messages = 0;
  on_ranks(Wire::threads, 2, [&](const TransportRef& transport) {
    if (transport.rank() == 1) {
      Context context;
      Trainer trainer{context, Cluster{}.network(), CrossEntropy{}, Sgd{}};
      return run_worker(transport, trainer, {{1}, Cluster::batch_of}, {.timeout = Seconds{0.05}});
    }
    transport.send(1, detail::encode(detail::MessageHeader{detail::Topic::welcome},
                                     detail::Welcome{Seconds{0}}));
    while (!transport.receive(Seconds{60}).value().is_end) ++messages;
  });
  CHECK(messages >= 2);  // its greeting and its failure
  CHECK(messages <= 3 + 1000 * watch().count());
}

TEST_CASE("workers with another model or other data are refused at the start",
          "[distributed][threads]") {
  const auto refusal = [](const std::function<void(Graph&, DataSet&)>& change) {
    Cluster cluster;
    cluster.set_up = [&](int rank, Graph& graph, DataSet& data) {
      if (rank == 2) change(graph, data);
    };
    CHECK(cluster.run(BApu{}).events.empty());
    CHECK(mentions(cluster.errors[3], "the server has stopped it"));
    return cluster.errors[0];
  };
  CHECK(mentions(refusal([](Graph& graph, DataSet& /*data*/) { graph = Cluster{}.network(1); }),
                 "worker 2 has another model: the shape of \"hidden.bias\" is [7] there, but [6]"));
  CHECK(mentions(refusal([](Graph& graph, DataSet& /*data*/) {
                   detail::data_of(graph).body.nodes.at(1).op = "Sum";
                 }),
                 "operators"));
  CHECK(mentions(refusal([](Graph& /*graph*/, DataSet& data) { data.lengths.pop_back(); }),
                 "different data sets"));
  CHECK(mentions(refusal([](Graph& /*graph*/, DataSet& data) { data.fingerprint = 1; }),
                 "different data sets"));
  CHECK(mentions(refusal([](Graph& /*graph*/, DataSet& data) { data.batch = {}; }),
                 "worker 2 has failed"));
  CHECK(mentions(Cluster{.options = {.local_steps = 0}}.run(BApu{}).errors[0], "local_steps is 0"));
}

TEST_CASE("a worker with another setting is refused, but one with another precision is not",
          "[distributed][threads]") {
  const auto error_with = [](int odd_rank,
                             const std::function<void(TrainOptions&, WorkerOptions&)>& change) {
    Cluster cluster;
    cluster.options.settings = {{"augment", "flip"}, {"folder", "here"}};
    cluster.configure = [&](int rank, TrainOptions& training, WorkerOptions& worker) {
      if (rank == odd_rank) change(training, worker);
    };
    return cluster.run(BApu{}).errors[0];
  };
  const auto clip = [](TrainOptions& training, WorkerOptions& /*worker*/) {
    training.clip_norm = 0.5F;
  };
  CHECK(mentions(error_with(2, clip), "clip_norm is 0.5 there, but 0 on the server"));
  CHECK(mentions(error_with(0, clip), "clip_norm is 0 there, but 0.5 on the server"));
  CHECK(mentions(
      error_with(2, [](auto& /*training*/, auto& worker) { worker.settings["augment"] = "crop"; }),
      "worker 2 has augment = crop, but the server has flip"));
  CHECK(error_with(2, [](auto& training, auto& worker) {
          training.precision = Precision::float16;
          worker.settings["augment"] = "flip";
        }).empty());
}

TEST_CASE("what is not finite is rejected and reported, and never reaches the weights",
          "[distributed][threads]") {
  Cluster poisoned{.items = 48};
  poisoned.on_batch = [](int worker, Cluster::Items /*items*/, Tensors& batch) {
    if (worker == 2) batch[0].values()[0] = not_a_number;
  };
  REQUIRE(poisoned.run(Synchronous{}).errors == no_errors(4));
  CHECK(poisoned.messages(Kind::rejection) ==
        Texts(8, "1 of 1 steps of worker 2 were not finite."));
  CHECK(poisoned.samples() == 64);
  CHECK(poisoned.loss() < 0.6F);

  // Each step's gradient is finite here, but not the weights after it.
  Cluster overflowing{.items = 48, .sgd = {.learning_rate = 3e38F, .weight_decay = 10}};
  for (const std::int64_t steps : {1, 2}) {
    overflowing.options.local_steps = steps;
    CHECK(Cluster{overflowing}.run(Synchronous{}).samples() == 0);
    CHECK(Cluster{overflowing}.run(Synchronous{}).weights == weights_of(overflowing.network()));
  }

  // And here the workers' are, but not the server's.
  struct Heavy {
    [[nodiscard]] static std::vector<Level> levels(std::span<const WorkerSpeed> /*workers*/) {
      return {{{1}, 1e6}};
    }
  };
  Cluster heavy{.workers = 1, .items = 4, .sgd = {1e35F}};
  CHECK(heavy.run(Heavy{}).messages(Kind::rejection) ==
        Texts(2, "the update from worker 1 and its level was not finite."));
  CHECK(heavy.weights == weights_of(heavy.network()));
  heavy.options.epochs = 1000;
  CHECK(mentions(heavy.run(Heavy{}).errors[0], "50 updates in a row were rejected"));
}

TEST_CASE("synchronous averaging gives the same bits whichever worker is fastest",
          "[distributed][threads]") {
  Cluster rising{.items = 48, .options = {.epochs = 2, .batches = {.size = 4}, .local_steps = 2}};
  Cluster falling = rising;
  rising.slowdown = [](int worker) { return worker; };
  falling.slowdown = [](int worker) { return 4 - worker; };
  REQUIRE(rising.run(Synchronous{}).errors == no_errors(4));
  CHECK(rising.weights == falling.run(Synchronous{}).weights);
}

}  // namespace
}  // namespace sennit::test
