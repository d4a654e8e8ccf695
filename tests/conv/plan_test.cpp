#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/conv.hpp>

#include "support/conv_problem.hpp"
#include "support/effort.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

constexpr Conv2dShape resnet_layer{.height = 28,
                                   .width = 28,
                                   .channels = 64,
                                   .filters = 64,
                                   .kernel = {3, 3},
                                   .padding = {1, 1, 1, 1}};

Conv2d<float> zero_layer(const Conv2dShape& shape, const Conv2dOptions& options) {
  return {shape, std::vector<float>(static_cast<std::size_t>(shape.weights_size())), {}, options};
}

TEST_CASE("the automatic algorithm follows the kind of layer") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  Conv2dShape shape = resnet_layer;
  CHECK(zero_layer(shape, {.isa = isa}).algorithm() == ConvAlgorithm::winograd);
  shape.groups = 64;
  CHECK(zero_layer(shape, {.isa = isa}).algorithm() == ConvAlgorithm::depthwise);
  CHECK(zero_layer({.height = 28, .width = 28, .channels = 64, .filters = 64}, {.isa = isa})
            .algorithm() == ConvAlgorithm::mec);
}

TEST_CASE("the algorithm and the workspace are the same for every batch") {
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    Random random{seed};
    Conv2dShape shape = seed == 0 ? resnet_layer : random_shape(random);
    for (const ConvAlgorithm algorithm : every_algorithm) {
      shape.batch = 1;
      const Conv2d<float> one = zero_layer(shape, {.algorithm = algorithm});
      shape.batch = random.pick({2, 8, 64, 100'000});
      const Conv2d<float> many = zero_layer(shape, {.algorithm = algorithm});
      INFO(describe(shape) << ", " << to_string(algorithm));
      CHECK(many.algorithm() == one.algorithm());
      CHECK(many.workspace_bytes() == one.workspace_bytes());
      if (algorithm == ConvAlgorithm::mec) CHECK(one.workspace_bytes() == 0);
    }
  }
}

TEST_CASE("a context takes just the workspace that the plan tells") {
  const Conv2d<float> conv = zero_layer(resnet_layer, {.algorithm = ConvAlgorithm::winograd});
  Context context{ThreadPool{3}};
  CHECK(context.workspace_bytes() == 0);
  context.reserve(conv);
  CHECK(conv.workspace_bytes() > 0);
  CHECK(context.workspace_bytes() == conv.workspace_bytes(3));
  CHECK(conv.workspace_bytes(3) == 3 * conv.workspace_bytes());
}

TEST_CASE("any cap on the workspace is honoured, with the right result", "[kernels]") {
  Random random{2};
  Conv2dShape shape = resnet_layer;
  shape.height = 11;
  shape.groups = GENERATE(1, 16, 64);
  const ConvProblem problem = random_conv(shape, random);
  const IsCloseTo is_right{problem.reference()};
  for (const std::int64_t cap : {0, 100, 5'000, 40'000, 150'000}) {
    for (const ConvAlgorithm algorithm : {ConvAlgorithm::automatic, ConvAlgorithm::winograd}) {
      if (algorithm == ConvAlgorithm::winograd && cap < 40'000) continue;
      const Conv2d<float> conv = problem.plan({.algorithm = algorithm, .max_workspace_bytes = cap});
      Context context;
      CHECK_THAT(problem.run(conv, context), is_right);
      CHECK(context.workspace_bytes() <= cap);
    }
  }
}

TEST_CASE("new weights replace the old in one layer, and not in its copy", "[kernels]") {
  Random random{4};
  const Conv2dShape shape{
      .height = 8, .width = 9, .channels = 6, .filters = 21, .kernel = {3, 3}, .groups = 3};
  const ConvProblem before = random_conv(shape, random);
  ConvProblem after = random_conv(shape, random);
  after.epilogue.bias.clear();
  Context context;
  for (const ConvAlgorithm algorithm : every_algorithm) {
    Conv2d<float> conv = before.plan({.algorithm = algorithm});
    const Conv2d<float> copy = conv;
    conv.set_weights(after.weights, {});
    CHECK_THAT(after.run(conv, context), IsCloseTo(after.reference()));
    CHECK_THAT(before.run(copy, context), IsCloseTo(before.reference()));
  }
}

TEST_CASE("threads share a plan, each with its own context", "[threads]") {
  Random random{6};
  const ConvProblem problem = random_conv(resnet_layer, random);
  const Conv2d<float> conv = problem.plan({});
  std::vector<std::vector<float>> outputs(3);
  std::vector<std::thread> threads;
  threads.reserve(outputs.size());
  for (std::vector<float>& output : outputs) {
    threads.emplace_back([&] {
      Context context{ThreadPool{2}};
      output = problem.run(conv, context);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<float>& output : outputs) CHECK(same_bits(output, problem.run({})));
}

}  // namespace
}  // namespace sennit::test
