#pragma once

// What the policy sees of a move: shares and ratios around the two stages that it touches, so that
// it carries over to any graph and machine. None of them asks the cost model.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/partition/walk.hpp>

namespace sennit::detail {

/// Compresses `x` to a range that suits the network: the result is about x / 4 near 0, and about
/// log2(|x| / 4) with the sign of x far from it.
inline float squash(double x) {
  const auto size = static_cast<float>(std::min(std::abs(x), 1e6)) / 4 + 1;
  const float log2 = static_cast<float>(std::bit_cast<std::int32_t>(size)) * 0x1p-23F - 127;
  return x < 0 ? -log2 : log2;
}

class MoveFeatures {
 public:
  /// The number of features of a move. Saved policies depend on their number, order and meaning.
  static constexpr std::size_t count = 24;
  using Row = std::array<float, count>;

  MoveFeatures(const Scorer& scorer, const SplitWalk& walk)
      : scorer_(scorer),
        walk_(walk),
        memories_(2 * Move::kinds * scorer.layers()),
        moved_at_(scorer.layers(), -1000) {}

  static Row of_stopping() {
    Row row{};
    row[Move::kinds] = 1;
    return row;
  }

  /// Computes what all moves from the present split share. Call it once for each state, before
  /// `of`.
  void look(const CoolingState& cooling) {
    const Score& score = walk_.score;
    cooling_ = cooling;
    period_ = std::max(score.period, 1e-300);
    mass_ = cooling.mass(score);
    masses_.assign(1, 0);
    double compute = 0;
    double work = 0;
    double communication = 0;
    double size = 0;
    off_chip_traffic_ = 0;
    for (std::size_t stage = 0; stage < score.work.size(); ++stage) {
      const StageLoad& load = score.loads.stages[stage];
      const int cores = walk_.split.cores[stage];
      masses_.push_back(masses_.back() + term(load.time()) / mass_ +
                        excess_of(load, score.work[stage], cores));
      if (cores == 0) continue;
      compute += load.compute;
      work += std::max(score.work[stage].work / cores, score.work[stage].least_work);
      communication += load.communication;
      size += traffic(stage) + gathered(score.work[stage].gathered, cores) + load.tile_traffic;
      off_chip_traffic_ += load.streamed_bytes + load.tile_traffic;
    }
    per_work_ = work > 0 ? compute / work : 0;
    per_size_ = size > 0 ? communication / size : 0;
  }

  /// Returns a move's features. Its *own* stage is the one that it takes a layer or a core from,
  /// and the *other* stage receives that. A *mass* is a sum of terms inside the cost's p-norm.
  ///
  ///      0-5   1 for the move's kind, or in the last place for stopping
  ///      6-8   the estimated rise in cost over the temperature: in all, from time, from memory
  ///      9     the same for the rise in the stages' squared times, which favours even stages
  ///     10-13  the own and the other stage's time as shares of the period, before and after
  ///     14     the share of the mass in the stages that the move leads away from
  ///     15-16  1 / cores of the two stages afterwards, or -1 without cores
  ///     17     1 if the move empties its stage
  ///     18     +1 if it takes a spare core, and -1 if it frees one
  ///     19     the busiest link's share of the mass
  ///     20-21  how lately the move was tried, and that times the error of its estimate then
  ///     22     how lately its layer has moved
  ///     23     (log2(p) - 4) / 2
  [[nodiscard]] Row of(const Move& move) const {
    const std::size_t stage = walk_.stage_of(move);
    const auto [own_cores, other_cores] = walk_.cores_after(move);
    const bool has_neighbour = move.kind == Move::layer || move.kind == Move::core;
    const Side own = side_of(stage);
    const Side other = has_neighbour ? side_of(stage + to_size(move.side)) : Side{};
    Side own_after = own;
    Side other_after = other;
    if (move.is_of_layer()) shift_layer(move, own_after, other_after, other_cores);
    if ((own.cores == 0) != (own_cores == 0))
      own_after.work =
          own_cores > 0 ? walk_.score.work[stage].work : walk_.score.work[stage].host_work;
    own_after.cores = own_cores;
    other_after.cores = other_cores;
    if (walk_.empties_stage(move)) own_after = {};
    const std::array<Guess, 4> all{guess(own), guess(other), guess(own_after), guess(other_after)};
    const auto change = [&](const auto& figure) {
      return figure(all[2]) + figure(all[3]) - figure(all[0]) - figure(all[1]);
    };
    const PartitionLoads& loads = walk_.score.loads;
    const double streamed =
        off_chip_traffic_ > 0
            ? change([](const Guess& one) { return one.streamed; }) / off_chip_traffic_
            : 0;
    const double off_chip = off_chip_traffic_ > 0 ? term(loads.off_chip_time * (1 + streamed)) -
                                                        term(loads.off_chip_time)
                                                  : 0;
    const double mass =
        (change([&, this](const Guess& one) { return term(one.time); }) + off_chip) / mass_;
    const double rise = (std::abs(mass) < 0.05 ? mass : std::log(std::max(1 + mass, 1e-9))) /
                        (1 << cooling_.squarings);
    const double excess = change([](const Guess& one) { return one.excess; });
    const double penalty = excess == 0 ? 0
                                       : CoolingState::penalty(walk_.score.excess + excess - 1e-9) -
                                             CoolingState::penalty(walk_.score.excess);
    const double behind = move.side > 0 ? masses_[stage + 1] : masses_.back() - masses_[stage];
    const Memory& memory = memories_[key(move)];
    const float freshness = 16.0F / static_cast<float>(15 + now_ - memory.at);
    const auto share = [&](const Guess& one) {
      return static_cast<float>(std::min(one.time / period_, 2.0));
    };
    const auto warmth = [&](double cost) { return squash(cost / cooling_.temperature); };
    Row row{0,
            0,
            0,
            0,
            0,
            0,
            warmth(rise + penalty),
            warmth(rise),
            warmth(penalty),
            warmth(change([&](const Guess& one) { return squared(one.time / period_, 1); }) /
                   static_cast<double>(2 * masses_.size())),
            share(all[0]),
            share(all[1]),
            share(all[2]),
            share(all[3]),
            static_cast<float>(std::min(behind / (masses_.back() + 1e-9), 1.0)),
            own_cores > 0 ? 1 / static_cast<float>(own_cores) : -1,
            other_cores > 0 ? 1 / static_cast<float>(other_cores) : -1,
            walk_.empties_stage(move) ? 1.0F : 0,
            move.kind == Move::spare_core ? static_cast<float>(move.side) : 0,
            static_cast<float>(term(loads.link_time) / mass_),
            freshness,
            freshness * memory.surprise,
            move.is_of_layer() ? 4 / static_cast<float>(3 + now_ - moved_at_[move.what]) : 0,
            static_cast<float>(cooling_.squarings - 4) / 2};
    row[move.kind] = 1;
    return row;
  }

