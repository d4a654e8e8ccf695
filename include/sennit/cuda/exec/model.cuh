#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <span>

#include <sennit/cuda/exec/device_run.cuh>
#include <sennit/formats/read_model.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/run/executors.hpp>
#include <sennit/run/model_base.hpp>

// With sennit::precompiled_cuda only its own source sees the kernels, and any compiler takes the
// rest.
#if !defined(SENNIT_PRECOMPILED_CUDA) || defined(SENNIT_PRECOMPILING_CUDA)
#include <sennit/cuda/exec/kernels.cuh>
#endif

namespace sennit {
namespace detail::gpu {

/// Makes the GPU's backend. It is a template so that another file can instantiate it.
template <class Kernels = class GpuKernels>
std::shared_ptr<Backend> make_backend(Precision precision) {
  return std::make_shared<Kernels>(precision);
}

#ifdef SENNIT_PRECOMPILED_CUDA
extern template std::shared_ptr<Backend> make_backend<GpuKernels>(Precision);
#endif

}  // namespace detail::gpu

namespace cuda {

/// `sennit::BasicModel` on a GPU. A step that has no kernel there runs on the CPU, as do
/// the stages that ask for it, with copies between the two; `profile` tells which.
///
/// Inputs and outputs are in the host's memory, so a run waits for its stream. The model belongs to
/// the device that was current when it was made.
template <Executor E = BranchParallel>
class BasicModel : public detail::ModelBase {
 public:
  template <class Build = detail::ThisBuild>
  explicit BasicModel(Graph graph, const ModelOptions& options = {}, E executor = {})
      : ModelBase(Build{}, all_operators(Build{}), std::move(graph), ModelOptions{options},
                  {detail::is_serial<E>, detail::gpu::make_backend(options.precision)}),
        executor_(std::move(executor)) {}

  template <class Build = detail::ThisBuild>
  explicit BasicModel(const std::filesystem::path& path, const ModelOptions& options = {},
                      E executor = {})
      : BasicModel(read_model(path), options, std::move(executor)) {}

  /// Runs the model and returns its outputs. The CPU's steps run on `cpu`, or on the calling thread
  /// in the overload without it.
  [[nodiscard]] Outputs run(Context& context, const Inputs& inputs) const {
    sennit::Context cpu;
    return run(context, cpu, inputs);
  }

  [[nodiscard]] Outputs run(Context& context, sennit::Context& cpu, const Inputs& inputs) const {
    Outputs outputs;
    run(context, cpu, inputs, outputs);
    return outputs;
  }

  /// Runs the model, and reuses the `outputs` of an earlier run.
  void run(Context& context, sennit::Context& cpu, const Inputs& inputs, Outputs& outputs) const {
    execute(context, cpu, inputs, outputs, nullptr);
  }

  /// Runs the model into `outputs` on a braced list of inputs, which is not copied, however long it
  /// is.
  void run(Context& context, sennit::Context& cpu, std::initializer_list<TensorRef> inputs,
           Outputs& outputs) const {
    run(context, cpu, std::span{inputs}, outputs);
  }

  /// Runs the model once with no CUDA graph, so that each step can be timed. The gaps between steps
  /// are longer than in `run`.
  [[nodiscard]] Profile profile(Context& context, sennit::Context& cpu,
                                const Inputs& inputs) const {
    Outputs outputs;
    Profile result;
    execute(context, cpu, inputs, outputs, &result);
    return result;
  }

 private:
  void execute(Context& context, sennit::Context& cpu, const Inputs& inputs, Outputs& outputs,
               Profile* profile) const {
    const auto claim = detail::resources_of(context).enter("Model", device_);
    if (detail::gpu::is_capturing(context.stream()))
      detail::fail({"Model: a run waits for its outputs, but the stream is being captured."});
    const auto take_steps = [&](const detail::StepRun& step_run) {
      detail::Execution& execution = step_run.execution;
      if (!execution.on_device) {
        execution.on_device = std::make_shared<detail::gpu::DeviceRun>(
            execution, context.stream(), [&](Steps& steps) { executor_.enqueue(steps); });
      }
      static_cast<detail::gpu::DeviceRun*>(execution.on_device.get())
          ->run(context, cpu, step_run.recorder);
    };
    detail::run_model_by(detail::ThisBuild{}, *engine(), inputs, outputs, profile,
                         std::cref(take_steps));
  }

  detail::gpu::Device device_;
  E executor_;
};

using Model = BasicModel<>;

}  // namespace cuda
}  // namespace sennit
