#pragma once

// Chooses every tensor's strides, and the buffer that it lies in.
//
// The problem. Files give shapes in NCHW, convolutions want their channels contiguous (NHWC), and
// some kernels want row-major tensors. Copying at each transpose, slice, reshape and concatenation
// would be slow. So shapes stay in the file's order, and NHWC is only a choice of strides.
// Transposes, slices and most reshapes are then free views, and opposite transposes cancel.
//
// The algorithm. A *root* is a tensor that is no view of another.
//
// 1. Go through the steps in order. A kernel's output is a new root, dense in the order of axes
//    that suits the kernel; an element-wise step follows its largest input. A view gets its
//    strides from its input. Where a kernel or a reshape cannot take the strides that it is given,
//    a `Relayout` step copies the tensor, once for all readers that want the same order.
// 2. Make each of the program's outputs the whole of a row-major root, by a copy if need be. A
//    state that grows has its growing axis outermost instead, as an input and as an output.
// 3. *Nest* the inputs of each concatenation inside its output where that is allowed, so that
//    their producers write them in place. A nested root may have gaps.
// 4. `place` works out the final owners, offsets and strides: first of the nested roots, from
//    the outermost in, and then of the views.
//
// The invariants. Step 3 changes strides on which step 1 has already relied, so:
//
// - Whatever needs a root to stay dense *pins* it, and a pinned root is never nested. Inputs,
//   constants, outputs, the operands of row-major kernels and of transfers, and the sources of
//   reshapes that merge or split axes are all pinned.
// - Nesting keeps a root's order of axes and its contiguous axis, which is all that other readers
//   rely on. It also pins the root, so no root lies in two places.
// - No two outputs share a root, and no output lies in an input or a constant.
//
// An example. Two convolutions give a and b, each [1, 8, 4, 4] with the strides [128, 1, 32, 8].
// The concatenation c of the two along the channels is [1, 16, 4, 4] with the strides [256, 1, 64,
// 16]. Both are nested: they take c's strides, at the offsets 0 and 8, and nothing is copied. If a
// `Gather` also reads a, it gets a row-major copy, and a is still nested.

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/plan/copies.hpp>
#include <sennit/plan/views.hpp>

namespace sennit::detail {

struct Layout {
  /// For each slot, the slot that owns the memory it lies in. `places` has its offset and strides
  /// there.
  std::vector<Id> owners;
  std::vector<Placement> places;
};

class LayoutPass final : LayoutSite {
 public:
  LayoutPass(Program& program, bool use_views) : program_(program), use_views_(use_views) {}

  Layout run() {
    for (Id id = 0; id < program_.slots.size(); ++id)
      infos_.push_back({id, dense_strides(shape_of(id)), true});
    std::vector<Dims> output_orders;
    output_orders.reserve(program_.outputs.size());
    for (const Id id : program_.outputs) output_orders.push_back(row_major(id));
    for (const GrowingState& state : program_.growing) {
      const Extents& input = shape_of(program_.inputs[state.input]);
      infos_[program_.inputs[state.input]].strides =
          dense_strides(input, state.order(input.size()));
      output_orders[state.output] = state.order(shape_of(program_.outputs[state.output]).size());
      infos_[program_.outputs[state.output]].state = &state;
    }
    for (Step& step : std::exchange(program_.steps, {})) {
      step_ = &step;
      if (step.is_view()) {
        add_view(step);
      } else {
        step.primitive->lay_out(*this);
        program_.add(std::move(step));
      }
    }
    step_ = nullptr;
    for (std::size_t i = 0; i < output_orders.size(); ++i)
      program_.outputs[i] = as_output(program_.outputs[i], output_orders[i]);
    if (use_views_) nest_concatenations();
    return place();
  }

 private:
  struct Info {
    Id root = no_id;    ///< The slot that this one is a view of, or itself.
    Extents strides{};  ///< The slot's strides for as long as its root is dense.
    /// True if this root must stay dense, so it cannot be placed inside a concatenation.
    bool pinned = false;
    /// True if a step writes this root, and no output of the program has claimed it yet.
    bool is_unclaimed = false;
    const GrowingState* state = nullptr;  ///< The state that this slot is the next value of.
  };

  /// Says that `part` lies inside the concatenation `whole`, from index `start` along `axis`.
  struct Nest {
    Id part;
    Id whole;
    std::size_t axis;
    Extent start;
  };

  [[nodiscard]] Id in(std::size_t input) const { return step_->inputs[input]; }

