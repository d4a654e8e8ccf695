#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include <sennit/simd/extensions.hpp>

#include "model/support.hpp"
#include "support/skip.hpp"

namespace sennit::test {
namespace {

/// "sum" = a + b, and "product" = a b.
Graph two_by_two() {
  Graph graph{"pair"};
  const Value a = graph.input("a", DataType::float32, Shape{-1, 2});
  const Value b = graph.input("b");
  graph.output(graph.add("Add", {a, b}), "sum");
  graph.output(graph.add("Mul", {a, b}), "product");
  return graph;
}

/// It counts its plans.
CustomOperator cumulative_sum(std::atomic<int>& plans) {
  return {.name = "my.CumSum",
          .attributes = {"start"},
          .shapes =
              [&plans](std::span<const TensorType> inputs, const Attributes&) {
                ++plans;
                return std::vector{inputs[0]};
              },
          .kernel =
              [](std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                 const Attributes& attributes) {
                float sum = attributes.get("start", 0.0F);
                std::ranges::transform(inputs[0].values(), outputs[0].values().begin(),
                                       [&](float x) { return sum += x; });
              }};
}

TEST_CASE("a model in bf16 rounds the factors of its products", "[model][needs-bf16]") {
  SKIP_UNLESS(has_bf16(), "AVX-512 BF16");
  Random random{1};
  const Floats x = random.values(7 * 801);
  const Floats w = random.values(801 * 70);
  Graph graph{"product"};
  graph.output(graph.add("MatMul", {graph.input("x"), graph.constant(Tensor{w, {801, 70}})}), "y");
  const auto factor = [](float value) -> double { return bf16{value}; };
  std::vector<double> expected(7 * 70);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t k = 0; k < 801; ++k)
      expected[i] += factor(x[i / 70 * 801 + k]) * factor(w[k * 70 + i % 70]);
  }
  Context context;
  const Model model{graph, {.precision = Precision::bfloat16}};
  CHECK_THAT(floats_of(model.run(context, {{x, {7, 801}}})[0]), IsCloseTo(expected));
  CHECK(model.profile(context, {{x, {7, 801}}}).steps.back().precision == Precision::bfloat16);
}

TEST_CASE("a model refuses a precision that it has no kernels for", "[model]") {
  Graph graph{"product"};
  graph.output(graph.input("x"));
  CHECK_REFUSED((Model{graph, {.precision = Precision::int8}}), "product: precision is int8",
                "bf16");
}

TEST_CASE("a model takes inputs and gives outputs by position or by name", "[model]") {
  const Model model{two_by_two()};
  const Floats a{1, 2};
  const Tensor b = Tensor::scalar(10.0F);
  Context context;
  Outputs outputs = model.run(context, {{a, {1, 2}}, b});
  CHECK(floats_of(outputs[0]) == Floats{11, 12});
  model.run(context, {{"b", b}, {"a", {a, {1, 2}}}}, outputs);
  CHECK(floats_of(outputs["product"]) == Floats{10, 20});
  CHECK(model.inputs()[0].shape == Shape{-1, 2});

  CHECK_REFUSED(model.run(context, {b}), "pair: 1 inputs", "\"a\", \"b\"");
  CHECK_REFUSED(model.run(context, {{"c", b}, b}), "no input \"c\"");
  CHECK_REFUSED(model.run(context, {{"b", b}, {"b", b}}), "\"a\" is missing");
  CHECK_REFUSED(model.run(context, {{a, {2, 1}}, b}), "\"a\" has shape [2, 1]", "[-1, 2]");
  CHECK_REFUSED(model.run(context, {{a, {1, 2}}, list_of({1})}), "\"b\" is int64", "float32");
  CHECK_REFUSED(model.run(context, {outputs[0], b}, outputs), "overwrite");
  CHECK_REFUSED(outputs["quotient"], "quotient");
  CHECK_REFUSED(outputs[0].values<bool>(), "float32", "bool");
  CHECK(floats_of(outputs[1]) == Floats{10, 20});
}

TEST_CASE("a user's operator runs among ours, and its plans are kept up to the bound", "[model]") {
  std::atomic<int> plans = 0;
  Graph graph;
  graph.output(
      graph.add("my.CumSum", {graph.add("Transpose", {graph.input("x")})}, {{"start", 0.5}}));
  const Model model{graph, {.operators = {cumulative_sum(plans)}, .max_plans = 3}};
  Context context;
  const Floats x{1, 2, 3, 4};
  const auto first = [&] { return floats_of(model.run(context, {{x, {2, 2}}})[0]); };
  CHECK(first() == Floats{1.5, 4.5, 6.5, 10.5});
  for (std::int64_t size = 0; size < 1000; ++size) {
    REQUIRE(model.run(context, {{Floats(size), {size}}})[0].size() == size);
    if (size < 10) static_cast<void>(first());
  }
  CHECK(plans == 1001);
  CHECK(first() == Floats{1.5, 4.5, 6.5, 10.5});
  CHECK(plans == 1002);
  CHECK_REFUSED(Model{graph}, "1 node is not supported", "(my.CumSum)");
}

