#pragma once

#include <cmath>

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail::gpu {

/// A warp takes each output, in `double` as on the CPU.
class ReduceOperation final : public DeviceOperation {
 public:
  ReduceOperation(Reduction kind, const Strided& input, const Strided& output)
      : kind_(kind),
        kept_({output.shape, {input.strides, output.strides}}),
        reduced_({reduced_shape(input, output), {input.strides}}) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for_each_warp(context.stream(), kept_.size(),
                  Task{kind_, kept_, reduced_, operands.at(0), operands.at(1)});
  }

  struct Task {
    Reduction kind;
    Indexer<2> kept;
    Indexer<1> reduced;
    const float* input;
    float* output;

    [[nodiscard]] SENNIT_DEVICE double combine(double a, double b) const {
      if (kind == Reduction::sum) return a + b;
      if (kind == Reduction::product) return a * b;
      return (kind == Reduction::minimum ? a < b : a > b) || isnan(a) ? a : b;
    }

    SENNIT_DEVICE void operator()(int64_t index, int lane) const {
      const auto at = kept[static_cast<int>(index)];
      double result = kind == Reduction::sum       ? 0
                      : kind == Reduction::product ? 1
                      : kind == Reduction::minimum ? HUGE_VAL
                                                   : -HUGE_VAL;
      for (int i = lane; i < reduced.size(); i += warp_lanes)
        result = combine(result, static_cast<double>(input[at.of[0] + reduced[i].of[0]]));
      for (int distance = 1; distance < warp_lanes; distance *= 2)
        result = combine(result, shuffle(result, lane ^ distance));
      if (lane == 0) output[at.of[1]] = static_cast<float>(result);
    }
  };

 private:
  Reduction kind_;
  Indexer<2> kept_;
  Indexer<1> reduced_;
};

}  // namespace sennit::detail::gpu
