#pragma once

// Gradients that add up many flat or offset terms, for the tests of both devices.

#include <functional>

#include "model/hard_numbers.hpp"
#include "train/support.hpp"

namespace sennit::test {

inline void check_long_gradients(const std::function<TensorDict(const Net&)>& gradients_of,
                                 std::int64_t count) {
  const auto first_gradient = [&](Net& net, Value terms) {
    net.loss = [](Graph& graph, std::span<const Value> outputs) {
      return graph.add("ReduceSum", {outputs[0]}, {{"keepdims", 0}});
    };
    net.finish({terms});
    const Floats values = floats_of(gradients_of(net).get("p0"));
    return Tensor{values, {std::ssize(values)}};
  };
  const double total = static_cast<double>(count) * double{0.1F};

  Net table;  // every word of the batch is the same
  const Value words =
      table("Gather", {table.parameter({2, 3}), table.input({Ints(count, 1), {count}})});
  CHECK(worst_ulps(first_gradient(table, table("Mul", {words, table.scalar(0.1F)})),
                   {0, 0, 0, total, total, total}) <= 2);

  Net scale;
  const Value factor = scale.parameter({1});
  CHECK(worst_ulps(first_gradient(
                       scale, scale("Mul", {factor, scale.input({Floats(count, 0.1F), {count}})})),
                   {total}) <= 1);

  // With weights w on a norm's outputs y, dx = (w - mean(w) - y mean(w y)) / deviation.
  Net norm;
  const Tensor x = around(30000, 1, {1, count}, norm.random);
  const Tensor w = around(1, 1, {1, count}, norm.random);
  const Value y = norm("LayerNormalization", {norm.graph.parameter("p0", x), norm.scalar(1)});
  const Doubles normal = RowStatistics{x, count}.standardised;
  const auto [low, high] = std::ranges::minmax_element(normal);
  const double deviation =
      (x.values()[high - normal.begin()] - x.values()[low - normal.begin()]) / (*high - *low);
  double mean_w = 0;
  double mean_wy = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    mean_w += w.values()[i] / static_cast<double>(count);
    mean_wy += w.values()[i] * normal[i] / static_cast<double>(count);
  }
  Doubles expected;
  for (std::int64_t i = 0; i < count; ++i)
    expected.push_back((w.values()[i] - mean_w - normal[i] * mean_wy) / deviation);
  CHECK(worst_ulps(first_gradient(norm, norm("Mul", {y, norm.input(w)})), expected, 1) <= 4);
}

}  // namespace sennit::test
