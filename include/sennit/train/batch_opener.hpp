#pragma once

// Rewrites the nodes that have a batch's size written in, for `open_batch`.
//
// A shape such as [7, 2, 4] does not say which extent holds the batch. So the graph is analysed up
// to each such node with twice the batch, which shows where the node's input has it. If several
// axes of the output could take it, the likeliest is tried first, and the next if that one fails.

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/run/model.hpp>
#include <sennit/train/recurrent_inputs.hpp>
#include <sennit/train/training_mode.hpp>

namespace sennit::detail {

/// The size that trials give to an open axis other than the batch's.
inline constexpr int64_t trial_extent = 32;

/// True if an input whose batch is open has another open axis.
inline bool has_other_open_axes(const GraphData& graph) {
  return std::ranges::any_of(graph.inputs, [](const GraphInput& input) {
    return std::ranges::count(input.port.shape.value(), -1) > 1;
  });
}

/// How a value depends on the graph's inputs.
enum class Dependence { none, on_shapes, on_data };

/// Returns the dependence of each value of the graph's main body, by its id.
inline std::vector<Dependence> dependences_of(const GraphData& graph) {
  std::vector<Dependence> all(graph.constants.size(), Dependence::none);
  for (const GraphInput& input : graph.inputs) all[to_size(input.value.id())] = Dependence::on_data;
  for (const GraphNode& node : graph.body.nodes) {
    const auto reads = [&](Dependence kind) {
      // `CastLike` takes only a type from its second input.
      const auto end = node.op == "CastLike" && node.inputs.size() == 2 ? node.inputs.end() - 1
                                                                        : node.inputs.end();
      return std::any_of(node.inputs.begin(), end,
                         [&](Value input) { return input && all[to_size(input.id())] == kind; });
    };
    Dependence own = reads(Dependence::on_shapes) ? Dependence::on_shapes : Dependence::none;
    if (reads(Dependence::on_data) || !node.branches.empty())
      own = node.op == "Shape" || node.op == "Size" ? Dependence::on_shapes : Dependence::on_data;
    for (const Value output : node.outputs) {
      if (output) all[to_size(output.id())] = own;
    }
  }
  return all;
}

/// Returns the axes of a reshape's output that could hold the batch, the likeliest first. The input
/// has the batch within its extent `axis`.
///
/// An axis qualifies if its place in the row-major order can overlap that of the input's axis. An
/// extent that equals the batch is likeliest. After those come the later axes, since a batch that
/// is merged with something else usually leads, as in [steps, batch * heads, size].
inline std::vector<std::size_t> axes_for_batch(const Shape& input, std::size_t axis,
                                               const Shape& output, int64_t batch) {
  int64_t before_input = 1;
  for (std::size_t i = 0; i < axis; ++i) before_input *= input[i];
  std::vector<std::size_t> exact;
  std::vector<std::size_t> merged;
  int64_t before_output = 1;
  for (std::size_t i = 0; i < output.size(); before_output *= output[i++]) {
    const bool overlaps = before_output * batch <= before_input * input[axis] &&
                          before_input * batch <= before_output * output[i];
    if (overlaps && output[i] % batch == 0) (output[i] == batch ? exact : merged).push_back(i);
  }
  exact.insert(exact.end(), merged.rbegin(), merged.rend());
  return exact;
}

class BatchOpener {
 public:
  /// Throws unless the graph that it is given computes the right results.
  using Check = std::function<void(const Graph&)>;

  /// The inputs of `graph` are open already, and had `batch` as their first extent.
  BatchOpener(Graph graph, int64_t batch, const ModelOptions& options)
      : graph_(std::move(graph)),
        batch_(batch),
        options_(options),
        dependences_(dependences_of(data_of(graph_))),
        originals_(std::exchange(data_of(graph_).body.nodes, {})) {
    for (const GraphNode& node : originals_) rewritten_.push_back({node});
  }

