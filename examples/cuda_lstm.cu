// Trains an LSTM on a GPU for a few steps, in f16 and on sequences of different lengths. Then it
// runs a D-LSTM as a CUDA graph.
//
//     nvcc -std=c++20 -O2 -arch=sm_90 -Iinclude examples/cuda_lstm.cu -lcublas -o cuda_lstm

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/inner_product.h>
#include <thrust/transform.h>

#include <sennit/cuda/rnn.cuh>

#include "standard_output.hpp"

namespace {

using DeviceFloats = thrust::device_vector<float>;

constexpr sennit::RecurrentShape shape{.inputs = 8, .hidden = 48};
constexpr std::int64_t steps = 32;
constexpr std::int64_t batch = 6;

/// Stands in for a signal or for first weights.
std::vector<float> wave(std::int64_t size, float scale, float step) {
  std::vector<float> values(static_cast<std::size_t>(size));
  float phase = 0;
  for (float& value : values) value = scale * std::sin(phase += step);
  return values;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorName(status));
}

struct Descend {
  __host__ __device__ float operator()(float weight, float gradient) const {
    return weight - 0.01F * gradient;
  }
};

/// The loss is half the sum of the squared outputs, so the output is its own gradient.
bool train() {
  sennit::cuda::Context context;  // on the default stream, which Thrust uses too
  sennit::cuda::RecurrentParameters<sennit::LstmCell> weights{shape};
  sennit::cuda::RecurrentParameters<sennit::LstmCell> gradients{shape};
  const std::vector<float> first_weights = wave(weights.values().size(), 0.2F, 0.7F);
  context.copy(first_weights, weights.values());

  // The weights above stay in fp32; the layer keeps a copy in f16.
  sennit::cuda::Lstm<sennit::f16> lstm{shape, weights.weights(), {.trainable = true}};
  const std::vector<std::int32_t> lengths{32, 5, 20, 32, 11, 27};
  const sennit::cuda::Sequences sequences{.steps = steps, .batch = batch, .lengths = lengths};
  const DeviceFloats input = wave(steps * batch * shape.inputs, 1, 0.3F);
  DeviceFloats output(steps * batch * shape.hidden);
  sennit::cuda::RecurrentTape tape{sennit::MemoryReuse::recompute};

  std::vector<float> losses;
  for (int epoch = 0; epoch < 5; ++epoch) {
    lstm.forward(context, sequences, input, output, tape);
    lstm.backward(context, tape, {.input = input, .output_gradient = output}, gradients.tensors());
    context.synchronize();
    losses.push_back(thrust::inner_product(output.begin(), output.end(), output.begin(), 0.0F) / 2);
    float* first = weights.values().data();
    thrust::transform(thrust::device, first, first + weights.values().size(),
                      gradients.values().data(), first, Descend{});
    lstm.set_weights(context, weights.weights());
  }
  std::printf("LSTM on the %s path: the loss fell from %.3f to %.3f\n",
              lstm.path() == sennit::cuda::RecurrentPath::persistent ? "persistent" : "stepwise",
              static_cast<double>(losses.front()), static_cast<double>(losses.back()));
  return losses.back() < losses.front();
}

bool skip_frames(cudaStream_t stream) {
  const std::vector<float> signal = wave(steps * batch * shape.inputs, 1, 0.001F);
  const sennit::Calibration gate = sennit::calibrate_threshold(
      {.steps = steps, .batch = batch}, signal, {.inputs = shape.inputs, .kept_share = 0.25});
  const sennit::RecurrentParameters<sennit::DLstmCell> weights{shape};  // zeros, on the host
  const sennit::cuda::DLstm<sennit::f16> layer{
      shape, weights.weights(), {.cell = {.threshold = gate.threshold}}};
  const DeviceFloats input = signal;
  DeviceFloats output(steps * batch * shape.hidden);

  // After reserve a run neither allocates nor waits, so it can be captured.
  sennit::cuda::Context context{stream};
  context.reserve(layer, {.steps = steps, .batch = batch});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  layer.run(context, {.steps = steps, .batch = batch}, input, output);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));
  const sennit::RecurrentReport report = layer.report(context);
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));

  std::printf("D-LSTM as a graph: products for %.1f%% of the frames; the host counted %.1f%%\n",
              100 * report.kept_share(), 100 * gate.kept_share);
  return std::abs(report.kept_share() - gate.kept_share) < 0.01;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    const bool help = std::string_view{argv[1]} == "--help";
    std::fputs(
        "Usage: cuda_lstm\nTrains an LSTM and runs a D-LSTM on a GPU. It takes no arguments.\n",
        help ? stdout : stderr);
    return checked_exit("cuda_lstm", help ? 0 : 2);
  }
  try {
    const bool trained = train();
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
    const bool skipped = skip_frames(stream);
    check(cudaStreamDestroy(stream));
    return checked_exit("cuda_lstm", trained && skipped ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuda_lstm: %s\n", error.what());
    return 1;
  }
}
