#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/graph/attributes.hpp>

namespace sennit {

/// A tensor in a graph. The default stands for an optional input that is left out.
class Value {
 public:
  Value() = default;

  /// Returns the value's number in the graph, from 0.
  [[nodiscard]] std::int32_t id() const { return id_; }
  explicit operator bool() const { return id_ >= 0; }
  bool operator==(const Value&) const = default;

 private:
  friend class Graph;
  Value(std::int32_t id, std::uint32_t stamp) : id_(id), stamp_(stamp) {}

  std::int32_t id_ = -1;
  /// Marks the value as its graph's. Only that graph and later copies of it know the stamp.
  std::uint32_t stamp_ = 0;
};

/// An input or an output of a model.
struct Port {
  std::string name;
  /// The element type. An input's is always known.
  std::optional<DataType> type{};
  /// The declared shape, with -1 where any extent will do. Without one, any rank will do.
  std::optional<Shape> shape{};
  /// The axes' names, such as "batch": none, or one for each axis of `shape`, with "" for an axis
  /// that has no name.
  std::vector<std::string> axis_names{};
  /// True for a list of any number of tensors, each of which has the type and the shape above.
  bool is_sequence = false;
  bool is_optional = false;  ///< True if the value may be absent.
};

class Graph;

namespace detail {

inline constexpr std::size_t max_nodes = 1'000'000;

struct CellDefinition;
struct GraphNode;

/// The nodes and results of a graph or of a branch or a loop's body in it. Each node comes after
/// those that it reads, and may read the values of the bodies around it.
struct GraphBody {
  std::vector<GraphNode> nodes;
  std::vector<Value> results;
  std::vector<Value> arguments{};  ///< What a loop gives its body on each trip.
  std::vector<Port> declared{};    ///< What a file says of a loop body's results, if anything.
};

struct GraphNode {
  std::string name;
  std::string op;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  Attributes attributes;
  std::vector<GraphBody> branches{};  ///< The two branches of an `If`, or the one body of a loop.
  std::string unsupported{};          ///< What an importer could not express, if anything.
  std::shared_ptr<const CellDefinition> cell{};  ///< A user's own recurrent cell, or null.
  /// The operator's first opset if the file's is older, and otherwise 0.
  int64_t needs_opset = 0;
  bool keeps_float32 = false;  ///< Set by a model's planner; see plan/float32_nodes.hpp.
};

struct GraphInput {
  Port port;
  Value value;
  bool shape_is_a_hint = false;  ///< Other extents are allowed, as in Caffe.
};

/// What training needs to know of a parameter that came from a file which does not tell weights
/// from other constants.
struct ImportedTensor {
  Value original{};            ///< The parameter that this one began as a copy of, if any.
  bool may_be_merged = false;  ///< An exporter may have stored several equal tensors as this one.
  bool was_dropped = false;    ///< The exporter left it out for being all zeros.
};

/// A constant as it lies in a model's file. A model that has packed a constant can let its tensor
/// go, and read it again if a later plan needs it. The file stays open, so renaming or deleting it
/// does no harm. Several threads may call both functions at once.
class StoredTensor {
 public:
  virtual ~StoredTensor() = default;

  /// True if the file's size and time of modification are still those at the import.
  [[nodiscard]] virtual bool is_unchanged() const = 0;

  /// Returns a tensor equal to the imported one. Throws `ErrorCode::io` if the file has changed.
  [[nodiscard]] virtual Tensor read() const = 0;
};

/// Tells where one tensor object was read from, without keeping the tensor alive.
struct TensorOrigin {
  std::weak_ptr<const Tensor> tensor;
  std::shared_ptr<const StoredTensor> stored;
};

struct GraphData {
  std::string name;
  GraphBody body{};
  std::vector<GraphInput> inputs{};
  std::vector<Port> outputs{};
  /// Each value's tensor if it is a constant, or else null.
  std::vector<std::shared_ptr<const Tensor>> constants{};
  std::map<std::string, Value> parameters{};  ///< The constants that have names.
  std::size_t node_count = 0;
  std::map<std::int32_t, ImportedTensor> imported{};  ///< Keyed by the parameter's value id.
  std::vector<TensorOrigin> origins{};  ///< The large constants that came from a file.
  std::map<std::string, std::string> metadata{};
  /// The file's type of each constant that an importer has widened to float32, by value id.
  std::map<std::int32_t, DataType> widened{};
  /// ONNX's number for the type of each value whose integers have fewer bits than their bytes.
  std::map<std::int32_t, int64_t> narrow_integers{};
  /// The constants that a run may replace, by their names. One that no node reads has no value.
  std::vector<GraphInput> defaults{};
  /// A file's names for the outputs of the nodes in `body`.
  std::vector<std::pair<std::string, Value>> value_names{};

