// The quantised operators, each against its definition in plain integers.

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "model/coded_graph.hpp"
#include "model/places.hpp"
#include "support/conv_problem.hpp"

namespace sennit::test::integer_operators {
namespace {

using enum DataType;
using detail::to_size;
using std::int64_t;

DataType either_byte(Random& random) { return random.one_in(2) ? uint8 : int8; }

Tensor random_scales(const Shape& shape, Random& random) {
  Floats scales = random.values(detail::size_of(shape));
  for (float& scale : scales) scale = 0.02F + scale / 100;
  return {scales, shape};
}

TEST_CASE("quantising and dequantising follow their definitions for a tensor, an axis and blocks",
          "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(48); ++seed) {
    Random random{seed};
    const auto type = random.pick<DataType>({uint8, int8, uint8, int8, uint16, int16});
    const int64_t count = int64_t{1} << 8 * detail::value_bytes(type);
    const int64_t low = type == int8 || type == int16 ? -count / 2 : 0;
    const Shape shape{random.between(1, 3), random.between(2, 9), random.between(2, 70)};
    const std::size_t axis = to_size(random.between(1, 2));
    const int64_t block = seed % 3 == 2 ? random.between(1, 5) : 0;
    Shape shared = seed % 3 == 0 ? Shape{} : block == 0 ? Shape{shape[axis]} : shape;
    if (block > 0) shared[axis] = (shape[axis] + block - 1) / block;
    CAPTURE(seed, type, shape, shared);
    const Tensor scales = seed % 6 == 0 ? Tensor::scalar(0.5F) : random_scales(shared, random);
    const Tensor zeros = random_whole_numbers(type, shared, low, low + count - 1, random);
    Tensor x = random_whole_numbers(float32, shape, -300, 300, random);
    for (float& value : x.values()) value /= 4;
    x.values()[0] = std::numeric_limits<float>::infinity();
    x.values()[1] = -3e38F;
    Integers codes;
    Floats values;
    const Integers zero_list = integers_of(zeros);
    for (Shape place : places_of(shape)) {
      if (block > 0) place[axis] /= block;
      const std::size_t at =
          to_size(shared.empty() ? 0
                  : block == 0   ? place[axis]
                                 : (place[0] * shared[1] + place[1]) * shared[2] + place[2]);
      codes.push_back(nearest_code(x.values()[codes.size()] / scales.values()[at], zero_list[at],
                                   low, low + count - 1));
      values.push_back(static_cast<float>(codes.back() - zero_list[at]) * scales.values()[at]);
    }
    CodedGraph g;
    g.is_open = random.one_in(2);
    const Attributes attributes{{"axis", static_cast<int64_t>(axis) - 3}, {"block_size", block}};
    const Value q = g("QuantizeLinear", {g.input(x), g(scales), g(zeros)}, attributes);
    const Value y = g("DequantizeLinear", {q, g(scales), g(zeros)}, attributes);
    CHECK(integers_of(g.exact(q)) == codes);
    CHECK(floats_of(g.exact(y)) == values);
  }
}

TEST_CASE("codes of four bits saturate at their own bounds", "[model][quantised]") {
  CodedGraph g;
  const Value x = g.input(Tensor{Floats{-100, -7.5F, 0.5F, 7.5F, 100}, {5}});
  CHECK(integers_of(g.exact(g("QuantizeLinear", {x, g(1)}, {{"output_dtype", 22}}))) ==
        Integers{-8, -8, 0, 7, 7});
  CHECK(integers_of(g.exact(g("QuantizeLinear", {x, g(1)}, {{"output_dtype", 21}}))) ==
        Integers{0, 0, 0, 8, 15});
}

TEST_CASE("a dynamic coding spans the values and zero, and passes a NaN on", "[model][quantised]") {
  const auto fitted = [](const Floats& values) {
    return outputs_of_node("DynamicQuantizeLinear", {Tensor{values, {std::ssize(values)}}}, {}, 3);
  };
  Floats values(40'000, 1);
  values[17] = -51;
  values[39'999] = 459;
  const Outputs wide = fitted(values);
  CHECK(wide[1].values()[0] == 2);
  CHECK(integers_of(wide[2]) == Integers{26});
  CHECK(integers_of(wide[0])[17] == 0);
  CHECK(integers_of(wide[0])[39'999] == 255);
  CHECK(integers_of(fitted({-255, -1})[0]) == Integers{0, 254});
  CHECK(floats_of(fitted({0, 0})[1]) == Floats{1});
  CHECK(std::isfinite(floats_of(fitted({-3e38F, 3e38F})[1])[0]));
  for (const float bad : {not_a_number, -not_a_number, std::numeric_limits<float>::infinity()})
    CHECK(std::isnan(floats_of(fitted({1, bad, 2})[1])[0]));
}

/// Returns the values of a tensor of four axes, with those in the order `axes`.
Integers reordered(const Tensor& tensor, const Shape& axes) {
  return integers_of(output_of_node("Transpose", {tensor}, {{"perm", axes}}));
}

TEST_CASE("integer convolutions take any signs and zero points, as constants or as inputs",
          "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(50); ++seed) {
    Random random{seed};
    const Conv2dShape s = random_shape(random);
    INFO("seed " << seed << ": " << describe(s));
    const Tensor x =
        random_bytes(either_byte(random), {s.batch, s.channels, s.height, s.width}, random);
    const Tensor w =
        random_bytes(either_byte(random),
                     {s.filters, s.channels / s.groups, s.kernel.height, s.kernel.width}, random);
    const Tensor x_zero = random_bytes(x.type(), {}, random);
    const Shape each = random.one_in(2) ? Shape{} : Shape{s.filters};
    const int64_t middle = lowest_code(w.type()) + 128;
    const Tensor w_zero = random.one_in(2)
                              ? random_bytes(w.type(), each, random)
                              : random_whole_numbers(w.type(), each, middle, middle, random);
    Integers input = reordered(x, {0, 2, 3, 1});
    Integers weights = reordered(w, {2, 3, 1, 0});
    const int64_t input_zero = integers_of(x_zero)[0];
    const Integers zeros = integers_of(w_zero);
    for (int64_t& code : input) code -= input_zero;
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= zeros[i % zeros.size()];
    Integers sums = reference_integer_conv(s, input, weights);
    const Attributes attributes{
        {"strides", Shape{s.stride.height, s.stride.width}},
        {"dilations", Shape{s.dilation.height, s.dilation.width}},
        {"pads", Shape{s.padding.top, s.padding.left, s.padding.bottom, s.padding.right}},
        {"group", s.groups}};
    CodedGraph g;
    g.is_open = random.one_in(3);
    if (seed % 2 == 0) {
      CHECK(
          reordered(g.exact(g("ConvInteger", {g.input(x), g(w), g(x_zero), g(w_zero)}, attributes)),
                    {0, 2, 3, 1}) == sums);
      continue;
    }
    const Tensor scales = random_scales(each, random);
    const Tensor bias = random_whole_numbers(int32, {s.filters}, -9000, 9000, random);
    const DataType type = either_byte(random);
    const int64_t low = lowest_code(type);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const auto sum =
          static_cast<float>(sums[i] + bias.values<std::int32_t>()[i % to_size(s.filters)]);
      sums[i] = nearest_code(sum * (0.1F * scales.values()[i % zeros.size()] / 3), low + 99, low,
                             low + 255);
    }
    const Value y = g("QLinearConv",
                      {g.input(x), g(0.1F), g(x_zero), g(w), g(scales), g(w_zero), g(3),
                       g(type, low + 99), g(bias)},
                      attributes);
    CHECK(reordered(g.exact(y), {0, 2, 3, 1}) == sums);
  }
}

TEST_CASE("integer products broadcast, with zero points by row and by column",
          "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(40); ++seed) {
    Random random{seed};
    const int64_t rows = random.between(1, 70);
    const int64_t depth = random.between(1, 70);
    const int64_t columns = random.between(1, 90);
    const int64_t left = random.pick({1, 3});
    const int64_t right = random.pick({1, 3});
    CAPTURE(seed, left, right, rows, depth, columns);
    const Tensor a = random_bytes(either_byte(random), {left, rows, depth}, random);
    const Tensor b =
        random_bytes(either_byte(random),
                     right == 1 ? Shape{depth, columns} : Shape{right, depth, columns}, random);
    const Tensor a_zero = random_bytes(a.type(), random.one_in(6) ? Shape{rows} : Shape{}, random);
    const Tensor b_zero =
        random_bytes(b.type(), random.one_in(2) ? Shape{columns} : Shape{}, random);
    const std::vector<Integers> all{integers_of(a), integers_of(b), integers_of(a_zero),
                                    integers_of(b_zero)};
    Integers sums;
    for (const Shape& p : places_of({std::max(left, right), rows, columns})) {
      int64_t& sum = sums.emplace_back();
      for (int64_t k = 0; k < depth; ++k) {
        sum += (all[0][to_size((p[0] % left * rows + p[1]) * depth + k)] -
                all[2][to_size(p[1] % a_zero.size())]) *
               (all[1][to_size((p[0] % right * depth + k) * columns + p[2])] -
                all[3][to_size(p[2] % b_zero.size())]);
      }
    }
    CodedGraph g;
    g.is_open = random.one_in(2);
    const Value x = g.input(a);
    CHECK(integers_of(g.exact(g("MatMulInteger", {x, g(b), g(a_zero), g(b_zero)}))) == sums);
    Floats scaled;
    for (const int64_t sum : sums) scaled.push_back(static_cast<float>(sum) * (0.3F * 0.25F));
    CHECK(floats_of(g.exact(g("com.microsoft.MatMulIntegerToFloat",
                              {x, g(b), g(0.3F), g(0.25F), g(a_zero), g(b_zero)}))) == scaled);
  }
}

TEST_CASE("sums that would overflow 32 bits are wider", "[model][quantised]") {
  for (const int64_t depth : {33'000, 70'000}) {
    CodedGraph g;
    Reals weights(to_size(depth), 127);
    weights.resize(to_size(2 * depth), -128);
    const Value x = g.input(tensor_of(uint8, Reals(to_size(depth), 255), {1, depth}));
    const Value w = g(tensor_of(int8, weights, {2, depth}));
    const Value bias = g(tensor_of(int32, {2e9, -2e9}, {2}));
    const Value y = g("com.microsoft.QGemm", {x, g(1), {}, w, g(1), {}, bias}, {{"transB", 1}});
    const Floats sums{static_cast<float>(depth * 255 * 127 + 2'000'000'000),
                      static_cast<float>(depth * 255 * -128 - 2'000'000'000)};
    CHECK(floats_of(g.exact(y)) == sums);
    const auto column = [&](Value value, int64_t count) {
      return g("Reshape", {value, g(list_of({count, depth, 1, 1}))});
    };
    const Value codes = g(
        "QLinearConv", {column(x, 1), g(1), {}, column(w, 2), g(1), {}, g(1e8F), g(int8, 0), bias});
    CHECK(integers_of(g.exact(codes)) ==
          Integers{nearest_code(sums[0] / 1e8F, 0, -128), nearest_code(sums[1] / 1e8F, 0, -128)});
  }
}

TEST_CASE("element-wise operators on codes round their exact results", "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(12); ++seed) {
    Random random{seed};
    const DataType type = either_byte(random);
    const int64_t low = lowest_code(type);
    const int64_t width = random.between(1, 150);
    const Tensor a = random_bytes(type, {5, width}, random);
    const Tensor b = random_bytes(type, random.pick<Shape>({{5, width}, {width}, {5, 1}}), random);
    CodedGraph g;
    const std::vector<Value> left{g.input(a), g(0.05F), g(type, low + 100)};
    const std::vector<Value> right{g.input(b), g(0.025F), g(type, low + 7)};
    const Integers xs = integers_of(a);
    const Integers ys = integers_of(b);
    const auto check = [&](const char* op, bool is_binary, float (*function)(float, float)) {
      CAPTURE(seed, op);
      Integers expected;
      for (std::size_t i = 0; i < xs.size(); ++i) {
        const int64_t y = ys[b.shape().back() == width ? i % ys.size() : i / to_size(width)];
        const volatile float first = static_cast<float>(xs[i] - low - 100) * 0.05F;
        const volatile float second = static_cast<float>(y - low - 7) * 0.025F;
        expected.push_back(nearest_code(function(first, second) / 0.05F, low + 61, low, low + 255));
      }
      std::vector<Value> operands = left;
      if (is_binary) operands.insert(operands.end(), right.begin(), right.end());
      operands.insert(operands.end(), {g(0.05F), g(type, low + 61)});
      CHECK(integers_of(g.exact(g(std::string{"com.microsoft.QLinear"} + op, operands))) ==
            expected);
    };
    check("Add", true, [](float x, float y) { return x + y; });
    check("Mul", true, [](float x, float y) { return x * y; });
    check("LeakyRelu", false, [](float x, float /*y*/) { return x < 0 ? x * 0.01F : x; });
    check("Sigmoid", false, [](float x, float /*y*/) {
      return static_cast<float>(1 / (1 + std::exp(-static_cast<double>(x))));
    });
  }
}

TEST_CASE("a mean of codes with the same scale rounds its ties to even", "[model][quantised]") {
  Random random{1};
  const Tensor x = random_bytes(uint8, {1, 500, 1, 2}, random);
  const Integers codes = integers_of(x);
  Integers means;
  for (std::size_t i = 0; i < codes.size(); i += 2)
    means.push_back(nearest_code(static_cast<float>(codes[i] + codes[i + 1] - 14) / 2, 7));
  CodedGraph g;
  const std::vector<Value> operands{g.input(x), g(0.0237F), g(uint8, 7), g(0.0237F), g(uint8, 7)};
  CHECK(integers_of(g.exact(g("com.microsoft.QLinearAveragePool", operands,
                              {{"kernel_shape", Shape{1, 2}}}))) == means);
  CHECK(integers_of(g.exact(g("com.microsoft.QLinearGlobalAveragePool", operands))) == means);
}

TEST_CASE("quantised attention is attention on the dequantised operands, with its mask and past",
          "[model][quantised]") {
  Random random{1};
  CodedGraph g;
  const Value x = g.input(random_bytes(uint8, {2, 5, 8}, random));
  const Value w = g(random_bytes(int8, {8, 24}, random));
  const Value bias = g(random_tensor({24}, random));
  const Value lengths = g.input(tensor_of(int32, {8, 4}, {2}));
  const Value past = g.input(random_tensor({2, 2, 2, 3, 4}, random));
  const Attributes heads{{"num_heads", 2}};
  const Value floats = g("com.microsoft.Attention",
                         {g("DequantizeLinear", {x, g(0.01F), g(uint8, 99)}),
                          g("DequantizeLinear", {w, g(0.004F)}), bias, lengths, past},
                         heads);
  const Value codes = g("com.microsoft.QAttention",
                        {x, w, bias, g(0.01F), g(0.004F), lengths, g(uint8, 99), {}, past}, heads);
  CHECK_THAT(floats_of(g.once(codes)), is_close_to(g.once(floats, {.passes = {.fuse = false}})));
}

TEST_CASE("a bad scale or zero point is refused by name", "[model][quantised]") {
  for (const bool is_open : {false, true}) {
    const auto quantised = [&](const Tensor& scale, const Tensor& zero) {
      CodedGraph g;
      g.is_open = is_open;
      const Value x = g.input(Tensor{uint8, Shape{2, 3}});
      return g.once(g("DequantizeLinear", {x, g(scale), g(zero)}));
    };
    const Tensor zero{uint8, Shape{}};
    for (const float bad : {0.0F, -0.0F, not_a_number, std::numeric_limits<float>::infinity()})
      CHECK_REFUSED(quantised(Tensor::scalar(bad), zero), "x_scale", "finite and not zero");
    CHECK_REFUSED(quantised(Tensor{Floats{1, 0, 1}, {3}}, Tensor{uint8, Shape{3}}), "x_scale",
                  "not zero");
    CHECK_REFUSED(quantised(Tensor{Floats{1, 1}, {2}}, Tensor{uint8, Shape{2}}),
                  "x_scale has shape [2]", "[3]");
    CHECK_REFUSED(quantised(Tensor{Floats{1, 1, 1}, {3}}, zero), "x_zero_point has shape");
    CHECK_REFUSED(quantised(Tensor::scalar(1.0F), Tensor{int8, Shape{}}), "x_zero_point is int8",
                  "uint8");
  }
  const Tensor matrix{uint8, Shape{2, 2}};
  CHECK_REFUSED(output_of_node("MatMulInteger", {matrix, matrix, Tensor{uint8, Shape{3}}}),
                "a_zero_point has shape [3]");
}

}  // namespace
}  // namespace sennit::test::integer_operators
