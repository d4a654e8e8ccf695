#pragma once

// All decisions of data-parallel training: who forms a round, when it may start, and whose turn it
// is on the server's link, which carries one transfer of weights at a time. It has no clock and
// moves no weights, so it also runs in virtual time.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <sennit/distributed/shard_queue.hpp>
#include <sennit/distributed/speeds.hpp>
#include <sennit/distributed/worker_tree.hpp>

namespace sennit::detail {

/// A type-erased `UpdatePolicy`.
struct Grouping {
  std::function<std::vector<Level>(std::span<const WorkerSpeed>)> levels;
  double max_staleness = std::numeric_limits<double>::infinity();
  bool is_synchronous = false;
};

template <UpdatePolicy Policy>
Grouping grouping_of(const Policy& policy) {
  Grouping grouping{[policy](auto workers) { return policy.levels(workers); }};
  if constexpr (requires { policy.max_staleness; })
    grouping.max_staleness = static_cast<double>(policy.max_staleness);
  if constexpr (requires { policy.is_synchronous; })
    grouping.is_synchronous = policy.is_synchronous;
  return grouping;
}

/// One cycle of a level of workers: they pull the weights, take local steps, and push the result.
struct Round {
  struct Member {
    int worker;
    std::vector<Shard> shards{};
    std::vector<Seconds> times{};  ///< The time that each shard took, which `finish` reads.
  };

  int64_t id;
  double weight;
  int priority;
  std::vector<Member> members{};  ///< The first member talks to the server.
  /// The total weight of the updates that were applied since this round's pull.
  double staleness = 0;
  /// The total weight of all rounds that have overlapped this one, which bounds `staleness`.
  double exposure = 0;
  bool has_pulled = false;  ///< Set when its pull starts.
  bool wants_push = false;

  [[nodiscard]] bool has_member(int worker) const {
    return std::ranges::find(members, worker, &Member::worker) != members.end();
  }
};

/// One transfer on the server's link: the pull or the push of a round.
struct LinkTurn {
  int64_t round;
  bool is_push;
};

class Coordinator {
 public:
  ShardQueue shard_queue;

  /// Each worker is in up to `rounds_at_once` rounds, whose steps it takes in their order. The
  /// `absent` ones may `join` later.
  Coordinator(int workers, Grouping grouping, ShardQueue shards, int64_t local_steps,
              int64_t speed_memory, std::size_t rounds_at_once = 1,
              const std::vector<int>& absent = {})
      : shard_queue(std::move(shards)),
        grouping_(std::move(grouping)),
        local_steps_(local_steps),
        rounds_at_once_(rounds_at_once),
        speeds_(workers, std::max(speed_memory, local_steps)),
        statuses_(to_size(workers + 1)) {
    for (const int worker : absent) speeds_.erase(worker);
    if (!(grouping_.max_staleness >= 0))
      fail({"max_staleness is ", std::to_string(grouping_.max_staleness),
            ", but must be at least 0."});
    regroup();
  }

  [[nodiscard]] bool is_done() const { return shard_queue.is_empty() && rounds_.empty(); }
  [[nodiscard]] bool is_alive(int worker) const { return speeds_.contains(worker); }
  [[nodiscard]] int living() const { return speeds_.count(); }
  [[nodiscard]] bool is_in_a_round(int worker) const {
    return !statuses_[to_size(worker)].rounds.empty();
  }
  /// True if no round can start until a worker joins.
  [[nodiscard]] bool lacks_workers() const {
    return living() < (shard_queue.is_in_lockstep() ? std::ssize(statuses_) - 1 : 1);
  }
  [[nodiscard]] const std::map<int64_t, Round>& rounds() const { return rounds_; }
  [[nodiscard]] WorkerTree tree() const { return make_tree(levels_, ranking_); }
  [[nodiscard]] int64_t regroupings() const { return regroupings_; }

  /// Returns the running round `id`, or null once it has ended.
  [[nodiscard]] Round* find(int64_t id) {
    const auto found = rounds_.find(id);
    return found != rounds_.end() ? &found->second : nullptr;
  }

