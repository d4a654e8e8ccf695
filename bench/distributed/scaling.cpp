// Data-parallel training on many workers, simulated: the trainer's own coordinator and policies
// decide, in virtual time. No gradient is computed, so it tells throughput and not convergence.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <map>
#include <vector>

#include <sennit/distributed/coordinator.hpp>

#include "support/program.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<int> workers{4, 16, 64, 256, 1024};
  std::vector<double> slowdown{1, 1, 2, 4};
  double step_ms = 5;
  double megabytes = 0.108;  ///< train_distributed's network.
  double link = 1250;
  double latency_us = 50;
  std::int64_t local_steps = 4;
};

constexpr std::int64_t batch = 32;
constexpr std::int64_t steps_per_worker = 200;

class Simulation {
 public:
  Seconds now{};
  Seconds link_busy{};
  double staleness = 0;

  Simulation(const Settings& settings, int workers, detail::Grouping grouping)
      : settings_(settings),
        hop_(settings.megabytes / settings.link + 2e-6 * settings.latency_us),
        coordinator_(workers, std::move(grouping),
                     {{std::vector<std::int32_t>(detail::to_size(workers * batch * 50), 1)},
                      {.size = batch},
                      steps_per_worker / 50.0,
                      workers,
                      detail::ordering_of(FifoT{})},
                     settings.local_steps, 4) {
    while (!coordinator_.is_done()) {
      while (coordinator_.start() != nullptr) {
      }
      if (coordinator_.start_transfer()) {
        const detail::LinkTurn transfer = coordinator_.transfer().value();
        link_busy += hop_;
        events_.emplace(now + hop_, Event{transfer.is_push ? pushed : pulled, transfer.round});
      }
      const auto next = events_.extract(events_.begin());
      now = next.key();
      handle(next.mapped());
    }
  }

  /// Of one that has a usual batch.
  [[nodiscard]] Seconds step(int worker) const {
    return Seconds{settings_.step_ms / 1000 *
                   settings_.slowdown[detail::to_size(worker - 1) % settings_.slowdown.size()]};
  }

 private:
  enum Kind { pulled, averaged, pushed };
  struct Event {
    Kind kind;
    std::int64_t round;
  };

  void handle(Event event) {
    detail::Round& round = *coordinator_.find(event.round);
    if (event.kind == pulled) {
      coordinator_.end_pull();
      events_.emplace(now + compute(round), Event{averaged, round.id});
    } else if (event.kind == averaged) {
      coordinator_.request_push(round);
    } else {
      staleness = std::max(staleness, coordinator_.finish(round.id, true).staleness);
    }
  }

  /// The weights go down the level's tree and the sums come up, one hop for each of its tiers.
  Seconds compute(detail::Round& round) const {
    Seconds slowest{};
    for (auto& [worker, shards, times] : round.members) {
      Seconds all{};
      for (const detail::Shard& shard : shards)
        all += times.emplace_back(step(worker) * static_cast<double>(shard.items.size()) / batch);
      slowest = std::max(slowest, all);
    }
    return slowest + 2.0 * static_cast<double>(std::bit_width(round.members.size() - 1)) * hop_;
  }

  const Settings& settings_;
  Seconds hop_;  ///< The weights over one link, with the answer.
  detail::Coordinator coordinator_;
  std::multimap<Seconds, Event> events_;
};

void describe(CLI::App& app, Settings& settings) {
  const CLI::Range positive{1e-6, 1e9};
  app.option_defaults()->always_capture_default();
  app.add_option("--workers", settings.workers)->delimiter(',')->check(CLI::Range(1, 4096));
  app.add_option("--slowdown", settings.slowdown, "Repeated over the workers")
      ->delimiter(',')
      ->check(positive);
  app.add_option("--step-ms", settings.step_ms, "Of a batch of 32")->check(positive);
  app.add_option("--megabytes", settings.megabytes, "Of the weights")->check(positive);
  app.add_option("--link", settings.link, "Every rank's, in MB/s")->check(positive);
  app.add_option("--latency-us", settings.latency_us, "One way")->check(positive);
  app.add_option("--local-steps", settings.local_steps)->check(CLI::Range(1, 64));
}

void run(const Settings& settings) {
  const std::pair<const char*, detail::Grouping> policies[] = {
      {"sync", detail::grouping_of(Synchronous{})},
      {"proportional", detail::grouping_of(Proportional{})},
      {"async", detail::grouping_of(Asynchronous{})},
      {"b-apu", detail::grouping_of(BApu{})}};
  std::puts(
      "| Workers, simulated | Policy | Samples a second | Share of what the workers could do | "
      "Server's link busy | Largest staleness |\n|--:|---|--:|--:|--:|--:|");
  for (const int workers : settings.workers) {
    for (const auto& [name, grouping] : policies) {
      const Simulation done{settings, workers, grouping};
      double possible = 0;
      for (int worker = 1; worker <= workers; ++worker)
        possible += batch / done.step(worker).count();
      const double rate =
          workers * static_cast<double>(batch * steps_per_worker) / done.now.count();
      std::printf("| %d | %s | %.0f | %.2f | %.2f | %.1f |\n", workers, name, rate, rate / possible,
                  done.link_busy / done.now, done.staleness);
    }
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program(argc, argv, "Simulates the update policies on 4 to 1,024 workers.", describe,
                     run);
}
