#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/core/hash.hpp>
#include <sennit/core/random.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/rnn/cell_kernels.hpp>
#include <sennit/rnn/cells.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/train/optimisers.hpp>

namespace sennit {

struct ConvLayer {
  std::int64_t channels = 1;
  std::int64_t filters = 1;
  Extent2d kernel{};
  Extent2d stride{};
  Extent2d dilation{};
  Padding2d padding{};
  std::int64_t groups = 1;
  bool bias = true;
};

struct Conv1dLayer {
  std::int64_t channels = 1;
  std::int64_t filters = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// The zeros before and after the sequence. A causal layer has them all before.
  std::array<std::int64_t, 2> padding{};
  std::int64_t groups = 1;
  bool bias = true;
};

struct AttentionLayer {
  std::int64_t size = 1;  ///< The features of a token, of which each head has an equal part.
  std::int64_t heads = 1;
  bool causal = false;  ///< Whether a token sees only itself and those before it.
};

struct AttentionInputs {
  Value queries{};  ///< [batch, tokens, size]
  Value memory{};   ///< The source of the keys and values, or none for the queries again.
  /// None, or bools that are true where a query may see a key, or floats that are added to the
  /// scores. It broadcasts to [batch, heads, queries, keys].
  Value mask{};
};

/// A mask gate that learns what each input's change counts for, and its threshold. See
/// docs/d-lstm.md.
struct LearnedGate {
  double kept_share = 0.25;  ///< The share of the frames that training leads it to keep.
};

struct DenseLayer {
  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  bool bias = true;
};

struct EmbeddingLayer {
  std::int64_t count = 1;
  std::int64_t size = 1;
  float deviation = 1;  ///< The standard deviation of the initial values.
};

struct RecurrentInputs {
  Value frames{};   ///< [steps, batch, inputs]
  Value lengths{};  ///< [batch], or none if every sequence has all steps.
  /// The initial states, such as an LSTM's h and c, each [layers * directions, batch, hidden].
  /// A state that is left out starts as zeros.
  std::vector<Value> states{};
};

struct RecurrentOutputs {
  Value frames;               ///< [steps, batch, directions * hidden]
  std::vector<Value> states;  ///< The states after each sequence's own last frame.
};

/// Adds layers to a graph, with parameters that have PyTorch's names, shapes and initial
/// distributions. Layers of the same name share their parameters. Images are NCHW, as in every
/// graph.
class Layers {
 public:
  /// The graph must outlive this object.
  explicit Layers(Graph& graph, std::uint64_t seed = 0) : graph_(graph), seed_(seed) {}

  Value conv(const std::string& name, Value x, const ConvLayer& layer) {
    const auto& [channels, filters, kernel, stride, dilation, padding, groups, bias] = layer;
    return add_conv(name, x, {filters, channels, kernel.height, kernel.width}, bias,
                    {{"strides", {stride.height, stride.width}},
                     {"dilations", {dilation.height, dilation.width}},
                     {"pads", {padding.top, padding.left, padding.bottom, padding.right}},
                     {"group", groups}});
  }

  /// Adds a convolution along the last axis of `x`, which is [batch, channels, steps].
  Value conv1d(const std::string& name, Value x, const Conv1dLayer& layer) {
    return add_conv(name, x, {layer.filters, layer.channels, layer.kernel}, layer.bias,
                    {{"strides", {layer.stride}},
                     {"dilations", {layer.dilation}},
                     {"pads", {layer.padding[0], layer.padding[1]}},
                     {"group", layer.groups}});
  }

