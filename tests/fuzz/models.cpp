// The importers, and the planner and the kernels behind them.

#include <new>

#include <sennit/train.hpp>

#include "fuzz/target.hpp"
#include "train/cases.hpp"

namespace sennit::fuzz {
namespace {

/// A file of a few bytes may rightly ask for gigabytes, or for hours.
bool is_small(const Analysis& analysis) {
  return analysis.flops() < 1e6 &&
         std::ranges::all_of(analysis.nodes, [](const auto& node) { return node.bytes < 1 << 18; });
}

void run_if_small(Graph graph) try {
  const Model model{std::move(graph), {.random_weights_seed = 1}};
  std::vector<Shape> shapes;
  for (const Port& port : model.inputs())
    std::ranges::replace(shapes.emplace_back(port.shape.value_or(Shape{1, 2, 4, 4})), -1, 2);
  const Analysis analysis = model.analyse(shapes);
  if (!is_small(analysis)) return;
  static_cast<void>(to_dot(analysis));
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs())
    inputs.emplace_back(port.type.value(), shapes[inputs.size()]);
  Context context;
  const Outputs outputs = model.run(context, test::refs(inputs));
  for (std::size_t i = 0; i < outputs.size(); ++i)
    require(outputs[i].shape() == analysis.outputs[i].shape, "a run gives the analysed shapes");
} catch (const std::bad_alloc&) {  // constants are computed, within the stated limits
}

/// With the shapes of their batches, without which most would be refused.
Seeds onnx_seeds() {
  test::Cases cases;
  for (const auto add : {test::add_elementwise_cases, test::add_movement_cases,
                         test::add_layer_cases, test::add_recurrent_cases})
    add(cases);
  Seeds all;
  for (auto& [name, net] : cases) {
    if (name == "D-LSTM") continue;
    auto& inputs = detail::data_of(net.graph).inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].port.shape = net.batch[i].shape();
    const Graph& graph = net.graph;
    all.push_back(written([&](const fs::path& path) { write_onnx(path, graph); }));
  }
  return all;
}

std::string caffe_net(const std::string& layer) {
  return "input: 'x' input_shape { dim: [1, 2, 4, 4] }\n"
         "layer { name: 'it' bottom: 'x' top: 'y' " +
         layer + " }\n";
}

constexpr const char* convolution =
    "type: 'Convolution' convolution_param { num_output: 2 kernel_size: 1 pad: 1 stride: 2 "
    "dilation: 1 group: 1 bias_term: true }";

Seeds caffe_seeds() {
  Seeds all{
      "layers { type: DATA top: 'x' top: 'label' include { phase: TEST } }\n"
      "layers { type: RELU bottom: 'x' top: 'x' relu_param { negative_slope: 0.1 } }\n"
      "layers { type: SOFTMAX_LOSS bottom: 'x' bottom: 'label' }"};
  for (const char* layer :
       {convolution,
        "type: 'Deconvolution' convolution_param { num_output: 2 kernel_h: 2 kernel_w: 3 group:2}",
        "type: 'InnerProduct' inner_product_param { num_output: 3 transpose: true }",
        "type: 'Pooling' pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
        "type: 'Pooling' pooling_param { pool: MAX global_pooling: true }",
        "type: 'BatchNorm' batch_norm_param { eps: 0.001 }",
        "type: 'Scale' scale_param { axis: 1 num_axes: 1 bias_term: true }",
        "type: 'Eltwise' bottom: 'x' eltwise_param { operation: SUM coeff: [1, -2] }",
        "type: 'LRN' lrn_param { local_size: 3 alpha: 0.1 beta: 0.75 k: 2 }",
        "type: 'Power' power_param { power: 2 scale: 3 shift: 1 }",
        "type: 'Reshape' reshape_param { axis: 1 shape { dim: [0, -1, 2] } }",
        "type: 'Flatten' flatten_param { axis: 2 }",
        "type: 'Concat' bottom: 'x' concat_param { axis: 2 }",
        "type: 'Slice' top: 'z' slice_param { axis: 3 slice_point: 1 }",
        "type: 'Crop' bottom: 'x' crop_param { axis: 2 offset: 0 }",
        "type: 'Permute' permute_param { order: [0, 2] }",
        "type: 'PReLU' prelu_param { channel_shared: false }",
        "type: 'Softmax' softmax_param { axis: 1 }"})
    all.push_back(caffe_net(layer));
  return all;
}

void read_caffemodel(std::string_view input) {
  run_if_small(parse_caffe(caffe_net(convolution), bytes_of(input)));
}

Seeds caffemodel_seeds() {
  using detail::ProtoWriter;
  ProtoWriter weights;
  ProtoWriter bias;
  weights.integer(1, 2).integer(2, 2).integer(3, 1).integer(4, 1).text(5, std::string(16, '\0'));
  bias.message(7, ProtoWriter{}.integer(1, 2)).real(5, 1).real(5, 2);
  const auto file = [&](int layer, int name, int blob) {
    ProtoWriter fields;
    fields.text(name, "it").message(blob, weights).message(blob, bias);
    return ProtoWriter{}.message(layer, fields).bytes;
  };
  return {file(100, 1, 7), file(2, 4, 6)};
}

Seeds relay_seeds() {
  Seeds all;
  for (const std::string body :
       {"nn.conv2d(%x, %w, strides=[2, 1], padding=[1, 0, 1, 0], dilation=[1, 1], groups=1)",
        "%0 = nn.batch_norm(%x, %b, %b, %b, %b, epsilon=0.001f) /* a comment */;\n nn.relu(%0.0)",
        "nn.dense(nn.batch_flatten(%x), reshape(%x, newshape=[1, -1]), units=None)",
        "nn.avg_pool2d(nn.bias_add(%x, %b), pool_size=[3, 3], strides=[2, 2], ceil_mode=True)",
        "%0 = split(%x, indices_or_sections=[1], axis=2);\n concatenate((%0.1, %0.0), axis=2)",
        "nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [2, 0]], pad_mode=\"reflect\")",
        "mean(nn.upsampling(%x, scale_h=2f, scale_w=2f), axis=[2, 3], keepdims=True)",
        "take(transpose(%x, axes=[0, 2, 3, 1]), cast(%b, dtype=\"int32\"), axis=1, mode=\"wrap\")",
        "(stack((%b, %b), axis=1), squeeze(expand_dims(clip(%x, a_min=0f), axis=1), axis=[0]))"}) {
    all.push_back(
        "#[version = \"0.0.5\"]\ndef @main(%x: Tensor[(1, 2, 4, 4), float32], "
        "%w: Tensor[(2, 2, 3, 3), float32], %b: Tensor[(2), float32]) {\n" +
        body + "\n}\n");
  }
  return all;
}

}  // namespace

std::vector<Target> model_targets() {
  return {{"onnx", [](std::string_view input) { run_if_small(parse_onnx(bytes_of(input))); },
           onnx_seeds},
          {"caffe", [](std::string_view input) { run_if_small(parse_caffe(input)); }, caffe_seeds},
          {"caffemodel", read_caffemodel, caffemodel_seeds},
          {"relay", [](std::string_view input) { run_if_small(parse_relay(input)); }, relay_seeds}};
}

}  // namespace sennit::fuzz
