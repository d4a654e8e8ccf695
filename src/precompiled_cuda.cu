// The GPU's kernels for models and for training, compiled once for sennit::precompiled_cuda.

#define SENNIT_PRECOMPILING_CUDA
#include <sennit/cuda/train.cuh>

namespace sennit::detail::gpu {

template std::shared_ptr<Backend> make_backend<GpuKernels>(Precision);
template std::unique_ptr<TrainingDevice> make_device<GpuDevice>(cuda::Context&, const TrainOptions&,
                                                                GpuPolicies);
template void enqueue_update(cudaStream_t, const Sgd&, const FlatUpdate&, double*,
                             const UpdateControl*);
template void enqueue_update(cudaStream_t, const Adam&, const FlatUpdate&, double*,
                             const UpdateControl*);
template void enqueue_update(cudaStream_t, const AdamW&, const FlatUpdate&, double*,
                             const UpdateControl*);
template void enqueue_update(cudaStream_t, const RmsProp&, const FlatUpdate&, double*,
                             const UpdateControl*);

}  // namespace sennit::detail::gpu

// A check for programs that say this: nvcc's generated code for these kernels comes after it, and
// must not name `cuda`, which is now ambiguous.
using namespace sennit;
