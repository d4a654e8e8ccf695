#pragma once

// What the planner and the executors ask of a step's kernel.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <sennit/core/context.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/kernel_choices.hpp>
#include <sennit/core/strided.hpp>

namespace sennit::detail {

/// A step's tensors and integer arguments, for one set of the model's input shapes. An input that
/// is left out has no axes.
struct StepShapes {
  std::span<const Strided> inputs;
  std::span<const Strided> outputs;
  std::span<const int64_t> arguments;
};

/// What a kernel changes as it is bound and as it runs. Each run under way has its own.
struct OperationState {
  OperationState() = default;
  OperationState(const OperationState&) = delete;
  OperationState& operator=(const OperationState&) = delete;
  virtual ~OperationState() = default;
};

/// A kernel's arguments in one run: the address of each input, and then of each output.
struct Operands {
  std::span<std::byte* const> addresses;
  OperationState* state;
  /// The caller's floating-point mode, for a user's own code. An operation is called in the
  /// kernels' mode.
  FloatMode callers_mode;

  template <class T = float>
  [[nodiscard]] T* at(std::size_t index) const {
    return reinterpret_cast<T*>(addresses[index]);
  }
};

/// A step's kernel on any device, with its packed weights. It never changes, and threads share it.
class StepKernel {
 public:
  StepKernel() = default;
  StepKernel(const StepKernel&) = delete;
  StepKernel& operator=(const StepKernel&) = delete;
  virtual ~StepKernel() = default;

  [[nodiscard]] virtual std::unique_ptr<OperationState> make_state() const { return nullptr; }

  /// Returns whether `bind` takes other shapes than the kernel was made for. If not, the plan
  /// serves only shapes that leave this step's as they are.
  [[nodiscard]] virtual bool rebinds() const { return false; }

  /// Prepares a state for runs on `shapes`. It must not pack weights, nor allocate if this state
  /// has been bound to these shapes before, and the runs must then allocate nothing either. Ranks,
  /// the order of strides and all extents of 0 or 1 are those that the kernel was made for.
  virtual void bind(const StepShapes& /*shapes*/, OperationState* /*state*/) const {}

  /// Returns the scratch memory that a run of a bound state takes from its context.
  [[nodiscard]] virtual Workspace workspace(const OperationState* /*state*/) const { return {}; }

  /// Returns whether a run reads this input. It is false for weights that the kernel has packed.
  [[nodiscard]] virtual bool reads(std::size_t /*input*/) const { return true; }
  /// Returns the precision in which the kernel multiplies.
  [[nodiscard]] virtual Precision precision() const { return Precision::float32; }
};

/// A step's kernel that runs on the CPU.
class Operation : public StepKernel {
 public:
  virtual void run(Context& context, const Operands& operands) const = 0;
};

/// An operation that binds by making its whole state anew; see `operation_from`.
template <class Make>
class RemadeOperation final : public Operation {
 public:
  explicit RemadeOperation(Make make) : make_(std::move(make)) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }
  [[nodiscard]] bool rebinds() const override { return true; }
  void bind(const StepShapes& shapes, OperationState* state) const override {
    static_cast<State&>(*state).bound = make_(shapes);
  }
  [[nodiscard]] Workspace workspace(const OperationState* state) const override {
    if constexpr (requires { bound(state).workspace(); }) {
      return bound(state).workspace();
    } else {
      return {};
    }
  }
  void run(Context& context, const Operands& operands) const override {
    bound(operands.state).run(context, operands);
  }

 private:
  using Bound = std::invoke_result_t<Make, const StepShapes&>;
  struct State : OperationState {
    Bound bound;
  };

  static const Bound& bound(const OperationState* state) {
    return static_cast<const State&>(*state).bound;
  }

  Make make_;
};

/// Returns a kernel of type `T` as an `Operation`.
template <class T, class... Arguments>
std::unique_ptr<Operation> make_operation(Arguments&&... arguments) {
  // std::make_unique would compile another std::unique_ptr for each type, which is slow.
  return std::unique_ptr<Operation>{new T(std::forward<Arguments>(arguments)...)};
}

/// Makes an operation of a function from `StepShapes` to a small value that has `run(context,
/// operands)`, and `workspace()` if it needs scratch memory. The function must not allocate.
template <class Make>
std::unique_ptr<Operation> operation_from(Make make) {
  return make_operation<RemadeOperation<Make>>(std::move(make));
}

/// Calls `body(tile)` on the team, with subnormal numbers kept. `values` is how many the whole job
/// touches. A lone tile runs in the calling thread's mode, which an operation finds set.
template <class Body>
void run_tiles(Context& context, int64_t tiles, int64_t values, const Body& body,
               TileOrder order = TileOrder::rising) {
  if (tiles == 1) return body(0);
  // Such work waits for memory: about 2 values in the time of a vector multiply-add.
  runner_of(context).run(keeping_subnormals(
      SinglePhaseJob{tiles, static_cast<double>(values) / 2, Workspace{},
                     [&](int64_t tile, Worker& /*worker*/) { body(tile); }, order}));
}

}  // namespace sennit::detail
