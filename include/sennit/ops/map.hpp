#pragma once

// The element-wise step, of which most operators are made.

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include <sennit/ops/map_kernels.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// Applies a function to the extents x, y and z, if it is one that shapes are computed with.
inline std::optional<Extent> apply_to_extents(Function function, Extent x, Extent y, Extent z) {
  using enum Function;
  if (function == cast) return x;
  if (function == where) return x != 0 ? y : z;
  if (function == equal) return x == y;
  if (function == less) return x < y;
  if (function == less_or_equal) return x <= y;
  if (function == minimum) return x < y ? x : y;
  if (function == maximum) return x > y ? x : y;
  if (function == logical_not) return x == 0;
  if (function == logical_and) return x != 0 && y != 0;
  if (function == logical_or) return x != 0 || y != 0;
  // Larger numbers are left to the kernel, whose arithmetic wraps around.
  if (x < INT32_MIN || x > INT32_MAX || y < INT32_MIN || y > INT32_MAX) return {};
  if (function == add) return x + y;
  if (function == subtract) return x - y;
  if (function == multiply) return x * y;
  if (function == negate) return -x;
  if (function == abs) return x < 0 ? -x : x;
  if (function == divide && y > 0) return x / y;
  if (function == remainder && y > 0) return x % y;
  if (function == modulo && y > 0) return x >= 0 ? x % y : (y - -x % y) % y;
  return {};
}

/// A function of up to three inputs, which broadcast.
struct Elementwise final : Primitive {
  static constexpr std::string_view kind = "map";
  Map map;

  explicit Elementwise(const Map& function) : Primitive(kind), map(function) {}

  bool identify(Key& key) const override {
    key.add(map.function, map.alpha, map.beta);
    return true;
  }

  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const override {
    std::array<Extents, 3> operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const std::size_t input = i < site.inputs.size() ? i : 0;
      const Shape& shape = site.inputs[input].shape;
      operands[i] = site.read(
          input, 0, broadcast_strides(shape, dense_strides(shape), site.output.shape.size()));
    }
    Extents results;
    for (std::size_t i = 0; i < operands[0].size(); ++i) {
      const auto result =
          apply_to_extents(map.function, operands[0][i], operands[1][i], operands[2][i]);
      if (!result) return {};
      results.push_back(site.output.type == DataType::boolean ? Extent{*result != 0} : *result);
    }
    return results;
  }

  [[nodiscard]] bool may_overwrite(std::size_t /*input*/) const override { return true; }
  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    bool has_floats = false;
    bool is_unsigned = false;
    // A float32 holds a bool exactly. Other types go through float32 only in a cast to or from it.
    const auto fits = [](DataType type) {
      return type == DataType::float32 || type == DataType::boolean;
    };
    const DataType from = site.inputs[0].type;
    const DataType to = site.outputs[0].type;
    bool all_fit = fits(to);
    for (const Strided& input : site.inputs) {
      has_floats = has_floats || is_float(input.type);
      is_unsigned = is_unsigned || input.type == DataType::uint64;
      all_fit = all_fit && fits(input.type);
    }
    const bool is_vector_cast =
        map.function == Function::cast && ((from == DataType::float32 && has_vector_casts(to)) ||
                                           (to == DataType::float32 && has_vector_casts(from)));
    const Trait form = has_floats ? Trait::floating : Trait::selects;
    if (!is_vector_cast && !(all_fit && has_trait(map.function, form))) {
      if (has_floats) return scalar_kernel<double>();
      return is_unsigned ? scalar_kernel<std::uint64_t>() : scalar_kernel<int64_t>();
    }
    return operation_from([function = map, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return VectorMap{*kernels, function, shapes.inputs, shapes.outputs[0]};
    });
  }

 private:
  template <class Wide>
  [[nodiscard]] std::unique_ptr<Operation> scalar_kernel() const {
    return operation_from([function = map](const StepShapes& shapes) {
      return ScalarMap<Wide>{function, shapes.inputs, shapes.outputs[0]};
    });
  }
};

/// Returns the function of a step that is element-wise, or else null. `step` may be null.
inline const Map* map_of(const Step* step) {
  const Elementwise* primitive = step != nullptr ? step->as<Elementwise>() : nullptr;
  return primitive != nullptr ? &primitive->map : nullptr;
}

[[gnu::noinline]] inline Id map(Emitter& emitter, const Map& function,
                                std::initializer_list<Id> inputs, DataType result) {
  Extents to;
  for (const Id input : inputs) to = broadcast_shapes(to, emitter.shape(input));
  return emitter.emit(Elementwise{function}, inputs, {result, to}, {{1, size_of(to)}});
}

inline Id map(Emitter& emitter, const Map& function, Id x) {
  return map(emitter, function, {x}, emitter.type(x));
}

[[gnu::noinline]] inline Id map(Emitter& emitter, Function function, Id x, Id y) {
  emitter.require_same_type(x, y);
  return map(emitter, {function}, {x, y}, emitter.type(x));
}

inline Id cast_to(Emitter& emitter, Id x, DataType to) {
  return emitter.type(x) == to ? x : map(emitter, {Function::cast}, {x}, to);
}

/// Returns the type that a node's attribute `dtype` names, or `otherwise` if it has none.
inline DataType dtype_attribute(const Site& site, DataType otherwise) {
  const int64_t code = site.integer("dtype", onnx_code(otherwise));
  const std::optional<DataType> type = type_from_onnx(code);
  if (!type)
    fail(ErrorCode::unsupported, {"dtype is ", code, ", which is no type of a tensor here."});
  return *type;
}

/// Casts integers of up to 32 bits to int64, for a kernel that is compiled for few types.
inline Id with_wide_integers(Emitter& emitter, Id x) {
  const DataType type = emitter.type(x);
  return is_integer(type) && value_bytes(type) < 8 ? cast_to(emitter, x, DataType::int64) : x;
}

/// Calls `visit(T{})` with the C++ type of a tensor that `with_wide_integers` has returned, which
/// must not be bool.
template <class Visit>
decltype(auto) with_wide_type(DataType type, const Visit& visit) {
  if (type == DataType::float32) return visit(float{});
  if (type == DataType::float64) return visit(double{});
  if (type == DataType::uint64) return visit(std::uint64_t{});
  require_type<int64_t>(type);
  return visit(int64_t{});
}

inline Id multiply_and_add(Emitter& emitter, Id x, Id y, Id z) {
  return map(emitter, {Function::multiply_add, -infinity, infinity}, {x, y, z}, emitter.type(x));
}

template <class Number>
Id scaled(Emitter& emitter, Id x, Number factor) {
  return map(emitter, Function::multiply, x, emitter.scalar(factor, emitter.type(x)));
}

}  // namespace sennit::detail
