// What Winograd's guard against outliers costs: one plan with it and one without take turns on one
// thread. The layers have no bias, which is the guard's slower case.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <sennit/conv.hpp>

#include "conv/layers.hpp"
#include "support/random.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

/// Sets all channels of the pixels outside a disc.
std::vector<float> masked(std::vector<float> input, const Conv2dShape& shape, float outside) {
  for (std::int64_t i = 0; i < std::ssize(input); ++i) {
    const std::int64_t y = 2 * (i / shape.channels / shape.width) - shape.height;
    const std::int64_t x = 2 * (i / shape.channels % shape.width) - shape.width;
    if (3 * (y * y + x * x) > 2 * shape.height * shape.width) input[detail::to_size(i)] = outside;
  }
  return input;
}

/// The time with the guard over that without, or 0 if the layer is not Winograd's.
double slowdown(const Conv2dShape& shape, const std::vector<float>& input, test::Random& random) {
  const std::vector<float> weights = random.values(shape.weights_size());
  std::vector<float> output(detail::to_size(shape.output_size()));
  const detail::LayerOperands<4> operands{
      {input, shape.input_shape()}, {output, shape.output_shape()}, {}, {}};
  const auto& kernels = conv_kernels(detail::ThisBuild{}, supported_isas().back());
  Context context;
  std::vector<std::function<void()>> runs;
  for (const bool guarded : {false, true}) {
    const std::shared_ptr<const detail::ConvPlan> plan =
        plan_conv(kernels, nullptr, detail::check_shape(shape), {}, {.confines_outliers = guarded});
    if (plan->algorithm() != ConvAlgorithm::winograd) return 0;
    detail::PackedWeights packed = plan->allocate();
    plan->pack(weights.data(), {}, packed);
    runs.emplace_back(
        [&, plan, packed] { plan->run(detail::runner_of(context), packed, operands); });
  }
  const auto warm_seconds = [](const std::function<void()>& run) {
    run();
    return time_runs(run, 2);
  };
  std::vector<double> ratios;
  while (ratios.size() < 25) {
    const double plain = warm_seconds(runs[0]);
    ratios.push_back(warm_seconds(runs[1]) / plain);
  }
  return median(ratios);
}

void report() {
  std::map<std::string, std::vector<double>> rows;
  test::Random random{1};
  for (const Layer& layer : standard_layers()) {
    const std::vector<float> input = random.values(layer.shape.input_size());
    const double ordinary = slowdown(layer.shape, input, random);
    if (ordinary == 0) continue;
    rows[layer.suite + ", ordinary data"].push_back(ordinary);
    if (layer.suite != "mec") continue;
    rows["mec, a disc among zeros"].push_back(
        slowdown(layer.shape, masked(input, layer.shape, 0), random));
    rows["mec, a disc among NaN"].push_back(
        slowdown(layer.shape, masked(input, layer.shape, test::not_a_number), random));
  }
  std::cout << "| Suite and input | Layers | Geometric mean | Worst |\n|---|--:|--:|--:|\n"
            << std::fixed << std::setprecision(3);
  for (const auto& [name, ratios] : rows) {
    double logarithms = 0;
    for (const double ratio : ratios) logarithms += std::log(ratio);
    std::cout << "| " << name << " | " << ratios.size() << " | "
              << std::exp(logarithms / static_cast<double>(ratios.size())) << " | "
              << std::ranges::max(ratios) << " |\n";
  }
}

}  // namespace
}  // namespace sennit::bench

int main() try { sennit::bench::report(); } catch (const std::exception& error) {
  std::cerr << "outliers: " << error.what() << '\n';
  return 1;
}
