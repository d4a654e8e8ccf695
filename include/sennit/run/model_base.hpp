#pragma once

// The part of a model that is the same on every device and under every executor.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/build.hpp>
#include <sennit/graph/subgraph.hpp>
#include <sennit/plan/backend.hpp>
#include <sennit/plan/operator_set.hpp>
#include <sennit/plan/options.hpp>
#include <sennit/run/model_io.hpp>
#include <sennit/run/profile.hpp>
#include <sennit/run/steps.hpp>

namespace sennit {

/// Fills `inputs` with a stream's next inputs, in the model's order, or returns false at the
/// stream's end. On entry `inputs` may hold earlier tensors, whose memory the source may reuse.
using StreamSource = std::function<bool(std::vector<Tensor>& inputs)>;
using StreamSink = std::function<void(const Outputs& outputs)>;

namespace detail {

class Engine;

struct ModelFacts {
  std::vector<Port> inputs;
  const std::vector<Port>& outputs;
  const std::map<std::string, std::string>& metadata;
  std::vector<Port> defaults{};
};

/// The inputs of an analysis: tensors if `tensors` is not null, and otherwise shapes.
struct AnalysedInputs {
  const Inputs* tensors;
  std::span<const Shape> shapes{};
};

}  // namespace detail
}  // namespace sennit

// What a model asks of its engine. These functions are defined in run/engine_calls.hpp.
namespace SENNIT_KERNELS {
std::shared_ptr<Engine> make_engine(ThisBuild build, const Library& library, GraphData&& graph,
                                    ModelOptions&& options, const Target& target,
                                    const RunSteps& executor);
const ModelFacts& facts_of(ThisBuild build, const Engine& engine);
PlanStatistics statistics_of(ThisBuild build, Engine& engine);
Analysis analyse_model(ThisBuild build, Engine& engine, const AnalysedInputs& inputs);
std::vector<Subgraph> split_model(ThisBuild build, Engine& engine, const Stages& stages,
                                  const AnalysedInputs& inputs);
/// Runs the model with its executor. `profile` may be null.
void run_model(ThisBuild build, Engine& engine, Context& context, const Inputs& inputs,
               Outputs& outputs, Profile* profile);
/// Prepares a run, and has `body` take its steps.
void run_model_by(ThisBuild build, Engine& engine, const Inputs& inputs, Outputs& outputs,
                  Profile* profile, const std::function<void(const StepRun&)>& body);
void run_pipeline(ThisBuild build, Engine& engine, Context& context, int capacity,
                  const StreamSource& source, const StreamSink& sink);
}  // namespace SENNIT_KERNELS

namespace sennit::detail {

class ModelBase {
 public:
  [[nodiscard]] const std::vector<Port>& inputs() const { return facts().inputs; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return facts().outputs; }
  /// Returns the constants that a run may replace, by giving a tensor of that name after its
  /// inputs. In an ONNX file they are the initializers that are listed as inputs too.
  [[nodiscard]] const std::vector<Port>& replaceable_constants() const { return facts().defaults; }
  /// Returns what the model's file says of it; see `Graph::metadata`.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const {
    return facts().metadata;
  }

  [[nodiscard]] PlanStatistics plan_statistics() const {
    return statistics_of(ThisBuild{}, *engine());
  }

  /// Returns every node's shapes and costs. It needs no weights, and runs nothing. Without `shapes`
  /// the inputs have their declared ones, with 1 for any extent that is open.
  [[nodiscard]] Analysis analyse(const std::vector<Shape>& shapes = {}) const {
    return analyse_model(ThisBuild{}, *engine(), {nullptr, shapes});
  }

  /// Like `analyse`, but for a model whose shapes or branches depend on the inputs' values.
  [[nodiscard]] Analysis analyse_for(const Inputs& inputs) const {
    return analyse_model(ThisBuild{}, *engine(), {&inputs});
  }

  /// Returns a subgraph for each stage, with `shapes` as for `analyse`. The subgraphs share the
  /// model's weights.
  [[nodiscard]] std::vector<Subgraph> split(const Stages& stages,
                                            const std::vector<Shape>& shapes = {}) const {
    return split_model(ThisBuild{}, *engine(), stages, {nullptr, shapes});
  }

  /// Like `split`, but for a model whose shapes or branches depend on the inputs' values.
  [[nodiscard]] std::vector<Subgraph> split_for(const Stages& stages, const Inputs& inputs) const {
    return split_model(ThisBuild{}, *engine(), stages, {&inputs});
  }

 protected:
  template <class Build>
  ModelBase(Build build, const OperatorSet& operators, Graph&& graph, ModelOptions&& options,
            const Target& target, const RunSteps& executor = {})
      : engine_(make_engine(build, library_of(operators), std::move(data_of(graph)),
                            std::move(options), target, executor)) {}

  [[nodiscard]] const std::shared_ptr<Engine>& engine() const {
    if (!engine_) fail({"Model: it has been moved from."});
    return engine_;
  }

 private:
  [[nodiscard]] const ModelFacts& facts() const { return facts_of(ThisBuild{}, *engine()); }

  std::shared_ptr<Engine> engine_;
};

}  // namespace sennit::detail
