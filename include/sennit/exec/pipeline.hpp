#pragma once

// A stream of inputs through a model's stages.
//
// A *station* is the source, a stage, or the sink. Each takes the inputs in their order, one at a
// time, so all that is shared is how many each has passed. Any worker may serve any station, but
// prefers its own stretch of them, whose weights are in its cache.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include <sennit/core/crew.hpp>
#include <sennit/core/spin_lock.hpp>
#include <sennit/exec/steps.hpp>

namespace sennit::detail {

/// Passes items through stations. Item i has the place i % capacity while it is under way.
class Conveyor final : public Agenda {
 public:
  /// `serve(station, place, lane)` returns false only at station 0, when there is no more.
  using Serve = std::function<bool(std::size_t, std::size_t, Context&)>;

  Conveyor(std::size_t stations, std::size_t capacity, int workers, Serve serve)
      : stations_(stations),
        capacity_(capacity),
        workers_(to_size(workers)),
        serve_(std::move(serve)) {}

  void work(int worker, Context& lane) override {
    std::unique_lock lock{lock_};
    for (std::optional<std::size_t> index; !is_stopped() && (index = choose(to_size(worker)));) {
      Station& station = stations_[*index];
      station.busy = true;
      publish();
      lock.unlock();
      const bool passed = serve_(*index, station.passed % capacity_, lane);
      lock.lock();
      station.busy = false;
      if (passed) ++station.passed;
      if (!passed) has_ended_ = true;
      publish();
    }
  }

  [[nodiscard]] bool has_work() const override { return has_work_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_done() const override { return is_done_.load(std::memory_order_relaxed); }

 private:
  struct Station {
    std::uint64_t passed = 0;
    bool busy = false;
  };

  [[nodiscard]] bool can_serve(std::size_t index) const {
    const Station& station = stations_[index];
    return !station.busy &&
           (index > 0 ? station.passed < stations_[index - 1].passed
                      : !has_ended_ && station.passed - stations_.back().passed < capacity_);
  }

  /// The last that can be served, of its own if it can. Results never wait behind the source.
  [[nodiscard]] std::optional<std::size_t> choose(std::size_t worker) const {
    std::optional<std::size_t> other;
    for (std::size_t index = stations_.size(); index-- > 0;) {
      if (!can_serve(index)) continue;
      if (index * workers_ / stations_.size() == worker || index + 1 == stations_.size()) {
        return index == 0 && other && !has_colleague() ? other : index;
      }
      other = other.value_or(index);
    }
    return other;
  }

  /// The source may block for long, so a worker that may be alone first finishes what it has.
  [[nodiscard]] bool has_colleague() const {
    return std::ranges::any_of(stations_, &Station::busy);
  }

  void publish() {
    has_work_.store(choose(0).has_value(), std::memory_order_relaxed);
    is_done_.store(has_ended_ && stations_.back().passed == stations_.front().passed,
                   std::memory_order_relaxed);
  }

  std::vector<Station> stations_;
  std::size_t capacity_;
  std::size_t workers_;
  Serve serve_;
  SpinLock lock_;
  bool has_ended_ = false;
  alignas(cache_line_bytes) std::atomic<bool> has_work_{true};
  std::atomic<bool> is_done_{false};
};

/// The first step of a stage: as the plan has them, or else of `count` that cost alike.
inline std::size_t first_of_stage(const CompiledPlan& plan, std::size_t stage, std::size_t count,
                                  bool planned) {
  if (stage == count) return plan.calls.size();
  if (planned) {
    return to_size(std::ranges::lower_bound(plan.calls, stage, {}, &CompiledPlan::Call::stage) -
                   plan.calls.begin());
  }
  const double share = plan.dag.total * static_cast<double>(stage) / static_cast<double>(count);
  const auto middle = [](const StepDag::Node& node) { return node.before + node.cost / 2; };
  return to_size(std::ranges::lower_bound(plan.dag.nodes, share, {}, middle) -
                 plan.dag.nodes.begin());
}

}  // namespace sennit::detail
