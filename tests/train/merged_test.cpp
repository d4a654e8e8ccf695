// Imported tensors that stand in several layers.

#include "train/imports.hpp"

namespace sennit::test {
namespace {

/// Two layers whose matrices are equal, and two norms whose scales are. With `is_merged` each pair
/// is one tensor, and one `Transpose` serves both layers. Otherwise the second of each is "NAME#2".
FileNet twin_layers(bool is_merged) {
  FileNet n{{5, 3}};
  const Floats values = n.random.values(9);
  Value matrix = n("Transpose", {n.tensor("w", values, {3, 3})});
  Value scale = n.filled("ones", {3}, 1);
  Value y = n("LayerNormalization", {n("MatMul", {n.x, matrix}), scale});
  if (!is_merged) {
    matrix = n("Transpose", {n.tensor("w#2", values, {3, 3})});
    scale = n.filled("ones#2", {3}, 1);
  }
  y = n("LayerNormalization", {n("MatMul", {n("Tanh", {y}), matrix}), scale});
  n.reimport(y);
  return n;
}

Trainer after_steps(Context& context, const Net& net, const TrainOptions& options = {}) {
  Trainer trainer{context, net.graph, net.loss, Sgd{0.1F, 0.5F}, options};
  for (int i = 0; i < 3; ++i) trainer.step(refs(net.batch));
  return trainer;
}

TEST_CASE("a tensor in several layers needs a choice, unless it is frozen", "[train][imported]") {
  const FileNet merged = twin_layers(true);
  Context context;
  CHECK_REFUSED(after_steps(context, merged), "\"w\", \"ones\"", "tied", "separate");
  CHECK_REFUSED(after_steps(context, merged, {.tied = {"w"}}), "the tensor \"ones\"");
  CHECK_NOTHROW(after_steps(context, merged, {.frozen = {"ones"}, .tied = {"w"}}));
  CHECK(after_steps(context, merged, {.tied = {"w"}, .separate = {""}}).weights().names() ==
        Names{"ones", "ones#2", "w"});
  CHECK_REFUSED(after_steps(context, twin_layers(false), {.tied = {"w"}}), "\"w\"",
                "several layers");
}

TEST_CASE("separate tensors train as if never merged, and a tied one takes both gradients",
          "[train][imported]") {
  const FileNet merged = twin_layers(true);
  const FileNet apart = twin_layers(false);
  Context context;
  require_near(after_steps(context, merged, {.separate = {""}}).weights(),
               after_steps(context, apart).weights(), 1e-6);
  const TensorDict each = apart.gradients(context);
  Floats sum = floats_of(each.get("w"));
  std::ranges::transform(sum, each.get("w#2"), sum.begin(), std::plus{});
  CHECK_THAT(floats_of(merged.gradients(context, {.tied = {""}}).get("w")), is_near(sum, 1e-5));
}

/// Two layers, of which the second reads an `Identity` of the first's matrix.
FileNet layers_with_identity() {
  FileNet n{{5, 3}};
  const Value matrix = n.tensor("w", {3, 3});
  const Value y = n("Tanh", {n("MatMul", {n.x, matrix})});
  n.reimport(n("MatMul", {y, n("Identity", {matrix})}));
  return n;
}

TEST_CASE("checkpoints, weights and exports work with either choice", "[train][imported]") {
  const FileNet net = GENERATE(twin_layers(true), layers_with_identity());
  const bool is_tied = GENERATE(false, true);
  CAPTURE(is_tied, weights_of(net.graph).names());
  const TrainOptions tied{.tied = {""}};
  const TrainOptions separate{.separate = {""}};
  const TrainOptions& options = is_tied ? tied : separate;
  const TemporaryFolder folder;
  Context context;
  CHECK_REFUSED(after_steps(context, net), "\"w\"", "separate");
  Trainer trainer = after_steps(context, net, options);
  const Tensor expected = trainer.predict(refs(net.batch))[0];
  const auto require_same_outputs = [&](const Graph& graph) {
    REQUIRE_THAT(floats_of(run_once(graph, refs(net.batch))[0]), is_close_to(expected));
  };
  save_checkpoint(folder.path / "saved", trainer);
  write_onnx(folder.path / "model.onnx", trainer.network());
  require_same_outputs(read_model(folder.path / "model.onnx"));
  Graph fresh = net.graph;
  set_weights(fresh, read_weights(folder.path / "saved"));
  require_same_outputs(fresh);
  CHECK(Trainer{context, trainer.network(), net.loss, Sgd{}}.weights() == trainer.weights());

  Trainer other = after_steps(context, net, is_tied ? separate : tied);
  CHECK_REFUSED(load_checkpoint(folder.path / "saved", other), "another model's");
  if (is_tied) {
    CHECK_REFUSED(trainer.set_weights(other.weights()), "TrainOptions::separate");
    other.set_weights(trainer.weights());
    require_same_outputs(other.network());
  }
  Trainer resumed{context, net.graph, net.loss, Sgd{0.1F, 0.5F}, options};
  load_checkpoint(folder.path / "saved", resumed);
  for (Trainer* one : {&trainer, &resumed}) one->step(refs(net.batch));
  CHECK(resumed.weights() == trainer.weights());
}

TEST_CASE("a constant or a statistic that was merged with a weight gets its own copy",
          "[train][imported]") {
  FileNet n{{5, 3}};
  const Value ones = n.filled("ones", {3}, 1);
  const Value zeros = n.filled("zeros", {3}, 0);
  n.reimport(n("BatchNormalization", {n("Sub", {n.x, zeros}), ones, zeros, zeros, ones}));
  Context context;
  const Trainer trainer = after_steps(context, n, {.separate = {""}});
  CHECK(names_with(ParameterRole::trained, trainer) == Names{"ones", "zeros"});
  CHECK(names_with(ParameterRole::statistic, trainer) == Names{"ones#2", "zeros#2"});
  CHECK(names_with(ParameterRole::constant, trainer) == Names{"zeros#3"});
}

TEST_CASE("separate also restores the bias of zeros that PyTorch drops from an attention",
          "[train][imported]") {
  const auto build = [](const std::string& input_bias) {
    FileNet n{{5, 3}};
    const Value in = n.tensor("in", {3, 3});
    const Value bias = n.filled(input_bias, {3}, 0);
    const Value out = n.tensor("a.out_proj.weight", {3, 3});
    const auto layer = [&](Value x) {
      return n("Gemm", {n("Tanh", {n("Gemm", {x, in, bias})}), out}, {{"transB", 1}});
    };
    n.reimport(layer(layer(n.x)));
    return n;
  };
  const FileNet net = build("a.in_proj_bias");
  Context context;
  Trainer trainer = after_steps(context, net, {.separate = {""}});
  CHECK(names_with(ParameterRole::trained, trainer).size() == 8);
  CHECK(trainer.weights().get("a.out_proj.bias#2")[0] != 0);
  CHECK(after_steps(context, build("other"), {.separate = {""}}).parameters().size() == 6);
  Graph fresh = net.graph;
  set_weights(fresh, trainer.weights());
  CHECK(weights_of(fresh) == trainer.weights());
  trainer.set_weights(weights_of(net.graph));
  CHECK_THAT(floats_of(trainer.predict(refs(net.batch))[0]),
             is_close_to(run_once(net.graph, refs(net.batch))[0]));
}

/// A backbone and a head, whose fresh norms both read "backbone.norm.weight".
FileNet merged_norms() {
  FileNet n{{5, 3}};
  const Value ones = n.filled("backbone.norm.weight", {3}, 1);
  const Value y = n("LayerNormalization", {n.linear("backbone.fc", n.x, 3, 3), ones});
  n.reimport(n("LayerNormalization", {n.linear("head.fc", y, 3, 3), ones}));
  return n;
}

TEST_CASE("a layer's name freezes neither a merged tensor nor its copies", "[train][imported]") {
  const FileNet net = merged_norms();
  const std::string norm = "backbone.norm.weight";
  Context context;
  const auto trained = [&](const TrainOptions& options) {
    return names_with(ParameterRole::trained, after_steps(context, net, options));
  };
  for (TrainOptions options :
       {TrainOptions{.frozen = {"backbone"}}, TrainOptions{.frozen = {"head"}},
        TrainOptions{.frozen = {""}, .trained = {"head"}}}) {
    CHECK_REFUSED(trained(options), "\"backbone.norm.weight\"", "full name");
    options.separate = {""};
    CHECK_REFUSED(trained(options), "\"backbone.norm.weight#2\"", "full name");
  }
  const Names head{"head.fc.bias", "head.fc.weight"};
  CHECK(trained({.frozen = {"backbone", norm}}) == head);
  CHECK(trained({.frozen = {"backbone", norm}, .separate = {""}}) == head);
  CHECK(trained({.frozen = {"backbone"}, .tied = {""}}) == head);
  CHECK(trained({.frozen = {""}, .trained = head}) == head);
  CHECK(trained({.frozen = {"backbone", norm}, .trained = {norm + "#2"}, .separate = {""}}) ==
        Names{norm + "#2", "head.fc.bias", "head.fc.weight"});
}

TEST_CASE("a state dict does not load while it has a tensor that was merged away",
          "[train][imported]") {
  FileNet net = merged_norms();
  Context context;
  Trainer trainer{context, net.graph, net.loss, Sgd{}, {.separate = {""}}};
  TensorDict dict = weights_of(net.graph);
  dict.set("head.norm.weight", Floats{1, 1, 1}, {3});
  CHECK_NOTHROW(trainer.set_weights(dict));
  const Floats scale{2, 3, 4};
  dict.set("head.norm.weight", scale, {3});
  Graph separated = trainer.network();
  CHECK_REFUSED(trainer.set_weights(dict), "\"head.norm.weight\"", "\"backbone.norm.weight#2\"");
  CHECK_REFUSED(set_weights(separated, dict), "\"head.norm.weight\"");
  CHECK_REFUSED(set_weights(net.graph, dict), "\"head.norm.weight\"");
  dict.set("backbone.norm.weight#2", scale, {3});
  trainer.set_weights(dict);
  set_weights(net.graph, dict);
  CHECK(floats_of(trainer.weights().get("backbone.norm.weight#2")) == scale);
  CHECK(weights_of(net.graph) == trainer.weights());
}

TEST_CASE("slices of one tensor, and branches of which one runs, need no choice",
          "[train][imported]") {
  FileNet n{{5, 3}};
  const auto halves = n.graph.add_many(2, "Split", {n.tensor("both", {6, 3})});
  const Value y = n("MatMul", {n("Tanh", {n("MatMul", {n.x, halves[0]})}), halves[1]});
  const Value matrix = n.tensor("last", {3, 2});
  const auto layer = [&] { return std::vector{n("MatMul", {y, matrix})}; };
  n.reimport(n.graph.branch(n.graph.constant(Tensor::scalar(true)), layer, layer)[0]);
  Context context;
  CHECK(n.gradients(context).names() == Names{"both", "last"});
}

TEST_CASE("sharing in a built graph needs no choice, and only a full name undoes it", "[train]") {
  FileNet n{{5, 3}};
  Layers layers{n.graph};
  n.finish({layers.dense("twice", layers.dense("twice", n.x, {3, 3}), {3, 3})});
  Context context;
  CHECK(n.gradients(context).names() == Names{"twice.bias", "twice.weight"});
  CHECK(n.gradients(context, {.separate = {"", "twice.weight"}}).names() ==
        Names{"twice.bias", "twice.weight", "twice.weight#2"});
}

TEST_CASE("the parameters that PyTorch restores by Identity nodes are distinct",
          "[train][imported]") {
  const auto file = [](std::string_view producer) {
    const auto node = [](std::string_view op, const Names& inputs, std::string_view output) {
      Message message;
      for (const std::string& input : inputs) message.add(1, input);
      return message.add(2, output).add(3, std::string{op} + "_0").add(4, op);
    };
    Message graph;
    graph.add(1, node("Identity", {"first"}, "second"));
    graph.add(1, node("PRelu", {"x", "first"}, "h")).add(1, node("PRelu", {"h", "second"}, "y"));
    graph.add(5, Message{}.add(1, 1).add(2, 1).add(8, "first").add(9, Floats{0.25F}));
    graph.add(11, Message{}.add(1, "x").add(2, Message{}.add(1, Message{}.add(1, 1))));
    graph.add(12, Message{}.add(1, "y"));
    const std::string bytes =
        Message{}.add(2, producer).add(7, graph).add(8, Message{}.add(2, 20)).text();
    return parse_onnx(std::as_bytes(std::span{bytes}));
  };
  Context context;
  CHECK(names_with(ParameterRole::trained, Trainer{context, file("pytorch"), MeanSquaredError{},
                                                   Sgd{}}) == Names{"first", "second"});
  CHECK_REFUSED((Trainer{context, file("tf2onnx"), MeanSquaredError{}, Sgd{}}), "\"first\"",
                "tied");
}

}  // namespace
}  // namespace sennit::test
