#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <vector>

#include <sennit/run/ready_steps.hpp>
#include <sennit/run/step_graph.hpp>

namespace sennit {
namespace detail::gpu {

inline constexpr std::size_t model_streams = 8;

/// A step, its stream, and the steps on other streams whose events it waits for.
struct Launch {
  std::size_t step;
  std::size_t stream;
  std::vector<std::size_t> waits{};
};

}  // namespace detail::gpu

namespace cuda {
class Steps;
}  // namespace cuda

namespace detail {

/// Makes the steps of `dag`, none of which is on a stream yet.
inline cuda::Steps make_cuda_steps(const StepDag& dag);
/// Returns the launches that an executor has chosen. Throws if it has left a step out.
inline const std::vector<gpu::Launch>& launches_of(const cuda::Steps& steps);

}  // namespace detail

namespace cuda {

/// The GPU's steps between two turns of the host, as an executor sees them. The executor assigns
/// them to streams once, and the result is captured in a graph.
class Steps : public StepGraph {
 public:
  [[nodiscard]] static constexpr std::size_t streams() { return detail::gpu::model_streams; }

  /// Puts `step` on `stream`, where it waits for its dependencies on other streams. Each step must
  /// be enqueued once, after its dependencies.
  void enqueue(std::size_t stream, std::size_t step) {
    require_stream(stream);
    detail::gpu::Launch launch{step, stream};
    Clock clock = tails_[stream] != detail::no_step ? clocks_[tails_[stream]] : Clock{};
    const auto wait_for = [&](std::size_t earlier) {
      if (earlier != detail::no_step && advance(clock, clocks_[earlier]))
        launch.waits.push_back(earlier);
    };
    for (const std::size_t earlier : dependencies(step)) {
      if (!is_enqueued(earlier))
        detail::fail({"the executor enqueues step ", step, " before step ", earlier, "."});
      wait_for(earlier);
    }
    if (is_enqueued(step)) detail::fail({"the executor enqueues step ", step, " twice."});
    for (const std::size_t earlier : barrier_) wait_for(earlier);
    ++clock[stream];
    clocks_[step] = clock;
    tails_[stream] = step;
    launches_.push_back(std::move(launch));
  }

  /// Makes all later steps wait for all that have been enqueued.
  void join() { barrier_ = tails_; }

  /// Whether `step` depends on everything in `stream` anyway, so that it would lose no time there.
  /// The step's dependencies must have been enqueued.
  [[nodiscard]] bool is_free_for(std::size_t stream, std::size_t step) const {
    require_stream(stream);
    const std::size_t tail = tails_[stream];
    return tail == detail::no_step ||
           std::ranges::any_of(dependencies(step), [&](std::size_t earlier) {
             return clocks_[earlier][stream] == clocks_[tail][stream];
           });
  }

 private:
  friend Steps detail::make_cuda_steps(const detail::StepDag& dag);
  friend const std::vector<detail::gpu::Launch>& detail::launches_of(const cuda::Steps& steps);

  /// A vector clock: for each stream, how many of its steps are known to be done.
  using Clock = std::array<std::size_t, detail::gpu::model_streams>;

  explicit Steps(const detail::StepDag& dag) : StepGraph(dag), clocks_(size()) {
    tails_.fill(detail::no_step);
    barrier_ = tails_;
  }

  static void require_stream(std::size_t stream) {
    if (stream >= streams())
      detail::fail({"the executor asks for stream ", stream, ", but there are ", streams(), "."});
  }

  /// Merges `other` into `clock`, and returns whether `clock` changed.
  static bool advance(Clock& clock, const Clock& other) {
    const Clock before = clock;
    for (std::size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
    return clock != before;
  }

  [[nodiscard]] bool is_enqueued(std::size_t step) const { return clocks_[step] != Clock{}; }

  [[nodiscard]] const std::vector<detail::gpu::Launch>& launches() const {
    if (launches_.size() < size()) detail::fail({"the executor left some steps out."});
    return launches_;
  }

  std::vector<Clock> clocks_;  ///< For each step, the clock once that step is done.
  Clock tails_{};              ///< The last step of each stream.
  Clock barrier_{};
  std::vector<detail::gpu::Launch> launches_;
};

/// An executor's `enqueue` must enqueue all steps. `is_serial` means what it does on the CPU.
template <class E>
concept Executor =
    std::copyable<E> && requires(const E executor, Steps& steps) { executor.enqueue(steps); };

}  // namespace cuda

namespace detail {

inline cuda::Steps make_cuda_steps(const StepDag& dag) { return cuda::Steps{dag}; }

inline const std::vector<gpu::Launch>& launches_of(const cuda::Steps& steps) {
  return steps.launches();
}

}  // namespace detail
}  // namespace sennit
