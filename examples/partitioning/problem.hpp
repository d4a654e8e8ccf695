#pragma once

// What the program and the server share: a cost model and a solver that are chosen at run time.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <nlohmann/json.hpp>

#include <sennit/partition.hpp>

namespace partitioning {

using Json = nlohmann::json;
using Problem = std::variant<sennit::ChipCostModel, sennit::ProfiledCostModel>;

inline const std::vector<std::string> solver_names{"rl", "dp", "anneal", "equal"};

/// `policy` is for "rl", which otherwise starts an untrained one.
sennit::Partition solve(const Problem& problem, const std::string& solver,
                        const sennit::PartitionOptions& options,
                        sennit::PolicyGradient* policy = nullptr);

/// The other solvers' periods, or null where one finds no split that fits. It ends early unless
/// `goes_on`.
Json baselines(const Problem& problem, const std::string& solver,
               const sennit::PartitionOptions& options, const std::function<bool()>& goes_on);

/// What web/view.js draws: the graph and the chip; the caller adds "result" and "baselines".
Json view_of(const Problem& problem, const std::string& name);

/// One page that needs no other file.
std::string report_of(const Json& view);

/// Bytes that are no UTF-8 are replaced.
inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace partitioning
