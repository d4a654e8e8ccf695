#pragma once

// Catches Ctrl-C.

#include <mutex>

#include <sennit/os/posix/interrupts.hpp>
#include <sennit/os/windows/interrupts.hpp>

namespace sennit::detail::os {

/// While any of these lives, the signals of `InterruptHandlers` are only counted. The program's own
/// handlers come back when the last one ends.
class InterruptCatcher {
 public:
  InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (catchers++ == 0) InterruptHandlers::install();
  }
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher() {
    const std::scoped_lock lock{mutex};
    if (--catchers == 0) InterruptHandlers::restore();
  }

  [[nodiscard]] bool has_caught() const { return InterruptHandlers::caught() != caught_at_start_; }

 private:
  static inline std::mutex mutex;
  static inline int catchers = 0;

  unsigned caught_at_start_ = InterruptHandlers::caught();
};

}  // namespace sennit::detail::os
