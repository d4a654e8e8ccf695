#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/plan/arena_order.hpp>
#include <sennit/plan/program.hpp>
#include <sennit/plan/segment.hpp>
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

inline void require_declared_type(const Port& output, DataType type) {
  if (type != output.type.value_or(type))
    fail({"the output \"", output.name, "\" is ", to_string(type), ", but is declared as ",
          to_string(output.type.value_or(type)), "."});
}

struct PlanRequest {
  std::span<const InputView> inputs;
  /// For each extent of each input, whether the plan should serve other values too. If it is empty,
  /// none should, and whatever follows from the shapes is computed once.
  std::vector<bool> varying{};
  std::span<const GrowingState> growing{};
  /// If true, `NeedsSegments` is thrown for a graph that needs them. Otherwise such a graph is
  /// refused, unless it can be planned for its inputs' values.
  bool may_need_segments = false;
};

/// The values of a plan's formulas for one set of input shapes.
struct FormulaValues {
  Shape inputs;  ///< The numbers that `PlanKey::for_each_number` visits.
  Shape all;
};

/// The inputs that a plan serves.
struct PlanKey {
  static constexpr int64_t any = -1;

  std::vector<DataType> types{};
  std::vector<std::size_t> ranks{};
  Shape extents{};  ///< The inputs' numbers, with `any` where the formulas' guards decide.
  /// For each input of a segment, how many of its values have formulas: none, or all.
  std::vector<std::size_t> open_values{};
  /// Each input's values if the plan depends on them, or else null.
  std::vector<std::shared_ptr<const Tensor>> values{};
  std::unique_ptr<SizeFormulas> formulas = std::make_unique<SizeFormulas>();

  [[nodiscard]] FormulaValues make_values() const {
    return {Shape(extents.size()), Shape(formulas->size())};
  }

  [[nodiscard]] bool pins_values() const {
    return std::any_of(values.begin(), values.end(),
                       [](const auto& one) { return one != nullptr; });
  }

  /// Calls `visit(position, number)` for each input's extents, and then for its values if they have
  /// formulas. Stops, and returns false, as soon as `visit` does. The ranks must be the plan's.
  template <class Visit>
  bool for_each_number(std::span<const InputView> inputs, const Visit& visit) const {
    std::size_t position = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (const int64_t extent : inputs[i].shape) {
        if (!visit(position++, extent)) return false;
      }
      for (std::size_t j = 0; j < open_values[i]; ++j) {
        int64_t value = 0;
        widen_values(inputs[i].type, inputs[i].values, static_cast<int64_t>(j), 1, 1, &value);
        if (!visit(position++, value)) return false;
      }
    }
    return true;
  }

  /// Returns whether the plan serves these inputs, and if so fills `result`, which must come from
  /// `make_values`.
  bool serves(std::span<const InputView> inputs, FormulaValues& result) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].type != types[i] || inputs[i].shape.size() != ranks[i]) return false;
      if (!values[i] || values[i]->size() == 0) continue;
      const std::span<const std::byte> bytes = values[i]->bytes();
      if (inputs[i].values == nullptr || size_of(inputs[i].shape) != values[i]->size() ||
          !std::equal(bytes.begin(), bytes.end(), inputs[i].values))
        return false;
    }
    const auto fits = [&](std::size_t position, int64_t number) {
      result.inputs[position] = number;
      return extents[position] == any || extents[position] == number;
    };
    if (!for_each_number(inputs, fits)) return false;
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
  SegmentEdges edges{};  ///< Empty for the plan of a whole graph.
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
