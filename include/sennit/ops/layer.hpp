#pragma once

// What convolutions and matrix products have in common: weights, and an epilogue.

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// `scale * x + bias`, with a value for each channel. An empty list changes nothing.
struct Affine {
  std::vector<float> scale{};
  std::vector<float> bias{};
};

/// `activation(scale * product + bias + residual)`, with the channels on axis 1. The inputs are the
/// data, the weights, and perhaps the residual.
struct Layer : Primitive, Affine {
  static constexpr std::string_view kind = "layer";
  Activation activation{};
  WeightFormat format;  ///< The format to which a kernel may round both operands.

  /// Returns a copy, made by `new`.
  [[nodiscard]] virtual Layer* clone() const = 0;

  [[nodiscard]] bool is_a(std::string_view other) const override {
    return other == kind || other == name();
  }
  [[nodiscard]] bool packs(std::size_t input) const override { return input == 1; }
  [[nodiscard]] bool may_overwrite(std::size_t input) const override { return input == 2; }

  /// Returns the start of a key for the packed weights of input `index`: all that they are made
  /// from.
  [[nodiscard]] Key weights_key(const KernelSite& site, std::size_t index = 1) const {
    return Key{}.add('w', name(), site.constants[index]->serial, site.inputs[index].shape, scale,
                     bias);
  }

 protected:
  Layer(std::string_view its_kind, WeightFormat rounding) : Primitive(its_kind), format(rounding) {}
};

/// Gives a step a copy of its layer, and returns that to be changed.
inline Layer& edit_layer(Step& step) {
  Layer* copy = step.as<Layer>()->clone();
  step.primitive = SharedPrimitive{copy};
  return *copy;
}

/// Views a strided tensor with its axes in the order `axes`, as a layer's kernels take it.
template <std::size_t Rank>
class LayerView {
 public:
  LayerView() = default;
  LayerView(const Strided& tensor, const std::array<std::size_t, Rank>& axes) {
    // An axis of one value gets the stride that it would have with no gap, which kernels look for.
    int64_t next = 1;
    for (std::size_t i = Rank; i-- > 0; next = strides_[i] * shape_[i]) {
      shape_[i] = tensor.shape[axes[i]];
      strides_[i] = shape_[i] > 1 ? tensor.strides[axes[i]] : next;
      reach_ += (shape_[i] - 1) * strides_[i];
    }
  }

  template <class T>
  [[nodiscard]] View<T, Rank> at(T* first) const {
    return {{first, to_size(reach_)}, shape_, strides_};
  }

 private:
  std::array<int64_t, Rank> shape_{};
  std::array<int64_t, Rank> strides_{};
  int64_t reach_ = 1;
};

/// The shapes and strides of a layer's input, output and residual, to which a run adds addresses.
template <std::size_t Rank>
class LayerViews {
 public:
  LayerViews() = default;
  /// The step's inputs are the data, `weights` tensors of weights, and perhaps the residual.
  LayerViews(const StepShapes& shapes, const std::array<std::size_t, Rank>& axes,
             std::size_t weights = 1)
      : input_(shapes.inputs[0], axes),
        output_(shapes.outputs[0], axes),
        inputs_(shapes.inputs.size()) {
    if (inputs_ > 1 + weights) residual_.emplace(shapes.inputs.back(), axes);
  }

  [[nodiscard]] LayerOperands<Rank> at(const Operands& operands,
                                       const ActivationRule& activation) const {
    return {input_.at(operands.at<const float>(0)), output_.at(operands.at(inputs_)),
            residual_ ? std::optional{residual_->at(operands.at<const float>(inputs_ - 1))}
                      : std::nullopt,
            activation};
  }

 private:
  LayerView<Rank> input_;
  LayerView<Rank> output_;
  std::optional<LayerView<Rank>> residual_;
  std::size_t inputs_ = 0;
};

}  // namespace sennit::detail
