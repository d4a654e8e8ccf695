#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <sennit/core/tensor.hpp>

namespace sennit {

/// Data to train or validate on, as items that are known by their indices.
struct DataSet {
  /// Each item's number of frames, or 1 for an item that is not a sequence. Items of about one
  /// length share a batch.
  std::vector<std::int32_t> lengths{};
  /// Returns the trainer's inputs for the given items.
  std::function<std::vector<Tensor>(std::span<const std::int64_t> items)> batch{};
  /// In distributed training, whether each worker has other items. Otherwise all have the same
  /// ones.
  bool is_partition = false;
  /// In distributed training, any number that follows from the contents, so that a worker with
  /// another copy is refused.
  std::uint64_t fingerprint = 0;
};

}  // namespace sennit
