#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include <sennit/cuda/conv.cuh>

#include "cuda/support.hpp"
#include "support/conv_problem.hpp"
#include "surface/cuda_conv.cuh"

namespace sennit::test {
namespace {

using Algorithm = cuda::ConvAlgorithm;
constexpr std::array gpu_algorithms{Algorithm::mec, Algorithm::fused, Algorithm::depthwise};

/// The operands are numbers that `P` holds, so every precision must meet fp32's tolerance.
template <class P>
void check_conv(ConvProblem problem, cuda::Conv2dOptions options) {
  if (!device_has(detail::format_of<P>)) return;
  INFO(describe(problem.shape) << " by " << to_string(options.algorithm) << " in format "
                               << static_cast<int>(detail::format_of<P>));
  options.activation = problem.epilogue.activation.activation;
  const cuda::Conv2d<P> conv{problem.shape, problem.weights, problem.epilogue.bias, options};
  REQUIRE(conv.algorithm() != Algorithm::automatic);
  if (options.algorithm != Algorithm::automatic) REQUIRE(conv.algorithm() == options.algorithm);
  if (options.max_workspace_bytes) REQUIRE(conv.workspace_bytes() <= *options.max_workspace_bytes);
  round_rows(detail::format_of<P>, problem.weights, std::ssize(problem.weights));
  round_rows(detail::format_of<P>, problem.input, std::ssize(problem.input));

  Rig rig;
  const OnDevice input{problem.input};
  const OnDevice residual{problem.epilogue.residual};
  const OnDevice output{problem.blank_output()};
  conv.run(rig.context, input, output, residual);
  REQUIRE(rig.context.workspace_bytes() == conv.workspace_bytes());
  REQUIRE_THAT(fetch(rig.context, output), IsCloseTo(problem.reference()));
}

constexpr std::array conv_checks{check_conv<f16>, check_conv<float>, check_conv<bf16>};

/// With the padding of its tiles, which is what the emulator's time goes by.
std::int64_t tiled_work(const Conv2dShape& s) {
  using detail::round_up;
  return round_up(s.output_size() / s.filters, 128) * round_up(s.filters / s.groups, 64) *
         s.groups *
         round_up(s.kernel.height * s.kernel.width * round_up(s.channels / s.groups, 4), 32);
}

TEST_CASE("every GPU algorithm matches the reference on random convolutions", "[conv]") {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(90), 6); ++seed) {
    CAPTURE(seed);
    const Scene scene{seed};
    Random random{seed};
    Conv2dShape shape = random_shape(random);
    while (tiled_work(shape) > 200'000 * std::clamp<std::int64_t>(cases(100), 10, 100))
      shape = random_shape(random);
    ConvProblem problem = random_conv(shape, random);
    problem.epilogue = random_epilogue(random, shape.filters, shape.output_size());
    for (const Algorithm algorithm : gpu_algorithms)
      conv_checks[seed % 3](problem, {.algorithm = algorithm});
  }
}

TEST_CASE("the fused kernel matches the reference on narrow and broad tiles that overhang",
          "[conv][small]") {
  for (const std::int64_t seed : {0, 1, 3, 5}) {
    const Scene scene{seed};
    Random random{seed};
    // Broad tiles are taken once there is one for each multiprocessor.
    const std::int64_t rows = seed % 2 == 1 ? gpu::Device{}.multiprocessors * 10 : 11;
    const Conv2dShape shape{.height = rows,
                            .width = 13,
                            .channels = seed == 1 ? 3 : 19,
                            .filters = seed % 2 == 1 ? 121 : 37,
                            .kernel = {3, 2},
                            .padding = {.top = 1, .left = 1, .bottom = 1}};
    const ConvProblem problem = random_conv(shape, random);
    check_conv<f16>(problem, {.algorithm = Algorithm::fused});
    if (cases(100) >= 100) {
      check_conv<float>(problem, {.algorithm = Algorithm::fused});
      check_conv<bf16>(problem, {.algorithm = Algorithm::fused});
    }
  }
}

TEST_CASE("a cap on workspace makes a GPU convolution take a few images at a time",
          "[conv][small]") {
  const Scene scene;
  Random random{1};
  ConvProblem problem = random_conv(
      {.batch = 5, .height = 6, .width = 5, .channels = 6, .filters = 7, .kernel = {3, 3}}, random);
  problem.epilogue.residual = random.values(problem.shape.output_size());
  for (const Algorithm algorithm : {Algorithm::mec, Algorithm::fused}) {
    const std::int64_t all = cuda::Conv2d<f16>{
        problem.shape,
        problem.weights,
        {},
        {.algorithm = algorithm}}.workspace_bytes();
    check_conv<f16>(problem, {.algorithm = algorithm, .max_workspace_bytes = all / 2});
    CHECK_REFUSED((cuda::Conv2d<f16>{problem.shape,
                                     problem.weights,
                                     {},
                                     {.algorithm = algorithm, .max_workspace_bytes = all / 6}}),
                  "max_workspace_bytes", "one image");
  }
  check_conv<f16>(problem, {.max_workspace_bytes = 0});
}

TEST_CASE("a GPU convolution reads and writes slices at any alignment, and nothing beside them",
          "[conv]") {
  const Scene scene;
  Random random{2};
  for (const std::int64_t groups : {1, 8}) {
    ConvProblem problem = random_conv({.batch = 2,
                                       .height = 5,
                                       .width = 6,
                                       .channels = 8,
                                       .filters = 8,
                                       .kernel = {3, 3},
                                       .padding = {1, 1, 1, 1},
                                       .groups = groups},
                                      random);
    problem.epilogue.residual = random.values(problem.shape.output_size());
    for (const std::int64_t first : {1, 2, 4}) {
      for (const Algorithm algorithm : gpu_algorithms) {
        CAPTURE(groups, first, algorithm);
        // One tensor of 24 channels holds the input and, as its own residual, the output.
        std::vector<float> all(60 * 24, 7.0F);
        for (std::int64_t i = 0; i < 60 * 8; ++i) {
          all[i / 8 * 24 + first + i % 8] = problem.input[i];
          all[i / 8 * 24 + first + 12 + i % 8] = problem.epilogue.residual[i];
        }
        std::vector<double> expected(all.begin(), all.end());
        const std::vector<double> reference = problem.reference();
        for (std::int64_t i = 0; i < 60 * 8; ++i)
          expected[i / 8 * 24 + first + 12 + i % 8] = reference[i];

        Rig rig;
        const OnDevice tensor{all};
        const View<float, 4> view = tensor.span().view<4>({2, 5, 6, 24});
        cuda::Conv2d<float>{
            problem.shape, problem.weights, problem.epilogue.bias, {.algorithm = algorithm}}
            .run(rig.context, view.slice(3, first, 8), view.slice(3, first + 12, 8),
                 view.slice(3, first + 12, 8));
        REQUIRE_THAT(fetch(rig.context, tensor), IsCloseTo(expected));
      }
    }
  }
}

TEST_CASE("a reserved GPU convolution can be captured, with new weights in the graph",
          "[conv][small]") {
  const Scene scene;
  Random random{3};
  const Conv2dShape shape{.height = 5, .width = 5, .channels = 3, .filters = 4, .kernel = {2, 2}};
  for (const Algorithm algorithm : gpu_algorithms) {
    const ConvProblem problem = random_conv(shape, random);
    Rig rig;
    cuda::Conv2d<float> conv{
        shape, random.values(shape.weights_size()), {}, {.algorithm = algorithm}};
    const OnDevice input{problem.input};
    const OnDevice weights{problem.weights};
    const OnDevice bias{problem.epilogue.bias};
    const OnDevice output{problem.blank_output()};
    rig.context.reserve(conv);
    const gpu::Graph graph = rig.capture([&] {
      conv.set_weights(rig.context, weights, bias);
      conv.run(rig.context, input, output);
    });
    // The graph must outlive the workspace's growth.
    Conv2dShape larger = shape;
    larger.batch = 99;
    rig.context.reserve(cuda::Conv2d<float>{larger, weights, {}, {.algorithm = Algorithm::mec}});
    rig.launch(graph);
    REQUIRE_THAT(fetch(rig.context, output), IsCloseTo(problem.reference()));
  }
}

TEST_CASE("an input that f16 cannot hold gives NaN, even through a ReLU", "[conv][small]") {
  const Scene scene;
  for (const Algorithm algorithm : {Algorithm::mec, Algorithm::fused}) {
    Rig rig;
    const OnDevice input{std::vector{-70000.0F, 3.0F}};
    const OnDevice output{std::vector{0.0F, 0.0F}};
    cuda::Conv2d<f16>{{.width = 2}, std::vector{0.5F}, {}, {Activation::relu, algorithm}}.run(
        rig.context, input, output);
    const std::vector<float> result = fetch(rig.context, output);
    CHECK(std::isnan(result[0]));
    CHECK(result[1] == 1.5F);
  }
}

TEST_CASE("an infinity stays one through a float product, and a NaN a NaN", "[conv][small]") {
  const Scene scene;
  // A NaN whose payload lies wholly in the bits that TF32 drops.
  const auto low_nan = std::bit_cast<float>(0x7f800001U);
  const Conv2dShape shape{.width = 4, .channels = 2, .filters = 2};
  const std::vector<float> weights{1, -0.3F, 2, 0.7F};
  for (const Algorithm algorithm : gpu_algorithms) {
    Rig rig;
    const OnDevice input{std::vector<float>{INFINITY, 1, 1, -INFINITY, low_nan, 1, 1, 0}};
    const OnDevice output{std::vector<float>(8)};
    cuda::Conv2d<float>{shape, weights, {}, {.algorithm = algorithm}}.run(rig.context, input,
                                                                          output);
    const std::vector<float> y = fetch(rig.context, output);
    CHECK(std::vector(y.begin(), y.begin() + 4) ==
          std::vector{INFINITY, -INFINITY, -INFINITY, -INFINITY});
    CHECK((std::isnan(y[4]) && std::isnan(y[5]) && y[6] == 1));
  }
}

TEST_CASE("a GPU convolution refuses bad arguments, and leaves its output alone", "[conv][small]") {
  const Scene scene;
  const Conv2dShape shape{.height = 4, .width = 4, .channels = 2, .filters = 2};
  const std::vector<float> weights(4, 1.0F);
  CHECK_REFUSED((cuda::Conv2d<float>{shape, Array<float>{{2, 2, 1, 1}}}), "oihw_to_hwio");
  std::vector<float> on_host(32, 5.0F);
  const OnDevice input{on_host};
  const OnDevice output{on_host};
  Rig rig;
  cuda::Conv2d<f16> conv{shape, weights};
  CHECK_REFUSED(conv.run(rig.context, on_host, output), "input", "host pointer");
  CHECK_REFUSED(conv.run(rig.context, input, on_host), "output", "host pointer");
  CHECK_REFUSED(conv.run(rig.context, input, output, on_host), "residual", "host pointer");
  CHECK_REFUSED(conv.run(rig.context, input.span().subspan(0, 31), output), "input", "31", "32");
  CHECK_REFUSED(conv.run(rig.context, output, output), "overlap");
  CHECK_REFUSED(conv.set_weights(rig.context, weights, {}), "weights", "host pointer");
  CHECK_REFUSED(conv.set_weights(on_host, {}), "weights", "32", "4");
  CHECK_REFUSED(conv.set_weights(std::vector{1.0F, 1e6F, 1.0F, 1.0F}, {}), "value 1", "65504");
  CHECK_REFUSED((cuda::Conv2d<f16>{shape, weights, {}, {.algorithm = static_cast<Algorithm>(9)}}),
                "algorithm is 9");
  CHECK_REFUSED((cuda::Conv2d<f16>{{.height = 1 << 16, .width = 1 << 16}, std::vector{1.0F}}),
                "pixels", "2^30");
  CHECK(fetch(rig.context, output) == on_host);
  conv.run(rig.context, input, output);
  CHECK(fetch(rig.context, output) == std::vector(32, 10.0F));
}

}  // namespace
}  // namespace sennit::test
