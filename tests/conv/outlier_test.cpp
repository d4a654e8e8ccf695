// A no-data value, a NaN or an infinity must reach only the outputs whose windows hold it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include <sennit/conv.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/fenced.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

constexpr float endless = std::numeric_limits<float>::infinity();

/// Sets a rectangle of pixels of one image, in one channel or in all.
void plant(ConvProblem& problem, float value, Random& random) {
  const Conv2dShape& s = problem.shape;
  const std::int64_t size = random.pick({1, 1, 1, 2, 9});
  const std::int64_t image = random.between(0, s.batch - 1), top = random.between(0, s.height - 1),
                     left = random.between(0, s.width - 1);
  const std::int64_t only = random.one_in(2) ? random.between(0, s.channels - 1) : -1;
  for (std::int64_t y = top; y < std::min(top + size, s.height); ++y) {
    for (std::int64_t x = left; x < std::min(left + size, s.width); ++x) {
      for (std::int64_t c = 0; c < s.channels; ++c) {
        if (only < 0 || c == only)
          problem.input[((image * s.height + y) * s.width + x) * s.channels + c] = value;
      }
    }
  }
}

/// The largest error of an output that the outlier leaves alone, against the largest clean output.
/// Any other output must be finite, infinite or NaN as its reference is.
double worst_clean_error(const std::vector<float>& output, const std::vector<double>& clean,
                         const std::vector<double>& reference) {
  double scale = 1e-30;
  for (const double value : clean) scale = std::max(scale, std::abs(value));
  double worst = 0;
  for (std::size_t i = 0; i < output.size(); ++i) {
    const bool same_kind = std::isfinite(reference[i]) ? std::isfinite(output[i])
                           : std::isnan(reference[i])  ? std::isnan(output[i])
                                                       : output[i] == reference[i];
    if (!same_kind) return endless;
    if (reference[i] == clean[i]) worst = std::max(worst, std::abs(output[i] - clean[i]) / scale);
  }
  return worst;
}

TEST_CASE("an outlier of any size reaches only its own windows, on every team", "[kernels]") {
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(250); ++seed) {
    Random random{9000 + seed};
    ConvProblem problem = random_conv(random_shape(random), random);
    problem.epilogue = random_epilogue(random, problem.shape.filters, problem.shape.output_size());
    problem.epilogue.activation = {};  // which would hide the outlier's own outputs
    const std::vector<double> clean = problem.reference();
    const auto outlier = random.pick<float>(
        {not_a_number, endless, -endless, 1e20F, -9999, 65535, -32768, 3000, 1000, 300, 100, 30});
    plant(problem, outlier, random);
    const std::vector<double> reference = problem.reference();
    const Fenced input{problem.input, seed % 2 == 0};
    for (const Isa isa : tested_isas()) {
      for (const ConvAlgorithm algorithm : every_algorithm) {
        INFO("seed " << seed << ": " << outlier << " in " << describe(problem.shape) << ", "
                     << to_string(algorithm) << " on " << to_string(isa));
        const Conv2d<float> conv = problem.plan({.algorithm = algorithm, .isa = isa});
        // The residual is the output itself, so a tile cannot be written twice.
        const bool adds = !problem.epilogue.residual.empty();
        std::vector<float> output = adds ? problem.epilogue.residual : problem.blank_output();
        conv.run(contexts.front(), input.span(), output,
                 std::span{output}.first(adds ? output.size() : 0));
        REQUIRE(worst_clean_error(output, clean, reference) <= 1e-4);
        REQUIRE(same_bits(problem.run(conv, contexts[random.between(1, 4)]), output));
      }
    }
  }
}

TEST_CASE("an outlier is found in a quiet channel beside a loud one, and among zeros",
          "[kernels]") {
  Random random{1};
  ConvProblem problem = random_conv(
      {.height = 24, .width = 24, .channels = 32, .filters = 32, .kernel = {3, 3}}, random);
  if (GENERATE(true, false)) {
    // An elevation in metres beside reflectances, with weights that make up for it.
    for (std::size_t i = 0; i < problem.input.size(); i += 32) problem.input[i] *= 8000;
    for (std::size_t i = 0; i < problem.weights.size(); ++i)
      problem.weights[i] /= i / 32 % 32 == 0 ? 8000 : 1;
  } else {
    std::ranges::fill(problem.input, 0.0F);
  }
  const std::vector<double> clean = problem.reference();
  problem.input[(9 * 24 + 14) * 32 + 5] = -9999;
  const std::vector<double> reference = problem.reference();
  for (const Isa isa : tested_isas()) {
    const auto output = problem.run({.algorithm = ConvAlgorithm::winograd, .isa = isa});
    CHECK(worst_clean_error(output, clean, reference) <= 1e-5);
  }
}

