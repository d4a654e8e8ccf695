#pragma once

// A mask gate for LSTM layers that were trained without one.

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/rnn/cells.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/train/optimisers.hpp>
#include <sennit/train/recurrent_inputs.hpp>

namespace sennit {
namespace detail {

/// Turns LSTM nodes into D-LSTM nodes that repeat a segment's first update with its gates held.
class GateInserter {
 public:
  GateInserter(Graph& graph, const MaskGate& gate, const std::vector<std::string>& names)
      : graph_(graph), gate_(gate), names_(names) {}

  void run() {
    rewrite(data_of(graph_).body);
    for (const std::string& name : names_) {
      if (std::ranges::count(gated_, name) == 0) fail({"no LSTM is named \"", name, "\"."});
    }
    if (gated_.empty()) fail({"it has no LSTM."});
  }

 private:
  void rewrite(GraphBody& body) {  // NOLINT(misc-no-recursion): as deep as bodies are nested
    std::vector<GraphNode> nodes;
    for (GraphNode& node : std::exchange(body.nodes, {})) {
      for (GraphBody& branch : node.branches) rewrite(branch);
      const bool is_own = node.op == "sennit.Recurrent" && !node.cell &&
                          node.attributes.get<std::string>("cell", "lstm") == "lstm";
      if ((is_own || node.op == "LSTM") &&
          (names_.empty() || std::ranges::count(names_, node.name) > 0)) {
        gated_.push_back(node.name);
        // New nodes go to the main body, whose nodes are all elsewhere by now.
        is_own ? add_own(node) : add_onnx(node);
        for (GraphNode& added : std::exchange(data_of(graph_).body.nodes, {}))
          nodes.push_back(std::move(added));
      } else {
        nodes.push_back(std::move(node));
      }
    }
    body.nodes = std::move(nodes);
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), gated_.back());
  }
  Value list(const Shape& values) { return graph_.constant({values, {std::ssize(values)}}); }

  /// Lets the last node that was added give `old` as its output `index`.
  void give_as(Value old, std::size_t index = 0) {
    data_of(graph_).body.nodes.back().outputs[index] = old;
  }

  static int64_t passes_of(const GraphNode& node) {
    return node.attributes.get<std::string>("direction", "forward") == "bidirectional" ? 2 : 1;
  }

  /// Adds the D-LSTM for the `inputs` of a `sennit.Recurrent`. It ignores the last duration, and
  /// its time runs at the full rate, since sigmoid(20) is 1 in float32.
  std::vector<Value> add_d_lstm(const GraphNode& node, std::vector<Value> inputs, int64_t hidden) {
    require_in_range({node.name, "hidden_size"}, hidden, 1);
    constexpr int64_t rows = DLstmCell::unit_weights;
    constexpr int64_t rate_row = rows - 1;
    Tensor unit_weights{DataType::float32, Shape{passes_of(node) * rows, hidden}};
    for (int64_t i = 0; i < unit_weights.size(); ++i)
      unit_weights.values()[to_size(i)] = i / hidden % rows == rate_row ? 20 : 0;
    inputs.resize(std::max(inputs.size(), recurrent_input::unit_weights + 1));
    inputs[recurrent_input::unit_weights] = graph_.constant(std::move(unit_weights));
    return graph_.add_many(3, "sennit.Recurrent", std::move(inputs),
                           {{"cell", std::string{"d_lstm"}},
                            {"hidden_size", hidden},
                            {"direction", node.attributes.get<std::string>("direction", "forward")},
                            {"threshold", gate_.threshold},
                            {"max_duration", gate_.max_duration}},
                           node.name);
  }

  void add_own(const GraphNode& node) {
    add_d_lstm(node, node.inputs, node.attributes.get<int64_t>("hidden_size"));
    for (std::size_t i = 0; i < std::min<std::size_t>(node.outputs.size(), 3); ++i)
      give_as(node.outputs[i], i);
  }

  static void require_plain(const GraphNode& node) {
    const std::vector<std::string> usual{"Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Tanh"};
    const auto activations = node.attributes.get("activations", usual);
    const bool has_peepholes = node.inputs.size() > onnx_recurrent_input::peepholes &&
                               node.inputs[onnx_recurrent_input::peepholes];
    const bool is_plain = node.unsupported.empty() && activations.size() <= usual.size() &&
                          std::equal(activations.begin(), activations.end(), usual.begin()) &&
                          !node.attributes.contains("clip") &&
                          node.attributes.get<int64_t>("input_forget", 0) == 0 && !has_peepholes;
    if (!is_plain || !node.attributes.contains("hidden_size"))
      fail(ErrorCode::unsupported, {"the LSTM \"", node.name,
                                    "\" can take a gate only with a hidden_size, the usual "
                                    "activations, and no peepholes, clip or coupled gates."});
  }

