// Workers and servers that come and go.

#include <atomic>
#include <latch>
#include <map>

#include "distributed/cluster.hpp"

namespace sennit::test {
namespace {

using EventKind = TrainingEvent::Kind;

struct Killed : std::runtime_error {
  Killed() : std::runtime_error("killed") {}
};

/// A transport whose process is killed after it has sent so many messages, and says no farewell.
struct MortalTransport {
  TcpTransport real;
  std::int64_t messages_left;

  [[nodiscard]] int rank() const { return real.rank(); }
  [[nodiscard]] int size() const { return real.size(); }
  [[nodiscard]] int quorum() const { return real.quorum(); }
  [[nodiscard]] static bool reconnects() { return true; }
  void send(int to, Bytes bytes) {
    if (messages_left-- > 0) real.send(to, std::move(bytes));
  }
  std::optional<sennit::Message> receive(Seconds patience) {
    if (messages_left <= 0) throw Killed{};
    return real.receive(patience);
  }
};

/// A run over TCP in which each rank is started again whenever it has been killed.
struct MortalRun {
  static constexpr std::int64_t forever = 1'000'000'000;

  Cluster plan{};
  int quorum = 0;
  bool is_partitioned = false;
  int failures_of_server = 0;  ///< The errors after which it is started again too.
  /// Returns the messages that a rank sends in its nth life.
  std::function<std::int64_t(int rank, int life)> lifetime = [](auto...) { return forever; };
  std::function<void(int rank, int life, Graph& graph, DataSet& data)> before_life{};
  std::function<void(const TrainingEvent&)> on_event{};

  std::optional<TensorDict> saved{};
  std::int64_t saved_samples = 0;
  std::int64_t samples = 0;
  std::map<EventKind, std::vector<std::string>> told{};
  std::string token = make_token();
  std::atomic<int> port = 0;
  std::atomic<bool> is_over = false;

  /// Returns each rank's error, or "".
  std::vector<std::string> run(const UpdatePolicy auto& policy) {
    return on_ranks(Wire::threads, plan.workers + 1, [&](const TransportRef& thread) {
      for (int life = 0; !is_over; ++life) {
        try {
          return live(thread.rank(), life, policy);
        } catch (const std::exception& error) {
          if (mentions(error.what(), "killed")) continue;
          if (thread.rank() == 0 ? failures_of_server-- == 0 : !is_over) throw;
        }
      }
    });
  }

