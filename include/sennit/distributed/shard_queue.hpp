#pragma once

// Hands out the data in shards. A shard is the batch of one worker's local step.
// The queue's keys in a checkpoint start with "dealer", which is part of the file format.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/schedule/job_orders.hpp>
#include <sennit/schedule/time_estimates.hpp>
#include <sennit/train/batches.hpp>

namespace sennit::detail {

struct Shard {
  int64_t pool = 0;
  int64_t epoch = 0;
  /// The shard's index among all shards of the run. It keys the step's dropout.
  int64_t number = 0;
  std::vector<int64_t> items{};

  static auto fields(auto& self) { return std::tie(self.number, self.items); }
};

/// A type-erased `JobOrder`. It returns the jobs' ids in the order in which they start.
using Ordering = std::function<std::vector<int64_t>(std::span<const sennit::Job> jobs)>;

template <JobOrder Order>
Ordering ordering_of(const Order& order) {
  return [order](std::span<const sennit::Job> jobs) {
    WaitingJobs waiting{order};
    for (const sennit::Job& job : jobs) waiting.push(job);
    std::vector<int64_t> ids;
    while (!waiting.empty()) ids.push_back(waiting.pop().id);
    return ids;
  };
}

/// Partitions that may differ are trained in *lockstep*. All workers take one step in each
/// round, and an epoch has as many steps as the largest partition has batches. A smaller partition
/// has its batches split to give that many, and one that is too small for that is repeated.
struct LockstepRule {
  int64_t least_items = 1;  ///< No batch is split into smaller shards than this.
};

/// The shards that are left to train on. They come from one *pool* of items for all workers, or, if
/// the data is partitioned, from one pool for each worker.
class ShardQueue {
 public:
  ShardQueue(const std::vector<std::vector<std::int32_t>>& pools, BatchOptions options,
             double epochs, int workers, Ordering ordering,
             std::optional<LockstepRule> lockstep = {})
      : workers_per_pool_(pools.size() == 1 ? workers : 1), ordering_(std::move(ordering)) {
    for (const std::vector<std::int32_t>& lengths : pools) {
      pools_.push_back({lengths, Batches{lengths, options}});
      items_ += std::ssize(lengths);
      most_items_ = std::max<int64_t>(most_items_, std::ssize(lengths));
      ++options.seed;
    }
    epoch_work_ = items_;
    budget_ = std::llround(std::min(epochs * static_cast<double>(items_), 1e18));
    if (!lockstep || pools_.size() == 1) return;
    least_items_ = lockstep->least_items;
    for (const Pool& pool : pools_) epoch_steps_ = std::max(epoch_steps_, pool.batches.count());
    epoch_work_ = epoch_steps_ * std::ssize(pools_);
    const double steps = std::ceil(std::min(epochs * static_cast<double>(epoch_steps_), 1e14));
    budget_ = std::llround(steps) * std::ssize(pools_);
  }

  [[nodiscard]] bool is_empty() const { return handed_out_ >= budget_; }
  /// The work that is finished, in epochs.
  [[nodiscard]] double time() const {
    return static_cast<double>(done_) / static_cast<double>(epoch_work_);
  }

  [[nodiscard]] bool is_in_lockstep() const { return epoch_steps_ > 0; }
  /// In lockstep, the size of the worker's partition over that of the largest. Otherwise 0.
  [[nodiscard]] double partition_size(int worker) const {
    if (!is_in_lockstep()) return 0;
    return static_cast<double>(pools_[to_size(worker - 1)].lengths.size()) /
           static_cast<double>(most_items_);
  }

  /// The number of frames in the shard's batch, padding included.
  [[nodiscard]] int64_t frames(const Shard& shard) const {
    int64_t longest = 1;
    for (const int64_t item : shard.items)
      longest = std::max<int64_t>(longest, pools_[to_size(shard.pool)].lengths[to_size(item)]);
    return longest * std::ssize(shard.items);
  }
  [[nodiscard]] double mean_frames() const { return mean_frames_; }

