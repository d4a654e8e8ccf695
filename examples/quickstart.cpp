// Runs one convolution layer, and checks a value against the definition.
//
//     g++ -std=c++20 -O2 -fopenmp -Iinclude examples/quickstart.cpp -o quickstart && ./quickstart

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/conv.hpp>

namespace {

/// Stands in for an image or for trained weights.
std::vector<float> wave(std::int64_t size, float scale) {
  std::vector<float> values(static_cast<std::size_t>(size));
  float phase = 0;
  for (float& value : values) value = scale * std::sin(phase += 0.7F);
  return values;
}

bool run_layer() {
  const sennit::Conv2dShape shape{.batch = 1,
                                  .height = 56,
                                  .width = 56,
                                  .channels = 64,
                                  .filters = 128,
                                  .kernel = {3, 3},
                                  .padding = {.top = 1, .left = 1, .bottom = 1, .right = 1}};
  const std::vector<float> weights = wave(shape.weights_size(), 0.05F);  // [3, 3, 64, 128]
  const std::vector<float> bias(128, 2.0F);
  const std::vector<float> input = wave(shape.input_size(), 1.0F);  // NHWC
  std::vector<float> output(static_cast<std::size_t>(shape.output_size()));

  // Plan once: this picks the algorithm and the instruction set, and packs the weights.
  const sennit::Conv2d<float> conv{shape, weights, bias, {.activation = sennit::Activation::relu}};
  sennit::Context context{sennit::OpenMp{2}};
  context.reserve(conv);

  // Run often: nothing is allocated from here on.
  constexpr int runs = 20;
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) conv.run(context, input, output);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  // Filter 0 at pixel (1, 1), whose window is the top left corner of the input.
  float expected = bias[0];
  for (std::size_t tap = 0; tap < 9; ++tap) {
    for (std::size_t c = 0; c < 64; ++c) {
      expected += input[(tap / 3 * 56 + tap % 3) * 64 + c] * weights[(tap * 64 + c) * 128];
    }
  }
  const float got = output[std::size_t{56 + 1} * 128];

  std::printf("56x56x64 to 56x56x128 by %s on %s: %.2f ms a run on %d workers\n",
              std::string{to_string(conv.algorithm())}.c_str(),
              std::string{to_string(conv.isa())}.c_str(), time.count() / runs, context.workers());
  std::printf("output[0, 1, 1, 0] is %.4f; the definition gives %.4f\n", static_cast<double>(got),
              static_cast<double>(expected));
  return std::abs(got - expected) < 1e-3F;
}

/// Output that could not be written, as on a full disk, is a failure too.
int checked_exit(int status) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  std::fputs("quickstart: cannot write to standard output.\n", stderr);
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    const bool help = std::string_view{argv[1]} == "--help";
    std::fputs("Usage: quickstart\nRuns one convolution layer. It takes no arguments.\n",
               help ? stdout : stderr);
    return checked_exit(help ? 0 : 2);
  }
  try {
    return checked_exit(run_layer() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "quickstart: %s\n", error.what());
    return 1;
  }
}