  /// Adds multi-head attention with its projections, as PyTorch's `MultiheadAttention` with the
  /// batch first.
  Value attention(const std::string& name, const AttentionInputs& inputs,
                  const AttentionLayer& layer) {
    const std::int64_t size = layer.size;
    detail::require_in_range({name, "heads"}, layer.heads, 1);
    detail::require_in_range({name, "size"}, size, 1);
    if (size % layer.heads != 0)
      detail::fail({name, ": ", layer.heads, " heads do not divide a size of ", size, "."});
    const double bound = std::sqrt(1.5 / static_cast<double>(size));  // Xavier's, for 3 x 1 blocks
    const Value weights =
        parameter(name + ".in_proj_weight", {3 * size, size},
                  [&](detail::Random& random) { return bound * (2 * random.uniform() - 1); });
    const Value bias = filled(name + ".in_proj_bias", 3 * size, 0);
    const auto project = [&](Value x, Value matrix, Value shift) {
      const Value turned = graph_.add("Transpose", {matrix}, {}, name);
      return graph_.add("Add", {graph_.add("MatMul", {x, turned}, {}, name), shift}, {}, name);
    };
    const auto thirds = [&](Value x, std::int64_t axis) {
      return graph_.add_many(3, "Split", {x}, {{"axis", axis}}, name);
    };
    std::vector<Value> operands;
    if (inputs.memory) {
      const std::vector<Value> matrices = thirds(weights, 0);
      const std::vector<Value> shifts = thirds(bias, 0);
      for (std::size_t i = 0; i < 3; ++i)
        operands.push_back(
            project(i == 0 ? inputs.queries : inputs.memory, matrices[i], shifts[i]));
    } else {
      operands = thirds(project(inputs.queries, weights, bias), -1);
    }
    if (inputs.mask) {
      // ONNX pads a mask with fewer keys, and ONNX Runtime wants a row for each query.
      const auto tokens = [&](Value x) {
        return graph_.add("Shape", {x}, {{"start", 1}, {"end", 2}}, name);
      };
      const Value extents =
          graph_.add("Concat", {tokens(operands[0]), tokens(operands[1])}, {{"axis", 0}}, name);
      operands.push_back(graph_.add("Expand", {inputs.mask, extents}, {}, name));
    }
    const Value mixed = graph_.add("Attention", operands,
                                   {{"q_num_heads", layer.heads},
                                    {"kv_num_heads", layer.heads},
                                    {"is_causal", layer.causal ? 1 : 0}},
                                   name);
    return project(mixed, uniform(name + ".out_proj.weight", {size, size}, size),
                   filled(name + ".out_proj.bias", size, 0));
  }

  /// Adds a fully connected layer over the last axis of `x`.
  Value dense(const std::string& name, Value x, const DenseLayer& layer) {
    const Value weights = uniform(name + ".weight", {layer.outputs, layer.inputs}, layer.inputs);
    const Value y =
        graph_.add("MatMul", {x, graph_.add("Transpose", {weights}, {}, name)}, {}, name);
    return layer.bias
               ? graph_.add("Add", {y, uniform(name + ".bias", {layer.outputs}, layer.inputs)}, {},
                            name)
               : y;
  }

  /// Adds a table lookup, which gives one row for each integer of `indices`.
  Value embedding(const std::string& name, Value indices, const EmbeddingLayer& layer) {
    const Value table =
        parameter(name + ".weight", {layer.count, layer.size}, [&](detail::Random& random) {
          return static_cast<double>(layer.deviation) * random.normal();
        });
    return graph_.add("Gather", {table, indices}, {}, name);
  }

  /// Adds a batch norm, whose channels are axis 1 of `x`.
  Value batch_norm(const std::string& name, Value x, std::int64_t channels) {
    return graph_.add(
        "BatchNormalization",
        {x, filled(name + ".weight", channels, 1), filled(name + ".bias", channels, 0),
         filled(name + ".running_mean", channels, 0), filled(name + ".running_var", channels, 1)},
        {}, name);
  }

  /// Adds a layer norm over the last axis of `x`.
  Value layer_norm(const std::string& name, Value x, std::int64_t size) {
    return graph_.add("LayerNormalization",
                      {x, filled(name + ".weight", size, 1), filled(name + ".bias", size, 0)}, {},
                      name);
  }

  /// Adds dropout, which has an effect only in training.
  Value dropout(Value x, float ratio) { return graph_.add("Dropout", {x}, {{"ratio", ratio}}); }

  /// Adds a stack of recurrent layers with any cell, your own too, but with no projection.
  /// `RecurrentParameters` loads the trained weights with the prefix `name + "."`.
  template <RecurrentCell Cell, class Baseline = detail::ThisBaseline>
  RecurrentOutputs recurrent(const std::string& name, const Cell& cell, const RecurrentShape& shape,
                             const RecurrentInputs& inputs) {
    return add_recurrent<Baseline>(name, cell, shape, inputs, nullptr);
  }

  /// Adds a stack of a cell with a mask gate, in which each layer learns its own gate, from the
  /// cell's threshold on. `kept_shares`, if given, receives each layer's share of kept frames.
  template <RecurrentCell Cell, class Baseline = detail::ThisBaseline>
    requires detail::HasMaskGate<Cell>
  RecurrentOutputs recurrent(const std::string& name, const Cell& cell, const RecurrentShape& shape,
                             const RecurrentInputs& inputs, const LearnedGate& gate,
                             std::vector<Value>* kept_shares = nullptr) {
    const GateStack gates{detail::mask_gate_of(cell), gate, kept_shares};
    detail::require_positive(name.c_str(), "the first threshold of a learned gate",
                             gates.first.threshold);
    const auto share = static_cast<float>(gate.kept_share);
    if (detail::is_nan(share) || share > 1 ||
        share * static_cast<float>(gates.first.max_duration) <= 1)
      detail::fail({name, ": kept_share is ", std::to_string(share),
                    ", but must be at most 1, and above 1 / max_duration."});
    return add_recurrent<Baseline>(name, cell, shape, inputs, &gates);
  }

