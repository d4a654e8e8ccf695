#pragma once

#include <array>
#include <memory>
#include <vector>

#include <sennit/cuda/exec/recurrent_operation.cuh>
#include <sennit/train/kernels/recurrent_places.hpp>

namespace sennit::detail::gpu {

/// A node's layer and its tape, which all of its plans share.
class TrainedLayer {
 public:
  TrainedLayer() = default;
  TrainedLayer(const TrainedLayer&) = delete;
  TrainedLayer& operator=(const TrainedLayer&) = delete;
  virtual ~TrainedLayer() = default;

  [[nodiscard]] virtual std::unique_ptr<OperationState> make_state(int64_t batch) const = 0;
  virtual void forward(cuda::Context& context, const RecurrentPlaces& places,
                       const Operands& operands, bool records) = 0;
  virtual void backward(cuda::Context& context, const cuda::BackwardTensors& tensors,
                        std::span<const cuda::RecurrentGradients> weights) = 0;
};

template <class Cell, class P>
class TrainedLayerOf final : public TrainedLayer {
 public:
  TrainedLayerOf(const RecurrentShape& shape, const Cell& cell, bool trainable, MemoryReuse reuse)
      : layer_(make_layer(shape, cell, trainable)), tape_(reuse) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state(int64_t batch) const override {
    return std::make_unique<CarriedState>(layer_.make_state(batch), int{Cell::states});
  }

  void forward(cuda::Context& context, const RecurrentPlaces& places, const Operands& operands,
               bool records) override {
    std::array<cuda::RecurrentWeights, 2> passes;
    layer_.set_weights(
        context,
        places.weights.cut([&](std::size_t i) { return operands.at(Recurrence::w + i); }, passes));
    places.run(context, operands, [&, this](auto&&... arguments) {
      records ? layer_.forward(context, arguments..., tape_) : layer_.run(context, arguments...);
    });
  }

  void backward(cuda::Context& context, const cuda::BackwardTensors& tensors,
                std::span<const cuda::RecurrentGradients> weights) override {
    layer_.backward(context, tape_, tensors, weights);
  }

 private:
  static cuda::Recurrent<Cell, P> make_layer(const RecurrentShape& shape, const Cell& cell,
                                             bool trainable) {
    std::vector<float> zeros(to_size(count_parameters(traits_of<Cell>, shape)));
    const auto passes = cut_tensors<sennit::RecurrentWeights>(traits_of<Cell>, shape, zeros);
    return {shape, std::span{passes}, {.cell = cell, .trainable = trainable}};
  }

  cuda::Recurrent<Cell, P> layer_;
  cuda::RecurrentTape tape_;
};

class TrainedRecurrentOperation final : public DeviceOperation {
 public:
  TrainedRecurrentOperation(const KernelSite& site, const Recurrence& recurrence,
                            std::shared_ptr<TrainedLayer> layer)
      : layer_(std::move(layer)), places_(site, recurrence.shape), records_(recurrence.records) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return layer_->make_state(places_.batch);
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    layer_->forward(context, places_, operands, records_);
  }

 private:
  std::shared_ptr<TrainedLayer> layer_;
  RecurrentPlaces places_;
  bool records_;
};

class RecurrentGradientOperation final : public DeviceOperation {
 public:
  RecurrentGradientOperation(const KernelSite& site, const RecurrenceGradient& gradient,
                             std::shared_ptr<TrainedLayer> layer)
      : layer_(std::move(layer)), places_(site, gradient) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return layer_->make_state(places_.batch);
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    auto& carried = static_cast<CarriedState&>(*operands.state);
    carried.load(context, operands, RecurrenceGradient::states);
    auto tensors = places_.tensors<cuda::BackwardTensors, cuda::Span<float>>(operands);
    tensors.state_gradient = &carried.state;
    std::array<cuda::RecurrentGradients, 2> passes;
    layer_->backward(context, tensors, places_.weights(operands, passes));
    for (int i = 0; i < carried.count; ++i) {
      if (places_.wants_state(i)) carried.store(context, operands, places_.first_state(), i);
    }
  }

 private:
  std::shared_ptr<TrainedLayer> layer_;
  RecurrentGradientPlaces places_;
};

}  // namespace sennit::detail::gpu
