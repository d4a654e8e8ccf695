#pragma once

// Runs several jobs at once on one team of worker threads.
//
// The team is entered once. Each worker then has a context of its own, a *lane*, on which it runs
// whole operators. A lane opens each of its jobs to the other workers, and those that have no
// operator of their own take some of the job's tiles.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include <sennit/core/context.hpp>

namespace sennit::detail {

/// The source of the work that a `WorkerGroup` runs, such as a ready queue of operators. Workers
/// call its functions concurrently, in the kernels' floating-point mode, and any one worker must be
/// able to finish all the work alone.
class WorkSource {
 public:
  /// Runs all the work that `worker` can find now, on that worker's context `lane`.
  virtual void work(int worker, Context& lane) = 0;
  /// True if a call of `work` may find something to run now.
  [[nodiscard]] virtual bool has_work() const = 0;
  [[nodiscard]] virtual bool is_done() const = 0;

  /// True once `stop` has been called, as it is after an exception. `work` must then start nothing
  /// more.
  [[nodiscard]] bool is_stopped() const { return stopped_.load(std::memory_order_relaxed); }
  void stop() { stopped_.store(true, std::memory_order_relaxed); }

 protected:
  ~WorkSource() = default;

 private:
  std::atomic<bool> stopped_{false};
};

class WorkerGroup final : public RunnerExtension {
 public:
  explicit WorkerGroup(int workers) {
    for (int worker = 0; worker < workers; ++worker) {
      auto lane = std::make_unique<Lane>(workers, worker);
      lanes_.push_back(lane.get());
      contexts_.push_back(make_context(std::unique_ptr<Runner>{std::move(lane)}));
    }
  }

  /// Runs `source` on the workers of `context`. Rethrows the first exception, once all workers have
  /// stopped.
  static void run(Context& context, WorkSource& source) {
    Runner& runner = runner_of(context);
    runner.run({}, [&](std::byte* /*shared*/, const auto& execute) {
      WorkerGroup& group = of(runner);
      execute(keeping_subnormals(SinglePhaseJob{
          runner.workers(), std::numeric_limits<double>::max(), Workspace{},
          [&](int64_t worker, Worker& /*own*/) { group.serve(to_size(worker), source); }}));
      group.level();
    });
  }

  /// Gives each lane of `context` this scratch memory, so that `run` allocates nothing.
  static void reserve(Context& context, Workspace workspace) {
    Runner& runner = runner_of(context);
    runner.run({}, [&](std::byte* /*shared*/, const auto& /*execute*/) {
      for (Lane* lane : of(runner).lanes_) lane->grow(workspace);
    });
  }

  [[nodiscard]] int64_t bytes() const override {
    int64_t total = 0;
    for (const Lane* lane : lanes_) total += lane->held().bytes_for(1);
    return total;
  }

 private:
  /// One worker's runner. It holds the shared scratch memory of its own jobs, and the per-worker
  /// scratch memory that its worker uses in any lane's job.
  class Lane final : public Runner {
   public:
    Lane(int workers, int worker) : Runner(workers, worker) {}

    [[nodiscard]] Workspace held() const { return {std::ssize(scratch_), std::ssize(own_)}; }

    void grow(Workspace needed) override {
      Runner::grow({.shared_bytes = needed.shared_bytes});
      worker_bytes_ = needed.worker_bytes;
      lend_to(*this);
    }

    /// Returns how many other workers are helping with this lane's job, or -1 if it has no open
    /// job.
    [[nodiscard]] int helpers() const {
      const unsigned state = state_.load(std::memory_order_relaxed);
      return (state & open) != 0 ? static_cast<int>(state & ~open) : -1;
    }

    /// Joins the open job of `other`, if it has one, and runs tiles until none is left. Joining
    /// raises the count in `other.state_`, which keeps the job and its task alive until this worker
    /// has left.
    void help(Lane& other) {
      unsigned state = other.state_.load(std::memory_order_relaxed);
      if ((state & open) == 0 || !other.state_.compare_exchange_strong(state, state + 1)) return;
      try {
        lend_to(other);
        (*other.task_)(static_cast<int>(self_));
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the owner does it alone
      }
      other.state_.fetch_and(~open);  // no tile is left
      other.state_.fetch_sub(1);
    }

   private:
    static constexpr unsigned open = 1U << 31U;

    void lend_to(Lane& owner) {
      if (std::ssize(own_) < owner.worker_bytes_)
        own_ = AlignedVector<std::byte>(to_size(round_up(owner.worker_bytes_, cache_line_bytes)));
      owner.slots_[self_].scratch = own_.data();
    }

    /// Opens `task` to helpers and works on it. `task` lies on this stack frame, so the job is then
    /// closed, and every helper that joined is waited for.
    void enter_team(Task task) override {
      task_ = &task;
      state_.store(open, std::memory_order_release);
      task(static_cast<int>(self_));
      if (state_.fetch_and(~open) != open)
        wait_until([this] { return state_.load(std::memory_order_acquire) == 0; });
    }

    AlignedVector<std::byte> own_;
    int64_t worker_bytes_ = 0;
    const Task* task_ = nullptr;
    /// The `open` bit, plus the number of helpers.
    alignas(2 * cache_line_bytes) std::atomic<unsigned> state_{0};
  };

  static WorkerGroup& of(Runner& runner) {
    if (!runner.extension) runner.extension = std::make_unique<WorkerGroup>(runner.workers());
    return static_cast<WorkerGroup&>(*runner.extension);
  }

  /// Returns the other lane whose open job has the fewest helpers, or null if none has an open job.
  [[nodiscard]] Lane* neediest(std::size_t worker) const {
    Lane* best = nullptr;
    int fewest = std::numeric_limits<int>::max();
    for (std::size_t i = 1; i < lanes_.size() && fewest > 0; ++i) {
      Lane* lane = lanes_[(worker + i) % lanes_.size()];
      if (const int helpers = lane->helpers(); helpers >= 0 && helpers < fewest) {
        best = lane;
        fewest = helpers;
      }
    }
    return best;
  }

  void serve(std::size_t worker, WorkSource& source) try {
    const auto is_over = [&] { return source.is_stopped() || source.is_done(); };
    while (!is_over()) {
      if (source.has_work()) {
        source.work(static_cast<int>(worker), contexts_[worker]);
      } else if (Lane* other = neediest(worker)) {
        lanes_[worker]->help(*other);
      } else {
        wait_until(
            [&, this] { return source.has_work() || neediest(worker) != nullptr || is_over(); });
      }
    }
  } catch (...) {
    source.stop();
    throw;
  }

  /// Grows every lane's scratch memory to the largest of them. Any lane may get any operator in the
  /// next run, and must not have to allocate then.
  void level() {
    Workspace most;
    for (const Lane* lane : lanes_) most = most.covering(lane->held());
    for (Lane* lane : lanes_) lane->grow(most);
  }

  std::vector<Context> contexts_;
  std::vector<Lane*> lanes_;
};

}  // namespace sennit::detail
