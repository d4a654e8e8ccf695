#include "distributed/neurons.hpp"
#include "support/effort.hpp"
#include "support/files.hpp"

namespace sennit::test {
namespace {

template <class Cell>
void check_both_forms(const ReferenceCell& cell) {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(32), 8); ++seed) {
    Random random{seed};
    const auto nodes = static_cast<int>(seed % 4 + 1);
    const NeuronForm form = seed / 4 % 2 == 0 ? NeuronForm::cluster : NeuronForm::server;
    const int size = nodes + (form == NeuronForm::server ? 1 : 0);
    const RnnProblem problem = neuron_problem(cell, random.pick({5, 19, 37, 71}), random);
    CAPTURE(seed, problem.describe());
    LayerResults results{problem.blank_output(), {}};
    REQUIRE(on_ranks(seed % 3 == 0 ? Wire::tcp : Wire::threads, size,
                     [&](const TransportRef& transport) {
                       Context context{ThreadPool{1 + seed % 2}};
                       run_rank<Cell>(context, transport, problem, form, results);
                     }) == no_errors(size));
    require_as_in_one_process<Cell>(problem, results);
  }
}

TEST_CASE(
    "both neuron-parallel forms equal one process, on 1 to 4 nodes that do not divide the units",
    "[distributed][threads]") {
  check_both_forms<LstmCell>(lstm_cell);
  check_both_forms<DLstmCell>(d_lstm_cell);
}

/// A layer of 3 inputs and 8 units, on frames that are all alike.
struct Small {
  Context context;
  Peers peers;
  NeuronParallel<DLstmCell> layer;
  Floats input = Floats(std::size_t{40} * 2 * 3, 0.5F);
  Floats output = Floats(std::size_t{40} * 2 * layer.units());

  explicit Small(const TransportRef& transport, NeuronForm form = {}, std::int64_t duration = 4,
                 std::int64_t hidden = 8)
      : peers(transport),
        layer(context, peers, weights(hidden), Adam{0.01F}, {form}, {.max_duration = duration}) {}

  static RecurrentParameters<DLstmCell> weights(std::int64_t hidden) {
    RecurrentParameters<DLstmCell> all{{3, hidden}};
    std::ranges::copy(Random{1}.values(std::ssize(all.values())), all.values().begin());
    return all;
  }

  bool step() {
    layer.forward({40, 2}, input, output);
    layer.backward(output);
    return layer.update();
  }
};

TEST_CASE("D-LSTM exchanges data once for each segment", "[distributed][threads]") {
  for (const NeuronForm form : {NeuronForm::cluster, NeuronForm::server}) {
    const auto bytes_with = [&](std::int64_t duration) {
      std::int64_t bytes = 0;
      on_ranks(Wire::threads, 2, [&](const TransportRef& transport) {
        Small small{transport, form, duration};
        small.step();
        if (transport.rank() == 1) bytes = small.peers.bytes_sent();
      });
      return bytes;
    };
    const std::int64_t for_a_step = bytes_with(20) - bytes_with(40);
    CHECK(for_a_step > 0);
    CHECK(bytes_with(4) - bytes_with(40) == 9 * for_a_step);
    CHECK(bytes_with(1) - bytes_with(40) == 39 * for_a_step);
  }
}

TEST_CASE("ranks that differ in their layer or their batch are refused", "[distributed][threads]") {
  const auto error_of = [](const std::function<void(const TransportRef&)>& body) {
    return on_ranks(Wire::threads, 2, body)[0];
  };
  CHECK(mentions(error_of([](const TransportRef& end) {
                   Small{end, {}, 4, 8 + end.rank()}.step();
                 }),
                 "differ in their shapes"));
  CHECK(mentions(error_of([](const TransportRef& end) {
                   Small{end, {}, 4, 1}.step();
                 }),
                 "2 ranks are to share 1 units"));
  CHECK(mentions(error_of([](const TransportRef& end) {
                   Small small{end};
                   std::ranges::fill(small.input, static_cast<float>(end.rank()));
                   small.step();
                 }),
                 "the same batch"));
  CHECK(mentions(error_of([](const TransportRef& end) { Small{end}.layer.backward({}); }),
                 "needs a forward pass"));
  CHECK(mentions(error_of([](const TransportRef& end) {
                   Small small{end};
                   small.layer.forward({40, 2}, small.input, small.input);
                 }),
                 "output"));
}

TEST_CASE("a gradient that is not finite on one rank changes nothing on any",
          "[distributed][threads]") {
  std::array<bool, 2> kept{};
  on_ranks(Wire::threads, 2, [&](const TransportRef& end) {
    Small small{end};
    small.layer.forward({40, 2}, small.input, small.output);
    if (end.rank() == 1) small.output[0] = not_a_number;
    small.layer.backward(small.output);
    kept[end.rank()] = !small.layer.update() && std::ranges::equal(small.layer.weights().values(),
                                                                   Small::weights(8).values());
  });
  CHECK((kept[0] && kept[1]));
}

