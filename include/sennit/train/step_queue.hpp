#pragma once

// Training steps that a device takes by itself, while the host goes on.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <sennit/run/execution.hpp>
#include <sennit/train/flat_state.hpp>
#include <sennit/train/progress.hpp>

namespace sennit::detail {

/// One batch and its update.
struct QueuedStep {
  Execution& execution;  ///< An execution of a plan that was made for the queue's target.
  std::span<const InputView> inputs;
  FlatState& state;
  const TrainingProgress& progress;  ///< The counts without the steps that are still in the queue.
  float clip_norm;
  /// Whether the optimiser's rule is bounded at the present learning rate. See `moderate_value`.
  bool has_bounded_rule;
};

/// What the device did with a queue's steps.
struct QueueResults {
  /// The outcome of each step that was taken. The device takes no more after a bad batch, or after
  /// too many skipped updates in a row.
  std::vector<UpdateOutcome> outcomes;
  std::string bad_batch;  ///< What was wrong with the next step's batch, or empty.
  int64_t enqueued;       ///< The number of steps that were enqueued, taken or not.
};

class StepQueue {
 public:
  StepQueue() = default;
  StepQueue(const StepQueue&) = delete;
  StepQueue& operator=(const StepQueue&) = delete;
  virtual ~StepQueue() = default;

  /// The target to plan for, with all inputs and outputs in the device's memory.
  [[nodiscard]] virtual Target target() = 0;

  [[nodiscard]] virtual bool is_empty() const = 0;
  [[nodiscard]] virtual bool is_full() const = 0;

  /// Enqueues a step, and returns without waiting. The queue must not be full.
  virtual void push(const QueuedStep& step) = 0;
  /// Waits for the steps, and empties the queue.
  virtual QueueResults finish() = 0;
};

}  // namespace sennit::detail
