// Arithmetic, casts and reductions at the edges of each element type.

#include <limits>
#include <numbers>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace number_types_test {
namespace {

using std::int64_t;

/// Returns a list of integers of any type, which keeps the low bits of each value.
Tensor integers_of(DataType type, const Shape& values) {
  Tensor tensor{type, Shape{std::ssize(values)}};
  detail::narrow_values(values.data(), tensor.size(), type, tensor.bytes().data(), 0, 1);
  return tensor;
}

struct IntegerCase {
  const char* op;
  std::vector<Shape> inputs;
  Shape expected;
  Attributes attributes{};
};

const Attributes to_the_left{{"direction", std::string{"LEFT"}}};
const Attributes to_the_right{{"direction", std::string{"RIGHT"}}};

void check_integer_cases(DataType type, const std::vector<IntegerCase>& cases) {
  for (const IntegerCase& one : cases) {
    CAPTURE(to_string(type), one.op);
    std::vector<Tensor> inputs;
    inputs.reserve(one.inputs.size());
    for (const Shape& values : one.inputs) inputs.push_back(integers_of(type, values));
    CHECK(output_of_node(one.op, inputs, one.attributes) == integers_of(type, one.expected));
  }
  for (const char* op : {"Div", "Mod"})
    CHECK_REFUSED(output_of_node(op, {integers_of(type, {1}), integers_of(type, {0})}), "by zero");
}

TEST_CASE("signed integers wrap around, and never trap", "[model]") {
  for (const DataType type : {DataType::int8, DataType::int16, DataType::int32, DataType::int64}) {
    const int64_t bits = 8 * detail::value_bytes(type);
    const int64_t top = INT64_MAX >> (64 - bits);
    const int64_t low = -top - 1;
    check_integer_cases(
        type,
        {{"Add", {{top, low}, {1, -1}}, {low, top}},
         {"Mul", {{top, low}, {top, -1}}, {1, low}},
         {"Div", {{low, -7, 7}, {-1, 2, -2}}, {low, -3, -3}},
         {"Mod", {{low, -7, 7, top}, {-1, 3, -3, low}}, {0, 2, -2, -1}},
         {"Mod", {{low, -7, 7}, {-1, 3, -3}}, {0, -1, 1}, {{"fmod", 1}}},
         {"Abs", {{low, -top}}, {low, top}},
         {"Neg", {{low, top}}, {low, -top}},
         {"Pow", {{2, 2, -1, 3}, {bits - 1, bits, -3, -1}}, {low, 0, -1, 0}},
         {"BitShift", {{1, 1, 1, -1}, {bits - 1, bits, -1, 1}}, {low, 0, 0, -2}, to_the_left},
         {"BitShift", {{low, low, -5, 5}, {1, bits, -1, -1}}, {low / 2, -1, -1, 0}, to_the_right},
         {"BitwiseNot", {{0, top}}, {-1, low}},
         {"BitwiseXor", {{-1, 6}, {top, 3}}, {low, 5}},
         {"ReduceSum", {{top, 1}}, {low}},
         {"ReduceMean", {{top, top - 2}}, {top - 1}},
         {"ReduceMax", {{}}, {low}}});
  }
}

TEST_CASE("unsigned integers use their highest bit as a digit", "[model]") {
  for (const DataType type :
       {DataType::uint8, DataType::uint16, DataType::uint32, DataType::uint64}) {
    const int64_t bits = 8 * detail::value_bytes(type);
    const int64_t half = INT64_MAX >> (64 - bits);
    constexpr int64_t top = -1;
    check_integer_cases(
        type, {{"Sub", {{0}, {1}}, {top}},
               {"Div", {{top, 5}, {2, top}}, {half, 0}},
               {"Mod", {{top, 5}, {2, top}}, {1, 5}},
               {"Max", {{top}, {1}}, {top}},
               {"Sign", {{top, 0}}, {1, 0}},
               {"Abs", {{top}}, {top}},
               {"Clip", {{0, top}, {1}, {top - 1}}, {1, top - 1}},
               {"BitShift", {{top, top, top}, {1, bits, top}}, {half, 0, 0}, to_the_right},
               {"BitwiseAnd", {{top, 6}, {half, 3}}, {half, 2}},
               {"BitwiseOr", {{top, 6}, {half, 3}}, {top, 7}},
               {"ReduceMin", {{top, 3}}, {3}},
               {"ReduceMin", {{}}, {top}},
               {"ReduceMean", {{top, top - 2}}, {top - 1}},
               {"ReduceL2", {{top, 3}}, {top}}});
    const Tensor pair = integers_of(type, {1, top});
    CHECK(output_of_node("ArgMax", {pair}) == list_of({1}));
    CHECK(reals_of(output_of_node("Less", {integers_of(type, {1}), pair})) == Reals{0, 1});
    CHECK_REFUSED(output_of_node("ReduceL2", {integers_of(type, {top, top})}), "the largest");
  }
}

TEST_CASE("float64 keeps its precision in every function", "[model]") {
  constexpr double x = 0.7;
  const double e = std::exp(x);
  const std::pair<const char*, double> cases[]{
      {"Tan", std::sin(x) / std::cos(x)},
      {"Asin", std::atan2(x, std::sqrt(1 - x * x))},
      {"Acos", std::atan2(std::sqrt(1 - x * x), x)},
      {"Atan", std::atan2(x, 1)},
      {"Sinh", (e - 1 / e) / 2},
      {"Cosh", (e + 1 / e) / 2},
      {"Asinh", std::log(x + std::sqrt(x * x + 1))},
      {"Atanh", std::log((1 + x) / (1 - x)) / 2},
      {"Expm1", e - 1},
      {"Log1p", std::log(1 + x)},
      {"Sigmoid", e / (1 + e)},
      {"Gelu", x * std::erfc(-x / std::numbers::sqrt2) / 2},
      {"ReduceLogSumExp", x}};
  for (const auto& [op, expected] : cases) {
    CAPTURE(op);
    CHECK(std::abs(reals_of(output_of_node(op, {{Reals{x}, {1}}}))[0] - expected) < 1e-15);
  }
}

TEST_CASE("Mod of floats has the divisor's sign, also at zero and infinity", "[model]") {
  constexpr double huge = std::numeric_limits<double>::infinity();
  for (const DataType type :
       {DataType::float16, DataType::bfloat16, DataType::float32, DataType::float64}) {
    const Tensor x = tensor_of(type, {-7.5, 7.5, 0, 2, -2}, {5});
    const Tensor y = tensor_of(type, {2, -2, -3, huge, huge}, {5});
    CHECK(output_of_node("Mod", {x, y}) == tensor_of(type, {0.5, -0.5, -0.0, 2, huge}, {5}));
    CHECK(output_of_node("Mod", {x, y}, {{"fmod", 1}}) ==
          tensor_of(type, {-1.5, 1.5, 0, 2, -2}, {5}));
  }
}

TEST_CASE("BitCast keeps the bits, and needs types of one width", "[model]") {
  const auto bit_cast = [](const Tensor& x, DataType to) {
    return output_of_node("BitCast", {x}, {{"to", detail::onnx_code(to)}});
  };
  CHECK(reals_of(bit_cast({Floats{1}, {1}}, DataType::int32)) == Reals{0x3f800000});
  CHECK(reals_of(bit_cast(integers_of(DataType::uint16, {0xc100}), DataType::float16)) ==
        Reals{-2.5});
  CHECK(reals_of(bit_cast(tensor_of(DataType::bfloat16, {1}, {1}), DataType::int16)) ==
        Reals{0x3f80});
  CHECK_REFUSED(bit_cast({Floats{1}, {1}}, DataType::int64), "one width", "Cast");
}

TEST_CASE("values of every type are moved and selected unchanged", "[model]") {
  for (const DataType type : detail::data_types) {
    CAPTURE(to_string(type));
    const auto matrix = [&](const Reals& values, int64_t rows) {
      return tensor_of(type, values, {rows, std::ssize(values) / rows});
    };
    const Tensor x = matrix({1, 0, 3, 4, 5, 0}, 2);
    CHECK(output_of_node("Transpose", {x}) == matrix({1, 4, 0, 5, 3, 0}, 3));
    CHECK(output_of_node("Trilu", {x}) == matrix({1, 0, 3, 0, 5, 0}, 2));
    CHECK(run_node("Pad", {x, list_of({0, 1, 0, -2})}) == matrix({0, 1, 0, 4}, 2));
    CHECK(output_of_node("Where", {tensor_of(DataType::boolean, {1, 0, 0}, {3}), x,
                                   matrix({7, 0}, 2)}) == matrix({1, 7, 7, 4, 0, 0}, 2));
  }
}

}  // namespace
}  // namespace number_types_test
}  // namespace sennit::test
