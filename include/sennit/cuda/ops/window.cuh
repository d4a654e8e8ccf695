#pragma once

#include <array>
#include <cmath>
#include <vector>

#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/ops/window_kernel.hpp>

namespace sennit::detail::gpu {

/// Pooling and resizing. A thread takes an output, and its neighbours the next channels.
class WindowOperation final : public DeviceOperation {
 public:
  WindowOperation(const Window& window, const Strided& input, const Strided& output)
      : task_{window.kind, window.empty,
              Indexer<2>{{other_axes(window, output.shape), {output.strides, input.strides}}}} {
    AxisTaps down;
    if (window.axes.size() == 2) {
      down = window.axes[0];
    } else {
      add_lone_tap(down, window.kind);
    }
    AxisTaps across = window.axes.back();
    count_in_memory(down, input);
    count_in_memory(across, input);
    task_.down = upload_axis(down, output);
    task_.across = upload_axis(across, output);
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    Task task = task_;
    task.input = operands.at(0);
    task.choices = operands.at(operands.addresses.size() - 2);
    task.output = operands.at(operands.addresses.size() - 1);
    for_each(context.stream(), wide(task.down.outputs.value(), task.across.outputs.value()),
             task.others.size(), task);
  }

  struct Tap {
    int64_t offset;
    float weight;
  };

  /// An `AxisTaps` in the device's memory.
  struct Axis {
    const TapStretch* stretches;
    int count;  ///< The number of stretches.
    const Tap* taps;
    Divisor outputs;
    int64_t input_step;
    int64_t output_step;

    [[nodiscard]] SENNIT_DEVICE const TapStretch& stretch_of(int output) const {
      if (count == outputs.value()) return stretches[output];
      int first = 0;
      for (int last = count - 1; first < last;) {
        const int middle = (first + last) / 2;
        if (stretches[middle].end > output) {
          last = middle;
        } else {
          first = middle + 1;
        }
      }
      return stretches[first];
    }
  };

  struct Task {
    WindowKind kind;
    float empty;
    Indexer<2> others;
    Axis down{};
    Axis across{};
    const float* input = nullptr;
    const float* choices = nullptr;
    float* output = nullptr;

    SENNIT_DEVICE void operator()(int pixel, int other) const {
      const auto at = others[other];
      const auto [y, x] = across.outputs.divide(pixel);
      const TapStretch& rows = down.stretch_of(y);
      const TapStretch& columns = across.stretch_of(x);
      const int64_t origin =
          at.of[1] + rows.origin + y * down.input_step + columns.origin + x * across.input_step;
      const Tap* const left = across.taps + columns.first_tap;
      const Tap* const right = across.taps + columns.end_tap;
      const Tap* const top = down.taps + rows.first_tap;
      const Tap* const bottom = down.taps + rows.end_tap;
      float& result = output[at.of[0] + y * down.output_step + x * across.output_step];
      if (left == right || top == bottom) {
        result = empty;
        return;
      }
      const bool is_max = kind == WindowKind::max || kind == WindowKind::argmax;
      float largest = -INFINITY;
      float choice = top->weight + left->weight;
      double sum = -0.0;
      for (const Tap* row = top; row != bottom; ++row) {
        SENNIT_DEVICE_ROLLED  // windows are short, and unrolled it spills on sm_80
        for (const Tap* tap = left; tap != right; ++tap) {
          const int64_t offset = origin + row->offset + tap->offset;
          const float value = input[offset];
          const float number = row->weight + tap->weight;
          if (is_max) {
            if (value > largest) choice = number;
            largest = scalar::larger_of(largest, value);
          } else if (kind == WindowKind::sum) {
            sum += static_cast<double>(value * (row->weight * tap->weight));
          } else if (choices[offset] == number) {
            sum += static_cast<double>(value);
          }
        }
      }
      if (is_max) {
        result = kind == WindowKind::argmax ? choice : largest;
      } else {
        result = static_cast<float>(sum / static_cast<double>(rows.divisor * columns.divisor));
      }
    }
  };

 private:
  Axis upload_axis(const AxisTaps& axis, const Strided& output) {
    std::vector<Tap> taps;
    taps.reserve(axis.offsets.size());
    for (std::size_t i = 0; i < axis.offsets.size(); ++i)
      taps.push_back({axis.offsets[i], axis.weights[i]});
    return {tables_.emplace_back(upload<TapStretch>(axis.stretches, "a window")).data<TapStretch>(),
            to_int(std::ssize(axis.stretches)),
            tables_.emplace_back(upload<Tap>(taps, "a window")).data<Tap>(),
            Divisor{axis.outputs()},
            axis.stride,
            output.strides[axis.axis]};
  }

  Task task_;
  std::vector<Memory> tables_;
};

}  // namespace sennit::detail::gpu