TEST_CASE("an update that would overflow on one rank changes nothing on any",
          "[distributed][threads]") {
  std::array<bool, 2> kept{};
  REQUIRE(on_ranks(Wire::threads, 2, [&](const TransportRef& end) {
            Small small{end};
            small.step();
            TensorDict before;
            small.layer.store(before);
            // One frame, so that only rank 1's units have a gradient. It is finite, but its square,
            // which Adam keeps, is not.
            small.layer.forward({1, 2}, std::span{small.input}.first(6),
                                std::span{small.output}.first(8));
            small.layer.backward(Floats(8, static_cast<float>(end.rank())));
            const bool is_updated = small.layer.update(1e30F);
            TensorDict after;
            small.layer.store(after);
            kept[end.rank()] = !is_updated && after == before;
          }) == no_errors(2));
  CHECK((kept[0] && kept[1]));
}

TEST_CASE("a long run of skipped updates is an error on all ranks", "[distributed][threads]") {
  for (const std::string& error : on_ranks(Wire::threads, 2, [&](const TransportRef& end) {
         Small small{end};
         small.layer.forward({40, 2}, small.input, small.output);
         for (int i = 0; i < 50; ++i) {
           small.layer.backward(small.output);
           small.layer.update(not_a_number);
         }
       }))
    CHECK(mentions(error, "50 updates in a row"));
}

TEST_CASE("ranks that would update differently are refused", "[distributed][threads]") {
  for (const std::string& error : on_ranks(Wire::threads, 2, [&](const TransportRef& end) {
         Small small{end};
         small.layer.forward({40, 2}, small.input, small.output);
         small.layer.backward(small.output);
         small.layer.update(end.rank() == 0 ? 1 : not_a_number);
       }))
    CHECK(mentions(error, "differ in their factors"));
}

TensorDict after_steps(int steps, int size, NeuronForm form, const TensorDict* start = nullptr) {
  std::vector<TensorDict> all(size);
  const auto train = [&](const TransportRef& end) {
    Small small{end, form};
    if (start != nullptr) small.layer.load(*start);
    for (int i = 0; i < steps; ++i) small.step();
    small.layer.store(all[end.rank()]);
  };
  REQUIRE(on_ranks(Wire::threads, size, train) == no_errors(size));
  CHECK(all.front() == all.back());
  return all[0];
}

fs::path neuron_sample(int version) {
  return fs::path{SENNIT_TEST_SOURCE_DIR} / "distributed/samples" /
         ("neuron_parallel-" + std::to_string(version) + ".safetensors");
}

TEST_CASE("a layer's checkpoint of each format version loads in any form",
          "[distributed][threads]") {
  const TensorDict early = after_steps(2, 2, NeuronForm::cluster);
  const TensorDict late = after_steps(4, 2, NeuronForm::cluster);
  CHECK(after_steps(2, 2, NeuronForm::cluster, &early) == late);
  for (const int version : {1, 2}) {
    const TensorDict stored = read_safetensors(neuron_sample(version));
    const TensorDict again = after_steps(0, 3, NeuronForm::server, &stored);
    const TensorDict other = after_steps(2, 4, NeuronForm::server, &stored);
    for (const std::string& name : late.names()) {
      CHECK(again.get(name) == stored.get(name));
      const Array<float> values = other.get(name);
      const Array<double> expected = late.get<double>(name);
      CHECK_THAT(Floats(values.begin(), values.end()),
                 IsCloseTo({expected.begin(), expected.end()}, 1e-3));
    }
  }
}

TEST_CASE("a layer refuses a checkpoint that is damaged, not finite, or of another cell or run",
          "[distributed][threads]") {
  std::string bytes = contents(neuron_sample(2));
  bytes.back() ^= 1;
  CHECK_REFUSED(parse_safetensors(std::as_bytes(std::span{bytes})), "checksum");

  TensorDict saved = after_steps(2, 2, NeuronForm::cluster);
  const TensorDict later = after_steps(3, 2, NeuronForm::cluster);
  for (const std::string& error : on_ranks(Wire::threads, 2, [&](const TransportRef& end) {
         Small small{end};
         small.layer.load(end.rank() == 0 ? saved : later);
         small.step();
       }))
    CHECK(mentions(error, "have not loaded the same checkpoint"));

  std::vector<ThreadTransport> alone = ThreadTransport::open(1);
  CHECK_REFUSED(Small(alone[0], {}, 5).layer.load(saved), "hash_of_cell");
  Array<float> biases = saved.get("layer/weights/bias_ih_l0");
  biases[3] = not_a_number;
  saved.set("layer/weights/bias_ih_l0", biases);
  CHECK_REFUSED(Small{alone[0]}.layer.load(saved), "layer/weights/", "finite");
}

TEST_CASE("write the neuron-parallel sample of a new format version", "[.samples]") {
  if (std::filesystem::exists(neuron_sample(2))) return;
  write_safetensors(neuron_sample(2), after_steps(2, 2, NeuronForm::cluster));
}

}  // namespace
}  // namespace sennit::test
