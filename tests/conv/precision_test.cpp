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
#include "support/skip.hpp"

namespace sennit::test {
namespace {

/// Makes the cost rule take this CPU's bf16 for fast, so that its kernels are reached.
struct FastBf16 {
  explicit FastBf16(bool on_amx) {
    detail::extensions().fast_bf16 = true;
    detail::extensions().amx_bf16 = on_amx;
  }
  ~FastBf16() { current = before; }

  detail::Extensions& current = detail::extensions();
  detail::Extensions before = current;
};

ConvProblem with_rounded_factors(ConvProblem problem) {
  for (std::vector<float>* values : {&problem.input, &problem.weights}) {
    for (float& value : *values) value = bf16{value};
  }
  return problem;
}

void rounds_only_its_factors() {
  Context alone;
  Context team{ThreadPool{3}};
  std::int64_t rounded = 0;
  for (std::int64_t seed = 0; seed < cases(300); ++seed) {
    Random random{5000 + seed};
    ConvProblem problem = random_conv(random_shape(random), random);
    problem.epilogue = random_epilogue(random, problem.shape.filters, problem.shape.output_size());
    const std::vector<double> exact = problem.reference();
    const Fenced input{problem.input, seed % 2 == 0};
    for (const ConvAlgorithm algorithm : every_algorithm) {
      INFO("seed " << seed << ": " << describe(problem.shape) << ", " << to_string(algorithm));
      const Conv2d<bf16> conv = problem.plan<bf16>({.algorithm = algorithm});
      std::vector<float> output = problem.blank_output();
      conv.run(alone, input.span(), output, problem.epilogue.residual);
      if (conv.precision() == Precision::float32) {
        REQUIRE_THAT(output, IsCloseTo(exact));
      } else if (conv.algorithm() == ConvAlgorithm::mec) {
        REQUIRE_THAT(output, IsCloseTo(with_rounded_factors(problem).reference()));
        ++rounded;
      } else {
        REQUIRE_THAT(output, IsCloseTo(exact, 1e-2));
      }
      REQUIRE(same_bits(problem.run(conv, team), output));
    }
  }
  CHECK(rounded > 0);
}

void is_right_across_blocks() {
  Context team{ThreadPool{2}};
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    Random random{6000 + seed};
    const std::int64_t taps = random.pick({1, 3});
    ConvProblem problem = random_conv({.height = random.between(3, 17),
                                       .width = random.between(3, 17),
                                       .channels = random.between(24, 1000 / taps),
                                       .filters = random.between(9, 300 / taps),
                                       .kernel = {taps, taps},
                                       .padding = {taps / 2, taps / 2, 0, taps / 2}},
                                      random);
    problem.epilogue = random_epilogue(random, problem.shape.filters, problem.shape.output_size());
    INFO("seed " << seed << ": " << describe(problem.shape));
    const auto conv = problem.plan<bf16>({.algorithm = ConvAlgorithm::mec});
    const bool rounds = conv.precision() == Precision::bfloat16;
    REQUIRE_THAT(problem.run(conv, team),
                 IsCloseTo((rounds ? with_rounded_factors(problem) : problem).reference()));
  }
}

/// With 33 channels, neighbouring taps share a bf16 word.
ConvProblem layer_of_odd_channels() {
  Random random{1};
  return random_conv({.height = 20,
                      .width = 20,
                      .channels = 33,
                      .filters = 96,
                      .kernel = {3, 3},
                      .padding = {1, 1, 1, 1}},
                     random);
}

void confines_a_nan() {
  ConvProblem problem = layer_of_odd_channels();
  const auto conv = problem.plan<bf16>({.algorithm = ConvAlgorithm::mec});
  CHECK(conv.precision() == Precision::bfloat16);
  const std::size_t channel = GENERATE(0, 32);
  problem.input[(1 * 20 + 2) * 33 + channel] = not_a_number;
  Context context;
  CHECK(std::ranges::count_if(problem.run(conv, context), [](float x) { return std::isnan(x); }) ==
        9 * 96);
}

void replaces_both_halves() {
  Random random{2};
  const Conv2dShape shape{
      .height = 12, .width = 12, .channels = 301, .filters = 80, .kernel = {3, 3}};
  const ConvAlgorithm algorithm = GENERATE(ConvAlgorithm::mec, ConvAlgorithm::winograd);
  Conv2d<bf16> conv = random_conv(shape, random).plan<bf16>({.algorithm = algorithm});
  const ConvProblem next = random_conv(shape, random);
  conv.set_weights(next.weights, next.epilogue.bias);
  Context context;
  CHECK(same_bits(next.run(conv, context),
                  next.run(next.plan<bf16>({.algorithm = algorithm}), context)));
}

void leaves_bf16_for_an_infinite_weight() {
  const ConvProblem finite = layer_of_odd_channels();
  // The last channel of the first tap shares its word, and its slice, with the second tap.
  ConvProblem infinite = finite;
  infinite.weights[32 * 96 + 5] = std::numeric_limits<float>::infinity();
  Conv2d<bf16> conv = finite.plan<bf16>({.algorithm = ConvAlgorithm::mec});
  Context context;
  const std::vector<float> before = finite.run(conv, context);
  conv.set_weights(infinite.weights, infinite.epilogue.bias);
  CHECK(conv.precision() == Precision::float32);
  const std::vector<float> output = infinite.run(conv, context);
  CHECK(std::ranges::count_if(output, [](float x) { return std::isinf(x); }) == 19 * 19);
  CHECK(std::ranges::none_of(output, [](float x) { return std::isnan(x); }));
  conv.set_weights(finite.weights, finite.epilogue.bias);
  CHECK(conv.precision() == Precision::bfloat16);
  CHECK(same_bits(finite.run(conv, context), before));
}

void check_bf16_kernels(bool on_amx) {
  const FastBf16 cpu{on_amx};
  SECTION("a bf16 convolution rounds its factors and nothing else, or says that it is fp32") {
    rounds_only_its_factors();
  }
  SECTION("large bf16 layers are right across blocks of rows, columns and depth") {
    is_right_across_blocks();
  }
  SECTION("a NaN reaches only its own windows in bf16, though odd channels share words") {
    confines_a_nan();
  }
  SECTION("new weights replace both halves of each bf16 word") { replaces_both_halves(); }
  SECTION("a weight that is not finite takes the layer to fp32, and a finite one back") {
    leaves_bf16_for_an_infinite_weight();
  }
}

TEST_CASE("bf16 convolutions in vectors", "[kernels][needs-bf16]") {
  SKIP_UNLESS(has_bf16(), "AVX-512 BF16");
  check_bf16_kernels(false);
}

TEST_CASE("bf16 convolutions on the matrix unit", "[kernels][needs-amx]") {
  SKIP_UNLESS(has_amx(), "AMX");
  check_bf16_kernels(true);
}

TEST_CASE("a bf16 convolution under a cap on the instruction set is the fp32 one") {
  Random random{3};
  const ConvProblem problem =
      random_conv({.height = 9, .width = 9, .channels = 128, .filters = 128}, random);
  const auto conv = problem.plan<bf16>({.isa = Isa::portable});
  Context context;
  CHECK(conv.precision() == Precision::float32);
  CHECK(same_bits(problem.run(conv, context), problem.run({.isa = Isa::portable})));
}

}  // namespace
}  // namespace sennit::test