  [[nodiscard]] std::size_t inputs() const override { return step_->inputs.size(); }
  [[nodiscard]] bool has(std::size_t input) const override { return in(input) != no_id; }
  [[nodiscard]] const Extents& shape(std::size_t input) const override {
    return shape_of(in(input));
  }
  [[nodiscard]] const Extents& strides(std::size_t input) const override {
    return infos_[in(input)].strides;
  }
  [[nodiscard]] bool is_stored(std::size_t input) const override {
    return program_.slots[in(input)].is_stored();
  }
  [[nodiscard]] Dims order(std::size_t input) const override { return order_of(in(input)); }

  [[nodiscard]] Dims leading_order() const override {
    const Id output = step_->outputs[0];
    const std::size_t rank = shape_of(output).size();
    if (const GrowingState* state = infos_[output].state) return state->order(rank);
    Id leader = in(0);
    for (const Id id : step_->inputs) {
      if (leads(id, leader)) leader = id;
    }
    // Where the leader says nothing of an axis, or is a scalar, row-major is the best guess.
    const Extents& from = shape_of(leader);
    if (same_strides(from, dense_strides(from, order_of(leader)), dense_strides(from)))
      return row_major(output);
    return order_by(shape_of(output), broadcast_strides(from, infos_[leader].strides, rank));
  }

  void read_dense(std::size_t input, const Dims& axes) override {
    if (!is_dense(in(input), axes)) step_->inputs[input] = shared_copy(in(input), axes);
    pin(in(input));
  }

  void read_rows(std::size_t input, const Dims& axes) override {
    const std::size_t last = to_size(axes.back());
    bool fits = shape(input)[last] == 1 || strides(input)[last] == 1;
    for (const Extent& stride : strides(input)) fits = fits && stride >= 0;
    if (!fits) step_->inputs[input] = shared_copy(in(input), axes);
  }

  void write_output(std::size_t output, const Dims& axes) override {
    make_root(step_->outputs[output], axes);
  }

  void write_dense(const Dims& axes) override {
    write(axes);
    pin(step_->outputs[0]);
  }

  void use_row_major() override {
    for (std::size_t i = 0; i < inputs(); ++i) {
      if (in(i) != no_id) read_dense(i, row_major(in(i)));
    }
    for (const Id id : step_->outputs) {
      make_root(id, row_major(id));
      pin(id);
    }
  }

  static Dims order_by(const Extents& extents, const Extents& steps) {
    return axis_order(Dims{extents.current()}, Dims{steps.current()});
  }

  [[nodiscard]] const Extents& shape_of(Id id) const { return program_.slots[id].shape; }
  [[nodiscard]] Dims row_major(Id id) const { return row_major_order(shape_of(id).size()); }
  [[nodiscard]] Dims order_of(Id id) const { return order_by(shape_of(id), infos_[id].strides); }
  [[nodiscard]] bool is_dense(Id id, const Dims& axes) const {
    return same_strides(shape_of(id), infos_[id].strides, dense_strides(shape_of(id), axes));
  }
  void pin(Id id) { infos_[infos_[id].root].pinned = true; }

  /// Returns whether an output should rather follow `a` than `b`: one that is not constant, then
  /// the larger, and of two images of one size the one in NHWC.
  [[nodiscard]] bool leads(Id a, Id b) const {
    const Slot& first = program_.slots[a];
    const Slot& second = program_.slots[b];
    if ((first.constant == nullptr) != (second.constant == nullptr))
      return first.constant == nullptr;
    if (first.size() != second.size()) return first.size() > second.size();
    const auto is_nhwc = [&, this](Id id) {
      return shape_of(id).size() == 4 && infos_[id].strides[1] == 1;
    };
    return is_nhwc(a) && !is_nhwc(b);
  }

  void make_root(Id id, const Dims& axes) {
    infos_[id] = {id, dense_strides(shape_of(id), axes), false, true};
  }

  Id add_like(Id id) {
    infos_.emplace_back();
    const Slot& like = program_.slots[id];
    return program_.add(Slot{{like.type, like.shape}, nullptr, no_id, like.on_device});
  }

  void add_copy(Id from, Id to, const Dims& axes) {
    make_root(to, axes);
    program_.add(Step{Relayout{}, {from}, {to}, step_ != nullptr ? step_->origin : nullptr});
  }

  /// Returns a copy of a slot in this order of axes, which all who ask for it share.
  Id shared_copy(Id id, const Dims& axes) {
    const auto [entry, is_new] = copies_.try_emplace(Key{}.add(id, axes).bytes(), infos_.size());
    if (is_new) add_copy(id, add_like(id), axes);
    return entry->second;
  }

  [[nodiscard]] std::optional<Placement> place_view(const Step& step,
                                                    const Placement& input) const {
    return step.primitive->as_view()->place(
        {shape_of(step.inputs[0]), shape_of(step.outputs[0]), step.arguments}, input);
  }

