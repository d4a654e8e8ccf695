#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/conv.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

/// The same one-row layer, standing on its side.
Conv2dShape turned(const Conv2dShape& s) {
  return {s.batch,
          s.width,
          s.height,
          s.channels,
          s.filters,
          {s.kernel.width, s.kernel.height},
          {s.stride.width, s.stride.height},
          {s.dilation.width, s.dilation.height},
          {s.padding.left, s.padding.top, s.padding.right, s.padding.bottom},
          s.groups};
}

void check_along_both_axes(ConvProblem problem, const std::vector<double>& expected) {
  for (const Conv2dShape& shape : {problem.shape, turned(problem.shape)}) {
    problem.shape = shape;
    for (const Isa isa : tested_isas()) {
      for (const ConvAlgorithm algorithm : every_algorithm) {
        INFO(describe(shape) << ", " << to_string(algorithm) << " on " << to_string(isa));
        CHECK_THAT(problem.run({.algorithm = algorithm, .isa = isa}), IsCloseTo(expected));
      }
    }
  }
}

TEST_CASE("padding on one side only shifts no window", "[kernels]") {
  check_along_both_axes({{.width = 5, .kernel = {1, 3}, .stride = {1, 2}, .padding = {.right = 2}},
                         {1, 2, 3, 4, 5},
                         {1, 10, 100}},
                        {321, 543, 5});
}

TEST_CASE("the odd padding of a strided, dilated kernel goes on either side", "[kernels]") {
  ConvProblem problem{{.width = 6, .kernel = {1, 3}, .stride = {1, 2}, .dilation = {1, 2}},
                      {1, 2, 3, 4, 5, 6},
                      {1, 10, 100}};
  problem.shape.padding = {.left = 1, .right = 2};  // ONNX's SAME_UPPER
  check_along_both_axes(problem, {420, 642, 64});
  problem.shape.padding = {.left = 2, .right = 1};  // SAME_LOWER
  check_along_both_axes(problem, {310, 531, 53});
}

TEST_CASE("an even kernel with unequal padding is right at every width", "[kernels]") {
  Conv2dShape shape{.width = 5, .kernel = {1, 4}, .padding = {.left = 1, .right = 2}};
  check_along_both_axes({shape, {1, 2, 3, 4, 5}, {1, 1, 1, 1}}, {6, 10, 14, 12, 9});
  Random random{3};
  for (const std::int64_t channels : {1, 3, 17}) {
    shape.channels = shape.filters = channels;
    for (shape.width = 1; shape.width <= 70; ++shape.width) {
      const ConvProblem problem = random_conv(shape, random);
      check_along_both_axes(problem, problem.reference());
    }
  }
}

TEST_CASE("a large kernel with two filters stays within a cap of 8 MiB", "[large]") {
  Random random{5};
  const ConvProblem problem = random_conv({.batch = 4,
                                           .height = 128,
                                           .width = 128,
                                           .channels = 32,
                                           .filters = 2,
                                           .kernel = {9, 9},
                                           .padding = {4, 4, 4, 4}},
                                          random);
  const IsCloseTo is_right{problem.reference()};
  for (const ConvAlgorithm algorithm : every_algorithm) {
    const Conv2d<float> conv =
        problem.plan({.algorithm = algorithm, .max_workspace_bytes = 8 << 20});
    Context context{OpenMp{2}};
    CHECK_THAT(problem.run(conv, context), is_right);
    CHECK(context.workspace_bytes() <= 8 << 20);
  }
}

TEST_CASE("an output length beyond a float's precision is exact") {
  const Conv2dShape shape{
      .width = 16'777'218, .kernel = {1, 3}, .padding = {.left = 1, .right = 1}};
  CHECK(shape.output_width() == 16'777'218);
  CHECK(turned(shape).output_height() == 16'777'218);
  CHECK(Conv2dShape{.width = 16'777'217}.output_width() == 16'777'217);
}

TEST_CASE("huge steps that are taken once or never are harmless", "[kernels]") {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  check_along_both_axes(
      {{.width = 3, .kernel = {1, 2}, .stride = {huge, huge}, .dilation = {huge, 1}},
       {1, 2, 3},
       {1, 10}},
      {21});
  check_along_both_axes(
      {{.width = 3, .kernel = {1, 2}, .stride = {1, huge}, .padding = {.left = huge}},
       {1, 2, 3},
       {1, 10}},
      {0, 21});
  check_along_both_axes(
      {{.width = 3, .kernel = {1, 2}, .dilation = {1, huge}, .padding = {.right = huge}},
       {1, 2, 3},
       {1, 10}},
      {1, 2, 3});
}

TEST_CASE("a NaN comes through every activation, and stays in its image and its group",
          "[kernels]") {
  const std::int64_t groups = GENERATE(2, 8, 32);
  Random random{groups};
  ConvProblem problem = random_conv({.batch = 2,
                                     .height = 9,
                                     .width = 9,
                                     .channels = 32,
                                     .filters = 32,
                                     .kernel = {3, 3},
                                     .padding = {1, 1, 1, 1},
                                     .groups = groups},
                                    random);
  constexpr std::size_t centre = std::size_t{4 * 9 + 4} * 32;
  problem.input[centre] = not_a_number;
  for (const Activation activation :
       {Activation::none, Activation::relu, Activation::clamp(0, 6), Activation::leaky_relu(0),
        Activation::silu, Activation::hard_swish, Activation::gelu, Activation::gelu_tanh}) {
    problem.epilogue.activation.activation = activation;
    for (const Isa isa : tested_isas()) {
      for (const ConvAlgorithm algorithm : every_algorithm) {
        INFO(to_string(algorithm) << " on " << to_string(isa));
        const std::vector<float> output = problem.run({.algorithm = algorithm, .isa = isa});
        CHECK(std::isnan(output[centre]));
        int strays = 0;
        for (std::size_t i = 0; i < output.size(); ++i) {
          const bool exposed =
              i < output.size() / 2 && static_cast<std::int64_t>(i % 32) < 32 / groups;
          if (!exposed && std::isnan(output[i])) ++strays;
        }
        CHECK(strays == 0);
      }
    }
  }
}

TEST_CASE("a layer appends its channels to the tensor that it reads") {
  Random random{9};
  const ConvProblem problem = random_conv({.height = 6,
                                           .width = 7,
                                           .channels = 20,
                                           .filters = 12,
                                           .kernel = {3, 3},
                                           .padding = {1, 1, 1, 1}},
                                          random);
  Array<float> block{{1, 6, 7, 32}};
  for (std::size_t i = 0; i < problem.input.size(); ++i)
    block[i / 20 * 32 + i % 20] = problem.input[i];
  Context context;
  problem.plan({}).run(context, block.view<4>().slice(3, 0, 20), block.view<4>().slice(3, 20, 12));
  std::vector<float> output = problem.blank_output();
  for (std::size_t i = 0; i < output.size(); ++i) output[i] = block[i / 12 * 32 + 20 + i % 12];
  CHECK_THAT(output, IsCloseTo(problem.reference()));

  const Array<float> from_views = block;
  block[20] = 0;
  problem.plan({}).run(context, problem.input, block.view<4>().slice(3, 20, 12));
  CHECK_THAT(std::vector<float>(block.begin(), block.end()),
             IsCloseTo({from_views.begin(), from_views.end()}));
}

}  // namespace
}  // namespace sennit::test
