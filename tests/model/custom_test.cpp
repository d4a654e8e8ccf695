// Users' own operators, and programs that choose among the built-in ones.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <sennit/ops/activations.hpp>
#include <sennit/ops/library.hpp>

#include "model/support.hpp"

namespace sennit::test {
namespace {

CustomOperator scalar_operator(decltype(CustomOperator::kernel) kernel) {
  return {.name = "Own",
          .shapes = [](auto, const auto&) { return std::vector{TensorType{}}; },
          .kernel = std::move(kernel)};
}

TEST_CASE("a user's kernel finds zeros in its outputs in every run", "[model]") {
  Graph graph;
  graph.output(graph.add("Own", {graph.input("x")}));
  const CustomOperator adds = scalar_operator([](auto inputs, auto outputs, const auto&) {
    outputs[0].values()[0] += inputs[0].values()[0];
  });
  const Model model{graph, {.operators = {adds}}};
  for (int run = 0; run < 3; ++run) CHECK(first_output(model, {Tensor::scalar(1.0F)}) == Floats{1});
}

TEST_CASE("a user's kernel on constants runs each time, unless it is pure", "[model]") {
  const bool has_input = GENERATE(false, true);
  const bool is_pure = GENERATE(false, true);
  Graph graph;
  const Value count = graph.add("Own", std::vector(has_input, graph.constant(list_of({7}))));
  graph.output(graph.add("Add", {graph.input("x"), graph.add("Neg", {count})}));
  float calls = 0;
  CustomOperator counter =
      scalar_operator([&](auto, auto outputs, const auto&) { outputs[0].values()[0] = ++calls; });
  counter.is_pure = is_pure;
  const Model model{graph, {.operators = {counter}}};
  CHECK(first_output(model, {Tensor::scalar(0.0F)}) == Floats{-1});
  CHECK(first_output(model, {Tensor::scalar(0.0F)}) == Floats{is_pure ? -1.0F : -2.0F});
}

TEST_CASE("a prepared operator sees a count, packs its weights once, and has the team and scratch",
          "[model]") {
  int packings = 0;
  // Reverses each of the first `count` rows of x, and multiplies it by the sum of the weights.
  const CustomOperator own{
      .name = "Own", .prepare = [&](const OperatorSetup& setup) {
        const std::int64_t width = setup.inputs()[0].shape[1];
        const std::int64_t count = setup.values(1).values<std::int64_t>()[0];
        const auto factor = setup.packed(2, "sum", [&](const TensorRef& weights) {
          ++packings;
          return weights.values()[0] + weights.values()[1];
        });
        const auto run = [=](OperatorRun& call) {
          call.for_each_tile(count, [&](std::int64_t row, std::span<std::byte> scratch) {
            auto* copy = reinterpret_cast<float*>(scratch.data());
            std::ranges::reverse_copy(call.inputs()[0].values().subspan(row * width, width), copy);
            for (std::int64_t i = 0; i < width; ++i)
              call.output(0)[row * width + i] += *factor * copy[i];
          });
        };
        return PreparedOperator{{{DataType::float32, {count, width}}}, run, 4 * width};
      }};
  Graph graph;
  graph.output(graph.add("Own", {graph.input("x"), graph.input("count", DataType::int64),
                                 graph.constant({Floats{4, 6}, {2}})}));
  const Model model{graph, {.operators = {own}}};
  Context context{ThreadPool{2}};
  const Floats x{1, 2, 3, 4, 5, 6};
  const auto run = [&](const Shape& shape, std::int64_t count) {
    return floats_of(model.run(context, {Tensor{x, shape}, list_of({count})})[0]);
  };
  CHECK(run({3, 2}, 2) == Floats{20, 10, 40, 30});
  CHECK(run({3, 2}, 3) == Floats{20, 10, 40, 30, 60, 50});
  CHECK(run({2, 3}, 1) == Floats{30, 20, 10});
  CHECK(packings == 1);
}

TEST_CASE("each form of a constant is packed apart, even by one function", "[model]") {
  Floats packed;
  const CustomOperator own{
      .name = "Own", .prepare = [&](const OperatorSetup& setup) {
        for (const std::size_t head : {0, 1, 0})
          packed.push_back(*setup.packed(0, std::to_string(head), [&](const TensorRef& weights) {
            return weights.values()[head];
          }));
        return PreparedOperator{{TensorType{}}, [](OperatorRun& /*call*/) {}};
      }};
  Graph graph;
  graph.output(graph.add("Own", {graph.constant({Floats{4, 6}, {2}})}));
  run_once(graph, {}, {.operators = {own}});
  CHECK(packed == Floats{4, 6, 4});
}

TEST_CASE("a prepared operator's mistakes are errors that name its node", "[model]") {
  Graph graph;
  graph.output(graph.add("Own", {graph.input("x")}, {}, "it"));
  const auto run = [&](const decltype(CustomOperator::prepare)& prepare) {
    return run_once(graph, {Tensor::scalar(1.0F)},
                    {.operators = {{.name = "Own", .prepare = prepare}}});
  };
  CHECK_REFUSED(run({}), "\"Own\"", "prepare");
  CHECK_REFUSED(run([](const OperatorSetup&) { return PreparedOperator{{TensorType{}}}; }),
                "\"it\"", "no function to run");
  CHECK_REFUSED(run([](const OperatorSetup& setup) {
                  return *setup.packed(0, "any",
                                       [](const TensorRef&) { return PreparedOperator{}; });
                }),
                "\"it\"", "not constant");
  CHECK_REFUSED(
      run([](const OperatorSetup&) {
        return PreparedOperator{{TensorType{}}, [](OperatorRun& call) { call.output(1)[0] = 0; }};
      }),
      "\"it\"", "output 1");
}

TEST_CASE("a model with chosen operators runs those, and refuses the rest", "[model]") {
  const auto graph_of = [](const char* op) {
    Graph graph;
    graph.output(graph.add(op, {graph.input("x")}));
    return graph;
  };
  const OperatorSet chosen = choose_operators({&ops::Relu});
  Context context;
  CHECK(floats_of(Model{chosen, graph_of("Relu")}.run(context, {{Floats{-1, 2}, {2}}})[0]) ==
        Floats{0, 2});
  CHECK_REFUSED(Model(chosen, graph_of("Tanh")), "Tanh", "only the operators that it chose");
  CHECK_REFUSED(Model(chosen, graph_of("Relu"), {.precision = Precision::bfloat16}),
                "with_bfloat16");
}

/// A kind of step that has no kernel.
struct Unfinished final : detail::Primitive {
  static constexpr std::string_view kind = "unfinished";
  Unfinished() : Primitive(kind) {}
};

TEST_CASE("a step or a function that has no kernel is an error", "[model]") {
  static constexpr detail::Operator unfinished{
      "Unfinished", [](detail::Site& site) {
        site.give(
            site.emit(Unfinished{}, {site.in(0)}, {DataType::float32, site.shape(site.in(0))}));
      }};
  Graph graph;
  graph.output(graph.add("Unfinished", {graph.input("x")}, {}, "it"));
  const Model model{choose_operators({&unfinished}), graph};
  Context context;
  CHECK_REFUSED(model.run(context, {Tensor::scalar(1.0F)}), "\"it\"", "no kernel", "unfinished");
  const std::int64_t four = 4;
  CHECK_REFUSED(detail::apply({detail::Function::sqrt}, four, four, four), "no kernel");
}

}  // namespace
}  // namespace sennit::test
