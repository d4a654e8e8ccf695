#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <sennit/core/team.hpp>
#include <sennit/schedule/job_orders.hpp>
#include <sennit/schedule/time_estimates.hpp>

namespace sennit {

/// Runs functions on a team's workers, one on each at a time, in a policy's order. It times them,
/// and so learns the estimates. Any thread may call it; a running job may `submit` and `close`.
template <JobOrder Order = FifoT>
class JobQueue {
 public:
  explicit JobQueue(Order order = {}, TimeEstimates estimates = TimeEstimates{})
      : waiting_(std::move(order)), estimates_(std::move(estimates)) {}

  /// Queues `work` as a job. Its estimate is the one given, or else what jobs of its `kind` have
  /// taken so far. The future gets its result or its exception.
  template <std::invocable Work>
  std::future<std::invoke_result_t<Work>> submit(std::string kind, Work work,
                                                 std::optional<Seconds> estimate = {}) {
    const auto task =
        std::make_shared<std::packaged_task<std::invoke_result_t<Work>()>>(std::move(work));
    auto result = task->get_future();
    const std::scoped_lock lock{mutex_};
    if (closed_) detail::fail({"JobQueue: it has been closed, and takes no more jobs."});
    waiting_.push({submitted_, clock_(), estimate.value_or(estimates_.estimate(kind))});
    entries_[submitted_++] = {std::move(kind), [task] { (*task)(); }};
    changed_.notify_one();
    return result;
  }

  /// Runs jobs on `team`, and returns once no job waits or runs.
  template <class T>
    requires Team<std::remove_cvref_t<T>>
  void run(T&& team) {
    enter(team, false);
  }

  /// Runs jobs on `team` as `run` does, but also waits for jobs that are yet to come, until
  /// `close`.
  template <class T>
    requires Team<std::remove_cvref_t<T>>
  void serve(T&& team) {
    enter(team, true);
  }

  /// Refuses further jobs. Those that are already in the queue still run.
  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_all();
  }

  [[nodiscard]] TimeEstimates estimates() const {
    const std::scoped_lock lock{mutex_};
    return estimates_;
  }

 private:
  struct Entry {
    std::string kind;
    std::function<void()> run;
  };

  void enter(auto& team, bool until_closed) {
    // NOLINTNEXTLINE(bugprone-exception-escape): a job's exception goes to its future
    const auto worker = [&, this](int /*worker*/) noexcept { work(until_closed); };
    team.run(Task{worker});
  }

  void work(bool until_closed) {
    std::unique_lock lock{mutex_};
    while (true) {
      changed_.wait(
          lock, [&] { return !waiting_.empty() || (running_ == 0 && (closed_ || !until_closed)); });
      if (waiting_.empty()) return;
      Entry entry = std::move(entries_.extract(waiting_.pop().id).mapped());
      ++running_;
      lock.unlock();
      const detail::Stopwatch watch;
      std::exchange(entry.run, {})();
      const Seconds time = watch();
      lock.lock();
      estimates_.observe(entry.kind, time);
      if (--running_ == 0) changed_.notify_all();
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  detail::Stopwatch clock_;
  WaitingJobs<Order> waiting_;
  TimeEstimates estimates_;
  std::map<std::int64_t, Entry> entries_;
  std::int64_t submitted_ = 0;
  std::int64_t running_ = 0;
  bool closed_ = false;
};

}  // namespace sennit
