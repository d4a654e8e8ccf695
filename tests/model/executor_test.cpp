#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <deque>
#include <stdexcept>
#include <thread>
#include <vector>

#include "model/random_dag.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

void dawdle() {
  static std::atomic<std::uint32_t> state{1};
  const std::uint32_t draw = state.fetch_add(0x9e3779b9U, std::memory_order_relaxed) >> 24U;
  if (draw < 128) std::this_thread::sleep_for(std::chrono::microseconds{draw});
}

/// "Pass" gives its input, after calling `effect`.
ModelOptions with_pass(std::function<void()> effect = dawdle) {
  return {.operators = {{.name = "Pass",
                         .shapes = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
                         .kernel =
                             [effect = std::move(effect)](std::span<const TensorRef> inputs,
                                                          std::span<Tensor> outputs, const auto&) {
                               effect();
                               std::ranges::copy(inputs[0].values(), outputs[0].values().begin());
                             }}}};
}

/// Its workers come late, and some not at all.
struct LateTeam {
  ThreadPool pool;

  [[nodiscard]] int size() const { return pool.size(); }
  void run(Task task) {
    const auto late = [&](int worker) noexcept {
      dawdle();
      if (worker != 2) task(worker);
    };
    pool.run(Task{late});
  }
};

/// Takes any step that is ready, mostly the last: as far from the plan's order as it may go.
struct Contrary {
  std::int64_t seed;

  void run(Context& context, const Steps& steps) const {
    Random random{seed};
    std::vector<std::size_t> ready;
    std::vector<std::size_t> waiting(steps.size());
    for (std::size_t step = 0; step < steps.size(); ++step) {
      waiting[step] = steps.dependencies(step).size();
      if (waiting[step] == 0) ready.push_back(step);
    }
    while (!ready.empty()) {
      if (random.one_in(2))
        std::swap(ready.back(), ready[random.between(0, std::ssize(ready) - 1)]);
      const std::size_t step = ready.back();
      ready.pop_back();
      steps.run(context, step);
      for (const std::size_t later : steps.dependents(step)) {
        if (--waiting[later] == 0) ready.push_back(later);
      }
    }
  }
};

struct FalselySerial : Contrary {
  static constexpr bool is_serial = true;
};

template <class E>
bool gives(const Outputs& expected, const RandomDag& dag, Context& context, E executor = {}) {
  const BasicModel<E> model{dag.graph, context.workers() > 1 ? with_pass() : with_pass([] {}),
                            executor};
  return std::ranges::equal(model.run(context, dag.inputs()), expected) &&
         std::ranges::equal(model.run(context, dag.inputs()), expected);
}

Outputs sequential_outputs(const RandomDag& dag, const Inputs& inputs) {
  ModelOptions options = with_pass([] {});
  options.passes.reuse_memory = false;
  Context context;
  return BasicModel<Sequential>{dag.graph, options}.run(context, inputs);
}

TEST_CASE("the memory plan is safe in every order that the dependencies allow",
          "[model][executors]") {
  Context context;
  for (std::int64_t seed = 0; seed < cases(200); ++seed) {
    CAPTURE(seed);
    const RandomDag dag{seed, 14, "Pass"};
    const Outputs expected = sequential_outputs(dag, dag.inputs());
    REQUIRE(gives(expected, dag, context, Contrary{seed}));
    REQUIRE(gives(expected, dag, context, FalselySerial{{seed}}));
  }
}

TEST_CASE("every executor gives Sequential's bits, on 1 to 8 workers with random delays",
          "[model][executors][threads]") {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(48), 24); ++seed) {
    const int workers = static_cast<int>(seed % 8) + 1;
    CAPTURE(seed, workers);
    Context context =
        seed / 8 % 2 == 0 ? Context{ThreadPool{workers}} : Context{LateTeam{ThreadPool{workers}}};
    const RandomDag dag{seed, seed % 5 == 0 ? 4 : 36, "Pass"};
    const Outputs expected = sequential_outputs(dag, dag.inputs());
    REQUIRE(gives<Sequential>(expected, dag, context));
    REQUIRE(gives<Greedy>(expected, dag, context));
    REQUIRE(gives<BranchParallel>(expected, dag, context));

    // Every third input is another, so that one out of order would show.
    std::array inputs{dag.tensors, dag.tensors};
    inputs[1][0].values()[0] += 100;
    const std::array both{
        expected,
        sequential_outputs(dag, std::vector<TensorRef>(inputs[1].begin(), inputs[1].end()))};
    ModelOptions options = with_pass();
    if (seed % 2 == 0) options.stages = stages_by_branch(Model{dag.graph, options}.analyse());
    std::ranges::reverse(options.stages);
    const int capacity = static_cast<int>(seed % 5);
    std::atomic<int> given = 0;
    int taken = 0;
    int right = 0;
    BasicModel<Pipelined>{dag.graph, options, {capacity}}.stream(
        context,
        [&](std::vector<Tensor>& next) {
          if (given == 7) return false;
          next = inputs[given++ % 3 / 2];
          return true;
        },
        [&](const Outputs& outputs) {
          const bool is_bounded = given - taken <= (capacity > 0 ? capacity : 2 * workers);
          right += is_bounded && std::ranges::equal(outputs, both[taken % 3 / 2]) ? 1 : 0;
          ++taken;
        });
    REQUIRE(right == 7);
  }
}

