#pragma once

// The list of all built-in operators.

#include <vector>

#include <sennit/ops/activations.hpp>
#include <sennit/ops/arg_extreme.hpp>
#include <sennit/ops/arithmetic.hpp>
#include <sennit/ops/bfloat16.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/ops/conv.hpp>
#include <sennit/ops/conv_transpose.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/library.hpp>
#include <sennit/ops/logic.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/missing_weights.hpp>
#include <sennit/ops/movement.hpp>
#include <sennit/ops/normalisations.hpp>
#include <sennit/ops/pad.hpp>
#include <sennit/ops/pooling.hpp>
#include <sennit/ops/range.hpp>
#include <sennit/ops/recurrent.hpp>
#include <sennit/ops/reductions.hpp>
#include <sennit/ops/resize.hpp>
#include <sennit/ops/shapes.hpp>
#include <sennit/ops/softmax.hpp>
#include <sennit/ops/control_flow.hpp>
#include <sennit/ops/non_max_suppression.hpp>
#include <sennit/ops/non_zero.hpp>
#include <sennit/ops/sequences.hpp>
#include <sennit/ops/unique.hpp>

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE std::vector<OperatorFamily> operator_families(ThisBuild /*build*/) {
  return {
      {"activations",
       {&ops::Sigmoid,   &ops::Tanh,        &ops::Exp,       &ops::Log,  &ops::Sqrt,
        &ops::Floor,     &ops::Ceil,        &ops::Round,     &ops::Erf,  &ops::Sin,
        &ops::Cos,       &ops::Softplus,    &ops::Softsign,  &ops::Mish, &ops::Relu,
        &ops::LeakyRelu, &ops::Elu,         &ops::Selu,      &ops::Celu, &ops::ThresholdedRelu,
        &ops::Shrink,    &ops::HardSigmoid, &ops::HardSwish, &ops::Gelu, &ops::Swish,
        &ops::Clip}},
      {"arg_extreme", {&ops::ArgMax, &ops::ArgMin}},
      {"arithmetic",
       {&ops::Abs, &ops::Neg, &ops::Sign, &ops::Add, &ops::Sub, &ops::Mul, &ops::Div, &ops::PRelu,
        &ops::Sum, &ops::Min, &ops::Max, &ops::Mean, &ops::Reciprocal, &ops::Pow, &ops::Mod,
        &ops::Cast, &ops::CastLike, &ops::SennitEltwise}},
      {"control_flow", {&ops::If, &ops::Loop, &ops::Scan}},
      {"conv", {&ops::Conv}},
      {"conv_transpose", {&ops::ConvTranspose}},
      {"gather", {&ops::Gather}},
      {"logic",
       {&ops::Equal, &ops::Less, &ops::Greater, &ops::LessOrEqual, &ops::GreaterOrEqual, &ops::And,
        &ops::Or, &ops::Xor, &ops::Not, &ops::IsNaN, &ops::IsInf, &ops::Where}},
      {"matmul", {&ops::Gemm, &ops::MatMul}},
      {"missing_weights", {&ops::SennitMissingWeights}},
      {"movement",
       {&ops::Transpose, &ops::Slice, &ops::Split, &ops::Concat, &ops::Expand, &ops::Tile,
        &ops::DepthToSpace, &ops::SpaceToDepth, &ops::SennitCrop, &ops::SennitAlign}},
      {"non_max_suppression", {&ops::NonMaxSuppression}},
      {"non_zero", {&ops::NonZero, &ops::Compress}},
      {"normalisations",
       {&ops::BatchNormalization, &ops::InstanceNormalization, &ops::GroupNormalization,
        &ops::LayerNormalization}},
      {"pad", {&ops::Pad}},
      {"pooling",
       {&ops::MaxPool, &ops::AveragePool, &ops::LpPool, &ops::GlobalMaxPool,
        &ops::GlobalAveragePool, &ops::GlobalLpPool, &ops::LRN}},
      {"range", {&ops::Range, &ops::Trilu}},
      {"recurrent", {&ops::LSTM, &ops::GRU, &ops::RNN, &ops::SennitRecurrent}},
      {"reductions",
       {&ops::ReduceSum, &ops::ReduceProd, &ops::ReduceMin, &ops::ReduceMax, &ops::ReduceMean,
        &ops::ReduceSumSquare, &ops::ReduceLogSumExp, &ops::ReduceL1, &ops::ReduceL2,
        &ops::ReduceLogSum}},
      {"resize", {&ops::Resize, &ops::Upsample}},
      {"sequences", {&ops::SequenceEmpty, &ops::SequenceConstruct, &ops::SequenceInsert, &ops::SequenceErase, &ops::SequenceAt, &ops::SequenceLength, &ops::SplitToSequence, &ops::ConcatFromSequence, &ops::SequenceMap, &ops::Optional, &ops::OptionalHasElement, &ops::OptionalGetElement}},
      {"shapes",
       {&ops::Identity, &ops::Dropout, &ops::Reshape, &ops::Flatten, &ops::Squeeze, &ops::Unsqueeze,
        &ops::Shape, &ops::Size, &ops::Constant, &ops::ConstantOfShape}},
      {"softmax", {&ops::Softmax, &ops::LogSoftmax}},
      {"unique", {&ops::Unique}},
  };
}

SENNIT_COMPILED_ONCE OperatorSet all_operators(ThisBuild build) {
  std::vector<const Operator*> all;
  for (const OperatorFamily& family : operator_families(build))
    all.insert(all.end(), family.members.begin(), family.members.end());
  OperatorSet set = with_bfloat16({make_library(all)});
  set.library.is_complete = true;
  return set;
}

}  // namespace SENNIT_KERNELS
