#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <sennit/cuda/rnn/packed_pass.cuh>
#include <sennit/cuda/rnn/ranking.cuh>
#include <sennit/cuda/rnn/scratch.cuh>
#include <sennit/rnn/mask_gate.hpp>

namespace sennit::detail::gpu {

inline PhaseMatrices forward_matrices(const PackedPass& pass) {
  const PassMatrices& all = pass.forward;
  if (all.late.rows > 0) return {all.late, all.early};
  return {all.early, all.projection};
}

inline PhaseMatrices backward_matrices(const PackedPass& pass) {
  const PassMatrices& all = pass.backward;
  if (all.projection.rows > 0) return {all.projection, all.early};
  return {all.early, all.late};
}

/// The workspace bytes for inference, or for training under one policy, that cover `run` and every
/// smaller run.
inline int64_t workspace_bytes(const Geometry& geometry, RunSize run) {
  const int64_t batch = run.batch;
  int64_t bytes = 0;
  // A smaller batch may have more passes in flight.
  for (int passes = 1; passes <= geometry.passes_in_flight(1); ++passes) {
    if (passes > 1) run.batch = std::min<int64_t>(batch, most_sequences_in_flight / passes);
    for (const bool backward : {false, run.reuse.has_value()}) {
      run.backward = backward;
      bytes = std::max(bytes, bytes_of<Scratch>(geometry, run));
    }
  }
  return bytes;
}

struct AdvanceStamp {
  std::uint64_t* stamp;

  SENNIT_DEVICE void operator()(int64_t /*index*/) const { ++*stamp; }
};

struct PlanSettings {
  std::vector<float> constants;
  MaskGate gate;
  bool trainable;
  bool allow_persistent;
};

/// A recurrent layer without its types: all that its runs read.
struct RecurrentPlan {
  Geometry geometry;
  LayerDevice device;
  RecurrentKernels kernels;
  MaskGate gate;
  bool trainable;
  Memory memory;
  PackedStack packed;
  Stepper forward;
  Stepper backward;
  std::uint64_t identity = new_stamp();
  std::uint64_t stamp = 0;  ///< The weights' version, as far as the host can know it.

  /// Makes a plan that has no weights yet.
  RecurrentPlan(const Geometry& layer, const RecurrentKernels& table, const PlanSettings& settings)
      : geometry(layer),
        kernels(table),
        gate(settings.gate),
        trainable(settings.trainable),
        memory(bytes_of<PackedStack>(geometry, trainable), "the weights"),
        packed(lay_out<PackedStack>(memory.data(), geometry, trainable)) {
    if (geometry.format == WeightFormat::bf16) device.require_capability("bf16", 80);
    const std::uint64_t first_stamp = identity << 36U;
    copy_and_wait(&first_stamp, packed.stamp, 1);
    copy_and_wait(settings.constants.data(), packed.constants, std::ssize(settings.constants));
    const auto stepper = [&](const LoopKernels& loop, const PlainProduct& product,
                             const PhaseMatrices& matrices) {
      product.kernels.prepare(device);
      return Stepper{device, loop, geometry, matrices, settings.allow_persistent};
    };
    forward = stepper(kernels.forward, kernels.product, forward_matrices(packed.passes[0]));
    if (trainable)
      backward = stepper(kernels.backward, kernels.transposed_product,
                         backward_matrices(packed.passes[0]));
  }

  /// Replaces the weights from the host or the device, and waits. `weights` must have passed
  /// `require_tensors`.
  template <class Weights>
  void set_weights(std::span<const Weights> weights) {
    device.require_current({geometry.cell.name, "the layer"});
    device.wait_for_runs();
    std::vector<Mirror> mirrors;
    std::vector<RecurrentWeights> on_host(weights.size());
    std::vector<cuda::RecurrentWeights> on_device(weights.size());
    for (std::size_t pass = 0; pass < weights.size(); ++pass) {
      for (std::size_t i = 0; i < tensors_per_pass; ++i) {
        const cuda::Span<const float> given = *list_tensors(weights[pass])[i];
        const Mirror& mirror = mirrors.emplace_back(device, subject(pass, i), addresses(given));
        *list_tensors(on_host[pass])[i] = mirror.on_host();
        *list_tensors(on_device[pass])[i] = mirror.on_device();
      }
    }
    require_weights(geometry.cell, geometry.shape, geometry.format, on_host);
    run_and_wait([&, this](cudaStream_t stream) { pack(stream, on_device); });
  }

