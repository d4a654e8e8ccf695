#pragma once

// The pass that keeps a model's tensors in bf16 from layer to layer. A tensor is narrow if only
// such layers read it. Other steps, such as norms, softmax and poolings, get float32 from the layer
// before them, and their results are rounded once for all the layers that follow.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <sennit/ops/matrix_product.hpp>
#include <sennit/ops/quantised/narrow_layer.hpp>

namespace sennit::detail {

/// A `NarrowLayer` of bf16 data and weights. The result and the residual are bf16 or float32.
struct HalfLayer final : NarrowLayer {
  static constexpr std::string_view kind = "bf16 layer";

  explicit HalfLayer(Output gives) : NarrowLayer(kind, gives) {}

  [[nodiscard]] QuantisedLayer* clone() const override { return new HalfLayer{*this}; }

  [[nodiscard]] NarrowMethod method(const CpuSettings& /*cpu*/,
                                    const NarrowProblem& problem) const override {
    return {half_kernels<WeightFormat::bf16>(ThisBuild{}, uses_amx_for_bf16()),
            NarrowDepthwise::suits(problem.shape) ? ConvAlgorithm::depthwise : ConvAlgorithm::mec};
  }
};

class HalfTensorPass {
 public:
  HalfTensorPass(Program& program, const CpuSettings& cpu) : program_(program), cpu_(cpu) {}

  void run() {
    program_.number_steps();
    for (const Step& step : program_.steps) takes_halves_.push_back(suits(step));
    find_narrow_tensors();
    const std::vector<Step> steps = std::exchange(program_.steps, {});
    for (std::size_t index = 0; index < steps.size(); ++index) {
      Step step = takes_halves_[index] ? as_half_layer(steps[index]) : steps[index];
      for (const Id id : step.outputs) program_.slots[id].step = program_.steps.size();
      program_.add(std::move(step));
    }
  }

 private:
  [[nodiscard]] Id before_reshapes(Id id) const {
    while (program_.producer(id) != nullptr && program_.producer(id)->is<Reshape>())
      id = program_.producer(id)->inputs[0];
    return id;
  }

  [[nodiscard]] bool comes_from_half_layer(Id id) const {
    const std::size_t step = program_.slots[before_reshapes(id)].step;
    return step != no_id && takes_halves_[step];
  }

  /// Returns whether a convolution is faster as a `HalfLayer` than with tensors of floats.
  [[nodiscard]] bool gains(const Step& step, const Conv2dShape& layer) const {
    // A depthwise layer gains only by moving fewer bytes.
    if (NarrowDepthwise::suits(layer)) return comes_from_half_layer(step.inputs[0]);
    if (layer.channels / layer.groups < 8 ||
        (layer.groups > 1 && layer.filters / layer.groups < 16))
      return false;
    const Conv2dShape shape = conv_shape_for(layer, program_.slots[step.inputs[0]].shape.current(),
                                             step.arguments.current());
    return plan_conv(conv_kernels(ThisBuild{}, cpu_.isa), cpu_.rounded, check_shape(shape),
                     {.algorithm = cpu_.conv_algorithm}, {ConvWeights::tile_points})
               ->algorithm() != ConvAlgorithm::winograd;
  }

  [[nodiscard]] bool suits(const Step& step) const {
    if (!step.is<Layer>() || step.keeps_float32() || program_.slots[step.outputs[0]].size() == 0)
      return false;
    const Slot& weights = program_.slots[step.inputs[1]];
    if (!weights.is_stored() || weights.shape.size() == 3 || weights.size() == 0) return false;
    const auto* conv = step.as<Convolution>();
    return (conv == nullptr || gains(step, conv->layer)) &&
           suit_bf16(*program_.store, *weights.constant);
  }

  void find_narrow_tensors() {
    std::vector<bool> needs_floats(program_.slots.size());
    for (const Id id : program_.outputs) needs_floats[before_reshapes(id)] = true;
    for (std::size_t index = 0; index < program_.steps.size(); ++index) {
      if (takes_halves_[index] || program_.steps[index].is<Reshape>()) continue;
      for (const Id id : program_.steps[index].inputs) {
        if (id != no_id) needs_floats[before_reshapes(id)] = true;
      }
    }
    for (Id id = 0; id < needs_floats.size(); ++id) {
      if (comes_from_half_layer(id) && !needs_floats[before_reshapes(id)])
        program_.slots[id].type = DataType::bfloat16;
    }
  }

  Step as_half_layer(const Step& step) {
    Emitter emitter{program_, step.origin};
    const auto rounded = [&](Id id) {
      const auto [entry, is_new] = rounded_.try_emplace(id);
      if (is_new) entry->second = cast_to(emitter, id, DataType::bfloat16);
      return entry->second;
    };
    const auto list = [&](const std::vector<float>& values) {
      return values.empty() ? no_id : emitter.constant(Tensor{values, {std::ssize(values)}});
    };
    const Layer& floats = *step.as<Layer>();
    HalfLayer layer{emitter.type(step.outputs[0]) == DataType::float32 ? HalfLayer::Output::floats
                                                                       : HalfLayer::Output::halves};
    layer.activation = floats.activation;
    if (const auto* conv = step.as<Convolution>()) layer.conv = conv->layer;
    if (const auto* product = step.as<MatrixProduct>()) layer.transposed = product->transposed;
    std::vector<Id> inputs(HalfLayer::input_count, no_id);
    inputs[HalfLayer::data] = rounded(step.inputs[0]);
    inputs[HalfLayer::weights] = rounded(step.inputs[1]);
    inputs[HalfLayer::scale] = list(floats.scale);
    inputs[HalfLayer::bias] = list(floats.bias);
    if (step.inputs.size() == 3) inputs[HalfLayer::residual] = step.inputs[2];
    return {layer, inputs, step.outputs, step.origin, step.flops, step.arguments};
  }

  Program& program_;
  const CpuSettings& cpu_;
  std::vector<bool> takes_halves_;  ///< For each step as they were.
  std::map<Id, Id> rounded_;
};

inline void keep_tensors_in_bf16(Program& program, const CpuSettings& cpu) {
  HalfTensorPass{program, cpu}.run();
}

}  // namespace sennit::detail
