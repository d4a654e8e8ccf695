#include <cmath>

#include "train/support.hpp"

namespace sennit::test {
namespace fine_tuning_test {
namespace {

using Names = std::vector<std::string>;

/// A classifier of two images, with a second output, as a file gives it.
Graph imported_classifier(const std::function<Value(Graph&, Value)>& after_body = {}) {
  Graph graph;
  Layers layers{graph};
  const Value images = graph.input("x", DataType::float32, Shape{2, 1, 4, 4});
  Value x = graph.add("Relu", {layers.conv("body", images, {1, 3, {3, 3}})}, {}, "rectify");
  x = graph.add("Reshape", {x, graph.constant(list_of({2, 12}))}, {}, "flatten");
  if (after_body) x = after_body(graph, x);
  graph.output(layers.dense("head", x, {12, 5}), "logits");
  graph.output(layers.dense("extra", graph.input("hint", DataType::float32, Shape{2, 1}), {1, 1}),
               "aside");
  const TemporaryFolder folder;
  write_onnx(folder.path / "model.onnx", graph);
  return read_model(folder.path / "model.onnx");
}

TEST_CASE("a file's network gets a new head, and keeps its other parameters", "[train]") {
  Graph graph = imported_classifier();
  const TensorDict before = weights_of(graph);
  drop_output(graph, "aside");
  CHECK(inputs_of(graph).size() == 1);
  CHECK(outputs_of(graph).at(0).name == "logits");
  open_batch(graph);
  const Value features = find_value(graph, "flatten");
  CHECK(find_value(graph, "body") == nodes_of(graph)[0].outputs[0]);
  CHECK(parameters_of(graph, "body") == Names{"body.bias", "body.weight"});
  cut_at(graph, {features});
  graph.output(Layers{graph}.dense("new", features, {12, 2}));
  CHECK(weights_of(graph).names() == Names{"body.bias", "body.weight", "new.bias", "new.weight"});
  CHECK(parameters_of(graph, "new") == Names{"new.bias", "new.weight"});

  Context context;
  Trainer trainer{
      context, graph, CrossEntropy{}, Adam{0.1F}, {.frozen = parameters_before(graph, features)}};
  Random random{1};
  const Tensors batch{random_tensor({3, 1, 4, 4}, random), {Ints{0, 1, 0}, {3}}};
  for (int i = 0; i < 60; ++i) trainer.step(batch);
  CHECK(trainer.evaluate(batch) < 0.1F);
  CHECK(floats_of(trainer.weights().get("body.weight")) == floats_of(before.get("body.weight")));

  CHECK_REFUSED(find_value(graph, "rect"), "no value", "\"rectify\"");
  CHECK_REFUSED(find_value(graph, "Body"), "no value", "\"body\"");
  CHECK_REFUSED(find_value(graph, "flaten"), "no value", "\"flatten\"");
  CHECK_REFUSED(find_value(graph, "head.weight"), "no value");
  CHECK_REFUSED(drop_output(graph, "aside"), "no output");
  CHECK_REFUSED(cut_at(graph, {Graph{}.input("other")}), "another graph");
}

TEST_CASE("a batch whose items would mix stays closed", "[train]") {
  Graph graph = imported_classifier([](Graph& g, Value x) {
    return g.add("Sub", {x, g.add("ReduceMean", {x, g.constant(list_of({0}))})});
  });
  CHECK_REFUSED(open_batch(graph), "cannot open the batch", "\"logits\"");
  CHECK(inputs_of(graph)[0].shape == Shape{2, 1, 4, 4});
}

TEST_CASE("a value that was cut away is refused as such", "[train]") {
  Graph graph = imported_classifier();
  const Value gone = find_value(graph, GENERATE("logits", "head.bias", "hint"));
  const Graph whole = graph;
  const Value features = find_value(graph, "flatten");
  cut_at(graph, {features});
  CHECK_REFUSED(graph.output(gone), "removed by cut_at");
  CHECK_REFUSED(graph.add("Add", {features, gone}), "removed by cut_at");
  CHECK_NOTHROW(Graph{whole}.output(gone));
}

TEST_CASE("partial loading tells what did not fit", "[train]") {
  Graph graph = imported_classifier();
  const TensorDict before = weights_of(graph);
  TensorDict dict;
  dict.set("body.bias", Floats{1, 2, 3}, {3});
  dict.set("body.gain", Floats{1}, {1});
  dict.set("head.bias", Floats{1, 2}, {2});
  const WeightsReport report = set_matching_weights(graph, dict);
  CHECK(report.loaded == Names{"body.bias"});
  CHECK(report.unused == Names{"body.gain"});
  CHECK(report.other_shape == Names{"head.bias"});
  CHECK(report.missing == Names{"body.weight", "extra.bias", "extra.weight", "head.weight"});
  CHECK(floats_of(weights_of(graph).get("body.bias")) == Floats{1, 2, 3});
  CHECK(floats_of(weights_of(graph).get("head.bias")) == floats_of(before.get("head.bias")));
}

/// Three parameters of 17 ones, whose gradient is 1 everywhere.
struct Ones {
  Graph graph{"ones"};
  Loss loss = [](Graph& g, std::span<const Value> y) { return g.add("ReduceSum", {y[0]}); };

