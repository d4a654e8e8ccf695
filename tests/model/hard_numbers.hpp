#pragma once

// Inputs that random normal data hides the faults of, with references in `double`. The tests of
// the CPU and of the GPU both run them.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {

using Doubles = std::vector<double>;

/// Runs a graph of one input and one output on some device.
using RunGraph = std::function<Tensor(const Graph& graph, const Tensor& input)>;

/// `offset` +- `spread`.
inline Tensor around(float offset, float spread, const Shape& shape, Random& random) {
  Tensor tensor = random_tensor(shape, random);
  for (float& value : tensor.values()) value = offset + spread * value;
  return tensor;
}

/// A graph whose output is `build(graph, input)`.
inline Graph graph_of(const std::function<Value(Graph&, Value)>& build) {
  Graph graph;
  graph.output(build(graph, graph.input("x")));
  return graph;
}

/// The largest error in units of float's precision, each against its reference or `least_scale`.
/// Where the reference rounds to no finite float, the value must be the same.
inline double worst_ulps(const Tensor& values, const Doubles& reference,
                         double least_scale = 0x1p-126) {
  REQUIRE(values.size() == std::ssize(reference));
  double worst = 0;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    const float value = values.values()[i];
    const auto rounded = static_cast<float>(reference[i]);
    if (value == rounded || (std::isnan(value) && std::isnan(rounded))) continue;
    if (!std::isfinite(value) || !std::isfinite(rounded)) return HUGE_VAL;
    worst = std::max(worst, std::abs(value - reference[i]) /
                                std::max(std::abs(reference[i]), least_scale) * 0x1p23);
  }
  return worst;
}

/// The means and the standardised values of each run of `count` values.
struct RowStatistics {
  Doubles means;
  Doubles standardised;

  RowStatistics(const Tensor& x, std::int64_t count) {
    for (std::int64_t first = 0; first < x.size(); first += count) {
      const std::span<const float> row = x.values().subspan(first, count);
      double sum = 0;
      for (const float value : row) sum += value;
      const double mean = means.emplace_back(sum / static_cast<double>(count));
      double squares = 0;
      for (const float value : row) squares += (value - mean) * (value - mean);
      for (const float value : row)
        standardised.push_back((value - mean) /
                               std::sqrt(squares / static_cast<double>(count) + double{1e-5F}));
    }
  }
};

/// Each mean and norm of a map of `side` x `side`, in both layouts.
inline void check_statistics(const RunGraph& run, std::int64_t side) {
  Random random{side};
  for (const auto& [offset, spread] :
       {std::pair{1.0F, 0.0F}, {255, 0}, {0.1F, 0}, {1000, 1}, {30000, 1}}) {
    const Tensor x = around(offset, spread, {1, 4, side, side}, random);
    const RowStatistics expected{x, side * side};
    for (const bool channels_last : {false, true}) {
      CAPTURE(offset, spread, channels_last);
      const auto result = [&](const std::string& op, const std::vector<Tensor>& more,
                              const Attributes& attributes) {
        return run(graph_of([&](Graph& graph, Value input) {
                     // A pooling of one tap changes no value, and leaves the map in NHWC.
                     std::vector inputs{
                         channels_last ? graph.add("MaxPool", {input}, {{"kernel_shape", {1, 1}}})
                                       : input};
                     for (const Tensor& tensor : more) inputs.push_back(graph.constant(tensor));
                     return graph.add(op, inputs, attributes);
                   }),
                   x);
      };
      // A flat map of whole numbers has one right answer.
      const double allowed = spread == 0 && offset >= 1 ? 0 : 1;
      CHECK(worst_ulps(result("GlobalAveragePool", {}, {}), expected.means) <= allowed);
      CHECK(worst_ulps(result("ReduceMean", {list_of({2, 3})}, {}), expected.means) <= allowed);
      CHECK(worst_ulps(result("AveragePool", {}, {{"kernel_shape", {side, side}}}),
                       expected.means) <= allowed);
      const std::vector<Tensor> affine{{Floats(4, 1), {4}}, {Floats(4, 0), {4}}};
      const Doubles& normal = expected.standardised;
      CHECK(worst_ulps(result("InstanceNormalization", affine, {}), normal, 1) <= 3 * spread);
      CHECK(worst_ulps(result("GroupNormalization", affine, {{"num_groups", 4}}), normal, 1) <=
            3 * spread);
      CHECK(worst_ulps(result("LayerNormalization", {Tensor::scalar(1.0F)}, {{"axis", 2}}), normal,
                       1) <= 3 * spread);
    }
  }
}

/// `x / (x + 1e-38)` and its like, on enough values for a team to share.
inline void check_subnormals(const RunGraph& run, std::int64_t count) {
  const Tensor zeros{Floats(count), {1, 1, 1, count}};
  const auto tiny = [](Graph& graph) { return graph.constant(Tensor::scalar(1e-38F)); };
  const auto convolved = [](Graph& graph, Value x) {
    return graph.add("Conv", {x, graph.constant({Floats{0.7F}, {1, 1, 1, 1}})});
  };
  CHECK(floats_of(run(graph_of([&](Graph& g, Value x) {
                        return g.add("Div", {x, g.add("Add", {x, tiny(g)})});
                      }),
                      zeros)) == Floats(count));
  const Doubles logarithms(count, std::log(double{1e-38F}));
  CHECK(worst_ulps(run(graph_of([&](Graph& g, Value x) {
                         return g.add("Log", {g.add("Add", {convolved(g, x), tiny(g)})});
                       }),
                       zeros),
                   logarithms) <= 2);
  CHECK(worst_ulps(run(graph_of([&](Graph& g, Value x) {
                         return g.add("Log", {g.add("Clip", {convolved(g, x), tiny(g)})});
                       }),
                       zeros),
                   logarithms) <= 2);
  const Tensor small{Floats(count, 1e-42F), {count}};
  CHECK(worst_ulps(run(graph_of([](Graph& g, Value x) { return g.add("ReduceMean", {x}); }), small),
                   {1e-42F}) == 0);
  const Tensor logs =
      run(graph_of([](Graph& g, Value x) { return g.add("Log", {g.add("Softmax", {x})}); }),
          {Floats{0, -90, -95}, {3}});
  CHECK_THAT(floats_of(logs), IsCloseTo({0, -90, -95}, 1e-5));
}

/// An infinity in a strided or dilated ConvTranspose reaches only the outputs of its own taps.
inline void check_transposed_infinity(const RunGraph& run) {
  for (const auto& [taps, stride, dilation] : {std::array<std::int64_t, 3>{3, 2, 1},
                                               {4, 2, 1},
                                               {2, 3, 1},
                                               {3, 2, 3},
                                               {5, 3, 2},
                                               {3, 2, 16}}) {
    CAPTURE(taps, stride, dilation);
    Random random{taps};
    Tensor x = random_tensor({1, 3, 5, 5}, random);
    x.values()[25 + 12] = std::numeric_limits<float>::infinity();
    const Tensor y =
        run(graph_of([&, t = taps, s = stride, d = dilation](Graph& graph, Value input) {
              return graph.add("ConvTranspose",
                               {input, graph.constant(around(2, 1, {3, 2, t, t}, random))},
                               {{"strides", {s, s}}, {"dilations", {d, d}}});
            }),
            x);
    CHECK(std::ranges::count(y.values(), std::numeric_limits<float>::infinity()) ==
          2 * taps * taps);
    CHECK(std::ranges::none_of(y.values(), [](float value) { return std::isnan(value); }));
  }
}

}  // namespace sennit::test
