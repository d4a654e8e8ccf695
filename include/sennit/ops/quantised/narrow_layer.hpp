#pragma once

// The step of a convolution or a matrix product of 8-bit or 16-bit tensors, and its kernel.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include <sennit/narrow/method.hpp>
#include <sennit/ops/convolution.hpp>
#include <sennit/ops/quantised/code_maps.hpp>

namespace sennit::detail {

/// A layer with quantised weights and an epilogue. Any input but the first two may be left out.
struct QuantisedLayer : Primitive {
  static constexpr std::string_view kind = "quantised layer";
  using Output = NarrowEpilogue::Output;
  enum Input : std::size_t {
    data,
    weights,
    weight_zeros,
    scale,
    bias,
    residual,
    data_zero,
    sum_bias,
    input_count
  };

  Output output;
  Activation activation{};
  bool transposed = false;  ///< True if a product's weights are [columns, depth].

  /// Returns a copy, made by `new`.
  [[nodiscard]] virtual QuantisedLayer* clone() const = 0;

  [[nodiscard]] bool is_a(std::string_view other) const override {
    return other == kind || other == name();
  }
  [[nodiscard]] bool packs(std::size_t input) const override {
    return input != data && input != residual;
  }
  [[nodiscard]] bool may_overwrite(std::size_t input) const override { return input == residual; }

 protected:
  QuantisedLayer(std::string_view its_kind, Output gives) : Primitive(its_kind), output(gives) {}
};

/// Sums of products of narrow values, and then a `NarrowEpilogue`. Data of four axes makes it a
/// `Convolution`, whose arguments are the pads, and otherwise it is a `MatrixProduct`. The weights'
/// zero points, the scale and both biases have a value for each filter.
struct NarrowLayer : QuantisedLayer {
  Conv2dShape
      conv{};  ///< The fields of a convolution but the batch, the image's size and the padding.
  CodeArithmetic
      addition{};  ///< `left` is the coding of the rounded sums, with a residual or without.
  std::optional<CodeTable> table{};

  [[nodiscard]] virtual NarrowMethod method(const CpuSettings& cpu,
                                            const NarrowProblem& problem) const = 0;

  void lay_out(LayoutSite& site) const override {
    const std::size_t rank = site.shape(data).size();
    const Dims order = rank == 4 ? Dims{0, 2, 3, 1} : row_major_order(rank);
    // The planes of an image's few channels are interleaved as they are staged.
    if (rank < 4 || conv.channels >= 4 || conv.groups > 1) site.read_rows(data, order);
    if (site.has(residual)) site.read_rows(residual, order);
    for (const Input input : {weight_zeros, scale, bias, sum_bias}) {
      if (site.has(input)) site.read_dense(input, {0});
    }
    site.write(order);
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;

 protected:
  NarrowLayer(std::string_view its_kind, Output gives) : QuantisedLayer(its_kind, gives) {}
};

/// Returns the stride of an axis, or 0 if it has one value and so may have any.
inline int64_t step_along(const Strided& tensor, std::size_t axis) {
  return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
}

/// Constant weights are packed once, and others in each run.
class NarrowOperation final : public Operation {
  using enum QuantisedLayer::Input;

 public:
  NarrowOperation(const KernelSite& site, const NarrowLayer& layer)
      : owner_(site.step.primitive), layer_(layer), ids_(site.step.inputs) {
    const Constant* zeros = site.constants[weight_zeros];
    if (site.constants[weights] == nullptr || (has(weight_zeros) && zeros == nullptr)) {
      method_ = choose_method(site, nullptr);
      return;
    }
    const Conv2dShape& conv = layer.conv;
    const Key key =
        Key{}.add('i', site.constants[weights]->serial, site.inputs[weights].shape,
                  layer.transposed, conv.groups, conv.stride.height, conv.stride.width,
                  conv.dilation.height, conv.dilation.width, zeros != nullptr ? zeros->serial : 0);
    // The first plan's method serves all later ones, which then need not read the weights.
    packed_ = site.store.remember<Packed>(key, [&, this] {
      const std::byte* codes = site.values(weights).bytes().data();
      method_ = choose_method(site, codes);
      State state;
      bind(site, &state);
      Context context;
      pack(context, state, codes,
           zeros != nullptr ? site.values(weight_zeros).values<std::int32_t>().data() : nullptr);
      return Packed{method_, std::move(state.packed)};
    });
    method_ = packed_->method;
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    const ConvGeometry geometry = geometry_of(shapes);
    if (!state.plan) state.plan = method_.make_plan();
    state.plan->resize(geometry);
    const int64_t words = state.plan->packed_words();
    if (!packed_ && words > std::ssize(state.packed))
      state.packed = AlignedArray<Word>(words, words);
    state.weights = weights_of(shapes.inputs[weights], geometry);
    state.operands = {.input_steps = steps_of(shapes.inputs[data], geometry.group_channels)
                                         .times(method_.kernels->value_bytes),
                      .output_steps = steps_of(shapes.outputs[0], geometry.group_filters),
                      .groups_share_filters = shapes.inputs[data].shape.size() == 3,
                      .epilogue = {layer_.output, rule_of(layer_.activation), layer_.addition,
                                   layer_.table ? layer_.table->data() : nullptr,
                                   shapes.inputs[residual].type == DataType::float32}};
    if (has(residual))
      state.operands.residual_steps = steps_of(shapes.inputs[residual], geometry.group_filters);
  }

