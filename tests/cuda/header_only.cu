// The whole library from its headers alone, as nvcc gets it from a user. It is only compiled.

#include <sennit/cuda/train.cuh>
#include <sennit/distributed.hpp>
#include <sennit/partition.hpp>
#include <sennit/quantised.hpp>

void use(const char* path, sennit::Context& cpu, sennit::cuda::Context& gpu) {
  const sennit::Model on_cpu{path};
  const sennit::cuda::Model on_gpu{path};
  const sennit::Graph graph = sennit::read_model(path);
  const sennit::Trainer first{cpu, graph, sennit::MeanSquaredError{}, sennit::Adam{}};
  const sennit::Trainer second{gpu, graph, sennit::MeanSquaredError{}, sennit::Adam{}};
}