  void pack(cudaStream_t stream, std::span<const cuda::RecurrentWeights> weights) {
    stamp = new_stamp();
    for_each(stream, 1, AdvanceStamp{packed.stamp});
    for (std::size_t pass = 0; pass < weights.size(); ++pass) {
      packed.passes[pass].pack(stream, geometry, kernels, weights[pass]);
    }
  }

  /// Refuses weights, or their gradients, of the wrong size or not on the device.
  template <class T>
  void require_on_device(std::span<const cuda::RecurrentTensors<T>> passes) const {
    require_tensors(geometry.cell, geometry.shape, passes);
    for (std::size_t pass = 0; pass < passes.size(); ++pass) {
      for (std::size_t i = 0; i < tensors_per_pass; ++i) {
        device.require_holds(subject(pass, i), addresses(*list_tensors(passes[pass])[i]));
      }
    }
  }

  /// Checks one of a run's tensors, which must have `features` features.
  template <class T>
  [[nodiscard]] CheckedFrames<T> checked(const char* what, const cuda::Frames<T>& frames,
                                         const Extent& extent, int64_t features) const {
    return {device, geometry, what, frames, {extent.steps, extent.batch}, features};
  }

  /// How many passes a run has in flight under a plan.
  [[nodiscard]] int together(const StepPlan& steps, int batch) const {
    return least(steps.variant.passes, geometry.passes_in_flight(batch));
  }

  /// The length of a run's chunks under a plan of the forward sweep.
  [[nodiscard]] int chunk_steps(const StepPlan& steps, const Extent& extent,
                                std::optional<MemoryReuse> reuse) const {
    const int longest = geometry.most_chunk_steps(extent.steps, extent.batch, reuse);
    const int layers = geometry.is_bidirectional() ? 1 : together(steps, extent.batch);
    // A tape of checkpoints has no room for more chunks.
    if (layers == 1 || reuse == MemoryReuse::checkpoints) return longest;
    return least(longest, CostRule::staggered_chunk_steps(extent.steps, layers));
  }

  /// The plan of a run's forward sweep, which also decides its chunks.
  [[nodiscard]] const StepPlan& forward_plan(const Extent& extent,
                                             std::optional<MemoryReuse> reuse) const {
    return forward.choose(device, geometry, extent, [&, this](const StepPlan& steps) {
      return chunk_steps(steps, extent, reuse);
    });
  }

  /// The plan of the backward sweep over the chunks that `extent` has.
  [[nodiscard]] const StepPlan& backward_plan(const Extent& extent) const {
    return backward.choose(device, geometry, extent,
                           [&](const StepPlan& /*steps*/) { return extent.chunk_steps; });
  }

  /// The workspace bytes that cover inference and, if the layer is trainable, training under every
  /// policy.
  [[nodiscard]] int64_t most_workspace_bytes(int64_t steps, int64_t batch) const {
    geometry.require_extent(steps, batch);
    int64_t bytes = workspace_bytes(geometry, {steps, batch});
    for (const MemoryReuse reuse :
         {MemoryReuse::keep_all, MemoryReuse::recompute, MemoryReuse::checkpoints}) {
      if (trainable) bytes = std::max(bytes, workspace_bytes(geometry, {steps, batch, reuse}));
    }
    return bytes;
  }

  /// Acquires all that a run needs, so that nothing can be refused once the run has begun to write.
  /// Returns the workspace.
  std::byte* reserve(Resources& resources, int64_t batch, int64_t bytes, bool for_training) const {
    resources.blas();
    resources.slot<Tally>();
    forward.reserve(resources, batch);
    if (for_training) {
      resources.side();
      backward.reserve(resources, batch);
    }
    return resources.workspace(bytes);
  }

 private:
  [[nodiscard]] Subject subject(std::size_t pass, std::size_t tensor) const {
    return {geometry.cell.name,
            tensor_rules(geometry.cell, geometry.shape, static_cast<int64_t>(pass))[tensor].name};
  }
};

}  // namespace sennit::detail::gpu
