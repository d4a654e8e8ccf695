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

/// The precisions that a model's floats can be counted in. With "fp32" they keep their own types.
inline const std::vector<std::string> precision_names{"fp32", "bf16", "f16", "int8", "int4"};

/// Returns the precision with one of the `precision_names`.
sennit::Precision precision_named(const std::string& name);

/// Returns the policy of policy.safetensors, which is compiled into the program.
sennit::PolicyGradient shipped_policy(bool learns = false);

/// `policy` is for "rl", which otherwise uses the shipped one.
sennit::Partition solve(const Problem& problem, const std::string& solver,
                        const sennit::PartitionOptions& options,
                        sennit::PolicyGradient* policy = nullptr);

/// The other solvers' periods, or null where one finds no split that fits. It ends early unless
/// `goes_on`. Annealing gets the budget, but no more than the default one unless `result` took
/// more.
Json baselines(const Problem& problem, const sennit::Partition& result,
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
