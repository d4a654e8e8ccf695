#pragma once

// Builds a graph from the messages of an ONNX file. formats/onnx_file.hpp has the entry points.

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/formats/onnx_messages.hpp>

namespace sennit::detail::onnx {

inline constexpr int64_t first_opset = 7;
inline constexpr int64_t last_opset = 27;

class Importer {
 public:
  Importer(Graph& graph, FileContents& contents)
      : graph_(graph), file_(contents.text()), tensors_(contents) {}

  /// Adds the whole model to the graph.
  [[gnu::cold]] void add_model() {
    const std::optional<std::string_view> body = find_field(file_, ModelField::graph);
    if (!body) fail({"the file has no graph, so it is no ONNX model."});
    opset_ = read_opset(file_);
    if (opset_ == 0 && !find_field(file_, ModelField::opset_import))
      fail({"the file declares no opset; it may have been cut off."});
    read_metadata(file_, graph_.metadata());
    std::size_t node_count = 0;
    const GraphMessage message = read_graph(*body, 0, node_count);
    for (const TensorHeader& tensor : message.initializers) {
      if (is_float(type_from_onnx(tensor.code).value_or(DataType::int64))) has_weights_ = true;
    }
    const std::vector<Value> results = add_graph(message);
    note_identities(message, find_field(file_, ModelField::producer_name) == "pytorch");
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValueInfo& output = message.outputs[i];
      if (!output.unsupported.empty()) refuse("Output", output.port.name, output.unsupported);
      graph_.output(results[i], output.port.name);
      data_of(graph_).outputs.back() = output.port;
    }
  }

 private:
  /// A named tensor of the file. An initializer is read when it is first used.
  struct Entry {
    Value value;
    const TensorHeader* initializer = nullptr;
  };
  /// Gives each name its place in a list.
  using NameIndex = std::unordered_map<std::string_view, std::size_t>;

  /// Records which parameters are an Identity of another, so that a trainer can ask whether they
  /// are one. PyTorch's TorchScript exporter stores equal parameters once, and restores each of the
  /// others by a node "Identity_N", so those are known to be distinct.
  [[gnu::cold]] void note_identities(const GraphMessage& message, bool is_from_pytorch) {
    GraphData& data = data_of(graph_);
    std::vector<Value> parameters(data.constants.size());  // by id, so each precedes its copies
    for (const auto& [name, value] : data.parameters) parameters[to_size(value.id())] = value;
    for (const NodeMessage& node : message.nodes) {
      const bool restores = is_from_pytorch && node.op == "Identity" &&
                            node.name.starts_with("Identity_") && !node.outputs.empty();
      if (!restores) continue;
      if (const Value copy = graph_.find(std::string{node.outputs[0]}))
        parameters[to_size(copy.id())] = {};
    }
    std::map<const Tensor*, Value> originals;  // an Identity shares its input's tensor
    for (const Value value : parameters) {
      if (!value) continue;
      Value& original = originals[data.constants[to_size(value.id())].get()];
      if (original) {
        data.imported[value.id()].original = original;
      } else {
        original = value;
      }
    }
  }

  /// Adds a placeholder node for something unsupported, so that one error can later name all such
  /// things.
  Value refuse(const char* what, std::string_view name, const std::string& reason) {
    const Value value = graph_.add(what, {}, {}, std::string{name});
    data_of(graph_).body.nodes.back().unsupported = reason;
    return value;
  }

  void define(std::string_view name, const Entry& entry) {
    if (name.empty()) return;
    if (scopes_.back().contains(name)) fail({"the tensor \"", name, "\" is made twice."});
    scopes_.back()[name] = entries_.size();
    entries_.push_back(entry);
  }

  [[gnu::cold]] Value add_initializer(const TensorHeader& header) {
    if (!type_from_onnx(header.code))
      return refuse("Initializer", header.name, "the type " + type_name(header.code));
    DecodedTensor decoded = tensors_.read(header, true);
    const Value value = add_weights(graph_, std::string{header.name}, std::move(decoded.tensor));
    GraphData& data = data_of(graph_);
    if (decoded.stored)
      data.origins.push_back({data.constants[to_size(value.id())], decoded.stored});
    if (is_half(*type_from_onnx(header.code)))
      data.widened[value.id()] = *type_from_onnx(header.code);
    return value;
  }

