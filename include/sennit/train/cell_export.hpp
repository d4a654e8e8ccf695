#pragma once

// Exports any recurrent cell to ONNX, as a `Scan` whose body spells out the cell's formula. A mask
// gate is a `Scan` before that one. The file gives the same results, but takes every frame's
// products.

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/rnn/cell_definition.hpp>
#include <sennit/rnn/cells.hpp>
#include <sennit/train/recurrent_inputs.hpp>

namespace sennit::detail::onnx {

/// Adds nodes under one name. Its constants are float32 or int64.
class NodeWriter {
 public:
  using Values = std::vector<Value>;

  NodeWriter(Graph& graph, const GraphNode& node) : graph_(graph), node_(node) {}

  Value operator()(const char* op, Values inputs, Attributes attributes = {}) const {
    return graph_.add(op, std::move(inputs), std::move(attributes), node_.name);
  }
  [[nodiscard]] Value in(std::size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : Value{};
  }
  /// Returns the node's frames, [steps, batch, inputs].
  [[nodiscard]] Value frames() const { return in(recurrent_input::frames); }
  template <class T>
  [[nodiscard]] Value scalar(T value) const {
    return graph_.constant(Tensor::scalar(value));
  }
  [[nodiscard]] Value list(const Shape& values) const {
    return graph_.constant({values, {std::ssize(values)}});
  }
  [[nodiscard]] Value slice(Value x, int64_t axis, int64_t first, int64_t end) const {
    return (*this)("Slice", {x, list({first}), list({end}), list({axis})});
  }
  [[nodiscard]] Value extent(Value x, int64_t axis) const {
    return (*this)("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  }

  /// Returns zeros of shape [batch, `width`].
  [[nodiscard]] Value zeros(Value width) const {
    return (*this)("ConstantOfShape",
                   {(*this)("Concat", {extent(frames(), 1), width}, {{"axis", 0}})});
  }

  /// Returns bools [steps, batch, 1], which are true within each sequence's length. `lengths` may
  /// be empty.
  [[nodiscard]] Value live_frames(Value lengths) const {
    const NodeWriter& add = *this;
    const Value steps = extent(frames(), 0);
    const Value ends = lengths ? add("Cast", {lengths}, {{"to", onnx_code(DataType::int64)}})
                               : add("Expand", {steps, extent(frames(), 1)});
    const Value times =
        add("Range", {scalar(int64_t{0}), add("Squeeze", {steps}), scalar(int64_t{1})});
    return add("Less", {add("Reshape", {times, list({-1, 1, 1})}),
                        add("Reshape", {ends, list({1, -1, 1})})});
  }

  /// Adds a `Scan` over the first axis of `sequences`. `body` takes the states and a frame of each
  /// sequence, and returns the new states and then `outputs` results to collect.
  [[nodiscard]] Values scan(Values states, const Values& sequences, std::size_t outputs,
                            bool reverse, const std::function<Values(const Values&)>& body) const {
    const std::size_t count = states.size() + outputs;
    states.insert(states.end(), sequences.begin(), sequences.end());
    const int64_t direction = reverse ? 1 : 0;
    return graph_.add_with_body(count, "Scan", states, states.size(), body,
                                {{"num_scan_inputs", sequences.size()},
                                 {"scan_input_directions", Shape(sequences.size(), direction)},
                                 {"scan_output_directions", Shape(outputs, direction)}},
                                node_.name);
  }

 private:
  Graph& graph_;
  const GraphNode& node_;
};

/// A mask gate's segments.
struct ExportedSegments {
  Value anchors;  ///< [steps, batch, inputs]: the first frame of each frame's segment.
  Value starts;   ///< Bools [steps, batch, 1], which are true at the anchors.
};

inline ExportedSegments add_segments(const NodeWriter& add, Value frames, const MaskGate& gate) {
  const auto step = [&](const NodeWriter::Values& given) {
    const Value anchor = given[0];
    const Value elapsed = given[1];
    const Value frame = given[2];
    const Value change = add("Sub", {frame, anchor});
    const Value distance = add("ReduceMean", {add("Mul", {change, change}), add.list({1})});
    const Value has_room =
        add("And", {add("Greater", {elapsed, add.scalar(0.0F)}),
                    add("Less", {elapsed, add.scalar(static_cast<float>(gate.max_duration))})});
    const Value goes_on =
        add("And", {has_room, add("LessOrEqual", {distance, add.scalar(gate.threshold)})});
    const Value next = add("Where", {goes_on, anchor, frame});
    const Value one = add.scalar(1.0F);
    return NodeWriter::Values{next, add("Where", {goes_on, add("Add", {elapsed, one}), one}), next,
                              add("Not", {goes_on})};
  };
  const NodeWriter::Values results = add.scan(
      {add.zeros(add.extent(frames, 2)), add.zeros(add.list({1}))}, {frames}, 2, false, step);
  // The scan gives its two last states first.
  return {.anchors = results[2], .starts = results[3]};
}

/// Adds one function of a formula. Like the kernels, it takes an exponent to lie within +-88.
inline Value add_call(const NodeWriter& add, Function function, Value a, Value b) {
  const auto exponential = [&] {
    return add("Exp", {add("Clip", {a, add.scalar(-88.0F), add.scalar(88.0F)})});
  };
  if (function == Function::exp) return exponential();
  // tanh(x / 2) (exp x + 1) does not cancel near 0, as exp x - 1 would.
  if (function == Function::expm1)
    return add("Mul", {add("Tanh", {add("Mul", {a, add.scalar(0.5F)})}),
                       add("Add", {exponential(), add.scalar(1.0F)})});
  constexpr std::pair<Function, const char*> operators[]{
      {Function::add, "Add"},      {Function::subtract, "Sub"},
      {Function::multiply, "Mul"}, {Function::divide, "Div"},
      {Function::minimum, "Min"},  {Function::maximum, "Max"},
      {Function::negate, "Neg"},   {Function::abs, "Abs"},
      {Function::log, "Log"},      {Function::sigmoid, "Sigmoid"},
      {Function::tanh, "Tanh"},    {Function::softplus, "Softplus"}};
  for (const auto& [known, op] : operators) {
    if (known == function) return row_of(function).operands == 2 ? add(op, {a, b}) : add(op, {a});
  }
  fail(ErrorCode::unsupported, {"a function of the cell"});
}

/// Exports one direction of a `sennit.Recurrent` node.
class PassExporter {
 public:
  using Values = NodeWriter::Values;

  PassExporter(const NodeWriter& writer, const CellDefinition& cell, int64_t hidden, int64_t pass)
      : add_(writer), cell_(cell), hidden_(hidden), pass_(pass) {}

  /// Returns the last states, each [batch, hidden], and then the output frames. `starts` is empty
  /// unless the cell has a mask gate, and `frames` are then the anchors.
  Values run(Value frames, Value live, Value starts, bool reverse) {
    const NodeWriter& add = add_;
    const auto rows = [&](std::size_t input, int64_t count) {
      return add.slice(add.in(input), 0, pass_ * count, (pass_ + 1) * count);
    };
    const int64_t sums = cell_.traits.gates * hidden_;
    const Value products = add(
        "Add",
        {add("MatMul", {frames, add("Transpose", {rows(recurrent_input::input_weights, sums)})}),
         rows(recurrent_input::input_bias, sums)});
    recurrent_weights_ = add("Transpose", {rows(recurrent_input::recurrent_weights, sums)});
    recurrent_bias_ = rows(recurrent_input::recurrent_bias, sums);
    if (cell_.traits.unit_weights > 0)
      unit_weights_ = rows(recurrent_input::unit_weights, cell_.traits.unit_weights);

    Values states;
    for (std::size_t i = 0; i < to_size(cell_.traits.states); ++i) {
      const Value given = add.in(recurrent_input::states + i);
      states.push_back(given ? add("Gather", {given, add.scalar(pass_)})
                             : add.zeros(add.list({hidden_})));
    }
    Values sequences{products, live};
    if (starts) {
      // The states at the segment's start, its frames so far, and those of the segment before.
      states.insert(states.end(), states.size(), states[0]);
      states.insert(states.end(), 2, add.zeros(add.list({1})));
      sequences.push_back(starts);
    }
    const Values results = add.scan(states, sequences, 1, reverse, [&, this](const Values& given) {
      return step(given, states.size());
    });
    Values wanted(results.begin(), results.begin() + cell_.traits.states);
    wanted.push_back(results.back());
    return wanted;
  }

 private:
  /// What a formula's leaves read.
  struct Leaves {
    Value input;      ///< [batch, gates * hidden]
    Value recurrent;  ///< The same, or only the early gates.
    Values states;
    Value elapsed{};
    Value previous_duration{};
  };

  /// The body of the scan. The first `carried` of `given` are its states: the cell's, and with a
  /// gate also those at the segment's start and two counts of frames. Then come one frame's
  /// products, whether it is live, and with a gate whether it starts a segment.
  [[nodiscard]] Values step(const Values& given, std::size_t carried) const {
    const NodeWriter& add = add_;
    const auto count = to_size(cell_.traits.states);
    const Value products = given[carried];
    const Value live = given[carried + 1];
    Leaves leaves{products, {}, {given.begin(), given.begin() + cell_.traits.states}};
    Values segment;
    if (carried > count) {
      const Value one = add.scalar(1.0F);
      const Value elapsed = given[2 * count];
      const Value previous_duration = given[2 * count + 1];
      const Value is_anchor = given[carried + 2];
      const Value starts = add("Or", {is_anchor, add("Less", {elapsed, one})});
      for (std::size_t i = 0; i < count; ++i)
        leaves.states[i] = add("Where", {starts, given[i], given[count + i]});
      leaves.elapsed = add("Where", {starts, one, add("Add", {elapsed, one})});
      leaves.previous_duration =
          add("Where", {starts, add("Max", {elapsed, one}), previous_duration});
      segment = leaves.states;
      segment.insert(segment.end(), {leaves.elapsed, leaves.previous_duration});
    }
    const int64_t early = cell_.traits.gates - cell_.traits.late_gates;
    leaves.recurrent = recurrent_sums(leaves.states[0], {0, early});
    if (cell_.traits.late_gates > 0) {
      const Value late =
          recurrent_sums(evaluate(*cell_.relay, leaves)[0], {early, cell_.traits.gates});
      leaves.recurrent = add("Concat", {leaves.recurrent, late}, {{"axis", 1}});
    }
    Values results = evaluate(*cell_.step, leaves);
    const Value output = add("Where", {live, results[0], add.scalar(0.0F)});
    results.insert(results.end(), segment.begin(), segment.end());
    for (std::size_t i = 0; i < carried; ++i)
      results[i] = add("Where", {live, results[i], given[i]});
    results.push_back(output);
    return results;
  }

  [[nodiscard]] Value recurrent_sums(Value h, Range gates) const {
    const auto part = [&](Value x) {
      return gates.size() == cell_.traits.gates
                 ? x
                 : add_.slice(x, -1, gates.begin * hidden_, gates.end * hidden_);
    };
    return add_("Add", {add_("MatMul", {h, part(recurrent_weights_)}), part(recurrent_bias_)});
  }

  [[nodiscard]] Value leaf(const Node& node, const Leaves& leaves) const {
    const auto gate = [&](Value sums) {
      return add_.slice(sums, 1, node.a * hidden_, (node.a + 1) * hidden_);
    };
    switch (node.op) {
      case Op::literal: return add_.scalar(node.value);
      case Op::input: return gate(leaves.input);
      case Op::recurrent: return gate(leaves.recurrent);
      case Op::sum: return add_("Add", {gate(leaves.input), gate(leaves.recurrent)});
      case Op::state: return leaves.states[to_size(node.a)];
      case Op::weight: return add_.slice(unit_weights_, 0, node.a, node.a + 1);
      case Op::constant: return add_.scalar(cell_.constants[to_size(node.a)]);
      case Op::elapsed: return leaves.elapsed ? leaves.elapsed : add_.scalar(1.0F);
      case Op::previous_duration:
        return leaves.elapsed ? leaves.previous_duration : add_.scalar(1.0F);
      default: fail(ErrorCode::unsupported, {"a cell with adjustable activations"});
    }
  }

  /// Returns a formula's results, each [batch, hidden].
  [[nodiscard]] Values evaluate(const Formula& formula, const Leaves& leaves) const {
    Values values;
    for (const Node& node : std::span{formula.nodes}.first(to_size(formula.size))) {
      values.push_back(node.op == Op::call ? add_call(add_, node.function, values[to_size(node.a)],
                                                      values[to_size(node.b)])
                                           : leaf(node, leaves));
    }
    Values results;
    const Value shape = add_("Shape", {leaves.states[0]});
    for (const int result : std::span{formula.results}.first(to_size(formula.result_count)))
      results.push_back(add_("Expand", {values[to_size(result)], shape}));
    return results;
  }

  const NodeWriter& add_;
  const CellDefinition& cell_;
  int64_t hidden_;
  int64_t pass_;
  Value recurrent_weights_;
  Value recurrent_bias_;
  Value unit_weights_;
};

inline std::vector<Value> add_cell(const NodeWriter& add, const Attributes& attributes,
                                   const CellDefinition& cell) {
  const auto direction = attributes.get<std::string>("direction", "forward");
  const Value live = add.live_frames(add.in(recurrent_input::lengths));
  const ExportedSegments segments = cell.traits.segmented
                                        ? add_segments(add, add.frames(), cell.gate)
                                        : ExportedSegments{add.frames(), {}};
  std::vector<std::vector<Value>> parts(to_size(cell.traits.states) + 1);
  for (int64_t pass = 0; pass < (direction == "bidirectional" ? 2 : 1); ++pass) {
    const bool reverse = pass == 1 || direction == "reverse";
    Value starts = segments.starts;
    // In reverse a segment starts at the frame before the next anchor. The last frame starts one
    // anyway.
    if (starts && reverse)
      starts = add("Concat", {add.slice(starts, 0, 1, INT32_MAX), add.slice(starts, 0, 0, 1)},
                   {{"axis", 0}});
    const std::vector<Value> results =
        PassExporter{add, cell, attributes.get<int64_t>("hidden_size"), pass}.run(
            segments.anchors, live, starts, reverse);
    parts[0].push_back(results.back());
    for (std::size_t i = 1; i < parts.size(); ++i)
      parts[i].push_back(add("Unsqueeze", {results[i - 1], add.list({0})}));
  }
  std::vector<Value> outputs;
  outputs.reserve(parts.size());
  for (const std::vector<Value>& passes : parts)
    outputs.push_back(add("Concat", passes, {{"axis", outputs.empty() ? 2 : 0}}));
  return outputs;
}

/// Exports `sennit.LearnedGate`: the scaled frames, and the share of them that is kept.
inline std::vector<Value> add_learned_gate(const NodeWriter& add, const MaskGate& gate) {
  const Value frames = add("Mul", {add.in(learned_gate_input::frames),
                                   add("Exp", {add.in(learned_gate_input::log_scales)})});
  const auto count = [&](Value flags) {
    return add("ReduceSum", {add("Cast", {flags}, {{"to", onnx_code(DataType::float32)}})},
               {{"keepdims", 0}});
  };
  const Value live = add.live_frames(add.in(learned_gate_input::lengths));
  const Value kept = count(add("And", {add_segments(add, frames, gate).starts, live}));
  return {frames, add("Div", {kept, add("Max", {count(live), add.scalar(1.0F)})})};
}

/// The `FormulaExporter` of `write_onnx`.
inline std::vector<Value> add_by_formulas(Graph& graph, const GraphNode& node) {
  const NodeWriter add{graph, node};
  const MaskGate gate{node.attributes.get("threshold", 0.0F),
                      node.attributes.get("max_duration", MaskGate{}.max_duration)};
  if (node.op == "sennit.LearnedGate") return add_learned_gate(add, gate);
  if (node.cell) return add_cell(add, node.attributes, *node.cell);
  return add_cell(add, node.attributes,
                  {traits_of<DLstmCell>,
                   {},
                   gate,
                   &step_formula<DLstmCell>,
                   &relay_formula<DLstmCell>,
                   nullptr,
                   nullptr});
}

}  // namespace sennit::detail::onnx
