#pragma once

// Defines the functions that run/model_base.hpp declares.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/graph/splitting.hpp>
#include <sennit/run/cpu_steps.hpp>
#include <sennit/run/engine.hpp>
#include <sennit/run/model_base.hpp>
#include <sennit/run/pipeline.hpp>
#include <sennit/run/segmented_run.hpp>

namespace sennit::detail {

/// Follows the model's nodes for these inputs, and returns `use(planner, trace)`.
template <class Use>
auto with_trace(Engine& engine, const AnalysedInputs& given, const Use& use) {
  return naming(engine.graph.name, [&] {
    const std::vector<GraphInput>& ports = engine.graph.inputs;
    std::vector<InputView> inputs;
    std::vector<Shape> shapes(given.shapes.begin(), given.shapes.end());
    if (given.tensors != nullptr) {
      view_inputs(ports, tensors_of(*given.tensors), inputs);
    } else if (shapes.empty()) {
      for (const GraphInput& input : ports) {
        if (!input.port.shape)
          fail({"the input \"", input.port.name, "\" declares no shape, so one must be given."});
        Shape& shape = shapes.emplace_back(*input.port.shape);
        std::replace(shape.begin(), shape.end(), -1, 1);
      }
    } else if (shapes.size() != ports.size()) {
      fail({shapes.size(), " shapes are given, but it has ", ports.size(), " inputs."});
    }
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      require_rank_limit(shapes[i].size());
      require_fits(ports[i], ports[i].port.type.value(), shapes[i]);
      inputs.push_back({*ports[i].port.type, shapes[i]});
    }
    return engine.with_planner(
        [&](Planner& planner) { return use(planner, planner.trace(inputs)); });
  });
}

template <class Body>
void with_run(Engine& engine, const Inputs& inputs, Outputs& outputs, Profile* profile,
              const Body& body) {
  naming(engine.graph.name, [&] {
    if (profile == nullptr)
      return body({Engine::Lease{engine, inputs, outputs}.execution(), nullptr});
    const Stopwatch elapsed;
    const Engine::Lease lease{engine, inputs, outputs};
    const double planning_seconds = elapsed().count();
    Recorder recorder{lease.execution(), *profile};
    profile->planning_seconds = planning_seconds;
    body({lease.execution(), &recorder});
  });
}

/// Calls `use`, which takes a lease, and returns true. Returns false if the run needs segments.
template <class Use>
bool try_whole(const Engine& engine, const Inputs& inputs, const Use& use) {
  if (engine.needs_segments(tensors_of(inputs).size())) return false;
  try {
    use();
    return true;
  } catch (const NeedsSegments&) {
    return false;
  }
}

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE std::shared_ptr<Engine> make_engine(ThisBuild build, const Library& library,
                                                         GraphData&& graph, ModelOptions&& options,
                                                         const Target& target,
                                                         const RunSteps& executor) {
  return std::make_shared<Engine>(build, library, std::move(graph), std::move(options), target,
                                  executor);
}

SENNIT_COMPILED_ONCE const ModelFacts& facts_of(ThisBuild /*build*/, const Engine& engine) {
  return engine.facts;
}

SENNIT_COMPILED_ONCE PlanStatistics statistics_of(ThisBuild /*build*/, Engine& engine) {
  return engine.statistics();
}

SENNIT_COMPILED_ONCE Analysis analyse_model(ThisBuild /*build*/, Engine& engine,
                                            const AnalysedInputs& inputs) {
  return with_trace(engine, inputs,
                    [](Planner& /*planner*/, Trace trace) { return std::move(trace.analysis); });
}

SENNIT_COMPILED_ONCE std::vector<Subgraph> split_model(ThisBuild /*build*/, Engine& engine,
                                                       const Stages& stages,
                                                       const AnalysedInputs& inputs) {
  return with_trace(engine, inputs, [&](Planner& planner, const Trace& trace) {
    return split_graph(engine.graph, trace, stages, planner.check(trace, stages),
                       [&](Value value) { return planner.constant(value); });
  });
}

SENNIT_COMPILED_ONCE void run_model(ThisBuild build, Engine& engine, Context& context,
                                    const Inputs& inputs, Outputs& outputs, Profile* profile) {
  if (try_whole(engine, inputs, [&] {
        with_run(engine, inputs, outputs, profile,
                 [&](const StepRun& run) { execute(build, context, run, engine.executor); });
      }))
    return;
  naming(engine.graph.name, [&] {
    run_in_segments(engine, context, tensors_of(inputs), outputs,
                    {engine.executor, stop_flag_of(context), profile});
  });
}

SENNIT_COMPILED_ONCE void run_model_by(ThisBuild /*build*/, Engine& engine, const Inputs& inputs,
                                       Outputs& outputs, Profile* profile,
                                       const std::function<void(const StepRun&)>& body) {
  with_run(engine, inputs, outputs, profile, body);
}

SENNIT_COMPILED_ONCE void run_pipeline(ThisBuild /*build*/, Engine& engine, Context& context,
                                       int capacity, const StreamSource& source,
                                       const StreamSink& sink) {
  if (capacity != 0) require_in_range({"Pipelined", "capacity"}, capacity, 1);
  struct Item {
    std::vector<Tensor> inputs;
    std::vector<TensorRef> refs;
    Outputs outputs;
    std::optional<Engine::Lease> run;
  };
  const auto workers = to_size(context.workers());
  const std::size_t given = engine.options.stages.size();
  // With more stages than workers, a worker that finishes early can make up for errors in the cost
  // estimates.
  const std::size_t stages = given > 0 ? given : 4 * workers;
  std::vector<Item> items(capacity > 0 ? to_size(capacity) : 2 * workers);
  const FloatMode callers_mode = FloatMode::current();
  const RunSteps in_order = [](Context& lane, Steps& steps) { steps.run_all(lane); };
  const auto serve = [&](std::size_t pipeline_stage, std::size_t place, Context& lane) {
    Item& item = items[place];
    if (pipeline_stage == 0) {
      const ScopedFloatMode mode{callers_mode};
      if (!source(item.inputs)) return false;
      item.refs.assign(item.inputs.begin(), item.inputs.end());
      try_whole(engine, item.refs, [&] {
        naming(engine.graph.name, [&] { item.run.emplace(engine, item.refs, item.outputs); });
      });
    } else if (pipeline_stage <= stages && !item.run) {
      // A run in segments has no stages. Neighbouring items take it at different ones, and so
      // overlap.
      if (pipeline_stage != place % stages + 1) return true;
      const ScopedFloatMode mode{callers_mode};
      naming(engine.graph.name, [&] {
        run_in_segments(engine, lane, item.refs, item.outputs, {in_order, stop_flag_of(context)});
      });
    } else if (pipeline_stage <= stages) {
      Execution& execution = item.run.value().execution();
      const auto first = [&](std::size_t stage) {
        return first_of_stage(execution.plan(), stage, stages, given > 0);
      };
      naming(engine.graph.name,
             [&] { execution.run_range(lane, first(pipeline_stage - 1), first(pipeline_stage)); });
    } else {
      item.run.reset();
      const ScopedFloatMode mode{callers_mode};
      sink(item.outputs);
    }
    return true;
  };
  Pipeline pipeline{stages + 2, items.size(), context.workers(), serve};
  WorkerGroup::run(context, pipeline);
}

}  // namespace SENNIT_KERNELS
