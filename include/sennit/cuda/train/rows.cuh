#pragma once

// Embeddings and dropout.

#include <cstdint>

#include <sennit/cuda/core/algorithms.cuh>
#include <sennit/cuda/core/launch.cuh>
#include <sennit/cuda/ops/operation.cuh>
#include <sennit/ops/gather.hpp>
#include <sennit/train/kernels/dropout_mask.hpp>
#include <sennit/train/kernels/scatter_add.hpp>

namespace sennit::detail::gpu {

/// Gathers rows of a table, by indices that must already have been checked.
class GatherOperation final : public DeviceOperation {
 public:
  GatherOperation(const KernelSite& site, const detail::Gather& gather)
      : rows_(site.inputs[0], site.inputs[1], gather.axis) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for_each(
        context.stream(), rows_.outer * rows_.count, rows_.inner,
        Task{rows_, Divisor{rows_.count}, operands.at(0), operands.addresses[1], operands.at(2)});
  }

  struct Task {
    IndexedRows rows;
    Divisor count;
    const float* table;
    const std::byte* indices;
    float* output;

    SENNIT_DEVICE void operator()(int row, int column) const {
      const Divisor::Result place = count.divide(row);
      output[row * rows.inner + column] =
          table[(place.quotient * rows.extent + rows.index(indices, place.remainder)) * rows.inner +
                column];
    }
  };

 private:
  IndexedRows rows_;
};

/// Adds rows into a table, by their indices. A warp owns a row of the table, and scans the indices
/// for it. Unlike atomic additions, that gives each sum a fixed order.
class ScatterAddOperation final : public DeviceOperation {
 public:
  ScatterAddOperation(const KernelSite& site, const ScatterAdd& scatter)
      : rows_(site.outputs[0], site.inputs[1], scatter.axis) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for_each_warp(context.stream(), rows_.outer * rows_.extent,
                  Task{rows_, operands.at(0), operands.addresses[1], operands.at(2)});
  }

  /// The number of sums that a lane keeps, in `double`, during one scan of the indices.
  static constexpr int lane_columns = 8;

  struct Task {
    IndexedRows rows;
    const float* terms;
    const std::byte* indices;
    float* table;

    SENNIT_DEVICE void operator()(int64_t row, int lane) const {
      float* to = table + row * rows.inner;
      const float* from = terms + row / rows.extent * rows.count * rows.inner;
      const int64_t mine = row % rows.extent;
      for (int64_t left = 0; left < rows.inner; left += lane_columns * warp_lanes) {
        double sums[lane_columns] = {};
        const auto column = [&](int index) { return left + index * warp_lanes + lane; };
        for (int64_t first = 0; first < rows.count; first += warp_lanes) {
          unsigned found = first + lane < rows.count && rows.index(indices, first + lane) == mine
                               ? 1U << lane
                               : 0U;
          for (int distance = 1; distance < warp_lanes; distance *= 2)
            found |= shuffle(found, lane ^ distance);
          for (int64_t i = first; found != 0; ++i, found >>= 1U) {
            SENNIT_DEVICE_UNROLL
            for (int j = 0; j < lane_columns; ++j) {
              if ((found & 1U) != 0 && column(j) < rows.inner)
                sums[j] += static_cast<double>(from[i * rows.inner + column(j)]);
            }
          }
        }
        SENNIT_DEVICE_UNROLL
        for (int j = 0; j < lane_columns; ++j) {
          if (column(j) < rows.inner) to[column(j)] = static_cast<float>(sums[j]);
        }
      }
    }
  };

 private:
  IndexedRows rows_;
};

class DropoutMaskOperation final : public DeviceOperation {
 public:
  DropoutMaskOperation(const DropoutMask& mask, const Strided& output)
      : draw_(mask), size_(size_of(output.shape)) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for_each(context.stream(), size_, Task{draw_, operands.at<std::uint32_t>(0), operands.at(1)});
  }

  struct Task {
    MaskDraw draw;
    const std::uint32_t* key;
    float* mask;

    SENNIT_DEVICE void operator()(int64_t index) const {
      mask[index] = draw(key[0], key[1], static_cast<std::uint32_t>(index));
    }
  };

 private:
  MaskDraw draw_;
  int64_t size_;
};

}  // namespace sennit::detail::gpu
