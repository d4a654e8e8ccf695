#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include <sennit/core/context.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/dense_weights.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

struct DenseShape {
  std::int64_t inputs = 1;
  std::int64_t outputs = 1;

  bool operator==(const DenseShape&) const = default;
};

struct DenseOptions {
  Activation activation{};
  std::optional<Isa> isa{};  ///< A cap: the plan uses no better instruction set than this.
};

namespace detail {

/// Returns the rows in an input of `size` values, and throws unless they are whole.
inline int64_t rows_in(std::size_t size, const DenseShape& shape) {
  if (size == 0 || size % to_size(shape.inputs) != 0) {
    fail({"Dense: the buffer for input holds ", size,
          " values, but needs one or more whole rows of inputs = ", shape.inputs, "."});
  }
  return static_cast<int64_t>(size) / shape.inputs;
}

}  // namespace detail

/// A fully connected layer: `output = activation(input * transpose(weights) + bias + residual)`.
///
/// The layer keeps a packed copy of the weights, rounded to `Precision`, and takes any number of
/// rows in each run. `run` is const, and threads that each have a context may call it at once. It
/// gives the same bits on every team.
template <class Precision = float>
  requires WeightPrecision<Precision> || std::same_as<Precision, std::uint8_t>
class Dense {
  static_assert(WeightPrecision<Precision>, "Dense<u8> is in <sennit/quantised.hpp>.");

 public:
  /// `weights` is [outputs, inputs], as in PyTorch; `bias` is [outputs] or empty.
  template <class Build = detail::ThisBuild>
  Dense(const DenseShape& shape, std::span<const float> weights, std::span<const float> bias = {},
        const DenseOptions& options = {})
      : shape_(checked(shape, weights, bias)),
        activation_(detail::rule_of(options.activation)),
        packed_(Build{}, detail::choose_isa(options.isa), shape.inputs, shape.outputs) {
    packed_.pack(weights, bias);
  }

  /// Replaces the weights and the bias in place, with no allocation. No run of this layer may be
  /// under way.
  void set_weights(std::span<const float> weights, std::span<const float> bias) {
    checked(shape_, weights, bias);
    require_weights();
    packed_.pack(weights, bias);
  }

  /// `input` is [rows, inputs], and gives the number of rows. `output` is [rows, outputs] and must
  /// not overlap it. `residual` is empty or like the output, and may be the output itself.
  void run(Context& context, std::span<const float> input, std::span<float> output,
           std::span<const float> residual = {}) const {
    const std::int64_t rows = detail::rows_in(input.size(), shape_);
    const std::array extents{rows, shape_.outputs};
    std::optional<View<const float, 2>> addend;
    if (!residual.empty()) {
      addend = detail::view_buffer({"Dense", "residual"}, residual, extents, output_axes);
    }
    run(context, View<const float, 2>{input, {rows, shape_.inputs}},
        detail::view_buffer({"Dense", "output"}, output, extents, output_axes), addend);
  }

  /// Runs the layer on views, whose rows may lie any distance apart.
  void run(Context& context, const View<const float, 2>& input, const View<float, 2>& output,
           const std::optional<View<const float, 2>>& residual = {}) const {
    require_weights();
    const std::int64_t rows = input.shape()[0];
    detail::require_in_range({"Dense", "the number of rows"}, rows, 1);
    detail::require_operand({"Dense", "input"}, input, std::array{rows, shape_.inputs},
                            "[rows, inputs]");
    detail::require_output("Dense", input, output, residual, std::array{rows, shape_.outputs},
                           output_axes);
    packed_.run(detail::runner_of(context), {input, output, residual, activation_});
  }

  [[nodiscard]] const DenseShape& shape() const { return shape_; }

  /// Returns the instruction set whose kernels the layer runs.
  [[nodiscard]] Isa isa() const { return packed_.isa(); }

  /// Returns the bytes that the packed weights and bias take.
  [[nodiscard]] std::int64_t weight_bytes() const { return packed_.bytes(); }

  /// Returns the bytes of scratch memory that a run takes from a context of `workers` workers.
  [[nodiscard]] std::int64_t workspace_bytes(int workers = 1) const {
    return workspace().bytes_for(workers);
  }

 private:
  friend Context;  // `Context::reserve` reads the layer's `workspace`.
  static constexpr const char* output_axes = "[rows, outputs]";

  static DenseShape checked(const DenseShape& shape, std::span<const float> weights,
                            std::span<const float> bias) {
    detail::require_in_range({"Dense", "inputs"}, shape.inputs, 1);
    detail::require_in_range({"Dense", "outputs"}, shape.outputs, 1);
    detail::require_size({"Dense", "weights"}, weights.size(),
                         std::array{shape.outputs, shape.inputs}, "[outputs, inputs]");
    if (!bias.empty()) {
      detail::require_size({"Dense", "bias"}, bias.size(), std::array{shape.outputs}, "[outputs]");
    }
    detail::require_storable({"Dense", "weights"}, detail::format_of<Precision>, weights);
    return shape;
  }

  void require_weights() const {
    if (packed_.bytes() == 0) detail::fail({"Dense: the layer has been moved from."});
  }

  [[nodiscard]] detail::Workspace workspace() const { return packed_.workspace(); }

  DenseShape shape_;
  detail::ActivationRule activation_;
  detail::DenseWeights<detail::format_of<Precision>> packed_;
};

}  // namespace sennit
