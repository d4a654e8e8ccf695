#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "cuda/conv_runs.hpp"
#include "surface/cuda_conv.cuh"

#ifdef SENNIT_EMULATED
#include "cuda/emulator/blas.hpp"
#endif

namespace sennit::test {
namespace {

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
      conv_checks[seed % 3](problem, {.algorithm = algorithm}, seed / 3, seed % 4 == 0);
  }
}

#ifdef SENNIT_EMULATED
TEST_CASE("each of MEC's products has a row for every output pixel", "[conv][small]") {
  using Calls = std::vector<emulator::BlasCall>;
  const Scene scene{3};  // a device whose TF32 is slow
  Random random{7};
  const auto calls = [&](const Conv2dShape& shape, Algorithm algorithm) {
    emulator::take_blas_calls();
    check_conv<float>(random_conv(shape, random), {.algorithm = algorithm});
    return emulator::take_blas_calls();
  };
  // This is how a model plans a Gemm or a MatMul.
  CHECK(calls({.height = 50, .channels = 24, .filters = 7}, Algorithm::automatic) ==
        Calls{{50, 7, 24, 1}});
  CHECK(calls({.batch = 2, .height = 5, .width = 3, .channels = 8, .filters = 7, .stride = {2, 2}},
              Algorithm::automatic) == Calls{{12, 7, 8, 1}});
  CHECK(calls({.height = 20, .channels = 64, .filters = 7, .kernel = {3, 1}},
              Algorithm::automatic) == Calls(3, {18, 7, 64, 1}));
  CHECK(calls({.height = 3, .width = 4, .channels = 8, .filters = 7, .kernel = {3, 3}},
              Algorithm::automatic) == Calls{{2, 7, 72, 1}});
  const Conv2dShape shallow{
      .height = 9, .width = 2, .channels = 8, .filters = 7, .kernel = {3, 1}, .stride = {2, 1}};
  CHECK(calls(shallow, Algorithm::mec) == Calls{{8, 7, 16, 1}, {8, 7, 8, 1}});
  CHECK(calls(shallow, Algorithm::automatic).empty());
}
#endif

TEST_CASE("products that share a matrix reach cuBLAS without a batch stride of 0",
          "[conv][small]") {
  struct Case {
    int rows;
    int a_step;
    int b_step;
    std::size_t calls;
  };
  constexpr int count = 3;
  constexpr int columns = 2;
  constexpr int depth = 4;
  const Scene scene;
  Random random{8};
  const std::vector<float> a = random.values(40);
  const std::vector<float> b = random.values(40);
  const OnDevice left{a};
  const OnDevice right{b};
  Rig rig;
  for (const Case& c : {Case{2, 8, 8, 1},
                        {2, 8, 0, 1},
                        {1, 9, 0, 1},
                        {2, 9, 0, 3},
                        {1, 2, 0, 3},
                        {2, 0, 8, 3},
                        {1, 0, 0, 3}}) {
    CAPTURE(c.rows, c.a_step, c.b_step);
    std::vector<double> expected(count * c.rows * columns);
    for (int i = 0; i < std::ssize(expected); ++i) {
      const int product = i / columns / c.rows;
      for (int k = 0; k < depth; ++k) {
        expected[i] += double{a[product * c.a_step + i / columns % c.rows * depth + k]} *
                       b[product * c.b_step + i % columns * depth + k];
      }
    }
    const OnDevice sums{std::vector(expected.size(), not_a_number)};
#ifdef SENNIT_EMULATED
    emulator::take_blas_calls();
#endif
    detail::resources_of(rig.context)
        .blas()
        .multiply({gpu::Gemm::Form::a_bt,
                   CUDA_R_32F,
                   c.rows,
                   columns,
                   depth,
                   {left.data(), depth, c.a_step},
                   {right.data(), depth, c.b_step},
                   {sums.data(), columns, c.rows * columns},
                   count});
    CHECK_THAT(fetch(rig.context, sums), IsCloseTo(expected));
#ifdef SENNIT_EMULATED
    CHECK(emulator::take_blas_calls().size() == c.calls);
#endif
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

/// One tensor of 32 channels holds the input, from channel `first` on, and the output, which is its
/// own residual.
template <class P>
void check_slices(const ConvProblem& exact, std::int64_t first, Algorithm algorithm) {
  using T = gpu::NativeOf<P>;
  const ConvProblem problem = rounded<P>(exact);
  const std::int64_t values = problem.shape.output_size();
  std::vector<float> all(4 * values, 7.0F);
  for (std::int64_t i = 0; i < values; ++i) {
    all[i / 8 * 32 + first + i % 8] = problem.input[i];
    all[i / 8 * 32 + first + 16 + i % 8] = problem.epilogue.residual[i];
  }
  Rig rig;
  const OnDevice tensor{converted<T>(all)};
  const View<T, 4> view = tensor.span().template view<4>({2, 5, 6, 32});
  cuda::Conv2d<P> conv{
      problem.shape, problem.weights, problem.epilogue.bias, {.algorithm = algorithm}};
  const auto variants = conv.variants();
  conv.set_variant(variants[first % variants.size()]);
  conv.run(rig.context, view.slice(3, first, 8), view.slice(3, first + 16, 8),
           view.slice(3, first + 16, 8));

  const std::vector<float> after = fetch_as_floats(rig.context, tensor);
  std::vector<float> output(values);
  for (std::int64_t i = 0; i < values; ++i) {
    const std::int64_t at = i / 8 * 32 + first + 16 + i % 8;
    output[i] = all[at] = after[at];
  }
  REQUIRE_THAT(output, IsCloseTo(problem.reference(),
                                 sizeof(P) == 2 ? 0x1p-11 : Deviation::layer_tolerance));
  REQUIRE(after == all);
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
    for (const std::int64_t first : {1, 2, 4, 8}) {
      for (const Algorithm algorithm : gpu_algorithms) {
        CAPTURE(groups, first, algorithm);
        if (first < 8) check_slices<float>(problem, first, algorithm);
        check_slices<f16>(problem, first, algorithm);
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

TEST_CASE("an output that f16 cannot hold is NaN, and the largest that it can is kept",
          "[conv][small]") {
  const Scene scene;
  const ConvProblem problem{
      {.channels = 4, .filters = 4, .groups = 4}, {40000, -40000, 32752, 1}, {2, 2, 2, 2}};
  for (const Algorithm algorithm : gpu_algorithms) {
    Rig rig;
    const cuda::Conv2d<f16> conv{problem.shape, problem.weights, {}, {.algorithm = algorithm}};
    const std::vector<float> y = run_on<__half>(rig, conv, problem);
    CHECK((std::isnan(y[0]) && std::isnan(y[1]) && y[2] == 65504 && y[3] == 2));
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
  std::vector<__half> halves_on_host(32);
  const OnDevice halves{halves_on_host};
  CHECK_REFUSED(conv.run(rig.context, halves_on_host, halves), "input", "host pointer");
  CHECK_REFUSED(conv.run(rig.context, halves, halves), "overlap");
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
