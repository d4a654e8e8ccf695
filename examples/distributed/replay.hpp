#pragma once

// Jobs on equal servers, in virtual time.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <numeric>
#include <queue>
#include <random>
#include <utility>
#include <vector>

#include <sennit/schedule.hpp>

#include "distributed/job_file.hpp"

namespace training {

struct Workload {
  std::size_t servers = 8;
  double load = 0.85;
  double noise = 0.3;
};

/// Fills in what a table lacks: it is shuffled and gets Poisson arrivals at the load; and unless
/// estimates can be learned from its kinds, they are the durations, off by a log-normal noise.
inline JobTable complete(JobTable jobs, const Workload& workload, std::uint64_t seed) {
  std::mt19937_64 random{seed};
  const auto uniform = [&] { return (static_cast<double>(random() >> 11U) + 0.5) * 0x1p-53; };
  const std::size_t count = jobs.durations.size();
  if (jobs.arrivals.empty()) {
    const double gap = std::accumulate(jobs.durations.begin(), jobs.durations.end(), 0.0) /
                       static_cast<double>(count * workload.servers) / workload.load;
    double now = 0;
    for (std::size_t i = 0; i < count; ++i) {
      jobs.arrivals.push_back(now -= gap * std::log(uniform()));
      std::swap(jobs.arrivals[i], jobs.arrivals[random() % (i + 1)]);
    }
  }
  while (jobs.kinds.empty() && jobs.estimates.size() < count) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    jobs.estimates.push_back(
        jobs.durations[jobs.estimates.size()] *
        std::exp(workload.noise * radius * std::cos(2 * std::numbers::pi * uniform())));
  }
  return jobs;
}

/// The jobs' numbers by arrival.
inline std::vector<std::size_t> by_arrival(const JobTable& jobs) {
  std::vector<std::size_t> all(jobs.arrivals.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::stable_sort(all, {}, [&](std::size_t job) { return jobs.arrivals[job]; });
  return all;
}

struct Replay {
  std::vector<double> starts;
  std::vector<std::size_t> order{};  ///< In which they started.
  double idle = 0;                   ///< In waves, the time that servers waited for each other.
};

/// In `waves`, no server takes a job until all have finished theirs, as behind a barrier.
template <sennit::JobOrder Order>
Replay replay(const JobTable& jobs, const Order& order, std::size_t servers, bool waves = false) {
  using End = std::pair<double, std::size_t>;
  const std::vector<std::size_t> coming = by_arrival(jobs);
  std::priority_queue<End, std::vector<End>, std::greater<>> running;
  sennit::WaitingJobs waiting{order};
  sennit::TimeEstimates learned;
  Replay result{std::vector<double>(coming.size())};
  for (auto next = coming.begin(); result.order.size() < coming.size();) {
    double now = next != coming.end() ? jobs.arrivals[*next] : running.top().first;
    if (!running.empty()) now = std::min(now, running.top().first);
    for (; !running.empty() && running.top().first <= now; running.pop()) {
      const std::size_t job = running.top().second;
      if (jobs.estimates.empty())
        learned.observe(jobs.kinds[job], sennit::Seconds{jobs.durations[job]});
    }
    for (; next != coming.end() && jobs.arrivals[*next] <= now; ++next) {
      waiting.push({static_cast<std::int64_t>(*next), sennit::Seconds{now},
                    jobs.estimates.empty() ? learned.estimate(jobs.kinds[*next])
                                           : sennit::Seconds{jobs.estimates[*next]}});
    }
    if (waves && !running.empty()) continue;
    double longest = 0;
    double work = 0;
    while (running.size() < servers && !waiting.empty()) {
      const std::size_t job = result.order.emplace_back(waiting.pop().id);
      result.starts[job] = now;
      running.emplace(now + jobs.durations[job], job);
      longest = std::max(longest, jobs.durations[job]);
      work += jobs.durations[job];
    }
    if (waves) result.idle += longest * static_cast<double>(running.size()) - work;
  }
  return result;
}

}  // namespace training
