#pragma once

// The epilogue, which turns a convolution's sums into its output.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <sennit/cuda/conv/tensors.cuh>
#include <sennit/cuda/core/algorithms.cuh>
#include <sennit/cuda/gemm/formulas.cuh>
#include <sennit/gemm/activation.hpp>

namespace sennit::detail::gpu {

/// `output = activation(sum + bias + residual)`. A kernel adds the bias itself, and loads all the
/// residuals that it can before it stores: the residual may alias the output, so the compiler
/// cannot move a load ahead of a store.
struct Epilogue {
  AnyImages<std::byte> output;
  AnyImages<const std::byte> residual;
  const float* bias;
  ActivationRule::Kind kind;
  // Every activation but SiLU and hard swish is a slope below zero followed by a clamp, so they
  // share these fields and their code.
  float slope = 1;
  float low = -INFINITY;
  float high = INFINITY;

  Epilogue(const AnyImages<std::byte>& to, const AnyImages<const std::byte>& addend,
           const float* biases, const ActivationRule& rule)
      : output(to), residual(addend), bias(biases), kind(rule.kind) {
    if (rule.kind == ActivationRule::Kind::leaky_relu) slope = rule.slope;
    if (rule.kind != ActivationRule::Kind::clamp) return;
    low = rule.low;
    high = rule.high;
  }

  [[nodiscard]] Epilogue from_image(int64_t image) const {
    Epilogue rest = *this;
    rest.output = output.from_image(image);
    rest.residual = residual.from_image(image);
    return rest;
  }
  [[nodiscard]] bool is_aligned(int64_t values) const {
    return output.is_aligned(values) && residual.is_aligned(values);
  }

  /// Adds the residual, if there is one, to `sums`. Like `finish`, it accesses `Count` filters at
  /// once, so they must be aligned.
  template <int Count>
  SENNIT_DEVICE void add_residual(const Pixel& pixel, int filter, Floats<Count>& sums) const {
    if (residual.bytes.data == nullptr) return;
    const std::byte* from = residual.bytes.at(pixel);
    const Floats<Count> addends = with_precision(residual.format, [&](auto precision) {
      return load_values<typename decltype(precision)::type, Count>(from, filter);
    });
    SENNIT_DEVICE_UNROLL
    for (int i = 0; i < Count; ++i) sums.values[i] += addends.values[i];
  }

  template <int Count>
  SENNIT_DEVICE void finish(const Pixel& pixel, int filter, Floats<Count> sums) const {
    if (kind != ActivationRule::Kind::none) activate(sums);
    std::byte* to = output.bytes.at(pixel);
    with_precision(output.format, [&](auto precision) {
      store_values<typename decltype(precision)::type>(to, filter, sums);
    });
  }

  /// Adds the residual to one sum that already includes its bias, activates it and stores it.
  SENNIT_DEVICE void finish_one(const Pixel& pixel, int filter, float sum) const {
    Floats<1> one{{sum}};
    add_residual(pixel, filter, one);
    finish(pixel, filter, one);
  }

 private:
  template <Function F>
  static SENNIT_DEVICE float activated(float x, float alpha = 0, float beta = 0) {
    return flushed_result_of<F>(x, x, alpha, beta);
  }

  template <int Count>
  SENNIT_DEVICE void activate(Floats<Count>& sums) const {
    static_assert(ActivationRule::functions == 6, "An epilogue's function needs a branch.");
    if (kind == ActivationRule::Kind::silu) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) x = activated<Function::silu>(x);
    } else if (kind == ActivationRule::Kind::hard_swish) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values)
        x = activated<Function::hard_swish>(x, ActivationRule::swish_slope,
                                            ActivationRule::swish_offset);
    } else if (kind == ActivationRule::Kind::gelu) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) x = activated<Function::gelu>(x);
    } else if (kind == ActivationRule::Kind::gelu_tanh) {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values) x = activated<Function::gelu_tanh>(x);
    } else {
      SENNIT_DEVICE_UNROLL
      for (float& x : sums.values)
        x = activated<Function::clamp>(activated<Function::leaky_relu>(x, slope), low, high);
    }
  }
};

/// Sums in the workspace that lack their bias. Each may be in several parts.
struct PartialSums {
  Images<float> first;
  int count = 1;
  int64_t step = 0;  ///< The floats from one part to the next.
};

struct FinishSum {
  PartialSums sums;
  PixelOrder outputs;
  Epilogue epilogue;

  SENNIT_DEVICE void operator()(int row, int filter) const {
    const Pixel pixel = outputs[row];
    const float* first = sums.first.at(pixel) + filter;
    float sum = *first;
    for (int part = 1; part < sums.count; ++part) sum += first[part * sums.step];
    epilogue.finish_one(pixel, filter, sum + epilogue.bias[filter]);
  }
};

/// Adds the parts in their order, so that each run gives the same bits, and applies the epilogue.
inline void finish_sums(cudaStream_t stream, const ConvSizes& sizes, int images,
                        const Epilogue& epilogue, const PartialSums& sums) {
  for_each(stream, images * sizes.y.outputs * sizes.x.outputs, sizes.filters(),
           FinishSum{sums, {sizes.y.outputs, sizes.x.outputs}, epilogue});
}

}  // namespace sennit::detail::gpu
