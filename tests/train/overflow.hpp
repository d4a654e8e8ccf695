#pragma once

// Checks that an update stores nothing that is not finite, for a trainer on any device.

#include <cmath>

#include "train/support.hpp"

namespace sennit::test {

/// Its loss is the sum of its 2500 weights "w" times its input, so that input is the gradient.
struct GivenGradient {
  static constexpr std::int64_t size = 2500;  // several parts of a GPU's update, and some padding
  Graph graph;
  Loss loss = [](Graph& whole, std::span<const Value> outputs) {
    return whole.add("ReduceSum", {outputs[0]});
  };

  explicit GivenGradient(float weight = 1e-10F) {
    graph.output(
        graph.add("Mul", {graph.parameter("w", {Floats(size, weight), {size}}), graph.input("x")}));
  }

  /// Ones, but for the last value.
  static Tensor gradient(float last) {
    Floats values(size, 1);
    values.back() = last;
    return {values, {size}};
  }
};

/// Divides by the gradient, so a zero gives an infinity in its state alone. The zeros that pad the
/// buffers must not count.
struct ReciprocalState {
  float learning_rate = 0.5F;
  static constexpr const char* name = "ReciprocalState";
  static constexpr int states = 1;

  struct Rule {
    float rate;
    template <class T>
    SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const {
      state[0] += 1.0F / gradient;
      weight -= rate * gradient;
    }
  };
  [[nodiscard]] static Rule at(const UpdateStep& step) { return {step.learning_rate}; }
  [[nodiscard]] static OptimiserSettings settings() { return {}; }
};

inline TensorDict state_of(const Trainer& trainer) {
  TensorDict dict;
  trainer.store(dict);
  dict.erase("trainer/counts");  // which has the number of batches
  return dict;
}

/// After two good steps, one with this gradient and rate must change nothing, and the next must
/// work.
template <class AnyContext, class O>
void require_skipped(AnyContext& context, const O& optimiser, float gradient, float rate) {
  CAPTURE(O::name, gradient, rate);
  const GivenGradient net;
  Trainer trainer{context, net.graph, net.loss, optimiser};
  for (int i = 0; i < 2; ++i) REQUIRE(!trainer.step({GivenGradient::gradient(1)}).skipped);
  trainer.set_learning_rate(rate);
  const TensorDict before = state_of(trainer);
  REQUIRE(trainer.step({GivenGradient::gradient(gradient)}).skipped);
  REQUIRE(state_of(trainer) == before);
  REQUIRE(trainer.updates() == 2);
  trainer.set_learning_rate(0.1F);
  REQUIRE(!trainer.step({GivenGradient::gradient(1)}).skipped);
}

template <class AnyContext>
void require_overflows_skipped(AnyContext& context) {
  require_skipped(context, Sgd{}, 100, 3e37F);
  require_skipped(context, Sgd{}, 1e36F, 1000);
  require_skipped(context, Adam{}, 1e25F, 0.1F);  // in the second moment alone
  require_skipped(context, AdamW{}, 1, 3e38F);
  require_skipped(context, RmsProp{}, 1e25F, 0.1F);

  // The weights grow tenfold in each step, from ordinary settings and gradients of zero.
  const GivenGradient net{1};
  Trainer growing{context, net.graph, net.loss, Sgd{.learning_rate = 11, .weight_decay = 1}};
  const Tensor zeros{Floats(GivenGradient::size), {GivenGradient::size}};
  for (int i = 0; i < 45; ++i) growing.step({zeros});
  REQUIRE(growing.updates() == 38);
  REQUIRE(std::abs(growing.weights().get("w")[0] / 1e38F - 1) < 1e-4F);
}

template <class AnyContext>
void require_huge_gradients_clipped(AnyContext& context) {
  const GivenGradient net{0};
  for (const float huge : {2e19F, 1e30F, 3e38F}) {
    CAPTURE(huge);
    Trainer trainer{context, net.graph, net.loss, Sgd{1}, {.clip_norm = 0.5F}};
    const UpdateReport report = trainer.step({GivenGradient::gradient(huge)});
    REQUIRE(!report.skipped);
    REQUIRE(report.gradient_norm == huge);
    REQUIRE(std::abs(trainer.weights().get("w")[GivenGradient::size - 1] + 0.5F) < 1e-6F);
  }
}

}  // namespace sennit::test
