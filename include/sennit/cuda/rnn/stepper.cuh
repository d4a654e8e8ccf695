#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/core/tuning.cuh>
#include <sennit/cuda/rnn/cost_rule.cuh>
#include <sennit/cuda/rnn/stepwise.cuh>

namespace sennit::detail::gpu {

/// The two ways to take one phase of a step.
struct PhaseKernels {
  Kernel<StepwiseArguments> fused;
  Kernel<StepwiseArguments> after_product;

  template <class Loop, class Phase>
  static PhaseKernels of() {
    return {kernel_of<StepwiseFused<Loop, Phase>>(), kernel_of<StepwisePhase<Loop, Phase>>()};
  }
};

/// A loop's kernels, without their types.
struct LoopKernels {
  Kernel<StepwiseArguments> product;
  bool extra_first;
  PhaseKernels main;
  WeightFormat format;  ///< The precision of the weights.
  PhaseKernels extra{};
  PersistentKernel one_phase{};
  PersistentKernel two_phases{};

  template <class Loop>
  static LoopKernels of() {
    LoopKernels kernels{kernel_of<StepwiseProduct<typename Loop::Weights>>(), Loop::extra_first,
                        PhaseKernels::of<Loop, typename Loop::Main>(),
                        format_of<typename Loop::Weights>};
    if constexpr (!Loop::needs_extra) kernels.one_phase = PersistentKernel::of<Loop, false>();
    if constexpr (Loop::may_have_extra) {
      kernels.extra = PhaseKernels::of<Loop, typename Loop::Extra>();
      kernels.two_phases = PersistentKernel::of<Loop, true>();
    }
    return kernels;
  }
};

/// Runs the steps of chunks in one sweep, by one of the variants that the device allows.
class Stepper {
 public:
  Stepper() = default;

  Stepper(const Device& device, const LoopKernels& kernels, const Geometry& geometry,
          const PhaseMatrices& matrices, bool allow_persistent)
      : kernels_(kernels),
        has_extra_(geometry.has_extra()),
        main_(matrices.main),
        extra_(matrices.extra) {
    kernels.main.fused.prepare(device);
    kernels.product.prepare(device);
    if (has_extra_) kernels.extra.fused.prepare(device);
    if (allow_persistent) plans_ = persistent_plans(device, persistent(), geometry, matrices);
    plans_.emplace_back();  // stepwise
  }

  [[nodiscard]] std::vector<cuda::RecurrentVariant> variants() const {
    std::vector<cuda::RecurrentVariant> all(plans_.size());
    std::ranges::transform(plans_, all.begin(), &StepPlan::variant);
    return all;
  }

  [[nodiscard]] const StepPlan& plan_of(std::string_view operation,
                                        const cuda::RecurrentVariant& variant) const {
    require_variant(operation, variants(), variant);
    return *std::ranges::find(plans_, variant, &StepPlan::variant);
  }

  /// Fixes the variant of later runs. With `std::nullopt`, the cost rule chooses for each run.
  void set_variant(std::string_view operation,
                   const std::optional<cuda::RecurrentVariant>& variant) {
    chosen_ = variant ? std::optional{plan_of(operation, *variant)} : std::nullopt;
  }

  [[nodiscard]] bool is_persistent() const { return chosen_.value_or(plans_[0]).is_persistent(); }

  /// The plan of a run. `chunk_steps(plan)` is the length that its chunks would have.
  template <class ChunkSteps>
  [[nodiscard]] const StepPlan& choose(const Device& device, const Geometry& geometry,
                                       const Extent& extent, const ChunkSteps& chunk_steps) const {
    if (chosen_) return *chosen_;
    // Only the device knows how many steps a mask gate leaves, and so whether staggering pays.
    const bool may_join = geometry.is_bidirectional() || !geometry.cell.segmented;
    const int most_passes = may_join ? geometry.passes_in_flight(extent.batch) : 1;
    const CostRule rule{device, persistent(), geometry};
    const int steps = most(extent.longest(), 1);
    const StepPlan* best = &plans_.back();
    // With neither cuBLAS nor the tiled product, the stepwise path only adds launches and loads of
    // the weights.
    double least_cycles = std::numeric_limits<double>::infinity();
    if (plans_.size() > 1 && (uses_blas(extent) || is_tiled(device, extent.batch))) {
      least_cycles = rule.stepwise_run_cycles(main_, extra_, uses_blas(extent), extent.batch, steps,
                                              chunk_steps(*best));
    }
    for (const StepPlan& plan : plans_) {
      if (!plan.is_persistent() || plan.variant.passes > most_passes) continue;
      const double cycles = rule.run_cycles(plan, extent.batch, steps, chunk_steps(plan));
      if (cycles >= least_cycles) continue;
      best = &plan;
      least_cycles = cycles;
    }
    return *best;
  }

  /// Captures the stepwise graphs. The persistent path needs them too, since the device may yet
  /// refuse its launch.
  void reserve(Resources& resources, int64_t batch) const {
    for (const int turns : graph_turns) {
      graph(resources, turns, false);
      if (is_tiled(resources.device(), to_int(batch))) graph(resources, turns, true);
    }
  }

  /// Enqueues the steps of `chunks`, which belong to different passes. None may depend on another.
  void run(Resources& resources, const StepPlan& plan, const Extent& extent,
           std::span<const Steps> chunks) const {
    while (!chunks.empty()) {
      const auto together = chunks.first(std::min(chunks.size(), to_size(plan.variant.passes)));
      chunks = chunks.subspan(together.size());
      if (plan.is_persistent() && run_persistent(resources, plan, together)) continue;
      for (const Steps& steps : together) run_stepwise(resources, extent, steps);
    }
  }