  /// Starts the next round and queues its pull for the link, or returns null if none may start now.
  /// Only the level that has been idle longest may start, so the staleness bound starves no level.
  const Round* start() {
    const Level* next = nullptr;
    int64_t earliest = busy;
    for (const Level& level : levels_) {
      int64_t since = 0;
      for (const int worker : level.workers) {
        const WorkerStatus& status = status_of(worker);
        since = std::max(since, status.rounds.size() < rounds_at_once_ ? status.free_since : busy);
      }
      if (since < earliest) std::tie(next, earliest) = std::pair{&level, since};
    }
    if (next == nullptr || shard_queue.is_empty()) return nullptr;
    Round round{started_, next->weight, next->priority};
    double worst = 0;
    for (const auto& [id, other] : rounds_) {
      round.exposure += other.weight;
      worst = std::max(worst, other.exposure + round.weight);
    }
    if (std::max(worst, round.exposure) > grouping_.max_staleness) return nullptr;
    for (auto& [id, other] : rounds_) other.exposure += round.weight;
    assign_shards(*next, round);
    request({round.id, false}, round.priority);
    return &rounds_.emplace(started_++, std::move(round)).first->second;
  }

  void request_push(Round& round) {
    if (!std::exchange(round.wants_push, true)) request({round.id, true}, round.priority);
  }

  [[nodiscard]] const std::optional<LinkTurn>& transfer() const { return transfer_; }

  /// Starts the next transfer if the link is free, and returns whether it did. The transfer holds
  /// the link until `free_link`, or until its round ends.
  bool start_transfer() {
    while (!transfer_ && !link_.empty()) {
      const int64_t code = link_.pop().id;
      if (Round* round = find(code / 2)) {
        round->has_pulled = true;
        transfer_ = {code / 2, code % 2 == 1};
        return true;
      }
    }
    return false;
  }
  void free_link() { transfer_.reset(); }

  /// Takes the time of one transfer into a moving average. A sample counts as at most four times
  /// the average, since a worker that stalls says nothing of the link.
  void observe_transfer(Seconds time) {
    const Seconds usual = transfer_time_.value_or(time);
    transfer_time_ = std::max(usual + (std::min(time, 4 * usual) - usual) / 16, Seconds{1e-9});
  }

  /// Ends the round `id`, updates the speeds, regroups the workers, and returns the round. Its
  /// members' `times` must have been set.
  Round finish(int64_t id, bool was_applied) {
    Round round = release(id);
    for (auto& [number, other] : rounds_)
      other.staleness += was_applied && other.has_pulled ? round.weight : 0;
    for (const auto& [worker, shards, times] : round.members) {
      for (std::size_t i = 0; i < shards.size(); ++i)
        speeds_.observe(worker, times[i], shard_queue.frames(shards[i]));
    }
    const Seconds usual = speeds_.mean();
    for (const auto& [worker, shards, times] : round.members) {
      for (std::size_t i = 0; i < shards.size(); ++i) {
        shard_queue.observe(shards[i], times[i] * (usual / speeds_.per_frame(worker)));
        shard_queue.finish(shards[i]);
      }
    }
    regroup();
    return round;
  }

  /// Ends the round `id` with no update, and returns it. All of its shards are handed out again.
  Round cancel(int64_t id) {
    Round round = release(id);
    give_back(round, shard_queue);
    return round;
  }

  /// Removes a worker. Cancels its rounds, and returns them.
  std::vector<Round> drop(int worker) {
    std::vector<Round> cancelled;
    while (is_in_a_round(worker)) cancelled.push_back(cancel(status_of(worker).rounds.back()));
    speeds_.erase(worker);
    regroup();
    return cancelled;
  }

  /// Adds a worker, which counts as one of the mean speed until it has been measured.
  void join(int worker) {
    speeds_.insert(worker);
    status_of(worker).free_since = ended_;
    regroup();
  }

  /// Returns a copy of the shard queue as if all running rounds were cancelled, for a checkpoint.
  [[nodiscard]] ShardQueue shard_queue_at_rest() const {
    ShardQueue copy = shard_queue;
    for (auto round = rounds_.rbegin(); round != rounds_.rend(); ++round)
      give_back(round->second, copy);
    return copy;
  }

 private:
  static constexpr int64_t busy = std::numeric_limits<int64_t>::max();

  /// What the coordinator tracks for each worker.
  struct WorkerStatus {
    std::vector<int64_t> rounds;
    int64_t free_since = 0;  ///< The count of ended rounds when one of the worker's last ended.
    int group = 0;           ///< The lowest rank in the worker's level.
  };

  [[nodiscard]] WorkerStatus& status_of(int worker) { return statuses_[to_size(worker)]; }

  /// Queues a transfer for the link. Priorities age: for each step of priority, at most four later
  /// transfers go first.
  void request(LinkTurn transfer, int priority) {
    link_.push({2 * transfer.round + (transfer.is_push ? 1 : 0),
                Seconds{static_cast<double>(requests_++)}, Seconds{4.0 * priority}});
  }