  /// Returns the worker's next shard, whose size is `share` times that of the next batch, or
  /// nothing once all work has been handed out. A shard never spans two epochs.
  std::optional<Shard> take(int worker, double share) {
    if (is_empty()) return {};
    const int64_t index = pools_.size() == 1 ? 0 : worker - 1;
    Pool& pool = pools_[to_size(index)];
    if (pool.ready.empty()) queue_next_epoch(index);
    Shard shard{index, pool.ready.front().epoch, number_++};
    const auto whole = static_cast<double>(pool.taken + std::ssize(pool.ready.front().items));
    int64_t wanted = std::max<int64_t>(std::llround(share * whole), 1);
    if (!is_in_lockstep()) wanted = std::min(wanted, budget_ - handed_out_);
    while (wanted > 0 && !pool.ready.empty() && pool.ready.front().epoch == shard.epoch) {
      std::vector<int64_t>& from = pool.ready.front().items;
      const int64_t count = std::min<int64_t>(wanted, std::ssize(from));
      shard.items.insert(shard.items.end(), from.begin(), from.begin() + count);
      from.erase(from.begin(), from.begin() + count);
      wanted = share == 1 ? 0 : wanted - count;
      pool.taken = from.empty() ? 0 : pool.taken + count;
      if (from.empty()) pool.ready.pop_front();
    }
    handed_out_ += work_of(shard);
    return shard;
  }

  /// Every shard that was taken must end in `finish`, which counts it as done, or in `give_back`,
  /// which queues it again.
  void finish(const Shard& shard) { done_ += work_of(shard); }
  void give_back(Shard shard) {
    Pool& pool = pools_[to_size(shard.pool)];
    handed_out_ -= work_of(shard);
    if (shard.number + 1 == number_) --number_;  // so that it gets the same dropout again
    pool.taken = 0;
    pool.ready.push_front(std::move(shard));
  }

  /// Records a shard's time, for later estimates. `time` is what a worker of the mean speed would
  /// have taken.
  void observe(const Shard& shard, Seconds time) {
    estimates_.observe(kind_of(shard), time);
    per_frame_.add(time / frames(shard), 64);
  }

  /// Adds the position in the data to a checkpoint. Every shard that was taken must have been
  /// finished or given back.
  void store(TensorDict& dict) const {
    std::vector<int64_t> shards;
    std::vector<int64_t> items;
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      for (const Shard& shard : pools_[i].ready) {
        shards.insert(shards.end(), {shard.pool, shard.epoch, std::ssize(shard.items)});
        items.insert(items.end(), shard.items.begin(), shard.items.end());
      }
      TensorDict own;
      pools_[i].batches.store(own);
      copy_part(own, "", dict, prefix(i));
    }
    dict.metadata["dealer.pools"] = std::to_string(pools_.size());
    dict.metadata[lockstep_key] = is_in_lockstep() ? "true" : "false";
    dict.set("dealer/counts", std::array{done_, number_}, {2});
    dict.set("dealer/shards", shards, {std::ssize(shards) / 3, 3});
    dict.set("dealer/items", items, {std::ssize(items)});
  }

