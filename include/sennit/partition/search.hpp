#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/seconds.hpp>
#include <sennit/partition/result.hpp>

namespace sennit {

struct PartitionOptions {
  /// The budget of evaluations of whole splits, those of `resume` included.
  std::int64_t evaluations = 500'000;
  std::uint64_t seed = 0;
  std::optional<Partition> resume{};  ///< An earlier result for the same graph, to go on from.
  /// Called about ten times a second with the best so far. It may save that, and returns false to
  /// stop.
  std::function<bool(const Partition& best)> on_progress{};
  /// The learned solver stops after so many evaluations that gained less than 0.1% together. With 0
  /// it uses the whole budget.
  std::int64_t patience = 25'000;
};

class PartitionSearch;

namespace detail {

/// Counts the evaluations, and keeps the best split.
class SearchState {
 public:
  Scorer scorer;
  const PartitionOptions& options;
  std::optional<LayerAssignment> start;  ///< The split that is resumed, if any.
  int64_t evaluations = 0;

  SearchState(const auto& model, const PartitionOptions& given, std::string solver)
      : scorer(model), options(given), solver_(std::move(solver)) {
    require_in_range({"PartitionOptions", "evaluations"}, options.evaluations, 1);
    require_in_range({"PartitionOptions", "patience"}, options.patience, 0);
    require_room_for_each_layer();
    if (!options.resume) return;
    const Partition& earlier = *options.resume;
    start = split_of(scorer, earlier.stages, earlier.cores);
    scorer.require_valid(*start, true);
    Score score;
    if (earlier.machine == scorer.machine.name)
      evaluations = std::max<int64_t>(earlier.evaluations - 1, 0);
    evaluate(*start, score);
    if (score.period == earlier.period && !earlier.curve.empty()) curve_ = earlier.curve;
  }

  [[nodiscard]] bool has_result() const { return !best_.cores.empty(); }
  [[nodiscard]] const LayerAssignment& best() const { return best_; }
  [[nodiscard]] const Score& best_score() const { return best_score_; }
  [[nodiscard]] bool goes_on() { return !is_stopped() && evaluations < options.evaluations; }

  [[nodiscard]] bool has_stalled() const {
    return options.patience > 0 && evaluations - last_gain_.evaluations >= options.patience;
  }

  bool is_stopped() {
    if (options.on_progress && has_result() && !is_stopped_ && clock_() >= next_report_) {
      is_stopped_ = !options.on_progress(result());
      next_report_ = clock_() + Seconds{0.1};
    }
    return is_stopped_;
  }

  void evaluate(const LayerAssignment& split, Score& score) {
    scorer.score(split, score);
    ++evaluations;
    if (has_result() && !score.beats(best_score_)) return;
    if (!has_result() || score.excess < (1 - least_gain) * last_gain_.excess ||
        (score.excess == 0 && score.period < (1 - least_gain) * last_gain_.period))
      last_gain_ = {evaluations, score.period, score.excess};
    best_ = split;
    best_score_ = score;
    if (score.excess == 0) curve_.push_back({evaluations, score.period});
  }

  [[nodiscard]] Partition result() const {
    Partition all = describe(scorer, best_, best_score_);
    all.solver = solver_;
    all.evaluations = evaluations;
    all.curve = curve_;
    return all;
  }

  /// Returns the best split. If none fits, it first tries all layers in one stage, and then throws,
  /// unless the search was stopped.
  [[nodiscard]] Partition finish() {
    if (!has_result()) fail({"the solver has evaluated no split."});
    for (const int cores : {scorer.machine.cores_per_stage, 0}) {
      if (Score score;
          best_score_.excess > 0 && !is_stopped_ && (cores > 0 || scorer.machine.hosts > 0))
        evaluate({std::vector(scorer.layers(), 0), {cores}}, score);
    }
    if (best_score_.excess > 0 && !is_stopped_) refuse_best();
    return result();
  }

 private:
  static constexpr double least_gain = 1e-3;

  /// The best split's figures when it last improved by `least_gain`.
  struct Gain {
    int64_t evaluations = 0;
    double period = 0;
    double excess = 0;
  };

