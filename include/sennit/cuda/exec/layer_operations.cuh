#pragma once

// A program's convolutions and products.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include <sennit/cuda/conv/planner.cuh>
#include <sennit/cuda/ops/elementwise.cuh>
#include <sennit/math/copy_block.hpp>
#include <sennit/ops/convolution.hpp>
#include <sennit/ops/matrix_product.hpp>

namespace sennit::detail::gpu {

using PixelSteps = std::array<int64_t, 3>;  ///< Strides of an image, a row and a pixel.

/// Returns the strides of an NCHW tensor or of a matrix. An axis of size 1 gets a stride of 0, so
/// that it spoils no alignment.
inline PixelSteps pixel_steps(const Strided& tensor) {
  const auto step = [&](std::size_t axis) {
    return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
  };
  return tensor.shape.size() == 4 ? PixelSteps{step(0), step(2), step(3)}
                                  : PixelSteps{0, step(0), 0};
}

template <class T>
Images<T> images_of(const PixelSteps& steps, T* data) {
  return {data, steps[0], steps[1], steps[2]};
}

/// Returns the walk that copies OIHW filters into HWIO order.
inline Walk<2> walk_to_hwio(const Strided& filters) {
  return {filters.shape, {dense_strides(filters.shape, {2, 3, 1, 0}), filters.strides}};
}

/// Returns OIHW filters in HWIO order. `scale` has a factor for each filter, or is empty.
inline std::vector<float> to_hwio(const Strided& filters, const float* from,
                                  const std::vector<float>& scale) {
  Walk<2> walk = walk_to_hwio(filters);
  walk.cut(2048, 32);
  std::vector<float> to(to_size(walk.size()));
  for (int64_t index = 0; index < walk.blocks(); ++index) {
    const Block<2> block = walk.block(index);
    copy_block(block, to.data() + block.offsets[0], from + block.offsets[1]);
  }
  for (std::size_t i = 0; !scale.empty() && i < to.size(); ++i) to[i] *= scale[i % scale.size()];
  return to;
}

/// Returns a matrix product as a convolution of one tap, over one column of pixels.
inline ConvGeometry geometry_of_product(const StepShapes& shapes) {
  return check_shape({.height = shapes.inputs[0].shape[0],
                      .channels = shapes.inputs[0].shape[1],
                      .filters = shapes.outputs[0].shape[1]});
}

struct LayerPlan {
  ConvChoice choice;
  Precision precision = Precision::float32;  ///< The precision in which `choice` multiplies.
};

/// Runs a convolution or a matrix product. Filters that are not constant are packed in each run,
/// into the workspace.
class LayerOperation final : public DeviceOperation {
 public:
  LayerOperation(const KernelSite& site, const Convolution& conv, LayerPlan plan)
      : LayerOperation(site, conv, std::move(plan), site.inputs[1]) {}

  LayerOperation(const KernelSite& site, const MatrixProduct& product, LayerPlan plan)
      : LayerOperation(site, product, std::move(plan),
                       as_filters(site.inputs[1], product.transposed)) {}

  [[nodiscard]] Precision precision() const override { return precision_; }

  [[nodiscard]] bool reads(std::size_t input) const override { return input != 1 || reorder_; }

  void reserve(cuda::Context& context) const override { scratch_in(resources_of(context)); }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    Resources& resources = resources_of(context);
    std::byte* scratch = scratch_in(resources);
    std::byte* packed = packed_.data();
    if (reorder_) {
      auto* filters = reinterpret_cast<std::uint32_t*>(scratch);
      packed = scratch + filter_bytes();
      scratch += fresh_bytes();
      for_each(context.stream(), reorder_->size(),
               CopyOperation::Task{*reorder_, filters, operands.at<std::uint32_t>(1)});
      choice_.plan->pack(context.stream(), reinterpret_cast<const float*>(filters), packed);
    }
    const bool adds = operands.addresses.size() == 4;
    const Epilogue epilogue{
        images_of(output_, operands.at(adds ? 3 : 2)),
        adds ? images_of(residual_, operands.at<const float>(2)) : Images<const float>{},
        bias_.data<float>(), activation_};
    run_conv(resources, choice_, choice_.chosen, packed, scratch,
             {batch_, images_of(input_, operands.at<const float>(0)), epilogue});
  }

 private:
  LayerOperation(const KernelSite& site, const Layer& layer, LayerPlan plan, const Strided& filters)
      : choice_(std::move(plan.choice)),
        precision_(plan.precision),
        batch_(site.inputs[0].shape.size() == 4 ? to_int(site.inputs[0].shape[0]) : 1),
        activation_(rule_of(layer.activation)),
        input_(pixel_steps(site.inputs[0])),
        output_(pixel_steps(site.outputs[0])),
        residual_(site.inputs.size() == 3 ? pixel_steps(site.inputs[2]) : PixelSteps{}),
        bias_(upload<float>(
            layer.bias.empty() ? std::vector<float>(to_size(filters.shape[0])) : layer.bias,
            "the bias")) {
    if (!site.constants[1]) {
      reorder_.emplace(walk_to_hwio(filters));
      return;
    }
    packed_ = {choice_.plan->weight_bytes(), "the weights"};
    const std::vector<float> staging =
        to_hwio(filters, site.values(1).values().data(), layer.scale);
    const Memory weights = upload<float>(staging, "the weights");
    run_and_wait([&](cudaStream_t stream) {
      choice_.plan->pack(stream, weights.data<float>(), packed_.data());
    });
  }

  /// Views a weight matrix as OIHW filters of one tap.
  static Strided as_filters(const Strided& matrix, bool transposed) {
    const std::size_t rows = transposed ? 0 : 1;
    return {matrix.type,
            {matrix.shape[rows], matrix.shape[1 - rows], 1, 1},
            {matrix.strides[rows], matrix.strides[1 - rows], 1, 1}};
  }

  [[nodiscard]] int64_t filter_bytes() const { return round_up(wide(reorder_->size(), 4), 256); }
  [[nodiscard]] int64_t fresh_bytes() const {
    return reorder_ ? filter_bytes() + round_up(choice_.plan->weight_bytes(), 256) : 0;
  }

  std::byte* scratch_in(Resources& resources) const {
    choice_.plan->reserve(resources);
    return resources.workspace(fresh_bytes() + choice_.workspace_bytes());
  }

  ConvChoice choice_;
  Precision precision_;
  int batch_;
  ActivationRule activation_;
  PixelSteps input_;
  PixelSteps output_;
  PixelSteps residual_;
  /// Reorders filters that are not constant from OIHW to HWIO.
  std::optional<Indexer<2>> reorder_;
  Memory packed_;
  Memory bias_;
};

}  // namespace sennit::detail::gpu
