#pragma once

// Adds steps to a program, and works their shapes out.

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/plan/copies.hpp>
#include <sennit/plan/program.hpp>
#include <sennit/plan/views.hpp>

namespace sennit::detail {

[[gnu::noinline]] inline Extents broadcast_shapes(const Extents& a, const Extents& b) {
  Extents result = a.size() >= b.size() ? a : b;
  const Extents& other = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < other.size(); ++i) {
    Extent& extent = result[result.size() - other.size() + i];
    if (other[i] == 1) continue;
    if (extent != 1 && extent != other[i])
      fail({"the shapes ", a, " and ", b, " do not broadcast."});
    if (!other[i].varies() || extent == 1) extent = other[i];
  }
  return result;
}

/// Returns the type of a new slot, after checking it against the limits. An extent of 0 or 1
/// becomes a constant, since the passes and the kernels treat such axes apart.
inline SlotType checked_type(SlotType type) {
  require_rank_limit(type.shape.size());
  tensor_bytes(type.type, type.shape.current());
  if (!type.shape.vary()) return type;
  for (Extent& extent : type.shape) {
    if (extent <= 1) extent = extent.pinned();
  }
  static_cast<void>(type.bytes() <= max_tensor_bytes);
  return type;
}

/// Makes the outputs of a step on constants into constants too, which are computed when they are
/// first read. The step's extents and arguments are pinned.
inline void make_constant(Program& program, const Step& step) {
  const auto recipe =
      std::make_shared<Recipe>(Recipe{step.primitive, step.arguments.pinned(), step.origin});
  Key key;
  key.add(step.primitive->name(), recipe->arguments, step.inputs.size());
  for (const Id id : step.inputs) {
    Constant* input = id != no_id ? program.slots[id].constant : nullptr;
    recipe->inputs.push_back(
        {input, input != nullptr ? program.slots[id].shape.pinned() : Shape{}});
    key.add(input != nullptr ? input->serial : 0, recipe->inputs.back().shape);
  }
  if (!step.primitive->is_pure() || !step.primitive->identify(key))
    key = program.store->unique_key();
  for (const Id id : step.outputs) {
    Slot& slot = program.slots[id];
    slot.shape = slot.shape.pinned();
    key.add(slot.type, slot.shape.current());
  }
  for (const Id id : step.outputs) {
    Slot& slot = program.slots[id];
    slot.constant = program.store->intern(Key{key}.add(recipe->outputs.size()), slot.current());
    recipe->outputs.push_back(slot.constant);
    if (!slot.constant->recipe) slot.constant->recipe = recipe;
  }
}

/// A step's cost and integer arguments; see `Step`.
struct StepDetails {
  Flops flops{};
  Extents arguments{};
};

class Emitter {
 public:
  Emitter(Program& program, const GraphNode* origin) : program_(program), origin_(origin) {}

  /// Returns a slot's shape by value, since adding a slot may move the others.
  [[gnu::noinline, nodiscard]] Extents shape(Id id) const { return program_.slots[id].shape; }
  [[nodiscard]] Extent extent(Id id, std::size_t axis) const {
    return program_.slots[id].shape[axis];
  }
  [[nodiscard]] std::size_t rank(Id id) const { return program_.slots[id].shape.size(); }
  [[nodiscard]] Extent size(Id id) const { return program_.slots[id].size(); }
  [[nodiscard]] DataType type(Id id) const { return program_.slots[id].type; }
  [[nodiscard]] bool is_constant(Id id) const { return program_.slots[id].constant != nullptr; }
  [[nodiscard]] bool is_input(Id id) const { return id < program_.inputs.size(); }
  [[nodiscard]] Program& program() const { return program_; }

  Id constant(Tensor tensor) { return program_.add(program_.store->literal(std::move(tensor))); }

  template <class Number>
  [[gnu::noinline]] Id scalar(Number number, DataType type = DataType::float32) {
    using Wide = std::conditional_t<std::is_integral_v<Number>, int64_t, double>;
    const auto wide = static_cast<Wide>(number);
    Tensor tensor{type, Shape{}};
    narrow_values(&wide, 1, type, tensor.bytes().data(), 0, 1);
    return constant(std::move(tensor));
  }

