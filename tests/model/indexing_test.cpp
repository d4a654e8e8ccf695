// Gathers, scatters, running totals and TopK, against loops that follow their definitions.

#include <algorithm>
#include <limits>
#include <numeric>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace indexing_test {
namespace {

using detail::size_of;
using detail::to_size;
using std::int64_t;

const std::vector<std::string> reductions{"none", "add", "mul", "max", "min", "mean"};

Shape random_shape(int64_t rank, Random& random) {
  Shape shape(to_size(rank));
  for (int64_t& extent : shape) extent = random.pick({1, 2, 3, 3, 4});
  if (rank > 0 && random.one_in(3)) shape.back() = 19;
  return shape;
}

/// Steps to the next place in row-major order.
void advance(Shape& place, const Shape& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0; place[axis] = 0) {
    if (++place[axis] < shape[axis]) return;
  }
}

/// Returns the row-major offset of a place, whose negative coordinates count from the end.
std::size_t offset_of(const Shape& place, const Shape& shape) {
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + (place[axis] + shape[axis]) % shape[axis];
  return to_size(offset);
}

/// Indices into data of some shape, with the offset of each value that they address.
struct Addressed {
  Tensor indices;
  Shape shape;
  std::vector<std::size_t> offsets{};
};

Addressed random_elements(const Shape& data, std::size_t axis, Random& random) {
  Shape shape = data;
  for (int64_t& extent : shape) extent = random.between(1, extent);
  shape[axis] = random.between(0, 4);
  Addressed result{random_whole_numbers(random.one_in(2) ? DataType::int32 : DataType::int64, shape,
                                        -data[axis], data[axis] - 1, random),
                   shape};
  Shape place(shape.size());
  for (const double index : reals_of(result.indices)) {
    Shape target = place;
    target[axis] = static_cast<int64_t>(index);
    result.offsets.push_back(offset_of(target, data));
    advance(place, shape);
  }
  return result;
}

Addressed random_slices(const Shape& data, int64_t batch_axes, Random& random) {
  const int64_t parts = random.between(0, std::ssize(data) - batch_axes);
  const auto rest = data.begin() + batch_axes + parts;
  Shape tuples(data.begin(), data.begin() + batch_axes);
  if (!random.one_in(4)) tuples.push_back(random.between(0, 4));
  Shape values;
  std::vector<std::size_t> offsets;
  Shape place(tuples.size());
  for (int64_t tuple = 0; tuple < size_of(tuples); ++tuple, advance(place, tuples)) {
    Shape target(place.begin(), place.begin() + batch_axes);
    while (std::ssize(target) < batch_axes + parts) {
      target.push_back(random.between(-data[target.size()], data[target.size()] - 1));
      values.push_back(target.back());
    }
    target.resize(data.size());
    for (int64_t i = 0; i < size_of(Shape(rest, data.end())); ++i)
      offsets.push_back(offset_of(target, data) + to_size(i));
  }
  Shape shape = tuples;
  shape.insert(shape.end(), rest, data.end());
  tuples.push_back(parts);
  return {{values, tuples}, shape, offsets};
}

Tensor gathered(const Tensor& data, const Addressed& addressed) {
  const Reals values = reals_of(data);
  Reals result;
  for (const std::size_t offset : addressed.offsets) result.push_back(values[offset]);
  return tensor_of(data.type(), result, addressed.shape);
}

Tensor scattered(const Tensor& data, const Addressed& addressed, const Tensor& updates,
                 const std::string& reduction) {
  Reals values = reals_of(data);
  Reals counts(values.size(), 1);
  const Reals terms = reals_of(updates);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    double& value = values[addressed.offsets[i]];
    value = reduction == "none"  ? terms[i]
            : reduction == "mul" ? value * terms[i]
            : reduction == "max" ? std::max(value, terms[i])
            : reduction == "min" ? std::min(value, terms[i])
                                 : value + terms[i];
    ++counts[addressed.offsets[i]];
  }
  for (std::size_t i = 0; reduction == "mean" && i < values.size(); ++i) {
    values[i] /= counts[i];
    if (!detail::is_float(data.type())) values[i] = std::floor(values[i]);
  }
  return tensor_of(data.type(), values, data.shape());
}