  static std::string bytes_text(double bytes) {
    return bytes < 1e18 ? std::to_string(std::llround(bytes)) : short_text(bytes);
  }

  /// Returns a sentence for an error if no split can hold the weights, and otherwise nothing.
  [[nodiscard]] std::string note_on_weights() const {
    StageWork all;
    for (const LayerGraph::Layer& layer : scorer.graph.layers)
      all.weight_bytes += layer.weight_bytes;
    for (const LayerGraph::Flow& flow : scorer.graph.flows)
      all.weight_bytes += flow.is_weights ? flow.size : 0;
    const Machine& machine = scorer.machine;
    const StageLoad load = scorer.load(all, machine.cores_per_stage);
    const double capacity = load.capacity / machine.cores_per_stage * machine.cores;
    if (machine.hosts > 0 || capacity == 0 || load.bytes <= capacity || load.streamed_bytes > 0)
      return "";
    return " The weights alone take " + bytes_text(load.bytes) + " bytes, and all cores hold " +
           bytes_text(capacity) + ".";
  }

  /// Returns a sentence for an error if the stage can tile layers, but not this one.
  [[nodiscard]] std::string note_on_tiles(const LayerGraph::Layer& layer, double capacity) const {
    const bool is_whole = layer.tiles.by == LayerGraph::Tiling::none;
    if (!scorer.machine.tiles || !is_whole || layer.activation_bytes <= capacity) return "";
    return " This layer cannot be cut into tiles, so it needs smaller inputs or a lower precision.";
  }

  void require_room_for_each_layer() const {
    if (scorer.machine.hosts > 0) return;
    for (std::size_t index = 0; index < scorer.layers(); ++index) {
      const LayerGraph::Layer& layer = scorer.graph.layers[index];
      if (layer.needs_host)
        fail({"the layer \"", layer.name, "\" runs only on a CPU, but there is none."});
      StageWork alone{.all_activations = layer.activation_bytes};
      add_layer(alone, layer);
      for (const LayerLinks::Touch touch : scorer.links.touches[index]) {
        if (const LayerGraph::Flow& flow = scorer.graph.flows[touch.flow]; flow.is_weights)
          alone.weight_bytes += flow.size;
      }
      const StageLoad load = scorer.load(alone, scorer.machine.cores_per_stage);
      if (excess_of(load, alone, 1) > 0)
        fail({"the layer \"", layer.name, "\" needs ", bytes_text(load.bytes),
              " bytes, but a stage has at most ", bytes_text(load.capacity), ".",
              note_on_tiles(layer, load.capacity), note_on_weights()});
    }
  }

  /// Throws the error that no split fits, which names the largest layer of the fullest stage.
  [[noreturn]] void refuse_best() const {
    const PartitionLoads& loads = best_score_.loads;
    const auto rank = [&](std::size_t index) {
      const auto stage = to_size(best_.stage_of[index]);
      const LayerGraph::Layer& layer = scorer.graph.layers[index];
      return std::tuple{excess_of(loads.stages[stage], best_score_.work[stage], best_.cores[stage]),
                        layer.needs_host, layer.weight_bytes + layer.activation_bytes};
    };
    std::size_t worst = 0;
    for (std::size_t index = 1; index < scorer.layers(); ++index)
      worst = rank(index) > rank(worst) ? index : worst;
    const std::string opening = "no split was found that fits. In the nearest, ";
    const std::string name = "the layer \"" + scorer.graph.layers[worst].name + '"';
    const StageLoad& load = loads.stages[to_size(best_.stage_of[worst])];
    if (std::get<0>(rank(worst)) == 0)
      fail({opening, name, " and the others need ", bytes_text(loads.off_chip_bytes),
            " bytes off the chip, but there are ", bytes_text(loads.off_chip_capacity), "."});
    if (scorer.graph.layers[worst].needs_host) fail({opening, name, " is not on a CPU."});
    fail({opening, "the stage of ", name, " needs ", bytes_text(load.bytes), " bytes, but has ",
          bytes_text(load.capacity), ".", note_on_weights()});
  }

