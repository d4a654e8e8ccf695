#pragma once

// Pooling, resizing and local sums are one operation: along each of two axes, every output has a
// short list of inputs and their weights.

#include <array>
#include <cstdint>
#include <vector>

#include <sennit/ops/kernel_table.hpp>
#include <sennit/ops/operation.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

/// The taps of each output along one axis.
struct AxisTaps {
  static constexpr int64_t most_taps = int64_t{1} << 26;

  std::size_t axis = 0;
  std::vector<int64_t> starts{0};
  std::vector<int64_t> inputs{};
  std::vector<float> weights{};

  void add(int64_t input, double weight) {
    if (std::ssize(inputs) == most_taps)
      fail({"the windows along an axis have more than the limit of 2^26 taps."});
    inputs.push_back(input);
    weights.push_back(static_cast<float>(weight));
  }
  void end_output() { starts.push_back(std::ssize(inputs)); }
  [[nodiscard]] int64_t outputs() const { return std::ssize(starts) - 1; }
};

struct Window {
  std::vector<AxisTaps> axes;  ///< One or two.
  WindowKind kind = WindowKind::sum;
  float empty = 0;  ///< The result where there is no tap.
};

inline Shape other_axes(const Window& window, Shape shape) {
  for (const AxisTaps& taps : window.axes) shape[taps.axis] = 1;
  return shape;
}

/// A window of one axis gets a single tap that changes nothing.
inline AxisTaps vertical_taps(const Window& window) {
  if (window.axes.size() == 2) return window.axes[0];
  return {0, {0, 1}, {0}, {window.kind == WindowKind::sum ? 1.0F : 0.0F}};
}

class WindowOperation final : public Operation {
 public:
  WindowOperation(const OpKernels& kernels, const Window& window, const Strided& input,
                  const Strided& output)
      : kernel_(kernels.window[static_cast<int>(window.kind)]),
        inputs_(window.kind == WindowKind::chosen ? 2 : 1),
        empty_(window.empty),
        order_(order_for_input(size_of(input.shape))),
        taps_{vertical_taps(window), window.axes.back()},
        output_steps_{window.axes.size() == 2 ? output.strides[taps_[0].axis] : 0,
                      output.strides[taps_[1].axis]},
        others_(other_axes(window, output.shape), {output.strides, input.strides}) {
    for (AxisTaps& taps : taps_) {
      for (int64_t& offset : taps.inputs) offset *= input.strides[taps.axis];
    }
    const bool contiguous = others_.columns().steps == std::array<int64_t, 2>{1, 1};
    // A global pooling has only its channels to share.
    others_.cut(1, !contiguous ? 1 : taps_[0].outputs() >= 4 ? 1024 : 128);
  }

  void run(Context& context, const Operands& operands) const override {
    const AxisTaps& down = taps_[0];
    const AxisTaps& across = taps_[1];
    const int64_t values = others_.size() * std::ssize(down.inputs) * std::ssize(across.inputs);
    run_tiles(
        context, others_.blocks() * down.outputs(), values / 2,
        [&](int64_t tile) {
          const Block<2> block = others_.block(tile / down.outputs());
          const int64_t row = tile % down.outputs();
          const int64_t first = down.starts[to_size(row)];
          kernel_({operands.at(0) + block.offsets[1],
                   operands.at(inputs_ - 1) + block.offsets[1],
                   operands.at(inputs_) + block.offsets[0] + row * output_steps_[0],
                   block.columns,
                   {down.inputs.data() + first, down.weights.data() + first,
                    down.starts[to_size(row + 1)] - first},
                   {across.inputs.data(), across.weights.data(), 0},
                   across.starts.data(),
                   across.outputs(),
                   output_steps_[1],
                   empty_});
        },
        order_);
  }

 private:
  void (*kernel_)(const WindowRow&);
  std::size_t inputs_;
  float empty_;
  TileOrder order_;
  std::array<AxisTaps, 2> taps_;  ///< With offsets in place of inputs.
  std::array<int64_t, 2> output_steps_;
  Walk<2> others_;
};

}  // namespace sennit::detail
