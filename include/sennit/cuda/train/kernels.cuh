#pragma once

// The GPU's kernel for each primitive of training. A model's table takes the rest.

#include <map>
#include <memory>
#include <tuple>

#include <sennit/cuda/exec/kernels.cuh>
#include <sennit/cuda/train/losses.cuh>
#include <sennit/cuda/train/products.cuh>
#include <sennit/cuda/train/recurrent.cuh>
#include <sennit/cuda/train/rows.cuh>

namespace sennit::detail::gpu {

class TrainingKernels final : public GpuKernels {
 public:
  explicit TrainingKernels(MemoryReuse reuse) : reuse_(reuse) {}

  [[nodiscard]] bool has_kernel(const Program& program, const Step& step) const override {
    const Primitive& primitive = step.primitive;
    // A recurrence's two steps must be on one device, so both follow from the same facts.
    if (const auto* gradient = std::get_if<RecurrenceGradient>(&primitive))
      return takes(program, step, gradient->forward);
    if (const auto* recurrence = std::get_if<Recurrence>(&primitive))
      return takes(program, step, *recurrence);
    if (step.is<CtcLoss>()) return program.slots[step.inputs[1]].size() > 0;
    if (const auto* gather = std::get_if<detail::Gather>(&primitive))
      return gather->is_checked && takes_tensors(program, step, true);
    if (step.is<ScatterAdd>() || step.is<DropoutMask>() || step.is<SoftmaxLoss>())
      return takes_tensors(program, step, true);
    if (step.is<Convolution>() || step.is<MatrixProduct>() || step.is<FilterGradient>())
      return takes_tensors(program, step, false);
    return GpuKernels::has_kernel(program, step);
  }

  std::unique_ptr<StepKernel> make(const KernelSite& site) override {
    const Primitive& primitive = site.step.primitive;
    if (const auto* conv = std::get_if<Convolution>(&primitive)) {
      return std::make_unique<LayerOperation>(
          site, *conv, with_operand(conv->format, [&]<class T>(T) {
            return plan_conv<T>(device_, check_shape(conv->shape), {});
          }));
    }
    if (const auto* product = std::get_if<MatrixProduct>(&primitive);
        product != nullptr && (!site.constants[1] || site.inputs[1].shape.size() == 3))
      return std::make_unique<ProductOperation>(site, *product);
    if (const auto* recurrence = std::get_if<Recurrence>(&primitive))
      return std::make_unique<TrainedRecurrentOperation>(
          site, *recurrence, layer_of(site, *recurrence, recurrence->records));
    if (const auto* gradient = std::get_if<RecurrenceGradient>(&primitive))
      return std::make_unique<RecurrentGradientOperation>(site, *gradient,
                                                          layer_of(site, gradient->forward, true));
    if (const auto* gradient = std::get_if<FilterGradient>(&primitive))
      return std::make_unique<FilterGradientOperation>(site, *gradient);
    if (const auto* gather = std::get_if<detail::Gather>(&primitive))
      return std::make_unique<GatherOperation>(site, *gather);
    if (const auto* scatter = std::get_if<ScatterAdd>(&primitive))
      return std::make_unique<ScatterAddOperation>(site, *scatter);
    if (const auto* mask = std::get_if<DropoutMask>(&primitive))
      return std::make_unique<DropoutMaskOperation>(*mask, site.outputs[0]);
    if (const auto* loss = std::get_if<SoftmaxLoss>(&primitive))
      return std::make_unique<SoftmaxLossOperation>(site, *loss);
    if (const auto* loss = std::get_if<CtcLoss>(&primitive))
      return std::make_unique<CtcOperation>(site, *loss);
    return GpuKernels::make(site);
  }

 private:
  static bool takes(const Program& program, const Step& step, const Recurrence& recurrence) {
    return !recurrence.custom && program.slots[step.inputs[0]].size() > 0;
  }

  /// Each cell and precision takes seconds to compile, so the rarer cells stay in fp32.
  std::shared_ptr<TrainedLayer> layer_of(const KernelSite& site, const Recurrence& recurrence,
                                         bool records) {
    auto& layer =
        layers_[{site.step.origin, recurrence.shape.inputs, recurrence.shape.hidden, records}];
    if (layer) return layer;
    return layer = with_cell(recurrence, [&]<class Cell>(Cell cell) {
             constexpr bool narrows = std::same_as<Cell, LstmCell> || std::same_as<Cell, GruCell> ||
                                      std::same_as<Cell, DLstmCell>;
             return with_operand(recurrence.format,
                                 [&]<class T>(T) -> std::shared_ptr<TrainedLayer> {
                                   return std::make_shared<
                                       TrainedLayerOf<Cell, std::conditional_t<narrows, T, float>>>(
                                       recurrence.shape, cell, records, reuse_);
                                 });
           });
  }

  MemoryReuse reuse_;
  std::map<std::tuple<const GraphNode*, int64_t, int64_t, bool>, std::shared_ptr<TrainedLayer>>
      layers_;
};

}  // namespace sennit::detail::gpu