  /// Restores the position in the data. An error leaves this object unusable, so load into a copy.
  void load(const TensorDict& dict) {
    require_setting(dict, "dealer.pools", std::to_string(pools_.size()));
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      TensorDict own;
      copy_part(dict, prefix(i), own, "");
      pools_[i].batches.load(own);
      pools_[i].ready.clear();
    }
    const auto counts = stored_values<int64_t, 2>(dict, "dealer/counts");
    for (const int64_t count : counts) require_in_range({"dealer/counts", "a count"}, count, 0);
    done_ = counts[0];
    if (dict.metadata.contains(lockstep_key)) {
      require_setting(dict, lockstep_key, is_in_lockstep() ? "true" : "false");
    } else if (is_in_lockstep()) {  // version 1 always counted items
      const double epochs = static_cast<double>(done_) / static_cast<double>(items_);
      done_ = std::llround(epochs * static_cast<double>(epoch_steps_)) * std::ssize(pools_);
    }
    handed_out_ = done_;
    number_ = counts[1];
    const auto shards = dict.get<int64_t>("dealer/shards");
    const auto items = dict.get<int64_t>("dealer/items");
    std::span<const int64_t> rest = items;
    for (std::size_t i = 0; i + 3 <= shards.size(); i += 3) {
      const auto pool = to_size(shards[i]);
      const auto count = to_size(shards[i + 2]);
      const auto exists = [&](int64_t item) { return to_size(item) < pools_[pool].lengths.size(); };
      if (pool >= pools_.size() || count == 0 || count > rest.size() ||
          !std::ranges::all_of(rest.first(count), exists))
        fail({"shard ", i / 3, " of \"dealer/shards\" does not fit the data."});
      pools_[pool].ready.push_back(
          {shards[i], shards[i + 1], 0, {rest.begin(), rest.begin() + shards[i + 2]}});
      mean_frames_ = static_cast<double>(frames(pools_[pool].ready.front()));
      rest = rest.subspan(count);
    }
    if (!rest.empty()) fail({"\"dealer/items\" has items that are in no shard."});
  }

 private:
  struct Pool {
    std::vector<std::int32_t> lengths;
    Batches batches;
    std::deque<Shard> ready{};
    int64_t taken = 0;  ///< The items already taken from the first shard of `ready`.
  };

  static constexpr const char* lockstep_key = "dealer.lockstep";

  /// Progress is counted in items, or in lockstep in shards.
  [[nodiscard]] int64_t work_of(const Shard& shard) const {
    return is_in_lockstep() ? 1 : std::ssize(shard.items);
  }

  /// The batches of a pool's next epoch. In lockstep the largest are split, until there is one for
  /// each step.
  [[nodiscard]] std::vector<std::vector<int64_t>> next_batches(Pool& pool) const {
    std::vector<std::vector<int64_t>> batches;
    for (const int64_t epoch = pool.batches.epoch(); pool.batches.epoch() == epoch;)
      batches.push_back(pool.batches.next());
    if (std::ssize(batches) >= epoch_steps_) return batches;

    std::vector<int64_t> pieces(batches.size(), 1);
    // For each batch: the size of its smallest piece after one more split, and its index.
    std::priority_queue<std::pair<int64_t, std::size_t>> splits;
    for (std::size_t i = 0; i < batches.size(); ++i) splits.emplace(std::ssize(batches[i]) / 2, i);
    for (int64_t count = std::ssize(batches);
         count < epoch_steps_ && splits.top().first >= least_items_; ++count) {
      const std::size_t i = splits.top().second;
      splits.pop();
      ++pieces[i];
      splits.emplace(std::ssize(batches[i]) / (pieces[i] + 1), i);
    }
    std::vector<std::vector<int64_t>> all;
    for (std::size_t i = 0; i < batches.size(); ++i) {
      for (int64_t piece = 0; piece < pieces[i]; ++piece) {
        const Range own = detail::share(std::ssize(batches[i]), pieces[i], piece);
        all.emplace_back(batches[i].begin() + own.begin, batches[i].begin() + own.end);
      }
    }
    return all;
  }

  /// Returns the key under which a shard's time is estimated: its frames, in buckets of a quarter
  /// octave.
  [[nodiscard]] std::string kind_of(const Shard& shard) const {
    return std::to_string(std::llround(4 * std::log2(static_cast<double>(frames(shard)))));
  }

  /// Queues the shards of a pool's next epoch, sorted by the job order. A shard's arrival time is
  /// when it would start in the shuffled order.
  void queue_next_epoch(int64_t index) {
    Pool& pool = pools_[to_size(index)];
    std::vector<Shard> shards;
    std::vector<sennit::Job> jobs;
    const Seconds per_frame = per_frame_.count > 0 ? per_frame_.value : Seconds{1e-6};
    Seconds arrival{};
    int64_t all_frames = 0;
    const int64_t epoch = pool.batches.epoch();
    for (std::vector<int64_t>& items : next_batches(pool)) {
      const Shard& shard = shards.emplace_back(Shard{index, epoch, 0, std::move(items)});
      const std::string kind = kind_of(shard);
      jobs.push_back(
          {std::ssize(jobs), arrival,
           estimates_.knows(kind) ? estimates_.estimate(kind) : per_frame * frames(shard)});
      arrival += jobs.back().estimate / workers_per_pool_;
      all_frames += frames(shard);
    }
    mean_frames_ = static_cast<double>(all_frames) / static_cast<double>(shards.size());
    for (const int64_t id : ordering_(jobs)) pool.ready.push_back(std::move(shards[to_size(id)]));
  }

  static std::string prefix(std::size_t pool) { return "pool" + std::to_string(pool) + '/'; }

  static void copy_part(const TensorDict& from, const std::string& old_prefix, TensorDict& to,
                        const std::string& new_prefix) {
    const auto copy = [&](const auto& entries, auto& into) {
      for (const auto& [key, value] : entries) {
        if (key.starts_with(old_prefix)) into[new_prefix + key.substr(old_prefix.size())] = value;
      }
    };
    copy(entries_of(from), entries_of(to));
    copy(from.metadata, to.metadata);
  }

  int workers_per_pool_;  ///< The number of workers that draw on each pool.
  Ordering ordering_;
  std::vector<Pool> pools_;
  TimeEstimates estimates_{32};
  MovingAverage per_frame_;
  double mean_frames_ = 1;
  int64_t items_ = 0;
  int64_t most_items_ = 0;   ///< The size of the largest pool.
  int64_t epoch_steps_ = 0;  ///< In lockstep, each worker's steps in an epoch. Otherwise 0.
  int64_t least_items_ = 1;
  // The next four are in the unit of `work_of`.
  int64_t epoch_work_ = 0;
  int64_t budget_ = 0;
  int64_t handed_out_ = 0;
  int64_t done_ = 0;

  int64_t number_ = 0;  ///< The number that the next shard gets.
};

}  // namespace sennit::detail