  /// Whether the move was rejected within the last `barred_steps` steps, and so is not offered.
  [[nodiscard]] bool is_barred(const Move& move) const {
    return now_ < memories_[key(move)].barred_until;
  }

  /// Records a move that was tried, and by how much its `rise` in cost exceeded the estimate in
  /// `row`. Call it before the walk accepts the move.
  void note(const Move& move, const Row& row, double rise, bool is_kept) {
    memories_[key(move)] = {now_, squash(rise / cooling_.temperature) - row[Move::kinds + 1],
                            is_kept ? 0 : now_ + barred_steps};
    if (is_kept && move.is_of_layer()) moved_at_[move.what] = now_;
    ++now_;
  }

 private:
  static constexpr int64_t barred_steps = 20;

  struct Memory {
    int64_t at = -1'000'000;  ///< The step at which the move was last tried.
    /// How much more the move raised the cost at that step than was estimated. Both rises are
    /// divided by the temperature, and passed through `squash`.
    float surprise = 0;
    int64_t barred_until = 0;
  };

  /// The figures of one stage that a move changes.
  struct Side {
    int cores = 1;
    double work = 0;  ///< The stage's work, or on a host its time.
    double least_work = 0;
    double traffic = 0;
    double gathered = 0;
    double weights = 0;
    double activations = 0;
    double host_layers = 0;
    double core_bytes = 0;
    /// The figures of `StageWork` with these names, on a machine that tiles its layers.
    double layer_activation_bytes = 0;
    double all_tile_bytes = 0;
    double largest_tile_bytes = 0;
    double correction = 0;  ///< The evaluated time of the stage, less the estimated one.
  };

  /// A stage's estimated load.
  struct Guess {
    double time;
    double excess;    ///< As `excess_of` returns it.
    double streamed;  ///< The bytes of weights and tiles that move to or from the off-chip memory.
  };

  [[nodiscard]] static std::size_t key(const Move& move) {
    return (move.what * Move::kinds + move.kind) * 2 + (move.side > 0 ? 1 : 0);
  }
  [[nodiscard]] static double gathered(double size, int cores) {
    return size * (cores - 1) / cores;
  }
  [[nodiscard]] bool is_mesh() const { return scorer_.machine.cores_per_stage > 1; }
  [[nodiscard]] double traffic(std::size_t stage) const {
    return is_mesh() ? walk_.score.work[stage].at_cuts : walk_.score.work[stage].exchanged;
  }
  [[nodiscard]] double term(double time) const {
    return squared(std::clamp(time / period_, 0.01, 100.0), cooling_.squarings);
  }

  [[nodiscard]] Side side_of(std::size_t stage) const {
    const StageWork& work = walk_.score.work[stage];
    const StageLoad& load = walk_.score.loads.stages[stage];
    const int cores = walk_.split.cores[stage];
    Side side{cores,
              cores > 0 ? work.work : work.host_work,
              work.least_work,
              traffic(stage),
              work.gathered,
              work.weight_bytes,
              std::max(load.bytes + load.streamed_bytes - work.weight_bytes, 0.0),
              static_cast<double>(work.host_layers),
              load.capacity / std::max(cores, 1)};
    if (scorer_.machine.tiles) {
      side.activations = work.largest_activations;
      side.layer_activation_bytes = work.layer_activation_bytes;
      side.all_tile_bytes = work.all_tile_bytes;
      side.largest_tile_bytes = work.largest_tile_bytes;
    }
    side.correction = load.time() - guess(side).time;
    return side;
  }

