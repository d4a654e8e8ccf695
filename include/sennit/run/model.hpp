#pragma once

#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include <sennit/run/executors.hpp>
#include <sennit/run/model_base.hpp>

namespace sennit {

class Session;

/// A network that is ready to run.
///
/// The first run plans for its input shapes, and packs the weights. Once the shapes have changed,
/// a plan serves a wide range of them. Threads may run one model at once, each with its own context
/// and outputs. Copies share everything.
template <Executor E = BranchParallel>
class BasicModel : public detail::ModelBase {
 public:
  /// Refuses a graph with anything that is not supported, and names all of it.
  template <class Build = detail::ThisBuild>
  explicit BasicModel(Graph graph, ModelOptions options = {}, E executor = {})
      : BasicModel(Build{}, all_operators(Build{}), std::move(graph), std::move(options),
                   executor) {}

  /// Loads the model from a file that needs no separate weights file; see `read_model`.
  template <class Build = detail::ThisBuild>
  explicit BasicModel(const std::filesystem::path& path, ModelOptions options = {}, E executor = {})
      : BasicModel(Build{}, all_operators(Build{}),
                   import_file(Build{}, path, std::filesystem::path{}), std::move(options),
                   executor) {}

  /// Makes a model that has only the built-in operators in `operators`. A program that uses no
  /// other constructor compiles no others.
  template <class Build = detail::ThisBuild>
  BasicModel(const OperatorSet& operators, Graph graph, ModelOptions options = {}, E executor = {})
      : BasicModel(Build{}, operators, std::move(graph), std::move(options), executor) {}

  /// Runs the model and returns its outputs. Tensors are row-major, with the axes that the file
  /// has.
  [[nodiscard]] Outputs run(Context& context, const Inputs& inputs) const {
    Outputs outputs;
    run(context, inputs, outputs);
    return outputs;
  }

  /// Runs the model into `outputs`. If those are an earlier run's, a repeated run allocates
  /// nothing. They must not be among the inputs: to feed a state back, alternate between two
  /// `Outputs`. If a step throws, their values are unspecified.
  void run(Context& context, const Inputs& inputs, Outputs& outputs) const {
    detail::run_model(detail::ThisBuild{}, *engine(), context, inputs, outputs, nullptr);
  }

  /// Runs the model into `outputs`, on a list in braces, which is not copied however long it is.
  void run(Context& context, std::initializer_list<TensorRef> inputs, Outputs& outputs) const {
    run(context, std::span{inputs}, outputs);
  }

  /// Runs the model once, and returns the time of each step and of each worker.
  [[nodiscard]] Profile profile(Context& context, const Inputs& inputs) const {
    Outputs outputs;
    Profile result;
    detail::run_model(detail::ThisBuild{}, *engine(), context, inputs, outputs, &result);
    return result;
  }

  /// Runs every input of `source`, and gives `sink` their outputs in the same order.
  ///
  /// Under `Pipelined` several are under way at once. Any worker may then call either function, and
  /// both at once, but each only after its last call has returned. The source must not wait for a
  /// result, which never comes after an exception.
  void stream(Context& context, const StreamSource& source, const StreamSink& sink) const {
    if constexpr (std::same_as<E, Pipelined>) {
      detail::run_pipeline(detail::ThisBuild{}, *engine(), context, executor_.capacity, source,
                           sink);
    } else {
      std::vector<TensorRef> refs;
      Outputs outputs;
      for (std::vector<Tensor> inputs; source(inputs); sink(outputs)) {
        refs.assign(inputs.begin(), inputs.end());
        run(context, refs, outputs);
      }
    }
  }

 private:
  friend Session;

  template <class Build>
  BasicModel(Build build, const OperatorSet& operators, Graph&& graph, ModelOptions&& options,
             const E& executor)
      : ModelBase(build, operators, std::move(graph), std::move(options), {detail::is_serial<E>},
                  [executor](Context& context, Steps& steps) { executor.run(context, steps); }),
        executor_(executor) {}

  E executor_;
};

using Model = BasicModel<>;

}  // namespace sennit
