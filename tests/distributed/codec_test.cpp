// Update codecs and outer optimisers.

#include "distributed/cluster.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

Floats through(const UpdateCodec auto& codec, const Floats& values, std::size_t* bytes = nullptr) {
  const UpdateTensor tensor{"w", {std::ssize(values)}};
  const Bytes code = codec.encode(tensor, values);
  if (bytes != nullptr) *bytes = code.size();
  Floats decoded(values.size());
  codec.decode(tensor, code, decoded);
  return decoded;
}

TEST_CASE("each codec keeps its size and its error bound", "[distributed]") {
  for (std::int64_t seed = 0; seed < cases(30); ++seed) {
    Random random{seed};
    Floats values = random.values(seed == 0 ? 0 : random.between(1, 700));
    const auto scale = random.pick<float>({0, 1e-30F, 1, 1e30F});
    for (float& value : values) value *= scale;
    const std::size_t count = values.size();
    std::array<std::size_t, 3> bytes{};
    const Floats halved = through(Bf16Codec{}, values, &bytes[0]);
    const Floats quartered = through(Int8Codec{}, values, &bytes[1]);
    const Floats sparse = through(TopKCodec{0.25}, values, &bytes[2]);
    const std::size_t kept = scale > 0 ? (count + 3) / 4 : 0;
    CHECK(bytes == std::array{2 * count, count + (count + 255) / 256 * 4, 4 + 2 * kept});
    float least_kept = scale;
    float largest_left = 0;
    for (std::size_t i = 0; i < count; ++i) {
      REQUIRE(std::abs(halved[i] - values[i]) <= std::abs(values[i]) / 256);
      REQUIRE(std::abs(quartered[i] - values[i]) <= scale / 253);
      REQUIRE((sparse[i] == 0 || std::abs(sparse[i] - values[i]) <= scale / 253));
      if (sparse[i] != 0) least_kept = std::min(least_kept, std::abs(values[i]));
      if (sparse[i] == 0) largest_left = std::max(largest_left, std::abs(values[i]));
    }
    CHECK(largest_left <= least_kept);
  }
}

TEST_CASE("a damaged code and a setting that makes no sense are refused", "[distributed]") {
  Floats values(3);
  const UpdateTensor tensor{"w", {3}};
  CHECK_REFUSED(Bf16Codec::decode(tensor, Bytes(5), values), "\"w\" is damaged");
  CHECK_REFUSED(Int8Codec::decode(tensor, Bytes(6), values), "damaged");
  CHECK_REFUSED(TopKCodec::decode(tensor, Bytes(6, std::byte{3}), values), "damaged");
  CHECK_REFUSED(AnyUpdateCodec{TopKCodec{0}}, "share is 0");
  CHECK_REFUSED(AnyOuterOptimiser{OuterSgd{-1}}, "learning_rate");
  CHECK_REFUSED(AnyOuterOptimiser{OuterNesterov{.momentum = 1}}, "momentum");
  CHECK_REFUSED(AnyOuterOptimiser{StalenessCorrected<>{.tolerated = 0}}, "tolerated");
}

struct CodedNetwork {
  Context context;
  Trainer trainer{context, Cluster{.has_norm = true, .units = 100}.network(), CrossEntropy{},
                  Sgd{}};
  detail::FlatCodec codec{TopKCodec{0.1}, detail::session_of(trainer)};

  Floats values(Random& random) const {
    return random.values(static_cast<std::int64_t>(codec.changing));
  }
};

TEST_CASE("what arrives and what is fed back add up to the rounds that were not cancelled",
          "[distributed]") {
  const CodedNetwork network;
  Random random{1};
  detail::ErrorFeedback feedback;
  std::vector<double> owed(network.codec.trained);
  for (std::int64_t round = 0; round < 40; round += 2) {
    for (const std::int64_t id : {round, round + 1}) {
      const Floats values = network.values(random);
      const detail::Sum sum{{{.worker = 1, .weight = 1}}, values};
      const Floats arrived = network.codec.decode(feedback.encode(network.codec, id, sum, 1), 1);
      for (std::size_t i = 0; i < owed.size() && id % 3 != 0; ++i)
        owed[i] += values[i] - arrived[i];
    }
    for (const std::int64_t id : {round, round + 1}) {
      if (id % 3 == 0) feedback.cancel(id);
    }
  }
  CHECK_THAT(feedback.residual, IsCloseTo(owed));
}

