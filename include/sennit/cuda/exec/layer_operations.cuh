#pragma once

// A program's convolutions, products and recurrences, all with constant weights.

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include <sennit/cuda/conv/planner.cuh>
#include <sennit/cuda/ops/operation.cuh>
#include <sennit/cuda/rnn/recurrent.cuh>
#include <sennit/exec/backend.hpp>
#include <sennit/ops/copy.hpp>

namespace sennit::detail::gpu {

/// A product is a convolution of one tap, over one column of pixels.
class LayerOperation final : public DeviceOperation {
 public:
  LayerOperation(const Device& device, const KernelSite& site, const Convolution& conv)
      : LayerOperation(device, site, conv, conv.shape, site.inputs[1]) {}

  LayerOperation(const Device& device, const KernelSite& site, const MatrixProduct& product)
      : LayerOperation(device, site, product,
                       {.height = site.inputs[0].shape[0],
                        .channels = site.inputs[0].shape[1],
                        .filters = site.outputs[0].shape[1]},
                       as_filters(site.inputs[1], product.transposed)) {}

  [[nodiscard]] bool reads(std::size_t input) const override { return input != 1; }

  void reserve(cuda::Context& context) const override { workspace(Access::resources(context)); }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    Resources& resources = Access::resources(context);
    const bool adds = operands.addresses.size() == 4;
    const Epilogue epilogue{
        images(output_, operands.at(adds ? 3 : 2)),
        adds ? images(residual_, operands.at<const float>(2)) : Images<const float>{},
        bias_.data<float>(), activation_};
    run_conv(resources, choice_, packed_.data(), workspace(resources),
             {batch_, images(input_, operands.at<const float>(0)), epilogue});
  }

 private:
  using Strides = std::array<int64_t, 3>;  ///< From image to image, row to row, and pixel to pixel.

  LayerOperation(const Device& device, const KernelSite& site, const Layer& layer,
                 const Conv2dShape& shape, const Strided& filters)
      : choice_(plan_conv<float>(device, check_shape(shape), {})),
        batch_(to_int(shape.batch)),
        activation_(Access::rule(layer.activation)),
        input_(steps_of(site.inputs[0])),
        output_(steps_of(site.outputs[0])),
        residual_(site.inputs.size() == 3 ? steps_of(site.inputs[2]) : Strides{}),
        packed_(choice_.plan->weight_bytes(), "the weights"),
        bias_(upload<float>(
            layer.bias.empty() ? std::vector<float>(to_size(shape.filters)) : layer.bias,
            "the bias")) {
    std::vector<float> staging;
    FilterReorder{filters}.apply(site.constants[1]->values().data(), layer.scale, staging);
    const Memory weights = upload<float>(staging, "the weights");
    choice_.plan->pack(nullptr, weights.data<float>(), packed_.data());
    wait_for_device();
  }

  /// A matrix as OIHW.
  static Strided as_filters(const Strided& matrix, bool transposed) {
    const std::size_t rows = transposed ? 0 : 1;
    return {matrix.type,
            {matrix.shape[rows], matrix.shape[1 - rows], 1, 1},
            {matrix.strides[rows], matrix.strides[1 - rows], 1, 1}};
  }

  /// Of NCHW, or of a matrix. An axis of one value has none, so that it spoils no alignment.
  static Strides steps_of(const Strided& tensor) {
    const auto step = [&](std::size_t axis) {
      return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
    };
    return tensor.shape.size() == 4 ? Strides{step(0), step(2), step(3)} : Strides{0, step(0), 0};
  }

  template <class T>
  static Images<T> images(const Strides& steps, T* data) {
    return {data, steps[0], steps[1], steps[2]};
  }

  std::byte* workspace(Resources& resources) const {
    choice_.plan->reserve(resources);
    return resources.workspace(choice_.images * choice_.plan->workspace_bytes_per_image());
  }

  ConvChoice choice_;
  int batch_;
  ActivationRule activation_;
  Strides input_;
  Strides output_;
  Strides residual_;
  Memory packed_;
  Memory bias_;
};

template <class Cell>
class RecurrentOperation final : public DeviceOperation {
 public:
  RecurrentOperation(const KernelSite& site, const RecurrentShape& shape, const Cell& cell)
      : layer_(shape, weights_of(site, shape.directions()), {.cell = cell}),
        steps_(site.inputs[0].shape[0]),
        batch_(site.inputs[0].shape[1]),
        inputs_(site.inputs.size()) {}

  [[nodiscard]] bool reads(std::size_t input) const override {
    return input < Recurrence::w || input > Recurrence::peepholes;
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::make_unique<State>(layer_.make_state(batch_));
  }

  void reserve(cuda::Context& context) const override { context.reserve(layer_, {steps_, batch_}); }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    cuda::RecurrentState& carried = static_cast<State&>(*operands.state).carried;
    const int64_t size = batch_ * layer_.shape().outputs();
    for (int i = 0; i < Cell::states; ++i) {
      const float* first = operands.at(Recurrence::states + to_size(i));
      float* to = carried.values(i).data();
      first != nullptr ? copy(context.stream(), first, to, size)
                       : clear(context.stream(), to, size);
    }
    const auto* lengths = operands.at<const std::int32_t>(Recurrence::lengths);
    layer_.run(context, {steps_, batch_, {lengths, lengths != nullptr ? batch_ : 0}},
               cuda::Span{operands.at<const float>(Recurrence::x),
                          steps_ * batch_ * layer_.shape().inputs},
               cuda::Span{operands.at(inputs_), steps_ * size}, carried);
    for (int i = 0; i < Cell::states; ++i)
      copy(context.stream(), carried.values(i).data(), operands.at(inputs_ + 1 + to_size(i)), size);
  }

 private:
  struct State : OperationState {
    explicit State(cuda::RecurrentState state) : carried(std::move(state)) {}

    cuda::RecurrentState carried;
  };

  static std::vector<sennit::RecurrentWeights> weights_of(const KernelSite& site,
                                                          int64_t directions) {
    std::vector<sennit::RecurrentWeights> passes;
    for (std::size_t pass = 0; pass < to_size(directions); ++pass) {
      const auto part = [&](std::size_t input) -> std::span<const float> {
        if (!site.constants[input]) return {};
        const std::span<const float> all = site.constants[input]->values();
        return all.subspan(pass * all.size() / to_size(directions),
                           all.size() / to_size(directions));
      };
      passes.push_back({part(Recurrence::w),
                        part(Recurrence::r),
                        part(Recurrence::w_bias),
                        part(Recurrence::r_bias),
                        {},
                        part(Recurrence::peepholes)});
    }
    return passes;
  }

  cuda::Recurrent<Cell> layer_;
  int64_t steps_;
  int64_t batch_;
  std::size_t inputs_;
};

}  // namespace sennit::detail::gpu
