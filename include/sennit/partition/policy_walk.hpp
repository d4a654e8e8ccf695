#pragma once

// One search of a policy: cycles of cooling, each of many short episodes.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <sennit/partition/policy_network.hpp>
#include <sennit/partition/recut.hpp>

namespace sennit::detail {

/// Runs one search with the policy network. It keeps a *home* split, which is about the best so
/// far. Again and again it cuts a few of its stages anew, and lets the policy refine the result in
/// a short cycle of cooling.
///
/// The temperatures and the episodes were tuned on the eight profiled graphs and on five networks
/// on Wormhole. The other constants were tuned on the examples' random problems from number 10^9
/// on.
class PolicyWalk {
 public:
  PolicyWalk(PartitionSearch& search, PolicyNetwork& network, bool learns)
      : state_(state_of(search)),
        network_(network),
        learns_(learns),
        random_(search.seed(), static_cast<std::uint64_t>(state_.evaluations)),
        walk_(state_, search.start()),
        features_(state_.scorer, walk_) {}

  /// Runs cycles of cooling until the search ends or stalls.
  void run() {
    Found home = cool(200, 0, 3);
    while (goes_on()) {
      Found found = random_.uniform() < 0.03 ? start_afresh() : vary(home);
      // A slightly worse split may become the home, so that the search can cross a plateau.
      if (found.cost - home.cost <= -0.002 * std::log(1 - random_.uniform()))
        home = std::move(found);
    }
  }

 private:
  static constexpr int episode_steps = 16;
  /// The size of the random sample of moves that the network sees. More would cost time, and gained
  /// nothing.
  static constexpr std::size_t most_moves = 15;
  /// The number of ways in which a run of stages is cut anew. The policy refines the best of them.
  static constexpr int recuts = 12;

  /// The best split of a cycle.
  struct Found {
    LayerAssignment split{};
    Score score{};
    double cost = std::numeric_limits<double>::infinity();

    void offer(const LayerAssignment& other, const Score& its_score, const CoolingState& cooling) {
      const double its_cost = cooling.cost(its_score);
      if (its_cost >= cost) return;
      split = other;
      score = its_score;
      cost = its_cost;
    }
  };

  [[nodiscard]] bool goes_on() {
    return state_.goes_on() && !state_.has_stalled() && !walk_.moves().empty();
  }

  int below(int count) { return static_cast<int>(random_.bits() % to_size(count)); }

  /// Runs a long, hot cycle, from the best split or from a fresh one.
  Found start_afresh() {
    const double hottest = std::max(0.14, 3 / static_cast<double>(state_.scorer.layers()));
    walk_.go_to(random_.uniform() < 0.25 ? state_.best() : fresh_split());
    const double from = std::lerp(CoolingState::progress_at(hottest), 0.5, random_.uniform());
    return cool(1000, from, 3 + below(4));
  }

  /// Returns the first stage and the length of a run in `score`. It is 2 to 7 stages long or else
  /// the whole split, and at least every other run has the slowest stage.
  std::pair<int, int> draw_run(const Score& score) {
    const std::vector<StageLoad>& loads = score.loads.stages;
    const auto stages = static_cast<int>(loads.size());
    if (random_.uniform() < 0.15) return {0, stages};
    const int length = std::min(stages, static_cast<int>(2 * std::pow(4, random_.uniform())));
    if (below(2) == 0) return {below(stages - length + 1), length};
    const auto slowest = std::ranges::max_element(loads, {}, &StageLoad::time) - loads.begin();
    return {std::clamp(static_cast<int>(slowest) - below(length), 0, stages - length), length};
  }

  /// Cuts a run of the home's stages anew, and runs a short, cold cycle from there.
  Found vary(const Found& home) {
    const auto [first, length] = draw_run(home.score);
    const Machine& machine = state_.scorer.machine;
    const int stages = machine.cores_per_stage == 1
                           ? machine.cores
                           : static_cast<int>(std::lround(length * std::exp(random_.normal() / 2)));
    StageRun run{state_.scorer, home.split, home.score, first, first + length};
    Found best;
    Score score;
    for (int draw = 0; draw < recuts && goes_on(); ++draw) {
      const LayerAssignment split = run.recut(stages, random_);
      if (draw > 0 && (split == home.split || split == best.split)) continue;
      state_.evaluate(split, score);
      best.offer(split, score, CoolingState{0});
    }
    if (!goes_on() || best.split.cores.empty()) return {};
    walk_.go_to(best.split);
    const double from = std::lerp(0.7, 0.9, random_.uniform());
    return cool(10 + 6 * length, from, 3 + below(4));
  }

