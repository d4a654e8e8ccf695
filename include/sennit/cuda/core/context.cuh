#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include <sennit/core/claim.hpp>
#include <sennit/core/error.hpp>
#include <sennit/cuda/core/blas.cuh>
#include <sennit/cuda/core/device.cuh>
#include <sennit/cuda/core/memory.cuh>
#include <sennit/cuda/core/span.cuh>
#include <sennit/cuda/core/streams.cuh>
#include <sennit/cuda/core/waits.cuh>

namespace sennit {
namespace detail::gpu {

template <class Arguments>
struct Kernel;

/// A second stream, for products that can run beside the first one's work.
struct SideStream {
  Stream stream = make_stream();
  Event event = make_event();
  Blas blas;

  explicit SideStream(const Device& device) : blas(device, stream.get()) {}
};

/// A guard that lives while one call enqueues its work on a stream. At its end it records the
/// context's `WorkMark` after that work, unless the stream is being captured.
class Enqueueing {
 public:
  Enqueueing(const WorkMark& mark, cudaStream_t stream)
      : mark_(mark), stream_(stream), is_captured_(is_capturing(stream)) {}
  Enqueueing(const Enqueueing&) = delete;
  Enqueueing& operator=(const Enqueueing&) = delete;
  ~Enqueueing() {
    if (!is_captured_) static_cast<void>(mark_.advance(stream_));
  }

 private:
  RelaxedCapture relaxed_;
  const WorkMark& mark_;
  cudaStream_t stream_;
  bool is_captured_;
};

/// The guards that one call holds on a context: the claim to its exclusive use, and the
/// `Enqueueing`.
struct Call {
  Claim claim;
  Enqueueing enqueueing;
};

/// The stream, memory and handles of a `cuda::Context`. Each part is made when it is first asked
/// for, so a plan's `reserve` only has to ask for all that its runs will.
class Resources {
 public:
  static constexpr int64_t slot_bytes = 2048;

  explicit Resources(cudaStream_t stream) : stream_(stream) {}

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  /// Begins a call of a plan that was made on the device `owner`. Checks the current device, and
  /// claims the context.
  [[nodiscard]] Call enter(std::string_view operation, const Device& owner) {
    owner.require_current({operation, "the layer"});
    device_.require_current({operation, "the context"});
    // Thrust would report a pending error as its own, halfway through the run.
    check(cudaGetLastError(), "looking for an error that an earlier call left");
    return {{busy_, "cuda::Context"}, {mark_, stream_}};
  }

  /// Begins a call of a layer, and notes on `owner` if a graph is capturing the call.
  [[nodiscard]] Call enter(std::string_view operation, const LayerDevice& owner) {
    if (is_capturing(stream_)) owner.note_capture();
    return enter(operation, static_cast<const Device&>(owner));
  }

  /// Begins a call that needs only the stream.
  [[nodiscard]] Enqueueing use_stream() const { return {mark_, stream_}; }

  std::byte* workspace(int64_t bytes) { return workspace_.hold(stream_, bytes, "the workspace"); }
  [[nodiscard]] const GrowingMemory& workspace() const { return workspace_; }

  const Blas& blas() {
    if (!blas_) {
      require_uncaptured(stream_, "cuBLAS");
      blas_.emplace(device_, stream_);
    }
    return *blas_;
  }

  const SideStream& side() {
    if (!side_) {
      require_uncaptured(stream_, "a second stream");
      side_.emplace(device_);
    }
    return *side_;
  }

  /// Returns the context's one `T` in device memory, which never moves and starts as zeros.
  template <class T>
  T* slot() {
    static_assert(sizeof(T) <= slot_bytes);
    Memory& memory = slots_[T::slot_key];
    if (memory.bytes() == 0) {
      require_uncaptured(stream_, "the workspace");
      memory = {slot_bytes, "the workspace"};
      clear(stream_, memory.data(), slot_bytes);
    }
    return memory.data<T>();
  }

  /// Makes this context's cooperative kernels take turns with those of all contexts that share the
  /// event. Two such kernels that are each partly resident would wait for their other blocks for
  /// ever. The turns follow the order of the host's calls, so they form no cycle.
  void share_cooperative_turn(const Event& turn) { cooperative_turn_ = &turn; }

  /// Calls `Kernel::launch_together` on the context's stream, after the earlier cooperative kernels
  /// that share its event. Returns false, and counts a fallback, if the device refuses.
  template <class Arguments>
  [[nodiscard]] bool launch_together(const Kernel<Arguments>& kernel, int blocks,
                                     const Arguments& arguments) {
    if (cooperative_turn_ != nullptr) wait_for(*cooperative_turn_, stream_);
    if (!kernel.launch_together(stream_, blocks, arguments)) {
      ++fallbacks_;
      return false;
    }
    if (cooperative_turn_ != nullptr) record(*cooperative_turn_, stream_);
    return true;
  }

