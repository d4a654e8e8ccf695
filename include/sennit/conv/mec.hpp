#pragma once

// Memory-efficient convolution (Cho and Brand, 2017), with its reads reordered until nothing is
// left to lower.
//
// The paper copies each kernel row's `kw * channels` values into a matrix L, and multiplies
// overlapping parts of L. In NHWC those values already lie side by side in the input, so the
// micro-kernel walks them there, from one pointer per output pixel, and the kernel matrix is packed
// in the order of that walk.

#include <algorithm>
#include <cstddef>
#include <span>

#include <sennit/conv/mec_by_tap.hpp>
#include <sennit/conv/mec_window.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/regions.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/tiling.hpp>

namespace sennit::detail {

/// Returns the cost of one group's arithmetic in one region.
inline double region_cost(const GemmKernels& kernels, const ConvGeometry& geometry,
                          const Region& region) {
  // Starting a run costs about a step of the kernel, which shows when runs are short.
  const bool by_tap = geometry.groups > 1 || geometry.x.dilation > 1;
  const int64_t runs = by_tap ? region.taps() : region.y.taps.size();
  const int64_t rows = geometry.batch * region.pixels();
  const int64_t depth = region.taps() * geometry.group_channels;
  // Rows are rounded run by run, and the runs' stores overlap (Zen 4).
  const double rounding = kernels.per_word > 1 && runs > 1 ? 16 * real(rows * (runs - 1)) : 0;
  // A group writes a short part of each pixel, which the hardware's prefetcher does not follow.
  // That shows in a 1x1 layer, once its output is several times the size of L2 (Zen 5).
  const double missing = share_beyond_l2(real(rows) * real(geometry.filters()) / 4);
  const double writing = geometry.groups > 1 && region.taps() == 1
                             ? real(rows * geometry.group_filters) * (0.1 + 0.7 * missing)
                             : 0;
  return product_cost(kernels, rows, depth + runs, geometry.group_filters) + writing +
         product_call_cost * real(1 + depth / max_block_words) + rounding;
}

/// Returns the cost of a layer whose arithmetic costs `arithmetic` for each group.
inline double mec_cost(const GemmKernels& kernels, const ConvGeometry& geometry,
                       double arithmetic) {
  const double weights = real(geometry.y.taps * geometry.x.taps * geometry.group_channels) *
                         real(round_up(geometry.group_filters, kernels.lanes)) /
                         real(kernels.per_word);
  return real(geometry.groups) * overlapped(1.05 * arithmetic, first_read_cost(weights));
}

class MecPlan final : public ConvPlan {
 public:
  MecPlan(const ConvPacking& packing, const ConvGeometry& geometry)
      : ConvPlan(packing, geometry),
        layout_(kernels(),
                {.groups = geometry.groups, .depth = depth(), .columns = geometry.group_filters},
                strip_columns_for(kernels(), depth())) {
    fit_geometry();
  }

  [[nodiscard]] double cost() const override { return cost_; }
  [[nodiscard]] PackedWeights allocate() const override { return layout_.allocate(); }

  void run_band(const RowBand& band, const PackedWeights& packed, const LayerOperands<4>& operands,
                std::byte* /*scratch*/) const override {
    const int64_t row_step = operands.input.strides()[1];
    // Each row has products of its own, since the order of a sum may depend on its tile's height.
    for (int64_t y = band.rows.begin; y < band.rows.end; ++y) {
      for (const Region& region : regions()) {
        if (y < region.y.outputs.begin || y >= region.y.outputs.end) continue;
        const int64_t width = region.x.outputs.size();
        const int64_t first = (y - region.y.outputs.begin) * width;
        for (int64_t i = 0, blocks = ceil_div(width, max_block_rows); i < blocks; ++i) {
          const Range part = share(width, blocks, i);
          RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
          locate(region, {first + part.begin, first + part.end}, operands, offsets, band);
          Product product = offsets.product(part.size(), operands);
          // The weights stay in the cache, so the product fetches the next row's input.
          const int64_t stride = geometry().y.stride;
          const int64_t below = std::max(region.y.taps.size(), stride);
          const int64_t floats = (offsets.input[to_size(part.size() - 1)] - offsets.input[0]) *
                                 std::min(stride, geometry().y.taps);
          product.upcoming = {product.a.base, offsets.input[0] + below * row_step,
                              floats / layout_.strips()};
          multiply(region, {0, layout_.strips()}, packed, operands, product);
        }
      }
    }
  }

 private:
  void pack_from(const WeightSource& weights, std::span<const float> bias,
                 PackedWeights& packed) const override {
    layout_.pack(weights, packed.weights.data());
    layout_.pack_bias(bias, packed);
  }