  void live(int rank, int life, const UpdatePolicy auto& policy) {
    Graph graph = plan.network();
    const auto batch = [&](Cluster::Items own) {
      std::vector<std::int64_t> items{own.begin(), own.end()};
      for (std::int64_t& item : items) item += is_partitioned ? 1000 * rank : 0;
      return Cluster::batch_of(items);
    };
    DataSet data{Ints(plan.items, 1), batch, is_partitioned};
    if (before_life) before_life(rank, life, graph, data);
    if (rank > 0) port.wait(0);
    MortalTransport transport{TcpTransport{{.rank = rank,
                                            .size = plan.workers + 1,
                                            .port = port,
                                            .token = token,
                                            .timeout = Seconds{10},
                                            .on_listening =
                                                [&](int number) {
                                                  port = number;
                                                  port.notify_all();
                                                },
                                            .quorum = quorum}},
                              lifetime(rank, life)};
    Context context;
    Trainer trainer{context, graph, CrossEntropy{}, plan.sgd};
    if (rank > 0)
      return run_worker(transport, trainer, data,
                        {.timeout = Seconds{10}, .codec = plan.options.codec});
    DataParallelTrainer server{transport, trainer, plan.options, policy, Fifo{}};
    if (saved) server.load(*saved);
    samples = saved_samples;
    while (const std::optional<TrainingEvent> event = server.next()) {
      samples += event->samples;
      told[event->kind].push_back(event->message);
      if (on_event) on_event(*event);
      if (event->kind != EventKind::checkpoint) continue;
      TensorDict dict;
      server.store(dict);
      saved = std::move(dict);
      saved_samples = samples;
    }
    plan.weights = trainer.weights();
    is_over = true;
  }
};

TEST_CASE("a run whose workers and server are killed again and again counts each sample once",
          "[distributed][threads]") {
  const int variant = GENERATE(0, 1, 2);
  CAPTURE(variant);
  MortalRun run{.plan = {.workers = 4, .items = 400, .sgd = {0.1F, 0.5F}}, .quorum = 2};
  run.plan.options = {.epochs = 12,
                      .batches = {.size = 4},
                      .local_steps = 2,
                      .overlaps_transfers = variant == 1,
                      .checkpoint_interval = Seconds{1e-9}};
  if (variant > 0) run.plan.options.codec = Int8Codec{};
  run.lifetime = [&](int rank, int life) {
    return life < 3 ? Random{100 * variant + 10 * rank + life}.between(1, rank == 0 ? 300 : 40)
                    : MortalRun::forever;
  };
  REQUIRE((variant == 2 ? run.run(Synchronous{}) : run.run(BApu{.max_link_load = 0})) ==
          no_errors(5));
  CHECK(run.samples == 4800);
  CHECK(run.told[EventKind::join].size() >= 3);
  CHECK(run.plan.loss() < 0.15F);
}

TEST_CASE("partitions in lockstep wait for a lost one, and end as if nothing had happened",
          "[distributed][threads]") {
  MortalRun calm{.is_partitioned = true};
  REQUIRE(calm.run(BApu{.max_link_load = 0}) == no_errors(4));
  MortalRun rough{.is_partitioned = true};
  rough.plan.options.checkpoint_interval = Seconds{1e-9};
  rough.lifetime = [](int rank, int life) {
    return life < 2 ? (rank == 0 ? 120 : 11 + 6 * rank) : MortalRun::forever;
  };
  REQUIRE(rough.run(BApu{.max_link_load = 0}) == no_errors(4));
  CHECK(rough.told[EventKind::join].size() >= 2);
  CHECK(rough.samples == 300);
  CHECK(rough.plan.weights == calm.plan.weights);
}

TEST_CASE("a worker that joins with another model or partition is refused, and changes nothing",
          "[distributed][threads]") {
  MortalRun run{.is_partitioned = true};
  run.plan.options.timeout = Seconds{2};
  run.lifetime = [](int rank, int life) { return rank == 2 && life == 0 ? 9 : MortalRun::forever; };
  const bool has_other_model = GENERATE(false, true);
  run.before_life = [&](int /*rank*/, int life, Graph& graph, DataSet& data) {
    if (life > 0 && has_other_model) graph = Cluster{}.network(1);
    if (life > 0 && !has_other_model) data.fingerprint = 1;
  };
  const std::vector<std::string> errors = run.run(BApu{.max_link_load = 0});
  const std::string reason = has_other_model ? "another model" : "another partition";
  CHECK(mentions(run.told[EventKind::refusal].at(0), reason));
  CHECK(mentions(errors[2], reason));
  CHECK(mentions(errors[0], "worker 2 is gone. The run cannot go on without it"));
  CHECK(run.told[EventKind::join].empty());
}

TEST_CASE("a worker that was never there joins a run under way, and gets rounds",
          "[distributed][threads]") {
  MortalRun run{.plan = {.items = 400}, .quorum = 3};
  run.plan.options.epochs = 6;
  std::latch under_way{1};
  run.before_life = [&](int rank, auto&&...) {
    if (rank == 2) under_way.wait();
  };
  int rounds_of_all = 0;
  run.on_event = [&](const TrainingEvent& event) {
    if (!under_way.try_wait()) under_way.count_down();
    if (run.told[EventKind::join].empty()) std::this_thread::sleep_for(Seconds{0.01});
    rounds_of_all += event.workers.size() == 3 ? 1 : 0;
  };
  REQUIRE(run.run(Synchronous{}) == no_errors(4));
  CHECK(run.told[EventKind::join] == std::vector<std::string>{"worker 2 has joined."});
  CHECK(rounds_of_all > 0);
  CHECK(run.samples == 2400);
}

TEST_CASE("a worker that stalls holds up neither its level nor the others",
          "[distributed][threads]") {
  Cluster cluster{.workers = 4, .items = 200};
  // Heartbeats come every second, and the time-out never.
  cluster.options.timeout = Seconds{1e6};
  std::latch done{1};
  int steps_left = GENERATE(1, 3);
  cluster.on_batch = [&](int worker, auto&&...) {
    if (worker == 3 && --steps_left == 0) done.wait();
  };
  cluster.on_event = [&](const TrainingEvent& /*event*/) {
    if (cluster.samples() == 400) done.count_down();
  };
  CHECK(cluster.run(BApu{.max_link_load = 0}).errors == no_errors(5));
  CHECK(cluster.messages(EventKind::drop).empty());
}

TEST_CASE("a worker that was dropped for its silence joins again when it wakes",
          "[distributed][threads]") {
  Cluster cluster{.wire = GENERATE(Wire::threads, Wire::tcp), .items = 400};
  cluster.options.timeout = Seconds{2};
  std::latch dropped{1};
  cluster.on_batch = [&](int worker, auto&&...) {
    if (worker == 3) dropped.wait();
  };
  cluster.on_event = [&](const TrainingEvent& event) {
    if (event.kind == EventKind::drop && !dropped.try_wait()) dropped.count_down();
    if (cluster.messages(EventKind::join).empty()) std::this_thread::sleep_for(Seconds{0.02});
  };
  REQUIRE(cluster.run(Synchronous{}).errors == no_errors(4));
  CHECK(cluster.messages(EventKind::drop).at(0) == "worker 3 has been silent for 2 s.");
  CHECK(cluster.messages(EventKind::join).at(0) == "worker 3 has joined.");
  CHECK(cluster.samples() == 800);
}

TEST_CASE("steps that outlast the time-out end the run with that advice",
          "[distributed][threads]") {
  Cluster cluster{.wire = Wire::tcp, .workers = 1, .items = 400};
  cluster.options.timeout = Seconds{0.8};
  std::atomic<int> drops = 0;
  cluster.on_event = [&](const TrainingEvent& event) {
    drops += event.kind == EventKind::drop ? 1 : 0;
  };
  cluster.on_batch = [&](auto&&...) {
    const detail::Stopwatch watch;
    for (const int before = drops; drops == before && (before < 2 || watch() < Seconds{2});)
      std::this_thread::sleep_for(Seconds{0.01});
  };
  CHECK(mentions(cluster.run(BApu{.max_link_load = 0}).errors[0],
                 "The time-out must exceed any step"));
}

TEST_CASE("workers outlive a server that is restarted with the wrong model",
          "[distributed][threads]") {
  MortalRun run{.plan = {.workers = 2}, .quorum = GENERATE(0, 2)};
  run.lifetime = [](int rank, int life) {
    return rank == 0 && life == 0 ? 30 : MortalRun::forever;
  };
  run.before_life = [&](int rank, int life, Graph& graph, DataSet& /*data*/) {
    if (rank == 0 && life == 1) graph = Cluster{}.network(1);
  };
  run.plan.options.timeout = Seconds{2};
  run.failures_of_server = 1;
  CHECK(run.run(Synchronous{}) == no_errors(3));
  CHECK(run.failures_of_server == 0);
  CHECK(run.samples == 100);
}

/// Before each message it sends a copy with other values, from another generation.
struct HauntedTransport {
  TransportRef real;

