#pragma once

// From nodes to a program's steps. plan/graph_lowering.hpp applies this to a whole graph, and
// plan/segment_lowering.hpp to one segment.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <sennit/plan/operator_table.hpp>
#include <sennit/plan/plan.hpp>
#include <sennit/plan/site.hpp>
#include <sennit/plan/step_order.hpp>
#include <sennit/plan/value_slots.hpp>

namespace sennit::detail {

/// What all lowerings of one graph share.
struct LoweringContext {
  const GraphData& graph;
  const Liveness& liveness;
  const OperatorTable& operators;
  CastRule cast;
  WeightStore& store;
  std::vector<ValueSlots::Entry>& entries;
  std::optional<std::uint64_t> weights_seed;
  std::uint64_t random_seed;
};

struct Lowered {
  Program program;
  PlanKey key{};
  SegmentEdges edges{};
  bool lacks_weights = false;
};

class Lowering : LoweringServices {
 protected:
  /// What a slot's values are computed from.
  struct Sources {
    std::vector<std::size_t> inputs{};  ///< Indices among the program's inputs.
    bool has_large_tensor = false;
    bool has_impure_step = false;
    bool has_formula = false;  ///< True if a step takes an integer that varies from run to run.

    /// Returns whether planning would repeat a run's work, or freeze a random result.
    [[nodiscard]] bool belong_in_a_run() const {
      return has_impure_step || (has_large_tensor && !inputs.empty());
    }
  };

  explicit Lowering(const LoweringContext& context)
      : context_(context),
        result_{{&context.store}},
        values_(result_.program, context.cast, context.entries) {}
  ~Lowering() = default;

  /// Gives a slot to a value that has none yet.
  virtual void fetch(Value value) = 0;
  /// Adds the nodes of the branch that an `If` takes.
  virtual void add_branch(const GraphBody& body) = 0;
  /// Throws unless the values of a slot, which is no constant, may be computed while planning.
  virtual void allow_computing(Id id) = 0;
  /// Throws, for a node that only the host can run.
  virtual void leave_to_host() = 0;
  /// Is told that an input's values have become a constant, and a part of the plan's key.
  virtual void note_pinned(std::size_t input) = 0;

  Program& program() { return result_.program; }

  /// Adds an input. `varies(axis)` tells whether the plan should serve other extents too.
  template <class Varies>
  Id add_input(const InputView& input, const Varies& varies) {
    PlanKey& key = result_.key;
    SlotType type{input.type};
    for (const int64_t extent : input.shape) {
      const std::size_t position = key.extents.size();
      const bool is_open = extent > 1 && varies(type.shape.size());
      type.shape.push_back(is_open ? Extent::input(*key.formulas, position, extent) : extent);
      key.extents.push_back(is_open ? PlanKey::any : extent);
    }
    key.types.push_back(input.type);
    key.ranks.push_back(input.shape.size());
    key.open_values.push_back(0);
    key.values.emplace_back();
    given_.push_back(input.values);
    return program().inputs.emplace_back(program().add(Slot{checked_type(type)}));
  }

  /// Gives a slot to one of the graph's constants.
  void add_constant(Value value) {
    Constant* constant = context_.store.of_graph(value);
    if (constant == nullptr) fail({"a value is read outside the branch that makes it."});
    const auto half = context_.graph.widened.find(value.id());
    values_.set(value, program().add(constant),
                half != context_.graph.widened.end() ? std::optional{half->second} : std::nullopt);
  }

  /// Returns a value's slot. A 16-bit float comes as float32, unless `exact` is set.
  Id id_of(Value value, const GraphNode* reader, bool exact) {
    if (!value) return no_id;
    if (!values_.has(value)) fetch(value);
    return exact ? values_.exact(value, reader) : values_.wide(value, reader);
  }

  Id result_of(Value value, const GraphNode* reader) {
    if (!value) fail({"a result has no value."});
    return id_of(value, reader, true);
  }

  /// Calls a node's rule. A node with two branches gives way to the one that it takes, which is
  /// then returned.
  const GraphBody* add_node(const GraphNode& node) {
    const Definition& definition = context_.operators.find(node.op)->second;
    const bool branches = node.branches.size() == 2;
    if (!branches && !definition.rule) leave_to_host();
    const bool exact =
        branches || (definition.schema != nullptr && definition.schema->takes_halves);
    std::vector<Id> inputs(node.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = id_of(node.inputs[i], &node, exact);
    Site site{program(), *this, node, std::move(inputs)};
    const GraphBody* taken = nullptr;
    if (branches) {
      taken = &node.branches[site.known_scalar<int64_t>(0) != 0 ? 0 : 1];
      add_branch(*taken);
      for (const Value result : taken->results) site.give(result_of(result, &node));
    } else {
      definition.rule(site);
    }
    if (site.outputs().size() < node.outputs.size())
      fail({"it has ", node.outputs.size(), " outputs, but gives ", site.outputs().size(), "."});
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      values_.set(node.outputs[i], site.outputs()[i],
                  exact ? std::nullopt : values_.leading_half(site.type_sources(i)));
    return taken;
  }

  /// Follows a slot back to constants and inputs.
  Sources sources_of(Id id) {
    Sources sources;
    visits_.resize(program().slots.size());
    ++searches_;
    for (std::vector<Id> open{id}; !open.empty();) {
      const Id next = open.back();
      open.pop_back();
      if (next == no_id || program().slots[next].constant != nullptr ||
          std::exchange(visits_[next], searches_) == searches_)
        continue;
      if (program().slots[next].size().current() > max_known_values)
        sources.has_large_tensor = true;
      if (const Step* step = program().producer(next)) {
        if (!step->primitive->is_pure()) sources.has_impure_step = true;
        if (step->arguments.vary()) sources.has_formula = true;
        append(open, step->inputs);
      } else {
        sources.inputs.push_back(index_of_input(next));
      }
    }
    return sources;
  }

  /// Returns the values of an input, or null if the plan is made for its shape alone.
  [[nodiscard]] const std::byte* given(std::size_t input) const { return given_[input]; }

  const LoweringContext& context_;
  Lowered result_;
  ValueSlots values_;

 private:
  std::size_t index_of_input(Id id) {
    const std::vector<Id>& inputs = program().inputs;
    return to_size(std::lower_bound(inputs.begin(), inputs.end(), id) - inputs.begin());
  }

  /// Makes the slot a constant, and with it all that it is computed from.
  const Tensor& known(Id id) final {
    if (program().slots[id].constant == nullptr) allow_computing(id);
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
    return *context_.store.values(*program().slots[id].constant);
  }

  void pin_values(Id id) {
    const std::size_t input = index_of_input(id);
    Slot& slot = program().slots[id];
    slot.shape = slot.shape.pinned();
    Tensor values{slot.type, slot.shape.current()};
    copy_bytes({given_[input], values.bytes().size()}, values.bytes().data());
    slot.constant = context_.store.literal(std::move(values));
    result_.key.values[input] = slot.constant->kept;
    note_pinned(input);
  }

  std::optional<std::uint64_t> seed_for_missing_weights() final {
    result_.lacks_weights = !context_.weights_seed;
    return context_.weights_seed;
  }

  [[nodiscard]] std::uint64_t random_seed() const final { return context_.random_seed; }

  std::vector<const std::byte*> given_;
  std::vector<std::size_t> visits_;  ///< For each slot, the last search that has met it.
  std::size_t searches_ = 0;
};

}  // namespace sennit::detail
