#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include <sennit/plan/binding.hpp>
#include <sennit/run/ready_steps.hpp>

namespace sennit::detail {

/// The mutable state of one run of a plan at a time: its binding and its progress.
class Execution : public Binding {
 public:
  CriticalPathQueue critical_paths;
  LevelQueue levels;
  /// A device's arena, and whatever else its executor keeps.
  std::shared_ptr<void> on_device;

  explicit Execution(const Plan& plan)
      : Binding(plan), critical_paths(plan.dag), levels(plan.dag), progress_(plan.calls.size()) {}

  /// Begins a run, after `bind`. `input_at(i)` and `output_at(i)` give the tensors' addresses.
  void begin(std::byte* arena, const auto& input_at, const auto& output_at) {
    set_arena(arena);
    set_addresses(input_at, output_at);
    for (auto& progress : progress_) progress.store(Progress::waiting, std::memory_order_relaxed);
  }

  /// Runs one CPU step. Throws if the step has already been started in this run.
  void run(Context& context, std::size_t step) {
    if (progress_[step].exchange(Progress::running, std::memory_order_relaxed) != Progress::waiting)
      fail({"the executor runs step ", step, " twice."});
    run_range(context, step, step + 1);
  }

  /// Runs the CPU steps from `first` up to `end`, without checking that they have not run yet.
  void run_range(Context& context, std::size_t first, std::size_t end) {
    const KernelFloatMode mode{Subnormals::kept};  // a product's job sets its own
    for (std::size_t step = first; step < end; ++step) {
      run_step(context, step);
      progress_[step].store(Progress::done, std::memory_order_release);
    }
  }

  [[nodiscard]] bool has_begun() const {
    for (const auto& progress : progress_) {
      if (progress.load(std::memory_order_relaxed) != Progress::waiting) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_done(std::size_t step) const {
    return progress_[step].load(std::memory_order_acquire) == Progress::done;
  }

  void require_done() const {
    for (std::size_t step = 0; step < progress_.size(); ++step) {
      if (!is_done(step)) fail({"the executor left some steps out."});
    }
  }

 private:
  enum class Progress : char { waiting, running, done };

  std::vector<std::atomic<Progress>> progress_;
};

}  // namespace sennit::detail
