#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/conv.hpp>
#include <sennit/conv/filter_gradient.hpp>
#include <sennit/conv/winograd_filter_gradient.hpp>
#include <sennit/gemm/panel_kernels.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

/// A layer of stride 1, its input, and the gradient of its output.
struct FilterGradientProblem {
  Conv2dShape shape;
  std::vector<float> input;
  std::vector<float> output_gradient;

  [[nodiscard]] std::vector<double> reference() const {
    const View<const float, 4> x{input, shape.input_shape()};
    const View<const float, 4> dy{output_gradient, shape.output_shape()};
    const std::int64_t channels = shape.channels / shape.groups;
    const std::int64_t taps = shape.kernel.height * shape.kernel.width;
    const auto [batch, height, width, filters] = shape.output_shape();
    std::vector<double> sums(static_cast<std::size_t>(shape.weights_size()));
    for (std::int64_t i = 0; i < batch * height * width * taps; ++i) {
      const std::int64_t tap = i % taps;
      const std::int64_t image = i / taps / width / height;
      const std::int64_t row = i / taps / width % height;
      const std::int64_t column = i / taps % width;
      const std::int64_t top = row + tap / shape.kernel.width - shape.padding.top;
      const std::int64_t left = column + tap % shape.kernel.width - shape.padding.left;
      if (top < 0 || top >= shape.height || left < 0 || left >= shape.width) continue;
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const float* pixel = &x(image, top, left, filter * shape.groups / filters * channels);
        const double slope = dy(image, row, column, filter);
        for (std::int64_t channel = 0; channel < channels; ++channel)
          sums.data()[(filter * channels + channel) * taps + tap] += slope * double{pixel[channel]};
      }
    }
    return sums;
  }

  [[nodiscard]] std::vector<float> run(const auto& plan, Context& context) const {
    std::vector<float> sums(static_cast<std::size_t>(shape.weights_size()), not_a_number);
    plan.run(detail::runner_of(context), {input, shape.input_shape()},
             {output_gradient, shape.output_shape()}, sums.data());
    return sums;
  }
};

/// It has several blocks of channels and filters, or else tiles for several partial sums.
FilterGradientProblem random_filter_gradient(Random& random) {
  const bool is_wide = random.one_in(2);
  const auto extent = [&] { return random.between(5, is_wide ? 9 : 40); };
  const auto channels = [&] { return is_wide ? random.between(30, 140) : random.between(1, 20); };
  const auto pad = [&] { return random.pick({0, 1, 1, 2, 7}); };
  const std::int64_t groups = random.pick({1, 1, 2});
  const Conv2dShape shape{.batch = random.between(1, is_wide ? 2 : 6),
                          .height = extent(),
                          .width = extent(),
                          .channels = groups * channels(),
                          .filters = groups * channels(),
                          .kernel = {random.between(3, 5), random.between(3, 5)},
                          .padding = {pad(), pad(), pad(), pad()},
                          .groups = groups};
  FilterGradientProblem problem{shape, random.values(shape.input_size()),
                                random.values(shape.output_size())};
  const auto offset = random.pick<float>({0, 1, 100});
  for (float& value : problem.input) value += offset;
  return problem;
}

TEST_CASE("both plans of a filter gradient match the reference, with equal bits on every team") {
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(16); ++seed) {
    Random random{seed};
    const FilterGradientProblem problem = random_filter_gradient(random);
    const detail::ConvGeometry geometry = detail::check_shape(problem.shape);
    const IsCloseTo is_right{problem.reference()};
    REQUIRE(detail::WinogradFilterGradient::fits(geometry));
    for (const Isa isa : supported_isas()) {
      INFO(describe(problem.shape) << ", " << to_string(isa));
      const detail::ConvKernels& kernels = detail::conv_kernels(detail::ThisBuild{}, isa);
      const auto check = [&](const auto& plan) {
        const std::vector<float> first = problem.run(plan, contexts.front());
        CHECK_THAT(first, is_right);
        for (Context& context : contexts) CHECK(same_bits(problem.run(plan, context), first));
      };
      check(detail::FilterGradientPlan{kernels.gemm, geometry});
      check(detail::WinogradFilterGradient{
          kernels.winograd,
          detail::panel_kernels<detail::WeightFormat::f32>(detail::ThisBuild{}, isa), geometry});
    }
  }
}

TEST_CASE("a filter with a tap that sees only padding gets no gradient from Winograd") {
  CHECK_FALSE(detail::WinogradFilterGradient::fits(detail::check_shape(
      {.height = 2, .width = 9, .kernel = {5, 5}, .padding = Padding2d::all(2)})));
}

}  // namespace
}  // namespace sennit::test
