#pragma once

#include <sennit/attention.hpp>
#include <sennit/conv.hpp>
#include <sennit/dense.hpp>
#include <sennit/quantised.hpp>
#include <sennit/rnn.hpp>

#include "surface/core.hpp"

namespace surface {

static_assert(WeightPrecision<float> && WeightPrecision<bf16> && WeightPrecision<f16> &&
              WeightPrecision<i8> && WeightPrecision<i4>);

inline void quantised(Context& context, std::span<const u8> in, std::span<u8> codes,
                      std::span<float> floats) {
  const QuantisedWeights weights{.codes = {}, .scales = {}, .bias = {}};
  const QuantisedOptions options{.input = Quantisation{.scale = 1, .zero_point = 0},
                                 .output = {},
                                 .activation = {},
                                 .algorithm = ConvAlgorithm::mec,
                                 .isa = Isa::avx2};
  const Conv2d<u8> conv{{}, weights, options};
  const Dense<u8> dense{{}, weights, options};
  context.reserve(conv);
  conv.run(context, in, codes);
  conv.run(context, in, floats);
  dense.run(context, in, codes);
  dense.run(context, in, floats);
  are<int64_t>(conv.shape().batch, dense.shape().inputs, conv.workspace_bytes(2),
               dense.weight_bytes());
  are<Isa>(conv.isa(), dense.isa());
  are<ConvAlgorithm>(conv.algorithm());
}

inline void convolution(Context& context, Floats in, std::span<float> out, View<float, 4> view) {
  const Conv2dShape shape{.batch = 1,
                          .height = 1,
                          .width = 1,
                          .channels = 1,
                          .filters = 1,
                          .kernel = {3, 3},
                          .stride = Extent2d{},
                          .dilation = {1, 1},
                          .padding = Padding2d{.top = 0, .left = 0, .bottom = 0, .right = 0},
                          .groups = 1};
  are<int64_t>(shape.kernel.height, shape.kernel.width, shape.input_size(), shape.weights_size(),
               shape.output_size(), shape.output_height(), shape.output_width());
  are<std::array<int64_t, 4>>(shape.input_shape(), shape.weights_shape(), shape.output_shape());
  are<Activation>(Activation{}, Activation::none, Activation::relu, Activation::silu,
                  Activation::hard_swish, Activation::gelu, Activation::gelu_tanh,
                  Activation::leaky_relu(0.1F), Activation::clamp(0, 6));
  const Conv2dOptions options{.activation = {},
                              .algorithm = ConvAlgorithm::automatic,
                              .isa = Isa::avx2,
                              .max_workspace_bytes = 0};

  Conv2d<> conv{shape, in, in, options};
  context.reserve(conv);
  conv.set_weights(in, {});
  Conv2d<>{{.padding = Padding2d::all(1)}, Array<float>{}}.set_weights(Array<float>{}, {});
  conv.run(context, in, out);
  conv.run(context, in, out, in);
  conv.run(context, in, view, view);
  conv.run(context, view, view, view);
  are<bool>(conv.shape() == shape, options.activation == Activation::relu, conv.isa() == Isa::avx2);
  are<int64_t>(conv.workspace_bytes(), conv.workspace_bytes(2));
  are<ConvAlgorithm>(conv.algorithm(), ConvAlgorithm::mec, ConvAlgorithm::winograd,
                     ConvAlgorithm::depthwise);
  are<Precision>(Conv2d<bf16>{shape, in}.precision(), Precision::float32, Precision::bfloat16,
                 Precision::float16, Precision::int8, Precision::int4, Precision::tf32);
  are<std::string_view>(to_string(conv.algorithm()), to_string(conv.precision()));
}

inline void dense(Context& context, Floats in, std::span<float> out, View<float, 2> view) {
  Dense<> layer{DenseShape{.inputs = 1, .outputs = 1}, in, in,
                DenseOptions{.activation = {}, .isa = Isa::avx2}};
  context.reserve(layer);
  layer.set_weights(in, in);
  layer.run(context, in, out, in);
  layer.run(context, view, view, view);
  are<int64_t>(layer.weight_bytes(), layer.workspace_bytes(2),
               Dense<i8>{layer.shape(), in}.weight_bytes());
  are<Isa>(layer.isa());
}

inline void attention(Context& context, View<float, 4> view) {
  const Attention layer{AttentionShape{.batch = 1,
                                       .heads = 1,
                                       .key_heads = 1,
                                       .queries = 1,
                                       .keys = 1,
                                       .width = 1,
                                       .value_width = 1},
                        AttentionOptions{.scale = 1, .causal = true, .isa = Isa::avx2}};
  const AttentionTensors<const float> inputs{
      .query = view, .key = view, .value = view, .bias = view};
  context.reserve(layer);
  layer.run(context, inputs, view);
  layer.backward(context, inputs, view, {view, view, view});
  are<int64_t>(layer.workspace_bytes(2));
  are<Isa>(layer.isa());
}

/// With all that a cell may have, but for a mask gate, which `DLstmCell` shows.
struct OwnCell {
  static constexpr const char* name = "OwnCell";
  static constexpr int gates = 2;
  static constexpr int late_gates = 1;
  static constexpr int states = 1;
  static constexpr int unit_weights = 1;

