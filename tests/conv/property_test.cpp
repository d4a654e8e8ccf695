#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/conv.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/fenced.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

ConvProblem random_problem(Random& random) {
  ConvProblem problem = random_conv(random_shape(random), random);
  problem.epilogue = random_epilogue(random, problem.shape.filters, problem.shape.output_size());
  return problem;
}

void poison_scratch(Context& context, const Conv2d<float>& conv) {
  context.reserve(conv);
  std::ranges::fill(detail::runner_of(context).scratch(), std::byte{0xff});
}

/// A tensor in the middle of a larger one that is otherwise NaN.
struct Embedded {
  Array<float> outer;
  View<float, 4> view;

  Embedded(const std::array<std::int64_t, 4>& shape, const std::vector<float>& values,
           Random& random)
      : outer({shape[0] + 1, shape[1] + random.between(0, 2), shape[2] + random.between(0, 2),
               shape[3] + random.between(0, 20)}),
        view(outer.view<4>()) {
    std::ranges::fill(outer, not_a_number);
    for (std::size_t axis = 0; axis < 4; ++axis) {
      view = view.slice(axis, random.between(0, view.shape()[axis] - shape[axis]), shape[axis]);
    }
    for (std::size_t i = 0; i < values.size(); ++i) at(i) = values[i];
  }

  [[nodiscard]] float& at(std::size_t index) const {
    const auto [n, h, w, c] = view.shape();
    const auto i = static_cast<std::int64_t>(index);
    return view(i / c / w / h, i / c / w % h, i / c % w, i % c);
  }
};

TEST_CASE("random convolutions match the reference on every algorithm, target and team",
          "[kernels]") {
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(400); ++seed) {
    Random random{seed};
    const ConvProblem problem = random_problem(random);
    const IsCloseTo is_right{problem.reference()};
    const Fenced input{problem.input, seed % 2 == 0};
    const Fenced residual{problem.epilogue.residual, seed % 2 == 0};
    for (const Isa isa : tested_isas()) {
      for (const ConvAlgorithm algorithm : every_algorithm) {
        INFO("seed " << seed << ": " << describe(problem.shape) << ", " << to_string(algorithm)
                     << " on " << to_string(isa));
        const Conv2d<float> conv = problem.plan({.algorithm = algorithm, .isa = isa});
        const Fenced output{problem.blank_output(), seed % 2 == 0};
        poison_scratch(contexts.front(), conv);
        conv.run(contexts.front(), input.span(), output.span(), residual.span());
        REQUIRE_THAT(output.copy(), is_right);

        Context& team =
            contexts[static_cast<std::size_t>(random.between(1, std::ssize(contexts) - 1))];
        poison_scratch(team, conv);
        REQUIRE(same_bits(problem.run(conv, team), output.copy()));
      }
    }
  }
}

TEST_CASE("convolution reads and writes slices, and nothing around them", "[kernels]") {
  Context context{ThreadPool{2}};
  for (std::int64_t seed = 0; seed < cases(120); ++seed) {
    Random random{1000 + seed};
    const ConvProblem problem = random_problem(random);
    const IsCloseTo is_right{problem.reference()};
    const Conv2dShape& shape = problem.shape;
    const Embedded input{shape.input_shape(), problem.input, random};
    const Embedded residual{shape.output_shape(), problem.epilogue.residual, random};
    for (const Isa isa : tested_isas()) {
      for (const ConvAlgorithm algorithm : every_algorithm) {
        INFO("seed " << seed << ": " << describe(shape) << ", " << to_string(algorithm) << " on "
                     << to_string(isa));
        const bool in_place = random.one_in(2);
        const Embedded output{shape.output_shape(),
                              in_place ? problem.epilogue.residual : std::vector<float>{}, random};
        std::optional<View<const float, 4>> addend;
        if (!problem.epilogue.residual.empty()) addend = in_place ? output.view : residual.view;
        problem.plan({.algorithm = algorithm, .isa = isa})
            .run(context, input.view, output.view, addend);

        std::vector<float> result = problem.blank_output();
        for (std::size_t i = 0; i < result.size(); ++i) result[i] = output.at(i);
        REQUIRE_THAT(result, is_right);
        REQUIRE(std::ranges::count_if(output.outer, [](float x) { return x == x; }) ==
                shape.output_size());
      }
    }
  }
}

TEST_CASE("narrow groups match the reference, also where they end inside a vector", "[kernels]") {
  Random random{4};
  Context context;
  // Each group's channels and filters.
  const std::vector<std::array<std::int64_t, 2>> widths{{1, 1},   {2, 2},   {4, 4},  {8, 8},
                                                        {16, 16}, {3, 3},   {12, 5}, {3, 32},
                                                        {1, 2},   {24, 24}, {64, 3}};
  for (const auto& [channels, filters] : widths) {
    for (const std::int64_t groups : {3, 16}) {
      for (const std::int64_t taps : {1, 2, 3}) {
        for (const std::int64_t stride : {1, 2}) {
          const Conv2dShape shape{.height = 3,
                                  .width = random.pick({7, 14, 16, 31}),
                                  .channels = channels * groups,
                                  .filters = filters * groups,
                                  .kernel = {taps, taps},
                                  .stride = {stride, stride},
                                  .padding = {1, random.between(0, 1), 0, random.between(0, 1)},
                                  .groups = groups};
          ConvProblem problem = random_conv(shape, random);
          problem.epilogue = random_epilogue(random, shape.filters, shape.output_size());
          for (const Isa isa : tested_isas()) {
            INFO(describe(shape) << " on " << to_string(isa));
            const auto conv = problem.plan({.algorithm = ConvAlgorithm::depthwise, .isa = isa});
            REQUIRE_THAT(problem.run(conv, context), IsCloseTo(problem.reference()));
          }
        }
      }
    }
  }
}

