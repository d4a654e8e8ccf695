// The variants of the persistent kernel against the fp64 reference, and how one is chosen.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <vector>

#include "cuda/rnn_cases.hpp"

namespace sennit::test {
namespace {

using Variants = std::vector<cuda::RecurrentVariant>;

/// Picks the variant that agrees with `wanted` in the most fields.
auto nearest_to(const cuda::RecurrentVariant& wanted) {
  return [wanted](const Variants& all) {
    return std::ranges::max(all, {}, [&](const cuda::RecurrentVariant& variant) {
      return std::tuple{variant.path == wanted.path, variant.passes == wanted.passes,
                        variant.units == wanted.units, variant.sequences == wanted.sequences,
                        variant.weights_in_registers == wanted.weights_in_registers};
    });
  };
}

TEST_CASE("random variants match the reference in every cell and precision", "[rnn][variants]") {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(22), 11); ++seed) {
    const Scene scene{seed};
    Random random{100 + seed};
    enlarge_device(random.pick<int>({9, 17, 33}));
    const GpuCase& kind = gpu_cases[seed % gpu_cases.size()];
    if (!device_has(kind.format)) continue;
    const RnnProblem problem = random_gpu_problem(kind, random);
    INFO("seed " << seed << ": " << problem.describe());
    const Expected expected = expect(kind, problem, random);
    const auto pick = [&](const Variants& all) {
      return all[random.between(0, std::max<std::int64_t>(std::ssize(all) - 2, 0))];
    };
    const MemoryReuse reuse = policies[random.between(0, 2)];
    expected.require(
        kind.run(problem, {Path::persistent, reuse, random.one_in(2), 0, false, pick}));
    expected.require(kind.run(problem, {.pick = pick}));
  }
}

TEST_CASE("every variant of a layer with a long depth and two directions matches the reference",
          "[rnn][variants][large]") {
  const Scene scene;
  enlarge_device(72);
  Random random{9};
  const GpuCase& kind = gpu_cases[7];
  const RnnProblem problem = random_rnn(
      kind.cell, {.inputs = 1, .hidden = 257, .direction = Direction::both}, {2, 1}, random);
  const Expected expected = expect(kind, problem, random);
  GpuLayer<LstmCell, f16> gpu{problem, {.training = MemoryReuse::keep_all}};
  const Variants forward = gpu.layer.variants();
  const Variants backward = gpu.layer.variants(cuda::Sweep::backward);
  REQUIRE(backward.size() >= forward.size());
  for (std::size_t i = 0; i < backward.size(); ++i) {
    gpu.layer.set_variant(forward[i % forward.size()]);
    gpu.layer.set_variant(backward[i], cuda::Sweep::backward);
    CAPTURE(to_string(forward[i % forward.size()]), to_string(backward[i]));
    assign(gpu.context, gpu.state, problem.state);
    expected.require(gpu.train());
  }
}

TEST_CASE("every tile matches the reference with its weights in registers and in shared memory",
          "[rnn][variants][small]") {
  const Scene scene;
  enlarge_device(8);
  Random random{6};
  const GpuCase& kind = gpu_cases[7];
  const std::vector<std::int32_t> lengths{3, 1, 2, 3, 0, 1, 1, 2, 3, 1};
  const RnnProblem problem =
      random_rnn(kind.cell, {.inputs = 2, .hidden = 21}, {3, 10, lengths}, random);
  const Expected expected = expect(kind, problem, random);
  int count = 0;
  for (const cuda::RecurrentVariant& variant :
       GpuLayer<LstmCell, f16>{problem, {}}.layer.variants()) {
    const auto pick = [&](const Variants& /*all*/) { return variant; };
    expected.require(kind.run(problem, {.training = policies[++count % 3], .pick = pick}));
  }
  CHECK(count == 7);
}

