#pragma once

// What differs between ONNX's opsets. A graph has each operator in the meaning of the last one.

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/inline_vector.hpp>
#include <sennit/formats/onnx_tensor.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit::detail::onnx {

inline constexpr int64_t first_opset = 6;
inline constexpr int64_t last_opset = 29;
inline constexpr int64_t last_ir_version = 14;

/// Returns the opset that brought an operator, or `first_opset` for any older or unknown one.
/// `LayerNormalization`, `MeanVarianceNormalization` and `ThresholdedRelu` count as old, since ONNX
/// Runtime had them before the standard did.
[[gnu::cold]] inline int64_t first_opset_of(std::string_view op) {
  struct Row {
    int64_t opset;
    InlineVector<std::string_view, 20> operators;
  };
  static constexpr Row rows[]{
      {7, {"Acos", "Asin", "Atan", "Cos", "Multinomial", "Sin", "Tan"}},
      {8, {"Expand", "Scan"}},
      {9,
       {"Acosh", "Asinh", "Atanh", "Compress", "ConstantOfShape", "Cosh", "Erf", "EyeLike", "IsNaN",
        "MaxUnpool", "NonZero", "OneHot", "Scatter", "Shrink", "Sign", "Sinh", "Where"}},
      {10,
       {"ConvInteger", "DequantizeLinear", "IsInf", "MatMulInteger", "Mod", "NonMaxSuppression",
        "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Resize", "ReverseSequence", "RoiAlign"}},
      {11,
       {"BitShift", "ConcatFromSequence", "CumSum", "Det", "DynamicQuantizeLinear",
        "GatherElements", "GatherND", "Range", "Round", "ScatterElements", "ScatterND",
        "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert",
        "SequenceLength", "SplitToSequence", "Unique"}},
      {12,
       {"Celu", "Einsum", "GreaterOrEqual", "LessOrEqual", "NegativeLogLikelihoodLoss",
        "SoftmaxCrossEntropyLoss"}},
      {14, {"HardSwish", "Trilu"}},
      {15, {"Bernoulli", "CastLike", "Optional", "OptionalGetElement", "OptionalHasElement"}},
      {16, {"GridSample"}},
      {17,
       {"BlackmanWindow", "DFT", "HammingWindow", "HannWindow", "MelWeightMatrix", "STFT",
        "SequenceMap"}},
      {18,
       {"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad", "Col2Im",
        "GroupNormalization", "Mish"}},
      {19, {"DeformConv"}},
      {20, {"AffineGrid", "Gelu"}},
      {23, {"Attention", "RMSNormalization", "RotaryEmbedding"}},
      {24, {"Swish", "TensorScatter"}},
      {26, {"BitCast", "CumProd"}},
      {27, {"CausalConvWithState", "LinearAttention"}},
      {28, {"SwiGLU"}},
      {29,
       {"DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack",
        "Unpack"}},
  };
  for (const Row& row : rows) {
    if (std::count(row.operators.begin(), row.operators.end(), op) > 0) return row.opset;
  }
  return first_opset;
}

/// Returns the first opset that has a node's operator, with its attributes and its inputs.
inline int64_t first_opset_of(const GraphNode& node) {
  struct Addition {
    std::string_view op;
    const char* attribute;
    int64_t opset;
  };
  static constexpr Addition additions[]{{"DequantizeLinear", "block_size", 21},
                                        {"QuantizeLinear", "block_size", 21},
                                        {"QuantizeLinear", "output_dtype", 21},
                                        {"QuantizeLinear", "saturate", 19},
                                        {"DequantizeLinear", "output_dtype", 23},
                                        {"QuantizeLinear", "precision", 23},
                                        {"Attention", "left_window_size", 25},
                                        {"Attention", "right_window_size", 25},
                                        {"Range", "stash_type", 27},
                                        {"SpaceToDepth", "mode", 28},
                                        {"CausalConvWithState", "dilation", 29},
                                        {"HammingWindow", "alpha", 29},
                                        {"HammingWindow", "beta", 29},
                                        {"LinearAttention", "v_num_heads", 29},
                                        {"MeanVarianceNormalization", "epsilon", 29}};
  int64_t first = node.op == "Attention" && node.inputs.size() > 6 ? 24 : first_opset_of(node.op);
  for (const auto& [op, attribute, opset] : additions) {
    if (node.op == op && node.attributes.contains(attribute)) first = std::max(first, opset);
  }
  return first;
}

