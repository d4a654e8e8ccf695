#pragma once

// A small classifier on a server and some workers.

#include <functional>
#include <numeric>
#include <vector>

#include "distributed/ranks.hpp"
#include "train/support.hpp"

namespace sennit::test {

struct Cluster {
  using Items = std::span<const std::int64_t>;

  Wire wire = Wire::threads;
  int workers = 3;
  std::int64_t items = 50;
  DataParallelOptions options{.epochs = 2, .batches = {.size = 4}, .local_steps = 1};
  Sgd sgd{.learning_rate = 0.1F, .momentum = 0.9F};
  std::optional<Adam> adam{};  ///< In place of `sgd`.
  bool has_norm = false;
  std::int64_t units = 6;
  std::function<double(int worker)> slowdown = [](int /*worker*/) { return 1; };
  /// Each may change what a rank does.
  std::function<void(int rank, Graph& graph, DataSet& data)> set_up{};
  std::function<void(int rank, TrainOptions& training, WorkerOptions& worker)> configure{};
  std::function<void(int worker, Items items, Tensors& batch)> on_batch{};
  std::function<void(const TrainingEvent& event)> on_event{};
  const TensorDict* start_from = nullptr;
  std::int64_t stop_after = -1;
  bool stores_each_event = false;

  std::vector<std::string> errors{};
  std::vector<TrainingEvent> events{};
  TensorDict weights{};
  TensorDict saved{};
  std::int64_t bytes = 0;
  WorkerTree tree{};
  Profile profile{};

  [[nodiscard]] Graph network(std::int64_t more_units = 0) const {
    const std::int64_t hidden = units + more_units;
    Graph graph{"net"};
    Layers layers{graph, 5};
    Value x = layers.dense("hidden", graph.input("x"), {2, hidden});
    if (has_norm) x = layers.batch_norm("norm", x, hidden);
    graph.output(layers.dense("output", graph.add("Tanh", {x}), {hidden, 2}));
    return graph;
  }

  /// Points, labelled by the larger coordinate.
  static Tensors batch_of(Items items) {
    Floats points;
    Ints labels;
    for (const std::int64_t item : items) {
      const Floats point = Random{item}.values(2);
      points.insert(points.end(), point.begin(), point.end());
      labels.push_back(point[0] > point[1] ? 1 : 0);
    }
    return {{points, {std::ssize(items), 2}}, {labels, {std::ssize(items)}}};
  }

  template <UpdatePolicy Policy>
  Cluster& run(const Policy& policy) {
    errors = on_ranks(wire, workers + 1, [&](TransportRef transport) {
      const int rank = transport.rank();
      Graph graph = network();
      DataSet data{Ints(items, 1), [&](Items some) {
                     Tensors batch = batch_of(some);
                     if (on_batch) on_batch(rank, some, batch);
                     return batch;
                   }};
      if (set_up) set_up(rank, graph, data);
      Context context;
      const auto pace = [&](Seconds /*time*/, std::int64_t count) {
        return Seconds{1e-3} * count * slowdown(rank);
      };
      TrainOptions training;
      WorkerOptions worker{.pace = pace, .codec = options.codec};
      if (configure) configure(rank, training, worker);
      Trainer trainer = adam ? Trainer{context, graph, CrossEntropy{}, *adam, training}
                             : Trainer{context, graph, CrossEntropy{}, sgd, training};
      if (rank > 0) return run_worker(transport, trainer, data, worker);
      DataParallelTrainer server{transport, trainer, options, policy, Fifo{}};
      if (start_from != nullptr) server.load(*start_from);
      for (std::optional<TrainingEvent> event;
           std::ssize(events) != stop_after && (event = server.next());) {
        events.push_back(*event);
        if (on_event) on_event(*event);
        if (stores_each_event) server.store(saved);
      }
      weights = trainer.weights();
      server.store(saved);
      bytes = server.bytes_sent();
      tree = server.tree();
      profile = server.profile();
    });
    return *this;
  }

  [[nodiscard]] std::int64_t samples() const {
    return std::accumulate(events.begin(), events.end(), std::int64_t{0},
                           [](auto sum, const auto& event) { return sum + event.samples; });
  }

  [[nodiscard]] std::vector<std::string> messages(TrainingEvent::Kind kind) const {
    std::vector<std::string> all;
    for (const TrainingEvent& event : events) {
      if (event.kind == kind) all.push_back(event.message);
    }
    return all;
  }

  /// One process, on the workers' batches joined.
  [[nodiscard]] TensorDict joined_weights() const {
    Context context;
    Trainer trainer = adam ? Trainer{context, network(), CrossEntropy{}, *adam}
                           : Trainer{context, network(), CrossEntropy{}, sgd};
    for (Batches batches{items, options.batches}; batches.epochs_done() < options.epochs;) {
      std::vector<std::int64_t> joined;
      for (int i = 0; i < workers; ++i)
        std::ranges::copy(batches.next(), std::back_inserter(joined));
      trainer.step(refs(batch_of(joined)));
    }
    return trainer.weights();
  }

  [[nodiscard]] float loss() const {
    Context context;
    Trainer trainer{context, network(), CrossEntropy{}, sgd};
    trainer.set_weights(weights);
    std::vector<std::int64_t> all(items);
    std::iota(all.begin(), all.end(), 0);
    return trainer.evaluate(refs(batch_of(all)));
  }
};

}  // namespace sennit::test