 private:
  struct GateStack {
    MaskGate first;
    LearnedGate learned;
    std::vector<Value>* kept_shares;
  };

  /// `shape` is that of the weights, but with all channels.
  Value add_conv(const std::string& name, Value x, Shape shape, bool bias,
                 const Attributes& attributes) {
    const auto groups = attributes.get<std::int64_t>("group");
    detail::require_in_range({name, "groups"}, groups, 1);
    if (shape[1] % groups != 0)
      detail::fail({name, ": ", groups, " groups do not divide ", shape[1], " channels."});
    shape[1] /= groups;
    const std::int64_t fan_in = detail::size_of(std::span{shape}.subspan(1));
    std::vector inputs{x, uniform(name + ".weight", shape, fan_in)};
    if (bias) inputs.push_back(uniform(name + ".bias", {shape[0]}, fan_in));
    return graph_.add("Conv", inputs, attributes, name);
  }

  /// Puts a learned gate before a layer, whose `inputs` are those of its node. The layer's own gate
  /// then sees each input times exp(l), and the input weights are divided by the same.
  ///
  /// The parameters are logarithms over `gate_pace`, so that at usual learning rates they move by
  /// orders of magnitude within a short training.
  void add_gate(const std::string& name, std::int64_t layer, std::int64_t width,
                const GateStack& gates, std::vector<Value>& inputs) {
    constexpr float gate_pace = 10;
    const auto add = [&](const char* op, std::vector<Value> operands) {
      return graph_.add(op, std::move(operands), {}, name + "/gate");
    };
    const Value weights = filled(name + ".gate_weight_l" + std::to_string(layer), width, 0);
    const Value threshold = filled(name + ".gate_threshold_l" + std::to_string(layer), 1, 0);
    const Value centred = add("Sub", {weights, add("ReduceMean", {weights})});
    const Value logarithms = add(
        "Mul", {add("Sub", {centred, threshold}), graph_.constant(Tensor::scalar(gate_pace / 2))});
    const std::vector<Value> gated =
        graph_.add_many(2, "sennit.LearnedGate", {inputs[0], logarithms, inputs[6]},
                        {{"threshold", gates.first.threshold},
                         {"max_duration", gates.first.max_duration},
                         {"kept_share", gates.learned.kept_share}},
                        name + "/gate");
    inputs[0] = gated[0];
    inputs[1] = add("Div", {inputs[1], add("Exp", {add("sennit.StopGradient", {logarithms})})});
    if (gates.kept_shares != nullptr) gates.kept_shares->push_back(gated[1]);
  }

  /// `gates` is null unless the gates learn.
  template <class Baseline, class Cell>
  RecurrentOutputs add_recurrent(const std::string& name, const Cell& cell,
                                 const RecurrentShape& shape, const RecurrentInputs& inputs,
                                 const GateStack* gates) {
    const MaskGate gate = detail::mask_gate_of(cell);
    Attributes attributes{{"hidden_size", shape.hidden}};
    std::shared_ptr<const detail::CellDefinition> own;
    if constexpr (name_of<Cell> == nullptr) {
      own =
          std::make_shared<const detail::CellDefinition>(detail::define_cell<true, Baseline>(cell));
    } else {
      attributes.set({"cell", std::string{name_of<Cell>}});
    }
    if constexpr (std::same_as<Cell, DLstmCell>) {
      attributes.set({"threshold", gate.threshold});
      attributes.set({"max_duration", gate.max_duration});
    }
    return add_stack(name, detail::traits_of<Cell>, shape, inputs, attributes, own, gates);
  }

  template <class Cell>
  static constexpr const char* name_of =
      std::same_as<Cell, LstmCell>             ? "lstm"
      : std::same_as<Cell, GruCell>            ? "gru"
      : std::same_as<Cell, ResetBeforeGruCell> ? "reset_before_gru"
      : std::same_as<Cell, RnnCell>            ? "rnn"
      : std::same_as<Cell, ReluRnnCell>        ? "relu_rnn"
      : std::same_as<Cell, DLstmCell>          ? "d_lstm"
                                               : nullptr;

  /// Returns the parameter `name`, and adds it if it is new. Its initial values depend only on the
  /// seed and the name, and not on the layers before it.
  template <class Draw>
  Value parameter(const std::string& name, const Shape& shape, const Draw& draw) {
    for (const std::int64_t extent : shape)
      detail::require_in_range({name, "an extent"}, extent, 1);
    const detail::GraphData& data = detail::data_of(graph_);
    if (const auto found = data.parameters.find(name); found != data.parameters.end()) {
      const Shape& has = data.constants[detail::to_size(found->second.id())]->shape();
      if (has != shape)
        detail::fail({"Layers: \"",
                      name,
                      "\" has shape ",
                      {has},
                      ", but another layer needs ",
                      {shape},
                      "."});
      return found->second;
    }
    detail::Random random{seed_, detail::Hash{}.add(name).value};
    Tensor tensor{DataType::float32, shape};
    for (float& value : tensor.values()) value = static_cast<float>(draw(random));
    return graph_.parameter(name, std::move(tensor));
  }

