// Sessions, against plain runs whose outputs are passed back by hand.

#include <cstdint>
#include <vector>

#include "model/open_graph.hpp"
#include "model/session_models.hpp"
#include "support/effort.hpp"
#include "support/memory.hpp"

namespace sennit::test {
namespace {

Floats floats_in(const TensorRef& tensor) {
  return {tensor.values().begin(), tensor.values().end()};
}

TEST_CASE("a session feeds a state back, and writes into the caller's buffer", "[model]") {
  Random random{1};
  const Model model{recurrent_step()};
  Context context;
  Session session{model, context, {.feedback = {{"next", "state"}}, .only_reserved = true}};
  session.reserve({{"x", {1, 4}}});
  for (int round = 0; round < 2; ++round, session.reset()) {
    Tensor state{DataType::float32, Shape{1, 4}};
    for (int step = 0; step < 5; ++step) {
      const Tensor x = random_tensor({1, 4}, random);
      const Outputs expected = model.run(context, {x, state});
      Floats y(6, -7);
      session.run({x}, {{"y", y}});
      state = expected["next"];
      CHECK(Floats(y.begin(), y.begin() + 4) == floats_of(expected["y"]));
      CHECK(Floats(y.begin() + 4, y.end()) == Floats{-7, -7});
      CHECK(session.output("y").values().data() == y.data());
      CHECK(session.state("state") == state);
    }
  }
}

TEST_CASE("a growing cache gives what passing it back by hand gives", "[model]") {
  const bool is_reserved = GENERATE(false, true);
  Random random{1};
  const Model model{cached_attention()};
  Context context{ThreadPool{2}};
  Session session{model, context, {.feedback = {growing_cache}, .only_reserved = is_reserved}};
  if (is_reserved)
    session.reserve({{"x", {1, 2, 1, 8}, {1, 2, 3, 8}}, {"past", {1, 2, 0, 8}, {1, 2, 99, 8}}});
  Tensor past{DataType::float32, Shape{1, 2, 0, 8}};
  for (int step = 0; step < 30; ++step) {
    const Tensor x = random_tensor({1, 2, random.between(1, 3), 8}, random);
    const Outputs expected = run_once(cached_attention(), {x, past});
    session.run({x});
    past = expected["present"];
    CAPTURE(is_reserved, step);
    REQUIRE_THAT(floats_in(session.output("y")), is_close_to(expected["y"]));
    REQUIRE(session.state("past").shape() == past.shape());
    REQUIRE_THAT(floats_of(session.state("past")), is_close_to(past));
    if (step % 10 == 9) session.set_state("past", past = random_tensor({1, 2, 4, 8}, random));
  }
}

#ifdef SENNIT_TEST_MEASURES_MEMORY
TEST_CASE("a session holds a growing cache once, and no copy of it", "[model]") {
  constexpr std::int64_t length = 1 << 19;
  const Tensor past{DataType::float32, Shape{1, 2, length, 8}};
  const Tensor x{DataType::float32, Shape{1, 2, 1, 8}};
  Context context;
  Session session{Model{cached_attention()}, context, {.feedback = {growing_cache}}};
  const std::int64_t peak = peak_growth([&] {
    session.reserve({{"x", x.shape()}, {"past", past.shape(), {1, 2, length + 2, 8}}});
    session.set_state("past", past);
    for (int token = 0; token < 3; ++token) session.run({x});
  });
  CHECK(peak < std::ssize(past.bytes()) * 7 / 4);  // the scores take the rest
}
#endif

TEST_CASE("a state that is declared to grow may also slide, or grow at its front", "[model]") {
  const bool slides = GENERATE(false, true);
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{2, 1});
  const Value past = graph.input("past", DataType::float32, Shape{2, -1});
  Value next = graph.add("Concat", {slides ? past : x, slides ? x : past}, {{"axis", 1}});
  const auto list = [&](std::int64_t value) { return graph.constant(list_of({value})); };
  if (slides) next = graph.add("Slice", {next, list(-3), list(100), list(1)});
  graph.output(next, "next");
  Context context;
  Session session{Model{graph}, context, {.feedback = {{"next", "past", 1}}}};
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) session.run({{Floats{value, -value}, {2, 1}}});
  CHECK(floats_of(session.state("past")) ==
        (slides ? Floats{2, 3, 4, -2, -3, -4} : Floats{4, 3, 2, 1, -4, -3, -2, -1}));
}

