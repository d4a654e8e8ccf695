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
#include <sennit/formats/onnx_attributes.hpp>
#include <sennit/formats/onnx_narrow_integers.hpp>
#include <sennit/formats/onnx_node_order.hpp>
#include <sennit/formats/onnx_opsets.hpp>

namespace sennit::detail::onnx {

class Importer {
 public:
  Importer(Graph& graph, FileContents& contents)
      : graph_(graph), file_(contents.text()), tensors_(contents) {}

  /// Adds the whole model to the graph.
  [[gnu::cold]] void add_model() {
    const std::optional<std::string_view> body = find_field(file_, ModelField::graph);
    if (!body) fail({"the file has no graph, so it is no ONNX model."});
    frame_.opset = read_opset(file_, ModelField::opset_import);
    if (frame_.opset == 0 && !find_field(file_, ModelField::opset_import))
      fail({"the file declares no opset; it may have been cut off."});
    read_metadata(file_, graph_.metadata());
    std::size_t node_count = 0;
    read_model_fields(node_count);
    const GraphMessage message = read_graph(*body, 0, node_count);
    for (const TensorHeader& tensor : message.initializers) {
      if (is_float(type_from_onnx(tensor.code).value_or(DataType::int64))) has_weights_ = true;
    }
    const std::vector<Value> results = add_graph(message);
    note_replaceable(message);
    note_identities(message, find_field(file_, ModelField::producer_name) == "pytorch");
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValueInfo& output = message.outputs[i];
      graph_.output(output.unsupported.empty()
                        ? results[i]
                        : refuse("Output", output.port.name, output.unsupported),
                    output.port.name);
      data_of(graph_).outputs.back() = output.port;
    }
  }

 private:
  /// A named tensor of the file. An initializer is read when it is first used.
  struct Entry {
    Value value;
    const TensorHeader* initializer = nullptr;
    bool is_replaceable = false;  ///< True for an initializer that is an input too.
    /// True for a 16-bit initializer whose value has become the float32 result of its cast.
    bool is_cast_away = false;
  };

  /// The main graph, or one call of a function. Functions are inlined.
  struct Frame {
    std::vector<NameIndex> scopes{};  ///< The names in `entries_`, from the outermost graph in.
    int64_t opset = 0;
    std::vector<NamedAttribute> attributes{};  ///< The call's attributes, and then the defaults.
    std::string prefix{};                      ///< The start of the nodes' names.
  };

  /// Checks the file's version, and reads its functions.
  [[gnu::cold]] void read_model_fields(std::size_t& node_count) {
    for (ProtoReader field{file_}; field.next();) {
      if (field.number() == ModelField::ir_version && field.integer() > last_ir_version)
        fail(ErrorCode::unsupported, {"the IR version is ", field.integer(),
                                      ", but must be at most ", last_ir_version, "."});
      if (field.number() != ModelField::functions) continue;
      const auto text = [&](int number) { return find_field(field.bytes(), number).value_or(""); };
      const std::string key = function_key(text(FunctionField::domain), text(FunctionField::name),
                                           text(FunctionField::overload));
      if (!function_indices_.try_emplace(key, functions_.size()).second)
        fail({"two functions are named \"", text(FunctionField::name), "\"."});
      functions_.push_back(read_function(field.bytes(), node_count));
    }
  }

