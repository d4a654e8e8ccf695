#pragma once

// A small valid node of each built-in operator, which can be made in any element type.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/model.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/plan/operator.hpp>

namespace sennit::test {

/// An input of an example. Given a shape, it has the example's type and values from 1 to 3. Given a
/// tensor, it is that constant. Given neither, it is left out.
struct ExampleInput {
  std::optional<Shape> shape;
  std::optional<Tensor> fixed;

  ExampleInput() = default;
  ExampleInput(std::initializer_list<std::int64_t> extents) : shape(Shape{extents}) {}
  ExampleInput(Tensor tensor) : fixed(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
};

struct OperatorExample {
  std::vector<std::string_view> operators;
  std::vector<ExampleInput> inputs;
  Attributes attributes{};
  const char* type_attribute = nullptr;  ///< The attribute that takes the type, if no input does.
};

inline Tensor counting_to_three(DataType type, const Shape& shape, std::size_t stride) {
  std::vector<double> values(detail::to_size(detail::size_of(shape)));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<double>(1 + (i * stride + i / 4) % 3);
  Tensor tensor{type, shape};
  detail::narrow_values(values.data(), tensor.size(), type, tensor.bytes().data(), 0, 1);
  return tensor;
}

/// Lists the operators that do not take just one matrix.
inline std::vector<OperatorExample> operator_examples() {
  const auto list = [](const Shape& values) { return Tensor{values, {std::ssize(values)}}; };
  const auto one = [](std::int64_t value) { return Tensor::scalar(value); };
  const auto zeros = [](const Shape& shape, DataType type = DataType::int64) {
    return Tensor{type, shape};
  };
  const auto reals = [](const std::vector<float>& values) {
    return Tensor{values, {std::ssize(values)}};
  };
  const ExampleInput none;
  const ExampleInput matrix{4, 4};
  const ExampleInput row{4};
  const ExampleInput tokens{1, 4, 4};
  const ExampleInput image{1, 4, 4, 4};
  const ExampleInput filters{4, 4, 2, 2};
  const Tensor scale = Tensor::scalar(0.5F);
  const Tensor byte = Tensor::scalar(std::uint8_t{1});
  const auto bytes = [](const Shape& shape) {
    return counting_to_three(DataType::uint8, shape, 1);
  };
  const Attributes window{{"kernel_shape", Shape{2, 2}}};
  const Attributes one_head{{"num_heads", 1}};
  return {
      {{"Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "PRelu",
        "Sum",
        "Min",
        "Max",
        "Mean",
        "CastLike",
        "Equal",
        "Less",
        "Greater",
        "LessOrEqual",
        "GreaterOrEqual",
        "And",
        "Or",
        "Xor",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
        "MatMul",
        "Gemm",
        "SwiGLU",
        "GeGLU",
        "com.microsoft.FusedMatMul",
        "com.microsoft.TransposeMatMul",
        "com.microsoft.GemmFastGelu"},
       {matrix, matrix}},
      {{"com.microsoft.FusedGemm"}, {matrix, matrix}, {{"activation", "Relu"}}},
      {{"Mod"}, {matrix, matrix}, {{"fmod", 1}}},
      {{"BitShift"}, {matrix, matrix}, {{"direction", "LEFT"}}},
      {{"Concat"}, {matrix, matrix}, {{"axis", 0}}},
      {{"Einsum"}, {matrix, matrix}, {{"equation", "ij,kj->ik"}}},
      {{"Cast", "BitCast"}, {matrix}, {}, "to"},
      {{"Where"}, {counting_to_three(DataType::boolean, {4}, 1), matrix, matrix}},
      {{"Compress"}, {matrix, counting_to_three(DataType::boolean, {4}, 1)}},
      {{"Range"}, {ExampleInput{1}, ExampleInput{1}, ExampleInput{1}}},
      {{"CumSum", "CumProd"}, {matrix, one(1)}},
      {{"Gather"}, {matrix, list({3, 0, 1})}},
      {{"LogCumSumExp"}, {matrix}, {{"axis", 1}}},
      {{"TopK", "Unsqueeze", "GatherND"}, {matrix, list({2})}},
      {{"Reshape", "Tile", "CenterCropPad"}, {matrix, list({2, 8})}},
      {{"Expand"}, {matrix, list({2, 1, 1})}},
      {{"Slice"}, {matrix, list({1}), list({3})}},
      {{"Pad"}, {matrix, list({1, 0, 0, 1})}},
      {{"GatherElements"}, {matrix, zeros({2, 4})}},
      {{"Scatter", "ScatterElements"}, {matrix, zeros({1, 4}), {1, 4}}},
      {{"ScatterND"}, {matrix, zeros({1}), row}},
      {{"TensorScatter"}, {tokens, {1, 2, 4}}},
      {{"ReverseSequence"}, {matrix, list({1, 2, 3, 4})}},
      {{"OneHot"}, {list({0, 2}), one(3), {2}}},
      {{"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}, {matrix, zeros({4})}},
      {{"Constant"}, {}, {}, "value"},
      {{"ConstantOfShape"}, {list({2})}, {}, "value"},
      {{"RandomNormal", "RandomUniform"}, {}, {{"shape", Shape{2}}}, "dtype"},
      {{"HannWindow", "HammingWindow", "BlackmanWindow"}, {one(4)}, {}, "output_datatype"},
      {{"MelWeightMatrix"},
       {one(2), one(16), one(8000), Tensor::scalar(0.0F), Tensor::scalar(4000.0F)},
       {},
       "output_datatype"},
      {{"DFT"}, {{1, 4, 1}}},
      {{"STFT"}, {{1, 8, 1}, one(2), row}},
      {{"GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool", "MeanVarianceNormalization"},
       {image}},
      {{"MaxPool", "AveragePool", "LpPool"}, {image}, window},
      {{"MaxUnpool"}, {{1, 1, 1, 1}, zeros({1, 1, 1, 1})}, window},
      {{"LRN"}, {image}, {{"size", 3}}},
      {{"DepthToSpace", "SpaceToDepth"}, {image}, {{"blocksize", 2}}},
      {{"Conv", "ConvTranspose"}, {image, filters}},
      {{"com.microsoft.FusedConv"}, {image, filters}, {{"activation", "Relu"}}},
      {{"DeformConv"}, {image, filters, {1, 8, 3, 3}}},
      {{"Col2Im"}, {tokens, list({3, 3}), list({2, 2})}},
      {{"Resize"}, {image, none, reals({1, 1, 2, 2})}},
      {{"Upsample"}, {image, reals({1, 1, 2, 2})}},
      {{"GridSample"}, {image, {1, 2, 2, 2}}, {{"padding_mode", "reflection"}}},
      {{"AffineGrid"}, {{1, 2, 3}, list({1, 1, 2, 2})}},
      {{"RoiAlign"}, {image, {1, 4}, zeros({1})}},
      {{"MaxRoiPool"}, {{4, 1, 4, 4}, {1, 5}}, {{"pooled_shape", Shape{2, 2}}}},
      {{"NonMaxSuppression"}, {tokens, {1, 1, 4}, one(2)}},
      {{"BatchNormalization"}, {image, row, row, row, row}},
      {{"InstanceNormalization"}, {image, row, row}},
      {{"GroupNormalization"}, {image, row, row}, {{"num_groups", 2}}},
      {{"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization",
        "com.microsoft.BiasGelu", "com.microsoft.BiasSplitGelu"},
       {tokens, row}},
      {{"com.microsoft.BiasAdd"}, {tokens, row, tokens}},
      {{"com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"},
       {tokens, tokens, row}},
      {{"com.microsoft.EmbedLayerNormalization"},
       {zeros({1, 2}, DataType::int32), none, matrix, matrix, none, row, row}},
      {{"RNN"}, {tokens, {1, 2, 4}, {1, 2, 2}}, {{"hidden_size", 2}}},
      {{"GRU"}, {tokens, {1, 6, 4}, {1, 6, 2}}, {{"hidden_size", 2}}},
      {{"LSTM"}, {tokens, {1, 8, 4}, {1, 8, 2}}, {{"hidden_size", 2}}},
      {{"Attention"}, {image, image, image}},
      {{"RotaryEmbedding"}, {image, {1, 4, 2}, {1, 4, 2}}},
      {{"com.microsoft.RotaryEmbedding"}, {image, zeros({1, 4}), {4, 2}, {4, 2}}},
      {{"com.microsoft.Attention"}, {tokens, {4, 12}}, one_head},
      {{"com.microsoft.MultiHeadAttention"}, {tokens, tokens, tokens}, one_head},
      {{"com.microsoft.GroupQueryAttention"},
       {tokens, tokens, tokens, none, none, Tensor{std::vector{3}, {1}}, Tensor::scalar(4)},
       {{"num_heads", 1}, {"kv_num_heads", 1}}},
      {{"LinearAttention"},
       {tokens, tokens, tokens},
       {{"q_num_heads", 1}, {"kv_num_heads", 1}, {"update_rule", "linear"}}},
      {{"CausalConvWithState"}, {tokens, {4, 1, 2}}},
      {{"Pack"}, {matrix}, {{"bits", 2}}},
      {{"Unpack"}, {matrix, one(4)}, {{"bits", 8}}},
      {{"GroupedMatMul"}, {matrix, tokens, zeros({4, 1})}},
      {{"QuantizeLinear", "DequantizeLinear", "com.microsoft.QuantizeLinear",
        "com.microsoft.DequantizeLinear"},
       {matrix, scale}},
      {{"ConvInteger"}, {image, filters}},
      {{"MatMulInteger"}, {matrix, matrix}},
      {{"QLinearConv", "com.microsoft.QLinearConv"},
       {image, scale, none, filters, scale, none, scale, byte}},
      {{"QLinearMatMul"}, {matrix, scale, none, matrix, scale, none, scale, byte}},
      {{"com.microsoft.QGemm"}, {matrix, scale, none, matrix, scale}},
      {{"com.microsoft.MatMulIntegerToFloat"}, {matrix, matrix, scale, scale}},
      {{"com.microsoft.DynamicQuantizeMatMul"}, {matrix, bytes({4, 4}), scale}},
      {{"com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"},
       {matrix, scale, none, matrix, scale, none, scale}},
      {{"com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu",
        "com.microsoft.QLinearReduceMean", "com.microsoft.QLinearGlobalAveragePool"},
       {image, scale, none, scale}},
      {{"com.microsoft.QLinearSoftmax"}, {image, scale, none, scale}, {{"opset", 13}}},
      {{"com.microsoft.QLinearAveragePool"}, {image, scale, none, scale}, window},
      {{"com.microsoft.QLinearConcat"},
       {scale, none, matrix, scale, none, matrix, scale},
       {{"axis", 0}}},
      {{"com.microsoft.QLinearWhere"},
       {zeros({4}, DataType::boolean), matrix, scale, none, matrix, scale, none, scale}},
      {{"com.microsoft.QAttention"}, {tokens, {4, 12}, none, scale, scale}, one_head},
      {{"com.microsoft.QEmbedLayerNormalization"},
       {zeros({1, 2}, DataType::int32), none, matrix, matrix, none, row, row, none, scale, scale,
        none, scale, scale}},
      {{"com.microsoft.DynamicQuantizeLSTM"},
       {tokens, bytes({1, 4, 8}), bytes({1, 2, 8}), none, none, none, none, none, reals({1}),
        bytes({1}), reals({1}), bytes({1})},
       {{"hidden_size", 2}}},
      {{"com.microsoft.MatMulNBits"},
       {matrix, bytes({2, 1, 8}), reals({1, 2})},
       {{"K", 4}, {"N", 2}, {"block_size", 16}}},
      {{"com.microsoft.GatherBlockQuantized"},
       {matrix, list({2, 0}), counting_to_three(DataType::float32, {4, 1}, 1)}},
  };
}

/// A graph of one node, with its one input if it has any.
struct ExampleGraph {
  Graph graph;
  std::vector<Tensor> inputs;
};

/// Returns the example of an operator in one type. Its first input of that type is the graph's, or
/// with `as_parameter` a parameter named "x".
inline ExampleGraph example_of(std::string_view op, DataType type, bool as_parameter = false) {
  static const std::vector<OperatorExample> examples = operator_examples();
  OperatorExample example{{op}, {{4, 4}}};
  for (const OperatorExample& listed : examples) {
    if (std::ranges::count(listed.operators, op) > 0) example = listed;
  }
  ExampleGraph made;
  std::vector<Value> values;
  for (const auto& [shape, fixed] : example.inputs) {
    if (!shape) {
      values.push_back(fixed ? made.graph.constant(*fixed) : Value{});
      continue;
    }
    const Tensor tensor = counting_to_three(type, *shape, 1 + values.size() % 2);
    if (!made.inputs.empty()) {
      values.push_back(made.graph.constant(tensor));
      continue;
    }
    made.inputs.push_back(tensor);
    values.push_back(as_parameter ? made.graph.parameter("x", tensor)
                                  : made.graph.input("x", type, shape));
  }
  if (const char* name = example.type_attribute) {
    example.attributes.set(name == std::string_view{"value"}
                               ? Attribute{name, counting_to_three(type, {1}, 1)}
                               : Attribute{name, detail::onnx_code(type)});
  }
  made.graph.output(made.graph.add(std::string{op}, values, example.attributes));
  return made;
}

/// Returns the operators that a user may name, in alphabetical order.
inline std::vector<const detail::Operator*> public_operators() {
  std::vector<const detail::Operator*> all =
      detail::library_of(all_operators(detail::ThisBuild{})).operators;
  std::erase_if(all, [](const detail::Operator* one) { return one->name.starts_with("sennit."); });
  std::ranges::sort(all, {}, &detail::Operator::name);
  return all;
}

/// Returns the example's first output, or nothing if the operator refuses that type.
inline std::optional<Tensor> example_output(std::string_view op, DataType type) try {
  ExampleGraph example = example_of(op, type);
  Context context;
  return Model{std::move(example.graph)}.run(context, example.inputs)[0];
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace sennit::test