TEST_CASE("gathers and scatters of every type match their definitions") {
  for (int64_t seed = 0; seed < 156; ++seed) {
    Random random{seed};
    const DataType type = detail::data_types[to_size(seed % 13)];
    const bool by_elements = seed / 13 % 2 == 0;
    const std::string& reduction = reductions[to_size(seed / 26)];
    CAPTURE(seed, to_string(type), by_elements, reduction);
    const Shape shape = random_shape(random.between(1, 4), random);
    const int64_t axis = random.between(0, std::ssize(shape) - 1);
    const Tensor data = random_whole_numbers(type, shape, -2, 2, random);
    const Addressed read = by_elements ? random_elements(shape, to_size(axis), random)
                                       : random_slices(shape, axis, random);
    CHECK(output_of_node(by_elements ? "GatherElements" : "GatherND", {data, read.indices},
                         {{by_elements ? "axis" : "batch_dims", axis}}) == gathered(data, read));
    if (type == DataType::boolean && reduction == "mean") continue;
    const Addressed written = by_elements ? read : random_slices(shape, 0, random);
    const Tensor updates = random_whole_numbers(type, written.shape, -2, 2, random);
    Attributes attributes{{"reduction", reduction}};
    if (by_elements) attributes.set({"axis", axis - std::ssize(shape)});
    CHECK(output_of_node(by_elements ? "ScatterElements" : "ScatterND",
                         {data, written.indices, updates},
                         attributes) == scattered(data, written, updates, reduction));
  }
}

TEST_CASE("indices that are expanded address the same values as their copies") {
  Random random{3};
  const Tensor data = random_tensor({2, 5, 20}, random);
  for (const Shape& to : {Shape{2, 3, 20}, Shape{2, 3, 7}}) {
    const Tensor few{Shape{4, -1, 0, 2, 2, 1}, {2, 3, 1}};
    const Tensor updates = random_tensor(to, random);
    const Tensor all = run_node("Expand", {few, list_of(to)});
    const Attributes adding{{"axis", 1}, {"reduction", std::string{"add"}}};
    Graph graph;
    const Value x = graph.input("x");
    const Value indices =
        graph.add("Expand", {graph.input("i", DataType::int64), graph.constant(list_of(to))});
    graph.output(graph.add("GatherElements", {x, indices}, {{"axis", 1}}));
    graph.output(graph.add("ScatterElements", {x, indices, graph.constant(updates)}, adding));
    const Outputs outputs = run_once(graph, {data, few});
    CHECK(outputs[0] == output_of_node("GatherElements", {data, all}, {{"axis", 1}}));
    CHECK(outputs[1] == output_of_node("ScatterElements", {data, all, updates}, adding));
  }
}

TEST_CASE("a scatter may take its updates from its own data") {
  Graph graph;
  const Value x = graph.add("Neg", {graph.input("x")});
  graph.output(
      graph.add("Neg", {graph.add("ScatterElements", {x, graph.constant(list_of({1, 2, 0})), x})}));
  CHECK(floats_of(run_once(graph, {Tensor{Floats{1, 2, 3}, {3}}})[0]) == Floats{3, 1, 2});
}

TEST_CASE("a scatter's mean does not overflow") {
  const Attributes mean{{"reduction", std::string{"mean"}}};
  const Tensor places = list_of({0, 0, 1, 1});
  CHECK(output_of_node("ScatterElements",
                       {list_of({INT64_MAX, INT64_MIN}), places,
                        list_of({INT64_MAX, INT64_MAX - 1, INT64_MIN, INT64_MIN + 1})},
                       mean) == list_of({INT64_MAX - 1, INT64_MIN}));
  constexpr float huge = 0x1.8p127F;
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  CHECK(floats_of(output_of_node(
            "ScatterElements",
            {{Floats{huge, huge}, {2}}, places, {Floats{huge, huge, huge, lowest}, {4}}}, mean)) ==
        Floats{huge, lowest});
}

