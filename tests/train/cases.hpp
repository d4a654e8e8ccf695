#pragma once

// A small network around each operator that has a gradient.

#include <string>
#include <utility>
#include <vector>

#include "train/support.hpp"

namespace sennit::test {

using Cases = std::vector<std::pair<std::string, Net>>;

inline void add_case(Cases& all, const std::string& name, const std::function<Value(Net&)>& build) {
  Net net{std::ssize(all)};
  net.finish({build(net)});
  all.emplace_back(name, std::move(net));
}

inline void add_elementwise_cases(Cases& all) {
  for (const std::string op :
       {"Relu", "LeakyRelu", "Elu",    "Selu",      "Celu",     "Sigmoid",  "Tanh",      "Exp",
        "Erf",  "Sin",       "Cos",    "Abs",       "Neg",      "Softplus", "Softsign",  "Mish",
        "Gelu", "Swish",     "Shrink", "HardSwish", "Identity", "Softmax",  "LogSoftmax"})
    add_case(all, op, [&](Net& n) { return n(op, {n.parameter({2, 19})}); });
  for (const std::string op : {"Log", "Sqrt", "Reciprocal"})
    add_case(all, op, [&](Net& n) { return n(op, {n.parameter({21}, 2)}); });
  for (const std::string op : {"Add", "Sub", "Mul", "Div", "Pow", "Mean"})
    add_case(all, op, [&](Net& n) {
      return n(op, {n.parameter({2, 1, 5}, 2), n.parameter({3, 1}, 2)});
    });
  for (const std::string op : {"Min", "Max", "PRelu"})
    add_case(all, op, [&](Net& n) {
      return n(op, {n.parameter({4, 5}), n.parameter({5}, 0.02F)});
    });
  const auto unary = [&](const std::string& op, const Attributes& attributes) {
    add_case(all, op + " with attributes", [&](Net& n) {
      return n(op, {n.parameter({2, 3, 7})}, attributes);
    });
  };
  unary("Gelu", {{"approximate", std::string{"tanh"}}});
  unary("Clip", {{"min", -0.5}, {"max", 0.5}});
  unary("HardSigmoid", {{"alpha", 1.0}});
  unary("ThresholdedRelu", {{"alpha", 0.5}});
  unary("LeakyRelu", {{"alpha", -0.3}});
  unary("Softmax", {{"axis", 1}});
  unary("Dropout", {{"ratio", 0.4}});
  add_case(all, "Mod", [](Net& n) {
    return n("Mod", {n.parameter({6}, 7), n.parameter({1}, 3.2F)}, {{"fmod", 1}});
  });
  add_case(all, "Floor, and a value that is read thrice", [](Net& n) {
    const Value x = n.parameter({9});
    return n("Add", {n("Floor", {x}), n("Mul", {x, x})});
  });
  add_case(all, "Max with minus infinity", [](Net& n) {
    return n("Max", {n.parameter({5}), n.scalar(-std::numeric_limits<float>::infinity())});
  });
  add_case(all, "Where", [](Net& n) {
    const Value x = n.parameter({3, 4});
    return n("Where", {n("Less", {x, n.scalar(0)}), x, n.parameter({4})});
  });
}

inline void add_movement_cases(Cases& all) {
  const auto add = [&](const std::string& op, const std::vector<Shape>& lists,
                       const Attributes& attributes = {}) {
    add_case(all, op + ' ' + std::to_string(all.size()), [&](Net& n) {
      std::vector inputs{n.parameter({1, 4, 3, 4})};
      for (const Shape& list : lists) inputs.push_back(list.empty() ? Value{} : n.list(list));
      return n(op, inputs, attributes);
    });
  };
  add("Transpose", {}, {{"perm", {2, 0, 3, 1}}});
  add("Reshape", {{6, -1}});
  add("Expand", {{3, 2, 1, 1, 1}});
  add("Tile", {{2, 1, 2, 1}});
  add("Slice", {{1, 1}, {3, 3}, {1, 3}});
  add("Slice", {{3, 0}, {-9, 3}, {1, 2}, {-2, 2}});
  add("Gather", {{2, -1, 2, 0}}, {{"axis", 2}});
  add("Pad", {{0, 0, 1, -1, 0, 0, 2, 1}});
  add("Pad", {{0, 0, 2, 1, 0, 0, 1, 2}}, {{"mode", std::string{"reflect"}}});
  add("DepthToSpace", {}, {{"blocksize", 2}});
  add("Trilu", {});
  add("Resize", {{}, {}, {1, 4, 5, 3}}, {{"mode", std::string{"linear"}}});
  add("Resize", {{}, {}, {1, 4, 6, 8}});
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1",
                         "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare"})
    add(op, {{1, 3}});
  for (const char* op : {"GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"}) add(op, {});
  for (const char* op : {"MaxPool", "AveragePool", "LpPool"}) {
    add(op, {}, {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}, {"ceil_mode", 1}});
    add(op, {}, {{"kernel_shape", {3, 2}}, {"pads", {1, 1, 1, 0}}});
  }
  add("LRN", {}, {{"size", 3}, {"alpha", 0.5}});
  for (const char* op : {"MaxPool", "AveragePool"}) {
    for (const std::int64_t stride : {1, 2, 3}) {
      add_case(all, op + (" of a wide, dilated window at stride " + std::to_string(stride)),
               [&](Net& n) {
                 return n(op, {n.parameter({1, 1, 47})},
                          {{"kernel_shape", {19}},
                           {"dilations", {2}},
                           {"strides", {stride}},
                           {"pads", {9, 4}}});
               });
    }
  }
  add_case(all, "MaxPool of one axis", [](Net& n) {
    return n("MaxPool", {n.parameter({2, 2, 9})}, {{"kernel_shape", {3}}});
  });
  add_case(all, "MaxPool of three axes", [](Net& n) {
    return n("MaxPool", {n.parameter({1, 1, 3, 4, 4})}, {{"kernel_shape", {2, 2, 3}}});
  });
  add_case(all, "Split and Concat", [](Net& n) {
    const auto parts = n.graph.add_many(3, "Split", {n.parameter({2, 9})}, {{"axis", 1}});
    return n("Concat", {parts[2], n.parameter({2, 1}), parts[0], parts[2]}, {{"axis", 1}});
  });
  add_case(all, "If", [](Net& n) {
    const Value x = n.parameter({5});
    return n.graph.branch(
        n.graph.constant(Tensor::scalar(false)), [&] { return std::vector{x}; },
        [&] { return std::vector{n("Exp", {x})}; })[0];
  });
}

