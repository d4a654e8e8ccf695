// Every cell, precision, path and memory policy on the GPU, against the fp64 reference.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cuda/rnn_cases.hpp"

namespace sennit::test {
namespace {

TEST_CASE(
    "every cell and precision matches the reference and finite differences on the GPU, on both "
    "paths, under every policy and in a stream",
    "[rnn]") {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(55), 11); ++seed) {
    const Scene scene{seed};
    Random random{seed};
    const GpuCase& kind = gpu_cases[seed % gpu_cases.size()];
    if (!device_has(kind.format)) continue;
    const RnnProblem problem = random_gpu_problem(kind, random);
    INFO("seed " << seed << ": " << problem.describe());
    const Expected expected = expect(kind, problem, random);
    std::int64_t turn = random.between(0, 1);
    const auto path = [&] { return ++turn % 2 == 0 ? Path::persistent : Path::stepwise; };
    for (const MemoryReuse reuse : policies) {
      CAPTURE(reuse, turn);
      expected.require(kind.run(problem, {path(), reuse, random.one_in(2), 0, random.one_in(3)}));
    }
    const std::int64_t block =
        problem.shape.direction == Direction::forward ? random.between(0, 3) : 0;
    CAPTURE(block, turn);
    expected.require(kind.run(problem, {path(), {}, random.one_in(2), block}));
  }
}

TEST_CASE("each kernel matches the reference on a small layer whose blocks take several tiles",
          "[rnn][small]") {
  for (const std::size_t index : {7, 8, 9, 10, 0}) {
    const Scene scene{static_cast<std::int64_t>(index)};
    Random random{1};
    const GpuCase& kind = gpu_cases[index];
    if (!device_has(kind.format)) continue;
    // More tiles of sequences than the device holds groups of blocks, and enough for the tiled
    // product.
    const int batch = 35 + gpu::Device{}.multiprocessors / 4 * 128;
    std::vector<std::int32_t> lengths(batch, 1);
    std::fill_n(lengths.begin() + 9, 17, 3);
    const RnnProblem problem =
        random_rnn(kind.cell, {.inputs = 3, .hidden = 19, .projection = index == 7 ? 37 : 0},
                   {3, batch, lengths}, random);
    const Expected expected = expect(kind, problem, random);
    CAPTURE(index);
    expected.require(kind.run(problem, {Path::persistent, policies[index % 3]}));
    expected.require(kind.run(problem, {Path::stepwise, policies[index % 3], true}));
  }
}

TEST_CASE("a large batch of equal lengths, whose steps cuBLAS multiplies, matches the reference",
          "[rnn][small]") {
  // With integer weights only the backward sweep takes cuBLAS.
  for (const auto& [index, projection] : {std::pair{7, 0}, {7, 37}, {9, 0}}) {
    for (const MemoryReuse reuse : {MemoryReuse::keep_all, MemoryReuse::checkpoints}) {
      const Scene scene{index};
      Random random{3};
      const GpuCase& kind = gpu_cases[index];
      const RnnProblem problem = random_rnn(
          kind.cell, {.inputs = 3, .hidden = 19, .projection = projection}, {3, 33}, random);
      CAPTURE(index, projection, reuse);
      expect(kind, problem, random)
          .require(kind.run(problem, {Path::stepwise, reuse, false, 0, projection > 0}));
    }
  }
}

TEST_CASE("a NaN with all bits set is a value, which no block waits to see replaced",
          "[rnn][small]") {
  for (const std::size_t index : {0, 7, 8}) {
    const Scene scene;
    Random random{5};
    const GpuCase& kind = gpu_cases[index];
    if (!device_has(kind.format)) continue;
    RnnProblem problem = random_rnn(kind.cell, {.inputs = 2, .hidden = 19}, {3, 2}, random);
    problem.state[0] = std::bit_cast<float>(~0U);
    const Floats output = kind.run(problem, {.training = MemoryReuse::keep_all}).output;
    for (std::size_t i = 0; i < output.size(); ++i)
      REQUIRE(std::isnan(output[i]) == (i / 19 % 2 == 0));
  }
}

TEST_CASE("layers deeper than one round of loads match the reference on the GPU", "[rnn][large]") {
  for (const std::size_t index : {0, 7, 10}) {
    const Scene scene;
    enlarge_device(70);
    Random random{2};
    const GpuCase& kind = gpu_cases[index];
    const RnnProblem problem =
        random_rnn(kind.cell, {.inputs = 300, .hidden = index == 7 ? 1030 : 530}, {2, 2}, random);
    const Expected expected = expect(kind, problem, random);
    CAPTURE(index);
    expected.require(kind.run(problem, {Path::persistent, MemoryReuse::keep_all, true}));
    expected.require(kind.run(problem, {Path::stepwise}));
  }
}

TEST_CASE("runs of several chunks, and of several graphs, match the reference on the GPU",
          "[rnn][large]") {
  Random random{3};
  for (const auto& [steps, batch] : {std::array{37, 2}, {18, 34}, {15, 600}}) {
    const Scene scene;
    const GpuCase& kind = gpu_cases[batch == 2 ? 1 : 7];
    std::vector<std::int32_t> lengths(batch, steps);
    for (int i = 1; i < batch; ++i)
      lengths[i] =
          static_cast<std::int32_t>(random.between(0, batch > 100 && i % 20 != 0 ? 1 : steps));
    const RnnProblem problem =
        random_rnn(kind.cell, {.inputs = 2, .hidden = 5, .direction = Direction::both},
                   {steps, batch, lengths}, random);
    const Expected expected = expect(kind, problem, random);
    CAPTURE(steps, batch);
    expected.require(kind.run(problem, {Path::stepwise, MemoryReuse::keep_all}));
    expected.require(kind.run(problem, {Path::persistent, MemoryReuse::recompute, true}));
  }
}

#ifndef SENNIT_EMULATED
TEST_CASE("layers that fill a GPU match the reference, and give the same bits twice",
          "[rnn][large]") {
  Random random{4};
  for (const std::size_t index : {0, 7, 8}) {
    const GpuCase& kind = gpu_cases[index];
    if (!device_has(kind.format)) continue;
    const RnnProblem problem =
        random_rnn(kind.cell, {.inputs = 64, .hidden = 256}, {5, 150}, random);
    const Results first = kind.run(problem, {Path::persistent, MemoryReuse::keep_all});
    expect(kind, problem, random).require(first);
    REQUIRE(
        same_bits(first.weight_gradient,
                  kind.run(problem, {Path::persistent, MemoryReuse::keep_all}).weight_gradient));
  }
}
#endif

TEST_CASE("the gradients are right in whatever order the two streams run", "[rnn][streams]") {
  Random random{5};
  const GpuCase& kind = gpu_cases[7];
  const RnnProblem problem = random_rnn(kind.cell, {.inputs = 2, .hidden = 3}, {3, 2}, random);
  const Expected expected = expect(kind, problem, random);
  for (std::int64_t seed = 0; seed < 24; ++seed) {
    const Scene scene{7 * seed};
    CAPTURE(seed);
    expected.require(
        kind.run(problem, {.training = MemoryReuse::checkpoints, .captured = seed % 4 == 3}));
  }
}

}  // namespace
}  // namespace sennit::test
