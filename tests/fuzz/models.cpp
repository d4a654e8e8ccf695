// The importers, and the planner and the kernels behind them.

#include <sennit/io/protobuf_writer.hpp>

#include "fuzz/small_run.hpp"
#include "model/relay_sample.hpp"

namespace sennit::fuzz {
namespace {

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
      "layers { type: SOFTMAX_LOSS bottom: 'x' bottom: 'label' }",
      "state { stage: 'a' } input: 'x'\n"
      "layer { type: 'Exp' bottom: 'x' top: 'y' include { stage: 'a' not_stage: 'b' min_level: 0 } "
      "}",
      "input: 'x' input_shape { dim: [1, 2, 3, 3, 3] }\n"
      "layer { type: 'Deconvolution' bottom: 'x' top: 'y' convolution_param { num_output: 1 "
      "kernel_size: [1, 2, 2] } }",
      "input: ['x', 'go', 'same', 'h'] input_shape: [{ dim: [3, 2, 2] }, { dim: [3, 2] }, "
      "{ dim: [2, 1] }, { dim: [1, 2, 2] }]\n"
      "layer { type: 'LSTM' bottom: ['x', 'go', 'same', 'h', 'h'] top: ['y', 'hy', 'cy'] "
      "recurrent_param { num_output: 2 expose_hidden: true } }"};
  const char* two_bottoms =
      "type: 'Convolution' bottom: 'x' top: 'z' convolution_param { num_output: 2 axis: -2 "
      "kernel_size: 2 }";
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
        "type: 'Softmax' softmax_param { axis: 1 }",
        two_bottoms,
        "type: 'InnerProduct' inner_product_param { num_output: 3 axis: 2 }",
        "type: 'Pooling' top: 'z' pooling_param { kernel_size: 3 stride: 2 }",
        "type: 'Pooling' pooling_param { pool: STOCHASTIC kernel_size: 2 }",
        "type: 'BatchNorm' batch_norm_param { use_global_stats: false }",
        "type: 'Scale' bottom: 'x' scale_param { axis: 0 bias_term: true }",
        "type:'Bias' bias_param{axis:0 num_axes:2} blobs{shape{dim:[1,2]} data:1 double_data:2}",
        "type: 'LRN' lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
        "type: 'Log' log_param { base: 2 scale: 3 shift: 1 }",
        "type: 'Reshape' reshape_param { axis: -3 num_axes: 1 shape { dim: [2, -1] } }",
        "type: 'Flatten' flatten_param { axis: 1 end_axis: -2 }",
        "type: 'ArgMax' argmax_param { top_k: 2 out_max_val: true }",
        "type: 'ArgMax' argmax_param { top_k: 1 axis: -1 }",
        "type: 'MVN' mvn_param { across_channels: true eps: 0.1 }",
        "type: 'Reduction' reduction_param { operation: SUMSQ axis: 2 coeff: 2 }",
        "type: 'Threshold' threshold_param { threshold: 1 }",
        "type: 'Tile' tile_param { axis: 2 tiles: 2 }"})
    all.push_back(caffe_net(layer));
  // Without its input's shape, the importer does not know the ranks.
  all.emplace_back(
      "input: 'x' layer { type: 'Reshape' bottom: 'x' top: 'x' reshape_param { axis: -2 shape { "
      "dim: -1 } } }\n"
      "layer { type: 'Scale' bottom: 'x' top: 'x' scale_param { axis: -2 num_axes: -1 } }\n"
      "layer { type: 'Flatten' bottom: 'x' top: 'x' flatten_param { axis: -3 end_axis: 2 } }");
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
        "(stack((%b, %b), axis=1), squeeze(expand_dims(clip(%x, a_min=0f), axis=1), axis=[0]))",
        "let %a/b:0: float32 = add(cast(%x, dtype=\"int64\"), 1i64);\n (let %c = %a/b:0; (%c, "
        "1f16))",
        "let %y {virtual_device=Device(id=1, keys={'cpu'})} = on_device(%x, "
        "virtual_device=D(a=[1]));"
        "\n %y",
        "nn.adaptive_max_pool2d(nn.adaptive_avg_pool2d(%x, output_size=[3, 5]), "
        "output_size=[2i64])",
        "nn.dense(expand_dims(%x, axis=-2, num_newaxis=2), reshape(%x, newshape=[-1, 4]), "
        "out_dtype=\"float64\")"}) {
    all.push_back(
        "#[version = \"0.0.5\"]\ndef @main(%x: Tensor[(1, 2, 4, 4), float32], "
        "%w: Tensor[(2, 2, 3, 3), float32], %b: Tensor[(2), float32]) {\n" +
        body + "\n}\n");
  }
  all.emplace_back(test::relay_with_metadata);
  return all;
}

}  // namespace

std::vector<Target> model_targets() {
  return {{"onnx", [](std::string_view input) { run_if_small(parse_onnx(bytes_of(input))); },
           onnx_seeds},
          {"caffe", [](std::string_view input) { run_if_small(parse_caffe(input)); }, caffe_seeds,
           true},
          {"caffemodel", read_caffemodel, caffemodel_seeds},
          {"relay", [](std::string_view input) { run_if_small(parse_relay(input)); }, relay_seeds,
           true}};
}

}  // namespace sennit::fuzz
