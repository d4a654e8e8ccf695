#pragma once

// The GPU's kernel for each primitive of training. `GpuKernels` supplies the rest.

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/cuda/exec/kernels.cuh>
#include <sennit/cuda/train/checks.cuh>
#include <sennit/cuda/train/losses.cuh>
#include <sennit/cuda/train/masks.cuh>
#include <sennit/cuda/train/products.cuh>
#include <sennit/cuda/train/recurrent.cuh>
#include <sennit/cuda/train/rows.cuh>

namespace sennit::detail::gpu {

class TrainingKernels : public GpuKernels {
 public:
  explicit TrainingKernels(MemoryReuse reuse) : reuse_(reuse) {}

  [[nodiscard]] bool has_kernel(const Program& program, const Step& step) const override {
    // A recurrence's two steps must be on one device, so both follow from the same facts.
    if (const auto* gradient = step.as<RecurrenceGradient>())
      return takes(program, step, gradient->forward);
    if (const auto* recurrence = step.as<Recurrence>()) return takes(program, step, *recurrence);
    if (step.is<CtcLoss>()) return program.slots[step.inputs[1]].size() > 0;
    if (const auto* gather = step.as<detail::Gather>())
      return gather->is_checked && takes_tensors(program, step, true);
    if (step.is<ScatterAdd>() || step.is<DropoutMask>() || step.is<SoftmaxLoss>())
      return takes_tensors(program, step, true);
    if (step.is<Convolution>() || step.is<MatrixProduct>() || step.is<FilterGradient>())
      return takes_tensors(program, step, false);
    return GpuKernels::has_kernel(program, step);
  }

  std::unique_ptr<StepKernel> make(const KernelSite& site) override {
    const Step& step = site.step;
    if (const auto* conv = step.as<Convolution>()) {
      return std::make_unique<LayerOperation>(
          site, *conv, LayerPlan{with_operand(conv->format, [&]<class T>(T) {
            return plan_conv<T>(device_, conv->geometry_for(site), {});
          })});
    }
    if (const auto* product = step.as<MatrixProduct>();
        product != nullptr && (!site.constants[1] || site.inputs[1].shape.size() == 3))
      return std::make_unique<ProductOperation>(site, *product);
    if (const auto* recurrence = step.as<Recurrence>())
      return std::make_unique<TrainedRecurrentOperation>(
          site, *recurrence, layer_of(site, *recurrence, recurrence->records));
    if (const auto* gradient = step.as<RecurrenceGradient>())
      return std::make_unique<RecurrentGradientOperation>(site, *gradient,
                                                          layer_of(site, gradient->forward, true));
    if (const auto* gradient = step.as<FilterGradient>())
      return std::make_unique<FilterGradientOperation>(site, *gradient);
    if (const auto* gather = step.as<detail::Gather>())
      return std::make_unique<GatherOperation>(site, *gather);
    if (const auto* scatter = step.as<ScatterAdd>())
      return std::make_unique<ScatterAddOperation>(site, *scatter);
    if (const auto* mask = step.as<DropoutMask>())
      return std::make_unique<DropoutMaskOperation>(*mask, site.outputs[0]);
    if (const auto* loss = step.as<SoftmaxLoss>())
      return std::make_unique<SoftmaxLossOperation>(site, *loss);
    if (const auto* loss = step.as<CtcLoss>()) return std::make_unique<CtcOperation>(site, *loss);
    return GpuKernels::make(site);
  }

 private:
  static bool takes(const Program& program, const Step& step, const Recurrence& recurrence) {
    return recurrence.has_fixed_cell() && program.slots[step.inputs[0]].size() > 0;
  }

  /// Returns the layer of a recurrent node, made on first use. Each cell and precision takes
  /// seconds to compile, so the rarer cells stay in fp32.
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

/// The backend for plans whose inputs are on the device. It adds what the host otherwise does
/// with them: their checks, and the masks that are made of them.
class ResidentKernels final : public TrainingKernels {
 public:
  /// `own_operators` names the user's operators, which may have the same name as a check.
  ResidentKernels(MemoryReuse reuse, std::vector<std::string> own_operators)
      : TrainingKernels(reuse), own_operators_(std::move(own_operators)) {}

  [[nodiscard]] bool has_kernel(const Program& program, const Step& step) const override {
    if (TrainingKernels::has_kernel(program, step)) return true;
    const auto is_unsuitable = [&](Id id) {
      return id != no_id && (program.slots[id].size() > max_count / 8 ||
                             !AnyValues::holds(program.slots[id].type));
    };
    if (std::ranges::any_of(step.inputs, is_unsuitable) || is_unsuitable(step.outputs[0]))
      return false;
    const Slot& input = program.slots[step.inputs.empty() ? step.outputs[0] : step.inputs[0]];
    if (const Map* map = map_of(&step))
      return MaskOperation::has(map->function, input.type, program.slots[step.outputs[0]].type);
    if (const auto* custom = step.as<Custom>()) {
      const std::string& name = custom->definition->name;
      return input.size() > 0 && std::ranges::count(CheckOperation::names, name) > 0 &&
             std::ranges::count(own_operators_, name) == 0;
    }
    return step.is<Concat>() || step.is<Relayout>();
  }

  std::unique_ptr<StepKernel> make(const KernelSite& site) override {
    const Step& step = site.step;
    if (const auto* custom = step.as<Custom>())
      return std::make_unique<CheckOperation>(site, custom->definition->name);
    const auto is_float = [](const Strided& tensor) { return tensor.type == DataType::float32; };
    const bool has_floats = std::ranges::all_of(site.inputs, is_float) && is_float(site.outputs[0]);
    const Map* map = map_of(&step);
    if (map != nullptr ? !has_floats || !device_has(map->function)
                       : !has_floats && (step.is<Concat>() || step.is<Relayout>()))
      return std::make_unique<MaskOperation>(site);
    return TrainingKernels::make(site);
  }

 private:
  std::vector<std::string> own_operators_;
};

}  // namespace sennit::detail::gpu
