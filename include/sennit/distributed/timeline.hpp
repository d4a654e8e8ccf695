#pragma once

#include <algorithm>
#include <map>
#include <string>

#include <sennit/distributed/coordinator.hpp>
#include <sennit/run/profile.hpp>

namespace sennit::detail {

/// Records transfers and steps by the server's clock. Row 0 is the server's link, and the others
/// are the workers, whose steps are laid end to end from their level's pull.
class Timeline {
 public:
  Profile profile;

  void start_transfer(int64_t round) { started_[round] = clock_(); }

  void end_transfer(const Round& round, bool is_push) {
    const Seconds end = clock_();
    add(round, is_push ? "push" : "pull", 0, started_.contains(round.id) ? started_[round.id] : end,
        end);
    started_.erase(round.id);
    if (!is_push) pulled_[round.id] = end;
  }

  void add_steps(const Round& round) {
    for (const Round::Member& member : round.members) {
      Seconds& start = free_at_[member.worker];
      start = std::max(start, pulled_[round.id]);
      for (const Seconds time : member.times) {
        add(round, "step", member.worker, start, start + time);
        start += time;
      }
    }
    pulled_.erase(round.id);
  }

 private:
  void add(const Round& round, const std::string& what, int row, Seconds start, Seconds end) {
    profile.activities.push_back({profile.steps.size(), row, start.count(), end.count(), false});
    profile.steps.push_back({what + ", level " + std::to_string(round.priority),
                             "round " + std::to_string(round.id), what, (end - start).count()});
  }

  Stopwatch clock_;
  std::map<int64_t, Seconds> started_;
  std::map<int64_t, Seconds> pulled_;
  std::map<int, Seconds> free_at_;  ///< The end of each worker's last step.
};

}  // namespace sennit::detail
