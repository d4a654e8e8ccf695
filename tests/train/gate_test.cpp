#include <cmath>

#include "train/support.hpp"

namespace sennit::test {
namespace gate_test {
namespace {

/// Input 0 holds a label of -1 or 1 for a random time, and the other three are louder noise.
Tensors noisy_levels(Random& random) {
  constexpr std::int64_t steps = 96;
  constexpr std::int64_t batch = 8;
  Tensor frames = random_tensor({steps, batch, 4}, random);
  Ints labels(steps * batch);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const bool holds = i >= batch && random.between(0, 7) > 0;
    labels[i] = holds ? labels[i - batch] : static_cast<std::int32_t>(random.between(0, 1));
    frames.values()[4 * i] = static_cast<float>(labels[i]) - 0.5F;
  }
  return {frames, {labels, {steps, batch}}};
}

TEST_CASE("a learned gate meets its budget, and watches the input that matters", "[train]") {
  Graph graph;
  Layers layers{graph};
  std::vector<Value> shares;
  const Value states = layers
                           .recurrent("rnn", DLstmCell{1, 32}, {4, 8}, {graph.input("x")},
                                      LearnedGate{0.125}, &shares)
                           .frames;
  graph.output(layers.dense("out", states, {8, 2}));
  graph.output(shares.at(0));
  Context context;
  Trainer trainer{context, graph, CrossEntropy{}, Adam{}};
  Random random{1};
  for (int i = 0; i < 200; ++i) {
    trainer.set_learning_rate(0.01F * CosineSchedule{200}(i));
    trainer.step(noisy_levels(random));
  }
  const Tensors batch = noisy_levels(random);
  CHECK(std::abs(trainer.predict({batch[0]})[1].values()[0] - 0.125F) < 0.025F);
  const Array<float> weights = trainer.weights().get("rnn.gate_weight_l0");
  CHECK(weights[0] > std::max({weights[1], weights[2], weights[3]}) + 0.1F);
  // Keeping every eighth frame would miss a fifth of the labels.
  CHECK(mean_accuracy(trainer, {{1}, [&](auto /*items*/) { return Tensors{batch}; }}) > 0.95);

  CHECK_REFUSED(layers.recurrent("a", DLstmCell{}, {4, 8}, {states}, LearnedGate{}),
                "first threshold");
  CHECK_REFUSED(layers.recurrent("b", DLstmCell{1, 4}, {4, 8}, {states}, LearnedGate{}),
                "1 / max_duration");
}

/// An LSTM in both directions on frames that come in near pairs: ONNX's with either layout, or
/// ours.
Net lstm_on_pairs(int form) {
  Net net;
  const Shape shape = form == 1 ? Shape{1, 6, 3} : Shape{6, 1, 3};
  Tensor frames = random_tensor(shape, net.random);
  for (std::size_t i = 0; i < 18; ++i)
    frames.values()[i] = i / 3 % 2 == 1 ? frames.values()[i - 3] + 0.01F : frames.values()[i];
  const Value x = net.input(frames);
  if (form == 2) {
    const RecurrentOutputs y =
        Layers{net.graph}.recurrent("rnn", LstmCell{}, {3, 2, 2, Direction::both}, {x});
    net.finish({y.frames, y.states[1]});
  } else {
    const Value state = net.parameter(form == 1 ? Shape{1, 2, 2} : Shape{2, 1, 2});
    net.finish(net.graph.add_many(
        3, "LSTM",
        {x, net.parameter({2, 8, 3}), net.parameter({2, 8, 2}), net.parameter({2, 16}), {}, state},
        {{"direction", std::string{"bidirectional"}}, {"hidden_size", 2}, {"layout", form}},
        "rnn"));
  }
  return net;
}

TEST_CASE("a trained LSTM behind a gate that keeps every frame is unchanged", "[train]") {
  const Net net = lstm_on_pairs(GENERATE(0, 1, 2));
  const Outputs expected = run_once(net.graph, refs(net.batch));
  const Outputs open = run_once(with_mask_gate(net.graph, {0}, {"rnn"}), refs(net.batch));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    REQUIRE(open[i].shape() == expected[i].shape());
    CHECK_THAT(floats_of(open[i]), is_close_to(expected[i]));
  }
  CHECK_THAT(floats_of(run_once(with_mask_gate(net.graph, {1e-3F}), refs(net.batch))[0]),
             !is_close_to(expected[0]));
  CHECK_REFUSED(with_mask_gate(net.graph, {}, {"other"}), "no LSTM is named");
  CHECK_REFUSED(with_mask_gate(Classifier{}.graph, {}), "no LSTM");
}

TEST_CASE("the search for a threshold stops short of the stated loss", "[train]") {
  const Net net = lstm_on_pairs(0);
  const Floats exact = floats_of(run_once(net.graph, refs(net.batch))[0]);
  const auto score = [&](const Graph& graph) {
    const Floats values = floats_of(run_once(graph, refs(net.batch))[0]);
    float worst = 0;
    for (std::size_t i = 0; i < exact.size(); ++i)
      worst = std::max(worst, std::abs(values[i] - exact[i]));
    return static_cast<double>(-worst);
  };
  // The frames of a pair are 1e-4 apart.
  const FoundGate strict = find_mask_gate(net.graph, score, {.max_loss = 1e-4});
  CHECK((strict.gate.threshold > 8e-5F && strict.gate.threshold < 1.01e-4F));
  CHECK(strict.score == score(with_mask_gate(net.graph, strict.gate)));
  CHECK(find_mask_gate(net.graph, score, {.max_loss = 2}).gate.threshold > 1e9F);
}

}  // namespace
}  // namespace gate_test
}  // namespace sennit::test
