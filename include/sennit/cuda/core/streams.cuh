#pragma once

#include <cuda_runtime_api.h>

#include <exception>
#include <shared_mutex>

#include <sennit/cuda/core/check.cuh>

namespace sennit::detail::gpu {

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// Makes a non-blocking stream, which is ordered with no other stream, not even the default one.
inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return Stream{stream};
}

inline Event make_event(bool timed = false) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
        "making an event");
  return Event{event};
}

inline void record(const Event& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "recording an event");
}

inline void wait_for(const Event& event, cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event.get(), 0), "waiting for an event");
}

/// The seconds between two timed events, both of which must have completed.
inline double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing");
  return static_cast<double>(milliseconds) / 1e3;
}

/// Makes all future work on `later` wait for the work that is now on `earlier`. `event` may be
/// reused at once.
inline void order(cudaStream_t earlier, cudaStream_t later, const Event& event) {
  record(event, earlier);
  wait_for(event, later);
}

/// The mutex that keeps the library's captures apart from its waits for the whole device. A capture
/// locks it shared, and a wait exclusively.
inline std::shared_mutex& capture_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

/// Makes one attempt to capture `enqueue(stream)`. Returns null if CUDA invalidated the capture.
template <class Enqueue>
Owned<cudaGraph_t, cudaGraphDestroy> try_capture(const Enqueue& enqueue) {
  const Stream stream = make_stream();
  const std::shared_lock lock{capture_mutex()};
  // Only the global mode would forbid other threads to allocate and to wait meanwhile.
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), "starting a graph");
  std::exception_ptr error;
  try {
    enqueue(stream.get());
  } catch (...) {
    error = std::current_exception();
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream.get(), &recorded);
  Owned<cudaGraph_t, cudaGraphDestroy> owner{status == cudaSuccess ? recorded : nullptr};
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorStreamCaptureInvalidated) return nullptr;
  if (error) std::rethrow_exception(error);
  check(status, "ending a graph");
  return owner;
}

/// Captures what `enqueue(stream)` enqueues as a graph. `enqueue` may be called several times,
/// since another thread's `cudaDeviceSynchronize` invalidates a capture in any mode.
template <class Enqueue>
Graph capture(const Enqueue& enqueue) {
  constexpr int attempts = 8;
  const RelaxedCapture relaxed;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const auto recorded = try_capture(enqueue);
    if (!recorded) continue;
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiateWithFlags(&graph, recorded.get(), 0), "instantiating a graph");
    return Graph{graph};
  }
  fail(ErrorCode::device,
       {"CUDA: the capture of a graph was invalidated ", attempts,
        " times in a row; if another thread calls cudaDeviceSynchronize, let it wait for its own "
        "streams instead."});
}

}  // namespace sennit::detail::gpu
