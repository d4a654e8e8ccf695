#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>
#include <string_view>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/view.hpp>
#include <sennit/cuda/core/check.cuh>

namespace sennit::detail::gpu {

inline int current_device() {
  int index = 0;
  check(cudaGetDevice(&index), "looking for a device");
  return index;
}

inline cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "looking a pointer up");
  return attributes;
}

/// The calling thread's current device, and its limits.
struct Device {
  int index = current_device();
  int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                   attribute(cudaDevAttrComputeCapabilityMinor);
  int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  int block_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  bool cooperates = attribute(cudaDevAttrCooperativeLaunch) != 0;
  bool has_memory_pools = attribute(cudaDevAttrMemoryPoolsSupported) != 0;

  Device() { require_capability("Sennit", 75); }

  void require_capability(std::string_view what, int least) const {
    if (capability >= least) return;
    fail(ErrorCode::device,
         {"CUDA: device ", index, " is too old: it has compute capability ", capability / 10, ".",
          capability % 10, ", but ", what, " needs ", least / 10, ".", least % 10, " or later."});
  }

  /// Refuses to use `subject`, which was made on this device, while another is current.
  void require_current(Subject subject) const {
    if (const int current = current_device(); current != index) {
      fail({subject.operation, ": ", subject.name, " belongs to device ", index,
            ", but the current device is ", current, "; call cudaSetDevice first."});
    }
  }

  /// Throws unless the first and the last of `values` lie in memory that the kernels can reach.
  template <class T>
  void require_holds(Subject subject, std::span<T> values) const {
    if (values.empty()) return;
    if (!holds(subject, values.data())) {
      fail({subject.operation, ": ", subject.name,
            " is a host pointer, but must be in device memory; copy it to a "
            "thrust::device_vector."});
    }
    if (!holds(subject, values.data() + (values.size() - 1))) {
      fail({subject.operation, ": ", subject.name, " is said to span ", values.size(),
            " values, but its device memory ends before that."});
    }
  }

  template <class T, std::size_t Rank>
  void require_holds(Subject subject, const View<T, Rank>& view) const {
    int64_t last = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (view.shape()[axis] == 0) return;
      last += (view.shape()[axis] - 1) * view.strides()[axis];
    }
    require_holds(subject, std::span{view.data(), to_size(last + 1)});
  }

  /// Whether `pointer` is in this device's memory or in managed memory; false for host memory.
  /// Throws if it is in another device's.
  [[nodiscard]] bool holds(Subject subject, const void* pointer) const {
    const cudaPointerAttributes attributes = attributes_of(pointer);
    if (attributes.type == cudaMemoryTypeDevice && attributes.device != index) {
      fail({subject.operation, ": ", subject.name, " is on device ", attributes.device,
            ", but must be on device ", index, "."});
    }
    return attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
  }

 private:
  [[nodiscard]] int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "reading the device's limits");
    return value;
  }
};

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "asking whether the stream is being captured");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace sennit::detail::gpu
