#pragma once

// The convolutions and matrix products of 8-bit tensors, ONNX's and ONNX Runtime's.

#include <cstdint>
#include <vector>

#include <sennit/ops/quantize_linear.hpp>

namespace sennit::detail::rules {

/// Returns exact sums as int32, which wraps around as the definitions allow.
inline Id as_int32(Emitter& emitter, Id sums) {
  if (emitter.type(sums) == DataType::int32) return sums;
  return cast_to(emitter, cast_to(emitter, sums, DataType::int64), DataType::int32);
}

/// Returns the codes of exact sums whose scales are `scales`. The node's `inputs` give their
/// coding.
inline Id requantise(Site& site, Id sums, Id scales, const CodingInputs& inputs) {
  if (!site.has(inputs.zero.index))
    fail({inputs.zero.name, " is missing, but must give the output its type."});
  const DataType type = site.type(byte_input(site, inputs.zero.index));
  const CodedTensor y = whole_coding(site, inputs, type);
  const Id values = scale_sums(site, sums, map(site, Function::divide, scales, y.scale));
  return quantise(site, values, {no_id, site.scalar(1), y.zero}, code_type(onnx_code(type)));
}

inline Id bias_input(const Site& site, std::size_t index) {
  if (site.type(site.in(index)) != DataType::int32)
    fail({"the bias is ", to_string(site.type(site.in(index))), ", but must be int32."});
  return site.in(index);
}

/// Returns `values` as a list, and throws unless it has one value or `count`.
inline Id one_or_each(Emitter& emitter, Id values, Extent count, const char* name) {
  if (emitter.size(values) != 1 && emitter.shape(values) != Extents{count})
    fail({name, " has shape ", emitter.shape(values), ", but must be one value or have shape ",
          Extents{count}, "."});
  return emitter.reshape(values, {emitter.size(values)});
}

/// Returns the exact sums of a node's convolution, to which `bias` is added unless it is `no_id`.
inline Id integer_convolution(Site& site, const CodedTensor& x, const CodedTensor& w, Id bias) {
  const std::vector<WindowAxis> axes = conv_windows(site, x.codes, w.codes, false);
  const Extents kernel = site.shape(w.codes);
  const int64_t groups = site.integer("group", 1);
  Id sums = no_id;
  if (axes.size() > 2 || size_of(kernel.from(1)) > max_exact_depth) {
    const Id zeros =
        site.reshape(w.zero, joined({site.size(w.zero)}, Extents(kernel.size() - 1, 1)));
    sums = convolve_patches(site, centred(site, x.codes, x.zero), centred(site, w.codes, zeros),
                            axes, groups);
  } else {
    const ConvStep step =
        conv_step(site.shape(as_image(site, x.codes)), site.shape(as_image(site, w.codes)).pinned(),
                  axes.size() == 2 ? axes[0] : unit_window(), axes.back(), groups);
    IntegerLayer layer;
    layer.conv = step.layer;
    sums = emit_integer_layer(site, layer, {as_image(site, x.codes), no_id, x.zero},
                              {as_image(site, w.codes), no_id, w.zero}, step.output, step.details);
  }
  if (bias != no_id)
    sums = add_to_sums(site, sums, along_channels(site, bias, site.rank(sums)), true);
  return site.reshape(sums, joined({site.extent(x.codes, 0), kernel[0]}, window_positions(axes)));
}

inline void conv_integer(Site& site) {
  site.require_rank(0, 3);
  site.require_rank(1, site.rank(site.in(0)), site.rank(site.in(0)));
  const Id x = byte_input(site, 0);
  const Id w = byte_input(site, 1);
  const Id x_zero =
      one_value(site, zero_input(site, {2, "x_zero_point"}, site.type(x)), "x_zero_point");
  const Id w_zero = one_or_each(site, zero_input(site, {3, "w_zero_point"}, site.type(w)),
                                site.extent(w, 0), "w_zero_point");
  site.give(
      as_int32(site, integer_convolution(site, {x, no_id, x_zero}, {w, no_id, w_zero}, no_id)));
}

/// Reads weights that have one scale and one zero point, or one of each for each of `filters`.
inline CodedTensor filter_input(Site& site, std::size_t index, const CodingInputs& inputs,
                                Extent filters) {
  const Id w = byte_input(site, index);
  return {
      w, one_or_each(site, scale_input(site, inputs.scale), filters, inputs.scale.name),
      one_or_each(site, zero_input(site, inputs.zero, site.type(w)), filters, inputs.zero.name)};
}

inline void qlinear_conv(Site& site) {
  site.require_rank(0, 3);
  site.require_rank(3, site.rank(site.in(0)), site.rank(site.in(0)));
  const bool is_nhwc = site.flag("channels_last");
  const Extent filters = site.extent(site.in(3), 0);
  CodedTensor x = coded_input(site, 0, {{1, "x_scale"}, {2, "x_zero_point"}});
  if (is_nhwc) x.codes = channels_first(site, x.codes);
  const CodedTensor w = filter_input(site, 3, {{4, "w_scale"}, {5, "w_zero_point"}}, filters);
  if (site.has(8)) site.require_shape(8, {filters});
  const Id sums = integer_convolution(site, x, w, site.has(8) ? bias_input(site, 8) : no_id);
  const Id scales =
      along_channels(site, map(site, Function::multiply, x.scale, w.scale), site.rank(sums));
  const Id y = requantise(site, sums, scales, {{6, "y_scale"}, {7, "y_zero_point"}});
  site.give(is_nhwc ? channels_last(site, y) : y);
}

/// Returns the scales or the zero points of a product's operand, shaped to broadcast to it. They
/// may differ from row to row of the left one, and from column to column of the right one.
inline Id for_operand(Emitter& emitter, Id values, Id operand, bool is_left, const char* name) {
  if (emitter.size(values) == 1) return emitter.reshape(values, {});
  Extents full = emitter.shape(operand);
  if (full.size() > 1) {
    full[full.size() - (is_left ? 1 : 2)] = 1;
    const Extents last = full.from(full.size() - 2);
    if (emitter.shape(values) == Extents{size_of(last)}) return emitter.reshape(values, last);
    if (emitter.shape(values) == full) return values;
  }
  fail({name, " has shape ", emitter.shape(values), ", but must be one value, or one for each ",
        is_left ? "row" : "column", " of a tensor of shape ", emitter.shape(operand), "."});
}

/// Reads an operand of a product. It has no scale if `inputs` names none.
inline CodedTensor operand_input(Site& site, std::size_t index, const CodingInputs& inputs) {
  site.require_rank(index, 1);
  const Id x = byte_input(site, index);
  const auto shaped = [&](Id values, const char* name) {
    return for_operand(site, values, x, index == 0, name);
  };
  return {x,
          inputs.scale.name != nullptr ? shaped(scale_input(site, inputs.scale), inputs.scale.name)
                                       : no_id,
          shaped(zero_input(site, inputs.zero, site.type(x)), inputs.zero.name)};
}

/// Returns the scales of a product's sums, shaped to broadcast to them.
inline Id product_scales(Emitter& emitter, const CodedTensor& a, const CodedTensor& b) {
  const Id scales = map(emitter, Function::multiply, a.scale, b.scale);
  Extents shape = emitter.shape(scales);
  // A vector's product has no axis for it.
  if (!shape.empty() && emitter.rank(a.codes) == 1) shape.erase(shape.end() - 2);
  if (!shape.empty() && emitter.rank(b.codes) == 1) shape.pop_back();
  return emitter.reshape(scales, shape);
}

inline void matmul_integer(Site& site) {
  const CodedTensor a = operand_input(site, 0, {{}, {2, "a_zero_point"}});
  site.give(as_int32(
      site, multiply_coded_tensors(site, a, operand_input(site, 1, {{}, {3, "b_zero_point"}}))));
}

inline void qlinear_matmul(Site& site) {
  const CodedTensor a = operand_input(site, 0, {{1, "a_scale"}, {2, "a_zero_point"}});
  const CodedTensor b = operand_input(site, 3, {{4, "b_scale"}, {5, "b_zero_point"}});
  const Id sums = multiply_coded_tensors(site, a, b);
  site.give(
      requantise(site, sums, product_scales(site, a, b), {{6, "y_scale"}, {7, "y_zero_point"}}));
}

/// Returns the product of two quantised tensors in float32, plus the node's input `bias` if it has
/// one.
inline Id product_as_floats(Site& site, const CodedTensor& a, const CodedTensor& b,
                            std::size_t bias) {
  const Id sums = multiply_coded_tensors(site, a, b);
  const Id y = scale_sums(site, sums, product_scales(site, a, b));
  return site.has(bias)
             ? map(site, Function::add, y, site.float_input(bias, {site.shape(b.codes).back()}))
             : y;
}

inline void matmul_integer_to_float(Site& site) {
  const CodedTensor a = operand_input(site, 0, {{2, "a_scale"}, {4, "a_zero_point"}});
  site.give(
      product_as_floats(site, a, operand_input(site, 1, {{3, "b_scale"}, {5, "b_zero_point"}}), 6));
}

inline void dynamic_quantize_matmul(Site& site) {
  site.require_rank(0, 1);
  const CodedTensor a = quantise_to_fit(site, site.float_input(0));
  site.give(
      product_as_floats(site, a, operand_input(site, 1, {{2, "b_scale"}, {3, "b_zero_point"}}), 4));
}

/// The rule of `QGemm`, which gives floats unless it has a scale for its output.
inline void quantised_gemm(Site& site) {
  site.require_rank(0, 2, 2);
  site.require_rank(3, 2, 2);
  const bool transposed = site.flag("transB");
  const Extents right = site.shape(site.in(3));
  CodedTensor a = coded_input(site, 0, {{1, "a_scale"}, {2, "a_zero_point"}});
  if (site.flag("transA")) a.codes = site.permute(a.codes, {1, 0});
  const CodedTensor b =
      filter_input(site, 3, {{4, "b_scale"}, {5, "b_zero_point"}}, right[transposed ? 0 : 1]);
  if (site.extent(a.codes, 1) != right[transposed ? 1 : 0])
    fail({"matrices of shapes ", site.shape(a.codes), " and ", right,
          transposed ? ", transposed," : "", " do not multiply."});
  Id sums = multiply_codes(site, a, b, transposed);
  if (site.has(6)) {
    const Id bias = bias_input(site, 6);
    sums = add_to_sums(site, sums, bias,
                       site.rank(bias) < 2 || (site.rank(bias) == 2 && site.extent(bias, 0) == 1));
  }
  const Id scales =
      map(site, Function::multiply, scaled(site, a.scale, site.number("alpha", 1)), b.scale);
  site.give(site.has(7) ? requantise(site, sums, scales, {{7, "y_scale"}, {8, "y_zero_point"}})
                        : scale_sums(site, sums, scales));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr AttributeSchemas integer_conv_attributes =
    extended(window_attributes, {{"group"}});
inline constexpr std::string_view integer_conv_note = "Slow in more than two dimensions";

inline constexpr Operator ConvInteger = quantised({.name = "ConvInteger",
                                                   .rule = rules::conv_integer,
                                                   .inputs = 4,
                                                   .attributes = integer_conv_attributes,
                                                   .note = integer_conv_note});
inline constexpr Operator QLinearConv = quantised({.name = "QLinearConv",
                                                   .rule = rules::qlinear_conv,
                                                   .inputs = 9,
                                                   .attributes = integer_conv_attributes,
                                                   .note = integer_conv_note});
inline constexpr Operator MatMulInteger =
    quantised({.name = "MatMulInteger",
               .rule = rules::matmul_integer,
               .inputs = 4,
               .note = "Slow with a zero point for each row"});
inline constexpr Operator QLinearMatMul =
    quantised({.name = "QLinearMatMul", .rule = rules::qlinear_matmul, .inputs = 8});
inline constexpr Operator MicrosoftQLinearConv =
    quantised({.name = "com.microsoft.QLinearConv",
               .rule = rules::qlinear_conv,
               .inputs = 9,
               .attributes = extended(integer_conv_attributes, {{"channels_last"}})});
inline constexpr Operator MicrosoftQGemm =
    quantised({.name = "com.microsoft.QGemm",
               .rule = rules::quantised_gemm,
               .inputs = 9,
               .attributes = {{"alpha"}, {"transA"}, {"transB"}}});
inline constexpr Operator MicrosoftMatMulIntegerToFloat =
    quantised({.name = "com.microsoft.MatMulIntegerToFloat",
               .rule = rules::matmul_integer_to_float,
               .inputs = 7});
inline constexpr Operator MicrosoftDynamicQuantizeMatMul =
    quantised({.name = "com.microsoft.DynamicQuantizeMatMul",
               .rule = rules::dynamic_quantize_matmul,
               .inputs = 5});

}  // namespace sennit::detail::operators
