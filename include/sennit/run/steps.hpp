#pragma once

#include <concepts>
#include <cstddef>
#include <functional>

#include <sennit/core/build.hpp>
#include <sennit/core/context.hpp>
#include <sennit/run/step_graph.hpp>

namespace sennit {

class Steps;

namespace detail {

class Execution;
class Recorder;

/// One run of a plan.
struct StepRun {
  Execution& execution;
  Recorder* recorder;  ///< Null unless the run is profiled.
};

inline Steps make_steps(const StepDag& dag, const StepRun& run);
inline const StepRun& run_of(const Steps& steps);

/// An executor without its type.
using RunSteps = std::function<void(Context& context, Steps& steps)>;

template <class E>
inline constexpr bool is_serial = requires { requires E::is_serial; };

}  // namespace detail
}  // namespace sennit

// The ways to run steps, which run/cpu_steps.hpp defines.
namespace SENNIT_KERNELS {
void run_step(ThisBuild build, Context& context, const StepRun& run, std::size_t step);
void run_in_order(ThisBuild build, Context& context, const StepRun& run);
void run_by_levels(ThisBuild build, Context& context, const StepRun& run);
void run_by_critical_paths(ThisBuild build, Context& context, const StepRun& run);
/// Has `executor` run all steps of a run whose addresses are set.
void execute(ThisBuild build, Context& context, const StepRun& run, const RunSteps& executor);
}  // namespace SENNIT_KERNELS

namespace sennit {

/// One run of a model on the CPU, as its executor sees it.
class Steps : public StepGraph {
 public:
  /// Runs a step on the context's team. Throws if the step has run already, or if its dependencies
  /// are not done. Threads may run different steps at once, each with its own context.
  void run(Context& context, std::size_t step) const {
    static_cast<void>(at(step));
    detail::run_step(detail::ThisBuild{}, context, run_, step);
  }

  /// Runs all steps in order.
  void run_all(Context& context) const { detail::run_in_order(detail::ThisBuild{}, context, run_); }

 private:
  friend Steps detail::make_steps(const detail::StepDag& dag, const detail::StepRun& run);
  friend const detail::StepRun& detail::run_of(const Steps& steps);

  Steps(const detail::StepDag& dag, const detail::StepRun& run) : StepGraph(dag), run_(run) {}

  detail::StepRun run_;
};

inline Steps detail::make_steps(const StepDag& dag, const StepRun& run) { return {dag, run}; }
inline const detail::StepRun& detail::run_of(const Steps& steps) { return steps.run_; }

/// An executor's `run` runs all steps of a run, and returns when they are done. Several threads may
/// call it at once.
///
/// An executor that runs the steps one by one in order may declare `static constexpr bool is_serial
/// = true`. Branches then share memory, which makes the arena smaller.
template <class E>
concept Executor = std::copyable<E> && requires(const E executor, Context& context, Steps& steps) {
  executor.run(context, steps);
};

}  // namespace sennit
