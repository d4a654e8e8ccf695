#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include <sennit/conv.hpp>
#include <sennit/conv/depth_first.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/fenced.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

/// Random layers, each of which has the reference output of the one before as its input.
std::vector<ConvProblem> random_chain(Random& random, bool has_before, bool has_after) {
  Conv2dShape next{.batch = random.between(1, 3),
                   .height = random.between(7, 40),
                   .width = random.between(7, 12),
                   .channels = random.between(2, 4)};
  // Wide rows leave the line buffer only the rows that it needs.
  if (random.one_in(4)) next.width = random.between(190, 260);
  std::vector<ConvProblem> layers;
  const auto add = [&](std::int64_t filters, std::int64_t groups, std::int64_t most_taps) {
    Conv2dShape shape = next;
    shape.filters = filters;
    shape.groups = groups;
    const auto pad = [&] { return most_taps > 1 ? random.between(0, 3) : 0; };
    shape.padding = {pad(), pad(), pad(), pad()};
    const std::int64_t taps = std::min({random.pick({1, 2, 3, 3, 3, 5, 7}) + std::int64_t{0},
                                        most_taps, shape.height, shape.width});
    const std::int64_t stride = most_taps > 1 ? random.pick({1, 1, 2, 3}) : 1;
    shape.kernel = {taps, taps};
    shape.stride = {stride, stride};
    ConvProblem layer = random_conv(shape, random);
    layer.epilogue = random_epilogue(random, filters, shape.output_size());
    if (!layers.empty()) {
      layers.back().epilogue.residual.clear();
      std::ranges::transform(layers.back().reference(), layer.input.begin(),
                             [](double x) { return static_cast<float>(x); });
    }
    layers.push_back(layer);
    next.height = shape.output_height();
    next.width = shape.output_width();
    next.channels = filters;
  };
  const std::int64_t channels = random.pick({5, 16, 24, 40, 64});
  if (has_before) add(channels, 1, random.pick({1, 3}));
  next.channels = channels;
  add(channels * random.pick({1, 1, 1, 2}), channels, 7);
  if (has_after) add(random.between(1, 70), 1, 1);
  return layers;
}

TEST_CASE("layers that run depth first match the reference, with the same bits on every team",
          "[kernels]") {
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{seed};
    const bool has_before = seed % 3 != 0;
    const std::vector<ConvProblem> layers = random_chain(random, has_before, seed % 3 != 1);
    const ConvProblem& last = layers.back();
    const IsCloseTo is_right{last.reference()};
    const Fenced input{layers[0].input, seed % 2 == 0};
    for (const Isa isa : tested_isas()) {
      INFO("seed " << seed << " on " << to_string(isa));
      std::vector<std::unique_ptr<detail::ConvPlan>> plans;
      std::vector<detail::PackedWeights> packed(layers.size());
      detail::ConvChain chain;
      const std::array parts{&chain.before, &chain.middle, &chain.after};
      for (std::size_t i = 0; i < layers.size(); ++i) {
        plans.push_back(plan_conv(conv_kernels(detail::ThisBuild{}, isa), nullptr,
                                  detail::check_shape(layers[i].shape), {}, {.tile_points = 0}));
        packed[i] = plans[i]->allocate();
        plans[i]->pack(layers[i].weights.data(), layers[i].epilogue.bias, packed[i]);
        *parts[i + (has_before ? 0 : 1)] = {
            plans[i].get(), &packed[i], detail::rule_of(layers[i].epilogue.activation.activation)};
      }
      const auto run = [&](Context& context) {
        const Fenced output{last.blank_output(), seed % 2 == 0};
        detail::LayerOperands<4> operands{{input.span(), layers[0].shape.input_shape()},
                                          {output.span(), last.shape.output_shape()},
                                          {},
                                          {}};
        if (!last.epilogue.residual.empty())
          operands.residual.emplace(last.epilogue.residual, last.shape.output_shape());
        detail::Runner& runner = detail::runner_of(context);
        runner.reserve(detail::DepthFirstJob::workspace_for(chain));
        std::ranges::fill(runner.scratch(), std::byte{0xff});
        runner.run(detail::DepthFirstJob{chain, operands, context.workers()});
        return output.copy();
      };
      const std::vector<float> alone = run(contexts.front());
      REQUIRE_THAT(alone, is_right);
      REQUIRE(same_bits(run(contexts[detail::to_size(1 + seed % 4)]), alone));
    }
  }
}

}  // namespace
}  // namespace sennit::test
