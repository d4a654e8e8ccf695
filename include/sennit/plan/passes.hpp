#pragma once

// The planner: all passes from a graph to a plan, in their order.

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <sennit/graph/node_names.hpp>
#include <sennit/plan/evaluation.hpp>
#include <sennit/plan/float32_nodes.hpp>
#include <sennit/plan/folding.hpp>
#include <sennit/plan/fused_steps.hpp>
#include <sennit/plan/graph_lowering.hpp>
#include <sennit/plan/patterns.hpp>
#include <sennit/plan/planner.hpp>
#include <sennit/plan/rewriting.hpp>
#include <sennit/plan/segment_lowering.hpp>

namespace sennit::detail {

/// Returns a model's operators. Training's replace built-in ones, and the user's replace both.
inline OperatorTable make_operator_table(const Library& library, const ModelOptions& options,
                                         Rewriter* rewriter) {
  OperatorTable table;
  for (const Operator* schema : library.operators)
    table[schema->name] = {schema, nullptr, schema->rule};
  std::vector<Definition> more;
  if (rewriter != nullptr) rewriter->add_operators(more);
  for (const Definition& definition : more) table[definition.schema->name] = definition;
  for (const CustomOperator& custom : options.operators) {
    if (custom.prepare ? custom.shapes || custom.kernel : !custom.shapes || !custom.kernel)
      fail({"the custom operator \"", custom.name,
            "\" needs both shapes and kernel, or else prepare alone."});
    table[custom.name] = {nullptr, &custom, [&custom, lower = library.lower_custom](Site& site) {
                            lower(site, custom);
                          }};
  }
  return table;
}

inline CpuSettings cpu_settings(const Library& library, const ModelOptions& options) {
  CpuSettings settings{.isa = library.choose_isa(options.isa),
                       .conv_algorithm = options.conv_algorithm,
                       .make_copy = library.make_copy};
  if (options.precision != Precision::bfloat16) return settings;
  if (library.use_bfloat16 == nullptr)
    fail(ErrorCode::unsupported,
         {"precision is bf16, but the chosen operators have no such kernels; pass them through "
          "with_bfloat16."});
  library.use_bfloat16(settings);
  return settings;
}

class PassPlanner final : public Planner {
 public:
  PassPlanner(const Library& library, GraphData& graph, const ModelOptions& options, Target target)
      : graph_(graph),
        names_(graph),
        liveness_(graph),
        options_(options),
        target_(std::move(target)),
        operators_(make_operator_table(library, options, target_.rewriter.get())),
        rewrites_(library.rewrites),
        patterns_(library.patterns),
        cast_(library.cast),
        cpu_(cpu_settings(library, options)),
        store_(graph),
        entries_(graph.constants.size()) {
    Refusals refusals;
    refusals.add(operators_, liveness_, graph.body);
    refusals.require_none(
        library.is_complete ? "" : " This program has only the operators that it chose.");
    for (const std::string& name : options.float32_nodes) {
      if (!names_.contains(name))
        fail({"float32_nodes has \"", name, "\", but no node has that name."});
    }
    if (options.precision != Precision::float32)
      Float32Nodes{graph, operators_}.mark(options.float32_nodes);
    store_.compute = [this](std::span<Constant* const> wanted) {
      compute_constants(wanted, store_, cpu_);
    };
  }

  Plan plan(const PlanRequest& request) override {
    const Finisher finisher{store_};
    Trace trace;
    const bool has_stages = !options_.stages.empty();
    Lowered lowered = lower_graph(context(options_.random_weights_seed), request,
                                  has_stages || !options_.passes.remove_dead_nodes,
                                  has_stages ? &trace : nullptr);
    return finish(std::move(lowered), check(trace, options_.stages), !request.varying.empty());
  }

  [[nodiscard]] std::unique_ptr<SegmentMemory> make_segment_memory(
      const std::vector<Value>& replaced) const override {
    return std::make_unique<SegmentMemory>(graph_, operators_, store_, replaced);
  }

  Plan plan_segment(const SegmentRequest& request) override {
    const Finisher finisher{store_};
    Lowered lowered =
        lower_segment(context(options_.random_weights_seed), request, options_.passes.reuse_plans);
    // A segment's dead steps always go. `finish` removes them only after it has chosen fused steps.
    if (!options_.passes.remove_dead_nodes) remove_dead_steps(lowered.program);
    const Shape& extents = lowered.key.extents;
    const bool is_open = std::count(extents.begin(), extents.end(), PlanKey::any) > 0;
    return finish(std::move(lowered), check({}, {}), is_open);
  }

