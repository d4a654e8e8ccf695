#pragma once

// The variants of the persistent kernel that a device can hold.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include <sennit/cuda/rnn/persistent.cuh>
#include <sennit/cuda/rnn/variant.cuh>

namespace sennit::detail::gpu {

/// What the plans need to know of a persistent kernel.
struct PersistentKernel {
  Kernel<PersistentArguments> kernel;
  int main_gates = 0;
  int extra_gates = 0;  ///< The gates of the extra phase; 0 if the kernel has none.
  int most_held_rounds = 0;
  int rounds_in_flight = 0;
  int round_bytes = 0;
  int operand_bytes = 0;

  template <class Loop, bool HasExtra>
  static PersistentKernel of() {
    using P = typename Loop::Weights;
    return {kernel_of<Persistent<Loop, HasExtra>>(),
            Loop::Main::gates,
            HasExtra ? Loop::Extra::gates : 0,
            Persistent<Loop, HasExtra>::most_held_rounds,
            StepProduct<P, Loop::Main::gates, true>::rounds_in_flight,
            gpu::round_bytes<P>,
            int{sizeof(OperandOf<P>)}};
  }
};

/// The matrices that a step's main and extra phase multiply by. `extra` may have no depth.
struct PhaseMatrices {
  const Matrix& main;
  const Matrix& extra;
};

/// A variant, laid out for one layer.
struct StepPlan {
  cuda::RecurrentVariant variant{.path = cuda::RecurrentPath::stepwise};
  BlockLayout layout{};  ///< The layout without `groups`, which depends on the batch.
  int64_t shared_bytes = 0;

  [[nodiscard]] bool is_persistent() const {
    return variant.path == cuda::RecurrentPath::persistent;
  }
  [[nodiscard]] int tiles(int batch) const { return parts(batch, variant.sequences); }

  /// The layout of a launch of `passes` passes. Each block has a multiprocessor to itself, and no
  /// group is added that would not spare the busiest one a tile.
  [[nodiscard]] BlockLayout launch_layout(const Device& device, int batch, int passes) const {
    BlockLayout result = layout;
    const int most_groups = device.multiprocessors / (passes * layout.unit_blocks);
    result.groups = parts(tiles(batch), parts(tiles(batch), most_groups));
    return result;
  }
};

inline StepPlan lay_out_variant(const PersistentKernel& kernel, const Geometry& geometry,
                                const PhaseMatrices& matrices,
                                const cuda::RecurrentVariant& variant) {
  BlockLayout layout{};
  layout.tiling = {std::countr_zero(static_cast<unsigned>(variant.units)), variant.sequences};
  layout.unit_blocks = geometry.widths.slot / variant.units;
  layout.main_rounds = rounds_of(matrices.main.depth, kernel.operand_bytes);
  layout.held_rounds =
      variant.weights_in_registers ? least(layout.main_rounds, kernel.most_held_rounds) : 0;
  layout.extra_rounds = rounds_of(matrices.extra.depth, kernel.operand_bytes);

  const auto weight_bytes = [&](int rounds, int gates) {
    return wide(rounds, row_tiles(variant.units, gates) * kernel.round_bytes);
  };
  layout.main_offset =
      meeting_bytes(most(kernel.main_gates, kernel.extra_gates), variant.sequences);
  const int64_t extra_offset =
      layout.main_offset + weight_bytes(layout.main_rounds - layout.held_rounds, kernel.main_gates);
  layout.extra_offset = to_int(std::min(extra_offset, max_count));
  return {variant, layout, extra_offset + weight_bytes(layout.extra_rounds, kernel.extra_gates)};
}

/// Every variant of the persistent kernel whose blocks the device holds at once.
inline std::vector<StepPlan> persistent_plans(const Device& device, const PersistentKernel& kernel,
                                              const Geometry& geometry,
                                              const PhaseMatrices& matrices) {
  // Tiles as {units, sequences}. Fewer units by 16 sequences would need as many blocks as one of
  // these, and each block would load more operands.
  constexpr std::array<std::array<int, 2>, 3> tiles{{{16, 8}, {16, 16}, {8, 8}}};
  std::vector<StepPlan> plans;
  if (!device.cooperates) return plans;
  const auto add_if_it_fits = [&](const cuda::RecurrentVariant& variant) {
    const StepPlan plan = lay_out_variant(kernel, geometry, matrices, variant);
    const int64_t blocks = wide(plan.layout.unit_blocks, variant.passes);
    if (blocks > device.multiprocessors || plan.shared_bytes > device.block_shared_bytes) return;
    Kernel<PersistentArguments> sized = kernel.kernel;
    sized.shared_bytes = to_int(plan.shared_bytes);
    if (sized.resident_blocks(device) >= blocks) plans.push_back(plan);
  };
  for (int passes = 1; passes <= geometry.passes_in_flight(1); ++passes) {
    for (const auto& [units, sequences] : tiles) {
      constexpr auto path = cuda::RecurrentPath::persistent;
      if (kernel.most_held_rounds > 0 && runs_sm80_code(device.capability))
        add_if_it_fits({path, units, sequences, true, passes});
      add_if_it_fits({path, units, sequences, false, passes});
    }
  }
  return plans;
}

}  // namespace sennit::detail::gpu
