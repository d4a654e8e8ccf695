#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/cuda/conv/planner.cuh>
#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/core/tuning.cuh>
#include <sennit/gemm/rounding.hpp>

namespace sennit::cuda {

/// `sennit::Conv2d` on a GPU: the same formula, shapes and layouts.
///
/// `Precision` is that of the products' operands; the bias and sums stay `float`. A run's tensors
/// are all `float`, or all `__half` for `f16`, or all `__nv_bfloat16` for `bf16`. The layer belongs
/// to the device that was current when it was made. `run` is const, and only enqueues.
template <class Precision = float>
class Conv2d {
  static_assert(std::same_as<Precision, detail::gpu::OperandOf<Precision>>,
                "cuda::Conv2d computes in float, f16 or bf16.");
  static constexpr bool is_16_bit = sizeof(Precision) == 2;
  using Native = detail::gpu::NativeOf<Precision>;

 public:
  /// `weights` is [kh, kw, channels / groups, filters]; `bias` is [filters] or empty. Each may be
  /// on the host or on the device. The constructor waits for earlier work.
  Conv2d(const Conv2dShape& shape, Span<const float> weights, Span<const float> bias = {},
         const Conv2dOptions& options = {})
      : shape_(shape),
        geometry_(detail::check_shape(shape)),
        activation_(detail::rule_of(options.activation)),
        choice_(detail::gpu::plan_conv<Precision>(device_, geometry_, options)) {
    if (std::same_as<Precision, bf16>) device_.require_capability("bf16", 80);
    detail::check_parameters(geometry_, addresses(weights), addresses(bias));
    packed_ = {plan().weight_bytes(), "the weights"};
    bias_ = {shape.filters * 4, "the bias"};
    set_weights(weights, bias);
  }

  /// Makes a layer from host weights that carry their shape. Weights in PyTorch's order are
  /// refused.
  template <std::same_as<Array<float>> Weights>
  Conv2d(const Conv2dShape& shape, const Weights& weights, Span<const float> bias = {},
         const Conv2dOptions& options = {})
      : Conv2d(shape, detail::require_hwio(detail::check_shape(shape), weights), bias, options) {}

  template <std::same_as<Array<float>> Weights>
  void set_weights(const Weights& weights, Span<const float> bias) {
    set_weights(detail::require_hwio(geometry_, weights), bias);
  }

  /// Replaces the weights and the bias, from the host or the device. It waits for earlier work.
  void set_weights(Span<const float> weights, Span<const float> bias) {
    device_.require_current({"Conv2d", "the layer"});
    detail::check_parameters(geometry_, addresses(weights), addresses(bias));
    device_.wait_for_runs();
    const detail::gpu::Mirror both_weights{device_, {"Conv2d", "weights"}, addresses(weights)};
    const detail::gpu::Mirror both_biases{device_, {"Conv2d", "bias"}, addresses(bias)};
    detail::require_storable({"Conv2d", "weights"}, detail::format_of<Precision>,
                             both_weights.on_host());
    detail::gpu::run_and_wait([&, this](cudaStream_t stream) {
      pack(stream, both_weights.on_device(), both_biases.on_device());
    });
  }

  /// Replaces the weights and the bias from device memory, in the stream's order, with no wait and
  /// no allocation. A weight that `Precision` cannot hold is not refused, but makes its outputs
  /// NaN.
  void set_weights(Context& context, Span<const float> weights, Span<const float> bias) {
    const auto claim = detail::resources_of(context).enter("Conv2d", device_);
    detail::check_parameters(geometry_, addresses(weights), addresses(bias));
    device_.require_holds({"Conv2d", "weights"}, addresses(weights));
    device_.require_holds({"Conv2d", "bias"}, addresses(bias));
    pack(context.stream(), addresses(weights), addresses(bias));
  }

  /// Enqueues the convolution. The tensors are NHWC, in device memory. The output must not overlap
  /// the input. `residual` is empty or like the output, and may be the output itself.
  void run(Context& context, Span<const float> input, Span<float> output,
           Span<const float> residual = {}) const {
    run_views(context, input_view(input), output_view("output", output), residual_view(residual));
  }

