#pragma once

// A window along one axis of float64 values or 64-bit integers, in scalar code.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include <sennit/core/convert.hpp>
#include <sennit/ops/window_kernel.hpp>
#include <sennit/plan/primitive.hpp>

namespace sennit::detail {

/// Integers are only added up, so their taps must all have the weight 1. The step's arguments are
/// the pads before and after the axis.
struct ExactWindow final : Primitive {
  static constexpr std::string_view kind = "exact window";
  std::size_t axis;
  TapRule rule;
  bool takes_maximum;
  float empty;  ///< The result where there is no tap.

  ExactWindow(std::size_t along, TapRule taps, WindowKind how, float without_taps)
      : Primitive(kind),
        axis(along),
        rule(std::move(taps)),
        takes_maximum(how == WindowKind::max),
        empty(without_taps) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

class ExactWindowOperation final : public Operation {
 public:
  explicit ExactWindowOperation(ExactWindow window) : window_(std::move(window)) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    const std::span<const int64_t> shape{shapes.inputs[0].shape};
    state.type = shapes.inputs[0].type;
    state.outer = size_of(shape.first(window_.axis));
    state.inputs = shape[window_.axis];
    state.inner = size_of(shape.subspan(window_.axis + 1));
    state.taps.clear();
    state.taps.is_exact = true;
    window_.rule({state.inputs, shapes.outputs[0].shape[window_.axis], shapes.arguments[0],
                  shapes.arguments[1]},
                 state.taps);
  }

  void run(Context& context, const Operands& operands) const override {
    const auto& state = static_cast<const State&>(*operands.state);
    const int64_t rows = state.outer * state.taps.outputs();
    const int64_t tiles = std::min(rows, ceil_div(rows * state.inner, 4096));
    run_tiles(context, tiles, 8 * rows * state.inner, [&, this](int64_t tile) {
      const Range mine = share(rows, tiles, tile);
      for (int64_t row = mine.begin; row < mine.end; ++row) {
        if (state.type == DataType::float64) {
          run_row<double>(state, row, operands);
        } else {
          run_row<std::uint64_t>(state, row, operands);
        }
      }
    });
  }

 private:
  struct State : OperationState {
    DataType type{};
    int64_t outer = 0;
    int64_t inputs = 0;
    int64_t inner = 0;
    AxisTaps taps;
  };

  template <class T>
  void run_row(const State& state, int64_t row, const Operands& operands) const {
    const AxisTaps& taps = state.taps;
    const int64_t index = row % taps.outputs();
    const TapStretch& stretch = taps.stretch_of(index);
    const int64_t origin =
        row / taps.outputs() * state.inputs + stretch.origin + index * taps.stride;
    const T empty = std::is_integral_v<T> && state.type == DataType::int64
                        ? static_cast<T>(convert<int64_t>(window_.empty))
                        : convert<T>(window_.empty);
    for (int64_t i = 0; i < state.inner; ++i) {
      T result = empty;
      for (int64_t tap = stretch.first_tap; tap < stretch.end_tap; ++tap) {
        T value = operands.at<T>(0)[(origin + taps.offsets[to_size(tap)]) * state.inner + i];
        if constexpr (std::is_floating_point_v<T>) {
          value *= taps.exact_weights[to_size(tap)];
          if (window_.takes_maximum && tap > stretch.first_tap) {
            if (value > result || std::isnan(value)) result = value;
            continue;
          }
        }
        result = tap == stretch.first_tap ? value : result + value;
      }
      operands.at<T>(1)[row * state.inner + i] = result / static_cast<T>(stretch.divisor);
    }
  }

  ExactWindow window_;
};

inline std::unique_ptr<Operation> ExactWindow::make_kernel(const KernelSite& /*site*/) const {
  return make_operation<ExactWindowOperation>(*this);
}

}  // namespace sennit::detail
