// Lifetimes, and what a model tells of itself.

#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {
namespace {

/// The sum of the inputs "in0", "in1", and so on.
Model sum_of_inputs(int count) {
  Graph graph;
  std::vector<Value> inputs(count);
  for (int i = 0; i < count; ++i) inputs[i] = graph.input("in" + std::to_string(i));
  graph.output(graph.add("Sum", inputs));
  return Model{graph};
}

TEST_CASE("inputs in a variable outlive their list, and so do their copies", "[model]") {
  const Floats x{1, 2, 3};
  const Tensor one = Tensor::scalar(1.0F);
  const auto few = [&] { return Inputs{{x, {3}}, one}; };
  const auto many = [&] { return Inputs{std::vector<TensorRef>(20, one)}; };
  std::vector<Inputs> copies{few(), many()};
  copies.reserve(100);
  CHECK(first_output(sum_of_inputs(2), copies[0]) == Floats{2, 3, 4});
  CHECK(first_output(sum_of_inputs(20), copies[1]) == Floats{20});

  std::vector<TensorRef> refs{one};
  const Inputs following{refs};
  refs[0] = {x, {3}};
  CHECK(first_output(sum_of_inputs(1), following) == x);
}

TEST_CASE("a reference to a temporary tensor, vector or name keeps it alive", "[model]") {
  std::vector<TensorRef> refs;
  refs.emplace_back("in" + std::to_string(2), Tensor::scalar(1.0F));
  refs.emplace_back("in" + std::to_string(1), Array<float>{{10}, {1}});
  refs.emplace_back("in" + std::to_string(0), TensorRef{Floats{100, 200}, {2}});
  CHECK(first_output(sum_of_inputs(3), refs) == Floats{111, 211});
}

TEST_CASE("a reference to a constant temporary copies it", "[model]") {
  const Tensor tensor = Tensor::scalar(8.0F);
  const std::string name(40, 'n');
  const TensorRef ref{static_cast<const std::string&&>(name), static_cast<const Tensor&&>(tensor)};
  CHECK((ref.name() == name && ref.name().data() != name.data()));
  CHECK((ref.values()[0] == 8 && ref.bytes().data() != tensor.bytes().data()));
}

TEST_CASE("a vector of tensors is a list of inputs", "[model]") {
  const std::vector tensors(12, Tensor::scalar(1.0F));
  CHECK(first_output(sum_of_inputs(12), tensors) == Floats{12});
  const Inputs temporaries{std::vector(2, Tensor::scalar(3.0F))};
  CHECK(first_output(sum_of_inputs(2), temporaries) == Floats{6});
  Context context;
  const Inputs results{sum_of_inputs(12).run(context, tensors)};
  CHECK(first_output(sum_of_inputs(1), results) == Floats{12});
}

TEST_CASE("a model counts the plans that it has made and kept", "[model]") {
  Graph graph;
  graph.output(graph.add("Neg", {graph.input("x")}));
  const Model model{graph, {.max_plans = 2, .passes = {.reuse_plans = false}}};
  CHECK(model.plan_statistics().planning_seconds == 0);
  for (const std::int64_t size : {1, 1, 2, 1, 3, 2}) first_output(model, {{Floats(size), {size}}});
  const PlanStatistics statistics = model.plan_statistics();
  CHECK(statistics.plans_made == 4);
  CHECK(statistics.plans_kept == 2);
  CHECK(statistics.planning_seconds > 0);
}

TEST_CASE("a profile tells the time spent planning, and each step's precision", "[model]") {
  Random random{1};
  Graph graph;
  graph.output(
      graph.add("MatMul", {graph.input("x"), graph.constant(random_tensor({64, 64}, random))}));
  const Tensor x = random_tensor({8, 64}, random);
  Context context;
  for (const Precision asked : {Precision::float32, Precision::bfloat16}) {
    const Model model{graph, {.precision = asked}};
    const Profile profile = model.profile(context, {x});
    CHECK(profile.planning_seconds >= model.plan_statistics().planning_seconds);
    const bool rounds = model.run(context, {x})[0] != run_once(graph, {x})[0];
    CHECK(profile.steps.back().precision == (rounds ? Precision::bfloat16 : Precision::float32));
  }
}

TEST_CASE("a refusal counts the nodes of each operator", "[model]") {
  Graph graph;
  Value x = graph.input("x");
  for (int i = 0; i < 141; ++i) x = graph.add("Unknown", {x}, {}, "n" + std::to_string(i));
  graph.output(graph.add("Relu", {x}, {{"slope", 2}}, "last"));
  CHECK_REFUSED(
      Model{graph},
      R"(142 nodes are not supported: 141 like "n0" (Unknown), "last" (Relu with slope = 2).)");
  CHECK_CODE(Model{graph}, unsupported);
}

}  // namespace
}  // namespace sennit::test
