// Flat, offset, long, tiny and not finite inputs, and shapes that could take too much memory or
// time.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "model/hard_numbers.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

RunGraph on_cpu(Isa isa = supported_isas().back()) {
  return [isa](const Graph& graph, const Tensor& input) {
    Context team{ThreadPool{2}};
    return Model{graph, {.isa = isa}}.run(team, {input})[0];
  };
}

Profile profile_of(const Graph& graph, const Tensor& input) {
  Context context;
  return Model{graph}.profile(context, {input});
}

std::int64_t steps_of_kind(const Profile& profile, std::string_view kernel) {
  return std::ranges::count(profile.steps, kernel, &StepProfile::kernel);
}

TEST_CASE("means and norms of flat and offset maps are right to the last bits", "[model]") {
  for (const Isa isa : tested_isas()) {
    CAPTURE(to_string(isa));
    for (const std::int64_t side : {7, 112}) check_statistics(on_cpu(isa), side);
  }
}

TEST_CASE("reductions of a million terms do not drift", "[model]") {
  Random random{1};
  for (const auto& [offset, spread] : {std::pair{0.1F, 0.0F}, {30000, 1}}) {
    const Tensor x = around(offset, spread, {1, 1, 1 << 20}, random);
    double sum = 0;
    double squares = 0;
    for (const double value : x.values()) {
      sum += value;
      squares += value * value;
    }
    CHECK(worst_ulps(run_node("ReduceSum", {x}), {sum}) <= 1);
    CHECK(worst_ulps(run_node("ReduceL1", {x}), {sum}) <= 1);
    CHECK(worst_ulps(run_node("ReduceMean", {x}), {sum / (1 << 20)}) <= 1);
    CHECK(worst_ulps(run_node("ReduceSumSquare", {x}), {squares}) <= 1);
    CHECK(worst_ulps(run_node("ReduceL2", {x}), {std::sqrt(squares)}) <= 1);
    CHECK(worst_ulps(run_node("LpPool", {x}, {{"kernel_shape", {1 << 20}}}),
                     {std::sqrt(squares)}) <= 2);
  }
}

TEST_CASE("random poolings match their definition, in either layout", "[model]") {
  for (std::int64_t seed = 0; seed < cases(200); ++seed) {
    Random random{seed};
    const Shape size{random.between(1, 9), random.between(1, 90)};
    Shape kernel, stride, dilation, pads(4), out;
    for (const int i : {0, 1}) {
      dilation.push_back(random.pick({1, 1, 2}));
      kernel.push_back(
          random.between(1, std::min<std::int64_t>((size[i] - 1) / dilation[i] + 1, 25)));
      stride.push_back(random.pick({1, 1, 2, 3}));
      pads[i] = random.between(0, kernel[i] - 1);
      pads[i + 2] = random.between(0, kernel[i] - 1);
      out.push_back(
          (size[i] + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilation[i] - 1) / stride[i] + 1);
    }
    const std::int64_t channels = random.pick({1, 2, 5, 70});
    const bool counts_padding = random.one_in(2);
    const Tensor x =
        around(random.pick<float>({0, 1000}), 1, {1, channels, size[0], size[1]}, random);
    Doubles means, maxima;
    for (std::int64_t i = 0; i < channels * out[0] * out[1]; ++i) {
      Doubles window;
      for (std::int64_t tap = 0; tap < kernel[0] * kernel[1]; ++tap) {
        const std::int64_t row =
            i / out[1] % out[0] * stride[0] + tap / kernel[1] * dilation[0] - pads[0];
        const std::int64_t column =
            i % out[1] * stride[1] + tap % kernel[1] * dilation[1] - pads[1];
        if (row >= 0 && row < size[0] && column >= 0 && column < size[1])
          window.push_back(x.values()[(i / out[1] / out[0] * size[0] + row) * size[1] + column]);
      }
      means.push_back(
          std::accumulate(window.begin(), window.end(), 0.0) /
          static_cast<double>(counts_padding ? kernel[0] * kernel[1] : std::ssize(window)));
      maxima.push_back(std::ranges::max(window));
    }
    CAPTURE(seed);
    Attributes attributes{
        {"kernel_shape", kernel}, {"strides", stride}, {"dilations", dilation}, {"pads", pads}};
    REQUIRE(worst_ulps(run_node("MaxPool", {x}, attributes), maxima) == 0);
    attributes.set({"count_include_pad", counts_padding ? 1 : 0});
    REQUIRE(worst_ulps(run_node("AveragePool", {x}, attributes), means, 1) <= 3);
  }
}

