#pragma once

// The list of all built-in operators.

#include <vector>

#include <sennit/ops/activations.hpp>
#include <sennit/ops/adaptive_pool.hpp>
#include <sennit/ops/arg_extreme.hpp>
#include <sennit/ops/arithmetic.hpp>
#include <sennit/ops/attention.hpp>
#include <sennit/ops/bfloat16.hpp>
#include <sennit/ops/bits.hpp>
#include <sennit/ops/block_weights.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/ops/caffe_lstm.hpp>
#include <sennit/ops/col2im.hpp>
#include <sennit/ops/control_flow.hpp>
#include <sennit/ops/conv.hpp>
#include <sennit/ops/conv_transpose.hpp>
#include <sennit/ops/cumulative.hpp>
#include <sennit/ops/deform_conv.hpp>
#include <sennit/ops/determinant.hpp>
#include <sennit/ops/dropout.hpp>
#include <sennit/ops/einsum.hpp>
#include <sennit/ops/fourier.hpp>
#include <sennit/ops/gated_units.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/grid_sample.hpp>
#include <sennit/ops/grouped_matmul.hpp>
#include <sennit/ops/integer_products.hpp>
#include <sennit/ops/learned_gate.hpp>
#include <sennit/ops/library.hpp>
#include <sennit/ops/likelihood_losses.hpp>
#include <sennit/ops/linear_attention.hpp>
#include <sennit/ops/logic.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/max_unpool.hpp>
#include <sennit/ops/microsoft_attention.hpp>
#include <sennit/ops/microsoft_fused.hpp>
#include <sennit/ops/microsoft_quantised.hpp>
#include <sennit/ops/missing_weights.hpp>
#include <sennit/ops/movement.hpp>
#include <sennit/ops/non_max_suppression.hpp>
#include <sennit/ops/non_zero.hpp>
#include <sennit/ops/normalisations.hpp>
#include <sennit/ops/one_hot.hpp>
#include <sennit/ops/packing.hpp>
#include <sennit/ops/pad.hpp>
#include <sennit/ops/pooling.hpp>
#include <sennit/ops/quantize_linear.hpp>
#include <sennit/ops/random.hpp>
#include <sennit/ops/range.hpp>
#include <sennit/ops/recurrent.hpp>
#include <sennit/ops/reductions.hpp>
#include <sennit/ops/resize.hpp>
#include <sennit/ops/reverse_sequence.hpp>
#include <sennit/ops/roi_pooling.hpp>
#include <sennit/ops/rotary.hpp>
#include <sennit/ops/scatter.hpp>
#include <sennit/ops/sequences.hpp>
#include <sennit/ops/shapes.hpp>
#include <sennit/ops/signal_windows.hpp>
#include <sennit/ops/softmax.hpp>
#include <sennit/ops/tensor_scatter.hpp>
#include <sennit/ops/top_k.hpp>
#include <sennit/ops/unique.hpp>
#include <sennit/ops/unit_scale.hpp>

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE std::vector<OperatorFamily> operator_families(ThisBuild /*build*/) {
  return {
      {"activations",
       {&ops::Sigmoid,
        &ops::Tanh,
        &ops::Exp,
        &ops::Log,
        &ops::Sqrt,
        &ops::Floor,
        &ops::Ceil,
        &ops::Round,
        &ops::Erf,
        &ops::Sin,
        &ops::Cos,
        &ops::Tan,
        &ops::Asin,
        &ops::Acos,
        &ops::Atan,
        &ops::Sinh,
        &ops::Cosh,
        &ops::Asinh,
        &ops::Acosh,
        &ops::Atanh,
        &ops::Expm1,
        &ops::Log1p,
        &ops::Softplus,
        &ops::Softsign,
        &ops::Mish,
        &ops::Relu,
        &ops::LeakyRelu,
        &ops::Elu,
        &ops::Selu,
        &ops::Celu,
        &ops::ThresholdedRelu,
        &ops::Shrink,
        &ops::HardSigmoid,
        &ops::HardSwish,
        &ops::Gelu,
        &ops::Swish,
        &ops::Clip}},
      {"adaptive_pool", {&ops::SennitAdaptivePool}},
      {"arg_extreme", {&ops::ArgMax, &ops::ArgMin}},
      {"arithmetic",
       {&ops::Abs, &ops::Neg, &ops::Sign, &ops::Add, &ops::Sub, &ops::Mul, &ops::Div, &ops::PRelu,
        &ops::Sum, &ops::Min, &ops::Max, &ops::Mean, &ops::Reciprocal, &ops::Pow, &ops::Mod,
        &ops::Cast, &ops::CastLike, &ops::SennitEltwise}},
      {"attention", {&ops::Attention}},
      {"bits",
       {&ops::BitwiseAnd, &ops::BitwiseOr, &ops::BitwiseXor, &ops::BitwiseNot, &ops::BitShift,
        &ops::BitCast}},
      {"block_weights", {&ops::MicrosoftMatMulNBits, &ops::MicrosoftGatherBlockQuantized}},
      {"caffe_lstm", {&ops::SennitCaffeLstm}},
      {"col2im", {&ops::Col2Im}},
      {"control_flow", {&ops::If, &ops::Loop, &ops::Scan}},
      {"conv", {&ops::Conv}},
      {"conv_transpose", {&ops::ConvTranspose}},
      {"cumulative", {&ops::CumSum, &ops::CumProd, &ops::LogCumSumExp}},
      {"deform_conv", {&ops::DeformConv}},
      {"determinant", {&ops::Det}},
      {"dropout", {&ops::Dropout}},
      {"einsum", {&ops::Einsum}},
      {"fourier", {&ops::DFT, &ops::STFT}},
      {"gated_units", {&ops::SwiGLU, &ops::GeGLU}},
      {"gather", {&ops::Gather, &ops::GatherElements, &ops::GatherND}},
      {"grid_sample", {&ops::GridSample, &ops::AffineGrid}},
      {"grouped_matmul", {&ops::GroupedMatMul}},
      {"integer_products",
       {&ops::ConvInteger, &ops::QLinearConv, &ops::MatMulInteger, &ops::QLinearMatMul,
        &ops::MicrosoftQLinearConv, &ops::MicrosoftQGemm, &ops::MicrosoftMatMulIntegerToFloat,
        &ops::MicrosoftDynamicQuantizeMatMul}},
      {"likelihood_losses", {&ops::NegativeLogLikelihoodLoss, &ops::SoftmaxCrossEntropyLoss}},
      {"linear_attention", {&ops::LinearAttention, &ops::CausalConvWithState}},
      {"logic",
       {&ops::Equal, &ops::Less, &ops::Greater, &ops::LessOrEqual, &ops::GreaterOrEqual, &ops::And,
        &ops::Or, &ops::Xor, &ops::Not, &ops::IsNaN, &ops::IsInf, &ops::Where}},
      {"matmul", {&ops::Gemm, &ops::MatMul}},
      {"max_unpool", {&ops::MaxUnpool}},
      {"microsoft_attention",
       {&ops::MicrosoftAttention, &ops::MicrosoftMultiHeadAttention,
        &ops::MicrosoftGroupQueryAttention}},
      {"microsoft_fused",
       {&ops::MicrosoftSkipLayerNormalization, &ops::MicrosoftSkipSimplifiedLayerNormalization,
        &ops::MicrosoftEmbedLayerNormalization, &ops::MicrosoftGelu, &ops::MicrosoftBiasGelu,
        &ops::MicrosoftFastGelu, &ops::MicrosoftQuickGelu, &ops::MicrosoftBiasSplitGelu,
        &ops::MicrosoftBiasAdd, &ops::MicrosoftFusedMatMul, &ops::MicrosoftTransposeMatMul,
        &ops::MicrosoftGemmFastGelu, &ops::MicrosoftFusedGemm, &ops::MicrosoftFusedConv}},
      {"microsoft_quantised",
       {&ops::MicrosoftQLinearAdd, &ops::MicrosoftQLinearMul, &ops::MicrosoftQLinearSigmoid,
        &ops::MicrosoftQLinearLeakyRelu, &ops::MicrosoftQLinearSoftmax,
        &ops::MicrosoftQLinearAveragePool, &ops::MicrosoftQLinearGlobalAveragePool,
        &ops::MicrosoftQLinearReduceMean, &ops::MicrosoftQLinearConcat, &ops::MicrosoftQLinearWhere,
        &ops::MicrosoftQAttention, &ops::MicrosoftQEmbedLayerNormalization,
        &ops::MicrosoftDynamicQuantizeLSTM}},
      {"missing_weights", {&ops::SennitMissingWeights}},
      {"movement",
       {&ops::Transpose, &ops::Slice, &ops::Split, &ops::Concat, &ops::Expand, &ops::Tile,
        &ops::DepthToSpace, &ops::SpaceToDepth, &ops::SennitCrop, &ops::SennitAlign}},
      {"non_max_suppression", {&ops::NonMaxSuppression}},
      {"non_zero", {&ops::NonZero, &ops::Compress}},
      {"normalisations",
       {&ops::BatchNormalization, &ops::InstanceNormalization, &ops::GroupNormalization,
        &ops::LayerNormalization, &ops::RMSNormalization, &ops::SimplifiedLayerNormalization}},
      {"one_hot", {&ops::OneHot, &ops::Hardmax, &ops::EyeLike}},
      {"packing", {&ops::Pack, &ops::Unpack}},
      {"pad", {&ops::Pad, &ops::CenterCropPad}},
      {"pooling",
       {&ops::MaxPool, &ops::AveragePool, &ops::LpPool, &ops::GlobalMaxPool,
        &ops::GlobalAveragePool, &ops::GlobalLpPool, &ops::LRN}},
      {"quantize_linear",
       {&ops::QuantizeLinear, &ops::DequantizeLinear, &ops::DynamicQuantizeLinear,
        &ops::MicrosoftQuantizeLinear, &ops::MicrosoftDequantizeLinear}},
      {"random",
       {&ops::RandomNormal, &ops::RandomNormalLike, &ops::RandomUniform, &ops::RandomUniformLike,
        &ops::Bernoulli, &ops::Multinomial}},
      {"range", {&ops::Range, &ops::Trilu}},
      {"learned_gate", {&ops::SennitLearnedGate}},
      {"recurrent", {&ops::LSTM, &ops::GRU, &ops::RNN, &ops::SennitRecurrent}},
      {"reductions",
       {&ops::ReduceSum, &ops::ReduceProd, &ops::ReduceMin, &ops::ReduceMax, &ops::ReduceMean,
        &ops::ReduceSumSquare, &ops::ReduceLogSumExp, &ops::ReduceL1, &ops::ReduceL2,
        &ops::ReduceLogSum}},
      {"resize", {&ops::Resize, &ops::Upsample}},
      {"reverse_sequence", {&ops::ReverseSequence}},
      {"roi_pooling", {&ops::RoiAlign, &ops::MaxRoiPool}},
      {"rotary", {&ops::RotaryEmbedding, &ops::MicrosoftRotaryEmbedding}},
      {"scatter", {&ops::Scatter, &ops::ScatterElements, &ops::ScatterND}},
      {"sequences",
       {&ops::SequenceEmpty, &ops::SequenceConstruct, &ops::SequenceInsert, &ops::SequenceErase,
        &ops::SequenceAt, &ops::SequenceLength, &ops::SplitToSequence, &ops::ConcatFromSequence,
        &ops::SequenceMap, &ops::Optional, &ops::OptionalHasElement, &ops::OptionalGetElement}},
      {"shapes",
       {&ops::Identity, &ops::Reshape, &ops::Flatten, &ops::Squeeze, &ops::Unsqueeze, &ops::Shape,
        &ops::Size, &ops::Constant, &ops::ConstantOfShape, &ops::SennitStopGradient}},
      {"signal_windows",
       {&ops::HannWindow, &ops::HammingWindow, &ops::BlackmanWindow, &ops::MelWeightMatrix}},
      {"softmax", {&ops::Softmax, &ops::LogSoftmax}},
      {"tensor_scatter", {&ops::TensorScatter}},
      {"top_k", {&ops::TopK}},
      {"unique", {&ops::Unique}},
      {"unit_scale", {&ops::LpNormalization, &ops::MeanVarianceNormalization}},
  };
}

SENNIT_COMPILED_ONCE OperatorSet all_operators(ThisBuild build) {
  std::vector<const Operator*> all;
  for (const OperatorFamily& family : operator_families(build))
    all.insert(all.end(), family.members.begin(), family.members.end());
  Library library = make_library(all);
  library.is_complete = true;
  return with_bfloat16(make_operator_set(std::move(library)));
}

}  // namespace SENNIT_KERNELS
