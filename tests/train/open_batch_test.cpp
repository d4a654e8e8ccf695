#include "train/support.hpp"

namespace sennit::test {
namespace open_batch_test {
namespace {

/// Builds a network with its batch's size written in, as an exporter does.
struct Export {
  std::int64_t batch;
  Graph graph{};
  Random random{3};

  Value input(Shape item) {
    item.insert(item.begin(), batch);
    return graph.input("x", DataType::float32, item);
  }
  Value list(const Shape& values) { return graph.constant({values, {std::ssize(values)}}); }
  Value weights(const Shape& shape) { return graph.constant(random_tensor(shape, random)); }
  Value permuted(Value x, const Shape& perm) {
    return graph.add("Transpose", {x}, {{"perm", perm}});
  }

  /// The shape is a `Concat` of constants.
  Value reshaped(Value x, const Shape& shape) {
    std::vector<Value> extents;
    for (const std::int64_t extent : shape) extents.push_back(list({extent}));
    return graph.add("Reshape", {x, graph.add("Concat", extents, {{"axis", 0}})});
  }
};

/// Checks that the network, once opened, gives what it does when it is exported for three items.
void check_opens(const std::function<void(Export&)>& build, Shape item) {
  Export fixed{GENERATE(1, 2)};
  Export wanted{3};
  build(fixed);
  build(wanted);
  open_batch(fixed.graph);
  item.insert(item.begin(), 3);
  const Tensor x = random_tensor(item, wanted.random);
  Context context;
  const auto result = [&](const Graph& graph) {
    const Tensor y = Model{detail::without_training_mode(graph)}.run(context, {x})[0];
    return Floats(y.values().begin(), y.values().end());
  };
  CHECK_THAT(result(fixed.graph), is_near(result(wanted.graph), 1e-4));
}

TEST_CASE("a batch opens where a shape is computed from constants", "[train]") {
  const std::int64_t length = GENERATE(4, -1);
  check_opens(
      [&](Export& net) {
        const Value x = net.reshaped(net.input({length, 6}), {net.batch, -1, 3});
        net.graph.output(net.graph.add("MatMul", {x, net.weights({3, 2})}));
      },
      {4, 6});
}

TEST_CASE("a batch opens where attention merges it with the steps and the heads", "[train]") {
  const std::int64_t steps = GENERATE(2, 5);
  check_opens(
      [&](Export& net) {
        Graph& graph = net.graph;
        const Value token =
            graph.add("Expand", {net.weights({1, 1, 8}), net.list({net.batch, 1, 8})});
        const Value x = graph.add("Concat", {token, net.input({steps - 1, 8})}, {{"axis", 1}});
        Value y = net.reshaped(net.permuted(x, {1, 0, 2}), {steps, net.batch * 2, 4});
        y = net.reshaped(net.permuted(y, {1, 0, 2}), {net.batch, 2, steps, 4});
        const Value scores = graph.add("MatMul", {y, net.permuted(y, {0, 1, 3, 2})});
        y = graph.add("MatMul", {graph.add("Softmax", {scores}), y});
        y = net.reshaped(net.permuted(y, {2, 0, 1, 3}), {steps * net.batch, 8});
        y = net.reshaped(graph.add("Gemm", {y, net.weights({8, 8})}), {steps, net.batch, 8});
        graph.output(graph.add("Add", {x, net.permuted(y, {1, 0, 2})}));
      },
      {steps - 1, 8});
}

TEST_CASE("a batch opens where an LSTM has constant first states", "[train]") {
  check_opens(
      [](Export& net) {
        Graph& graph = net.graph;
        const Value x = net.permuted(net.input({5, 4}), {1, 0, 2});
        const Value h =
            graph.constant({Floats(detail::to_size(net.batch * 3), 0.5F), {1, net.batch, 3}});
        const Value batch = graph.add("Shape", {x}, {{"start", 1}, {"end", 2}});
        const Value shape =
            graph.add("Concat", {net.list({1}), batch, net.list({3})}, {{"axis", 0}});
        const Value y = graph.add("LSTM",
                                  {x,
                                   net.weights({1, 12, 4}),
                                   net.weights({1, 12, 3}),
                                   {},
                                   {},
                                   h,
                                   graph.add("Expand", {h, shape})},
                                  {{"hidden_size", 3}});
        graph.output(net.permuted(net.reshaped(y, {5, net.batch, 3}), {1, 0, 2}));
      },
      {5, 4});
}

TEST_CASE("a batch opens in a network that was exported in training mode", "[train]") {
  check_opens(
      [](Export& net) {
        Graph& graph = net.graph;
        std::vector inputs{net.input({2, 3})};
        for (const char* name : {"scale", "bias", "mean", "variance"})
          inputs.push_back(graph.parameter(name, {Floats{1, 2}, {2}}));
        const Value x = graph.add_many(3, "BatchNormalization", inputs, {{"training_mode", 1}})[0];
        graph.output(graph.add("Dropout", {x, graph.constant(Tensor::scalar(0.5F)),
                                           graph.constant(Tensor::scalar(true))}));
      },
      {2, 3});
}

TEST_CASE("items that mix are found behind a head of zeros, and beside a large bias", "[train]") {
  Export net{2};
  Graph& graph = net.graph;
  Value x = graph.add("Softmax", {net.input({4})}, {{"axis", 0}});
  if (GENERATE(true, false)) {
    x = graph.add("MatMul", {x, graph.constant({Floats(4), {4, 1}})});
  } else {
    x = graph.add("Add", {x, graph.constant(Tensor::scalar(1000.0F))});
  }
  graph.output(x);
  CHECK_REFUSED(open_batch(graph), "cannot open the batch", "alone");
}

}  // namespace
}  // namespace open_batch_test
}  // namespace sennit::test
