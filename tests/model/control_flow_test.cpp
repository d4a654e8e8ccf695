#include <atomic>
#include <cstdint>
#include <vector>

#include <sennit/train.hpp>

#include "model/typed_values.hpp"
#include "support/files.hpp"

namespace sennit::test {
namespace {

using Values = std::vector<Value>;

Tensor whole_number(std::int64_t value) { return Tensor::scalar(value); }

/// Adds `step` to `x` for at most `trips` trips, or until the sum of `x` reaches 100. Gives the
/// last `x`, and the stack of each trip's `x` times the trip's number.
Graph counting_loop() {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1});
  const Value trips = graph.input("trips", DataType::int64, Shape{});
  const Value step = graph.add("Abs", {graph.input("step", DataType::float32, Shape{})});
  const auto body = [&](const Values& given) -> Values {
    const Value next = graph.add("Add", {given[2], step});
    const Value sum = graph.add("ReduceSum", {next}, {{"keepdims", 0}});
    return {graph.add("Less", {sum, graph.constant(Tensor::scalar(100.0F))}), next,
            graph.add("Mul", {next, graph.add("CastLike", {given[0], next})})};
  };
  const Values results =
      graph.add_with_body(2, "Loop", {trips, graph.constant(Tensor::scalar(true)), x}, 3, body);
  graph.output(results[0], "last");
  graph.output(results[1], "all");
  return graph;
}

TEST_CASE("a loop carries and stacks values, and reads outer ones", "[model]") {
  const TemporaryFolder folder;
  write_onnx(folder.path / "loop.onnx", counting_loop());
  const Model model =
      GENERATE(false, true) ? Model{folder.path / "loop.onnx"} : Model{counting_loop()};
  Context context{ThreadPool{2}};
  Random random{3};
  for (int run = 0; run < 30; ++run) {
    const std::int64_t size = random.between(0, 9);
    const std::int64_t trips = run == 0 ? 0 : random.between(-1, 12);
    const Tensor x = random_whole_numbers(DataType::float32, {size}, 0, 5, random);
    const Outputs outputs = model.run(context, {x, whole_number(trips), Tensor::scalar(-2.0F)});
    Floats last = floats_of(x);
    Floats all;
    std::int64_t made = 0;
    for (float sum = 0; made < trips && sum < 100; ++made) {
      sum = 0;
      for (float& value : last) {
        value += 2;
        sum += value;
        all.push_back(value * static_cast<float>(made));
      }
    }
    CHECK(outputs["last"] == Tensor{last, {size}});
    CHECK(outputs["all"] == Tensor{all, {made, size}});
  }
}

TEST_CASE("a loop whose value grows on each trip does not plan for each", "[model]") {
  Graph graph;
  const Value trips = graph.input("trips", DataType::int64, Shape{});
  const auto body = [&](const Values& given) -> Values {
    const Value number = graph.add("Reshape", {given[0], graph.constant(list_of({1}))});
    return {given[1], graph.add("Concat", {given[2], number}, {{"axis", 0}})};
  };
  graph.output(
      graph.add_with_body(1, "Loop", {trips, {}, graph.constant(list_of({}))}, 3, body)[0]);
  const Model model{graph};
  Context context;
  CHECK(model.run(context, {whole_number(300)})[0] == list_of(detail::iota(300)));
  CHECK(model.plan_statistics().plans_made < 15);
  CHECK_CODE(model.analyse(), unsupported);
}

TEST_CASE("the caller can stop a loop that does not end", "[model]") {
  std::atomic<bool> stop{false};
  int trips = 0;
  const CustomOperator count{
      .name = "Count",
      .shapes = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
      .kernel = [&](auto, auto, const auto&) { stop = ++trips >= 50; }};
  Graph graph;
  const auto body = [&](const Values& given) -> Values {
    return {given[1], graph.add("Count", {given[2]})};
  };
  graph.output(graph.add_with_body(1, "Loop", {{}, {}, graph.input("x")}, 3, body)[0]);
  const Model model{graph, {.operators = {count}}};
  Context context;
  context.set_stop_flag(&stop);
  CHECK_CODE(model.run(context, {Tensor::scalar(1.0F)}), stopped);
  CHECK(trips == 50);
}