TEST_CASE("a run that throws leaves the state as it was", "[model]") {
  Graph graph;
  const Value index = graph.input("index", DataType::int64, Shape{1});
  const Value next = graph.add("Add", {graph.input("sum", DataType::float32, Shape{1}),
                                       graph.constant(Tensor::scalar(1.0F))});
  graph.output(next, "next");
  graph.output(graph.add("Gather", {next, index}), "y");
  Context context;
  Session session{
      Model{graph},
      context,
      {.feedback = {{.output = "next", .input = "sum", .initial = Tensor{Floats{10}, {1}}}}}};
  session.run({list_of({0})});
  CHECK_REFUSED(session.run({list_of({5})}), "Gather", "5");
  CHECK_REFUSED(session.output("y"), "no output yet");
  session.run({list_of({0})});
  CHECK(floats_in(session.output("y")) == Floats{12});
}

TEST_CASE("a session names what is wrong with its use", "[model]") {
  const Model model{recurrent_step()};
  Context context;
  CHECK_REFUSED(Session(model, context, {.feedback = {{"nest", "state"}}}), "no output \"nest\"");
  CHECK_REFUSED(Session(model, context, {.feedback = {{"next", "stat"}}}), "\"stat\"");
  CHECK_REFUSED(Session(model, context, {.feedback = {{"next", "state"}, {"y", "state"}}}),
                "another feedback");
  CHECK_REFUSED(Session(model, context, {.feedback = {{"next", "state", 2}}}), "growing axis is 2");

  Session session{model, context, {.only_reserved = true}};
  CHECK_REFUSED(session.reserve(), "\"x\" is open");
  CHECK_REFUSED(session.reserve({{"x", {3, 4}, {2, 4}}}), "[3, 4]", "[2, 4]");
  CHECK_CODE(session.reserve({{"x", {1, 4}, {1 << 20, 4}}}), limit_exceeded);
  session.reserve({{"x", {2, 4}, {6, 4}, {2, 1}}});
  Floats x(16);
  Floats small(15);
  Floats y(16);
  const TensorRef four{x, {4, 4}};
  const TensorRef three{std::span{x}.first(12), {3, 4}};
  CHECK_REFUSED(session.run({three, three}), "not reserved", "[3, 4]");
  CHECK_REFUSED(session.run({four, four}, {{"y", small}}), "holds 15 values", "[4, 4]");
  CHECK_REFUSED(session.run({four, four}, {{"y", x}}), "an input lies where");
  CHECK_REFUSED(session.run({four, four}, {{"y", y}, {"next", y}}), "overlap");
  session.run({four, four});
  CHECK(floats_in(session.output("y")) == Floats(16));
}

TEST_CASE("a reserved session plans no more, and matches fresh plans on random graphs", "[model]") {
  Context context;
  std::int64_t reserved = 0;
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{seed};
    const OpenGraph made{random};
    const Model model{made.graph};
    Session session{model, context, {.only_reserved = true}};
    try {
      session.reserve({{"x", {1, made.channels, 4, 5}, {2, made.channels, 8, 7}}});
    } catch (const Error&) {
      continue;  // some of these shapes are too small for the graph
    }
    ++reserved;
    const std::int64_t plans = model.plan_statistics().plans_made;
    for (int run = 0; run < 8; ++run) {
      const Tensor x = random_tensor(
          {random.between(1, 2), made.channels, random.between(4, 8), random.between(5, 7)},
          random);
      CAPTURE(seed, x.shape());
      session.run({x});
      const TensorRef output = session.output(model.outputs()[0].name);
      const Tensor expected = run_once(made.graph, {x})[0];
      REQUIRE(std::ranges::equal(output.shape(), expected.shape()));
      if (expected.size() > 0) REQUIRE_THAT(floats_in(output), is_close_to(expected));
    }
    REQUIRE(model.plan_statistics().plans_made == plans);
  }
  CHECK(reserved >= cases(60) / 2);
}

}  // namespace
}  // namespace sennit::test
