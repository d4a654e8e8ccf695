#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include <sennit/conv/conv2d.hpp>
#include <sennit/gemm/dense.hpp>
#include <sennit/narrow/fixed_layer.hpp>

namespace sennit {

/// A convolution of 8-bit codes, as ONNX's `QLinearConv`. Padding stands for zero, and so holds the
/// input's zero point.
///
/// The sums are exact. A result is `sum * (input scale * filter's scale)` as a float, or the
/// nearest code, with a tie going to the even one. Codes have the same bits on every instruction
/// set, algorithm and team. `run` is const, and threads that each have a context may call it at
/// once.
template <>
class Conv2d<u8> {
 public:
  /// The weights' codes are [kh, kw, channels / groups, filters].
  template <class Build = detail::ThisBuild>
  Conv2d(const Conv2dShape& shape, const QuantisedWeights& weights,
         const QuantisedOptions& options = {})
      : shape_(shape),
        geometry_(detail::check_shape(shape)),
        layer_(Build{}, "Conv2d", shape, weights, steps_of(weights), options) {
    std::unique_ptr<detail::NarrowPlan> plan = layer_.method().make_plan();
    plan->resize(geometry_);
    plan_ = std::move(plan);
  }

  /// Runs the layer on NHWC buffers, which must not overlap.
  void run(Context& context, std::span<const u8> input, std::span<u8> output) const {
    run_into(context, input, output);
  }
  void run(Context& context, std::span<const u8> input, std::span<float> output) const {
    run_into(context, input, output);
  }

  [[nodiscard]] const Conv2dShape& shape() const { return shape_; }
  /// Returns the algorithm that the layer runs, which is never `automatic`.
  [[nodiscard]] ConvAlgorithm algorithm() const { return layer_.method().algorithm; }
  [[nodiscard]] Isa isa() const { return layer_.method().kernels->isa; }

  /// Returns the bytes of scratch memory that a run takes from a context of `workers` workers.
  [[nodiscard]] std::int64_t workspace_bytes(int workers = 1) const {
    return workspace().bytes_for(workers);
  }

 private:
  friend Context;  // `Context::reserve` reads the layer's `workspace`.

  [[nodiscard]] detail::NarrowWeights steps_of(const QuantisedWeights& weights) const {
    const std::array hwio = geometry_.weights_shape();
    detail::require_size({"Conv2d", "weights"}, weights.codes.size(), hwio,
                         "[kh, kw, channels / groups, filters]");
    return {nullptr, true, hwio[1] * hwio[2] * hwio[3], hwio[2] * hwio[3], hwio[3], 1};
  }

  template <class T>
  void run_into(Context& context, std::span<const u8> input, std::span<T> output) const {
    detail::require_apart({"Conv2d", "input"},
                          detail::view_buffer({"Conv2d", "input"}, input, geometry_.input_shape(),
                                              detail::conv_input_axes),
                          detail::view_buffer({"Conv2d", "output"}, output,
                                              geometry_.output_shape(), detail::conv_output_axes));
    const detail::NarrowOperands operands = layer_.operands(geometry_, input.data(), output.data());
    plan_->run(detail::runner_of(context), layer_.packed(), operands);
  }

  [[nodiscard]] detail::Workspace workspace() const {
    return plan_ ? plan_->workspace() : detail::Workspace{};
  }

  Conv2dShape shape_;
  detail::ConvGeometry geometry_;
  detail::FixedIntegerLayer layer_;
  std::shared_ptr<const detail::NarrowPlan> plan_;
};

/// A fully connected layer on 8-bit codes, with the results of `Conv2d<u8>`. It takes any number of
/// rows in each run, and its scratch memory grows with them.
template <>
class Dense<u8> {
 public:
  /// The weights' codes are [outputs, inputs].
  template <class Build = detail::ThisBuild>
  Dense(const DenseShape& shape, const QuantisedWeights& weights,
        const QuantisedOptions& options = {})
      : shape_(checked(shape, weights)),
        layer_(Build{}, "Dense", {.channels = shape.inputs, .filters = shape.outputs}, weights,
               {nullptr, true, 0, 0, 1, shape.inputs}, options) {}

  /// `input` is [rows, inputs], and gives the number of rows. `output` is [rows, outputs] and must
  /// not overlap it.
  void run(Context& context, std::span<const u8> input, std::span<u8> output) const {
    run_into(context, input, output);
  }
  void run(Context& context, std::span<const u8> input, std::span<float> output) const {
    run_into(context, input, output);
  }

  [[nodiscard]] const DenseShape& shape() const { return shape_; }
  [[nodiscard]] Isa isa() const { return layer_.method().kernels->isa; }
  /// Returns the bytes that the packed weights take.
  [[nodiscard]] std::int64_t weight_bytes() const { return layer_.bytes(); }

 private:
  static DenseShape checked(const DenseShape& shape, const QuantisedWeights& weights) {
    detail::require_in_range({"Dense", "inputs"}, shape.inputs, 1);
    detail::require_in_range({"Dense", "outputs"}, shape.outputs, 1);
    detail::require_size({"Dense", "weights"}, weights.codes.size(),
                         std::array{shape.outputs, shape.inputs}, "[outputs, inputs]");
    return shape;
  }

  template <class T>
  void run_into(Context& context, std::span<const u8> input, std::span<T> output) const {
    const std::int64_t rows = detail::rows_in(input.size(), shape_);
    detail::require_apart({"Dense", "input"}, View<const u8, 2>{input, {rows, shape_.inputs}},
                          detail::view_buffer({"Dense", "output"}, output,
                                              std::array{rows, shape_.outputs}, "[rows, outputs]"));
    const detail::ConvGeometry geometry =
        detail::product_geometry(1, rows, shape_.inputs, shape_.outputs);
    detail::NarrowMec plan{*layer_.method().kernels};
    plan.resize(geometry);
    plan.run(detail::runner_of(context), layer_.packed(),
             layer_.operands(geometry, input.data(), output.data()));
  }

  DenseShape shape_;
  detail::FixedIntegerLayer layer_;
};

}  // namespace sennit
