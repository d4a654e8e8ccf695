// Outputs whose shapes depend on data.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace {

TEST_CASE("NonZero and Compress give the places and the values that are set", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::int32, Shape{-1, -1, -1});
  const Value flat = graph.add("Reshape", {x, graph.constant(list_of({-1}))});
  const Value kept = graph.add("Compress", {x, graph.add("Cast", {flat}, {{"to", 9}})});
  graph.output(graph.add("NonZero", {x}));
  graph.output(graph.add("Add", {kept, kept}));
  const Model model{graph};
  Context context;
  Random random{1};
  for (int run = 0; run < 150; ++run) {
    const Shape shape{random.between(1, 4), random.between(1, 5), random.between(1, 11)};
    const Tensor input = random_whole_numbers(DataType::int32, shape, 0, run % 4, random);
    std::array<Shape, 3> places;
    Reals doubled;
    for (std::int64_t i = 0; i < input.size(); ++i) {
      const int value = input.values<std::int32_t>()[detail::to_size(i)];
      if (value == 0) continue;
      places[0].push_back(i / shape[2] / shape[1]);
      places[1].push_back(i / shape[2] % shape[1]);
      places[2].push_back(i % shape[2]);
      doubled.push_back(2 * value);
    }
    const Outputs outputs = model.run(context, {input});
    for (const std::size_t axis : {1U, 2U})
      places[0].insert(places[0].end(), places[axis].begin(), places[axis].end());
    CHECK(outputs[0] == Tensor{places[0], {3, std::ssize(doubled)}});
    CHECK(reals_of(outputs[1]) == doubled);
  }
  CHECK(model.plan_statistics().plans_made < 75);
}

TEST_CASE("Unique agrees with a map", "[model]") {
  const std::int64_t sorted = GENERATE(0, 1);
  const DataType type = GENERATE(DataType::uint8, DataType::float16, DataType::int64);
  const Model model{graph_of_node("Unique", {Tensor{type, Shape{1}}}, {{"sorted", sorted}}, 4)};
  Context context;
  Random random{5};
  for (const std::int64_t size : {40, 0, 1, 17, 90}) {
    const Tensor x = random_whole_numbers(type, {size}, 0, 20, random);
    const Reals values = reals_of(x);
    Reals distinct;
    for (const double value : values) {
      if (std::ranges::count(distinct, value) == 0) distinct.push_back(value);
    }
    if (sorted != 0) std::ranges::sort(distinct);
    Shape firsts, groups, counts;
    for (const double value : distinct) {
      firsts.push_back(std::ranges::find(values, value) - values.begin());
      counts.push_back(std::ranges::count(values, value));
    }
    for (const double value : values)
      groups.push_back(std::ranges::find(distinct, value) - distinct.begin());
    const Outputs outputs = model.run(context, {x});
    CHECK(outputs[0] == tensor_of(type, distinct, {std::ssize(distinct)}));
    CHECK(outputs[1] == list_of(firsts));
    CHECK(outputs[2] == list_of(groups));
    CHECK(outputs[3] == list_of(counts));
  }
}