  /// Estimates a stage's load, at the average rates of the present split.
  [[nodiscard]] Guess guess(const Side& side) const {
    if (side.cores == 0) return {side.work, 0, 0};
    const double capacity = side.core_bytes * side.cores;
    const bool streams = walk_.score.loads.off_chip_capacity > 0;
    const double resident = streams ? 0 : side.weights;
    double held = side.activations;
    double spilled = 0;
    if (scorer_.machine.tiles && held + resident > capacity) {
      const bool spills = streams && side.all_tile_bytes > capacity;
      held = spills ? side.largest_tile_bytes : std::min(held, side.all_tile_bytes);
      spilled = spills ? side.layer_activation_bytes : 0;
    }
    const double time = per_work_ * std::max(side.work / side.cores, side.least_work) +
                        per_size_ * (side.traffic + gathered(side.gathered, side.cores) + spilled);
    const double bytes = held + resident;
    return {std::max(time + side.correction, 0.0),
            (capacity > 0 && bytes > capacity ? bytes / capacity - 1 : 0) + side.host_layers,
            std::clamp(held + side.weights - capacity, 0.0, std::max(side.weights, 0.0)) + spilled};
  }

  void shift_layer(const Move& move, Side& own, Side& other, int other_cores) const {
    const LayerGraph::Layer& layer = scorer_.graph.layers[move.what];
    const std::vector<int>& stage_of = walk_.split.stage_of;
    const int stage = stage_of[move.what];
    const int target = move.kind == Move::layer ? stage + move.side : -2;
    const double before = own.traffic;
    double shared = 0;  // the change in the traffic between the two stages
    double made = 0;
    for (const auto [index, gathers] : scorer_.links.touches[move.what]) {
      const LayerGraph::Flow& flow = scorer_.graph.flows[index];
      if (flow.is_weights) continue;
      // Whether the flow has other ends on the layer's old side of the cut (`stays`), and on its
      // new side (`awaits`).
      bool stays = move.side > 0 ? flow.from < 0 : flow.is_output;
      bool awaits = move.side > 0 ? flow.is_output : flow.from < 0;
      const auto visit = [&](int end) {
        if (end >= 0 && to_size(end) != move.what)
          ((stage_of[to_size(end)] - stage) * move.side > 0 ? awaits : stays) = true;
      };
      visit(flow.from);
      std::ranges::for_each(flow.to, visit);
      shared += (stays ? flow.size : 0) - (awaits ? flow.size : 0);
      made += flow.size;
      if (!gathers) continue;
      const auto gathers_in = [&](int where) {
        return std::ranges::any_of(flow.gatherers, [&](int end) {
          return to_size(end) != move.what && stage_of[to_size(end)] == where;
        });
      };
      own.gathered -= gathers_in(stage) ? 0 : flow.size;
      other.gathered += gathers_in(target) ? 0 : flow.size;
    }
    own.traffic = std::max(before + shared, 0.0);
    if (move.kind != Move::layer)
      other = {.traffic = made - shared, .gathered = other.gathered, .core_bytes = own.core_bytes};
    other.traffic = std::max(other.traffic + shared, 0.0);
    own.work -= own.cores > 0 ? layer.work : layer.host_work;
    other.work += other_cores > 0 ? layer.work : layer.host_work;
    own.least_work -= layer.work / layer.useful_cores;
    other.least_work += layer.work / layer.useful_cores;
    own.weights -= layer.weight_bytes;
    other.weights += layer.weight_bytes;
    other.activations = std::max(other.activations, layer.activation_bytes);
    if (scorer_.machine.tiles) {
      own.layer_activation_bytes -= layer.activation_bytes;
      other.layer_activation_bytes += layer.activation_bytes;
      own.all_tile_bytes -= layer.least_activation_bytes();
      other.all_tile_bytes += layer.least_activation_bytes();
      other.largest_tile_bytes = std::max(other.largest_tile_bytes, layer.least_activation_bytes());
    }
    own.host_layers -= layer.needs_host ? 1 : 0;
    other.host_layers += layer.needs_host ? 1 : 0;
  }

  const Scorer& scorer_;
  const SplitWalk& walk_;
  CoolingState cooling_{0};
  double period_ = 1;
  double mass_ = 1;
  /// Prefix sums over the stages of their shares of the p-norm's sum, plus their excess.
  std::vector<double> masses_;
  double per_work_ = 0;  ///< The split's mean milliseconds for a unit of one core's work.
  double per_size_ = 0;  ///< The split's mean milliseconds for a unit of the flows' size.
  double off_chip_traffic_ = 0;
  std::vector<Memory> memories_;
  std::vector<int64_t> moved_at_;
  int64_t now_ = 0;
};

}  // namespace sennit::detail
