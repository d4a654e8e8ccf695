#pragma once

#include <array>
#include <memory>
#include <span>

#include <sennit/cuda/ops/operation.cuh>
#include <sennit/cuda/rnn/recurrent.cuh>
#include <sennit/ops/recurrence.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail::gpu {

/// A recurrent state, with the copies from a step's input tensors and to its output tensors.
struct CarriedState : OperationState {
  cuda::RecurrentState state;
  int count;

  CarriedState(cuda::RecurrentState zeros, int states) : state(std::move(zeros)), count(states) {}

  /// Loads the states from the operands that start at index `first`. A null operand gives zeros.
  void load(cuda::Context& context, const Operands& operands, std::size_t first) {
    state.reset(context);
    for (int i = 0; i < count; ++i) {
      if (const float* from = operands.at(first + to_size(i)))
        copy(context.stream(), from, state.values(i).data(), state.values(i).size());
    }
  }

  void store(cuda::Context& context, const Operands& operands, std::size_t first, int index) {
    const cuda::Span<float> values = state.values(index);
    copy(context.stream(), values.data(), operands.at(first + to_size(index)), values.size());
  }
};

/// Where a `Recurrence` has its tensors.
struct RecurrentPlaces {
  RecurrentShape shape;
  int64_t steps;
  int64_t batch;
  std::size_t inputs;
  RecurrentTensorList weights;

  RecurrentPlaces(const KernelSite& site, const RecurrentShape& layer)
      : shape(layer),
        steps(site.inputs[0].shape[0]),
        batch(site.inputs[0].shape[1]),
        inputs(site.inputs.size()),
        weights(std::span{site.inputs}.subspan(Recurrence::w), layer) {}

  /// Calls `layer_run(sequences, input, output, state)`, between the copies of the states.
  void run(cuda::Context& context, const Operands& operands, const auto& layer_run) const {
    auto& carried = static_cast<CarriedState&>(*operands.state);
    carried.load(context, operands, Recurrence::states);
    const auto* lengths = operands.at<const std::int32_t>(Recurrence::lengths);
    layer_run(cuda::Sequences{steps, batch, {lengths, lengths != nullptr ? batch : 0}},
              cuda::Span{operands.at<const float>(Recurrence::x), steps * batch * shape.inputs},
              cuda::Span{operands.at(inputs), steps * batch * shape.outputs()}, carried.state);
    for (int i = 0; i < carried.count; ++i) carried.store(context, operands, inputs + 1, i);
  }
};

/// Runs a recurrent layer whose weights are constant.
template <class Cell>
class RecurrentOperation final : public DeviceOperation {
 public:
  RecurrentOperation(const KernelSite& site, const RecurrentShape& shape, const Cell& cell)
      : places_(site, shape), layer_(make_layer(site, cell)) {}

  [[nodiscard]] bool reads(std::size_t input) const override {
    return input < Recurrence::w || input > Recurrence::unit_weights;
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::make_unique<CarriedState>(layer_.make_state(places_.batch), int{Cell::states});
  }

  void reserve(cuda::Context& context) const override {
    context.reserve(layer_, {places_.steps, places_.batch});
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    places_.run(context, operands,
                [&, this](auto&&... arguments) { layer_.run(context, arguments...); });
  }

 private:
  cuda::Recurrent<Cell> make_layer(const KernelSite& site, const Cell& cell) const {
    std::array<sennit::RecurrentWeights, 2> passes;
    const auto first = [&](std::size_t i) {
      return site.values(Recurrence::w + i).values().data();
    };
    return {places_.shape, places_.weights.cut(first, passes), {.cell = cell}};
  }

  RecurrentPlaces places_;
  cuda::Recurrent<Cell> layer_;
};

}  // namespace sennit::detail::gpu