  /// Enqueues the convolution from a whole buffer into a view.
  void run(Context& context, Span<const float> input, const View<float, 4>& output,
           const std::optional<View<const float, 4>>& residual = {}) const {
    run_views(context, input_view(input), output, residual);
  }

  /// Enqueues the convolution on views, such as crops and channel slices of larger tensors.
  void run(Context& context, const View<const float, 4>& input, const View<float, 4>& output,
           const std::optional<View<const float, 4>>& residual = {}) const {
    run_views(context, input, output, residual);
  }

  /// This overload and the next two enqueue the convolution on 16-bit tensors. An output that `f16`
  /// cannot hold becomes NaN.
  ///
  /// `fused` reads the input where it lies, with no workspace for it, if a group's channels are a
  /// multiple of 8 and each pixel starts on 16 bytes, or an odd multiple of 4 and on 8 bytes.
  void run(Context& context, Span<const Native> input, Span<Native> output,
           Span<const Native> residual = {}) const
    requires is_16_bit
  {
    run_views(context, input_view(input), output_view("output", output), residual_view(residual));
  }

  void run(Context& context, Span<const Native> input, const View<Native, 4>& output,
           const std::optional<View<const Native, 4>>& residual = {}) const
    requires is_16_bit
  {
    run_views(context, input_view(input), output, residual);
  }

  void run(Context& context, const View<const Native, 4>& input, const View<Native, 4>& output,
           const std::optional<View<const Native, 4>>& residual = {}) const
    requires is_16_bit
  {
    run_views(context, input, output, residual);
  }

  [[nodiscard]] const Conv2dShape& shape() const { return shape_; }

  /// The algorithm that the layer runs; never `automatic`.
  [[nodiscard]] ConvAlgorithm algorithm() const { return variant().algorithm; }

  /// The variants of the layer's algorithm that this device can run within `max_workspace_bytes`,
  /// sorted by estimated time, fastest first. A new layer uses the first.
  [[nodiscard]] std::vector<ConvVariant> variants() const {
    std::vector<ConvVariant> all;
    all.reserve(choice().candidates.size());
    for (const auto& candidate : choice().candidates) all.push_back(candidate.variant);
    return all;
  }

  /// The variant in use.
  [[nodiscard]] ConvVariant variant() const { return choice_.chosen.variant; }

  /// Uses one of `variants()` from the next run on. It may need more workspace, so call `reserve`
  /// again before a capture. No other thread may be using the layer.
  void set_variant(const ConvVariant& variant) { choice_.chosen = candidate(variant); }

  /// Times each of `variants()` on tensors of its own, in `Precision`, and then sets the fastest.
  /// It allocates, and waits for the context's stream. Returns the times in the variants' order.
  std::vector<TimedVariant<ConvVariant>> tune(Context& context) {
    namespace gpu = detail::gpu;
    gpu::Resources& resources = detail::resources_of(context);
    const auto claim = resources.enter("Conv2d", device_);
    gpu::require_tunable("Conv2d", resources);
    const std::int64_t inputs = shape_.input_size();
    const std::int64_t outputs = shape_.output_size();
    const gpu::Memory input{inputs * std::int64_t{sizeof(Native)}, "tuning"};
    const gpu::Memory output{outputs * std::int64_t{sizeof(Native)}, "tuning"};
    gpu::clear(context.stream(), input.data<Native>(), inputs);
    const gpu::ConvCall call =
        call_of<Native>(input_view(Span<const Native>{input.data<Native>(), inputs}),
                        output_view("output", Span{output.data<Native>(), outputs}), std::nullopt);
    auto times = gpu::time_variants(
        "Conv2d", resources, variants(),
        [&, this](const ConvVariant& each) { enqueue(resources, candidate(each), call); });
    set_variant(gpu::fastest(times));
    return times;
  }

  /// The scratch memory that `reserve` takes from a context, which serves any tensors. A run that
  /// reads its input in place takes less.
  [[nodiscard]] std::int64_t workspace_bytes() const { return choice().workspace_bytes(); }

 private:
  friend Context;  // `Context::reserve` calls the layer's private `reserve`.

