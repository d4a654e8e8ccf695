#pragma once

// What partitioning must know of an operator: which parts of its inputs each output depends on.

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include <sennit/graph/analysis.hpp>

namespace sennit::detail {

/// True if the node's operator, without its domain, is one of `ops`.
inline bool op_is(const NodeAnalysis& node, std::initializer_list<std::string_view> ops) {
  const std::string_view op = node.op;
  return std::ranges::count(ops, op.substr(op.rfind('.') + 1)) > 0;
}

inline bool is_convolution(const NodeAnalysis& node) {
  return op_is(node, {"Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv"});
}

inline bool is_attention(const NodeAnalysis& node) {
  return op_is(node, {"Attention", "GroupQueryAttention", "MultiHeadAttention", "QAttention"});
}

/// True for products and norms, which compute each row of the output from that row of their first
/// input.
inline bool mixes_last_axis(const NodeAnalysis& node) {
  return op_is(node, {"DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "Gemm", "MatMul",
                      "MatMulInteger", "MatMulIntegerToFloat", "MatMulNBits", "QGemm",
                      "QLinearMatMul"}) ||
         op_is(node, {"LayerNormalization", "QLinearSoftmax", "RMSNormalization",
                      "SimplifiedLayerNormalization", "SkipLayerNormalization",
                      "SkipSimplifiedLayerNormalization", "Softmax"});
}

/// True if each output channel of the node depends on all input channels. Cores share a layer by
/// its output channels, so such a node needs its whole input on each core.
inline bool mixes_channels(const NodeAnalysis& node) {
  return is_convolution(node) || is_attention(node) || mixes_last_axis(node) ||
         op_is(node, {"DynamicQuantizeLSTM", "Einsum", "GRU", "LinearAttention", "LRN", "LSTM",
                      "Recurrent", "RNN"});
}

/// True if an output of the node can depend on all rows of its input, as it does in a norm that
/// takes its statistics from the whole image.
inline bool mixes_rows(const NodeAnalysis& node) {
  return op_is(node, {"CumProd", "CumSum", "GroupNormalization", "InstanceNormalization",
                      "MeanVarianceNormalization"});
}

inline bool converts_codes(const NodeAnalysis& node) {
  return op_is(node, {"DequantizeLinear", "QuantizeLinear"});
}

inline bool is_global_pooling(const NodeAnalysis& node) {
  return op_is(node, {"GlobalAveragePool", "GlobalMaxPool", "QLinearGlobalAveragePool"});
}

/// True if any band of the output's rows needs only the same band of the inputs. Networks join and
/// part their tensors by channels, so `Concat` and `Split` count as well.
inline bool is_pointwise(const NodeAnalysis& node) {
  return converts_codes(node) ||
         op_is(node, {"Abs", "Add", "Cast", "Clip", "Div", "Erf", "Exp", "Max", "Min", "Mul", "Neg",
                      "Pow", "Sqrt", "Sub", "Sum", "Where"}) ||
         op_is(node, {"Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu",
                      "Relu", "Sigmoid", "Softplus", "Swish", "Tanh"}) ||
         op_is(node, {"BatchNormalization", "Concat", "Dropout", "Eltwise", "Identity", "LRN",
                      "Split"}) ||
         op_is(node,
               {"QLinearAdd", "QLinearConcat", "QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid"});
}

}  // namespace sennit::detail
