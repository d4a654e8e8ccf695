#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <sennit/plan/plan.hpp>

namespace sennit::detail {

inline constexpr int64_t max_arena_bytes = int64_t{1} << 35;

/// A plan for one set of input shapes at a time: the kernels' states and the tensors' addresses.
class Binding {
 public:
  explicit Binding(const Plan& plan)
      : plan_(plan),
        values_(plan.key.make_values()),
        boundaries_(plan.arena.boundaries),
        device_boundaries_(plan.device_arena.boundaries),
        addresses_(plan.operands.size()) {
    std::size_t most_operands = 0;
    std::size_t most_extents = 0;
    for (const Plan::Call& call : plan.calls) {
      states_.push_back(call.kernel->make_state());
      most_operands = std::max(most_operands, to_size(call.operands.size()));
      most_extents = std::max(most_extents, to_size(call.extents.size()));
    }
    tensors_.resize(most_operands);
    arguments_.resize(most_extents);
    for (const SlotType& output : plan.outputs) outputs_.push_back(output.current());
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const Home home = plan.operands[i].home;
      if (home == Home::input || home == Home::output) outside_.push_back(i);
    }
  }

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] std::span<const int64_t> values() const { return values_.all; }
  [[nodiscard]] const std::vector<TensorType>& outputs() const { return outputs_; }
  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_; }
  [[nodiscard]] int64_t device_arena_bytes() const { return device_arena_bytes_; }

  /// Binds to inputs that the plan serves, in one pass over the steps whose shapes vary. Returns
  /// false, and does nothing, if it is bound to their shapes already.
  bool bind(std::span<const InputView> inputs) {
    if (is_bound_ && has_shapes(inputs)) return false;
    is_bound_ = false;
    if (!plan_.key.serves(inputs, values_)) fail({"the plan does not serve these inputs."});
    arena_bytes_ = plan_.arena.stretch(values(), boundaries_);
    device_arena_bytes_ = plan_.device_arena.stretch(values(), device_boundaries_);
    bind_outputs();
    for (std::size_t step = 0; step < states_.size(); ++step) {
      if (plan_.calls[step].varies || !has_been_bound_) bind_call(step);
    }
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const Plan::Operand& operand = plan_.operands[i];
      if (operand.home == Home::constant)
        addresses_[i] =
            writable(plan_.constants[operand.index].get()) + operand.offset.in(values());
    }
    arena_ = nullptr;
    is_bound_ = has_been_bound_ = true;
    return true;
  }

  /// Returns the scratch memory that the bound steps take from a context.
  [[nodiscard]] Workspace workspace() const {
    Workspace most;
    for (std::size_t step = 0; step < states_.size(); ++step)
      most = most.covering(plan_.calls[step].kernel->workspace(states_[step].get()));
    return most;
  }

  /// Gives the intermediate values their memory, after `bind`.
  void set_arena(std::byte* arena) {
    if (std::exchange(arena_, arena) != arena) place(Home::arena, arena, boundaries_);
  }
  void set_device_arena(std::byte* arena) { place(Home::device_arena, arena, device_boundaries_); }

  /// Sets the addresses of a run's inputs and outputs, in host or device memory.
  void set_addresses(const auto& input_at, const auto& output_at) {
    for (const std::size_t i : outside_) {
      const Plan::Operand& operand = plan_.operands[i];
      addresses_[i] = (operand.home == Home::input ? writable(input_at(operand.index))
                                                   : output_at(operand.index)) +
                      operand.offset.in(values());
    }
    callers_mode_ = FloatMode::current();
  }

  [[nodiscard]] Operands operands(std::size_t step) const {
    const Range& mine = plan_.calls[step].operands;
    return {
        {addresses_.data() + mine.begin, to_size(mine.size())}, states_[step].get(), callers_mode_};
  }

  /// Runs one of the CPU's steps. The thread must be in the kernels' floating-point mode.
  void run_step(Context& context, std::size_t step) const {
    const Plan::Call& call = plan_.calls[step];
    blaming(call.origin, [&, this] {
      static_cast<const Operation&>(*call.kernel).run(context, operands(step));
    });
  }

 private:
  using Home = Plan::Operand::Home;

  /// Casts away const from an input's or a constant's address, which no kernel writes to.
  static std::byte* writable(const std::byte* bytes) { return const_cast<std::byte*>(bytes); }

  [[nodiscard]] bool has_shapes(std::span<const InputView> inputs) const {
    return plan_.key.for_each_number(inputs, [this](std::size_t position, int64_t number) {
      return values_.inputs[position] == number;
    });
  }

  void bind_outputs() {
    int64_t total = arena_bytes_;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      Shape& shape = outputs_[i].shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        shape[axis] = plan_.outputs[i].shape[axis].in(values());
      total += tensor_bytes(outputs_[i].type, shape);
    }
    if (total > max_arena_bytes)
      fail(ErrorCode::limit_exceeded,
           {"the values of a run take ", total, " bytes, but the limit is 32 GiB."});
  }

  void bind_call(std::size_t step) {
    const Plan::Call& call = plan_.calls[step];
    const Extent* next = plan_.extents.data() + call.extents.begin;
    const std::size_t count = to_size(call.operands.size());
    for (std::size_t i = 0; i < count; ++i) {
      const Plan::Operand& operand = plan_.operands[to_size(call.operands.begin) + i];
      tensors_[i].type = operand.type;
      for (Dims* list : {&tensors_[i].shape, &tensors_[i].strides}) {
        list->clear();
        for (std::size_t axis = 0; axis < operand.rank; ++axis)
          list->push_back(next++->in(values()));
      }
    }
    std::size_t arguments = 0;
    for (; next != plan_.extents.data() + call.extents.end; ++next)
      arguments_[arguments++] = next->in(values());
    const StepShapes shapes{{tensors_.data(), call.inputs},
                            {tensors_.data() + call.inputs, count - call.inputs},
                            {arguments_.data(), arguments}};
    blaming(call.origin, [&] { call.kernel->bind(shapes, states_[step].get()); });
  }

  void place(Home home, std::byte* arena, const Shape& boundaries) {
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const Plan::Operand& operand = plan_.operands[i];
      if (operand.home == home)
        addresses_[i] = arena + boundaries[operand.index] + operand.offset.in(values());
    }
  }

  const Plan& plan_;
  FormulaValues values_;
  Shape boundaries_;  ///< The offset of each of the arena's boundaries.
  Shape device_boundaries_;
  int64_t arena_bytes_ = 0;
  int64_t device_arena_bytes_ = 0;
  std::vector<TensorType> outputs_;
  std::vector<std::unique_ptr<OperationState>> states_;
  std::vector<std::byte*> addresses_;
  /// Indices of the addresses that change with each run: those in inputs and outputs.
  std::vector<std::size_t> outside_;
  std::byte* arena_ = nullptr;  ///< The arena that the addresses are in now.
  FloatMode callers_mode_ = FloatMode::current();
  bool is_bound_ = false;
  bool has_been_bound_ = false;
  // Room for the `StepShapes` of one call.
  std::vector<Strided> tensors_;
  Shape arguments_;
};

}  // namespace sennit::detail