TEST_CASE("workers that pull at any times get the same weights, which approach the server's",
          "[distributed]") {
  CodedNetwork network;
  Random random{2};
  detail::WeightPublisher publisher;
  std::array<detail::PublishedWeights, 2> workers;
  Floats weights = detail::read_weights_of(detail::session_of(network.trainer));
  int short_pulls = 0;
  for (int pull = 0; pull < 100; ++pull) {
    if (pull < 50) weights[random.between(0, 99)] += 1;
    const bool both = random.one_in(8) || pull == 99;
    const detail::Pull sent =
        publisher.publish(network.codec, weights, workers[both ? 1 : 0].version);
    short_pulls += sent.whole.empty() ? 1 : 0;
    workers[0].follow(network.codec, sent, 0);
    if (!both) continue;
    workers[1].follow(network.codec, sent, 0);
    REQUIRE(workers[0].values == workers[1].values);
  }
  CHECK(short_pulls > 80);
  CHECK_THAT(workers[0].values, IsCloseTo({weights.begin(), weights.end()}));
}

/// A codec and an outer optimiser as a user would write them.
struct SignCodec {
  static std::string name() { return "sign"; }

  static Bytes encode(const UpdateTensor& /*tensor*/, std::span<const float> values) {
    float mean = 0;
    for (const float value : values) mean += std::abs(value) / static_cast<float>(values.size());
    Bytes bytes(4 + (values.size() + 7) / 8);
    std::memcpy(bytes.data(), &mean, 4);
    for (std::size_t i = 0; i < values.size(); ++i)
      bytes[4 + i / 8] |= std::byte{values[i] > 0} << i % 8;
    return bytes;
  }

  static void decode(const UpdateTensor& /*tensor*/, const Bytes& bytes, std::span<float> values) {
    float mean = 0;
    std::memcpy(&mean, &bytes.at(0), 4);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = (bytes.at(4 + i / 8) >> i % 8 & std::byte{1}) != std::byte{} ? mean : -mean;
  }
};

struct OnlyBiases {
  static constexpr int states = 0;
  static std::string name() { return "only biases"; }
  static void apply(const OuterStep& step) {
    if (step.tensor.name.ends_with("bias")) OuterSgd{}.apply(step);
  }
};

TEST_CASE("training learns under each codec, with fewer bytes", "[distributed][threads]") {
  Cluster plain{.items = 240,
                .options = {.epochs = 8, .batches = {.size = 16}, .local_steps = GENERATE(1, 2)},
                .sgd = {0.05F, 0.5F},
                .units = 600};
  const Cluster exact = Cluster{plain}.run(Synchronous{});
  for (const auto& [codec, most] : {std::pair<AnyUpdateCodec, double>{Bf16Codec{}, 0.57},
                                    {Int8Codec{}, 0.35},
                                    {TopKCodec{0.1}, 0.15},
                                    {SignCodec{}, 0.2}}) {
    CAPTURE(most);
    Cluster coded = plain;
    coded.options.codec = codec;
    REQUIRE(coded.run(Synchronous{}).errors == no_errors(4));
    CHECK(coded.loss() < 1.5F * exact.loss());
    CHECK(static_cast<double>(coded.bytes) < most * static_cast<double>(exact.bytes));
  }
  // Each of 3 workers gets 3,002 weights and sends as many, in each round.
  const double least = 3 * 2 * 3002 * 4.0 * static_cast<double>(exact.events.size() - 1);
  CHECK((exact.bytes > least && exact.bytes < 1.15 * least));

  plain.options.codec = Int8Codec{};
  plain.options.overlaps_transfers = true;
  CHECK(Cluster{plain}.run(Asynchronous{}).loss() < 1.25F * exact.loss());
  plain.configure = [](int rank, auto& /*training*/, WorkerOptions& worker) {
    if (rank == 2) worker.codec = Bf16Codec{};
  };
  CHECK(mentions(plain.run(BApu{}).errors[0], "codec is bf16 there, but int8"));
}

