#pragma once

// A graph for given input shapes: its operators have become steps, and every tensor has extents.

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <vector>

#include <sennit/graph/blame.hpp>
#include <sennit/plan/primitive.hpp>
#include <sennit/plan/weight_store.hpp>

namespace sennit::detail {

/// The index of a tensor in a program.
using Id = std::size_t;
inline constexpr Id no_id = std::numeric_limits<Id>::max();

/// A step's floating-point operations: `each` for every one of `count` values.
struct Flops {
  double each = 0;
  Extent count = 1;

  [[nodiscard]] double current() const { return each * static_cast<double>(count.current()); }
  void add(const Flops& other) {
    if (count.current() > 0) each += other.current() / static_cast<double>(count.current());
  }
};

struct Step {
  SharedPrimitive primitive;
  std::vector<Id> inputs;  ///< `no_id` stands for an optional input that is left out.
  std::vector<Id> outputs;
  /// The node that the step comes from, or null for a step that the planner added at the model's
  /// edge.
  const GraphNode* origin;
  Flops flops{};
  Extents arguments{};  ///< Integers that may differ from shape to shape, such as a slice's start.
  std::size_t stage = 0;

  template <class T>
  [[nodiscard]] const T* as() const {
    return primitive.as<T>();
  }
  template <class T>
  [[nodiscard]] bool is() const {
    return as<T>() != nullptr;
  }
  /// Returns whether the step must not round its operands, whatever the model's precision.
  [[nodiscard]] bool keeps_float32() const { return origin != nullptr && origin->keeps_float32; }

  [[nodiscard]] bool is_view() const { return primitive->as_view() != nullptr; }
};

/// A tensor in a program. Each of its extents is either a constant, or at least 2 for all shapes
/// that the plan serves.
struct Slot : SlotType {
  Constant* constant = nullptr;  ///< The slot's values, if they are the same in every run.
  /// The index of the producing step. After steps move, `number_steps` must renew it.
  std::size_t step = no_id;
  bool on_device = false;

  /// Returns whether a run finds the slot's values with the plan, and does not compute them.
  [[nodiscard]] bool is_stored() const { return constant != nullptr && step == no_id; }
};

class Emitter;

/// The gradient of several steps at once, where that is cheaper than going back through each.
struct GradientShortcut {
  std::vector<Id> inputs;  ///< With none, the step stops the gradient.
  /// Takes the output's gradient, and returns the gradients of `inputs`.
  std::function<std::vector<Id>(Emitter& emitter, Id gradient)> rule;
};

/// One step for the CPU that computes what several others do, which are its decomposition.
struct FusedStep {
  Step step;
  /// The decomposition's inner values are the slots from this one up to the step's output.
  Id first_inner;
};

/// An output that is the next run's input, and grows along `axis`. Both lie with that axis
/// outermost, so that the input can be the start of the output.
struct GrowingState {
  std::size_t input;
  std::size_t output;
  std::size_t axis;

  [[nodiscard]] Dims order(std::size_t rank) const {
    Dims axes = row_major_order(rank);
    if (axis >= rank) fail({"the growing axis is ", axis, ", but the tensor has ", rank, " axes."});
    for (std::size_t i = axis; i > 0; --i) std::swap(axes[i], axes[i - 1]);
    return axes;
  }
};

/// A list of steps over tensors, which are called slots. Each step comes after the producers of its
/// inputs.
struct Program {
  WeightStore* store;
  std::vector<Slot> slots{};
  std::vector<Step> steps{};
  std::vector<Id> inputs{};  ///< A whole graph's inputs are its first slots.
  std::vector<Id> outputs{};
  std::vector<GrowingState> growing{};
  /// How many of the last outputs stay in the device's memory.
  std::size_t device_outputs = 0;
  std::map<Id, GradientShortcut> shortcuts{};  ///< Keyed by the output whose gradient they take.
  std::map<Id, Id> updates{};                  ///< The next values of running statistics.
  std::map<Id, FusedStep> fused_steps{};       ///< Keyed by their outputs.

  [[gnu::noinline]] Id add(Slot slot) {
    slots.push_back(std::move(slot));
    return slots.size() - 1;
  }

  [[gnu::noinline]] void add(Step step) { steps.push_back(std::move(step)); }

  Id add(Constant* constant) {
    return add(Slot{{constant->type.type, constant->type.shape}, constant});
  }

  /// Returns the step that produces a slot, or null.
  [[nodiscard]] const Step* producer(Id id) const {
    return slots[id].step != no_id ? &steps[slots[id].step] : nullptr;
  }

  /// Returns how often each slot is read. Being an output of the program counts as a read.
  [[nodiscard]] std::vector<std::size_t> count_readers() const {
    std::vector<std::size_t> readers(slots.size());
    for (const Id id : outputs) ++readers[id];
    for (const Step& step : steps) {
      for (const Id id : step.inputs) {
        if (id != no_id) ++readers[id];
      }
    }
    return readers;
  }

  void number_steps() {
    for (Slot& slot : slots) slot.step = no_id;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const Id id : steps[i].outputs) slots[id].step = i;
    }
  }

  /// Erases the steps that a pass has left without outputs.
  void erase_removed_steps() {
    for (Step& step : std::exchange(steps, {})) {
      if (!step.outputs.empty()) add(std::move(step));
    }
    number_steps();
  }
};

}  // namespace sennit::detail