  static std::array<float, 1> constants() { return {}; }
  template <class T>
  static constexpr T relay(const Unit<T>& unit) {
    return sigmoid(unit.sum(0)) * unit.state(0);
  }
  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    const T x = tanh(unit.input(1)) + relu(unit.recurrent(1)) -
                softplus(unit.weight(0)) / exp(unit.constant(0));
    return {clamp(min(expm1(x), max(log(abs(x)), x)), T{-1}, T{1})};
  }
};

template <class T>
constexpr T within_segment(const Unit<T>& unit) {
  return unit.elapsed() / unit.previous_duration();
}

template <RecurrentCell... Cells>
constexpr bool are_cells = true;
static_assert(are_cells<LstmCell, ClippedLstmCell, PeepholeLstmCell, GruCell, ResetBeforeGruCell,
                        RnnCell, ReluRnnCell, DLstmCell, OwnCell>);
static_assert(std::same_as<Lstm<>, Recurrent<LstmCell, float>> &&
              std::same_as<Gru<f16>, Recurrent<GruCell, f16>> &&
              std::same_as<Rnn<i4>, Recurrent<RnnCell, i4>> &&
              std::same_as<DLstm<>, Recurrent<DLstmCell>>);

inline void recurrent(Context& context, Floats in, std::span<float> out, View<float, 3> view,
                      TensorDict& dict) {
  const RecurrentShape shape{
      .inputs = 1, .hidden = 1, .layers = 1, .direction = Direction::forward, .projection = 0};
  are<int64_t>(shape.directions(), shape.state_size(), shape.outputs());
  const RecurrentWeights weights{.input = in,
                                 .recurrent = in,
                                 .input_bias = in,
                                 .recurrent_bias = in,
                                 .projection = in,
                                 .unit_weights = in};
  RecurrentParameters<OwnCell> parameters{shape};
  parameters = {RecurrentParameters<OwnCell>{shape}};
  const RecurrentParameters<LstmCell> loaded{dict, "rnn."};
  RecurrentParameters<LstmCell>{loaded.shape(), dict, "rnn."}.store(dict, "rnn.");
  are<std::span<float>>(parameters.values());

  Recurrent<OwnCell> layer{
      shape, weights, RecurrentOptions<OwnCell>{.cell = {}, .trainable = true, .isa = Isa::avx2}};
  layer.set_weights(weights);
  layer.set_weights(parameters.weights());
  const Sequences sequences{.steps = 1, .batch = 1, .lengths = {}};
  context.reserve(layer, Sequences{.steps = 1, .batch = 1});
  RecurrentState state = layer.make_state(layer.make_state().batch());
  state.reset();
  state.reset(0);
  are<View<float, 3>>(state.values(0), state.hidden(), state.cell());
  RecurrentTape tape = layer.make_tape(sequences, MemoryReuse::checkpoints);
  are<RecurrentReport>(layer.run(context, sequences, in, out),
                       layer.run(context, sequences, view, Frames<float>{view}, state),
                       layer.forward(context, sequences, in, out, tape),
                       layer.forward(context, sequences, in, out, state, tape));
  const BackwardTensors tensors{.input = in,
                                .output_gradient = in,
                                .input_gradient = out,
                                .state_gradient = &state,
                                .accumulate = true};
  layer.backward(context, tape, tensors);
  layer.backward(context, tape, tensors, parameters.tensors());
  layer.backward(context, tape, tensors, RecurrentGradients{RecurrentTensors<float>{}});
  are<int64_t>(layer.weight_bytes(), layer.workspace_bytes(sequences, 2), RecurrentTape{}.bytes(),
               RecurrentTape{MemoryReuse::recompute}.bytes());
  use(layer.shape() == shape, layer.isa(), Direction::reverse, Direction::both,
      MemoryReuse::keep_all);

  const Calibration found = calibrate_threshold(
      sequences, in, CalibrationGoal{.inputs = 1, .kept_share = 0.25, .max_duration = 8});
  const DLstm<>::Options options{.cell = {.threshold = found.threshold, .max_duration = 8}};
  are<MaskGate>(options.cell.mask_gate(), MaskGate{.threshold = 0, .max_duration = 1});
  are<double>(found.kept_share, RecurrentReport{.frames = 1, .kept_frames = 1}.kept_share());
  use(ClippedLstmCell{.gate_clip = 1, .cell_clip = 1},
      PeepholeLstmCell{.gate_clip = 1, .cell_clip = 1});
}

}  // namespace surface
