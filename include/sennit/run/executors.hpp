#pragma once

// The built-in executors. An executor has `run` for the CPU, and `enqueue` for the streams of a
// `cuda::Model`.

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

#include <sennit/run/steps.hpp>

namespace sennit {
namespace detail {

/// Returns whether running branches in parallel pays: enough work must lie off the critical path to
/// repay starting the team, and the average step must be long enough to hand to another core.
inline bool is_worth_branching(const StepDag& dag) {
  return dag.total - dag.longest_path > least_branch_seconds &&
         dag.total > 0.25e-6 * static_cast<double>(dag.nodes.size());
}

}  // namespace detail

/// Runs one step after the other, each on the whole team. On a GPU it uses one stream.
struct Sequential {
  static constexpr bool is_serial = true;

  static void run(Context& context, const Steps& steps) { steps.run_all(context); }

  static void enqueue(auto& steps) {
    for (std::size_t step = 0; step < steps.size(); ++step) steps.enqueue(0, step);
  }
};

/// The baseline of Ding et al. (IOS, MLSys 2021): all steps that are ready run as one stage, and
/// the next stage waits for all of them. Within a stage, idle workers help with the others' tiles.
struct Greedy {
  static void run(Context& context, const Steps& steps) {
    if (context.workers() == 1) return Sequential::run(context, steps);
    detail::run_by_levels(detail::ThisBuild{}, context, detail::run_of(steps));
  }

  static void enqueue(auto& steps) {
    const detail::StepDag& dag = detail::dag_of(steps);
    std::size_t place = 0;
    for (const std::size_t end : dag.level_ends) {
      for (std::size_t stream = 0; place < end; ++place, ++stream)
        steps.enqueue(stream % steps.streams(), dag.by_level[place]);
      steps.join();
    }
  }
};

/// Runs independent branches in parallel, the longest critical path first. A worker stays on its
/// branch, then takes another, and then helps with the tiles of those that are left. Where there is
/// little to gain it acts as `Sequential`. On a GPU each branch has a stream.
struct BranchParallel {
  static void run(Context& context, const Steps& steps) {
    if (context.workers() == 1 || !detail::is_worth_branching(detail::dag_of(steps)))
      return Sequential::run(context, steps);
    detail::run_by_critical_paths(detail::ThisBuild{}, context, detail::run_of(steps));
  }

  static void enqueue(auto& steps) {
    // A step's critical path is longer than its dependents', so this order respects dependencies.
    std::vector<std::size_t> order(steps.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [&](std::size_t step) { return -steps.critical_path(step); });
    std::vector<double> free_at(steps.streams());
    std::vector<double> ends(steps.size());
    for (const std::size_t step : order) {
      double start = 0;
      for (const std::size_t earlier : steps.dependencies(step))
        start = std::max(start, ends[earlier]);
      // Best of all is a stream on which the step would wait for nothing that it does not need.
      std::size_t stream = 0;
      while (stream < steps.streams() && !steps.is_free_for(stream, step)) ++stream;
      if (stream == steps.streams())
        stream = static_cast<std::size_t>(std::ranges::min_element(free_at) - free_at.begin());
      steps.enqueue(stream, step);
      free_at[stream] = ends[step] = std::max(start, free_at[stream]) + steps.cost(step);
    }
  }
};

/// An executor for `Model::stream`: the model's stages work on successive inputs at once, each
/// stage on one input at a time. Without `ModelOptions::stages`, the model is cut into stages of
/// equal cost. A single `run` acts as `Sequential`.
struct Pipelined {
  static constexpr bool is_serial = true;

  /// The most inputs in flight at once. Each needs an arena. 0 means twice the number of workers.
  int capacity = 0;

  static void run(Context& context, const Steps& steps) { Sequential::run(context, steps); }
};

}  // namespace sennit
