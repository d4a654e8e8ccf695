#pragma once

// Defines the functions that run/steps.hpp declares.

#include <cstddef>

#include <sennit/core/worker_group.hpp>
#include <sennit/run/recorder.hpp>
#include <sennit/run/steps.hpp>

namespace sennit::detail {

inline void run_checked(Context& context, const StepRun& run, std::size_t step) {
  for (const std::size_t earlier : run.execution.plan().dag.nodes[step].dependencies) {
    if (!run.execution.is_done(earlier))
      fail({"the executor runs step ", step, " before step ", earlier, " is done."});
  }
  run.recorder != nullptr ? run.recorder->run(run.execution, context, step)
                          : run.execution.run(context, step);
}

/// Lets worker threads run a plan's steps in the order in which a ready queue gives them out.
template <class Queue>
class QueuedSteps final : public WorkSource {
 public:
  static void run(Context& context, const StepRun& steps, Queue& queue) {
    queue.start(context.workers());
    QueuedSteps queued{steps, queue};
    WorkerGroup::run(context, queued);
  }

  void work(int /*worker*/, Context& lane) override {
    Hand hand;
    while (!is_stopped()) {
      const std::size_t step = queue_.take(hand);
      if (step == no_step) return;
      run_checked(lane, steps_, step);
      queue_.finish(step, hand);
    }
  }
  [[nodiscard]] bool has_work() const override { return queue_.has_work(); }
  [[nodiscard]] bool is_done() const override { return queue_.is_done(); }

 private:
  QueuedSteps(const StepRun& steps, Queue& queue) : steps_(steps), queue_(queue) {}

  const StepRun& steps_;
  Queue& queue_;
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE void run_step(ThisBuild /*build*/, Context& context, const StepRun& run,
                                   std::size_t step) {
  run_checked(context, run, step);
}

SENNIT_COMPILED_ONCE void run_in_order(ThisBuild /*build*/, Context& context, const StepRun& run) {
  const std::size_t steps = run.execution.plan().calls.size();
  if (run.recorder == nullptr && !run.execution.has_begun())
    return run.execution.run_range(context, 0, steps);
  for (std::size_t step = 0; step < steps; ++step) run_checked(context, run, step);
}

SENNIT_COMPILED_ONCE void run_by_levels(ThisBuild /*build*/, Context& context, const StepRun& run) {
  QueuedSteps<LevelQueue>::run(context, run, run.execution.levels);
}

SENNIT_COMPILED_ONCE void run_by_critical_paths(ThisBuild /*build*/, Context& context,
                                                const StepRun& run) {
  QueuedSteps<CriticalPathQueue>::run(context, run, run.execution.critical_paths);
}

SENNIT_COMPILED_ONCE void execute(ThisBuild /*build*/, Context& context, const StepRun& run,
                                  const RunSteps& executor) {
  Steps steps = make_steps(run.execution.plan().dag, run);
  executor(context, steps);
  run.execution.require_done();
}

}  // namespace SENNIT_KERNELS