  Ones() {
    std::vector<Value> all;
    for (const char* name : {"a.x", "a.y", "b"})
      all.push_back(graph.parameter(name, {Floats(17, 1), {17}}));
    graph.output(graph.add("Sum", all));
  }
};

Floats last_values(const Trainer& trainer) {
  const TensorDict weights = trainer.weights();
  return {weights.get("a.x")[16], weights.get("a.y")[16], weights.get("b")[16]};
}

TEST_CASE("a group has its own rate and decay, and the longest entry decides", "[train]") {
  const Ones net;
  Context context;
  const auto after_a_step = [&](const auto& optimiser, const std::vector<ParameterGroup>& groups) {
    Trainer trainer{context, net.graph, net.loss, optimiser, {.groups = groups}};
    trainer.step({});
    return last_values(trainer);
  };
  const std::vector<ParameterGroup> groups{{{"a"}, 0.5F}, {{"a.x"}, 2, 0}};
  CHECK_THAT(after_a_step(Sgd{0.1F, 0, 0.5F}, groups), IsCloseTo({0.8, 0.925, 0.85}));
  CHECK_THAT(after_a_step(AdamW{.learning_rate = 0.1F, .weight_decay = 0.5F}, groups),
             IsCloseTo({0.8, 0.925, 0.85}));
  CHECK_REFUSED(after_a_step(Sgd{}, {{{"c"}}}), "groups has \"c\"");
  CHECK_REFUSED(after_a_step(Sgd{}, {{{"a"}}, {{"a"}}}), "two groups");
  CHECK_REFUSED(after_a_step(Sgd{}, {{{"a"}, -1}}), "rate_factor");
}

TEST_CASE("a resumed run may unfreeze a layer, whose optimiser then starts afresh", "[train]") {
  const Ones net;
  const TemporaryFolder folder;
  const auto path = folder.path / "run";
  Context context;
  const auto go_on = [&](const TrainOptions& options, int steps) {
    Trainer trainer{context, net.graph, net.loss, Adam{0.01F}, options};
    if (std::filesystem::exists(path)) load_checkpoint(path, trainer);
    for (int i = 0; i < steps; ++i) trainer.step({});
    save_checkpoint(path, trainer);
    return last_values(trainer);
  };
  // Under a constant gradient each of Adam's steps is the learning rate, if its count is right.
  CHECK_THAT(go_on({.frozen = {"a.y"}}, 20), IsCloseTo({0.8, 1, 0.8}));
  CHECK_THAT(go_on({.clip_norm = 100}, 2), IsCloseTo({0.78, 0.98, 0.78}));
  CHECK_THAT(go_on({.frozen = {"b"}, .groups = {{{"a.x"}, 2}}}, 3), IsCloseTo({0.72, 0.95, 0.78}));
}

TEST_CASE("a step gives its outputs, which the next may take as its state", "[train]") {
  Net net;
  const Value frames = net.input(random_tensor({3, 2, 4}, net.random));
  const Value first = net.input({Floats(10), {1, 2, 5}});
  const RecurrentOutputs rnn =
      Layers{net.graph}.recurrent("rnn", GruCell{}, {4, 5}, {frames, {}, {first}});
  net.loss = MeanSquaredError{};
  net.finish({rnn.frames, rnn.states[0]});
  const Tensor targets = random_tensor({3, 2, 5}, net.random);
  Context context;
  Trainer showing{context, net.graph, net.loss, Adam{0.1F}};
  Trainer plain{context, net.graph, net.loss, Adam{0.1F}};
  Outputs outputs;
  Tensor state = net.batch[1];
  for (int i = 0; i < 3; ++i) {
    const Outputs expected = plain.predict({net.batch[0], state});
    const float loss = plain.step({net.batch[0], state, targets}).loss;
    CHECK(showing.step({net.batch[0], i == 0 ? state : outputs[1], targets}, outputs).loss == loss);
    CHECK(outputs[0] == expected[0]);
    state = expected[1];
  }
  CHECK(showing.weights() == plain.weights());
}

TEST_CASE("a causal convolution and causal attention see no later step", "[train]") {
  Net net;
  Layers layers{net.graph};
  Value x =
      layers.conv1d("conv", net.input(random_tensor({1, 2, 7}, net.random)),
                    {.channels = 2, .filters = 4, .kernel = 3, .dilation = 2, .padding = {4, 0}});
  x = net("Transpose", {x}, {{"perm", {0, 2, 1}}});
  net.finish({layers.attention("self", {x}, {.size = 4, .heads = 2, .causal = true})});
  CHECK(weights_of(net.graph).shape("conv.weight") == Shape{4, 2, 3});
  CHECK(weights_of(net.graph).shape("self.in_proj_weight") == Shape{12, 4});
  const Floats before = floats_of(run_once(net.graph, refs(net.batch))[0]);
  net.batch[0].values()[5] += 1;
  const Floats after = floats_of(run_once(net.graph, refs(net.batch))[0]);
  CHECK(std::ranges::mismatch(before, after).in1 - before.begin() == 5 * 4);
  Context context;
  CHECK(net.gradients(context).get("conv.weight")[0] != 0);
  CHECK_REFUSED(layers.attention("odd", {x}, {4, 3}), "3 heads");
}

}  // namespace
}  // namespace fine_tuning_test
}  // namespace sennit::test