TEST_CASE("a wide moving average runs over a long signal", "[model]") {
  Random random{1};
  const Tensor x = around(1000, 1, {1, 1, 160'000}, random);
  Doubles sums{0};
  for (const float value : x.values()) sums.push_back(sums.back() + value);
  Doubles means;
  for (std::size_t i = 512; i < sums.size(); ++i) means.push_back((sums[i] - sums[i - 512]) / 512);
  CHECK(worst_ulps(run_node("AveragePool", {x}, {{"kernel_shape", {512}}}), means) <= 1);
}

TEST_CASE("fusion keeps a shift that takes an offset off the data before its scale", "[model]") {
  Random random{1};
  const std::int64_t channels = GENERATE(3, 16);
  const float offset = GENERATE(10.0F, 1000.0F, 30000.0F);
  const Tensor x = around(offset, 1, {1, channels, 8, 8}, random);
  const auto each = [&](float value) { return Tensor{Floats(channels, value), {channels}}; };
  const auto check = [&](const std::function<Value(Graph&, Value)>& build, double scale,
                         double shift) {
    Doubles expected;
    for (const float value : x.values())
      expected.push_back((value - double{offset}) * scale + shift);
    CHECK(worst_ulps(on_cpu()(graph_of(build), x), expected, 1) <= 2);
  };
  const auto centred = [&](Graph& g, Value input) {
    return g.add("Sub", {input, g.constant(Tensor::scalar(offset))});
  };
  const auto number = [](Graph& g, float value) { return g.constant(Tensor::scalar(value)); };
  check(
      [&](Graph& g, Value v) {
        return g.add("Div", {centred(g, v), number(g, 0.7F)});
      },
      1 / double{0.7F}, 0);
  check([&](Graph& g, Value v) { return g.add("Mul", {centred(g, v), number(g, 0.7F)}); }, 0.7F, 0);
  check([&](Graph& g, Value v) { return g.add("Add", {centred(g, v), number(g, 0.1F)}); }, 1, 0.1F);
  check(
      [&](Graph& g, Value v) {
        return g.add("Mul", {centred(g, g.add("Mul", {v, number(g, 1)})), number(g, 0.7F)});
      },
      0.7F, 0);
  check(
      [&](Graph& g, Value v) {
        const Value copy =
            g.add("Conv", {v, g.constant({Floats(channels, 1), {channels, 1, 1, 1}})},
                  {{"group", channels}});
        return g.add("Div", {centred(g, copy), number(g, 0.7F)});
      },
      1 / double{0.7F}, 0);
  if (offset < 100) return;  // a batch norm with so small a mean is merged, as in other runtimes
  check(
      [&](Graph& g, Value v) {
        return g.add("BatchNormalization",
                     {v, g.constant(each(0.7F)), g.constant(each(0.1F)), g.constant(each(offset)),
                      g.constant(each(1))},
                     {{"epsilon", 0.0}});
      },
      0.7F, 0.1F);
}

TEST_CASE("fusion leaves an exact difference of large values exact", "[model]") {
  Random random{1};
  const Tensor x = around(30000, 1, {50, 2}, random);
  Doubles expected;
  for (std::size_t i = 0; i < 100; i += 2)
    expected.push_back((x.values()[i] - x.values()[i + 1] + double{0.1F}) / 0.7F);
  const Graph graph = graph_of([](Graph& g, Value v) {
    const Value difference = g.add("MatMul", {v, g.constant({Floats{1, -1}, {2, 1}})});
    return g.add("Div", {g.add("Add", {difference, g.constant(Tensor::scalar(0.1F))}),
                         g.constant(Tensor::scalar(0.7F))});
  });
  CHECK(worst_ulps(on_cpu()(graph, x), expected, 1) <= 2);
}

TEST_CASE("a tiny residual or bias reaches a logarithm behind a layer", "[model]") {
  Random random{1};
  const Shape shape = GENERATE(Shape{2}, Shape{3, 2});
  Floats addend;
  Doubles expected;
  for (int i = 0; i < 6; ++i)
    expected.push_back(std::log(double{addend.emplace_back(i % 2 == 0 ? 1e-40F : 2)}));
  addend.resize(detail::size_of(shape));
  const Graph graph = graph_of([&](Graph& g, Value v) {
    const Value sums = g.add("MatMul", {v, g.constant(random_tensor({4, 2}, random))});
    return g.add("Log", {g.add("Relu", {g.add("Add", {sums, g.constant({addend, shape})})})});
  });
  CHECK(worst_ulps(on_cpu()(graph, {Floats(12), {3, 4}}), expected) <= 1);
}

TEST_CASE("subnormal numbers are kept outside products, on every worker", "[model]") {
  for (const Isa isa : tested_isas()) {
    CAPTURE(to_string(isa));
    for (const std::int64_t count : {3, 100'000}) check_subnormals(on_cpu(isa), count);
  }
}

TEST_CASE("Exp and Sigmoid are right from zero through the subnormals to infinity", "[model]") {
  constexpr float endless = std::numeric_limits<float>::infinity();
  Floats x{-endless, -1e30F, 1e30F, endless, not_a_number, 1e-40F};
  for (int i = -11000; i <= 9000; ++i) x.push_back(static_cast<float>(i) / 100);
  Doubles powers, sigmoids;
  for (const double value : x) {
    powers.push_back(std::exp(value));
    sigmoids.push_back(1 / (1 + std::exp(-value)));
  }
  for (const Isa isa : tested_isas()) {
    CAPTURE(to_string(isa));
    const auto apply = [&](const char* op) {
      return on_cpu(isa)(graph_of([&](Graph& g, Value v) { return g.add(op, {v}); }),
                         {x, {std::ssize(x)}});
    };
    CHECK(worst_ulps(apply("Exp"), powers) <= 4);
    CHECK(worst_ulps(apply("Sigmoid"), sigmoids) <= 4);
  }
}

TEST_CASE("a NaN spreads through a stack of convolutions only as far as their windows", "[model]") {
  Random random{1};
  Tensor x = random_tensor({1, 32, 48, 48}, random);
  x.values()[24 * 48 + 24] = not_a_number;
  const Tensor y =
      on_cpu()(graph_of([&](Graph& graph, Value value) {
                 for (int layer = 0; layer < 8; ++layer)
                   value = graph.add(
                       "Conv", {value, graph.constant(around(0, 0.1F, {32, 32, 3, 3}, random))},
                       {{"pads", {1, 1, 1, 1}}});
                 return value;
               }),
               x);
  CHECK(std::ranges::count_if(y.values(), [](float value) { return std::isnan(value); }) ==
        32 * 17 * 17);
}

TEST_CASE("an infinity reaches only its own outputs of a ConvTranspose", "[model]") {
  check_transposed_infinity(on_cpu());
}

TEST_CASE("a ConvTranspose multiplies no zero for its stride or its dilation", "[model]") {
  Random random{1};
  const Tensor x = random_tensor({1, 4, 256, 256}, random);
  for (const std::int64_t dilation : {1, 15, 16}) {
    const Profile profile = profile_of(
        graph_of([&](Graph& g, Value v) {
          return g.add("ConvTranspose", {v, g.constant(random_tensor({4, 4, 3, 3}, random))},
                       {{"strides", {2, 2}}, {"dilations", {dilation, dilation}}});
        }),
        x);
    double flops = 0;
    for (const StepProfile& step : profile.steps) flops += step.kernel == "conv" ? step.flops : 0;
    CHECK(flops <= 1.15 * 2 * x.size() * 4 * 9);
    CHECK(steps_of_kind(profile, "conv") <= 4);
  }
  const Graph wide = graph_of([&](Graph& g, Value v) {
    return g.add("ConvTranspose", {v, g.constant(random_tensor({4, 1, 32, 32}, random))},
                 {{"strides", {32, 32}}, {"dilations", {3, 3}}});
  });
  CHECK(steps_of_kind(profile_of(wide, random_tensor({1, 4, 3, 3}, random)), "conv") == 1);
}

TEST_CASE("MatMul broadcasts any batch axes, of floats and of integers", "[model]") {
  for (std::int64_t seed = 0; seed < cases(150); ++seed) {
    Random random{seed};
    const std::int64_t rows = random.pick({1, 3, 9}), depth = random.pick({1, 4, 7}),
                       columns = random.pick({1, 2, 8});
    Shape left, right, out;
    for (std::int64_t axes = random.between(1, 3); axes > 0; --axes) {
      const std::int64_t size = random.between(2, 3);
      left.push_back(random.one_in(2) ? size : 1);
      right.push_back(random.one_in(2) ? size : 1);
      out.push_back(std::max(left.back(), right.back()));
    }
    const auto matrix_in = [&](const Shape& batch, std::int64_t index) {
      std::int64_t matrix = 0;
      for (std::int64_t axis = std::ssize(out), step = 1; axis-- > 0;
           index /= out[axis], step *= batch[axis])
        matrix += index % out[axis] % batch[axis] * step;
      return matrix;
    };
    const auto whole_numbers = [&](Shape shape, const Shape& matrix) {
      shape.insert(shape.end(), matrix.begin(), matrix.end());
      Tensor tensor = random_tensor(shape, random);
      for (float& value : tensor.values()) value = std::round(9 * value);
      return tensor;
    };
    const Tensor a = whole_numbers(left, {rows, depth});
    const Tensor b = whole_numbers(right, {depth, columns});
    Doubles expected(detail::size_of(out) * rows * columns);
    for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
      for (std::int64_t k = 0, matrix = i / rows / columns; k < depth; ++k) {
        expected[i] +=
            a.values()[(matrix_in(left, matrix) * rows + i / columns % rows) * depth + k] *
            b.values()[(matrix_in(right, matrix) * depth + k) * columns + i % columns];
      }
    }
    CAPTURE(seed);
    const bool left_is_input = random.one_in(2);
    const std::int64_t type = random.pick({1, 6, 7});
    const Graph graph = graph_of([&](Graph& g, Value x) {
      const auto cast = [&](Value value, std::int64_t to) {
        return g.add("Cast", {value}, {{"to", to}});
      };
      return cast(g.add("MatMul", {cast(left_is_input ? x : g.constant(a), type),
                                   cast(left_is_input ? g.constant(b) : x, type)}),
                  1);
    });
    REQUIRE(worst_ulps(run_once(graph, {left_is_input ? a : b})[0], expected) == 0);
  }
}

TEST_CASE("MatMul does not repeat its weights for each item of a batch", "[model]") {
  Random random{1};
  const Tensor x = random_tensor({200, 8, 1, 64}, random);
  // As inputs, any copy of the weights would show in the arena.
  const Tensor weights = random_tensor({8, 64, 64}, random);
  const bool weights_first = GENERATE(false, true);
  Graph graph;
  const Value rows = graph.input("x");
  const Value w = graph.input("w");
  graph.output(weights_first ? graph.add("MatMul", {w, graph.add("Transpose", {rows},
                                                                 {{"perm", {0, 1, 3, 2}}})})
                             : graph.add("MatMul", {rows, w}));
  Context context;
  CHECK(Model{graph}.profile(context, {x, weights}).arena_bytes <= 2 * std::ssize(x.bytes()));
}

}  // namespace
}  // namespace sennit::test