inline void add_layer_cases(Cases& all) {
  add_case(all, "embedding", [](Net& n) {
    return Layers{n.graph}.embedding("e", n.input({Ints{3, 0, 3, -1, 1, 3}, {3, 2}}), {6, 5});
  });
  for (const Shape& shape : {Shape{3, 18, 4, 5}, Shape{7, 3}, Shape{40, 2, 3, 3}}) {
    add_case(all, "batch norm", [&](Net& n) {
      return n("Tanh", {Layers{n.graph}.batch_norm("b", n.parameter(shape), shape[1])});
    });
  }
  add_case(all, "layer norm", [](Net& n) {
    return Layers{n.graph}.layer_norm("l", n.parameter({2, 3, 17}), 17);
  });
  add_case(all, "group norm", [](Net& n) {
    return n("GroupNormalization", {n.parameter({2, 4, 3, 3}), n.parameter({4}), n.parameter({4})},
             {{"num_groups", 2}});
  });
  add_case(all, "group norm with a scale for each group", [](Net& n) {
    return n("GroupNormalization", {n.parameter({2, 4, 3}), n.parameter({2}), n.parameter({2})},
             {{"num_groups", 2}});
  });
  add_case(all, "instance norm", [](Net& n) {
    return n("InstanceNormalization", {n.parameter({2, 3, 7}), n.parameter({3}), n.parameter({3})});
  });
  add_case(all, "layer norm's mean and inverse deviation", [](Net& n) {
    const auto outputs =
        n.graph.add_many(3, "LayerNormalization", {n.parameter({3, 7}), n.parameter({7})});
    return n("Sum", outputs);
  });
  add_case(all, "MatMul of stacks that broadcast both ways", [](Net& n) {
    return n("MatMul", {n.parameter({2, 2, 1, 2, 3}), n.parameter({2, 3, 3, 2})});
  });
  add_case(all, "dense layers with a residual", [](Net& n) {
    Layers layers{n.graph};
    const Value x = n.parameter({3, 2, 7});
    return n("Add", {x, layers.dense("b", n("Tanh", {layers.dense("a", x, {7, 70})}), {70, 7})});
  });
  add_case(all, "Gemm", [](Net& n) {
    return n("Gemm", {n.parameter({4, 3}), n.parameter({5, 4}), n.parameter({5})},
             {{"transA", 1}, {"transB", 1}, {"alpha", 0.5}});
  });
  add_case(all, "MatMul of vectors", [](Net& n) {
    return n("MatMul", {n.parameter({4}), n("MatMul", {n.parameter({4, 5}), n.parameter({5})})});
  });
  add_case(all, "attention", [](Net& n) {
    const Value memory = n.parameter({2, 1, 5, 6});
    const Value scores = n(
        "MatMul", {n.parameter({2, 3, 4, 6}), n("Transpose", {memory}, {{"perm", {0, 1, 3, 2}}})});
    return n("MatMul", {n("Softmax", {n("Mul", {scores, n.scalar(0.4F)})}), memory});
  });
  add_case(all, "a strided 5x5 depthwise convolution", [](Net& n) {
    return n("Conv", {n.parameter({2, 8, 9, 7}), n.parameter({8, 1, 5, 5})},
             {{"group", 8}, {"strides", {2, 2}}, {"pads", {2, 2, 2, 2}}});
  });
  add_case(all, "convolutions with a residual", [](Net& n) {
    Layers layers{n.graph};
    const Value x = n.parameter({2, 8, 5, 6});
    const Value y = n("Tanh", {layers.conv("a", x,
                                           {.channels = 8,
                                            .filters = 8,
                                            .kernel = {3, 3},
                                            .padding = {1, 1, 1, 1},
                                            .groups = 8})});
    return layers.conv(
        "c", n("Add", {x, layers.conv("b", y, {8, 8})}),
        {.channels = 8, .filters = 6, .kernel = {3, 2}, .stride = {2, 2}, .groups = 2});
  });
  add_case(all, "Conv of one axis", [](Net& n) {
    return n("Conv", {n.parameter({2, 3, 8}), n.parameter({4, 3, 3})}, {{"dilations", {2}}});
  });
  add_case(all, "ConvTranspose", [](Net& n) {
    return n("ConvTranspose",
             {n.parameter({2, 3, 3, 4}), n.parameter({3, 2, 3, 3}), n.parameter({2})},
             {{"strides", {2, 1}}, {"pads", {1, 0, 0, 1}}});
  });
}

