#pragma once

// Patterns: each recognises the steps that end in a given one, and emits others that give the same
// value. They see steps and not nodes, since the many spellings of an operator lower to few forms,
// and since shapes and computed constants are known by then.
//
// A pattern only gives the value's readers another value. The old steps go once nothing reads them,
// so an inner value that is an output, or that has a second reader, stays right.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/plan/emitter.hpp>

namespace sennit::detail {

/// What a pass knows of each slot while it changes the program.
struct SlotUses {
  std::vector<std::size_t> readers;
  std::vector<Id> stand_ins;  ///< The slot that has taken this one's place, or `no_id`.

  [[nodiscard]] Id stand_in(Id id) const {
    while (id < stand_ins.size() && stand_ins[id] != no_id) id = stand_ins[id];
    return id;
  }
};

/// One step with one output, as a pattern sees it. Emitting may move the steps, so it ends the life
/// of any pointer to one.
class PatternSite : public Emitter {
 public:
  /// The steps from `end` on are those that patterns have emitted.
  PatternSite(Program& program, std::size_t index, std::size_t end, const SlotUses& uses)
      : Emitter(program, program.steps[index].origin),
        step(program.steps[index]),
        next_(std::min(index + 1, end)),
        end_(end),
        uses_(uses) {}

  const Step step;
  /// Each old value, and the one that takes its place. A pattern may add later steps' outputs here.
  std::vector<std::pair<Id, Id>> replacements;

  [[nodiscard]] Id out() const { return step.outputs[0]; }
  [[nodiscard]] std::size_t readers(Id id) const {
    return id < uses_.readers.size() ? uses_.readers[id] : 0;
  }

  /// Returns the step that computes a value in each run, or null.
  [[nodiscard]] const Step* producer(Id id) const {
    return is_constant(id) ? nullptr : program().producer(id);
  }
  /// Returns `producer(id)` if the value has exactly one reader, or else null.
  [[nodiscard]] const Step* sole_producer(Id id) const {
    return readers(id) == 1 ? producer(id) : nullptr;
  }

  /// Returns up to `most` of the steps that come after this one. Read their inputs through
  /// `before_reshapes`, since those may have been replaced.
  [[nodiscard]] std::span<const Step> next_steps(std::size_t most) const {
    return std::span{program().steps}.subspan(next_, std::min(most, end_ - next_));
  }

  /// Returns the value that a pattern has put in the place of `id`, or else `id`.
  [[nodiscard]] Id current(Id id) const { return uses_.stand_in(id); }

  /// Returns the value whose reshape `id` is, or else `id`. A value that a pattern has replaced
  /// counts as its replacement.
  [[nodiscard]] Id before_reshapes(Id id) const {
    id = uses_.stand_in(id);
    while (producer(id) != nullptr && producer(id)->is<Reshape>())
      id = uses_.stand_in(producer(id)->inputs[0]);
    return id;
  }

  /// Returns the number in a constant of one float32, which may have been broadcast.
  [[nodiscard]] std::optional<double> number(Id id) const {
    while (program().producer(id) != nullptr && program().producer(id)->is_view() &&
           !(is_constant(id) && size(id).current() == 1))
      id = program().producer(id)->inputs[0];
    if (!is_constant(id) || type(id) != DataType::float32 || size(id).current() != 1) return {};
    return static_cast<double>(program().store->values(*program().slots[id].constant)->values()[0]);
  }

 private:
  std::size_t next_;
  std::size_t end_;
  const SlotUses& uses_;
};

struct Pattern {
  /// Patterns run before the fusions of plan/rewriting.hpp, or on what those have left, or once the
  /// layers are final. That last phase is skipped in bf16, and if the options name an algorithm.
  enum class Phase { before_fusions, after_fusions, after_layers };

  std::string_view name;
  Phase phase;
  /// Returns the value that takes the place of the step's output, or `no_id`. It may differ by
  /// rounding at most. The patterns are tried on the new steps too, so they must not undo each
  /// other.
  Id (*replace)(PatternSite& site);
};

class PatternPass {
 public:
  /// If it `keeps_slots`, a replaced step becomes a view of the new value, and no step is removed.
  /// The slots that gradients' shortcuts name then stay valid.
  PatternPass(Program& program, std::vector<const Pattern*> patterns, bool keeps_slots)
      : program_(program),
        patterns_(std::move(patterns)),
        keeps_slots_(keeps_slots),
        old_steps_(program.steps.size()) {}