  /// Returns a tensor of integers. Only up to `max_known_values` of them keep their formulas.
  Id integers(const Extents& values, const TensorType& like) {
    if (values.vary() && std::ssize(values) <= max_known_values && fit_in(values, like.type))
      return add_step(ExtentValues{}, {}, {{like.type, like.shape}}, {{}, values})[0];
    Tensor tensor{like.type, like.shape};
    narrow_values(values.pinned().data(), tensor.size(), like.type, tensor.bytes().data(), 0, 1);
    return constant(std::move(tensor));
  }
  Id integers(const Extents& values) {
    return integers(values, {DataType::int64, {std::ssize(values)}});
  }

  /// Returns a slot's values if they are integers with formulas, or else null.
  [[nodiscard]] const Extents* varying_integers(Id id) const {
    const Step* step = program_.producer(id);
    return step != nullptr && step->is<ExtentValues>() && !is_constant(id) ? &step->arguments
                                                                           : nullptr;
  }

  [[gnu::noinline]] std::vector<Id> emit_many(const SharedPrimitive& primitive,
                                              const std::vector<Id>& inputs,
                                              std::vector<SlotType> outputs,
                                              const StepDetails& details = {}) {
    if (outputs.empty()) return {};
    for (SlotType& output : outputs) output = checked_type(std::move(output));
    if (outputs.size() == 1) {
      if (const std::optional<Extents> values = fold(primitive, inputs, outputs[0], details))
        return {integers(*values, outputs[0].current())};
    }
    return add_step(primitive, inputs, outputs, details);
  }

  [[gnu::noinline]] Id emit(const SharedPrimitive& primitive, const std::vector<Id>& inputs,
                            const SlotType& output, const StepDetails& details = {}) {
    return emit_many(primitive, inputs, {output}, details)[0];
  }

  Id reshape(Id x, const Extents& to) {
    if (size_of(to) != size(x))
      fail({"a tensor of shape ", shape(x), " cannot take the shape ", to, "."});
    if (may_assume_equal(to, shape(x))) return x;
    require_rank_limit(to.size());
    if (program_.slots[x].is_stored() && !to.vary())
      return program_.add(Slot{{type(x), to}, program_.slots[x].constant});
    const Step* earlier = program_.producer(x);
    if (earlier != nullptr && earlier->is<Reshape>()) x = earlier->inputs[0];
    return may_assume_equal(to, shape(x)) ? x : emit(Reshape{}, {x}, {type(x), to});
  }

  Id permute(Id x, Shape axes) {
    if (const Step* earlier = program_.producer(x); earlier != nullptr && earlier->is<Permute>()) {
      for (int64_t& axis : axes) axis = earlier->as<Permute>()->axes[to_size(axis)];
      x = earlier->inputs[0];
    }
    if (axes == iota(axes.size())) return x;
    Extents to;
    for (const int64_t axis : axes) to.push_back(extent(x, to_size(axis)));
    return emit(Permute{std::move(axes)}, {x}, {type(x), to});
  }

  Id broadcast(Id x, const Extents& to) {
    if (broadcast_shapes(shape(x), to) != to)
      fail({"a tensor of shape ", shape(x), " does not broadcast to ", to, "."});
    return may_assume_equal(size_of(to), size(x)) ? reshape(x, to)
                                                  : emit(Broadcast{}, {x}, {type(x), to});
  }

  Id filled(double value, const SlotType& like) {
    return broadcast(scalar(value, like.type), like.shape);
  }

  /// Takes `count` values along `axis`, `step` apart from `start`. They must all lie in the axis.
  Id slice(Id x, std::size_t axis, Extent start, Extent count, int64_t step = 1) {
    Extents to = shape(x);
    if (step == 1 && may_assume_equal(count, to[axis])) return x;
    to[axis] = count;
    return emit(Slice{axis, count > 1 ? step : 1}, {x}, {type(x), to},
                {.arguments = {count > 0 ? start : 0}});
  }

  Id concat(const std::vector<Id>& parts, std::size_t axis) {
    SlotType result{type(parts[0]), shape(parts[0])};
    Extent total = 0;
    std::vector<Id> filled_parts;
    for (const Id part : parts) {
      require_same_type(parts[0], part);
      if (rank(part) == result.shape.size()) result.shape[axis] = extent(part, axis);
      if (shape(part) != result.shape) {
        fail({"the shapes ", shape(parts[0]), " and ", shape(part), " may differ only along axis ",
              axis, "."});
      }
      total += result.shape[axis];
      if (result.shape[axis] > 0) filled_parts.push_back(part);
    }
    result.shape[axis] = total;
    if (filled_parts.size() > 1) return emit(Concat{axis}, filled_parts, result);
    return filled_parts.empty() ? parts[0] : filled_parts[0];
  }