inline void add_vision_cases(Cases& all) {
  for (const std::int64_t channels : {2, 16}) {
    add_case(all, "Conv of a volume, with channels: " + std::to_string(channels), [&](Net& n) {
      return n("Conv",
               {n.parameter({2, channels, 4, 3, 3}), n.parameter({3, channels, 3, 2, 2}),
                n.parameter({3})},
               {{"strides", {2, 1, 1}}, {"pads", {1, 0, 1, 1, 1, 0}}});
    });
  }
  add_case(all, "ConvTranspose of a volume", [](Net& n) {
    return n("ConvTranspose", {n.parameter({1, 4, 2, 2, 3}), n.parameter({4, 1, 3, 2, 2})},
             {{"strides", {2, 2, 1}}, {"pads", {1, 0, 0, 0, 1, 0}}, {"group", 2}});
  });
  for (const std::string mode : {"linear", "cubic"}) {
    // No point lies within a difference's step of a pixel's centre.
    add_case(all, "GridSample, " + mode, [&](Net& n) {
      return n("GridSample",
               {n.parameter({2, mode == "linear" ? 5 : 1, 2, 2}), n.parameter({2, 2, 3, 2})},
               {{"mode", mode}, {"padding_mode", mode == "linear" ? "zeros" : "reflection"}});
    });
  }
  add_case(all, "AffineGrid", [](Net& n) {
    return n("AffineGrid", {n.parameter({2, 2, 3}), n.list({2, 1, 3, 4})});
  });
  add_case(all, "DeformConv", [](Net& n) {
    return n("DeformConv",
             {n.parameter({1, 2, 3, 3}), n.parameter({2, 2, 2, 2}), n.parameter({1, 8, 2, 2}),
              n.parameter({2}), n.parameter({1, 4, 2, 2})});
  });
  add_case(all, "Col2Im", [](Net& n) {
    return n("Col2Im", {n.parameter({1, 8, 4}), n.list({3, 3}), n.list({2, 2})});
  });
  add_case(all, "MaxUnpool at MaxPool's indices", [](Net& n) {
    const Attributes window{{"kernel_shape", {2, 2}}, {"strides", {2, 2}}};
    return n("MaxUnpool", n.graph.add_many(2, "MaxPool", {n.parameter({1, 2, 4, 4})}, window),
             window);
  });
}

