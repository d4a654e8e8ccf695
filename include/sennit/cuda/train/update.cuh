#pragma once

#include <sennit/cuda/core/algorithms.cuh>
#include <sennit/cuda/train/policies.cuh>

namespace sennit::detail::gpu {

template <class Rule, int States>
struct UpdateWeight {
  Rule rule;
  FlatUpdate update;

  SENNIT_DEVICE void operator()(int64_t i) const {
    float state[States + int{States == 0}];
    SENNIT_DEVICE_UNROLL
    for (int s = 0; s != States; ++s) state[s] = update.states[s * update.count + i];
    rule(update.weights[i], update.gradients[i] * update.gradient_factor, state);
    SENNIT_DEVICE_UNROLL
    for (int s = 0; s != States; ++s) update.states[s * update.count + i] = state[s];
  }
};

template <class O>
void enqueue_update(cudaStream_t stream, const O& optimiser, const FlatUpdate& update) {
  for_each(stream, update.count,
           UpdateWeight<decltype(optimiser.at(update.step)), O::states>{optimiser.at(update.step),
                                                                        update});
}

}  // namespace sennit::detail::gpu