  [[nodiscard]] const Liveness& liveness() const override { return liveness_; }
  [[nodiscard]] const OperatorTable& operators() const override { return operators_; }

  Trace trace(std::span<const InputView> inputs) override {
    const Finisher finisher{store_};
    Trace result;
    lower_graph(context(std::nullopt), {inputs}, true, &result);
    return result;
  }

  [[nodiscard]] CheckedStages check(const Trace& trace, const Stages& stages) const override {
    return {trace.analysis, stages, [&](const std::string& name) { return names_.contains(name); }};
  }

  std::shared_ptr<const Tensor> constant(Value value) override {
    return store_.values(*store_.of_graph(value));
  }

 private:
  /// Ends the store's work on a plan that has failed, or that is only analysed.
  struct Finisher {
    WeightStore& store;
    ~Finisher() { store.finish_plan(); }
  };

  LoweringContext context(std::optional<std::uint64_t> weights_seed) {
    return {graph_, liveness_, operators_,   cast_,
            store_, entries_,  weights_seed, options_.random_seed};
  }

  /// Takes a program through all passes that follow the lowering.
  Plan finish(Lowered lowered, const CheckedStages& stages, bool serves_other_shapes) {
    if (lowered.lacks_weights) refuse_missing_weights();
    const Passes& passes = options_.passes;
    Program& program = lowered.program;
    if (target_.backend) target_.backend->prepare(program);
    if (target_.rewriter) target_.rewriter->rewrite(program);
    // A GPU runs the decompositions.
    const bool replaces = passes.fuse && passes.remove_dead_nodes && !target_.backend;
    if (replaces) use_fused_steps(program, [](const Step& /*step*/) { return true; });
    if (passes.remove_dead_nodes) remove_dead_steps(program);
    if (replaces) apply_patterns(program, patterns_, Pattern::Phase::before_fusions);
    fold_constants(program, passes.fold_constants);
    if (passes.fuse) apply_rewrites(program, rewrites_);
    if (replaces) {
      apply_patterns(program, patterns_, Pattern::Phase::after_fusions);
      if (cpu_.narrow_tensors != nullptr) {
        fold_constants(program, passes.fold_constants);
        cpu_.narrow_tensors(program, cpu_);
      } else if (cpu_.rounded == nullptr && cpu_.conv_algorithm == ConvAlgorithm::automatic) {
        apply_patterns(program, patterns_, Pattern::Phase::after_layers);
      }
      fold_constants(program, passes.fold_constants);
    }
    if (target_.backend) place(program, stages);
    Plan plan = compile(std::move(program),
                        {cpu_, passes, target_, stage_rule(stages), serves_other_shapes});
    plan.key = std::move(lowered.key);
    plan.edges = std::move(lowered.edges);
    plan.claim = store_.finish_plan();
    return plan;
  }

  static std::size_t stage_of(const Step& step, const CheckedStages& stages) {
    return step.origin != nullptr ? stages.of_name(step.origin->name) : CheckedStages::none;
  }

  void place(Program& program, const CheckedStages& stages) const {
    place_steps(program, [&](const Step& step) {
      const std::size_t stage = stage_of(step, stages);
      return (stage == CheckedStages::none || options_.stages[stage].device != Device::cpu) &&
             target_.backend->has_kernel(program, step);
    });
  }

  /// Returns the rule that assigns steps to stages, or null if there are none. A step that was
  /// fused with a node of a later stage may have to run in that later stage.
  [[nodiscard]] StageRule stage_rule(const CheckedStages& stages) const {
    if (target_.backend) return by_turns;
    if (options_.stages.empty()) return nullptr;
    return [&](const Program& /*program*/, const Step& step, std::size_t earliest) {
      const std::size_t stage = stage_of(step, stages);
      return stage != CheckedStages::none ? std::max(stages.ranks[stage], earliest) : earliest;
    };
  }

  const GraphData& graph_;
  NodeNames names_;
  Liveness liveness_;
  const ModelOptions& options_;
  Target target_;
  OperatorTable operators_;
  std::vector<const Rewrite*> rewrites_;
  std::vector<const Pattern*> patterns_;
  CastRule cast_;
  CpuSettings cpu_;
  WeightStore store_;
  std::vector<ValueSlots::Entry> entries_;
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE std::unique_ptr<Planner> make_planner(ThisBuild /*build*/,
                                                           const Library& library, GraphData& graph,
                                                           const ModelOptions& options,
                                                           const Target& target) {
  return std::unique_ptr<Planner>{new PassPlanner{library, graph, options, target}};
}

}  // namespace SENNIT_KERNELS
