#pragma once

// Fusions: small named rewrites, each of which looks at one step and at those before it.

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/plan/program.hpp>

namespace sennit::detail {

/// A program while it is rewritten. Its functions keep each slot's producer and number of readers
/// up to date. A step that is removed keeps its place, with no outputs, until `finish`.
class Editor {
 public:
  /// A flag for each slot, which a rewrite may work out once for the whole program and keep here.
  std::vector<bool> marks;

  explicit Editor(Program& program) : program_(program), readers_(program.count_readers()) {
    program.number_steps();
  }

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] WeightStore& store() const { return *program_.store; }
  [[nodiscard]] const Slot& slot(Id id) const { return program_.slots[id]; }

  /// Returns the values of a slot that is stored.
  [[nodiscard]] const Tensor& values(Id id) const { return *store().values(*slot(id).constant); }

  /// Returns the step that produces a value if that value has exactly one reader, or else null.
  [[nodiscard]] Step* sole_producer(Id id) const {
    return readers_[id] == 1 && slot(id).step != no_id ? &program_.steps[slot(id).step] : nullptr;
  }

  Id add_constant(Tensor tensor) {
    readers_.push_back(0);
    return program_.add(store().literal(std::move(tensor)));
  }

  /// Adds a view of an input of the program, or of another such view.
  Id add_view_of_input(const SharedPrimitive& view, Id input, const Extents& shape) {
    const Id output = program_.add(Slot{{slot(input).type, shape}});
    readers_.push_back(0);
    ++readers_[input];
    first_steps_.push_back({view, {input}, {output}, nullptr});
    return output;
  }

  void set_inputs(Step& step, const std::vector<Id>& inputs) {
    for (const Id id : inputs) ++readers_[id];
    for (const Id id : step.inputs) --readers_[id];
    step.inputs = inputs;
  }

  /// Removes a step whose outputs are no longer read.
  void remove(Step& step) {
    set_inputs(step, {});
    step.outputs.clear();
  }

  /// Lets `earlier` give the outputs of `later`, which is removed.
  void merge(Step& earlier, Step& later) {
    const std::size_t place = slot(earlier.outputs[0]).step;
    earlier.outputs = later.outputs;
    for (const Id id : earlier.outputs) program_.slots[id].step = place;
    remove(later);
  }

  /// Like `merge`, but the merged step takes the place of `later`, so it may read any value that
  /// exists there.
  void merge_at_later(Step& earlier, Step& later) {
    earlier.outputs = later.outputs;
    remove(later);
    std::swap(earlier, later);
  }

  void finish() {
    for (Step& step : std::exchange(program_.steps, std::move(first_steps_)))
      program_.add(std::move(step));
    program_.erase_removed_steps();
  }

 private:
  Program& program_;
  std::vector<std::size_t> readers_;
  std::vector<Step> first_steps_;
};

struct Rewrite {
  std::string_view name;
  /// Rewrites the step if it matches. It may change the results by rounding at most.
  void (*apply)(Editor& editor, Step& step);
};

/// Goes through the steps in order, and tries each rewrite on each step that is still there.
inline void apply_rewrites(Program& program, std::span<const Rewrite* const> rewrites) {
  Editor editor{program};
  for (Step& step : program.steps) {
    for (const Rewrite* rewrite : rewrites) {
      if (!step.outputs.empty()) rewrite->apply(editor, step);
    }
  }
  editor.finish();
}

}  // namespace sennit::detail
