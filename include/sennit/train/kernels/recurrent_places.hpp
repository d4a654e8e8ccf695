#pragma once

#include <array>
#include <span>
#include <vector>

#include <sennit/ops/recurrence.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail {

/// Where a `RecurrenceGradient` has its tensors, on either device.
class RecurrentGradientPlaces {
 public:
  int64_t steps;
  int64_t batch;

  RecurrentGradientPlaces(const KernelSite& site, const RecurrenceGradient& gradient)
      : steps(site.inputs[0].shape[0]),
        batch(site.inputs[0].shape[1]),
        shape_(gradient.forward.shape),
        of_input_(gradient.of_input),
        inputs_(site.inputs.size()),
        outputs_(site.outputs.begin(), site.outputs.end()),
        weights_(site.outputs, shape_) {}

  template <class Tensors, class Span>
  [[nodiscard]] Tensors tensors(const Operands& operands) const {
    const auto frames = [&](std::size_t index, int64_t width) {
      return Span{operands.at(index), static_cast<decltype(Span{}.size())>(steps * batch * width)};
    };
    Tensors all{frames(RecurrenceGradient::x, shape_.inputs)};
    if (operands.at(RecurrenceGradient::output) != nullptr)
      all.output_gradient = frames(RecurrenceGradient::output, shape_.outputs());
    if (of_input_) all.input_gradient = frames(inputs_ + outputs_.size() - 1, shape_.inputs);
    return all;
  }

  template <class Gradients>
  std::span<const Gradients> weights(const Operands& operands,
                                     std::array<Gradients, 2>& passes) const {
    return weights_.cut([&](std::size_t i) { return operands.at(inputs_ + i); }, passes);
  }

  /// The index of the first initial state's gradient among the operands' addresses.
  [[nodiscard]] std::size_t first_state() const { return inputs_ + RecurrenceGradient::weights; }
  [[nodiscard]] bool wants_state(int index) const {
    return size_of(outputs_[RecurrenceGradient::weights + to_size(index)].shape) > 0;
  }

 private:
  RecurrentShape shape_;
  bool of_input_;
  std::size_t inputs_;
  std::vector<Strided> outputs_;
  RecurrentTensorList weights_;
};

}  // namespace sennit::detail
