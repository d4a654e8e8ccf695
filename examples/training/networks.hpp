#pragma once

// The four examples' networks. The benchmarks and the tests build the same ones.

#include <cstdint>

#include <sennit/train.hpp>

namespace training {

using sennit::DataType;
using sennit::Graph;
using sennit::Shape;
using sennit::Value;
using std::int64_t;

struct CnnSizes {
  int64_t height = 28;
  int64_t width = 28;
  int64_t classes = 10;
  int64_t filters = 32;  ///< Of the first convolution.
};

/// From images [batch, 1, height, width] to logits.
inline Graph cnn(const CnnSizes& sizes, std::uint64_t seed = 0) {
  Graph graph{"the CNN"};
  sennit::Layers layers{graph, seed};
  const auto block = [&](const std::string& index, Value x, int64_t channels, int64_t filters) {
    x = layers.conv("conv" + index, x,
                    {.channels = channels,
                     .filters = filters,
                     .kernel = {3, 3},
                     .padding = {1, 1, 1, 1},
                     .bias = false});
    x = graph.add("Relu", {layers.batch_norm("norm" + index, x, filters)});
    return graph.add("MaxPool", {x}, {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}});
  };
  Value x = graph.input("images", DataType::float32, Shape{-1, 1, sizes.height, sizes.width});
  x = block("2", block("1", x, 1, sizes.filters), sizes.filters, 2 * sizes.filters);
  const int64_t features = 2 * sizes.filters * (sizes.height / 4) * (sizes.width / 4);
  x = graph.add("Relu",
                {layers.dense("hidden", graph.add("Flatten", {x}), {features, 4 * sizes.filters})});
  graph.output(layers.dense("output", layers.dropout(x, 0.25F), {4 * sizes.filters, sizes.classes}),
               "logits");
  return graph;
}

struct SpeechSizes {
  int64_t features = 120;
  int64_t classes = 11;  ///< With the blank.
  int64_t hidden = 256;
  bool skips_padding = true;
};

/// From frames [steps, batch, features] and their lengths to each frame's logits. With one
/// direction, CTC would learn to guess a short word from its first frames.
inline Graph speech_lstm(const SpeechSizes& sizes, std::uint64_t seed = 0) {
  Graph graph{"the speech LSTM"};
  sennit::Layers layers{graph, seed};
  const Value frames = graph.input("frames", DataType::float32, Shape{-1, -1, sizes.features});
  const Value lengths = graph.input("lengths", DataType::int32, Shape{-1});
  const Value states =
      layers
          .recurrent("lstm", sennit::LstmCell{},
                     {sizes.features, sizes.hidden, 1, sennit::Direction::both},
                     {layers.dropout(frames, 0.2F), sizes.skips_padding ? lengths : Value{}})
          .frames;
  graph.output(
      layers.dense("output", layers.dropout(states, 0.2F), {2 * sizes.hidden, sizes.classes}),
      "logits");
  return graph;
}

struct VideoSizes {
  int64_t features = 128;
  int64_t classes = 18;
  int64_t hidden = 128;
  float dropout = 0.3F;
};

/// From frames and lengths to each frame's logits.
template <class Cell>
Graph video_rnn(const VideoSizes& sizes, const Cell& cell, std::uint64_t seed = 0) {
  Graph graph{"the video network"};
  sennit::Layers layers{graph, seed};
  const Value frames = graph.input("frames", DataType::float32, Shape{-1, -1, sizes.features});
  const Value lengths = graph.input("lengths", DataType::int32, Shape{-1});
  // One mask for all frames of a video: a mask for each would look like motion to a mask gate.
  const Value extents = graph.add("Shape", {frames}, {{"start", 1}});
  const Value mask = layers.dropout(
      graph.add("Expand", {graph.constant(sennit::Tensor::scalar(1.0F)), extents}), sizes.dropout);
  const Value states = layers
                           .recurrent("rnn", cell, {sizes.features, sizes.hidden},
                                      {graph.add("Mul", {frames, mask}), lengths})
                           .frames;
  graph.output(layers.dense("output", states, {sizes.hidden, sizes.classes}), "logits");
  return graph;
}

struct TranslationSizes {
  int64_t source_words = 8000;
  int64_t target_words = 6000;
  int64_t hidden = 256;  ///< Even.
  float dropout = 0.2F;
};

