#pragma once

// The backward steps of convolutions and recurrences.

#include <memory>

#include <sennit/conv/filter_gradient.hpp>
#include <sennit/ops/layer.hpp>
#include <sennit/ops/recurrent_kernel.hpp>
#include <sennit/train/kernels/recurrent_places.hpp>

namespace sennit::detail {

class FilterGradientOperation final : public Operation {
 public:
  FilterGradientOperation(const GemmKernels& kernels, const KernelSite& site,
                          const FilterGradient& gradient)
      : plan_(kernels, check_shape(gradient.shape)),
        input_(site.inputs[0], {0, 2, 3, 1}),
        output_gradient_(site.inputs[1], {0, 2, 3, 1}) {}

  void run(Context& context, const Operands& operands) const override {
    plan_.run(runner_of(context), input_.at(operands.at<const float>(0)),
              output_gradient_.at(operands.at<const float>(1)), operands.at(2));
  }

 private:
  FilterGradientPlan plan_;
  LayerView<4> input_;
  LayerView<4> output_gradient_;
};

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
