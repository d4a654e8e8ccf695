#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <sennit/run/execution.hpp>
#include <sennit/run/profile.hpp>

namespace sennit::detail {

/// Notes who worked on each step, and when.
class Recorder {
 public:
  Recorder(const Binding& binding, Profile& profile) : profile_(profile) {
    const Plan& plan = binding.plan();
    const std::span<const int64_t> values = binding.values();
    profile = {{},
               {},
               binding.arena_bytes() + binding.device_arena_bytes(),
               plan.arena.live_bytes(values) + plan.device_arena.live_bytes(values)};
    for (const Plan::Call& call : plan.calls) {
      profile.steps.push_back(
          {call.origin != nullptr ? call.origin->name : "",
           call.origin != nullptr ? call.origin->op : "", std::string{call.kernel_name}, 0,
           call.flops.each * static_cast<double>(call.flops.count.in(values)),
           call.on_device ? Device::accelerator : Device::cpu, call.kernel->precision()});
    }
    profile.activities.reserve(2 * plan.calls.size());
    start_ = Shift::Clock::now();
  }

  void run(Execution& execution, Context& context, std::size_t step) {
    std::vector<Shift> shifts(to_size(context.workers()));
    Shift own;
    {
      const Runner::Watch watch{runner_of(context), shifts};
      own.time([&] { execution.run(context, step); });
    }
    const std::scoped_lock lock{mutex_};
    note(step, own, false);
    for (const Shift& shift : shifts) {
      if (shift.thread != std::thread::id{} && shift.thread != own.thread) note(step, shift, true);
    }
  }

  void note(const Activity& activity) {
    profile_.activities.push_back(activity);
    if (!activity.helps) profile_.steps[activity.step].seconds = activity.end - activity.start;
  }

  [[nodiscard]] double seconds_at(Shift::Clock::time_point time) const {
    return std::chrono::duration<double>(time - start_).count();
  }

 private:
  void note(std::size_t step, const Shift& shift, bool helps) {
    const auto worker =
        std::find(threads_.begin(), threads_.end(), shift.thread) - threads_.begin();
    if (worker == std::ssize(threads_)) threads_.push_back(shift.thread);
    note({step, static_cast<int>(worker), seconds_at(shift.start), seconds_at(shift.end), helps});
  }

  Profile& profile_;
  Shift::Clock::time_point start_;
  std::mutex mutex_;
  std::vector<std::thread::id> threads_{std::this_thread::get_id()};
};

/// Adds up the profiles of a run's segments. A step that runs many times is listed once.
class SegmentProfiles {
 public:
  explicit SegmentProfiles(Profile& whole) : whole_(whole) { whole = {}; }

  /// Adds the profile of a run of `plan`, which began `start` seconds after the whole run.
  void add(const std::shared_ptr<const void>& plan, const Profile& part, double start) {
    const auto [entry, is_new] = first_steps_.try_emplace(plan, whole_.steps.size());
    for (std::size_t i = 0; i < part.steps.size(); ++i) {
      if (is_new) {
        whole_.steps.push_back(part.steps[i]);
      } else {
        whole_.steps[entry->second + i].seconds += part.steps[i].seconds;
        whole_.steps[entry->second + i].flops += part.steps[i].flops;
      }
    }
    for (const Activity& one : part.activities) {
      whole_.activities.push_back(
          {entry->second + one.step, one.worker, start + one.start, start + one.end, one.helps});
    }
    whole_.arena_bytes = std::max(whole_.arena_bytes, part.arena_bytes);
    whole_.live_bytes = std::max(whole_.live_bytes, part.live_bytes);
    whole_.planning_seconds += part.planning_seconds;
  }

 private:
  Profile& whole_;
  /// Where each plan's steps start. A plan is known by its claim, which no later one can then
  /// share.
  std::map<std::shared_ptr<const void>, std::size_t> first_steps_;
};

}  // namespace sennit::detail
