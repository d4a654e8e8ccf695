#pragma once

// Which of a graph's values are activations, and which stored tensors the others are made of.

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/train/graph_hash.hpp>

namespace sennit::detail {

inline bool has_op(const GraphNode& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

/// Returns the node's input at `index`, or an empty `Value` if it is left out.
inline Value input_of(const GraphNode& node, std::size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : Value{};
}

/// True if the node reads the values of this input. False if the input is left out, or if only its
/// shape or its type matters.
inline bool reads_values(const GraphNode& node, std::size_t input) {
  if (!input_of(node, input) || has_op(node, {"Shape", "Size", "sennit.MissingWeights"}))
    return false;
  if (node.op == "CastLike") return input == 0;
  return node.op != "sennit.Align" || input == 1;
}

/// True if the node passes on the values of this input, in another shape or order.
inline bool rearranges(const GraphNode& node, std::size_t input) {
  if (node.op == "sennit.Align") return input == 1;
  return input == 0 && has_op(node, {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze",
                                     "Unsqueeze", "Cast", "CastLike", "Expand", "Tile", "Dropout"});
}

/// True if this input of the node is a layer's matrix, table, bias, scale or slope, provided that
/// it is a constant.
inline bool takes_weights(const GraphNode& node, std::size_t input) {
  if (has_op(node, {"MatMul", "Gemm"})) return true;
  if (has_op(node, {"LSTM", "GRU", "RNN"})) return (input >= 1 && input <= 3) || input == 7;
  if (node.op == "sennit.Recurrent") return input >= 1 && input <= 5;
  if (node.op == "Gather") return input == 0;
  if (node.op == "DeformConv") return input == 1 || input == 3;
  if (node.op == "com.microsoft.EmbedLayerNormalization") return input >= 2 && input <= 6;
  if (node.op.starts_with("com.microsoft.Skip")) return input >= 2;
  return (input == 1 || input == 2) &&
         has_op(node,
                {"Conv", "ConvTranspose", "PRelu", "BatchNormalization", "LayerNormalization",
                 "InstanceNormalization", "GroupNormalization", "RMSNormalization",
                 "SimplifiedLayerNormalization", "Einsum", "com.microsoft.Attention",
                 "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.FusedConv",
                 "com.microsoft.FusedGemm", "com.microsoft.FusedMatMul"});
}

/// A stored float32 tensor that a constant value is made of.
struct StoredSource {
  Value value;
  const Tensor* tensor;
  /// False if the tensor enters the constant as a divisor, a subtrahend, under a root or the like.
  /// That is how statistics enter a formula, and weights do not.
  bool is_linear = true;
  bool is_computed = false;  ///< Whether arithmetic lies between the tensor and the constant.
  std::uint64_t slice = 0;  ///< A hash of the slices taken of the tensor, or 0 if it is used whole.
};

/// An index of a graph's nodes and values, the branches' included.
///
/// An *activation* depends on the values of the graph's inputs, or comes out of a layer, as the
/// rows of an embedding at constant positions do. Any other value is a *constant*.
class DataFlow {
 public:
  /// An `If`, and which of its branches.
  using Branch = std::pair<const GraphNode*, std::size_t>;

  struct PlacedNode {
    const GraphNode* node;
    std::vector<Branch> branches;  ///< The branches that contain the node, outermost first.
  };

  /// Indexes `graph`, which must outlive this object and stay unchanged.
  explicit DataFlow(const GraphData& graph)
      : graph_(graph), values_(graph.constants.size()), hashes_(value_hashes(graph)) {
    add_body(graph.body, {});
    for (const GraphInput& input : graph.inputs) at(input.value).is_activation = true;
    for (const auto& [name, value] : graph.parameters) at(value).name = name;
    // A product of two constants is either a layer on constant queries, whose result is an
    // activation, or a step in the formula of a later layer's weights. Only its readers tell which.
    // So first find the layers that the inputs reach, then trace their weights' formulas back, and
    // then spread activations again, now also from the layers on constants that are in no formula.
    spread_activations([](const GraphNode& /*node*/) { return false; });
    mark_weight_formulas();
    spread_activations([this](const GraphNode& node) { return is_constant_layer(node); });
  }

  /// All nodes in topological order.
  [[nodiscard]] const std::vector<PlacedNode>& nodes() const { return nodes_; }
  [[nodiscard]] std::size_t value_count() const { return values_.size(); }

  [[nodiscard]] bool is_activation(Value value) const { return value && at(value).is_activation; }
  [[nodiscard]] bool gives_activations(const GraphNode& node) const {
    return !node.outputs.empty() && is_activation(node.outputs[0]);
  }
  [[nodiscard]] bool reads_constant(const GraphNode& node, std::size_t input) const {
    return reads_values(node, input) && !is_activation(node.inputs[input]);
  }
  /// The node that computes `value`. Null for an input, an initializer or an empty `Value`.
  [[nodiscard]] const GraphNode* producer(Value value) const {
    return value ? at(value).producer : nullptr;
  }
  /// The nodes that read the contents of `value`, and not just its shape or type.
  [[nodiscard]] const std::vector<const GraphNode*>& readers(Value value) const {
    return at(value).readers;
  }

  /// The parameter name of `value`, or an empty string if it is not a parameter.
  [[nodiscard]] const std::string& name_of(Value value) const { return at(value).name; }

  /// The tensor of an initializer or of a `Constant` node, or null.
  [[nodiscard]] const Tensor* stored(Value value) const {
    if (!value) return nullptr;
    const GraphNode* node = producer(value);
    if (node == nullptr) return graph_.constants[to_size(value.id())].get();
    if (node->op != "Constant" || !node->attributes.contains("value")) return nullptr;
    return std::get_if<Tensor>(&node->attributes.begin()->value);
  }

  /// Returns the stored float32 tensors that `constant` is computed from. A tensor that enters by
  /// several paths may be listed once for each.
  [[nodiscard]] std::vector<StoredSource> sources(Value constant) const {
    std::vector<StoredSource> found;
    std::set<std::pair<std::int32_t, bool>> seen;
    for (std::vector<StoredSource> open{{constant, nullptr}}; !open.empty();) {
      StoredSource path = open.back();
      open.pop_back();
      path.tensor = stored(path.value);
      if (path.tensor != nullptr && path.tensor->type() == DataType::float32) found.push_back(path);
      const GraphNode* node = producer(path.value);
      if (node == nullptr || !seen.emplace(path.value.id(), path.is_linear).second) continue;
      for (std::size_t input = 0; input < node->inputs.size(); ++input) {
        if (reads_values(*node, input)) open.push_back(step_back(path, *node, input));
      }
    }
    return found;
  }

 private:
  struct ValueFacts {
    std::string name;
    const GraphNode* producer = nullptr;
    std::vector<const GraphNode*> readers;
    bool is_activation = false;
    /// Whether the value is a layer's constant operand, or is used to compute one.
    bool computes_weights = false;
  };

  ValueFacts& at(Value value) { return values_[to_size(value.id())]; }
  [[nodiscard]] const ValueFacts& at(Value value) const { return values_[to_size(value.id())]; }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
  void add_body(const GraphBody& body, const std::vector<Branch>& branches) {
    for (const GraphNode& node : body.nodes) {
      for (std::size_t i = 0; i < node.branches.size(); ++i) {
        std::vector<Branch> inner = branches;
        inner.emplace_back(&node, i);
        add_body(node.branches[i], inner);
      }
      nodes_.push_back({&node, branches});
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        if (reads_values(node, input)) at(node.inputs[input]).readers.push_back(&node);
      }
      for (const Value output : node.outputs) {
        if (output) at(output).producer = &node;
      }
    }
  }

  /// Marks the outputs of each node that reads an activation, has branches, or `is_origin`.
  template <class IsOrigin>
  void spread_activations(const IsOrigin& is_origin) {
    for (const auto& [node, branches] : nodes_) {
      bool is_active = !node->branches.empty() || is_origin(*node);
      for (std::size_t input = 0; input < node->inputs.size(); ++input)
        is_active = is_active || (reads_values(*node, input) && is_activation(node->inputs[input]));
      for (const Value output : node->outputs) {
        if (output) at(output).is_activation = is_active;
      }
    }
  }

  /// From the outputs back, marks the constants that layers take as weights, and all that those are
  /// computed from.
  void mark_weight_formulas() {
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      const GraphNode& node = *nodes_[i].node;
      const bool is_layer = is_evident_layer(node);
      const bool is_formula = computes_weights(node) && !is_layer;
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const bool is_weight =
            takes_weights(node, input) && (gives_activations(node) || (is_layer && input > 0));
        if (reads_constant(node, input) && (is_formula || is_weight))
          at(node.inputs[input]).computes_weights = true;
      }
    }
  }

  [[nodiscard]] bool computes_weights(const GraphNode& node) const {
    return std::ranges::any_of(
        node.outputs, [&, this](Value output) { return output && at(output).computes_weights; });
  }

  /// True for a layer norm, or a product with a bias. Those are layers even if their results go on
  /// to stand where weights could, as the queries of a detector's first attention do.
  [[nodiscard]] bool is_evident_layer(const GraphNode& node) const {
    if (node.op == "LayerNormalization" || (node.op == "Gemm" && input_of(node, 2))) return true;
    if (node.op != "MatMul" || node.outputs.empty() || !node.outputs[0]) return false;
    return std::ranges::any_of(readers(node.outputs[0]), [&, this](const GraphNode* next) {
      return next->op == "Add" && std::ranges::any_of(next->inputs, [&, this](Value operand) {
               const Tensor* bias = stored(operand);
               return bias != nullptr && bias->shape().size() == 1;
             });
    });
  }

  /// True for a layer that works on constants, unless it is part of the formula of another's
  /// weights, as the product of two low-rank factors is.
  [[nodiscard]] bool is_constant_layer(const GraphNode& node) const {
    if (computes_weights(node)) return is_evident_layer(node);
    if (node.op != "Gather") return takes_weights(node, 1);
    const Tensor* table = stored(input_of(node, 0));
    const Tensor* indices = stored(input_of(node, 1));
    return table != nullptr && table->type() == DataType::float32 && table->shape().size() >= 2 &&
           (indices == nullptr || !indices->shape().empty());
  }

  /// Extends a path from the node's output, which is `path.value`, to one of its inputs.
  [[nodiscard]] StoredSource step_back(StoredSource path, const GraphNode& node,
                                       std::size_t input) const {
    const Value output = std::exchange(path.value, node.inputs[input]);
    if (rearranges(node, input) || node.op == "Concat" || (node.op == "Pad" && input == 0))
      return path;
    if (input == 0 && has_op(node, {"Slice", "Split", "Gather"})) {
      Digest digest = operation_digest(node).add(path.slice);
      for (std::size_t i = 1; i < node.inputs.size(); ++i)
        digest.add(node.inputs[i] ? hashes_[to_size(node.inputs[i].id())] : 0);
      digest.add(to_size(std::ranges::find(node.outputs, output) - node.outputs.begin()));
      path.slice = digest.value;
      return path;
    }
    path.is_computed = true;
    const bool is_term = has_op(node, {"Add", "Sum", "Mul", "MatMul", "Gemm"});
    const bool is_argument = input == 0 && has_op(node, {"Sub", "Div", "Exp", "Tanh", "Sigmoid",
                                                         "Softplus", "Softmax", "Abs", "Clip"});
    path.is_linear = path.is_linear && (is_term || is_argument);
    return path;
  }

  const GraphData& graph_;
  std::vector<PlacedNode> nodes_;
  std::vector<ValueFacts> values_;
  std::vector<std::uint64_t> hashes_;
};

}  // namespace sennit::detail
