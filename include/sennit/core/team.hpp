#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>

#include <sennit/core/error.hpp>

namespace sennit {

/// The work of one run, as a team sees it: `task(worker)` makes the calling thread that worker
/// until no work is left. It never throws, and is as cheap to copy as a pointer.
class Task {
 public:
  /// Refers to `body`, which must outlive the task.
  template <class Body>
    requires(!std::same_as<std::remove_const_t<Body>, Task> &&
             std::is_nothrow_invocable_v<const Body&, int>)
  explicit Task(Body& body)
      // NOLINTNEXTLINE(bugprone-exception-escape): the body is noexcept
      : body_(&body), call_([](const void* erased, int worker) noexcept {
          (*static_cast<const Body*>(erased))(worker);
        }) {}

  void operator()(int worker) const noexcept { call_(body_, worker); }

 private:
  const void* body_;
  void (*call_)(const void*, int) noexcept;
};

/// Supplies the threads of a `Context`.
///
/// `size()` is at least 1 and never changes. `run(task)` calls `task(worker)` for one or more
/// distinct workers in [0, size()), on any threads, and returns once those calls have. Any one call
/// would finish all the work alone, so a team may leave out workers that are busy or late.
template <class T>
concept Team = requires(T team, const Task task) {
  { team.size() } -> std::convertible_to<int>;
  team.run(task);
} && std::move_constructible<T>;  // last, or asking whether a `Context` moves would ask this again

/// The calling thread alone.
struct Serial {
  [[nodiscard]] static int size() { return 1; }
  static void run(Task task) { task(0); }
};

namespace detail {

inline constexpr int max_workers = 4096;

int require_workers(std::string_view team, std::integral auto workers) {
  if (std::cmp_less(workers, 1) || std::cmp_greater(workers, max_workers)) {
    fail(workers > max_workers ? ErrorCode::limit_exceeded : ErrorCode::invalid_argument,
         {team, ": the number of workers is ", workers, ", but must be from 1 to ", max_workers,
          "."});
  }
  return static_cast<int>(workers);
}

}  // namespace detail
}  // namespace sennit