  void set_gradient(Id output, GradientShortcut shortcut) {
    program_.shortcuts.emplace(output, std::move(shortcut));
  }

  /// Offers one step in the place of those that have made the slots from `first_inner` to `output`.
  /// The step may read only slots that were made before `first_inner`; see plan/fused_steps.hpp.
  void offer_fused(const SharedPrimitive& primitive, const std::vector<Id>& inputs, Id first_inner,
                   Id output, const Flops& flops) {
    program_.fused_steps.emplace(
        output, FusedStep{{primitive, inputs, {output}, origin_, flops}, first_inner});
  }

  /// Returns the latest value of a running statistic. Assign to the result to update the statistic.
  Id& update_of(Id statistic) {
    return program_.updates.try_emplace(statistic, statistic).first->second;
  }

  void require_same_type(Id a, Id b) const {
    if (type(a) != type(b))
      fail({"the inputs are ", to_string(type(a)), " and ", to_string(type(b)),
            ", but must have one type."});
  }

 private:
  static bool is_small_integer(const SlotType& type) {
    return !is_float(type.type) && type.type != DataType::uint64 && !type.shape.vary() &&
           type.size() > 0 && type.size() <= max_known_values;
  }

  /// Returns whether the values stay as they are in a tensor of this type.
  static bool fit_in(const Extents& values, DataType type) {
    if (type == DataType::int64) return true;
    bool fit = type == DataType::int32;
    for (const Extent& value : values) fit = fit && value >= INT32_MIN && value <= INT32_MAX;
    return fit;
  }

  /// Computes a step on small integer tensors at once, if its primitive can.
  std::optional<Extents> fold(const SharedPrimitive& primitive, const std::vector<Id>& inputs,
                              const SlotType& output, const StepDetails& details) {
    if (!is_small_integer(output)) return {};
    bool has_formulas = false;
    bool is_stored = true;
    for (const Id id : inputs) {
      if (id == no_id || !is_small_integer(program_.slots[id])) return {};
      const Constant* constant = program_.slots[id].constant;
      if (constant == nullptr && varying_integers(id) == nullptr) return {};
      has_formulas = has_formulas || constant == nullptr;
      is_stored = is_stored && (constant == nullptr || constant->kept);
    }
    // Running other steps first is worth it only to keep formulas.
    if (!is_stored && !has_formulas) return {};
    FoldSite site{{}, output.current(), details.arguments};
    for (const Id id : inputs) site.inputs.push_back({shape(id).current(), integers_of(id)});
    return primitive->fold(site);
  }

  Extents integers_of(Id id) {
    if (const Extents* values = varying_integers(id)) return *values;
    const Tensor& tensor = *program_.store->values(*program_.slots[id].constant);
    Shape values(to_size(tensor.size()));
    widen_values(tensor.type(), tensor.bytes().data(), 0, 1, tensor.size(), values.data());
    return values;
  }

  std::vector<Id> add_step(const SharedPrimitive& primitive, const std::vector<Id>& inputs,
                           const std::vector<SlotType>& outputs, const StepDetails& details) {
    if (program_.steps.size() >= 8 * max_nodes)
      fail(ErrorCode::limit_exceeded,
           {"the plan has more than the limit of ", 8 * max_nodes, " steps."});
    Step step{primitive, inputs, {}, origin_, details.flops, details.arguments};
    bool is_fixed = primitive->is_pure() && !details.arguments.vary();
    for (const Id id : inputs) is_fixed = is_fixed && (id == no_id || is_constant(id));
    for (const SlotType& output : outputs) {
      is_fixed = is_fixed && !output.shape.vary();
      step.outputs.push_back(program_.add(Slot{output, nullptr, program_.steps.size()}));
    }
    if (is_fixed) {
      step.flops = {};
      make_constant(program_, step);
    }
    program_.add(std::move(step));
    return program_.steps.back().outputs;
  }

  Program& program_;
  const GraphNode* origin_;
};

}  // namespace sennit::detail