  Value value_of(std::string_view name, std::string_view reader) {
    if (name.empty()) return {};
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->find(name);
      if (found == scope->end()) continue;
      Entry& entry = entries_[found->second];
      if (!entry.value) entry.value = add_initializer(*entry.initializer);
      return entry.value;
    }
    fail({"\"", reader, "\" reads the tensor \"", name, "\", which nothing makes."});
  }

  static void list_reads(const NodeMessage& node, std::vector<std::string_view>& names) {
    names.insert(names.end(), node.inputs.begin(), node.inputs.end());
    for (const GraphMessage& branch : node.branches) {
      for (const NodeMessage& inner : branch.nodes) list_reads(inner, names);
      for (const ValueInfo& output : branch.outputs) names.emplace_back(output.port.name);
    }
  }

  /// Adds the nodes in a topological order, which is the file's order where that is valid. The
  /// search keeps its own stack, as chains of nodes can be long.
  [[gnu::cold]] void add_nodes(const std::vector<NodeMessage>& nodes) {
    NameIndex producers;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const std::string_view name : nodes[i].outputs) {
        if (!name.empty() && !producers.contains(name)) producers[name] = i;
      }
    }
    enum class Mark { fresh, open, done };
    std::vector<Mark> marks(nodes.size());
    std::vector<std::pair<std::size_t, std::vector<std::string_view>>> stack;
    const auto open = [&](std::size_t index) {
      if (marks[index] == Mark::open)
        fail({"the node \"", nodes[index].name, "\" is part of a cycle."});
      if (marks[index] == Mark::done) return;
      marks[index] = Mark::open;
      list_reads(nodes[index], stack.emplace_back(index, std::vector<std::string_view>{}).second);
    };
    for (std::size_t first = 0; first < nodes.size(); ++first) {
      for (open(first); !stack.empty();) {
        auto& [index, reads] = stack.back();
        if (reads.empty()) {
          add_node(nodes[index]);
          marks[index] = Mark::done;
          stack.pop_back();
          continue;
        }
        const auto producer = producers.find(reads.back());
        reads.pop_back();
        if (producer != producers.end()) open(producer->second);
      }
    }
  }

  [[gnu::cold]] std::vector<Value> add_graph(const GraphMessage& message) {
    scopes_.emplace_back();
    for (const TensorHeader& tensor : message.initializers) define(tensor.name, {{}, &tensor});
    for (const ValueInfo& input : message.inputs) {
      const Port& port = input.port;
      if (scopes_.back().contains(port.name)) continue;  // old files list their weights as inputs
      if (scopes_.size() > 1)
        fail({"a branch has the input \"", port.name, "\", but must have none."});
      if (port.type) {
        define(port.name, {graph_.input(port.name, *port.type, port.shape, port.axis_names)});
      } else {
        const std::string reason = input.unsupported.empty() ? "no type" : input.unsupported;
        define(port.name, {refuse("Input", port.name, reason)});
      }
    }
    add_nodes(message.nodes);
    std::vector<Value> results;
    results.reserve(message.outputs.size());
    for (const ValueInfo& output : message.outputs)
      results.push_back(value_of(output.port.name, "the graph's output"));
    scopes_.pop_back();
    return results;
  }

  /// Returns an attribute's value, or nothing if a graph cannot hold its kind. A tensor's stored
  /// type goes to `stored`.
  [[gnu::cold]] std::optional<Attribute::Kinds> take_value(AttributeMessage& attribute) {
    switch (attribute.type) {
      case AttributeType::real: return attribute.real;
      case AttributeType::integer: return attribute.integer;
      case AttributeType::text: return std::string{attribute.text};
      case AttributeType::reals: return std::move(attribute.reals);
      case AttributeType::integers: return std::move(attribute.integers);
      case AttributeType::texts: return std::move(attribute.texts);
      case AttributeType::tensor: {
        const TensorHeader header{attribute.tensor};
        if (!type_from_onnx(header.code)) return std::nullopt;
        return tensors_.read(header).tensor;
      }
      default: return std::nullopt;
    }
  }

  /// Decodes an AttributeProto into `attributes`. If its kind is not supported, its name is added
  /// to `unsupported`. A tensor's stored type goes to `stored`.
  [[gnu::cold]] void add_attribute(std::string_view message, Attributes& attributes,
                                   std::string& unsupported) {
    AttributeMessage attribute = read_attribute(message);
    const std::string& name = attribute.name;
    if (attributes.contains(name)) fail({"a node has two attributes named \"", name, "\"."});
    if (std::optional<Attribute::Kinds> value = take_value(attribute)) {
      attributes.set({name, std::move(*value)});
      return;
    }
    if (!unsupported.empty()) unsupported += " and ";
    unsupported += name;
    if (attribute.type == AttributeType::tensor)
      unsupported += " of type " + type_name(TensorHeader{attribute.tensor}.code);
  }

  /// Rewrites an operator of an older opset in the terms of the latest one.
  [[gnu::cold]] void modernise(std::string& op, Attributes& attributes,
                               std::string& unsupported) const {
    if (opset_ < first_opset || opset_ > last_opset) {
      unsupported = "opset " + std::to_string(opset_) + ", outside " + std::to_string(first_opset) +
                    " to " + std::to_string(last_opset);
    } else if ((op == "Softmax" || op == "LogSoftmax") && opset_ < 13) {
      attributes.set({"sennit.flatten", 1});
      if (!attributes.contains("axis")) attributes.set({"axis", 1});
    } else if (op == "Resize" && opset_ < 11) {
      op = "Upsample";
    } else if (op == "Cast" && !type_from_onnx(attributes.get<int64_t>("to", 1))) {
      unsupported = "to = " + type_name(attributes.get<int64_t>("to"));
      attributes = {};
    }
  }

  /// Returns the weights of a node that only holds weights, or else null. PyTorch stores equal
  /// parameters once, and names the others by an Identity; they must not be trained as one. Some
  /// tools write Constants and no initializer.
  [[nodiscard]] std::shared_ptr<const Tensor> weights_in(const std::string& op,
                                                         std::span<const Value> inputs,
                                                         const Attributes& attributes) const {
    std::shared_ptr<const Tensor> tensor;
    const auto count = std::distance(attributes.begin(), attributes.end());
    if (op == "Identity" && count == 0 && inputs.size() == 1 && inputs[0])
      tensor = data_of(graph_).constants[to_size(inputs[0].id())];
    if (op == "Constant" && count == 1 && inputs.empty() && !has_weights_ &&
        attributes.contains("value")) {
      if (const auto* value = std::get_if<Tensor>(&attributes.begin()->value))
        tensor = std::make_shared<const Tensor>(*value);
    }
    return tensor && are_weights(*tensor) ? tensor : nullptr;
  }

  /// Refuses operators and attributes that start with "sennit.". They are the library's own, and
  /// may change.
  static void require_unreserved(const NodeMessage& node, const Attributes& attributes) {
    constexpr std::string_view prefix = "sennit.";
    bool is_reserved =
        node.op.starts_with(prefix) || node.domain == "sennit" || node.domain.starts_with(prefix);
    for (const Attribute& attribute : attributes) {
      if (attribute.name.starts_with(prefix)) is_reserved = true;
    }
    if (is_reserved)
      fail({"the node \"", node.name,
            "\" uses a name that starts with \"sennit.\", which is reserved."});
  }

  /// If a node with one output only holds weights, or is computed by the importer, adds its result
  /// to the graph and returns it. Otherwise adds nothing, and returns no value.
  [[gnu::cold]] Value add_as_constant(const NodeMessage& node, const std::string& op,
                                      const std::vector<Value>& inputs,
                                      const Attributes& attributes) {
    const std::string name{node.outputs[0]};
    if (auto weights = weights_in(op, inputs, attributes)) {
      const Value value = share_weights(graph_, name, std::move(weights));
      return value;
    }
    return {};
  }

  std::vector<Value> add_if(const NodeMessage& node, Value condition) {
    const auto branch = [&](std::size_t index) {
      return [this, &body = node.branches[index]] { return add_graph(body); };
    };
    return graph_.branch(condition, branch(0), branch(1), std::string{node.name});
  }

  [[gnu::cold]] void add_node(const NodeMessage& node) {
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string_view name : node.inputs) inputs.push_back(value_of(name, node.name));
    Attributes attributes;
    std::string unsupported;
    for (const std::string_view attribute : node.attributes)
      add_attribute(attribute, attributes, unsupported);
    std::string op{node.op};
    require_unreserved(node, attributes);
    if (node.domain.empty()) {
      modernise(op, attributes, unsupported);
    } else {
      op = std::string{node.domain} + '.' + op;
    }
    if (unsupported.empty() && node.outputs.size() == 1 && node.branches.empty()) {
      if (const Value constant = add_as_constant(node, op, inputs, attributes)) {
        define(node.outputs[0], {constant});
        return;
      }
    }

    const std::vector<Value> outputs =
        node.branches.empty()
            ? graph_.add_many(node.outputs.size(), op, inputs, {}, std::string{node.name})
            : add_if(node, inputs.empty() ? Value{} : inputs[0]);
    GraphNode& added = data_of(graph_).body.nodes.back();
    added.attributes = std::move(attributes);
    added.unsupported = unsupported;
    if (outputs.size() < node.outputs.size())
      fail({"the node \"", node.name, "\" (If) has more outputs than its branches."});
    for (std::size_t i = 0; i < node.outputs.size(); ++i) define(node.outputs[i], {outputs[i]});
  }

  Graph& graph_;
  std::string_view file_;
  TensorReader tensors_;
  int64_t opset_ = 0;
  bool has_weights_ = false;  ///< True if any initializer holds floats.
  std::vector<Entry> entries_;
  std::vector<NameIndex> scopes_;  ///< The names in `entries_`, from the outermost graph in.
};

}  // namespace sennit::detail::onnx