  /// Returns the first rewriting that passes `check`. If none does, it throws the error of the one
  /// that came furthest.
  Graph run(const Check& check) {
    for (std::size_t i = 0; i < originals_.size(); ++i) {
      if (needs_shapes(originals_[i])) sites_.push_back(i);
    }
    note_fixed_shapes();
    for (std::size_t i = 0; i < originals_.size(); ++i) open_first_states(i);
    // Each site has a stack of the rewritings that are still to try, with the next on top.
    std::vector<std::vector<Nodes>> untried;
    std::optional<Error> fault;
    std::size_t furthest = 0;
    const std::size_t most_trials = 20 + 8 * sites_.size();
    for (std::size_t trial = 0; trial < most_trials; ++trial) {
      try {
        if (untried.size() == sites_.size()) {
          Graph whole = up_to(originals_.size());
          check(whole);
          return whole;
        }
        untried.push_back(rewritings_of(sites_[untried.size()]));
        std::ranges::reverse(untried.back());
      } catch (const Error& error) {
        if (!fault || untried.size() > furthest) fault = error;
        furthest = std::max(furthest, untried.size());
      }
      while (!untried.empty() && untried.back().empty()) untried.pop_back();
      if (untried.empty()) break;
      rewritten_[sites_[untried.size() - 1]] = std::move(untried.back().back());
      untried.back().pop_back();
    }
    fail(fault.value().code(), {fault->what()});
  }

 private:
  using Nodes = std::vector<GraphNode>;
  using Shapes = std::map<std::int32_t, Shape>;  ///< By value id.

  [[nodiscard]] bool is(Value value, Dependence kind) const {
    return value && dependences_[to_size(value.id())] == kind;
  }

  [[nodiscard]] Value data_input(const GraphNode& node) const {
    const auto found = std::ranges::find_if(
        node.inputs, [&, this](Value input) { return is(input, Dependence::on_data); });
    return found != node.inputs.end() ? *found : Value{};
  }

  /// True for a reshape of data, and for a constant that is joined to data, as a class token is.
  [[nodiscard]] bool needs_shapes(const GraphNode& node) const {
    if (node.outputs.size() != 1 || !node.outputs[0] || !data_input(node)) return false;
    if (node.op == "Reshape") return node.inputs.size() == 2 && data_input(node) == node.inputs[0];
    return node.op == "Concat" && std::ranges::any_of(node.inputs, [&, this](Value input) {
             return is(input, Dependence::none);
           });
  }

  /// Returns the graph with the rewritings of its first `end` nodes.
  [[nodiscard]] Graph up_to(std::size_t end) const {
    Graph graph = graph_;
    Nodes& nodes = data_of(graph).body.nodes;
    for (std::size_t i = 0; i < end; ++i)
      nodes.insert(nodes.end(), rewritten_[i].begin(), rewritten_[i].end());
    return graph;
  }

  /// Returns the shapes of `wanted` at this batch. Throws if any of the first `end` nodes fails.
  [[nodiscard]] Shapes shapes_at(std::size_t end, int64_t batch, std::vector<Value> wanted) const {
    Graph probe = without_training_mode(up_to(end));
    GraphData& data = data_of(probe);
    // What later nodes read is an output too, so that a wrong choice fails as early as it can.
    std::set<std::int32_t> read_later;
    for (std::size_t i = end; i < originals_.size(); ++i) {
      for (const Value input : originals_[i].inputs) read_later.insert(input.id());
    }
    for (std::size_t i = 0; i < end; ++i) {
      if (originals_[i].op.find("Sequence") != std::string::npos) continue;
      for (const Value output : originals_[i].outputs) {
        if (is(output, Dependence::on_data) && read_later.contains(output.id()))
          wanted.push_back(output);
      }
    }
    data.outputs.clear();
    data.body.results.clear();
    for (const Value value : wanted) probe.output(value);
    std::vector<Shape> inputs;
    for (const GraphInput& input : data.inputs) {
      inputs.push_back(input.port.shape.value());
      inputs.back()[0] = batch;
      std::ranges::replace(inputs.back(), -1, trial_extent);
    }
    // Large weights become inputs, so that no trial spends time on transposing them.
    data.defaults.clear();
    for (const auto& [name, value] : std::map{data.parameters}) {
      std::shared_ptr<const Tensor>& tensor = data.constants[to_size(value.id())];
      if (!tensor || tensor->size() < 1024) continue;
      data.inputs.push_back({{name, tensor->type(), tensor->shape()}, value});
      inputs.push_back(tensor->shape());
      data.parameters.erase(name);
      tensor = nullptr;
    }
    const Analysis analysis = Model{std::move(probe), options_}.analyse(inputs);
    Shapes shapes;
    for (std::size_t i = 0; i < wanted.size(); ++i)
      shapes[wanted[i].id()] = analysis.outputs.at(i).shape;
    return shapes;
  }

