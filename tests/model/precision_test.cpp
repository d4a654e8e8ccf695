// Models in bf16: which layers round, and that they round as stated.

#include <cstdint>
#include <string>
#include <vector>

#include "model/support.hpp"
#include "support/conv_problem.hpp"
#include "support/skip.hpp"
#include "support/teams.hpp"

namespace sennit::test::precisions {
namespace {

Tensor rounded(Tensor tensor) {
  for (float& value : tensor.values()) value = bf16{value};
  return tensor;
}

Value rounded(Graph& graph, Value x) {
  return graph.add("Cast", {graph.add("Cast", {x}, {{"to", 16}})}, {{"to", 1}});
}

/// Returns the nodes of the steps that multiply in bf16, as in "a c ".
std::string nodes_in_bf16(const Graph& graph, const Tensor& input,
                          std::vector<std::string> spared = {}) {
  Context context;
  std::string names;
  for (const StepProfile& step :
       Model{graph, {.precision = Precision::bfloat16, .float32_nodes = std::move(spared)}}
           .profile(context, {input})
           .steps) {
    if (step.precision == Precision::bfloat16) names += step.node + ' ';
  }
  return names;
}

TEST_CASE("the first and the last layers, and the nodes that are named, stay in float32",
          "[model][needs-bf16]") {
  SKIP_UNLESS(has_bf16(), "AVX-512 BF16");
  Random random{1};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const auto dense = [&](const char* name, Value x) {
    return graph.add("MatMul", {x, constant({32, 32})}, {}, name);
  };
  const Value first = dense("first", graph.add("Tanh", {graph.input("x")}));
  const Value sum = graph.add(
      "Sum", {dense("query", first), dense("key", first), dense("value", first)}, {}, "sum");
  const Value frames =
      graph.add("RNN", {sum, constant({1, 32, 32}), constant({1, 32, 32})}, {}, "rnn");
  graph.output(graph.add("Softmax", {dense("last", dense("inner", frames))}));
  const Tensor x = random_tensor({5, 2, 32}, random);
  CHECK(nodes_in_bf16(graph, x).ends_with("rnn inner "));
  CHECK(nodes_in_bf16(graph, x).starts_with("query "));
  CHECK(nodes_in_bf16(graph, x, {"query", "value", "rnn"}) == "key inner ");
  CHECK(nodes_in_bf16(graph, x, {"sum"}) == "rnn inner ");
  const ModelOptions all_spared{.precision = Precision::bfloat16,
                                .float32_nodes = {"query", "key", "value", "rnn", "inner"}};
  CHECK(same_bits(floats_of(run_once(graph, {x}, all_spared)[0]),
                  floats_of(run_once(graph, {x})[0])));
  CHECK_REFUSED((Model{graph, {.float32_nodes = {"nowhere"}}}), "float32_nodes", "nowhere");
}

TEST_CASE("layers pass each other tensors of bf16, and give floats to other readers",
          "[model][needs-bf16]") {
  SKIP_UNLESS(has_bf16(), "AVX-512 BF16");
  Context team{AbsentTeam{}};
  for (std::int64_t seed = 0; seed < cases(100); ++seed) {
    Random random{seed};
    Conv2dShape s = random_shape(random);
    while (s.channels < 8 || (s.groups > 1 && (s.groups != s.filters || s.groups != s.channels)))
      s = random_shape(random);
    if (s.groups > 1 && seed % 2 == 0)
      s.channels = s.filters = s.groups = detail::round_up(s.groups, 16);
    INFO("seed " << seed << ": " << describe(s));
    const auto* activation = random.pick<const char*>({"Identity", "Relu", "HardSwish"});
    const bool shows_inner = random.one_in(3);
    // The reference is the network in float32, with a rounding wherever the tensors are bf16.
    const auto network = [&](bool is_reference) {
      Random values{seed};
      Graph graph;
      const auto narrow = [&](Value x) { return is_reference ? rounded(graph, x) : x; };
      const auto weights = [&](const Shape& shape) {
        Tensor tensor = random_tensor(shape, values);
        for (float& value : tensor.values()) value /= 4;
        return graph.constant(rounded(tensor));
      };
      const auto pointwise = [&](Value x, std::int64_t from, std::int64_t to) {
        return graph.add("Conv", {x, weights({to, from, 1, 1})});
      };
      const Value first = pointwise(graph.input("x"), 2, 8);
      const Value x = narrow(pointwise(narrow(first), 8, s.channels));
      const Value sums = graph.add(
          "Conv",
          {x, weights({s.filters, s.channels / s.groups, s.kernel.height, s.kernel.width}),
           weights({s.filters})},
          {{"strides", Shape{s.stride.height, s.stride.width}},
           {"dilations", Shape{s.dilation.height, s.dilation.width}},
           {"pads", Shape{s.padding.top, s.padding.left, s.padding.bottom, s.padding.right}},
           {"group", s.groups}});
      const Value y = graph.add(activation, {sums});
      const std::int64_t width = std::max<std::int64_t>(s.filters, 8);
      Value z = y;
      if (width == s.filters)
        z = graph.add("Add", {pointwise(narrow(y), width, width), shows_inner ? y : narrow(y)});
      graph.output(pointwise(z, s.filters, 3));
      if (shows_inner) graph.output(y);
      return graph;
    };
    const Tensor x = random_tensor({s.batch, 2, s.height, s.width}, random);
    const Outputs expected = run_once(network(true), {x}, {.conv_algorithm = ConvAlgorithm::mec});
    const Model model{network(false),
                      {.precision = Precision::bfloat16, .conv_algorithm = ConvAlgorithm::mec}};
    Context context;
    const Outputs ours = model.run(context, {x});
    // A sum near a tie may round the other way, which is rare but is 2^-8 of it.
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const Floats values = floats_of(expected[i]);
      CHECK_THAT(floats_of(ours[i]), IsCloseTo({values.begin(), values.end()}, 3e-4));
    }
    CHECK(same_bits(floats_of(model.run(team, {x})[0]), floats_of(ours[0])));
  }
}

}  // namespace
}  // namespace sennit::test::precisions
