// The vector kernel of element-wise steps, on tensors of mixed types, strides and broadcasts.

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include <sennit/ops/map_kernels.hpp>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace maps_test {
namespace {

using detail::Function;
using std::int64_t;

struct MapCase {
  Function function;
  std::vector<DataType> types;  ///< Those of the inputs, and then the output's.
  double (*expected)(double x, double y, double z);
};

/// Returns a view of three axes in a random order. Some views have gaps between their values.
detail::Strided random_view(DataType type, const Shape& shape, Random& random) {
  std::array<std::size_t, 3> order{2, 1, 0};
  if (random.between(0, 2) == 0) std::swap(order[0], order[random.between(0, 1) == 0 ? 1 : 2]);
  detail::Dims strides{0, 0, 0};
  int64_t step = random.between(0, 7) == 0 ? 2 : 1;
  for (const std::size_t axis : order) {
    strides[axis] = step;
    step = step * shape[axis] + (random.between(0, 5) == 0 ? 3 : 0);
  }
  return {type, detail::Dims{shape}, strides};
}

void check_random_views(const MapCase& one, const Shape& shape, Isa isa, Random& random) {
  std::vector<detail::Strided> views;
  std::vector<Tensor> tensors;
  std::vector<Reals> values;
  for (const DataType type : one.types) {
    Shape own = shape;
    const bool is_input = views.size() + 1 < one.types.size();
    for (int64_t& size : own) size = is_input && random.between(0, 2) == 0 ? 1 : size;
    views.push_back(random_view(type, own, random));
    int64_t span = 2;
    for (std::size_t axis = 0; axis < 3; ++axis)
      span += (own[axis] - 1) * views.back().strides[axis];
    tensors.push_back(
        random_whole_numbers(type, {span}, 0, type == DataType::boolean ? 1 : 9, random));
    values.push_back(reals_of(tensors.back()));
  }
  // The output's gaps must keep their values.
  Reals expected = values.back();
  for (int64_t i = 0; i < detail::size_of(shape); ++i) {
    const std::array place{i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    const auto offset = [&](std::size_t tensor) {
      int64_t sum = 0;
      for (std::size_t axis = 0; axis < 3; ++axis)
        sum += place[axis] % views[tensor].shape[axis] * views[tensor].strides[axis];
      return detail::to_size(sum);
    };
    std::array<double, 3> operands{};
    for (std::size_t k = 0; k + 1 < views.size(); ++k) operands[k] = values[k][offset(k)];
    expected[offset(views.size() - 1)] = one.expected(operands[0], operands[1], operands[2]);
  }
  std::vector<std::byte*> addresses(tensors.size());
  for (std::size_t k = 0; k < tensors.size(); ++k) addresses[k] = tensors[k].bytes().data();
  Context context;
  const detail::VectorMap kernel{op_kernels(detail::ThisBuild{}, isa),
                                 {one.function},
                                 {views.data(), views.size() - 1},
                                 views.back()};
  kernel.run(context, {addresses, nullptr, detail::FloatMode::current()});
  CAPTURE(detail::row_of(one.function).name, shape, to_string(isa));
  const bool is_right = reals_of(tensors.back()) == expected;
  CHECK(is_right);
}

TEST_CASE("vector maps take every layout and broadcast, and cast on the way", "[model]") {
  using enum DataType;
  using X = double;
  const auto same = [](X x, X, X) { return x; };
  const std::vector<MapCase> cases{
      {Function::where,
       {boolean, float32, float32, float32},
       [](X x, X y, X z) { return x != 0 ? y : z; }},
      {Function::less, {float32, float32, boolean}, [](X x, X y, X) { return x < y ? 1.0 : 0.0; }},
      {Function::logical_and, {boolean, boolean, boolean}, [](X x, X y, X) { return x * y; }},
      {Function::power,
       {float32, float32, float32},
       [](X x, X y, X) { return static_cast<X>(static_cast<float>(std::pow(x, y))); }},
      {Function::cast, {uint8, float32}, same},
      {Function::cast, {int64, float32}, same},
      {Function::cast, {float32, float16}, same},
      {Function::cast, {float32, int32}, same}};
  const std::vector<Shape> shapes{{1, 1, 1}, {2, 70, 3}, {2, 17, 67}, {1, 2, 1025}, {3, 5, 31}};
  Random random{5};
  for (const Isa isa : supported_isas()) {
    for (const MapCase& one : cases) {
      for (std::size_t i = 0; i < 4 * shapes.size(); ++i)
        check_random_views(one, shapes[i % shapes.size()], isa, random);
    }
  }
}

TEST_CASE("a constant exponent keeps the special values of a power", "[model]") {
  const double huge = HUGE_VAL;
  const Tensor x = tensor_of(DataType::float32, {-huge, -0.0, 0, 0.25, 4, huge}, {6});
  for (const double exponent : {0.5, 2.0, 3.0, -1.0}) {
    Graph graph;
    graph.output(graph.add("Pow", {graph.input("x", DataType::float32, Shape{6}),
                                   graph.constant(tensor_of(DataType::float32, {exponent}, {}))}));
    Reals expected = reals_of(x);
    for (double& value : expected) value = std::pow(value, exponent);
    const Tensor result = run_once(graph, {x})[0];
    CHECK(std::ranges::equal(result.bytes(), tensor_of(DataType::float32, expected, {6}).bytes()));
  }
}

}  // namespace
}  // namespace maps_test
}  // namespace sennit::test
