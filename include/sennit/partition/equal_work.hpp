#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <sennit/partition/search.hpp>

namespace sennit {

/// Runs of layers with equal work on equal shares of the cores: the best of every number of stages.
struct EqualWork {
  static constexpr const char* name = "equal";

  static void solve(PartitionSearch& search) {
    detail::SearchState& state = detail::Access::data(search);
    const auto most =
        std::min<std::int64_t>(search.machine().cores, std::ssize(search.graph().layers));
    std::vector<double> work;
    for (const LayerGraph::Layer& layer : search.graph().layers) work.push_back(layer.work);
    for (int stages = 1; stages <= most && !state.is_stopped(); ++stages)
      search.evaluate(detail::equal_split(state.scorer, stages, work));
  }
};

}  // namespace sennit
