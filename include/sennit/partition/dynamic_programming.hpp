#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <vector>

#include <sennit/partition/equal_work.hpp>

namespace sennit {
namespace detail {

/// The table of the dynamic programme: the least bottleneck time of each suffix of the layers, for
/// each number of cores and hosts.
class ChainTable {
 public:
  explicit ChainTable(SearchState& state)
      : scorer_(state.scorer),
        cores_(scorer_.machine.cores),
        hosts_(std::min(scorer_.machine.hosts, 8)),
        bound_(state.best_score().excess == 0 ? state.best_score().period : infinity) {
    sum_cuts();
    choose_places();
    entries_.resize(places_.size() * to_size((hosts_ + 1) * (cores_ + 1)));
    std::fill(&entry(places_.size() - 1, 0, 0), entries_.data() + entries_.size(), Entry{0});
    for (std::size_t place = places_.size() - 1; place-- > 0 && !state.is_stopped();) fill(place);
  }

  /// Returns the best split, which has no stages if none fits.
  [[nodiscard]] LayerAssignment split() {
    LayerAssignment result;
    int hosts = hosts_;
    int cores = cores_;
    for (std::size_t place = 0;
         place + 1 < places_.size() && infinity > entry(place, hosts, cores).time;) {
      const Entry& first = entry(place, hosts, cores);
      result.stage_of.resize(places_[place = first.end], static_cast<int>(result.cores.size()));
      result.cores.push_back(first.cores);
      first.cores > 0 ? cores -= first.cores : --hosts;
    }
    return result;
  }

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  struct Entry {
    double time = infinity;
    /// The index in `places_` at which the first stage ends. `cores` is that stage's cores.
    std::size_t end = 0;
    int cores = 0;
    int stages = 0;
  };

  Entry& entry(std::size_t place, int hosts, int cores) {
    return entries_[(place * to_size(hosts_ + 1) + to_size(hosts)) * to_size(cores_ + 1) +
                    to_size(cores)];
  }

  void sum_cuts() {
    cuts_.resize(scorer_.layers() + 2);
    for (const LayerGraph::Flow& flow : scorer_.graph.flows) {
      if (flow.is_weights) continue;
      int first = flow.from;
      int last = flow.is_output ? static_cast<int>(scorer_.layers()) : flow.from;
      for (const int layer : flow.to)
        std::tie(first, last) = std::pair{std::min(first, layer), std::max(last, layer)};
      cuts_[to_size(first + 1)] += flow.size;
      cuts_[to_size(last + 1)] -= flow.size;
    }
    std::partial_sum(cuts_.begin(), cuts_.end(), cuts_.begin());
    for (double& cut : cuts_) cut = std::max(cut, 0.0);
  }

  /// Chooses where a stage may begin: at every layer, unless filling the table would then take more
  /// than seconds. In that case it takes the smallest cut of each stretch of layers.
  void choose_places() {
    const double work = (hosts_ + 1.0) * cores_ * (scorer_.machine.cores_per_stage + 20);
    const auto most = static_cast<std::size_t>(std::clamp(std::sqrt(4e9 / work), 16.0, 4096.0));
    const std::size_t stretch = (scorer_.layers() + most - 1) / most;
    places_ = {0};
    for (std::size_t first = 1; first < scorer_.layers(); first += stretch) {
      const double* smallest =
          std::min_element(&cuts_[first], &cuts_[std::min(first + stretch, scorer_.layers())]);
      places_.push_back(to_size(smallest - cuts_.data()));
    }
    places_.push_back(scorer_.layers());
  }

  void fill(std::size_t place) {
    StageWork work;
    // For each flow, how many of its ends are inside the stage.
    std::vector<std::size_t> ends(scorer_.graph.flows.size());
    std::vector<bool> is_gathered(ends.size());
    for (std::size_t end = place + 1; end < places_.size(); ++end) {
      for (std::size_t layer = places_[end - 1]; layer < places_[end]; ++layer) {
        add_layer(work, scorer_.graph.layers[layer]);
        for (const auto [index, gathers] : scorer_.links.touches[layer]) {
          const LayerGraph::Flow& flow = scorer_.graph.flows[index];
          if (flow.is_weights) {
            work.weight_bytes += ++ends[index] == 1 ? flow.size : 0;
            continue;
          }
          if (++ends[index] == 1) {
            work.all_activations += flow.size;
            work.exchanged += flow.size;
          }
          if (ends[index] == flow.to.size() + 1 && !flow.is_output)
            work.exchanged = std::max(work.exchanged - flow.size, 0.0);
          if (!gathers || is_gathered[index]) continue;
          is_gathered[index] = true;
          work.gathered += flow.size;
          ++work.gathers;
        }
      }
      work.at_cuts = cuts_[places_[place]] + cuts_[places_[end]];
      if (!offer(place, end, work)) return;
    }
  }

  /// Tries the layers from `place` to `end` as a first stage, on each number of cores. Returns
  /// false if no longer stage can be within the bound.
  bool offer(std::size_t place, std::size_t end, StageWork& work) {
    bool has_hope = false;
    for (int own = hosts_ > 0 ? 0 : 1; own <= scorer_.machine.cores_per_stage; ++own) {
      StageLoad load;
      work.later_stages = -1;
      for (int hosts = own == 0 ? 1 : 0; hosts <= hosts_; ++hosts) {
        for (int cores = own; cores <= cores_; ++cores) {
          const Entry& rest = entry(end, hosts - (own == 0 ? 1 : 0), cores - own);
          if (std::exchange(work.later_stages, rest.stages) != rest.stages)
            load = scorer_.load(work, own);
          has_hope |= load.compute <= bound_;
          if (load.time() > bound_) break;
          Entry& best = entry(place, hosts, cores);
          const double time = std::max(load.time(), rest.time);
          // On a tie prefer fewer stages, since each stage keeps more samples in flight.
          if (std::pair{time, rest.stages + 1} < std::pair{best.time, best.stages} &&
              excess_of(load, work, own) == 0)
            best = {time, end, own, rest.stages + 1};
        }
      }
    }
    return has_hope;
  }

  const Scorer& scorer_;
  int cores_;
  int hosts_;
  double bound_;
  std::vector<double> cuts_;  ///< The total size of the flows that cross the cut before each layer.
  std::vector<std::size_t> places_;  ///< The layers at which a stage may begin, and the end.
  std::vector<Entry> entries_;
};

}  // namespace detail

/// Cuts the layers, in the graph's own order, by dynamic programming. That is exact for a chain
/// whose stages do not affect each other. It does not see what stages share, so it then hands out
/// the spare cores, one by one, while that helps.
struct DynamicProgramming {
  static constexpr const char* name = "dp";

  static void solve(PartitionSearch& search) {
    detail::SearchState& state = detail::state_of(search);
    EqualWork::solve(search);  // gives an upper bound, which prunes the table
    LayerAssignment split = detail::ChainTable{state}.split();
    if (split.cores.empty()) return;
    double period = search.evaluate(split);
    for (int spare = search.machine().cores - std::reduce(split.cores.begin(), split.cores.end());
         spare > 0; --spare) {
      int* best = nullptr;
      for (int& cores : split.cores) {
        if (cores == search.machine().cores_per_stage || cores == 0 || state.is_stopped()) continue;
        ++cores;
        if (const double tried = search.evaluate(split); tried < period)
          std::tie(period, best) = std::pair{tried, &cores};
        --cores;
      }
      if (best == nullptr) return;
      ++*best;
    }
  }
};

}  // namespace sennit
