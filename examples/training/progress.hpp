#pragma once

// A training's dealings with the terminal.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <string>

namespace training {

using Clock = std::chrono::steady_clock;

inline std::atomic<int> interrupted = 0;

/// While it lives, Ctrl-C or a request to terminate only sets a flag.
struct CatchSignals {
  CatchSignals() {
    handle([](int /*signal*/) { interrupted = 1; });
  }
  CatchSignals(const CatchSignals&) = delete;
  CatchSignals& operator=(const CatchSignals&) = delete;
  ~CatchSignals() { handle(SIG_DFL); }

  static void handle(void (*handler)(int)) {
    for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, handler));
  }
};

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// On standard error: one line that a terminal redraws, and one that stays for each epoch.
class ProgressBar {
 public:
  ProgressBar(double first, double end) : first_(first), end_(end) {}

  void show(double time, float loss, const std::string& note = "") {
    if (note.empty() && (!is_terminal_ || seconds_since(shown_) < 0.2)) return;
    shown_ = Clock::now();
    time = std::min(time, end_);
    const auto left = static_cast<int>(seconds_since(start_) * (end_ - time) / (time - first_));
    std::string bar(static_cast<std::size_t>(24 * time / end_), '#');
    bar.resize(24, '.');
    static_cast<void>(std::fprintf(stderr, "%s[%s] epoch %.2f of %g, %d:%02d left, loss %.4f%s",
                                   is_terminal_ ? "\r\033[K" : "", bar.c_str(), time, end_,
                                   left / 60, left % 60, static_cast<double>(loss), note.c_str()));
  }

 private:
  double first_;
  double end_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_;
};

}  // namespace training
