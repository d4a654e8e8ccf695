#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <sennit/partition/walk.hpp>

namespace sennit {

/// Simulated annealing: random moves under Metropolis's rule, cooled once over all the evaluations.
/// The search has the same moves, starting point and cost as `PolicyGradient`. It always uses its
/// whole budget, since it is still hot, and not stalled, for most of it.
struct Annealing {
  static constexpr const char* name = "anneal";

  static void solve(PartitionSearch& search) {
    detail::SearchState& state = detail::state_of(search);
    detail::Random random{search.seed(), static_cast<std::uint64_t>(state.evaluations)};
    // A small graph starts hotter, since each move changes more. A large one would collapse into a
    // few stages at that temperature.
    const auto layers = static_cast<double>(search.graph().layers.size());
    const double from = detail::CoolingState::progress_at(std::max(0.02, 18 / (layers * layers)));
    for (detail::SplitWalk walk{state, search.start()};
         search.goes_on() && !walk.moves().empty();) {
      const double done =
          static_cast<double>(state.evaluations) / static_cast<double>(state.options.evaluations);
      const detail::CoolingState cooling{std::lerp(from, 1.0, done)};
      const detail::Move move = walk.moves()[random.bits() % walk.moves().size()];
      const double rise = cooling.cost(walk.attempt(move)) - cooling.cost(walk.score);
      if (cooling.allows(rise, random)) walk.accept();
    }
  }
};

}  // namespace sennit