  template <class T>
  static std::span<T> addresses(Span<T> values) {
    return detail::gpu::addresses(values);
  }

  template <class T>
  [[nodiscard]] View<T, 4> input_view(Span<T> buffer) const {
    return detail::view_buffer({"Conv2d", "input"}, addresses(buffer), geometry_.input_shape(),
                               detail::conv_input_axes);
  }

  template <class T>
  [[nodiscard]] View<T, 4> output_view(const char* name, Span<T> buffer) const {
    return detail::view_buffer({"Conv2d", name}, addresses(buffer), geometry_.output_shape(),
                               detail::conv_output_axes);
  }

  template <class T>
  [[nodiscard]] std::optional<View<T, 4>> residual_view(Span<T> buffer) const {
    return buffer.empty() ? std::nullopt : std::optional{output_view("residual", buffer)};
  }

  template <class T>
  void run_views(Context& context, const View<const T, 4>& input, const View<T, 4>& output,
                 const std::optional<View<const T, 4>>& residual) const {
    detail::gpu::Resources& resources = detail::resources_of(context);
    const auto claim = resources.enter("Conv2d", device_);
    detail::require_operand({"Conv2d", "input"}, input, geometry_.input_shape(),
                            detail::conv_input_axes);
    detail::require_output("Conv2d", input, output, residual, geometry_.output_shape(),
                           detail::conv_output_axes);
    device_.require_holds({"Conv2d", "input"}, input);
    device_.require_holds({"Conv2d", "output"}, output);
    if (residual) device_.require_holds({"Conv2d", "residual"}, *residual);
    enqueue(resources, choice_.chosen, call_of(input, output, residual));
  }

  template <class T>
  [[nodiscard]] detail::gpu::ConvCall call_of(
      const View<const T, 4>& input, const View<T, 4>& output,
      const std::optional<View<const T, 4>>& residual) const {
    using detail::gpu::Images;
    return {detail::gpu::to_int(shape_.batch),
            Images<const T>::of(input),
            {Images<T>::of(output), residual ? Images<const T>::of(*residual) : Images<const T>{},
             bias_.data<float>(), activation_}};
  }

  void enqueue(detail::gpu::Resources& resources, const detail::gpu::ConvCandidate& candidate,
               const detail::gpu::ConvCall& call) const {
    plan().reserve(resources);
    std::byte* workspace = resources.workspace(
        candidate.sums_bytes + (plan().reads_in_place(call) ? 0 : choice_.images_bytes()));
    detail::gpu::run_conv(resources, choice_, candidate, packed_.data(), workspace, call);
  }

  [[nodiscard]] detail::gpu::ConvCandidate candidate(const ConvVariant& variant) const {
    const std::vector<ConvVariant> all = variants();
    detail::gpu::require_variant("Conv2d", all, variant);
    return *(choice_.candidates.begin() +
             (std::find(all.begin(), all.end(), variant) - all.begin()));
  }

  [[nodiscard]] const detail::gpu::ConvChoice& choice() const {
    if (!choice_.plan) detail::fail({"Conv2d: the layer has been moved from."});
    return choice_;
  }

  [[nodiscard]] const detail::gpu::ConvPlan& plan() const { return *choice().plan; }

  void pack(cudaStream_t stream, std::span<const float> weights, std::span<const float> bias) {
    plan().pack(stream, weights.data(), packed_.data());
    if (bias.empty()) return detail::gpu::clear(stream, bias_.data<float>(), shape_.filters);
    detail::gpu::copy(stream, bias.data(), bias_.data<float>(), shape_.filters);
  }

  void reserve(detail::gpu::Resources& resources) const {
    const auto claim = resources.enter("Conv2d", device_);
    plan().reserve(resources);
    resources.workspace(workspace_bytes());
  }

  Conv2dShape shape_;
  detail::ConvGeometry geometry_;
  detail::ActivationRule activation_;
  detail::gpu::LayerDevice device_;
  detail::gpu::ConvChoice choice_;
  detail::gpu::Memory packed_;
  detail::gpu::Memory bias_;
};

}  // namespace sennit::cuda