TEST_CASE("a branch on data runs only the side that it takes", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1});
  const Value least = graph.add("ReduceMin", {x}, {{"keepdims", 0}});
  const Value is_negative = graph.add("Less", {least, graph.constant(Tensor::scalar(0.0F))});
  const auto pick = [&] {
    return Values{graph.add("Gather", {x, graph.constant(list_of({99, 0}))})};
  };
  graph.output(graph.add("Neg", graph.branch(
                                    is_negative, [&] { return Values{x}; }, pick)));
  const Model model{graph};
  Floats values(100, 1);
  values[99] = 7;
  CHECK(first_output(model, {{values, {100}}}) == Floats{-7, -1});
  CHECK(first_output(model, {Tensor{Floats(70, -1), {70}}}) == Floats(70, 1));
  CHECK_REFUSED(first_output(model, {Tensor{Floats(70, 1), {70}}}), "Gather", "99");
  CHECK(first_output(model, {{values, {100}}}) == Floats{-7, -1});
}

TEST_CASE("a scan follows its axes and directions", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{2, -1});
  const auto body = [&](const Values& given) -> Values {
    const Value sum = graph.add("Add", given);
    return {sum, sum, sum};
  };
  for (const Value result :
       graph.add_with_body(3, "Scan", {graph.constant({Floats{0, 100}, {2}}), x}, 2, body,
                           {{"num_scan_inputs", 1},
                            {"scan_input_axes", Shape{-1}},
                            {"scan_input_directions", Shape{1}},
                            {"scan_output_axes", Shape{0, 1}},
                            {"scan_output_directions", Shape{0, 1}}}))
    graph.output(result);
  const Outputs outputs = run_once(graph, {Tensor{Floats{1, 2, 3, 4, 5, 6}, {2, 3}}});
  CHECK(floats_of(outputs[0]) == Floats{6, 115});
  CHECK(outputs[1] == Tensor{Floats{3, 106, 5, 111, 6, 115}, {3, 2}});
  CHECK(outputs[2] == Tensor{Floats{6, 5, 3, 115, 111, 106}, {2, 3}});
  const Outputs empty = run_once(graph, {Tensor{Floats{}, {2, 0}}});
  CHECK(floats_of(empty[0]) == Floats{0, 100});
  CHECK(empty[2].shape() == Shape{2, 0});
}

TEST_CASE("sequences and optional values go in and out", "[model]") {
  Graph graph;
  const Value list =
      graph.input_from({.name = "list", .type = DataType::int64, .is_sequence = true});
  const Value extra =
      graph.input_from({.name = "extra", .type = DataType::int64, .is_optional = true});
  const auto insert = [&] {
    const Value item = graph.add("OptionalGetElement", {extra});
    return Values{graph.add("SequenceInsert", {list, item, graph.constant(whole_number(-1))})};
  };
  const Value longer = graph.branch(graph.add("OptionalHasElement", {extra}), insert,
                                    [&] { return Values{list}; })[0];
  graph.output(graph.add("ConcatFromSequence", {longer}, {{"axis", 0}}), "joined");
  graph.output(list, "same");
  graph.output(extra, "extra again");
  const Model model{graph};
  Context context;
  const Tensor a = list_of({1, 2});
  const Tensor b = list_of({3});

  const Outputs with = model.run(context, {{"list", a}, {"list", b}, {"extra", list_of({9})}});
  CHECK(with["joined"] == list_of({1, 2, 9, 3}));
  REQUIRE(with.sequence("same").size() == 2);
  CHECK(with.sequence("same")[1] == b);
  CHECK_REFUSED(with["same"], "sequence");
  const Outputs without = model.run(context, {{"list", a}});
  CHECK(without["joined"] == a);
  CHECK(without.sequence("extra again").empty());
  CHECK_REFUSED(model.run(context, {{"extra", a}}), "position is -1", "0 tensors");
}