TEST_CASE("an outlier is found on an offset that the filters or the bias cancel", "[kernels]") {
  Random random{4};
  const std::int64_t channels = GENERATE(16, 64);
  ConvProblem problem = random_conv(
      {.height = 30, .width = 30, .channels = channels, .filters = 32, .kernel = {3, 3}}, random);
  for (float& value : problem.input) value = 500 + 30 * value;
  const bool by_bias = GENERATE(false, true);
  for (std::int64_t i = 0; i < channels * 32; ++i) {
    float sum = 0;
    for (std::int64_t tap = 0; tap < 9; ++tap) sum += problem.weights[tap * channels * 32 + i];
    (by_bias ? problem.epilogue.bias[i % 32] : problem.weights[i]) -= by_bias ? 500 * sum : sum;
  }
  const std::vector<double> clean = problem.reference();
  for (const std::int64_t pixel : {5 * 30 + 6, 14 * 30 + 21, 21 * 30 + 9, 27 * 30 + 26})
    std::fill_n(&problem.input[pixel * channels], channels, -9999.0F);
  const std::vector<double> reference = problem.reference();
  for (const Isa isa : tested_isas()) {
    const auto output = problem.run({.algorithm = ConvAlgorithm::winograd, .isa = isa});
    CHECK(worst_clean_error(output, clean, reference) <= 1e-4);
  }
}

TEST_CASE("no-data pixels are found beside a foreground on a background of zeros", "[kernels]") {
  Random random{5};
  ConvProblem problem = random_conv(
      {.height = 40, .width = 40, .channels = 32, .filters = 32, .kernel = {3, 3}}, random);
  problem.epilogue.bias.clear();
  const auto fill_rows = [&](std::int64_t first, std::int64_t count, float value) {
    std::fill_n(&problem.input[first * 40 * 32], count * 40 * 32, value);
  };
  const std::int64_t foreground_rows = GENERATE(1, 14);
  fill_rows(foreground_rows, 40 - foreground_rows, 0);
  const std::vector<double> clean = problem.reference();
  fill_rows(21, 19, -9999);
  const std::vector<double> reference = problem.reference();
  for (const Isa isa : tested_isas()) {
    const auto output = problem.run({.algorithm = ConvAlgorithm::winograd, .isa = isa});
    CHECK(worst_clean_error(output, clean, reference) <= 1e-4);
  }
}

TEST_CASE("Winograd leaves ordinary tiles to itself", "[kernels]") {
  // MEC adds whole numbers exactly, and Winograd's transforms round them.
  Random random{2};
  ConvProblem problem = random_conv({.height = 30,
                                     .width = 30,
                                     .channels = 64,
                                     .filters = 64,
                                     .kernel = {3, 3},
                                     .padding = {1, 1, 1, 1}},
                                    random);
  problem.epilogue.bias.clear();
  for (float& value : problem.input) value = std::max(std::round(100 * value), 0.0F);
  for (float& value : problem.weights) value = std::round(100 * value);
  const std::vector<float> by_mec = problem.run({.algorithm = ConvAlgorithm::mec});
  const std::vector<float> output = problem.run({.algorithm = ConvAlgorithm::winograd});
  for (std::size_t pixel = 0; pixel < 30 * 30; ++pixel)
    REQUIRE(!std::equal(&output[64 * pixel], &output[64 * pixel] + 64, &by_mec[64 * pixel]));
}

TEST_CASE("an infinite weight gives infinities of the right sign in its own filter", "[kernels]") {
  Random random{3};
  ConvProblem problem = random_conv(
      {.height = 14, .width = 14, .channels = 24, .filters = 40, .kernel = {3, 3}}, random);
  const std::vector<double> clean = problem.reference();
  problem.weights[(4 * 24 + 7) * 40 + 11] = endless;
  const std::vector<double> reference = problem.reference();
  for (const ConvAlgorithm algorithm : every_algorithm)
    CHECK(worst_clean_error(problem.run({.algorithm = algorithm}), clean, reference) <= 1e-4);
}

TEST_CASE("flat and offset maps are convolved as accurately as random ones", "[kernels]") {
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{9500 + seed};
    ConvProblem problem = random_conv(random_shape(random), random);
    const auto offset = random.pick<float>({255, 1000, 30000});
    const auto spread = random.pick<float>({0, 1});
    for (float& value : problem.input) value = offset + spread * value;
    // Weights of one sign, so that the outputs are as large as their terms.
    for (float& weight : problem.weights) weight = std::abs(weight);
    const IsCloseTo is_right{problem.reference()};
    for (const ConvAlgorithm algorithm : every_algorithm) {
      INFO("seed " << seed << ": " << describe(problem.shape) << ", " << to_string(algorithm));
      REQUIRE_THAT(problem.run({.algorithm = algorithm}), is_right);
    }
  }
}

}  // namespace
}  // namespace sennit::test