  /// An even split with any number of stages, and with its cuts shifted at random. Moves of one
  /// layer join stages easily, but seldom part them in the middle.
  LayerAssignment fresh_split() {
    const Scorer& scorer = state_.scorer;
    const double share =
        scorer.machine.cores_per_stage == 1 ? 1 : std::pow(0.05, random_.uniform());
    std::vector<double> weights(scorer.layers());
    double weight = 1;
    for (double& one : weights)
      one = weight *=
          std::exp(3 * random_.normal() / std::sqrt(static_cast<double>(weights.size())));
    return equal_split(scorer, std::max(1, static_cast<int>(share * scorer.machine.cores)),
                       weights);
  }

  /// Runs one cycle of `length` evaluations, cooling from the progress `from` to 1. A low p in the
  /// p-norm can favour a local minimum whose bottleneck is not the least, so cycles differ in their
  /// lowest p, which is 2 to the power of `least_squarings`.
  Found cool(int64_t length, double from, int least_squarings) {
    const int64_t first = state_.evaluations;
    length = std::min(length, state_.options.evaluations - first);
    Found best{walk_.split, walk_.score, coldest_.cost(walk_.score)};
    while (state_.evaluations < first + length && goes_on()) {
      CoolingState cooling{
          std::lerp(from, 1.0,
                    static_cast<double>(state_.evaluations - first) / static_cast<double>(length))};
      cooling.squarings = std::max(cooling.squarings, least_squarings);
      play_episode(cooling, best);
    }
    return best;
  }

  void play_episode(const CoolingState& cooling, Found& best) {
    // An update costs more than its steps, so a policy that has settled learns from fewer.
    const bool learns = learns_ && (steps_ < 20'000 || random_.bits() % 8 == 0);
    for (int step = 0; step < episode_steps && goes_on(); ++step, ++steps_) {
      list_moves(cooling, step > 0);
      const std::size_t choice = network_.choose(rows_, random_);
      if (choice == moves_.size()) {
        if (learns) network_.remember(rows_, choice, 0);
        break;
      }
      const double rise = cooling.cost(walk_.attempt(moves_[choice])) - cooling.cost(walk_.score);
      const bool is_kept = cooling.allows(rise, random_);
      features_.note(moves_[choice], rows_[choice], rise, is_kept);
      if (learns) network_.remember(rows_, choice, -squash(rise / cooling.temperature));
      if (!is_kept) continue;
      walk_.accept();
      best.offer(walk_.split, walk_.score, coldest_);
    }
    if (learns) network_.end_episode();
  }

  void list_moves(const CoolingState& cooling, bool may_stop) {
    moves_ = walk_.moves();
    std::erase_if(moves_, [&](const Move& move) { return features_.is_barred(move); });
    if (moves_.empty()) moves_ = walk_.moves();
    for (std::size_t i = 0; i < most_moves && moves_.size() > most_moves; ++i)
      std::swap(moves_[i], moves_[i + random_.bits() % (moves_.size() - i)]);
    moves_.resize(std::min(moves_.size(), most_moves));
    features_.look(cooling);
    rows_.clear();
    for (const Move& move : moves_) rows_.push_back(features_.of(move));
    if (may_stop) rows_.push_back(MoveFeatures::of_stopping());
  }

  const CoolingState coldest_{1};  ///< The state at which all cycles' results are scored.
  SearchState& state_;
  PolicyNetwork& network_;
  bool learns_;
  Random random_;
  SplitWalk walk_;
  MoveFeatures features_;
  std::vector<Move> moves_;
  PolicyNetwork::Rows rows_;
  int64_t steps_ = 0;
};

}  // namespace sennit::detail
