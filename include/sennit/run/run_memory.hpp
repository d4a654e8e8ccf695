#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/plan/plan.hpp>

namespace sennit::detail {

/// Memory for the tensors between segments. It reuses the buffers that no tensor refers to.
class TensorPool {
 public:
  RunTensor allocate(DataType type, std::span<const int64_t> shape) {
    require_rank_limit(shape.size());
    const int64_t bytes = tensor_bytes(type, shape);
    std::shared_ptr<Buffer> buffer = find(bytes);
    return {type, Dims{shape}, buffer->hold(bytes), buffer};
  }

 private:
  static constexpr std::size_t most_buffers = 64;

  /// Returns the largest free buffer of which the tensor would not waste most, or else a new one.
  std::shared_ptr<Buffer> find(int64_t bytes) {
    std::shared_ptr<Buffer>* best = nullptr;
    for (std::shared_ptr<Buffer>& buffer : buffers_) {
      if (buffer.use_count() > 1 || buffer->bytes() > 2 * bytes + 1024) continue;
      if (buffer->bytes() >= bytes) return buffer;
      if (best == nullptr || buffer->bytes() > (*best)->bytes()) best = &buffer;
    }
    if (best != nullptr) return *best;
    auto made = std::make_shared<Buffer>();
    if (buffers_.size() < most_buffers) buffers_.push_back(made);
    return made;
  }

  std::vector<std::shared_ptr<Buffer>> buffers_;
};

/// The memory that one run needs beside its plans. All plans share it, so that a new shape finds
/// its arena in the caches.
struct RunMemory {
  Buffer arena;
  std::vector<InputView> inputs;
  // The rest serves only runs in segments.
  TensorPool pool;
  std::vector<RunValue> values;  ///< By value id, and then the awaited tensors.
  std::vector<RunValue> results;
};

}  // namespace sennit::detail