/// Returns the boxes that greedy suppression keeps. Each is [top, left, bottom, right].
Shape plain_suppression(const Reals& boxes, std::span<const float> scores, std::int64_t most) {
  Shape order = detail::iota(scores.size());
  std::ranges::stable_sort(order, std::greater{},
                           [&](auto i) { return scores[detail::to_size(i)]; });
  const auto area = [](const double* a, const double* b) {
    return std::max(0.0, std::min(a[2], b[2]) - std::max(a[0], b[0])) *
           std::max(0.0, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  };
  Shape kept;
  for (const std::int64_t box : order) {
    const double* a = boxes.data() + 4 * box;
    const bool overlaps = std::ranges::any_of(kept, [&](std::int64_t other) {
      const double* b = boxes.data() + 4 * other;
      return area(a, b) > 0.25 * (area(a, a) + area(b, b) - area(a, b));
    });
    if (!overlaps && scores[detail::to_size(box)] > 2 && std::ssize(kept) < most)
      kept.push_back(box);
  }
  return kept;
}

TEST_CASE("NonMaxSuppression agrees with the greedy rule, ties included", "[model]") {
  Random random{9};
  for (const std::int64_t count : {0, 1, 30, 200}) {
    const auto most = random.pick<std::int64_t>({5, INT64_MAX});
    Reals corners = reals_of(random_whole_numbers(DataType::float32, {count, 4}, 0, 40, random));
    for (std::size_t i = 0; i < corners.size(); ++i) {
      if (i % 4 >= 2) corners[i] = corners[i - 2] + std::floor(corners[i] / 4);
    }
    const Tensor scores = random_whole_numbers(DataType::float32, {1, 3, count}, 0, 20, random);
    Shape rows;
    for (std::int64_t kind = 0; kind < 3; ++kind) {
      const auto own =
          scores.values().subspan(detail::to_size(kind * count), detail::to_size(count));
      for (const std::int64_t box : plain_suppression(corners, own, most))
        rows.insert(rows.end(), {0, kind, box});
    }
    CHECK(output_of_node("NonMaxSuppression",
                         {tensor_of(DataType::float32, corners, {1, count, 4}), scores,
                          list_of({most}), Tensor::scalar(0.25F), Tensor::scalar(2.0F)}) ==
          Tensor{rows, {std::ssize(rows) / 3, 3}});
  }
}

/// Cuts `x` at the place of its largest value, pads it by as many zeros, and appends a range.
Graph shapes_from_values() {
  Graph graph;
  const Value x = graph.input("x", DataType::int64, Shape{-1});
  const Value place = graph.add("ArgMax", {x});
  const Value zero = graph.constant(list_of({0}));
  const Value head = graph.add("Slice", {x, zero, place});
  const Value padded = graph.add("Pad", {head, graph.add("Concat", {place, zero}, {{"axis", 0}})});
  const Value range = graph.add("Range", {graph.constant(Tensor::scalar<std::int64_t>(0)),
                                          graph.add("ReduceMax", {x}, {{"keepdims", 0}}),
                                          graph.constant(Tensor::scalar<std::int64_t>(1))});
  graph.output(graph.add("Concat", {padded, range}, {{"axis", 0}}));
  return graph;
}

TEST_CASE("threads share the few plans for shapes that follow from values", "[model][threads]") {
  const Model model{shapes_from_values()};
  const auto count_wrong = [&](std::int64_t seed) {
    Context context;
    Random random{seed};
    int wrong = 0;
    for (int run = 0; run < 200; ++run) {
      Shape x(100);
      for (std::int64_t& value : x) value = random.between(0, 20 + run);
      const auto largest = std::ranges::max_element(x);
      Shape expected(detail::to_size(largest - x.begin()), 0);
      expected.insert(expected.end(), x.begin(), largest);
      for (std::int64_t i = 0; i < *largest; ++i) expected.push_back(i);
      if (model.run(context, {list_of(x)})[0] != list_of(expected)) ++wrong;
    }
    return wrong;
  };
  int theirs = 0;
  std::thread other{[&] { theirs = count_wrong(1); }};
  CHECK(count_wrong(2) == 0);
  other.join();
  CHECK(theirs == 0);
  CHECK(model.plan_statistics().plans_made < 60);
}

TEST_CASE("a size that comes from data meets the limits, also in a plan for many", "[model]") {
  const Model model{shapes_from_values()};
  Context context;
  Shape x(100);
  for (x[50] = 2; x[50] < 9; ++x[50])
    CHECK(model.run(context, {list_of(x)})[0].size() == 100 + x[50]);
  for (const std::int64_t huge : {std::int64_t{INT32_MAX} - 1, std::int64_t{1} << 40, INT64_MAX}) {
    x[50] = huge;
    CHECK_CODE(model.run(context, {list_of(x)}), limit_exceeded);
  }
}

TEST_CASE("float16 values are not rounded between segments", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float16);
  const Value squares = graph.add("Mul", {x, x});
  const Value roots =
      graph.add("Sqrt", {graph.add("Gather", {squares, graph.add("NonZero", {x})})});
  graph.output(roots);
  graph.output(squares);
  const Outputs outputs = run_once(graph, {tensor_of(DataType::float16, {0, 300}, {2})});
  CHECK(outputs[0] == tensor_of(DataType::float16, {300}, {1, 1}));
  CHECK(outputs[1] == tensor_of(DataType::float16, {0, INFINITY}, {2}));
}

TEST_CASE("a session does not plan for each value that decides a shape", "[model]") {
  Graph graph;
  graph.output(graph.add("ConstantOfShape", {graph.input("shape", DataType::int64, Shape{1})}));
  const Model model{graph};
  Context context;
  Session session{model, context};
  for (std::int64_t size = 2; size < 100; ++size) {
    session.run({list_of({size})});
    CHECK(session.output(model.outputs()[0].name).shape()[0] == size);
  }
  CHECK(model.plan_statistics().plans_made < 20);
}

TEST_CASE("extents from data cannot overflow a size", "[model]") {
  const std::string op = GENERATE("Expand", "Tile", "Reshape", "ConstantOfShape");
  Graph graph;
  const Value x = graph.input("x", DataType::int64, Shape{100, 3});
  const Value shape = graph.add("ReduceMax", {x}, {{"axes", Shape{0}}, {"keepdims", 0}});
  const Value cube = graph.input("cube");
  graph.output(
      graph.add(op, op == "ConstantOfShape" ? std::vector{shape} : std::vector{cube, shape}));
  const Model model{graph};
  Context context;
  Tensor extents{DataType::int64, Shape{100, 3}};
  const auto run = [&](const Shape& wanted, std::int64_t values) {
    std::ranges::copy(wanted, extents.values<std::int64_t>().begin());
    const Tensor given{DataType::float32, Shape{1, 1, op == "Reshape" ? values : 1}};
    return model.run(context, {extents, given})[0].shape();
  };
  for (std::int64_t n = 2; n < 8; ++n) CHECK(run({n, n, n}, n * n * n) == Shape{n, n, n});
  for (const Shape& huge :
       {Shape{INT64_MAX, 2, 2}, Shape{1 << 21, 1 << 21, 1 << 22}, Shape{3000, 3000, 3000}})
    CHECK_THROWS_AS(run(huge, 8), Error);
  CHECK(run({2, 3, 4}, 24) == Shape{2, 3, 4});
}

}  // namespace
}  // namespace sennit::test