  /// Returns a parameter whose initial values are uniform within +-1 / sqrt(`fan_in`).
  Value uniform(const std::string& name, const Shape& shape, std::int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
    return parameter(name, shape,
                     [&](detail::Random& random) { return bound * (2 * random.uniform() - 1); });
  }

  Value filled(const std::string& name, std::int64_t count, double value) {
    return parameter(name, {count}, [&](detail::Random& /*random*/) { return value; });
  }

  Value joined(const std::vector<Value>& parts, const std::string& name) {
    return parts.size() == 1 ? parts[0] : graph_.add("Concat", parts, {{"axis", 0}}, name);
  }

  std::vector<Value> recurrent_weights(const std::string& name, const detail::CellTraits& cell,
                                       const RecurrentShape& shape, std::int64_t layer) {
    const auto rules = detail::tensor_rules(cell, shape, layer * shape.directions());
    std::vector<Value> all;
    for (const auto& [stem, index] : {std::pair{".weight_ih_l", 0U},
                                      {".weight_hh_l", 1U},
                                      {".bias_ih_l", 2U},
                                      {".bias_hh_l", 3U},
                                      {".weight_unit_l", 5U}}) {
      const auto extents = rules[index].extents();
      std::vector<Value> parts;
      for (std::int64_t pass = 0; pass < shape.directions() && rules[index].size() > 0; ++pass) {
        const char* const ending = detail::is_reverse(shape, pass) ? "_reverse" : "";
        parts.push_back(uniform(name + stem + std::to_string(layer) + ending,
                                {extents.begin(), extents.end()}, shape.hidden));
      }
      all.push_back(parts.empty() ? Value{} : joined(parts, name));
    }
    return all;
  }

  RecurrentOutputs add_stack(const std::string& name, const detail::CellTraits& cell,
                             const RecurrentShape& shape, const RecurrentInputs& given,
                             Attributes attributes,
                             const std::shared_ptr<const detail::CellDefinition>& own,
                             const GateStack* gates) {
    detail::require_valid(cell, shape);
    if (shape.projection != 0)
      detail::fail(ErrorCode::unsupported,
                   {name, ": projection is ", shape.projection, ", but must be 0 in a graph."});
    if (std::ssize(given.states) > cell.states)
      detail::fail({name, ": ", given.states.size(), " states are given, but the cell has ",
                    cell.states, "."});
    if (cell.segmented && shape.layers > 1 && gates == nullptr)
      detail::fail(ErrorCode::unsupported, {name, ": layers is ", shape.layers,
                                            ", but in a graph each layer has a mask gate of its "
                                            "own; add them one by one, or give a LearnedGate."});
    attributes.set(
        {"direction", std::string{shape.direction == Direction::forward   ? "forward"
                                  : shape.direction == Direction::reverse ? "reverse"
                                                                          : "bidirectional"}});
    std::vector<std::vector<Value>> firsts;
    firsts.reserve(given.states.size());
    for (const Value state : given.states) {
      firsts.push_back(
          state && shape.layers > 1
              ? graph_.add_many(detail::to_size(shape.layers), "Split", {state}, {}, name)
              : std::vector(detail::to_size(shape.layers), state));
    }
    std::vector<std::vector<Value>> lasts(detail::to_size(cell.states));
    RecurrentOutputs outputs{given.frames, {}};
    for (std::int64_t layer = 0; layer < shape.layers; ++layer) {
      std::vector<Value> inputs = recurrent_weights(name, cell, shape, layer);
      inputs.insert(inputs.begin(), outputs.frames);
      inputs.push_back(given.lengths);
      for (const std::vector<Value>& state : firsts)
        inputs.push_back(state[detail::to_size(layer)]);
      if (gates != nullptr)
        add_gate(name, layer, layer == 0 ? shape.inputs : shape.outputs(), *gates, inputs);
      const std::vector<Value> results =
          graph_.add_many(1 + lasts.size(), "sennit.Recurrent", inputs, attributes, name);
      detail::data_of(graph_).body.nodes.back().cell = own;
      outputs.frames = results[0];
      for (std::size_t i = 0; i < lasts.size(); ++i) lasts[i].push_back(results[1 + i]);
    }
    for (const std::vector<Value>& parts : lasts)
      outputs.states.push_back(joined(parts, name + "/states"));
    return outputs;
  }

  Graph& graph_;
  std::uint64_t seed_;
};

}  // namespace sennit
