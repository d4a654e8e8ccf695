#pragma once

// Runs a stream of inputs through a model's stages.
//
// The pipeline's first stage is the source, its last is the sink, and the model's stages lie
// between. Each stage takes the items in order, one at a time, so the only shared state is how many
// items each has finished. Any worker may run any stage, but prefers its own range of stages, whose
// weights are in its cache.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include <sennit/core/spin_lock.hpp>
#include <sennit/core/worker_group.hpp>
#include <sennit/plan/plan.hpp>

namespace sennit::detail {

/// Passes items through pipeline stages. Item i occupies the place i % capacity while in flight.
class Pipeline final : public WorkSource {
 public:
  /// `serve(stage, place, lane)` runs one stage on the item at `place`. It returns false only at
  /// stage 0, when the stream has ended.
  using Serve = std::function<bool(std::size_t, std::size_t, Context&)>;

  Pipeline(std::size_t stages, std::size_t capacity, int workers, Serve serve)
      : stages_(stages),
        capacity_(capacity),
        workers_(to_size(workers)),
        serve_(std::move(serve)) {}

  void work(int worker, Context& lane) override {
    std::unique_lock lock{lock_};
    while (!is_stopped()) {
      const std::optional<std::size_t> index = choose(to_size(worker));
      if (!index) return;
      StageState& stage = stages_[*index];
      stage.busy = true;
      publish();
      lock.unlock();
      const bool passed = serve_(*index, stage.passed % capacity_, lane);
      lock.lock();
      stage.busy = false;
      if (passed) ++stage.passed;
      if (!passed) has_ended_ = true;
      publish();
    }
  }

  [[nodiscard]] bool has_work() const override { return has_work_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_done() const override { return is_done_.load(std::memory_order_relaxed); }

 private:
  struct StageState {
    std::uint64_t passed = 0;
    bool busy = false;
  };

  [[nodiscard]] bool can_serve(std::size_t index) const {
    const StageState& stage = stages_[index];
    return !stage.busy &&
           (index > 0 ? stage.passed < stages_[index - 1].passed
                      : !has_ended_ && stage.passed - stages_.back().passed < capacity_);
  }

  /// Picks the worker's next stage: the last runnable one in its own range, or else the last
  /// runnable one of all. The sink always goes first, so results never wait behind the source.
  [[nodiscard]] std::optional<std::size_t> choose(std::size_t worker) const {
    std::optional<std::size_t> other;
    for (std::size_t index = stages_.size(); index-- > 0;) {
      if (!can_serve(index)) continue;
      if (index * workers_ / stages_.size() == worker || index + 1 == stages_.size()) {
        return index == 0 && other && !has_colleague() ? other : index;
      }
      other = other.value_or(index);
    }
    return other;
  }

  /// Returns whether another worker is running a stage. The source may block for long, so a worker
  /// that may be alone finishes the items in flight before it calls the source.
  [[nodiscard]] bool has_colleague() const {
    return std::ranges::any_of(stages_, &StageState::busy);
  }

  void publish() {
    has_work_.store(choose(0).has_value(), std::memory_order_relaxed);
    is_done_.store(has_ended_ && stages_.back().passed == stages_.front().passed,
                   std::memory_order_relaxed);
  }

  std::vector<StageState> stages_;
  std::size_t capacity_;
  std::size_t workers_;
  Serve serve_;
  SpinLock lock_;
  bool has_ended_ = false;
  alignas(cache_line_bytes) std::atomic<bool> has_work_{true};
  std::atomic<bool> is_done_{false};
};

/// Returns the index of the first call of `stage`. If `planned`, the plan's own stages count.
/// Otherwise the calls are cut into `count` stages of about equal cost.
inline std::size_t first_of_stage(const Plan& plan, std::size_t stage, std::size_t count,
                                  bool planned) {
  if (stage == count) return plan.calls.size();
  if (planned) {
    return to_size(std::ranges::lower_bound(plan.calls, stage, {}, &Plan::Call::stage) -
                   plan.calls.begin());
  }
  const double share = plan.dag.total * static_cast<double>(stage) / static_cast<double>(count);
  const auto middle = [](const StepDag::Node& node) { return node.before + node.cost / 2; };
  return to_size(std::ranges::lower_bound(plan.dag.nodes, share, {}, middle) -
                 plan.dag.nodes.begin());
}

}  // namespace sennit::detail
