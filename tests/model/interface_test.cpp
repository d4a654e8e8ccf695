// Lifetimes, users' operators, and what a model tells of itself.

#include <string>
#include <vector>

#include <sennit/exec/backend.hpp>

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

Floats first_output(const Model& model, const Inputs& inputs) {
  Context context;
  return model.run(context, inputs)[0].values();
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

TEST_CASE("a model counts the plans that it has made and kept", "[model]") {
  Graph graph;
  graph.output(graph.add("Neg", {graph.input("x")}));
  const Model model{graph, {.max_plans = 2}};
  CHECK(model.plan_statistics().planning_seconds == 0);
  for (const std::int64_t size : {1, 1, 2, 1, 3, 2}) first_output(model, {{Floats(size), {size}}});
  const PlanStatistics statistics = model.plan_statistics();
  CHECK(statistics.plans_made == 4);
  CHECK(statistics.plans_kept == 2);
  CHECK(statistics.planning_seconds > 0);
}

/// Turns the first step into another kind, and has no kernel for it.
class Replacer final : public detail::Rewriter {
 public:
  explicit Replacer(detail::Primitive primitive) : primitive_(std::move(primitive)) {}

  void add_operators(std::vector<detail::Operator>& /*operators*/) override {}
  void rewrite(detail::Program& program) override { program.steps[0].primitive = primitive_; }
  std::unique_ptr<detail::StepKernel> make(const detail::KernelSite& /*site*/) override {
    return nullptr;
  }

 private:
  detail::Primitive primitive_;
};

TEST_CASE("a step or a function that has no kernel is an error", "[model]") {
  Graph graph;
  graph.output(graph.add("Neg", {graph.input("x")}, {}, "it"));
  const ModelOptions options;
  const auto planner = make_planner(detail::ThisBuild{}, detail::Access::data(graph), options,
                                    {.rewriter = std::make_shared<Replacer>(detail::CtcLoss{})});
  CHECK_REFUSED(planner->plan(std::vector{TensorType{}}, {}), "\"it\"", "no kernel", "ctc");
  const std::int64_t four = 4;
  CHECK_REFUSED(detail::apply({detail::Function::sqrt}, four, four, four), "no kernel");
}

}  // namespace
}  // namespace sennit::test
