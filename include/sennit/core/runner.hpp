#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/aligned.hpp>
#include <sennit/core/claim.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/float_mode.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/team.hpp>
#include <sennit/core/tile_scheduler.hpp>

namespace sennit::detail {

/// The inside of a `Context`: runs jobs on a team, in scratch memory that only grows.
class Runner {
 public:
  explicit Runner(int workers) : slots_(to_size(require_workers("Context", workers))) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  [[nodiscard]] int workers() const { return static_cast<int>(slots_.size()); }
  [[nodiscard]] std::span<std::byte> scratch() { return scratch_; }

  void reserve(Workspace workspace) {
    const Claim claim{busy_, "Context"};
    grow(workspace);
    // OpenMP, for one, allocates and starts its threads when it is first entered.
    const auto nothing = [](int /*worker*/) noexcept {};
    if (workers() > 1 && !std::exchange(started_, true)) enter_team(Task{nothing});
  }

  void run(const Job& job) {
    const Claim claim{busy_, "Context"};
    grow(job.workspace());
    dispatch(job);
  }

  /// For a job that must lay things out in its shared scratch before it knows its phases:
  /// `body(shared, execute)` makes it, and calls `execute(job)`.
  template <class Body>
  void run(Workspace workspace, const Body& body) {
    const Claim claim{busy_, "Context"};
    grow(workspace);
    body(scratch_.data(), [this](const Job& job) { dispatch(job); });
  }

 private:
  virtual void enter_team(Task task) = 0;

  void dispatch(const Job& job) {
    if (workers() == 1 || job.cost() < least_shared_cost) return run_alone(job);
    TileScheduler scheduler{job, slots_, scratch_.data()};
    const auto work = [&scheduler](int worker) noexcept { scheduler.work_as(worker); };
    enter_team(Task{work});
    scheduler.finish();
  }

  void grow(Workspace needed) {
    if (needed.shared_bytes <= held_.shared_bytes && needed.worker_bytes <= held_.worker_bytes) {
      return;
    }
    const Workspace next{
        round_up(std::max(needed.shared_bytes, held_.shared_bytes), cache_line_bytes),
        round_up(std::max(needed.worker_bytes, held_.worker_bytes), cache_line_bytes)};
    scratch_ = AlignedVector<std::byte>(to_size(next.bytes_for(workers())));
    held_ = next;
    std::byte* start = scratch_.data() + next.shared_bytes;
    for (WorkerSlot& slot : slots_) slot.scratch = std::exchange(start, start + next.worker_bytes);
  }

  void run_alone(const Job& job) {
    const KernelFloatMode mode;
    for (int64_t phase = 0, phases = job.phases(); phase < phases; ++phase) {
      Worker worker{scratch_.data(), slots_.front().scratch};
      for (int64_t tile = 0, tiles = job.tiles(phase); tile < tiles; ++tile) {
        job.run(phase, tile, worker);
      }
    }
  }

  std::vector<WorkerSlot> slots_;
  AlignedVector<std::byte> scratch_;
  Workspace held_;
  std::atomic<bool> busy_{false};
  bool started_ = false;
};

template <Team T>
class TeamRunner final : public Runner {
 public:
  explicit TeamRunner(T team) : Runner(static_cast<int>(team.size())), team_(std::move(team)) {}

 private:
  void enter_team(Task task) override { team_.run(task); }

  T team_;
};

}  // namespace sennit::detail
