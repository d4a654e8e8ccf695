#pragma once

// What a `Trainer` needs to take a `cuda::Context`. It declares the kernels, and any compiler takes
// it.

#include <functional>
#include <memory>

#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/exec/steps.cuh>
#include <sennit/train/device.hpp>

namespace sennit::detail {
namespace gpu {

/// How many weights one warp updates.
inline constexpr int update_part_values = 512;

struct GpuPolicies {
  std::function<void(cudaStream_t stream, const FlatUpdate& update, double* excesses)> update;
  std::function<void(cuda::Steps& steps)> deal_out;
  bool is_serial;
};

/// For each part of the weights, `excesses` gets 0 if all its results are below the update's limit.
template <class O>
void enqueue_update(cudaStream_t stream, const O& optimiser, const FlatUpdate& update,
                    double* excesses);

/// A template, so that another file can instantiate it.
template <class Made = class GpuDevice>
std::unique_ptr<TrainingDevice> make_device(cuda::Context& context, MemoryReuse reuse,
                                            GpuPolicies policies);

#ifdef SENNIT_PRECOMPILED_CUDA
extern template std::unique_ptr<TrainingDevice> make_device<GpuDevice>(cuda::Context&, MemoryReuse,
                                                                       GpuPolicies);
extern template void enqueue_update(cudaStream_t, const Sgd&, const FlatUpdate&, double*);
extern template void enqueue_update(cudaStream_t, const Adam&, const FlatUpdate&, double*);
extern template void enqueue_update(cudaStream_t, const AdamW&, const FlatUpdate&, double*);
extern template void enqueue_update(cudaStream_t, const RmsProp&, const FlatUpdate&, double*);
#endif

}  // namespace gpu

template <>
struct DeviceOf<cuda::Context> {
  template <class Build, Optimiser O, cuda::Executor E>
  static std::unique_ptr<TrainingDevice> make(Build /*build*/, cuda::Context& context,
                                              const O& optimiser, const TrainOptions& options,
                                              const E& executor) {
    return gpu::make_device(context, options.memory_reuse,
                            {[=](cudaStream_t stream, const FlatUpdate& update, double* excesses) {
                               gpu::enqueue_update(stream, optimiser, update, excesses);
                             },
                             [=](cuda::Steps& steps) { executor.enqueue(steps); }, is_serial<E>});
  }
};

}  // namespace sennit::detail
