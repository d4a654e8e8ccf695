#pragma once

// The stepwise path: each launch runs one phase of one step, with the weights read from L2 or
// memory. The kernels find their `Steps` in the device's memory and stride over their work, so one
// graph of them serves every layer, size and chunk, and can be made before the first run. Where
// cuBLAS computes the products, the host launches each step instead, with no graph.

#include <string_view>

#include <sennit/cuda/gemm/plain_product.cuh>
#include <sennit/cuda/rnn/step_product.cuh>

namespace sennit::detail::gpu {

struct StepwiseState {
  static constexpr std::string_view slot_key = "stepwise";

  Steps steps;
  int turns_done;
};

struct StepwiseArguments {
  const StepwiseState* state;
  int turn;  ///< The turn, counted from `state->turns_done`.
  bool extra;

  [[nodiscard]] SENNIT_DEVICE int step() const {
    return state->steps.step_at(state->turns_done + turn);
  }
};

struct BeginStepwise {
  Steps steps;
  StepwiseState* state;

  SENNIT_DEVICE void operator()(int64_t /*index*/, int lane) const {
    if (lane == 0) *state = {steps, 0};
  }
};

struct AdvanceStepwise {
  StepwiseState* state;
  int turns;

  SENNIT_DEVICE void operator()(int64_t /*index*/, int lane) const {
    if (lane == 0) state->turns_done += turns;
  }
};

/// The kernel that computes a phase's product for a large batch, into `Steps::products`.
template <class P>
struct StepwiseProduct : TiledProduct<P, 64> {
  using Arguments = StepwiseArguments;

  SENNIT_DEVICE static void run(const Arguments& arguments) {
    const Steps& steps = arguments.state->steps;
    const PhaseProduct& product = arguments.extra ? steps.extra : steps.main;
    const StepRows rows = steps.chunk.rows_of(arguments.step() + product.lag);
    StepwiseProduct::multiply(
        PlainProblem{{product.operands.row(rows.first), product.operands.row_bytes},
                     product.weights,
                     steps.products,
                     product.weights.rows,
                     rows.count});
  }
};

/// Runs a phase on this block's share of its tiles. `multiply(turn, unit, first_rank, products)`
/// gives each thread its products.
template <class Loop, class Phase, class Multiply>
SENNIT_DEVICE void run_tiles(const StepwiseArguments& arguments, const Multiply& multiply) {
  const Steps& steps = arguments.state->steps;
  const Turn turn = Turn::at(steps.chunk, arguments.step());
  const int across = product_of<Phase>(steps).units / tile_size;
  const int64_t tiles = wide(across, parts(turn.ranks(), tile_size));
  for (int64_t index = block_index(); index < tiles; index += block_count()) {
    const int first_rank = static_cast<int>(index / across) * tile_size;
    typename Loop::Unit unit;
    unit.load_parameters(steps, static_cast<int>(index % across) * tile_size + Tiling{}.my_unit());
    unit.load(steps, first_rank + Tiling{}.my_sequence());
    Phase phase{steps, turn, unit};
    if constexpr (!Phase::is_extra) phase.prepare(steps, unit);
    float products[Phase::gates];
    multiply(turn, unit, first_rank, products);
    phase.exchange(steps, unit, products);
    phase.finish(steps, unit);
    unit.store(steps);
  }
}

/// The kernel that finishes a phase from the products that `StepwiseProduct` or cuBLAS left.
template <class Loop, class Phase>
struct StepwisePhase {
  using Arguments = StepwiseArguments;
  static constexpr int threads = step_threads;
  static constexpr int resident_blocks = 1;
  static constexpr int shared_bytes = 0;

  SENNIT_DEVICE static void run(const Arguments& arguments) {
    const Steps& steps = arguments.state->steps;
    const PhaseProduct& source = product_of<Phase>(steps);
    run_tiles<Loop, Phase>(arguments, [&](const Turn& turn, const Place& place, int /*first_rank*/,
                                          float(&products)[Phase::gates]) {
      const bool exists = place.rank < turn.operand_rows(source).count;
      const int64_t first = wide(place.rank, source.weights.rows) + place.unit;
      SENNIT_DEVICE_UNROLL
      for (int gate = 0; gate < Phase::gates; ++gate)
        products[gate] = exists ? steps.products[first + gate * source.units] : 0.0F;
    });
  }
};

/// The kernel that runs a phase together with its product, for a small batch.
template <class Loop, class Phase>
struct StepwiseFused {
  using Arguments = StepwiseArguments;
  static constexpr int threads = step_threads;
  static constexpr int resident_blocks = 1;
  static constexpr int shared_bytes = meeting_bytes(Phase::gates, tile_size);

  SENNIT_DEVICE static void run(const Arguments& arguments) {
    using P = typename Loop::Weights;
    const PhaseProduct source = product_of<Phase>(arguments.state->steps);
    const int rounds = rounds_of(source.weights.depth, int{sizeof(OperandOf<P>)});
    run_tiles<Loop, Phase>(arguments, [&](const Turn& turn, const Place& place, int first_rank,
                                          float(&products)[Phase::gates]) {
      const StepProduct<P, Phase::gates, false> product{
          source, {}, {place.unit / tile_size * tile_size, rounds}};
      auto operands = product.request(turn.operand_rows(source), first_rank);
      product.multiply(operands, HeldWeights<Phase::gates, 0>{}, product.streamed());
      sync_block();  // the warps' sums have met
      product.collect(operands, products);
      sync_block();  // before the next tile's sums
    });
  }
};

}  // namespace sennit::detail::gpu