Graph passes(int branches, int length) {
  Graph graph{"net"};
  const Value x = graph.input("x");
  std::vector<Value> ends(branches, x);
  for (Value& end : ends) {
    for (int i = 0; i < length; ++i) end = graph.add("Pass", {end});
  }
  graph.output(graph.add("Sum", ends));
  return graph;
}

TEST_CASE("branches and stages really run at once, in the caller's rounding mode",
          "[model][executors][threads]") {
  std::atomic<int> inside = 0;
  std::atomic<bool> met = false;
  std::atomic<bool> rounds_up = true;
  const ModelOptions options = with_pass([&] {
    if (++inside == 2) met = true;
    const volatile float tiny = 1e-20F;
    if (1 + tiny == 1) rounds_up = false;
    detail::poll_for(std::chrono::milliseconds{300}, [&] { return met.load(); });
    --inside;
  });
  const Tensor x{Floats{1, 2}, {2}};
  Context context{ThreadPool{2}};
  std::fesetround(FE_UPWARD);
  const Profile profile = Model{passes(2, 20), options}.profile(context, {x});
  const bool branches_met = met.exchange(false);
  int left = 20;
  BasicModel<Pipelined>{passes(1, 4), options}.stream(
      context,
      [&](std::vector<Tensor>& inputs) {
        inputs = {x};
        return left-- > 0;
      },
      [](const Outputs&) {});
  std::fesetround(FE_TONEAREST);
  CHECK(branches_met);
  CHECK(met);
#ifndef __wasm__  // which always rounds to nearest
  CHECK(rounds_up);
#endif
  CHECK(std::ranges::max(profile.activities, {}, &Activity::worker).worker == 1);
  const detail::Json trace = detail::JsonParser{"the trace", to_trace(profile)}.parse();
  CHECK(trace.items.at(0).items.size() == 41);
}

TEST_CASE("an exception in a branch or a stage stops the rest, and leaves the model usable",
          "[model][executors][threads]") {
  const int workers = GENERATE(1, 2, 7);
  Context context{ThreadPool{workers}};
  std::atomic<int> calls = 0;
  const ModelOptions options = with_pass([&] {
    if (++calls == 5) throw std::out_of_range{"five"};
    std::this_thread::sleep_for(std::chrono::microseconds{calls < 1000 ? 300 : 0});
  });
  const Tensor x{Floats{1, 2}, {2}};
  const auto check = [&](const auto& model) {
    int left = 0;
    Floats last;
    const auto stream = [&] {
      left = 3;
      model.stream(
          context,
          [&](std::vector<Tensor>& inputs) {
            inputs = {x};
            return left-- > 0;
          },
          [&](const Outputs& outputs) { last = floats_of(outputs[0]); });
    };
    calls = 0;
    CHECK_THROWS_AS(stream(), std::out_of_range);
    CHECK(calls < 600);
    CHECK(last.empty());
    calls = 1000;
    stream();
    CHECK(last == Floats{3, 6});
  };
  check(Model{passes(3, 300), options});
  check(BasicModel<Greedy>{passes(3, 300), options});
  const BasicModel<Pipelined> pipelined{passes(3, 300), options};
  check(pipelined);
  const auto endless = [&](std::vector<Tensor>& inputs) {
    inputs = {x};
    return true;
  };
  CHECK_THROWS_AS(
      pipelined.stream(context, endless, [](const Outputs&) { throw std::out_of_range{"full"}; }),
      std::out_of_range);
  CHECK_REFUSED(pipelined.stream(
                    context, [](auto&) { return true; }, [](const Outputs&) {}),
                "net: 0 inputs");
}

TEST_CASE("a user's executor may not skip a step, repeat one or take one early",
          "[model][executors]") {
  struct Listed {
    std::vector<std::size_t> order;
    void run(Context& context, const Steps& steps) const {
      for (const std::size_t step : order) steps.run(context, step);
    }
  };
  Context context;
  const auto run = [&](std::vector<std::size_t> order) {
    return BasicModel<Listed>{passes(2, 1), with_pass(), {std::move(order)}}
        .run(context, {Tensor::scalar(2.0F)})[0]
        .values();
  };
  CHECK(run({1, 0, 2}) == Floats{4});
  CHECK_REFUSED(run({1, 0}), "left some steps out");
  CHECK_REFUSED(run({1, 1}), "step 1 twice");
  CHECK_REFUSED(run({1, 2}), "step 2 before step 0");
  CHECK_REFUSED(run({3}), "step 3", "there are 3");
}

TEST_CASE("a join of hundreds of branches, and a graph past the planner's search, are safe too",
          "[model][executors]") {
  const int length = GENERATE(1, 25);
  Graph graph;
  const Value x = graph.input("x");
  std::vector<Value> ends;
  Floats expected;
  for (int i = 0; i < 200; ++i) {
    Value end = graph.add("Mul", {x, graph.constant(Tensor::scalar(static_cast<float>(i)))});
    for (int j = 0; j < length; ++j) end = graph.add("Pass", {end});
    ends.push_back(end);
    expected.push_back(static_cast<float>(-2 * i));
  }
  graph.output(graph.add("Neg", {graph.add("Concat", ends, {{"axis", 0}})}));
  Context context;
  CHECK(BasicModel<Contrary>{graph, with_pass([] {}), {1}}
            .run(context, {{Floats{2}, {1}}})[0]
            .values() == expected);
}

}  // namespace
}  // namespace sennit::test
