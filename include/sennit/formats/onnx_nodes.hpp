#pragma once

// A graph takes operators in the forms of all opsets, and a few of Sennit's own. These are
// rewritten in opset 21, unless they need a later one.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail::onnx {

/// Adds the equivalent of a node that `needs_formulas`, and returns its outputs. Only the recurrent
/// layers know a cell's formula.
using FormulaExporter = std::vector<Value> (*)(Graph& graph, const GraphNode& node);

/// True for the recurrent layers and the gates that ONNX has no operator for.
inline bool needs_formulas(const GraphNode& node) {
  return node.cell || node.op == "sennit.LearnedGate" ||
         (node.op == "sennit.Recurrent" &&
          node.attributes.get<std::string>("cell", "lstm") == "d_lstm");
}

/// Adds one node's equivalent in opset 21 to another graph. The node's inputs must already be
/// values of that graph.
class NodeExporter {
 public:
  NodeExporter(Graph& graph, GraphNode node) : graph_(graph), node_(std::move(node)) {}

  /// Adds the equivalent nodes, and returns their outputs. Throws an error that names what ONNX
  /// cannot express.
  std::vector<Value> outputs() {
    const std::string& op = node_.op;
    if (op == "sennit.Recurrent") return recurrent();
    if (op == "sennit.Eltwise") {
      const auto operation = take<std::string>("operation", "sum");
      if (operation != "product") return {add(operation == "sum" ? "Sum" : "Max", node_.inputs)};
      Value product = in(0);
      for (std::size_t i = 1; i < node_.inputs.size(); ++i) product = add("Mul", {product, in(i)});
      return {product};
    }
    if (op == "LSTM" || op == "GRU" || op == "RNN") return onnx_recurrent();
    if (op == "sennit.StopGradient") return {add("Identity", node_.inputs)};
    if (op == "sennit.Align") return {align()};
    if (op == "Swish")
      return {
          add("Mul", {in(0), add("Sigmoid", {add("Mul", {in(0), scalar(take("alpha", 1.0F))})})})};
    if (take<int64_t>("sennit.flatten", 0) != 0) {
      const Value flat = add("Flatten", {in(0)}, {{"axis", take<int64_t>("axis", -1)}});
      return {add("Reshape", {add(op, {flat}), add("Shape", {in(0)})})};
    }
    node_.attributes.erase("sennit.unpacked");  // an import finds it again from the data's type
    modernise();
    if (op.starts_with("sennit.")) fail(ErrorCode::unsupported, {op});
    for (const Attribute& attribute : node_.attributes) {
      if (attribute.name.starts_with("sennit."))
        fail(ErrorCode::unsupported, {op, " with ", attribute.name});
    }
    return graph_.add_many(node_.outputs.size(), op, node_.inputs, node_.attributes, node_.name);
  }

