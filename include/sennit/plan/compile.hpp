#pragma once

// From a program to a plan: the layout, the memory, and a kernel for each step.

#include <algorithm>
#include <utility>
#include <vector>

#include <sennit/plan/backend.hpp>
#include <sennit/plan/memory_plan.hpp>
#include <sennit/plan/options.hpp>
#include <sennit/plan/placement.hpp>
#include <sennit/plan/plan.hpp>

namespace sennit::detail {

/// Estimates a step's time on one core, at Ice Lake's rates. Only scheduling depends on it.
inline double estimated_seconds(const Program& program, const Step& step) {
  double bytes = 0;
  for (const auto* ids : {&step.inputs, &step.outputs}) {
    for (const Id id : *ids)
      bytes += id != no_id ? static_cast<double>(program.slots[id].bytes().current()) : 0;
  }
  // A user's kernel has an unknown cost. Too low a guess would keep it from ever being handed to
  // another worker.
  return (step.primitive->is_opaque() ? 20e-6 : 50e-9) + step.flops.current() / 200e9 +
         bytes / 15e9;
}

/// Returns whether enough work lies off the critical path to be worth another core.
inline bool has_branches(const Program& program, const Lists& waits) {
  std::vector<double> ends;
  double total = 0;
  double longest = 0;
  for (const Step& step : program.steps) {
    double start = 0;
    for (const std::size_t earlier : waits[ends.size()]) start = std::max(start, ends[earlier]);
    const double cost = step.is_view() ? 0 : estimated_seconds(program, step);
    total += cost;
    longest = std::max(longest, ends.emplace_back(start + cost));
  }
  return total - longest > least_branch_seconds;
}

struct CompileSettings {
  const CpuSettings& cpu;
  Passes passes{};
  Target target{};
  StageRule stage_rule{};
  bool serves_other_shapes = false;
  /// False while constants are computed for a rule or a kernel, which may be reading the same
  /// weights.
  bool frees_weights = true;
};

class Compilation {
 public:
  Compilation(Program program, const CompileSettings& settings)
      : program_(std::move(program)),
        settings_(settings),
        backend_(settings.target.backend.get()) {}

  Plan run() {
    layout_ = lay_out(program_, settings_.passes.views);
    if (settings_.stage_rule) sort_by_stage(program_, settings_.stage_rule);
    Lists waits = producers_of_inputs(program_);
    readers_ = program_.count_readers();
    bases_.resize(program_.slots.size());
    for (std::size_t i = 0; i < program_.inputs.size(); ++i)
      bases_[program_.inputs[i]] = {Home::input, i};
    for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
      bases_[layout_.owners[program_.outputs[i]]] = {Home::output, i};
      plan_.outputs.push_back(program_.slots[program_.outputs[i]]);
    }
    for (const GrowingState& state : program_.growing) plan_.appends.push_back(appends(state));
    plan_.arena = plan_arena(false, waits);
    if (backend_ != nullptr) plan_.device_arena = plan_arena(true, waits);
    keep_near_these_sizes();
    add_calls(waits);
    return std::move(plan_);
  }

 private:
  using Home = Plan::Operand::Home;

  /// Where the memory of a slot that owns some starts.
  struct Base {
    Home home = Home::none;
    std::size_t index = 0;
  };

  ArenaOrder plan_arena(bool on_device, Lists& waits) {
    const bool side_by_side = !settings_.target.is_serial &&
                              (backend_ != nullptr ? on_device : has_branches(program_, waits));
    MemoryPlan memory = plan_memory(
        program_, layout_, {on_device, settings_.passes.reuse_memory, side_by_side}, waits);
    for (Id id = 0; id < bases_.size(); ++id) {
      if (memory.starts[id] != no_id)
        bases_[id] = {on_device ? Home::device_arena : Home::arena, memory.starts[id]};
    }
    return std::move(memory.arena);
  }

