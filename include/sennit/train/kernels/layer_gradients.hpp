#pragma once

// The backward steps of convolutions and recurrences.

#include <memory>

#include <sennit/conv/filter_gradient.hpp>
#include <sennit/conv/kernels.hpp>
#include <sennit/conv/winograd_filter_gradient.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/ops/layer.hpp>
#include <sennit/ops/recurrent_kernel.hpp>
#include <sennit/train/kernels/recurrent_places.hpp>

namespace sennit::detail {

template <class Plan>
class FilterGradientOperation final : public Operation {
 public:
  FilterGradientOperation(Plan plan, const KernelSite& site)
      : plan_(std::move(plan)),
        input_(site.inputs[0], {0, 2, 3, 1}),
        output_gradient_(site.inputs[1], {0, 2, 3, 1}) {}

  void run(Context& context, const Operands& operands) const override {
    plan_.run(runner_of(context), input_.at(operands.at<const float>(0)),
              output_gradient_.at(operands.at<const float>(1)), operands.at(2));
  }

 private:
  Plan plan_;
  LayerView<4> input_;
  LayerView<4> output_gradient_;
};

/// Returns the operation whose plan is the cheaper for the layer.
inline std::unique_ptr<Operation> make_filter_gradient(const KernelSite& site,
                                                       const FilterGradient& gradient, Isa isa) {
  const ConvGeometry geometry = check_shape(gradient.shape);
  const ConvKernels& kernels = conv_kernels(ThisBuild{}, isa);
  const FilterGradientPlan direct{kernels.gemm, geometry};
  if (WinogradFilterGradient::fits(geometry)) {
    const WinogradFilterGradient winograd{
        kernels.winograd, panel_kernels<WeightFormat::f32>(ThisBuild{}, isa), geometry};
    if (winograd.cost() < direct.cost())
      return make_operation<FilterGradientOperation<WinogradFilterGradient>>(winograd, site);
  }
  return make_operation<FilterGradientOperation<FilterGradientPlan>>(direct, site);
}

class RecurrentGradientOperation final : public Operation {
 public:
  RecurrentGradientOperation(const KernelSite& site, const RecurrenceGradient& gradient,
                             std::shared_ptr<RecurrentLayer> layer, BackwardKernels kernels)
      : layer_(std::move(layer)), kernels_(kernels), places_(site, gradient) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::make_unique<CarriedState>(layer_->plan, places_.batch);
  }

  void run(Context& context, const Operands& operands) const override {
    auto& carried = static_cast<CarriedState&>(*operands.state);
    carried.load(operands, RecurrenceGradient::states);
    auto tensors = places_.tensors<BackwardTensors, std::span<float>>(operands);
    tensors.state_gradient = &carried.state;
    std::array<RecurrentGradients, 2> passes;
    const TapeData& tape = data_of(layer_->tape);
    run_backward(runner_of(context), layer_->plan, kernels_, tape,
                 checked_backward(layer_->plan, tape, tensors, places_.weights(operands, passes)));
    for (int i = 0; i < carried.count(); ++i) {
      if (places_.wants_state(i)) carried.store(operands, places_.first_state(), i);
    }
  }

 private:
  std::shared_ptr<RecurrentLayer> layer_;
  BackwardKernels kernels_;
  RecurrentGradientPlaces places_;
};

}  // namespace sennit::detail