  void add_onnx(GraphNode& node) {
    require_plain(node);
    namespace input = onnx_recurrent_input;
    node.inputs.resize(input::first_c + 1);
    const auto hidden = node.attributes.get<int64_t>("hidden_size");
    const int64_t passes = passes_of(node);
    const bool batch_first = node.attributes.get<int64_t>("layout", 0) != 0;
    const auto swapped = [&, this](Value x) {
      return batch_first && x ? add("Transpose", {x}, {{"perm", {1, 0, 2}}}) : x;
    };
    // ONNX's gates are i, o, f, g, and its second bias follows the first.
    const auto reordered = [&, this](Value x, const Shape& gates, int64_t count,
                                     const Shape& shape) {
      const Value apart = add("Reshape", {x, list({passes, count, -1})});
      return add("Reshape", {add("Gather", {apart, list(gates)}, {{"axis", 1}}), list(shape)});
    };
    const Shape matrix{passes * 4 * hidden, -1};
    const Value biases = node.inputs[input::biases]
                             ? node.inputs[input::biases]
                             : add("ConstantOfShape", {list({passes, 8 * hidden})});
    const std::vector<Value> results = add_d_lstm(
        node,
        {swapped(node.inputs[input::frames]),
         reordered(node.inputs[input::input_weights], {0, 2, 3, 1}, 4, matrix),
         reordered(node.inputs[input::recurrent_weights], {0, 2, 3, 1}, 4, matrix),
         reordered(biases, {0, 2, 3, 1}, 8, {-1}), reordered(biases, {4, 6, 7, 5}, 8, {-1}),
         /*unit_weights=*/{}, node.inputs[input::lengths], swapped(node.inputs[input::first_h]),
         swapped(node.inputs[input::first_c])},
        hidden);
    for (std::size_t i = 0; i < std::min<std::size_t>(node.outputs.size(), 3); ++i) {
      const Shape of_frames = batch_first ? Shape{1, 0, 2, 3} : Shape{0, 2, 1, 3};
      const Shape of_states = batch_first ? Shape{1, 0, 2} : Shape{0, 1, 2};
      const Value result =
          i == 0 ? add("Reshape", {results[0], list({0, 0, passes, hidden})}) : results[i];
      add("Transpose", {result}, {{"perm", i == 0 ? of_frames : of_states}});
      give_as(node.outputs[i]);
    }
  }

  Graph& graph_;
  MaskGate gate_;
  const std::vector<std::string>& names_;
  std::vector<std::string> gated_;
};

}  // namespace detail

/// Returns the graph with `gate` before each LSTM layer, built or imported, or only before those of
/// these names. Within a segment a layer repeats its first frame's update with the gates held.
[[nodiscard]] inline Graph with_mask_gate(Graph graph, const MaskGate& gate,
                                          const std::vector<std::string>& layers = {}) {
  detail::require_valid("with_mask_gate", gate);
  detail::naming(detail::data_of(graph).name, [&] {
    detail::GateInserter{graph, gate, layers}.run();
  });
  return graph;
}

struct GateGoal {
  double max_loss = 0.01;  ///< By how much the score may fall.
  std::int64_t max_duration = MaskGate{}.max_duration;
  std::vector<std::string> layers{};  ///< As for `with_mask_gate`.
};

struct FoundGate {
  MaskGate gate;
  double score;               ///< The score with that gate.
  double score_without_gate;  ///< The score of the graph as it was given.
};

/// Finds a large threshold at which `score(with_mask_gate(graph, gate))`, such as the accuracy on
/// validation data, falls by at most the goal's `max_loss`. It raises the threshold eightfold from
/// 1e-6 until that fails, and then bisects. If no threshold will do, the gate keeps every frame.
[[nodiscard]] inline FoundGate find_mask_gate(const Graph& graph,
                                              const std::function<double(const Graph&)>& score,
                                              const GateGoal& goal = {}) {
  detail::require_positive("find_mask_gate", "max_loss", static_cast<float>(goal.max_loss), true);
  const double without = score(graph);
  if (!detail::is_finite(static_cast<float>(without)))
    detail::fail({"find_mask_gate: the score without a gate is ", std::to_string(without),
                  ", but must be finite."});
  FoundGate best{{0, 1}, without, without};
  const auto passes = [&](float threshold) {
    const MaskGate gate{threshold, goal.max_duration};
    const double found = score(with_mask_gate(graph, gate, goal.layers));
    if (detail::is_nan(static_cast<float>(found)) || found < without - goal.max_loss) return false;
    best = {gate, found, without};
    return true;
  };
  constexpr float least = 1e-6F;
  float high = least;
  while (passes(high)) {
    if (high > 1e9F) return best;
    high *= 8;
  }
  if (high == least) {
    passes(0);
    return best;
  }
  for (int i = 0; i < 4; ++i) {
    const float middle = std::sqrt(best.gate.threshold * high);
    if (!passes(middle)) high = middle;
  }
  return best;
}

}  // namespace sennit
