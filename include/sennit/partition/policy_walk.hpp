#pragma once

// One search of a policy: cycles of cooling, each of many short episodes.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/partition/policy_network.hpp>

namespace sennit::detail {

/// Runs one search with the policy network. The constants were tuned on the eight profiled graphs
/// and on five networks on Wormhole.
class PolicyWalk {
 public:
  PolicyWalk(PartitionSearch& search, PolicyNetwork& network, bool learns)
      : state_(state_of(search)),
        network_(network),
        learns_(learns),
        random_(search.seed(), static_cast<std::uint64_t>(state_.evaluations)),
        walk_(state_, search.start()),
        features_(state_.scorer, walk_) {}

  /// Runs cycles of cooling until the search ends. The first cycles are short, so that there is a
  /// good result early.
  void run() {
    const double hottest = std::max(0.14, 3 / static_cast<double>(state_.scorer.layers()));
    cool(500, 0, 3);
    for (int64_t length = 600; state_.goes_on();
         length = std::min<int64_t>(length + length / 4, 1600)) {
      if (walk_.moves().empty()) return;
      walk_.go_to(random_.uniform() < 0.25 ? state_.best() : fresh_split());
      const double from = std::lerp(CoolingState::progress_at(hottest), 0.5, random_.uniform());
      cool(length, from, 3 + static_cast<int>(random_.bits() % 4));
    }
  }

 private:
  static constexpr int episode_steps = 16;
  /// The size of the random sample of moves that the network sees. More would cost time, and gained
  /// nothing.
  static constexpr std::size_t most_moves = 31;

  [[nodiscard]] bool goes_on() { return state_.goes_on() && !walk_.moves().empty(); }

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
  void cool(int64_t length, double from, int least_squarings) {
    const int64_t first = state_.evaluations;
    length = std::min(length, state_.options.evaluations - first);
    while (state_.evaluations < first + length && goes_on()) {
      CoolingState cooling{
          std::lerp(from, 1.0,
                    static_cast<double>(state_.evaluations - first) / static_cast<double>(length))};
      cooling.squarings = std::max(cooling.squarings, least_squarings);
      play_episode(cooling);
    }
  }

  void play_episode(const CoolingState& cooling) {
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
      if (is_kept) walk_.accept();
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