/// With lengths, and gradients from and to every state.
template <class Cell>
void add_recurrent_case(Cases& all, const std::string& name, const Cell& cell,
                        const RecurrentShape& shape) {
  Net net{std::ssize(all)};
  // Frames come in near pairs, which a mask gate joins.
  Tensor frames = random_tensor({6, 3, shape.inputs}, net.random);
  const std::span<float> values = frames.values();
  const auto step = detail::to_size(3 * shape.inputs);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = i / step % 2 == 1 ? values[i - step] + 0.01F : values[i];
  RecurrentInputs inputs{net.graph.parameter("frames", frames), net.input({Ints{4, 6, 1}, {3}})};
  for (int i = 0; i < Cell::states; ++i)
    inputs.states.push_back(net.parameter({shape.layers * shape.directions(), 3, shape.hidden}));
  RecurrentOutputs outputs = Layers{net.graph}.recurrent("rnn", cell, shape, inputs);
  outputs.states.push_back(outputs.frames);
  net.finish(outputs.states);
  all.emplace_back(name, std::move(net));
}

inline void add_recurrent_cases(Cases& all) {
  add_recurrent_case(all, "LSTM stack", LstmCell{}, {9, 5, 2, Direction::both});
  add_recurrent_case(all, "GRU", GruCell{}, {9, 17, 1, Direction::reverse});
  add_recurrent_case(all, "GRU with the reset first", ResetBeforeGruCell{}, {9, 4});
  add_recurrent_case(all, "RNN", RnnCell{}, {9, 4});
  add_recurrent_case(all, "D-LSTM", DLstmCell{.threshold = 0.02F}, {9, 6});
  add_case(all, "ONNX's LSTM with peepholes, and only its last state", [](Net& n) {
    return n.graph.add_many(3, "LSTM",
                            {n.parameter({4, 2, 3}),
                             n.parameter({2, 8, 3}),
                             n.parameter({2, 8, 2}),
                             n.parameter({2, 16}),
                             {},
                             {},
                             {},
                             n.parameter({2, 6})},
                            {{"direction", std::string{"bidirectional"}}})[2];
  });
  add_case(all, "ONNX's RNN with the batch first", [](Net& n) {
    return n("RNN",
             {n.parameter({2, 4, 3}),
              n.parameter({1, 5, 3}),
              n.parameter({1, 5, 5}),
              {},
              {},
              n.parameter({2, 1, 5})},
             {{"layout", 1}});
  });
  for (const auto& [op, gates] : {std::pair{"LSTM", 4}, {"GRU", 3}}) {
    // Each direction has its own activations.
    std::vector<std::string> names{"Softsign", "ScaledTanh", "HardSigmoid", "Elu"};
    if (gates == 4) names = {"HardSigmoid", "Softplus", "Affine", "Sigmoid", "Softsign", "Tanh"};
    Attributes attributes{{"direction", std::string{"bidirectional"}},
                          {"activations", names},
                          {"activation_alpha", Floats{0.1F, 0.2F, 1}},
                          {"activation_beta", Floats{0.5F, 0.4F}}};
    if (gates == 4) attributes.set({"input_forget", 1});
    add_case(all, "ONNX's " + std::string{op} + " with other activations",
             [&, name = op, rows = 2 * gates](Net& n) {
               return n(name,
                        {n.parameter({3, 2, 2}), n.parameter({2, rows, 2}),
                         n.parameter({2, rows, 2}, 0.01F)},
                        attributes);
             });
  }
  // In one step on a parameter, no difference crosses a kink.
  for (const std::string activation : {"Relu", "LeakyRelu", "ThresholdedRelu"}) {
    add_case(all, "ONNX's RNN with a clip and " + activation, [&](Net& n) {
      return n("RNN",
               {n.parameter({1, 24, 1}), n.graph.constant({Floats{1}, {1, 1, 1}}),
                n.parameter({1, 1, 1})},
               {{"activations", std::vector{activation}},
                {"activation_alpha", Floats{0.25F}},
                {"clip", 0.5}});
    });
  }
  add_case(all, "ONNX's GRU with no bias", [](Net& n) {
    return n("GRU", {n.parameter({4, 2, 3}), n.parameter({1, 9, 3}), n.parameter({1, 9, 3})});
  });
}

