#pragma once

// The headers and names with which a program chooses its operators and formats.

#include <sennit/formats/caffe_file.hpp>
#include <sennit/formats/onnx_file.hpp>
#include <sennit/formats/relay_file.hpp>
#include <sennit/model_core.hpp>
#include <sennit/ops/activations.hpp>
#include <sennit/ops/arg_extreme.hpp>
#include <sennit/ops/arithmetic.hpp>
#include <sennit/ops/bfloat16.hpp>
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
#include <sennit/ops/used_operators.hpp>

#include "surface/core.hpp"

namespace surface {

/// Pins that operators can be chosen. It is never called, so their kernels are not compiled.
auto choosable(const auto&... operators) -> decltype(choose_operators({&operators...}));

static_assert(requires {
  choosable(ops::Sigmoid, ops::Tanh, ops::Exp, ops::Log, ops::Sqrt, ops::Floor, ops::Ceil,
            ops::Round, ops::Erf, ops::Sin, ops::Cos, ops::Softplus, ops::Softsign, ops::Mish,
            ops::Relu, ops::LeakyRelu, ops::Elu, ops::Selu, ops::Celu, ops::ThresholdedRelu,
            ops::Shrink, ops::HardSigmoid, ops::HardSwish, ops::Gelu, ops::Swish, ops::Clip);
  choosable(ops::ArgMax, ops::ArgMin);
  choosable(ops::Abs, ops::Neg, ops::Sign, ops::Add, ops::Sub, ops::Mul, ops::Div, ops::PRelu,
            ops::Sum, ops::Min, ops::Max, ops::Mean, ops::Reciprocal, ops::Pow, ops::Mod, ops::Cast,
            ops::CastLike);
  choosable(ops::Conv);
  choosable(ops::ConvTranspose);
  choosable(ops::Gather);
  choosable(ops::Equal, ops::Less, ops::Greater, ops::LessOrEqual, ops::GreaterOrEqual, ops::And,
            ops::Or, ops::Xor, ops::Not, ops::IsNaN, ops::IsInf, ops::Where);
  choosable(ops::Gemm, ops::MatMul);
  choosable(ops::Transpose, ops::Slice, ops::Split, ops::Concat, ops::Expand, ops::Tile,
            ops::DepthToSpace, ops::SpaceToDepth);
  choosable(ops::BatchNormalization, ops::InstanceNormalization, ops::GroupNormalization,
            ops::LayerNormalization);
  choosable(ops::Pad);
  choosable(ops::MaxPool, ops::AveragePool, ops::LpPool, ops::GlobalMaxPool, ops::GlobalAveragePool,
            ops::GlobalLpPool, ops::LRN);
  choosable(ops::Range, ops::Trilu);
  choosable(ops::LSTM, ops::GRU, ops::RNN);
  choosable(ops::ReduceSum, ops::ReduceProd, ops::ReduceMin, ops::ReduceMax, ops::ReduceMean,
            ops::ReduceSumSquare, ops::ReduceLogSumExp, ops::ReduceL1, ops::ReduceL2,
            ops::ReduceLogSum);
  choosable(ops::Resize, ops::Upsample);
  choosable(ops::Identity, ops::Dropout, ops::Reshape, ops::Flatten, ops::Squeeze, ops::Unsqueeze,
            ops::Shape, ops::Size, ops::Constant, ops::ConstantOfShape, ops::If);
  choosable(ops::Softmax, ops::LogSoftmax);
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
