#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include <sennit/distributed/update_codecs.hpp>

namespace sennit {

/// One tensor's part of an update that has reached the server.
struct OuterStep {
  const UpdateTensor& tensor;
  std::span<float> weights;           ///< The server's, to be changed.
  std::span<const float> difference;  ///< The mean change that the level's workers made.
  /// The optimiser's `states` values for each weight, which start as zeros and are checkpointed.
  std::span<float> state;
  double weight;     ///< The level's. The weights of one update from every level add up to about 1.
  double staleness;  ///< The sum of the weights of the updates since this one's pull.
};

/// The rule by which the server applies the workers' changes. It keeps no state of its own. If any
/// weight or state is not finite afterwards, the whole update is undone. `name` marks its state in
/// a checkpoint, and may refuse bad settings.
template <class O>
concept OuterOptimiser = std::copyable<O> && requires(const O optimiser, const OuterStep& step) {
  { optimiser.name() } -> std::convertible_to<std::string>;
  { O::states } -> std::convertible_to<int>;
  optimiser.apply(step);
};

namespace detail {

class ServerUpdate;

inline void require_outer_rate(const char* optimiser, float rate) {
  if (rate > 0 && rate <= 1e6F) return;
  fail({optimiser, ": learning_rate is ", std::to_string(rate),
        ", but must be above 0 and at most 1e6."});
}

}  // namespace detail

/// weights += rate * weight * difference
struct OuterSgd {
  static constexpr int states = 0;
  float learning_rate = 1;

  [[nodiscard]] std::string name() const {
    detail::require_outer_rate("OuterSgd", learning_rate);
    return "sgd";
  }

  void apply(const OuterStep& step) const {
    const float rate = learning_rate * static_cast<float>(step.weight);
    for (std::size_t i = 0; i < step.weights.size(); ++i)
      step.weights[i] += rate * step.difference[i];
  }
};

/// Nesterov's momentum, as in DiLoCo (Douillard et al., 2023). It decays by the update's weight, so
/// that several levels' updates together act as one of all workers:
///
///     m = momentum^weight * m + weight * difference
///     weights += rate * weight * (difference + momentum * m)
struct OuterNesterov {
  static constexpr int states = 1;
  float learning_rate = 0.7F;
  float momentum = 0.5F;

  [[nodiscard]] std::string name() const {
    detail::require_outer_rate("OuterNesterov", learning_rate);
    if (!(momentum >= 0 && momentum < 1))
      detail::fail({"OuterNesterov: momentum is ", std::to_string(momentum),
                    ", but must be from 0 to below 1."});
    return "nesterov";
  }

  void apply(const OuterStep& step) const {
    const auto weight = static_cast<float>(step.weight);
    const float decay = std::pow(momentum, weight);
    for (std::size_t i = 0; i < step.weights.size(); ++i) {
      step.state[i] = decay * step.state[i] + weight * step.difference[i];
      step.weights[i] += learning_rate * weight * (step.difference[i] + momentum * step.state[i]);
    }
  }
};

/// Divides the weight of an update by its staleness over `tolerated`, if that is above 1.
template <OuterOptimiser Inner = OuterSgd>
struct StalenessCorrected {
  static constexpr int states = Inner::states;
  Inner inner{};
  double tolerated = 1;

  [[nodiscard]] std::string name() const {
    if (!(tolerated > 0))
      detail::fail({"StalenessCorrected: tolerated is ", detail::short_text(tolerated),
                    ", but must be above 0."});
    return inner.name();
  }

  void apply(OuterStep step) const {
    step.weight /= std::max(step.staleness / tolerated, 1.0);
    inner.apply(step);
  }
};

/// Any `OuterOptimiser`. By default there is none, and the server acts as under `OuterSgd{}`.
class AnyOuterOptimiser {
 public:
  AnyOuterOptimiser() = default;
  template <class Optimiser>
    requires(!std::same_as<Optimiser, AnyOuterOptimiser> && OuterOptimiser<Optimiser>)
  AnyOuterOptimiser(const Optimiser& optimiser)
      : name_(optimiser.name()),
        states_(Optimiser::states),
        apply_([optimiser](const OuterStep& step) { optimiser.apply(step); }) {}

  explicit operator bool() const { return static_cast<bool>(apply_); }

 private:
  friend class detail::ServerUpdate;

  std::string name_;
  int states_ = 0;
  std::function<void(const OuterStep&)> apply_;
};

}  // namespace sennit