  /// Returns the cached graph for `key`, a kernel's address and a number. On first use it captures
  /// the graph from `enqueue(stream)`.
  template <class Enqueue>
  cudaGraphExec_t graph(std::pair<const void*, int> key, const Enqueue& enqueue) {
    Graph& graph = graphs_[key];
    if (!graph) {
      require_uncaptured(stream_, "a graph");
      graph = capture(enqueue);
    }
    return graph.get();
  }

  [[nodiscard]] int64_t fallbacks() const { return fallbacks_; }

  /// Counts the fallbacks of `lane`, a context of the library's own that did this one's work.
  void take_fallbacks(Resources& lane) { fallbacks_ += std::exchange(lane.fallbacks_, 0); }

 private:
  Device device_;
  cudaStream_t stream_;
  std::atomic<bool> busy_{false};
  const Event* cooperative_turn_ = nullptr;
  int64_t fallbacks_ = 0;
  GrowingMemory workspace_;
  std::optional<Blas> blas_;
  std::optional<SideStream> side_;
  std::map<std::string_view, Memory> slots_;
  std::map<std::pair<const void*, int>, Graph> graphs_;
  /// Declared last, so that its destructor waits for the work before the rest is destroyed.
  WorkMark mark_{device_.index};
};

}  // namespace detail::gpu

namespace cuda {
class Context;
}  // namespace cuda

namespace detail {

/// Returns a context's stream and scratch memory. Throws if the context has been moved from.
inline gpu::Resources& resources_of(const cuda::Context& context);

}  // namespace detail

namespace cuda {

/// A stream of the caller's, and the scratch memory of the runs on it: all that a run needs besides
/// its plan and tensors.
///
/// A run only enqueues its work. One context serves any number of plans; threads and streams may
/// share a plan, but each needs its own context. It belongs to the device that was current when it
/// was made, and the stream must outlive it.
class Context {
 public:
  /// Makes a context on the default stream.
  Context() : Context(nullptr) {}
  explicit Context(cudaStream_t stream) : data_(std::make_unique<detail::gpu::Resources>(stream)) {}

  [[nodiscard]] cudaStream_t stream() const { return resources().stream(); }

  /// The scratch memory held now: the most that any plan so far has needed.
  [[nodiscard]] std::int64_t workspace_bytes() const { return resources().workspace().bytes(); }

  /// How often the device has refused a cooperative launch on this context. Each time, a layer
  /// whose `path()` is persistent took those steps by the stepwise path, which is slower.
  [[nodiscard]] std::int64_t fallbacks() const { return resources().fallbacks(); }

  /// Takes now what `plan` needs. Its runs then neither allocate nor wait, and can be captured in a
  /// graph. Otherwise its first run does both.
  template <class Plan>
  void reserve(const Plan& plan) {
    plan.reserve(resources());
  }

  /// Reserves what a recurrent layer needs for every run of up to `{.steps, .batch}`.
  template <class Plan>
  void reserve(const Plan& plan, const typename Plan::Bound& bound) {
    plan.reserve(resources(), bound);
  }

  /// Reserves what a recurrent layer needs to train under the policy `reuse`, which may be less
  /// than it needs for all three policies.
  template <class Plan>
  void reserve(const Plan& plan, const typename Plan::Bound& bound, typename Plan::Reuse reuse) {
    plan.reserve(resources(), bound, reuse);
  }

  /// Enqueues a copy between buffers of one size, each on the host or on the device. Both must last
  /// until the stream has made it.
  void copy(Span<const float> from, Span<float> to) const { copy_values(from, to); }
  void copy(Span<const std::int32_t> from, Span<std::int32_t> to) const { copy_values(from, to); }

  /// Waits for the stream, and throws if any of its work failed.
  void synchronize() const {
    if (detail::gpu::is_capturing(stream()))
      detail::fail({"cuda::Context: synchronize waits, but the stream is being captured."});
    detail::gpu::wait_for_stream(stream());
  }

 private:
  friend detail::gpu::Resources& detail::resources_of(const cuda::Context& context);

  template <class T>
  void copy_values(Span<const T> from, Span<T> to) const {
    detail::require_size({"cuda::Context", "the copy"}, detail::to_size(to.size()),
                         std::array{from.size()}, "the source");
    const auto call = resources().use_stream();
    detail::gpu::copy(stream(), from.data(), to.data(), from.size());
  }

  [[nodiscard]] detail::gpu::Resources& resources() const {
    if (!data_) detail::fail({"cuda::Context: it has been moved from; assign a new one to it."});
    return *data_;
  }

  std::unique_ptr<detail::gpu::Resources> data_;
};

}  // namespace cuda

namespace detail {

inline gpu::Resources& resources_of(const cuda::Context& context) { return context.resources(); }

}  // namespace detail
}  // namespace sennit
