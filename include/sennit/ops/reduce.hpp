#pragma once

// The step that reduces some axes of a tensor to one value.

#include <optional>
#include <string_view>
#include <type_traits>

#include <sennit/ops/map.hpp>
#include <sennit/ops/sums.hpp>

namespace sennit::detail {

/// Reduces the axes along which the output has one value.
struct Reduce : Primitive {
  static constexpr std::string_view kind = "reduce";
  Reduction reduction;

  explicit Reduce(Reduction how) : Primitive(kind), reduction(how) {}

  bool identify(Key& key) const override {
    key.add(reduction);
    return true;
  }

  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    if (site.inputs[0].type == DataType::float64) return scalar_kernel<double>();
    return operation_from([how = reduction, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return FloatReduce{*kernels, how, shapes};
    });
  }

 protected:
  template <class T>
  [[nodiscard]] std::unique_ptr<Operation> scalar_kernel() const {
    return operation_from([how = reduction](const StepShapes& shapes) {
      return ScalarReduce<T>{how, shapes.inputs, shapes.outputs[0]};
    });
  }
};

/// A `Reduce` of 64-bit integers. It is a type of its own so that a program which reduces only
/// floats does not compile its kernels.
struct IntegerReduce final : Reduce {
  using Reduce::Reduce;

  /// Computes a sum or a product of a whole shape.
  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const override {
    const bool adds = reduction == Reduction::sum;
    if (site.inputs.size() > 1 || size_of(site.output.shape) > 1 ||
        (!adds && reduction != Reduction::product))
      return {};
    std::optional<Extent> total = adds ? 0 : 1;
    for (const Extent& value : site.inputs[0].values) {
      total = apply_to_extents(adds ? Function::add : Function::multiply, *total, value, 0);
      if (!total) return {};
    }
    return Extents{*total};
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    if (site.inputs[0].type == DataType::int64) return scalar_kernel<int64_t>();
    if (site.inputs[0].type == DataType::uint64) return scalar_kernel<std::uint64_t>();
    return Reduce::make_kernel(site);
  }
};

inline Extents with_axes_reduced(Extents shape, const Axes& axes) {
  for (const std::size_t axis : axes) shape[axis] = 1;
  return shape;
}

/// Emits a reduction to the shape `to`. Booleans and narrow integers are reduced as int64.
template <class Kind>
Id emit_reduction(Emitter& emitter, Reduction how, std::vector<Id> inputs, const Extents& to) {
  const DataType type = emitter.type(inputs[0]);
  if (std::is_same_v<Kind, Reduce> && !is_float(type))
    fail({"the input is ", to_string(type), ", but must hold floats."});
  const bool is_narrow = !is_float(type) && value_bytes(type) < 8;
  Extents from;
  for (const Id id : inputs) from = broadcast_shapes(from, emitter.shape(id));
  if (is_narrow && size_of(from) == 0 && (how == Reduction::minimum || how == Reduction::maximum)) {
    // An infinity saturates to the type's own extreme, where int64's would wrap around.
    const float lowest = type == DataType::boolean ? 0 : -infinity;
    return emitter.filled(static_cast<double>(how == Reduction::minimum ? infinity : lowest),
                          {type, to});
  }
  const DataType wide = is_narrow ? DataType::int64 : type;
  for (Id& id : inputs) id = emitter.broadcast(cast_to(emitter, id, wide), from);
  const Flops flops{static_cast<double>(inputs.size()), size_of(from)};
  return cast_to(emitter, emitter.emit(Kind{how}, inputs, {wide, to}, {flops}), type);
}

/// Reduces `x` along `axes`, which keep an extent of 1. Integers need `IntegerReduce` as the
/// `Kind`, which takes floats too.
template <class Kind = Reduce>
Id reduce_axes(Emitter& emitter, Reduction how, Id x, const Axes& axes) {
  const Extents to = with_axes_reduced(emitter.shape(x), axes);
  return to == emitter.shape(x) ? x : emit_reduction<Kind>(emitter, how, {x}, to);
}

/// Sums x y along `axes` in one pass, or averages it if `how` is `mean`.
template <class Kind = Reduce>
Id sum_of_products(Emitter& emitter, Id x, Id y, const Axes& axes, Reduction how = Reduction::sum) {
  emitter.require_same_type(x, y);
  const Extents from = broadcast_shapes(emitter.shape(x), emitter.shape(y));
  const Extents to = with_axes_reduced(from, axes);
  if (to == from || size_of(from) == 0)
    return reduce_axes<Kind>(emitter, how, map(emitter, Function::multiply, x, y), axes);
  return emit_reduction<Kind>(emitter, how, {x, y}, to);
}

/// Drops the axes of a reduction's result, unless the node says `keepdims`.
inline Id drop_axes(Site& site, Id x, const Axes& axes) {
  if (site.flag("keepdims", true)) return x;
  Extents shape;
  for (std::size_t axis = 0; axis < site.rank(x); ++axis) {
    if (!contains(axes, axis)) shape.push_back(site.extent(x, axis));
  }
  return site.reshape(x, shape);
}

/// Returns `root`, the p-th root of `sum`, and sets its gradient. The root's slope at zero is
/// infinite, but a norm of zeros passes no gradient back.
inline Id as_norm(Emitter& emitter, Id root, Id sum, double p) {
  if (root == sum) return root;
  emitter.set_gradient(root, {{sum}, [=](Emitter& e, Id dy) {
                                const Id slope = map(e, Function::divide, root, scaled(e, sum, p));
                                return std::vector{map(e, Function::multiply, dy,
                                                       map(e, {Function::gate, 0, infinity},
                                                           {slope, sum}, e.type(sum)))};
                              }});
  return root;
}

}  // namespace sennit::detail
