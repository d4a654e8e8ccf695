#pragma once

// All steps of a chunk in one cooperative kernel, for up to `most_passes_in_flight` passes at once.
//
// A block keeps the weights of a few units in registers and shared memory. A *group* of blocks
// covers all units of a pass, and the pass's groups share its tiles of sequences.
//
// There is no grid-wide barrier. Each step's operands have rows of their own, which are marked as
// unpublished before the launch, and a lane polls its operands until they have come. So a step
// costs one store and one load in L2, where a counter would add a fence and a second trip.
//
// A group with one tile keeps the states in registers too, and a step then loads only its input's
// sums and its operands. A group with several works on one while another's operands are in transit.

#include <algorithm>
#include <cstddef>

#include <sennit/cuda/rnn/step_product.cuh>

namespace sennit::detail::gpu {

/// How one launch spreads each pass over its blocks.
struct BlockLayout {
  Tiling tiling;
  int unit_blocks;  ///< The number of blocks in a group.
  int groups;       ///< The number of groups in a pass.
  int main_rounds;  ///< The rounds that one block takes in the main phase.
  int held_rounds;  ///< How many of the main rounds have their weights in registers.
  int extra_rounds;
  int main_offset;  ///< The byte offset of the main phase's weights in shared memory.
  int extra_offset;

  [[nodiscard]] SENNIT_HOST_DEVICE int pass_blocks() const { return groups * unit_blocks; }
};

struct PersistentArguments {
  BlockLayout layout;
  Steps passes[most_passes_in_flight];
};

/// Marks the operands that a launch will compute as unpublished. A warp takes a row of a pass.
struct MarkOperands {
  PersistentArguments launch;
  int most_rows;  ///< A bound on the rows of each pass's chunk.
  int operand_bytes;

  SENNIT_DEVICE void operator()(int64_t index, int lane) const {
    const Steps& steps = launch.passes[index / most_rows];
    const auto row = static_cast<int>(index % most_rows);
    if (row >= steps.chunk.rows()) return;
    mark(steps, steps.main, row, lane);
    if (steps.has_extra) mark(steps, steps.extra, row, lane);
  }

 private:
  SENNIT_DEVICE void mark(const Steps& steps, const PhaseProduct& product, int row,
                          int lane) const {
    const bool is_first_h = product.operands.data == steps.record.outputs.data &&
                            row < steps.ranks_at(steps.chunk.begin);
    if (is_first_h) return;  // it comes from the carry
    for (int piece = lane; piece < product.weights.depth / (16 / operand_bytes);
         piece += warp_lanes)
      store(product.operands.row(row) + wide(piece, 16), unpublished_piece());
  }
};

/// The body of the persistent kernel. A layer without an extra phase has a kernel of its own, with
/// more registers for its weights.
template <class Loop, bool HasExtra>
class Persistent {
  using Main = typename Loop::Main;
  using Extra = typename Loop::Extra;
  template <class Phase>
  using Product = StepProduct<typename Loop::Weights, Phase::gates, true>;

 public:
  using Arguments = PersistentArguments;
  static constexpr int threads = step_threads;
  static constexpr int resident_blocks = 1;
  /// A placeholder: each launch sets the size of shared memory from its layout.
  static constexpr int shared_bytes = 0;
  /// The most rounds whose weights fit in registers.
  static constexpr int most_held_rounds =
      Loop::weight_registers / (HasExtra ? 2 : 1) / (8 * Main::gates);

  SENNIT_DEVICE static void run(const Arguments& arguments) {
    const BlockLayout& layout = arguments.layout;
    const int block = block_index() % layout.pass_blocks();
    const Steps& steps = arguments.passes[block_index() / layout.pass_blocks()];
    const int group = block / layout.unit_blocks;
    if (group * layout.tiling.sequences >= steps.ranks_at(steps.chunk.begin)) return;
    Persistent{steps, layout, group, block % layout.unit_blocks}.take_turns();
  }

 private:
  SENNIT_DEVICE Persistent(const Steps& steps, const BlockLayout& layout, int group, int unit_block)
      : steps_(steps),
        layout_(layout),
        group_(group),
        unit_block_(unit_block),
        main_(steps.main, layout.tiling, {first_unit(), layout.main_rounds}) {}

