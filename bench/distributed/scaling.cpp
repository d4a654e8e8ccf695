// Data-parallel training on many workers, simulated: the trainer's own coordinator and policies
// decide, in virtual time. No gradient is computed, so it tells throughput and not convergence.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <sennit/distributed/coordinator.hpp>

#include "support/program.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<int> workers{4, 16, 64, 256, 1024};
  std::vector<double> slowdown{1, 1, 2, 4};
  double step_ms = 5;
  double jitter = 0;
  double megabytes = 0.108;  ///< train_distributed's network.
  double link = 1250;
  double latency_us = 50;
  std::int64_t local_steps = 4;
  std::int64_t rounds = 50;
  double leaving = 0;
  double away_seconds = 60;
  std::string policy;
};

constexpr std::int64_t batch = 32;

class Simulation {
 public:
  Seconds now{};
  Seconds link_busy{};
  double staleness = 0;
  double samples = 0;
  double possible_samples = 0;  ///< What the workers could have done alone while they were there.

  Simulation(const Settings& settings, int workers, detail::Grouping grouping)
      : settings_(settings),
        workers_(workers),
        hop_(settings.megabytes / settings.link + 2e-6 * settings.latency_us),
        // A shard of one item stands for a batch, unless the policy sizes the batches.
        unit_(grouping.is_synchronous ? batch : 1),
        coordinator_(workers, std::move(grouping),
                     {{std::vector<std::int32_t>(detail::to_size(workers * unit_ * 50), 1)},
                      {.size = unit_},
                      static_cast<double>(settings.rounds * settings.local_steps) / 50,
                      workers,
                      detail::ordering_of(Fifo{})},
                     settings.local_steps, 4) {
    for (int worker = 1; worker <= workers; ++worker)
      possible_rate_ += batch / step(worker).count();
    plan_departure();
    // Where every round is cancelled, the run would never end.
    const double slowest_round = settings.step_ms / 1000 * std::ranges::max(settings.slowdown) *
                                 static_cast<double>(settings.local_steps);
    const double most_hops = unit_ > 1 ? 32 : 2 * workers;
    const Seconds limit = 2 * settings.rounds * (Seconds{slowest_round} + most_hops * hop_);
    while (!coordinator_.is_done() && now < limit) {
      while (coordinator_.start() != nullptr) {
      }
      if (coordinator_.start_transfer()) {
        const detail::LinkTurn transfer = coordinator_.transfer().value();
        link_busy += hop_;
        coordinator_.observe_transfer(hop_);
        events_.emplace(now + hop_, Event{transfer.is_push ? pushed : pulled, transfer.round});
      }
      const auto next = events_.extract(events_.begin());
      possible_samples += possible_rate_ * (next.key() - now).count();
      now = next.key();
      handle(next.mapped());
    }
  }

 private:
  enum Kind { pulled, averaged, pushed, left, returned };
  struct Event {
    Kind kind;
    std::int64_t subject;  ///< The round, or the worker that leaves or returns.
  };

  /// The mean time of a worker's step on a usual batch.
  [[nodiscard]] Seconds step(int worker) const {
    return Seconds{settings_.step_ms / 1000 *
                   settings_.slowdown[detail::to_size(worker - 1) % settings_.slowdown.size()]};
  }

  void plan_departure() {
    if (settings_.leaving == 0) return;
    const Seconds wait{std::exponential_distribution{settings_.leaving * workers_ / 60}(random_)};
    events_.emplace(now + wait, Event{left, std::uniform_int_distribution{1, workers_}(random_)});
  }

  void handle(Event event) {
    const auto worker = static_cast<int>(event.subject);
    if (event.kind == left) {
      plan_departure();
      if (!coordinator_.is_alive(worker)) return;
      coordinator_.drop(worker);
      possible_rate_ -= batch / step(worker).count();
      events_.emplace(now + Seconds{settings_.away_seconds}, Event{returned, worker});
    } else if (event.kind == returned) {
      coordinator_.join(worker);
      possible_rate_ += batch / step(worker).count();
    } else if (detail::Round* round = coordinator_.find(event.subject)) {  // or it was cancelled
      advance(*round, event.kind);
    }
  }

  void advance(detail::Round& round, Kind kind) {
    if (kind == pulled) {
      coordinator_.free_link();
      events_.emplace(now + compute(round), Event{averaged, round.id});
    } else if (kind == averaged) {
      coordinator_.request_push(round);
    } else {
      for (const auto& member : round.members) {
        for (const detail::Shard& shard : member.shards) samples += batch * batches_in(shard);
      }
      staleness = std::max(staleness, coordinator_.finish(round.id, true).staleness);
    }
  }

  [[nodiscard]] double batches_in(const detail::Shard& shard) const {
    return static_cast<double>(shard.items.size()) / static_cast<double>(unit_);
  }

  /// The weights go down the level's tree and the sums come up, one hop for each of its tiers.
  Seconds compute(detail::Round& round) {
    std::uniform_real_distribution noise{1 - settings_.jitter, 1 + settings_.jitter};
    Seconds slowest{};
    for (auto& [worker, shards, times] : round.members) {
      Seconds all{};
      for (const detail::Shard& shard : shards)
        all += times.emplace_back(step(worker) * batches_in(shard) * noise(random_));
      slowest = std::max(slowest, all);
    }
    return slowest + 2.0 * static_cast<double>(std::bit_width(round.members.size() - 1)) * hop_;
  }

  const Settings& settings_;
  int workers_;
  Seconds hop_;  ///< The weights over one link, with the answer.
  std::int64_t unit_;
  detail::Coordinator coordinator_;
  std::multimap<Seconds, Event> events_;
  double possible_rate_ = 0;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc*): runs are to repeat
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
  app.add_option("--local-steps", settings.local_steps)->check(CLI::Range(1, 1024));
  app.add_option("--rounds", settings.rounds, "The run's length, in rounds for each worker")
      ->check(CLI::Range(1, 10000));
  app.add_option("--jitter", settings.jitter, "The share by which a step's time varies, either way")
      ->check(CLI::Range(0.0, 0.9));
  app.add_option("--leaving", settings.leaving, "The share of the workers that leave in a minute")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--away-seconds", settings.away_seconds, "Until one that has left returns")
      ->check(positive);
  app.add_option("--policy", settings.policy, "Only this one")
      ->check(CLI::IsMember({"sync", "proportional", "async", "b-apu"}));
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
      if (!settings.policy.empty() && settings.policy != name) continue;
      const Simulation done{settings, workers, grouping};
      std::printf("| %d | %s | %.0f | %.2f | %.2f | %.1f |\n", workers, name,
                  done.samples / done.now.count(), done.samples / done.possible_samples,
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