TEST_CASE("a depth of several rounds matches the reference, with one tile in a group or several",
          "[rnn][variants][small]") {
  Random random{7};
  // Only a projection gives the forward product of few units a long depth.
  for (const auto& [index, hidden, projection] :
       {std::array{0, 33, 0}, {0, 3, 130}, {7, 97, 0}, {5, 70, 0}, {6, 130, 0}}) {
    const Scene scene{7 * index};
    enlarge_device(static_cast<int>(detail::round_up(std::max(hidden, projection), 32)) / 16);
    const GpuCase& kind = gpu_cases[index];
    const std::vector<std::int32_t> lengths{1, 3, 1, 1, 1, 1, 2, 1, 1};
    const int batch = hidden < 50 ? 9 : 2;
    const RnnProblem problem =
        random_rnn(kind.cell, {.inputs = 2, .hidden = hidden, .projection = projection},
                   {3, batch, std::span{lengths}.first(batch)}, random);
    CAPTURE(index, hidden);
    expect(kind, problem, random)
        .require(kind.run(
            problem, {.training = MemoryReuse::keep_all, .pick = nearest_to({.sequences = 8})}));
  }
}

TEST_CASE("layers and directions in flight together match the reference, over several chunks",
          "[rnn][variants][small]") {
  Random random{8};
  using enum Direction;
  using enum MemoryReuse;
  for (const auto& [index, layers, direction, passes, steps, reuse] :
       {std::tuple{7, 5, forward, 4, 5, checkpoints},
        {8, 4, reverse, 3, 9, checkpoints},
        {0, 3, forward, 3, 21, keep_all},
        {9, 2, both, 2, 5, checkpoints}}) {
    const Scene scene{7 * index};
    enlarge_device(8);
    const GpuCase& kind = gpu_cases[index];
    if (!device_has(kind.format)) continue;
    const std::vector<std::int32_t> lengths{2, steps};
    const RnnProblem problem =
        random_rnn(kind.cell, {2, 3, layers, direction}, {steps, 2, lengths}, random);
    const Expected expected = expect(kind, problem, random);
    const auto pick = [wanted = passes](const Variants& all) {
      const auto variant = nearest_to({.weights_in_registers = true, .passes = wanted})(all);
      REQUIRE(variant.passes == wanted);
      return variant;
    };
    CAPTURE(index);
    expected.require(kind.run(problem, {.training = reuse, .pick = pick}));
    if (steps > 20) expected.require(kind.run(problem, {.pick = pick}));
  }
}

TEST_CASE("tuning a recurrent layer times each variant, and keeps the fastest", "[rnn]") {
  const Scene scene;
  Random random{4};
  const RnnProblem problem = random_rnn(lstm_cell, {.inputs = 2, .hidden = 2}, {1, 1}, random);
  GpuLayer<LstmCell> gpu{problem, {.training = MemoryReuse::keep_all}};
  auto& layer = gpu.layer;
  const cuda::RecurrentVariant by_rule = layer.variant({});
  const cuda::RecurrentTuning tuning =
      layer.tune(gpu.context, {}, gpu.input, MemoryReuse::checkpoints);
  for (const cuda::Sweep sweep : {cuda::Sweep::forward, cuda::Sweep::backward}) {
    const auto& times = sweep == cuda::Sweep::forward ? tuning.forward : tuning.backward;
    using TimedVariant = cuda::TimedVariant<cuda::RecurrentVariant>;
    CHECK(std::ranges::equal(times, layer.variants(sweep), {}, &TimedVariant::variant));
    CHECK(layer.variant({}, sweep) == std::ranges::min(times, {}, &TimedVariant::seconds).variant);
  }
  Expected{problem, random}.require(gpu.train());

  CHECK_REFUSED(layer.tune(gpu.context, {.steps = 0}, {}), "no frames");
  layer.set_variant(layer.variants().back());
  CHECK(layer.path() == cuda::RecurrentPath::stepwise);
  layer.set_variant(std::nullopt);
  CHECK(layer.variant({}) == by_rule);
  CHECK_REFUSED(layer.set_variant(cuda::RecurrentVariant{.units = 5}), "persistent 5x16",
                "variants()");
  CHECK_REFUSED(layer.variants(static_cast<cuda::Sweep>(2)), "sweep is 2");  // NOLINT(*EnumCast*)
  CHECK_REFUSED((GpuLayer<LstmCell>{problem, {}}.layer.variants(cuda::Sweep::backward)),
                "trainable");
}

