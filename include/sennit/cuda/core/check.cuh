#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include <sennit/core/error.hpp>

namespace sennit::detail::gpu {

/// Throws unless `status` is success. `doing` follows the word "while" in the message.
inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // clears it, or the caller's next launch would fail too
  const char* plainly = cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) {
    plainly = "out of device memory";
  } else if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
             status == cudaErrorStubLibrary) {
    plainly = "no GPU was found, or no driver for it";
  } else if (status == cudaErrorNoKernelImageForDevice) {
    plainly =
        "the device is too old for the architecture that the program was built for; see nvcc's "
        "-arch";
  } else if (status == cudaErrorLaunchFailure) {
    plainly = "a kernel failed, or gave up waiting for blocks that the device never ran";
  } else if (status == cudaErrorStreamCaptureImplicit) {
    plainly =
        "the default stream cannot be used while a blocking stream is being captured; give the "
        "context a stream of its own";
  }
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device,
       {"CUDA: ", plainly, " (", cudaGetErrorName(status), " while ", doing, ")."});
}

/// While this guard lives, its thread may allocate, free, and wait for streams and events while a
/// capture is under way. By default CUDA refuses those calls and invalidates the capture, even one
/// of another thread, in case the graph was meant to repeat them. Ours never are.
class RelaxedCapture {
 public:
  RelaxedCapture() : is_set_(cudaThreadExchangeStreamCaptureMode(&mode_) == cudaSuccess) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (is_set_) static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_));
  }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  bool is_set_;
};

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const {
    const RelaxedCapture relaxed;
    static_cast<void>(Destroy(handle));
  }
};

/// Owns one of the runtime's handles.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace sennit::detail::gpu
