#pragma once

// The rules are PyTorch's. In the equations w is a weight, g its gradient and r the learning rate.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <sennit/core/anywhere.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/float_class.hpp>

namespace sennit {
namespace detail {

/// The vector of the CPU's optimiser pass. An update is bound by memory, so the 128 bits that every
/// CPU has are wide enough.
using FourFloats = float __attribute__((vector_size(16)));

inline void require_share(const char* optimiser, const char* name, float value) {
  if (!is_nan(value) && value >= 0 && value < 1) return;
  fail({optimiser, ": ", name, " is ", std::to_string(value), ", but must be from 0 to below 1."});
}

inline void require_positive(const char* subject, const char* name, float value,
                             bool or_zero = false) {
  if (is_finite(value) && (value > 0 || (or_zero && value == 0))) return;
  fail({subject, ": ", name, " is ", std::to_string(value), ", but must be finite and ",
        or_zero ? "at least 0." : "above 0."});
}

}  // namespace detail

/// A square root for an optimiser's rule, whose numbers are floats or vectors of floats.
SENNIT_ANYWHERE inline float square_root(float value) { return sqrtf(value); }

inline detail::FourFloats square_root(detail::FourFloats values) {
#if defined(__x86_64__)
  asm("sqrtps %0, %0" : "+x"(values));  // `std::sqrt` may set errno, so it is never vectorised
#elif defined(__aarch64__)
  asm("fsqrt %0.4s, %0.4s" : "+w"(values));
#else
  for (int i = 0; i < 4; ++i) values[i] = std::sqrt(values[i]);
#endif
  return values;
}

struct UpdateStep {
  float learning_rate;
  std::int64_t count;      ///< The number of this update of the weight, from 1.
  float decay_factor = 1;  ///< What the weight's `ParameterGroup` multiplies the weight decay by.
};

/// An optimiser's hyperparameters by name. A checkpoint loads only if it has the same ones.
using OptimiserSettings = std::vector<std::pair<std::string, float>>;

/// An optimiser keeps `states` numbers for each weight, which start as zeros. `at` returns the rule
/// of one update:
///
///     template <class T>
///     SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const;
///
/// `T` is `float` or a vector of floats. The rule must depend on its arguments alone: an update
/// first tries it on all weights without storing anything, and is skipped unless every result is
/// finite. `settings` may throw to refuse invalid hyperparameters.
template <class O>
concept Optimiser = std::copyable<O> && requires(const O optimiser, UpdateStep step, float number) {
  { O::name } -> std::convertible_to<std::string>;
  requires O::states >= 0;
  { optimiser.learning_rate } -> std::convertible_to<float>;
  { optimiser.settings() } -> std::same_as<OptimiserSettings>;
  requires std::is_trivially_copyable_v<decltype(optimiser.at(step))>;
  optimiser.at(step)(number, number, &number);
};

namespace detail {

struct SgdRule {
  float rate;
  float momentum;
  float decay;

  template <class T>
  SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const {
    state[0] = momentum * state[0] + (gradient + decay * weight);
    weight -= rate * state[0];
  }
};

}  // namespace detail

/// Stochastic gradient descent with momentum:
///
///     v = momentum v + (g + weight_decay w)        w -= r v
struct Sgd {
  float learning_rate = 0.01F;
  float momentum = 0;
  float weight_decay = 0;

  static constexpr const char* name = "Sgd";
  static constexpr int states = 1;

  [[nodiscard]] auto at(const UpdateStep& step) const {
    return detail::SgdRule{step.learning_rate, momentum, weight_decay * step.decay_factor};
  }

  [[nodiscard]] OptimiserSettings settings() const {
    detail::require_share(name, "momentum", momentum);
    detail::require_positive(name, "weight_decay", weight_decay, true);
    return {{"momentum", momentum}, {"weight_decay", weight_decay}};
  }
};

namespace detail {

struct AdamRule {
  float beta1;
  float beta2;
  float epsilon;
  float rate;        ///< The learning rate times the first moment's bias correction.
  float correction;  ///< The square root of the second moment's bias correction.
  float decay = 0;   ///< Adam's weight decay, which is added to the gradient.
  float kept = 1;    ///< The factor by which AdamW's decay shrinks the weight.

