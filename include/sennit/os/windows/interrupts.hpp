#pragma once

#ifdef _WIN32

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <mutex>

namespace sennit::detail::os {

/// While any of these lives, Ctrl-C and Ctrl-Break are only counted. The program's own handlers
/// come back when the last one ends.
class InterruptCatcher {
 public:
  InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (catchers++ > 0) return;
    for (std::size_t i = 0; i < signals.size(); ++i) earlier[i] = std::signal(signals[i], note);
  }
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (--catchers > 0) return;
    for (std::size_t i = 0; i < signals.size(); ++i) std::signal(signals[i], earlier[i]);
  }

  [[nodiscard]] bool has_caught() const { return count != count_at_start_; }

 private:
  /// Windows removes a handler before it calls it, so this one puts itself back. It runs on an
  /// ordinary thread, which may take a lock.
  static void note(int signal) {
    const std::scoped_lock lock{mutex};
    if (catchers > 0) std::signal(signal, note);
    ++count;
  }

  static constexpr std::array signals{SIGINT, SIGTERM, SIGBREAK};
  static inline std::atomic<unsigned> count{0};
  static inline std::mutex mutex;
  static inline int catchers = 0;
  static inline std::array<void (*)(int), 3> earlier{};

  unsigned count_at_start_ = count;
};

}  // namespace sennit::detail::os

#endif