inline void add_loss_cases(Cases& all) {
  const auto add = [&](const char* name, const Loss& loss, const Shape& shape,
                       const Tensors& targets) {
    Net net;
    net.loss = loss;
    net.finish({net.parameter(shape)});
    net.batch = targets;
    all.emplace_back(name, std::move(net));
  };
  add("cross-entropy", CrossEntropy{.smoothing = 0.2F}, {2, 2, 37}, {{Ints{36, -1, 0, 5}, {2, 2}}});
  add("binary cross-entropy", BinaryCrossEntropy{}, {2, 2}, {{Floats{0, 1, 0.3F, 1}, {2, 2}}});
  add("squared error", MeanSquaredError{}, {2, 2}, {{Floats{0, 1, 3, -1}, {2, 2}}});
  add("CTC", Ctc{.blank = 1}, {5, 3, 3},
      {{Ints{5, 3, 4}, {3}}, {Ints{2, 2, 0, -1, -1, -1, 0, 2, -1}, {3, 3}}});
}

inline void add_indexing_cases(Cases& all) {
  const auto indices = [](Net& n, const Shape& values, const Shape& shape) {
    return n.input({values, shape});
  };
  add_case(all, "GatherElements", [&](Net& n) {
    return n("GatherElements", {n.parameter({3, 4}), indices(n, {1, 1, -1, 0, 2, 0}, {2, 3})},
             {{"axis", 1}});
  });
  add_case(all, "GatherND", [&](Net& n) {
    return n("GatherND", {n.parameter({2, 3, 4}), indices(n, {2, 2, 0, -1}, {2, 2, 1})},
             {{"batch_dims", 1}});
  });
  for (const std::string reduction : {"none", "add", "mul", "max", "min", "mean"}) {
    add_case(all, "ScatterElements " + reduction, [&](Net& n) {
      return n("ScatterElements",
               {n.parameter({3, 4}), indices(n, {1, 1, -1, 0, 2, 0}, {2, 3}),
                n.parameter({2, 3}, 0.02F)},
               {{"axis", 1}, {"reduction", reduction}});
    });
    add_case(all, "ScatterND " + reduction, [&](Net& n) {
      return n("ScatterND",
               {n.parameter({4, 3}), indices(n, {2, 0, -2}, {3, 1}), n.parameter({3, 3}, 0.02F)},
               {{"reduction", reduction}});
    });
  }
  const Tensor with_zeros{Floats{0.5F, 0, -1.5F, 0, 2, 0.75F, 1, -2, 0, 0.5F, 1.25F, -1}, {3, 4}};
  add_case(all, "ScatterND of zero factors", [&](Net& n) {
    return n("ScatterND",
             {n.graph.parameter("table", with_zeros), indices(n, {0, 0, 1}, {3, 1}),
              n.graph.parameter("updates", with_zeros)},
             {{"reduction", std::string{"mul"}}});
  });
  for (const std::string op : {"CumSum", "CumProd"}) {
    for (int flags = 0; flags < 4; ++flags) {
      add_case(all, op + ' ' + std::to_string(flags), [&](Net& n) {
        return n(op, {n.graph.parameter("x", with_zeros), n.list({1})},
                 {{"exclusive", flags % 2}, {"reverse", flags / 2}});
      });
    }
  }
  add_case(all, "LogCumSumExp", [](Net& n) { return n("LogCumSumExp", {n.parameter({5, 3})}); });
  add_case(all, "TopK", [](Net& n) {
    return n("TopK", {n.parameter({2, 7, 3}), n.list({3})}, {{"axis", 1}});
  });
}

