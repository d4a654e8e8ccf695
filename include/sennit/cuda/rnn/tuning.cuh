#pragma once

#include <vector>

#include <sennit/cuda/core/tuning.cuh>
#include <sennit/cuda/rnn/backward.cuh>
#include <sennit/cuda/rnn/forward.cuh>

namespace sennit {
namespace cuda {

/// What a recurrent layer's `tune` measured.
struct RecurrentTuning {
  std::vector<TimedVariant<RecurrentVariant>> forward;
  std::vector<TimedVariant<RecurrentVariant>> backward;  ///< Empty unless the layer is trainable.
};

}  // namespace cuda

namespace detail::gpu {

/// Times a layer's variants on the caller's input, and gives each sweep its fastest. The backward
/// passes leave the weights' gradients out, since those take the same time under every variant.
inline cuda::RecurrentTuning tune(Resources& resources, RecurrentPlan& plan,
                                  const cuda::Sequences& sequences,
                                  const cuda::Frames<const float>& input, MemoryReuse reuse) {
  const Geometry& geometry = plan.geometry;
  const std::string_view name = geometry.cell.name;
  require_tunable(name, resources);
  const Extent extent = checked_extent(plan, sequences);
  if (extent.longest() == 0)
    fail({name, ": tune was given no frames; pass a run of the usual size."});
  ForwardCall call{extent, addresses(sequences.lengths),
                   plan.checked("input", input, extent, geometry.shape.inputs).grid()};
  const auto scratch_grid = [&](Memory& memory, int64_t features) {
    const WeightFormat format = call.input.format;
    memory = {sequences.steps * sequences.batch * features * operand_bytes(format), "tuning"};
    return Grid::dense(memory.data(), sequences.batch, features, format);
  };
  Memory output;
  call.output = scratch_grid(output, geometry.shape.outputs());

  cuda::RecurrentTape tape{reuse};
  if (plan.trainable) call.tape = &data_of(tape);

  const auto tune_sweep = [&](Stepper& stepper, const auto& enqueue) {
    std::vector<cuda::RecurrentVariant> variants = stepper.variants();
    std::erase_if(variants, [&](const cuda::RecurrentVariant& variant) {
      return variant.passes > geometry.passes_in_flight(extent.batch);
    });
    auto times = time_variants(name, resources, variants, [&](const auto& variant) {
      enqueue(stepper.plan_of(name, variant));
    });
    stepper.set_variant(name, fastest(times));
    return times;
  };
  const auto forward = [&](const StepPlan& steps) { run_forward(resources, plan, steps, call); };
  cuda::RecurrentTuning tuning{tune_sweep(plan.forward, forward), {}};
  if (!plan.trainable) return tuning;

  forward(plan.forward_plan(extent, reuse));
  Memory input_gradient;
  const BackwardCall back{call.input, call.output.as_const(),
                          scratch_grid(input_gradient, geometry.shape.inputs)};
  tuning.backward = tune_sweep(plan.backward, [&](const StepPlan& steps) {
    run_backward(resources, plan, steps, *call.tape, back);
  });
  return tuning;
}

}  // namespace detail::gpu
}  // namespace sennit
