#pragma once

// The checks on the arguments of a run. None reads a tensor, so they serve every device.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include <sennit/core/error.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/rnn/checks.hpp>

namespace sennit::detail {

inline void require_valid(std::string_view operation, const Sequences& sequences) {
  require_in_range({operation, "steps"}, sequences.steps, 0);
  require_in_range({operation, "batch"}, sequences.batch, 1);
  if (std::max(sequences.steps, sequences.batch) >= std::numeric_limits<std::int32_t>::max()) {
    fail({operation, ": steps is ", sequences.steps, " and batch is ", sequences.batch,
          ", but each must be below 2^31 - 1."});
  }
  if (sequences.lengths.empty()) return;
  require_size({operation, "lengths"}, sequences.lengths.size(), std::array{sequences.batch},
               "[batch]");
  for (std::size_t i = 0; i < sequences.lengths.size(); ++i) {
    if (sequences.lengths[i] >= 0 && sequences.lengths[i] <= sequences.steps) continue;
    fail({operation, ": lengths[", i, "] is ", sequences.lengths[i],
          ", but must be from 0 to steps = ", sequences.steps, "."});
  }
}

template <class T>
bool is_given(const Frames<T>& frames) {
  return data_of(frames).view || !data_of(frames).buffer.empty();
}

/// Checks and returns the view of a tensor, which must be [steps, batch, features].
template <class T>
View<T, 3> checked_view(Subject subject, const Frames<T>& frames, const Sequences& sequences,
                        int64_t features) {
  constexpr std::string_view axes = "[steps, batch, features]";
  const std::array shape{sequences.steps, sequences.batch, features};
  const auto& [buffer, view] = data_of(frames);
  if (!view) return view_buffer(subject, buffer, shape, axes);
  require_operand(subject, *view, shape, axes);
  if (!std::is_const_v<T> && sequences.steps > 0 && Footprint{*view}.may_repeat_values()) {
    fail({subject.operation,
          ": ",
          subject.name,
          " has shape ",
          {shape},
          " and strides ",
          {view->strides()},
          ", but its values must not overlap each other."});
  }
  return *view;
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

/// The layers and the batch that a state fits.
struct StateKind {
  const CellTraits& cell;
  const RecurrentShape& shape;
  int64_t batch;
};

inline void require_same_kind(std::string_view what, const StateKind& state, const StateKind& run) {
  const auto sizes = [](const RecurrentShape& shape) {
    return std::array{shape.inputs, shape.hidden, shape.layers,
                      static_cast<int64_t>(shape.direction), shape.projection};
  };
  const std::string_view name = run.cell.name;
  if (state.cell != run.cell) {
    fail({name, ": ", what, " was made for another kind of cell (", state.cell.name,
          "); take one from this layer's make_state."});
  }
  if (state.shape != run.shape) {
    fail({name,
          ": ",
          what,
          " was made for a layer with [inputs, hidden, layers, direction, projection] = ",
          {sizes(state.shape)},
          ", but this one has ",
          {sizes(run.shape)},
          "."});
  }
  if (state.batch != run.batch) {
    fail({name, ": ", what, " was made for batch = ", state.batch,
          ", but the run has batch = ", run.batch, "."});
  }
}

inline void require_state_index(const char* name, int64_t index, int64_t count) {
  if (index >= 0 && index < count) return;
  fail({"RecurrentState: ", name, " is ", index, ", but must be from 0 to ", count - 1, "."});
}

inline void require_recorded(std::string_view name, std::uint64_t tape, std::uint64_t weights) {
  if (tape == weights) return;
  fail({name,
        tape == 0 ? ": the tape holds no forward pass"
                  : ": the tape's forward pass was of another layer, or of older weights",
        "; call forward with it before backward."});
}

/// Refuses overlap between the input, the output and the state. `state` is all values of the state,
/// or empty.
inline void require_forward_apart(std::string_view name, const Footprint& input,
                                  const Footprint& output, std::span<const float> state) {
  require_disjoint(name, "input", input, "output", output);
  require_disjoint(name, "input", input, "the state", flat_view(state));
  require_disjoint(name, "output", output, "the state", flat_view(state));
}

/// The tensors of frames that a backward pass reads and writes.
struct BackwardFootprints {
  Footprint input;
  std::optional<Footprint> output_gradient{};
  std::optional<Footprint> input_gradient{};
};

/// Refuses a gradient that overlaps the input or the output's gradient, and a weight's gradient
/// that overlaps another or the input's. `gradient(i)` is tensor i of the `count` that take the
/// weights' gradients.
void require_backward_apart(std::string_view name, const BackwardFootprints& frames,
                            std::span<const float> state, std::size_t count, const auto& gradient) {
  const auto require_unread = [&](std::string_view what, const Footprint& written) {
    require_disjoint(name, "input", frames.input, what, written);
    if (frames.output_gradient)
      require_disjoint(name, "output_gradient", *frames.output_gradient, what, written);
  };
  if (frames.input_gradient) require_unread("input_gradient", *frames.input_gradient);
  const View<const float, 1> states = flat_view(state);
  require_unread("state_gradient", states);
  if (frames.input_gradient)
    require_disjoint(name, "input_gradient", *frames.input_gradient, "state_gradient", states);
  for (std::size_t i = 0; i < count; ++i) {
    const View<const float, 1> written = flat_view(gradient(i));
    require_unread("a weight's gradient", written);
    require_disjoint(name, "state_gradient", states, "a weight's gradient", written);
    if (frames.input_gradient) {
      require_disjoint(name, "input_gradient", *frames.input_gradient, "a weight's gradient",
                       written);
    }
    for (std::size_t j = 0; j < i; ++j)
      require_disjoint(name, "one weight's gradient", flat_view(gradient(j)), "another's", written);
  }
}

struct ForwardViews {
  View<const float, 3> input;
  View<float, 3> output;

  /// `state` is all values of the state, or empty.
  ForwardViews(std::string_view name, const RecurrentShape& shape, const Sequences& extent,
               const Frames<const float>& from, const Frames<float>& to,
               std::span<const float> state)
      : input(checked_view({name, "input"}, from, extent, shape.inputs)),
        output(checked_view({name, "output"}, to, extent, shape.outputs())) {
    require_forward_apart(name, input, output, state);
  }
};

struct BackwardViews {
  View<const float, 3> input;
  std::optional<View<const float, 3>> output_gradient;
  std::optional<View<float, 3>> input_gradient;

  /// `tensors` has the fields of `BackwardTensors`. `gradient(i)` is tensor i of the `count` that
  /// take the weights' gradients.
  BackwardViews(std::string_view name, const RecurrentShape& shape, const Sequences& extent,
                const auto& tensors, std::span<const float> state, std::size_t count,
                const auto& gradient)
      : input(checked_view<const float>({name, "input"}, tensors.input, extent, shape.inputs)) {
    if (is_given<const float>(tensors.output_gradient)) {
      output_gradient = checked_view<const float>({name, "output_gradient"},
                                                  tensors.output_gradient, extent, shape.outputs());
    }
    if (is_given<float>(tensors.input_gradient)) {
      input_gradient = checked_view<float>({name, "input_gradient"}, tensors.input_gradient, extent,
                                           shape.inputs);
    }
    require_backward_apart(name, {input, output_gradient, input_gradient}, state, count, gradient);
  }
};

}  // namespace sennit::detail