TEST_CASE("an index out of range is refused with its place") {
  const Tensor data{DataType::float32, Shape{2, 3}};
  const Tensor indices{Shape{0, 1, -4, 3}, {2, 2}};
  const Tensor updates{DataType::float32, Shape{2, 2}};
  CHECK_REFUSED(output_of_node("Gather", {data, indices}, {{"axis", 1}}), "-4 at [1, 0]",
                "-3 to 2");
  CHECK_REFUSED(output_of_node("GatherElements", {data, indices}, {{"axis", 1}}), "-4 at [1, 0]");
  CHECK_REFUSED(output_of_node("Scatter", {data, indices, updates}), "-4 at [1, 0]", "-2 to 1");
  const Tensor pairs{Shape{1, 2, 1, INT64_MIN}, {2, 2}};
  CHECK_REFUSED(output_of_node("GatherND", {data, pairs}), "at [1, 1]", "-3 to 2");
  CHECK_REFUSED(run_node("ScatterND", {data, pairs, {Floats{1, 2}, {2}}}), "at [1, 1]");
  CHECK_REFUSED(output_of_node("GatherND", {{DataType::float32, Shape{0, 3}}, list_of({0})}),
                "is empty");
}

TEST_CASE("indices and updates of the wrong shapes are refused") {
  const Tensor data{DataType::float32, Shape{2, 3}};
  const Tensor tall{DataType::int64, Shape{3, 1}};
  CHECK_REFUSED(output_of_node("GatherElements", {data, tall}, {{"axis", 1}}), "[3, 1]", "[2, 3]");
  CHECK_REFUSED(output_of_node("GatherND", {data, list_of({0, 0, 0})}), "at most 2");
  CHECK_REFUSED(output_of_node("GatherND", {data, tall}, {{"batch_dims", 1}}), "must be equal");
  CHECK_REFUSED(output_of_node("GatherND", {data, tall}, {{"batch_dims", 2}}), "batch_dims is 2");
  CHECK_REFUSED(output_of_node("ScatterND", {data, tall, data}), "updates", "[3, 3]");
  CHECK_REFUSED(output_of_node("TopK", {data, list_of({4})}), "k is 4", "0 to 3");
}

TEST_CASE("running totals match their definition") {
  for (int64_t seed = 0; seed < 64; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool multiplies = seed % 2 == 1;
    const bool exclusive = seed / 2 % 2 == 1;
    const bool reverse = seed / 4 % 2 == 1;
    const auto type = random.pick<DataType>(
        {DataType::float32, DataType::float64, DataType::int32, DataType::int64});
    const Shape shape = random_shape(random.between(1, 3), random);
    const std::size_t axis = to_size(random.between(0, std::ssize(shape) - 1));
    const Tensor x = random_whole_numbers(type, shape, -1, 2, random);
    const Reals values = reals_of(x);
    Reals expected(values.size(), multiplies ? 1 : 0);
    Shape place(shape.size());
    for (double& total : expected) {
      Shape other = place;
      for (other[axis] = 0; other[axis] < shape[axis]; ++other[axis]) {
        if (other == place ? exclusive : (other[axis] > place[axis]) != reverse) continue;
        const double term = values[offset_of(other, shape)];
        total = multiplies ? total * term : total + term;
      }
      advance(place, shape);
    }
    const Tensor y = output_of_node(multiplies ? "CumProd" : "CumSum",
                                    {x, Tensor::scalar(static_cast<int64_t>(axis))},
                                    {{"exclusive", exclusive}, {"reverse", reverse}});
    CHECK(y.type() == type);
    CHECK(reals_of(y) == expected);
  }
}

TEST_CASE("running totals cover rows that are wider than a strip") {
  Random random{2};
  const Tensor x = random_whole_numbers(DataType::float32, {2, 2, 531}, -9, 9, random);
  Reals expected = reals_of(x);
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] += i / 531 % 2 == 1 ? expected[i - 531] : 0;
  CHECK(reals_of(run_node("CumSum", {x, list_of({-2})})) == expected);
}

TEST_CASE("LogCumSumExp takes large values, infinities and NaN") {
  constexpr double huge = std::numeric_limits<double>::infinity();
  const Reals x{-huge, -huge, 1000, 1000, huge, huge, std::nan(""), 0};
  const Reals y = reals_of(output_of_node("LogCumSumExp", {{x, {8}}}));
  CHECK(Reals(y.begin(), y.begin() + 6) ==
        Reals{-huge, -huge, 1000, 1000 + std::log(2), huge, huge});
  CHECK((std::isnan(y[6]) && std::isnan(y[7])));
}

