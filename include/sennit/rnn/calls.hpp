#pragma once

// Turns the public arguments of a run into a checked call.

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include <sennit/rnn/backward_job.hpp>
#include <sennit/rnn/forward_job.hpp>
#include <sennit/rnn/run_checks.hpp>
#include <sennit/rnn/state.hpp>

namespace sennit {

/// The tensors of a backward pass. All but the input may be left out.
struct BackwardTensors {
  /// The forward pass's input, unchanged: the tape has no copy of it.
  Frames<const float> input{};
  /// The gradient of the output. Frames past a sequence's length are not read.
  Frames<const float> output_gradient{};
  /// The gradient of the input, which is overwritten. Frames past a sequence's length, and those
  /// that a mask gate skipped, get zeros.
  Frames<float> input_gradient{};
  /// On entry the gradient of the final state, and on return that of the first one.
  RecurrentState* state_gradient = nullptr;
  /// Whether to add to the weights' gradients, and not overwrite them.
  bool accumulate = false;
};

namespace detail {

/// Refuses a run so large that the sizes of its scratch or its tape could overflow.
inline void require_extent(const RecurrentGeometry& geometry, const Sequences& sequences) {
  require_valid(geometry.cell.name, sequences);
  count_values({geometry.cell.name, "the run's sums"},
               std::array{geometry.passes(), sequences.steps + 1, sequences.batch,
                          geometry.deltas_step + geometry.shape.inputs});
}

/// Checks that `state` fits the run, and returns all its values, or an empty span if it is null.
inline std::span<const float> checked_state(std::string_view what, const StateData* state,
                                            const RecurrentGeometry& geometry, int64_t batch) {
  if (state == nullptr) return {};
  state->require_fits(what, geometry, batch);
  return state->values;
}

inline ForwardCall checked_forward(const RecurrentPlan& plan, const Sequences& sequences,
                                   const Frames<const float>& input, const Frames<float>& output,
                                   RecurrentState* state, RecurrentTape* tape) {
  const RecurrentGeometry& geometry = plan.geometry;
  require_extent(geometry, sequences);
  StateData* carried = state != nullptr ? &data_of(*state) : nullptr;
  const ForwardViews views(geometry.cell.name, geometry.shape, sequences, input, output,
                           checked_state("the state", carried, geometry, sequences.batch));
  return {sequences, grid_of(views.input), grid_of(views.output), carried,
          tape != nullptr ? &data_of(*tape) : nullptr};
}

inline BackwardCall checked_backward(const RecurrentPlan& plan, const TapeData& tape,
                                     const BackwardTensors& tensors,
                                     std::span<const RecurrentGradients> gradients) {
  const RecurrentGeometry& geometry = plan.geometry;
  require_recorded(geometry.cell.name, tape.stamp, plan.stamp);
  if (!gradients.empty()) require_tensors(geometry.cell, geometry.shape, gradients);
  const Sequences extent{tape.schedule.frames(), tape.schedule.batch()};
  StateData* state =
      tensors.state_gradient != nullptr ? &data_of(*tensors.state_gradient) : nullptr;
  const BackwardViews views(
      geometry.cell.name, geometry.shape, extent, tensors,
      checked_state("state_gradient", state, geometry, extent.batch),
      gradients.size() * tensors_per_pass, [&](std::size_t i) {
        return *list_tensors(gradients[i / tensors_per_pass])[i % tensors_per_pass];
      });
  return {grid_of(views.input),
          views.output_gradient ? grid_of(*views.output_gradient) : FrameGrid<const float>{},
          views.input_gradient ? grid_of(*views.input_gradient) : FrameGrid<float>{},
          state,
          gradients,
          tensors.accumulate};
}

}  // namespace detail
}  // namespace sennit
