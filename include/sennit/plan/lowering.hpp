#pragma once

// From a graph and its inputs' shapes to a program.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <sennit/graph/trace.hpp>
#include <sennit/plan/operator_table.hpp>
#include <sennit/plan/plan.hpp>
#include <sennit/plan/site.hpp>
#include <sennit/plan/value_slots.hpp>

namespace sennit::detail {

struct LoweringTask {
  const GraphData& graph;
  const OperatorTable& operators;
  CastRule cast;
  WeightStore& store;
  std::optional<std::uint64_t> weights_seed;
  const PlanRequest& request;
  Trace* trace = nullptr;  ///< Filled unless it is null.
  std::uint64_t random_seed = 0;
};

struct Lowered {
  Program program;
  PlanKey key{};
  bool lacks_weights = false;
};

class Lowering final : LoweringServices {
 public:
  explicit Lowering(const LoweringTask& task)
      : task_(task),
        result_{{&task.store}},
        values_(result_.program, task.cast, task.graph.constants.size()) {}

  Lowered run() {
    if (task_.trace != nullptr) {
      tracer_.emplace(*task_.trace, task_.graph, [this](Value value) {
        const Slot& slot = program().slots[id_of(value, nullptr, true)];
        return ValueFacts{slot.current(), slot.constant != nullptr};
      });
    }
    add_inputs();
    add_body(task_.graph.body);
    for (std::size_t i = 0; i < task_.graph.outputs.size(); ++i) {
      program().outputs.push_back(id_of(task_.graph.body.results[i], nullptr,
                                        task_.graph.outputs[i].type != DataType::float32));
    }
    program().growing.assign(task_.request.growing.begin(), task_.request.growing.end());
    for (std::size_t i = 0; i < program().outputs.size(); ++i) {
      const Port& port = task_.graph.outputs[i];
      const DataType type = program().slots[program().outputs[i]].type;
      if (type != port.type.value_or(type))
        fail({"the output \"", port.name, "\" is ", to_string(type), ", but is declared as ",
              to_string(port.type.value_or(type)), "."});
      if (tracer_) tracer_->note_output(task_.graph.body.results[i]);
    }
    if (tracer_ && !depends_on_values_) note_integers();
    return std::move(result_);
  }

 private:
  Program& program() { return result_.program; }

  void add_inputs() {
    PlanKey& key = result_.key;
    const std::vector<bool>& varying = task_.request.varying;
    for (const InputView& input : task_.request.inputs) {
      SlotType type{input.type};
      for (const int64_t extent : input.shape) {
        const std::size_t position = key.extents.size();
        const bool varies = !varying.empty() && varying[position] && extent > 1;
        type.shape.push_back(varies ? Extent::input(*key.formulas, position, extent) : extent);
        key.extents.push_back(varies ? PlanKey::any : extent);
      }
      key.ranks.push_back(input.shape.size());
      key.values.emplace_back();
      const GraphInput& port = task_.graph.inputs[program().inputs.size()];
      program().inputs.push_back(program().add(Slot{checked_type(type)}));
      values_.set(port.value, program().inputs.back());
      if (tracer_) tracer_->note_input(port);
    }
  }

  Id id_of(Value value, const GraphNode* reader = nullptr, bool exact = false) {
    if (!value) return no_id;
    if (!values_.has(value)) {
      Constant* constant = task_.store.of_graph(value);
      if (constant == nullptr) fail({"a value is read outside the branch that makes it."});
      const auto half = task_.graph.widened.find(value.id());
      values_.set(value, program().add(constant),
                  half != task_.graph.widened.end() ? std::optional{half->second} : std::nullopt);
    }
    return exact ? values_.exact(value, reader) : values_.wide(value, reader);
  }

  void add_body(const GraphBody& body) {
    for (const GraphNode& node : body.nodes) blaming(&node, [&] { add_node(node); });
    for (const Value result : body.results) {
      if (!result) fail({"a result has no value."});
    }
  }

