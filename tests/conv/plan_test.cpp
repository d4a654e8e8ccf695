#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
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

std::vector<float> run_plan(const detail::ConvPlan& plan, const detail::PackedWeights& packed,
                            const ConvProblem& problem) {
  std::vector<float> output = problem.blank_output();
  Context context;
  plan.run(detail::runner_of(context), packed,
           {{problem.input, problem.shape.input_shape()},
            {output, problem.shape.output_shape()},
            {},
            {}});
  return output;
}

TEST_CASE("weights that are packed once serve every size that their packing suits", "[kernels]") {
  const std::vector<Isa> isas = tested_isas();
  int unsuited = 0;
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{5000 + seed};
    const Conv2dShape layer = random_shape(random);
    const ConvProblem first = random_conv(layer, random);
    const detail::ConvGeometry planned = detail::check_shape(layer);
    std::vector<ConvProblem> problems;
    std::vector<IsCloseTo> references;
    for (int i = 0; i < 4; ++i) {
      const Conv2dShape shape = random_size(layer, random);
      problems.push_back({shape, random.values(shape.input_size()), first.weights, first.epilogue});
      references.emplace_back(problems.back().reference());
    }
    const Isa isa = isas[static_cast<std::size_t>(seed) % isas.size()];
    const auto& kernels = conv_kernels(detail::ThisBuild{}, isa);
    for (const ConvAlgorithm algorithm : every_algorithm) {
      INFO("seed " << seed << ": " << describe(layer) << ", " << to_string(algorithm));
      const auto plan = plan_conv(kernels, nullptr, planned, {.algorithm = algorithm});
      const detail::ConvPacking packing = plan->packing();
      detail::PackedWeights packed = plan->allocate();
      plan->pack(first.weights.data(), first.epilogue.bias, packed);
      const auto twin = plan_conv_as(packing, planned);
      REQUIRE(twin->cost() <= plan->cost());
      REQUIRE(same_bits(run_plan(*twin, packed, first), run_plan(*plan, packed, first)));

      for (std::size_t i = 0; i < problems.size(); ++i) {
        INFO("resized to " << describe(problems[i].shape));
        const detail::ConvGeometry geometry = detail::check_shape(problems[i].shape);
        if (!packing.suits(geometry)) {
          ++unsuited;
          REQUIRE(((geometry.y.outputs == 1) != (planned.y.outputs == 1) ||
                   (geometry.x.outputs == 1) != (planned.x.outputs == 1)));
          REQUIRE_THROWS_WITH(
              plan->resize(geometry),
              Catch::Matchers::StartsWith("Conv2d: the weights are packed for another stride"));
          continue;
        }
        plan->resize(geometry);
        const std::vector<float> output = run_plan(*plan, packed, problems[i]);
        REQUIRE_THAT(output, references[i]);

        const auto fresh = plan_conv_as(packing, geometry);
        detail::PackedWeights repacked = fresh->allocate();
        fresh->pack(first.weights.data(), first.epilogue.bias, repacked);
        REQUIRE((plan->packing() == packing && fresh->packing() == packing));
        REQUIRE(plan->cost() == fresh->cost());
        REQUIRE(plan->workspace().worker_bytes == fresh->workspace().worker_bytes);
        REQUIRE(same_bits(output, run_plan(*fresh, repacked, problems[i])));
      }
    }
  }
  if (cases(60) >= 60) CHECK(unsuited > 0);
}

/// Returns the bytes of all that a plan has packed.
std::string packed_bytes(const detail::PackedWeights& packed) {
  std::string bytes;
  const auto append = [&](const auto& part) {
    if (!part.empty())
      bytes.append(reinterpret_cast<const char*>(part.data()), part.size() * sizeof(part[0]));
  };
  append(packed.weights);
  append(packed.bias);
  append(packed.outlier_guard);
  return bytes;
}

TEST_CASE("weights in any order, with a scale, pack as their HWIO products do", "[kernels]") {
  const std::vector<Isa> isas = tested_isas();
  for (std::int64_t seed = 0; seed < cases(90); ++seed) {
    Random random{7000 + seed};
    const Conv2dShape shape = random_shape(random);
    const auto [height, width, channels, filters] = shape.weights_shape();
    const std::int64_t taps = height * width;
    // OIHW, OHWI, HWIO, and IOHW with the taps reversed, as a gradient reads them.
    const auto strides = random.pick<std::array<std::int64_t, 4>>(
        {{width, 1, taps, channels * taps},
         {width * channels, channels, 1, taps * channels},
         {width * channels * filters, channels * filters, filters, 1},
         {-width, -1, filters * taps, taps}});
    const std::vector<float> given = random.values(shape.weights_size());
    const float* first = given.data() + (strides[1] < 0 ? taps - 1 : 0);
    const std::vector<float> scale = random.values(random.one_in(3) ? 0 : filters);
    const std::vector<float> bias = random.values(filters);
    std::vector<float> hwio;
    for (std::int64_t i = 0; i < shape.weights_size(); ++i) {
      const std::int64_t tap = i / filters / channels;
      hwio.push_back(first[tap / width * strides[0] + tap % width * strides[1] +
                           i / filters % channels * strides[2] + i % filters * strides[3]] *
                     (scale.empty() ? 1 : scale[detail::to_size(i % filters)]));
    }
    const Isa isa = isas[static_cast<std::size_t>(seed) % isas.size()];
    const auto* rounded = random.one_in(2)
                              ? nullptr
                              : detail::rounded_conv_kernels<detail::WeightFormat::bf16>({}, isa);
    for (const ConvAlgorithm algorithm : every_algorithm) {
      INFO("seed " << seed << ": " << describe(shape) << ", " << to_string(algorithm));
      const auto plan = plan_conv(conv_kernels(detail::ThisBuild{}, isa), rounded,
                                  detail::check_shape(shape), {.algorithm = algorithm});
      detail::PackedWeights direct = plan->allocate();
      detail::PackedWeights staged = plan->allocate();
      plan->pack(first, strides, scale, bias, direct);
      plan->pack(hwio.data(), bias, staged);
      REQUIRE((packed_bytes(direct) == packed_bytes(staged)));
    }
  }
}

TEST_CASE("a plan is not resized to another layer") {
  const auto plan = plan_conv(conv_kernels(detail::ThisBuild{}, Isa::portable), nullptr,
                              detail::check_shape(resnet_layer), {});
  Conv2dShape wider = resnet_layer;
  wider.filters += 1;
  CHECK_THROWS_WITH(plan->resize(detail::check_shape(wider)),
                    Catch::Matchers::StartsWith("Conv2d: a plan cannot be resized"));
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
