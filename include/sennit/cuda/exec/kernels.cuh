#pragma once

// The GPU's kernel for each primitive.

#include <algorithm>
#include <memory>

#include <sennit/cuda/exec/layer_operations.cuh>
#include <sennit/cuda/exec/recurrent_operation.cuh>
#include <sennit/cuda/ops/reduce.cuh>
#include <sennit/cuda/ops/window.cuh>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/sequence_lengths.hpp>
#include <sennit/ops/window.hpp>
#include <sennit/plan/backend.hpp>

namespace sennit::detail::gpu {

class GpuKernels : public Backend {
 public:
  explicit GpuKernels(Precision precision = Precision::float32) : precision_(precision) {
    if (precision == Precision::bfloat16 || precision == Precision::tf32)
      device_.require_capability(precision == Precision::tf32 ? "tf32" : "bf16", 80);
  }

  void prepare(Program& program) const override { check_lengths_on_host(program); }

  [[nodiscard]] bool has_kernel(const Program& program, const Step& step) const override {
    const auto slot = [&](std::size_t input) -> const Slot& {
      return program.slots[step.inputs[input]];
    };
    if (!takes_tensors(program, step, step.is<Recurrence>())) return false;
    if (step.is<Convolution>()) return slot(1).is_stored();
    if (step.is<MatrixProduct>()) return slot(1).is_stored() && slot(1).shape.size() == 2;
    if (const Map* map = map_of(&step)) return device_has(map->function);
    if (step.is<Recurrence>() && !step.as<Recurrence>()->has_fixed_cell()) return false;
    for (std::size_t i = Recurrence::w; step.is<Recurrence>() && i <= Recurrence::unit_weights;
         ++i) {
      if (step.inputs[i] != no_id && !slot(i).is_stored()) return false;
    }
    return step.is<Recurrence>() || step.is<Windowed>() || step.is<Reduce>() || step.is<Concat>() ||
           step.is<Relayout>();
  }

  std::unique_ptr<StepKernel> make(const KernelSite& site) override {
    const Step& step = site.step;
    const Strided& input = site.inputs[0];
    const Strided& output = site.outputs[0];
    if (const auto* conv = step.as<Convolution>())
      return std::make_unique<LayerOperation>(site, *conv,
                                              plan_layer(site, conv->geometry_for(site)));
    if (const auto* product = step.as<MatrixProduct>())
      return std::make_unique<LayerOperation>(site, *product,
                                              plan_layer(site, geometry_of_product(site)));
    if (const auto* recurrence = step.as<Recurrence>()) {
      return with_cell(*recurrence, [&]<class Cell>(Cell cell) -> std::unique_ptr<StepKernel> {
        return std::make_unique<RecurrentOperation<Cell>>(site, recurrence->shape, cell);
      });
    }
    if (const auto* window = step.as<Windowed>())
      return std::make_unique<WindowOperation>(window->window, input, output);
    if (const Map* map = map_of(&step))
      return std::make_unique<MapOperation>(*map, site.inputs, output);
    if (const auto* reduce = step.as<Reduce>())
      return std::make_unique<ReduceOperation>(reduce->reduction, site.inputs, output);
    if (site.step.is<Transfer>())
      return std::make_unique<TransferOperation>(tensor_bytes(output.type, output.shape));
    if (!step.is<Concat>() && !step.is<Relayout>()) step.primitive->refuse_kernel("GPU");
    checked_count({"CUDA", "the number of values in a copy"}, size_of(output.shape));
    auto copy = std::make_unique<CopyOperation>(site.inputs.size());
    for (const auto& [part, offset] : site.parts)
      copy->add(part, site.inputs[part], output.strides, offset);
    return copy;
  }

  std::shared_ptr<const std::byte> upload(std::span<const std::byte> bytes) override {
    const auto memory = std::make_shared<Memory>(gpu::upload(bytes, "a constant"));
    return {memory, memory->data()};
  }

 protected:
  /// Whether the step's tensors are all float32, not empty, and small enough for the kernels to
  /// count. If `integers` is set, inputs may be integers too.
  static bool takes_tensors(const Program& program, const Step& step, bool integers) {
    for (const auto* ids : {&step.inputs, &step.outputs}) {
      for (const Id id : *ids) {
        if (id == no_id) continue;
        const Slot& tensor = program.slots[id];
        const bool is_index = integers && ids == &step.inputs &&
                              (tensor.type == DataType::int32 || tensor.type == DataType::int64);
        if ((tensor.type != DataType::float32 && !is_index) || tensor.size() == 0 ||
            tensor.size() > max_count / 8)
          return false;
      }
    }
    return true;
  }

  Device device_;

 private:
  /// Returns whether the precision can hold a layer's weights, once they are scaled.
  [[nodiscard]] bool holds_weights(const KernelSite& site) const {
    float largest = 0;
    for (const float weight : site.values(1).values())
      largest = is_nan(weight) ? weight : std::max(largest, std::abs(weight));
    float factor = 1;
    for (const float scale : site.step.as<Layer>()->scale)
      factor = std::max(factor, std::abs(scale));
    largest *= factor;
    return is_finite(precision_ == Precision::float16 ? float{f16{largest}} : float{bf16{largest}});
  }

  [[nodiscard]] LayerPlan plan_layer(const KernelSite& site, const ConvGeometry& geometry) const {
    const bool rounds = precision_ != Precision::float32 && !site.step.keeps_float32() &&
                        site.constants[1] != nullptr && holds_weights(site);
    if (rounds && precision_ == Precision::float16)
      return {plan_conv<f16>(device_, geometry, {}), precision_};
    if (rounds && precision_ == Precision::bfloat16)
      return {plan_conv<bf16>(device_, geometry, {}), precision_};
    // cuBLAS has the products in TF32, and takes a call for each group.
    if (rounds && geometry.groups <= 4 && runs_sm80_code(device_.capability)) {
      ConvChoice choice =
          plan_conv<float>(device_, geometry, {.algorithm = cuda::ConvAlgorithm::mec});
      choice.plan = std::make_unique<MecConv<float>>(ConvSizes{geometry}, true);
      return {std::move(choice), precision_};
    }
    return {plan_conv<float>(device_, geometry, {})};
  }

  Precision precision_;
};

}  // namespace sennit::detail::gpu