  void add_node(const GraphNode& node) {
    const Definition& definition = task_.operators.find(node.op)->second;
    const bool exact = definition.schema != nullptr && definition.schema->takes_halves;
    std::vector<Id> inputs;
    for (const Value input : node.inputs) inputs.push_back(id_of(input, &node, exact));
    Site site{program(), *this, node, inputs};
    const GraphBody* taken = nullptr;
    if (!node.branches.empty()) {
      taken = &node.branches[site.known_scalar<int64_t>(0) != 0 ? 0 : 1];
      add_body(*taken);
      for (const Value result : taken->results) site.give(id_of(result, &node, true));
    }
    const std::size_t first_step = program().steps.size();
    if (taken == nullptr) definition.rule(site);
    if (site.outputs().size() < node.outputs.size())
      fail({"it has ", node.outputs.size(), " outputs, but gives ", site.outputs().size(), "."});
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      values_.set(node.outputs[i], site.outputs()[i],
                  exact ? std::nullopt : values_.leading_half(node.inputs));
    if (!tracer_) return;
    double flops = 0;
    for (std::size_t i = first_step; i < program().steps.size(); ++i)
      flops += program().steps[i].flops.current();
    tracer_->note(node, flops, taken != nullptr ? taken->results : std::vector<Value>{});
  }

  void note_integers() {
    for (const GraphNode& node : task_.trace->nodes) {
      for (const Value value : node.outputs) {
        const Slot& slot = program().slots[id_of(value)];
        if (slot.constant == nullptr || !slot.constant->kept || is_float(slot.type) ||
            slot.size() > max_known_values)
          continue;
        Tensor shaped{slot.type, slot.shape.current()};
        copy_bytes(slot.constant->kept->bytes(), shaped.bytes().data());
        task_.trace->integers[to_size(value.id())] =
            std::make_shared<const Tensor>(std::move(shaped));
      }
    }
  }

  /// Makes the slot a constant, and with it all that it is computed from.
  const Tensor& known(Id id) override {
    for (std::vector<Id> open{id}; !open.empty();) {
      const Id next = open.back();
      const Step* step = program().producer(next);
      if (program().slots[next].constant != nullptr) {
        open.pop_back();
      } else if (step == nullptr) {
        pin_values(next);
      } else {
        const std::size_t waiting = open.size();
        for (const Id input : step->inputs) {
          if (input != no_id && program().slots[input].constant == nullptr) open.push_back(input);
        }
        if (open.size() == waiting) make_constant(program(), *step);
      }
    }
    return *task_.store.values(*program().slots[id].constant);
  }

  /// Makes an input's values a constant, and a part of the plan's key.
  void pin_values(Id input) {
    Slot& slot = program().slots[input];
    const std::string& name = task_.graph.inputs[input].port.name;
    if (slot.size() > max_known_values) {
      fail(ErrorCode::unsupported,
           {"a shape or a branch depends on the values of the input \"", name,
            "\", which is not supported for more than ", max_known_values, " values."});
    }
    slot.shape = slot.shape.pinned();
    Tensor values{slot.type, slot.shape.current()};
    const std::byte* given = task_.request.inputs[input].values;
    if (given == nullptr && values.size() > 0)
      fail({"a shape or a branch depends on the values of the input \"", name,
            "\", so they must be given."});
    for (const GrowingState& state : task_.request.growing) {
      if (state.input == input)
        fail(ErrorCode::unsupported, {"a shape or a branch depends on the values of the input \"",
                                      name, "\", so it cannot have a growing axis."});
    }
    copy_bytes({given, values.bytes().size()}, values.bytes().data());
    slot.constant = task_.store.literal(std::move(values));
    result_.key.values[input] = slot.constant->kept;
    depends_on_values_ = true;
  }

  std::optional<std::uint64_t> seed_for_missing_weights() override {
    result_.lacks_weights = !task_.weights_seed;
    return task_.weights_seed;
  }

  [[nodiscard]] std::uint64_t random_seed() const override { return task_.random_seed; }

  const LoweringTask& task_;
  Lowered result_;
  ValueSlots values_;
  std::optional<Tracer> tracer_;
  bool depends_on_values_ = false;
};

/// Calls each node's rule in turn. A node with branches gives way to the branch that it takes.
inline Lowered lower(const LoweringTask& task) { return Lowering{task}.run(); }

}  // namespace sennit::detail
