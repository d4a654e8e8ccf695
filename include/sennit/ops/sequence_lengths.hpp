#pragma once

// The check of a recurrent layer's sequence lengths, as a step of its own that runs on the host.

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <sennit/ops/custom.hpp>
#include <sennit/ops/recurrence.hpp>

namespace sennit::detail {

/// The kernel that checks the lengths. The inputs are the lengths and the number of time steps. The
/// output is the lengths as int32.
inline void copy_lengths(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                         const Attributes& /*attributes*/) {
  const int64_t time_steps = inputs[1].values<int64_t>()[0];
  for (int64_t i = 0; i < outputs[0].size(); ++i) {
    int64_t length = 0;
    widen_values(inputs[0].type(), inputs[0].bytes().data(), i, 1, 1, &length);
    if (length < 0 || length > time_steps)
      fail({"the length at [", i, "] is ", length, ", but must be from 0 to ", time_steps, "."});
    outputs[0].values<std::int32_t>()[to_size(i)] = static_cast<std::int32_t>(length);
  }
}

/// Converts the lengths of the sequences in `frames` to int32, and refuses any out of range.
inline Id checked_lengths(Emitter& emitter, Id lengths, Id frames) {
  static const CustomOperator check{.name = "lengths", .kernel = copy_lengths, .is_pure = true};
  return emitter.emit(Custom{check}, {lengths, emitter.integers(emitter.shape(frames))},
                      {DataType::int32, emitter.shape(lengths)});
}

/// Checks each recurrence's lengths before it, since a GPU's kernels cannot throw.
inline void check_lengths_on_host(Program& program) {
  std::vector<Step> steps = std::exchange(program.steps, {});
  program.number_steps();
  for (Step& step : steps) {
    if (step.is<Recurrence>() && step.inputs[Recurrence::lengths] != no_id) {
      Emitter emitter{program, step.origin};
      Id& lengths = step.inputs[Recurrence::lengths];
      lengths = checked_lengths(emitter, lengths, step.inputs[Recurrence::x]);
    }
    for (const Id id : step.outputs) program.slots[id].step = program.steps.size();
    program.add(std::move(step));
  }
}

}  // namespace sennit::detail
