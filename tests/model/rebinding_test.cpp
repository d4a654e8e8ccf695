// A plan that is bound to new shapes must give what a plan made for just those shapes gives.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/open_graph.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

/// Returns a shape that is often an earlier one with one extent changed, and sometimes empty.
Shape next_shape(Shape shape, Random& random) {
  for (const std::size_t axis : {0, 2, 3}) {
    if (random.one_in(2)) shape[axis] = random.between(axis == 0 ? 1 : 2, axis == 0 ? 3 : 9);
    if (shape[axis] == 0 || random.one_in(25)) shape[axis] = random.between(0, 2);
  }
  return shape;
}

std::optional<Outputs> outputs_unless_refused(const Model& model, Context& context,
                                              const Tensor& x) {
  try {
    return model.run(context, {x});
  } catch (const Error&) {
    return std::nullopt;
  }
}

struct RebindingCounts {
  std::int64_t runs = 0;
  std::int64_t empty_runs = 0;
  std::int64_t inexact_outputs = 0;
  std::int64_t plans = 0;
};

std::vector<std::string> kernels_of(const Model& model, const Tensor& x) {
  Context context;
  std::vector<std::string> kernels;
  const Profile profile = model.profile(context, {x});
  kernels.reserve(profile.steps.size());
  for (const StepProfile& step : profile.steps) kernels.push_back(step.kernel);
  return kernels;
}

/// Runs random graphs on random sequences of shapes. If `is_exact`, the bits may differ only where
/// the two plans have other steps, or a reduction, which sums rows and columns by different
/// kernels.
RebindingCounts compare_with_fresh_plans(ModelOptions options, std::int64_t first_seed,
                                         bool is_exact) {
  Context alone;
  Context pair{ThreadPool{2}};
  const std::vector<Isa> isas = tested_isas();
  RebindingCounts counts;
  for (std::int64_t seed = first_seed; seed < first_seed + cases(300); ++seed) {
    Random random{seed};
    const OpenGraph made{random};
    options.isa = isas[seed % isas.size()];
    options.passes.reuse_plans = true;
    const Model rebound{made.graph, options};
    options.passes.reuse_plans = false;
    Shape shape{2, made.channels, 5, 6};
    for (int run = 0; run < 20; ++run) {
      shape = next_shape(shape, random);
      CAPTURE(seed, run, shape);
      const Tensor x = random_tensor(shape, random);
      const Model fresh{made.graph, options};
      const auto expected = outputs_unless_refused(fresh, alone, x);
      const auto outputs = outputs_unless_refused(rebound, run % 2 == 0 ? alone : pair, x);
      REQUIRE(outputs.has_value() == expected.has_value());
      if (!outputs || !expected) continue;
      for (std::size_t i = 0; i < expected->size(); ++i) {
        REQUIRE((*outputs)[i].shape() == (*expected)[i].shape());
        if (std::ranges::equal((*outputs)[i].bytes(), (*expected)[i].bytes())) continue;
        ++counts.inexact_outputs;
        REQUIRE_THAT(floats_of((*outputs)[i]), is_close_to((*expected)[i]));
        if (!is_exact) continue;
        const std::vector<std::string> kernels = kernels_of(fresh, x);
        if (std::ranges::count(kernels, "reduce") == 0) REQUIRE(kernels_of(rebound, x) != kernels);
      }
      ++counts.runs;
      counts.empty_runs += x.size() == 0;
    }
    counts.plans += rebound.plan_statistics().plans_made;
  }
  return counts;
}

TEST_CASE("with the same algorithms, a rebound plan gives a fresh plan's very bits", "[model]") {
  const RebindingCounts counts = compare_with_fresh_plans(
      {.passes = {.fuse = false}, .conv_algorithm = ConvAlgorithm::mec}, 0, true);
  CHECK(counts.inexact_outputs <= counts.runs / 200);
  CHECK(counts.empty_runs > 0);
  CHECK(counts.plans < counts.runs * 3 / 4);
}