  /// The schedule's estimates and the arena's order suit only sizes like the present ones.
  void keep_near_these_sizes() const {
    Extent largest = 0;
    for (const ArenaOrder::Block& block : plan_.arena.blocks) {
      if (block.bytes.varies() && block.bytes.current() > largest.current()) largest = block.bytes;
    }
    largest.keep_near(32);
  }

  /// Returns whether a state's next value is a concatenation that starts with the state itself.
  [[nodiscard]] bool appends(const GrowingState& state) const {
    const Step* step = program_.producer(program_.outputs[state.output]);
    return step != nullptr && step->is<Concat>() && step->as<Concat>()->axis == state.axis &&
           step->inputs[0] == program_.inputs[state.input];
  }

  void add_calls(const Lists& waits) {
    // For each step, the index of its call. A step with no call lists the calls that it waits for.
    Lists calls(waits.size());
    std::vector<StepDag::Node> nodes;
    for (std::size_t index = 0; index < waits.size(); ++index) {
      Step& step = program_.steps[index];
      std::vector<std::size_t>& mine = calls[index];
      for (const std::size_t earlier : waits[index]) append(mine, calls[earlier]);
      sort_indices(mine, [](std::size_t call) { return call; });
      mine.erase(std::unique(mine.begin(), mine.end()), mine.end());
      bool has_values = false;
      for (const Id id : step.outputs) has_values = has_values || program_.slots[id].size() > 0;
      if (has_values && !step.is_view()) blaming(step.origin, [&, this] { add(step); });
      // A long list of dependencies would be copied to each later step, so an empty call stands for
      // it.
      if (plan_.calls.size() == nodes.size() && mine.size() > 64) add_empty_call(step);
      if (plan_.calls.size() == nodes.size()) continue;
      // A user's kernel may have no tiles to share, so it is always worth handing over.
      const int64_t moved =
          step.primitive->is_opaque() ? 0 : program_.slots[step.outputs[0]].bytes().current();
      nodes.push_back({std::exchange(mine, {nodes.size()}), estimated_seconds(program_, step),
                       static_cast<double>(moved) / 6e9});
    }
    plan_.dag = make_dag(std::move(nodes));
  }