 private:
  [[nodiscard]] Value in(std::size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : Value{};
  }
  Value add(const std::string& op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), node_.name);
  }
  Value scalar(float value) { return graph_.constant(Tensor::scalar(value)); }
  template <class T>
  Value list(const std::vector<T>& values) {
    return graph_.constant({values, {std::ssize(values)}});
  }

  /// Removes an attribute from the node, and returns its value, or `otherwise` if there was none.
  template <class T>
  T take(const std::string& name, T otherwise) {
    T value = node_.attributes.get(name, std::move(otherwise));
    node_.attributes.erase(name);
    return value;
  }

  template <class T>
  void move_to_input(const std::string& name, std::size_t index) {
    if (!node_.attributes.contains(name)) return;
    node_.inputs.resize(std::max(node_.inputs.size(), index + 1));
    if constexpr (std::same_as<T, float>) {
      node_.inputs[index] = scalar(take(name, T{}));
    } else {
      node_.inputs[index] = list(take(name, T{}));
    }
  }

  void modernise() {
    std::string& op = node_.op;
    if (op == "Squeeze" || op == "Unsqueeze" || op.starts_with("Reduce"))
      move_to_input<Shape>("axes", 1);
    if (op == "Slice") {
      move_to_input<Shape>("starts", 1);
      move_to_input<Shape>("ends", 2);
      move_to_input<Shape>("axes", 3);
    } else if (op == "Split") {
      move_to_input<Shape>("split", 1);
      if (!in(1)) node_.attributes.set({"num_outputs", node_.outputs.size()});
    } else if (op == "Pad") {
      move_to_input<Shape>("pads", 1);
      move_to_input<float>("value", 2);
    } else if (op == "Clip") {
      move_to_input<float>("min", 1);
      move_to_input<float>("max", 2);
    } else if (op == "Dropout") {
      move_to_input<float>("ratio", 1);
    } else if (op == "TopK") {
      if (node_.attributes.contains("k"))
        node_.inputs = {in(0), list(Shape{take<int64_t>("k", 0)})};
    } else if (op == "DFT") {
      if (node_.attributes.contains("axis"))
        node_.inputs = {in(0), in(1), graph_.constant(Tensor::scalar(take<int64_t>("axis", 0)))};
    } else if (op == "GridSample") {
      const auto mode = take<std::string>("mode", "linear");
      node_.attributes.set({"mode", mode.starts_with("bi") ? mode.substr(2) : mode});
    } else if (op == "Scatter") {
      op = "ScatterElements";
    } else if (op == "Upsample") {
      move_to_input<std::vector<float>>("scales", 1);
      node_.inputs = {in(0), {}, in(1)};
      node_.attributes = {
          {"mode",
           std::string{take<std::string>("mode", "nearest") == "nearest" ? "nearest" : "linear"}},
          {"coordinate_transformation_mode", std::string{"asymmetric"}},
          {"nearest_mode", std::string{"floor"}}};
      op = "Resize";
    } else if (op == "GroupNormalization" && node_.inputs.size() == 3) {
      for (const std::size_t i : {1U, 2U}) node_.inputs[i] = per_channel(in(i));
    } else if (op.ends_with("Pool")) {
      round_as_onnx();
    }
    take<int64_t>("spatial", 1);
    take<std::string>("round_mode", "");
  }

  /// Converts Caffe's and Relay's rounding up of a pool's size to ONNX's `ceil_mode`. Refuses a
  /// pool where they differ, which is when a last window can start past the input.
  void round_as_onnx() {
    const auto mode = take<int64_t>("sennit.ceil_mode", 0);
    if (mode == 0) return;
    const auto kernel = node_.attributes.get<Shape>("kernel_shape");
    const auto strides = node_.attributes.get("strides", Shape(kernel.size(), 1));
    const auto pads = node_.attributes.get("pads", Shape(2 * kernel.size(), 0));
    const bool drops = mode == 2 && std::ranges::count(pads, 0) < std::ssize(pads);
    for (std::size_t i = 0; i < kernel.size() && !drops; ++i) {
      if (strides.at(i) + pads.at(kernel.size() + i) > kernel[i])
        fail(ErrorCode::unsupported, {node_.op, " with a last window past its input"});
    }
    node_.attributes.set({"ceil_mode", 1});
  }

  /// Repeats a group norm's scale or bias for each channel. Opset 18 has one value for each group.
  Value per_channel(Value values) {
    const Value channels = add("Shape", {in(0)}, {{"start", 1}, {"end", 2}});
    const Value repeats = add("Div", {channels, add("Shape", {values})});
    return add("Reshape",
               {add("Expand", {add("Reshape", {values, list(Shape{-1, 1})}), repeats}), channels});
  }

  /// Exports an `LSTM`, a `GRU` or an `RNN` for ONNX Runtime, which needs `hidden_size` and has no
  /// batch-first layout.
  std::vector<Value> onnx_recurrent() {
    const auto weights = in(2) ? data_of(graph_).constants[to_size(in(2).id())] : nullptr;
    if (!node_.attributes.contains("hidden_size") && weights && !weights->shape().empty())
      node_.attributes.set({"hidden_size", weights->shape().back()});
    const bool batch_first = take<int64_t>("layout", 0) != 0;
    const auto permuted = [&, this](Value x, const Shape& axes) {
      return batch_first && x ? add("Transpose", {x}, {{"perm", axes}}) : x;
    };
    for (const std::size_t i : {0U, 5U, 6U}) {
      if (in(i)) node_.inputs[i] = permuted(in(i), {1, 0, 2});
    }
    std::vector<Value> results =
        graph_.add_many(node_.outputs.size(), node_.op, node_.inputs, node_.attributes, node_.name);
    keep_states_of_empty_sequences(node_.inputs, results);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = permuted(results[i], i == 0 ? Shape{2, 0, 1, 3} : Shape{1, 0, 2});
    return results;
  }

  /// A sequence of length 0 keeps its first state, where ONNX Runtime would give zeros. `inputs`
  /// and `results` are those of an LSTM, a GRU or an RNN of ONNX.
  void keep_states_of_empty_sequences(const std::vector<Value>& inputs,
                                      std::vector<Value>& results) {
    if (inputs.size() <= 5 || !inputs[4]) return;
    for (std::size_t i = 1; i < results.size() && 4 + i < inputs.size(); ++i) {
      if (!inputs[4 + i] || !results[i]) continue;
      const Value lengths = add("Reshape", {inputs[4], list(Shape{1, -1, 1})});
      const Value is_empty = add("Equal", {lengths, graph_.constant(Tensor::scalar(0))});
      results[i] = add("Where", {is_empty, inputs[4 + i], results[i]});
    }
  }

  /// Exports `sennit.Align` as a reshape that appends axes of extent 1. The ranks are not known
  /// here, so the exported nodes compute them.
  Value align() {
    const auto axis = take<int64_t>("axis", 1);
    const Value extents = add("Shape", {in(1)});
    const Value later = add("Shape", {add("Shape", {in(0)}, {{"start", axis}})});
    const Value ones =
        add("Expand", {list(Shape{1}), add("Sub", {later, add("Shape", {extents})})});
    return add("Reshape", {in(1), add("Concat", {extents, ones}, {{"axis", 0}})});
  }

  std::vector<Value> recurrent() {
    const auto cell = take<std::string>("cell", "lstm");
    const auto direction = take<std::string>("direction", "forward");
    const int64_t passes = direction == "bidirectional" ? 2 : 1;
    const auto hidden = node_.attributes.get<int64_t>("hidden_size");
    // For each of ONNX's gates, the index of that gate in Sennit's order.
    const Shape order = cell == "lstm"          ? Shape{0, 3, 1, 2}
                        : cell.ends_with("gru") ? Shape{1, 0, 2}
                                                : Shape{0};
    const auto reordered = [&, this](std::size_t input, const Shape& shape) {
      const Value apart = add("Reshape", {in(input), list(Shape{passes, std::ssize(order), -1})});
      return add("Reshape", {add("Gather", {apart, list(order)}, {{"axis", 1}}), list(shape)});
    };
    const Shape matrices{passes, std::ssize(order) * hidden, -1};
    std::vector inputs{
        in(0), reordered(1, matrices), reordered(2, matrices),
        add("Concat", {reordered(3, {passes, -1}), reordered(4, {passes, -1})}, {{"axis", 1}}),
        in(6) ? add("Cast", {in(6)}, {{"to", onnx_code(DataType::int32)}}) : Value{}};
    for (std::size_t i = 7; i < node_.inputs.size(); ++i) inputs.push_back(in(i));
    Attributes attributes{{"hidden_size", hidden}, {"direction", direction}};
    if (cell == "gru") attributes.set({"linear_before_reset", 1});
    if (cell == "relu_rnn")
      attributes.set({"activations", std::vector<std::string>(to_size(passes), "Relu")});
    std::vector<Value> results = graph_.add_many(node_.outputs.size(),
                                                 order.size() == 4   ? "LSTM"
                                                 : order.size() == 3 ? "GRU"
                                                                     : "RNN",
                                                 inputs, attributes, node_.name);
    keep_states_of_empty_sequences(inputs, results);
    results.at(0) = add("Reshape", {add("Transpose", {results.at(0)}, {{"perm", {0, 2, 1, 3}}}),
                                    list(Shape{0, 0, passes * hidden})});
    return results;
  }

  Graph& graph_;
  GraphNode node_;
};

