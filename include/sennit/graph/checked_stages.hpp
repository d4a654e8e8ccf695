#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <sennit/graph/stages.hpp>

namespace sennit::detail {

/// Stages that have been checked against an analysis. The object refers to the stages' strings,
/// which must outlive it.
class CheckedStages {
 public:
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  std::vector<std::size_t> of_node;  ///< The stage of each node, or `none` for an input.
  std::vector<std::size_t> ranks;    ///< Each stage's place in an order in which they can run.
  /// For each stage, a map from each stage that it reads to one node that does so. Constants do not
  /// count, since each stage can make its own.
  std::vector<std::map<std::size_t, std::size_t>> reads;

  /// `exists(name)` tells whether the graph has a node that the analysis may lack.
  CheckedStages(const Analysis& analysis, const Stages& stages, const auto& exists)
      : ranks(stages.size(), none), reads(stages.size()) {
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      for (const std::string& name : stages[stage].nodes) {
        if (!exists(name)) fail({"the stages name \"", name, "\", but there is no such node."});
        if (!by_name_.emplace(name, stage).second)
          fail({"the stages name the node \"", name, "\" twice."});
      }
    }
    const std::vector<bool> flows = follow_inputs(analysis);
    for (const NodeAnalysis& node : analysis.nodes) {
      const std::size_t stage = node.op == "Input" ? none : of_name(node.name);
      if (stage == none && node.op != "Input")
        fail({"the stages miss the node \"", node.name, "\"."});
      for (const std::size_t source : node.sources) {
        if (flows[source] && of_node[source] != none && of_node[source] != stage)
          reads[stage].emplace(of_node[source], of_node.size());
      }
      of_node.push_back(stage);
    }
    rank(analysis);
  }

  [[nodiscard]] std::size_t of_name(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : none;
  }

 private:
  /// Sets `ranks` to a topological order, as close to the given order as the dependencies allow.
  void rank(const Analysis& analysis) {
    std::vector<std::vector<std::size_t>> readers(reads.size());
    std::vector<std::size_t> waiting;
    std::set<std::size_t> ready;
    for (std::size_t stage = 0; stage < reads.size(); ++stage) {
      for (const auto& [source, node] : reads[stage]) readers[source].push_back(stage);
      if (waiting.emplace_back(reads[stage].size()) == 0) ready.insert(stage);
    }
    for (std::size_t next = 0; next < reads.size(); ++next) {
      if (ready.empty()) refuse_cycle(analysis);
      const std::size_t stage = ready.extract(ready.begin()).value();
      ranks[stage] = next;
      for (const std::size_t reader : readers[stage]) {
        if (--waiting[reader] == 0) ready.insert(reader);
      }
    }
  }

  /// Throws an error that names a cycle. Each unranked stage reads another unranked stage, so going
  /// back from any of them ends in a cycle.
  [[noreturn]] void refuse_cycle(const Analysis& analysis) const {
    const auto back = [&](std::size_t stage) {
      return *std::ranges::find(reads[stage], none,
                                [&](const auto& read) { return ranks[read.first]; });
    };
    auto stage = static_cast<std::size_t>(std::ranges::find(ranks, none) - ranks.begin());
    for (std::vector<bool> seen(ranks.size()); !seen[stage]; stage = back(stage).first)
      seen[stage] = true;
    // A stage that reads a later stage is the likeliest to be out of place.
    while (back(stage).first < stage) stage = back(stage).first;
    const auto [source, node] = back(stage);
    fail({"the stages form a cycle: the node \"", analysis.nodes[node].name, "\" of stage ", stage,
          " reads stage ", source, ", which depends on stage ", stage, "."});
  }

  std::unordered_map<std::string_view, std::size_t> by_name_;
};

}  // namespace sennit::detail