  void add(Step& step) {
    std::vector<KernelSite::Part> parts;
    if (step.is<Concat>() || step.is<Relayout>()) {
      parts = find_parts_to_copy(step);
      if (parts.empty()) return;
    }
    std::vector<Id> ids = step.inputs;
    append(ids, step.outputs);
    std::vector<Strided> tensors(ids.size());
    Extents extents;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == no_id) continue;
      const Slot& slot = program_.slots[ids[i]];
      const Extents& strides = layout_.places[ids[i]].strides;
      tensors[i] = {slot.type, Dims{slot.shape.current()}, Dims{strides.current()}};
      extents = joined(joined(std::move(extents), slot.shape), strides);
    }
    extents = joined(std::move(extents), step.arguments);

    const std::size_t inputs = step.inputs.size();
    const bool on_device = step.is<Transfer>() || program_.slots[step.outputs[0]].on_device;
    std::unique_ptr<StepKernel> kernel = make_kernel(step, tensors, std::move(parts), on_device);
    if (!kernel->rebinds()) extents = extents.pinned();
    const int64_t first_operand = std::ssize(plan_.operands);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const bool is_packed = i < inputs && !kernel->reads(i);
      plan_.operands.push_back({tensors[i].type, tensors[i].shape.size()});
      if (ids[i] == no_id) continue;
      if (is_packed) {
        release(ids[i], on_device);
      } else {
        locate(ids[i], plan_.operands.back());
      }
    }
    const int64_t first_extent = std::ssize(plan_.extents);
    plan_.extents = joined(std::move(plan_.extents), extents);
    plan_.calls.push_back({std::move(kernel),
                           {first_operand, std::ssize(plan_.operands)},
                           inputs,
                           {first_extent, std::ssize(plan_.extents)},
                           extents.vary(),
                           step.origin,
                           step.primitive->name(),
                           step.flops,
                           step.stage,
                           on_device});
  }

  std::unique_ptr<StepKernel> make_kernel(const Step& step, std::span<const Strided> tensors,
                                          std::vector<KernelSite::Part> parts, bool on_device) {
    const Shape arguments = step.arguments.current();
    KernelSite site{
        {tensors.first(step.inputs.size()), tensors.subspan(step.inputs.size()), arguments},
        step,
        *program_.store,
        settings_.cpu,
        settings_.serves_other_shapes,
        {},
        std::move(parts)};
    for (const Id id : step.inputs) {
      const bool is_stored = id != no_id && program_.slots[id].is_stored();
      site.constants.push_back(is_stored ? program_.slots[id].constant : nullptr);
    }
    if (on_device) return backend_->make(site);
    if (Rewriter* rewriter = settings_.target.rewriter.get()) {
      if (std::unique_ptr<Operation> kernel = rewriter->make(site)) return kernel;
    }
    return step.primitive->make_kernel(site);
  }

  void add_empty_call(const Step& step) {
    struct Nothing final : Operation {
      void run(Context& /*context*/, const Operands& /*operands*/) const override {}
    };
    plan_.calls.push_back({make_operation<Nothing>(),
                           {},
                           0,
                           {},
                           false,
                           step.origin,
                           step.primitive->name(),
                           {},
                           step.stage,
                           false});
  }

  /// Frees weights once their last reader has packed them. A device packs anew for each plan, so it
  /// leaves the graph's own weights in memory.
  void release(Id weights, bool on_device) {
    if (--readers_[weights] > 0 || !settings_.frees_weights) return;
    Constant& constant = *program_.slots[weights].constant;
    on_device ? WeightStore::forget_computed(constant) : program_.store->release(constant);
  }

  void locate(Id id, Plan::Operand& operand) {
    const Id owner = layout_.owners[id];
    Base& base = bases_[owner];
    if (base.home == Home::none) {
      const Slot& slot = program_.slots[owner];
      const std::shared_ptr<const Tensor>& tensor = program_.store->values(*slot.constant);
      base = {Home::constant, plan_.constants.size()};
      plan_.constants.push_back(
          slot.on_device ? backend_->upload(tensor->bytes())
                         : std::shared_ptr<const std::byte>{tensor, tensor->bytes().data()});
    }
    operand.home = base.home;
    operand.index = base.index;
    operand.offset = layout_.places[id].offset * value_bytes(operand.type);
  }

  /// Returns the inputs of a copy that are not in place, and makes their offsets its arguments.
  std::vector<KernelSite::Part> find_parts_to_copy(Step& step) const {
    const auto* concat = step.as<Concat>();
    const Id whole = step.outputs[0];
    const Placement& place = layout_.places[whole];
    bool starts_in_place = false;
    for (std::size_t i = 0; i < program_.growing.size(); ++i) {
      if (plan_.appends[i] && program_.outputs[program_.growing[i].output] == whole)
        starts_in_place = true;
    }
    std::vector<KernelSite::Part> parts;
    Extent offset = 0;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const Id part = step.inputs[i];
      const Extents& shape = program_.slots[part].shape;
      const bool is_nested = concat != nullptr && layout_.owners[part] == layout_.owners[whole] &&
                             may_assume_equal(layout_.places[part].offset, place.offset + offset) &&
                             same_strides(shape, layout_.places[part].strides, place.strides);
      if (!is_nested && (i > 0 || !starts_in_place)) {
        parts.push_back({i, offset.current()});
        step.arguments.push_back(offset);
      }
      if (concat != nullptr) offset += shape[concat->axis] * place.strides[concat->axis];
    }
    return parts;
  }

  Program program_;
  const CompileSettings& settings_;
  Backend* backend_;
  Layout layout_;
  std::vector<Base> bases_;
  std::vector<std::size_t> readers_;
  Plan plan_;
};

/// Lays a program out, plans its memory and makes its kernels. The result has no key yet.
inline Plan compile(Program program, const CompileSettings& settings) {
  return Compilation{std::move(program), settings}.run();
}

}  // namespace sennit::detail
