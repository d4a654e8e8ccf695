#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include <sennit/core/error.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/core/team.hpp>

namespace sennit {

class Context;

namespace detail {

/// Returns the runner that takes a context's jobs. Throws if the context has been moved from.
inline Runner& runner_of(const Context& context);
/// Makes a context that hands its jobs to `runner`.
inline Context make_context(std::unique_ptr<Runner> runner);
/// Returns the flag that `set_stop_flag` was given, or null.
inline const std::atomic<bool>* stop_flag_of(const Context& context);

}  // namespace detail

/// A team of workers and their scratch memory: all that a run needs besides its plan and tensors.
///
/// One context serves any number of plans, one run at a time. Threads may share a plan, but each
/// needs its own context; a run that finds the context in use throws.
class Context {
 public:
  Context() : Context(Serial{}) {}

  template <Team T>
  explicit Context(T team) : runner_(std::make_unique<detail::TeamRunner<T>>(std::move(team))) {}

  [[nodiscard]] int workers() const { return runner().workers(); }

  /// Returns the bytes of scratch memory held now, for all workers: the most that any plan so far
  /// has needed.
  [[nodiscard]] std::int64_t workspace_bytes() const { return runner().bytes(); }

  /// Allocates the scratch memory that `plan` needs, so that running it allocates nothing. Without
  /// this call, the plan's first run allocates it.
  template <class Plan>
  void reserve(const Plan& plan) {
    runner().reserve(plan.workspace());
  }

  /// Allocates the scratch memory that a recurrent layer needs for any run of up to
  /// `{.steps, .batch}`.
  template <class Plan>
  void reserve(const Plan& plan, const typename Plan::Bound& bound) {
    runner().reserve(plan.workspace(bound));
  }

  /// Makes a model's run on this context throw `ErrorCode::stopped` once `flag` is true, at the
  /// next trip of any loop. Any thread or signal handler may set the flag, which must outlive the
  /// runs. Null removes it.
  void set_stop_flag(const std::atomic<bool>* flag) { stop_flag_ = flag; }

 private:
  friend detail::Runner& detail::runner_of(const Context& context);
  friend Context detail::make_context(std::unique_ptr<detail::Runner> runner);
  friend const std::atomic<bool>* detail::stop_flag_of(const Context& context);

  explicit Context(std::unique_ptr<detail::Runner> runner) : runner_(std::move(runner)) {}

  [[nodiscard]] detail::Runner& runner() const {
    if (!runner_) detail::fail({"Context: it has been moved from; assign a new one to it."});
    return *runner_;
  }

  std::unique_ptr<detail::Runner> runner_;
  const std::atomic<bool>* stop_flag_ = nullptr;
};

namespace detail {

inline Runner& runner_of(const Context& context) { return context.runner(); }

inline Context make_context(std::unique_ptr<Runner> runner) { return Context{std::move(runner)}; }

inline const std::atomic<bool>* stop_flag_of(const Context& context) { return context.stop_flag_; }

}  // namespace detail

}  // namespace sennit
