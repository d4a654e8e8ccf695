#include <algorithm>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include <sennit/quantised.hpp>

#include "support/conv_problem.hpp"
#include "support/fenced.hpp"
#include "support/kernels.hpp"
#include "support/matchers.hpp"
#include "support/reference_codes.hpp"
#include "support/teams.hpp"

namespace sennit::test::quantised_layers {
namespace {

using std::int64_t;

template <class T>
std::vector<T> random_codes(int64_t count, int64_t least, int64_t most, Random& random) {
  std::vector<T> codes(detail::to_size(count));
  for (T& code : codes) code = static_cast<T>(random.between(least, most));
  return codes;
}

struct CodeProblem {
  Conv2dShape shape;
  std::vector<u8> input;
  std::vector<i8> weights;
  std::vector<float> scales{1};
  std::vector<std::int32_t> bias{};
  QuantisedOptions options{};

  [[nodiscard]] Conv2d<u8> layer(Isa isa, ConvAlgorithm algorithm) const {
    QuantisedOptions own = options;
    own.isa = isa;
    own.algorithm = algorithm;
    return {shape, {weights, scales, bias}, own};
  }

  /// Returns the exact sums times the input's scale and their filters', over `divisor`.
  [[nodiscard]] std::vector<float> reference(float divisor = 1) const {
    Integers centred(input.begin(), input.end());
    for (int64_t& code : centred) code -= options.input.zero_point;
    std::vector<float> values;
    for (const int64_t sum :
         reference_integer_conv(shape, centred, {weights.begin(), weights.end()})) {
      const std::size_t filter = values.size() % detail::to_size(shape.filters);
      values.push_back(static_cast<float>(sum + (bias.empty() ? 0 : bias[filter])) *
                       (options.input.scale * scales[filter % scales.size()] / divisor));
    }
    return values;
  }
};

CodeProblem random_problem(const Conv2dShape& shape, Random& random) {
  CodeProblem problem{shape, random_codes<u8>(shape.input_size(), 0, 255, random),
                      random_codes<i8>(shape.weights_size(), -128, 127, random),
                      random.values(random.one_in(3) ? 1 : shape.filters)};
  for (float& scale : problem.scales) scale = 0.002F + scale / 1000;
  if (!random.one_in(3))
    problem.bias = random_codes<std::int32_t>(shape.filters, -20'000, 20'000, random);
  problem.options.input = {0.03F, static_cast<std::int32_t>(random.pick({0, 255, 128, 77}))};
  problem.options.output = {random.pick<float>({0.01F, 0.1F}),
                            static_cast<std::int32_t>(random.between(0, 255))};
  return problem;
}

/// Bytes that end at a page which cannot be touched.
struct FencedCodes {
  Fenced memory;
  std::span<u8> codes;