TEST_CASE("with any fusions and algorithms, a rebound plan differs from a fresh one by rounding",
          "[model]") {
  const RebindingCounts counts = compare_with_fresh_plans({}, 100'000, false);
  CHECK(counts.plans < counts.runs * 3 / 4);
}

TEST_CASE("a shape that comes again gives the same bits, whatever came between", "[model]") {
  Context context;
  for (std::int64_t seed = 0; seed < cases(100); ++seed) {
    Random random{seed};
    const OpenGraph made{random};
    const Model model{made.graph, {.max_plans = 100}};
    std::vector<std::pair<Tensor, Outputs>> earlier;
    Shape shape{2, made.channels, 5, 6};
    for (int run = 0; run < 10; ++run) {
      shape = next_shape(shape, random);
      const Tensor x = random_tensor(shape, random);
      if (const auto outputs = outputs_unless_refused(model, context, x))
        earlier.emplace_back(x, *outputs);
    }
    for (const auto& [x, outputs] : earlier) {
      CAPTURE(seed, x.shape());
      REQUIRE(std::ranges::equal(model.run(context, {x})[0].bytes(), outputs[0].bytes()));
    }
  }
}

TEST_CASE("one plan serves a transformer block at every length after the first", "[model]") {
  Random random{1};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const Value x = graph.input("x", DataType::float32, Shape{1, -1, 8});
  const auto heads = [&](const Shape& order) {
    const Value y = graph.add("Reshape", {graph.add("MatMul", {x, constant({8, 8})}),
                                          graph.constant(list_of({0, -1, 2, 4}))});
    return graph.add("Transpose", {y}, {{"perm", order}});
  };
  const Value scores =
      graph.add("Softmax", {graph.add("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})})});
  const Value mixed = graph.add("Transpose", {graph.add("MatMul", {scores, heads({0, 2, 1, 3})})},
                                {{"perm", {0, 2, 1, 3}}});
  const Value sum = graph.add("Add", {x, graph.add("Reshape", {mixed, graph.add("Shape", {x})})});
  graph.output(graph.add("LayerNormalization", {sum, constant({8}), constant({8})}));
  const Model model{graph};
  Context context;
  for (std::int64_t length = 20; length <= 60; ++length) {
    const Tensor input = random_tensor({1, length, 8}, random);
    REQUIRE_THAT(floats_of(model.run(context, {input})[0]),
                 is_close_to(run_once(graph, {input})[0]));
  }
  CHECK(model.plan_statistics().plans_made == 2);
}

TEST_CASE("one plan pads every length up to a multiple", "[model]") {
  Graph graph;
  const Value x = graph.input("x");
  const Value rest =
      graph.add("Mod", {graph.add("Neg", {graph.add("Shape", {x})}), graph.constant(list_of({4}))});
  graph.output(graph.add(
      "Pad", {x, graph.add("Concat", {graph.constant(list_of({0})), rest}, {{"axis", 0}})}));
  const Model model{graph};
  Context context;
  for (std::int64_t length = 9; length < 30; ++length) {
    Floats expected(length, 1);
    const Outputs outputs = model.run(context, {{expected, {length}}});
    expected.resize((length + 3) / 4 * 4);
    REQUIRE(floats_of(outputs[0]) == expected);
  }
  CHECK(model.plan_statistics().plans_made == 2);
}

TEST_CASE("a rebound plan still refuses shapes that do not agree", "[model]") {
  Graph graph;
  graph.output(graph.add("Add", {graph.input("a"), graph.input("b")}, {}, "sum"));
  const Model model{graph};
  Context context;
  const auto run = [&](std::int64_t a, std::int64_t b) {
    return floats_of(model.run(context, {{Floats(a, 1), {a}}, {Floats(b, 2), {b}}})[0]);
  };
  for (const std::int64_t size : {2, 3, 4}) CHECK(run(size, size) == Floats(size, 3));
  CHECK_REFUSED(run(4, 5), "\"sum\"", "[4]", "[5]");
  CHECK(run(1, 5) == Floats(5, 3));
  CHECK(run(5, 5) == Floats(5, 3));
}

}  // namespace
}  // namespace sennit::test