  std::string solver_;
  LayerAssignment best_;
  Score best_score_;
  std::vector<Partition::Improvement> curve_;
  Gain last_gain_;
  Stopwatch clock_;
  Seconds next_report_{};
  bool is_stopped_ = false;
};

/// Returns a split into at most `stages` stages of consecutive layers, with about equal sums of
/// `weights`, and equal shares of the cores.
inline LayerAssignment equal_split(const Scorer& scorer, int stages,
                                   const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  LayerAssignment split;
  double before = 0;
  int count = 0;
  for (const double weight : weights) {
    if (count == 0 || (count < stages && (before + weight / 2) * stages > total * count)) ++count;
    split.stage_of.push_back(count - 1);
    before += weight;
  }
  for (int stage = 0; stage < count; ++stage)
    split.cores.push_back(
        std::min(static_cast<int>(share(scorer.machine.cores, count, stage).size()),
                 scorer.machine.cores_per_stage));
  return split;
}

/// Makes the solver's view of `state`, which must outlive it.
inline PartitionSearch make_partition_search(SearchState& state);
/// Returns the graph, the scorer and the best split behind a search.
inline SearchState& state_of(PartitionSearch& search);

}  // namespace detail

/// A solver's view of one search. It keeps the best split that it is shown.
class PartitionSearch {
 public:
  [[nodiscard]] const LayerGraph& graph() const { return data_.scorer.graph; }
  [[nodiscard]] const Machine& machine() const { return data_.scorer.machine; }
  [[nodiscard]] std::uint64_t seed() const { return data_.options.seed; }

  /// The split that is resumed, or else a plain one with equally many layers and cores in each
  /// stage.
  [[nodiscard]] LayerAssignment start() const {
    if (data_.start) return *data_.start;
    const int most = machine().cores;
    const int stages = machine().cores_per_stage == 1 ? most : std::max(1, most / 4);
    return detail::equal_split(data_.scorer, stages, std::vector(graph().layers.size(), 1.0));
  }

  /// False once the evaluations are used up, or `on_progress` has stopped the search.
  [[nodiscard]] bool goes_on() { return data_.goes_on(); }

  /// True once the best split has not improved for `PartitionOptions::patience` evaluations.
  [[nodiscard]] bool has_stalled() const { return data_.has_stalled(); }

  /// Returns the period of `split`, or infinity if it does not fit. No layer may read a later
  /// stage.
  double evaluate(const LayerAssignment& split) {
    data_.scorer.require_valid(split, true);
    data_.evaluate(split, score_);
    return score_.excess > 0 ? std::numeric_limits<double>::infinity() : score_.period;
  }

  /// The loads of the split that was evaluated last.
  [[nodiscard]] const PartitionLoads& loads() const { return score_.loads; }

 private:
  friend PartitionSearch detail::make_partition_search(detail::SearchState& state);
  friend detail::SearchState& detail::state_of(PartitionSearch& search);

  explicit PartitionSearch(detail::SearchState& state) : data_(state) {}

  detail::SearchState& data_;
  detail::Score score_;
};

namespace detail {

inline PartitionSearch make_partition_search(SearchState& state) { return PartitionSearch{state}; }

inline SearchState& state_of(PartitionSearch& search) { return search.data_; }

}  // namespace detail

/// A solver's `solve` evaluates splits, at least one, until it is done or `goes_on` returns false.
template <class S>
concept PartitionSolver = requires(S solver, PartitionSearch& search) {
  { S::name } -> std::convertible_to<std::string>;
  solver.solve(search);
};

/// Returns the best split that the solver finds. If none fits, it throws an error that names a
/// layer and the bytes needed. A search that `on_progress` stopped returns its best split, whether
/// that fits or not.
template <CostModel Model, class S>
  requires PartitionSolver<std::remove_cvref_t<S>>
[[nodiscard]] Partition partition(const Model& model, S&& solver,
                                  const PartitionOptions& options = {}) {
  return detail::naming("partition", [&] {
    detail::SearchState state{model, options, std::remove_cvref_t<S>::name};
    auto search = detail::make_partition_search(state);
    solver.solve(search);
    return state.finish();
  });
}

}  // namespace sennit