inline void add_inverse_and_hyperbolic_cases(Cases& all) {
  for (const std::string op :
       {"Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Expm1", "Log1p"})
    add_case(all, op, [&](Net& n) {
      return n(op, {n("Mul", {n.parameter({21}), n.scalar(0.8F)})});
    });
  add_case(all, "Acosh", [](Net& n) { return n("Acosh", {n.parameter({9}, 2.25F)}); });
}

/// Operators whose gradients follow from the steps that they are made of.
inline void add_composed_cases(Cases& all) {
  add_case(all, "Mod with the divisor's sign", [](Net& n) {
    return n("Mod", {n.parameter({6}, -7), n.parameter({1}, 3.2F)});
  });
  for (const int p : {1, 2}) {
    add_case(all, "LpNormalization " + std::to_string(p), [&](Net& n) {
      return n("LpNormalization", {n.parameter({3, 5})}, {{"p", p}});
    });
  }
  add_case(all, "MeanVarianceNormalization", [](Net& n) {
    return n("MeanVarianceNormalization", {n.parameter({2, 2, 2, 3})});
  });
  add_case(all, "ReverseSequence", [](Net& n) {
    return n("ReverseSequence", {n.parameter({4, 2, 3}), n.input(list_of({3, 2}))});
  });
  add_case(all, "OneHot", [](Net& n) {
    return n("OneHot", {n.input(list_of({2, 7, -1})), n.list({4}), n.parameter({2})});
  });
  for (const std::string op : {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}) {
    add_case(all, op, [&](Net& n) {
      return n(op,
               {n.parameter({2, 4, 3}), n.input({Shape{0, 3, -100, 1, 1, 2}, {2, 3}}),
                n.parameter({4}, 1.2F)},
               {{"ignore_index", -100}});
    });
  }
  add_case(all, "Caffe's LSTM", [](Net& n) {
    return n("sennit.CaffeLstm",
             {n.parameter({3, 2, 2}), n.input({Floats{0, 0, 1, 0, 1, 1}, {3, 2}}),
              n.parameter({8, 2}), n.parameter({8}), n.parameter({8, 2})});
  });
  add_case(all, "Relay's adaptive pooling", [](Net& n) {
    return n("sennit.AdaptivePool", {n.parameter({1, 2, 5, 3})}, {{"output_size", {3, 4}}});
  });
  add_case(all, "Gemm of three axes", [](Net& n) {
    return n("Gemm", {n.parameter({2, 4, 3}), n.parameter({4, 5}), n.parameter({5})},
             {{"transA", 1}});
  });
  for (const int transposed : {0, 1}) {
    add_case(all, "GroupedMatMul " + std::to_string(transposed), [&](Net& n) {
      return n("GroupedMatMul",
               {n.parameter({3, 4}), n.parameter(transposed == 1 ? Shape{3, 2, 4} : Shape{3, 4, 2}),
                n.input({Shape{0, 2, 1, 1, 2, 0}, {3, 2}}), n.parameter({3, 2})},
               {{"transB", transposed}});
    });
  }
  add_case(all, "float64 values that are only moved", [](Net& n) {
    const Value wide = n("Cast", {n.parameter({2, 3})}, {{"to", 11}});
    const Value part = n("Slice", {n("Transpose", {wide}), n.list({1}), n.list({3})});
    return n("Cast", {n("Concat", {part, part}, {{"axis", 0}})}, {{"to", 1}});
  });
}

inline Cases gradient_cases() {
  Cases all;
  for (const auto add : {add_elementwise_cases, add_movement_cases, add_layer_cases,
                         add_vision_cases, add_recurrent_cases, add_loss_cases, add_indexing_cases,
                         add_inverse_and_hyperbolic_cases, add_composed_cases})
    add(all);
  return all;
}

}  // namespace sennit::test
