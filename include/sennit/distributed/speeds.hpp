#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include <sennit/distributed/update_policies.hpp>

namespace sennit::detail {

/// The living workers' times for a frame, as moving averages in which a step counts by its frames.
class Speeds {
 public:
  Speeds(int workers, int64_t memory) : kept_(1 - 1 / static_cast<double>(memory)) {
    for (int worker = 1; worker <= workers; ++worker) entries_[worker];
  }

  [[nodiscard]] int count() const { return static_cast<int>(entries_.size()); }
  [[nodiscard]] bool contains(int worker) const { return entries_.contains(worker); }
  void insert(int worker) { entries_[worker]; }
  void erase(int worker) { entries_.erase(worker); }

  void observe(int worker, Seconds time, int64_t frames) {
    Entry& entry = entries_.at(worker);
    if (entry.steps >= 2) {
      const double excess = time / (entry.time / entry.frames * frames) - 1;
      entry.delay += (std::max(excess, 0.0) - entry.delay) / delay_memory;
    }
    // The second step discards the first, whose time included planning.
    const double kept = ++entry.steps == 2 ? 0 : kept_;
    entry.time = kept * entry.time + std::max(time, Seconds{1e-9});
    entry.frames = kept * entry.frames + static_cast<double>(frames);
  }

  /// The time per frame of a worker, which must have been measured.
  [[nodiscard]] Seconds per_frame(int worker) const {
    const Entry& entry = entries_.at(worker);
    return entry.time / entry.frames;
  }

  /// The mean time per frame of the workers that have been measured. Before any has, it returns an
  /// arbitrary time, which serves as well.
  [[nodiscard]] Seconds mean() const {
    Seconds sum{};
    int known = 0;
    for (const auto& [worker, entry] : entries_) {
      if (entry.steps == 0) continue;
      sum += entry.time / entry.frames;
      ++known;
    }
    return known > 0 ? sum / known : Seconds{1e-6};
  }

  /// Returns each worker's time for a step of `frames` frames, fastest first.
  [[nodiscard]] std::vector<WorkerSpeed> ranking(double frames) const {
    const Seconds usual = mean();
    std::vector<WorkerSpeed> all;
    all.reserve(entries_.size());
    for (const auto& [worker, entry] : entries_)
      all.push_back(
          {worker, frames * (entry.steps > 0 ? entry.time / entry.frames : usual), entry.delay});
    std::ranges::stable_sort(all, {}, &WorkerSpeed::step);
    return all;
  }

 private:
  /// Stalls are rare, so the delay is averaged over many more steps than the speed.
  static constexpr double delay_memory = 128;

  struct Entry {
    Seconds time{};
    double frames = 0;
    int64_t steps = 0;
    double delay = 0;
  };

  double kept_;
  std::map<int, Entry> entries_;
};

}  // namespace sennit::detail
