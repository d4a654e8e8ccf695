// Every operator's rule and kernel, on any types, shapes and values.
//
// Few changes to an ONNX file leave it readable, so this target reads a terse text instead:
//
//     TopK 2 f(2,5) l(1)[3] axis=1; Neg 1 $0
//
// A node is an operator, its number of outputs, and then its inputs and attributes. An input is a
// letter for its type with its shape and perhaps its values, or `$` and the number of an earlier
// node's output, or `_` if it is left out. The last node's outputs are the model's.

#include <sennit/io/scanner.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/plan/operator.hpp>

#include "fuzz/small_run.hpp"

namespace sennit::fuzz {
namespace {

using detail::Scanner;

/// NumPy's letters, with E for bfloat16 and o for bool.
DataType type_of(std::string_view letter) {
  using enum DataType;
  constexpr std::string_view letters = "fdeEobhilBHIL";
  constexpr std::array types{float32, float64, float16, bfloat16, boolean, int8,  int16,
                             int32,   int64,   uint8,   uint16,   uint32,  uint64};
  if (letter.size() != 1 || letters.find(letter) == letters.npos) throw Error{"It is no type."};
  return types[letters.find(letter)];
}

template <class T>
T number_from(Scanner& text) {
  const std::optional<T> number = detail::parse_number<T>(text.word());
  if (!number) text.refuse("a number");
  return *number;
}

template <class T>
std::vector<T> list_from(Scanner& text, std::string_view closer) {
  std::vector<T> items;
  for (; !text.accept(closer); text.accept(",")) {
    if constexpr (std::same_as<T, std::string>) {
      if (!text.at_quote()) text.refuse("a string");
      items.push_back(text.quoted());
    } else {
      items.push_back(number_from<T>(text));
    }
  }
  return items;
}

/// Reads a value or a list. Numbers are floats if the first has a point.
Attribute::Kinds attribute_from(Scanner& text) {
  const bool is_list = text.accept("[");
  if (text.at_quote()) {
    if (is_list) return list_from<std::string>(text, "]");
    return text.quoted();
  }
  const bool is_real = text.peek() != ']' && Scanner{text}.word().find('.') != std::string::npos;
  if (is_list && is_real) return list_from<float>(text, "]");
  if (is_list) return list_from<std::int64_t>(text, "]");
  if (is_real) return number_from<float>(text);
  return number_from<std::int64_t>(text);
}

/// Reads the rest of a tensor, after its opening parenthesis.
Tensor tensor_from(Scanner& text, DataType type) {
  const Shape shape = list_from<std::int64_t>(text, ")");
  detail::require_rank_limit(shape.size());
  std::vector<double> values;
  if (text.accept("[")) values = list_from<double>(text, "]");
  if (values.empty()) values = {1, 0, 1, 1, 0};
  return repeating(type, shape, values);
}

/// Runs the nodes in `input`. Only the first `most_inputs` tensors are the model's inputs, and the
/// others are constants.
void run_nodes(std::string_view input, std::size_t most_inputs) {
  Scanner text{input};
  Graph graph;
  std::vector<Tensor> tensors;
  std::vector<Value> earlier;
  std::vector<Value> outputs;
  while (!text.at_end()) {
    const std::string op{text.word()};
    const std::size_t count = number_from<std::size_t>(text) % 8;
    std::vector<Value> inputs;
    Attributes attributes;
    while (!text.at_end() && !text.accept(";")) {
      if (!earlier.empty() && text.accept("$")) {
        inputs.push_back(earlier[number_from<std::size_t>(text) % earlier.size()]);
        continue;
      }
      const std::string word{text.word()};
      if (text.accept("=")) {
        attributes.set({word, attribute_from(text)});
      } else if (!text.accept("(")) {
        inputs.emplace_back();
      } else if (tensors.size() < most_inputs) {
        const Tensor& tensor = tensors.emplace_back(tensor_from(text, type_of(word)));
        inputs.push_back(graph.input("x" + std::to_string(tensors.size()), tensor.type()));
      } else {
        inputs.push_back(graph.constant(tensor_from(text, type_of(word))));
      }
    }
    outputs = graph.add_many(count, op, inputs, attributes);
    earlier.insert(earlier.end(), outputs.begin(), outputs.end());
  }
  for (const Value output : outputs) graph.output(output);
  run_if_small(Model{std::move(graph)}, tensors);
}

void read_nodes(std::string_view input) try {
  run_nodes(input, 1);
  run_nodes(input, input.size());
} catch (const std::bad_alloc&) {
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): long seeds take two lines
/// The operators that need settings or special inputs, and some chains.
constexpr const char* written_seeds[]{
    "AffineGrid 1 f(1,2,3) l(4)[1,1,3,2] align_corners=1",
    "Attention 4 f(1,2,3,4) f(1,1,2,4) f(1,1,2,4) o(3,3) f(1,1,1,4) f(1,1,1,4) is_causal=1 "
    "softcap=2.0 qk_matmul_output_mode=1",
    "Attention 1 e(1,3,8) e(1,2,4) e(1,2,4) e(3,2) _ _ l(1)[1] q_num_heads=2 kv_num_heads=1 "
    "left_window_size=1",
    "AveragePool 1 d(1,2,5,4) kernel_shape=[2,3] pads=[1,0,1,1] strides=[2,1] ceil_mode=1",
    "BatchNormalization 1 f(2,3,2) f(3) f(3) f(3) f(3) epsilon=0.1",
    "QuantizeLinear 1 f(2,5) f(2,2)[2] b(2,2) axis=1 block_size=3; DequantizeLinear 1 $0 f(5)[2] "
    "b(5)",
    "QuantizeLinear 1 f(1,4,3,3) f()[2] b(); DequantizeLinear 1 $0 f()[2] b(); DequantizeLinear 1 "
    "b(4,4,3,3) f(4)[2] b(4) axis=0; Conv 1 $1 $2 f(4) pads=[1,1,1,1]; Relu 1 $3; QuantizeLinear 1 "
    "$4 f()[3] B()",
    "DequantizeLinear 1 B(1,4,3,3) f() B(); MaxPool 1 $0 kernel_shape=[2,2]; Sigmoid 1 $1; Mul 1 "
    "$1 $2; Softmax 1 $3; QuantizeLinear 1 $4 f() H()",
    "DequantizeLinear 1 b(16,3) f(2,3)[2] axis=0 block_size=8; MatMul 1 f(2,16) $0",
    "DynamicQuantizeLinear 3 f(2,3); MatMulInteger 1 $0 b(3,2) $2 b(2)",
    "ConvInteger 1 B(1,4,4,3) b(4,1,3,3) B() b(4) group=4 pads=[1,1,1,1] strides=[1,2]",
    "QLinearConv 1 b(1,8,5,4) f() b() b(2,8,3,3) f(2)[2] b(2)[0] f() b() i(2) pads=[1,0,1,2]",
    "QLinearMatMul 1 B(2,2,3) f() B() B(2,3,4) f(4)[2] B(4) f() B()",
    "com.microsoft.QuantizeLinear 1 f(2,3) f() h(); com.microsoft.DequantizeLinear 1 $0 f()",
    "com.microsoft.QLinearConv 1 B(1,3,3,2) f() B() b(2,2,2,2) f() b() f() B() channels_last=1",
    "com.microsoft.QGemm 1 B(3,2) f() B() b(4,3) f() b() i(4) f() B() transA=1 transB=1",
    "com.microsoft.MatMulIntegerToFloat 1 B(2,3) b(3,4) f() f(4)[2] B() b(4) f(4)",
    "com.microsoft.DynamicQuantizeMatMul 1 f(2,3) B(3,4) f() B() f(4)",
    "com.microsoft.QLinearAdd 1 B(2,3) f() B() B(3) f() B() f(); com.microsoft.QLinearMul 1 $0 f() "
    "_ B(2,1) f() _ f()",
    "com.microsoft.QLinearSigmoid 1 b(2,3) f() b() f(); com.microsoft.QLinearLeakyRelu 1 $0 f() "
    "b() f() alpha=0.5",
    "com.microsoft.QLinearSoftmax 1 B(2,3,2) f() B() f() axis=1 opset=11; "
    "com.microsoft.QLinearReduceMean 1 $0 f() B() f() axes=[1]",
    "com.microsoft.QLinearAveragePool 1 B(1,2,3,3) f() B() f() kernel_shape=[2,2]; "
    "com.microsoft.QLinearGlobalAveragePool 1 $0 f() B() f() channels_last=1",
    "com.microsoft.QLinearConcat 1 f() B() B(2,3) f()[2] B() B(2,1) f() B() axis=1; "
    "com.microsoft.QLinearWhere 1 o(4) $0 f() B() B(1) f() B() f()",
    "com.microsoft.QAttention 2 B(1,2,4) b(4,12) f(12) f() f() i(1,2) B() b() num_heads=2",
    "com.microsoft.QEmbedLayerNormalization 2 i(1,2) _ B(3,4) B(3,4) _ B(4) B(4) _ f() f() _ f() "
    "f()",
    "com.microsoft.DynamicQuantizeLSTM 3 f(2,1,3) b(1,3,8) b(1,2,8) _ _ _ _ _ f(1) b(1) f(1,8)[2] "
    "b(1,8) hidden_size=2",
    "com.microsoft.MatMulNBits 1 f(2,20) B(3,2,8) f(6) B(3) _ f(3) K=20 N=3 bits=4 block_size=16 "
    "accuracy_level=4",
    "com.microsoft.MatMulNBits 1 f(1,3) B(2,1,4) f(2) f(2) i(3)[0] K=3 N=2 bits=2 block_size=16",
    "com.microsoft.GatherBlockQuantized 1 B(3,10) l(2) f(3,2) B(3,1) block_size=16",
    "BitCast 1 f(2,3) to=6",
    "BitShift 1 B(2,3) B(3)[1,9] direction='LEFT'",
    "Cast 1 f(2,3)[1e9,nan,-2.5] to=10; Cast 1 $0 to=13",
    "CausalConvWithState 2 f(1,2,4) f(2,1,3) f(2) f(1,2,2) activation='silu'",
    "CenterCropPad 1 f(2,5,3) l(2)[3,4] axes=[1,2]",
    "Col2Im 1 f(1,4,4) l(2)[3,3] l(2)[2,2] strides=[1,1] pads=[0,0,0,0] dilations=[1,1]",
    "Compress 1 h(3,2) o(3) axis=0",
    "Concat 1 f(2,3) f(2,0) f(2,1) axis=1",
    "Constant 1 value_ints=[1,2]",
    "ConstantOfShape 1 l(2)[2,3]",
    "Conv 1 f(1,2,3,4,3) f(2,1,2,2,2) f(2) group=2 strides=[1,2,1] pads=[1,0,0,0,1,0]; Relu 1 $0",
    "Conv 1 d(1,2,5) d(3,2,2) dilations=[2] auto_pad='SAME_UPPER'",
    "ConvTranspose 1 f(1,2,2,3,2) f(2,1,2,2,2) strides=[2,1,1] output_padding=[1,0,0]",
    "CumProd 1 l(2,3) l()[1] reverse=1",
    "CumSum 1 f(2,3) i()[0] exclusive=1",
    "DFT 1 f(1,6,1) l()[5] l()[1] onesided=1",
    "DFT 1 d(2,8,2) inverse=1",
    "DeformConv 1 f(1,1,3,3) f(1,1,2,2) f(1,8,2,2)[0.5,-1] f(1) f(1,4,2,2) offset_group=1",
    "DepthToSpace 1 f(1,4,2,2) blocksize=2 mode='CRD'",
    "Dropout 2 f(2,3) f()[0.5] o()[0]",
    "Einsum 1 f(2,3,3) f(3,4) f(2) equation='...ii,ij,...->j...'",
    "Expand 1 f(3,1) l(3)[2,1,4]",
    "GRU 2 f(2,1,3) f(2,6,3) f(2,6,2) f(2,12) i(1) direction='bidirectional' clip=0.5 "
    "activations=['hardsigmoid','Elu'] activation_alpha=[0.3,0.7] linear_before_reset=1",
    "Gather 1 f(3,2) l(2)[-1,1] axis=1",
    "GatherElements 1 b(3,2) i(2,2) axis=1",
    "GatherND 1 f(2,3,2) l(2,2,1) batch_dims=1",
    "Gemm 1 i(2,3) i(4,3) i(4) transB=1",
    "GridSample 1 f(1,2,3,3) f(1,2,2,2)[0.3,-2] mode='cubic' padding_mode='reflection'",
    "GridSample 1 f(1,1,2,3,3) f(1,2,1,2,3)[0.3,-2] mode='nearest' align_corners=1",
    "GroupNormalization 1 f(1,4,3) f(4) f(4) num_groups=2",
    "GroupedMatMul 1 f(3,4) f(2,4,2) l(3,2) f(2,2)",
    "HannWindow 1 l()[5] periodic=0",
    "InstanceNormalization 1 f(1,2,3) f(2) f(2)",
    "LRN 1 f(1,4,2,2) size=3",
    "LSTM 3 f(2,1,3) f(1,8,3) f(1,8,2) _ _ f(1,1,2) f(1,1,2) f(1,6) input_forget=1 "
    "activations=['Softsign','ScaledTanh','Relu'] activation_alpha=[0.5] activation_beta=[2.0]",
    "LinearAttention 2 f(1,3,4) f(1,3,2) f(1,3,2) f(1,1,2,2) f(1,3,1) f(1,3,1) q_num_heads=2 "
    "kv_num_heads=1",
    "LpPool 1 f(1,2,4) kernel_shape=[2] p=3",
    "MaxPool 2 f(1,2,4,3) kernel_shape=[2,2] dilations=[2,1] pads=[1,0,0,1] storage_order=1",
    "MaxRoiPool 1 f(1,2,4,4) f(1,5)[0,0,1,3,2] pooled_shape=[2,2] spatial_scale=1.0",
    "MaxUnpool 1 f(1,1,2) l(1,1,2)[1,2] l(3)[1,1,5] kernel_shape=[2] strides=[2]",
    "MelWeightMatrix 1 l()[3] l()[16] l()[8000] f()[0] f()[4000]",
    "Multinomial 1 f(2,3) sample_size=2 seed=1.0",
    "NegativeLogLikelihoodLoss 1 f(2,3,2) l(2,2) f(3) ignore_index=1 reduction='mean'",
    "NonMaxSuppression 1 f(1,3,4)[0,0,1,1,0.1] f(1,2,3) l()[2] f()[0.5] f()[0.1] "
    "center_point_box=0",
    "NonZero 1 f(2,3); Transpose 1 $0; GatherND 1 f(2,3) $1",
    "OneHot 1 l(2,2)[1,-1,7] l()[3] f(2) axis=1",
    "Optional 1 f(2); OptionalHasElement 1 $0; OptionalGetElement 1 $0; Where 1 $1 $2 f(2)",
    "Pack 1 B(2,5) bits=3",
    "Pad 1 f(2,3) l(2)[1,2] f() l(1)[-1] mode='wrap'",
    "RNN 2 f(2,1,3) f(1,2,3) f(1,2,2) activations=['LeakyRelu'] clip=1.0 layout=1",
    "RandomNormal 1 shape=[2,3] seed=1.0 dtype=11",
    "RandomUniform 1 shape=[2,3] low=-1.0 high=2.0",
    "Range 1 f()[1] f()[4] f()[0.5]",
    "ReduceProd 1 l(2,3) l(1)[-1] keepdims=0",
    "Reshape 1 f(2,6) l(3)[0,-1,2]",
    "Resize 1 f(1,1,3,4) _ _ l(4)[1,1,2,7] mode='cubic' antialias=1",
    "ReverseSequence 1 f(3,2,2) l(2)[3,1] batch_axis=1 time_axis=0",
    "RoiAlign 1 f(2,1,4,4) f(2,4)[0,0.5,3,2] l(2) output_height=2 output_width=2 "
    "sampling_ratio=0 mode='max'",
    "RotaryEmbedding 1 f(1,2,3,4) f(4,2) f(4,2) l(1,3) interleaved=1",
    "STFT 1 f(1,12,1) l()[3] f(4) l()[4] onesided=1",
    "Scatter 1 f(3,2) l(1,2) f(1,2)",
    "ScatterElements 1 f(3,2) i(2,2) f(2,2) axis=1 reduction='max'",
    "ScatterND 1 l(3,2) l(2,1) l(2,2) reduction='add'",
    "SequenceConstruct 1 f(2) f(3); SequenceErase 1 $0 l()[0]; SequenceAt 1 $1 l()[-1]",
    "SequenceEmpty 1 dtype=1; SequenceInsert 1 $0 f(2) l()[0]; SequenceLength 1 $1",
    "Slice 1 f(3,4) l(1)[3] l(1)[-9] l(1)[1] l(1)[-2]",
    "SoftmaxCrossEntropyLoss 2 f(2,3) i(2) f(3) reduction='sum'",
    "SpaceToDepth 1 f(1,1,2,4) blocksize=2",
    "Split 2 f(2,5) l(2)[2,3] axis=1",
    "SplitToSequence 1 f(2,4) l()[2] axis=1; ConcatFromSequence 1 $0 axis=0 new_axis=1",
    "TensorScatter 1 f(2,4,2) f(2,2,2) l(2)[3,0] axis=1 mode='circular'",
    "Tile 1 f(2,3) l(2)[2,1]",
    "TopK 2 f(2,5)[1,nan,3] l(1)[3] axis=1 largest=0",
    "Trilu 1 f(3,4) l()[-1] upper=0",
    "Unique 4 f(3,2) axis=0 sorted=0",
    "Unpack 1 B(2,2) l()[5] bits=3",
    "Unsqueeze 1 f(2,3) l(1)[1]; Squeeze 1 $0 l(1)[1]",
    "Upsample 1 f(1,1,2,2) f(4)[1,1,2,1.5]",
    "com.microsoft.Attention 2 f(1,2,4) f(4,12) f(12) i(1)[2] f(2,1,2,1,2) num_heads=2 "
    "unidirectional=1",
    "com.microsoft.BiasAdd 1 f(1,2,4) f(4) f(1,2,4)",
    "com.microsoft.EmbedLayerNormalization 3 i(1,2) i(1,2) f(3,4) f(2,4) f(2,4) f(4) f(4) i(1,2)",
    "com.microsoft.FusedConv 1 f(1,2,3,3) f(2,2,2,2) f(2) activation='Relu'",
    "com.microsoft.FusedGemm 1 f(2,3) f(3,2) f(2) activation='LeakyRelu' activation_alpha=0.1",
    "com.microsoft.FusedMatMul 1 f(2,2,3) f(2,2,3) transB=1 transBatchA=1 alpha=0.5",
    "com.microsoft.GroupQueryAttention 3 f(1,1,4) f(1,1,2) f(1,1,2) f(1,1,4,2) f(1,1,4,2) i(1)[2] "
    "i()[3] f(4,1) f(4,1) num_heads=2 kv_num_heads=1 do_rotary=1 local_window_size=2",
    "com.microsoft.MultiHeadAttention 3 f(1,2,4) f(1,3,4) f(1,3,4) f(12) i(1,3) f(1,2,2,3) "
    "num_heads=2",
    "com.microsoft.RotaryEmbedding 1 f(1,2,8) l(1,2) f(3,2) f(3,2) num_heads=2",
    "com.microsoft.SkipLayerNormalization 4 f(1,2,4) f(1,2,4) f(4) f(4) f(4) epsilon=0.1",
    "com.microsoft.SkipSimplifiedLayerNormalization 1 f(1,2,4) f(2,4) f(4)",
    "sennit.LearnedGate 2 f(3,2,2) f(2) i(2) threshold=0.5",
    "sennit.Recurrent 2 f(2,1,3) f(6,3) f(6,2) f(6) f(6) cell='gru'",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

/// Returns a node of `op` on the first plain inputs that it takes.
std::string plain_seed(const std::string& op) {
  for (const char* inputs : {"f(2,3,4,4)", "f(3,3)", "f(3,3) f(3,3)", "f(1,2,4) f(4)", "l()[5]",
                             "o(2,3)", "o(2,3) o(3)", "i(2,3) i(3)"}) {
    try {
      std::string seed = op + " 1 " + inputs;
      read_nodes(seed);
      return seed;
    } catch (const Error&) {  // the next inputs may do
    }
  }
  throw Error{op + " needs a line in written_seeds."};
}

Seeds node_seeds() {
  Seeds all(std::begin(written_seeds), std::end(written_seeds));
  for (const auto& family : operator_families(detail::ThisBuild{})) {
    for (const detail::Operator* schema : family.members) {
      const std::string op{schema->name};
      // The importers' targets have the operators with bodies, and those of Caffe and Relay.
      if (family.header == "control_flow" || op == "SequenceMap" || op.starts_with("sennit."))
        continue;
      const auto has_it = [&](const std::string& seed) {
        return (' ' + seed).find(' ' + op + ' ') != std::string::npos;
      };
      if (std::ranges::none_of(all, has_it)) all.push_back(plain_seed(op));
    }
  }
  return all;
}

}  // namespace

std::vector<Target> operator_targets() { return {{"operators", read_nodes, node_seeds, true}}; }

}  // namespace sennit::fuzz
