// The GPU's kernels for models, compiled once for sennit::precompiled_cuda.

#define SENNIT_PRECOMPILING_CUDA
#include <sennit/cuda/model.cuh>

namespace sennit::detail::gpu {

template std::shared_ptr<Backend> make_backend<GpuKernels>();

}  // namespace sennit::detail::gpu
