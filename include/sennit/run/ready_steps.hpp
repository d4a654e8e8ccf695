#pragma once

// Ready queues, which decide the step that a worker takes next. They know nothing of threads or
// time, so the benchmark replays the same decisions on any number of simulated workers. Each has:
//
//   start(workers)       resets the queue before a run
//   take(hand)           returns a worker's next step, or `no_step`
//   finish(step, hand)   reports that the step has run
//   has_work()           whether a worker with an empty hand may get a step
//   is_done()            whether all steps have run

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/core/spin_lock.hpp>
#include <sennit/plan/step_dag.hpp>

namespace sennit::detail {

inline constexpr std::size_t no_step = std::numeric_limits<std::size_t>::max();

/// A worker's private queue: the ready steps that it has kept for itself.
struct Hand {
  /// The head of a linked list of steps that are not worth handing over.
  std::size_t trifles = no_step;
  std::size_t branch = no_step;
};

/// A ready queue that favours the critical path. A worker stays on its branch, and leaves the other
/// steps that become ready to idle workers, the most critical first. It also keeps steps that would
/// take longer to hand over than to run; and steps with large results whose tiles all workers can
/// share, so that each core goes on with the rows that it has in its cache.
class CriticalPathQueue {
 public:
  /// About what it costs another core to see a step, and to fetch its first inputs, on Ice Lake.
  static constexpr double trifle_seconds = 2e-6;

  explicit CriticalPathQueue(const StepDag& dag)
      : nodes_(dag.nodes), waiting_(nodes_.size()), next_trifle_(nodes_.size()) {
    shared_.reserve(nodes_.size());
  }

  void start(int workers) {
    team_seconds_ = 3e-6 * workers;
    shared_.clear();
    std::size_t ends = 0;
    for (std::size_t step = 0; step < nodes_.size(); ++step) {
      const StepDag::Node& node = nodes_[step];
      waiting_[step].store(node.dependencies.size(), std::memory_order_relaxed);
      if (node.dependencies.empty()) shared_.push_back(step);
      ends += node.dependents.empty() ? 1U : 0U;
    }
    std::ranges::make_heap(shared_, {}, Urgency{nodes_});
    shared_count_.store(shared_.size(), std::memory_order_relaxed);
    ends_left_.store(ends, std::memory_order_relaxed);
  }

  [[nodiscard]] bool has_work() const { return shared_count_.load(std::memory_order_relaxed) > 0; }
  [[nodiscard]] bool is_done() const { return ends_left_.load(std::memory_order_relaxed) == 0; }

  std::size_t take(Hand& hand) {
    if (hand.trifles != no_step) return std::exchange(hand.trifles, next_trifle_[hand.trifles]);
    if (hand.branch != no_step || !has_work()) return std::exchange(hand.branch, no_step);
    const std::scoped_lock lock{lock_};
    if (shared_.empty()) return no_step;
    std::ranges::pop_heap(shared_, {}, Urgency{nodes_});
    const std::size_t step = shared_.back();
    shared_.pop_back();
    shared_count_.store(shared_.size(), std::memory_order_relaxed);
    return step;
  }

  void finish(std::size_t step, Hand& hand) {
    if (nodes_[step].dependents.empty()) ends_left_.fetch_sub(1, std::memory_order_relaxed);
    for (std::size_t later : nodes_[step].dependents) {
      const StepDag::Node& node = nodes_[later];
      if (node.dependencies.size() > 1 &&
          waiting_[later].fetch_sub(1, std::memory_order_acq_rel) > 1)
        continue;
      if (node.chain < trifle_seconds + (node.cost > team_seconds_ ? node.handover : 0)) {
        next_trifle_[later] = std::exchange(hand.trifles, later);
        continue;
      }
      if (hand.branch == no_step || node.path > nodes_[hand.branch].path)
        std::swap(later, hand.branch);
      if (later != no_step) share(later);
    }
  }

 private:
  struct Urgency {
    const std::vector<StepDag::Node>& nodes;
    double operator()(std::size_t step) const { return nodes[step].path; }
  };

  void share(std::size_t step) {
    const std::scoped_lock lock{lock_};
    shared_.push_back(step);
    std::ranges::push_heap(shared_, {}, Urgency{nodes_});
    shared_count_.store(shared_.size(), std::memory_order_relaxed);
  }

  const std::vector<StepDag::Node>& nodes_;
  std::vector<std::atomic<std::size_t>> waiting_;
  std::vector<std::size_t> next_trifle_;
  /// A step that takes longer than this has enough tiles for all workers.
  double team_seconds_ = 0;
  alignas(cache_line_bytes) SpinLock lock_;
  std::atomic<std::size_t> shared_count_{0};
  std::atomic<std::size_t> ends_left_{0};
  /// The ready steps that any worker may take, as a heap by critical path.
  std::vector<std::size_t> shared_;
};

/// A ready queue that goes level by level. It gives out all ready steps, the costliest first, and
/// starts the next level only when all of them are done.
class LevelQueue {
 public:
  explicit LevelQueue(const StepDag& dag) : dag_(dag) {}

  void start(int /*workers*/) {
    next_ = done_ = 0;
    end_ = dag_.level_ends.empty() ? 0 : dag_.level_ends[0];
  }

  [[nodiscard]] bool has_work() const { return next_ < end_; }
  [[nodiscard]] bool is_done() const { return done_ == dag_.nodes.size(); }

  std::size_t take(Hand& /*hand*/) {
    for (std::size_t place = next_; place < end_;) {
      if (next_.compare_exchange_weak(place, place + 1)) return dag_.by_level[place];
    }
    return no_step;
  }

  void finish(std::size_t step, Hand& /*hand*/) {
    const std::size_t level = dag_.nodes[step].level;
    if (++done_ == dag_.level_ends[level] && level + 1 < dag_.level_ends.size())
      end_ = dag_.level_ends[level + 1];
  }

 private:
  const StepDag& dag_;
  alignas(cache_line_bytes) std::atomic<std::size_t> next_{0};
  std::atomic<std::size_t> end_{0};
  std::atomic<std::size_t> done_{0};
};

}  // namespace sennit::detail
