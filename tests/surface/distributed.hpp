#pragma once

#include <sennit/distributed.hpp>

#include "surface/core.hpp"

namespace surface {

struct OwnOrder {
  static int64_t key(const Job& job) { return job.id; }
};

struct OwnPolicy {
  double max_staleness = 1;

  static std::vector<Level> levels(std::span<const WorkerSpeed> workers) {
    return {{.workers = {workers[0].worker},
             .weight = workers[0].step.count() + workers[0].delay + workers[0].link_share,
             .priority = 0,
             .batch_shares = {1}}};
  }
};

struct OwnCodec {
  static std::string name() { return "own"; }
  static Bytes encode(const UpdateTensor& tensor, std::span<const float> /*values*/) {
    return Bytes(tensor.name.size() + tensor.shape.size());
  }
  static void decode(const UpdateTensor& /*tensor*/, const Bytes& /*bytes*/,
                     std::span<float> /*values*/) {}
};

struct OwnOuterOptimiser {
  static constexpr int states = 1;
  static std::string name() { return "own"; }
  static void apply(const OuterStep& step) {
    use(step.tensor, step.weights, step.difference, step.state, step.weight, step.staleness);
  }
};

struct OwnTransport {
  static int rank() { return 0; }
  static int size() { return 1; }
  static bool needs_all_peers() { return true; }
  static void send(int /*to*/, const Bytes& /*bytes*/) {}
  static std::optional<Message> receive(Seconds /*patience*/) {
    return Message{.from = 0, .bytes = {}, .is_end = true};
  }
};

static_assert(JobOrder<OwnOrder> && JobOrder<Fifo> && JobOrder<ShortestFirst> && JobOrder<FifoT>);
static_assert(UpdatePolicy<OwnPolicy> && UpdatePolicy<Synchronous> && UpdatePolicy<Proportional> &&
              UpdatePolicy<Asynchronous> && UpdatePolicy<BApu>);
static_assert(Synchronous::is_synchronous && Proportional::is_synchronous);
static_assert(UpdateCodec<OwnCodec> && UpdateCodec<Bf16Codec> && UpdateCodec<Int8Codec> &&
              UpdateCodec<TopKCodec>);
static_assert(OuterOptimiser<OwnOuterOptimiser> && OuterOptimiser<OuterSgd> &&
              OuterOptimiser<OuterNesterov> && OuterOptimiser<StalenessCorrected<>>);
static_assert(Transport<OwnTransport> && Transport<ThreadTransport> && Transport<TcpTransport> &&
              Transport<TransportRef>);
static_assert(Checkpointed<DataParallelTrainer<>> && Checkpointed<NeuronParallel<LstmCell>>);

inline void jobs() {
  WaitingJobs<> waiting{FifoT{.weight = 1}};
  waiting.push({.id = waiting.size(), .arrival = {}, .estimate = {}});
  use(waiting.empty(), Job{waiting.pop()});

  JobQueue<OwnOrder> queue{{}, TimeEstimates{8}};
  are<std::future<int>>(queue.submit("kind", [] { return 1; }),
                        queue.submit(
                            "kind", [] { return 1; }, Seconds{1}));
  queue.run(Serial{});
  queue.serve(ThreadPool{2});
  queue.close();
  TimeEstimates estimates = queue.estimates();
  if (estimates.knows("kind")) estimates.observe("kind", estimates.estimate("kind"));
}

inline void data_parallel(Trainer& trainer) {
  TcpTransport tcp{TcpOptions{.rank = 0,
                              .size = 1,
                              .host = "localhost",
                              .port = 0,
                              .token = make_token(),
                              .timeout = {},
                              .max_message_bytes = 1,
                              .on_listening = [](int) {},
                              .quorum = 1,
                              .encryption = Encryption{},
                              .trusts_network = false}};
  are<int>(tcp.quorum(), TcpTransport::reconnects(), TransportRef{tcp}.quorum(),
           TransportRef{tcp}.reconnects());
  const DataSet data{.lengths = {1},
                     .batch = [](std::span<const int64_t>) { return std::vector<Tensor>{}; },
                     .is_partition = false,
                     .fingerprint = 1};
  run_worker(tcp, trainer, data,
             WorkerOptions{.timeout = {},
                           .pace = [](Seconds time, int64_t) { return time; },
                           .settings = {{"name", "value"}},
                           .codec = AnyUpdateCodec{TopKCodec{.share = 1}}});

  ThreadGroup group{1, [](ThreadTransport&) {}};
  const DataParallelOptions options{.epochs = 1,
                                    .batches = {},
                                    .local_steps = 1,
                                    .speed_memory = 1,
                                    .timeout = {},
                                    .drops_workers = true,
                                    .keeps_timeline = true,
                                    .partitions_are_alike = false,
                                    .settings = {{"name", "value"}},
                                    .codec = OwnCodec{},
                                    .outer_optimiser = AnyOuterOptimiser{OwnOuterOptimiser{}},
                                    .overlaps_transfers = true,
                                    .checkpoint_interval = {}};
  DataParallelTrainer server{group.transport(), trainer, options, OwnPolicy{}, OwnOrder{}};
  const TrainingEvent event = server.next().value();
  are<TrainingEvent::Kind>(event.kind, TrainingEvent::Kind::update, TrainingEvent::Kind::rejection,
                           TrainingEvent::Kind::drop, TrainingEvent::Kind::join,
                           TrainingEvent::Kind::refusal, TrainingEvent::Kind::checkpoint);
  const WorkerTree tree = server.tree();
  const WorkerTree::Node node = tree.nodes[0];
  are<double>(server.epochs_done(), server.rebuilds(), server.bytes_sent(), event.workers[0],
              event.samples, event.loss, event.staleness, tree.levels[0].weight, node.left,
              node.right, node.level, node.leaf.worker);
  are<std::string>(event.message, to_string(tree), to_trace(server.profile()));
  group.join();
  use(BApu{.spread = 1,
           .max_staleness = 1,
           .max_delay = 1,
           .max_alone = 1,
           .max_level_size = 1,
           .max_link_load = 1},
      OuterSgd{.learning_rate = 1},
      StalenessCorrected<OuterNesterov>{.inner = {.learning_rate = 1, .momentum = 0},
                                        .tolerated = 1},
      Asynchronous{.max_staleness = 1}, ThreadTransport::open(2));
}

inline void neuron_parallel(Context& context, OwnTransport transport, std::vector<float> values) {
  Peers peers{transport, Seconds{1}};
  peers.sum(values, 1);
  are<std::vector<std::vector<float>>>(peers.gather(values));
  NeuronParallel layer{
      context,
      peers,
      RecurrentParameters<LstmCell>{RecurrentShape{}},
      Sgd{},
      NeuronOptions{.form = NeuronForm::server, .input_gradient = true, .isa = Isa::avx2},
      LstmCell{}};
  are<RecurrentReport>(layer.forward({}, values, values));
  layer.backward(values, values);
  layer.set_learning_rate(layer.gradient_norm());
  are<int64_t>(peers.rank(), peers.size(), peers.bytes_sent(), layer.first_unit(), layer.units(),
               layer.update(), layer.update(0.5F));
  are<RecurrentParameters<LstmCell>>(layer.weights(), layer.gradients());
  use(NeuronForm::cluster);
}

}  // namespace surface
