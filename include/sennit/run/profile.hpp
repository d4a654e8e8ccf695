#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/core/json_string.hpp>
#include <sennit/core/kernel_choices.hpp>
#include <sennit/graph/stages.hpp>

namespace sennit {

struct StepProfile {
  /// The node's name; of fused nodes, the layer's. Empty for a copy to an output.
  std::string node;
  std::string op;
  std::string kernel;  ///< The kernel's name, for people to read. The names may change.
  double seconds = 0;
  double flops = 0;
  Device device = Device::cpu;
  /// The precision that the step multiplied in. It is float32, whatever was asked for, if the CPU
  /// has no faster bfloat16 kernel for the step.
  Precision precision = Precision::float32;
};

/// A worker's part in a step, in seconds from the start of the run.
struct Activity {
  std::size_t step;
  int worker;  ///< The calling thread is 0. On a GPU, the streams follow it.
  double start;
  double end;
  bool helps;  ///< True if the worker only took some tiles of another worker's step.
};

struct Profile {
  std::vector<StepProfile> steps;
  std::vector<Activity> activities{};
  std::int64_t arena_bytes = 0;  ///< The size of the arenas that hold all intermediate values.
  /// The most bytes of intermediate values that are live at once, in serial order.
  std::int64_t live_bytes = 0;
  /// The time before the first step: to find or make a plan, to pack weights for it, and to bind it
  /// to the inputs' shapes.
  double planning_seconds = 0;
};

/// What a model and its copies have spent on planning. If `plans_made` keeps growing, more plans
/// take turns than `max_plans`. A session's plans count as made, but not as kept.
struct PlanStatistics {
  std::int64_t plans_made = 0;
  std::int64_t plans_kept = 0;
  double planning_seconds = 0;
};

/// Returns the profile as JSON in Chrome's trace format, with a row for each worker.
[[nodiscard]] inline std::string to_trace(const Profile& profile) {
  const auto microseconds = [](double seconds) {
    const auto nanoseconds = static_cast<std::int64_t>(seconds * 1e9);
    return std::to_string(nanoseconds / 1000) + '.' +
           std::to_string(nanoseconds % 1000 + 1000).substr(1);
  };
  std::string trace = R"({"traceEvents": [)";
  for (const Activity& activity : profile.activities) {
    const StepProfile& step = profile.steps.at(activity.step);
    trace +=
        (trace.back() == '[' ? "\n" : ",\n") + (R"({"name": )" + detail::json_quoted(step.node)) +
        R"(, "cat": )" + detail::json_quoted(step.kernel) + R"(, "ph": "X", "pid": 0, "tid": )" +
        std::to_string(activity.worker) + R"(, "ts": )" + microseconds(activity.start) +
        R"(, "dur": )" + microseconds(activity.end - activity.start) + R"(, "args": {"op": )" +
        detail::json_quoted(step.op) + R"(, "helps": )" + (activity.helps ? "true}}" : "false}}");
  }
  return trace + "\n]}\n";
}

}  // namespace sennit
