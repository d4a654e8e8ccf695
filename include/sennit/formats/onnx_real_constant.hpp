#pragma once

// A constant of float64, float16 or bfloat16 with its exact values, and element-wise arithmetic on
// such constants.

#include <algorithm>
#include <cmath>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/formats/onnx_tensor.hpp>

namespace sennit::detail::onnx {

/// A constant's values as doubles. They stay in a tensor where that holds them exactly.
struct RealConstant {
  std::shared_ptr<const Tensor> tensor;
  std::vector<double> doubles{};  ///< The exact values. Empty if `tensor` holds them exactly.

  [[nodiscard]] double at(int64_t index) const {
    if (!doubles.empty()) return doubles[to_size(index)];
    double value = 0;
    widen_values(tensor->type(), tensor->bytes().data(), index, 1, 1, &value);
    return value;
  }

  /// Returns the exact values converted to `type`, as `Cast` would.
  [[nodiscard]] Tensor cast_to(DataType type) const {
    Tensor result{type, tensor->shape()};
    for (int64_t i = 0; i < result.size(); ++i) {
      const double value = at(i);
      narrow_values(&value, 1, type, result.bytes().data(), i, 1);
    }
    return result;
  }
};

/// Rounds `values` to the type `code`, as each of ONNX's operators does with its results.
inline RealConstant make_constant(int64_t code, std::vector<double> values, const Shape& shape) {
  auto tensor = std::make_shared<Tensor>(DataType::float32, shape);
  const std::span<float> floats = tensor->values();
  for (std::size_t i = 0; i < values.size(); ++i) {
    floats[i] = to_float32(values[i]);
    if (code == float16) floats[i] = f16{floats[i]};
    if (code == bfloat16) floats[i] = bf16{floats[i]};
  }
  if (code != float64 || !are_rounded(values, floats)) values = {};
  return {std::move(tensor), std::move(values)};
}

/// An element-wise operator that the importer computes itself. A unary one ignores `y`.
struct RealFunction {
  enum class Kind { unary, binary, variadic, comparison };

  std::string_view op;  ///< The operator's name in ONNX.
  Kind kind;
  double (*apply)(double x, double y);
};

inline double sign_of(double x) {
  if (x > 0) return 1;
  return x < 0 ? -1 : x;
}

/// Rounds halves to even, whatever the processor's rounding mode.
inline double round_to_even(double x) {
  return std::isfinite(x) ? std::copysign(x - std::remainder(x, 1.0), x) : x;
}

/// Returns the function of the operator `op`, or null if the importer does not compute it.
inline const RealFunction* find_real_function(std::string_view op) {
  using enum RealFunction::Kind;
  static constexpr RealFunction functions[]{
      {"Add", binary, [](double x, double y) { return x + y; }},
      {"Sum", variadic, [](double x, double y) { return x + y; }},
      {"Sub", binary, [](double x, double y) { return x - y; }},
      {"Mul", binary, [](double x, double y) { return x * y; }},
      {"Div", binary, [](double x, double y) { return x / y; }},
      {"Pow", binary, [](double x, double y) { return std::pow(x, y); }},
      {"Mod", binary, [](double x, double y) { return std::fmod(x, y); }},
      {"Min", variadic, [](double x, double y) { return x < y || std::isnan(x) ? x : y; }},
      {"Max", variadic, [](double x, double y) { return x > y || std::isnan(x) ? x : y; }},
      {"Abs", unary, [](double x, double) { return std::abs(x); }},
      {"Exp", unary, [](double x, double) { return std::exp(x); }},
      {"Tanh", unary, [](double x, double) { return std::tanh(x); }},
      {"Reciprocal", unary, [](double x, double) { return 1 / x; }},
      {"Neg", unary, [](double x, double) { return -x; }},
      {"Sign", unary, [](double x, double) { return sign_of(x); }},
      {"Floor", unary, [](double x, double) { return std::floor(x); }},
      {"Ceil", unary, [](double x, double) { return std::ceil(x); }},
      {"Round", unary, [](double x, double) { return round_to_even(x); }},
      {"Sqrt", unary, [](double x, double) { return std::sqrt(x); }},
      {"Log", unary, [](double x, double) { return std::log(x); }},
      {"Erf", unary, [](double x, double) { return std::erf(x); }},
      {"Sin", unary, [](double x, double) { return std::sin(x); }},
      {"Cos", unary, [](double x, double) { return std::cos(x); }},
      {"Equal", comparison, [](double x, double y) { return x == y ? 1.0 : 0.0; }},
      {"Less", comparison, [](double x, double y) { return x < y ? 1.0 : 0.0; }},
      {"LessOrEqual", comparison, [](double x, double y) { return x <= y ? 1.0 : 0.0; }},
      {"Greater", comparison, [](double x, double y) { return x > y ? 1.0 : 0.0; }},
      {"GreaterOrEqual", comparison, [](double x, double y) { return x >= y ? 1.0 : 0.0; }}};
  for (const RealFunction& function : functions) {
    if (function.op == op) return &function;
  }
  return nullptr;
}

/// Returns the shape to which two constants' shapes broadcast, by NumPy's rule.
inline Shape common_shape(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    if (x != y && x != 1 && y != 1) fail({"the shapes ", {a}, " and ", {b}, " do not broadcast."});
    result[result.size() - back] = x == 1 ? y : x;
  }
  return result;
}

/// Returns the index in a tensor of shape `from` of the value that is broadcast to `index` of shape
/// `to`.
inline int64_t broadcast_source(const Shape& from, const Shape& to, int64_t index) {
  int64_t source = 0;
  int64_t stride = 1;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const int64_t extent = from[from.size() - back];
    source += index % extent * stride;
    stride *= extent;
    index /= to[to.size() - back];
  }
  return source;
}

/// Applies `function` to the operands from left to right, each broadcast to `shape`.
inline std::vector<double> compute(const RealFunction& function,
                                   const std::vector<std::shared_ptr<const RealConstant>>& operands,
                                   const Shape& shape) {
  std::vector<double> results(to_size(size_of(shape)));
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const auto operand = [&](std::size_t which) {
      return operands[which]->at(broadcast_source(operands[which]->tensor->shape(), shape, i));
    };
    double result = operand(0);
    if (function.kind == RealFunction::Kind::unary) result = function.apply(result, 0);
    for (std::size_t next = 1; next < operands.size(); ++next)
      result = function.apply(result, operand(next));
    results[to_size(i)] = result;
  }
  return results;
}

}  // namespace sennit::detail::onnx