TEST_CASE("TopK matches a stable sort on every type of number") {
  for (int64_t seed = 0; seed < 80; ++seed) {
    Random random{seed};
    const DataType type = seed < 52 ? detail::data_types[to_size(seed % 13)] : DataType::float32;
    if (type == DataType::boolean) continue;
    const bool largest = seed % 2 == 0;
    const int64_t extent = random.pick({1, 7, 40, 600});
    const int64_t inner = random.pick({1, 3});
    const int64_t k = random.one_in(2) ? random.between(0, extent) : std::min<int64_t>(extent, 5);
    CAPTURE(seed, to_string(type), extent, k);
    const Tensor x = random_whole_numbers(type, {2, extent, inner}, -50, 50, random);
    const Reals values = reals_of(x);
    Addressed best{{}, {2, k, inner}, std::vector<std::size_t>(to_size(2 * k * inner))};
    Shape indices(best.offsets.size());
    for (int64_t line = 0; line < 2 * inner; ++line) {
      const auto offset = [&](int64_t i, const Shape& shape) {
        return offset_of({line / inner, i, line % inner}, shape);
      };
      Shape order(to_size(extent));
      std::iota(order.begin(), order.end(), 0);
      const auto key = [&](int64_t i) {
        return values[to_size((line / inner * extent + i) * inner + line % inner)];
      };
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return largest ? key(a) > key(b) : key(a) < key(b);
      });
      for (int64_t i = 0; i < k; ++i) {
        indices[offset(i, best.shape)] = order[to_size(i)];
        best.offsets[offset(i, best.shape)] = offset(order[to_size(i)], x.shape());
      }
    }
    const Outputs top =
        outputs_of_node("TopK", {x, list_of({k})}, {{"axis", 1}, {"largest", largest}}, 2);
    CHECK(top[0] == gathered(x, best));
    CHECK(top[1] == Tensor{indices, best.shape});
  }
}

TEST_CASE("TopK puts NaN above infinity, and takes both zeros for equal") {
  constexpr float huge = std::numeric_limits<float>::infinity();
  const Tensor x{Floats{0, -not_a_number, -0.0F, huge, not_a_number, -huge, 0}, {7}};
  CHECK(outputs_of_node("TopK", {x}, {{"k", 6}}, 2)[1] == list_of({1, 4, 3, 0, 2, 6}));
  CHECK(outputs_of_node("TopK", {x}, {{"k", 6}, {"largest", 0}}, 2)[1] ==
        list_of({5, 0, 2, 6, 3, 1}));
  const Tensor all_nan{Floats(70, not_a_number), {70}};
  CHECK(outputs_of_node("TopK", {all_nan}, {{"k", 2}}, 2)[1] == list_of({0, 1}));
  const Tensor wide{std::vector<std::uint64_t>{5, UINT64_MAX - 1, UINT64_MAX, 0}, {4}};
  CHECK(outputs_of_node("TopK", {wide}, {{"k", 3}}, 2)[1] == list_of({2, 1, 0}));
}

TEST_CASE("one model of indexing operators serves many shapes, with the same bits on any team") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1, -1});
  const Value rows = graph.input("rows", DataType::int64, Shape{-1, 1});
  // The scatter may overwrite the result of Neg, which nothing else reads.
  const Value sums =
      graph.add("ScatterND",
                {graph.add("Neg", {x}), rows, graph.add("GatherND", {graph.add("Exp", {x}), rows})},
                {{"reduction", std::string{"add"}}});
  const Value totals = graph.add("CumSum", {sums, graph.constant(list_of({0}))});
  for (const Value output : graph.add_many(2, "TopK", {totals}, {{"k", 3}})) graph.output(output);
  const Model model{graph};
  Context team{ThreadPool{3}};
  Random random{9};
  for (const Shape& shape : {Shape{5, 4}, Shape{7, 9}, Shape{4, 6}, Shape{300, 250}}) {
    const Tensor values = random_tensor(shape, random);
    const Tensor picks =
        random_whole_numbers(DataType::int64, {shape[0] + 2, 1}, 0, shape[0] - 1, random);
    const Outputs expected = run_once(graph, {values, picks});
    const Outputs outputs = model.run(team, {values, picks});
    CHECK(outputs[0] == expected[0]);
    CHECK(outputs[1] == expected[1]);
  }
}

}  // namespace
}  // namespace indexing_test
}  // namespace sennit::test
