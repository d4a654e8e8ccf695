#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <functional>
#include <iterator>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/seconds.hpp>

namespace sennit {

struct WorkerSpeed {
  int worker = 1;  ///< The worker's rank.
  Seconds step{};  ///< The measured time of a batch of the mean size. Above 0.
  /// The time that its recent steps took beyond what was expected, as a share of the expected time.
  double delay = 0;
  /// The share of the server's link that it would take in a level of its own: the time of a pull
  /// and a push, over that of its whole round. It is 1 until a transfer has been measured,
  /// and under `overlaps_transfers`, where none is.
  double link_share = 1;
};

/// Workers that pull the same weights, take their local steps, and average before they push. The
/// server applies `w += weight * difference` on arrival, whatever other levels are doing.
struct Level {
  /// The workers' ranks. They average along a binary tree, in this order.
  std::vector<int> workers{};
  double weight = 1;
  int priority = 0;  ///< The server's link serves lower numbers first.
  /// Each worker's batch size over the usual one. If empty, all have 1.
  std::vector<double> batch_shares{};
};

/// Puts the workers into levels. It is asked again after every update, and when workers come or go,
/// with the workers from the fastest to the slowest. One that it leaves out waits meanwhile.
///
/// An update's *staleness* is the sum of the weights of those that the server applied between its
/// pull and its push. If the policy has a `max_staleness`, no round starts that could break it.
///
/// A policy whose `is_synchronous` is true has one level, which waits for a stalled worker until
/// the time-out. With one local step its workers send gradients, and the server runs the optimiser.
template <class P>
concept UpdatePolicy =
    std::copyable<P> && requires(const P policy, std::span<const WorkerSpeed> workers) {
      { policy.levels(workers) } -> std::same_as<std::vector<Level>>;
    };

/// Averaging: one level, which waits for its slowest worker.
struct Synchronous {
  static constexpr bool is_synchronous = true;

  [[nodiscard]] static std::vector<Level> levels(std::span<const WorkerSpeed> workers) {
    Level all;
    for (const WorkerSpeed& one : workers) all.workers.push_back(one.worker);
    std::ranges::sort(all.workers);  // so that timing does not decide who gets which batch
    return {all};
  }
};

/// Like `Synchronous`, but with batch sizes in proportion to speed. The mean size is unchanged.
struct Proportional {
  static constexpr bool is_synchronous = true;

  [[nodiscard]] static std::vector<Level> levels(std::span<const WorkerSpeed> workers) {
    Level all;
    double mean = 0;
    for (const WorkerSpeed& one : workers)
      mean += 1 / one.step.count() / static_cast<double>(workers.size());
    for (const WorkerSpeed& one : workers) {
      all.workers.push_back(one.worker);
      all.batch_shares.push_back(1 / one.step.count() / mean);
    }
    return {all};
  }
};

/// Asynchronous SGD: nobody waits for anybody, and each of n workers' updates counts 1 / n.
struct Asynchronous {
  double max_staleness = std::numeric_limits<double>::infinity();

  [[nodiscard]] static std::vector<Level> levels(std::span<const WorkerSpeed> workers) {
    std::vector<Level> all;
    for (const WorkerSpeed& one : workers)
      all.push_back({{one.worker}, 1 / static_cast<double>(workers.size())});
    return all;
  }
};

/// Binary-tree asynchronous parameter updates. Workers of about one speed form a level, which
/// counts by its share of the workers; and faster levels have the link first.
///
/// A level spares the server's link, since it sends one update. But its members wait for each
/// other, and for the hops through its tree. So levels are no larger than the link needs.
struct BApu {
  /// A worker whose step takes more than `spread` times that of its level's fastest starts the next
  /// level.
  double spread = 1.25;
  double max_staleness = 8;
  /// A worker whose `delay` is above this would keep its level waiting, so it gets one of its own.
  double max_delay = 0.1;
  /// The most workers that get such a level, since each adds to the load of the server's link.
  std::size_t max_alone = 8;
  /// A larger level is split. Its tree would be deep, and each lost worker would cost all of them a
  /// round.
  std::size_t max_level_size = 32;
  /// Levels are no larger than they must be for full ones to keep the server's link busy for less
  /// than this share of the time. With 0 they are as large as `spread` and `max_level_size` allow.
  double max_link_load = 1;