TEST_CASE("a NaN in one narrow group reaches no other", "[kernels]") {
  Random random{5};
  Context context;
  for (const std::int64_t width : {3, 4, 12, 16}) {
    const Conv2dShape shape{.height = 4,
                            .width = 14,
                            .channels = 8 * width,
                            .filters = 8 * width,
                            .kernel = {3, 3},
                            .padding = {1, 1, 1, 1},
                            .groups = 8};
    ConvProblem problem = random_conv(shape, random);
    const auto group_of = [&](std::size_t i) { return static_cast<std::int64_t>(i) / width % 8; };
    for (std::size_t i = 0; i < problem.input.size(); ++i) {
      if (group_of(i) == 1) problem.input[i] = not_a_number;
    }
    for (const Isa isa : tested_isas()) {
      const auto conv = problem.plan({.algorithm = ConvAlgorithm::depthwise, .isa = isa});
      const std::vector<float> output = problem.run(conv, context);
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < output.size(); ++i)
        wrong += std::isnan(output[i]) != (group_of(i) == 1) ? 1U : 0U;
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("every small padded map matches the reference, depthwise or not", "[kernels]") {
  Random random{3};
  Context context;
  for (const std::int64_t taps : {3, 5, 7}) {
    for (std::int64_t size = 1; size <= 19; size += size < 5 ? 1 : 7) {
      for (const std::int64_t stride : {1, 2}) {
        for (const std::int64_t groups : {1, 40}) {
          const Conv2dShape shape{.height = std::min<std::int64_t>(size, 6),
                                  .width = size,
                                  .channels = 40,
                                  .filters = 40,
                                  .kernel = {taps, taps},
                                  .stride = {stride, stride},
                                  .padding = {taps / 2, taps / 2, taps / 2, taps / 2},
                                  .groups = groups};
          ConvProblem problem = random_conv(shape, random);
          problem.epilogue = random_epilogue(random, shape.filters, shape.output_size());
          const auto algorithm = groups > 1 ? ConvAlgorithm::depthwise : ConvAlgorithm::mec;
          for (const Isa isa : tested_isas()) {
            INFO(describe(shape) << " on " << to_string(isa));
            REQUIRE_THAT(problem.run(problem.plan({.algorithm = algorithm, .isa = isa}), context),
                         IsCloseTo(problem.reference()));
          }
        }
      }
    }
  }
}

TEST_CASE("networks' layers match the reference on inputs that are never negative",
          "[kernels][large]") {
  // Large enough for Winograd's widest tiles and several blocks, and for sums deeper than a block.
  const Padding2d one{1, 1, 1, 1};
  const auto shape = GENERATE_COPY(values<Conv2dShape>(
      {{.height = 36, .width = 48, .channels = 40, .filters = 72, .kernel = {3, 3}, .padding = one},
       {.batch = 3, .height = 14, .width = 14, .channels = 400, .filters = 24, .kernel = {3, 3}},
       {.height = 99,
        .width = 99,
        .channels = 3,
        .filters = 96,
        .kernel = {11, 11},
        .stride = {4, 4}},
       {.height = 65,
        .width = 65,
        .channels = 24,
        .filters = 32,
        .kernel = {7, 7},
        .stride = {2, 2}},
       {.height = 24, .width = 24, .channels = 32, .filters = 64, .kernel = {5, 5}},
       {.height = 7, .width = 7, .channels = 1024, .filters = 520},
       {.height = 56, .width = 56, .channels = 96, .filters = 24},
       {.batch = 4,
        .height = 96,
        .width = 96,
        .channels = 100,
        .filters = 100,
        .kernel = {3, 3},
        .padding = one,
        .groups = 100}}));
  Random random{7};
  ConvProblem problem = random_conv(shape, random);
  for (float& value : problem.input) value = 128 * (value + 1);
  const IsCloseTo is_right{problem.reference()};
  std::vector<Context> contexts = every_context();
  for (const Isa isa : tested_isas()) {
    INFO(describe(shape) << " on " << to_string(isa));
    const Conv2d<float> conv = problem.plan({.isa = isa});
    const std::vector<float> serial = problem.run(conv, contexts.front());
    CHECK_THAT(serial, is_right);
    for (Context& context : contexts) CHECK(same_bits(problem.run(conv, context), serial));
  }
}

TEST_CASE("the comparison fails on a NaN, a wrong value and a wrong size") {
  const IsCloseTo is_right{{1, 2, 3}};
  CHECK(is_right.match({1, 2, 3}));
  CHECK_FALSE(is_right.match({1, not_a_number, 3}));
  CHECK_FALSE(is_right.match({1, 2.001F, 3}));
  CHECK_FALSE(is_right.match({1, 2}));
}

}  // namespace
}  // namespace sennit::test
