#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <sennit/run/execution.hpp>

namespace sennit::detail {

/// The extents in which a model's inputs have been seen to differ. The first plan is made for its
/// shapes alone, and so computes all that follows from them once. Only an extent that then changes
/// is left open in later plans.
class VaryingExtents {
 public:
  void note(std::span<const InputView> inputs) {
    std::vector<std::size_t> ranks;
    Shape extents;
    for (const InputView& input : inputs) {
      ranks.push_back(input.shape.size());
      for (const int64_t extent : input.shape) extents.push_back(extent);
    }
    if (ranks != ranks_) {
      ranks_ = ranks;
      first_ = extents;
      varying_.clear();
    }
    for (std::size_t i = 0; i < extents.size(); ++i) {
      if (extents[i] == first_[i]) continue;
      varying_.resize(extents.size());
      varying_[i] = true;
    }
  }

  /// Returns what `PlanRequest::varying` takes.
  [[nodiscard]] const std::vector<bool>& flags() const { return varying_; }

 private:
  std::vector<std::size_t> ranks_;
  Shape first_;
  std::vector<bool> varying_;
};

/// A plan, and its executions that are not in use.
struct CachedPlan {
  Plan plan;
  FormulaValues values = plan.key.make_values();  ///< Room to test whether the plan serves a run.
  std::vector<std::unique_ptr<Execution>> idle{};
  std::size_t executions = 0;
  std::uint64_t last_use = 0;

  explicit CachedPlan(Plan made) : plan(std::move(made)) {}

  /// Returns the one execution of a plan that only one thread uses.
  Execution& sole_execution() {
    if (idle.empty()) idle.push_back(std::make_unique<Execution>(plan));
    return *idle.front();
  }
};

/// An execution of a plan that threads share, for the time of one run. It keeps the plan alive.
class BorrowedExecution {
 public:
  /// `mutex` guards the plan's idle executions.
  BorrowedExecution(std::shared_ptr<CachedPlan> cached, std::mutex& mutex)
      : cached_(std::move(cached)), mutex_(mutex) {
    {
      const std::scoped_lock lock{mutex_};
      if (!cached_->idle.empty()) {
        execution_ = std::move(cached_->idle.back());
        cached_->idle.pop_back();
        return;
      }
      cached_->idle.reserve(++cached_->executions);  // so that giving it back cannot fail
    }
    execution_ = std::make_unique<Execution>(cached_->plan);
  }
  BorrowedExecution(const BorrowedExecution&) = delete;
  BorrowedExecution& operator=(const BorrowedExecution&) = delete;
  ~BorrowedExecution() {
    const std::scoped_lock lock{mutex_};
    cached_->idle.push_back(std::move(execution_));
  }

  Execution& operator*() const { return *execution_; }

 private:
  std::shared_ptr<CachedPlan> cached_;
  std::mutex& mutex_;
  std::unique_ptr<Execution> execution_;
};

/// The plans that have been made for a graph, for one thread at a time.
class PlanSet {
 public:
  [[nodiscard]] int64_t size() const { return std::ssize(plans_); }

  /// Returns the oldest plan that serves these inputs, or null. So new plans never change the
  /// results for a shape that had one.
  const std::shared_ptr<CachedPlan>& find(std::span<const InputView> inputs) {
    return find_if(
        [&](CachedPlan& cached) { return cached.plan.key.serves(inputs, cached.values); });
  }

  template <class Serves>
  const std::shared_ptr<CachedPlan>& find_if(const Serves& serves) {
    for (const std::shared_ptr<CachedPlan>& cached : plans_) {
      if (!serves(*cached)) continue;
      cached->last_use = ++uses_;
      return cached;
    }
    return none_;
  }

  /// Adds a plan. If there are `most` already, the one that was used longest ago makes room.
  const std::shared_ptr<CachedPlan>& add(Plan plan, int64_t most) {
    if (size() >= most) {
      plans_.erase(std::min_element(plans_.begin(), plans_.end(), [](const auto& a, const auto& b) {
        return a->last_use < b->last_use;
      }));
    }
    plans_.push_back(std::make_shared<CachedPlan>(std::move(plan)));
    plans_.back()->last_use = ++uses_;
    return plans_.back();
  }

 private:
  std::vector<std::shared_ptr<CachedPlan>> plans_;
  std::shared_ptr<CachedPlan> none_;
  std::uint64_t uses_ = 0;
};

}  // namespace sennit::detail