TEST_CASE("the workspace of a bound holds every smaller run, though it has more passes in flight",
          "[rnn][small]") {
  const gpu::Geometry geometry{detail::traits_of<LstmCell>,
                               {.inputs = 8, .hidden = 32, .layers = 4},
                               detail::WeightFormat::f16};
  for (const std::optional<MemoryReuse> reuse :
       {std::optional<MemoryReuse>{}, {MemoryReuse::recompute}, {MemoryReuse::checkpoints}}) {
    for (const std::int64_t steps : {1, 30, 1000}) {
      std::int64_t most = 0;
      for (std::int64_t batch = 1; batch < 300; ++batch) {
        for (const bool backward : {false, reuse.has_value()}) {
          const gpu::RunSize run{steps, batch, reuse, backward};
          most = std::max(most, gpu::bytes_of<gpu::Scratch>(geometry, run));
        }
        REQUIRE(gpu::workspace_bytes(geometry, {steps, batch, reuse}) == most);
      }
    }
  }
}

#ifdef SENNIT_EMULATED
TEST_CASE("the rule spreads a layer over most of an H100, and keeps its weights in registers",
          "[rnn]") {
  const Scene scene;
  enlarge_device(132);
  const auto plans_for = [](const RecurrentShape& shape) {
    return gpu::RecurrentPlan{{detail::traits_of<LstmCell>, shape, detail::WeightFormat::f16},
                              gpu::RecurrentKernels::of<LstmCell, f16>(),
                              {{}, {}, true, true}};
  };
  for (const auto& [shape, batch] : {std::pair{RecurrentShape{8, 768}, 16},
                                     {{8, 1024}, 1},
                                     {{8, 2048}, 8},
                                     {{8, 256}, 128},
                                     {{8, 512, 1, Direction::both}, 16},
                                     {{8, 256, 4}, 16}}) {
    const gpu::RecurrentPlan plan = plans_for(shape);
    const gpu::StepPlan& steps = plan.forward_plan({1000, batch}, {});
    CAPTURE(shape.hidden, batch, to_string(steps.variant));
    CHECK(steps.variant.weights_in_registers);
    CHECK(steps.variant.passes == plan.geometry.passes());
    const int passes = steps.variant.passes;
    CHECK(passes * steps.launch_layout(plan.device, batch, passes).pass_blocks() >= 96);
    CHECK(plan.backward.is_persistent());
  }
  // A large batch would take its tiles one after the other, and the tiled product is faster.
  CHECK(!plans_for({8, 1024}).forward_plan({100, 4096}, {}).is_persistent());
}
#else
struct WaitInVain {
  const std::uint32_t* piece;

  SENNIT_DEVICE void operator()(std::int64_t /*index*/, int /*lane*/) const {
    gpu::Piece values[1];
    for (int polls = 1;; ++polls) {
      gpu::poll<std::uint32_t>(values[0].words, piece);
      if (!gpu::lacks_operands<float>(values)) return;
      gpu::keep_waiting(polls, 1000);
    }
  }
};

// The error outlasts the test, so this one is hidden, and scripts/gpu-check runs it alone.
TEST_CASE("a wait for blocks that never come ends with an error", "[.][alone]") {
  const Rig rig;
  const OnDevice piece{std::vector<std::uint32_t>{0, 0, ~0U, 0}};
  gpu::for_each_warp(rig.stream.get(), 1, WaitInVain{piece.data()});
  CHECK_REFUSED(rig.context.synchronize(), "gave up waiting");
}
#endif

}  // namespace
}  // namespace sennit::test