  [[nodiscard]] int rank() const { return real.rank(); }
  [[nodiscard]] int size() const { return real.size(); }
  [[nodiscard]] std::optional<sennit::Message> receive(Seconds patience) const {
    return real.receive(patience);
  }

  void send(int to, Bytes bytes) const {
    using detail::Topic;
    auto header = detail::WireReader{sennit::Message{0, bytes}}.get<detail::MessageHeader>();
    if (header.topic != Topic::hello && header.topic != Topic::welcome &&
        header.topic != Topic::stop) {
      ++header.generation;
      Bytes old = detail::encode(header);
      old.resize(bytes.size(), std::byte{0x3f});
      real.send(to, std::move(old));
    }
    real.send(to, std::move(bytes));
  }
};

TEST_CASE("messages of another generation are dropped", "[distributed][threads]") {
  Cluster plain{.items = 48};
  TensorDict weights;
  const auto train = [&](TransportRef real) {
    HauntedTransport transport{std::move(real)};
    Context context;
    Trainer trainer{context, plain.network(), CrossEntropy{}, plain.sgd};
    if (transport.rank() > 0)
      return run_worker(transport, trainer, {Ints(48, 1), Cluster::batch_of});
    DataParallelTrainer server{transport, trainer, plain.options, Synchronous{}, Fifo{}};
    while (server.next()) {
    }
    weights = trainer.weights();
  };
  REQUIRE(on_ranks(Wire::threads, 4, train) == no_errors(4));
  CHECK(weights == plain.run(Synchronous{}).weights);
}

}  // namespace
}  // namespace sennit::test