  /// Returns where `tensor` can be read again, or null unless that very object came from a file.
  [[nodiscard]] std::shared_ptr<const StoredTensor> stored(
      const std::shared_ptr<const Tensor>& tensor) const {
    // Owners are compared and not addresses, since a new tensor can take a freed one's address.
    for (const TensorOrigin& origin : origins) {
      if (!origin.tensor.owner_before(tensor) && !tensor.owner_before(origin.tensor))
        return origin.stored;
    }
    return nullptr;
  }
};

/// Returns a graph's nodes, ports and constants, which importers, planners and trainers work on.
inline GraphData& data_of(Graph& graph);
inline const GraphData& data_of(const Graph& graph);

/// Adds a constant that shares `tensor` with its other owners.
inline Value share_constant(Graph& graph, std::shared_ptr<const Tensor> tensor);

/// Throws if `value` is another graph's.
inline void require_own(const Graph& graph, Value value);

/// Marks a value as cut away, so that any later use of it is refused.
inline void mark_removed(Graph& graph, Value value);

}  // namespace detail

/// A network of ONNX's operators, as opset 29 defines them (docs/operators.md). A graph knows no
/// shapes but its inputs'. A `Model` checks it, and plans it for each set of input shapes.
class Graph {
 public:
  /// Makes an empty graph. Error messages about it start with `name`.
  explicit Graph(std::string name = "Graph") : data_{std::move(name)} {}

  /// Adds an input. An extent of -1 in `shape` allows any size along that axis. `axis_names` must
  /// be empty, or have a name or "" for each axis.
  Value input(std::string name, DataType type = DataType::float32, std::optional<Shape> shape = {},
              std::vector<std::string> axis_names = {}) {
    return input_from({std::move(name), type, std::move(shape), std::move(axis_names)});
  }

  /// Adds an input as `port` describes it, which may be a sequence or optional.
  Value input_from(Port port) {
    if (port.shape) detail::require_rank_limit(port.shape->size());
    if (!port.type) detail::fail({"Graph: the input \"", port.name, "\" has no type."});
    if (!port.axis_names.empty() && (!port.shape || port.axis_names.size() != port.shape->size())) {
      detail::fail({"Graph: the input \"", port.name, "\" has ", port.axis_names.size(),
                    " axis names, but must have none, or one for each axis of a declared shape."});
    }
    const Value value = fresh();
    data_.inputs.push_back({std::move(port), value});
    return value;
  }

  Value constant(Tensor tensor) { return fresh(std::make_shared<const Tensor>(std::move(tensor))); }

  /// Adds a named float32 constant, which training changes and files of weights hold.
  Value parameter(const std::string& name, Tensor tensor) {
    if (tensor.type() != DataType::float32)
      detail::fail({"Graph: the parameter \"", name, "\" is ", to_string(tensor.type()),
                    ", but must be float32."});
    if (data_.parameters.contains(name))
      detail::fail({"Graph: two parameters are named \"", name, "\"."});
    return data_.parameters[name] = constant(std::move(tensor));
  }

  /// Returns the input or the parameter of this name, or else an empty `Value`.
  [[nodiscard]] Value find(const std::string& name) const {
    for (const detail::GraphInput& input : data_.inputs) {
      if (input.port.name == name) return input.value;
    }
    const auto found = data_.parameters.find(name);
    return found != data_.parameters.end() ? found->second : Value{};
  }

  /// Adds a node with one output, and returns that output.
  Value add(std::string op, std::vector<Value> inputs, Attributes attributes = {},
            std::string name = {}) {
    return add_many(1, std::move(op), std::move(inputs), std::move(attributes), std::move(name))[0];
  }

  /// Adds a node with `outputs` outputs, and returns them.
  std::vector<Value> add_many(std::size_t outputs, std::string op, std::vector<Value> inputs,
                              Attributes attributes = {}, std::string name = {}) {
    if (++data_.node_count > detail::max_nodes)
      detail::fail(ErrorCode::limit_exceeded,
                   {"the graph has more than the limit of ", detail::max_nodes, " nodes."});
    for (const Value input : inputs) require_own(input);
    if (name.empty()) name = op + '_' + std::to_string(data_.node_count - 1);
    std::vector<Value> values(outputs);
    for (Value& value : values) value = fresh();
    data_.body.nodes.push_back(
        {std::move(name), std::move(op), std::move(inputs), values, std::move(attributes)});
    return values;
  }

  /// Adds ONNX's `If`. Each function adds its branch's nodes to this graph, and returns its
  /// results.
  std::vector<Value> branch(Value condition, const std::function<std::vector<Value>()>& if_true,
                            const std::function<std::vector<Value>()>& if_false,
                            std::string name = {}) {
    std::vector<detail::GraphBody> bodies{record(if_true), record(if_false)};
    if (bodies[0].results.size() != bodies[1].results.size()) {
      detail::fail({"the branches of \"", name, "\" have ", bodies[0].results.size(), " and ",
                    bodies[1].results.size(), " results."});
    }
    std::vector<Value> results =
        add_many(bodies[0].results.size(), "If", {condition}, {}, std::move(name));
    data_.body.nodes.back().branches = std::move(bodies);
    return results;
  }