  [[nodiscard]] std::vector<Level> levels(std::span<const WorkerSpeed> workers) const {
    if (!(spread >= 1))
      detail::fail({"BApu: spread is ", std::to_string(spread), ", but must be at least 1."});
    if (max_level_size == 0) detail::fail({"BApu: max_level_size is 0, but must be at least 1."});
    if (!(max_link_load >= 0))
      detail::fail(
          {"BApu: max_link_load is ", std::to_string(max_link_load), ", but must be at least 0."});
    const double delay_limit = least_delay_alone(workers);
    const std::size_t size = level_size(workers);
    std::vector<Level> all;
    for (int priority = 0; !workers.empty(); ++priority) {
      const auto end = std::ranges::find_if(
          workers, [&](const WorkerSpeed& one) { return one.step > spread * workers[0].step; });
      Level steady{.priority = priority};
      for (const WorkerSpeed& one : std::span{workers.begin(), end}) {
        if (one.delay > delay_limit) {
          all.push_back({.workers = {one.worker}, .priority = priority});
        } else {
          steady.workers.push_back(one.worker);
        }
      }
      add_in_parts(std::move(steady), size, all);
      workers = {end, workers.end()};
    }
    double count = 0;
    for (const Level& level : all) count += static_cast<double>(level.workers.size());
    for (Level& level : all) level.weight = static_cast<double>(level.workers.size()) / count;
    return all;
  }

 private:
  /// Returns the most workers in a level. It doubles until the link can carry the levels' updates.
  [[nodiscard]] std::size_t level_size(std::span<const WorkerSpeed> workers) const {
    double load = 0;
    for (const WorkerSpeed& one : workers) load += one.link_share;
    std::size_t size = 1;
    while (size < std::min(max_level_size, workers.size()) &&
           load >= max_link_load * static_cast<double>(size))
      size *= 2;
    return std::min(size, max_level_size);
  }

  /// Returns the delay above which a worker gets a level of its own.
  [[nodiscard]] double least_delay_alone(std::span<const WorkerSpeed> workers) const {
    if (workers.size() <= max_alone) return max_delay;
    std::vector<double> delays;
    delays.reserve(workers.size());
    for (const WorkerSpeed& one : workers) delays.push_back(one.delay);
    const auto first_not_alone = delays.begin() + static_cast<std::ptrdiff_t>(max_alone);
    std::ranges::nth_element(delays, first_not_alone, std::greater{});
    return std::max(max_delay, *first_not_alone);
  }

  /// Splits a large level at the highest bit in which its ranks differ. A split by speed would
  /// shuffle the parts after each update, and their members would then wait for each other's
  /// rounds.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as a rank has bits
  static void add_in_parts(Level level, std::size_t size, std::vector<Level>& all) {
    if (level.workers.size() <= size) {
      if (!level.workers.empty()) all.push_back(std::move(level));
      return;
    }
    const auto [lowest, highest] = std::ranges::minmax(level.workers);
    const unsigned bit = std::bit_floor(static_cast<unsigned>((lowest - 1) ^ (highest - 1)));
    Level upper{.priority = level.priority};
    const auto is_upper = [&](int rank) { return (static_cast<unsigned>(rank - 1) & bit) != 0; };
    std::ranges::copy_if(level.workers, std::back_inserter(upper.workers), is_upper);
    std::erase_if(level.workers, is_upper);
    add_in_parts(std::move(level), size, all);
    add_in_parts(std::move(upper), size, all);
  }
};

}  // namespace sennit
