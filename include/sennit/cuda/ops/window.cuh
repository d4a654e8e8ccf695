#pragma once

#include <array>
#include <cmath>
#include <vector>

#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/ops/window.hpp>

namespace sennit::detail::gpu {

/// Pooling and resizing. A thread takes an output, and its neighbours the next channels.
class WindowOperation final : public DeviceOperation {
 public:
  WindowOperation(const Window& window, const Strided& input, const Strided& output)
      : task_{window.kind, window.empty,
              Indexer<2>{{other_axes(window, output.shape), {output.strides, input.strides}}}} {
    task_.down = upload_axis(vertical_taps(window), input, output);
    task_.across = upload_axis(window.axes.back(), input, output);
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

  struct Axis {
    const int64_t* starts;
    const Tap* taps;
    Divisor outputs;
    int64_t output_step;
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
      const Tap* const left = across.taps + across.starts[x];
      const Tap* const right = across.taps + across.starts[x + 1];
      const Tap* const top = down.taps + down.starts[y];
      const Tap* const bottom = down.taps + down.starts[y + 1];
      const bool is_max = kind == WindowKind::max || kind == WindowKind::argmax;
      float result = left == right || top == bottom ? empty : is_max ? -INFINITY : -0.0F;
      float choice = 0;
      for (const Tap* row = top; row != bottom; ++row) {
        SENNIT_DEVICE_ROLLED  // windows are short, and unrolled it spills on sm_80
        for (const Tap* tap = left; tap != right; ++tap) {
          const int64_t offset = at.of[1] + row->offset + tap->offset;
          const float value = input[offset];
          const float number = row->weight + tap->weight;
          if (value > result) choice = number;
          result = is_max                    ? map_value({Function::maximum}, result, value)
                   : kind == WindowKind::sum ? result + value * (row->weight * tap->weight)
                                             : result + (choices[offset] == number ? value : 0);
        }
      }
      output[at.of[0] + y * down.output_step + x * across.output_step] =
          kind == WindowKind::argmax ? choice : result;
    }
  };

 private:
  Axis upload_axis(const AxisTaps& axis, const Strided& input, const Strided& output) {
    std::vector<Tap> taps;
    taps.reserve(axis.inputs.size());
    for (std::size_t i = 0; i < axis.inputs.size(); ++i)
      taps.push_back({axis.inputs[i] * input.strides[axis.axis], axis.weights[i]});
    return {tables_.emplace_back(upload<int64_t>(axis.starts, "a window")).data<int64_t>(),
            tables_.emplace_back(upload<Tap>(taps, "a window")).data<Tap>(),
            Divisor{axis.outputs()}, output.strides[axis.axis]};
  }

  Task task_;
  std::vector<Memory> tables_;
};

}  // namespace sennit::detail::gpu