  template <class T>
  SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const {
    gradient += decay * weight;
    state[0] = beta1 * state[0] + (1 - beta1) * gradient;
    state[1] = beta2 * state[1] + (1 - beta2) * gradient * gradient;
    weight = kept * weight - rate * state[0] / (correction * square_root(state[1]) + epsilon);
  }
};

inline AdamRule adam_rule(const auto& adam, const UpdateStep& step) {
  const auto correction = [&](float beta) {
    return static_cast<float>(
        1 / (1 - std::pow(static_cast<double>(beta), static_cast<double>(step.count))));
  };
  return {adam.beta1, adam.beta2, adam.epsilon, step.learning_rate * correction(adam.beta1),
          std::sqrt(correction(adam.beta2))};
}

template <class Adam>
OptimiserSettings adam_settings(const Adam& adam) {
  require_share(Adam::name, "beta1", adam.beta1);
  require_share(Adam::name, "beta2", adam.beta2);
  require_positive(Adam::name, "epsilon", adam.epsilon);
  require_positive(Adam::name, "weight_decay", adam.weight_decay, true);
  return {{"beta1", adam.beta1},
          {"beta2", adam.beta2},
          {"epsilon", adam.epsilon},
          {"weight_decay", adam.weight_decay}};
}

}  // namespace detail

/// Adam. In update t, with `weight_decay w` added to g:
///
///     m = beta1 m + (1 - beta1) g        v = beta2 v + (1 - beta2) g^2
///     w -= r m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon)
struct Adam {
  float learning_rate = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0;

  static constexpr const char* name = "Adam";
  static constexpr int states = 2;

  [[nodiscard]] auto at(const UpdateStep& step) const {
    detail::AdamRule rule = detail::adam_rule(*this, step);
    rule.decay = weight_decay * step.decay_factor;
    return rule;
  }
  [[nodiscard]] OptimiserSettings settings() const { return detail::adam_settings(*this); }
};

/// Adam with decoupled weight decay: first `w -= r weight_decay w`.
struct AdamW {
  float learning_rate = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0.01F;

  static constexpr const char* name = "AdamW";
  static constexpr int states = 2;

  [[nodiscard]] auto at(const UpdateStep& step) const {
    detail::AdamRule rule = detail::adam_rule(*this, step);
    rule.kept = 1 - step.learning_rate * weight_decay * step.decay_factor;
    return rule;
  }
  [[nodiscard]] OptimiserSettings settings() const { return detail::adam_settings(*this); }
};

namespace detail {

struct RmsPropRule {
  float rate;
  float alpha;
  float epsilon;
  float decay;

  template <class T>
  SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const {
    gradient += decay * weight;
    state[0] = alpha * state[0] + (1 - alpha) * gradient * gradient;
    weight -= rate * gradient / (square_root(state[0]) + epsilon);
  }
};

}  // namespace detail

/// RMSProp. With `weight_decay w` added to g:
///
///     v = alpha v + (1 - alpha) g^2        w -= r g / (sqrt(v) + epsilon)
struct RmsProp {
  float learning_rate = 0.01F;
  float alpha = 0.99F;
  float epsilon = 1e-8F;
  float weight_decay = 0;

  static constexpr const char* name = "RmsProp";
  static constexpr int states = 1;

  [[nodiscard]] auto at(const UpdateStep& step) const {
    return detail::RmsPropRule{step.learning_rate, alpha, epsilon,
                               weight_decay * step.decay_factor};
  }

  [[nodiscard]] OptimiserSettings settings() const {
    detail::require_share(name, "alpha", alpha);
    detail::require_positive(name, "epsilon", epsilon);
    detail::require_positive(name, "weight_decay", weight_decay, true);
    return {{"alpha", alpha}, {"epsilon", epsilon}, {"weight_decay", weight_decay}};
  }
};

namespace detail {

/// The four rules above cannot overflow while weights, states and gradients are below
/// `moderate_value`, the learning rate is at most `moderate_rate`, and `has_bounded_rule` holds.
/// The largest result is Adam's step, of at most 1e3 * 2^24 * 2e12 / 1e-15 = 3.4e37, where 2^24
/// bounds the correction of the first moment. So their updates need no trial run.
inline constexpr float moderate_value = 1e12F;
inline constexpr float moderate_rate = 1e3F;

template <class O>
bool has_bounded_rule([[maybe_unused]] const O& optimiser) {
  if constexpr (std::same_as<O, Sgd>) {
    return optimiser.weight_decay <= 1;
  } else if constexpr (std::same_as<O, Adam> || std::same_as<O, AdamW> ||
                       std::same_as<O, RmsProp>) {
    return optimiser.weight_decay <= 1 && optimiser.epsilon >= 1e-15F;
  } else {
    return false;
  }
}

}  // namespace detail

}  // namespace sennit