TEST_CASE("inputs may decide shapes and branches", "[model]") {
  Graph graph;
  const Value x = graph.input("x");
  const Value rows = graph.input("rows", DataType::int64);
  const Value shaped = graph.add("Reshape", {x, rows});
  graph.output(graph.branch(
      graph.add("Greater", {graph.add("ReduceMax", {x}), graph.constant(Tensor::scalar(0.0F))}),
      [&] { return std::vector{shaped}; }, [&] { return std::vector{graph.add("Neg", {shaped})}; },
      "sign")[0]);
  const Model model{graph};
  Context context;
  CHECK(model.run(context, {{Floats{1, 2}, {2}}, list_of({2, 1})})[0] ==
        Tensor{Floats{1, 2}, {2, 1}});
  CHECK(model.run(context, {{Floats{-1, -3}, {2}}, list_of({2, 1})})[0] ==
        Tensor{Floats{1, 3}, {2, 1}});
  CHECK(model.run(context, {{Floats{1, 2}, {2}}, list_of({1, 2})})[0] ==
        Tensor{Floats{1, 2}, {1, 2}});
  CHECK(model.run(context, {{Floats(65, -1), {65}}, list_of({65})})[0] ==
        Tensor{Floats(65, 1), {65}});
  CHECK_REFUSED(model.analyse({{2}, {1}}), "\"rows\"", "must be given");
}

TEST_CASE("threads share a model while its plans come and go", "[model][threads]") {
  Random random{1};
  Graph graph;
  graph.output(graph.add(
      "Relu", {graph.add("Conv", {graph.input("x"),
                                  graph.constant(random_tensor({4, 3, 3, 3}, random))})}));
  std::vector<std::pair<Tensor, Tensor>> cases;
  for (std::int64_t size = 3; size < 8; ++size) {
    const Tensor x = random_tensor({1, 3, size, 9}, random);
    cases.emplace_back(x, run_once(graph, {x})[0]);
  }
  const Model model{graph, {.max_plans = 2}};
  std::atomic<int> right = 0;
  {
    std::vector<std::thread> threads(4);
    for (std::size_t t = 0; t < 4; ++t) {
      threads[t] = std::thread{[&, t] {
        Context context;
        for (std::size_t i = 0; i < 50; ++i) {
          const auto& [x, y] = cases[(i / 3 + t) % cases.size()];
          right += model.run(context, {x})[0] == y ? 1 : 0;
        }
      }};
    }
    for (std::thread& thread : threads) thread.join();
  }
  CHECK(right == 200);
}

TEST_CASE("an analysis has each node's shapes, costs and sources", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1, 3, 8, 8});
  graph.output(graph.add(
      "Relu",
      {graph.add("Conv", {x, graph.constant({Floats(4 * 27), {4, 3, 3, 3}})}, {}, "a \"conv\"")}));
  const Analysis analysis = Model{graph}.analyse();
  REQUIRE(analysis.nodes.size() == 3);
  CHECK(analysis.nodes[1].outputs[0].shape == Shape{1, 4, 6, 6});
  CHECK(analysis.nodes[1].flops == 2 * 144 * 27);
  CHECK(analysis.nodes[1].bytes == 4 * (192 + 108 + 144));
  CHECK(to_dot(analysis).find("n1 [label=\"a \\\"conv\\\"\\nConv [1, 4, 6, 6]\"];\n  n0 -> n1;") !=
        std::string::npos);
}

TEST_CASE("a graph refuses another's values, and a model two inputs of one name", "[model]") {
  Graph graph = two_by_two();
  CHECK_REFUSED(graph.add("Abs", {Graph{}.input("x")}), "another graph");
  Graph first;
  const Value common = first.input("x");
  Graph second = first;
  second.output(second.add("Exp", {common}));
  CHECK_REFUSED(second.output(first.add("Neg", {common})), "another graph");
  second.output(common, "output_0");
  CHECK_REFUSED(run_once(second, {Tensor::scalar(1.0F)})["output_0"], "2 are named");
  graph.input("a");
  CHECK_REFUSED(Model{graph}, "two inputs", "\"a\"");
}

}  // namespace
}  // namespace sennit::test