  /// Returns whether a reshape merges or splits axes, and does more than add or drop those of 1.
  [[nodiscard]] bool regroups(const Step& step) const {
    const auto without_ones = [&, this](Id id) {
      Extents extents;
      for (const Extent& extent : shape_of(id)) {
        if (extent != 1) extents.push_back(extent);
      }
      return extents;
    };
    return step.is<Reshape>() &&
           !may_assume_equal(without_ones(step.inputs[0]), without_ones(step.outputs[0]));
  }

  /// Returns the order for the copy that a reshape needs. A long contiguous axis that the reshape
  /// leaves whole, such as an image's channels, stays contiguous, which spares two transpositions.
  /// So does one that it merges with a short axis, as a channel shuffle does.
  [[nodiscard]] Dims order_for_reshape(const Step& step) const {
    const std::size_t axis = to_size(order(0).back());
    if (shape(0)[axis].current() < 16) return row_major(in(0));
    const auto suits = [&, this](const Dims& axes) {
      return place_view(step, {0, dense_strides(shape(0), axes)}).has_value();
    };
    Dims kept = order_ending_in(axis, shape(0).size());
    if (suits(kept)) return kept;
    if (axis + 1 < kept.size() && shape(0)[axis + 1].current() < 16) {
      // Moves the short axis to the end, so that the order ends in `axis, axis + 1`.
      for (std::size_t i = axis + 1; i < kept.size(); ++i) std::swap(kept[i - 1], kept[i]);
      if (suits(kept)) return kept;
    }
    return row_major(in(0));
  }

  void add_view(Step& step) {
    const Id output = step.outputs[0];
    if (!place_view(step, {0, strides(0)})) read_dense(0, order_for_reshape(step));
    if (regroups(step)) pin(in(0));
    const Info info{infos_[in(0)].root, place_view(step, {0, strides(0)}).value().strides};
    const Id view = use_views_ ? output : add_like(output);
    infos_[view] = info;
    step.outputs[0] = view;
    program_.add(step);
    if (!use_views_) add_copy(view, output, row_major(output));
  }

  Id as_output(Id id, const Dims& axes) {
    const Id root = infos_[id].root;
    if (!infos_[root].is_unclaimed || !is_dense(id, axes) ||
        !may_assume_equal(program_.slots[id].size(), program_.slots[root].size())) {
      const Id copy = add_like(id);
      add_copy(id, copy, axes);
      id = copy;
    }
    pin(id);
    infos_[infos_[id].root].is_unclaimed = false;
    return id;
  }

  void nest_concatenations() {
    for (const Step& step : program_.steps) {
      const auto* concat = step.as<Concat>();
      if (concat == nullptr) continue;
      const Id whole = step.outputs[0];
      Extent start = 0;
      for (const Id part : step.inputs) {
        Info& info = infos_[part];
        // The part's readers rely on its order of axes, and on which axis is contiguous.
        if (info.root == part && !info.pinned && program_.slots[whole].size() > 0 &&
            infos_[whole].strides[to_size(order_of(part).back())] == 1 &&
            is_dense(part, order_of(whole))) {
          nests_.push_back({part, whole, concat->axis, start});
          info.pinned = true;
        }
        start += shape_of(part)[concat->axis];
      }
    }
  }

  [[nodiscard]] Layout place() const {
    Layout result;
    for (Id id = 0; id < infos_.size(); ++id) {
      result.owners.push_back(id);
      result.places.push_back({0, infos_[id].strides});
    }
    for (std::size_t i = nests_.size(); i-- > 0;) {
      const Nest& nest = nests_[i];
      const Placement& outer = result.places[nest.whole];
      result.owners[nest.part] = result.owners[nest.whole];
      result.places[nest.part] = {outer.offset + nest.start * outer.strides[nest.axis],
                                  outer.strides};
    }
    for (const Step& step : program_.steps) {
      if (!step.is_view()) continue;
      result.owners[step.outputs[0]] = result.owners[step.inputs[0]];
      result.places[step.outputs[0]] = place_view(step, result.places[step.inputs[0]]).value();
    }
    return result;
  }

  Program& program_;
  bool use_views_;
  Step* step_ = nullptr;  ///< The step that is being laid out.
  std::vector<Info> infos_;
  std::unordered_map<std::string, Id> copies_;
  std::vector<Nest> nests_;  ///< The parts that lie inside concatenations, the innermost first.
};

/// Chooses the strides, and adds the copies that are needed to `program`. Afterwards each of the
/// program's outputs fills a buffer of its own.
inline Layout lay_out(Program& program, bool use_views) {
  return LayoutPass{program, use_views}.run();
}

}  // namespace sennit::detail
