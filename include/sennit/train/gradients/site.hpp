#pragma once

#include <span>
#include <vector>

#include <sennit/ops/recurrence.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail {

/// One step, as its gradient's rule sees it.
class GradientSite : public Emitter {
 public:
  /// For each slot: whether it depends on a parameter, and its gradient so far.
  struct Flow {
    std::vector<bool> varies;
    std::vector<Id> gradients;
  };

  GradientSite(Program& program, std::size_t index, Flow& flow)
      : Emitter(program, program.steps[index].origin),
        step(program.steps[index]),
        index_(index),
        flow_(flow) {}

  const Step step;  ///< The forward step. It is a copy, since adding a step may move the others.

  [[nodiscard]] Id in(std::size_t index) const { return step.inputs[index]; }
  [[nodiscard]] Id out() const { return step.outputs[0]; }
  /// Returns the gradient of one of the step's outputs. Of several outputs, some may have `no_id`.
  [[nodiscard]] Id gradient(std::size_t output = 0) const {
    return flow_.gradients[step.outputs[output]];
  }
  [[nodiscard]] bool varies(Id id) const { return id != no_id && flow_.varies[id]; }

  /// Returns the step that produces a value, or null.
  [[nodiscard]] const Step* producer(Id id) const { return program().producer(id); }

  /// Returns the cost of a step that does `factor` times the forward step's arithmetic.
  [[nodiscard]] StepDetails costing(double factor) const {
    return {{factor * step.flops.current()}};
  }

  /// Adds to a value's gradient. Where the value was broadcast, `term` is summed.
  void add_to(Id id, Id term) {
    if (!varies(id)) return;
    if (size(term) != size(id))
      term = reduce_axes(*this, Reduction::sum, term, broadcast_axes(id, term));
    term = reshape(term, shape(id));
    Id& total = flow_.gradients[id];
    total = total == no_id ? term : map(*this, Function::add, total, term);
  }

  /// Adds `make()` to the gradient of the step's input `input`. `make` is called only if that input
  /// needs a gradient.
  template <class Make>
  void pass(std::size_t input, const Make& make) {
    if (varies(in(input))) add_to(in(input), make());
  }

  /// Returns the axes of `whole` along which `part` is broadcast.
  [[nodiscard]] std::vector<std::size_t> broadcast_axes(Id part, Id whole) const {
    const Extents aligned = joined(Extents(rank(whole) - rank(part), 1), shape(part));
    std::vector<std::size_t> axes;
    for (std::size_t axis = 0; axis < aligned.size(); ++axis) {
      if (aligned[axis] == 1) axes.push_back(axis);
    }
    return axes;
  }

  /// Makes this step, a recurrence, keep a tape, and gives the value that stands for it.
  Id record() {
    const Id tape = program().add(Slot{{DataType::float32, {1}}, nullptr, index_});
    Recurrence recording = *step.as<Recurrence>();
    recording.records = true;
    program().steps[index_].primitive = std::move(recording);
    program().steps[index_].outputs.push_back(tape);
    return tape;
  }

 private:
  std::size_t index_;
  Flow& flow_;
};

[[noreturn]] inline void refuse_gradient() {
  fail(ErrorCode::unsupported,
       {"it has no gradient, but lies between a parameter and the loss; freeze the parameters "
        "before it."});
}

}  // namespace sennit::detail
