#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include <sennit/dense.hpp>

#include "support/random.hpp"

namespace sennit::test {

/// An activation beside its definition.
struct KnownActivation {
  Activation activation;
  double (*apply)(double) = [](double x) { return x; };
};

inline KnownActivation random_activation(Random& random) {
  return random.pick<KnownActivation>(
      {{},
       {Activation::relu, [](double x) { return std::max(x, 0.0); }},
       {Activation::leaky_relu(0.25F), [](double x) { return x > 0 ? x : x / 4; }},
       {Activation::silu, [](double x) { return x / (1 + std::exp(-x)); }},
       {Activation::hard_swish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
       {Activation::gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; }},
       {Activation::gelu_tanh,
        [](double x) { return x * (1 + std::tanh(0.79788456 * (x + 0.044715 * x * x * x))) / 2; }},
       {Activation::clamp(-3, 6), [](double x) { return std::clamp(x, -3.0, 6.0); }}});
}

/// What follows a layer's sums. The bias and the residual may be empty.
struct Epilogue {
  std::vector<float> bias;
  std::vector<float> residual;
  KnownActivation activation;

  [[nodiscard]] double finish(double sum, std::size_t index) const {
    if (!bias.empty()) sum += bias[index % bias.size()];
    if (!residual.empty()) sum += residual[index];
    return activation.apply(sum);
  }
};

inline Epilogue random_epilogue(Random& random, std::int64_t columns, std::int64_t outputs) {
  return {random.values(random.one_in(4) ? 0 : columns),
          random.values(random.one_in(3) ? outputs : 0), random_activation(random)};
}

}  // namespace sennit::test
