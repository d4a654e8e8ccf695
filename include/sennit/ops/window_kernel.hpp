#pragma once

// The CPU's kernel for a `Window`.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <sennit/math/axis_taps.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/plan/kernel.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

inline Dims other_axes(const Window& window, Dims shape) {
  for (const AxisTaps& taps : window.axes) shape[taps.axis] = 1;
  return shape;
}

/// Makes the taps' positions count floats of `input`'s memory, and not indices along their axis.
inline void count_in_memory(AxisTaps& taps, const Strided& input) {
  const int64_t step = input.strides[taps.axis];
  taps.stride *= step;
  for (int64_t& offset : taps.offsets) offset *= step;
  for (TapStretch& stretch : taps.stretches) stretch.origin *= step;
}

/// Adds the only vertical tap of a window that has one axis, which changes nothing.
inline void add_lone_tap(AxisTaps& taps, WindowKind kind) {
  taps.add(0, kind == WindowKind::sum ? 1 : 0);
  taps.end_output();
}

/// The sizes along one axis of a window, for one set of the model's input shapes.
struct TapSizes {
  int64_t inputs;
  int64_t outputs;
  int64_t before;  ///< The padding before the inputs.
  int64_t after;
};

/// Fills an empty table with the taps along one axis. It must allocate nothing but the table.
using TapRule = std::function<void(const TapSizes& sizes, AxisTaps& taps)>;

/// Runs a `Window`. A tile is a piece of one row of outputs, for some channels.
class WindowOperation : public Operation {
 public:
  /// `rules` has one for each axis, and the step has that axis's two pads as arguments. If it is
  /// empty, the window's own tables serve, and so only the extents that they were made for.
  WindowOperation(void (*kernel)(const WindowRow&), Window window, std::vector<TapRule> rules)
      : kernel_(kernel),
        inputs_(window.kind == WindowKind::chosen ? 2 : 1),
        window_(std::move(window)),
        rules_(std::move(rules)) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return !rules_.empty(); }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    const Strided& input = shapes.inputs[0];
    const Strided& output = shapes.outputs[0];
    const bool has_two_axes = window_.axes.size() == 2;
    if (has_two_axes) {
      make_taps(0, shapes, state.down);
    } else {
      state.down.clear();
      add_lone_tap(state.down, window_.kind);
    }
    make_taps(has_two_axes ? 1 : 0, shapes, state.across);
    state.order = order_for_input(size_of(input.shape));
    state.output_steps = {has_two_axes ? output.strides[state.down.axis] : 0,
                          output.strides[state.across.axis]};
    state.others = {other_axes(window_, output.shape), {output.strides, input.strides}};
    state.pieces = ceil_div(state.across.outputs(), piece_outputs);
    state.values = static_cast<int64_t>(std::min(
        static_cast<double>(state.others.size()) * state.down.count() * state.across.count(),
        0x1p60));
    const bool contiguous = state.others.columns().steps == std::array<int64_t, 2>{1, 1};
    state.outputs_are_lanes = !contiguous && state.across.stride == 1 && state.output_steps[1] == 1;
    // A global pooling has only its channels to share.
    state.others.cut(1, !contiguous ? 1 : state.down.outputs() >= 4 ? 1024 : 128);
  }

  void run(Context& context, const Operands& operands) const override {
    const auto& state = static_cast<const State&>(*operands.state);
    run_tiles(
        context, state.others.blocks() * state.down.outputs() * state.pieces, state.values / 2,
        [&, this](int64_t tile) {
          run_tile(state, tile / state.pieces, tile % state.pieces, operands);
        },
        state.order);
  }

 private:
  static constexpr int64_t piece_outputs = 4096;

  struct State : OperationState {
    TileOrder order{};
    AxisTaps down;
    AxisTaps across;
    std::array<int64_t, 2> output_steps{};
    int64_t pieces = 0;  ///< The number of pieces in a row of outputs.
    int64_t values = 0;  ///< The number of values that the whole job reads.
    bool outputs_are_lanes = false;
    Walk<2> others;
  };

  void make_taps(std::size_t index, const StepShapes& shapes, AxisTaps& taps) const {
    if (rules_.empty()) {
      taps = window_.axes[index];
    } else {
      taps.clear();
      taps.axis = window_.axes[index].axis;
      rules_[index]({shapes.inputs[0].shape[taps.axis], shapes.outputs[0].shape[taps.axis],
                     shapes.arguments[2 * index], shapes.arguments[2 * index + 1]},
                    taps);
    }
    count_in_memory(taps, shapes.inputs[0]);
  }

  void run_tile(const State& state, int64_t line, int64_t piece, const Operands& operands) const {
    const Block<2> block = state.others.block(line / state.down.outputs());
    const int64_t row = line % state.down.outputs();
    const TapStretch& vertical = state.down.stretch_of(row);
    const Range outputs{piece * piece_outputs,
                        std::min((piece + 1) * piece_outputs, state.across.outputs())};
    kernel_({.input = operands.at(0),
             .choices = operands.at(inputs_ - 1),
             .origin = block.offsets[1] + vertical.origin + row * state.down.stride,
             .output = operands.at(inputs_) + block.offsets[0] + row * state.output_steps[0],
             .channels = block.columns,
             .vertical = {state.down.offsets.data() + vertical.first_tap,
                          state.down.weights.data() + vertical.first_tap,
                          vertical.end_tap - vertical.first_tap},
             .divisor = vertical.divisor,
             .offsets = state.across.offsets.data(),
             .weights = state.across.weights.data(),
             .stretches = &state.across.stretch_of(outputs.begin),
             .outputs = outputs,
             .input_step = state.across.stride,
             .output_step = state.output_steps[1],
             .outputs_are_lanes = state.outputs_are_lanes,
             .empty = window_.empty});
  }

  void (*kernel_)(const WindowRow&);
  std::size_t inputs_;
  Window window_;
  std::vector<TapRule> rules_;
};

}  // namespace sennit::detail