/// An LSTM encoder and decoder with attention (Luong et al., 2015). Words are [length, batch].
class Translation {
 public:
  /// From "source", "source_lengths", and the target shifted by one, to each word's logits.
  static Graph whole(const TranslationSizes& sizes, std::uint64_t seed = 0) {
    Translation net{sizes, seed};
    const Encoded encoded = net.encode();
    const Value words = net.words("target");
    const Value lengths = net.graph_.input("target_lengths", DataType::int32, Shape{-1});
    net.graph_.output(net.decode(words, lengths, encoded).frames, "logits");
    return net.graph_;
  }

  /// The two halves, for a search. The encoder gives the decoder's inputs after its words.
  static Graph encoder(const TranslationSizes& sizes) {
    Translation net{sizes, 0};
    const auto [memory, keys, mask, states] = net.encode();
    for (const Value value : {memory, keys, mask, states[0], states[1]}) net.graph_.output(value);
    return net.graph_;
  }

  static Graph decoder(const TranslationSizes& sizes) {
    Translation net{sizes, 0};
    Graph& graph = net.graph_;
    const Value words = net.words("target");
    const Encoded encoded{graph.input("memory"),
                          graph.input("keys"),
                          graph.input("mask"),
                          {graph.input("h"), graph.input("c")}};
    const auto [logits, states] = net.decode(words, {}, encoded);
    for (const Value value : {graph.add("LogSoftmax", {logits}), states[0], states[1]})
      graph.output(value);
    return graph;
  }

 private:
  struct Encoded {
    Value memory;  ///< [batch, source, hidden]
    Value keys;    ///< [batch, hidden, source]
    Value mask;    ///< [batch, 1, source]
    std::vector<Value> states;
  };

  Translation(const TranslationSizes& sizes, std::uint64_t seed)
      : sizes_(sizes), layers_(graph_, seed) {}

  Value words(const char* name) { return graph_.input(name, DataType::int32, Shape{-1, -1}); }
  Value list(const Shape& values) { return graph_.constant({values, {std::ssize(values)}}); }
  template <class T>
  Value scalar(T value) {
    return graph_.constant(sennit::Tensor::scalar(value));
  }
  Value permuted(Value x, const Shape& axes) {
    return graph_.add("Transpose", {x}, {{"perm", axes}});
  }

  Value embedded(const char* name, Value words, int64_t count) {
    return layers_.dropout(layers_.embedding(name, words, {count, sizes_.hidden}), sizes_.dropout);
  }

  Encoded encode() {
    const int64_t hidden = sizes_.hidden;
    const Value source = words("source");
    const Value lengths = graph_.input("source_lengths", DataType::int32, Shape{-1});
    auto [frames, states] = layers_.recurrent(
        "encoder", sennit::LstmCell{}, {hidden, hidden / 2, 1, sennit::Direction::both},
        {embedded("source_words", source, sizes_.source_words), lengths});
    for (Value& state : states)
      state = graph_.add("Reshape", {permuted(state, {1, 0, 2}), list({1, -1, hidden})});

    // Padding gets a score whose exponential is exactly zero.
    const Value longest = graph_.add("Gather", {graph_.add("Shape", {source}), scalar(int64_t{0})});
    const Value places = graph_.add("Range", {scalar(int64_t{0}), longest, scalar(int64_t{1})});
    const Value ends =
        graph_.add("Reshape", {graph_.add("CastLike", {lengths, places}), list({-1, 1, 1})});
    const Value mask =
        graph_.add("Where", {graph_.add("Less", {places, ends}), scalar(0.0F), scalar(-1e30F)});
    return {permuted(frames, {1, 0, 2}),
            permuted(layers_.dense("keys", frames, {hidden, hidden, false}), {1, 2, 0}), mask,
            states};
  }

  sennit::RecurrentOutputs decode(Value words, Value lengths, const Encoded& encoded) {
    const int64_t hidden = sizes_.hidden;
    const auto [queries, states] = layers_.recurrent(
        "decoder", sennit::LstmCell{}, {hidden, hidden},
        {embedded("target_words", words, sizes_.target_words), lengths, encoded.states});
    const Value scores = graph_.add("MatMul", {permuted(queries, {1, 0, 2}), encoded.keys});
    const Value weights = graph_.add("Softmax", {graph_.add("Add", {scores, encoded.mask})});
    const Value context = permuted(graph_.add("MatMul", {weights, encoded.memory}), {1, 0, 2});
    const Value both = graph_.add("Concat", {queries, context}, {{"axis", 2}});
    const Value mixed = graph_.add("Tanh", {layers_.dense("mix", both, {2 * hidden, hidden})});
    return {layers_.dense("output", layers_.dropout(mixed, sizes_.dropout),
                          {hidden, sizes_.target_words}),
            states};
  }

  TranslationSizes sizes_;
  Graph graph_{"the translator"};
  sennit::Layers layers_;
};

}  // namespace training
