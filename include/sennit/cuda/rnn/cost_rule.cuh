#pragma once

#include <algorithm>
#include <cstdint>

#include <sennit/cuda/gemm/tiled_product.cuh>
#include <sennit/cuda/rnn/step_plans.cuh>

namespace sennit::detail::gpu {

/// Estimates the cycles of a run under each plan, to rank them.
///
/// The constants are round figures that were fitted to LSTMs in f16 on an H100.
/// `scripts/gpu-check` shows what the rule's choice loses against the fastest variant.
class CostRule {
 public:
  CostRule(const Device& device, const PersistentKernel& kernel, const Geometry& geometry)
      : device_(device), kernel_(kernel), geometry_(geometry) {}

  /// Returns the steps in a chunk of staggered layers. Layers that advance together lag a chunk
  /// behind each other. Short chunks let the upper ones start sooner, but each costs some launches;
  /// this length minimises the sum of the two costs.
  [[nodiscard]] static int staggered_chunk_steps(int steps, int layers) {
    return Geometry::ceil_sqrt(wide(steps, 12) * layers / (layers - 1));
  }

  [[nodiscard]] double run_cycles(const StepPlan& plan, int batch, int steps,
                                  int chunk_steps) const {
    const int passes = plan.variant.passes;
    const int lag = geometry_.is_bidirectional() ? 0 : passes - 1;
    const BlockLayout layout = plan.launch_layout(device_, batch, passes);
    const double fill = kernel_.round_bytes * static_cast<double>(layout.main_rounds) *
                        row_tiles(plan.variant.units, kernel_.main_gates) / l2_bytes_per_cycle;
    const double turns = steps + static_cast<double>(lag) * least(chunk_steps, steps);
    const double chunks = parts(steps, chunk_steps);
    const double band = turns * step_cycles(plan, layout, batch) +
                        chunks * passes * products_cycles + (chunks + lag) * (launch_cycles + fill);
    return band * static_cast<double>(ceil_div(geometry_.passes(), passes));
  }

  /// The cycles of a run on the stepwise path, with the products of cuBLAS or the tiled ones.
  /// `main` and `extra` are the phases' weights.
  [[nodiscard]] double stepwise_run_cycles(const Matrix& main, const Matrix& extra, bool uses_blas,
                                           int batch, int steps, int chunk_steps) const {
    const double bytes_per_cycle = device_.multiprocessors * memory_bytes_per_cycle;
    const auto phase = [&, this](const Matrix& weights) {
      if (weights.rows == 0) return 0.0;
      const double cell = static_cast<double>(batch) * geometry_.widths.slot * cell_bytes;
      const double cycles = 2 * kernel_cycles + cell / bytes_per_cycle;
      const double count = static_cast<double>(weights.rows) * weights.depth;
      if (uses_blas) {
        return std::max(blas_host_cycles,
                        cycles + count * kernel_.operand_bytes / bytes_per_cycle +
                            count * batch / (device_.multiprocessors * blas_products_per_cycle));
      }
      // A tile of 128 by 64 takes about 20 cycles for each value of the depth, and 100 in fp32.
      const int64_t tiles = TiledProduct<float, 64>::tiles(batch, weights.rows, 1);
      return cycles + static_cast<double>(ceil_div(tiles, device_.multiprocessors)) *
                          weights.depth * (kernel_.operand_bytes == 4 ? 100 : 20);
    };
    return static_cast<double>(geometry_.passes()) *
           (steps * (phase(main) + phase(extra)) +
            parts(steps, chunk_steps) * (products_cycles + launch_cycles));
  }

 private:
  static constexpr double memory_bytes_per_cycle = 16;  ///< To each multiprocessor at once.
  static constexpr double cell_bytes = 128;      ///< What a stepwise phase moves for each unit.
  static constexpr double kernel_cycles = 7000;  ///< The least that a step's kernel takes.
  static constexpr double blas_products_per_cycle = 2048;  ///< In one multiprocessor.
  /// The time in which the host enqueues a product of cuBLAS and a kernel.
  static constexpr double blas_host_cycles = 24'000;
  static constexpr double l2_latency = 400;
  static constexpr double l2_bytes_per_cycle = 20;       ///< To each multiprocessor at once.
  static constexpr double shared_bytes_per_cycle = 128;  ///< Bandwidth in one multiprocessor.
  static constexpr double cell_cycles = 700;             ///< Includes the two barriers of a phase.
  static constexpr double exchange_cycles = 600;  ///< From a store until another block sees it.
  /// What each block adds to that for each of its sequences, since polls delay the stores.
  static constexpr double poll_cycles = 0.8;
  static constexpr double launch_cycles = 15'000;
  static constexpr double products_cycles = 20'000;  ///< The small kernels before a pass's chunk.

  /// The cycles of one step. A group with several tiles hides one's exchange behind the others'
  /// work, but waits for each tile's states and inputs.
  [[nodiscard]] double step_cycles(const StepPlan& plan, const BlockLayout& layout,
                                   int batch) const {
    const int sequences = least(batch, plan.variant.sequences);
    const double exchange = exchange_cycles + poll_cycles * layout.pass_blocks() * sequences;
    const auto phase = [&, this](int gates, int rounds, int held_rounds) {
      const double work =
          tile_cycles(row_tiles(plan.variant.units, gates), sequences, gates, rounds, held_rounds);
      const int tiles = parts(plan.tiles(batch), layout.groups);
      return tiles == 1 ? work + exchange : tiles * (work + 2 * l2_latency);
    };
    return phase(kernel_.main_gates, layout.main_rounds, layout.held_rounds) +
           (kernel_.extra_gates > 0 ? phase(kernel_.extra_gates, layout.extra_rounds, 0) : 0);
  }

  /// Estimates the cycles of one block's work on one tile in one phase.
  [[nodiscard]] double tile_cycles(int rows, int sequences, int gates, int rounds,
                                   int held_rounds) const {
    const int columns = parts(sequences, mma_columns);
    const int passes_over_weights = gates == 1 ? columns : 1;
    const int trips = 1 + passes_over_weights * parts(rounds, kernel_.rounds_in_flight);
    // fp32 takes three products, and the instructions that split its operands.
    const double mma_cycles = kernel_.operand_bytes == 4 ? 12 : 2;
    const double operand_bytes = 16.0 * round_pieces * rounds * sequences;
    const double weight_bytes = static_cast<double>(kernel_.round_bytes) * rows *
                                (rounds - held_rounds) * passes_over_weights;
    const double sum_bytes = 2.0 * 4 * step_warps * rows * mma_rows * columns * mma_columns;
    return cell_cycles + trips * l2_latency + operand_bytes / l2_bytes_per_cycle +
           mma_cycles * 2 * step_warps * rounds * rows * columns +
           (weight_bytes + sum_bytes) / shared_bytes_per_cycle;
  }

  const Device& device_;
  const PersistentKernel& kernel_;
  const Geometry& geometry_;
};

}  // namespace sennit::detail::gpu
