#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/ops/scalar_reduce.hpp>

namespace sennit::detail::gpu {

/// Reduces one input, or the products of two, in `double` as on the CPU. A warp takes each output.
/// Where there are many terms, threads first reduce parts of them, side by side in memory.
class ReduceOperation final : public DeviceOperation {
 public:
  ReduceOperation(Reduction kind, std::span<const Strided> inputs, const Strided& output)
      : ReduceOperation(
            kind, inputs.size(),
            {output.shape, {inputs[0].strides, inputs.back().strides, output.strides}},
            {reduced_shape(inputs[0], output), {inputs[0].strides, inputs.back().strides}}) {}

  void reserve(cuda::Context& context) const override { partials(context); }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    Terms terms = terms_;
    terms.x = operands.at(0);
    terms.y = inputs_ == 2 ? operands.at(1) : nullptr;
    terms.partials = partials(context);
    for_each(context.stream(), wide(terms.parts, terms.kept.size()), Parts{terms, by_rows_});
    for_each_warp(context.stream(), terms.kept.size(), Totals{terms, operands.at(inputs_)});
  }

  struct Terms {
    Reduction kind;
    bool adds;  ///< True for a sum or a mean.
    Indexer<3> kept;
    Indexer<2> reduced;
    int parts;  ///< The partial results for each output; 0 if the warps read the terms themselves.
    const float* x = nullptr;
    const float* y = nullptr;
    double* partials = nullptr;  ///< [output][part]

    [[nodiscard]] SENNIT_DEVICE double combine(double a, double b) const {
      if (adds) return a + b;
      if (kind == Reduction::product) return a * b;
      return (kind == Reduction::minimum ? a < b : a > b) || isnan(a) ? a : b;
    }

    [[nodiscard]] SENNIT_DEVICE double start() const {
      return adds                         ? 0
             : kind == Reduction::product ? 1
             : kind == Reduction::minimum ? HUGE_VAL
                                          : -HUGE_VAL;
    }

    [[nodiscard]] SENNIT_DEVICE double reduce(int output, int first, int step) const {
      const auto at = kept[output];
      double result = start();
      for (int i = first; i < reduced.size(); i += step) {
        const auto term = reduced[i];
        result =
            combine(result, static_cast<double>(x[at.of[0] + term.of[0]] *
                                                (y != nullptr ? y[at.of[1] + term.of[1]] : 1)));
      }
      return result;
    }
  };

  struct Parts : Terms {
    bool by_rows;

    SENNIT_DEVICE void operator()(int64_t thread) const {
      const auto index = static_cast<int>(thread);
      const int output = by_rows ? index / parts : index % kept.size();
      const int part = by_rows ? index % parts : index / kept.size();
      partials[output * parts + part] = reduce(output, part, parts);
    }
  };

  struct Totals : Terms {
    float* output;

    SENNIT_DEVICE void operator()(int64_t index, int lane) const {
      double result = parts == 0 ? reduce(static_cast<int>(index), lane, warp_lanes) : start();
      for (int part = lane; part < parts; part += warp_lanes)
        result = combine(result, partials[index * parts + part]);
      for (int distance = 1; distance < warp_lanes; distance *= 2)
        result = combine(result, shuffle(result, lane ^ distance));
      if (kind == Reduction::mean) result /= reduced.size();
      if (lane == 0) output[kept[static_cast<int>(index)].of[2]] = static_cast<float>(result);
    }
  };

 private:
  ReduceOperation(Reduction kind, std::size_t inputs, const Walk<3>& kept, const Walk<2>& reduced)
      : inputs_(inputs),
        by_rows_(reduced.columns().steps[0] == 1),
        terms_{kind, adds_up(kind), Indexer<3>{kept}, Indexer<2>{reduced},
               reduced.size() < (by_rows_ ? 8192 : 256)
                   ? 0
                   : to_int(std::min(reduced.size() / 16, ceil_div(1 << 17, kept.size())))} {}

  double* partials(cuda::Context& context) const {
    return reinterpret_cast<double*>(
        resources_of(context).workspace(8 * wide(terms_.parts, terms_.kept.size())));
  }

  std::size_t inputs_;
  bool by_rows_;  ///< True if an output's terms are contiguous.
  Terms terms_;
};

}  // namespace sennit::detail::gpu
