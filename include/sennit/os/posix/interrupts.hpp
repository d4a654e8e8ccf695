#pragma once

#ifndef _WIN32

#include <signal.h>  // NOLINT(*-deprecated-headers): <csignal> need not declare sigaction

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

namespace sennit::detail::os {

/// While any of these lives, Ctrl-C and a request to terminate are only counted. The program's own
/// handlers come back when the last one ends.
class InterruptCatcher {
 public:
  InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (catchers++ > 0) return;
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) { ++count; };
    action.sa_flags = SA_RESTART;
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &earlier[i]);
  }
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (--catchers > 0) return;
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &earlier[i], nullptr);
  }

  [[nodiscard]] bool has_caught() const { return count != count_at_start_; }

 private:
  static constexpr std::array signals{SIGINT, SIGTERM};
  static inline std::atomic<unsigned> count{0};
  static inline std::mutex mutex;
  static inline int catchers = 0;
  static inline std::array<struct sigaction, 2> earlier{};

  unsigned count_at_start_ = count;
};

}  // namespace sennit::detail::os

#endif