  /// Gives the level's workers their shards for `round`. At the end of the data, workers that get
  /// none stay out of the round.
  void assign_shards(const Level& level, Round& round) {
    for (const int worker : level.workers) round.members.push_back({worker});
    for (int64_t step = 0; step < local_steps_ && !shard_queue.is_empty(); ++step) {
      for (std::size_t i = 0; i < level.workers.size(); ++i) {
        if (auto shard = shard_queue.take(level.workers[i],
                                          level.batch_shares.empty() ? 1 : level.batch_shares[i]))
          round.members[i].shards.push_back(std::move(*shard));
      }
    }
    std::erase_if(round.members, [](const Round::Member& one) { return one.shards.empty(); });
    for (const Round::Member& one : round.members) status_of(one.worker).rounds.push_back(round.id);
  }

  Round release(int64_t id) {
    Round round = std::move(rounds_.extract(id).mapped());
    if (transfer_ && transfer_->round == id) transfer_.reset();
    ++ended_;
    for (const Round::Member& one : round.members) {
      std::erase(status_of(one.worker).rounds, id);
      status_of(one.worker).free_since = ended_;
    }
    return round;
  }

  /// Returns the round's shards, the last one first, so that they are dealt again as they were.
  static void give_back(const Round& round, ShardQueue& to) {
    std::vector<Shard> shards;
    for (const Round::Member& one : round.members)
      shards.insert(shards.end(), one.shards.begin(), one.shards.end());
    std::ranges::sort(shards, std::greater{}, &Shard::number);
    for (Shard& shard : shards) to.give_back(std::move(shard));
  }

  /// Returns one level of all workers, whose weight is the sum of the levels' weights.
  static Level merged(const std::vector<Level>& levels) {
    Level all{.weight = 0};
    for (const Level& level : levels) {
      all.workers.insert(all.workers.end(), level.workers.begin(), level.workers.end());
      all.weight += level.weight;
    }
    std::ranges::sort(all.workers);
    return all;
  }

  void regroup() {
    ranking_ = speeds_.ranking(shard_queue.mean_frames());
    if (transfer_time_) {
      const Seconds transfers = 2 * *transfer_time_;
      for (WorkerSpeed& one : ranking_)
        one.link_share = transfers / (transfers + static_cast<double>(local_steps_) * one.step);
    }
    if (lacks_workers()) return levels_.clear();
    std::vector<Level> levels = grouping_.levels(ranking_);
    require_valid(levels);
    if (shard_queue.is_in_lockstep()) levels = {merged(levels)};
    bool changed = false;
    for (const Level& level : levels) {
      const int group = std::ranges::min(level.workers);
      for (const int worker : level.workers)
        changed |= std::exchange(status_of(worker).group, group) != group;
    }
    regroupings_ += changed && !levels_.empty() ? 1 : 0;
    levels_ = std::move(levels);
  }

  void require_valid(const std::vector<Level>& levels) const {
    std::vector<int> counts(statuses_.size());
    const auto is_sound = [](double factor) { return factor > 0 && factor <= 1e6; };
    for (const Level& level : levels) {
      if (level.workers.empty() || !is_sound(level.weight) || level.priority < 0)
        fail(
            {"each of the policy's levels needs a worker, a weight above 0 and a priority from "
             "0."});
      if (!level.batch_shares.empty() && (level.batch_shares.size() != level.workers.size() ||
                                          !std::ranges::all_of(level.batch_shares, is_sound)))
        fail({"a level's batch_shares must be empty, or have one above 0 for each worker."});
      for (const int worker : level.workers) {
        if (!is_alive(worker)) fail({"the policy names worker ", worker, ", but there is none."});
        ++counts[to_size(worker)];
      }
    }
    if (levels.empty()) fail({"the policy leaves out every worker."});
    for (const WorkerSpeed& one : ranking_) {
      const int count = counts[to_size(one.worker)];
      if (count > 1)
        fail(
            {"the policy puts worker ", one.worker, " into ", count, " levels, but may into one."});
      if (count == 0 && shard_queue.is_in_lockstep())
        fail({"the policy leaves out worker ", one.worker, ", whose partition no other has."});
    }
  }

  Grouping grouping_;
  int64_t local_steps_;
  std::size_t rounds_at_once_;
  Speeds speeds_;
  std::vector<WorkerStatus> statuses_;  ///< Indexed by rank.
  std::vector<WorkerSpeed> ranking_;
  std::vector<Level> levels_;
  std::map<int64_t, Round> rounds_;
  WaitingJobs<FifoT> link_;
  std::optional<LinkTurn> transfer_;
  std::optional<Seconds> transfer_time_;
  int64_t requests_ = 0;
  int64_t started_ = 0;
  int64_t ended_ = 0;
  int64_t regroupings_ = 0;
};

}  // namespace sennit::detail
