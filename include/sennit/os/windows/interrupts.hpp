#pragma once

#ifdef _WIN32

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <mutex>

namespace sennit::detail::os {

/// Signal handlers that count Ctrl-C, Ctrl-Break and requests to terminate.
class InterruptHandlers {
 public:
  static void install() {
    const std::scoped_lock lock{mutex};
    is_installed = true;
    for (std::size_t i = 0; i < signals.size(); ++i) earlier[i] = std::signal(signals[i], note);
  }

  static void restore() {
    const std::scoped_lock lock{mutex};
    is_installed = false;
    for (std::size_t i = 0; i < signals.size(); ++i) std::signal(signals[i], earlier[i]);
  }

  [[nodiscard]] static unsigned caught() { return count; }

 private:
  /// Windows removes a handler before it calls it, so this one puts itself back. It runs on an
  /// ordinary thread, which may take a lock.
  static void note(int signal) {
    const std::scoped_lock lock{mutex};
    if (is_installed) std::signal(signal, note);
    ++count;
  }

  static constexpr std::array signals{SIGINT, SIGTERM, SIGBREAK};
  static inline std::atomic<unsigned> count{0};
  static inline std::mutex mutex;
  static inline bool is_installed = false;
  static inline std::array<void (*)(int), 3> earlier{};
};

}  // namespace sennit::detail::os

#endif
