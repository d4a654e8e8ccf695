#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <sennit/partition/search.hpp>

namespace sennit {

/// A solver that gives each stage consecutive layers of equal total work, and an equal share of the
/// cores. It tries every number of stages.
struct EqualWork {
  static constexpr const char* name = "equal";

  static void solve(PartitionSearch& search) {
    detail::SearchState& state = detail::state_of(search);
    const auto most =
        std::min<std::int64_t>(search.machine().cores, std::ssize(search.graph().layers));
    std::vector<double> work;
    for (const LayerGraph::Layer& layer : search.graph().layers) work.push_back(layer.work);
    for (int stages = 1; stages <= most && !state.is_stopped(); ++stages)
      search.evaluate(detail::equal_split(state.scorer, stages, work));
  }
};

}  // namespace sennit