inline bool is_any(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::count(ops.begin(), ops.end(), op) > 0;
}

/// Rewrites a node of opset 6. Its broadcasts were explicit, and could start at any axis.
[[gnu::cold]] inline void leave_opset_6(Graph& graph, GraphNode& node) {
  Attributes& attributes = node.attributes;
  const bool is_binary = is_any(
      node.op, {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"});
  const bool has_axis =
      is_binary && attributes.contains("axis") && attributes.get<int64_t>("broadcast", 0) != 0;
  if ((has_axis || node.op == "PRelu") && node.inputs.size() == 2) {
    node.inputs[1] =
        graph.add("sennit.Align", node.inputs,
                  {{"axis", attributes.get<int64_t>("axis", 1)}, {"broadcast", 1}}, node.name);
  }
  if (is_binary) attributes.erase("axis");
  if (is_binary || node.op == "Gemm") attributes.erase("broadcast");
  if (is_any(node.op, {"BatchNormalization", "Dropout"})) attributes.erase("is_test");
  if (is_any(node.op, {"LSTM", "GRU", "RNN"})) attributes.erase("output_sequence");
  if (node.op == "Upsample" && attributes.contains("height_scale")) {
    attributes.set({"scales", std::vector<float>{1, 1, attributes.get<float>("height_scale"),
                                                 attributes.get<float>("width_scale")}});
    attributes.erase("height_scale");
    attributes.erase("width_scale");
  }
}

/// Rewrites a node of the default domain, which is about to be added to `graph`, in the terms of
/// the last opset.
[[gnu::cold]] inline void modernise(Graph& graph, GraphNode& node, int64_t opset) {
  Attributes& attributes = node.attributes;
  const auto set_default = [&](const Attribute& attribute) {
    if (!attributes.contains(attribute.name)) attributes.set(attribute);
  };
  // These operators mean in the earliest opsets what they do in opset 6.
  if (opset >= 1 &&
      is_any(node.op, {"Not", "GlobalAveragePool", "GlobalMaxPool", "Softplus", "Softsign"}))
    opset = std::max(opset, first_opset);
  if (opset < first_opset || opset > last_opset) {
    node.unsupported = "opset " + std::to_string(opset) + ", outside " +
                       std::to_string(first_opset) + " to " + std::to_string(last_opset);
    return;
  }
  if (const int64_t first = first_opset_of(node.op); first > opset) node.needs_opset = first;
  if (opset == 6) leave_opset_6(graph, node);
  if (is_any(node.op, {"Softmax", "LogSoftmax", "Hardmax"}) && opset < 13) {
    attributes.set({"sennit.flatten", 1});
    set_default({"axis", 1});
  } else if (node.op == "Resize" && opset < 11) {
    node.op = "Upsample";
  } else if (node.op == "RoiAlign" && opset < 16) {
    set_default({"coordinate_transformation_mode", std::string{"output_half_pixel"}});
  } else if (node.op == "DFT" && opset < 20) {
    set_default({"axis", 1});
  } else if (node.op == "HammingWindow" && opset >= 29) {
    // A graph keeps the older defaults, 25/46 and 21/46, which float attributes cannot hold.
    set_default({"alpha", 0.54F});
    set_default({"beta", 0.46F});
  } else if (node.op == "Cast" && !type_from_onnx(attributes.get<int64_t>("to", 1))) {
    node.unsupported = "to = " + type_name(attributes.get<int64_t>("to"));
    attributes = {};
  }
}

}  // namespace sennit::detail::onnx