  explicit FencedCodes(const std::vector<u8>& values)
      : memory(std::vector<float>(values.size() / 4 + 1), true),
        codes(
            std::span{reinterpret_cast<u8*>(memory.span().data()), memory.span().size_bytes()}.last(
                values.size())) {
    std::ranges::copy(values, codes.begin());
  }
};

TEST_CASE("a convolution of codes equals its definition bit for bit, whatever computes it",
          "[quantised][kernels]") {
  std::vector<Context> contexts = every_context();
  std::set<ConvAlgorithm> seen;
  for (int64_t seed = 0; seed < cases(150); ++seed) {
    Random random{seed};
    Conv2dShape shape = random_shape(random);
    if (seed % 5 == 0) {
      shape = random_size(
          {.channels = random.between(8, 70), .filters = random.between(1, 90), .kernel = {3, 3}},
          random);
    }
    CodeProblem problem = random_problem(shape, random);
    INFO("seed " << seed << ": " << describe(shape));
    const bool clamps = random.one_in(2);
    if (clamps) problem.options.activation = Activation::clamp(-1, 2);
    const Quantisation out = problem.options.output;
    const int64_t low = clamps ? nearest_code(-1 / out.scale, out.zero_point) : 0;
    const int64_t high = clamps ? nearest_code(2 / out.scale, out.zero_point) : 255;
    std::vector<u8> codes;
    for (const float value : problem.reference(out.scale))
      codes.push_back(static_cast<u8>(nearest_code(value, out.zero_point, low, high)));
    std::vector<float> floats = problem.reference();
    for (float& value : floats) value = clamps ? std::clamp(value, -1.0F, 2.0F) : value;
    const FencedCodes input{problem.input};
    on_every_kernel([&](Isa isa) {
      for (const ConvAlgorithm algorithm : {ConvAlgorithm::mec, ConvAlgorithm::winograd}) {
        const Conv2d<u8> conv = problem.layer(isa, algorithm);
        if (conv.algorithm() == ConvAlgorithm::mec && algorithm != ConvAlgorithm::mec) continue;
        INFO(to_string(conv.algorithm()));
        seen.insert(conv.algorithm());
        const FencedCodes output{std::vector<u8>(codes.size(), 91)};
        conv.run(contexts[detail::to_size(random.between(0, 4))], input.codes, output.codes);
        REQUIRE(std::ranges::equal(output.codes, codes));
        std::vector<float> values(floats.size(), not_a_number);
        conv.run(contexts[0], problem.input, values);
        REQUIRE(std::ranges::equal(values, floats));
      }
    });
  }
  CHECK((seen.size() == 3 || cases(150) < 20));
}

TEST_CASE("the largest codes do not saturate at great depth", "[quantised][kernels]") {
  constexpr int64_t depth = 65'000;
  std::vector<i8> weights(depth, 127);
  weights.resize(2 * depth, -128);
  const std::vector<float> scale{1};
  Context context;
  on_every_kernel([&](Isa isa) {
    const Dense<u8> dense{{depth, 2}, {weights, scale}, {.isa = isa}};
    std::vector<float> sums(14);
    dense.run(context, std::vector<u8>(7 * depth, 255), sums);
    for (std::size_t i = 0; i < sums.size(); ++i)
      CHECK(sums[i] == static_cast<float>(depth * 255 * (i % 2 == 0 ? 127 : -128)));
  });
  weights.assign(70'000, -128);
  CHECK_REFUSED((Dense<u8>{{70'000, 1}, {weights, scale}}), "filter 0", "overflow");
}

TEST_CASE("Winograd on codes is exact up to its bound, and is not taken past it",
          "[quantised][kernels]") {
  Context context;
  for (const int64_t channels : {228, 229}) {
    for (const int zero : {0, 255}) {
      const Conv2dShape shape{.height = 9,
                              .width = 12,
                              .channels = channels,
                              .filters = 3,
                              .kernel = {3, 3},
                              .padding = Padding2d::all(1)};
      CodeProblem problem{shape, {}, {}};
      problem.options.input.zero_point = zero;
      // The left half gives the extreme sums, and the chequered right half the extreme transforms.
      for (int64_t i = 0; i < shape.input_size(); ++i) {
        const int64_t x = i / channels % 12;
        problem.input.push_back(
            static_cast<u8>(x < 6 || (x / 2 + i / channels / 24) % 2 == 0 ? 255 - zero : zero));
      }
      for (int64_t i = 0; i < shape.weights_size(); ++i)
        problem.weights.push_back(
            static_cast<i8>(i % 3 == 0 || (i % 3 == 1 && i / 3 / channels % 2 == 0) ? -128 : 127));
      const std::vector<float> expected = problem.reference();
      on_every_kernel([&](Isa isa) {
        const Conv2d<u8> conv = problem.layer(isa, ConvAlgorithm::winograd);
        CHECK(conv.algorithm() == (channels == 228 ? ConvAlgorithm::winograd : ConvAlgorithm::mec));
        std::vector<float> values(expected.size());
        conv.run(context, problem.input, values);
        CHECK(std::ranges::equal(values, expected));
      });
    }
  }
}

TEST_CASE("a dense layer of codes takes any number of rows, and rounds ties to even",
          "[quantised]") {
  const std::vector<i8> weights{1, 0, 0, -1, 0, 0};
  const std::vector<float> half{0.5F};
  const Dense<u8> dense{{3, 2}, {weights, half}, {.output = {1, 11}}};
  const std::vector<u8> input{1, 9, 9, 3, 9, 9, 5, 9, 9, 255, 9, 9};
  std::vector<u8> output(8);
  Context context;
  dense.run(context, input, output);
  CHECK(output == std::vector<u8>{11, 11, 13, 9, 13, 9, 139, 0});
}

TEST_CASE("layers of codes refuse bad scales, sizes and overlaps", "[quantised]") {
  const std::vector<i8> weights(6, 1);
  const std::vector<float> one{1};
  const std::vector<float> bad{1, 0};
  CHECK_REFUSED((Dense<u8>{{3, 2}, {weights, bad}}), "a scale of the weights is 0");
  CHECK_REFUSED((Dense<u8>{{2, 3}, {weights, bad}}), "scales", "needs 3");
  CHECK_REFUSED((Dense<u8>{{3, 3}, {weights, one}}), "weights", "needs 9");
  CHECK_REFUSED((Dense<u8>{{3, 2}, {weights, one}, {.input = {-1, 0}}}), "input.scale");
  CHECK_REFUSED((Conv2d<u8>{{.channels = 3, .filters = 2}, {weights, one}, {.output = {1, 256}}}),
                "zero point is 256");
  Context context;
  std::vector<u8> buffer(5);
  const Dense<u8> dense{{3, 2}, {weights, one}, {.activation = Activation::silu}};
  CHECK_REFUSED(dense.run(context, std::span{buffer}.first(3), std::span{buffer}.subspan(2, 2)),
                "overlap");
  CHECK_REFUSED(dense.run(context, std::span{buffer}.first(3), std::span{buffer}.last(2)),
                "no activation but a clamp");
}

}  // namespace
}  // namespace sennit::test::quantised_layers