 private:
  static constexpr int graph_turns[] = {16, 4};

  [[nodiscard]] const PersistentKernel& persistent() const {
    return has_extra_ ? kernels_.two_phases : kernels_.one_phase;
  }

  /// Launches the persistent kernel, and returns false if the device refuses.
  bool run_persistent(Resources& resources, const StepPlan& plan,
                      std::span<const Steps> chunks) const {
    const int batch = chunks[0].chunk.schedule.batch;
    const int passes = to_int(std::ssize(chunks));
    PersistentArguments arguments{plan.launch_layout(resources.device(), batch, passes), {}};
    std::ranges::copy(chunks, arguments.passes);
    int most_rows = 0;
    for (const Steps& steps : chunks)
      most_rows = most(most_rows, (steps.chunk.end - steps.chunk.begin) * batch);
    for_each_warp(resources.stream(), wide(passes, most_rows),
                  MarkOperands{arguments, most_rows, persistent().operand_bytes});
    Kernel<PersistentArguments> kernel = persistent().kernel;
    kernel.shared_bytes = to_int(plan.shared_bytes);
    return resources.launch_together(kernel, passes * arguments.layout.pass_blocks(), arguments);
  }

  void run_stepwise(Resources& resources, const Extent& extent, const Steps& steps) const {
    cudaStream_t stream = resources.stream();
    const int batch = steps.chunk.schedule.batch;
    const bool tiled = is_tiled(resources.device(), batch);
    for_each_warp(stream, 1, BeginStepwise{steps, resources.slot<StepwiseState>()});
    if (uses_blas(extent)) return run_with_blas(resources, steps);
    int left = steps.turns();
    // A graph cannot be launched into a capture, which makes a graph of these kernels anyway.
    for (const int turns : graph_turns) {
      for (; left >= turns && !is_capturing(stream); left -= turns) {
        check(cudaGraphLaunch(graph(resources, turns, tiled), stream), "launching a graph");
      }
    }
    enqueue(resources, stream, left, tiled);
  }

  /// Takes the steps of a run in which every step has `batch` rows, with products by cuBLAS.
  void run_with_blas(Resources& resources, const Steps& steps) const {
    const Chunk& chunk = steps.chunk;
    const int batch = chunk.schedule.batch;
    for (int turn = 0; turn < steps.turns(); ++turn) {
      for (const bool extra : {kernels_.extra_first, !kernels_.extra_first}) {
        if (extra && !has_extra_) continue;
        const PhaseProduct& product = extra ? steps.extra : steps.main;
        if (const int step = steps.step_at(turn) + product.lag;
            step >= chunk.begin && step < chunk.end) {
          const Rows operands{product.operands.row(wide(step - chunk.begin, batch)),
                              product.operands.row_bytes};
          multiply_with_blas(
              resources, kernels_.format,
              {operands, product.weights, steps.products, product.weights.rows, batch});
        }
        (extra ? kernels_.extra : kernels_.main)
            .after_product.launch(resources.stream(), phase_blocks(resources.device()),
                                  {resources.slot<StepwiseState>(), turn, extra});
      }
    }
  }

  /// Whether cuBLAS computes the stepwise path's products. It is the faster for a large batch in 16
  /// bits, but the host must know where each step's rows are.
  [[nodiscard]] bool uses_blas(const Extent& extent) const {
    return extent.batch > most_streamed_batch && extent.exact && !extent.ragged &&
           (kernels_.format == WeightFormat::f16 || kernels_.format == WeightFormat::bf16);
  }

  [[nodiscard]] static int phase_blocks(const Device& device) { return 8 * device.multiprocessors; }

  /// Whether the stepwise path uses the tiled product. That needs a large batch, and enough tiles
  /// that not too much of the device is idle.
  [[nodiscard]] bool is_tiled(const Device& device, int batch) const {
    return batch > most_streamed_batch &&
           4 * TiledProduct<float, 64>::tiles(batch, main_.rows, 1) >= device.multiprocessors;
  }

  cudaGraphExec_t graph(Resources& resources, int turns, bool tiled) const {
    auto* state = resources.slot<StepwiseState>();
    const int kind = 4 * turns + (has_extra_ ? 2 : 0) + (tiled ? 1 : 0);
    return resources.graph({kernels_.main.fused.address, kind}, [&, this](cudaStream_t stream) {
      enqueue(resources, stream, turns, tiled);
      for_each_warp(stream, 1, AdvanceStepwise{state, turns});
    });
  }

  void enqueue(Resources& resources, cudaStream_t stream, int turns, bool tiled) const {
    const int blocks = 2 * resources.device().multiprocessors;
    for (int turn = 0; turn < turns; ++turn) {
      for (const bool extra : {kernels_.extra_first, !kernels_.extra_first}) {
        if (extra && !has_extra_) continue;
        const StepwiseArguments arguments{resources.slot<StepwiseState>(), turn, extra};
        const PhaseKernels& phase = extra ? kernels_.extra : kernels_.main;
        if (tiled) kernels_.product.launch(stream, blocks, arguments);
        (tiled ? phase.after_product : phase.fused)
            .launch(stream, tiled ? phase_blocks(resources.device()) : blocks, arguments);
      }
    }
  }

  LoopKernels kernels_{};
  bool has_extra_ = false;
  /// The weights of the first pass. Every pass has their sizes.
  Matrix main_;
  Matrix extra_;
  std::vector<StepPlan> plans_;  ///< A plan for each variant. The last one is stepwise.
  std::optional<StepPlan> chosen_;
};

}  // namespace sennit::detail::gpu
