// Checkpoints of data-parallel training.

#include "distributed/cluster.hpp"
#include "support/files.hpp"

namespace sennit::test {
namespace {

fs::path sample_file(const char* name) {
  return fs::path{SENNIT_TEST_SOURCE_DIR} / "distributed/samples" / name;
}

/// As the samples of version 1, and with `momentum` as those of version 2, were written.
Cluster restartable(float momentum = 0) { return {.items = 48, .sgd = {0.5F, momentum}}; }

/// As the sample of version 3 was written.
Cluster with_codec_and_outer_optimiser() {
  Cluster cluster = restartable(0.9F);
  cluster.options.codec = TopKCodec{0.25};
  cluster.options.outer_optimiser = OuterNesterov{};
  return cluster;
}

TensorDict saved_after(std::int64_t events, Cluster cluster) {
  cluster.stop_after = events;
  REQUIRE(cluster.run(Synchronous{}).errors == no_errors(cluster.workers + 1));
  return cluster.saved;
}

Cluster resumed(const TensorDict& saved, Cluster cluster) {
  cluster.start_from = &saved;
  return cluster.run(Synchronous{});
}

void partition_unequally(int rank, Graph& /*graph*/, DataSet& data) {
  data.lengths.resize(std::size_t{16} * rank, 1);
  data.is_partition = true;
}

TEST_CASE("a resumed run gives the bits of one that was not interrupted",
          "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    for (const bool is_partitioned : {false, true}) {
      CAPTURE(wire, is_partitioned);
      Cluster plain{.wire = wire,
                    .items = 48,
                    .options = {.epochs = 3, .batches = {.size = 4}, .local_steps = 2},
                    .adam = Adam{0.05F},
                    .has_norm = true};
      if (is_partitioned) plain.set_up = partition_unequally;
      const TensorDict whole = Cluster{plain}.run(Synchronous{}).weights;
      CHECK(resumed(saved_after(3, plain), plain).weights == whole);

      // The workers of a run that has ended are gone, but their states are not.
      Cluster shorter = plain;
      shorter.options.epochs = 2;
      CHECK(resumed(saved_after(-1, shorter), plain).weights == whole);
    }
  }
}

TEST_CASE("storing after every event loses no update, whatever the workers are doing",
          "[distributed][threads]") {
  Cluster cluster{.workers = 4, .items = 200, .stores_each_event = true};
  REQUIRE(cluster.run(Asynchronous{}).errors == no_errors(5));
  CHECK(cluster.samples() == 400);
  std::int64_t steps = 0;
  for (const std::int64_t rank : cluster.saved.get<std::int64_t>("workers"))
    steps += cluster.saved.get<std::int64_t>("worker" + std::to_string(rank) + "/counts")[0];
  CHECK(steps == 100);
}

TEST_CASE("a store does not wait for a worker that has failed, and a new one takes another's state",
          "[distributed][threads]") {
  Cluster cluster{.workers = 2, .stores_each_event = true};
  cluster.options.timeout = Seconds{1e6};
  cluster.on_batch = [](int worker, auto&&...) {
    if (worker == 2) throw std::runtime_error("the disk is gone");
  };
  REQUIRE(cluster.run(Asynchronous{}).errors[0].empty());
  CHECK(cluster.samples() == 100);

  Cluster three{.stop_after = 1};
  three.options.local_steps = 2;
  three.options.epochs = 2.08;  // one batch more, which the first worker takes
  const TensorDict again = resumed(cluster.saved, three).saved;
  const Array<float> momentum = cluster.saved.get("worker1/optimiser0/output.bias");
  CHECK(momentum[0] != 0);
  CHECK(again.get("worker3/optimiser0/output.bias") == momentum);
}

TEST_CASE("a run goes on from a checkpoint of each format version", "[distributed][threads]") {
  for (const auto& [name, momentum] :
       {std::pair{"data_parallel-1.safetensors", 0.0F}, {"data_parallel-2.safetensors", 0.9F}}) {
    CAPTURE(name);
    const TensorDict stored = read_safetensors(sample_file(name));
    const Cluster done = resumed(stored, restartable(momentum));
    REQUIRE(done.errors == no_errors(4));
    CHECK(done.samples() == 96 - 36);
    require_near(done.weights, done.joined_weights(), model_tolerance);

    Cluster other = restartable(momentum);
    other.stop_after = 0;
    other.options.local_steps = 2;  // so that the workers keep their optimisers' states
    const TensorDict again = resumed(stored, other).saved;
    for (const std::string& tensor : stored.names())
      CHECK(again.get<double>(tensor) == stored.get<double>(tensor));
    other.workers = 2;
    CHECK(resumed(stored, other).errors == no_errors(3));
    other.items = 47;
    CHECK(mentions(resumed(stored, other).errors[0], "batches.items = 48"));
  }
}

TEST_CASE("a checkpoint keeps the outer optimiser's state and the codec's residuals",
          "[distributed][threads]") {
  const TensorDict stored = read_safetensors(sample_file("data_parallel-3.safetensors"));
  CHECK(stored.get("outer/output.bias")[0] != 0);
  CHECK(std::ranges::max(stored.get("worker2/residual/hidden.weight")) > 0);
  Cluster idle = with_codec_and_outer_optimiser();
  idle.stop_after = 0;
  const TensorDict again = resumed(stored, idle).saved;
  for (const std::string& tensor : stored.names())
    CHECK(again.get<double>(tensor) == stored.get<double>(tensor));
  CHECK(resumed(stored, with_codec_and_outer_optimiser()).samples() == 96 - 36);

  Cluster exact = restartable(0.9F);
  exact.options.outer_optimiser = OuterNesterov{};
  CHECK(resumed(saved_after(3, exact), exact).weights == Cluster{exact}.run(Synchronous{}).weights);
}

TEST_CASE("the optimiser's state moves to the workers when a run goes on with local steps",
          "[distributed][threads]") {
  const TensorDict saved = saved_after(3, restartable(0.9F));
  Cluster cluster = restartable(0.9F);
  cluster.start_from = &saved;
  REQUIRE(cluster.run(BApu{.max_link_load = 0}).errors == no_errors(4));
  require_near(cluster.weights, cluster.joined_weights(), model_tolerance);
}

TEST_CASE("a checkpoint that is damaged, or of another graph or other data, is refused",
          "[distributed][threads]") {
  std::string bytes = contents(sample_file("data_parallel-2.safetensors"));
  bytes.back() ^= 1;
  CHECK_REFUSED(parse_safetensors(std::as_bytes(std::span{bytes})), "checksum");

  Cluster other = restartable();
  other.set_up = [](int /*rank*/, Graph& graph, DataSet& /*data*/) {
    for (auto& node : detail::data_of(graph).body.nodes) {
      if (node.op == "Tanh") node.op = "Relu";
    }
  };
  CHECK(mentions(resumed(saved_after(3, restartable()), other).errors[0], "its operators"));
  other.set_up = [](int /*rank*/, Graph& /*graph*/, DataSet& data) { data.fingerprint = 1; };
  CHECK(mentions(resumed(saved_after(3, restartable()), other).errors[0], "other data"));
}

TEST_CASE("write the data-parallel sample of a new format version", "[.samples]") {
  const fs::path path = sample_file("data_parallel-3.safetensors");
  if (!std::filesystem::exists(path))
    write_safetensors(path, saved_after(3, with_codec_and_outer_optimiser()));
}

}  // namespace
}  // namespace sennit::test
