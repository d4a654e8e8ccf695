// Runs one convolution layer on a GPU's tensor cores, by both of its matrix algorithms, and checks
// a value against the definition.
//
//     nvcc -std=c++20 -O2 -arch=sm_90 -Iinclude examples/cuda_conv.cu -lcublas -o cuda_conv

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include <thrust/device_vector.h>

#include <sennit/cuda/conv.cuh>

#include "standard_output.hpp"

namespace {

/// Stands in for an image or for trained weights.
std::vector<float> wave(std::int64_t size, float scale) {
  std::vector<float> values(static_cast<std::size_t>(size));
  float phase = 0;
  for (float& value : values) value = scale * std::sin(phase += 0.7F);
  return values;
}

bool run_layer(sennit::cuda::ConvAlgorithm algorithm) {
  const sennit::Conv2dShape shape{.batch = 2,
                                  .height = 28,
                                  .width = 28,
                                  .channels = 32,
                                  .filters = 64,
                                  .kernel = {3, 3},
                                  .padding = {.top = 1, .left = 1, .bottom = 1, .right = 1}};
  const std::vector<float> weights = wave(shape.weights_size(), 0.05F);  // [3, 3, 32, 64]
  const std::vector<float> bias(64, 2.0F);
  const std::vector<float> image = wave(shape.input_size(), 1.0F);  // NHWC

  // Plan once: this packs the weights, in f16. Tensors and sums stay float.
  const sennit::cuda::Conv2d<sennit::f16> conv{
      shape, weights, bias, {.activation = sennit::Activation::relu, .algorithm = algorithm}};
  sennit::cuda::Context context;  // on the default stream; or pass your own
  context.reserve(conv);
  const thrust::device_vector<float> input = image;
  thrust::device_vector<float> output(static_cast<std::size_t>(shape.output_size()));
  conv.run(context, input, output);  // the first launch of a kernel also loads it
  context.synchronize();

  // Run often: each call only enqueues.
  constexpr int runs = 10;
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) conv.run(context, input, output);
  context.synchronize();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;

  // Filter 0 at pixel (1, 1), whose window is the top left corner of the input.
  float expected = bias[0];
  for (std::size_t tap = 0; tap < 9; ++tap) {
    for (std::size_t c = 0; c < 32; ++c) {
      expected += image[(tap / 3 * 28 + tap % 3) * 32 + c] * weights[(tap * 32 + c) * 64];
    }
  }
  const float got = output[std::size_t{28 + 1} * 64];
  std::printf(
      "%s: %.0f us a run, %.0f KiB of workspace; output[0, 1, 1, 0] is %.3f, and by the definition "
      "%.3f\n",
      std::string{to_string(conv.algorithm())}.c_str(), time.count() / runs,
      static_cast<double>(conv.workspace_bytes()) / 1024, static_cast<double>(got),
      static_cast<double>(expected));
  return std::abs(got - expected) < 5e-3F;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    const bool help = std::string_view{argv[1]} == "--help";
    std::fputs("Usage: cuda_conv\nRuns one convolution layer on a GPU. It takes no arguments.\n",
               help ? stdout : stderr);
    return checked_exit("cuda_conv", help ? 0 : 2);
  }
  try {
    const bool is_right = run_layer(sennit::cuda::ConvAlgorithm::fused) &&
                          run_layer(sennit::cuda::ConvAlgorithm::mec);
    return checked_exit("cuda_conv", is_right ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuda_conv: %s\n", error.what());
    return 1;
  }
}
