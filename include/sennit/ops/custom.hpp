#pragma once

// Steps whose kernel is a function on row-major tensors: a user's operator, or a check of ours.

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/graph/custom_operator.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Refers to each of a step's inputs, which have these types.
inline void refer_to_inputs(std::span<const TensorType> types, const Operands& operands,
                            std::vector<TensorRef>& inputs) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    const auto& [type, shape] = types[i];
    inputs[i] = {type, shape, {operands.addresses[i], to_size(tensor_bytes(type, shape))}};
  }
}

/// The tensors of one run of a user's kernel.
struct CustomState : OperationState {
  std::vector<TensorType> input_types;
  std::vector<TensorType> output_types;
  std::vector<TensorRef> inputs;
  std::vector<Tensor> outputs;  ///< Empty for a kernel that writes in place.

  void bind(const StepShapes& shapes) {
    const auto assign = [](std::vector<TensorType>& types, std::span<const Strided> tensors) {
      types.resize(tensors.size());
      for (std::size_t i = 0; i < types.size(); ++i) {
        types[i].type = tensors[i].type;
        types[i].shape.assign(tensors[i].shape.begin(), tensors[i].shape.end());
      }
    };
    assign(input_types, shapes.inputs);
    assign(output_types, shapes.outputs);
    inputs.resize(input_types.size());
  }
};

/// Calls `CustomOperator::kernel`, and copies its results.
class CustomOperation final : public Operation {
 public:
  CustomOperation(const CustomOperator& definition, const Attributes& attributes)
      : definition_(definition), attributes_(attributes) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new CustomState};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<CustomState&>(*given);
    state.bind(shapes);
    state.outputs.resize(shapes.outputs.size());
    reset_outputs(state);
  }

  void run(Context& /*context*/, const Operands& operands) const override {
    auto& state = static_cast<CustomState&>(*operands.state);
    refer_to_inputs(state.input_types, operands, state.inputs);
    reset_outputs(state);
    const ScopedFloatMode mode{operands.callers_mode};
    definition_.kernel(state.inputs, state.outputs, attributes_);
    for (std::size_t i = 0; i < state.outputs.size(); ++i) {
      const Tensor& output = state.outputs[i];
      if (output.type() != state.output_types[i].type ||
          output.shape() != state.output_types[i].shape)
        fail({"its kernel changed the type or the shape of output ", i, "."});
      copy_bytes(output.bytes(), operands.addresses[state.inputs.size() + i]);
    }
  }

 private:
  /// The tensors are reused, and an earlier run may have been another caller's, so they are zeroed.
  static void reset_outputs(CustomState& state) {
    for (std::size_t i = 0; i < state.outputs.size(); ++i) {
      Tensor& output = state.outputs[i];
      output.reset(state.output_types[i].type, state.output_types[i].shape);
      std::fill(output.bytes().begin(), output.bytes().end(), std::byte{});
    }
  }

  const CustomOperator& definition_;
  const Attributes& attributes_;
};

/// A call of `CustomOperator::kernel`. The definition must outlive the plan.
struct Custom final : Primitive {
  static constexpr std::string_view kind = "custom";
  const CustomOperator* definition;

  explicit Custom(const CustomOperator& given) : Primitive(kind), definition(&given) {}

  [[nodiscard]] bool is_pure() const override { return definition->is_pure; }
  [[nodiscard]] bool is_opaque() const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return make_operation<CustomOperation>(*definition, site.step.origin->attributes);
  }
};

}  // namespace sennit::detail
