// No value that is not finite gets into a trainer, and no run skips its updates for ever.

#include <limits>

#include "train/imports.hpp"
#include "train/overflow.hpp"

namespace sennit::test {
namespace {

TEST_CASE("an update that would overflow changes nothing", "[train]") {
  Context context;
  require_overflows_skipped(context);
  require_skipped(context, ReciprocalState{}, 0, 0.1F);
}

TEST_CASE("a huge but finite gradient is clipped or applied, not skipped", "[train]") {
  Context context;
  require_huge_gradients_clipped(context);
  const GivenGradient net{0};
  Trainer adam{context, net.graph, net.loss, Adam{0.25F}};
  adam.step(
      {GivenGradient::gradient(1e20F)});  // Adam's first step is its rate, whatever the gradient
  CHECK_THAT(floats_of(adam.weights().get("w")),
             is_near(Floats(GivenGradient::size, -0.25F), 1e-5));
}

TEST_CASE("a state that was loaded is tried before it is trusted", "[train]") {
  const GivenGradient net;
  Context context;
  Trainer trainer{context, net.graph, net.loss, Adam{}};
  trainer.step({GivenGradient::gradient(1)});
  TensorDict dict;
  trainer.store(dict);
  dict.set("optimiser1/w", Floats(GivenGradient::size, -5), {GivenGradient::size});
  trainer.load(dict);
  CHECK(trainer.step({GivenGradient::gradient(1)}).skipped);
}

TEST_CASE("running statistics may be huge, but not infinite", "[train]") {
  Graph graph;
  graph.output(Layers{graph}.batch_norm("norm", graph.input("x"), 1));
  Context context;
  Trainer trainer{context, graph, MeanSquaredError{}, Sgd{}};
  const Floats targets{0, 1};
  CHECK(!trainer.step({{Floats{-1e12F, 1e12F}, {2, 1}}, {targets, {2, 1}}}).skipped);
  CHECK_THAT(floats_of(trainer.weights().get("norm.running_var")), IsCloseTo({2e23}));
  const TensorDict before = trainer.weights();
  CHECK(trainer.step({{Floats{-1e30F, 1e30F}, {2, 1}}, {targets, {2, 1}}}).skipped);
  CHECK(trainer.weights() == before);
}

TEST_CASE("the 50th skipped update in a row is an error", "[train]") {
  const GivenGradient net;
  Context context;
  const auto scaling = GENERATE(std::optional<LossScaling>{}, std::optional{LossScaling{}});
  Trainer trainer{context, net.graph, net.loss, Sgd{}, {.loss_scaling = scaling}};
  const Tensor bad = GivenGradient::gradient(not_a_number);
  for (int run = 0; run < 2; ++run) {
    REQUIRE(!trainer.step({GivenGradient::gradient(1)}).skipped);
    for (int i = 0; i < 49; ++i) REQUIRE(trainer.step({bad}).skipped);
  }
  CHECK_REFUSED(trainer.step({bad}), "50 updates in a row", "the loss is no longer finite");
  CHECK_REFUSED(trainer.step({bad}), "51 updates in a row");
  CHECK(!trainer.step({GivenGradient::gradient(1)}).skipped);
}

TEST_CASE("the loss scale can fall through its whole range with no error", "[train]") {
  const GivenGradient net{0};
  Context context;
  Trainer trainer{context,
                  net.graph,
                  [&](Graph& graph, std::span<const Value> outputs) {
                    return graph.add(
                        "Mul", {net.loss(graph, outputs), graph.constant(Tensor::scalar(0x1p14F))});
                  },
                  Sgd{},
                  {.clip_norm = 1, .loss_scaling = LossScaling{3e38F}}};
  while (trainer.step({GivenGradient::gradient(3e38F)}).skipped) {
  }
  CHECK(trainer.loss_scale() == 0x1p-14F);
}

TEST_CASE("weights and checkpoints that are not finite are refused, and change nothing",
          "[train]") {
  const float bad =
      GENERATE(std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity());
  const TemporaryFolder folder;
  Classifier net;
  Context context;
  Trainer trainer{context, net.graph, net.loss, Adam{}, {.frozen = {"conv"}}};
  PlateauSchedule plateau;
  Normaliser normaliser{std::array{Array<float>{{1, 2}, {2, 1}}}};
  save_checkpoint(folder.path / "good", trainer, plateau, normaliser);
  trainer.step(refs(net.batch));
  const TensorDict before = state_of(trainer);
  const auto spoiled = [&](TensorDict dict, const std::string& name) {
    Array<float> values = dict.get(name);
    values[values.size() - 1] = bad;
    dict.set(name, values);
    return dict;
  };
  const TensorDict first = weights_of(net.graph);
  for (const std::string name : {"conv.weight", "norm.running_var", "output.weight"}) {
    CHECK_REFUSED(trainer.set_weights(spoiled(first, name)), name, "must be finite");
    CHECK_REFUSED(set_weights(net.graph, spoiled(trainer.weights(), name)), name, "must be finite");
  }
  TensorDict saved = read_safetensors(folder.path / "good");
  saved.set("plateau/state", Floats{1, 0, 1}, {3});
  for (const std::string name :
       {"weights/conv.bias", "weights/output.bias", "optimiser1/output.bias", "trainer/rates",
        "plateau/state", "normaliser.scales"}) {
    write_safetensors(folder.path / "bad", spoiled(saved, name));
    CHECK_REFUSED(load_checkpoint(folder.path / "bad", trainer, plateau, normaliser), name,
                  "must be finite");
  }
  CHECK_REFUSED(trainer.set_learning_rate(bad), "must be finite");
  CHECK(state_of(trainer) == before);
  CHECK(weights_of(net.graph) == first);
}

TEST_CASE("a mask of minus infinity passes through weights and checkpoints", "[train]") {
  FileNet n{{2, 3}};
  const Value mask = n.tensor("mask", {0, -std::numeric_limits<float>::infinity(), 0}, {3});
  n.reimport(n("Softmax", {n("Add", {n.linear("layer", n.x, 3, 3), mask})}));
  const TemporaryFolder folder;
  Context context;
  Trainer trainer{context, n.graph, n.loss, AdamW{}, {.precision = Precision::int8}};
  trainer.step(refs(n.batch));
  save_checkpoint(folder.path / "saved", trainer);
  load_checkpoint(folder.path / "saved", trainer);
  trainer.set_weights(trainer.narrow_weights());
  const Array<float> original = weights_of(n.graph).get("mask");
  set_weights(n.graph, read_weights(folder.path / "saved"));
  CHECK(weights_of(n.graph).get("mask") == original);
}

TEST_CASE("weight decay leaves alone a head that the loss does not read", "[train]") {
  FileNet n{{2, 3}};
  n.graph.output(n.linear("used", n.x, 3, 3));
  n.graph.output(n.linear("unused", n.x, 3, 3));
  Context context;
  Trainer trainer{context, n.graph, MeanSquaredError{}, AdamW{}};
  trainer.step({n.batch[0], n.batch[0]});
  CHECK(trainer.weights().get("unused.weight") == weights_of(n.graph).get("unused.weight"));
  CHECK(trainer.weights().get("used.weight") != weights_of(n.graph).get("used.weight"));
}

}  // namespace
}  // namespace sennit::test
