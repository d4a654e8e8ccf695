// Which of an imported network's tensors are trained.

#include <cmath>
#include <limits>

#include "train/imports.hpp"

namespace sennit::test {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// Requires that two steps change every tensor of the file but those in `constants`, and that the
/// trainer lists just those as constants.
void require_constants(FileNet& net, Value y, Names constants) {
  net.reimport(y);
  std::ranges::sort(constants);
  Context context;
  Trainer trainer{context, net.graph, net.loss, AdamW{}};
  REQUIRE(names_with(ParameterRole::constant, trainer) == constants);
  for (int i = 0; i < 2; ++i) REQUIRE(!trainer.step(refs(net.batch)).skipped);
  const TensorDict before = weights_of(net.graph);
  const TensorDict after = weights_of(trainer.network());
  Names unchanged;
  for (const std::string& name : before.names()) {
    if (after.get(name) == before.get(name)) unchanged.push_back(name);
  }
  REQUIRE(unchanged == constants);
}

Floats causal_mask(std::int64_t size, float open, float closed) {
  Floats mask;
  for (std::int64_t i = 0; i < size * size; ++i)
    mask.push_back(i % size > i / size ? closed : open);
  return mask;
}

Floats sinusoids(int positions, int size) {
  Floats table;
  for (int t = 0; t < positions; ++t) {
    for (int i = 0; i < size; ++i) {
      const double angle = t * std::pow(1e4, -(i - i % 2) / static_cast<double>(size));
      table.push_back(static_cast<float>(i % 2 == 0 ? std::sin(angle) : std::cos(angle)));
    }
  }
  return table;
}

TEST_CASE("an input's and an output's units stay, in every spelling", "[train][imported]") {
  const auto [first, second] = GENERATE(table<std::string, std::string>(
      {{"Sub", "Div"}, {"Sub", "Mul"}, {"Add", "Mul"}, {"Mul", "Add"}, {"Div", "Sub"}}));
  const Shape shape = GENERATE(Shape{1, 1, 1, 1}, Shape{1, 3, 1, 1}, Shape{3, 4, 4});
  CAPTURE(first, second, shape);
  FileNet n{{2, 3, 4, 4}};
  Value y = n(second, {n(first, {n.x, n.filled("a", shape, 0.3F)}), n.filled("b", shape, 0.4F)});
  y = n("Conv", {y, n.tensor("conv.weight", {5, 3, 4, 4}), n.tensor("conv.bias", {5})});
  y = n.linear("head", n("Flatten", {n("Tanh", {y})}), 5, 2);
  y = n("Add", {n("Mul", {y, n.tensor("units", {2})}), n.tensor("origin", {2})});
  require_constants(n, y, {"a", "b", "units", "origin"});
}

TEST_CASE("attention's mask, scale and table of positions stay", "[train][imported]") {
  const float closed =
      GENERATE(-std::numeric_limits<float>::infinity(), -3.4e38F, -1e9F, -1e4F, -100.0F);
  CAPTURE(closed);
  FileNet n{{2, 4, 4}};
  Value y = n("Add", {n("MatMul", {n.x, n.tensor("in", {4, 6})}), n.tensor("positions", {4, 6})});
  const Value keys =
      n("Transpose", {n("MatMul", {y, n.tensor("key", {6, 6})})}, {{"perm", {0, 2, 1}}});
  Value scores =
      n("MatMul", {n("Mul", {n.linear("query", y, 6, 6), n.filled("scale", {1}, 0.4F)}), keys});
  scores = n("Add", {scores, n.filled("no_padding", {1, 1, 4}, 0)});
  scores = n("Add", {scores, n.tensor("mask", causal_mask(4, 0, closed), {4, 4})});
  y = n("MatMul", {n("MatMul", {n("Softmax", {scores}), y}), n.tensor("head", {6, 3})});
  y = n("Softmax", {n("Add", {y, n.tensor("banned", {0, closed, 0}, {3})})});
  require_constants(n, y, {"positions", "scale", "no_padding", "mask", "banned"});
}

TEST_CASE("an embedding is trained, and a table of sinusoids or of masks is not",
          "[train][imported]") {
  FileNet n{{3, 8}};
  const Value ids = n.graph.input("ids", DataType::int64, Shape{3});
  n.batch.push_back(list_of({2, 0, 7}));
  const auto row = [&](Value table) { return n("Gather", {table, ids}); };
  Value y = n("Sum", {n.x, row(n.tensor("words", {9, 8})),
                      n("Gather", {n.tensor("learned", {12, 8}), n.list({0, 1, 2})}),
                      row(n.tensor("sinusoids", sinusoids(20, 8), {20, 8})),
                      row(n.tensor("mask", causal_mask(8, 0, -1e4F), {8, 8}))});
  y = n("Mul", {y, row(n.tensor("triangle", causal_mask(8, 1, 0), {8, 8}))});
  const Value angles = n("MatMul", {n("Reshape", {n("Cast", {ids}, {{"to", 1}}), n.list({3, 1})}),
                                    n.tensor("frequencies", {1, 8})});
  y = n("Add", {n("Mul", {y, n("Cos", {angles})}), n("Sin", {angles})});
  require_constants(n, n.linear("head", y, 8, 1), {"sinusoids", "mask", "triangle", "frequencies"});
}

TEST_CASE("a norm that is written out trains its scale and its bias alone", "[train][imported]") {
  FileNet n{{3, 4}};
  const Value x = n.linear("first", n.x, 4, 6);
  const auto mean = [&](Value v) { return n("ReduceMean", {v, n.list({-1})}); };
  const auto root = [&](Value v) {
    return n("Sqrt", {n("Add", {v, n.filled("epsilon", {1}, 1e-3F)})});
  };
  const Value gamma = n.tensor("gamma", {6});
  const auto beta = [&] { return n.tensor("beta", {6}); };
  const auto centred = [&] { return n("Sub", {x, mean(x)}); };
  const auto deviation = [&](Value v) { return root(mean(n("Mul", {v, v}))); };
  SECTION("PyTorch's layer norm") {
    const Value y = n("Div", {centred(), deviation(centred())});
    require_constants(n, n("Add", {n("Mul", {y, gamma}), beta()}), {"epsilon"});
  }
  SECTION("with the scale before the division") {
    const Value y = n("Div", {n("Mul", {gamma, centred()}), deviation(centred())});
    require_constants(n, n("Add", {y, beta()}), {"epsilon"});
  }
  SECTION("Keras's layer norm") {
    const Value factor = n("Mul", {n("Reciprocal", {deviation(centred())}), gamma});
    const Value shift = n("Sub", {beta(), n("Mul", {mean(x), factor})});
    require_constants(n, n("Add", {n("Mul", {x, factor}), shift}), {"epsilon"});
  }
  SECTION("an RMS norm whose scale is 1 + gamma") {
    const Value y = n("Mul", {x, n("Reciprocal", {deviation(x)})});
    require_constants(n, n("Mul", {n("Add", {n.filled("one", {1}, 1), gamma}), y}),
                      {"epsilon", "one"});
  }
  SECTION("a batch norm") {
    Value y = n("Div", {n("Sub", {x, n.tensor("mean", {6})}), root(n.filled("variance", {6}, 2))});
    y = n("Add", {n("Mul", {y, gamma}), beta()});
    require_constants(n, y, {"epsilon", "mean", "variance"});
  }
  SECTION("a batch norm as one scale and one shift") {
    const Value factor = n("Div", {gamma, root(n.filled("variance", {6}, 2))});
    const Value shift = n("Sub", {beta(), n("Mul", {n.tensor("mean", {6}), factor})});
    const Value y = n("Add", {n("Mul", {n("Relu", {x}), factor}), shift});
    require_constants(n, n.linear("last", y, 6, 2), {"epsilon", "mean", "variance"});
  }
  SECTION("PyTorch's group norm") {
    Value y = n("InstanceNormalization", {n("Reshape", {x, n.list({0, 2, -1})}),
                                          n.filled("ones", {2}, 1), n.filled("zeros", {2}, 0)});
    y = n("Mul", {n("Reshape", {y, n("Shape", {x})}), gamma});
    require_constants(n, n("Add", {y, beta()}), {"ones", "zeros"});
  }
  SECTION("a residual branch's scale") {
    require_constants(n, n("Add", {x, n("Mul", {gamma, n.linear("branch", x, 6, 6)})}), {});
  }
}

TEST_CASE("a layer's weights are found through whatever rearranges them", "[train][imported]") {
  FileNet n{{2, 3, 4, 4}};
  Value y = n("Conv", {n.x, n("Cast", {n.tensor("conv", {4, 3, 1, 1})}, {{"to", 1}})});
  y = n("Add", {y, n("Reshape", {n.tensor("conv_bias", {4}), n.list({1, 4, 1, 1})})});
  y = n("PRelu", {y, n.tensor("slope", {1})});
  const Value pruned =
      n("Mul", {n.tensor("up", {4, 1, 1, 1}), n.tensor("kept", {1, 0, 1, 1}, {4, 1, 1, 1})});
  y = n("Add", {n("ConvTranspose", {y, pruned}), n.tensor("up_bias", {1})});
  y = n("Gemm", {n("Flatten", {y}), n("Transpose", {n.tensor("dense", {5, 16})}),
                 n.tensor("dense_bias", {5})});
  const Value update = n("MatMul", {n.tensor("down", {5, 2}), n.tensor("rank", {2, 3})});
  y = n("MatMul",
        {y, n("Add", {n.tensor("base", {5, 3}), n("Mul", {update, n.filled("alpha", {1}, 2)})})});
  y = n("MatMul", {n.tensor("adjacency", {2, 2}), y});
  y = n("Unsqueeze", {n("Add", {y, n.tensor("graph_bias", {3})}), n.list({1})});
  y = n("GRU", {y,
                n.tensor("w", {1, 6, 3}),
                n.tensor("r", {1, 6, 2}),
                n.tensor("b", {1, 12}),
                {},
                n.filled("first_state", {1, 1, 2}, 0)});
  require_constants(n, y, {"kept", "alpha", "adjacency", "first_state"});
}

TEST_CASE("a matrix of zeros and ones stays, unless it has a bias", "[train][imported]") {
  FileNet n{{4, 4}};
  const auto triangle = [&](const char* name) {
    return n.tensor(name, causal_mask(4, 1, 0), {4, 4});
  };
  Value y = n("Tanh", {n("MatMul", {triangle("left"), n.linear("first", n.x, 4, 4)})});
  y = n("Tanh", {n("MatMul", {y, triangle("right")})});
  y = n("Add", {n("MatMul", {y, triangle("last.weight")}), n.tensor("last.bias", {4})});
  require_constants(n, y, {"left", "right"});
}

TEST_CASE("an adjacency matrix stays over several hops", "[train][imported]") {
  FileNet n{{4, 3}};
  const Value adjacency = n.tensor("adjacency", {4, 4});
  const Value first = n("MatMul", {n.x, n.tensor("weight", {3, 2})});
  const Value second = n("Add", {n("MatMul", {adjacency, first}), first});
  require_constants(n, n("MatMul", {adjacency, second}), {"adjacency"});
}

TEST_CASE("the deviation of an input that was centred stays", "[train][imported]") {
  FileNet n{{3, 4}};
  const Value centred = n("Sub", {n.x, n("ReduceMean", {n.x, n.list({0})})});
  require_constants(n, n.linear("head", n("Mul", {centred, n.tensor("inverse", {4})}), 4, 2),
                    {"inverse"});
}

TEST_CASE("an exporter's stand-ins for a norm's parameters stay", "[train][imported]") {
  FileNet n{{3, 4}};
  Value y = n("LayerNormalization", {n.x, n.filled("val_3", {4}, 1), n.filled("val_7", {4}, 0)});
  y = n("LayerNormalization", {y, n.filled("norm.weight", {4}, 1), n.tensor("val_9", {4})});
  require_constants(n, y, {"val_3", "val_7"});
}

TEST_CASE("an RMS norm and an Einsum train their weights, but not a vector of frequencies",
          "[train][imported]") {
  FileNet n{{3, 4}};
  Value y = n("SimplifiedLayerNormalization", {n.x, n.tensor("scale", {4})});
  y = n("Einsum", {y, n.tensor("kernel", {4, 5})}, {{"equation", "bi,ij->bj"}});
  y = n("Add", {y, n.tensor("bias", {5})});
  y = n("Einsum", {y, n.tensor("frequencies", {2})}, {{"equation", "bj,f->bjf"}});
  require_constants(n, y, {"frequencies"});
}

TEST_CASE("a group norm of one channel trains its scale and its bias", "[train][imported]") {
  FileNet n{{2, 1, 2, 2}};
  Value y = n("InstanceNormalization", {n("Reshape", {n.x, n.list({0, 1, -1})}),
                                        n.filled("ones", {1}, 1), n.filled("zeros", {1}, 0)});
  y = n("Mul", {n("Reshape", {y, n("Shape", {n.x})}), n.filled("scale", {1, 1, 1}, 1)});
  require_constants(n, n("Add", {y, n.filled("bias", {1, 1, 1}, 0)}), {"ones", "zeros"});
}

TEST_CASE("a matrix that the exporter renamed is frozen with its layer", "[train][imported]") {
  const std::string stem = GENERATE("val_", "onnx::MatMul_");
  const auto frozen = [&](const std::string& node, const TrainOptions& options) {
    FileNet n{{2, 5, 3}};
    Value y =
        n("Add", {n("MatMul", {n.x, n.tensor(stem + "1", {3, 3})}), n.tensor("body.0.bias", {3})});
    y = n.graph.add("MatMul", {n("Tanh", {y}), n.tensor(stem + "2", {3, 3})}, {}, node);
    n.finish({n.linear("head", n("Tanh", {y}), 3, 2)});
    detail::mark_imported(n.graph, true);
    Context context;
    return names_with(ParameterRole::frozen, Trainer{context, n.graph, n.loss, Sgd{}, options});
  };
  const Names body{"body.0.bias", stem + "1", stem + "2"};
  const std::string in_body = "/body/body.1/fc/MatMul";
  CHECK(frozen(in_body, {.frozen = {"body"}}) == body);
  CHECK(frozen(in_body, {.frozen = {""}, .trained = {"head"}}) == body);
  CHECK(frozen(in_body, {.frozen = {"body.0"}}) == Names{"body.0.bias", stem + "1"});
  CHECK(frozen("node_3", {.frozen = {"body.0.bias"}}) == Names{"body.0.bias"});
  CHECK(frozen("node_3", {.frozen = {"body", stem + "2"}}) == body);
  CHECK(frozen("node_3", {.frozen = {"body", stem}}) == body);
  CHECK_REFUSED(frozen("node_3", {.frozen = {"body"}}), stem + "2", "full name");
  CHECK_REFUSED(frozen("/body_1/fc/MatMul", {.frozen = {"body"}}), stem + "2");
  CHECK_REFUSED(frozen("/body/MatMul", {.frozen = {"body.0"}}), stem + "2");
  CHECK_REFUSED(frozen("/MatMul", {.frozen = {""}, .trained = {"head"}}), stem + "2");
}

TEST_CASE("a checkpoint does not replace the constants of another network", "[train][imported]") {
  const auto build = [](float closed) {
    FileNet n{{2, 3}};
    n.reimport(n("Add", {n.linear("fc", n.x, 3, 3), n.tensor("mask", {0, closed, 0}, {3})}));
    return n;
  };
  const FileNet open = build(0);
  const FileNet masked = build(-100);
  const TemporaryFolder folder;
  Context context;
  Trainer first{context, open.graph, open.loss, Sgd{}};
  Trainer other{context, masked.graph, masked.loss, Sgd{}};
  save_checkpoint(folder.path / "open", first);
  CHECK_REFUSED(load_checkpoint(folder.path / "open", other), "another model's", "\"mask\"");
  CHECK(other.weights() == weights_of(masked.graph));

  first.set_weights(other.weights());
  save_checkpoint(folder.path / "changed", first);
  Trainer resumed{context, open.graph, open.loss, Sgd{}};
  load_checkpoint(folder.path / "changed", resumed);
  CHECK(resumed.weights() == first.weights());
  other.set_weights(read_weights(folder.path / "open"));
  CHECK_NOTHROW(load_checkpoint(folder.path / "open", other));
}

TEST_CASE("layers that work on constant queries are trained", "[train][imported]") {
  FileNet n{{4, 5}};
  Value queries = n.linear("query", n.tensor("places", {3, 4}), 4, 4);
  queries = n("LayerNormalization", {queries, n.tensor("scale", {4})});
  require_constants(n, n("MatMul", {queries, n.x}), {"places"});
}

TEST_CASE("a float that a shape depends on stays in the graph", "[train][imported]") {
  FileNet n{{2, 4}};
  const Value extents =
      n("Mul", {n("Cast", {n("Shape", {n.x})}, {{"to", 1}}), n.tensor("factors", {2, 0.5F}, {2})});
  const Value y = n("Reshape", {n.x, n("Cast", {extents}, {{"to", 7}})});
  require_constants(n, n.linear("head", y, 2, 3), {"factors"});
  Context context;
  Trainer trainer{context, n.graph, n.loss, Sgd{}};
  TensorDict weights = trainer.weights();
  weights.set("factors", Floats{1, 1}, {2});
  CHECK_REFUSED(trainer.set_weights(weights), "\"factors\" differs", "shapes depend");
  CHECK_REFUSED((Trainer{context, n.graph, n.loss, Sgd{}, {.trained = {"factors"}}}),
                "no gradient");
}

TEST_CASE("the user adds to what is trained and to what stays", "[train][imported]") {
  FileNet n{{2, 3}};
  Value y = n("Add", {n.linear("body", n.x, 3, 3), n.tensor("body.positions", {2, 3})});
  y = n("Add", {y, n.tensor("mask", {0, minus_infinity, 0}, {3})});
  n.reimport(n.linear("head", n("Softmax", {y}), 3, 2));
  Context context;
  const auto trained = [&](const TrainOptions& options) {
    const Trainer trainer{context, n.graph, n.loss, Sgd{}, options};
    CHECK(n.gradients(context, options).names() == names_with(ParameterRole::trained, trainer));
    return names_with(ParameterRole::trained, trainer);
  };
  CHECK(trained({.frozen = {"head", "body.bias"}, .trained = {"body.positions"}}) ==
        Names{"body.positions", "body.weight"});
  CHECK(trained({.frozen = {""}, .trained = {"body"}}) == Names{"body.bias", "body.weight"});
  CHECK_REFUSED(trained({.trained = {"body"}}), "full name", "\"body.positions\"");
  CHECK_REFUSED(trained({.trained = {"mask"}}), "\"mask\"", "finite");
  CHECK_REFUSED(trained({.trained = {"haed"}}), "trained has \"haed\"", "no parameter");
  CHECK_REFUSED(trained({.frozen = {"head"}, .trained = {"head"}}), "both trained and frozen");
}

TEST_CASE("a declared parameter is trained wherever it stands, unless it is not finite",
          "[train]") {
  FileNet n{{2, 3}};
  const Value y = n("Add", {n("Sub", {n.x, n.tensor("mean", {3})}),
                            n.tensor("mask", {0, minus_infinity, 0}, {3})});
  n.finish({n("Softmax", {y})});
  Context context;
  const Trainer trainer{context, n.graph, n.loss, Sgd{}};
  CHECK(names_with(ParameterRole::trained, trainer) == Names{"mean"});
  CHECK(names_with(ParameterRole::constant, trainer) == Names{"mask"});
}

TEST_CASE("a name covers whole parts of other names", "[train]") {
  FileNet n{{2}};
  std::vector<Value> terms{n.x};
  for (const char* name : {"layer1", "layer1.weight", "layer1/kernel:0", "layer10.weight",
                           "layer1_2.weight", "layer1-b.weight", "other"})
    terms.push_back(n.tensor(name, {2}));
  n.finish({n("Sum", terms)});
  Context context;
  const auto frozen = [&](const std::string& entry) {
    return names_with(ParameterRole::frozen,
                      Trainer{context, n.graph, n.loss, Sgd{}, {.frozen = {entry}}});
  };
  CHECK(frozen("layer1") == Names{"layer1", "layer1.weight", "layer1/kernel:0"});
  CHECK(frozen("layer1.") == Names{"layer1.weight"});
  CHECK(frozen("layer1/kernel") == Names{"layer1/kernel:0"});
  CHECK(frozen("layer1_") == Names{"layer1_2.weight"});
  CHECK_REFUSED(frozen("layer10.w"), "whole parts", "\"layer10.weight\"");
}

TEST_CASE("a network in training mode trains as the plain one, but runs differently", "[train]") {
  const auto build = [](bool is_training, bool gives_mean = false) {
    FileNet n{{5, 3}};
    const auto norm = n.graph.add_many(is_training ? 3 : 1, "BatchNormalization",
                                       {n.x, n.tensor("scale", {3}), n.tensor("bias", {3}),
                                        n.tensor("mean", {3}), n.filled("variance", {3}, 2)},
                                       {{"training_mode", is_training}}, "norm");
    n.graph.output(
        n("Dropout", {norm[0], n.scalar(0), n.graph.constant(Tensor::scalar(is_training))}));
    if (gives_mean) n.graph.output(norm[1]);
    n.batch.push_back(random_tensor({5, 3}, n.random));
    return n;
  };
  const FileNet marked = build(true);
  Context context;
  Trainer trainer{context, marked.graph, MeanSquaredError{}, Sgd{}};
  Trainer plain{context, build(false).graph, MeanSquaredError{}, Sgd{}};
  CHECK(trainer.step(refs(marked.batch)).loss == plain.step(refs(marked.batch)).loss);
  CHECK(trainer.weights() == plain.weights());
  CHECK(names_with(ParameterRole::statistic, trainer) == Names{"mean", "variance"});
  CHECK(run_once(trainer.network(), {marked.batch[0]})[0] ==
        run_once(plain.network(), {marked.batch[0]})[0]);
  CHECK_FALSE(run_once(marked.graph, {marked.batch[0]})[0] ==
              run_once(build(false).graph, {marked.batch[0]})[0]);
  CHECK_REFUSED((Trainer{context, build(true, true).graph, MeanSquaredError{}, Sgd{}}), "output 1",
                "\"norm\"");
}

}  // namespace
}  // namespace sennit::test
