#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include <sennit/core/claim.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/team.hpp>
#include <sennit/core/wait.hpp>
#include <sennit/os/cpus.hpp>

namespace sennit {
namespace detail {

/// The threads of a `ThreadPool`, at an address that stays put when the pool moves.
///
/// One atomic word, `state_`, holds the run's number, whether the run still admits threads, and how
/// many are in it. The caller closes the run when its own call returns, and waits only for those
/// who got in. It is a template so that only a program that makes a pool spends time on compiling
/// it.
template <class Thread = std::thread>
class PoolThreads {
 public:
  explicit PoolThreads(int workers)
      : patience_(workers <= os::available_cpus() ? idle_patience : std::chrono::microseconds{0}) {
    threads_.reserve(to_size(workers - 1));
    try {
      for (int worker = 1; worker < workers; ++worker) {
        threads_.emplace_back([this, worker] { serve(worker); });
      }
    } catch (const std::system_error& error) {
      stop();
      fail(ErrorCode::out_of_memory, {"ThreadPool: could not start ", workers, " workers (",
                                      error.what(), "); ask for fewer."});
    } catch (...) {
      stop();
      throw;
    }
  }

  PoolThreads(const PoolThreads&) = delete;
  PoolThreads& operator=(const PoolThreads&) = delete;
  ~PoolThreads() { stop(); }

  [[nodiscard]] int size() const { return static_cast<int>(threads_.size()) + 1; }

  /// True in a forked child, which has none of the threads and must neither wake nor join them.
  [[nodiscard]] bool is_forked() const { return os::process_id() != process_; }

  void run(const Task& task) {
    const Claim claim{busy_, "ThreadPool"};
    task_ = &task;
    announce(open);
    task(0);
    state_.fetch_and(~open);
    wait_until([this] { return (state_.load(std::memory_order_acquire) & inside) == 0; });
  }

 private:
  static constexpr std::uint64_t inside = 0xffff;
  static constexpr std::uint64_t open = 0x10000;
  static constexpr std::uint64_t stopping = 0x20000;
  static constexpr std::uint64_t one_run = 0x40000;
  /// How long an idle thread polls before it sleeps: long enough to bridge the gap between two
  /// layers, and about what a few wake-ups cost.
  static constexpr std::chrono::microseconds idle_patience{200};

  void announce(std::uint64_t flag) {
    state_.fetch_add(one_run + flag);
    if (sleepers_.load() == 0 || is_forked()) return;
    // A thread that is going to sleep holds the lock from its last look at the state until it
    // waits, so taking the lock here keeps the wake-up from being lost.
    { const std::scoped_lock lock{mutex_}; }
    wake_.notify_all();
  }

  void stop() {
    announce(stopping);
    for (Thread& thread : threads_) thread.join();
  }

  void serve(int worker) {
    std::uint64_t state = 0;
    while ((state & stopping) == 0) {
      const auto has_news = [&, seen = state / one_run] { return state_.load() / one_run != seen; };
      if (!poll_for(patience_, has_news)) {
        std::unique_lock lock{mutex_};
        ++sleepers_;
        wake_.wait(lock, has_news);
        --sleepers_;
      }
      state = state_.load();
      while ((state & open) != 0) {
        if (!state_.compare_exchange_weak(state, state + 1)) continue;
        (*task_)(worker);
        state_.fetch_sub(1, std::memory_order_release);
        break;
      }
    }
  }

  std::atomic<std::uint64_t> state_{0};
  const Task* task_ = nullptr;
  std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int64_t process_ = os::process_id();
  std::chrono::microseconds patience_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Thread> threads_;
};

}  // namespace detail

/// A team that owns its worker threads, and joins them when it is destroyed. The caller of `run` is
/// worker 0.
///
/// An idle thread polls for 0.2 ms and then sleeps; with more workers than CPUs it sleeps at once.
/// A run does not wait for a thread that has yet to wake. Affinity is left alone. In a forked child
/// the caller does all the work.
class ThreadPool {
 public:
  /// Starts the threads. By default there is one worker for each CPU that the affinity mask and the
  /// container's quota allow.
  template <std::integral Count = int>
  explicit ThreadPool(Count workers = std::min(detail::os::available_cpus(), detail::max_workers))
      : threads_(new Threads(detail::require_workers("ThreadPool", workers))) {}

  [[nodiscard]] int size() const { return threads().size(); }
  void run(Task task) { threads().run(task); }

 private:
  using Threads = detail::PoolThreads<>;

  /// Joins and frees the threads. A forked child leaks them instead, since it cannot join them.
  struct Stop {
    void operator()(auto* threads) const {
      if (!threads->is_forked()) delete threads;
    }
  };

  [[nodiscard]] Threads& threads() const {
    if (!threads_)
      detail::fail({"ThreadPool: it has been moved from; each context needs its own."});
    return *threads_;
  }

  std::unique_ptr<Threads, Stop> threads_;
};

}  // namespace sennit
