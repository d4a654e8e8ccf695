#pragma once

// What a `Trainer` needs to take a `Context`. The device is defined in train/cpu_device.hpp and the
// rewriter in train/rewriter.hpp, which sennit::precompiled compiles once.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>

#include <sennit/run/steps.hpp>
#include <sennit/simd/target.hpp>
#include <sennit/train/device.hpp>

namespace SENNIT_KERNELS {
/// Returns the CPU's training device. The context must outlive it.
std::unique_ptr<TrainingDevice> make_cpu_device(ThisBuild build, Context& context,
                                                const TrainOptions& options, CpuPolicies policies);
/// Returns the pass that turns a network's program into a training or an evaluation step.
std::shared_ptr<Rewriter> make_rewriter(ThisBuild build, const TrainingPorts& ports,
                                        const TrainOptions& options, bool on_device);
}  // namespace SENNIT_KERNELS

namespace sennit::detail {

// nvcc would also compile a rule's vectors for the GPU, which has none.
#ifdef __CUDACC__
using UpdateLanes = float;
using UpdateBits = std::uint32_t;
#else
using UpdateLanes = FourFloats;
using UpdateBits = std::uint32_t __attribute__((vector_size(16)));
#endif

/// Applies a rule to the weights from index `i` that fit in `Lanes`. Returns `excess_over` the
/// limit of all their results.
template <class Lanes, class Bits, int States, bool Stores, class Rule>
[[gnu::always_inline]] inline Bits update_lanes(const Rule& rule, const FlatUpdate& update,
                                                int64_t i) {
  const auto load = [](const float* from) {
    Lanes lanes;
    std::memcpy(&lanes, from, sizeof(lanes));
    return lanes;
  };
  Lanes weight = load(update.weights + i);
  Lanes state[to_size(std::max(States, 1))];
  SENNIT_UNROLL
  for (int s = 0; s != States; ++s) state[s] = load(update.states + s * update.state_step + i);
  rule(weight, load(update.gradients + i) * update.gradient_factor, state);
  Bits excess = excess_over(update.limit_bits, std::bit_cast<Bits>(weight));
  if constexpr (Stores) std::memcpy(update.weights + i, &weight, sizeof(weight));
  SENNIT_UNROLL
  for (int s = 0; s != States; ++s) {
    excess |= excess_over(update.limit_bits, std::bit_cast<Bits>(state[s]));
    if constexpr (Stores)
      std::memcpy(update.states + s * update.state_step + i, &state[s], sizeof(weight));
  }
  return excess;
}

/// Applies the optimiser to the range `values` of the flat buffers, and stores the results only if
/// `Stores`. Returns whether all results are below the update's limit.
template <class Lanes, class Bits, bool Stores, Optimiser O>
bool update_on_cpu(const O& optimiser, const FlatUpdate& given, Range values) {
  constexpr int lanes = sizeof(Lanes) / 4;
  const FlatUpdate update = given;  // a copy, which no store can alias
  const auto rule = optimiser.at(update.step);
  Bits excesses{};
  std::uint32_t excess = 0;
  for (int64_t first = values.begin; first < values.end; first += FlatUpdate::block) {
    const int size = update.block_sizes != nullptr
                         ? static_cast<int>(update.block_sizes[first / FlatUpdate::block])
                         : FlatUpdate::block;
    int i = 0;
    for (; i + lanes <= size; i += lanes)
      excesses |= update_lanes<Lanes, Bits, O::states, Stores>(rule, update, first + i);
    for (; i < size; ++i)
      excess |= update_lanes<float, std::uint32_t, O::states, Stores>(rule, update, first + i);
  }
  for (const std::uint32_t lane :
       std::bit_cast<std::array<std::uint32_t, sizeof(Bits) / 4>>(excesses))
    excess |= lane;
  return excess >> 31 == 0;
}

template <>
struct DeviceOf<Context> {
  template <class Build, Optimiser O, Executor E>
  static std::unique_ptr<TrainingDevice> make(Build build, Context& context, const O& optimiser,
                                              const TrainOptions& options, const E& executor) {
    return make_cpu_device(
        build, context, options,
        {[=](const FlatUpdate& update, Range values) {
           return update.is_trial
                      ? update_on_cpu<UpdateLanes, UpdateBits, false>(optimiser, update, values)
                      : update_on_cpu<UpdateLanes, UpdateBits, true>(optimiser, update, values);
         },
         [=](Context& team, Steps& steps) { executor.run(team, steps); }, is_serial<E>});
  }
};

}  // namespace sennit::detail