  /// A graph whose shapes depend on its data cannot be analysed, and keeps its reshapes.
  void note_fixed_shapes() {
    if (sites_.empty()) return;
    std::vector<Value> wanted;
    for (const std::size_t site : sites_)
      wanted.insert(wanted.end(), {data_input(originals_[site]), originals_[site].outputs[0]});
    try {
      fixed_shapes_ = shapes_at(sites_.back() + 1, batch_, wanted);
    } catch (const Error&) {
      sites_.clear();
    }
  }

  /// Returns the rewritings of a node that could work, the likeliest first. There is at least one.
  std::vector<Nodes> rewritings_of(std::size_t site) {
    const GraphNode& node = originals_[site];
    const Value data = data_input(node);
    const Shape& fixed = fixed_shapes_.at(data.id());
    const Shape doubled = shapes_at(site, 2 * batch_, {data}).at(data.id());
    const auto axis = to_size(std::ranges::mismatch(fixed, doubled).in1 - fixed.begin());
    if (axis == fixed.size() || doubled.size() != fixed.size()) return {{node}};
    if (node.op == "Concat") return {open_concat(node, data, std::ssize(fixed), axis)};

    const Shape& output = fixed_shapes_.at(node.outputs[0].id());
    const std::vector<std::size_t> axes = axes_for_batch(fixed, axis, output, batch_);
    std::vector<Nodes> all;
    all.reserve(axes.size() + 1);
    for (const std::size_t one : axes) all.push_back(open_reshape(node, output, one));
    // A merged extent may hold another open axis, which only the file's own shape can follow.
    if (all.empty() || has_other_open_axes(data_of(graph_))) {
      const auto exact =
          std::ranges::count_if(axes, [&](std::size_t one) { return output[one] == batch_; });
      all.insert(all.begin() + exact, Nodes{node});
    }
    return all;
  }

  Value list(const Shape& values) { return graph_.constant({values, {std::ssize(values)}}); }