  void run() {
    program_.number_steps();
    count_live_readers();
    for (std::size_t index = 0; index < old_steps_; ++index) visit(index);
    if (!has_changed_) return;
    for (Id& id : program_.outputs) id = uses_.stand_in(id);
    std::vector<Step> steps = std::exchange(program_.steps, {});
    for (const std::size_t index : order_) {
      if (!steps[index].outputs.empty()) program_.add(std::move(steps[index]));
    }
    program_.number_steps();
  }

 private:
  void count_live_readers() {
    uses_.readers.resize(program_.slots.size());
    for (const Id id : program_.outputs) ++uses_.readers[id];
    for (std::size_t index = program_.steps.size(); index-- > 0;) {
      if (is_read(program_.steps[index])) add_reads(program_.steps[index]);
    }
  }

  [[nodiscard]] bool is_read(const Step& step) const {
    bool read = false;
    for (const Id id : step.outputs) read = read || uses_.readers[id] > 0;
    return read;
  }

  void add_reads(const Step& step) {
    for (const Id id : step.inputs) {
      if (id != no_id) ++uses_.readers[id];
    }
  }

  /// Tries the patterns on a step, and puts it in the order after the steps that they emit.
  void visit(std::size_t index) {  // NOLINT(misc-no-recursion)
    for (Id& id : program_.steps[index].inputs) id = uses_.stand_in(id);
    const std::vector<Id>& outputs = program_.steps[index].outputs;
    if (outputs.size() == 1 && uses_.readers[outputs[0]] > 0 &&
        program_.slots[outputs[0]].constant == nullptr) {
      const std::size_t first_new = program_.steps.size();
      replace(index);
      for (std::size_t added = first_new, end = program_.steps.size(); added < end; ++added)
        visit(added);
    }
    order_.push_back(index);
  }

  void replace(std::size_t index) {
    const std::size_t first_new = program_.steps.size();
    PatternSite site{program_, index, old_steps_, uses_};
    Id value = no_id;
    for (std::size_t i = 0; i < patterns_.size() && value == no_id; ++i)
      value = patterns_[i]->replace(site);
    if (value != no_id) site.replacements.emplace_back(site.out(), value);
    const std::size_t end = program_.steps.size();
    has_changed_ = has_changed_ || value != no_id || end > first_new;
    uses_.readers.resize(program_.slots.size());
    for (std::size_t added = first_new; added < end; ++added) add_reads(program_.steps[added]);
    for (const auto& [old, fresh] : site.replacements) redirect(old, fresh);
    for (std::size_t added = end; added-- > first_new;) remove_if_unread(added);
  }

  void redirect(Id old, Id fresh) {
    const std::size_t index = program_.slots[old].step;
    if (keeps_slots_) {
      program_.steps[index] = {Reshape{}, {fresh}, {old}, program_.steps[index].origin};
      ++uses_.readers[fresh];
      return;
    }
    uses_.stand_ins.resize(program_.slots.size(), no_id);
    uses_.stand_ins[old] = fresh;
    uses_.readers[fresh] += std::exchange(uses_.readers[old], 0);
    remove_if_unread(index);
  }

  /// Removes a step that nothing reads, and then those that only it has read.
  void remove_if_unread(std::size_t first) {
    for (std::vector<std::size_t> open{first}; !keeps_slots_ && !open.empty();) {
      Step& step = program_.steps[open.back()];
      open.pop_back();
      if (is_read(step)) continue;
      step.outputs.clear();
      for (const Id input : std::exchange(step.inputs, {})) {
        const Id id = uses_.stand_in(input);
        if (id != no_id && --uses_.readers[id] == 0 && program_.slots[id].step != no_id)
          open.push_back(program_.slots[id].step);
      }
    }
  }

  Program& program_;
  std::vector<const Pattern*> patterns_;
  bool keeps_slots_;
  std::size_t old_steps_;
  bool has_changed_ = false;
  SlotUses uses_;
  std::vector<std::size_t> order_;  ///< The steps' indices, in the order in which they will run.
};

/// Goes through the steps in order, and tries the patterns of one phase on each until one matches.
inline void apply_patterns(Program& program, std::span<const Pattern* const> patterns,
                           Pattern::Phase phase) {
  std::vector<const Pattern*> chosen;
  for (const Pattern* pattern : patterns) {
    if (pattern->phase == phase) chosen.push_back(pattern);
  }
  PatternPass{program, std::move(chosen), false}.run();
}

}  // namespace sennit::detail
