// The variants of the fused convolution against the reference, and how one is chosen.

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "cuda/conv_runs.hpp"

namespace sennit::test {
namespace {

/// Checks all variants, or else each tile once with its whole depth and once with a split one.
template <class P>
void check_variants(const ConvProblem& exact, bool all) {
  if (!device_has(detail::format_of<P>)) return;
  const ConvProblem problem = rounded<P>(exact);
  const std::vector<double> reference = problem.reference();
  cuda::Conv2d<P> conv{problem.shape,
                       problem.weights,
                       problem.epilogue.bias,
                       {problem.epilogue.activation.activation, Algorithm::fused}};
  const std::vector<cuda::ConvVariant> variants = conv.variants();
  std::set<std::pair<int, bool>> kinds;
  for (const cuda::ConvVariant& variant : variants) {
    const bool is_new = kinds.emplace(variant.tile_pixels, variant.depth_parts > 1).second;
    if (!is_new && !all) continue;
    conv.set_variant(variant);
    REQUIRE(conv.variant() == variant);
    check_runs(conv, problem, reference, all || variant.tile_pixels == 64);
  }
  // The tile of 256 pixels is for 16 bits, and takes 80 KiB.
  const bool has_tall_tile = sizeof(P) == 2 && gpu::Device{}.block_shared_bytes >= 80 << 10;
  CHECK(kinds.size() == (has_tall_tile ? 6 : 4));
}

TEST_CASE("every variant of the fused kernel matches the reference on tiles that overhang",
          "[conv][small]") {
  const bool thorough = cases(100) >= 100;
  for (const std::int64_t seed : {0, 1, 3, 5}) {
    CAPTURE(seed);
    const Scene scene{seed};
    Random random{seed};
    // The channels are copied by 16 bytes in place, by 8 with padding, by 8 in place, and by 16
    // with padding. The first shape's depth goes around the stages, and its pixels pass the tallest
    // tile.
    const Conv2dShape shape = seed == 0   ? Conv2dShape{.batch = 2,
                                                        .height = 10,
                                                        .width = 13,
                                                        .channels = 24,
                                                        .filters = 36,
                                                        .kernel = {3, 3},
                                                        .padding = {1, 1, 1, 1}}
                              : seed == 1 ? Conv2dShape{.height = 9,
                                                        .width = 11,
                                                        .channels = 3,
                                                        .filters = 131,
                                                        .kernel = {5, 5},
                                                        .stride = {2, 1},
                                                        .padding = {.top = 2, .right = 1}}
                              : seed == 3 ? Conv2dShape{.height = 6,
                                                        .width = 7,
                                                        .channels = 24,
                                                        .filters = 10,
                                                        .kernel = {3, 3},
                                                        .dilation = {1, 2},
                                                        .groups = 2}
                                          : Conv2dShape{.height = 5,
                                                        .width = 6,
                                                        .channels = 19,
                                                        .filters = 37,
                                                        .kernel = {3, 2},
                                                        .padding = {.left = 1, .bottom = 1}};
    ConvProblem problem = random_conv(shape, random);
    problem.epilogue = random_epilogue(random, shape.filters, shape.output_size());
    check_variants<f16>(problem, thorough);
    if (!thorough) continue;
    check_variants<bf16>(problem, false);
    if (seed % 5 == 0) check_variants<float>(problem, false);
  }
}

TEST_CASE("a split depth gives the same bits in any order of blocks", "[conv]") {
  Random random{4};
  const ConvProblem problem = random_conv(
      {.height = 4, .width = 4, .channels = 64, .filters = 8, .kernel = {3, 3}}, random);
  std::vector<float> first;
  for (const std::int64_t seed : {0, 1, 2, 4}) {
    const Scene scene{seed};
    cuda::Conv2d<f16> conv{problem.shape, problem.weights, problem.epilogue.bias};
    conv.set_variant(std::ranges::max(conv.variants(), {}, &cuda::ConvVariant::depth_parts));
    REQUIRE(conv.variant().depth_parts > 2);
    Rig rig;
    const std::vector<float> output = run_on<float>(rig, conv, problem);
    if (first.empty()) first = output;
    CHECK(same_bits(output, first));
  }
}

TEST_CASE("16-bit tensors take no workspace where their channels allow aligned copies", "[conv]") {
  const Scene scene;
  Random random{5};
  for (const std::int64_t channels : {3, 4, 6, 8, 12, 16}) {
    CAPTURE(channels);
    const ConvProblem problem = rounded<f16>(
        random_conv({.height = 3, .width = 3, .channels = channels, .filters = 4}, random));
    const cuda::Conv2d<f16> conv{problem.shape, problem.weights, problem.epilogue.bias};
    Rig rig;
    CHECK_THAT(run_on<__half>(rig, conv, problem), IsCloseTo(problem.reference(), 0x1p-11));
    CHECK((rig.context.workspace_bytes() == 0) == (channels % 4 == 0));
  }
}

TEST_CASE("tuning times every variant and keeps the fastest, but not during a capture", "[conv]") {
  const Scene scene;
  Random random{6};
  const ConvProblem problem = rounded<f16>(random_conv(
      {.height = 3, .width = 3, .channels = 16, .filters = 4, .kernel = {3, 3}}, random));
  cuda::Conv2d<f16> conv{problem.shape, problem.weights, problem.epilogue.bias};
  const std::vector<cuda::ConvVariant> variants = conv.variants();
  Rig rig;
  static_cast<void>(
      rig.capture([&] { CHECK_REFUSED(conv.tune(rig.context), "tune", "captured"); }));
  CHECK_REFUSED(conv.set_variant({Algorithm::fused, 64, 64, 99}), "fused 64x64 / 99", "variants()");
  CHECK_REFUSED(conv.set_variant({Algorithm::mec}), "\"mec\"", "variants()");
  CHECK(conv.variant() == variants.front());

  conv.set_variant(variants.back());
  const auto times = conv.tune(rig.context);
  REQUIRE(std::ranges::equal(times, variants, {}, &cuda::TimedVariant<cuda::ConvVariant>::variant));
  const auto best = std::ranges::min(times, {}, &cuda::TimedVariant<cuda::ConvVariant>::seconds);
  CHECK(best.seconds > 0);
  CHECK(conv.variant() == best.variant);
  check_runs(conv, problem, problem.reference(), true);
}

TEST_CASE("a cap on workspace leaves out the variants whose partial sums exceed it", "[conv]") {
  const Scene scene;
  const Conv2dShape shape{
      .height = 3, .width = 3, .channels = 256, .filters = 64, .kernel = {3, 3}};
  const std::vector<float> weights(shape.weights_size());
  const std::int64_t cap = 2 * shape.input_size() + 4 * shape.output_size() * 8;
  cuda::Conv2d<f16> conv{shape, weights, {}, {.max_workspace_bytes = cap}};
  CHECK(conv.variants().size() < cuda::Conv2d<f16>{shape, weights}.variants().size());
  for (const cuda::ConvVariant& variant : conv.variants()) {
    conv.set_variant(variant);
    CHECK(conv.workspace_bytes() <= cap);
  }
}

#ifdef SENNIT_EMULATED
TEST_CASE("the cost rule takes large tiles for large maps, and splits the depth of small ones",
          "[conv]") {
  const Scene scene;
  emulator::model().multiprocessors = 100;
  const auto chosen = [](std::int64_t size, std::int64_t channels, std::int64_t filters) {
    const Conv2dShape shape{
        .height = size, .width = size, .channels = channels, .filters = filters, .kernel = {3, 3}};
    return cuda::Conv2d<f16>{shape, std::vector<float>(shape.weights_size())}.variant();
  };
  CHECK(chosen(500, 32, 128) == cuda::ConvVariant{Algorithm::fused, 128, 128});
  CHECK(chosen(500, 32, 64) == cuda::ConvVariant{Algorithm::fused, 256, 64});
  CHECK(chosen(40, 8, 128) == cuda::ConvVariant{Algorithm::fused, 64, 64});
  const cuda::ConvVariant deep = chosen(9, 256, 256);  // four tiles
  CHECK(deep.tile_pixels == 64);
  CHECK(4 * deep.depth_parts > 50);
}
#endif

}  // namespace
}  // namespace sennit::test