  /// Returns the extent of `x` along `axis`, as a list of one.
  Value extent(Value x, int64_t axis) {
    return graph_.add("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  }

  /// Returns the nodes that were added since the last call, and then `node`.
  Nodes with_added(GraphNode node) {
    Nodes nodes = std::exchange(data_of(graph_).body.nodes, {});
    nodes.push_back(std::move(node));
    return nodes;
  }

  /// Returns a shape with the one value of `size` at `axis`, and elsewhere the extents of `shape`.
  Value with_extent(Value shape, int64_t rank, int64_t axis, Value size) {
    const Value before = graph_.add("Slice", {shape, list({0}), list({axis})});
    const Value after = graph_.add("Slice", {shape, list({axis + 1}), list({rank})});
    return graph_.add("Concat", {before, size, after}, {{"axis", 0}});
  }

  /// Lets the extent `axis` of a reshape follow the batch. `output` is its shape at the fixed one.
  Nodes open_reshape(GraphNode node, Shape output, std::size_t axis) {
    if (has_other_open_axes(data_of(graph_))) {
      const Value batch = extent(data_of(graph_).inputs[0].value, 0);
      const Value size = graph_.add("Mul", {batch, list({output[axis] / batch_})});
      node.inputs[1] =
          with_extent(node.inputs[1], std::ssize(output), static_cast<int64_t>(axis), size);
    } else {
      constexpr int64_t inferred = -1;  // ONNX computes such an extent from the input's size
      output[axis] = inferred;
      node.inputs[1] = list(output);
    }
    return with_added(std::move(node));
  }

  /// Returns a constant's first item along `axis`. The check fails if its other items differ.
  Value first_item(Value constant, int64_t axis) {
    if (batch_ == 1) return constant;
    return graph_.add("Slice", {constant, list({0}), list({1}), list({axis})});
  }

  /// Returns a constant's first item, repeated `count` times along `axis`.
  Value repeated(Value constant, int64_t rank, int64_t axis, Value count) {
    const Value shape = with_extent(list(Shape(to_size(rank), 1)), rank, axis, count);
    return graph_.add("Expand", {first_item(constant, axis), shape});
  }

  Nodes open_concat(GraphNode node, Value data, int64_t rank, std::size_t batch_axis) {
    const auto axis = static_cast<int64_t>(batch_axis);
    const bool joins_items = (node.attributes.get<int64_t>("axis", 0) + rank) % rank == axis;
    for (Value& input : node.inputs) {
      if (!joins_items && is(input, Dependence::none))
        input = repeated(input, rank, axis, extent(data, axis));
    }
    return with_added(std::move(node));
  }

  /// Repeats a recurrent layer's constant first states for each item.
  void open_first_states(std::size_t index) {
    GraphNode node = originals_[index];
    const bool is_onnx = node.op == "LSTM" || node.op == "GRU" || node.op == "RNN";
    if ((!is_onnx && node.op != "sennit.Recurrent") || node.inputs.empty()) return;
    if (!is(node.inputs[0], Dependence::on_data)) return;
    // Frames and states have three axes, and the batch on the same one.
    constexpr int64_t rank = 3;
    const int64_t axis = node.attributes.get<int64_t>("layout", 0) == 0 ? 1 : 0;
    const std::size_t first = is_onnx ? onnx_recurrent_input::first_h : recurrent_input::states;
    const std::size_t end = is_onnx ? onnx_recurrent_input::peepholes : node.inputs.size();
    for (std::size_t i = first; i < std::min(end, node.inputs.size()); ++i) {
      Value& state = node.inputs[i];
      if (is(state, Dependence::none)) {
        state = repeated(state, rank, axis, extent(node.inputs[0], axis));
      } else if (is(state, Dependence::on_shapes) && batch_ > 1) {
        open_expansion(state, rank, axis);
      }
    }
    rewritten_[index] = with_added(std::move(node));
  }

  /// PyTorch may expand a state that has the fixed batch already, so only its first item is kept.
  void open_expansion(Value state, int64_t rank, int64_t axis) {
    for (std::size_t i = 0; i < originals_.size(); ++i) {
      GraphNode node = originals_[i];
      if (node.op != "Expand" || node.outputs != std::vector{state} || node.inputs.empty() ||
          !is(node.inputs[0], Dependence::none))
        continue;
      const Nodes for_layer = std::exchange(data_of(graph_).body.nodes, {});
      const Value full = graph_.add("Expand", {node.inputs[0], list(Shape(to_size(rank), 1))});
      node.inputs[0] = first_item(full, axis);
      rewritten_[i] = with_added(std::move(node));
      data_of(graph_).body.nodes = for_layer;
    }
  }

  Graph graph_;  ///< It has the ports and the values, and only the nodes that were just added.
  int64_t batch_;
  const ModelOptions& options_;
  std::vector<Dependence> dependences_;
  Nodes originals_;
  std::vector<Nodes> rewritten_;    ///< What now stands for each original node.
  std::vector<std::size_t> sites_;  ///< The original nodes for which `needs_shapes` holds.
  Shapes fixed_shapes_;             ///< The sites' data and outputs, at the file's batch.
};

}  // namespace sennit::detail
