// A checkpoint knows its network.

#include "support/rnn_cells.hpp"
#include "train/imports.hpp"

namespace sennit::test {
namespace {

struct Variant {
  std::string activation = "LeakyRelu";
  float alpha = 0.1F;
  float factor = 2;
  bool is_swapped = false;
  /// Changes only what the network's function does not depend on: the weights' values, the batch's
  /// size, the names and the order of the nodes, and nodes that do nothing.
  bool is_respelled = false;

  [[nodiscard]] Graph graph() const {
    Graph graph;
    Layers layers{graph, is_respelled ? 1U : 2U};
    Value x = graph.input("x", DataType::float32, Shape{is_respelled ? 5 : -1, 3});
    if (is_respelled) {
      graph.add("Neg", {x});
      x = graph.add("Identity", {x});
    }
    const Value scaled = graph.add("Mul", {x, graph.constant(Tensor::scalar(factor))});
    const Value y = graph.add(activation, {layers.dense("layer", x, {3, 3})}, {{"alpha", alpha}},
                              is_respelled ? "renamed" : "");
    graph.output(graph.add("Sub", is_swapped ? std::vector{scaled, y} : std::vector{y, scaled}));
    return graph;
  }
};

TEST_CASE("a checkpoint loads only into the same function, with the same loss", "[train]") {
  const TemporaryFolder folder;
  Context context;
  save_checkpoint(folder.path / "saved",
                  Trainer{context, Variant{}.graph(), CrossEntropy{}, Sgd{}});
  const auto load_into = [&](const Variant& variant, const Loss& loss = CrossEntropy{}) {
    Trainer trainer{context, variant.graph(), loss, Sgd{}};
    load_checkpoint(folder.path / "saved", trainer);
  };
  CHECK_NOTHROW(load_into({.is_respelled = true}));
  for (const Variant& other : {Variant{.activation = "Elu"}, Variant{.alpha = 0.2F},
                               Variant{.factor = 3}, Variant{.is_swapped = true}})
    CHECK_REFUSED(load_into(other), "another model's", "operators", "set_weights");
  CHECK_REFUSED(load_into({}, CrossEntropy{.smoothing = 0.1F}), "another loss");
}

TEST_CASE("a checkpoint of one plateau schedule is refused by another", "[train]") {
  const TemporaryFolder folder;
  save_checkpoint(folder.path / "saved", PlateauSchedule{});
  PlateauSchedule other{{.patience = 5}};
  CHECK_REFUSED(load_checkpoint(folder.path / "saved", other), "plateau.patience = 1", "now 5");
}

TEST_CASE("the hash of a graph with a user's cell is the one that checkpoints hold", "[train]") {
  // Users' files have these values. A change here makes all of them unreadable.
  const auto hash_with = [](const auto& cell) {
    Graph graph;
    graph.output(Layers{graph}.recurrent("rnn", cell, {3, 4}, {graph.input("x")}).frames);
    return detail::graph_hash(detail::data_of(graph));
  };
  CHECK(hash_with(LateCell{}) == "c39d9589f7940fef");
  CHECK(hash_with(GruCell{}) == "5ca1a5781d4a175c");
}

}  // namespace
}  // namespace sennit::test