TEST_CASE("a branch in a loop appends to a sequence, which other readers still see whole",
          "[model]") {
  const bool reads_again = GENERATE(false, true);
  Graph graph;
  const Value first = graph.add("SequenceConstruct", {graph.input("x", DataType::int64, Shape{})});
  const auto body = [&](const Values& given) -> Values {
    const Value is_odd = graph.add(
        "Cast", {graph.add("Mod", {given[0], graph.constant(whole_number(2))})}, {{"to", 9}});
    const Value next = graph.branch(
        is_odd,
        [&] {
          return Values{graph.add("SequenceInsert", {given[2], given[0]})};
        },
        [&] { return Values{graph.add("Identity", {given[2]})}; })[0];
    return {given[1], next, graph.add("SequenceLength", {reads_again ? given[2] : first})};
  };
  const Values results =
      graph.add_with_body(2, "Loop", {graph.constant(whole_number(5)), {}, first}, 3, body);
  graph.output(graph.add("ConcatFromSequence", {results[0]}, {{"axis", 0}, {"new_axis", 1}}));
  graph.output(results[1]);
  const Outputs outputs = run_once(graph, {whole_number(9)});
  CHECK(outputs[0] == list_of({9, 1, 3}));
  CHECK(outputs[1] == list_of(reads_again ? Shape{1, 1, 2, 2, 3} : Shape(5, 1)));
}

TEST_CASE("a size that each trip computes from its number does not plan for each", "[model]") {
  Graph graph;
  const auto body = [&](const Values& given) -> Values {
    const Value one = graph.constant(list_of({1}));
    const Value ones = graph.add("Expand", {one, graph.add("Reshape", {given[0], one})});
    const Value number = graph.add("Cast", {graph.add("Shape", {ones})}, {{"to", 1}});
    const Value twice = graph.add("Cast", {graph.add("Add", {number, number})}, {{"to", 7}});
    return {
        given[1],
        graph.add("Add", {given[2], graph.add("ReduceSum", {graph.add("Expand", {one, twice})})})};
  };
  graph.output(graph.add_with_body(
      1, "Loop", {graph.constant(whole_number(100)), {}, graph.input("x", DataType::int64)}, 3,
      body)[0]);
  const Model model{graph};
  Context context;
  CHECK(model.run(context, {list_of({0})})[0] == list_of({9900}));
  CHECK(model.plan_statistics().plans_made < 20);
}

TEST_CASE("a loop's stacked outputs must keep their shape", "[model]") {
  Graph graph;
  const auto body = [&](const Values& given) -> Values {
    const Value next = graph.add("Concat", {given[2], given[2]}, {{"axis", 0}});
    return {given[1], next, next};
  };
  const Values inputs{graph.constant(whole_number(2)), {}, graph.input("x")};
  graph.output(graph.add_with_body(2, "Loop", inputs, 3, body, {}, "doubling")[1]);
  CHECK_REFUSED(run_once(graph, {Tensor{Floats{1}, {1}}}), "doubling", "[4]", "[2]");
}

TEST_CASE("a session and a pipeline run a loop too", "[model]") {
  const Model model{counting_loop()};
  Context context{ThreadPool{2}};
  const Tensor zeros{Floats{0, 0}, {2}};
  Session session{
      model, context, {.feedback = {{.output = "last", .input = "x", .initial = zeros}}}};
  for (int run = 0; run < 3; ++run) session.run({whole_number(2), Tensor::scalar(1.0F)});
  CHECK(floats_of(session.state("x")) == Floats{6, 6});
  CHECK(session.output("all").shape().size() == 2);

  std::int64_t given = 0;
  Floats lasts;
  BasicModel<Pipelined>{counting_loop()}.stream(
      context,
      [&](std::vector<Tensor>& next) {
        next = {zeros, whole_number(given), Tensor::scalar(1.0F)};
        return given++ < 5;
      },
      [&](const Outputs& outputs) { lasts.push_back(outputs[0].values()[0]); });
  CHECK(lasts == Floats{0, 1, 2, 3, 4});
}

}  // namespace
}  // namespace sennit::test
