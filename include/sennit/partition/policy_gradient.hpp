#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>

#include <sennit/io/file_format.hpp>
#include <sennit/partition/policy_walk.hpp>

namespace sennit {

struct PolicyGradientOptions {
  std::uint64_t seed = 0;  ///< The seed of the network's initial weights.
  bool learns = true;      ///< Whether a search also trains the network.
};

/// The learned solver. From a plain even split, a network picks move after move, and is trained by
/// policy gradient as it goes. Between its cycles of moves, a few stages are cut anew at random.
/// The search ends early once it has stalled. The solver keeps what it has learned for the next
/// graph, and can be saved by `save_checkpoint`. One thread at a time may use it.
class PolicyGradient {
 public:
  static constexpr const char* name = "rl";

  template <class Build = detail::ThisBuild>
  explicit PolicyGradient(const PolicyGradientOptions& options = {})
      : network_(std::make_unique<detail::PolicyNetwork>(Build{}, options.seed)),
        learns_(options.learns) {}

  void solve(PartitionSearch& search) { detail::PolicyWalk{search, network(), learns_}.run(); }

  void store(TensorDict& dict) const {
    const TensorDict weights = network().trainer().weights();
    for (const std::string& part : weights.names()) dict.set("policy/" + part, weights.get(part));
    format.mark(dict);
  }

  void load(const TensorDict& dict) {
    if (format.version_of(dict) == 0) detail::fail({"it is no PolicyGradient's."});
    TensorDict weights;
    for (const std::string& part : network().trainer().weights().names()) {
      const Array<float> values = dict.get("policy/" + part);
      if (!std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e6F; }))
        detail::fail({"\"policy/", part, "\" must have values within 1e6."});
      weights.set(part, values);
    }
    network().trainer().set_weights(weights);
  }

 private:
  static constexpr FileFormat format{
      .name = "sennit.partition_policy", .version = 2, .checksummed_since = 2};

  [[nodiscard]] detail::PolicyNetwork& network() const {
    if (!network_) detail::fail({"PolicyGradient: it has been moved from."});
    return *network_;
  }

  std::unique_ptr<detail::PolicyNetwork> network_;
  bool learns_;
};

}  // namespace sennit