/// The state of `with_onnx_operators`.
class GraphExporter {
 public:
  GraphExporter(Graph& graph, FormulaExporter by_formulas)
      : graph_(graph), by_formulas_(by_formulas), values_(data_of(graph).constants.size()) {}

  void replace_nodes() {
    const GraphBody body = std::exchange(data_of(graph_).body, {});
    data_of(graph_).body.results = add_body(body);
    if (!refused_.empty()) fail(ErrorCode::unsupported, {"ONNX has no form for ", refused_, "."});
  }

 private:
  [[nodiscard]] std::vector<Value> renamed(std::vector<Value> values) const {
    for (Value& value : values) {
      if (value && values_[to_size(value.id())]) value = values_[to_size(value.id())];
    }
    return values;
  }

  std::vector<Value> add_node(const GraphNode& node) {
    if (needs_formulas(node)) return by_formulas_(graph_, node);
    if (node.branches.empty()) return NodeExporter{graph_, node}.outputs();
    if (node.branches.size() == 1) return add_loop(node);
    const auto branch = [&, this](std::size_t index) {
      return [this, &body = node.branches[index]] { return add_body(body); };
    };
    return graph_.branch(node.inputs.at(0), branch(0), branch(1), node.name);
  }

  std::vector<Value> add_loop(const GraphNode& node) {
    const GraphBody& body = node.branches[0];
    const auto build = [&, this](const std::vector<Value>& arguments) {
      for (std::size_t i = 0; i < arguments.size(); ++i)
        values_[to_size(body.arguments[i].id())] = arguments[i];
      return add_body(body);
    };
    std::vector<Value> outputs =
        graph_.add_with_body(node.outputs.size(), node.op, node.inputs, body.arguments.size(),
                             build, node.attributes, node.name);
    data_of(graph_).body.nodes.back().branches[0].declared = body.declared;
    return outputs;
  }

  std::vector<Value> add_body(const GraphBody& body) {
    for (GraphNode node : body.nodes) {
      node.inputs = renamed(node.inputs);
      try {
        const std::vector<Value> outputs = add_node(node);
        for (std::size_t i = 0; i < node.outputs.size(); ++i)
          values_[to_size(node.outputs[i].id())] = outputs[i];
      } catch (const Error& error) {
        if (error.code() == ErrorCode::limit_exceeded) throw;
        refused_ += (refused_.empty() ? "\"" : ", \"") + node.name + "\" (" + error.what() + ')';
      }
    }
    return renamed(body.results);
  }

  Graph& graph_;
  FormulaExporter by_formulas_;
  /// The new value that replaces each node output, by the old value's id.
  std::vector<Value> values_;
  std::string refused_;
};

/// Returns `graph` rebuilt from ONNX's own operators. If some nodes have no such form, the error
/// names them all.
inline Graph with_onnx_operators(Graph graph, FormulaExporter by_formulas) {
  GraphExporter{graph, by_formulas}.replace_nodes();
  return graph;
}

}  // namespace sennit::detail::onnx