  [[gnu::noinline]] void fit_geometry() override {
    tiling_ = {layout_, rows(), input_floats()};
    const int64_t columns = count_stretches(geometry().x);
    region_count_ = count_stretches(geometry().y) * columns;
    if (region_count_ > std::ssize(regions_)) regions_ = AlignedArray<Region>(region_count_);
    find_regions(geometry(), columns, regions_.data());
    blocks_ = 0;
    double by_region = 0;
    for (std::size_t i = 0; i < to_size(region_count_); ++i) {
      regions_[i].first_block = blocks_;
      blocks_ += tiling_.blocks(geometry().batch * regions_[i].pixels());
      by_region += region_cost(kernels(), geometry(), regions_[i]);
    }
    const double by_tap = by_tap_cost(kernels(), geometry());
    by_tap_ = by_tap < by_region;
    cost_ = mec_cost(kernels(), geometry(), std::min(by_tap, by_region));
  }

  [[nodiscard]] std::span<const Region> regions() const {
    return {regions_.data(), to_size(region_count_)};
  }

  [[nodiscard]] int64_t depth() const {
    return geometry().y.taps * geometry().x.taps * geometry().group_channels;
  }

  [[nodiscard]] int64_t rows() const {
    return geometry().batch * geometry().y.outputs * geometry().x.outputs;
  }

  /// Returns the number of input values that are read: a stride may step over some.
  [[nodiscard]] int64_t input_floats() const {
    const auto read = [](const ConvAxis& axis) {
      return axis.taps < axis.stride ? std::min(axis.inputs, axis.outputs * axis.taps)
                                     : axis.inputs;
    };
    return geometry().batch * read(geometry().y) * read(geometry().x) * geometry().channels();
  }

  [[nodiscard]] int64_t tiles() const override { return tiling_.tiles(by_tap_ ? 1 : blocks_); }

  void run_tile(int64_t index, const PackedWeights& packed, const LayerOperands<4>& operands,
                Worker& /*worker*/) const override {
    if (by_tap_) {
      return convolve_by_tap(geometry(), layout_, packed, tiling_.tile(1, index).strips, operands);
    }
    const ProductTiling::Tile tile = tiling_.tile(blocks_, index);
    const Region& region = std::partition_point(
        regions_.data(), regions_.data() + region_count_,
        [&](const Region& other) { return other.first_block <= tile.block; })[-1];
    const Range pixels =
        tiling_.block(geometry().batch * region.pixels(), tile.block - region.first_block);

    RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
    locate(region, pixels, operands, offsets);
    Product product = offsets.product(pixels.size(), operands);
    product.upcoming = tiling_.upcoming(tile, product);
    multiply(region, tile.strips, packed, operands, product);
  }

  void multiply(const Region& region, Range strips, const PackedWeights& packed,
                const LayerOperands<4>& operands, const Product& product) const {
    multiply_strips(layout_, packed.weights.data(), packed.bias.data(), strips,
                    window_runs(geometry(), region.y.taps, region.x.taps, operands.input), product,
                    geometry().group_channels);
  }

  /// Finds each pixel's output and first live tap. A region's pixels are numbered through the
  /// batch.
  void locate(const Region& region, Range pixels, const LayerOperands<4>& operands,
              RowOffsets& offsets, const RowBand& band = {}) const {
    const auto& [input, output, residual, activation] = operands;
    const int64_t width = region.x.outputs.size();
    const int64_t height = region.y.outputs.size();
    const bool reads = region.taps() > 0;
    std::size_t i = 0;
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t image = pixel / width / height;
      const int64_t y = region.y.outputs.begin + pixel / width % height;
      const int64_t x = region.x.outputs.begin + pixel % width;
      const int64_t count = std::min(region.x.outputs.end - x, pixels.end - pixel);
      const auto fill = [&](int64_t* to, int64_t first, int64_t step) {
        RowOffsets::fill(to, count, first, step);
      };
      fill(&offsets.input[i],
           reads ? pixel_offset(input, image,
                                geometry().y.input_at(y, region.y.taps.begin) - band.input_top,
                                geometry().x.input_at(x, region.x.taps.begin))
                 : 0,
           reads ? geometry().x.stride * input.strides()[2] : 0);
      fill(&offsets.output[i], pixel_offset(output, image, y - band.output_top, x),
           output.strides()[2]);
      if (residual) {
        fill(&offsets.residual[i], pixel_offset(*residual, image, y, x), residual->strides()[2]);
      }
      i += to_size(count);
      pixel += count;
    }
  }

  PackedLayout layout_;
  ProductTiling tiling_;
  AlignedArray<Region> regions_;  ///< Room for the most regions that the plan has had.
  int64_t region_count_ = 0;
  int64_t blocks_ = 0;
  double cost_ = 0;
  bool by_tap_ = false;
};

}  // namespace sennit::detail
