#pragma once

#include <cstdint>
#include <cstring>

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/train/losses.cuh>
#include <sennit/cuda/train/policies.cuh>

namespace sennit::detail::gpu {

/// One warp updates one part of the weights, and counts its lanes that had a result over the limit.
template <class Rule, int States>
struct UpdateWeights {
  Rule rule;
  FlatUpdate update;
  double* excesses;              ///< One count for each part.
  const UpdateControl* control;  ///< Null if the host has given the rule and the factor.

  SENNIT_DEVICE void operator()(int64_t part, int lane) const {
    const bool is_queued = control != nullptr;
    if (is_queued && !(update.is_trial ? control->tries : control->stores)) return;
    // Both kinds of step share one copy of the arithmetic, since nvcc may fuse the multiplications
    // and additions of two copies differently.
    const Rule apply = is_queued ? *reinterpret_cast<const Rule*>(control->rule) : rule;
    const float first_factor = is_queued ? control->first_factor : 1.0F;
    const float second_factor = is_queued ? control->second_factor : update.gradient_factor;
    std::uint32_t excess = 0;
    for (int64_t i = part * update_part_values + lane;
         i < (part + 1) * update_part_values && i < update.count; i += warp_lanes) {
      if (!is_padding(i))
        excess |= update_weight(apply, update.gradients[i] * first_factor * second_factor, i);
    }
    const float lanes = warp_sum(static_cast<float>(excess >> 31), lane);
    if (lane == 0) excesses[part] = static_cast<double>(lanes);
  }

  [[nodiscard]] SENNIT_DEVICE bool is_padding(int64_t i) const {
    return update.block_sizes != nullptr &&
           static_cast<float>(i % FlatUpdate::block) >= update.block_sizes[i / FlatUpdate::block];
  }

  [[nodiscard]] SENNIT_DEVICE std::uint32_t update_weight(const Rule& apply, float gradient,
                                                          int64_t i) const {
    float weight = update.weights[i];
    float state[States + int{States == 0}];
    SENNIT_DEVICE_UNROLL
    for (int s = 0; s != States; ++s) state[s] = update.states[s * update.state_step + i];
    apply(weight, gradient, state);
    std::uint32_t excess = store(weight, update.weights + i);
    SENNIT_DEVICE_UNROLL
    for (int s = 0; s != States; ++s)
      excess |= store(state[s], update.states + s * update.state_step + i);
    return excess;
  }

  /// Stores a result, unless this is a trial. Returns `excess_over` the limit.
  SENNIT_DEVICE std::uint32_t store(float value, float* to) const {
    if (!update.is_trial) *to = value;
    std::uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    return excess_over(update.limit_bits, bits);
  }
};

template <class O>
void enqueue_update(cudaStream_t stream, const O& optimiser, const FlatUpdate& update,
                    double* excesses, const UpdateControl* control) {
  using Task = UpdateWeights<decltype(optimiser.at(update.step)), O::states>;
  for_each_warp(stream, ceil_div(update.count, update_part_values),
                Task{optimiser.at(update.step), update, excesses, control});
}

}  // namespace sennit::detail::gpu
