#pragma once

// ONNX Runtime's quantised forms of other operators. Each is lowered as its definition, the
// operator on floats between conversions, from which the patterns make steps on codes.

#include <cstdint>
#include <utility>
#include <vector>

#include <sennit/ops/integer_products.hpp>
#include <sennit/ops/microsoft_attention.hpp>
#include <sennit/ops/microsoft_fused.hpp>
#include <sennit/ops/pooling.hpp>
#include <sennit/ops/recurrent.hpp>
#include <sennit/ops/reductions.hpp>
#include <sennit/ops/softmax.hpp>

namespace sennit::detail::rules {

/// Returns the node with other inputs, for the rule of another operator.
inline Site with_inputs(const Site& site, std::vector<Id> inputs) {
  return {site.program(), site.lowering(), site.node(), std::move(inputs)};
}

inline Id optional_input(const Site& site, std::size_t index) {
  return site.has(index) ? site.in(index) : no_id;
}

/// Returns the values of an input that is followed by its scale and its zero point.
inline Id decoded_input(Site& site, std::size_t index) {
  return dequantise(
      site, coded_input(site, index, {{index + 1, "the scale"}, {index + 2, "the zero point"}}));
}

/// Gives `y` as codes of the type that input `like` has. The zero point follows input `scale`.
inline void give_codes(Site& site, Id y, std::size_t scale, std::size_t like = 0) {
  const DataType type = site.type(site.in(like));
  const CodedTensor coding = whole_coding(
      site, {{scale, "the output's scale"}, {scale + 1, "the output's zero point"}}, type);
  site.give(quantise(site, y, coding, code_type(onnx_code(type))));
}

template <Function F>
void qlinear_arithmetic(Site& site) {
  const Id left = decoded_input(site, 0);
  give_codes(site, map(site, F, left, decoded_input(site, 3)), 6);
}

inline void qlinear_sigmoid(Site& site) {
  give_codes(site, map(site, {Function::sigmoid}, decoded_input(site, 0)), 3);
}

inline void qlinear_leaky_relu(Site& site) {
  give_codes(site,
             map(site, {Function::leaky_relu, site.number("alpha", 0.01F)}, decoded_input(site, 0)),
             3);
}

inline void qlinear_softmax(Site& site) {
  const Id x = decoded_input(site, 0);
  const std::size_t axis = Site::axis(site.integer("axis", -1), site.rank(x));
  const Extents shape = site.shape(x);
  const Id rows = site.integer("opset") < 13
                      ? site.reshape(x, joined(shape.part(0, axis), {size_of(shape.from(axis))}))
                      : x;
  give_codes(site, site.reshape(softmax_along(site, rows, {axis}, false), shape), 3);
}

template <void (*Pool)(Site&)>
void qlinear_pool(Site& site) {
  site.require_rank(0, 3);
  const bool is_nhwc = site.flag("channels_last");
  const Id x = decoded_input(site, 0);
  Site floats = with_inputs(site, {is_nhwc ? channels_first(site, x) : x});
  Pool(floats);
  give_codes(site, is_nhwc ? channels_last(site, floats.outputs()[0]) : floats.outputs()[0], 3);
}

inline void qlinear_reduce_mean(Site& site) {
  Site floats = with_inputs(site, {decoded_input(site, 0)});
  reduction<mean_along>(floats);
  give_codes(site, floats.outputs()[0], 3);
}

inline void qlinear_concat(Site& site) {
  std::vector<Id> parts{decoded_input(site, 2)};
  for (std::size_t index = 5; index < site.inputs().size(); index += 3)
    parts.push_back(decoded_input(site, index));
  give_codes(site, site.concat(parts, Site::axis(site.integer("axis"), site.rank(parts[0]))), 0, 2);
}

inline void qlinear_where(Site& site) {
  if (site.type(site.in(0)) != DataType::boolean)
    fail({"the condition is ", to_string(site.type(site.in(0))), ", but must be bool."});
  give_codes(site,
             map(site, {Function::where},
                 {site.in(0), decoded_input(site, 1), decoded_input(site, 4)}, DataType::float32),
             7, 1);
}

inline void quantised_attention(Site& site) {
  site.require_rank(0, 3, 3);
  site.require_rank(1, 2, 2);
  const CodedTensor x = coded_input(site, 0, {{3, "input_scale"}, {6, "input_zero_point"}});
  const CodedTensor w = operand_input(site, 1, {{4, "weight_scale"}, {7, "weight_zero_point"}});
  const Id projected = product_as_floats(site, x, w, 2);
  const Id mask = optional_input(site, 5);
  const Id past = optional_input(site, 8);
  // The bias has been added, and the weights are not read again.
  Site floats = with_inputs(site, {projected, no_id, no_id, mask, past});
  attend_to_projection(floats, projected);
  for (const Id id : floats.outputs()) site.give(id);
}

/// The rule of `QEmbedLayerNormalization`, whose five tables come first, then their scales, and
/// then their zero points.
inline void quantised_embed_layer_norm(Site& site) {
  constexpr std::size_t tables = 2;
  constexpr std::size_t mask = 7;
  constexpr std::size_t scales = 8;
  constexpr std::size_t zeros = 13;
  std::vector<Id> inputs{site.in(0), optional_input(site, 1)};
  for (std::size_t i = 0; i < 5; ++i) {
    const CodingInputs coding{{scales + i, "the scale"}, {zeros + i, "the zero point"}};
    inputs.push_back(site.has(tables + i) ? dequantise(site, coded_input(site, tables + i, coding))
                                          : no_id);
  }
  inputs.push_back(optional_input(site, mask));
  Site floats = with_inputs(site, inputs);
  embed_layer_norm(floats);
  for (const Id id : floats.outputs()) site.give(id);
}

/// Returns the weights of `DynamicQuantizeLSTM` as `LSTM` takes them.
inline Id lstm_weights(Site& site, std::size_t index, const CodingInputs& inputs) {
  site.require_rank(index, 3, 3);
  const Id codes = byte_input(site, index);
  const Extents shape = site.shape(codes);
  const auto shaped = [&](Id values, const char* name) {
    if (site.shape(values) != Extents{shape[0]} &&
        site.shape(values) != Extents{shape[0], shape[2]})
      fail({name, " has shape ", site.shape(values),
            ", but must have a value for each direction, or for each of its gates' units."});
    return site.reshape(cast_to(site, values, DataType::float32),
                        {shape[0], 1, site.rank(values) == 1 ? 1 : shape[2]});
  };
  const Id zeros = shaped(zero_input(site, inputs.zero, site.type(codes)), inputs.zero.name);
  const Id values = map(site, Function::subtract, cast_to(site, codes, DataType::float32), zeros);
  return site.permute(map(site, Function::multiply, values,
                          shaped(scale_input(site, inputs.scale), inputs.scale.name)),
                      {0, 2, 1});
}

inline void dynamic_quantize_lstm(Site& site) {
  std::vector<Id> inputs{site.float_input(0),
                         lstm_weights(site, 1, {{8, "W_scale"}, {9, "W_zero_point"}}),
                         lstm_weights(site, 2, {{10, "R_scale"}, {11, "R_zero_point"}})};
  while (inputs.size() < 8) inputs.push_back(optional_input(site, inputs.size()));
  Site floats = with_inputs(site, inputs);
  lstm(floats);
  for (const Id id : floats.outputs()) site.give(id);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator MicrosoftQLinearAdd =
    quantised({.name = "com.microsoft.QLinearAdd",
               .rule = rules::qlinear_arithmetic<Function::add>,
               .inputs = 8});
inline constexpr Operator MicrosoftQLinearMul =
    quantised({.name = "com.microsoft.QLinearMul",
               .rule = rules::qlinear_arithmetic<Function::multiply>,
               .inputs = 8});
inline constexpr Operator MicrosoftQLinearSigmoid = quantised(
    {.name = "com.microsoft.QLinearSigmoid", .rule = rules::qlinear_sigmoid, .inputs = 5});
inline constexpr Operator MicrosoftQLinearLeakyRelu =
    quantised({.name = "com.microsoft.QLinearLeakyRelu",
               .rule = rules::qlinear_leaky_relu,
               .inputs = 5,
               .attributes = {{"alpha"}}});
inline constexpr Operator MicrosoftQLinearSoftmax =
    quantised({.name = "com.microsoft.QLinearSoftmax",
               .rule = rules::qlinear_softmax,
               .inputs = 5,
               .attributes = {{"axis"}, {"opset"}}});
inline constexpr Operator MicrosoftQLinearAveragePool =
    quantised({.name = "com.microsoft.QLinearAveragePool",
               .rule = rules::qlinear_pool<rules::average_pool>,
               .inputs = 5,
               .attributes = extended(AveragePool.attributes, {{"channels_last"}})});
inline constexpr Operator MicrosoftQLinearGlobalAveragePool =
    quantised({.name = "com.microsoft.QLinearGlobalAveragePool",
               .rule = rules::qlinear_pool<rules::global_pool<Reduction::mean>>,
               .inputs = 5,
               .attributes = {{"channels_last"}}});
inline constexpr Operator MicrosoftQLinearReduceMean =
    quantised({.name = "com.microsoft.QLinearReduceMean",
               .rule = rules::qlinear_reduce_mean,
               .inputs = 5,
               .attributes = {{"axes"}, {"keepdims", &zero_or_one}}});
inline constexpr Operator MicrosoftQLinearConcat = quantised({.name = "com.microsoft.QLinearConcat",
                                                              .rule = rules::qlinear_concat,
                                                              .inputs = Operator::many,
                                                              .attributes = {{"axis"}}});
inline constexpr Operator MicrosoftQLinearWhere =
    quantised({.name = "com.microsoft.QLinearWhere", .rule = rules::qlinear_where, .inputs = 9});
inline constexpr Operator MicrosoftQAttention =
    quantised({.name = "com.microsoft.QAttention",
               .rule = rules::quantised_attention,
               .inputs = 9,
               .outputs = 2,
               .attributes = MicrosoftAttention.attributes,
               .note = MicrosoftAttention.note});
inline constexpr Operator MicrosoftQEmbedLayerNormalization =
    quantised({.name = "com.microsoft.QEmbedLayerNormalization",
               .rule = rules::quantised_embed_layer_norm,
               .inputs = 18,
               .outputs = 2,
               .attributes = {{"epsilon"}}});
inline constexpr Operator MicrosoftDynamicQuantizeLSTM{
    .name = "com.microsoft.DynamicQuantizeLSTM",
    .rule = rules::dynamic_quantize_lstm,
    .inputs = 12,
    .outputs = 3,
    .attributes = LSTM.attributes,
    .objection = rules::unknown_activations,
    .note = "Runs in float32, and rounds no activation"};

}  // namespace sennit::detail::operators