  /// Adds a node that has a body, as `Loop`, `Scan` and `SequenceMap` do, and returns its `outputs`
  /// outputs. `body` is called once, with `arguments` new values for the body's inputs. It adds the
  /// body's nodes to this graph, and returns its results.
  std::vector<Value> add_with_body(
      std::size_t outputs, std::string op, std::vector<Value> inputs, std::size_t arguments,
      const std::function<std::vector<Value>(const std::vector<Value>&)>& body,
      Attributes attributes = {}, std::string name = {}) {
    std::vector<Value> given(arguments);
    for (Value& value : given) value = fresh();
    detail::GraphBody recorded = record([&] { return body(given); });
    recorded.arguments = given;
    std::vector<Value> results =
        add_many(outputs, std::move(op), std::move(inputs), std::move(attributes), std::move(name));
    data_.body.nodes.back().branches.push_back(std::move(recorded));
    return results;
  }

  void output(Value value, std::string name = {}) {
    require_own(value);
    if (name.empty()) name = "output_" + std::to_string(data_.outputs.size());
    if (!value) detail::fail({"the output \"", name, "\" has no value."});
    data_.body.results.push_back(value);
    data_.outputs.push_back({std::move(name)});
  }

  /// Returns free text about the network, by key. ONNX files hold it, and it changes no result.
  [[nodiscard]] std::map<std::string, std::string>& metadata() { return data_.metadata; }
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const {
    return data_.metadata;
  }

 private:
  friend detail::GraphData& detail::data_of(Graph& graph);
  friend const detail::GraphData& detail::data_of(const Graph& graph);
  friend Value detail::share_constant(Graph& graph, std::shared_ptr<const Tensor> tensor);
  friend void detail::mark_removed(Graph& graph, Value value);
  friend void detail::require_own(const Graph& graph, Value value);

  Value fresh(std::shared_ptr<const Tensor> constant = nullptr) {
    if (data_.constants.size() >= 16 * detail::max_nodes)
      detail::fail(ErrorCode::limit_exceeded,
                   {"the graph has more than the limit of ", 16 * detail::max_nodes, " values."});
    static std::atomic<std::uint32_t> count{0};
    data_.constants.push_back(std::move(constant));
    return {static_cast<std::int32_t>(data_.constants.size() - 1), stamps_.emplace_back(++count)};
  }

  void require_own(Value value) const {
    if (value && value.id() < std::ssize(stamps_) &&
        value.stamp_ == ~stamps_[detail::to_size(value.id())])
      detail::fail({data_.name, ": value ", value.id(),
                    " was removed by cut_at or drop_output. To keep it, name it among the values "
                    "to cut at."});
    if (value &&
        (value.id() >= std::ssize(stamps_) || value.stamp_ != stamps_[detail::to_size(value.id())]))
      detail::fail({"Graph: value ", value.id(), " belongs to another graph."});
  }

  detail::GraphBody record(const std::function<std::vector<Value>()>& build) {
    detail::GraphBody outer = std::exchange(data_.body, {});
    try {
      std::vector<Value> results = build();
      for (const Value result : results) require_own(result);
      data_.body.results = std::move(results);
    } catch (...) {
      data_.body = std::move(outer);
      throw;
    }
    return std::exchange(data_.body, std::move(outer));
  }

  detail::GraphData data_;
  /// The stamp of each value, by which another graph's values are refused. That of a removed value
  /// is inverted.
  std::vector<std::uint32_t> stamps_;
};

namespace detail {

inline GraphData& data_of(Graph& graph) { return graph.data_; }

inline const GraphData& data_of(const Graph& graph) { return graph.data_; }

inline Value share_constant(Graph& graph, std::shared_ptr<const Tensor> tensor) {
  return graph.fresh(std::move(tensor));
}

inline void require_own(const Graph& graph, Value value) { graph.require_own(value); }

inline void mark_removed(Graph& graph, Value value) {
  std::uint32_t& stamp = graph.stamps_[to_size(value.id())];
  stamp = ~stamp;
}

inline bool are_weights(const Tensor& tensor) {
  return tensor.type() == DataType::float32 && !tensor.shape().empty() && tensor.size() > 0;
}

/// Adds a parameter that shares the float32 `tensor`. If `name` is taken, "#" and a number are
/// appended to it.
inline Value share_weights(Graph& graph, std::string name, std::shared_ptr<const Tensor> tensor) {
  GraphData& data = data_of(graph);
  while (data.parameters.contains(name)) name += '#' + std::to_string(data.parameters.size());
  const Value value = share_constant(graph, std::move(tensor));
  data.parameters[name] = value;
  return value;
}

/// Marks all of the graph's parameters as imported from a file.
inline void mark_imported(Graph& graph, bool may_be_merged) {
  GraphData& data = data_of(graph);
  for (const auto& [name, value] : data.parameters)
    data.imported[value.id()].may_be_merged = may_be_merged;
}

/// Adds a tensor from a file: as a parameter if it has an axis and holds floats, or else as a
/// constant.
inline Value add_weights(Graph& graph, std::string name, Tensor tensor) {
  if (!are_weights(tensor)) return graph.constant(std::move(tensor));
  return share_weights(graph, std::move(name), std::make_shared<const Tensor>(std::move(tensor)));
}

}  // namespace detail

}  // namespace sennit
