#pragma once

// A large step for a local search. Moves of one layer seldom carry a cut across a block whose inner
// tensors are large, so this cuts a run of stages anew.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include <sennit/core/random.hpp>
#include <sennit/partition/scorer.hpp>

namespace sennit::detail {

/// A run of neighbouring stages of a scored split. It never asks the cost model.
class StageRun {
 public:
  /// Takes the stages from `first` up to `end`. The arguments must outlive it.
  StageRun(const Scorer& scorer, const LayerAssignment& split, const Score& score, int first,
           int end)
      : scorer_(scorer), split_(split), score_(score), first_(first), end_(end) {
    for (std::size_t layer = 0; layer < scorer.layers(); ++layer) {
      if (split.stage_of[layer] >= first && split.stage_of[layer] < end) layers_.push_back(layer);
    }
    cores_ = scorer.machine.cores - std::reduce(split.cores.begin(), split.cores.begin() + first) -
             std::reduce(split.cores.begin() + end, split.cores.end());
  }

  /// Returns the split with the run cut into about `stages` stages, which also get the spare cores.
  /// The cuts are drawn near equal times, at small tensors, and where a stage fills its cores. The
  /// result has no host in the run.
  [[nodiscard]] LayerAssignment recut(int stages, Random& random) {
    const int count = std::min({std::max(stages, 1), cores_, static_cast<int>(layers_.size())});
    if (count == 0) return split_;
    if (random.bits() % 2 == 0)
      std::ranges::sort(layers_, {}, [&](std::size_t one) {
        return std::pair{split_.stage_of[one], one};
      });
    sum_shares();
    const std::vector<std::size_t> places = draw_cuts(to_size(count), random);
    LayerAssignment result = split_;
    for (int& stage : result.stage_of) stage += stage >= end_ ? count - (end_ - first_) : 0;
    result.cores.resize(to_size(first_));
    for (int stage = 0, given = 0; stage < count; ++stage) {
      const std::size_t end = places[to_size(stage) + 1];
      for (std::size_t place = places[to_size(stage)]; place < end; ++place)
        result.stage_of[layers_[place]] = first_ + stage;
      const auto due =
          static_cast<int>(std::lround(cores_ * cores_before_[end] / cores_before_.back()));
      const int most =
          std::min(scorer_.machine.cores_per_stage, cores_ - given - (count - 1 - stage));
      given += result.cores.emplace_back(std::clamp(due - given, 1, most));
    }
    result.cores.insert(result.cores.end(), split_.cores.begin() + end_, split_.cores.end());
    return result;
  }

 private:
  /// Shares out each stage's time and cores among its layers, and sums those along the run.
  void sum_shares() {
    time_before_ = cores_before_ = {0};
    const auto share = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
    for (const std::size_t index : layers_) {
      const LayerGraph::Layer& layer = scorer_.graph.layers[index];
      const auto stage = to_size(split_.stage_of[index]);
      const StageWork& work = score_.work[stage];
      const StageLoad& load = score_.loads.stages[stage];
      const int cores = split_.cores[stage];
      const double time = cores == 0 ? layer.work
                                     : load.compute * share(layer.work, work.work) +
                                           load.communication * share(layer.activation_bytes,
                                                                      work.layer_activation_bytes);
      time_before_.push_back(time_before_.back() + share(time, score_.period) + 1e-9);
      cores_before_.push_back(cores_before_.back() + cores * share(time, score_.period) + 1e-9);
    }
  }

  /// Returns, for each place between the run's layers, the size of the flows that cross it.
  [[nodiscard]] std::vector<double> cut_sizes() const {
    const auto count = static_cast<int>(layers_.size());
    std::vector<int> place_of;
    place_of.reserve(scorer_.layers());
    for (const int stage : split_.stage_of) place_of.push_back(stage < first_ ? -1 : count);
    for (int place = 0; place < count; ++place) place_of[layers_[to_size(place)]] = place;
    std::vector<double> sizes(layers_.size() + 2);
    for (const LayerGraph::Flow& flow : scorer_.graph.flows) {
      if (flow.is_weights) continue;
      int low = flow.from < 0 ? -1 : place_of[to_size(flow.from)];
      int high = flow.is_output ? count : low;
      for (const int layer : flow.to) {
        low = std::min(low, place_of[to_size(layer)]);
        high = std::max(high, place_of[to_size(layer)]);
      }
      sizes[to_size(low + 1)] += flow.size;
      sizes[to_size(high + 1)] -= flow.size;
    }
    std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
    return sizes;
  }

  /// Returns the first place of each of `count` stages, and then the end.
  [[nodiscard]] std::vector<std::size_t> draw_cuts(std::size_t count, Random& random) const {
    const std::vector<double> sizes = cut_sizes();
    const double size_weight = random.uniform();
    const double spread = 0.4 * random.uniform();
    // A stage wastes part of a core unless its need, at a slightly shorter period, is nearly whole.
    const double waste_weight = random.uniform() < 0.5 ? 4 * random.uniform() : 0;
    const double speedup = 1 + 0.04 * random.uniform();
    std::vector<std::size_t> places{0};
    for (std::size_t left = count; left > 1; --left) {
      const double before = time_before_[places.back()];
      const double even = (time_before_.back() - before) / static_cast<double>(left);
      const double goal = before + even * std::exp(spread * random.normal());
      std::size_t best = places.back() + 1;
      double least = std::numeric_limits<double>::infinity();
      for (std::size_t place = best; place + left <= layers_.size() + 1; ++place) {
        const double miss = (time_before_[place] - goal) / even;
        if (miss > 1) break;
        const double cores = speedup * (cores_before_[place] - cores_before_[places.back()]);
        const double cost = std::abs(miss) + waste_weight * (std::ceil(cores) - cores) +
                            size_weight * std::log(std::max(sizes[place], 1e-9));
        if (cost >= least) continue;
        least = cost;
        best = place;
      }
      places.push_back(best);
    }
    places.push_back(layers_.size());
    return places;
  }

  const Scorer& scorer_;
  const LayerAssignment& split_;
  const Score& score_;
  int first_;
  int end_;
  int cores_;                        ///< The run's own cores and the spare ones.
  std::vector<std::size_t> layers_;  ///< The run's layers, in a topological order.
  /// For each place in the run, the time of the layers before it, as a share of the period.
  std::vector<double> time_before_;
  /// For each place in the run, the cores that the layers before it need to keep the period.
  std::vector<double> cores_before_;
};

}  // namespace sennit::detail
