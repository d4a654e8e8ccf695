#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/plan/arena_order.hpp>
#include <sennit/plan/program.hpp>
#include <sennit/plan/step_dag.hpp>

namespace sennit::detail {

/// One input of a run or of a plan. It refers to the caller's memory.
struct InputView {
  DataType type = DataType::float32;
  std::span<const int64_t> shape{};
  const std::byte* values = nullptr;  ///< Null if a plan is made for the shape alone.

  [[nodiscard]] std::span<const std::byte> bytes() const {
    return {values, to_size(tensor_bytes(type, shape))};
  }
};

struct PlanRequest {
  std::span<const InputView> inputs;
  /// For each extent of each input, whether the plan should serve other values too. If it is empty,
  /// none should, and whatever follows from the shapes is computed once.
  std::vector<bool> varying{};
  std::span<const GrowingState> growing{};
};

/// The values of a plan's formulas for one set of input shapes.
struct FormulaValues {
  Shape inputs;  ///< All inputs' extents, one input after the other.
  Shape all;
};

/// The inputs that a plan serves.
struct PlanKey {
  static constexpr int64_t any = -1;

  std::vector<std::size_t> ranks{};
  Shape extents{};  ///< All inputs' extents, with `any` where the formulas' guards decide.
  /// Each input's values if the plan depends on them, or else null.
  std::vector<std::shared_ptr<const Tensor>> values{};
  std::unique_ptr<SizeFormulas> formulas = std::make_unique<SizeFormulas>();

  [[nodiscard]] FormulaValues make_values() const {
    return {Shape(extents.size()), Shape(formulas->size())};
  }

  /// Returns whether the plan serves these inputs, and if so fills `result`, which must come from
  /// `make_values`.
  bool serves(std::span<const InputView> inputs, FormulaValues& result) const {
    std::size_t position = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].shape.size() != ranks[i]) return false;
      for (const int64_t extent : inputs[i].shape) {
        if (extents[position] != any && extents[position] != extent) return false;
        result.inputs[position++] = extent;
      }
      if (!values[i] || values[i]->size() == 0) continue;
      const std::span<const std::byte> bytes = values[i]->bytes();
      if (inputs[i].values == nullptr || size_of(inputs[i].shape) != values[i]->size() ||
          !std::equal(bytes.begin(), bytes.end(), inputs[i].values))
        return false;
    }
    return formulas->evaluate(result.inputs, result.all);
  }
};

/// A program with its kernels, and with formulas for its shapes and addresses. It never changes,
/// and threads share it. A `Binding` applies it to one set of shapes.
struct Plan {
  /// One tensor of a call.
  struct Operand {
    enum class Home { none, arena, device_arena, constant, input, output };

    DataType type = DataType::float32;
    std::size_t rank = 0;
    Home home = Home::none;
    std::size_t index =
        0;              ///< The arena's boundary, or which constant, input or output it lies in.
    Extent offset = 0;  ///< The bytes from there.
  };

  struct Call {
    std::unique_ptr<const StepKernel> kernel;
    Range operands;      ///< The inputs and then the outputs.
    std::size_t inputs;  ///< How many of the operands are inputs.
    /// In `extents`: each operand's shape and strides, and then the step's arguments.
    Range extents;
    bool varies;  ///< Whether any of those may differ from shape to shape.
    const GraphNode* origin;
    std::string_view kernel_name;
    Flops flops;
    std::size_t stage;  ///< The pipeline stage. Calls are sorted by it.
    /// True for a device's kernel or a transfer. If false, `kernel` is an `Operation`.
    bool on_device;
  };

  WeightStore::Claim claim{};  ///< The first member, so that it outlives the kernels.
  PlanKey key{};
  std::vector<Call> calls{};
  StepDag dag{};
  std::vector<Operand> operands{};
  Extents extents{};
  ArenaOrder arena{};
  ArenaOrder device_arena{};
  /// Constant data, in host or device memory.
  std::vector<std::shared_ptr<const std::byte>> constants{};
  std::vector<SlotType> outputs{};
  /// For each growing state, true if the plan only appends to it. A run must then give the input
  /// and the output one address, and otherwise two that do not overlap.
  std::vector<bool> appends{};
};

}  // namespace sennit::detail