/// Returns the squared error of a linear fit of 32 inputs, whose true weights have a square of 32.
double error_of_linear_fit(int workers, std::int64_t items, const DataParallelOptions& options,
                           const UpdatePolicy auto& policy) {
  const auto batch = [](Cluster::Items some) {
    Floats x;
    Floats y;
    for (const std::int64_t item : some) {
      const Floats row = Random{item}.values(32);
      x.insert(x.end(), row.begin(), row.end());
      y.push_back(std::accumulate(row.begin(), row.end(), 0.0F));
    }
    return Tensors{{x, {std::ssize(some), 32}}, {y, {std::ssize(some), 1}}};
  };
  double error = 0;
  const auto train = [&](TransportRef transport) {
    Graph graph;
    graph.output(Layers{graph}.dense("line", graph.input("x"), {32, 1}));
    Context context;
    Trainer trainer{context, graph, MeanSquaredError{}, Sgd{0.1F}};
    if (transport.rank() > 0)
      return run_worker(transport, trainer, {Ints(items, 1), batch}, {.codec = options.codec});
    DataParallelTrainer server{transport, trainer, options, policy, Fifo{}};
    while (server.next()) {
    }
    for (const float weight : trainer.weights().get("line.weight"))
      error += std::pow(weight - 1, 2);
  };
  REQUIRE(on_ranks(Wire::threads, workers + 1, train) == no_errors(workers + 1));
  return error;
}

TEST_CASE("top-k converges when each round nearly reaches the optimum, and the last one is short",
          "[distributed][threads]") {
  DataParallelOptions options{
      .epochs = 6, .batches = {.size = 8}, .local_steps = 32, .codec = TopKCodec{}};
  CHECK(error_of_linear_fit(1, 2050, options, BApu{.max_link_load = 0}) < 0.01);
  CHECK(error_of_linear_fit(2, 4097, options, Synchronous{}) < 0.01);
  options.outer_optimiser = OuterNesterov{};
  CHECK(error_of_linear_fit(2, 4097, options, Synchronous{}) < 0.01);
}

TEST_CASE("the outer Nesterov's second update has the first one's momentum",
          "[distributed][threads]") {
  Cluster cluster{.workers = 1, .items = 4, .sgd = {1}};
  cluster.options.outer_optimiser = OuterNesterov{.learning_rate = 0.5F, .momentum = 0.75F};
  REQUIRE(cluster.run(Synchronous{}).errors == no_errors(2));

  Context context;
  Trainer plain{context, cluster.network(), CrossEntropy{}, Sgd{1}};
  TensorDict weights = plain.weights();
  std::map<std::string, Floats> momenta;
  for (int epoch = 0; epoch < 2; ++epoch) {
    plain.set_weights(weights);
    plain.step(refs(Cluster::batch_of(std::array<std::int64_t, 4>{0, 1, 2, 3})));
    for (const std::string& name : weights.names()) {
      Array<float> values = weights.get(name);
      Floats& momentum = momenta.try_emplace(name, values.size()).first->second;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const float gradient = values[i] - plain.weights().get(name)[i];
        momentum[i] = 0.75F * momentum[i] + gradient;
        values.data()[i] -= 0.5F * (gradient + 0.75F * momentum[i]);
      }
      weights.set(name, values);
    }
  }
  require_near(cluster.weights, weights, model_tolerance);
}

TEST_CASE("an outer optimiser sees each tensor, and the update's staleness",
          "[distributed][threads]") {
  Cluster cluster;
  cluster.options.outer_optimiser = OnlyBiases{};
  const TensorDict first = weights_of(cluster.network());
  for (const std::string& name : cluster.run(BApu{}).weights.names())
    CHECK((cluster.weights.get(name) == first.get(name)) == name.ends_with("weight"));

  const UpdateTensor tensor{"w", {1}};
  for (const auto& [staleness, expected] : {std::pair{0.0, 4.0F}, {2, 4.0F}, {8, 1.0F}}) {
    Floats weights{0};
    StalenessCorrected<>{.tolerated = 2}.apply({tensor, weights, Floats{8}, {}, 0.5, staleness});
    CHECK(weights[0] == expected);
  }

  cluster.set_up = [](int /*rank*/, Graph& /*graph*/, DataSet& data) { data.is_partition = true; };
  CHECK(mentions(cluster.run(BApu{}).errors[0], "nothing for an outer optimiser"));
}

}  // namespace
}  // namespace sennit::test
