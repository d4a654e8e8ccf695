// The library inside someone else's program: its modes, its threads and its CPUs.

#include <sched.h>

#include <cfenv>
#include <cstddef>
#include <limits>
#include <vector>

#include <sennit/conv.hpp>

#include "support/conv_problem.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

ConvProblem shared_layer() {
  Random random{1};
  return random_conv({.height = 20, .width = 20, .channels = 32, .filters = 48, .kernel = {3, 3}},
                     random);
}

bool keeps_subnormals() {
  const volatile float tiny = std::numeric_limits<float>::denorm_min();
  const volatile float doubled = tiny * 2;
  return doubled > 0;
}

TEST_CASE("a run neither depends on the caller's floating-point mode nor changes it", "[threads]") {
  const ConvProblem problem = shared_layer();
  const Conv2d<float> conv = problem.plan({});
  const std::vector<float> usual = problem.run({});
  const bool kept_subnormals = keeps_subnormals();  // false in a program linked with -Ofast
  for (Context& context : every_context()) {
    std::vector<float> output = problem.blank_output();
    context.reserve(conv);
    std::fesetround(FE_UPWARD);
    std::feclearexcept(FE_ALL_EXCEPT);
    conv.run(context, problem.input, output);
    const int flags = std::fetestexcept(FE_ALL_EXCEPT);
    const volatile float one = 1;
    const volatile float sum = one + 0x1p-30F;
    std::fesetround(FE_TONEAREST);
    CHECK(flags == 0);
    CHECK(sum > 1);
    CHECK(keeps_subnormals() == kept_subnormals);
    CHECK(same_bits(output, usual));
  }
}

TEST_CASE("subnormal weights count as zero on every worker", "[threads]") {
  ConvProblem problem = shared_layer();
  problem.weights.assign(problem.weights.size(), 1e-40F);
  problem.epilogue.bias.clear();
  for (Context& context : every_context()) {
    const std::vector<float> output =
        problem.run(problem.plan({.algorithm = ConvAlgorithm::mec}), context);
    CHECK(output == std::vector<float>(output.size(), 0));
  }
}

#ifdef _OPENMP
TEST_CASE("a run inside the caller's parallel region is right, nested or not", "[threads]") {
  const ConvProblem problem = shared_layer();
  const Conv2d<float> conv = problem.plan({});
  const int usual_levels = omp_get_max_active_levels();
  const int usual_threads = omp_get_max_threads();
  omp_set_max_active_levels(GENERATE(1, 2));
  std::vector<std::vector<float>> outputs(5);
#pragma omp parallel for num_threads(2)
  for (std::vector<float>& output : outputs) {
    Context context{OpenMp{3}};
    output = problem.run(conv, context);
  }
  omp_set_max_active_levels(usual_levels);
  for (const std::vector<float>& output : outputs) CHECK(same_bits(output, problem.run({})));
  CHECK(omp_get_max_threads() == usual_threads);
}
#endif

#ifdef __linux__
TEST_CASE("many workers on one allowed CPU are right, and leave the affinity alone", "[threads]") {
  const ConvProblem problem = shared_layer();
  const Conv2d<float> conv = problem.plan({});
  const std::vector<float> usual = problem.run({});
  cpu_set_t all;
  cpu_set_t one;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  {
    CHECK(ThreadPool{}.size() == 1);
    Context context{ThreadPool{12}};
    for (int run = 0; run < 20; ++run) CHECK(same_bits(problem.run(conv, context), usual));
    cpu_set_t now;
    sched_getaffinity(0, sizeof now, &now);
    CHECK(CPU_EQUAL(&now, &one));
  }
  sched_setaffinity(0, sizeof all, &all);
}
#endif

}  // namespace
}  // namespace sennit::test
