#pragma once

// A trained policy against annealing: how soon each comes within 1% of the best known split.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <limits>
#include <string>
#include <vector>

#include <sennit/partition.hpp>

namespace sennit::bench {

/// Measures this process's processor time, which other jobs on the machine disturb least.
class CpuWatch {
 public:
  [[nodiscard]] double seconds() const {
    return static_cast<double>(std::clock() - start_) / CLOCKS_PER_SEC;
  }

 private:
  std::clock_t start_ = std::clock();
};

/// Prints a row for each problem. Annealing has the whole `budget`, and the policy a tenth of it.
///
/// The best known period is the least of all these runs, of dynamic programming, and of one run of
/// the policy with the whole budget. Annealing may get near it sooner if it cools faster, so it
/// also runs with a tenth, a hundredth and a thousandth of the budget, and its soonest schedule
/// counts.
class PolicyTrial {
 public:
  PolicyTrial(PolicyGradient& policy, std::int64_t budget, std::uint64_t seeds)
      : policy_(policy), budget_(budget), seeds_(seeds) {
    std::puts(
        "\n| Problem, modelled | Layers | anneal / best, worst | rl / best, worst | Untrained "
        "| Evaluations to 1%: anneal | rl | Untrained | rl's share | Time to 1%, rl / anneal "
        "| Whole search, rl / anneal |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
  }

  void run(const std::string& name, const auto& model) {
    best_ = never;
    const std::int64_t tenth = std::max<std::int64_t>(budget_ / 10, 1);
    Runs learned;
    Runs untrained;
    std::vector<Runs> annealed(4);
    for (std::uint64_t seed = 0; seed < seeds_; ++seed) {
      learned.push_back(search(model, policy_, {tenth, seed}));
      untrained.push_back(search(model, PolicyGradient{{seed, false}}, {tenth, seed}));
      std::int64_t budget = budget_;
      for (Runs& runs : annealed) {
        runs.push_back(search(model, Annealing{}, {std::max<std::int64_t>(budget, 1), seed}));
        budget /= 10;
      }
    }
    search(model, DynamicProgramming{}, {});
    search(model, policy_, {.evaluations = budget_, .seed = seeds_, .patience = 0});
    if (best_ == never) {
      std::printf("| %s | No split fits |\n", name.c_str());
      return;
    }
    const auto to_goal = [&](const Runs& runs) { return evaluations_to_goal(runs); };
    const Runs& soonest = *std::ranges::min_element(annealed, {}, to_goal);
    // Where annealing never gets there, its whole budget is a lower bound on what it needs.
    const double theirs = std::min(to_goal(soonest), static_cast<double>(budget_));
    const Row row{worst(annealed[0]),
                  worst(learned),
                  worst(untrained),
                  to_goal(learned) / theirs,
                  std::min(to_goal(untrained), static_cast<double>(tenth)) / theirs,
                  to_goal(learned) * seconds_each(learned) / (theirs * seconds_each(soonest)),
                  seconds(learned) / seconds(annealed[0])};
    std::printf("| %s | %zu | %.3f | %.3f | %.3f | %.0f | %.0f | %.0f | %.3f | %.3f | %.2f |\n",
                name.c_str(), model.graph().layers.size(), row.annealed, row.learned, row.untrained,
                to_goal(soonest), to_goal(learned), to_goal(untrained), row.share, row.time_to_goal,
                row.time);
    rows_.push_back(row);
  }

  void summarise() const {
    if (rows_.empty()) return;
    const auto line = [&](const char* what, double Row::*figure, double limit) {
      std::vector<double> values;
      values.reserve(rows_.size());
      for (const Row& row : rows_) values.push_back(row.*figure);
      std::printf("| %s | %.3f | %.3f | %td of %zu are at most %.2f |\n", what, median(values),
                  std::ranges::max(values),
                  std::ranges::count_if(values, [&](double value) { return value <= limit; }),
                  values.size(), limit);
    };
    std::puts("\n| Over the problems | Median | Worst | Target |\n|---|--:|--:|---|");
    line("anneal / best, worst seed", &Row::annealed, goal);
    line("rl / best, worst seed", &Row::learned, goal);
    line("Untrained / best, worst seed", &Row::untrained, goal);
    line("Evaluations to 1%, rl / anneal", &Row::share, 0.1);
    line("Evaluations to 1%, untrained / anneal", &Row::untrained_share, 0.1);
    line("Time to 1%, rl / anneal", &Row::time_to_goal, 1);
    line("Whole search's time, rl / anneal", &Row::time, 1);
  }

 private:
  static constexpr double never = std::numeric_limits<double>::infinity();
  static constexpr double goal = 1.01;

  struct Run {
    Partition result;
    double seconds;
  };
  using Runs = std::vector<Run>;

  struct Row {
    double annealed;
    double learned;
    double untrained;
    double share;
    double untrained_share;
    double time_to_goal;
    double time;
  };

  static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  Run search(const auto& model, auto&& solver, const PartitionOptions& options) {
    const CpuWatch watch;
    try {
      Run run{partition(model, solver, options), watch.seconds()};
      best_ = std::min(best_, run.result.period);
      return run;
    } catch (const Error&) {  // it found no split that fits
      return {{.period = never, .evaluations = options.evaluations}, watch.seconds()};
    }
  }

  [[nodiscard]] double worst(const Runs& runs) const {
    double period = 0;
    for (const Run& run : runs) period = std::max(period, run.result.period);
    return period / best_;
  }

  /// Returns the median over the seeds.
  [[nodiscard]] double evaluations_to_goal(const Runs& runs) const {
    std::vector<double> counts;
    for (const Run& run : runs) {
      const auto& curve = run.result.curve;
      const auto first = std::ranges::find_if(
          curve, [&](const auto& point) { return point.period <= goal * best_; });
      counts.push_back(first == curve.end() ? never : static_cast<double>(first->evaluations));
    }
    return median(counts);
  }

  static double seconds(const Runs& runs) {
    double sum = 0;
    for (const Run& run : runs) sum += run.seconds;
    return sum;
  }

  /// Returns the mean time of one evaluation.
  static double seconds_each(const Runs& runs) {
    double evaluations = 0;
    for (const Run& run : runs) evaluations += static_cast<double>(run.result.evaluations);
    return seconds(runs) / evaluations;
  }

  PolicyGradient& policy_;
  std::int64_t budget_;
  std::uint64_t seeds_;
  double best_ = never;
  std::vector<Row> rows_;
};

}  // namespace sennit::bench