  SENNIT_DEVICE void take_turns() {
    if (has_units<Main>()) {
      held_.fill(main_.streamed(), layout_.held_rounds);
      resident<Main>().fill(main_.streamed());
    }
    if (HasExtra && has_units<Extra>()) resident<Extra>().fill(extra().streamed());

    const int sequences = layout_.tiling.sequences;
    has_one_tile_ = (group_ + layout_.groups) * sequences >= steps_.ranks_at(steps_.chunk.begin);
    unit_.load_parameters(steps_, first_unit() + layout_.tiling.my_unit());
    if (has_one_tile_) unit_.load(steps_, rank_in(group_));

    const int idle = steps_.idle_turns(group_ * sequences);
    const int last_step = Loop::backward ? steps_.chunk.begin - 1 : steps_.chunk.end - 1 - idle;
    TurnCursor<Loop::backward> cursor{steps_.chunk, steps_.step_at(Loop::backward ? idle : 0)};
    SENNIT_DEVICE_ROLLED
    for (const Turn& turn = cursor.turn();
         Loop::backward ? turn.step >= last_step : turn.step <= last_step;
         cursor.advance(steps_.chunk)) {
      if constexpr (HasExtra && Loop::extra_first) run_phase<Extra>(turn);
      run_phase<Main>(turn);
      if constexpr (HasExtra && !Loop::extra_first) run_phase<Extra>(turn);
    }
    if (has_one_tile_) unit_.store(steps_);
  }

  /// Runs a phase of a turn on all of this group's tiles.
  template <class Phase>
  SENNIT_DEVICE void run_phase(const Turn& turn) {
    if (!has_units<Phase>()) return;  // a projection has other units than its cell
    const int sequences = layout_.tiling.sequences;
    SENNIT_DEVICE_ROLLED
    for (int tile = group_; tile * sequences < turn.ranks(); tile += layout_.groups) {
      if constexpr (Phase::is_extra) {
        run_tile<Phase>(turn, tile, extra(), HeldWeights<Extra::gates, 0>{});
      } else {
        run_tile<Phase>(turn, tile, main_, held_);
      }
    }
  }

  /// A step is as long as its chain of instructions, so all that does not need the operands is done
  /// while they are on their way.
  template <class Phase, class Held>
  SENNIT_DEVICE void run_tile(const Turn& turn, int tile, const Product<Phase>& product,
                              const Held& held) {
    if (!has_one_tile_) unit_.load(steps_, rank_in(tile));
    Phase phase{steps_, turn, unit_};
    if constexpr (!Phase::is_extra) Phase::prefetch_next(steps_, turn, unit_);
    auto operands = product.request(turn.operand_rows(product_of<Phase>(steps_)),
                                    tile * layout_.tiling.sequences);
    if constexpr (!Phase::is_extra) phase.prepare(steps_, unit_);
    product.multiply(operands, held, resident<Phase>());
    sync_block();  // the warps' sums have met
    float products[Phase::gates];
    product.collect(operands, products);
    phase.exchange(steps_, unit_, products);
    sync_block();  // the warps' sums have been read
    phase.finish(steps_, unit_);
    if (!has_one_tile_) unit_.store(steps_);
  }

  /// This thread's rank in a tile, or one past the batch if it has none.
  [[nodiscard]] SENNIT_DEVICE int rank_in(int tile) const {
    const Tiling& tiling = layout_.tiling;
    return tiling.my_sequence() < tiling.sequences ? tile * tiling.sequences + tiling.my_sequence()
                                                   : steps_.chunk.schedule.batch;
  }

  [[nodiscard]] SENNIT_DEVICE int first_unit() const {
    return unit_block_ * layout_.tiling.units();
  }

  template <class Phase>
  [[nodiscard]] SENNIT_DEVICE bool has_units() const {
    return !HasExtra || first_unit() < product_of<Phase>(steps_).units;
  }

  [[nodiscard]] SENNIT_DEVICE Product<Extra> extra() const {
    return {steps_.extra, layout_.tiling, {first_unit(), layout_.extra_rounds}};
  }

  template <class Phase>
  [[nodiscard]] SENNIT_DEVICE ResidentWeights<typename Loop::Weights, Phase::gates> resident()
      const {
    const int tiles = row_tiles(layout_.tiling.units(), Phase::gates);
    if (Phase::is_extra)
      return {shared_memory() + layout_.extra_offset, tiles, 0, layout_.extra_rounds};
    return {shared_memory() + layout_.main_offset, tiles, layout_.held_rounds, layout_.main_rounds};
  }

  const Steps& steps_;
  const BlockLayout& layout_;
  int group_;
  int unit_block_;
  bool has_one_tile_ = false;
  Product<Main> main_;
  HeldWeights<Main::gates, most_held_rounds> held_;
  typename Loop::Unit unit_;
};

}  // namespace sennit::detail::gpu