  [[nodiscard]] Workspace workspace(const OperationState* state) const override {
    return static_cast<const State&>(*state).plan->workspace();
  }

  [[nodiscard]] bool reads(std::size_t input) const override {
    return input != weights || !packed_;
  }
  [[nodiscard]] Precision precision() const override {
    return method_.kernels->value_bytes == 2 ? Precision::bfloat16 : Precision::int8;
  }

  void run(Context& context, const Operands& operands) const override {
    auto& state = static_cast<State&>(*operands.state);
    NarrowOperands& tensors = state.operands;
    tensors.input = operands.at<Code>(data);
    tensors.input_zero = has(data_zero) ? *operands.at<std::int32_t>(data_zero) : 0;
    tensors.output = operands.addresses[input_count];
    tensors.residual = given<std::byte>(operands, residual);
    tensors.filters = {given<std::int32_t>(operands, weight_zeros),
                       given<std::int32_t>(operands, sum_bias), given<float>(operands, scale),
                       given<float>(operands, bias)};
    if (!packed_) pack(context, state, operands.addresses[weights], tensors.filters.weight_zeros);
    state.plan->run(runner_of(context), (packed_ ? packed_->words : state.packed).data(), tensors);
  }

 private:
  struct Packed {
    NarrowMethod method;
    AlignedArray<Word> words;
  };

  struct State : OperationState {
    std::unique_ptr<NarrowPlan> plan;
    GroupedWeights weights{};
    NarrowOperands operands;
    AlignedArray<Word> packed;  ///< Empty if the weights are constant.
  };

  [[nodiscard]] bool has(std::size_t input) const { return ids_[input] != no_id; }

  template <class T>
  [[nodiscard]] const T* given(const Operands& operands, std::size_t input) const {
    return has(input) ? operands.at<T>(input) : nullptr;
  }

  /// `codes` is null unless the weights are constant.
  [[nodiscard]] NarrowMethod choose_method(const KernelSite& site, const std::byte* codes) const {
    const Dims& input = site.inputs[data].shape;
    NarrowWeights known = weights_of(site.inputs[weights], geometry_of(site)).first;
    known.data = reinterpret_cast<const Code*>(codes);
    return layer_.method(
        site.cpu,
        {input.size() == 4 ? conv_shape_for(layer_.conv, input, site.arguments) : Conv2dShape{},
         has(weight_zeros), codes != nullptr ? &known : nullptr});
  }

  static void pack(Context& context, State& state, const std::byte* codes,
                   const std::int32_t* zeros) {
    state.weights.first.data = reinterpret_cast<const Code*>(codes);
    state.weights.zeros = zeros;
    state.plan->pack(runner_of(context), state.weights, state.packed.data());
  }

  [[nodiscard]] ConvGeometry geometry_of(const StepShapes& shapes) const {
    const Dims& input = shapes.inputs[data].shape;
    if (input.size() < 4)
      return product_geometry(input.size() == 3 ? input[0] : 1, input[input.size() - 2],
                              input.back(), shapes.outputs[0].shape.back());
    return check_shape(conv_shape_for(layer_.conv, input, shapes.arguments));
  }

  static PixelSteps steps_of(const Strided& tensor, int64_t group_channels) {
    const std::size_t rank = tensor.shape.size();
    if (rank < 4)
      return {0, 0, step_along(tensor, rank - 2), rank == 3 ? step_along(tensor, 0) : 0};
    const int64_t channel = tensor.shape[1] > 1 ? tensor.strides[1] : 1;
    return {step_along(tensor, 0), step_along(tensor, 2), step_along(tensor, 3),
            group_channels * channel, channel};
  }

  [[nodiscard]] GroupedWeights weights_of(const Strided& tensor,
                                          const ConvGeometry& geometry) const {
    Dims steps = tensor.strides;
    for (std::size_t axis = 0; axis < steps.size(); ++axis) steps[axis] *= value_bytes(tensor.type);
    const bool is_signed = tensor.type == DataType::int8;
    if (steps.size() == 4)
      return {{nullptr, is_signed, steps[2], steps[3], steps[1], steps[0]},
              geometry.group_filters * steps[0],
              nullptr};
    const std::size_t last = steps.size() - 1;
    return {{nullptr, is_signed, 0, 0, steps[layer_.transposed ? last : last - 1],
             steps[layer_.transposed ? last - 1 : last]},
            last == 2 ? steps[0] : 0,
            nullptr};
  }

  SharedPrimitive owner_;
  const NarrowLayer& layer_;
  std::vector<Id> ids_;
  NarrowMethod method_{};
  std::shared_ptr<const Packed> packed_;
};

inline std::unique_ptr<Operation> NarrowLayer::make_kernel(const KernelSite& site) const {
  return make_operation<NarrowOperation>(site, *this);
}

}  // namespace sennit::detail
