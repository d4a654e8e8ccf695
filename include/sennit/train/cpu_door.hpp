#pragma once

// The door to the gradients and to training's kernels. With sennit::precompiled only
// src/precompiled_train.cpp sees them.

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>

#include <sennit/exec/steps.hpp>
#include <sennit/simd/target.hpp>
#include <sennit/train/device.hpp>

namespace SENNIT_KERNELS {
/// The context must outlive it.
SENNIT_KERNEL_TABLE std::unique_ptr<TrainingDevice> make_cpu_device(ThisBuild build,
                                                                    Context& context,
                                                                    const TrainOptions& options,
                                                                    CpuPolicies policies);
SENNIT_KERNEL_TABLE std::shared_ptr<Rewriter> make_rewriter(ThisBuild build,
                                                            const TrainingPorts& ports,
                                                            const TrainOptions& options,
                                                            bool on_device);
}  // namespace SENNIT_KERNELS

namespace sennit::detail {

// nvcc would also compile a rule's vectors for the GPU, which has none.
#ifdef __CUDACC__
using UpdateLanes = float;
#else
using UpdateLanes = FourFloats;
#endif

template <class Lanes, Optimiser O>
void update_on_cpu(const O& optimiser, const FlatUpdate& given, Range values) {
  const FlatUpdate update = given;
  const auto rule = optimiser.at(update.step);
  const auto load = [](const float* from) {
    Lanes lanes;
    std::memcpy(&lanes, from, sizeof(lanes));
    return lanes;
  };
  for (int64_t i = values.begin; i < values.end; i += int64_t{sizeof(Lanes) / 4}) {
    Lanes weight = load(update.weights + i);
    Lanes state[to_size(std::max(O::states, 1))];
    SENNIT_UNROLL
    for (int s = 0; s != O::states; ++s) state[s] = load(update.states + s * update.count + i);
    rule(weight, load(update.gradients + i) * update.gradient_factor, state);
    std::memcpy(update.weights + i, &weight, sizeof(weight));
    SENNIT_UNROLL
    for (int s = 0; s != O::states; ++s)
      std::memcpy(update.states + s * update.count + i, &state[s], sizeof(weight));
  }
}

template <>
struct DeviceOf<Context> {
  template <class Build, Optimiser O, Executor E>
  static std::unique_ptr<TrainingDevice> make(Build build, Context& context, const O& optimiser,
                                              const TrainOptions& options, const E& executor) {
    return make_cpu_device(
        build, context, options,
        {[=](const FlatUpdate& update, Range values) {
           update_on_cpu<UpdateLanes>(optimiser, update, values);
         },
         [=](Context& team, Steps& steps) { executor.run(team, steps); }, is_serial<E>});
  }
};

}  // namespace sennit::detail

#if !defined(SENNIT_PRECOMPILED) || defined(SENNIT_PRECOMPILING_TRAINING)
#include <sennit/train/cpu_device.hpp>
#include <sennit/train/rewriter.hpp>

namespace SENNIT_KERNELS {

SENNIT_KERNEL_TABLE std::unique_ptr<TrainingDevice> make_cpu_device(ThisBuild /*build*/,
                                                                    Context& context,
                                                                    const TrainOptions& options,
                                                                    CpuPolicies policies) {
  return std::make_unique<CpuDevice>(context, choose_isa(options.isa), std::move(policies));
}

SENNIT_KERNEL_TABLE std::shared_ptr<Rewriter> make_rewriter(ThisBuild /*build*/,
                                                            const TrainingPorts& ports,
                                                            const TrainOptions& options,
                                                            bool on_device) {
  return std::make_shared<TrainingRewriter>(ports, options, on_device);
}

}  // namespace SENNIT_KERNELS
#endif
