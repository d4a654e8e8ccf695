#pragma once

#ifndef _WIN32

#include <signal.h>  // NOLINT(*-deprecated-headers): <csignal> need not declare sigaction

#include <array>
#include <atomic>
#include <cstddef>

namespace sennit::detail::os {

/// Signal handlers that count Ctrl-C and requests to terminate.
class InterruptHandlers {
 public:
  static void install() {
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) { ++count; };
    action.sa_flags = SA_RESTART;
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &earlier[i]);
  }

  static void restore() {
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &earlier[i], nullptr);
  }

  [[nodiscard]] static unsigned caught() { return count; }

 private:
  static constexpr std::array signals{SIGINT, SIGTERM};
  static inline std::atomic<unsigned> count{0};
  static inline std::array<struct sigaction, 2> earlier{};
};

}  // namespace sennit::detail::os

#endif
