#pragma once

// From the public arguments of a run to a checked call.

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include <sennit/core/error.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/rnn/backward_job.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/rnn/forward_job.hpp>
#include <sennit/rnn/state.hpp>

namespace sennit {

/// The tensors of a backward pass. All but the input may be left out.
struct BackwardTensors {
  /// The forward pass's input, unchanged: the tape has no copy of it.
  Frames<const float> input{};
  /// The gradient of the output. Frames past a sequence's length are not read.
  Frames<const float> output_gradient{};
  /// Overwritten. Frames past a sequence's length, and those that a mask gate skipped, get zeros.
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

inline void require_disjoint(std::string_view operation, std::string_view name,
                             const Footprint& tensor, std::string_view written_name,
                             const Footprint& written) {
  if (tensor.shape()[0] == 0 || written.shape()[0] == 0 || !tensor.may_overlap(written)) return;
  fail({operation, ": ", name, " and ", written_name, " overlap in memory, but must lie apart."});
}

inline View<const float, 1> flat_view(std::span<const float> values) {
  return {values, {std::ssize(values)}};
}

inline ForwardCall checked_forward(const RecurrentPlan& plan, const Sequences& sequences,
                                   const Frames<const float>& input, const Frames<float>& output,
                                   RecurrentState* state, RecurrentTape* tape) {
  const RecurrentGeometry& geometry = plan.geometry;
  const std::string_view name = geometry.cell.name;
  require_extent(geometry, sequences);
  const View<const float, 3> from =
      checked_view({name, "input"}, input, sequences, geometry.shape.inputs);
  const View<float, 3> to =
      checked_view({name, "output"}, output, sequences, geometry.shape.outputs());
  require_disjoint(name, "input", from, "output", to);
  StateData* carried = state != nullptr ? &Access::data(*state) : nullptr;
  if (carried != nullptr) {
    carried->require_fits("the state", geometry, sequences.batch);
    require_disjoint(name, "input", from, "the state", flat_view(carried->values));
    require_disjoint(name, "output", to, "the state", flat_view(carried->values));
  }
  return {sequences, grid_of(from), grid_of(to), carried,
          tape != nullptr ? &data_of(*tape) : nullptr};
}

inline BackwardCall checked_backward(const RecurrentPlan& plan, const TapeData& tape,
                                     const BackwardTensors& tensors,
                                     std::span<const RecurrentGradients> gradients) {
  const RecurrentGeometry& geometry = plan.geometry;
  const RecurrentShape& shape = geometry.shape;
  const std::string_view name = geometry.cell.name;
  if (tape.stamp != plan.stamp) {
    fail({name,
          tape.stamp == 0 ? ": the tape holds no forward pass"
                          : ": the tape's forward pass was of another layer, or of older weights",
          "; call forward with it before backward."});
  }
  if (!gradients.empty()) require_tensors(geometry.cell, shape, gradients);
  const Sequences extent{tape.schedule.frames(), tape.schedule.batch()};
  const View<const float, 3> input =
      checked_view({name, "input"}, tensors.input, extent, shape.inputs);
  std::optional<View<const float, 3>> above;
  if (is_given(tensors.output_gradient)) {
    above =
        checked_view({name, "output_gradient"}, tensors.output_gradient, extent, shape.outputs());
  }
  std::optional<View<float, 3>> below;
  if (is_given(tensors.input_gradient)) {
    below = checked_view({name, "input_gradient"}, tensors.input_gradient, extent, shape.inputs);
  }
  StateData* state =
      tensors.state_gradient != nullptr ? &Access::data(*tensors.state_gradient) : nullptr;
  if (state != nullptr) state->require_fits("state_gradient", geometry, extent.batch);

  const auto require_unread = [&](std::string_view what, const Footprint& written) {
    require_disjoint(name, "input", input, what, written);
    if (above) require_disjoint(name, "output_gradient", *above, what, written);
  };
  if (below) require_unread("input_gradient", *below);
  if (state != nullptr) require_unread("state_gradient", flat_view(state->values));
  const auto gradient = [&](std::size_t i) {
    return flat_view(*list_tensors(gradients[i / tensors_per_pass])[i % tensors_per_pass]);
  };
  for (std::size_t i = 0; i < gradients.size() * tensors_per_pass; ++i) {
    require_unread("a weight's gradient", gradient(i));
    if (below) require_disjoint(name, "input_gradient", *below, "a weight's gradient", gradient(i));
    for (std::size_t j = 0; j < i; ++j) {
      require_disjoint(name, "one weight's gradient", gradient(j), "another's", gradient(i));
    }
  }
  return {grid_of(input),
          above ? grid_of(*above) : FrameGrid<const float>{},
          below ? grid_of(*below) : FrameGrid<float>{},
          state,
          gradients,
          tensors.accumulate};
}

}  // namespace detail
}  // namespace sennit
