#pragma once

#include <sennit/cuda/core/context.cuh>
#include <sennit/plan/kernel.hpp>

namespace sennit::detail::gpu {

struct BadValue;

/// A model's step on a GPU. Its operands are in device memory.
class DeviceOperation : public StepKernel {
 public:
  /// Acquires all that `enqueue` will need, so that `enqueue` can be captured.
  virtual void reserve(cuda::Context& /*context*/) const {}
  virtual void enqueue(cuda::Context& context, const Operands& operands) const = 0;
  /// If the step checks an input on the device, writes to `note` the bad value that its last run
  /// found. It is called for all steps of a plan on one stream, after they have run.
  virtual void note_bad_value(cudaStream_t /*stream*/, BadValue* /*note*/) const {}
};

/// Copies `values` into new device memory, and waits for the copy.
template <class T>
Memory upload(std::span<const T> values, std::string_view purpose) {
  Memory memory{static_cast<int64_t>(values.size_bytes()), purpose};
  copy_and_wait(values.data(), memory.data<T>(), std::ssize(values));
  return memory;
}

/// Copies a tensor to or from the host.
class TransferOperation final : public DeviceOperation {
 public:
  explicit TransferOperation(int64_t bytes) : bytes_(bytes) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    copy_bytes(context.stream(), operands.addresses[0], operands.addresses[1], bytes_);
  }

 private:
  int64_t bytes_;
};

}  // namespace sennit::detail::gpu
