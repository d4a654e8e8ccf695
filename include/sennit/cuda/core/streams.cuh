#pragma once

#include <cuda_runtime_api.h>

#include <sennit/cuda/core/check.cuh>

namespace sennit::detail::gpu {

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// It is ordered with no other stream, not even the default one.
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

/// Of two timed events that have happened.
inline double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing");
  return static_cast<double>(milliseconds) / 1e3;
}

/// Makes all that `later` is given from now on wait for all that `earlier` has now. The event is
/// free again at once.
inline void order(cudaStream_t earlier, cudaStream_t later, const Event& event) {
  record(event, earlier);
  wait_for(event, later);
}

/// The graph of what `enqueue(stream)` enqueues.
template <class Enqueue>
Graph capture(const Enqueue& enqueue) {
  const Stream stream = make_stream();
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), "starting a graph");
  cudaGraph_t recorded = nullptr;
  try {
    enqueue(stream.get());
  } catch (...) {
    if (cudaStreamEndCapture(stream.get(), &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
    static_cast<void>(cudaGetLastError());
    throw;
  }
  check(cudaStreamEndCapture(stream.get(), &recorded), "ending a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner{recorded};
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "instantiating a graph");
  return Graph{graph};
}

}  // namespace sennit::detail::gpu