  /// Records the initializers that are inputs too.
  [[gnu::cold]] void note_replaceable(const GraphMessage& message) {
    for (const ValueInfo& input : message.inputs) {
      const Entry& entry = *find(input.port.name);
      if (!entry.is_replaceable || !type_from_onnx(entry.initializer->code)) continue;
      Port port = input.port;
      port.type = type_from_onnx(entry.initializer->code);
      data_of(graph_).defaults.push_back({port, entry.value});
    }
  }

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
    if (!frame_.scopes.back().try_emplace(name, entries_.size()).second)
      fail({"the tensor \"", name, "\" is made twice."});
    entries_.push_back(entry);
  }

  [[gnu::cold]] Value add_initializer(const TensorHeader& header) {
    const bool is_narrow = !header.is_sparse && narrow_integer_from_onnx(header.code);
    if (!type_from_onnx(header.code) && !is_narrow)
      return refuse("Initializer", header.name, "the type " + type_name(header.code));
    DecodedTensor decoded = tensors_.read(header, true);
    const Value value = add_weights(graph_, std::string{header.name}, std::move(decoded.tensor));
    GraphData& data = data_of(graph_);
    if (decoded.stored)
      data.origins.push_back({data.constants[to_size(value.id())], decoded.stored});
    if (is_narrow) {
      data.narrow_integers[value.id()] = header.code;
    } else if (is_half(*type_from_onnx(header.code))) {
      data.widened[value.id()] = *type_from_onnx(header.code);
    }
    return value;
  }

  Entry* find(std::string_view name) {
    for (auto scope = frame_.scopes.rbegin(); scope != frame_.scopes.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end())
        return &entries_[found->second];
    }
    return nullptr;
  }

  Value value_of(std::string_view name, std::string_view reader, bool is_for_cast = false) {
    if (name.empty()) return {};
    Entry* entry = find(name);
    if (entry == nullptr)
      fail({"\"", reader, "\" reads the tensor \"", name, "\", which nothing makes."});
    if (!entry->value && entry->initializer != nullptr) {
      entry->value = add_initializer(*entry->initializer);
      if (entry->is_replaceable) replaceable_.push_back(entry->value.id());
    }
    if (!entry->is_cast_away || is_for_cast) return entry->value;
    return graph_.add("Cast", {entry->value}, {{"to", entry->initializer->code}},
                      std::string{name});
  }

  void add_nodes(const std::vector<NodeMessage>& nodes) {
    if (++depth_ > 2 * max_nesting)
      fail(ErrorCode::limit_exceeded, {"functions and bodies are nested deeper than the limit of ",
                                       2 * max_nesting, "; no function may call itself."});
    for (const std::size_t index : order_nodes(nodes)) add_node(nodes[index]);
    --depth_;
  }

  /// Adds the main graph, whose scope stays open, or a body with these `arguments`.
  [[gnu::cold]] std::vector<Value> add_graph(const GraphMessage& message,
                                             const std::vector<Value>* arguments = nullptr) {
    frame_.scopes.emplace_back(message.nodes.size());
    for (const TensorHeader& tensor : message.initializers) define(tensor.name, {{}, &tensor});
    for (std::size_t i = 0; i < message.inputs.size(); ++i) {
      const auto& [port, unsupported] = message.inputs[i];
      if (port.name.empty()) fail({"a graph's input has no name."});
      if (frame_.scopes.back().contains(port.name) &&
          (arguments == nullptr || i >= arguments->size())) {
        Entry& entry = *find(port.name);
        entry.is_replaceable = arguments == nullptr && entry.initializer != nullptr;
        continue;
      }
      if (arguments != nullptr) {
        if (i >= arguments->size())
          fail({"a branch has the input \"", port.name, "\", but must have none."});
        define(port.name, {(*arguments)[i]});
      } else if (port.type) {
        define(port.name, {graph_.input_from(port)});
      } else {
        define(port.name,
               {refuse("Input", port.name, unsupported.empty() ? "no type" : unsupported)});
      }
    }
    add_nodes(message.nodes);
    std::vector<Value> results;
    results.reserve(message.outputs.size());
    for (const ValueInfo& output : message.outputs)
      results.push_back(value_of(output.port.name, "the graph's output"));
    if (arguments != nullptr) frame_.scopes.pop_back();
    return results;
  }

  /// Adds the nodes of a function in place of a call, and returns its results.
  [[gnu::cold]] std::vector<Value> inline_function(const FunctionMessage& function,
                                                   const GraphNode& call,
                                                   std::vector<NamedAttribute> attributes) {
    if (call.inputs.size() > function.inputs.size())
      fail({"the node \"", call.name, "\" has ", call.inputs.size(),
            " inputs, but its function takes ", function.inputs.size(), "."});
    // Calls within calls multiply, so a short file could ask for any amount of time and memory.
    const std::uint64_t nodes = function.nodes.size();
    inlined_bytes_ += 256 + function.bytes + (nodes + 1) * call.name.size();
    for (const NamedAttribute& given : attributes) inlined_bytes_ += given.message.size() * nodes;
    if (inlined_bytes_ > std::uint64_t{16} * file_.size() + (1U << 28U))
      fail(ErrorCode::limit_exceeded,
           {"the inlined functions take more than the limit of 256 MiB and 16 times the file."});
    for (const NamedAttribute& fallback : resolve_attributes(function.default_attributes, {}))
      attributes.push_back(fallback);
    Frame outer = std::exchange(
        frame_, {std::vector<NameIndex>(1), function.opset != 0 ? function.opset : frame_.opset,
                 std::move(attributes), call.name + '/'});
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      define(function.inputs[i], {i < call.inputs.size() ? call.inputs[i] : Value{}});
    add_nodes(function.nodes);
    std::vector<Value> results;
    results.reserve(function.outputs.size());
    for (const std::string_view name : function.outputs)
      results.push_back(value_of(name, call.name));
    frame_ = std::move(outer);
    return results;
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

  /// Returns the float32 parameter that a node's one output is, if it only holds or converts
  /// weights. A trainer can then change those. Otherwise adds nothing, and returns no value.
  [[gnu::cold]] Value add_as_weights(const NodeMessage& message, const GraphNode& node) {
    GraphData& data = data_of(graph_);
    const Value source = node.inputs.size() == 1 ? node.inputs[0] : Value{};
    const auto half = data.widened.find(source.id());
    Entry* entry = source ? find(message.inputs[0]) : nullptr;
    // A copy would not follow a constant that a run replaces.
    const bool may_copy =
        !std::binary_search(replaceable_.begin(), replaceable_.end(), source.id());
    if (auto weights = may_copy ? weights_in(node.op, node.inputs, node.attributes) : nullptr) {
      const Value copy = share_weights(graph_, frame_.prefix + std::string{message.outputs[0]},
                                       std::move(weights));
      if (half != data.widened.end()) data.widened[copy.id()] = half->second;
      return copy;
    }
    if (node.op != "Cast" || entry == nullptr || entry->initializer == nullptr ||
        node.attributes.get<int64_t>("to", 0) != onnx_code(DataType::float32))
      return {};
    // An initializer gets its value when it is first read, so this is then its first reader.
    if (may_copy && half != data.widened.end() &&
        to_size(source.id()) + 1 == data.constants.size()) {
      data.widened.erase(half);
      entry->is_cast_away = true;
    }
    if (entry->is_cast_away) return source;
    const std::shared_ptr<const Tensor> doubles = data.constants[to_size(source.id())];
    if (!may_copy || !doubles || doubles->type() != DataType::float64) return {};
    Value& rounded = rounded_[source.id()];
    if (rounded) return rounded;
    Tensor floats{DataType::float32, doubles->shape()};
    narrow_values(doubles->values<double>().data(), floats.size(), floats.type(),
                  floats.bytes().data(), 0, 1);
    return rounded = add_weights(graph_, std::string{message.inputs[0]}, std::move(floats));
  }

  std::vector<Value> add_loop(const GraphMessage& body, std::size_t outputs,
                              const GraphNode& node) {
    const auto build = [&, this](const std::vector<Value>& arguments) {
      return add_graph(body, &arguments);
    };
    std::vector<Value> results = graph_.add_with_body(
        outputs, node.op, node.inputs, body.inputs.size(), build, node.attributes, node.name);
    for (const ValueInfo& output : body.outputs)
      data_of(graph_).body.nodes.back().branches[0].declared.push_back(output.port);
    return results;
  }

  /// Adds opset 8's `Scan`, all of whose tensors have a batch axis, as a scan of scans.
  [[gnu::cold]] std::vector<Value> add_batched_scan(const GraphMessage& body, std::size_t outputs,
                                                    GraphNode& node) {
    if (node.inputs.empty() || node.inputs[0])
      return std::vector<Value>(outputs, refuse("Scan", node.name, "sequence_lens"));
    if (node.attributes.contains("directions"))
      node.attributes.set({"scan_input_directions", node.attributes.get<Shape>("directions")});
    node.attributes.erase("directions");
    const std::vector<Value> batches(node.inputs.begin() + 1, node.inputs.end());
    const auto build = [&, this](const std::vector<Value>& items) {
      node.inputs = items;
      return add_loop(body, outputs, node);
    };
    return graph_.add_with_body(outputs, "Scan", batches, batches.size(), build,
                                {{"num_scan_inputs", batches.size()}}, node.name);
  }

  /// Adds `node`, which has no outputs yet, and returns those.
  [[gnu::cold]] std::vector<Value> add_operator(const NodeMessage& message, GraphNode& node) {
    const std::size_t count = message.outputs.size();
    if (node.unsupported.empty() && count == 1) {
      if (const Value weights = add_as_weights(message, node)) return {weights};
    }
    if (node.op == "Scan" && frame_.opset == 8)
      return add_batched_scan(message.branches[0], count, node);
    const Value first = node.inputs.empty() ? Value{} : node.inputs[0];
    const auto branch = [&, this](std::size_t index) {
      return [this, &body = message.branches[index]] {
        const std::vector<Value> none;
        return add_graph(body, &none);
      };
    };
    std::vector<Value> outputs =
        message.branches.size() == 2 ? graph_.branch(first, branch(0), branch(1), node.name)
        : message.branches.size() == 1
            ? add_loop(message.branches[0], count, node)
            : graph_.add_many(count, node.op, std::move(node.inputs), {}, node.name);
    GraphNode& added = data_of(graph_).body.nodes.back();
    added.attributes = std::move(node.attributes);
    added.unsupported = std::move(node.unsupported);
    added.needs_opset = node.needs_opset;
    // Before opset 10, a dropout's mask has the input's type.
    if (node.op == "Dropout" && count == 2 && frame_.opset < 10)
      outputs[1] = graph_.add("CastLike", {outputs[1], first}, {}, node.name);
    return outputs;
  }

  [[gnu::cold]] void add_node(const NodeMessage& message) {
    GraphNode node{frame_.prefix + std::string{message.name}, std::string{message.op}, {}, {}, {}};
    node.inputs.reserve(message.inputs.size());
    for (const std::string_view name : message.inputs)
      node.inputs.push_back(value_of(name, node.name, node.op == "Cast" && message.domain.empty()));
    // A function's call may leave out an input that the function passes on.
    while (!node.inputs.empty() && !node.inputs.back()) node.inputs.pop_back();
    std::vector<NamedAttribute> attributes =
        resolve_attributes(message.attributes, frame_.attributes);
    std::vector<Value> outputs;
    const auto function =
        functions_.empty()
            ? function_indices_.end()
            : function_indices_.find(function_key(message.domain, message.op, message.overload));
    if (function != function_indices_.end()) {
      outputs = inline_function(functions_[function->second], node, std::move(attributes));
    } else if (std::optional<TensorHeader> header = narrow_constant(node, attributes);
               header && message.domain.empty() && message.outputs.size() == 1) {
      const std::string name = frame_.prefix + std::string{message.outputs[0]};
      header->name = name;
      outputs = {add_initializer(*header)};
    } else {
      if (!message.domain.empty()) node.op = std::string{message.domain} + '.' + node.op;
      for (const NamedAttribute& attribute : attributes) add_attribute(attribute, node, tensors_);
      require_unreserved(message, node.attributes);
      if (message.domain.empty()) modernise(graph_, node, frame_.opset);
      const int64_t narrow_type = follow_narrow_integers(data_of(graph_), node);
      outputs = add_operator(message, node);
      if (narrow_type != 0 && !outputs.empty())
        data_of(graph_).narrow_integers[outputs[0].id()] = narrow_type;
    }
    if (outputs.size() < message.outputs.size())
      fail({"the node \"", node.name, "\" has ", message.outputs.size(),
            " outputs, but its branches or its function give ", outputs.size(), "."});
    for (std::size_t i = 0; i < message.outputs.size(); ++i) {
      define(message.outputs[i], {outputs[i]});
      if (depth_ == 1 && !message.outputs[i].empty())
        data_of(graph_).value_names.emplace_back(message.outputs[i], outputs[i]);
    }
  }

  Graph& graph_;
  std::string_view file_;
  TensorReader tensors_;
  bool has_weights_ = false;  ///< True if any initializer holds floats.
  std::vector<Entry> entries_;
  Shape replaceable_;  ///< The ids of the constants that a run may replace, in rising order.
  std::map<std::int32_t, Value> rounded_;  ///< The float32 copies of float64 constants.
  std::vector<FunctionMessage> functions_;
  std::unordered_map<std::string, std::size_t> function_indices_;
  Frame frame_;
  int depth_ = 0;
  std::uint64_t inlined_bytes_ = 0;
};

}  // namespace sennit::detail::onnx
