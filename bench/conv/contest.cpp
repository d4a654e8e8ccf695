#include "conv/contest.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>

#include <benchmark/benchmark.h>

#include "support/deviation.hpp"
#include "support/machine.hpp"
#include "support/reference_conv.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

using detail::to_size;

template <class P = float>
Contender sennit_contender(const Problem& problem, const char* name, ConvAlgorithm algorithm) {
  const auto conv = std::make_shared<const Conv2d<P>>(problem.shape, problem.weights, problem.bias,
                                                      Conv2dOptions{.algorithm = algorithm});
  const auto context = std::make_shared<Context>(OpenMp{problem.threads});
  context->reserve(*conv);
  return {.name = name,
          .detail = std::string{to_string(conv->algorithm())} +
                    (conv->precision() == Precision::bfloat16 ? ", bf16" : ""),
          .precision = conv->precision(),
          .workspace_bytes = conv->workspace_bytes(problem.threads),
          .run = [=] { conv->run(*context, problem.input, problem.output); }};
}

test::Deviation sample_deviation(const Problem& problem) {
  const View<float, 4> output{problem.output, problem.shape.output_shape()};
  std::mt19937_64 random{1};
  test::Deviation deviation;
  for (int sample = 0; sample < 2000; ++sample) {
    std::array<std::int64_t, 4> at = output.shape();
    for (std::int64_t& index : at) index = static_cast<std::int64_t>(random() >> 1U) % index;
    deviation.add(static_cast<double>(output(at[0], at[1], at[2], at[3])),
                  static_cast<double>(problem.bias[to_size(at[3])]) +
                      test::reference_sum(problem.shape, problem.input, problem.weights, at));
  }
  return deviation;
}

}  // namespace

Contest::Contest(const Conv2dShape& shape, int threads, const ContestRules& rules)
    : rules_(rules),
      input_(to_size(shape.input_size() + (rules.unaligned ? 4 : 0))),
      output_(to_size(shape.output_size() + (rules.unaligned ? 4 : 0))),
      weights_(to_size(shape.weights_size())),
      bias_(to_size(shape.filters)),
      problem_{shape,    threads, std::span{input_}.last(to_size(shape.input_size())),
               weights_, bias_,   std::span{output_}.last(to_size(shape.output_size()))} {
  std::minstd_rand random{1};
  std::uniform_real_distribution<float> uniform{-1, 1};
  for (const std::span<float> values : {std::span<float>{input_}, {weights_}, {bias_}}) {
    std::generate(values.begin(), values.end(), [&] { return uniform(random); });
  }

  enter(rules.bf16 ? sennit_contender<bf16>(problem_, "sennit", ConvAlgorithm::automatic)
                   : sennit_contender(problem_, "sennit", ConvAlgorithm::automatic));
  if (rules.bf16) enter(sennit_contender(problem_, "sennit_fp32", ConvAlgorithm::automatic));
  if (rules.lowerings) enter(sennit_contender(problem_, "sennit_mec", ConvAlgorithm::mec));
#ifdef SENNIT_BENCH_ONEDNN
  for (const Precision precision : {Precision::float32, Precision::bfloat16}) {
    if (precision == Precision::bfloat16 && !rules.bf16) break;
    for (const Contender& contender : onednn_contenders(problem_, precision)) enter(contender);
  }
#endif
#ifdef SENNIT_BENCH_BLAS
  if (rules.lowerings) {
    for (const Contender& contender : blas_contenders(problem_)) enter(contender);
  }
#endif
}

void Contest::enter(const Contender& contender) {
  std::fill(output_.begin(), output_.end(), std::numeric_limits<float>::quiet_NaN());
  contender.run();
  contender.deliver();
  const test::Deviation deviation = sample_deviation(problem_);
  if (!deviation.within(
          contender.precision == Precision::bfloat16 ? 1e-2 : test::Deviation::layer_tolerance)) {
    throw std::runtime_error(contender.name + " is off by " + std::to_string(deviation.relative()));
  }
  entries_.push_back({contender, deviation.relative(), time_runs(contender.run, 1)});
}

double Contest::take_turn(const Entry& entry) const {
  const Contender& contender = entry.contender;
  if (rules_.cold) {
    contender.run();
    evict_caches(problem_.threads);
    if (contender.rewrite_input) {
      contender.rewrite_input();
    } else {
      benchmark::DoNotOptimize(*std::max_element(input_.begin(), input_.end()));
    }
    return time_runs(contender.run, 1);
  }
  // The last contender left its own data in the caches. Beside a long run that does not show.
  const int runs = static_cast<int>(2e-3 / entry.first_seconds) + 1;
  if (entry.first_seconds < 50e-3) time_runs(contender.run, runs + 1);
  return time_runs(contender.run, runs);
}

double Contest::play_round() {
  for (Entry& entry : entries_) entry.seconds.push_back(take_turn(entry));
  peaks_.push_back(measure_peak_gflops(problem_.threads));
  return entries_.front().seconds.back();
}

double Contest::peak_gflops() const { return median(peaks_); }

std::map<std::string, Score> Contest::scores() const {
  std::map<std::string, Score> scores;
  for (const Entry& entry : entries_) {
    const Score score{entry.contender.detail, median(entry.seconds), entry.error,
                      entry.contender.workspace_bytes};
    const auto [place, fresh] = scores.try_emplace(entry.contender.name, score);
    if (!fresh && score.seconds < place->second.seconds) place->second = score;
  }
  return scores;
}

}  // namespace sennit::bench
