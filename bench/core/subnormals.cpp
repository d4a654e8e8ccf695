// Subnormal weights and inputs beside ordinary ones: many CPUs take a hundred cycles over each such
// operation unless it is flushed to zero. The slowdowns should stay under 1.5.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <benchmark/benchmark.h>

#include <sennit/conv.hpp>
#include <sennit/rnn.hpp>

namespace {

void subnormals(benchmark::State& state, sennit::ConvAlgorithm algorithm, int groups) {
  const sennit::Conv2dShape shape{
      .height = 28, .width = 28, .channels = 64, .filters = 64, .kernel = {3, 3}, .groups = groups};
  const auto filled = [](std::int64_t size, float value) {
    return std::vector<float>(static_cast<std::size_t>(size), value);
  };
  const sennit::Conv2dOptions options{.algorithm = algorithm};
  const sennit::Conv2d<float> usual{shape, filled(shape.weights_size(), 0.5F), {}, options};
  const sennit::Conv2d<float> tiny{shape, filled(shape.weights_size(), 1e-40F), {}, options};
  const std::vector<float> usual_input = filled(shape.input_size(), 0.5F);
  const std::vector<float> tiny_input = filled(shape.input_size(), 1e-40F);
  std::vector<float> output = filled(shape.output_size(), 0);
  sennit::Context context;

  const auto seconds = [&](const sennit::Conv2d<float>& conv, const std::vector<float>& input) {
    conv.run(context, input, output);
    const auto start = std::chrono::steady_clock::now();
    conv.run(context, input, output);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  double plain = 0;
  double with_weights = 0;
  double with_input = 0;
  while (state.KeepRunning()) {
    plain += seconds(usual, usual_input);
    with_weights += seconds(tiny, usual_input);
    with_input += seconds(usual, tiny_input);
  }
  state.counters["slowdown_weights"] = with_weights / plain;
  state.counters["slowdown_input"] = with_input / plain;
}

/// With no bias and no input, the state halves in each step, and passes through the subnormals.
void lstm_in_silence(benchmark::State& state) {
  constexpr std::int64_t steps = 160;
  const std::vector<float> weights(std::size_t{4} * 32 * 32, 0.001F);
  const sennit::Lstm<float> lstm{{.inputs = 32, .hidden = 32},
                                 {.input = weights, .recurrent = weights}};
  const std::vector<float> sound(steps * 32, 0.5F);
  const std::vector<float> silence(sound.size());
  std::vector<float> output(sound.size());
  sennit::RecurrentState carried = lstm.make_state();
  sennit::Context context;

  const auto seconds = [&](const std::vector<float>& input) {
    std::fill_n(carried.cell().data(), 32, 1.0F);
    const auto start = std::chrono::steady_clock::now();
    lstm.run(context, {.steps = steps}, input, output, carried);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  double plain = 0;
  double decaying = 0;
  while (state.KeepRunning()) {
    plain += seconds(sound);
    decaying += seconds(silence);
  }
  state.counters["slowdown"] = decaying / plain;
}

BENCHMARK(lstm_in_silence);
BENCHMARK_CAPTURE(subnormals, mec, sennit::ConvAlgorithm::mec, 1);
BENCHMARK_CAPTURE(subnormals, winograd, sennit::ConvAlgorithm::winograd, 1);
BENCHMARK_CAPTURE(subnormals, depthwise, sennit::ConvAlgorithm::depthwise, 64);

}  // namespace

BENCHMARK_MAIN();
