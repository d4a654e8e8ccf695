#pragma once

// The headers and names with which a program chooses its operators and formats.

#include <sennit/formats/caffe_file.hpp>
#include <sennit/formats/onnx_file.hpp>
#include <sennit/formats/relay_file.hpp>
#include <sennit/model_core.hpp>
#include <sennit/ops/activations.hpp>
#include <sennit/ops/adaptive_pool.hpp>
#include <sennit/ops/arg_extreme.hpp>
#include <sennit/ops/arithmetic.hpp>
#include <sennit/ops/attention.hpp>
#include <sennit/ops/bfloat16.hpp>
#include <sennit/ops/bits.hpp>
#include <sennit/ops/block_weights.hpp>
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
#include <sennit/ops/used_operators.hpp>

#include "surface/core.hpp"

namespace surface {

/// Pins that operators can be chosen. It is never called, so their kernels are not compiled.
auto choosable(const auto&... operators) -> decltype(choose_operators({&operators...}));

static_assert(requires {
  choosable(ops::Sigmoid, ops::Tanh, ops::Exp, ops::Log, ops::Sqrt, ops::Floor, ops::Ceil,
            ops::Round, ops::Erf, ops::Sin, ops::Cos, ops::Tan, ops::Asin, ops::Acos, ops::Atan,
            ops::Sinh, ops::Cosh, ops::Asinh, ops::Acosh, ops::Atanh, ops::Expm1, ops::Log1p,
            ops::Softplus, ops::Softsign, ops::Mish, ops::Relu, ops::LeakyRelu, ops::Elu, ops::Selu,
            ops::Celu, ops::ThresholdedRelu, ops::Shrink, ops::HardSigmoid, ops::HardSwish,
            ops::Gelu, ops::Swish, ops::Clip);
  choosable(ops::ArgMax, ops::ArgMin);
  choosable(ops::Abs, ops::Neg, ops::Sign, ops::Add, ops::Sub, ops::Mul, ops::Div, ops::PRelu,
            ops::Sum, ops::Min, ops::Max, ops::Mean, ops::Reciprocal, ops::Pow, ops::Mod, ops::Cast,
            ops::CastLike);
  choosable(ops::Attention);
  choosable(ops::BitwiseAnd, ops::BitwiseOr, ops::BitwiseXor, ops::BitwiseNot, ops::BitShift,
            ops::BitCast);
  choosable(ops::Col2Im);
  choosable(ops::If, ops::Loop, ops::Scan);
  choosable(ops::Conv);
  choosable(ops::ConvTranspose);
  choosable(ops::CumSum, ops::CumProd, ops::LogCumSumExp);
  choosable(ops::DeformConv);
  choosable(ops::Det);
  choosable(ops::Dropout);
  choosable(ops::Einsum);
  choosable(ops::DFT, ops::STFT);
  choosable(ops::SwiGLU, ops::GeGLU);
  choosable(ops::Gather, ops::GatherElements, ops::GatherND);
  choosable(ops::GridSample, ops::AffineGrid);
  choosable(ops::GroupedMatMul);
  choosable(ops::NegativeLogLikelihoodLoss, ops::SoftmaxCrossEntropyLoss);
  choosable(ops::LinearAttention, ops::CausalConvWithState);
  choosable(ops::Equal, ops::Less, ops::Greater, ops::LessOrEqual, ops::GreaterOrEqual, ops::And,
            ops::Or, ops::Xor, ops::Not, ops::IsNaN, ops::IsInf, ops::Where);
  choosable(ops::Gemm, ops::MatMul);
  choosable(ops::MaxUnpool);
  choosable(ops::MicrosoftAttention, ops::MicrosoftMultiHeadAttention,
            ops::MicrosoftGroupQueryAttention);
  choosable(ops::MicrosoftSkipLayerNormalization, ops::MicrosoftSkipSimplifiedLayerNormalization,
            ops::MicrosoftEmbedLayerNormalization, ops::MicrosoftGelu, ops::MicrosoftBiasGelu,
            ops::MicrosoftFastGelu, ops::MicrosoftQuickGelu, ops::MicrosoftBiasSplitGelu,
            ops::MicrosoftBiasAdd, ops::MicrosoftFusedMatMul, ops::MicrosoftTransposeMatMul,
            ops::MicrosoftGemmFastGelu, ops::MicrosoftFusedGemm, ops::MicrosoftFusedConv);
  choosable(ops::Transpose, ops::Slice, ops::Split, ops::Concat, ops::Expand, ops::Tile,
            ops::DepthToSpace, ops::SpaceToDepth);
  choosable(ops::NonMaxSuppression);
  choosable(ops::NonZero, ops::Compress);
  choosable(ops::BatchNormalization, ops::InstanceNormalization, ops::GroupNormalization,
            ops::LayerNormalization, ops::RMSNormalization, ops::SimplifiedLayerNormalization);
  choosable(ops::OneHot, ops::Hardmax, ops::EyeLike);
  choosable(ops::Pack, ops::Unpack);
  choosable(ops::Pad, ops::CenterCropPad);
  choosable(ops::MaxPool, ops::AveragePool, ops::LpPool, ops::GlobalMaxPool, ops::GlobalAveragePool,
            ops::GlobalLpPool, ops::LRN);
  choosable(ops::RandomNormal, ops::RandomNormalLike, ops::RandomUniform, ops::RandomUniformLike,
            ops::Bernoulli, ops::Multinomial);
  choosable(ops::Range, ops::Trilu);
  choosable(ops::LSTM, ops::GRU, ops::RNN);
  choosable(ops::ReduceSum, ops::ReduceProd, ops::ReduceMin, ops::ReduceMax, ops::ReduceMean,
            ops::ReduceSumSquare, ops::ReduceLogSumExp, ops::ReduceL1, ops::ReduceL2,
            ops::ReduceLogSum);
  choosable(ops::Resize, ops::Upsample);
  choosable(ops::ReverseSequence);
  choosable(ops::MicrosoftMatMulNBits, ops::MicrosoftGatherBlockQuantized);
  choosable(ops::ConvInteger, ops::QLinearConv, ops::MatMulInteger, ops::QLinearMatMul,
            ops::MicrosoftQLinearConv, ops::MicrosoftQGemm, ops::MicrosoftMatMulIntegerToFloat,
            ops::MicrosoftDynamicQuantizeMatMul);
  choosable(ops::MicrosoftQLinearAdd, ops::MicrosoftQLinearMul, ops::MicrosoftQLinearSigmoid,
            ops::MicrosoftQLinearLeakyRelu, ops::MicrosoftQLinearSoftmax,
            ops::MicrosoftQLinearAveragePool, ops::MicrosoftQLinearGlobalAveragePool,
            ops::MicrosoftQLinearReduceMean, ops::MicrosoftQLinearConcat,
            ops::MicrosoftQLinearWhere, ops::MicrosoftQAttention,
            ops::MicrosoftQEmbedLayerNormalization, ops::MicrosoftDynamicQuantizeLSTM);
  choosable(ops::QuantizeLinear, ops::DequantizeLinear, ops::DynamicQuantizeLinear,
            ops::MicrosoftQuantizeLinear, ops::MicrosoftDequantizeLinear);
  choosable(ops::RoiAlign, ops::MaxRoiPool);
  choosable(ops::RotaryEmbedding, ops::MicrosoftRotaryEmbedding);
  choosable(ops::Scatter, ops::ScatterElements, ops::ScatterND);
  choosable(ops::SequenceEmpty, ops::SequenceConstruct, ops::SequenceInsert, ops::SequenceErase,
            ops::SequenceAt, ops::SequenceLength, ops::SplitToSequence, ops::ConcatFromSequence,
            ops::SequenceMap, ops::Optional, ops::OptionalHasElement, ops::OptionalGetElement);
  choosable(ops::Identity, ops::Reshape, ops::Flatten, ops::Squeeze, ops::Unsqueeze, ops::Shape,
            ops::Size, ops::Constant, ops::ConstantOfShape);
  choosable(ops::HannWindow, ops::HammingWindow, ops::BlackmanWindow, ops::MelWeightMatrix);
  choosable(ops::Softmax, ops::LogSoftmax);
  choosable(ops::TensorScatter);
  choosable(ops::TopK);
  choosable(ops::Unique);
  choosable(ops::LpNormalization, ops::MeanVarianceNormalization);
});

// The importers are slow to compile, so these calls are checked but not made.
static_assert(requires(Path path, void (*take)(Graph)) {
  take(read_onnx(path));
  take(read_caffe(path));
  take(read_caffe(path, path));
  take(read_relay(path));
  take(read_relay(path, path));
});

inline void choosing() {
  const OperatorSet operators = with_bfloat16(choose_operators({&ops::Relu}));
  use(Model{operators, Graph{}}, Model{operators, Graph{}, ModelOptions{}, BranchParallel{}});
  const UsedOperator used = used_operators(Graph{}).at(0);
  are<std::string>(used.name, used.constant, used.header);
}

}  // namespace surface
