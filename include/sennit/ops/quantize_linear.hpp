#pragma once

// `QuantizeLinear`, `DequantizeLinear` and `DynamicQuantizeLinear`.

#include <cstdint>

#include <sennit/ops/patterns/quantised_epilogues.hpp>
#include <sennit/ops/patterns/quantised_layers.hpp>
#include <sennit/ops/patterns/quantised_maps.hpp>

namespace sennit::detail::rules {

/// Reads the scales and the zero points of input 0, or of its codes, which have this type. A step
/// that `divides` by the scales takes none that is zero.
inline CodedTensor linear_coding(Site& site, const CodingInputs& inputs, DataType type,
                                 bool divides) {
  const int64_t block = Site::require_count("block_size", site.integer("block_size", 0), 0);
  CodedTensor result{no_id, scale_input(site, inputs.scale, block > 0 && !divides),
                     zero_input(site, inputs.zero, type)};
  const Extents given = site.shape(result.scale);
  if (site.size(result.scale) == 1 && (block == 0 || given.size() != site.rank(site.in(0))))
    return {no_id, site.reshape(result.scale, {}), one_value(site, result.zero, inputs.zero.name)};
  Extents wanted = site.shape(site.in(0));
  const std::size_t axis = Site::axis(site.integer("axis", 1), wanted.size());
  if (block > 0) wanted[axis] = ceil_div(wanted[axis], block);
  if (block == 0) wanted = {wanted[axis]};
  if (given != wanted)
    fail({inputs.scale.name, " has shape ", given, ", but must be one value or have shape ", wanted,
          "."});
  if (site.has(inputs.zero.index) && site.shape(result.zero) != given)
    fail({inputs.zero.name, " has shape ", site.shape(result.zero),
          ", but must have that of the scale, ", given, "."});
  result.zero = site.broadcast(result.zero, given);
  result.sharing = {block > 0 ? Sharing::Kind::blocks : Sharing::Kind::axis, axis,
                    std::max<int64_t>(block, 1)};
  return result;
}

inline void quantize_linear(Site& site) {
  const int64_t asked = site.integer("output_dtype", 0);
  const CodeType type = code_type(
      asked != 0 ? asked : onnx_code(site.has(2) ? site.type(site.in(2)) : DataType::uint8));
  const Id x = site.type(site.in(0)) == DataType::int32
                   ? cast_to(site, site.in(0), DataType::float32)
                   : site.float_input(0);
  site.give(quantise(
      site, x, linear_coding(site, {{1, "y_scale"}, {2, "y_zero_point"}}, type.type, true), type));
}

inline void dequantize_linear(Site& site) {
  const DataType type = site.type(site.in(0));
  if (!is_integer(type) || (value_bytes(type) > 2 && type != DataType::int32))
    fail({"x is ", to_string(type), ", but must be int32, or an integer of 2 to 16 bits."});
  CodedTensor x = linear_coding(site, {{1, "x_scale"}, {2, "x_zero_point"}}, type, false);
  x.codes = site.in(0);
  const Id y = dequantise(site, x);
  const int64_t asked = site.integer("output_dtype", 0);
  asked == 0 ? site.give(y) : site.give_as_typed(cast_to(site, y, type_from_onnx(asked).value()));
}

inline void dynamic_quantize_linear(Site& site) {
  const CodedTensor y = quantise_to_fit(site, site.float_input(0));
  site.give(y.codes);
  site.give_as_typed(y.scale);
  site.give(cast_to(site, y.zero, DataType::uint8));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

/// Returns an operator with the patterns that work on quantised tensors.
constexpr Operator quantised(Operator base) {
  base.patterns = {&patterns::layer_of_codes, &patterns::quantised_epilogue,
                   &patterns::steps_on_codes};
  return base;
}

/// ONNX's numbers for no type, float32, float16 and bfloat16.
inline constexpr Choices float_codes{.integers = {0, 1, 10, 16}};

inline constexpr Operator QuantizeLinear = quantised(
    {.name = "QuantizeLinear",
     .rule = rules::quantize_linear,
     .inputs = 3,
     .attributes =
         {{"axis"}, {"block_size"}, {"output_dtype"}, {"precision", &float_codes}, {"saturate"}},
     .note = "Gives integers, and divides in float32"});
inline constexpr Operator DequantizeLinear =
    quantised({.name = "DequantizeLinear",
               .rule = rules::dequantize_linear,
               .inputs = 3,
               .attributes = {{"axis"}, {"block_size"}, {"output_dtype", &float_codes}}});
inline constexpr Operator DynamicQuantizeLinear = quantised(
    {.name = "DynamicQuantizeLinear", .rule = rules::dynamic_quantize_linear, .outputs = 3});
inline constexpr Operator MicrosoftQuantizeLinear =
    quantised({.name = "com.microsoft.QuantizeLinear",
               .rule = rules::quantize_linear,
               .inputs = 3,
               .attributes = {{"axis"}, {"output_dtype"}}});
inline constexpr Operator MicrosoftDequantizeLinear =
    quantised({.name = "com.microsoft.DequantizeLinear",
               .rule = rules::dequantize_linear,
               .inputs = 3,
               .attributes = {{"axis"}}});

}  // namespace sennit::detail::operators
