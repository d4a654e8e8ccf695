#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <sennit/conv/kernels.hpp>
#include <sennit/conv/options.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/planner.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/context.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/core/view.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

/// A 2-D convolution (cross-correlation, as in PyTorch and ONNX), planned for one shape:
///
///     output[n, y, x, f] = activation(bias[f] + residual[n, y, x, f] + sum over i, j, c of
///         weights[i, j, c, f] * input[n, y * stride.height + i * dilation.height - padding.top,
///                                        x * stride.width + j * dilation.width - padding.left,
///                                        group of f * channels / groups + c])
///
/// The constructor checks its arguments, picks the algorithm and keeps a packed copy of the
/// weights. `run` is const, and threads that each have a context may call it at once. It gives the
/// same bits on every team.
///
/// `Conv2d<bf16>` takes and gives floats too. It rounds both factors of each product to bf16 if the
/// CPU has instructions for that, they are the faster for the shape, and all weights are finite;
/// `precision` tells.
template <class P = float>
class Conv2d {
  static_assert(
      std::same_as<P, float> || std::same_as<P, bf16>,
      "On the CPU, Conv2d multiplies in float or in bf16; <sennit/quantised.hpp> adds u8.");

 public:
  /// `weights` is [kh, kw, channels / groups, filters]; `bias` is [filters] or empty.
  template <class Build = detail::ThisBuild>
  Conv2d(const Conv2dShape& shape, std::span<const float> weights, std::span<const float> bias = {},
         const Conv2dOptions& options = {})
      : shape_(shape),
        geometry_(detail::check_shape(shape)),
        activation_(detail::rule_of(options.activation)) {
    detail::check_parameters(geometry_, weights, bias);
    const Isa isa = detail::choose_isa(options.isa);
    plan_ = plan_conv(conv_kernels(Build{}, isa), nullptr, geometry_, options);
    if constexpr (std::same_as<P, bf16>) {
      float_plan_ = plan_;
      bf16_plan_ = plan_conv(conv_kernels(Build{}, isa),
                             detail::rounded_conv_kernels<detail::format_of<P>>(Build{}, isa),
                             geometry_, options);
    }
    set_weights(weights, bias);
  }

  /// Makes the layer from weights that carry their shape. Weights in PyTorch's order (OIHW) are
  /// refused.
  template <class Build = detail::ThisBuild, std::same_as<Array<float>> Weights>
  Conv2d(const Conv2dShape& shape, const Weights& weights, std::span<const float> bias = {},
         const Conv2dOptions& options = {})
      : Conv2d(shape, detail::require_hwio(detail::check_shape(shape), weights), bias, options) {}

  /// Replaces the weights and the bias in place. No run of this layer may be under way. It
  /// allocates only if `precision` changes, as a weight that is not finite comes or goes.
  void set_weights(std::span<const float> weights, std::span<const float> bias) {
    detail::check_parameters(geometry_, weights, bias);
    const detail::ConvPlan* before = &plan();
    auto next = plan_;
    if constexpr (std::same_as<P, bf16>)
      next = detail::suit_bf16(weights) ? bf16_plan_ : float_plan_;
    if (next.get() != before || packed_.weights.empty()) packed_ = next->allocate();
    plan_ = std::move(next);
    plan_->pack(weights.data(), bias, packed_);
  }

  template <std::same_as<Array<float>> Weights>
  void set_weights(const Weights& weights, std::span<const float> bias) {
    set_weights(detail::require_hwio(geometry_, weights), bias);
  }

  /// Runs the layer on NHWC buffers. The output must not overlap the input. `residual` is empty or
  /// like the output, and may be the output itself.
  void run(Context& context, std::span<const float> input, std::span<float> output,
           std::span<const float> residual = {}) const {
    const auto input_view = detail::view_buffer({"Conv2d", "input"}, input, geometry_.input_shape(),
                                                detail::conv_input_axes);
    const auto output_view = detail::view_buffer(
        {"Conv2d", "output"}, output, geometry_.output_shape(), detail::conv_output_axes);
    std::optional<View<const float, 4>> addend;
    if (!residual.empty()) {
      addend = detail::view_buffer({"Conv2d", "residual"}, residual, geometry_.output_shape(),
                                   detail::conv_output_axes);
    }
    run(context, input_view, output_view, addend);
  }

  /// Runs the layer on views, such as crops and channel slices of larger tensors. Channels must be
  /// contiguous. Input and output may be disjoint slices of one tensor.
  void run(Context& context, const View<const float, 4>& input, const View<float, 4>& output,
           const std::optional<View<const float, 4>>& residual = {}) const {
    detail::require_operand({"Conv2d", "input"}, input, geometry_.input_shape(),
                            detail::conv_input_axes);
    detail::require_output("Conv2d", input, output, residual, geometry_.output_shape(),
                           detail::conv_output_axes);
    plan().run(detail::runner_of(context), packed_, {input, output, residual, activation_});
  }

  /// Runs the layer from a whole input buffer into a view.
  void run(Context& context, std::span<const float> input, const View<float, 4>& output,
           const std::optional<View<const float, 4>>& residual = {}) const {
    run(context,
        detail::view_buffer({"Conv2d", "input"}, input, geometry_.input_shape(),
                            detail::conv_input_axes),
        output, residual);
  }

  [[nodiscard]] const Conv2dShape& shape() const { return shape_; }

  /// Returns the algorithm that the layer runs, which is never `automatic`.
  [[nodiscard]] ConvAlgorithm algorithm() const { return plan().algorithm(); }

  /// Returns the instruction set whose kernels the layer runs.
  [[nodiscard]] Isa isa() const { return plan().kernels().isa; }

  /// Returns the precision in which the layer multiplies.
  [[nodiscard]] Precision precision() const {
    return plan().kernels().per_word == 1 ? Precision::float32 : Precision::bfloat16;
  }

  /// Returns the bytes of scratch memory that a run takes from a context of `workers` workers. They
  /// do not depend on the batch.
  [[nodiscard]] std::int64_t workspace_bytes(int workers = 1) const {
    return workspace().bytes_for(workers);
  }

 private:
  friend Context;  // `Context::reserve` reads the layer's `workspace`.

  [[nodiscard]] const detail::ConvPlan& plan() const {
    if (!plan_) detail::fail({"Conv2d: the layer has been moved from."});
    return *plan_;
  }

  [[nodiscard]] detail::Workspace workspace() const { return plan().workspace(); }

  Conv2dShape shape_;
  detail::ConvGeometry geometry_;
  detail::ActivationRule activation_;
  std::shared_ptr<const detail::ConvPlan> plan_;
  // In `Conv2d<bf16>`, `plan_` is whichever of these two suits the weights.
  std::shared_ptr<const detail::ConvPlan> bf16_plan_;
  std::shared_ptr<const detail::ConvPlan> float_plan_;
  detail::PackedWeights packed_;
};

}  // namespace sennit
