#pragma once

#include <array>
#include <cstdint>

#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/tiling.hpp>

namespace sennit::detail {

/// Fills `offsets` for some rows of a dense layer, and returns their product, which points into
/// `offsets`.
inline Product locate_rows(Range rows, const LayerOperands<2>& operands, RowOffsets& offsets) {
  const auto& [input, output, residual, activation] = operands;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const std::size_t i = to_size(row - rows.begin);
    offsets.input[i] = row * input.strides()[0];
    offsets.output[i] = row * output.strides()[0];
    if (residual) offsets.residual[i] = row * residual->strides()[0];
  }
  return offsets.product(rows.size(), operands);
}

/// A job that multiplies a strided matrix by packed weights.
class DenseJob final : public Job {
 public:
  DenseJob(const GemmKernels& kernels, const PackedLayout& layout, const PackedWeights& packed,
           const LayerOperands<2>& operands)
      : kernels_(kernels),
        layout_(layout),
        packed_(packed),
        operands_(operands),
        rows_(operands.input.shape()[0]),
        tiling_(layout, rows_, rows_ * layout.depth),
        blocks_(tiling_.blocks(rows_)),
        // Stores do not wait for memory, but a residual's loads do. This gains up to 30% (Zen 5).
        has_far_residual_(operands.residual && rows_ * layout.columns * int64_t{sizeof(float)} >
                                                   caches().l2_bytes / 4) {}

  [[nodiscard]] int64_t tiles(int64_t /*phase*/) const override { return tiling_.tiles(blocks_); }

  [[nodiscard]] double cost() const override {
    return product_cost(kernels_, rows_, layout_.depth, layout_.columns);
  }

  /// The part of the output that a tile writes.
  struct Area {
    Range rows;
    Range columns;
  };

  [[nodiscard]] Area area(int64_t index) const {
    const ProductTiling::Tile tile = tiling_.tile(blocks_, index);
    const PackedLayout::Strip last = layout_.strip(tile.strips.end - 1);
    return {tiling_.block(rows_, tile.block),
            {layout_.strip(tile.strips.begin).first_column, last.first_column + last.columns}};
  }

  void run(int64_t /*phase*/, int64_t index, Worker& /*worker*/) const override {
    const ProductTiling::Tile tile = tiling_.tile(blocks_, index);
    const Range rows = tiling_.block(rows_, tile.block);
    RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
    Product product = locate_rows(rows, operands_, offsets);
    product.upcoming = tiling_.upcoming(tile, product);
    product.c_is_far = has_far_residual_;
    multiply_strips(layout_, packed_.weights.data(), packed_.bias.data(), tile.strips,
                    {.length = layout_.depth}, product, 0);
  }

 private:
  const GemmKernels& kernels_;
  const PackedLayout& layout_;
  const PackedWeights& packed_;
  LayerOperands<2> operands_;
  int64_t rows_;
  ProductTiling tiling_;
  int64_t blocks_;
  bool has_far_residual_;
};

}  // namespace sennit::detail
